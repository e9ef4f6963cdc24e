// SPDX-License-Identifier: GPL-2.0

//! Work queues: the rings from which the device reads WQEs.

use serde::{Deserialize, Serialize};

use super::wqe::{
    wqe_header, Wqe, INLINE_OOB_EXTENDED_SIZE, INLINE_OOB_LARGE_SIZE, INLINE_OOB_SMALL_SIZE,
    SGE_SIZE, WQE_BU_SIZE, WQE_HEADER_SIZE,
};
use super::DoorbellState;
use crate::bits::le_words;
use crate::dma_region::DmaRegion;
use crate::guest_memory::GuestMemory;

const GDMA_MAX_SQE_SIZE: u32 = 512;
const GDMA_MAX_RQE_SIZE: u32 = 256;

/// Send and receive queues have separate ids, so a work queue is identified by its type and id.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WqType {
    Send,
    Recv,
}

impl WqType {
    /// The size in bytes of the largest WQE.
    pub fn max_wqe_size(self) -> u32 {
        match self {
            Self::Send => GDMA_MAX_SQE_SIZE,
            Self::Recv => GDMA_MAX_RQE_SIZE,
        }
    }
}

/// The object that a work queue belongs to.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WqOwner {
    #[serde(rename = "channel")]
    Hwc,
    /// The WQ object with this handle.
    WqObject(u64),
    /// The QP with this QPN.
    Qp(u32),
}

/// A ring of WQEs. Positions are free-running and count bytes.
pub struct WorkQueue {
    pub wq_type: WqType,
    pub owner: WqOwner,
    pub doorbell: DoorbellState,
    pub size: u32,
    pub producer: u32,
    pub consumer: u32,
    region: DmaRegion,
    /// The QP has been reset, and the next doorbell will show whether the driver restarts at 0.
    may_rewind: bool,
}

impl WorkQueue {
    /// Creates a queue in the first `size` bytes of `region`. `size` must be a power of two.
    pub fn new(
        wq_type: WqType,
        owner: WqOwner,
        region: DmaRegion,
        size: u32,
        doorbell_page: u32,
    ) -> Self {
        Self {
            wq_type,
            owner,
            doorbell: DoorbellState::new(doorbell_page),
            size,
            producer: 0,
            consumer: 0,
            region,
            may_rewind: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.producer == self.consumer
    }

    /// Moves the producer to a doorbell's position, and returns the position of the first new WQE.
    pub fn advance(&mut self, producer: u32) -> Result<u32, String> {
        if std::mem::take(&mut self.may_rewind)
            && !(1..=self.size).contains(&producer.wrapping_sub(self.producer))
        {
            self.skip_to(0);
        }
        let (old, added) = (self.producer, producer.wrapping_sub(self.producer));
        if producer % WQE_BU_SIZE != 0 {
            return Err(format!(
                "position {producer} is not a multiple of {WQE_BU_SIZE}"
            ));
        }
        if added > u32::MAX / 2 {
            return Err(format!("position {producer} is behind the last one, {old}"));
        }
        let used = producer.wrapping_sub(self.consumer);
        if used > self.size {
            return Err(format!(
                "ring overrun: {used} bytes are pending in a ring of {}",
                self.size
            ));
        }
        self.producer = producer;
        Ok(old)
    }

    /// Discards all pending WQEs, and continues at `position`.
    pub fn skip_to(&mut self, position: u32) {
        (self.producer, self.consumer) = (position, position);
    }

    /// Discards all pending WQEs. The driver may then either keep its position or restart at 0.
    pub fn reset(&mut self) {
        self.skip_to(self.producer);
        self.may_rewind = true;
    }

    /// Consumes the oldest WQE. If it is malformed its size is unknown, so all pending WQEs are
    /// discarded.
    pub fn pop(&mut self, memory: &GuestMemory) -> Result<Option<Wqe>, String> {
        if self.is_empty() {
            return Ok(None);
        }
        let wqe = self.read(memory, self.consumer);
        self.consumer = wqe
            .as_ref()
            .map_or(self.producer, |wqe| self.consumer.wrapping_add(wqe.size));
        wqe.map(Some)
    }

    /// Returns the oldest WQE without consuming it, if there is one and it is well-formed.
    pub fn peek(&self, memory: &GuestMemory) -> Option<Wqe> {
        self.pending_from(memory, self.consumer).next()
    }

    /// The pending WQEs from `position` on, up to the first that is malformed.
    pub fn pending_from<'a>(
        &'a self,
        memory: &'a GuestMemory,
        mut position: u32,
    ) -> impl Iterator<Item = Wqe> + 'a {
        std::iter::from_fn(move || {
            let wqe = (position != self.producer)
                .then(|| self.read(memory, position))?
                .ok()?;
            position = position.wrapping_add(wqe.size);
            Some(wqe)
        })
    }

    /// Decodes the pending WQE at `position`.
    pub fn read(&self, memory: &GuestMemory, position: u32) -> Result<Wqe, String> {
        let header = le_words(&self.read_bytes(memory, position, WQE_HEADER_SIZE));
        let padding = wqe_header::PADDING_SGES.get(&header) as usize;
        let slots = wqe_header::NUM_SGE.get(&header) as usize;
        let oob_size = match (self.wq_type, wqe_header::INLINE_OOB_SIZE_DIV4.get(&header)) {
            (_, wqe_header::OOB_CODE_SMALL) => INLINE_OOB_SMALL_SIZE,
            (WqType::Send, wqe_header::OOB_CODE_LARGE) => INLINE_OOB_LARGE_SIZE,
            (WqType::Send, wqe_header::OOB_CODE_EXTENDED) => INLINE_OOB_EXTENDED_SIZE,
            (_, code) => return Err(format!("WQE at {position} has OOB size code {code}")),
        };
        if slots <= padding {
            return Err(format!("WQE at {position} has no SGE"));
        }
        let sge_offset = WQE_HEADER_SIZE + oob_size;
        let size = ((sge_offset + slots * SGE_SIZE) as u32).next_multiple_of(WQE_BU_SIZE);
        let limit = self.wq_type.max_wqe_size();
        if size > limit {
            return Err(format!(
                "WQE at {position} has {size} bytes, over the limit of {limit}"
            ));
        }
        if size > self.producer.wrapping_sub(position) {
            return Err(format!(
                "WQE at {position} ends after the doorbell's position"
            ));
        }

        let bytes = self.read_bytes(memory, position, sge_offset + (slots - padding) * SGE_SIZE);
        Ok(Wqe::new(position, size, oob_size, &bytes))
    }

    /// Copies bytes out of the ring, wrapping at its end.
    fn read_bytes(&self, memory: &GuestMemory, position: u32, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let start = position % self.size;
        let (head, wrapped) = bytes.split_at_mut(len.min((self.size - start) as usize));
        self.region.read(memory, start.into(), head);
        self.region.read(memory, 0, wrapped);
        bytes
    }
}
