// SPDX-License-Identifier: GPL-2.0

//! Send and receive queues, and the part of a WQE that all their users share.

use serde::{Deserialize, Serialize};

use super::Bell;
use crate::bits::{bit, bits, le, word};
use crate::dma::{GuestMemory, Region};

/// WQEs are a multiple of this many bytes long.
pub const BASIC_UNIT: u32 = 32;
const HEADER_SIZE: usize = 8;
const SGE_SIZE: usize = 16;

/// Send and receive queues are numbered separately.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Send,
    Recv,
}

impl Side {
    /// The size in bytes of the largest WQE.
    pub fn max_wqe_size(self) -> u32 {
        match self {
            Self::Send => 512,
            Self::Recv => 256,
        }
    }
}

/// Whom a work queue serves.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Channel,
    /// The WQ object with this handle.
    WqObject(u64),
    /// The QP with this number.
    Qp(u32),
}

/// A scatter/gather entry.
#[derive(Clone, Copy, PartialEq)]
pub struct Sge {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

impl Sge {
    /// What stands for an empty list.
    pub const EMPTY: Self = Self {
        address: 1,
        key: 0,
        length: 0,
    };
}

/// A WQE, copied out of its ring.
#[derive(Clone)]
pub struct Wqe {
    /// Its free-running position, in bytes.
    pub position: u32,
    /// Up to the end of the last SGE that is not padding.
    pub bytes: Vec<u8>,
    /// Where in `bytes` the SGEs start.
    pub sge_offset: usize,
    pub sges: Vec<Sge>,
    /// The room that it takes in the ring.
    pub size: u32,
}

impl Wqe {
    /// Word `index` of the header.
    pub fn header(&self, index: usize) -> u32 {
        word(&self.bytes, index)
    }

    /// Word `index` of the out-of-band block.
    pub fn oob(&self, index: usize) -> u32 {
        word(&self.bytes[HEADER_SIZE..], index)
    }

    /// The size of the out-of-band block, padding included.
    pub fn oob_size(&self) -> usize {
        self.sge_offset - HEADER_SIZE
    }

    /// Whether the first SGE points at more out-of-band data.
    pub fn oob_in_sgl(&self) -> bool {
        bit(word(&self.bytes, 1), 11)
    }

    /// The MTU of an RDMA send, or the segment size of an Ethernet send.
    pub fn data_unit(&self) -> u32 {
        bits(word(&self.bytes, 1), 29, 16)
    }

    /// The sum of the SGEs' lengths.
    pub fn length(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum()
    }
}

/// A ring of WQEs. Positions are free-running and count bytes.
pub struct WorkQueue {
    pub side: Side,
    pub owner: Owner,
    pub bell: Bell,
    pub size: u32,
    pub producer: u32,
    pub consumer: u32,
    region: Region,
    /// After a reset, the next doorbell shows whether the driver starts again from 0.
    may_rewind: bool,
}

impl WorkQueue {
    /// A ring over the first `size` bytes of `region`; `size` is a power of two.
    pub fn new(side: Side, owner: Owner, region: Region, size: u32, doorbell_page: u32) -> Self {
        Self {
            side,
            owner,
            bell: Bell::new(doorbell_page),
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

    /// Takes the position from a doorbell, and returns where the new WQEs start.
    pub fn advance(&mut self, producer: u32) -> Result<u32, String> {
        if std::mem::take(&mut self.may_rewind)
            && !(1..=self.size).contains(&producer.wrapping_sub(self.producer))
        {
            self.skip_to(0);
        }
        let (old, added) = (self.producer, producer.wrapping_sub(self.producer));
        if producer % BASIC_UNIT != 0 {
            return Err(format!(
                "position {producer} is not a multiple of {BASIC_UNIT}"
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

    /// Forgets all WQEs before `position`.
    pub fn skip_to(&mut self, position: u32) {
        (self.producer, self.consumer) = (position, position);
    }

    /// Forgets all WQEs, and accepts that the driver either keeps its position or starts from 0.
    pub fn reset(&mut self) {
        self.skip_to(self.producer);
        self.may_rewind = true;
    }

    /// Consumes the oldest WQE. A malformed one takes all that are pending with it.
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

    /// The oldest WQE, if there is one and it is well-formed.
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
        let header = self.copy(memory, position, HEADER_SIZE);
        let padding = bits(word(&header, 0), 4, 0) as usize;
        let slots = bits(word(&header, 1), 7, 0) as usize;
        let sge_offset = match (self.side, bits(word(&header, 1), 10, 8)) {
            (_, 2) => 16,
            (Side::Send, 6) => 32,
            (Side::Send, 7) => 48,
            (_, code) => return Err(format!("WQE at {position} has OOB size code {code}")),
        };
        if slots <= padding {
            return Err(format!("WQE at {position} has no SGE"));
        }
        let size = ((sge_offset + slots * SGE_SIZE) as u32).next_multiple_of(BASIC_UNIT);
        let limit = self.side.max_wqe_size();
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

        let bytes = self.copy(memory, position, sge_offset + (slots - padding) * SGE_SIZE);
        let sge = |sge: &[u8]| Sge {
            address: le(&sge[..8]),
            key: word(sge, 2),
            length: word(sge, 3),
        };
        let sges = bytes[sge_offset..].chunks(SGE_SIZE).map(sge).collect();
        Ok(Wqe {
            position,
            bytes,
            sge_offset,
            sges,
            size,
        })
    }

    fn copy(&self, memory: &GuestMemory, position: u32, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let start = position % self.size;
        let (head, wrapped) = bytes.split_at_mut(len.min((self.size - start) as usize));
        self.region.read(memory, start.into(), head);
        self.region.read(memory, 0, wrapped);
        bytes
    }
}
