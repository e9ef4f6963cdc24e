// SPDX-License-Identifier: GPL-2.0

//! Against `include/net/mana/gdma.h`.

use gdma::hw::cmd::eq::*;

use super::{handle, numbered_reply, Golden, FUNCTION};

#[test]
fn event_queues() {
    Golden::request(12, FUNCTION, 96, 36)
        .words(40, &[4, 0, 11, 22])
        .handles(56, &[1])
        .words(68, &[32768, 3, 33])
        .is_creation(CreateEq::new(11, 22, handle(1), 33));
    assert_eq!(numbered_reply::<CreateEq>(), 32);
    Golden::request(10, FUNCTION, 44, 32)
        .words(40, &[7])
        .is(GenerateTestEqe(7));
    Golden::request(13, FUNCTION, 52, 32)
        .words(40, &[4, 7, 1])
        .is(DestroyEq::new(7));
}
