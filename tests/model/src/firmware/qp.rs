// SPDX-License-Identifier: GPL-2.0

//! The commands that create and destroy QPs.

use std::collections::BTreeSet;

use super::adapter::{find_adapter, ADAPTER, RNIC_DEFAULTS};
use super::doorbell_page::find_doorbell;
use super::message::{handle, id, plain, reserved, Field, Message};
use super::pd::PD;
use super::{
    lookup, opcode, refuse_unless, require, violation, Command, CommandResult, MSG_SIZE_WORD,
};
use crate::bits::reversed;
use crate::feature;
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::{GdmaDevice, FIRST_USER_DOORBELL};
use crate::queue::wq::{WorkQueue, WqOwner, WqType};
use crate::queue::wqe::{SGE_SIZE, WQE_BU_SIZE};
use crate::rdma::qp::{GsiPort, Qp, QpState, RcOptions};
use crate::rdma::qp_type::QpType;
use crate::rdma::queue_state::QueueState;
use crate::rdma::{
    MANA_GSI_QPN, SUBTYPE_MAIN, SUBTYPE_MMQ, SUBTYPE_REQUESTER_RQ, SUBTYPE_RESPONDER_SQ,
};

// `enum ib_qp_type`.
const IB_QPT_GSI: u32 = 1;
const IB_QPT_UD: u32 = 4;

// `enum mana_rnic_create_rc_flags`. Linux 7.3 has only the first, as `MANA_RC_FLAG_NO_FMR`.
const RC_FLAG_NO_MMQ: u64 = 1 << 1;
const RC_FLAG_FIXED_SIZE: u64 = 1 << 3;
const RC_FLAG_MSN_IN_WQE: u64 = 1 << 4;

// The longer request for a UD QP, which was added after Linux 7.3.
const LONG_UD_REQUEST_SIZE: u32 = 120;
const VERSION_GSI_PER_PORT: u32 = 2;
const UD_FLAG_START_IN_INIT: u32 = 1 << 0;

/// The header and 32 bytes of OOB. The size of a fixed-size WQE is this plus its SGEs, rounded up
/// to a power of two.
const FIXED_WQE_BASE_SIZE: u64 = 40;
/// The size of the rollback trailer: the bytes after an RC send ring, in which rdma-core shares
/// state with the firmware.
const ROLLBACK_TRAILER_SIZE: u64 = 16;

/// Describes one work queue of a new QP.
struct QueueSpec {
    /// The name of the request field that has the queue's DMA region.
    region_name: &'static str,
    /// The name of the reply field that gets the queue's id.
    id_name: &'static str,
    wq_type: WqType,
    subtype: u32,
}

impl QueueSpec {
    const fn region_field(&self) -> Field {
        handle(self.region_name, "dma_region")
    }

    const fn id_field(&self) -> Field {
        id(
            self.id_name,
            if matches!(self.wq_type, WqType::Send) {
                "sq_id"
            } else {
                "rq_id"
            },
        )
    }
}

const SQ: QueueSpec = QueueSpec {
    region_name: "sq_region",
    id_name: "sq_id",
    wq_type: WqType::Send,
    subtype: SUBTYPE_MAIN,
};

const RESPONDER_SQ: QueueSpec = QueueSpec {
    region_name: "responder_sq_region",
    id_name: "responder_sq_id",
    wq_type: WqType::Send,
    subtype: SUBTYPE_RESPONDER_SQ,
};

const MMQ: QueueSpec = QueueSpec {
    region_name: "mmq_region",
    id_name: "mmq_id",
    wq_type: WqType::Send,
    subtype: SUBTYPE_MMQ,
};

const RQ: QueueSpec = QueueSpec {
    region_name: "rq_region",
    id_name: "rq_id",
    wq_type: WqType::Recv,
    subtype: SUBTYPE_MAIN,
};

const READ_RQ: QueueSpec = QueueSpec {
    region_name: "read_rq_region",
    id_name: "read_rq_id",
    wq_type: WqType::Recv,
    subtype: SUBTYPE_REQUESTER_RQ,
};

pub const QP: Field = handle("qp", "qp");
const SEND_CQ: Field = handle("send_cq", "cq");
const RECV_CQ: Field = handle("recv_cq", "cq");
const DOORBELL: Field = id("doorbell", "doorbell");

/// Linux 7.3 sends this request without the last two fields.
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
    // `struct mana_rnic_create_udqp_req`, `struct mana_rnic_create_udqp_resp`.
    opcode: opcode::MANA_IB_CREATE_UD_QP,
    name: "create_ud_qp",
    request: LONG_UD_REQUEST.split_at(LONG_UD_REQUEST.len() - 2).0,
    reply: &[QP, SQ.id_field(), RQ.id_field()],
    run: create_ud_qp,
    ..RNIC_DEFAULTS
};

pub const COMMANDS: &[Command] = &[
    Command {
        selector: Some((MSG_SIZE_WORD, &[LONG_UD_REQUEST_SIZE])),
        versions: &[(2, 1), (1, 1)],
        request: LONG_UD_REQUEST,
        ..CREATE_UD_QP
    },
    CREATE_UD_QP,
    Command {
        // `struct mana_rnic_destroy_udqp_req`.
        opcode: opcode::MANA_IB_DESTROY_UD_QP,
        name: "destroy_ud_qp",
        request: &[ADAPTER, QP],
        run: |nic, request, _| destroy_qp(nic, request, true),
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_create_qp_req`, `struct mana_rnic_create_qp_resp`.
        opcode: opcode::MANA_IB_CREATE_RC_QP,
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
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_destroy_rnic_qp_req`.
        opcode: opcode::MANA_IB_DESTROY_RNIC_QP,
        name: "destroy_qp",
        request: &[ADAPTER, QP],
        run: |nic, request, _| destroy_qp(nic, request, false),
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_create_uc_qp_req`, `struct mana_rnic_create_uc_qp_resp`.
        opcode: opcode::MANA_IB_CREATE_UC_QP,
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
            create_qp(nic, request, reply, QpSpec::new(QpType::Uc, &[SQ, RQ, MMQ]))
        },
        ..RNIC_DEFAULTS
    },
];

/// The parameters of [`create_qp`] that depend on the QP's type.
struct QpSpec {
    qp_type: QpType,
    queues: &'static [QueueSpec],
    /// The number of bytes that follow the ring in the send queue's region.
    sq_trailer_size: u64,
    rc_options: RcOptions,
    gsi_port: Option<GsiPort>,
}

impl QpSpec {
    fn new(qp_type: QpType, queues: &'static [QueueSpec]) -> Self {
        Self {
            qp_type,
            queues,
            sq_trailer_size: 0,
            rc_options: RcOptions::default(),
            gsi_port: None,
        }
    }
}

fn create_ud_qp(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let qp_type = match request.u32("type") {
        IB_QPT_GSI => QpType::Gsi,
        IB_QPT_UD => QpType::Ud,
        other => return Err(violation(format!("QP type {other} is neither GSI nor UD"))),
    };
    let mut spec = QpSpec::new(qp_type, &[SQ, RQ]);
    if request.u32("version") == VERSION_GSI_PER_PORT {
        require(
            qp_type == QpType::Gsi && nic.config.offers(feature::GSI_PER_PORT),
            "version 2 is only for the GSI QP of a port, where that is offered",
        )?;
        require(
            request.u32("flags") == UD_FLAG_START_IN_INIT,
            "the flags are not just \"start in INIT\"",
        )?;
        let mac = reversed(request.slice("mac"));
        let index = nic.objects.vports.iter().position(|vport| vport.mac == mac);
        let index = index.ok_or_else(|| violation("the MAC address is no vport's"))?;
        spec.gsi_port = Some(GsiPort { index, mac });
    } else if request.has("mac") {
        require(
            request.u64("mac") | request.u64("flags") == 0,
            "version 1 has no MAC address or flags",
        )?;
    }
    // A port has at most one GSI QP, and a GSI QP without a port serves all ports.
    let conflicts = |qp: &Qp| {
        let ports = qp.gsi_port.zip(spec.gsi_port);
        qp.qp_type == QpType::Gsi && ports.is_none_or(|(old, new)| old.index == new.index)
    };
    refuse_unless(qp_type != QpType::Gsi || !nic.objects.qps.values().any(conflicts))?;
    create_qp(nic, request, reply, spec)
}

fn parse_rc_options(nic: &Nic, request: &Message) -> CommandResult<RcOptions> {
    let flags = request.u64("flags");
    let (has_mmq, is_fixed) = (flags & RC_FLAG_NO_MMQ == 0, flags & RC_FLAG_FIXED_SIZE != 0);
    require(
        flags & !(RC_FLAG_NO_MMQ | RC_FLAG_FIXED_SIZE | RC_FLAG_MSN_IN_WQE) == 0,
        "a flag is unknown",
    )?;
    require(
        has_mmq || request.u64(MMQ.region_name) == 0,
        "it has a region for an MMQ that it declines",
    )?;
    require(
        (flags & RC_FLAG_MSN_IN_WQE != 0) == (is_fixed && nic.config.offers(feature::MSN_IN_WQE)),
        "the MSN flag does not fit the fixed-size flag and feature bit 7",
    )?;

    let sgl_size = SGE_SIZE as u64 * request.u64("max_send_sge");
    let size = (FIXED_WQE_BASE_SIZE + sgl_size).next_power_of_two();
    refuse_unless(!is_fixed || size <= WqType::Send.max_wqe_size().into())?;
    let fixed_wqe_size = is_fixed.then_some(size as u32);
    require(
        request.u32("wqe_size") * WQE_BU_SIZE == fixed_wqe_size.unwrap_or(0),
        "the WQE size does not fit the flags and the number of SGEs",
    )?;

    let is_kernel = is_fixed && request.u32("doorbell") < FIRST_USER_DOORBELL;
    require(
        !is_kernel
            || has_mmq
                && nic
                    .config
                    .offers(feature::EXTENDED_WQES | feature::NO_ROLLBACK_TRAILER),
        "a kernel QP needs an MMQ, and feature bits 9 and 14",
    )?;
    Ok(RcOptions {
        has_mmq,
        fixed_wqe_size,
        is_kernel,
    })
}

fn create_rc_qp(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let rc_options = parse_rc_options(nic, request)?;
    let queues: &[QueueSpec] = if rc_options.has_mmq {
        &[SQ, RESPONDER_SQ, MMQ, READ_RQ, RQ]
    } else {
        &[SQ, RESPONDER_SQ, READ_RQ, RQ]
    };
    let may_omit_trailer =
        rc_options.fixed_wqe_size.is_some() && nic.config.offers(feature::NO_ROLLBACK_TRAILER);
    let length = nic.find_complete_region(request, SQ.region_name)?.length;
    let sq_trailer_size = if may_omit_trailer && length.is_power_of_two() {
        0
    } else {
        ROLLBACK_TRAILER_SIZE
    };
    create_qp(
        nic,
        request,
        reply,
        QpSpec {
            sq_trailer_size,
            rc_options,
            ..QpSpec::new(QpType::Rc, queues)
        },
    )
}

fn create_qp(nic: &mut Nic, request: &Message, reply: &mut Message, spec: QpSpec) -> CommandResult {
    let QpSpec {
        qp_type,
        queues,
        rc_options,
        gsi_port,
        ..
    } = spec;
    find_adapter(nic, request)?;
    let pd = lookup(request, "pd", |handle| nic.objects.pds.get(&handle))?.id;
    let cq = |name| {
        lookup(request, name, |handle| {
            nic.objects.cq_handles.get(&handle).copied()
        })
    };
    let (send_cq, recv_cq, page) = (
        cq("send_cq")?,
        cq("recv_cq")?,
        find_doorbell(nic, request, GdmaDevice::Rdma)?,
    );
    let regions: BTreeSet<u64> = queues
        .iter()
        .map(|queue| request.u64(queue.region_name))
        .collect();
    require(
        regions.len() == queues.len(),
        "two queues are in one region",
    )?;

    let ring_size = |queue: &QueueSpec| {
        let trailer_size = if queue.id_name == SQ.id_name {
            spec.sq_trailer_size
        } else {
            0
        };
        nic.ring_size(
            request,
            queue.region_name,
            trailer_size,
            nic.config.max_ring_size(queue.wq_type),
        )
    };
    let sizes = queues
        .iter()
        .map(ring_size)
        .collect::<CommandResult<Vec<u32>>>()?;
    // The firmware limits the size of a ring in bytes, so more than `max_qp_wr` small WQEs fit.
    for (name, wq_type) in [("max_send_wr", WqType::Send), ("max_recv_wr", WqType::Recv)] {
        refuse_unless(request.u32(name) <= nic.config.max_ring_size(wq_type) / WQE_BU_SIZE)?;
    }
    refuse_unless(
        request.u32("max_send_sge") <= nic.config.max_send_sge_count
            && request.u32("max_recv_sge") <= nic.config.max_recv_sge_count,
    )?;
    refuse_unless(nic.objects.qps.len() < nic.config.max_qp_count as usize)?;

    let sq_id = nic.objects.new_wq_id(WqType::Send);
    let qpn = if qp_type == QpType::Gsi && gsi_port.is_none() {
        MANA_GSI_QPN
    } else {
        nic.objects.new_wq_id(WqType::Recv)
    };
    for (queue, size) in queues.iter().zip(sizes) {
        let id = if queue.wq_type == WqType::Send {
            sq_id
        } else {
            qpn
        } + queue.subtype;
        let region = nic.take_region(request, queue.region_name)?;
        nic.objects.wqs.insert(
            (queue.wq_type, id),
            WorkQueue::new(queue.wq_type, WqOwner::Qp(qpn), region, size, page),
        );
        reply.set(queue.id_name, id);
    }
    let handle = nic.new_handle(HandleKind::Qp);
    let (send, recv) = (
        QueueState::new(sq_id, send_cq),
        QueueState::new(qpn, recv_cq),
    );
    let state = if gsi_port.is_some() {
        QpState::Init
    } else {
        QpState::Reset
    };
    let qp = Qp {
        serial: nic.objects.new_serial(),
        state,
        rc_options,
        gsi_port,
        ..Qp::new(handle, qp_type, pd, send, recv)
    };
    nic.objects.qps.insert(qpn, qp);
    reply.set("qp", handle);
    Ok(())
}

/// Returns the QPN of the QP whose handle is in a request.
pub fn find_qp(nic: &mut Nic, request: &Message) -> CommandResult<u32> {
    find_adapter(nic, request)?;
    lookup(request, "qp", |handle| {
        nic.objects
            .qps
            .values()
            .find(|qp| qp.handle == handle)
            .map(Qp::qpn)
    })
}

fn destroy_qp(nic: &mut Nic, request: &Message, is_ud_command: bool) -> CommandResult {
    let qpn = find_qp(nic, request)?;
    require(
        nic.qp(qpn).qp_type.is_datagram() == is_ud_command,
        "the command is for another type of QP",
    )?;
    nic.objects.qps.remove(&qpn);
    nic.objects.remove_wqs(WqOwner::Qp(qpn));
    Ok(())
}
