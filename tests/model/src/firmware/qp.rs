// SPDX-License-Identifier: GPL-2.0

//! Commands about QPs.

use std::collections::BTreeSet;

use super::gdma::find_doorbell;
use super::message::{handle, id, plain, reserved, Field, Message};
use super::rnic::{adapter, typed_address, ADAPTER, RNIC};
use super::{allow, misuse, require, resolve, Command, Outcome, Refusal};
use crate::bits::reversed;
use crate::nic::Nic;
use crate::objects::Device;
use crate::queue::{Owner, Side, WorkQueue};
use crate::rdma::{Half, Path, Psn, Qp, QpType, State, GSI_QP, READ_QUEUE, ROCE_PORT};

pub const MAX_QPS: u32 = 2048;
pub const MAX_WRS: u32 = 16384;
pub const MAX_SQ_SIZE: u32 = MAX_WRS * 512;
pub const MAX_RQ_SIZE: u32 = MAX_WRS * 256;
pub const MAX_SEND_SGES: u32 = 30;
pub const MAX_RECV_SGES: u32 = 15;
pub const MAX_READS: u32 = 16;

const RC_FLAG_NO_MMQ: u64 = 1 << 1;
/// The bytes after an RC send ring, which rdma-core shares with the firmware.
const ROLLBACK_TRAILER: u64 = 16;

/// The bits of `enum ib_qp_attr_mask`.
mod mask {
    pub const STATE: u64 = 1 << 0;
    pub const ACCESS: u64 = 1 << 3;
    pub const QKEY: u64 = 1 << 6;
    pub const PATH: u64 = 1 << 7;
    pub const MTU: u64 = 1 << 8;
    pub const TIMEOUT: u64 = 1 << 9;
    pub const RETRIES: u64 = 1 << 10;
    pub const RNR_RETRIES: u64 = 1 << 11;
    pub const RQ_PSN: u64 = 1 << 12;
    pub const READS_OUT: u64 = 1 << 13;
    pub const RNR_TIMER: u64 = 1 << 15;
    pub const SQ_PSN: u64 = 1 << 16;
    pub const READS_IN: u64 = 1 << 17;
    pub const DEST_QP: u64 = 1 << 20;
}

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
    subtype: 1,
};
const MMQ: Queue = Queue {
    region: "mmq_region",
    id: "mmq_id",
    side: Side::Send,
    subtype: 2,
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

const QP: Field = handle("qp", "qp");
const PD: Field = handle("pd", "pd");
const SEND_CQ: Field = handle("send_cq", "cq");
const RECV_CQ: Field = handle("recv_cq", "cq");
const DOORBELL: Field = id("doorbell", "doorbell");

pub const COMMANDS: &[Command] = &[
    Command {
        opcode: 0x3_0006,
        name: "create_ud_qp",
        request: &[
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
        ],
        reply: &[QP, SQ.id_field(), RQ.id_field()],
        run: |nic, request, reply| match request.u32("type") {
            1 => create_qp(nic, request, reply, QpType::Gsi, &[SQ, RQ]),
            4 => create_qp(nic, request, reply, QpType::Ud, &[SQ, RQ]),
            other => Err(misuse(format!("QP type {other} is neither GSI nor UD"))),
        },
        ..RNIC
    },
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
            reserved(4),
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
        run: |nic, request, reply| {
            require(
                request.u64("flags") == RC_FLAG_NO_MMQ && request.u64(MMQ.region) == 0,
                "an MMQ or a flag is not offered",
            )?;
            create_qp(
                nic,
                request,
                reply,
                QpType::Rc,
                &[SQ, RESPONDER_SQ, READ_RQ, RQ],
            )
        },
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
        opcode: 0x3_000d,
        name: "modify_qp",
        versions: &[(3, 1)],
        request: &[
            ADAPTER,
            QP,
            plain("mask", 8),
            plain("state", 4),
            plain("path_mtu", 4),
            plain("rq_psn", 4),
            plain("sq_psn", 4),
            id("dest_qp", "rq_id"),
            plain("max_dest_rd_atomic", 4),
            plain("retry_count", 4),
            plain("rnr_retry", 4),
            plain("min_rnr_timer", 4),
            plain("rate_limit", 4),
            plain("source_ip", 16),
            plain("dest_ip", 16),
            plain("source_mac", 6),
            plain("dest_mac", 6),
            plain("source_type", 1),
            plain("dest_type", 1),
            plain("hop_limit", 1),
            plain("dscp", 1),
            plain("source_port", 2),
            plain("dest_port", 2),
            plain("flow_label", 4),
            reserved(8),
            plain("qkey", 4),
            plain("access", 4),
            plain("timeout", 1),
            plain("max_rd_atomic", 1),
            reserved(6),
        ],
        run: modify_qp,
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
        run: |nic, request, reply| create_qp(nic, request, reply, QpType::Uc, &[SQ, RQ, MMQ]),
        ..RNIC
    },
];

fn create_qp(
    nic: &mut Nic,
    request: &Message,
    reply: &mut Message,
    kind: QpType,
    queues: &[Queue],
) -> Outcome {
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
        let trailer = if kind == QpType::Rc && queue.id == SQ.id {
            ROLLBACK_TRAILER
        } else {
            0
        };
        nic.ring_size(
            request,
            queue.region,
            trailer,
            if queue.side == Side::Send {
                MAX_SQ_SIZE
            } else {
                MAX_RQ_SIZE
            },
        )
    };
    let sizes = queues
        .iter()
        .map(ring_size)
        .collect::<Outcome<Vec<u32>>>()?;
    allow(request.u32("max_send_wr") <= MAX_WRS && request.u32("max_recv_wr") <= MAX_WRS)?;
    allow(
        request.u32("max_send_sge") <= MAX_SEND_SGES
            && request.u32("max_recv_sge") <= MAX_RECV_SGES,
    )?;
    allow(nic.objects.qps.len() < MAX_QPS as usize)?;
    allow(kind != QpType::Gsi || !nic.objects.qps.contains_key(&GSI_QP))?;

    let send_id = nic.objects.new_wq_id(Side::Send);
    let number = if kind == QpType::Gsi {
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
    let handle = nic.objects.new_handle();
    nic.objects.qps.insert(
        number,
        Qp::new(
            handle,
            kind,
            pd,
            Half::new(send_id, send_cq),
            Half::new(number, recv_cq),
        ),
    );
    reply.set("qp", handle);
    Ok(())
}

fn find_qp(nic: &mut Nic, request: &Message) -> Outcome<u32> {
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

fn parse_path(nic: &mut Nic, request: &Message) -> Outcome<Path> {
    let source = typed_address(request, "source_ip", "source_type")?;
    let source_mac = reversed::<6>(request.slice("source_mac"));
    let adapter = adapter(nic, request)?;
    if !adapter.past_addresses.contains(&source) {
        return Err(misuse(format!(
            "source address {source} was never configured"
        )));
    }
    allow(adapter.addresses.contains(&source))?;
    require(
        nic.objects
            .vports
            .iter()
            .any(|vport| vport.mac == source_mac),
        "the source MAC address is no vport's",
    )?;
    require(
        request.u32("dest_port") == ROCE_PORT,
        "the destination port is not RoCE's",
    )?;
    require(request.u32("dscp") < 64, "the DSCP has more than six bits")?;
    Ok(Path {
        source,
        // The user chooses this one, and may choose the wrong family.
        dest: typed_address(request, "dest_ip", "dest_type").map_err(|_| Refusal::Denied)?,
        dest_mac: reversed(request.slice("dest_mac")),
        hop_limit: request.u32("hop_limit") as u8,
        dscp: request.u32("dscp") as u8,
    })
}

fn modify_qp(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    let number = find_qp(nic, request)?;
    let given = |bit: u64, name: &str| (request.u64("mask") & bit != 0).then(|| request.u32(name));
    let (old_state, mut attributes) = (nic.qp(number).state, nic.qp(number).attributes);

    let state = given(mask::STATE, "state")
        .map_or(Some(old_state), State::from_verbs)
        .ok_or(Refusal::Denied)?;
    allow(old_state.may_become(state))?;
    if request.u64("mask") & mask::PATH != 0 {
        attributes.path = Some(parse_path(nic, request)?);
    }
    if let Some(mtu) = given(mask::MTU, "path_mtu") {
        allow((1..=5).contains(&mtu))?;
        attributes.mtu = 128 << mtu;
    }
    for (bit, name) in [
        (mask::READS_OUT, "max_rd_atomic"),
        (mask::READS_IN, "max_dest_rd_atomic"),
    ] {
        allow(given(bit, name).is_none_or(|reads| reads <= MAX_READS))?;
    }
    for (bit, name, width, attribute) in [
        (mask::ACCESS, "access", 32, &mut attributes.access),
        (mask::QKEY, "qkey", 32, &mut attributes.qkey),
        (mask::DEST_QP, "dest_qp", 24, &mut attributes.dest_qp),
        (mask::TIMEOUT, "timeout", 5, &mut attributes.timeout),
        (mask::RETRIES, "retry_count", 3, &mut attributes.retries),
        (
            mask::RNR_RETRIES,
            "rnr_retry",
            3,
            &mut attributes.rnr_retries,
        ),
        (
            mask::RNR_TIMER,
            "min_rnr_timer",
            5,
            &mut attributes.rnr_timer,
        ),
    ] {
        if let Some(value) = given(bit, name) {
            *attribute = crate::bits::bits(value, width - 1, 0);
        }
    }

    let qp = nic.qp(number);
    allow(
        state != State::Rtr
            || qp.kind.is_datagram()
            || attributes.path.is_some() && attributes.mtu != 0,
    )?;
    qp.attributes = attributes;
    if let Some(psn) = given(mask::RQ_PSN, "rq_psn") {
        qp.expected_psn = Psn::new(psn);
    }
    if let Some(psn) = given(mask::SQ_PSN, "sq_psn") {
        qp.requester.start_at(Psn::new(psn));
    }
    nic.move_qp(number, state);
    Ok(())
}
