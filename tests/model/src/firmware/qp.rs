// SPDX-License-Identifier: GPL-2.0

//! The commands that create and destroy QPs.

use std::collections::BTreeSet;

use super::gdma::find_doorbell;
use super::message::{handle, id, plain, reserved, Field, Message};
use super::rnic::{adapter, ADAPTER, RNIC};
use super::{allow, misuse, require, resolve, Command, Outcome};
use crate::bits::reversed;
use crate::config::{
    FEATURE_EXTENDED_WQES, FEATURE_GSI_PER_PORT, FEATURE_MSN_IN_WQE, FEATURE_NO_TRAILER,
};
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::{Device, FIRST_USER_DOORBELL};
use crate::queue::{Owner, Side, WorkQueue, BASIC_UNIT};
use crate::rdma::{
    self, Half, Layout, Port, Qp, QpType, State, GSI_QP, READ_QUEUE, RESPONDER_QUEUE,
};

pub const MAX_QPS: u32 = 2048;
pub const MAX_SEND_SGES: u32 = 30;
pub const MAX_RECV_SGES: u32 = 15;
pub const MAX_READS: u32 = 16;

const RC_FLAG_NO_MMQ: u64 = 1 << 1;
const RC_FLAG_FIXED_SIZE: u64 = 1 << 3;
const RC_FLAG_MSN_IN_WQE: u64 = 1 << 4;
const UD_FLAG_START_IN_INIT: u32 = 1 << 0;
const MAX_WQE_SIZE: u64 = 512;
/// The word of a request that has its size.
const SIZE_WORD: usize = 3;
/// The bytes after an RC send ring, which rdma-core shares with the firmware.
const ROLLBACK_TRAILER: u64 = 16;

/// One queue of a new QP.
struct Queue {
    /// The request's field with its region.
    region: &'static str,
    /// The reply's field for its id.
    id: &'static str,
    side: Side,
    subtype: u32,
}

impl Queue {
    const fn region_field(&self) -> Field {
        handle(self.region, "dma_region")
    }

    const fn id_field(&self) -> Field {
        id(
            self.id,
            if matches!(self.side, Side::Send) {
                "sq_id"
            } else {
                "rq_id"
            },
        )
    }
}

const SQ: Queue = Queue {
    region: "sq_region",
    id: "sq_id",
    side: Side::Send,
    subtype: 0,
};
const RESPONDER_SQ: Queue = Queue {
    region: "responder_sq_region",
    id: "responder_sq_id",
    side: Side::Send,
    subtype: RESPONDER_QUEUE,
};
const MMQ: Queue = Queue {
    region: "mmq_region",
    id: "mmq_id",
    side: Side::Send,
    subtype: rdma::MMQ,
};
const RQ: Queue = Queue {
    region: "rq_region",
    id: "rq_id",
    side: Side::Recv,
    subtype: 0,
};
const READ_RQ: Queue = Queue {
    region: "read_rq_region",
    id: "read_rq_id",
    side: Side::Recv,
    subtype: READ_QUEUE,
};

pub const QP: Field = handle("qp", "qp");
const PD: Field = handle("pd", "pd");
const SEND_CQ: Field = handle("send_cq", "cq");
const RECV_CQ: Field = handle("recv_cq", "cq");
const DOORBELL: Field = id("doorbell", "doorbell");

/// Linux 7.3 sends it without the last two fields.
const LONG_UD_REQUEST: &[Field] = &[
    ADAPTER,
    PD,
    SEND_CQ,
    RECV_CQ,
    SQ.region_field(),
    RQ.region_field(),
    plain("type", 4),
    DOORBELL,
    plain("max_send_wr", 4),
    plain("max_recv_wr", 4),
    plain("max_send_sge", 4),
    plain("max_recv_sge", 4),
    plain("mac", 6),
    plain("flags", 2),
];

const CREATE_UD_QP: Command = Command {
    opcode: 0x3_0006,
    name: "create_ud_qp",
    request: LONG_UD_REQUEST.split_at(LONG_UD_REQUEST.len() - 2).0,
    reply: &[QP, SQ.id_field(), RQ.id_field()],
    run: create_ud_qp,
    ..RNIC
};

pub const COMMANDS: &[Command] = &[
    Command {
        selector: Some((SIZE_WORD, &[120])),
        versions: &[(2, 1), (1, 1)],
        request: LONG_UD_REQUEST,
        ..CREATE_UD_QP
    },
    CREATE_UD_QP,
    Command {
        opcode: 0x3_0007,
        name: "destroy_ud_qp",
        request: &[ADAPTER, QP],
        run: |nic, request, _| destroy_qp(nic, request, true),
        ..RNIC
    },
    Command {
        opcode: 0x3_000a,
        name: "create_rc_qp",
        request: &[
            ADAPTER,
            PD,
            SEND_CQ,
            RECV_CQ,
            SQ.region_field(),
            RESPONDER_SQ.region_field(),
            MMQ.region_field(),
            READ_RQ.region_field(),
            RQ.region_field(),
            reserved(16),
            plain("flags", 8),
            DOORBELL,
            plain("max_send_wr", 4),
            plain("max_recv_wr", 4),
            plain("max_send_sge", 4),
            plain("max_recv_sge", 4),
            plain("wqe_size", 1),
            reserved(3),
        ],
        reply: &[
            QP,
            SQ.id_field(),
            RESPONDER_SQ.id_field(),
            MMQ.id_field(),
            READ_RQ.id_field(),
            RQ.id_field(),
            reserved(4),
        ],
        run: create_rc_qp,
        ..RNIC
    },
    Command {
        opcode: 0x3_000b,
        name: "destroy_qp",
        request: &[ADAPTER, QP],
        run: |nic, request, _| destroy_qp(nic, request, false),
        ..RNIC
    },
    Command {
        opcode: 0x3_0020,
        name: "create_uc_qp",
        request: &[
            ADAPTER,
            PD,
            SEND_CQ,
            RECV_CQ,
            SQ.region_field(),
            RQ.region_field(),
            MMQ.region_field(),
            reserved(8),
            DOORBELL,
            plain("max_send_wr", 4),
            plain("max_recv_wr", 4),
            plain("max_send_sge", 4),
            plain("max_recv_sge", 4),
            reserved(4),
        ],
        reply: &[
            QP,
            SQ.id_field(),
            RQ.id_field(),
            MMQ.id_field(),
            reserved(4),
        ],
        run: |nic, request, reply| {
            create_qp(nic, request, reply, Plan::new(QpType::Uc, &[SQ, RQ, MMQ]))
        },
        ..RNIC
    },
];

/// What sets one type of QP apart from another when it is created.
struct Plan {
    kind: QpType,
    queues: &'static [Queue],
    /// The bytes of the send queue's region that are not its ring.
    trailer: u64,
    layout: Layout,
    port: Option<Port>,
}

impl Plan {
    fn new(kind: QpType, queues: &'static [Queue]) -> Self {
        Self {
            kind,
            queues,
            trailer: 0,
            layout: Layout::default(),
            port: None,
        }
    }
}

fn create_ud_qp(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let kind = match request.u32("type") {
        1 => QpType::Gsi,
        4 => QpType::Ud,
        other => return Err(misuse(format!("QP type {other} is neither GSI nor UD"))),
    };
    let mut plan = Plan::new(kind, &[SQ, RQ]);
    if request.u32("version") == 2 {
        require(
            kind == QpType::Gsi && nic.config.offers(FEATURE_GSI_PER_PORT),
            "version 2 is only for the GSI QP of a port, where that is offered",
        )?;
        require(
            request.u32("flags") == UD_FLAG_START_IN_INIT,
            "the flags are not just \"start in INIT\"",
        )?;
        let mac = reversed(request.slice("mac"));
        let index = nic.objects.vports.iter().position(|vport| vport.mac == mac);
        let index = index.ok_or_else(|| misuse("the MAC address is no vport's"))?;
        plan.port = Some(Port { index, mac });
    } else if request.has("mac") {
        require(
            request.u64("mac") | request.u64("flags") == 0,
            "version 1 has no MAC address or flags",
        )?;
    }
    // One without a port serves them all.
    let is_rival = |qp: &Qp| {
        let ports = qp.port.zip(plan.port);
        qp.kind == QpType::Gsi && ports.is_none_or(|(old, new)| old.index == new.index)
    };
    allow(kind != QpType::Gsi || !nic.objects.qps.values().any(is_rival))?;
    create_qp(nic, request, reply, plan)
}

fn rc_layout(nic: &Nic, request: &Message) -> Outcome<Layout> {
    let flags = request.u64("flags");
    let (has_mmq, is_fixed) = (flags & RC_FLAG_NO_MMQ == 0, flags & RC_FLAG_FIXED_SIZE != 0);
    require(
        flags & !(RC_FLAG_NO_MMQ | RC_FLAG_FIXED_SIZE | RC_FLAG_MSN_IN_WQE) == 0,
        "a flag is unknown",
    )?;
    require(
        has_mmq || request.u64(MMQ.region) == 0,
        "it has a region for an MMQ that it declines",
    )?;
    require(
        (flags & RC_FLAG_MSN_IN_WQE != 0) == (is_fixed && nic.config.offers(FEATURE_MSN_IN_WQE)),
        "the MSN flag does not fit the fixed-size flag and feature bit 7",
    )?;

    let size = (40 + 16 * request.u64("max_send_sge")).next_power_of_two();
    allow(!is_fixed || size <= MAX_WQE_SIZE)?;
    let wqe_size = is_fixed.then_some(size as u32);
    require(
        request.u32("wqe_size") * BASIC_UNIT == wqe_size.unwrap_or(0),
        "the WQE size does not fit the flags and the number of SGEs",
    )?;

    let is_kernel = is_fixed && request.u32("doorbell") < FIRST_USER_DOORBELL;
    require(
        !is_kernel
            || has_mmq
                && nic
                    .config
                    .offers(FEATURE_EXTENDED_WQES | FEATURE_NO_TRAILER),
        "a kernel QP needs an MMQ, and feature bits 9 and 14",
    )?;
    Ok(Layout {
        has_mmq,
        wqe_size,
        is_kernel,
    })
}

fn create_rc_qp(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let layout = rc_layout(nic, request)?;
    let queues: &[Queue] = if layout.has_mmq {
        &[SQ, RESPONDER_SQ, MMQ, READ_RQ, RQ]
    } else {
        &[SQ, RESPONDER_SQ, READ_RQ, RQ]
    };
    let may_omit_trailer = layout.wqe_size.is_some() && nic.config.offers(FEATURE_NO_TRAILER);
    let length = nic.complete_region(request, SQ.region)?.length;
    let trailer = if may_omit_trailer && length.is_power_of_two() {
        0
    } else {
        ROLLBACK_TRAILER
    };
    create_qp(
        nic,
        request,
        reply,
        Plan {
            trailer,
            layout,
            ..Plan::new(QpType::Rc, queues)
        },
    )
}

fn create_qp(nic: &mut Nic, request: &Message, reply: &mut Message, plan: Plan) -> Outcome {
    let Plan {
        kind,
        queues,
        layout,
        port,
        ..
    } = plan;
    adapter(nic, request)?;
    let pd = resolve(request, "pd", |handle| nic.objects.pds.get(&handle))?.id;
    let cq = |name| {
        resolve(request, name, |handle| {
            nic.objects.cq_handles.get(&handle).copied()
        })
    };
    let (send_cq, recv_cq, page) = (
        cq("send_cq")?,
        cq("recv_cq")?,
        find_doorbell(nic, request, Device::Rdma)?,
    );
    let regions: BTreeSet<u64> = queues
        .iter()
        .map(|queue| request.u64(queue.region))
        .collect();
    require(
        regions.len() == queues.len(),
        "two queues are in one region",
    )?;

    let ring_size = |queue: &Queue| {
        let trailer = if queue.id == SQ.id { plan.trailer } else { 0 };
        nic.ring_size(
            request,
            queue.region,
            trailer,
            nic.config.max_ring_size(queue.side),
        )
    };
    let sizes = queues
        .iter()
        .map(ring_size)
        .collect::<Outcome<Vec<u32>>>()?;
    // The firmware's limits are in bytes, so more than `max_qp_wr` small WQEs fit.
    for (name, side) in [("max_send_wr", Side::Send), ("max_recv_wr", Side::Recv)] {
        allow(request.u32(name) <= nic.config.max_ring_size(side) / BASIC_UNIT)?;
    }
    allow(
        request.u32("max_send_sge") <= MAX_SEND_SGES
            && request.u32("max_recv_sge") <= MAX_RECV_SGES,
    )?;
    allow(nic.objects.qps.len() < MAX_QPS as usize)?;

    let send_id = nic.objects.new_wq_id(Side::Send);
    let number = if kind == QpType::Gsi && port.is_none() {
        GSI_QP
    } else {
        nic.objects.new_wq_id(Side::Recv)
    };
    for (queue, size) in queues.iter().zip(sizes) {
        let id = if queue.side == Side::Send {
            send_id
        } else {
            number
        } + queue.subtype;
        let region = nic.take_region(request, queue.region)?;
        nic.objects.wqs.insert(
            (queue.side, id),
            WorkQueue::new(queue.side, Owner::Qp(number), region, size, page),
        );
        reply.set(queue.id, id);
    }
    let handle = nic.new_handle(HandleKind::Qp);
    let (send, recv) = (Half::new(send_id, send_cq), Half::new(number, recv_cq));
    let state = if port.is_some() {
        State::Init
    } else {
        State::Reset
    };
    let qp = Qp {
        serial: nic.objects.new_serial(),
        state,
        layout,
        port,
        ..Qp::new(handle, kind, pd, send, recv)
    };
    nic.objects.qps.insert(number, qp);
    reply.set("qp", handle);
    Ok(())
}

pub fn find_qp(nic: &mut Nic, request: &Message) -> Outcome<u32> {
    adapter(nic, request)?;
    resolve(request, "qp", |handle| {
        nic.objects
            .qps
            .values()
            .find(|qp| qp.handle == handle)
            .map(Qp::number)
    })
}

fn destroy_qp(nic: &mut Nic, request: &Message, datagram: bool) -> Outcome {
    let number = find_qp(nic, request)?;
    require(
        nic.qp(number).kind.is_datagram() == datagram,
        "the command is for another type of QP",
    )?;
    nic.objects.qps.remove(&number);
    nic.objects.remove_wqs(Owner::Qp(number));
    Ok(())
}
