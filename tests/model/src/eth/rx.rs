// SPDX-License-Identifier: GPL-2.0

//! Receiving Ethernet frames.

use super::packet::{Packet, Protocol, ETH_HEADER_SIZE};
use super::{WqObject, ETH_P_8021Q, VLAN_TAG};
use crate::bits::BitField;
use crate::mr::access;
use crate::nic::Nic;
use crate::queue::wq::WqType;

// `enum mana_cqe_type`.
const CQE_RX_OKAY: u32 = 1;
const CQE_RX_OBJECT_FENCE: u32 = 3;
const CQE_RX_TRUNCATED: u32 = 4;

// `struct mana_rxcomp_oob`. The model never coalesces, so it fills only the first `ppi`.
const RX_VLAN_ID: BitField = BitField::bits(1, 11, 0);
const RX_VLANTAG_PRESENT: BitField = BitField::bit(1, 12);
const RX_HASHTYPE: BitField = BitField::bits(1, 24, 16);
const RX_IPHDR_CSUM_SUCCEED: BitField = BitField::bit(1, 25);
const RX_IPHDR_CSUM_FAIL: BitField = BitField::bit(1, 26);
const RX_TCP_CSUM_SUCCEED: BitField = BitField::bit(1, 27);
const RX_TCP_CSUM_FAIL: BitField = BitField::bit(1, 28);
const RX_UDP_CSUM_SUCCEED: BitField = BitField::bit(1, 29);
const RX_UDP_CSUM_FAIL: BitField = BitField::bit(1, 30);
const PKT_LEN: BitField = BitField::bits(2, 15, 0);
const PKT_HASH: BitField = BitField::word(4);
const RX_WQE_OFFSET: BitField = BitField::word(14);

impl Nic {
    /// Delivers a frame from the switch to a receive queue of a vport.
    pub fn receive(&mut self, port: usize, frame: &[u8]) {
        let mut frame = frame.to_vec();
        let mut fields = Vec::new();
        if frame.len() >= ETH_HEADER_SIZE + VLAN_TAG.len()
            && frame[VLAN_TAG].starts_with(&ETH_P_8021Q)
        {
            let tag: Vec<u8> = frame.drain(VLAN_TAG).collect();
            let tci = u16::from_be_bytes([tag[2], tag[3]]);
            fields.extend([(RX_VLANTAG_PRESENT, 1), (RX_VLAN_ID, tci.into())]);
        }
        let packet = Packet::parse(&frame);
        if let Some(packet) = &packet {
            fields.extend(checksum_flags(packet, &frame));
        }

        let steering = &self.objects.vports[port].steering;
        let (hash_type, hash) = packet
            .and_then(|packet| steering.hash(&packet, &frame))
            .unwrap_or_default();
        let target = steering.select_rxobj((hash_type != 0).then_some(hash));
        let Some(&object) = target.and_then(|handle| self.objects.wq_objects.get(&handle)) else {
            return self.counters.add("rx_vport_disabled", 1);
        };
        let Some(wqe) = self.pop_eth_wqe(object) else {
            return self.counters.add("rx_discards_no_wqe", 1);
        };

        let mut cqe_type = CQE_RX_TRUNCATED;
        if wqe.sgl_size() >= frame.len() as u64 {
            match self.objects.mr_table.scatter(
                &self.memory,
                object.pd,
                &wqe.sges,
                access::LOCAL_WRITE,
                &frame,
            ) {
                Ok(()) => cqe_type = CQE_RX_OKAY,
                Err(error) => {
                    self.report_eth_violation(object, &format!("cannot write a frame: {error:?}"))
                }
            }
        }
        self.count_frame(WqType::Recv, &frame);
        fields.extend([
            (RX_HASHTYPE, hash_type),
            (PKT_LEN, frame.len() as u32),
            (PKT_HASH, hash),
            (RX_WQE_OFFSET, wqe.position),
        ]);
        self.post_eth_cqe(object, cqe_type, &fields);
    }

    /// Writes the CQE that tells the driver that all earlier frames of a receive queue are
    /// complete.
    pub fn fence_rq(&mut self, object: WqObject) {
        self.post_eth_cqe(object, CQE_RX_OBJECT_FENCE, &[]);
    }
}

/// The CQE flags that report the result of each checksum that the packet has.
fn checksum_flags(packet: &Packet, frame: &[u8]) -> impl Iterator<Item = (BitField, u32)> {
    let ip_flags = (RX_IPHDR_CSUM_SUCCEED, RX_IPHDR_CSUM_FAIL);
    let transport_flags = match packet.protocol {
        Some(Protocol::Tcp) => (RX_TCP_CSUM_SUCCEED, RX_TCP_CSUM_FAIL),
        _ => (RX_UDP_CSUM_SUCCEED, RX_UDP_CSUM_FAIL),
    };
    [
        (packet.ip_checksum_is_good(frame), ip_flags),
        (packet.transport_checksum_is_good(frame), transport_flags),
    ]
    .into_iter()
    .filter_map(|(is_good, (succeed, fail))| Some((if is_good? { succeed } else { fail }, 1)))
}
