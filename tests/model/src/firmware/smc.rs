// SPDX-License-Identifier: GPL-2.0

//! The shared memory channel (SMC) in BAR0, through which the driver sets up and tears down the
//! hardware channel. Violations call it the mailbox. Linux's side is in `shm_channel.c`.

use std::ops::Range;

use crate::bits::{le_value, le_words, pack, BitField};
use crate::dma_region::{DmaRegion, MANA_PAGE_SIZE};
use crate::msix::MSIX_VECTORS;
use crate::nic::Nic;

pub const SHMEM_SIZE: usize = 32;

// An establish request holds the page frame numbers of the EQ, CQ, RQ and SQ: first the low 48 bits
// of each, and then the high 4 bits of each.
const PAGE_FRAME_L48_WIDTH_BYTES: usize = 6;
const PAGE_FRAME_L48_WIDTH_BITS: usize = 48;
const PAGE_FRAME_H4_WIDTH_BITS: usize = 4;
const PAGE_FRAME_H4_MASK: u64 = 0xf;
const PAGE_FRAME_H4_BYTES: Range<usize> = 24..26;
const VECTOR_BYTES: Range<usize> = 26..28;
const HEADER_BYTES: Range<usize> = 28..32;

// `union smc_proto_hdr`.
const MSG_TYPE: BitField = BitField::bits(0, 2, 0);
const DIRECTION: BitField = BitField::bit(0, 7);
const STATUS: BitField = BitField::bits(0, 15, 8);

const SMC_MSG_TYPE_ESTABLISH_HWC: u32 = 1;
const SMC_MSG_TYPE_DESTROY_HWC: u32 = 2;
const SMC_MSG_DIRECTION_RESPONSE: u32 = 1;

impl Nic {
    /// Answers the request whose header, its last word, the driver has just written.
    pub fn handle_smc_request(&mut self) {
        let msg_type = MSG_TYPE.get(&le_words(&self.shmem[HEADER_BYTES]));
        let result = match msg_type {
            SMC_MSG_TYPE_ESTABLISH_HWC => self.handle_establish_request(),
            SMC_MSG_TYPE_DESTROY_HWC => {
                self.destroy_hwc();
                Ok(())
            }
            _ => Err("the request is unknown"),
        };
        if let Err(why) = result {
            self.violations
                .report(format_args!("mailbox request {msg_type}: {why}"));
        }
        let [response] = pack(&[
            (MSG_TYPE, msg_type),
            (DIRECTION, SMC_MSG_DIRECTION_RESPONSE),
            (STATUS, result.is_err().into()),
        ]);
        self.shmem[HEADER_BYTES].copy_from_slice(&response.to_le_bytes());
    }

    fn handle_establish_request(&mut self) -> Result<(), &'static str> {
        self.reset();
        let vector = le_value(&self.shmem[VECTOR_BYTES]) as usize;
        if vector >= MSIX_VECTORS {
            return Err("the vector is out of range");
        }
        let all_high_bits = le_value(&self.shmem[PAGE_FRAME_H4_BYTES]);
        let rings = std::array::from_fn(|index| {
            let low_bytes = &self.shmem[index * PAGE_FRAME_L48_WIDTH_BYTES..];
            let low = le_value(&low_bytes[..PAGE_FRAME_L48_WIDTH_BYTES]);
            let high = all_high_bits >> (index * PAGE_FRAME_H4_WIDTH_BITS) & PAGE_FRAME_H4_MASK;
            DmaRegion::single_page((high << PAGE_FRAME_L48_WIDTH_BITS | low) * MANA_PAGE_SIZE)
        });
        self.establish_hwc(rings, vector);
        Ok(())
    }
}
