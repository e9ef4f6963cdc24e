// SPDX-License-Identifier: GPL-2.0

//! Against `drivers/infiniband/hw/mana/mana_ib.h`.

use gdma::hw::cmd::{qp::*, rnic::Features, Handle};
use zerocopy::{FromBytes, IntoBytes};

use super::{handle, numbered_reply, wide, Golden, FUNCTION};
use crate::formats::av::{ipv4_path, ipv6_path};

const HANDLES: QpHandles = QpHandles {
    adapter: handle(1),
    pd: handle(2),
    send_cq: handle(3),
    recv_cq: handle(4),
};

const LIMITS: QpDoorbellAndCap = QpDoorbellAndCap {
    doorbell_page: 11,
    max_send_wr: 12,
    max_recv_wr: 13,
    max_send_sge: 14,
    max_recv_sge: 15,
};

#[test]
fn an_rc_qp_can_be_created_without_an_mmq() {
    let regions = [5, 6, 7, 8].map(handle);
    Golden::request(0x3000a, FUNCTION, 160, 64)
        .handles(40, &[1, 2, 3, 4, 5, 6])
        .handles(96, &[7, 8])
        .words(128, &[2, 0, 11, 12, 13, 14, 15])
        .is_creation(CreateRcQp::new(HANDLES, regions, None, LIMITS));
    let reply = numbered_reply::<CreateRcQp>();
    assert_eq!(reply.handle, Handle(wide(32)));
    assert_eq!(reply.queue_ids, [40, 44, 48, 52, 56]);
}

#[test]
fn an_rc_qp_with_fixed_size_wqes_has_the_msn_flag_where_it_is_offered() {
    let create = |max_send_sge, offered: u64| {
        let limits = QpDoorbellAndCap {
            max_send_sge,
            ..LIMITS
        };
        let offered = Features::read_from_bytes(&offered.to_le_bytes()).unwrap();
        CreateRcQp::new(HANDLES, [5, 6, 8, 9].map(handle), Some(handle(7)), limits)
            .with_fixed_size_wqes(offered)
    };
    for (sges, units, offered, flags) in [
        (0, 2, 0, 8),
        (1, 2, !0x80, 8),
        (2, 4, 0x80, 24),
        (29, 16, 0, 8),
    ] {
        Golden::request(0x3000a, FUNCTION, 160, 64)
            .handles(40, &[1, 2, 3, 4, 5, 6, 7, 8, 9])
            .words(128, &[flags, 0, 11, 12, 13, sges, 15, units])
            .is_creation(create(sges, offered).unwrap());
    }
    let [once, again] = [(); 2].map(|()| create(2, 0x80).unwrap());
    let twice = again.with_fixed_size_wqes(Features::MSN_IN_WQE).unwrap();
    assert_eq!(twice.as_bytes(), once.as_bytes());
    assert!([30, 1 << 28].iter().all(|&sges| create(sges, 0).is_none()));
}

#[test]
fn the_gsi_qp_of_a_port() {
    let qp = CreateUdQp {
        handles: HANDLES,
        dma_region: [5, 6].map(handle),
        qp_type: 1,
        limits: LIMITS,
    };
    Golden::request(0x30006, FUNCTION, 120, 48)
        .version(2)
        .handles(40, &[1, 2, 3, 4, 5, 6])
        .words(88, &[1, 11, 12, 13, 14, 15])
        .bytes(112, &[6, 5, 4, 3, 2, 1, 1, 0])
        .is_creation(CreatePortGsiQp::new(qp, [1, 2, 3, 4, 5, 6]));
}

#[test]
fn uc_qps() {
    Golden::request(0x30020, FUNCTION, 128, 56)
        .handles(40, &[1, 2, 3, 4, 5, 6, 7])
        .words(104, &[11, 12, 13, 14, 15])
        .is_creation(CreateUcQp::new(HANDLES, [5, 6, 7].map(handle), LIMITS));
    let reply = numbered_reply::<CreateUcQp>();
    assert_eq!(
        (reply.handle, reply.queue_ids),
        (Handle(wide(32)), [40, 44, 48])
    );
    Golden::request(0x3000b, FUNCTION, 56, 32)
        .handles(40, &[1, 2])
        .is(DestroyRnicQp(handle(1), handle(2)));
}

#[test]
fn ud_qps() {
    Golden::request(0x30006, FUNCTION, 112, 48)
        .handles(40, &[1, 2, 3, 4, 5, 6])
        .words(88, &[4, 11, 12, 13, 14, 15])
        .is_creation(CreateUdQp {
            handles: HANDLES,
            dma_region: [5, 6].map(handle),
            qp_type: 4,
            limits: LIMITS,
        });
    let reply = numbered_reply::<CreateUdQp>();
    assert_eq!(
        (reply.handle, reply.queue_ids),
        (Handle(wide(32)), [40, 44])
    );
    Golden::request(0x30007, FUNCTION, 56, 32)
        .handles(40, &[1, 2])
        .is(DestroyUdQp(handle(1), handle(2)));
}

fn modify() -> Golden {
    Golden::request(0x3000d, FUNCTION, 184, 32).version(3)
}

#[test]
fn attributes() {
    modify()
        .handles(40, &[1, 2])
        .words(56, &[3, 0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13])
        .words(168, &[14, 15])
        .bytes(176, &[16, 17])
        .is(SetQpState {
            adapter: handle(1),
            qp_handle: handle(2),
            attr_mask: 3,
            qp_state: 4,
            path_mtu: 5,
            rq_psn: 6,
            sq_psn: 7,
            dest_qpn: 8,
            max_dest_rd_atomic: 9,
            retry_cnt: 10,
            rnr_retry: 11,
            min_rnr_timer: 12,
            rate_limit: 13,
            qkey: 14,
            qp_access_flags: 15,
            local_ack_timeout: 16,
            max_rd_atomic: 17,
            ..SetQpState::default()
        });
}

#[test]
fn the_path_of_a_qp_reverses_whole_gids_of_either_type() {
    let backwards = |gid| u128::from_be_bytes(gid).to_le_bytes();
    for (path, version) in [(ipv4_path(), 1), (ipv6_path(), 2)] {
        modify()
            .bytes(104, &backwards(path.sgid))
            .bytes(120, &backwards(path.dgid))
            .bytes(136, &[6, 5, 4, 3, 2, 1, 0x35, 0x34, 0x33, 0x32, 0x31, 0x30])
            .bytes(148, &[version, version, 0xfe, 0x2d])
            .words(152, &[4791 << 16 | 0xc1c2, 0xf_1234])
            .is(SetQpState {
                ah_attr: QpPath::new(&path, [1, 2, 3, 4, 5, 6]),
                ..SetQpState::default()
            });
    }
}
