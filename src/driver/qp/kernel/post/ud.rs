// SPDX-License-Identifier: GPL-2.0

//! Checks each `ib_ud_wr`, and passes it to `gdma/src/post/ud.rs`, which writes the WQE.

use gdma::{
    hw::wqe::WqeFlags,
    post::{UdSendWr, UdSender, WorkQueue},
};

use super::refusal::{wqe_flags, WrRefusal};
use crate::{
    driver::{device::Device, platform::Kernel},
    mana::Port,
    rdma::{qp::QpInitAttr, send_wr::SendWrList},
};

// The range of InfiniBand MTUs, in bytes.
const MIN_MTU: u32 = 256;
const MAX_MTU: u32 = 4096;

/// The state that the SQ of a UD or GSI QP adds to each send.
pub(crate) struct UdSq {
    port: Port,
    /// The netdev's MTU at the last post.
    netdev_mtu: u32,
    sender: UdSender,
}

impl UdSq {
    pub(crate) fn new(port: Port, init: &QpInitAttr<'_, Device>) -> Self {
        let qp_flags = WqeFlags::new(false, init.sq_sig_all, false);
        Self {
            port,
            netdev_mtu: 0,
            sender: UdSender::new(init.local_dma_lkey, qp_flags, MIN_MTU),
        }
    }

    /// Takes over the attributes from a `modify_qp`.
    pub(super) fn update(&mut self, port: &Port, sq_psn: Option<u32>) {
        self.port.clone_from(port);
        if let Some(sq_psn) = sq_psn {
            self.sender.set_psn(sq_psn);
        }
    }

    /// Writes a WQE for each WR. The caller rings the doorbell.
    #[inline(always)]
    pub(super) fn write_wqes(
        &mut self,
        sq: &mut WorkQueue<Kernel>,
        wrs: &mut SendWrList<'_, Device>,
    ) -> Result<(), WrRefusal> {
        self.refresh_mtu();
        wrs.post_each(
            // `write_wqes` has two callers, so the compiler would not inline this closure itself.
            #[inline(always)]
            |wr| {
                let ud_wr = wr.ud_wr().ok_or(WrRefusal::NotUdSend)?;
                // A port has only the default P_Key, which must not stand in for another.
                if ud_wr.pkey_index != 0 {
                    return Err(WrRefusal::PkeyIndex);
                }
                let send = UdSendWr {
                    send_flags: wqe_flags(wr.send_flags())?,
                    av_address: ud_wr.ah.av_address(),
                    remote_qpn: ud_wr.remote_qpn,
                    remote_qkey: ud_wr.remote_qkey,
                };
                let wr_id = wr.wr_id();
                let sg_list = wr.sg_list().ok_or(WrRefusal::MalformedSgList)?;
                Ok(self.sender.post_send(sq, wr_id, &send, sg_list)?)
            },
        )
    }

    /// The netdev's MTU can change at any time. Sends use the largest InfiniBand MTU within it.
    #[inline]
    fn refresh_mtu(&mut self) {
        let netdev_mtu = self.port.netdev().mtu();
        if netdev_mtu != self.netdev_mtu {
            self.netdev_mtu = netdev_mtu;
            let log2 = netdev_mtu.clamp(MIN_MTU, MAX_MTU).checked_ilog2();
            let mtu = log2.map_or(MIN_MTU, |log2| 1u32.wrapping_shl(log2));
            self.sender.set_mtu(mtu);
        }
    }
}
