// SPDX-License-Identifier: GPL-2.0

//! The check for an empty CQ, which takes no lock.

use super::{A, B};
use crate::rig::{device::Cqe, Rig};

#[test]
fn the_hint_says_empty_from_an_empty_poll_until_the_next_cqe() {
    let mut rig = Rig::with_qps(&[A]);
    assert!(!rig.empty_hint.is_empty());
    // The owner bits go round once.
    for _ in 0..9 * 16 {
        assert_eq!(rig.poll_all(), []);
        rig.send(A, 1);
        assert!(rig.empty_hint.is_empty());
        rig.device().transmit(A);
        assert!(!rig.empty_hint.is_empty());
        assert_eq!(rig.poll_all().len(), 1);
    }
}

#[test]
fn the_hint_says_empty_after_a_poll_that_drains_the_cq_but_not_after_a_full_one() {
    let mut rig = Rig::with_qps(&[A]);
    for (budget, is_empty) in [(2, true), (1, false)].repeat(20) {
        rig.send(A, 1);
        rig.device().transmit(A);
        assert_eq!(rig.poll(budget).len(), 1);
        assert_eq!(rig.empty_hint.is_empty(), is_empty);
    }
}

#[test]
fn the_hint_never_says_empty_while_wrs_are_left_to_flush() {
    let mut rig = Rig::with_qps(&[A]);
    rig.move_to_error(A);
    rig.poll_all();
    assert!(rig.empty_hint.is_empty());
    (0..2).for_each(|wr_id| rig.send(A, wr_id));
    for _ in 0..2 {
        assert!(!rig.empty_hint.is_empty());
        rig.poll(0);
        assert!(!rig.empty_hint.is_empty());
        rig.poll(1);
    }
    assert_eq!(rig.poll_all(), []);
    assert!(rig.empty_hint.is_empty());
}

#[test]
fn the_hint_never_says_empty_after_an_overrun_so_that_every_poll_can_fail() {
    let mut rig = Rig::with_qps(&[A]);
    rig.poll_all();
    (0..16).for_each(|_| rig.device().write(Cqe::sent(B, 0)));
    for _ in 0..8 * 16 {
        rig.device().write(Cqe::sent(B, 0));
        assert!(!rig.empty_hint.is_empty());
        rig.poll_all();
    }
}
