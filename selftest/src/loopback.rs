// SPDX-License-Identifier: GPL-2.0

//! What all steps share: the open RNIC, and pairs of QPs that are connected through one port.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sys::PAGE_SIZE;
use crate::sysfs::Device;
use crate::verbs::context::{Context, DeviceAttr};
use crate::verbs::cq::{cqe_type, CompChannel, Cq, Cqe, MIN_CQ_ENTRIES};
use crate::verbs::memory::{access, Buffer, Pd};
use crate::verbs::qp::{Qp, QpCap, QpKind};
use crate::verbs::wqe::{SendWr, Sge};
use crate::verbs::{Path, Retries};

/// The longest message.
pub const MAX_MESSAGE: usize = 64 << 10;
pub const BUFFER_SIZE: usize = MAX_MESSAGE + PAGE_SIZE;
/// The length of a message whose data does not matter.
pub const SHORT: usize = 16;

/// Far longer than a round trip through the port.
const SETTLE_TIME: Duration = Duration::from_millis(50);

/// `enum mana_ib_adapter_features`.
pub mod feature {
    pub const CLIENT_ERROR_CQE: u64 = 1 << 4;
    pub const DEV_COUNTERS: u64 = 1 << 5;
    pub const MULTI_PORTS: u64 = 1 << 6;
    pub const EXTENDED_WQES: u64 = 1 << 9;
    pub const POW2_RC_SQ: u64 = 1 << 14;
}

/// Why an answer needs the Rust driver.
pub const NO_ADAPTER_CAPS: &str = "it needs the Rust driver's adapter_caps in debugfs";

pub struct Rnic<'a> {
    pub device: &'a Device,
    pub context: &'a Context,
    pub attr: DeviceAttr,
    pub adapter_caps: Vec<(String, String)>,
    pub path: Path,
    /// The check of the kernel's WQE format has failed, so questions must do without that format.
    pub kernel_rc_has_failed: Cell<bool>,
    /// The requester's memory.
    pub local: Buffer<'a>,
    /// The responder's memory.
    pub remote: Buffer<'a>,
    pub pd: Pd<'a>,
}

pub struct Pair<'a> {
    pub requester: Qp<'a>,
    pub responder: Qp<'a>,
}

impl<'a> Rnic<'a> {
    pub fn new(device: &'a Device, context: &'a Context) -> Result<Self> {
        let pd = Pd::new(context)?;
        Ok(Self {
            device,
            context,
            attr: context.query_device()?,
            adapter_caps: device.adapter_caps(),
            path: Path {
                port: device.port,
                mtu: context.active_mtu(device.port.port_num)?,
            },
            kernel_rc_has_failed: Cell::new(false),
            local: pd.buffer(BUFFER_SIZE, access::LOCAL_WRITE)?,
            remote: pd.buffer(BUFFER_SIZE, access::READ_WRITE)?,
            pd,
        })
    }

    /// The first word of a line of `adapter_caps`.
    pub fn adapter_cap(&self, name: &str) -> Option<&str> {
        let (_, value) = self.adapter_caps.iter().find(|(known, _)| known == name)?;
        value.split(' ').next()
    }

    /// The firmware's feature bits, if the driver shows them.
    pub fn feature_flags(&self) -> Option<u64> {
        u64::from_str_radix(self.adapter_cap("features")?.strip_prefix("0x")?, 16).ok()
    }

    /// Skips the step unless a process can have a QP like those of kernel RC.
    pub fn require_kernel_rc(&self) -> Result {
        let why = match self.feature_flags() {
            None => NO_ADAPTER_CAPS,
            Some(flags) if flags & feature::EXTENDED_WQES == 0 => {
                "the firmware lacks feature bit 9"
            }
            Some(_) if !self.context.has_rc_extension => "the driver gives processes no MMQ",
            Some(_) if self.kernel_rc_has_failed.get() => {
                "the check of the kernel's WQE format has failed"
            }
            Some(_) => return Ok(()),
        };
        Err(Error::Skipped(why.into()))
    }

    /// The kind of RC QP to ask questions of. Most of them matter to kernel RC.
    pub fn rc_kind(&self) -> QpKind {
        self.require_kernel_rc()
            .map_or(QpKind::Rc, |()| QpKind::KernelRc)
    }

    pub fn qp(&self, kind: QpKind, cap: QpCap, channel: Option<&CompChannel>) -> Result<Qp<'a>> {
        if kind == QpKind::KernelRc {
            self.require_kernel_rc()?;
        }
        let cq = Cq::new(self.context, MIN_CQ_ENTRIES, channel)?;
        Qp::new(&self.pd, cq, self.path, kind, cap)
    }

    pub fn pair(&self, kind: QpKind) -> Result<Pair<'a>> {
        self.pair_with(kind, Retries::USUAL, None)
    }

    pub fn pair_with(
        &self,
        kind: QpKind,
        retries: Retries,
        channel: Option<&CompChannel>,
    ) -> Result<Pair<'a>> {
        let qp = || self.qp(kind, QpCap::SMALL, channel);
        Pair::connect(qp()?, qp()?, retries)
    }

    /// A SEND of a short message.
    pub fn short_send(&self) -> SendWr {
        SendWr::send(self.local.mr.local(0, SHORT))
    }

    /// A SEND that fails at the requester, because it is longer than its MR.
    pub fn out_of_range_send(&self) -> SendWr {
        SendWr::send(self.local.mr.local(BUFFER_SIZE - 1, SHORT))
    }

    /// The list for the receive of a short message.
    pub fn short_recv(&self) -> [Sge; 1] {
        [self.remote.mr.local(0, SHORT)]
    }

    /// Waits until the device has done what it can, so that a CQE that is missing then never comes.
    ///
    /// A firmware command does not overtake a doorbell. The sleep is for the packets that follow.
    pub fn settle(&self) -> Result {
        Pd::new(self.context)?;
        thread::sleep(SETTLE_TIME);
        Ok(())
    }
}

impl<'a> Pair<'a> {
    pub fn connect(mut requester: Qp<'a>, mut responder: Qp<'a>, retries: Retries) -> Result<Self> {
        responder.connect(requester.qp_num(), retries)?;
        requester.connect(responder.qp_num(), retries)?;
        Ok(Self {
            requester,
            responder,
        })
    }

    /// Waits for the responder's CQE of a SEND.
    pub fn expect_receive(&mut self) -> Result<Cqe> {
        self.responder.expect_receive(cqe_type::SEND)
    }

    /// Sends a short message, and reads the CQE at each end.
    pub fn exchange(&mut self, rnic: &Rnic) -> Result {
        self.responder.post_recv(&rnic.short_recv())?;
        self.requester.execute(&rnic.short_send())?;
        self.expect_receive().map(drop)
    }

    /// Sends a short message without arming its PSN, and waits until it is acknowledged.
    pub fn send_unarmed(&mut self, rnic: &Rnic) -> Result {
        self.responder.post_recv(&rnic.short_recv())?;
        self.requester.post_send(&rnic.short_send())?;
        self.expect_receive()?;
        rnic.settle()
    }

    /// Waits for an error CQE or a fatal event at the requester, and returns all its new CQEs.
    pub fn wait_for_failure(&mut self, rnic: &Rnic) -> Result<Vec<Cqe>> {
        let mut cqes = Vec::new();
        while let Some(cqe) = self
            .requester
            .next_cqe_or_fatal_event("the failure of a request")?
        {
            cqes.push(cqe);
            if cqe.is_error() || cqes.len() >= MIN_CQ_ENTRIES as usize {
                break;
            }
        }
        rnic.settle()?;
        cqes.extend(self.requester.poll_all()?);
        Ok(cqes)
    }
}
