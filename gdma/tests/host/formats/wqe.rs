// SPDX-License-Identifier: GPL-2.0

//! WQEs, their doorbells, and the sizes of their rings.

use gdma::{
    hw::{
        wqe::{self, GdmaSge, WqeFlags},
        QueueId, RcQueue, Side,
    },
    post::{UdSendWr, UdSender},
};

use crate::rig::{buffer, sent, ud_size, ud_wr, Origins, Queue, Rig};

const QP: u32 = 0xfe_dcb8;

const SEND: UdSendWr = UdSendWr {
    av_address: 0xa1a2_a3a4_a5a6_a7a8,
    remote_qpn: 0xc1_c2c3,
    remote_qkey: 0xd1d2_d3d4,
    send_flags: WqeFlags::new(false, true, false),
};
const VECTOR: [u32; 4] = [0xa5a6_a7a8, 0xa1a2_a3a4, 0xb1b2_b3b4, 48];
const OOB: [u32; 6] = [0xe1e2_e340, 0x00c1_c2c3, 0xd1d2_d3d4, 0, 0, 0];

fn sender() -> UdSender {
    let mut sender = UdSender::new(0xb1b2_b3b4, WqeFlags::new(false, false, false), 4096);
    sender.set_psn(0xe1_e2e3);
    sender
}

fn sge(n: u32) -> GdmaSge {
    GdmaSge {
        address: 0x1111_0000_2222_0000 + u64::from(n),
        mem_key: 0x3333_0000 + n,
        size: 0x0044_0000 + n,
    }
}

/// The key comes before the length, unlike in `struct ib_sge`.
fn sge_words(n: u32) -> [u32; 4] {
    [0x2222_0000 + n, 0x1111_0000, 0x3333_0000 + n, 0x44_0000 + n]
}

/// Posts at `origin` of a dirty ring. Returns the words up to where the doorbell points.
fn posted(
    queue: Queue,
    origin: u32,
    (sender, send): (&mut UdSender, &UdSendWr),
    sges: &[GdmaSge],
) -> Vec<u32> {
    let origins = Origins {
        ring: origin,
        ..Origins::default()
    };
    let mut rig = Rig::new(1, origins);
    rig.create(QP, 1, 15);
    let memory = rig.device().memory(queue).clone();
    (0..1024).for_each(|index| memory.word(0, index).set(!0));

    match queue.side() {
        Side::Send => sender.post_send(rig.queue(queue), 0, send, sges).unwrap(),
        Side::Recv => rig.queue(queue).post_recv(0, sges).unwrap(),
    }
    rig.queue(queue).ring_doorbell();

    let end = (rig.device().doorbells[0].1 >> 32) as u32;
    let words = end.wrapping_sub(origin) / 4;
    assert!(memory.words(end, 1024 - words).iter().all(|&w| w == !0));
    memory.words(origin, words)
}

fn send_words(send: &UdSendWr, sges: &[GdmaSge]) -> Vec<u32> {
    posted(Queue::send(QP), 0, (&mut sender(), send), sges)
}

fn receive_words(sges: &[GdmaSge]) -> Vec<u32> {
    posted(Queue::receive(QP), 0, (&mut sender(), &SEND), sges)
}

#[test]
fn a_send_is_header_oob_address_vector_and_data() {
    let expected = [&[0, 0x1000_0e02][..], &OOB, &VECTOR, &sge_words(1)];
    assert_eq!(send_words(&SEND, &[sge(1)]), expected.concat());
}

#[test]
fn a_send_of_two_buffers_is_padded_to_three_units() {
    let (header, data) = ([0, 0x1000_0e03], [sge_words(1), sge_words(2), [0; 4]]);
    let expected = [&header[..], &OOB, &VECTOR, data.as_flattened()];
    assert_eq!(send_words(&SEND, &[sge(1), sge(2)]), expected.concat());
}

#[test]
fn an_empty_list_becomes_one_sge_at_address_one() {
    let expected = [&[0, 0x1000_0e02][..], &OOB, &VECTOR, &[1, 0, 0, 0]];
    assert_eq!(send_words(&SEND, &[]), expected.concat());
    assert_eq!(receive_words(&[]), [0, 0x201, 0, 0, 1, 0, 0, 0]);
}

#[test]
fn each_send_flag_has_its_bit() {
    for (send_flags, bits) in [
        (WqeFlags::new(false, false, false), 0x00),
        (WqeFlags::new(true, false, false), 0x20),
        (WqeFlags::new(false, true, false), 0x40),
        (WqeFlags::new(false, false, true), 0x80),
        (WqeFlags::new(true, true, true), 0xe0),
    ] {
        let words = send_words(&UdSendWr { send_flags, ..SEND }, &[sge(1)]);
        assert_eq!(words[2], 0xe1e2_e300 | bits);
    }
}

#[test]
fn wide_values_stay_in_their_fields() {
    let (mut sender, send) = (
        sender(),
        UdSendWr {
            remote_qpn: !0,
            ..SEND
        },
    );
    sender.set_psn(!0);
    sender.set_mtu(!0);
    let words = posted(Queue::send(QP), 0, (&mut sender, &send), &[sge(1)]);
    assert_eq!(words[..4], [0, 0x3fff_0e02, 0xffff_ff40, 0x00ff_ffff]);
}

#[test]
fn each_send_takes_the_next_psn_and_the_flags_of_its_qp() {
    let mut sender = UdSender::new(0, WqeFlags::new(false, false, true), 256);
    sender.set_psn(0xff_ffff);
    let mut next = || posted(Queue::send(QP), 0, (&mut sender, &SEND), &[sge(1)])[2];
    assert_eq!([next(), next(), next()], [0xffff_ffc0, 0xc0, 0x1c0]);
}

#[test]
fn sq_sig_all_signals_a_send_whether_or_not_it_has_the_signaled_flag() {
    for signaled in [false, true] {
        let mut rig = Rig::with_qps(&[QP]);
        let (mut sender, sq) = (
            UdSender::new(0x77, WqeFlags::new(false, true, false), 1024),
            rig.queue(Queue::send(QP)),
        );
        sender
            .post_send(sq, 2, &ud_wr(signaled), &[buffer(2)])
            .unwrap();
        sq.ring_doorbell();
        rig.device().transmit(QP);
        assert_eq!(rig.poll_all(), [sent(QP, 2)]);
    }
}

#[test]
fn a_receive_is_header_empty_oob_and_up_to_15_buffers() {
    for count in 1..=15 {
        let mut expected = vec![0, 0x200 | count, 0, 0];
        expected.extend((0..count).flat_map(sge_words));
        expected.resize(expected.len().next_multiple_of(8), 0);
        let sges: Vec<_> = (0..count).map(sge).collect();
        assert_eq!(receive_words(&sges), expected);
    }
}

#[test]
fn a_wqe_wraps_around_its_ring_and_its_counter() {
    let sges = [sge(1), sge(2)];
    for queue in Queue::both(QP) {
        let straight = posted(queue, 0, (&mut sender(), &SEND), &sges);
        for origin in [4096 - 64, 4096 - 32, u32::MAX - 31] {
            assert_eq!(
                posted(queue, origin, (&mut sender(), &SEND), &sges),
                straight
            );
        }
    }
}

#[test]
fn a_doorbell_carries_the_id_and_the_unreduced_position() {
    let origins = Origins {
        ring: 0x8765_4300,
        ..Origins::default()
    };
    let mut rig = Rig::new(1, origins);
    rig.create(QP, 1, 1);
    rig.send(QP, 1);
    rig.receive(QP, 2);
    assert_eq!(
        rig.device().doorbells,
        [(0, 0x8765_4340_00fe_dcb8), (0x400, 0x8765_4320_00fe_dcb8)]
    );
}

#[test]
fn a_queue_id_has_24_bits() {
    assert_eq!(QueueId::new(0xff_ffff).map(QueueId::get), Some(0xff_ffff));
    assert_eq!(QueueId::new(0x100_0000), None);
}

#[test]
fn the_ids_of_an_rc_qp_differ_in_their_subtype_bits() {
    for (queue, subtype) in [
        (RcQueue::REQUESTER_SQ, 0),
        (RcQueue::RESPONDER_SQ, 1),
        (RcQueue::MMQ, 2),
        (RcQueue::RESPONDER_RQ, 0),
        (RcQueue::REQUESTER_RQ, 1),
    ] {
        for id in QP..QP + 4 {
            assert_eq!(QueueId::new(id).unwrap().sibling(queue).get(), QP + subtype);
        }
    }
}

#[test]
fn a_ring_holds_every_wr_at_its_largest() {
    for (side, max_wr, sges, size) in [
        (Side::Send, 1, 1, 4096),
        (Side::Send, 128, 1, 8192),
        (Side::Send, 129, 1, 16384),
        // With the address vector, two buffers take 96 bytes.
        (Side::Send, 85, 2, 8192),
        (Side::Send, 86, 2, 16384),
        (Side::Recv, 256, 1, 8192),
        (Side::Recv, 256, 2, 16384),
        (Side::Recv, 256, 3, 16384),
        (Side::Recv, 256, 4, 32768),
        (Side::Recv, 256, 15, 256 * wqe::MAX_RQE_SIZE),
    ] {
        let it = ud_size(side, max_wr, sges).unwrap();
        assert_eq!(
            (it.side, it.max_wr, it.max_sge, it.ring_size),
            (side, max_wr, sges, size)
        );
    }
}

#[test]
fn a_count_of_zero_is_taken_as_one() {
    let size = ud_size(Side::Send, 0, 0).unwrap();
    assert_eq!((size.max_wr, size.max_sge), (1, 1));
}

#[test]
fn impossible_queues_are_refused() {
    for (side, max_wr, sges) in [
        (Side::Send, 1, 3),
        (Side::Recv, 1, 16),
        (Side::Recv, 1, u32::MAX),
        (Side::Send, (1 << 25) + 1, 1),
        (Side::Send, 1 << 26, 1),
        (Side::Recv, u32::MAX, 1),
    ] {
        assert_eq!(ud_size(side, max_wr, sges), None);
    }
}
