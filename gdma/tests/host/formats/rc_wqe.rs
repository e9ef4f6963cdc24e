// SPDX-License-Identifier: GPL-2.0

//! The WQEs and page lists of kernel RC, against what Linux writes after 7.4.

use gdma::{
    hw::{
        cmd::memory::MrAccess,
        page_list,
        rc_wqe::{fixed_wqe_size, ImmOrInv, MmOp, SqOp},
        wqe::{GdmaSge, WqeFlags},
    },
    post::WqSize,
    wc::WcOpcode,
};

use crate::rig::{
    buffer,
    connection::{Connection, Wr, REMOTE},
};

const PSN: u32 = 0x12_3456;
const SIGNALLED: WqeFlags = WqeFlags::new(false, true, false);
/// Five slots, a 32-byte OOB and the MTU.
const HEADER: u32 = 5 | 7 << 8 | 256 << 16;

/// The first 16 words of the WQEs for `op`, on the send queue and for a read's buffers.
fn wqe_words(op: SqOp, flags: WqeFlags, sges: &[GdmaSge]) -> (Vec<u32>, Vec<u32>) {
    let mut qp = Connection::with(PSN, &[]);
    qp.requester
        .post_send(&mut qp.sends, 1, op, flags, sges)
        .unwrap();
    let device = qp.device();
    (
        device.sq.memory.words(0, 16),
        device.read_rq.memory.words(0, 12),
    )
}

#[test]
fn sends_and_writes() {
    let target = |last| [0x1111_2222, 0x3333_4444, 0x5555_6666, 200, last];
    for (op, wqe_type, words) in [
        (SqOp::Send(ImmOrInv::None), 2, [0; 5]),
        (SqOp::Send(ImmOrInv::ImmData(9)), 3, [9, 0, 0, 0, 0]),
        (SqOp::Send(ImmOrInv::InvalidateRkey(9)), 4, [9, 0, 0, 0, 0]),
        (SqOp::RdmaWrite(REMOTE, None), 5, target(0)),
        (SqOp::RdmaWrite(REMOTE, Some(9)), 6, target(9)),
    ] {
        let head = [
            3 | 1 << 5,
            HEADER | 1 << 30,
            wqe_type | 3 << 6 | PSN << 8,
            1,
        ];
        let expected = [&head[..], &words, &[0, 0, 0, 0xa, 0, 0x77, 100]].concat();
        let flags = WqeFlags::new(false, true, true);
        assert_eq!(
            wqe_words(op, flags, &[buffer(0xa), buffer(0xb)]).0,
            expected
        );
    }
}

#[test]
fn a_read_has_its_buffers_on_another_queue() {
    let (wqe, buffers) = wqe_words(
        SqOp::RdmaRead(REMOTE),
        SIGNALLED,
        &[buffer(0xa), buffer(0xb)],
    );
    assert_eq!(
        wqe[..4],
        [4 | 1 << 5, HEADER | 1 << 12, 7 | 1 << 6 | PSN << 8, 1]
    );
    assert_eq!(
        wqe[4..],
        [
            0x1111_2222,
            0x3333_4444,
            0x5555_6666,
            200,
            1,
            0,
            0,
            0,
            1,
            0,
            0,
            0
        ]
    );
    assert_eq!(
        buffers,
        [
            0,
            2 | 2 << 8 | 1 << 30,
            PSN,
            1,
            0xa,
            0,
            0x77,
            100,
            0xb,
            0,
            0x77,
            100
        ]
    );
}

#[test]
fn an_mmq_wqe_has_the_psn_and_fsn_swapped() {
    let register = |page_list_is_oob| MmOp::RegMr {
        key: 9,
        page_list: buffer(0xa),
        page_list_is_oob,
    };
    for (op, wqe_type, oob, sge) in [
        (register(false), 10, 0, [0xa, 0, 0x77, 100]),
        (register(true), 10, 1 << 11, [0xa, 0, 0x77, 100]),
        (MmOp::LocalInv(9), 12, 0, [1, 0, 0, 0]),
    ] {
        let mut qp = Connection::with(PSN, &[Wr::of(WcOpcode::Send)]);
        qp.requester
            .post_mm_op(&mut qp.sends, 2, op, SIGNALLED)
            .unwrap();
        let head = [
            1 << 5,
            1 | 7 << 8 | oob,
            wqe_type | 1 << 6 | 1 << 8,
            2,
            9,
            0,
            0,
            0,
            0,
            PSN + 1,
            0,
            0,
        ];
        assert_eq!(
            qp.device().mmq.memory.words(0, 16),
            [&head[..], &sge].concat()
        );
    }
}

#[test]
fn every_combination_of_fences() {
    // Header bits 13 and 14, the OOB's fence, and its last word.
    let fences = |wqe: Vec<u32>| [wqe[1] >> 13 & 1, wqe[1] >> 14 & 1, wqe[2] >> 5 & 1, wqe[9]];
    for fenced in [false, true] {
        let [key, send] = [WcOpcode::RegMr, WcOpcode::Send].map(|it| Wr {
            fenced,
            ..Wr::of(it)
        });
        let qp = Connection::with(PSN, &[key, send, send]);
        let (device, bit) = (qp.device(), u32::from(fenced));
        assert_eq!(fences(device.mmq.memory.words(0, 10)), [bit, bit, 0, PSN]);
        assert_eq!(fences(device.sq.memory.words(0, 10)), [1, bit, 1, 2]);
        assert_eq!(fences(device.sq.memory.words(128, 10)), [bit, 0, 0, 0]);
    }
}

#[test]
fn fixed_sizes() {
    let sizes = [0, 1, 2, 5, 6, 13, 14, 29].map(|sges| fixed_wqe_size(sges).unwrap());
    assert_eq!(sizes, [64, 64, 128, 128, 256, 256, 512, 512]);
    assert_eq!(WqSize::rc_sq(65, 2).unwrap().ring_size, 16384);
    assert_eq!(WqSize::mmq(65).unwrap().ring_size, 8192);
    assert_eq!(WqSize::rc_sq(0, 0).unwrap().max_wr, 1);
    for (max_wr, sges) in [(1, 30), (1, 1 << 28), (1 << 26, 1), (u32::MAX, 1)] {
        assert_eq!(WqSize::rc_sq(max_wr, sges), None);
    }
}

#[test]
fn page_lists() {
    assert_eq!([0x7000, 0x7001].map(page_list::entry), [0x7001; 2]);
    assert_eq!([1, 8, 9].map(page_list::descriptor_start), [8, 8, 16]);
    assert_eq!(page_list::words(page_list::MAX_PAGES) * 8, 4096);
    let rights = MrAccess {
        remote_write: true,
        ..MrAccess::default()
    };
    let descriptor = |page_size| {
        page_list::page_type(page_size).map(|it| page_list::descriptor(5, 6, it, rights))
    };
    assert_eq!(
        descriptor(1 << 14),
        Some([0x02c9_0200 << 32, 0, 5, 6, 0, 0, 0, 0])
    );
    assert_eq!(page_list::page_type(1 << 43), Some(31));
    assert_eq!([2048, 4097, 1 << 44].map(descriptor), [None; 3]);
}
