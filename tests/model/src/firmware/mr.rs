// SPDX-License-Identifier: GPL-2.0

//! The commands for memory regions and memory windows.

use super::dma_region::REGION;
use super::message::{handle, id, plain, reserved, Field, Message};
use super::pd::PD;
use super::{lookup, opcode, refuse_unless, require, Command, CommandResult, COMMAND_DEFAULTS};
use crate::feature;
use crate::handles::HandleKind;
use crate::mr::fast::MAX_FAST_REG_PAGES;
use crate::mr::{access, Backing, Mr, INITIAL_KEY_TAG, KEY_INDEX_SHIFT, RKEY_BIT};
use crate::nic::Nic;
use crate::objects::Pd;

// `enum gdma_mr_type`. The type for fast MRs was added after Linux 7.3.
const GDMA_MR_TYPE_GPA: u32 = 1;
const GDMA_MR_TYPE_GVA: u32 = 2;
const GDMA_MR_TYPE_FAST: u32 = 3;
const GDMA_MR_TYPE_ZBVA: u32 = 4;
const GDMA_MR_TYPE_DM: u32 = 5;
const GDMA_MR_TYPE_MW1: u32 = 6;
const GDMA_MR_TYPE_MW2: u32 = 7;
pub const MW_TYPES: &[u32] = &[GDMA_MR_TYPE_MW1, GDMA_MR_TYPE_MW2];

const MR_TYPE: Field = plain("type", 4);
const ACCESS_FLAGS: Field = plain("rights", 4);

/// The word index of `mr_type` in the request. The type selects the layout of the later fields.
const MR_TYPE_WORD: usize = 12;

const CREATE_MR: Command = Command {
    // `struct gdma_create_mr_request`, `struct gdma_create_mr_response`.
    opcode: opcode::GDMA_CREATE_MR,
    name: "create_mr",
    versions: &[(2, 1)],
    reply: &[handle("mr", "mr"), id("lkey", "key"), id("rkey", "key")],
    ..COMMAND_DEFAULTS
};

pub const COMMANDS: &[Command] = &[
    Command {
        selector: Some((MR_TYPE_WORD, &[GDMA_MR_TYPE_GPA])),
        request: &[PD, MR_TYPE, reserved(36)],
        run: create_gpa_mr,
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[GDMA_MR_TYPE_GVA])),
        request: &[
            PD,
            MR_TYPE,
            reserved(4),
            REGION,
            handle("start", "virtual_address"),
            ACCESS_FLAGS,
            reserved(12),
        ],
        run: |nic, request, reply| create_user_mr(nic, request, reply, Some(request.u64("start"))),
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[GDMA_MR_TYPE_FAST])),
        request: &[
            PD,
            MR_TYPE,
            reserved(8),
            plain("reserved_pages", 4),
            reserved(24),
        ],
        run: create_fast_mr,
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[GDMA_MR_TYPE_ZBVA])),
        request: &[PD, MR_TYPE, reserved(4), REGION, ACCESS_FLAGS, reserved(20)],
        run: |nic, request, reply| create_user_mr(nic, request, reply, None),
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[GDMA_MR_TYPE_DM])),
        request: &[
            PD,
            MR_TYPE,
            reserved(4),
            handle("dm", "dm"),
            plain("offset", 8),
            ACCESS_FLAGS,
            reserved(4),
            plain("length", 8),
        ],
        run: create_dm_mr,
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, MW_TYPES)),
        request: &[PD, MR_TYPE, reserved(36)],
        run: |nic, request, reply| {
            let pd = pd_for_mr(nic, request)?.id;
            let is_type_2 = request.u32("type") == GDMA_MR_TYPE_MW2;
            add_mr(nic, reply, Mr::empty(pd, Backing::Window { is_type_2 }));
            Ok(())
        },
        ..CREATE_MR
    },
    Command {
        // `struct gdma_destroy_mr_request`.
        opcode: opcode::GDMA_DESTROY_MR,
        name: "destroy_mr",
        request: &[handle("mr", "mr")],
        run: |nic, request, _| {
            let lkey = lookup(request, "mr", |handle| {
                nic.objects.mr_handles.remove(&handle)
            })?;
            nic.objects.mr_table.mrs.remove(&lkey);
            Ok(())
        },
        ..COMMAND_DEFAULTS
    },
];

/// Looks up the PD for a new MR, and checks the limit on the number of MRs.
fn pd_for_mr<'a>(nic: &'a Nic, request: &Message) -> CommandResult<&'a Pd> {
    let pd = lookup(request, "pd", |handle| nic.objects.pds.get(&handle))?;
    refuse_unless(nic.objects.mr_handles.len() < nic.config.max_mr_count as usize)?;
    Ok(pd)
}

fn parse_access_flags(request: &Message) -> CommandResult<u32> {
    let access_flags = request.u32("rights");
    require(
        access_flags & !access::ALL == 0 && access_flags & access::LOCAL_READ != 0,
        "the rights are unknown or lack local read",
    )?;
    Ok(access_flags)
}

/// Gives `mr` a handle and keys, and puts them in the reply.
fn add_mr(nic: &mut Nic, reply: &mut Message, mr: Mr) {
    let handle = nic.new_handle(HandleKind::Mr);
    let mut lkeys = (nic.objects.new_serial()..)
        .map(|index| index << KEY_INDEX_SHIFT & !RKEY_BIT | INITIAL_KEY_TAG);
    let lkey = lkeys
        .find(|lkey| !nic.objects.mr_table.mrs.contains_key(lkey))
        .expect("there are more keys than MRs");
    nic.objects.mr_table.mrs.insert(lkey, mr);
    nic.objects.mr_handles.insert(handle, lkey);
    reply.set("mr", handle);
    reply.set("lkey", lkey);
    reply.set("rkey", lkey | RKEY_BIT);
}

fn create_gpa_mr(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let pd = pd_for_mr(nic, request)?;
    require(pd.allows_gpa_mrs, "the PD does not allow bus addresses")?;
    add_mr(nic, reply, Mr::gpa(pd.id));
    Ok(())
}

fn create_fast_mr(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let (pd, pages) = (pd_for_mr(nic, request)?, request.u32("reserved_pages"));
    require(
        nic.config.offers(feature::EXTENDED_WQES),
        "fast MRs are not offered",
    )?;
    require(pd.allows_fast_mrs, "the PD does not allow fast MRs")?;
    require(
        pages <= MAX_FAST_REG_PAGES,
        "no REG_MR can have so many pages",
    )?;
    add_mr(nic, reply, Mr::fast(pd.id, pages));
    Ok(())
}

/// Creates an MR over a DMA region. Without an `iova`, the MR is zero-based.
fn create_user_mr(
    nic: &mut Nic,
    request: &Message,
    reply: &mut Message,
    iova: Option<u64>,
) -> CommandResult {
    let (pd, access_flags) = (pd_for_mr(nic, request)?.id, parse_access_flags(request)?);
    let region = nic.find_complete_region(request, "region")?;
    let aligned = iova.is_none_or(|iova| iova % region.page_size == region.offset_in_page);
    require(
        aligned,
        "the start address and the region have different offsets in a page",
    )?;
    let region = nic.take_region(request, "region")?;
    add_mr(
        nic,
        reply,
        Mr::with_pages(pd, access_flags, iova.unwrap_or(0), region),
    );
    Ok(())
}

fn create_dm_mr(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let (pd, access_flags) = (pd_for_mr(nic, request)?.id, parse_access_flags(request)?);
    let size = lookup(request, "dm", |handle| {
        nic.objects.mr_table.device_memory.get(&handle)
    })?
    .len() as u64;
    let (dm, offset, length) = (
        request.u64("dm"),
        request.u64("offset"),
        request.u64("length"),
    );
    refuse_unless(length > 0 && offset.saturating_add(length) <= size)?;
    add_mr(
        nic,
        reply,
        Mr {
            access_flags,
            length,
            ..Mr::empty(pd, Backing::Dm { dm, offset })
        },
    );
    Ok(())
}
