// SPDX-License-Identifier: GPL-2.0

//! The doorbell pages in BAR0.

use crate::bits::BitField;
use crate::nic::Nic;
use crate::pci::BAR0_SIZE;
use crate::queue::cq::CqOwner;
use crate::queue::wq::{WqOwner, WqType};
use crate::task::Task;

/// The offset of the first doorbell page in BAR0.
pub const DB_PAGE_OFFSET: u64 = 0x1_0000;
pub const DB_PAGE_SIZE: u64 = 4096;
pub const DB_PAGE_COUNT: u32 = ((BAR0_SIZE - DB_PAGE_OFFSET) / DB_PAGE_SIZE) as u32;

// The registers in each doorbell page.
const DOORBELL_OFFSET_SQ: u64 = 0x000;
const DOORBELL_OFFSET_RQ: u64 = 0x400;
const DOORBELL_OFFSET_PSN: u64 = 0x408;
const DOORBELL_OFFSET_CQ: u64 = 0x800;
const DOORBELL_OFFSET_EQ: u64 = 0xff8;

const NO_SUCH_QUEUE: &str = "there is no such queue";

/// One write to a doorbell register.
#[derive(Clone, Copy)]
pub struct DoorbellWrite {
    pub page: u32,
    /// A `union gdma_doorbell_entry`.
    pub value: u64,
}

impl DoorbellWrite {
    const ID: BitField = BitField::bits(0, 23, 0);
    const WQE_CNT: BitField = BitField::bits(0, 31, 24);
    const TAIL_PTR: BitField = BitField::word(1);
    const INDEX: BitField = BitField::bits(1, 30, 0);
    const ARM: BitField = BitField::bit(1, 31);

    fn get(self, field: BitField) -> u32 {
        field.get(&[self.value as u32, (self.value >> 32) as u32])
    }

    pub fn queue_id(self) -> u32 {
        self.get(Self::ID)
    }

    /// The number of new WQEs. It is reserved in send, CQ and EQ doorbells.
    pub fn wqe_cnt(self) -> u32 {
        self.get(Self::WQE_CNT)
    }

    /// A work queue's producer position in bytes. The PSN doorbell has the PSN here.
    pub fn tail_ptr(self) -> u32 {
        self.get(Self::TAIL_PTR)
    }

    /// The entry index of a CQ or EQ doorbell, which the C union also calls `tail_ptr`.
    fn index(self) -> u64 {
        self.get(Self::INDEX).into()
    }

    fn arm(self) -> bool {
        self.get(Self::ARM) != 0
    }
}

impl Nic {
    /// Handles a write at `offset` from the start of the first doorbell page.
    pub fn handle_doorbell(&mut self, offset: u64, value: u64) {
        // Doorbells after a reset are no violation: the driver may not know of the reset yet.
        if self.objects.hwc.is_none() {
            return;
        }
        let doorbell = DoorbellWrite {
            page: (offset / DB_PAGE_SIZE) as u32,
            value,
        };
        let (name, result) = match offset % DB_PAGE_SIZE {
            DOORBELL_OFFSET_SQ => ("send", self.handle_wq_doorbell(WqType::Send, doorbell)),
            DOORBELL_OFFSET_RQ => ("receive", self.handle_wq_doorbell(WqType::Recv, doorbell)),
            DOORBELL_OFFSET_PSN => ("PSN", self.handle_psn_doorbell(doorbell)),
            DOORBELL_OFFSET_CQ => ("CQ", self.handle_cq_doorbell(doorbell)),
            DOORBELL_OFFSET_EQ => ("EQ", self.handle_eq_doorbell(doorbell)),
            other => (
                "unknown",
                Err(format!("there is no register at {other:#x}")),
            ),
        };
        if let Err(why) = result {
            let (id, page) = (doorbell.queue_id(), doorbell.page);
            self.violations.report(format_args!(
                "{name} doorbell {value:#x} for queue {id} on page {page}: {why}"
            ));
        }
    }

    fn handle_wq_doorbell(
        &mut self,
        wq_type: WqType,
        doorbell: DoorbellWrite,
    ) -> Result<(), String> {
        let wq = self
            .objects
            .wqs
            .get_mut(&(wq_type, doorbell.queue_id()))
            .ok_or(NO_SUCH_QUEUE)?;
        wq.doorbell.record(doorbell)?;
        if wq_type == WqType::Send && doorbell.wqe_cnt() != 0 {
            return Err("reserved bits are set".into());
        }
        match (wq.owner, wq_type) {
            (WqOwner::Qp(qpn), _) => self.handle_qp_doorbell(qpn, wq_type, doorbell)?,
            // mana.ko keeps posting commands to a halted firmware. Discard them.
            (WqOwner::Hwc, WqType::Send) if self.halted => wq.skip_to(doorbell.tail_ptr()),
            (WqOwner::Hwc, _) => {
                wq.advance(doorbell.tail_ptr())?;
                self.run_hwc_commands();
            }
            (WqOwner::WqObject(handle), _) => {
                wq.advance(doorbell.tail_ptr())?;
                if wq_type == WqType::Send {
                    self.tasks.push_back(Task::Transmit(handle));
                }
            }
        }
        Ok(())
    }

    fn handle_cq_doorbell(&mut self, doorbell: DoorbellWrite) -> Result<(), String> {
        let cq = self
            .objects
            .cqs
            .get_mut(&doorbell.queue_id())
            .ok_or(NO_SUCH_QUEUE)?;
        cq.doorbell.record(doorbell)?;
        if doorbell.wqe_cnt() != 0 {
            return Err("reserved bits are set".into());
        }
        cq.handle_doorbell(
            doorbell.index(),
            doorbell.arm(),
            self.config.strict_cq_doorbells && cq.owner == CqOwner::Rdma,
        )?;
        self.notify_if_armed(doorbell.queue_id());
        Ok(())
    }

    fn handle_eq_doorbell(&mut self, doorbell: DoorbellWrite) -> Result<(), String> {
        let eq = self
            .objects
            .eqs
            .get_mut(&doorbell.queue_id())
            .ok_or(NO_SUCH_QUEUE)?;
        eq.doorbell.record(doorbell)?;
        eq.handle_doorbell(doorbell.index(), doorbell.arm())?;
        self.post_eqes(doorbell.queue_id(), &[]);
        Ok(())
    }
}
