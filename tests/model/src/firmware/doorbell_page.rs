// SPDX-License-Identifier: GPL-2.0

//! The commands that allocate and destroy doorbell pages for user processes.

use super::message::{id, plain, Message};
use super::{
    lookup, opcode, refuse_unless, require, violation, Command, CommandError, CommandResult,
    COMMAND_DEFAULTS,
};
use crate::nic::Nic;
use crate::objects::GdmaDevice;

const GDMA_RESOURCE_DOORBELL_PAGE: u32 = 27;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct gdma_allocate_resource_range_req`, `struct gdma_allocate_resource_range_resp`.
        opcode: opcode::GDMA_ALLOCATE_RESOURCE_RANGE,
        name: "allocate_doorbell",
        request: &[
            plain("type", 4),
            plain("count", 4),
            plain("alignment", 4),
            plain("search_from", 4),
        ],
        reply: &[id("doorbell", "doorbell")],
        run: allocate_doorbell,
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_destroy_resource_range_req`.
        opcode: opcode::GDMA_DESTROY_RESOURCE_RANGE,
        name: "destroy_doorbell",
        request: &[
            plain("type", 4),
            plain("count", 4),
            id("doorbell", "doorbell"),
        ],
        run: destroy_doorbell,
        ..COMMAND_DEFAULTS
    },
];

/// Returns the doorbell page in a request, if it is the kernel's page for `device` or an allocated
/// one.
pub fn find_doorbell(nic: &Nic, request: &Message, device: GdmaDevice) -> CommandResult<u32> {
    let usable =
        |page: &u32| *page == device.doorbell_page() || nic.objects.doorbell_pages.contains(page);
    lookup(request, "doorbell", |page| Some(page as u32).filter(usable))
}

fn check_one_doorbell(request: &Message) -> CommandResult {
    require(
        request.u32("type") == GDMA_RESOURCE_DOORBELL_PAGE && request.u32("count") == 1,
        "the range is not one doorbell page",
    )
}

fn allocate_doorbell(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    check_one_doorbell(request)?;
    require(
        request.u32("alignment").is_power_of_two(),
        "the alignment is not a power of two",
    )?;
    refuse_unless(request.u32("search_from") == 0)?;
    let page = nic
        .objects
        .new_doorbell_page(request.u32("alignment"))
        .ok_or(CommandError::Refused)?;
    nic.objects.doorbell_pages.insert(page);
    reply.set("doorbell", page);
    Ok(())
}

fn destroy_doorbell(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    check_one_doorbell(request)?;
    let page = request.u32("doorbell");
    if !nic.objects.doorbell_pages.remove(&page) {
        return Err(violation(format!("doorbell page {page} is not allocated")));
    }
    let objects = &nic.objects;
    let mut doorbells = objects
        .wqs
        .values()
        .map(|wq| &wq.doorbell)
        .chain(objects.cqs.values().map(|cq| &cq.doorbell));
    if doorbells.any(|doorbell| doorbell.page == page) {
        nic.report_teardown_violation(format_args!(
            "doorbell page {page} is destroyed while in use"
        ));
    }
    Ok(())
}
