// SPDX-License-Identifier: GPL-2.0

//! Against `drivers/infiniband/hw/mana/mana_ib.h`.

use gdma::hw::{
    av::IpVersion,
    cmd::{rnic::*, Handle},
};

use super::{handle, numbered_reply, wide, Golden, FUNCTION};

#[test]
fn capabilities() {
    Golden::request(0x30001, FUNCTION, 40, 112)
        .reply_version(4)
        .is(QueryAdapterCaps);
    let it = numbered_reply::<QueryAdapterCaps>();
    assert_eq!(
        [
            it.max_qp_count,
            it.max_cq_count,
            it.max_mr_count,
            it.max_pd_count,
            it.mw_count
        ],
        [44, 48, 52, 56, 68]
    );
    assert_eq!(
        [it.max_inbound_read_limit, it.max_outbound_read_limit],
        [60, 64]
    );
    assert_eq!(it.max_requester_sq_size, 76);
    assert_eq!(it.max_requester_rq_size, 84);
    assert_eq!([it.max_send_sge_count, it.max_recv_sge_count], [92, 96]);
    assert_eq!(it.feature_flags.0, wide(104));
}

#[test]
fn each_feature_has_its_bit() {
    for (feature, bit) in [
        (Features::CLIENT_ERROR_CQE, 0x10),
        (Features::DEV_COUNTERS, 0x20),
        (Features::MULTI_PORTS, 0x40),
        (Features::MSN_IN_WQE, 0x80),
        (Features::PAGE_LIST_IS_OOB, 0x100),
        (Features::EXTENDED_WQES, 0x200),
        (Features::POW2_RC_SQ, 0x4000),
        (Features::MULTI_PORT_GSI, 0x8000),
    ] {
        assert!(Features(bit).has(feature) && Features(!0).has(feature));
        assert!(!Features(!bit).has(feature));
    }
}

#[test]
fn the_adapter_asks_for_error_cqes_only_if_they_are_offered() {
    for (offered, requested) in [(!0, 2), (!0x10, 0)] {
        Golden::request(0x30002, FUNCTION, 56, 40)
            .version(2)
            .words(40, &[9, 0, requested])
            .is_creation(CreateAdapter::new(9, Features(offered)));
    }
    Golden::request(0x30003, FUNCTION, 48, 32)
        .handles(40, &[1])
        .is(DestroyAdapter(handle(1)));
}

#[test]
fn addresses_are_reversed() {
    let gid = std::array::from_fn(|index| index as u8 + 1);
    for (change, operation) in [(AddrOp::Add, 1), (AddrOp::Remove, 2)] {
        for (version, code) in [(IpVersion::Ipv4, 1), (IpVersion::Ipv6, 2)] {
            Golden::request(0x30004, FUNCTION, 72, 32)
                .handles(40, &[1])
                .words(48, &[operation, code])
                .bytes(56, &[16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1])
                .is(ConfigIpAddr::new(handle(1), change, version, gid));
        }
        Golden::request(0x30005, FUNCTION, 64, 32)
            .handles(40, &[1])
            .words(48, &[operation])
            .bytes(52, &[6, 5, 4, 3, 2, 1])
            .is(ConfigMacAddr::new(handle(1), change, [1, 2, 3, 4, 5, 6]));
    }
}

#[test]
fn completion_queues() {
    Golden::request(0x30008, FUNCTION, 64, 48)
        .handles(40, &[1, 2])
        .words(56, &[3, 4])
        .is_creation(CreateCq {
            adapter: handle(1),
            gdma_region: handle(2),
            eq_id: 3,
            doorbell_page: 4,
        });
    let reply = numbered_reply::<CreateCq>();
    assert_eq!((reply.handle, reply.cq_id), (Handle(wide(32)), 40));
    Golden::request(0x30009, FUNCTION, 56, 32)
        .handles(40, &[1, 2])
        .is(DestroyCq(handle(1), handle(2)));
}

#[test]
fn counters() {
    Golden::request(0x30022, FUNCTION, 48, 304)
        .reply_version(2)
        .handles(40, &[1])
        .is(QueryVfCounters(handle(1)));
    Golden::request(0x30023, FUNCTION, 48, 64)
        .handles(40, &[1])
        .is(QueryDeviceCounters(handle(1)));
}

#[test]
fn features_print_with_their_names() {
    let printed = format!("{:?}", Features(0x4071));
    assert_eq!(
        printed,
        "0x4071 CLIENT_ERROR_CQE DEV_COUNTERS MULTI_PORTS POW2_RC_SQ"
    );
}

#[test]
fn kernel_rc_needs_bits_9_and_14() {
    let missing = |offered| Features(offered).missing_for_kernel_rc().map(|it| it.0);
    assert_eq!(missing(0x70), Some(0x4200));
    assert_eq!(missing(0x270), Some(0x4000));
    assert_eq!(missing(0x4200), None);
}
