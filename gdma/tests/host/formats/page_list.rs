// SPDX-License-Identifier: GPL-2.0

//! From a scatterlist to the pages of a fast registration.

use gdma::hw::page_list::{map, Mapping};
use proptest::prelude::*;

type Segment = (u64, u32);

/// Small, so that random segments often meet at the edge of a page.
const PAGE: u64 = 4;

fn mapped(segments: &[Segment], offset: u32, max_pages: usize) -> Option<(Mapping, Vec<u64>)> {
    let mut pages = Vec::new();
    let write = |entry: u64| {
        assert_eq!(entry % PAGE, 1, "the page is marked as present");
        (pages.len() < max_pages)
            .then(|| pages.push(entry - 1))
            .is_some()
    };
    Some((map(segments.iter().copied(), offset, PAGE, write)?, pages))
}

/// The address of each byte of `segments`.
fn bytes(segments: &[Segment]) -> Vec<u64> {
    let range = |&(address, length): &Segment| address..address + u64::from(length);
    segments.iter().flat_map(range).collect()
}

/// Up to two pages long. Over half start at the edge of a page.
fn segment() -> impl Strategy<Value = Segment> {
    let often_zero = || prop_oneof![Just(0), 0..PAGE];
    (0..4u64, often_zero(), 1..3u64, often_zero()).prop_map(|(page, start, pages, short)| {
        (page * PAGE + start, (pages * PAGE - short) as u32)
    })
}

#[test]
fn a_list_that_is_empty_or_shorter_than_the_offset_is_refused() {
    assert_eq!(mapped(&[], 0, 9), None);
    assert_eq!(mapped(&[(8, 4), (12, 4)], 5, 9), None);
    assert_eq!(mapped(&[(8, 4), (16, 4)], 4, 9).unwrap().1, [16]);
}

#[test]
fn segments_that_meet_within_a_page_must_be_adjacent() {
    assert_eq!(mapped(&[(8, 2), (10, 4)], 0, 9).unwrap().1, [8, 12]);
    assert_eq!(mapped(&[(8, 2), (18, 4)], 0, 9).unwrap().1, [8]);
}

proptest! {
    #[test]
    fn the_mr_is_the_longest_start_of_the_list_that_pages_can_describe(
        segments in prop::collection::vec(segment(), 1..6),
        offset in 0..3u32,
        max_pages in 1..8usize,
    ) {
        prop_assume!(offset < segments[0].1);
        let (mapping, pages) = mapped(&segments, offset, max_pages).unwrap();
        let wanted = &bytes(&segments)[offset as usize..];
        let length = mapping.length as usize;

        // What the device reaches through the MR.
        let reached = |index: u64| {
            let position = mapping.iova % PAGE + index;
            pages[(position / PAGE) as usize] + position % PAGE
        };
        prop_assert_eq!(mapping.iova, wanted[0]);
        prop_assert_eq!((0..mapping.length).map(reached).collect::<Vec<_>>(), &wanted[..length]);
        prop_assert_eq!(mapping.pages as usize, pages.len());
        let needed = (mapping.iova % PAGE + mapping.length).div_ceil(PAGE);
        prop_assert_eq!(u64::from(mapping.pages), needed);

        // A further MR would go on where this one ends.
        let rest = bytes(&segments[segments.len() - mapping.segments_left..]);
        prop_assert_eq!(&rest[mapping.offset as usize..], &wanted[length..]);

        if let Some(&next) = wanted.get(length) {
            let end = wanted[length - 1] + 1;
            let is_gap = next != end && (next % PAGE != 0 || end % PAGE != 0);
            prop_assert!(is_gap || end % PAGE == 0 && pages.len() == max_pages);
        }
    }
}
