// SPDX-License-Identifier: GPL-2.0

//! Throttle events on the CQ of a process, which arms as rdma-core's provider does.

use gdma::throttle::ThrottleRecovery;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::rig::platform::Memory;

const ENTRIES: u64 = 16;

/// What the provider does when it is asked to arm at an index that it has used.
#[derive(Clone, Copy, Debug)]
enum Provider {
    /// rdma-core 56.1 arms at the next index, and goes back after that.
    Alternating,
    /// Later versions arm one further ahead each time.
    Advancing,
}

/// The order of the steps that follow each event.
#[derive(Clone, Copy, Debug)]
enum EventLoop {
    ArmThenPoll,
    PollArmPoll,
}

/// A CQ: the device's end, the driver's and the process's.
struct Cq {
    memory: Memory,
    written: u64,
    armed_at: Option<u64>,
    throttle_next_event: bool,

    recovery: ThrottleRecovery<Memory>,
    timer_runs: bool,
    wakes: u32,

    process: (Provider, EventLoop),
    unread_events: u32,
    polled: u64,
    last_armed: Option<u64>,
}

impl Cq {
    fn new(process: (Provider, EventLoop)) -> Self {
        let memory = Memory::new(ENTRIES as u32 * 64);
        let mut cq = Self {
            recovery: ThrottleRecovery::new(memory.clone()).unwrap(),
            memory,
            written: 0,
            armed_at: None,
            throttle_next_event: false,
            timer_runs: false,
            wakes: 0,
            process,
            unread_events: 0,
            polled: 0,
            last_armed: None,
        };
        cq.arm();
        cq
    }

    fn write(&mut self, count: u64) {
        for _ in 0..count {
            let (position, lap) = (self.written as u32 * 64, self.written / ENTRIES + 1);
            // A PSN, or the position of a WQE.
            self.memory.word(position, 2).set(self.written as u32);
            self.memory.word(position, 15).set((lap as u32) << 29 | 4);
            self.written += 1;
            self.send_event_if_due();
        }
    }

    fn send_event_if_due(&mut self) {
        if self.armed_at.take_if(|at| *at < self.written).is_none() {
            return;
        }
        if std::mem::take(&mut self.throttle_next_event) {
            self.throttle();
        } else {
            self.recovery.on_completion_event(self.unread_events != 0);
            self.unread_events += 1;
        }
    }

    fn throttle(&mut self) {
        self.recovery.on_throttle_event();
        self.timer_runs = true;
    }

    fn expire_timer(&mut self) {
        if self.timer_runs {
            let check = self.recovery.check(self.unread_events != 0);
            self.timer_runs = check.again_in_ms.is_some();
            self.wakes += u32::from(check.wake);
            self.unread_events += u32::from(check.wake);
        }
    }

    fn arm(&mut self) {
        let index = match (self.process.0, self.last_armed) {
            (Provider::Alternating, Some(last)) if last == self.polled => last + 1,
            (Provider::Advancing, Some(last)) if last >= self.polled => last + 1,
            _ => self.polled,
        };
        (self.last_armed, self.armed_at) = (Some(index), Some(index));
        self.send_event_if_due();
    }

    fn read_event(&mut self) {
        if self.unread_events != 0 {
            self.unread_events -= 1;
            if let EventLoop::PollArmPoll = self.process.1 {
                self.polled = self.written;
            }
            self.arm();
            self.polled = self.written;
        }
    }

    /// Lets time pass. The process must then have polled everything.
    #[track_caller]
    fn settle(&mut self) {
        for _ in 0..8 {
            self.expire_timer();
            while self.unread_events != 0 {
                self.read_event();
            }
        }
        assert_eq!(self.polled, self.written, "the process sleeps on");
    }

    /// Writes `count` entries, which the process is to get.
    #[track_caller]
    fn deliver(&mut self, count: u64) {
        self.write(count);
        self.settle();
    }
}

const PROCESSES: [(Provider, EventLoop); 4] = [
    (Provider::Alternating, EventLoop::ArmThenPoll),
    (Provider::Alternating, EventLoop::PollArmPoll),
    (Provider::Advancing, EventLoop::ArmThenPoll),
    (Provider::Advancing, EventLoop::PollArmPoll),
];

#[test]
fn a_throttled_cq_is_woken_once_at_every_position() {
    for mut cq in PROCESSES.map(Cq::new) {
        for round in 1..=9 * ENTRIES as u32 {
            cq.throttle_next_event = true;
            cq.deliver(1);
            cq.deliver(2);
            assert_eq!((cq.wakes, cq.timer_runs), (round, false));
        }
    }
}

#[test]
fn an_idle_cq_is_not_woken() {
    for mut cq in PROCESSES.map(Cq::new) {
        for _ in 0..9 * ENTRIES {
            cq.throttle();
            cq.settle();
            cq.deliver(1);
            assert_eq!((cq.wakes, cq.timer_runs), (0, false));
        }
    }
}

#[test]
fn a_process_that_was_woken_for_nothing_gets_its_next_completions() {
    for mut cq in PROCESSES.map(Cq::new) {
        // It polls two entries for the event of the first.
        cq.deliver(2);
        cq.throttle();
        cq.settle();
        (0..3).for_each(|_| cq.deliver(1));
        // Two at once reach the index that it has armed.
        (0..2).for_each(|_| cq.deliver(2));
        assert!(!cq.timer_runs, "{:?}", cq.process);
    }
}

#[test]
fn eight_whole_laps_count_as_new_entries() {
    let mut cq = Cq::new(PROCESSES[0]);
    cq.deliver(1);
    cq.armed_at = None;
    cq.write(8 * ENTRIES);
    cq.throttle();
    cq.settle();
}

#[test]
fn any_changed_bit_of_the_newest_cqe_counts_as_new_entries() {
    let mut cq = Cq::new(PROCESSES[0]);
    cq.deliver(1);
    // The last three bits are the owner bits.
    for bit in 0..64 * 8 - 3 {
        let word = cq.memory.word(0, bit / 32);
        word.set(word.get() ^ 1 << (bit % 32));
        cq.throttle();
        assert!(cq.recovery.check(false).wake, "bit {bit}");
    }
}

#[test]
fn checks_end_only_when_the_device_wakes_a_sleeping_process_for_a_new_cqe() {
    for (quiet_checks, new_cqes, has_unread_event, checks_end) in [
        (2, 1, false, true),
        (1, 1, false, false),
        (2, 0, false, false),
        (2, 1, true, false),
    ] {
        let mut cq = Cq::new(PROCESSES[0]);
        cq.throttle_next_event = true;
        cq.write(1);
        assert!(cq.recovery.check(false).wake);
        (0..quiet_checks).for_each(|_| assert!(!cq.recovery.check(false).wake));
        cq.write(new_cqes);
        cq.recovery.on_completion_event(has_unread_event);
        assert_eq!(cq.recovery.check(false).again_in_ms.is_none(), checks_end);
    }
}

#[test]
fn a_process_that_only_polls_gets_one_event() {
    let mut cq = Cq::new(PROCESSES[0]);
    cq.armed_at = None;
    for _ in 0..100 {
        cq.write(1);
        cq.throttle();
        (0..3).for_each(|_| cq.expire_timer());
    }
    assert_eq!(cq.unread_events, 1);
}

#[test]
fn no_history_leaves_a_process_asleep_with_a_completion() {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let steps = prop::collection::vec(0..12u8, 0..300);
    let result = TestRunner::new(config).run(&steps, |steps| {
        for mut cq in PROCESSES.map(Cq::new) {
            for step in &steps {
                match step {
                    0 => cq.throttle(),
                    1 => cq.throttle_next_event = true,
                    2 => cq.settle(),
                    3..=5 => cq.expire_timer(),
                    6..=8 => cq.read_event(),
                    _ => cq.write(1),
                }
            }
            (0..3).for_each(|_| cq.deliver(1));
        }
        Ok(())
    });
    result.unwrap();
}
