// SPDX-License-Identifier: GPL-2.0

//! Random histories, in which `gdma` has to agree with a simple reference.
//!
//! The seed is fixed. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other and more histories.

mod history;
mod rc;
mod reference;

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{RngSeed, TestRunner},
};

use crate::rig::{Origins, Queue, BUFFER};
use history::History;

/// The QPs that a history can have.
const QPS: [u32; 4] = [4, 8, 56, 0xff_fffc];

#[derive(Clone, Copy, Debug)]
enum Step {
    Post {
        signaled: bool,
        sges: usize,
    },
    Poll {
        budget: usize,
    },
    Arm,
    MoveToError,
    Reset,
    Destroy,
    /// Creates the QP, after destroying the one that has its id.
    Recreate {
        capacity: usize,
    },
    Grow {
        queues: usize,
    },
    /// The device's events reach the driver.
    Interrupt,
    /// The device carries out one WQE. If that is a receive, `length` bytes arrive.
    Execute {
        length: u32,
    },
    /// The device stops the QP with an error CQE.
    Fail {
        code: u32,
    },
    /// The device writes arbitrary words, perhaps for an arbitrary queue.
    Forge {
        id: Option<u32>,
        body: [u32; 5],
    },
    /// The device writes a plausible CQE for the `nth` pending WR.
    ForgeForPendingWr {
        nth: usize,
        cqe_type: u32,
        length: u32,
    },
}

/// The steps of normal operation.
fn traffic() -> BoxedStrategy<Step> {
    prop_oneof![
        8 => (prop::bool::weighted(0.7), select(&[1, 1, 1, 2, 2, 2, 3]))
            .prop_map(|(signaled, sges)| Step::Post { signaled, sges }),
        8 => (0..=BUFFER).prop_map(|length| Step::Execute { length }),
        4 => select(&[0, 1, 1, 2, 3, 100]).prop_map(|budget| Step::Poll { budget }),
        2 => select(&[Step::Arm, Step::Interrupt]),
    ]
    .boxed()
}

/// Errors, and changes to the QPs.
fn disruptions() -> BoxedStrategy<Step> {
    prop_oneof![
        6 => select(&[Step::MoveToError, Step::MoveToError, Step::Reset, Step::Reset, Step::Destroy]),
        2 => (1..=6usize).prop_map(|capacity| Step::Recreate { capacity }),
        1 => (0..20usize).prop_map(|queues| Step::Grow { queues }),
        1 => (0..0x400u32).prop_map(|code| Step::Fail { code }),
        1 => (0..3 * BUFFER).prop_map(|length| Step::Execute { length }),
        1 => any::<bool>().prop_map(|signaled| Step::Post { signaled, sges: 0 }),
    ]
    .boxed()
}

fn forgeries() -> BoxedStrategy<Step> {
    let kinds = select(&[1, 1, 1, 2, 2, 0x1_0201, 0x2_0722, 7]);
    prop_oneof![
        (prop::option::of(0..1u32 << 24), any::<[u32; 5]>())
            .prop_map(|(id, body)| Step::Forge { id, body }),
        (0..3usize, kinds, 0..3 * BUFFER).prop_map(|(nth, cqe_type, length)| {
            Step::ForgeForPendingWr {
                nth,
                cqe_type,
                length,
            }
        }),
    ]
    .boxed()
}

/// Counters that start a little before zero, or before the end of the bits that are compared.
fn origins() -> impl Strategy<Value = Origins> {
    let cq = select(&[64, 1 << 26, 1 << 31, 1 << 32]);
    let ring = select(&[0u32, 4096, 1 << 29]);
    (cq, ring, 0..12u32).prop_map(|(cq, ring, before)| Origins {
        cq: cq - u64::from(before),
        ring: ring.wrapping_sub(32 * before),
        shadow: before.wrapping_neg(),
    })
}

/// Runs `test` on each of many `cases`, and shrinks the one that it panics on.
fn for_all<S: Strategy>(cases: S, test: impl Fn(S::Value)) {
    let mut config = ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let result = TestRunner::new(config).run(&cases, |case| {
        test(case);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}

/// Runs histories of `steps` on the first `qps` QPs, with CQs so small that they lap often.
fn check(qps: usize, steps: BoxedStrategy<Step>) {
    let queues = Vec::from_iter(QPS[..qps].iter().flat_map(|&qp| Queue::both(qp)));
    let steps = prop::collection::vec((steps, select(queues)), 0..400);
    let histories = (select(&[1, 2, 4, 16]), origins(), steps);

    for_all(histories, |(entries, origins, steps)| {
        let mut history = History::new(entries, origins);
        for &qp in &QPS[..qps] {
            history.take(Step::Recreate { capacity: 5 }, Queue::send(qp));
        }
        for (step, queue) in steps {
            history.take(step, queue);
        }
        history.finish();
    });
}

#[test]
fn no_completion_event_is_lost_over_many_laps() {
    check(1, traffic());
}

#[test]
fn every_wr_completes_once_in_order_and_never_as_a_false_success() {
    check(4, prop_oneof![8 => traffic(), 1 => disruptions()].boxed());
}

#[test]
fn forged_cqes_cannot_complete_a_wr_twice_or_out_of_order() {
    let steps = prop_oneof![8 => traffic(), 1 => disruptions(), 2 => forgeries()];
    check(2, steps.boxed());
}
