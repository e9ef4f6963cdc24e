// SPDX-License-Identifier: GPL-2.0

//! Sending Ethernet frames.

use super::packet::ETH_HEADER_SIZE;
use super::{packet, Frame, WqObject, ETH_P_8021Q, MAX_FRAME_SIZE, VLAN_TAG};
use crate::bits::BitField;
use crate::mr::access;
use crate::nic::Nic;
use crate::queue::wq::WqType;
use crate::queue::wqe::{Wqe, INLINE_OOB_SMALL_SIZE, WQE_BU_SIZE};

/// The most bytes that one WQE may send, before segmentation.
const MAX_SEND_SIZE: u64 = 1 << 17;

/// `struct mana_tx_oob`. The short format has only the first two words.
mod tx_oob {
    use super::BitField;

    pub const PKT_FMT: BitField = BitField::bits(0, 1, 0);
    pub const COMP_IPHDR_CSUM: BitField = BitField::bit(0, 4);
    pub const COMP_TCP_CSUM: BitField = BitField::bit(0, 5);
    pub const COMP_UDP_CSUM: BitField = BitField::bit(0, 6);
    pub const SUPPRESS_TXCQE_GEN: BitField = BitField::bit(0, 7);
    pub const VCQ_NUM: BitField = BitField::bits(0, 31, 8);
    pub const VSQ_FRAME: BitField = BitField::bits(1, 23, 10);
    pub const SHORT_VP_OFFSET: BitField = BitField::bits(1, 31, 24);
    pub const INJECT_VLAN_PRI_TAG: BitField = BitField::bit(2, 3);
    pub const PCP: BitField = BitField::bits(2, 18, 16);
    pub const DEI: BitField = BitField::bit(2, 19);
    pub const VLAN_ID: BitField = BitField::bits(2, 31, 20);
}

const MANA_LONG_PKT_FMT: u32 = 1;
/// `vsq_frame` is the send queue's id without this many low bits.
const VSQ_FRAME_SHIFT: u32 = 10;

const VLAN_PRIO_SHIFT: u32 = 13;
const VLAN_DEI_SHIFT: u32 = 12;

/// In `struct mana_tx_comp_oob`: the position of the WQE, in basic units.
const TX_WQE_OFFSET: BitField = BitField::bits(2, 31, 5);
const CQE_TX_OKAY: u32 = 32;

/// Why a send is dropped. The values are the `CQE_TX_*` types of `enum mana_cqe_type`.
#[derive(Clone, Copy)]
enum TxError {
    MtuDrop = 34,
    InvalidOob = 35,
    HdrProcessingError = 37,
}

impl Nic {
    /// Completes all pending sends of a WQ object, and returns their frames.
    ///
    /// A halted device does this too. Otherwise mana.ko would wait two minutes before each reset.
    pub fn transmit(&mut self, handle: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        let Some(&object) = self.objects.wq_objects.get(&handle) else {
            return frames;
        };
        while let Some(wqe) = self.pop_eth_wqe(object) {
            let cqe_type = match self.build_frames(object, &wqe) {
                Ok(built) => {
                    for bytes in built {
                        self.count_frame(WqType::Send, &bytes);
                        frames.push(Frame {
                            port: object.port,
                            bytes,
                        });
                    }
                    CQE_TX_OKAY
                }
                Err(error) => {
                    let counter = match error {
                        TxError::MtuDrop => "tx_mtu_violations",
                        TxError::InvalidOob => "tx_invalid_oob",
                        TxError::HdrProcessingError => "tx_gdma_errors",
                    };
                    self.counters.add(counter, 1);
                    error as u32
                }
            };
            if cqe_type != CQE_TX_OKAY || !tx_oob::SUPPRESS_TXCQE_GEN.is_set(wqe.oob()) {
                self.post_eth_cqe(
                    object,
                    cqe_type,
                    &[(TX_WQE_OFFSET, wqe.position / WQE_BU_SIZE)],
                );
            }
        }
        frames
    }

    /// Checks a send WQE, reads its data, and applies the offloads that it asks for.
    fn build_frames(&self, object: WqObject, wqe: &Wqe) -> Result<Vec<Vec<u8>>, TxError> {
        let oob = wqe.oob();
        let is_long = tx_oob::PKT_FMT.get(oob) == MANA_LONG_PKT_FMT;
        // `long_vp_offset` is not checked, because DPDK does not set it.
        let names_vport = is_long
            || tx_oob::SHORT_VP_OFFSET.get(oob) == self.objects.vports[object.port].tx_vport_offset;
        let names_queues = tx_oob::VCQ_NUM.get(oob) == object.cq_id
            && tx_oob::VSQ_FRAME.get(oob) == object.wq_id >> VSQ_FRAME_SHIFT;
        if is_long != (wqe.oob_size > INLINE_OOB_SMALL_SIZE) || !names_vport || !names_queues {
            self.report_eth_violation(
                object,
                "a send's OOB has the wrong size, or names another vport or queue",
            );
            return Err(TxError::InvalidOob);
        }
        if wqe.sgl_size() > MAX_SEND_SIZE {
            return Err(TxError::MtuDrop);
        }
        let mut bytes = self
            .objects
            .mr_table
            .gather(&self.memory, object.pd, &wqe.sges, access::LOCAL_READ)
            .map_err(|error| {
                self.report_eth_violation(object, &format!("cannot read a frame: {error:?}"));
                TxError::HdrProcessingError
            })?;
        if bytes.len() < ETH_HEADER_SIZE {
            return Err(TxError::HdrProcessingError);
        }

        // A send that asks for TCP segmentation has exactly the headers in its first SGE.
        let mut frames = if wqe.oob_in_sgl() {
            packet::segment(
                &bytes,
                wqe.sges[0].size as usize,
                wqe.client_data_unit() as usize,
            )
            .ok_or(TxError::HdrProcessingError)?
        } else {
            let transport = tx_oob::COMP_TCP_CSUM.is_set(oob) || tx_oob::COMP_UDP_CSUM.is_set(oob);
            packet::fill_checksums(&mut bytes, tx_oob::COMP_IPHDR_CSUM.is_set(oob), transport);
            vec![bytes]
        };
        for frame in &mut frames {
            if frame.len() > MAX_FRAME_SIZE {
                return Err(TxError::MtuDrop);
            }
            if is_long && tx_oob::INJECT_VLAN_PRI_TAG.is_set(oob) {
                let tci = tx_oob::PCP.get(oob) << VLAN_PRIO_SHIFT
                    | tx_oob::DEI.get(oob) << VLAN_DEI_SHIFT
                    | tx_oob::VLAN_ID.get(oob);
                frame.splice(
                    VLAN_TAG.start..VLAN_TAG.start,
                    [ETH_P_8021Q, (tci as u16).to_be_bytes()].concat(),
                );
            }
        }
        Ok(frames)
    }
}
