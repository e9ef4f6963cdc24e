// SPDX-License-Identifier: GPL-2.0

//! The commands for DMA regions, and the helpers by which other commands consume them.

use super::message::{handle, list, plain, reserved, Field, Message};
use super::{
    lookup, opcode, refuse_unless, require, Command, CommandResult, COMMAND_DEFAULTS,
    GDMA_STATUS_MORE_ENTRIES,
};
use crate::dma_region::{DmaRegion, MANA_PAGE_SIZE};
use crate::handles::HandleKind;
use crate::nic::Nic;

// `enum gdma_page_type`: the page size is 4 KiB shifted left by the type.
const PAGE_TYPE_4K: u32 = 0;
const PAGE_TYPE_4M: u32 = 10;
const PAGE_TYPE_1G: u32 = 18;
const PAGE_TYPE_2G: u32 = 19;

pub const REGION: Field = handle("region", "dma_region");

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct gdma_create_dma_region_req`, `struct gdma_create_dma_region_resp`.
        opcode: opcode::GDMA_CREATE_DMA_REGION,
        name: "create_dma_region",
        request: &[
            plain("length", 8),
            plain("offset", 4),
            plain("page_type", 4),
            plain("page_count", 4),
            plain("list_length", 4),
            list("pages", "address"),
        ],
        reply: &[REGION],
        run: create_dma_region,
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_dma_region_add_pages_req`.
        opcode: opcode::GDMA_DMA_REGION_ADD_PAGES,
        name: "add_pages",
        request: &[
            REGION,
            plain("list_length", 4),
            reserved(4),
            list("pages", "address"),
        ],
        run: |nic, request, reply| {
            add_pages(
                lookup(request, "region", |handle| {
                    nic.objects.dma_regions.get_mut(&handle)
                })?,
                request,
                reply,
            )
        },
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_destroy_dma_region_req`.
        opcode: opcode::GDMA_DESTROY_DMA_REGION,
        name: "destroy_dma_region",
        request: &[REGION],
        run: |nic, request, _| nic.take_region(request, "region").map(drop),
        ..COMMAND_DEFAULTS
    },
];

impl Nic {
    /// Looks up the region in field `name` of a request, and checks that it has all its pages.
    pub(super) fn find_complete_region(
        &self,
        request: &Message,
        name: &str,
    ) -> CommandResult<&DmaRegion> {
        let region = lookup(request, name, |handle| {
            self.objects.dma_regions.get(&handle)
        })?;
        require(
            region.pages.len() as u64 == region.pages_needed(),
            "the region still lacks pages",
        )?;
        Ok(region)
    }

    /// Checks that the region in field `name` can hold a ring followed by `trailer_size` bytes, and
    /// returns the size of the ring.
    pub(super) fn ring_size(
        &self,
        request: &Message,
        name: &str,
        trailer_size: u64,
        limit: u32,
    ) -> CommandResult<u32> {
        let region = self.find_complete_region(request, name)?;
        require(
            region.offset_in_page == 0,
            "a ring does not start at a page boundary",
        )?;
        let size = region.length.saturating_sub(trailer_size);
        refuse_unless(size.is_power_of_two() && (MANA_PAGE_SIZE..=limit.into()).contains(&size))?;
        Ok(size as u32)
    }

    /// Consumes the region in field `name`. Call it only when the command can no longer fail, since
    /// the driver still owns the region after a failure.
    pub(super) fn take_region(
        &mut self,
        request: &Message,
        name: &str,
    ) -> CommandResult<DmaRegion> {
        lookup(request, name, |handle| {
            self.objects.dma_regions.remove(&handle)
        })
    }
}

fn create_dma_region(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let page_type = request.u32("page_type");
    require(
        matches!(
            page_type,
            PAGE_TYPE_4K..=PAGE_TYPE_4M | PAGE_TYPE_1G | PAGE_TYPE_2G
        ),
        "the page size is not supported",
    )?;
    let mut region = DmaRegion {
        length: request.u64("length"),
        offset_in_page: request.u64("offset"),
        page_size: MANA_PAGE_SIZE << page_type,
        pages: Vec::new(),
    };
    require(region.length > 0, "the region is empty")?;
    require(
        region.offset_in_page < region.page_size,
        "the offset is not in the first page",
    )?;
    require(
        request.u64("page_count") == region.pages_needed(),
        "the page count does not fit the offset and length",
    )?;
    add_pages(&mut region, request, reply)?;

    let handle = nic.new_handle(HandleKind::DmaRegion);
    nic.objects.dma_regions.insert(handle, region);
    reply.set("region", handle);
    Ok(())
}

fn add_pages(region: &mut DmaRegion, request: &Message, reply: &mut Message) -> CommandResult {
    let pages = request.list();
    let missing = region.pages_needed() - region.pages.len() as u64;
    require(
        request.u64("list_length") == pages.len() as u64,
        "the list's length is not the message's",
    )?;
    require(
        (1..=missing).contains(&(pages.len() as u64)),
        "the list is empty or has too many pages",
    )?;
    require(
        pages.iter().all(|page| page % region.page_size == 0),
        "a page is not aligned to its size",
    )?;
    if (pages.len() as u64) < missing {
        reply.set("status", GDMA_STATUS_MORE_ENTRIES);
    }
    region.pages.extend(pages);
    Ok(())
}
