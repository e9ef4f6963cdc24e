// SPDX-License-Identifier: GPL-2.0

//! Commands for what all functions share: doorbell pages, DMA regions, PDs, MRs and DM.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::Handle;
use crate::hw::wqe::join_words;

// `enum gdma_request_type`.
const GDMA_ALLOCATE_RESOURCE_RANGE: u32 = 22;
const GDMA_DESTROY_RESOURCE_RANGE: u32 = 24;
const GDMA_CREATE_DMA_REGION: u32 = 25;
const GDMA_DMA_REGION_ADD_PAGES: u32 = 26;
const GDMA_DESTROY_DMA_REGION: u32 = 27;
const GDMA_CREATE_PD: u32 = 29;
const GDMA_DESTROY_PD: u32 = 30;
const GDMA_CREATE_MR: u32 = 31;
const GDMA_DESTROY_MR: u32 = 32;
const GDMA_ALLOC_DM: u32 = 96;
const GDMA_DESTROY_DM: u32 = 97;

const GDMA_RESOURCE_DOORBELL_PAGE: u32 = 27;

/// Allocates a doorbell page, and replies with its index (`gdma_allocate_resource_range_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct AllocateDoorbell {
    resource_type: u32,
    num_resources: u32,
    alignment: u32,
    allocated_resources: u32,
}
command!(AllocateDoorbell = GDMA_ALLOCATE_RESOURCE_RANGE to Gdma -> u32);
creates!(AllocateDoorbell, min_reply_size_for_handle: 4, min_reply_size: 4,
    |_, index| -> FreeDoorbell {
    FreeDoorbell::new(*index)
});

impl AllocateDoorbell {
    /// Asks for an index that is a multiple of `alignment`.
    pub const fn new(alignment: u32) -> Self {
        Self {
            resource_type: GDMA_RESOURCE_DOORBELL_PAGE,
            num_resources: 1,
            alignment,
            allocated_resources: 0,
        }
    }
}

/// Frees a doorbell page (`struct gdma_destroy_resource_range_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct FreeDoorbell {
    resource_type: u32,
    num_resources: u32,
    index: u32,
}
command!(FreeDoorbell = GDMA_DESTROY_RESOURCE_RANGE to Gdma -> ());
destroys!(FreeDoorbell, DoorbellPage, |it| Handle(it.index.into()));

impl FreeDoorbell {
    pub const fn new(index: u32) -> Self {
        Self {
            resource_type: GDMA_RESOURCE_DOORBELL_PAGE,
            num_resources: 1,
            index,
        }
    }
}

/// Creates a DMA region: a list of pages for a queue or an MR (`gdma_create_dma_region_req`).
///
/// The addresses of the first pages follow the body. [`DmaRegionAddPages`] sends the rest.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateDmaRegion {
    pub length: u64,
    pub offset_in_page: u32,
    pub gdma_page_type: u32,
    pub page_count: u32,
    pub page_addr_list_len: u32,
}
command!(CreateDmaRegion = GDMA_CREATE_DMA_REGION to Gdma -> Handle);
creates!(CreateDmaRegion, min_reply_size_for_handle: 8, min_reply_size: 8,
    |_, handle| -> DestroyDmaRegion {
    DestroyDmaRegion(*handle)
});

/// Adds the pages that follow the body to a DMA region (`struct gdma_dma_region_add_pages_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaRegionAddPages {
    dma_region: Handle,
    page_addr_list_len: u32,
    reserved: u32,
}
command!(DmaRegionAddPages = GDMA_DMA_REGION_ADD_PAGES to Gdma -> ());

impl DmaRegionAddPages {
    pub const fn new(dma_region: Handle, page_addr_list_len: u32) -> Self {
        Self {
            dma_region,
            page_addr_list_len,
            reserved: 0,
        }
    }
}

/// Destroys a DMA region that no queue or MR has taken over (`gdma_destroy_dma_region_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyDmaRegion(pub Handle);
command!(DestroyDmaRegion = GDMA_DESTROY_DMA_REGION to Gdma -> ());
destroys!(DestroyDmaRegion, DmaRegion, |it| it.0);

/// `struct gdma_create_pd_req`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreatePd {
    flags: u32,
    reserved: u32,
}
command!(CreatePd = GDMA_CREATE_PD to Gdma -> PdCreated);
creates!(CreatePd, min_reply_size_for_handle: 8, min_reply_size: 12, |_, reply| -> DestroyPd {
    DestroyPd(reply.handle)
});

impl CreatePd {
    // `enum gdma_pd_flags`.
    const ALLOW_GPA_MR: u32 = 0x1;
    const ALLOW_FMR_MR: u32 = 0x2;
    const SHORT_PDN: u32 = 0x4;

    /// A kernel PD, which can have an MR for all memory.
    pub const KERNEL: Self = Self::with_flags(Self::ALLOW_GPA_MR);
    /// A kernel PD that can also have MRs for fast registration.
    pub const KERNEL_FAST_REG: Self = Self::with_flags(Self::ALLOW_GPA_MR | Self::ALLOW_FMR_MR);
    pub const USER: Self = Self::with_flags(0);
    /// A user PD whose number fits in 16 bits.
    pub const USER_SHORT_PDN: Self = Self::with_flags(Self::SHORT_PDN);

    const fn with_flags(flags: u32) -> Self {
        Self { flags, reserved: 0 }
    }
}

/// `struct gdma_create_pd_resp`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct PdCreated {
    pub handle: Handle,
    pub pd_id: u32,
    reserved: u32,
}

/// `struct gdma_destroy_pd_req`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyPd(pub Handle);
command!(DestroyPd = GDMA_DESTROY_PD to Gdma -> ());
destroys!(DestroyPd, Pd, |it| it.0);

/// The access rights of an MR (`enum gdma_mr_access_flags`). Local reads are always allowed.
#[derive(Clone, Copy, Debug, Default)]
pub struct MrAccess {
    pub local_write: bool,
    pub remote_read: bool,
    pub remote_write: bool,
    pub remote_atomic: bool,
    pub bind_mw: bool,
}

impl MrAccess {
    const LOCAL_READ: u32 = 1;
    const LOCAL_WRITE_SHIFT: u32 = 1;
    const REMOTE_READ_SHIFT: u32 = 2;
    const REMOTE_WRITE_SHIFT: u32 = 3;
    const REMOTE_ATOMIC_SHIFT: u32 = 4;
    const BIND_MW_SHIFT: u32 = 5;

    #[inline(always)]
    pub(crate) fn bits(self) -> u32 {
        Self::LOCAL_READ
            | u32::from(self.local_write) << Self::LOCAL_WRITE_SHIFT
            | u32::from(self.remote_read) << Self::REMOTE_READ_SHIFT
            | u32::from(self.remote_write) << Self::REMOTE_WRITE_SHIFT
            | u32::from(self.remote_atomic) << Self::REMOTE_ATOMIC_SHIFT
            | u32::from(self.bind_mw) << Self::BIND_MW_SHIFT
    }
}

// `enum gdma_mr_type`.
const MR_TYPE_GPA: u32 = 1;
const MR_TYPE_GVA: u32 = 2;
const MR_TYPE_FMR: u32 = 3;
const MR_TYPE_ZBVA: u32 = 4;
const MR_TYPE_DM: u32 = 5;
const MR_TYPE_MW1: u32 = 6;
const MR_TYPE_MW2: u32 = 7;

/// Creates an MR or an MW (`struct gdma_create_mr_request`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateMr {
    pd_handle: Handle,
    mr_type: u32,
    reserved: u32,
    /// A union, whose layout depends on `mr_type`.
    params: [u64; 4],
}
command!(CreateMr = GDMA_CREATE_MR to Gdma -> MrCreated, version: 2);
creates!(CreateMr, min_reply_size_for_handle: 8, min_reply_size: 16, |_, reply| -> DestroyMr {
    DestroyMr(reply.handle)
});

impl CreateMr {
    fn new(pd_handle: Handle, mr_type: u32, params: [u64; 4]) -> Self {
        Self {
            pd_handle,
            mr_type,
            reserved: 0,
            params,
        }
    }

    /// An MR for all memory, by DMA address.
    pub fn dma(pd: Handle) -> Self {
        Self::new(pd, MR_TYPE_GPA, [0; 4])
    }

    /// An MR that takes over `dma_region`, and starts at `iova`.
    pub fn at_iova(pd: Handle, dma_region: Handle, iova: u64, access: MrAccess) -> Self {
        let access = access.bits().into();
        Self::new(pd, MR_TYPE_GVA, [dma_region.0, iova, access, 0])
    }

    /// An MR for fast registrations of up to `max_pages` pages. It starts out unregistered.
    pub fn fast_reg(pd: Handle, max_pages: u32) -> Self {
        Self::new(pd, MR_TYPE_FMR, [join_words(0, max_pages), 0, 0, 0])
    }

    /// An MR that takes over `dma_region`, and starts at address 0.
    pub fn zero_based(pd: Handle, dma_region: Handle, access: MrAccess) -> Self {
        Self::new(pd, MR_TYPE_ZBVA, [dma_region.0, access.bits().into(), 0, 0])
    }

    /// An MR for `length` bytes at `offset` in the device memory `dm`.
    pub fn on_dm(pd: Handle, dm: Handle, offset: u64, length: u64, access: MrAccess) -> Self {
        Self::new(pd, MR_TYPE_DM, [dm.0, offset, access.bits().into(), length])
    }

    pub fn mw_type_1(pd: Handle) -> Self {
        Self::new(pd, MR_TYPE_MW1, [0; 4])
    }

    pub fn mw_type_2(pd: Handle) -> Self {
        Self::new(pd, MR_TYPE_MW2, [0; 4])
    }
}

/// `struct gdma_create_mr_response`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct MrCreated {
    pub handle: Handle,
    pub lkey: u32,
    pub rkey: u32,
}

/// Destroys an MR or an MW (`struct gdma_destroy_mr_request`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyMr(pub Handle);
command!(DestroyMr = GDMA_DESTROY_MR to Gdma -> ());
destroys!(DestroyMr, Mr, |it| it.0);

/// Allocates device memory (`struct gdma_alloc_dm_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct AllocDm {
    pub length: u64,
    pub alignment: u32,
    pub flags: u32,
}
command!(AllocDm = GDMA_ALLOC_DM to Gdma -> Handle);
creates!(AllocDm, min_reply_size_for_handle: 8, min_reply_size: 8, |_, handle| -> DestroyDm {
    DestroyDm(*handle)
});

/// Frees device memory (`struct gdma_destroy_dm_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyDm(pub Handle);
command!(DestroyDm = GDMA_DESTROY_DM to Gdma -> ());
destroys!(DestroyDm, Dm, |it| it.0);
