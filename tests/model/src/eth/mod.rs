// SPDX-License-Identifier: GPL-2.0

//! Ethernet: vports, and the send and receive queues on them.

pub mod packet;
pub mod rss;

use packet::{Packet, Protocol, ETH_HEADER_SIZE};
use rss::Steering;

use crate::bits::{bit, bits};
use crate::keys::{LOCAL_READ, LOCAL_WRITE};
use crate::nic::Nic;
use crate::queue::{Cqe, Side, Wqe, BASIC_UNIT};

pub const LINK_MBPS: u32 = 100_000;
/// Without a VLAN tag.
pub const MAX_FRAME_SIZE: usize = 9000 + ETH_HEADER_SIZE;
/// The most that one WQE may hold before segmentation.
const MAX_SEND_SIZE: u64 = 1 << 17;

const CQE_COMPLETION: u32 = 1 << 6;
const RX_OKAY: u32 = 1;
const RX_FENCE: u32 = 3;
const RX_TRUNCATED: u32 = 4;
const TX_OKAY: u32 = 32;

const VLAN_TYPE: [u8; 2] = [0x81, 0x00];
const VLAN_TAG: std::ops::Range<usize> = 12..16;

pub type Mac = [u8; 6];

/// Whether a frame is for a group; broadcast is one.
pub fn is_multicast(frame: &[u8]) -> bool {
    frame[0] & 1 != 0
}

/// One Ethernet port.
pub struct Vport {
    pub handle: u64,
    pub mac: Mac,
    /// The number by which a send names it.
    pub offset: u32,
    pub mbps: u32,
    /// The PD and doorbell page that its new queues get.
    pub owner: Option<(u32, u32)>,
    pub steering: Steering,
}

impl Vport {
    pub fn new(nic: u8, port: u8) -> Self {
        Self {
            handle: port.into(),
            mac: [2, 0, 0, 0, nic + 1, port + 1],
            offset: 0x20 + u32::from(port),
            mbps: LINK_MBPS,
            owner: None,
            steering: Steering::default(),
        }
    }
}

/// A work queue and its CQ, on a vport.
#[derive(Clone, Copy)]
pub struct WqObject {
    pub port: usize,
    pub side: Side,
    pub wq: u32,
    pub cq: u32,
    pub pd: u32,
}

/// A frame on its way to the switch. It has at least an Ethernet header.
pub struct Frame {
    /// The vport that sent it.
    pub port: usize,
    pub bytes: Vec<u8>,
}

/// Why a send is dropped, by its CQE type.
#[derive(Clone, Copy)]
enum TxError {
    TooLong = 34,
    BadOob = 35,
    BadHeader = 37,
}

impl Nic {
    /// Completes all sends of a WQ object, and returns their frames.
    ///
    /// Even a halted device does this, or else mana.ko would wait two minutes before each reset.
    pub fn transmit(&mut self, handle: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        let Some(&object) = self.objects.wq_objects.get(&handle) else {
            return frames;
        };
        while let Some(wqe) = self.pop_eth_wqe(object) {
            let status = match self.build_frames(object, &wqe) {
                Ok(built) => {
                    for bytes in built {
                        self.count_frame(Side::Send, &bytes);
                        frames.push(Frame {
                            port: object.port,
                            bytes,
                        });
                    }
                    TX_OKAY
                }
                Err(error) => {
                    let counter = match error {
                        TxError::TooLong => "tx_mtu_violations",
                        TxError::BadOob => "tx_invalid_oob",
                        TxError::BadHeader => "tx_gdma_errors",
                    };
                    self.counters.add(counter, 1);
                    error as u32
                }
            };
            let suppressed = bit(wqe.oob(0), 7);
            if status != TX_OKAY || !suppressed {
                let words = [status | CQE_COMPLETION, 0, (wqe.position / BASIC_UNIT) << 5];
                self.complete(object.cq, Cqe::new(Side::Send, object.wq, &words));
            }
        }
        frames
    }

    fn pop_eth_wqe(&mut self, object: WqObject) -> Option<Wqe> {
        self.objects
            .wq(object.side, object.wq)
            .pop(&self.memory)
            .unwrap_or_else(|why| {
                self.report_eth(object, &why);
                None
            })
    }

    fn report_eth(&self, object: WqObject, why: &str) {
        self.violations.report(format_args!(
            "Ethernet {:?} queue {}: {why}",
            object.side, object.wq
        ));
    }

    fn build_frames(&self, object: WqObject, wqe: &Wqe) -> Result<Vec<Vec<u8>>, TxError> {
        let (flags, route) = (wqe.oob(0), wqe.oob(1));
        let is_long = bits(flags, 1, 0) == 1;
        // DPDK leaves the long form's own vport offset unset.
        let names_vport = is_long || bits(route, 31, 24) == self.objects.vports[object.port].offset;
        let names_queues =
            bits(flags, 31, 8) == object.cq && bits(route, 23, 10) == object.wq >> 10;
        if is_long != (wqe.oob_size() > 8) || !names_vport || !names_queues {
            self.report_eth(
                object,
                "a send's OOB has the wrong size, or names another vport or queue",
            );
            return Err(TxError::BadOob);
        }
        if wqe.length() > MAX_SEND_SIZE {
            return Err(TxError::TooLong);
        }
        let mut bytes = self
            .objects
            .keys
            .gather(&self.memory, object.pd, &wqe.sges, LOCAL_READ)
            .map_err(|denied| {
                self.report_eth(object, &format!("cannot read a frame: {denied:?}"));
                TxError::BadHeader
            })?;
        if bytes.len() < ETH_HEADER_SIZE {
            return Err(TxError::BadHeader);
        }

        // For segmentation, the first SGE has exactly the headers.
        let mut frames = if wqe.oob_in_sgl() {
            packet::segment(
                &bytes,
                wqe.sges[0].length as usize,
                wqe.data_unit() as usize,
            )
            .ok_or(TxError::BadHeader)?
        } else {
            packet::fill_checksums(&mut bytes, bit(flags, 4), bit(flags, 5) || bit(flags, 6));
            vec![bytes]
        };
        for frame in &mut frames {
            if frame.len() > MAX_FRAME_SIZE {
                return Err(TxError::TooLong);
            }
            if is_long && bit(wqe.oob(2), 3) {
                let tag = wqe.oob(2);
                let control =
                    (bits(tag, 18, 16) << 13 | bits(tag, 19, 19) << 12 | bits(tag, 31, 20)) as u16;
                frame.splice(
                    VLAN_TAG.start..VLAN_TAG.start,
                    [VLAN_TYPE, control.to_be_bytes()].concat(),
                );
            }
        }
        Ok(frames)
    }

    /// Takes a frame from the switch.
    pub fn receive(&mut self, port: usize, frame: &[u8]) {
        let mut frame = frame.to_vec();
        let mut flags = 0;
        if frame.len() >= ETH_HEADER_SIZE + VLAN_TAG.len()
            && frame[VLAN_TAG].starts_with(&VLAN_TYPE)
        {
            let tag: Vec<u8> = frame.drain(VLAN_TAG).collect();
            flags = 1 << 12 | bits(u16::from_be_bytes([tag[2], tag[3]]).into(), 11, 0);
        }
        let packet = Packet::parse(&frame);
        flags |= packet
            .as_ref()
            .map_or(0, |packet| checksum_flags(packet, &frame));

        let steering = &self.objects.vports[port].steering;
        let (hash_type, hash) = packet
            .and_then(|packet| steering.hash(&packet, &frame))
            .unwrap_or_default();
        let target = steering.pick((hash_type != 0).then_some(hash));
        let Some(&object) = target.and_then(|handle| self.objects.wq_objects.get(&handle)) else {
            return self.counters.add("rx_vport_disabled", 1);
        };
        let Some(wqe) = self.pop_eth_wqe(object) else {
            return self.counters.add("rx_discards_no_wqe", 1);
        };

        let mut status = RX_TRUNCATED;
        if wqe.length() >= frame.len() as u64 {
            match self
                .objects
                .keys
                .scatter(&self.memory, object.pd, &wqe.sges, LOCAL_WRITE, &frame)
            {
                Ok(()) => status = RX_OKAY,
                Err(denied) => {
                    self.report_eth(object, &format!("cannot write a frame: {denied:?}"))
                }
            }
        }
        self.count_frame(Side::Recv, &frame);
        let mut cqe = Cqe::new(
            Side::Recv,
            object.wq,
            &[
                status | CQE_COMPLETION,
                flags | hash_type << 16,
                frame.len() as u32,
                0,
                hash,
            ],
        );
        cqe.0[14] = wqe.position;
        self.complete(object.cq, cqe);
    }

    /// Tells the driver that all earlier frames of a receive queue have their CQEs.
    pub fn fence(&mut self, object: WqObject) {
        self.complete(
            object.cq,
            Cqe::new(Side::Recv, object.wq, &[RX_FENCE | CQE_COMPLETION]),
        );
    }

    fn count_frame(&mut self, side: Side, frame: &[u8]) {
        let (packets, bytes) = match (side, is_multicast(frame), frame.starts_with(&[0xff; 6])) {
            (Side::Send, _, true) => ("tx_broadcast_packets", "tx_broadcast_bytes"),
            (Side::Send, true, _) => ("tx_multicast_packets", "tx_multicast_bytes"),
            (Side::Send, ..) => ("tx_unicast_packets", "tx_unicast_bytes"),
            (Side::Recv, _, true) => ("rx_broadcast_packets", "rx_broadcast_bytes"),
            (Side::Recv, true, _) => ("rx_multicast_packets", "rx_multicast_bytes"),
            (Side::Recv, ..) => ("rx_unicast_packets", "rx_unicast_bytes"),
        };
        self.counters.add(packets, 1);
        self.counters.add(bytes, frame.len());
        self.counters.add(
            if side == Side::Send {
                "eth_tx_bytes"
            } else {
                "eth_rx_bytes"
            },
            frame.len(),
        );
    }
}

/// The verdicts in a receive CQE. Each checksum has a bit for "good" and, above it, one for "bad".
fn checksum_flags(packet: &Packet, frame: &[u8]) -> u32 {
    let verdict = |good_bit: u32, good: Option<bool>| {
        good.map_or(0, |good| 1 << (good_bit + u32::from(!good)))
    };
    let transport_bit = if packet.protocol == Some(Protocol::Tcp) {
        27
    } else {
        29
    };
    verdict(25, packet.ip_checksum_is_good(frame))
        | verdict(transport_bit, packet.transport_checksum_is_good(frame))
}
