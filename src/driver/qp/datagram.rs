// SPDX-License-Identifier: GPL-2.0

//! What is particular to the kernel's UD and GSI QPs.

use gdma::{
    command::{
        qp::{CreatePortGsiQp, CreateUdQp, DestroyUdQp},
        rnic::Features,
    },
    wire::{
        wqe::{SendFlags, UdSend},
        Side,
    },
    Geometry, Role, WorkQueue,
};
use kernel::{prelude::*, sync::Arc};

use super::{
    control::{parents, shape, Control},
    half::{geometries, Plan},
    in_kernel::{Hardware, Parts},
    post::Sender,
};
use crate::{
    driver::{
        device::Device,
        engine::{errno, send_flags, Kernel},
        queue::create_on,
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
        regions: [send.queue.region()?, receive.queue.region()?],
        qp_type: init.qp_type as u32,
        shape: shape(rnic.firmware.gdma.doorbell_index(), &init.capacities),
    };
    let (queues, is_gsi) = (
        [&mut send.queue, &mut receive.queue],
        init.qp_type == QpType::Gsi,
    );
    let created = if is_gsi && rnic.features.has(Features::GSI_ON_EACH_PORT) {
        let command = CreatePortGsiQp::new(command, rnic.port(init.port)?.mac());
        create_on(&rnic.firmware, &command, queues)?
    } else {
        create_on(&rnic.firmware, &command, queues)?
    };
    let [send_id, receive_id] = created.ids;
    let memory = [
        send.queue.created(send_id),
        receive.queue.created(receive_id),
    ];
    let object = rnic
        .firmware
        .own(DestroyUdQp(rnic.adapter, created.handle), memory);

    let id = receive.id()?;
    let number = if is_gsi { GSI_NUMBER } else { id.get() };
    let control = Control::new(rnic, created.handle, number, init)?;
    let (send, sends) = send.into_half(rnic, init.send_cq)?;
    let (receive, receives) = receive.into_half(rnic, init.receive_cq)?;
    let sender = DatagramSender {
        port: control.port().clone(),
        link_mtu: 0,
        mtu: MIN_MTU,
        next_psn: 0,
        dma_key: init.dma_key,
        always: SendFlags::new(false, init.signal_all, false),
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
    /// `link_mtu`, rounded down to an MTU that InfiniBand has.
    mtu: u32,
    next_psn: u32,
    dma_key: u32,
    /// The flags that every send gets.
    always: SendFlags,
}

impl DatagramSender {
    /// Catches up with `change`, which the firmware has made.
    pub(super) fn follow(&mut self, control: &Control, change: &Change) {
        self.port.clone_from(control.port());
        self.next_psn = change.send_psn.unwrap_or(self.next_psn);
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
                flags: send_flags(datagram.flags, self.always)?,
                address_vector: datagram.ah.sge(self.dma_key),
                remote_qp: datagram.remote_qp,
                qkey: datagram.qkey,
                psn: self.next_psn,
                mtu: self.mtu,
            };
            queue
                .push_send(datagram.id, &send, datagram.sges)
                .map_err(errno)?;
            self.next_psn = self.next_psn.wrapping_add(1);
            Ok(())
        });
        queue.commit();
        result
    }

    /// Follows the port's MTU, which can change at any time.
    #[inline]
    fn refresh_mtu(&mut self) {
        let link_mtu = self.port.netdev().mtu();
        if link_mtu != self.link_mtu {
            let log = link_mtu.clamp(MIN_MTU, MAX_MTU).checked_ilog2();
            (self.link_mtu, self.mtu) =
                (link_mtu, log.map_or(MIN_MTU, |log| 1u32.wrapping_shl(log)));
        }
    }
}
