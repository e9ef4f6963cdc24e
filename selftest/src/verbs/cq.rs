// SPDX-License-Identifier: GPL-2.0

//! Completion queues, their CQEs and their events.

use std::fs::File;
use std::os::fd::AsRawFd;

use super::context::{read_event, Context, Object};
use super::split;
use super::wqe::SEQ_MASK;
use crate::error::{wait_for, Error, Result};
use crate::sys::{dma_barrier, Command, Doorbell, Memory};

const CREATE_CQ: Command = Command(18, "ibv_create_cq");
const DESTROY_CQ: Command = Command(20, "ibv_destroy_cq");

/// Older kernels need this flag.
const MANA_IB_CREATE_RNIC_CQ: u32 = 1;

const CQE_SIZE: usize = 64;
/// The fewest entries, which fill one page.
pub const MIN_CQ_ENTRIES: u32 = 64;
/// The owner bits of a CQE count passes through the ring, modulo this.
const OWNER_PASSES: u32 = 8;
const CQ_ARM_BIT: u32 = 1 << 31;

/// The values of [`Cqe::cqe_type`].
pub mod cqe_type {
    /// A finished UC request.
    pub const SEND_DONE: u32 = 1;
    pub const SEND: u32 = 3;
    pub const SEND_IMM: u32 = 4;
    pub const WRITE_IMM: u32 = 6;
    /// The armed PSN has been acknowledged or, by its syndrome, refused.
    pub const ARMED_PSN: u32 = 7;
    pub const MMQ_DONE: u32 = 8;
    pub const ERROR: u32 = 34;
}

/// The vendor code of a flush CQE.
const QUEUE_NOT_EMPTY: u32 = 0x1c7;
pub const RETRIES_EXCEEDED: u32 = 0x1c6;

/// A `struct gdma_cqe` that holds a `struct mana_rdma_cqe`.
#[derive(Clone, Copy)]
pub struct Cqe([u32; CQE_SIZE / 4]);

impl Cqe {
    pub fn cqe_type(&self) -> u32 {
        self.0[0] & 0xff
    }
    pub fn wq_id(&self) -> u32 {
        self.0[15] & 0xff_ffff
    }
    pub fn is_sq(&self) -> bool {
        self.0[15] & 1 << 24 != 0
    }

    // A receive.
    pub fn byte_len(&self) -> u32 {
        self.0[1]
    }
    pub fn imm_data(&self) -> u32 {
        self.0[3]
    }
    /// The position of the WQE in bytes, not reduced to the ring's size.
    pub fn rx_wqe_offset(&self) -> u32 {
        self.0[4]
    }

    // An acknowledgement, a finished MMQ request or an error.
    /// The PSN or, for the MMQ, the FSN.
    pub fn seq_num(&self) -> u32 {
        self.0[2] & SEQ_MASK
    }
    pub fn syndrome(&self) -> u32 {
        self.0[1] >> 24
    }
    pub fn vendor_err(&self) -> u32 {
        self.0[0] >> 8 & 0x3ff
    }

    /// In InfiniBand's AETH, the top three bits of an ACK's syndrome are zero.
    pub fn is_ack(&self) -> bool {
        self.cqe_type() == cqe_type::ARMED_PSN && self.syndrome() >> 5 == 0
    }
    pub fn is_nak(&self) -> bool {
        self.cqe_type() == cqe_type::ARMED_PSN && !self.is_ack()
    }
    pub fn is_error(&self) -> bool {
        self.cqe_type() == cqe_type::ERROR
    }
    pub fn is_flush(&self) -> bool {
        self.is_error() && self.vendor_err() == QUEUE_NOT_EMPTY
    }
}

pub struct CompChannel(File);

impl CompChannel {
    pub fn new(context: &Context) -> Result<Self> {
        context.uverbs.create_comp_channel().map(Self)
    }

    /// Waits for the next event, and returns whether it is for `cq`.
    pub fn next_event_is_for(&self, cq: &Cq) -> Result<bool> {
        let event = wait_for("a completion event", || read_event(&self.0))?;
        Ok(u64::from_le_bytes(event) == cq.user_handle.into())
    }
}

pub struct Cq<'a> {
    pub(super) object: Object<'a>,
    ring: Memory,
    entries: u32,
    id: u32,
    user_handle: u32,
    /// How many CQEs have been read.
    polled: u32,
}

impl<'a> Cq<'a> {
    /// `entries` is a power of two. All CQs use completion vector 0, so their events are in order.
    pub fn new(context: &'a Context, entries: u32, channel: Option<&CompChannel>) -> Result<Self> {
        let entries = entries.max(MIN_CQ_ENTRIES);
        let ring = Memory::new(entries as usize * CQE_SIZE)?;
        let (user_handle, comp_vector) = (context.new_user_handle(), 0);
        let channel_fd = channel.map_or(-1, |channel| channel.0.as_raw_fd());
        let request = [
            [user_handle, 0],
            [entries, comp_vector],
            [channel_fd as u32, 0],
            split(ring.address()),
            [MANA_IB_CREATE_RNIC_CQ, 0],
        ];
        let [handle, _cqe, id, _] = context.command(CREATE_CQ, request.as_flattened())?;
        let object = Object {
            context,
            handle,
            destroy: |context, handle| context.command(DESTROY_CQ, &[handle, 0]).map(|[_, _]| ()),
        };
        Ok(Self {
            object,
            ring,
            entries,
            id,
            user_handle,
            polled: 0,
        })
    }

    pub(super) fn poll(&mut self) -> Result<Option<Cqe>> {
        let offset = (self.polled % self.entries) as usize * CQE_SIZE;
        let finished_passes = self.polled / self.entries;
        let [info] = self.ring.read_array(offset + CQE_SIZE - 4)?;
        match (info >> 29).wrapping_sub(finished_passes) % OWNER_PASSES {
            0 => Ok(None),
            1 => {
                dma_barrier();
                self.polled += 1;
                self.ring.read_array(offset).map(|words| Some(Cqe(words)))
            }
            _ => Err(Error::Failed(format!(
                "the CQ has overrun: CQE {} has owner bits {}",
                self.polled,
                info >> 29
            ))),
        }
    }

    /// Asks for an event when the CQ's first CQE is written, or at once if it has been.
    pub fn arm_for_first_cqe(&self) {
        // The first pass through the ring is number 1.
        let index = self.entries;
        self.object
            .context
            .doorbells
            .ring(Doorbell::Cq, self.id, 0, index | CQ_ARM_BIT);
    }
}
