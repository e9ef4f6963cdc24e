// SPDX-License-Identifier: GPL-2.0

//! The doorbell pages.

use crate::bits::{bit, bits};
use crate::fabric::Work;
use crate::nic::Nic;
use crate::pci::BAR0_SIZE;
use crate::queue::{CqOwner, Owner, Side};

/// Where the pages start in BAR0.
pub const OFFSET: u64 = 0x1_0000;
pub const PAGE_SIZE: u64 = 4096;
pub const PAGES: u32 = ((BAR0_SIZE - OFFSET) / PAGE_SIZE) as u32;

pub const SEND: u64 = 0x000;
pub const RECV: u64 = 0x400;
pub const PSN: u64 = 0x408;
pub const CQ: u64 = 0x800;
pub const EQ: u64 = 0xff8;

/// One doorbell write.
#[derive(Clone, Copy)]
pub struct Doorbell {
    pub page: u32,
    pub value: u64,
}

impl Doorbell {
    pub fn id(self) -> u32 {
        bits(self.value as u32, 23, 0)
    }

    /// The number of new receives, or a reserved byte.
    pub fn count(self) -> u32 {
        bits(self.value as u32, 31, 24)
    }

    /// A position, a PSN, or an index with the arm bit.
    pub fn argument(self) -> u32 {
        (self.value >> 32) as u32
    }

    fn index(self) -> u64 {
        bits(self.argument(), 30, 0).into()
    }

    fn arms(self) -> bool {
        bit(self.argument(), 31)
    }
}

const NO_QUEUE: &str = "there is no such queue";

impl Nic {
    /// Takes a write at `offset` from the first doorbell page.
    pub fn ring(&mut self, offset: u64, value: u64) {
        // A driver learns of a reset only afterwards.
        if self.objects.channel.is_none() {
            return;
        }
        let doorbell = Doorbell {
            page: (offset / PAGE_SIZE) as u32,
            value,
        };
        let (name, result) = match offset % PAGE_SIZE {
            SEND => ("send", self.ring_wq(Side::Send, doorbell)),
            RECV => ("receive", self.ring_wq(Side::Recv, doorbell)),
            PSN => ("PSN", self.arm_psn(doorbell)),
            CQ => ("CQ", self.ring_cq(doorbell)),
            EQ => ("EQ", self.ring_eq(doorbell)),
            other => (
                "unknown",
                Err(format!("there is no register at {other:#x}")),
            ),
        };
        if let Err(why) = result {
            let (id, page) = (doorbell.id(), doorbell.page);
            self.violations.report(format_args!(
                "{name} doorbell {value:#x} for queue {id} on page {page}: {why}"
            ));
        }
    }

    fn ring_wq(&mut self, side: Side, doorbell: Doorbell) -> Result<(), String> {
        let wq = self
            .objects
            .wqs
            .get_mut(&(side, doorbell.id()))
            .ok_or(NO_QUEUE)?;
        wq.bell.ring(doorbell.page, doorbell.value)?;
        if side == Side::Send && doorbell.count() != 0 {
            return Err("reserved bits are set".into());
        }
        match (wq.owner, side) {
            (Owner::Qp(number), _) => self.ring_qp(number, side, doorbell)?,
            // mana.ko goes on sending commands that nobody reads.
            (Owner::Channel, Side::Send) if self.halted => wq.skip_to(doorbell.argument()),
            (Owner::Channel, _) => {
                wq.advance(doorbell.argument())?;
                self.serve_channel();
            }
            (Owner::WqObject(handle), _) => {
                wq.advance(doorbell.argument())?;
                if side == Side::Send {
                    self.work.push_back(Work::Transmit(handle));
                }
            }
        }
        Ok(())
    }

    fn ring_cq(&mut self, doorbell: Doorbell) -> Result<(), String> {
        let cq = self.objects.cqs.get_mut(&doorbell.id()).ok_or(NO_QUEUE)?;
        cq.bell.ring(doorbell.page, doorbell.value)?;
        if doorbell.count() != 0 {
            return Err("reserved bits are set".into());
        }
        cq.ring(
            doorbell.index(),
            doorbell.arms(),
            self.config.strict_cq_doorbells && cq.owner == CqOwner::Rdma,
        )?;
        self.notify_if_due(doorbell.id());
        Ok(())
    }

    fn ring_eq(&mut self, doorbell: Doorbell) -> Result<(), String> {
        let eq = self.objects.eqs.get_mut(&doorbell.id()).ok_or(NO_QUEUE)?;
        eq.bell.ring(doorbell.page, doorbell.value)?;
        eq.ring(doorbell.index(), doorbell.arms())?;
        self.post_events(doorbell.id(), &[]);
        Ok(())
    }
}
