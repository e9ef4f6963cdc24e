// SPDX-License-Identifier: GPL-2.0

//! The quirks of the firmware's replies.

use super::{Quirk, JUNK};
use crate::feature;
use crate::firmware::message::{fixed_size, Message, REPLY_HEADER};
use crate::firmware::mr::MW_TYPES;
use crate::firmware::{opcode, Command, GDMA_STATUS_MORE_ENTRIES};
use crate::nic::Nic;
use crate::objects::GdmaDevice;

/// The GDMA commands that the C driver sends itself, leaving the check of their status to
/// `mana_gd_send_request`. It does the same for every RNIC command.
const UNCHECKED_STATUS: &[u32] = &[
    opcode::GDMA_ALLOCATE_RESOURCE_RANGE,
    opcode::GDMA_DESTROY_RESOURCE_RANGE,
    opcode::GDMA_CREATE_PD,
    opcode::GDMA_DESTROY_PD,
    opcode::GDMA_CREATE_MR,
    opcode::GDMA_DESTROY_MR,
    opcode::GDMA_ALLOC_DM,
    opcode::GDMA_DESTROY_DM,
];

const FIRST_RNIC_OPCODE: u32 = 0x3_0000;
/// Fills the body of a refusal. All ones would not do, since that is `INVALID_MANA_HANDLE`.
const REFUSAL_JUNK: u8 = 0x5a;

/// The fields of a successful reply that neither the C driver nor the provider uses.
fn unused_fields(command: &Command, request: &Message) -> &'static [&'static str] {
    match command.name {
        "query_adapter_caps" => &[
            "max_sq_id",
            "max_rq_id",
            "max_cq_id",
            "mw_count",
            "max_srq_count",
            "max_responder_sq_size",
            "max_responder_rq_size",
            "max_inline_data_size",
        ],
        "query_max_resources" => &["max_doorbells"],
        "create_rc_qp" if request.u64("mmq_region") == 0 => &["mmq_id"],
        "create_mr" if MW_TYPES.contains(&request.u32("type")) => &["lkey"],
        _ => &[],
    }
}

/// The first field that version 1 of a reply lacks.
fn first_newer_field(command: &Command) -> Option<&'static str> {
    match command.name {
        "query_adapter_caps" => Some("feature_flags"),
        "query_port_counters" => Some("dup_rx_requests"),
        _ => None,
    }
}

impl Nic {
    /// Applies the quirks that are on to a finished reply.
    pub fn apply_reply_quirks(
        &mut self,
        command: &Command,
        request: &Message,
        reply: &mut Message,
    ) {
        // mana.ko checks the headers of the Ethernet device's replies, and reads some fields that
        // the model treats as reserved.
        if command.devices == [GdmaDevice::Eth] {
            return;
        }
        if self.use_quirk(Quirk::ReplyReservedJunk) {
            reply.fill_reserved(JUNK as u8);
        }
        if matches!(reply.u32("status"), 0 | GDMA_STATUS_MORE_ENTRIES) {
            self.alter_success(command, request, reply);
        } else {
            self.alter_refusal(reply);
        }
        if self.use_quirk(Quirk::LongerReplies) {
            reply.bytes.extend([0; 8]);
        }
        self.alter_header(reply);
    }

    fn alter_success(&mut self, command: &Command, request: &Message, reply: &mut Message) {
        for (quirk, value) in [(Quirk::ReplyUnusedJunk, JUNK), (Quirk::ReplyUnusedZero, 0)] {
            for name in unused_fields(command, request) {
                if self.use_quirk(quirk) {
                    reply.set(name, value);
                }
            }
        }
        if command.name == "query_adapter_caps" {
            self.alter_capabilities(reply);
        }
        if (command.opcode >= FIRST_RNIC_OPCODE || UNCHECKED_STATUS.contains(&command.opcode))
            && self.use_quirk(Quirk::SuccessAsMoreEntries)
        {
            reply.set("status", GDMA_STATUS_MORE_ENTRIES);
        }
        if let Some(name) = first_newer_field(command) {
            if self.use_quirk(Quirk::OldReplyVersions) {
                reply.set("version", 1u32);
                reply.truncate_before(name);
            }
        }
        let padding = reply.trailing_reserved();
        if padding > 0 && self.use_quirk(Quirk::RepliesWithoutPadding) {
            reply.bytes.truncate(reply.bytes.len() - padding);
        }
    }

    fn alter_capabilities(&mut self, reply: &mut Message) {
        if self.use_quirk(Quirk::UnknownFeatureBits) {
            reply.set(
                "feature_flags",
                reply.u64("feature_flags") | !feature::ALL_KNOWN,
            );
        }
        if self.use_quirk(Quirk::UnderstatedLimits) {
            for (name, limit) in [
                ("max_qp_count", 1u32),
                ("max_cq_count", 1),
                ("max_mr_count", 1),
                ("max_pd_count", 1),
                ("max_requester_sq_size", 4096),
                ("max_requester_rq_size", 4096),
                ("max_send_sge_count", 1),
                ("max_recv_sge_count", 1),
            ] {
                reply.set(name, limit);
            }
        }
    }

    fn alter_refusal(&mut self, reply: &mut Message) {
        let header_size = fixed_size(REPLY_HEADER);
        if self.use_quirk(Quirk::RefusalsWithJunk) {
            reply.bytes[header_size..].fill(REFUSAL_JUNK);
        }
        if self.use_quirk(Quirk::RefusalsWithoutBody) {
            reply.bytes.truncate(header_size);
        }
    }

    fn alter_header(&mut self, reply: &mut Message) {
        let size = reply.bytes.len() as u64;
        reply.set("size", size);
        for (quirk, name, value) in [
            (Quirk::OpcodeNotEchoed, "opcode", 0),
            (Quirk::VersionNotEchoed, "version", 0),
            (Quirk::DeviceNotEchoed, "device", JUNK.into()),
            (Quirk::ActivityNotEchoed, "activity", 0),
            (Quirk::ReplySizeUnset, "size", 0),
            (Quirk::ReplySizePadded, "size", size.next_multiple_of(64)),
        ] {
            if self.use_quirk(quirk) {
                reply.set(name, value);
            }
        }
        if self.use_quirk(Quirk::OwnActivityIds) {
            reply.set("activity", self.quirk_counts.0[&Quirk::OwnActivityIds]);
        }
    }
}
