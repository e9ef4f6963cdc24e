// SPDX-License-Identifier: GPL-2.0

//! What is particular to the kernel's UD and GSI QPs.

use gdma::{
    command::{
        qp::{CreatePortGsiQp, CreateUdQp},
        rnic::Features,
    },
    wire::{
        wqe::{SendFlags, UdSend, UdSource},
        Side,
    },
    Geometry, Role, WorkQueue,
};
use kernel::{prelude::*, sync::Arc};

use super::{
    control::{parents, shape, Control},
    half::{geometries, work_queue_id, Plan},
    in_kernel::{Hardware, Parts},
    post::Sender,
};
use crate::{
    driver::{
        device::Device,
        engine::{errno, send_flags, Kernel},
        memory::create_on,
        rnic::Rnic,
    },
    mana::Port,
    rdma::{
        qp::QpInit,
        qp_attr::{Change, QpType},
        wr::Sends,
    },
};

/// The number of every GSI QP, whatever the id of its receive queue.
const GSI_NUMBER: u32 = 1;

const MIN_MTU: u32 = 256;
const MAX_MTU: u32 = 4096;

/// Creates the QP in the firmware. Updates the capacities in `init` to what it really holds.
#[inline(never)]
pub(super) fn create(rnic: &Arc<Rnic>, init: &mut QpInit<'_, Device>) -> Result<Parts> {
    let send = Geometry::new(Side::Send, init.capacities.sends, init.capacities.send_sges);
    let (send, receive) = geometries(&mut init.capacities, send)?;
    let parents = parents(rnic, init)?;
    let (mut send, mut receive) = (Plan::new(rnic, send)?, Plan::new(rnic, receive)?);
    let command = CreateUdQp {
        parents,
        regions: [send.region.handle()?, receive.region.handle()?],
        qp_type: init.qp_type as u32,
        shape: shape(rnic.firmware.gdma.doorbell_index(), &init.capacities),
    };
    let (queues, is_gsi) = (
        [&mut send.region, &mut receive.region],
        init.qp_type == QpType::Gsi,
    );
    let (created, object) = if is_gsi && rnic.features.has(Features::GSI_ON_EACH_PORT) {
        let command = CreatePortGsiQp::new(command, rnic.port(init.port)?.mac());
        create_on(&rnic.firmware, &command, queues)?
    } else {
        create_on(&rnic.firmware, &command, queues)?
    };
    let [send_id, id] = created.ids.map(work_queue_id);
    let (send_id, id) = (send_id?, id?);
    let number = if is_gsi { GSI_NUMBER } else { id.get() };
    let control = Control::new(rnic, created.handle, number, init)?;
    let (send, sends) = send.into_half(rnic, send_id, init.send_cq)?;
    let (receive, receives) = receive.into_half(rnic, id, init.receive_cq)?;
    let sender = DatagramSender {
        port: control.port().clone(),
        link_mtu: 0,
        source: UdSource::new(
            init.dma_key,
            SendFlags::new(false, init.signal_all, false),
            MIN_MTU,
        ),
    };
    Ok(Parts {
        control,
        sender: Sender::Datagram(sender),
        halves: [
            (send, sends, Role::Datagrams),
            (receive, receives, Role::Datagrams),
        ],
        id,
        hardware: Hardware::Datagram(object),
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
    pub(super) fn follow(&mut self, control: &Control, change: &Change) {
        self.port.clone_from(control.port());
        if let Some(psn) = change.send_psn {
            self.source.set_psn(psn);
        }
    }

    #[inline(always)]
    pub(super) fn post(
        &mut self,
        queue: &mut WorkQueue<Kernel>,
        sends: &mut Sends<'_, Device>,
    ) -> Result {
        self.refresh_mtu();
        let result = sends.post_datagrams(|datagram| {
            let send = UdSend {
                flags: send_flags(datagram.flags)?,
                address_vector: datagram.ah.address(),
                remote_qp: datagram.remote_qp,
                qkey: datagram.qkey,
            };
            queue
                .push_send(datagram.id, &mut self.source, &send, datagram.sges)
                .map_err(errno)
        });
        queue.commit();
        result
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
