// SPDX-License-Identifier: GPL-2.0

//! Against `include/net/mana/gdma.h`.

use gdma::hw::cmd::{memory::*, Handle};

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
        .is_creation(CreateDmaRegion {
            length: 0x1_0000_0002,
            offset_in_page: 3,
            gdma_page_type: 4,
            page_count: 5,
            page_addr_list_len: 6,
        });
    Golden::request(26, GDMA, 56, 32)
        .handles(40, &[1])
        .words(48, &[7])
        .is(DmaRegionAddPages::new(handle(1), 7));
    Golden::request(27, GDMA, 48, 32)
        .handles(40, &[1])
        .is(DestroyDmaRegion(handle(1)));
}

#[test]
fn protection_domains() {
    let create = |flags| Golden::request(29, GDMA, 48, 48).words(40, &[flags]);
    create(0).is_creation(CreatePd::USER);
    create(1).is_creation(CreatePd::KERNEL);
    create(3).is_creation(CreatePd::KERNEL_FAST_REG);
    create(4).is_creation(CreatePd::USER_SHORT_PDN);
    let reply = numbered_reply::<CreatePd>();
    assert_eq!((reply.handle, reply.pd_id), (Handle(wide(32)), 40));
    Golden::request(30, GDMA, 48, 32)
        .handles(40, &[1])
        .is(DestroyPd(handle(1)));
}

fn create_mr(mr_type: u32) -> Golden {
    Golden::request(31, GDMA, 88, 48)
        .version(2)
        .handles(40, &[1])
        .words(48, &[mr_type])
}

#[test]
fn a_fast_registration_mr_reserves_pages() {
    create_mr(3)
        .words(60, &[504])
        .is_creation(CreateMr::fast_reg(handle(1), 504));
}

#[test]
fn mrs_with_every_set_of_access_flags() {
    let (pd, backing) = (handle(1), handle(2));
    // Bit 0 is the right to read locally, which every key has.
    for bits in (1..64).step_by(2) {
        let access = MrAccess {
            local_write: bits & 2 != 0,
            remote_read: bits & 4 != 0,
            remote_write: bits & 8 != 0,
            remote_atomic: bits & 16 != 0,
            bind_mw: bits & 32 != 0,
        };
        create_mr(2)
            .handles(56, &[2])
            .words(64, &[4, 3, bits])
            .is_creation(CreateMr::at_iova(pd, backing, 3 << 32 | 4, access));
        create_mr(4)
            .handles(56, &[2])
            .words(64, &[bits])
            .is_creation(CreateMr::zero_based(pd, backing, access));
        create_mr(5)
            .handles(56, &[2])
            .words(64, &[3, 0, bits, 0, 4])
            .is_creation(CreateMr::on_dm(pd, backing, 3, 4, access));
    }
}

#[test]
fn dma_mrs_and_mws() {
    create_mr(1).is_creation(CreateMr::dma(handle(1)));
    create_mr(6).is_creation(CreateMr::mw_type_1(handle(1)));
    create_mr(7).is_creation(CreateMr::mw_type_2(handle(1)));
    let reply = numbered_reply::<CreateMr>();
    assert_eq!(reply.handle, Handle(wide(32)));
    assert_eq!((reply.lkey, reply.rkey), (40, 44));
    Golden::request(32, GDMA, 48, 32)
        .handles(40, &[1])
        .is(DestroyMr(handle(1)));
}

#[test]
fn device_memory() {
    Golden::request(96, GDMA, 56, 40)
        .words(40, &[2, 1, 3, 4])
        .is_creation(AllocDm {
            length: 0x1_0000_0002,
            alignment: 3,
            flags: 4,
        });
    Golden::request(97, GDMA, 48, 32)
        .handles(40, &[1])
        .is(DestroyDm(handle(1)));
}
