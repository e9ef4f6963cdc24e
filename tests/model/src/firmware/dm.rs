// SPDX-License-Identifier: GPL-2.0

//! The commands for device memory.

use super::message::{handle, plain, Message};
use super::{lookup, opcode, Command, CommandError, CommandResult, COMMAND_DEFAULTS};
use crate::handles::HandleKind;
use crate::mr::{Backing, Mr};
use crate::nic::Nic;

const DEVICE_MEMORY_SIZE: u64 = 1 << 20;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct gdma_alloc_dm_req`, `struct gdma_alloc_dm_resp`.
        opcode: opcode::GDMA_ALLOC_DM,
        name: "create_dm",
        request: &[plain("length", 8), plain("alignment", 4), plain("flags", 4)],
        reply: &[handle("dm", "dm")],
        run: create_dm,
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_destroy_dm_req`.
        opcode: opcode::GDMA_DESTROY_DM,
        name: "destroy_dm",
        request: &[handle("dm", "dm")],
        run: destroy_dm,
        ..COMMAND_DEFAULTS
    },
];

fn create_dm(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let used: usize = nic
        .objects
        .mr_table
        .device_memory
        .values()
        .map(Vec::len)
        .sum();
    let length = request.u64("length");
    if !(1..=DEVICE_MEMORY_SIZE - used as u64).contains(&length) {
        return Err(CommandError::Refused);
    }
    let handle = nic.new_handle(HandleKind::Dm);
    nic.objects
        .mr_table
        .device_memory
        .insert(handle, vec![0; length as usize]);
    reply.set("dm", handle);
    Ok(())
}

fn destroy_dm(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    lookup(request, "dm", |handle| {
        nic.objects.mr_table.device_memory.remove(&handle)
    })?;
    let is_in_this_dm =
        |mr: &Mr| matches!(mr.backing, Backing::Dm { dm, .. } if dm == request.u64("dm"));
    if nic.objects.mr_table.mrs.values().any(is_in_this_dm) {
        nic.report_teardown_violation("device memory is destroyed while in use");
    }
    Ok(())
}
