// SPDX-License-Identifier: GPL-2.0

//! Commands about memory: DMA regions, protection domains, memory regions and windows, device
//! memory.

use super::message::{handle, id, list, plain, reserved, Field, Message};
use super::{allow, require, resolve, Command, Outcome, Refusal, BASE, STATUS_MORE_ENTRIES};
use crate::config::FEATURE_EXTENDED_WQES;
use crate::dma::{Region, PAGE_SIZE};
use crate::handles::HandleKind;
use crate::keys::{Backing, Mr, FIRST_TAG, LOCAL_READ, MAX_FAST_PAGES, REMOTE_KEY};
use crate::nic::Nic;
use crate::objects::Pd;

pub const MAX_MRS: u32 = 65536;
pub const MAX_PDS: u32 = 4096;
const DEVICE_MEMORY_SIZE: u64 = 1 << 20;

const PD_ALLOW_BUS_ADDRESSES: u32 = 1 << 0;
const PD_ALLOW_FAST_MRS: u32 = 1 << 1;
const PD_SHORT_ID: u32 = 1 << 2;
const ALL_RIGHTS: u32 = 0x3f;

const PD: Field = handle("pd", "pd");
const MR_TYPE: Field = plain("type", 4);
const REGION: Field = handle("region", "dma_region");
const RIGHTS: Field = plain("rights", 4);

/// The word of the request that has the type, on which the layout of the rest depends.
const MR_TYPE_WORD: usize = 12;
const CREATE_MR: Command = Command {
    opcode: 0x1f,
    name: "create_mr",
    versions: &[(2, 1)],
    reply: &[handle("mr", "mr"), id("lkey", "key"), id("rkey", "key")],
    ..BASE
};

pub const COMMANDS: &[Command] = &[
    Command {
        opcode: 0x19,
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
        run: create_region,
        ..BASE
    },
    Command {
        opcode: 0x1a,
        name: "add_pages",
        request: &[
            REGION,
            plain("list_length", 4),
            reserved(4),
            list("pages", "address"),
        ],
        run: |nic, request, reply| {
            add_pages(
                resolve(request, "region", |handle| {
                    nic.objects.regions.get_mut(&handle)
                })?,
                request,
                reply,
            )
        },
        ..BASE
    },
    Command {
        opcode: 0x1b,
        name: "destroy_dma_region",
        request: &[REGION],
        run: |nic, request, _| nic.take_region(request, "region").map(drop),
        ..BASE
    },
    Command {
        opcode: 0x1d,
        name: "create_pd",
        request: &[plain("flags", 4), reserved(4)],
        reply: &[PD, id("pd_id", "pd_id"), reserved(4)],
        run: create_pd,
        ..BASE
    },
    Command {
        opcode: 0x1e,
        name: "destroy_pd",
        request: &[PD],
        run: destroy_pd,
        ..BASE
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[1])),
        request: &[PD, MR_TYPE, reserved(36)],
        run: create_bus_mr,
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[2])),
        request: &[
            PD,
            MR_TYPE,
            reserved(4),
            REGION,
            handle("start", "virtual_address"),
            RIGHTS,
            reserved(12),
        ],
        run: |nic, request, reply| create_paged_mr(nic, request, reply, Some(request.u64("start"))),
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[3])),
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
        selector: Some((MR_TYPE_WORD, &[4])),
        request: &[PD, MR_TYPE, reserved(4), REGION, RIGHTS, reserved(20)],
        run: |nic, request, reply| create_paged_mr(nic, request, reply, None),
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[5])),
        request: &[
            PD,
            MR_TYPE,
            reserved(4),
            handle("dm", "dm"),
            plain("offset", 8),
            RIGHTS,
            reserved(4),
            plain("length", 8),
        ],
        run: create_device_mr,
        ..CREATE_MR
    },
    Command {
        selector: Some((MR_TYPE_WORD, &[6, 7])),
        request: &[PD, MR_TYPE, reserved(36)],
        run: |nic, request, reply| {
            let pd = pd_for_mr(nic, request)?.id;
            add_mr(nic, reply, Mr::empty(pd, Backing::Window));
            Ok(())
        },
        ..CREATE_MR
    },
    Command {
        opcode: 0x20,
        name: "destroy_mr",
        request: &[handle("mr", "mr")],
        run: |nic, request, _| {
            let key = resolve(request, "mr", |handle| {
                nic.objects.mr_handles.remove(&handle)
            })?;
            nic.objects.keys.mrs.remove(&key);
            Ok(())
        },
        ..BASE
    },
    Command {
        opcode: 0x60,
        name: "create_dm",
        request: &[plain("length", 8), plain("alignment", 4), plain("flags", 4)],
        reply: &[handle("dm", "dm")],
        run: create_dm,
        ..BASE
    },
    Command {
        opcode: 0x61,
        name: "destroy_dm",
        request: &[handle("dm", "dm")],
        run: destroy_dm,
        ..BASE
    },
];

impl Nic {
    pub(super) fn complete_region(&self, request: &Message, name: &str) -> Outcome<&Region> {
        let region = resolve(request, name, |handle| self.objects.regions.get(&handle))?;
        require(
            region.pages.len() as u64 == region.pages_needed(),
            "the region still lacks pages",
        )?;
        Ok(region)
    }

    /// The size of the ring that fills the named region but for `trailer` bytes.
    pub(super) fn ring_size(
        &self,
        request: &Message,
        name: &str,
        trailer: u64,
        limit: u32,
    ) -> Outcome<u32> {
        let region = self.complete_region(request, name)?;
        require(
            region.offset == 0,
            "a ring does not start at a page boundary",
        )?;
        let size = region.length.saturating_sub(trailer);
        allow(size.is_power_of_two() && (PAGE_SIZE..=limit.into()).contains(&size))?;
        Ok(size as u32)
    }

    /// Consumes the named region. A command does this only once nothing else can fail.
    pub(super) fn take_region(&mut self, request: &Message, name: &str) -> Outcome<Region> {
        resolve(request, name, |handle| self.objects.regions.remove(&handle))
    }
}

fn create_region(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    // 4 KiB to 4 MiB, 1 GiB and 2 GiB.
    let page_type = request.u32("page_type");
    require(
        matches!(page_type, 0..=10 | 18 | 19),
        "the page size is not supported",
    )?;
    let mut region = Region {
        length: request.u64("length"),
        offset: request.u64("offset"),
        page_size: PAGE_SIZE << page_type,
        pages: Vec::new(),
    };
    require(region.length > 0, "the region is empty")?;
    require(
        region.offset < region.page_size,
        "the offset is not in the first page",
    )?;
    require(
        request.u64("page_count") == region.pages_needed(),
        "the page count does not fit the offset and length",
    )?;
    add_pages(&mut region, request, reply)?;

    let handle = nic.new_handle(HandleKind::DmaRegion);
    nic.objects.regions.insert(handle, region);
    reply.set("region", handle);
    Ok(())
}

fn add_pages(region: &mut Region, request: &Message, reply: &mut Message) -> Outcome {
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
        reply.set("status", STATUS_MORE_ENTRIES);
    }
    region.pages.extend(pages);
    Ok(())
}

fn create_pd(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let flags = request.u32("flags");
    require(
        flags & !(PD_ALLOW_BUS_ADDRESSES | PD_ALLOW_FAST_MRS | PD_SHORT_ID) == 0,
        "a flag is unknown",
    )?;
    allow(nic.objects.pds.len() < MAX_PDS as usize)?;

    // Only those who ask get an id that fits in 16 bits.
    let mut id = if flags & PD_SHORT_ID != 0 {
        0x10
    } else {
        0x1_0000
    };
    let used: std::collections::BTreeSet<u32> = nic.objects.pds.values().map(|pd| pd.id).collect();
    while used.contains(&id) {
        id += 1;
    }
    let handle = nic.new_handle(HandleKind::Pd);
    nic.objects.pds.insert(
        handle,
        Pd {
            id,
            allows_bus_addresses: flags & PD_ALLOW_BUS_ADDRESSES != 0,
            allows_fast_mrs: flags & PD_ALLOW_FAST_MRS != 0,
        },
    );
    reply.set("pd", handle);
    reply.set("pd_id", id);
    Ok(())
}

fn destroy_pd(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    let id = resolve(request, "pd", |handle| nic.objects.pds.remove(&handle))?.id;
    let objects = &nic.objects;
    let mut users = (objects.keys.mrs.values().map(|mr| mr.pd))
        .chain(objects.qps.values().map(|qp| qp.pd))
        .chain(objects.wq_objects.values().map(|object| object.pd));
    if users.any(|pd| pd == id) {
        nic.report_leftover(format_args!("PD {id} is destroyed while in use"));
    }
    Ok(())
}

/// The PD of a new MR, if there is room for one.
fn pd_for_mr<'a>(nic: &'a Nic, request: &Message) -> Outcome<&'a Pd> {
    let pd = resolve(request, "pd", |handle| nic.objects.pds.get(&handle))?;
    allow(nic.objects.mr_handles.len() < MAX_MRS as usize)?;
    Ok(pd)
}

fn rights(request: &Message) -> Outcome<u32> {
    let rights = request.u32("rights");
    require(
        rights & !ALL_RIGHTS == 0 && rights & LOCAL_READ != 0,
        "the rights are unknown or lack local read",
    )?;
    Ok(rights)
}

fn add_mr(nic: &mut Nic, reply: &mut Message, mr: Mr) {
    let handle = nic.new_handle(HandleKind::Mr);
    let mut keys = (nic.objects.new_serial()..).map(|index| index << 8 & !REMOTE_KEY | FIRST_TAG);
    let key = keys
        .find(|key| !nic.objects.keys.mrs.contains_key(key))
        .expect("there are more keys than MRs");
    nic.objects.keys.mrs.insert(key, mr);
    nic.objects.mr_handles.insert(handle, key);
    reply.set("mr", handle);
    reply.set("lkey", key);
    reply.set("rkey", key | REMOTE_KEY);
}

fn create_bus_mr(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let pd = pd_for_mr(nic, request)?;
    require(
        pd.allows_bus_addresses,
        "the PD does not allow bus addresses",
    )?;
    add_mr(nic, reply, Mr::bus(pd.id));
    Ok(())
}

fn create_fast_mr(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let (pd, pages) = (pd_for_mr(nic, request)?, request.u32("reserved_pages"));
    require(
        nic.config.offers(FEATURE_EXTENDED_WQES),
        "fast MRs are not offered",
    )?;
    require(pd.allows_fast_mrs, "the PD does not allow fast MRs")?;
    require(pages <= MAX_FAST_PAGES, "no REG_MR can have so many pages")?;
    add_mr(nic, reply, Mr::fast(pd.id, pages));
    Ok(())
}

/// Without a `start`, the MR is zero-based.
fn create_paged_mr(
    nic: &mut Nic,
    request: &Message,
    reply: &mut Message,
    start: Option<u64>,
) -> Outcome {
    let (pd, rights) = (pd_for_mr(nic, request)?.id, rights(request)?);
    let region = nic.complete_region(request, "region")?;
    let aligned = start.is_none_or(|start| start % region.page_size == region.offset);
    require(
        aligned,
        "the start address and the region have different offsets in a page",
    )?;
    let region = nic.take_region(request, "region")?;
    add_mr(
        nic,
        reply,
        Mr {
            pd,
            rights,
            start: start.unwrap_or(0),
            length: region.length,
            backing: Backing::Pages(region),
            fast: None,
        },
    );
    Ok(())
}

fn create_device_mr(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let (pd, rights) = (pd_for_mr(nic, request)?.id, rights(request)?);
    let size = resolve(request, "dm", |handle| {
        nic.objects.keys.device_memory.get(&handle)
    })?
    .len() as u64;
    let (dm, offset, length) = (
        request.u64("dm"),
        request.u64("offset"),
        request.u64("length"),
    );
    allow(length > 0 && offset.saturating_add(length) <= size)?;
    add_mr(
        nic,
        reply,
        Mr {
            pd,
            rights,
            start: 0,
            length,
            backing: Backing::Device { dm, offset },
            fast: None,
        },
    );
    Ok(())
}

fn create_dm(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let used: usize = nic.objects.keys.device_memory.values().map(Vec::len).sum();
    let length = request.u64("length");
    if !(1..=DEVICE_MEMORY_SIZE - used as u64).contains(&length) {
        return Err(Refusal::Denied);
    }
    let handle = nic.new_handle(HandleKind::Dm);
    nic.objects
        .keys
        .device_memory
        .insert(handle, vec![0; length as usize]);
    reply.set("dm", handle);
    Ok(())
}

fn destroy_dm(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    resolve(request, "dm", |handle| {
        nic.objects.keys.device_memory.remove(&handle)
    })?;
    let uses_it =
        |mr: &Mr| matches!(mr.backing, Backing::Device { dm, .. } if dm == request.u64("dm"));
    if nic.objects.keys.mrs.values().any(uses_it) {
        nic.report_leftover("device memory is destroyed while in use");
    }
    Ok(())
}
