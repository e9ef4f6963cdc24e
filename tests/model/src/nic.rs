// SPDX-License-Identifier: GPL-2.0

//! One NIC: its registers, and the path from a completion to an interrupt.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;

use crate::bits::le;
use crate::config::Config;
use crate::dma::GuestMemory;
use crate::doorbell;
use crate::fabric::Work;
use crate::firmware::{Channel, Rule, MAILBOX_SIZE};
use crate::objects::Objects;
use crate::pci::{ConfigSpace, Interrupts};
use crate::queue::{Cqe, Event};
use crate::quirks::QuirkCounts;
use crate::timer::Timers;
use crate::trace::Trace;
use crate::violations::Violations;

const REG_DOORBELL_OFFSET: u64 = 0x08;
const REG_DOORBELL_PAGE_SIZE: u64 = 0x10;
const REG_MAILBOX_OFFSET: u64 = 0x18;
const MAILBOX: u64 = 0x100;

/// Counters, by their names in the firmware's replies.
#[derive(Default)]
pub struct Counters(pub BTreeMap<&'static str, u64>);

impl Counters {
    pub fn add(&mut self, name: &'static str, amount: usize) {
        *self.0.entry(name).or_default() += amount as u64;
    }
}

/// A MANA virtual function.
pub struct Nic {
    pub index: usize,
    pub config: Config,
    pub pci: ConfigSpace,
    pub interrupts: Interrupts,
    pub memory: GuestMemory,
    /// The shared memory through which the driver sets up the firmware channel.
    pub mailbox: [u8; MAILBOX_SIZE],
    pub objects: Objects,
    pub counters: Counters,
    pub timers: Timers,
    /// What the fabric has yet to do for this NIC.
    pub work: VecDeque<Work>,
    pub violations: Violations,
    pub trace: Trace,
    /// How often each opcode has come.
    pub commands_seen: BTreeMap<u32, u64>,
    pub command_faults: Vec<Rule>,
    pub quirk_counts: QuirkCounts,
    /// A command was tampered with, so the driver cannot be blamed for objects that it leaves.
    pub disturbed: bool,
    /// The firmware neither runs nor answers commands. RDMA goes on until the channel closes.
    pub halted: bool,
    /// QPs neither send nor receive.
    pub rdma_stopped: bool,
    pub link_up: bool,
    pub cut: bool,
}

impl Nic {
    pub fn new(index: usize, config: Config, violations: Violations, trace: Trace) -> Self {
        Self {
            index,
            config,
            pci: ConfigSpace::default(),
            interrupts: Interrupts::default(),
            memory: GuestMemory::new(violations.clone()),
            mailbox: [0; MAILBOX_SIZE],
            objects: Objects::default(),
            counters: Counters::default(),
            timers: Timers::default(),
            work: VecDeque::new(),
            violations,
            trace,
            commands_seen: BTreeMap::new(),
            command_faults: Vec::new(),
            quirk_counts: QuirkCounts::default(),
            disturbed: false,
            halted: false,
            rdma_stopped: false,
            link_up: true,
            cut: false,
        }
    }

    /// Forgets all that the driver has set up.
    pub fn reset(&mut self) {
        self.objects = Objects::default();
        self.counters = Counters::default();
        self.timers = Timers::default();
        self.work.clear();
        self.disturbed = false;
        self.halted = false;
        self.rdma_stopped = false;
    }

    /// Forgets the guest too.
    pub fn unplug(&mut self) {
        self.reset();
        self.pci = ConfigSpace::default();
        self.interrupts = Interrupts::default();
        self.memory.unmap(0..u64::MAX);
    }

    /// Whether RDMA passes between this NIC and the switch.
    pub fn passes_rdma(&self) -> bool {
        self.link_up && !self.cut && !self.rdma_stopped
    }

    /// Whether Ethernet frames do. mana.ko frees its receive buffers even if the firmware does not
    /// answer, so frames for a halted device would corrupt the guest under any RDMA driver.
    pub fn passes_frames(&self) -> bool {
        self.link_up && !self.cut && !self.halted
    }

    pub fn write_config(&mut self, offset: usize, data: &[u8]) {
        if self.pci.write(offset, data) {
            self.reset();
        }
    }

    pub fn read_bar(&self, offset: u64, data: &mut [u8]) {
        for (byte, at) in data.iter_mut().zip(offset..) {
            let register = match at & !7 {
                REG_DOORBELL_OFFSET => doorbell::OFFSET,
                REG_DOORBELL_PAGE_SIZE => doorbell::PAGE_SIZE,
                REG_MAILBOX_OFFSET => MAILBOX,
                other => mailbox_index(other, 8).map_or(0, |index| le(&self.mailbox[index..][..8])),
            };
            *byte = register.to_le_bytes()[at as usize % 8];
        }
    }

    pub fn write_bar(&mut self, offset: u64, data: &[u8]) {
        if let Some(index) = mailbox_index(offset, data.len()) {
            self.mailbox[index..][..data.len()].copy_from_slice(data);
            if index + data.len() == MAILBOX_SIZE {
                self.serve_mailbox();
            }
        } else if offset >= doorbell::OFFSET && data.len() == 8 {
            self.ring(offset - doorbell::OFFSET, le(data));
        } else {
            self.violations.report(format_args!(
                "stray write of {} bytes at {offset:#x} in BAR0",
                data.len()
            ));
        }
    }

    /// Reports an object that the driver should have destroyed by now, unless a fault kept it from
    /// that.
    pub fn report_leftover(&self, what: impl Display) {
        if !self.disturbed && !self.halted {
            self.violations.report(what);
        }
    }

    /// Writes a CQE, and sends the event if the CQ is armed for it.
    pub fn complete(&mut self, cq_id: u32, cqe: Cqe) {
        if let Some(cq) = self.objects.cqs.get_mut(&cq_id) {
            cq.push(&self.memory, cqe, None);
            self.notify_if_due(cq_id);
        }
    }

    /// Sends a CQ's completion event if the entry that it is armed at has been written.
    pub fn notify_if_due(&mut self, cq_id: u32) {
        if self
            .objects
            .cqs
            .get_mut(&cq_id)
            .is_some_and(|cq| cq.take_event())
        {
            self.notify(cq_id);
        }
    }

    /// Sends a CQ's completion event.
    pub fn notify(&mut self, cq_id: u32) {
        let Some(cq) = self.objects.cqs.get_mut(&cq_id) else {
            return;
        };
        let event = if cq.throttled > 0 {
            Event::new(Event::THROTTLE, 0)
        } else {
            Event::new(Event::COMPLETION, cq_id)
        };
        cq.throttled = cq.throttled.saturating_sub(1);
        cq.events += 1;
        let eq = cq.eq;
        self.post_events(eq, &[event]);
    }

    /// Adds events to an EQ, and interrupts if it is armed and not empty.
    pub fn post_events(&mut self, eq_id: u32, events: &[Event]) {
        let events: Vec<Event> = if eq_id == Channel::EQ {
            events.to_vec()
        } else {
            events
                .iter()
                .flat_map(|&event| self.apply_event_quirks(event))
                .collect()
        };
        if let Some(eq) = self.objects.eqs.get_mut(&eq_id) {
            eq.waiting.extend(events);
            if eq.flush(&self.memory) {
                self.interrupts.raise(eq.vector);
            }
        }
    }

    /// Destroys a CQ, with its events that are not in the EQ's ring yet.
    pub fn remove_cq(&mut self, cq_id: u32) {
        if let Some(eq) = self
            .objects
            .cqs
            .remove(&cq_id)
            .and_then(|cq| self.objects.eqs.get_mut(&cq.eq))
        {
            eq.waiting.retain(|event| !event.is_completion_of(cq_id));
        }
    }
}

/// Where in the mailbox `len` bytes at `offset` of BAR0 are, if they all are.
fn mailbox_index(offset: u64, len: usize) -> Option<usize> {
    offset
        .checked_sub(MAILBOX)
        .map(|index| index as usize)
        .filter(|index| index + len <= MAILBOX_SIZE)
}
