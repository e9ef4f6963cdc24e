// SPDX-License-Identifier: GPL-2.0

//! The state of one NIC.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;

use crate::config::Config;
use crate::firmware::fault::CommandFault;
use crate::firmware::smc::SHMEM_SIZE;
use crate::guest_memory::GuestMemory;
use crate::msix::MsixVectors;
use crate::objects::Objects;
use crate::pci::ConfigSpace;
use crate::quirks::QuirkCounts;
use crate::rdma::ring_fault::RingFault;
use crate::task::Task;
use crate::timer::Timers;
use crate::trace::Trace;
use crate::violations::Violations;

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
    pub msix: MsixVectors,
    pub memory: GuestMemory,
    /// The shared memory in BAR0 through which the driver sets up the hardware channel.
    pub shmem: [u8; SHMEM_SIZE],
    pub objects: Objects,
    pub counters: Counters,
    pub timers: Timers,
    pub tasks: VecDeque<Task>,
    pub violations: Violations,
    pub trace: Trace,
    /// How many commands of each opcode the firmware has received.
    pub commands_seen: BTreeMap<u32, u64>,
    pub command_faults: Vec<CommandFault>,
    pub quirk_counts: QuirkCounts,
    /// A fault may have kept the driver from destroying its objects, so the order of teardown is
    /// not checked.
    pub teardown_checks_waived: bool,
    /// The firmware neither runs nor answers commands. QPs keep running unless `rdma_stopped`.
    pub halted: bool,
    /// QPs neither send nor receive.
    pub rdma_stopped: bool,
    pub link_up: bool,
    /// The NIC is disconnected from the switch, though the guest sees its link as up.
    pub cut_from_switch: bool,
    /// As a responder, the NIC changes one byte of each RC and UC message.
    pub corrupts_payloads: bool,
    pub ring_fault: Option<RingFault>,
}

impl Nic {
    pub fn new(index: usize, config: Config, violations: Violations, trace: Trace) -> Self {
        Self {
            index,
            config,
            pci: ConfigSpace::default(),
            msix: MsixVectors::default(),
            memory: GuestMemory::new(violations.clone()),
            shmem: [0; SHMEM_SIZE],
            objects: Objects::default(),
            counters: Counters::default(),
            timers: Timers::default(),
            tasks: VecDeque::new(),
            violations,
            trace,
            commands_seen: BTreeMap::new(),
            command_faults: Vec::new(),
            quirk_counts: QuirkCounts::default(),
            teardown_checks_waived: false,
            halted: false,
            rdma_stopped: false,
            link_up: true,
            cut_from_switch: false,
            corrupts_payloads: false,
            ring_fault: None,
        }
    }

    /// Destroys everything that the driver has set up.
    pub fn reset(&mut self) {
        self.objects = Objects::default();
        self.counters = Counters::default();
        self.timers = Timers::default();
        self.tasks.clear();
        self.teardown_checks_waived = false;
        self.halted = false;
        self.rdma_stopped = false;
    }

    /// Returns to the power-on state when QEMU disconnects.
    pub fn unplug(&mut self) {
        self.reset();
        self.pci = ConfigSpace::default();
        self.msix = MsixVectors::default();
        self.memory.unmap(0..u64::MAX);
    }

    /// Whether RDMA messages pass between this NIC and the switch.
    pub fn passes_rdma(&self) -> bool {
        self.link_up && !self.cut_from_switch && !self.rdma_stopped
    }

    /// Whether Ethernet frames pass between this NIC and the switch.
    ///
    /// A halted device passes none. mana.ko frees its receive buffers even if the firmware does not
    /// answer, so a frame would corrupt the guest under any RDMA driver.
    pub fn passes_frames(&self) -> bool {
        self.link_up && !self.cut_from_switch && !self.halted
    }

    pub fn write_config(&mut self, offset: usize, data: &[u8]) {
        if self.pci.write(offset, data) {
            self.reset();
        }
    }

    /// Reports a wrong order of teardown or a leaked object, unless a fault may have caused it.
    pub fn report_teardown_violation(&self, violation: impl Display) {
        if !self.teardown_checks_waived && !self.halted {
            self.violations.report(violation);
        }
    }
}
