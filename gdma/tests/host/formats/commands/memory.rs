// SPDX-License-Identifier: GPL-2.0

//! Against `include/net/mana/gdma.h`.

use gdma::command::{memory::*, Handle};

use super::{handle, numbered_reply, wide, Golden, GDMA};

#[test]
fn doorbell_pages() {
    Golden::request(22, GDMA, 56, 36)
        .words(40, &[27, 1, 16, 0])
        .is_creation(AllocateDoorbell::new(16));
    Golden::request(24, GDMA, 52, 32)
        .words(40, &[27, 1, 9])
        .is(FreeDoorbell::new(9));
}

#[test]
fn dma_regions() {
    Golden::request(25, GDMA, 64, 40)
        .words(40, &[2, 1, 3, 4, 5, 6])
        .is_creation(CreateRegion {
            length: 0x1_0000_0002,
            offset: 3,
            page_type: 4,
            total_pages: 5,
            pages: 6,
        });
    Golden::request(26, GDMA, 56, 32)
        .handles(40, &[1])
        .words(48, &[7])
        .is(AddRegionPages::new(handle(1), 7));
    Golden::request(27, GDMA, 48, 32)
        .handles(40, &[1])
        .is(DestroyRegion(handle(1)));
}

#[test]
fn protection_domains() {
    let create = |flags| Golden::request(29, GDMA, 48, 48).words(40, &[flags]);
    create(0).is_creation(CreatePd::USER);
    create(1).is_creation(CreatePd::KERNEL);
    create(3).is_creation(CreatePd::KERNEL_FAST_KEYS);
    create(4).is_creation(CreatePd::USER_SHORT_NUMBER);
    let reply = numbered_reply::<CreatePd>();
    assert_eq!((reply.handle, reply.number), (Handle(wide(32)), 40));
    Golden::request(30, GDMA, 48, 32)
        .handles(40, &[1])
        .is(DestroyPd(handle(1)));
}

fn create_key(kind: u32) -> Golden {
    Golden::request(31, GDMA, 88, 48)
        .version(2)
        .handles(40, &[1])
        .words(48, &[kind])
}

#[test]
fn a_fast_key_reserves_pages() {
    create_key(3)
        .words(60, &[504])
        .is_creation(CreateKey::fast(handle(1), 504));
}

#[test]
fn memory_regions_with_every_set_of_rights() {
    let (pd, backing) = (handle(1), handle(2));
    // Bit 0 is the right to read locally, which every key has.
    for bits in (1..64).step_by(2) {
        let rights = Rights {
            local_write: bits & 2 != 0,
            remote_read: bits & 4 != 0,
            remote_write: bits & 8 != 0,
            remote_atomic: bits & 16 != 0,
            bind: bits & 32 != 0,
        };
        create_key(2)
            .handles(56, &[2])
            .words(64, &[4, 3, bits])
            .is_creation(CreateKey::at_address(pd, backing, 3 << 32 | 4, rights));
        create_key(4)
            .handles(56, &[2])
            .words(64, &[bits])
            .is_creation(CreateKey::zero_based(pd, backing, rights));
        create_key(5)
            .handles(56, &[2])
            .words(64, &[3, 0, bits, 0, 4])
            .is_creation(CreateKey::on_device(pd, backing, 3, 4, rights));
    }
}

#[test]
fn keys_without_memory() {
    create_key(1).is_creation(CreateKey::all_memory(handle(1)));
    create_key(6).is_creation(CreateKey::window_type_1(handle(1)));
    create_key(7).is_creation(CreateKey::window_type_2(handle(1)));
    let reply = numbered_reply::<CreateKey>();
    assert_eq!(reply.handle, Handle(wide(32)));
    assert_eq!((reply.local_key, reply.remote_key), (40, 44));
    Golden::request(32, GDMA, 48, 32)
        .handles(40, &[1])
        .is(DestroyKey(handle(1)));
}

#[test]
fn device_memory() {
    Golden::request(96, GDMA, 56, 40)
        .words(40, &[2, 1, 3, 4])
        .is_creation(AllocateDeviceMemory {
            length: 0x1_0000_0002,
            alignment: 3,
            flags: 4,
        });
    Golden::request(97, GDMA, 48, 32)
        .handles(40, &[1])
        .is(FreeDeviceMemory(handle(1)));
}
