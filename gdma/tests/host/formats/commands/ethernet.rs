// SPDX-License-Identifier: GPL-2.0

//! Against `include/net/mana/mana.h`.

use gdma::hw::{
    cmd::{ethernet::*, Create},
    Side,
};

use super::{handle, numbered_reply, wide, Golden, FUNCTION, GDMA};

#[test]
fn resources() {
    Golden::request(2, GDMA, 40, 72).is(QueryMaxResources);
    let it = numbered_reply::<QueryMaxResources>();
    assert_eq!(
        [it.max_sq, it.max_rq, it.max_cq, it.max_mst],
        [36, 40, 44, 56]
    );
}

#[test]
fn wq_objects() {
    for (side, queue_type) in [(Side::Send, 1), (Side::Recv, 2)] {
        let spec = |region, queue_size| QueueSpec {
            gdma_region: handle(region),
            queue_size,
        };
        let command = || CreateWqObj::new(handle(1), side, spec(2, 4096), spec(3, 8192), 9);
        Golden::request(0x20004, FUNCTION, 96, 56)
            .version(3)
            .reply_version(2)
            .handles(40, &[1])
            .words(48, &[queue_type])
            .handles(56, &[2, 3])
            .words(72, &[4096, 8192, 0, 9])
            .is_creation(command());

        let mut reply = numbered_reply::<CreateWqObj>();
        assert_eq!(
            (reply.wq_id, reply.cq_id, reply.handle.0),
            (32, 36, wide(40))
        );
        reply.handle = handle(1);
        Golden::request(0x20005, FUNCTION, 56, 32)
            .words(40, &[queue_type])
            .handles(48, &[1])
            .is(command().destroy(&reply));
    }
}

#[test]
fn stats() {
    Golden::request(0x20002, FUNCTION, 48, 256)
        .reply_version(2)
        .is(QueryGfStat::default());
}

#[test]
fn steering_repeats_the_objects_and_defaults_to_the_last() {
    let key = std::array::from_fn(|index| index as u8 + 1);
    for (objects, spread) in [(&[2][..], 0), (&[2, 3], 1), (&[2, 3, 4, 5], 1)] {
        let handles: Vec<_> = objects.iter().copied().map(handle).collect();
        Golden::request(0x20007, FUNCTION, 632, 40)
            .version(2)
            .handles(40, &[1])
            .bytes(48, &[64, 0, 120, 0])
            .words(52, &[1, spread])
            .bytes(60, &[1, 1, 1])
            .handles(64, &objects[objects.len() - 1..])
            .bytes(72, &key)
            .bytes(112, &[1])
            .handles(120, &objects.repeat(64 / objects.len()))
            .is(ConfigVportRx::new(handle(1), &handles, key).unwrap());
    }
    assert!(ConfigVportRx::new(handle(1), &[], key).is_none());
}
