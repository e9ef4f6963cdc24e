// SPDX-License-Identifier: GPL-2.0

//! Page arithmetic, for each page size that a host may have.

use gdma::hw::page::{self, DoorbellLayout};

const KIB: u32 = 1024;
const HOST_PAGES: [u32; 3] = [4 * KIB, 16 * KIB, 64 * KIB];

/// 64 doorbell pages, after 64 KiB of registers.
const LAYOUT: DoorbellLayout = DoorbellLayout {
    db_page_off: 0x1_0000,
    db_page_size: 0x1000,
    bar0_size: 0x5_0000,
};

#[test]
fn page_types_count_doublings_of_4_kib() {
    let types = HOST_PAGES.map(|size| page::page_type(size.into()));
    assert_eq!(types, [Some(0), Some(2), Some(4)]);
    assert_eq!(page::page_type(2 << 30), Some(19));
    for size in [0, 1, 2048, 4097, 3 * 4096] {
        assert_eq!(page::page_type(size), None);
    }
}

#[test]
fn the_page_size_masks_list_what_the_device_takes() {
    let basic: u64 = (12..=21).map(|shift| 1 << shift).sum();
    assert_eq!(page::BASIC_PAGE_SIZES, basic);
    assert_eq!(page::LARGE_PAGE_SIZES, (4 << 20) + (1 << 30) + (2 << 30));
}

#[test]
fn a_cq_ring_is_a_power_of_two_of_at_least_a_device_page() {
    for (entries, size) in [(0, 4096), (64, 4096), (65, 8192), (1 << 25, 1 << 31)] {
        assert_eq!(page::cq_ring_size(entries), Some(size));
    }
    for entries in [(1 << 25) + 1, 1 << 26, i32::MAX as u32] {
        assert_eq!(page::cq_ring_size(entries), None);
    }
}

#[test]
fn a_doorbell_lies_wholly_in_the_bar() {
    assert_eq!(LAYOUT.offset(0, 4096), Some(0x1_0000));
    assert_eq!(LAYOUT.offset(63, 4096), Some(0x4_f000));
    assert_eq!(LAYOUT.offset(63, 4097), None);
    assert_eq!(LAYOUT.offset(u32::MAX, 4096), None);
}

#[test]
fn a_layout_that_overflows_has_no_doorbells() {
    for (db_page_off, db_page_size) in [(0, 1 << 63), (u64::MAX, 1), (u64::MAX - 4096, 1)] {
        let layout = DoorbellLayout {
            db_page_off,
            db_page_size,
            bar0_size: u64::MAX,
        };
        assert_eq!(layout.offset(2, 4096), None);
    }
}

#[test]
fn exactly_the_aligned_doorbells_can_be_mapped() {
    assert_eq!(HOST_PAGES.map(DoorbellLayout::index_alignment), [1, 4, 16]);
    for host_page in HOST_PAGES {
        for index in 0..80 {
            let aligned = index % DoorbellLayout::index_alignment(host_page) == 0;
            let expected = (aligned && index < 64).then_some(0x1_0000 + 0x1000 * u64::from(index));
            assert_eq!(LAYOUT.mappable(index, host_page, &[]), expected);
        }
    }
}

#[test]
fn a_host_page_with_a_reserved_doorbell_cannot_be_mapped() {
    for (host_page, last) in HOST_PAGES.into_iter().zip([16, 19, 31]) {
        let beside = |reserved| LAYOUT.mappable(16, host_page, &[0, reserved]);
        assert_eq!([beside(16), beside(last)], [None; 2]);
        assert_eq!([beside(15), beside(last + 1)], [Some(0x2_0000); 2]);
    }
}

#[test]
fn a_host_page_that_leaves_the_bar_cannot_be_mapped() {
    let layout = DoorbellLayout {
        bar0_size: 0x1_4000,
        ..LAYOUT
    };
    let pages = HOST_PAGES.map(|host_page| layout.mappable(0, host_page, &[]));
    assert_eq!(pages, [Some(0x1_0000), Some(0x1_0000), None]);
}
