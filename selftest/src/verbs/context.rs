// SPDX-License-Identifier: GPL-2.0

//! A uverbs context: its commands, its events and its doorbell page.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use crate::error::{Error, Result};
use crate::sys::{Command, DoorbellPage, Uverbs};

const QUERY_DEVICE: Command = Command(1, "ibv_query_device");
const QUERY_PORT: Command = Command(2, "ibv_query_port");

const IB_EVENT_QP_FATAL: u32 = 1;

// `enum mana_ib_ucontext_support`, as of Linux 7.4.
const RC_EXT_SUPPORT: u32 = 1 << 1;
const POW2_RC_SQ_SUPPORT: u32 = 1 << 2;

/// The fields of `struct ib_uverbs_query_device_resp` that come from the firmware.
pub struct DeviceAttr {
    pub max_qp: u32,
    pub max_qp_wr: u32,
    /// The smaller of the limits for sends and for receives.
    pub max_sge: u32,
    pub max_cq: u32,
    pub max_mr: u32,
    pub max_pd: u32,
    pub max_qp_rd_atom: u32,
    pub max_qp_init_rd_atom: u32,
    pub max_mw: u32,
}

pub struct Context {
    pub doorbells: DoorbellPage,
    /// The driver takes the extended request for an RC QP, with fixed-size WQEs and an MMQ.
    pub has_rc_extension: bool,
    /// A send ring of fixed-size WQEs needs no rollback trailer.
    pub has_pow2_rc_sq: bool,
    pub(super) uverbs: Uverbs,
    async_events: File,
    /// The user handles of the QPs that have had a fatal event.
    fatal_qps: RefCell<BTreeSet<u32>>,
    last_user_handle: Cell<u32>,
    destroy_error: Cell<Option<Error>>,
}

/// Reads an event of `N` bytes, if there is one.
pub fn read_event<const N: usize>(mut file: &File) -> Result<Option<[u8; N]>> {
    let mut event = [0; N];
    match file.read_exact(&mut event) {
        Ok(()) => Ok(Some(event)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(Error::Failed(format!("cannot read an event: {error}"))),
    }
}

impl Context {
    pub fn open(path: &Path) -> Result<Self> {
        let failed =
            |what, error| Error::Failed(format!("cannot {what} {}: {error}", path.display()));
        let uverbs = Uverbs::open(path).map_err(|error| failed("open", error))?;
        let (async_events, comp_mask) = uverbs.get_context()?;
        Ok(Self {
            doorbells: DoorbellPage::map(&uverbs).map_err(|error| failed("map", error))?,
            has_rc_extension: comp_mask & RC_EXT_SUPPORT != 0,
            has_pow2_rc_sq: comp_mask & POW2_RC_SQ_SUPPORT != 0,
            uverbs,
            async_events,
            fatal_qps: RefCell::default(),
            last_user_handle: Cell::new(0),
            destroy_error: Cell::new(None),
        })
    }

    /// Sends a command. `request` starts after the address of the response.
    pub fn command<const N: usize>(&self, command: Command, request: &[u32]) -> Result<[u32; N]> {
        self.uverbs.command(command, request)
    }

    pub fn query_device(&self) -> Result<DeviceAttr> {
        let response: [u32; 44] = self.command(QUERY_DEVICE, &[])?;
        Ok(DeviceAttr {
            max_qp: response[13],
            max_qp_wr: response[14],
            max_sge: response[16],
            max_cq: response[18],
            max_mr: response[20],
            max_pd: response[21],
            max_qp_rd_atom: response[22],
            max_qp_init_rd_atom: response[25],
            max_mw: response[30],
        })
    }

    /// A port's `active_mtu`, as an `enum ib_mtu`.
    pub fn active_mtu(&self, port_num: u8) -> Result<u8> {
        let [.., mtu_and_more, _, _]: [u32; 10] =
            self.command(QUERY_PORT, &[port_num.into(), 0])?;
        Ok(mtu_and_more as u8)
    }

    /// A number by which events name a new CQ or QP.
    pub fn new_user_handle(&self) -> u32 {
        self.last_user_handle.set(self.last_user_handle.get() + 1);
        self.last_user_handle.get()
    }

    pub fn has_had_fatal_event(&self, qp_user_handle: u32) -> Result<bool> {
        let mut fatal_qps = self.fatal_qps.borrow_mut();
        // A `struct ib_uverbs_async_event_desc` has a 64-bit user handle, and then the type.
        while let Some(event) = read_event(&self.async_events)?.map(u128::from_le_bytes) {
            if (event >> 64) as u32 == IB_EVENT_QP_FATAL {
                fatal_qps.insert(event as u32);
            }
        }
        Ok(fatal_qps.contains(&qp_user_handle))
    }

    /// Fails if an object could not be destroyed since the last call.
    pub fn check_destroys(&self) -> Result {
        self.destroy_error.take().map_or(Ok(()), Err)
    }
}

/// An object in the kernel, which is destroyed on drop.
pub struct Object<'a> {
    pub context: &'a Context,
    pub handle: u32,
    pub destroy: fn(&Context, u32) -> Result,
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        if let Err(error) = (self.destroy)(self.context, self.handle) {
            self.context.destroy_error.set(Some(error));
        }
    }
}
