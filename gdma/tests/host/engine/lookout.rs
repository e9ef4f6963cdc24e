// SPDX-License-Identifier: GPL-2.0

//! Telling without the lock that a poll would find nothing.

use super::{A, B};
use crate::rig::{device::Cqe, Rig};

#[test]
fn an_empty_cq_is_idle_from_an_empty_poll_until_the_next_entry() {
    let mut rig = Rig::with_qps(&[A]);
    assert!(!rig.lookout.is_idle());
    // The owner bits go round once.
    for _ in 0..9 * 16 {
        assert_eq!(rig.poll_all(), []);
        rig.send(A, 1);
        assert!(rig.lookout.is_idle());
        rig.device().transmit(A);
        assert!(!rig.lookout.is_idle());
        assert_eq!(rig.poll_all().len(), 1);
    }
}

#[test]
fn flush_work_is_not_idle_until_it_is_all_polled() {
    let mut rig = Rig::with_qps(&[A]);
    rig.move_to_error(A);
    rig.poll_all();
    assert!(rig.lookout.is_idle());
    (0..2).for_each(|id| rig.send(A, id));
    for _ in 0..2 {
        assert!(!rig.lookout.is_idle());
        rig.poll(0);
        assert!(!rig.lookout.is_idle());
        rig.poll(1);
    }
    assert_eq!(rig.poll_all(), []);
    assert!(rig.lookout.is_idle());
}

#[test]
fn an_overrun_cq_is_never_idle_so_that_every_poll_can_fail() {
    let mut rig = Rig::with_qps(&[A]);
    rig.poll_all();
    (0..16).for_each(|_| rig.device().write(Cqe::sent(B, 0)));
    for _ in 0..8 * 16 {
        rig.device().write(Cqe::sent(B, 0));
        assert!(!rig.lookout.is_idle());
        rig.poll_all();
    }
}
