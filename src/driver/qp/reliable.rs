// SPDX-License-Identifier: GPL-2.0

//! What is particular to the kernel's RC QPs.

use gdma::{
    command::{
        qp::{CreateRcQp, RcQpCreated},
        rnic::Features,
    },
    page::DEVICE_PAGE_SIZE,
    wire::{
        rc::{Extra, KeyChange, Numbers, Remote, Transfer},
        wqe::{SendFlags, MAX_RECEIVE_SGES},
        QueueId, Side, Subtype,
    },
    Geometry, Progress, Requester, Role, WorkQueue,
};
use kernel::prelude::*;

use super::{
    control::{parents, shape, Control},
    half::{cqs, geometries, work_queue_id, Plan},
    in_kernel::{Hardware, Parts},
    post::{Receiver, Sender},
};
use crate::{
    driver::{
        device::Device,
        engine::{errno, send_flags, Kernel},
        firmware::Object,
        memory::{create_on, Region},
        queue::Queue,
        rnic::Rnic,
    },
    kernel_ext::refuse,
    mana::Doorbell,
    rdma::{
        qp::QpInitAttr,
        qp_attr::QpAttr,
        send_wr::{RcWr, RdmaWr, SendWrList, TransferWr},
    },
};

/// The queues of a QP that is being created.
struct Plans {
    send: Plan,
    /// Only the device posts to this one.
    responses: Region,
    keys: Plan,
    reads: Plan,
    receive: Plan,
}

impl Plans {
    /// Creates the QP in the firmware.
    #[inline(never)]
    fn create(
        &mut self,
        rnic: &Rnic,
        init: &QpInitAttr<'_, Device>,
    ) -> Result<(RcQpCreated, KBox<Object<5>>)> {
        let object = KBox::new_uninit(GFP_KERNEL)?;
        let (send, keys) = (&mut self.send.region, &mut self.keys.region);
        let (reads, receive) = (&mut self.reads.region, &mut self.receive.region);
        let responses = &mut self.responses;
        let command = CreateRcQp::new(
            parents(rnic, init)?,
            [
                send.handle()?,
                responses.handle()?,
                reads.handle()?,
                receive.handle()?,
            ],
            Some(keys.handle()?),
            shape(rnic.firmware.mdev.doorbell_page(), &init.cap),
        );
        let command = command.with_fixed_size(rnic.features).ok_or(EINVAL)?;
        let queues = [&mut *send, responses, keys, reads, receive];
        let (created, made) = create_on(&rnic.firmware, &command, queues)?;
        Ok((created, KBox::write(object, made)))
    }
}

/// The ids of the send queue and the receive queue, which lead to those of the other three.
///
/// CQEs are sorted by the subtype in their id, so each queue must have its own.
fn main_ids(created: &RcQpCreated) -> Result<(QueueId, QueueId)> {
    let [send, .., receive] = created.ids.map(work_queue_id);
    let (send, receive) = (send?, receive?);
    let expected = [
        send.sibling(Subtype::MAIN),
        send.sibling(Subtype::CROSSED),
        send.sibling(Subtype::KEYS),
        receive.sibling(Subtype::CROSSED),
        receive.sibling(Subtype::MAIN),
    ];
    if created.ids != expected.map(QueueId::get) {
        return Err(refuse(
            EPROTO,
            c"the ids of an RC QP's queues have the wrong subtypes",
        ));
    }
    Ok((send, receive))
}

/// Creates the QP in the firmware. Updates the capacities in `init` to what it really holds.
#[inline(never)]
pub(super) fn create(device: &Device, init: &mut QpInitAttr<'_, Device>) -> Result<Parts> {
    let rnic = device.rnic()?;
    let send = Geometry::of_transfers(init.cap.max_send_wr, init.cap.max_send_sge);
    let receive = Geometry::new(Side::Receive, init.cap.max_recv_wr, init.cap.max_recv_sge);
    let (send, receive) = geometries(&mut init.cap, send, receive)?;
    let [send_cq, receive_cq] = cqs(init)?;
    let keys = Geometry::of_key_changes(send.requests()).ok_or(EINVAL)?;
    let read_sges = send
        .sges()
        .min(device.attributes.max_recv_sge)
        .min(MAX_RECEIVE_SGES);
    let reads = Geometry::new(Side::Receive, send.requests(), read_sges).ok_or(EINVAL)?;
    let mut plans = Plans {
        send: Plan::new(rnic, send)?,
        responses: Queue::in_kernel(&rnic.firmware, DEVICE_PAGE_SIZE)?.0.region,
        keys: Plan::new(rnic, keys)?,
        reads: Plan::new(rnic, reads)?,
        receive: Plan::new(rnic, receive)?,
    };
    let (created, object) = plans.create(rnic, init)?;

    let (send_id, id) = main_ids(&created)?;
    let reads_id = id.sibling(Subtype::CROSSED);
    let sender = ReliableSender {
        requester: Requester::new(
            send,
            plans.reads.into_ring(rnic, reads_id)?,
            reads.sges(),
            plans.keys.into_ring(rnic, send_id.sibling(Subtype::KEYS))?,
        ),
        dma_key: init.local_dma_lkey,
        always: SendFlags::new(false, init.sq_sig_all, false),
        pages_are_oob: rnic.features.has(Features::PAGE_LIST_IS_OOB),
    };
    let (send, sends) = plans.send.into_half(rnic, send_id, send_cq)?;
    let (receive, receives) = plans.receive.into_half(rnic, id, receive_cq)?;
    let progress = Progress::new(reads_id, Doorbell::new(&rnic.firmware.mdev)?);
    let requester = Role::Requester {
        progress: KBox::new(progress, GFP_KERNEL)?,
        opposite: receive.key,
    };
    let responder = Role::Responder { opposite: send.key };
    Ok(Parts {
        control: Control::new(rnic, created.handle, id.get(), init)?,
        sender: Sender::Reliable(KBox::new(sender, GFP_KERNEL)?),
        receiver: Receiver::Counting,
        gsi: None,
        halves: [(send, sends, requester), (receive, receives, responder)],
        id,
        hardware: Hardware::Reliable(object),
    })
}

/// What the QP adds to each request of its send side.
pub(super) struct ReliableSender {
    requester: Requester<Kernel>,
    dma_key: u32,
    /// The flags that every request gets.
    always: SendFlags,
    pages_are_oob: bool,
}

impl ReliableSender {
    /// Starts the connection that `attributes` describe.
    pub(super) fn start(&mut self, attributes: &QpAttr) {
        self.requester.start(
            Numbers::starting_at(attributes.sq_psn),
            attributes.path_mtu_bytes(),
        );
    }

    #[inline(never)]
    pub(super) fn post(
        &mut self,
        queue: &mut WorkQueue<Kernel>,
        sends: &mut SendWrList<'_, Device>,
    ) -> Result {
        let requester = &mut self.requester;
        let result = sends.post_each(|wr| {
            let rc_wr = wr.rc_wr()?.ok_or(EOPNOTSUPP)?;
            let (id, flags) = (
                wr.wr_id().as_u64(),
                send_flags(wr.send_flags())?.union(self.always),
            );
            let change = match rc_wr {
                RcWr::Transfer(transfer) => {
                    return requester
                        .push_transfer(queue, id, transfer.into(), flags, wr.sg_list()?)
                        .map_err(errno);
                }
                RcWr::RegMr(registration) => KeyChange::Register {
                    key: registration.key,
                    pages: registration
                        .mr
                        .page_list()?
                        .seal(&registration, self.dma_key)?,
                    pages_are_oob: self.pages_are_oob,
                },
                RcWr::LocalInv { invalidate_rkey } => KeyChange::Invalidate(invalidate_rkey),
            };
            requester
                .push_key_change(queue, id, change, flags)
                .map_err(errno)
        });
        requester.commit(queue);
        result
    }
}

impl From<TransferWr> for Transfer {
    #[inline(always)]
    fn from(transfer: TransferWr) -> Self {
        use TransferWr::*;
        let remote = |wr: RdmaWr| Remote {
            address: wr.remote_addr,
            key: wr.rkey,
        };
        match transfer {
            Send => Self::Send(Extra::Nothing),
            SendWithImm { imm_data: data } => Self::Send(Extra::Immediate(data)),
            SendWithInv {
                invalidate_rkey: key,
            } => Self::Send(Extra::Invalidate(key)),
            RdmaWrite(to) => Self::Write(remote(to), None),
            RdmaWriteWithImm {
                wr: to,
                imm_data: data,
            } => Self::Write(remote(to), Some(data)),
            RdmaRead(from) => Self::Read(remote(from)),
        }
    }
}
