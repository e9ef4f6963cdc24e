// SPDX-License-Identifier: GPL-2.0

//! What is particular to the kernel's UD and GSI QPs.

use gdma::{
    command::{
        qp::{CreatePortGsiQp, CreateUdQp, Parents, Shape},
        rnic::Features,
        Handle,
    },
    wire::{
        wqe::{SendFlags, UdSend, UdSource},
        QueueId, Side,
    },
    Geometry, Role, WorkQueue,
};
use kernel::{prelude::*, sync::Arc};

use super::{
    control::{parents, shape, Control},
    half::{cqs, geometries, work_queue_id, Half, Plan, Records},
    in_kernel::{Hardware, Parts},
    post::{OverflowBuffer, Receiver, Sender},
};
use crate::{
    driver::{
        cq::PolledCq,
        device::Device,
        engine::{errno, send_flags, Kernel},
        memory::create_on,
        rnic::Rnic,
    },
    mana::Port,
    rdma::{
        qp::QpInitAttr,
        qp_attr::{QpAttrChange, QpType},
        send_wr::{SendWrList, UdKey, IB_QP1_QKEY},
    },
};

/// The number of every GSI QP, whatever the id of its receive queue.
const GSI_NUMBER: u32 = 1;

const MIN_MTU: u32 = 256;
const MAX_MTU: u32 = 4096;

/// What a UD or GSI QP is made from. A GSI QP keeps it, to be made again.
pub(super) struct DatagramSpec {
    parents: Parents,
    qp_type: QpType,
    shape: Shape,
    /// The send side, then the receive side.
    geometries: [Geometry; 2],
    /// The address of a GSI QP's port, if each port has such a QP.
    port_mac: Option<[u8; 6]>,
}

/// A new UD or GSI QP in the firmware.
pub(super) struct Created {
    pub(super) handle: Handle,
    /// The id of the receive queue.
    pub(super) id: QueueId,
    /// The send side, then the receive side.
    pub(super) halves: [(Half, Records); 2],
    pub(super) hardware: Hardware,
}

impl DatagramSpec {
    /// Creates the QP in the firmware. Its sides complete on `cqs`.
    #[inline(never)]
    pub(super) fn create(
        &self,
        rnic: &Rnic,
        [send_cq, receive_cq]: [&PolledCq; 2],
    ) -> Result<Created> {
        let [send, receive] = self.geometries;
        let (mut send, mut receive) = (Plan::new(rnic, send)?, Plan::new(rnic, receive)?);
        let command = CreateUdQp {
            parents: self.parents,
            regions: [send.region.handle()?, receive.region.handle()?],
            qp_type: self.qp_type as u32,
            shape: self.shape,
        };
        let regions = [&mut send.region, &mut receive.region];
        let (created, object) = match self.port_mac {
            Some(mac) => create_on(&rnic.firmware, &CreatePortGsiQp::new(command, mac), regions)?,
            None => create_on(&rnic.firmware, &command, regions)?,
        };
        let [send_id, id] = created.ids.map(work_queue_id);
        let (send_id, id) = (send_id?, id?);
        Ok(Created {
            handle: created.handle,
            id,
            halves: [
                send.into_half(rnic, send_id, send_cq)?,
                receive.into_half(rnic, id, receive_cq)?,
            ],
            hardware: Hardware::Datagram(object),
        })
    }
}

/// Creates the QP in the firmware. Updates the capacities in `init` to what it really holds.
pub(super) fn create(rnic: &Arc<Rnic>, init: &mut QpInitAttr<'_, Device>) -> Result<Parts> {
    if init.qp_type != QpType::Gsi {
        return create_with(rnic, init, Receiver::Plain);
    }
    let overflow = OverflowBuffer::new(&rnic.firmware.mdev, init.local_dma_lkey)?;
    match create_with(rnic, init, Receiver::Gsi(Some(overflow))) {
        // The C driver never asks for that further SGE, so the firmware may not allow it.
        Err(error) if error != ENOMEM => create_with(rnic, init, Receiver::Gsi(None)),
        result => result,
    }
}

#[inline(never)]
fn create_with(
    rnic: &Arc<Rnic>,
    init: &mut QpInitAttr<'_, Device>,
    receiver: Receiver,
) -> Result<Parts> {
    let (is_gsi, asked) = (init.qp_type == QpType::Gsi, init.cap);
    let has_overflow = matches!(receiver, Receiver::Gsi(Some(_)));
    let send = Geometry::new(Side::Send, asked.max_send_wr, asked.max_send_sge);
    let receive = if has_overflow {
        Geometry::with_overflow(asked.max_recv_wr, asked.max_recv_sge)
    } else {
        Geometry::new(Side::Receive, asked.max_recv_wr, asked.max_recv_sge)
    };
    let (send, receive) = geometries(&mut init.cap, send, receive)?;
    let mut shape = shape(rnic.firmware.mdev.doorbell_page(), &init.cap);
    shape.receive_sges = shape.receive_sges.saturating_add(has_overflow.into());
    let has_own_port = is_gsi && rnic.features.has(Features::GSI_ON_EACH_PORT);
    let spec = DatagramSpec {
        parents: parents(rnic, init)?,
        qp_type: init.qp_type,
        shape,
        geometries: [send, receive],
        port_mac: has_own_port
            .then(|| rnic.port(init.port_num))
            .transpose()?
            .map(|port| port.mac_addr()),
    };
    let created = spec.create(rnic, cqs(init)?)?;

    let number = if is_gsi { GSI_NUMBER } else { created.id.get() };
    let control = Control::new(rnic, created.handle, number, init)?;
    let sender = DatagramSender {
        port: control.port().clone(),
        link_mtu: 0,
        source: UdSource::new(
            init.local_dma_lkey,
            SendFlags::new(false, init.sq_sig_all, false),
            MIN_MTU,
        ),
    };
    let role = || if is_gsi { Role::Gsi } else { Role::Datagrams };
    Ok(Parts {
        control,
        sender: Sender::Datagram(sender),
        receiver,
        gsi: is_gsi.then(|| KBox::new(spec, GFP_KERNEL)).transpose()?,
        halves: created
            .halves
            .map(|(half, records)| (half, records, role())),
        id: created.id,
        hardware: created.hardware,
    })
}

/// What the QP adds to each send.
pub(super) struct DatagramSender {
    port: Port,
    link_mtu: u32,
    source: UdSource,
}

impl DatagramSender {
    /// Catches up with `change`, which the firmware has made.
    pub(super) fn follow(&mut self, control: &Control, change: &QpAttrChange) {
        self.port.clone_from(control.port());
        if let Some(psn) = change.sq_psn {
            self.source.set_psn(psn);
        }
    }

    /// Writes `sends` to `queue`, which the caller has to commit.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        queue: &mut WorkQueue<Kernel>,
        sends: &mut SendWrList<'_, Device>,
    ) -> Result {
        self.refresh_mtu();
        // There are two callers, so the compiler would otherwise make this a call for each send.
        sends.post_each(
            #[inline(always)]
            |wr| {
                let ud = wr.ud_wr().ok_or(EINVAL)?;
                let qkey = match ud.key {
                    UdKey::RemoteQkey(qkey) => qkey,
                    UdKey::PkeyIndex(0) => IB_QP1_QKEY,
                    // A port has only the default P_Key, which must not stand in for another.
                    UdKey::PkeyIndex(_) => return Err(EINVAL),
                };
                let sges = wr.sg_list()?;
                let send = UdSend {
                    flags: send_flags(wr.send_flags())?,
                    address_vector: ud.ah.address(),
                    remote_qp: ud.remote_qpn,
                    qkey,
                };
                queue
                    .push_send(wr.wr_id().as_u64(), &mut self.source, &send, sges)
                    .map_err(errno)
            },
        )
    }

    /// Follows the port's MTU, which can change at any time, down to one that InfiniBand has.
    #[inline]
    fn refresh_mtu(&mut self) {
        let link_mtu = self.port.netdev().mtu();
        if link_mtu != self.link_mtu {
            self.link_mtu = link_mtu;
            let log = link_mtu.clamp(MIN_MTU, MAX_MTU).checked_ilog2();
            self.source
                .set_mtu(log.map_or(MIN_MTU, |log| 1u32.wrapping_shl(log)));
        }
    }
}
