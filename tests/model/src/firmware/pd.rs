// SPDX-License-Identifier: GPL-2.0

//! The commands for protection domains.

use std::collections::BTreeSet;

use super::message::{handle, id, plain, reserved, Field, Message};
use super::{lookup, opcode, refuse_unless, require, Command, CommandResult, COMMAND_DEFAULTS};
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::Pd;

const FIRST_SHORT_PD_ID: u32 = 0x10;
const FIRST_LONG_PD_ID: u32 = 0x1_0000;

// `enum gdma_pd_flags`. The flag for fast MRs was added after Linux 7.3.
const GDMA_PD_FLAG_ALLOW_GPA_MR: u32 = 1 << 0;
const GDMA_PD_FLAG_ALLOW_FAST_MR: u32 = 1 << 1;
const GDMA_PD_FLAG_SHORT_PDN: u32 = 1 << 2;

pub const PD: Field = handle("pd", "pd");

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct gdma_create_pd_req`, `struct gdma_create_pd_resp`.
        opcode: opcode::GDMA_CREATE_PD,
        name: "create_pd",
        request: &[plain("flags", 4), reserved(4)],
        reply: &[PD, id("pd_id", "pd_id"), reserved(4)],
        run: create_pd,
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_destroy_pd_req`.
        opcode: opcode::GDMA_DESTROY_PD,
        name: "destroy_pd",
        request: &[PD],
        run: destroy_pd,
        ..COMMAND_DEFAULTS
    },
];

fn create_pd(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let flags = request.u32("flags");
    require(
        flags & !(GDMA_PD_FLAG_ALLOW_GPA_MR | GDMA_PD_FLAG_ALLOW_FAST_MR | GDMA_PD_FLAG_SHORT_PDN)
            == 0,
        "a flag is unknown",
    )?;
    refuse_unless(nic.objects.pds.len() < nic.config.max_pd_count as usize)?;

    // Other PDs get an id that needs more than 16 bits, to expose a driver that omits the flag.
    let mut id = if flags & GDMA_PD_FLAG_SHORT_PDN != 0 {
        FIRST_SHORT_PD_ID
    } else {
        FIRST_LONG_PD_ID
    };
    let used: BTreeSet<u32> = nic.objects.pds.values().map(|pd| pd.id).collect();
    while used.contains(&id) {
        id += 1;
    }
    let handle = nic.new_handle(HandleKind::Pd);
    nic.objects.pds.insert(
        handle,
        Pd {
            id,
            allows_gpa_mrs: flags & GDMA_PD_FLAG_ALLOW_GPA_MR != 0,
            allows_fast_mrs: flags & GDMA_PD_FLAG_ALLOW_FAST_MR != 0,
        },
    );
    reply.set("pd", handle);
    reply.set("pd_id", id);
    Ok(())
}

fn destroy_pd(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    let id = lookup(request, "pd", |handle| nic.objects.pds.remove(&handle))?.id;
    let objects = &nic.objects;
    let mut pds_in_use = (objects.mr_table.mrs.values().map(|mr| mr.pd))
        .chain(objects.qps.values().map(|qp| qp.pd))
        .chain(objects.wq_objects.values().map(|object| object.pd));
    if pds_in_use.any(|pd| pd == id) {
        nic.report_teardown_violation(format_args!("PD {id} is destroyed while in use"));
    }
    Ok(())
}
