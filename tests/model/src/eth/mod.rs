// SPDX-License-Identifier: GPL-2.0

//! The Ethernet device: vports, and the send and receive queues on them.

pub mod packet;
pub mod rss;
mod rx;
mod tx;

use std::ops::Range;

use crate::bits::BitField;
use crate::nic::Nic;
use crate::queue::cq::Cqe;
use crate::queue::wq::WqType;
use crate::queue::wqe::Wqe;
use packet::ETH_HEADER_SIZE;
use rss::Steering;

pub const LINK_MBPS: u32 = 100_000;
/// The largest frame, not counting a VLAN tag.
pub const MAX_FRAME_SIZE: usize = 9000 + ETH_HEADER_SIZE;
/// An arbitrary value that is not 0, so that the model notices a driver that ignores it.
const FIRST_TX_VPORT_OFFSET: u32 = 0x20;

// `struct mana_cqe_header`.
const CQE_TYPE: BitField = BitField::bits(0, 5, 0);
const CLIENT_TYPE: BitField = BitField::bits(0, 7, 6);
const MANA_CQE_COMPLETION: u32 = 1;

/// The place of an 802.1Q tag in a frame: `ETH_P_8021Q`, and then the tag control information.
const VLAN_TAG: Range<usize> = 12..16;
const ETH_P_8021Q: [u8; 2] = [0x81, 0x00];

pub type Mac = [u8; 6];

const BROADCAST_MAC: Mac = [0xff; 6];

/// Whether a frame's destination is a multicast or the broadcast address.
pub fn is_multicast(frame: &[u8]) -> bool {
    frame[0] & 1 != 0
}

/// One Ethernet port.
pub struct Vport {
    pub handle: u64,
    pub mac: Mac,
    /// The number by which a send WQE names this vport.
    pub tx_vport_offset: u32,
    pub mbps: u32,
    /// The PD id and the doorbell page for new queues, once a driver has configured the vport.
    pub pd_and_doorbell: Option<(u32, u32)>,
    pub steering: Steering,
}

impl Vport {
    pub fn new(nic: u8, port: u8) -> Self {
        Self {
            handle: port.into(),
            mac: [2, 0, 0, 0, nic + 1, port + 1],
            tx_vport_offset: FIRST_TX_VPORT_OFFSET + u32::from(port),
            mbps: LINK_MBPS,
            pd_and_doorbell: None,
            steering: Steering::default(),
        }
    }
}

/// A work queue and its CQ, on a vport.
#[derive(Clone, Copy)]
pub struct WqObject {
    pub port: usize,
    pub wq_type: WqType,
    pub wq_id: u32,
    pub cq_id: u32,
    pub pd: u32,
}

/// A frame on its way to the switch. It holds at least an Ethernet header.
pub struct Frame {
    /// The vport that sent it.
    pub port: usize,
    pub bytes: Vec<u8>,
}

impl Frame {
    pub fn destination(&self) -> Mac {
        std::array::from_fn(|index| self.bytes[index])
    }

    pub fn source(&self) -> Mac {
        std::array::from_fn(|index| self.bytes[6 + index])
    }
}

impl Nic {
    /// Consumes the oldest WQE of a WQ object, and reports it if it is malformed.
    fn pop_eth_wqe(&mut self, object: WqObject) -> Option<Wqe> {
        self.objects
            .wq(object.wq_type, object.wq_id)
            .pop(&self.memory)
            .unwrap_or_else(|why| {
                self.report_eth_violation(object, &why);
                None
            })
    }

    fn report_eth_violation(&self, object: WqObject, why: &str) {
        self.violations.report(format_args!(
            "Ethernet {:?} queue {}: {why}",
            object.wq_type, object.wq_id
        ));
    }

    fn post_eth_cqe(&mut self, object: WqObject, cqe_type: u32, fields: &[(BitField, u32)]) {
        let header = [(CQE_TYPE, cqe_type), (CLIENT_TYPE, MANA_CQE_COMPLETION)];
        let cqe = Cqe::new(object.wq_type, object.wq_id, &[&header, fields].concat());
        self.post_cqe(object.cq_id, cqe);
    }

    fn count_frame(&mut self, wq_type: WqType, frame: &[u8]) {
        let (packets, bytes) = match (
            wq_type,
            is_multicast(frame),
            frame.starts_with(&BROADCAST_MAC),
        ) {
            (WqType::Send, _, true) => ("tx_broadcast_packets", "tx_broadcast_bytes"),
            (WqType::Send, true, _) => ("tx_multicast_packets", "tx_multicast_bytes"),
            (WqType::Send, ..) => ("tx_unicast_packets", "tx_unicast_bytes"),
            (WqType::Recv, _, true) => ("rx_broadcast_packets", "rx_broadcast_bytes"),
            (WqType::Recv, true, _) => ("rx_multicast_packets", "rx_multicast_bytes"),
            (WqType::Recv, ..) => ("rx_unicast_packets", "rx_unicast_bytes"),
        };
        self.counters.add(packets, 1);
        self.counters.add(bytes, frame.len());
        self.counters.add(
            if wq_type == WqType::Send {
                "eth_tx_bytes"
            } else {
                "eth_rx_bytes"
            },
            frame.len(),
        );
    }
}
