// SPDX-License-Identifier: GPL-2.0

//! Commands for what all functions share: doorbell pages, DMA regions, PDs and memory keys.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::Handle;

const DOORBELL_PAGE_RESOURCE: u32 = 27;

/// Asks for a doorbell page. The reply is its index.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct AllocateDoorbell {
    resource: u32,
    count: u32,
    alignment: u32,
    search_from: u32,
}
command!(AllocateDoorbell = 0x16 to Gdma -> u32);
creates!(AllocateDoorbell, handle_end: 4, reply_end: 4, |_, index| -> FreeDoorbell {
    FreeDoorbell::new(*index)
});

impl AllocateDoorbell {
    /// Asks for an index that is a multiple of `alignment`.
    pub const fn new(alignment: u32) -> Self {
        Self {
            resource: DOORBELL_PAGE_RESOURCE,
            count: 1,
            alignment,
            search_from: 0,
        }
    }
}

/// Gives a doorbell page back.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct FreeDoorbell {
    resource: u32,
    count: u32,
    index: u32,
}
command!(FreeDoorbell = 0x18 to Gdma -> ());
destroys!(FreeDoorbell, DoorbellPage, |it| Handle(it.index.into()));

impl FreeDoorbell {
    /// Frees page `index`.
    pub const fn new(index: u32) -> Self {
        Self {
            resource: DOORBELL_PAGE_RESOURCE,
            count: 1,
            index,
        }
    }
}

/// Starts a DMA region: a list of pages for a queue or a memory region to take over.
///
/// The addresses of the first pages follow the body. [`AddRegionPages`] brings the others.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateRegion {
    /// The length of the region in bytes.
    pub length: u64,
    /// Where it starts in its first page.
    pub offset: u32,
    /// The [`page_type`](crate::page::page_type).
    pub page_type: u32,
    /// The number of pages in the region.
    pub total_pages: u32,
    /// The number of pages in this message.
    pub pages: u32,
}
command!(CreateRegion = 0x19 to Gdma -> Handle);
creates!(CreateRegion, handle_end: 8, reply_end: 8, |_, handle| -> DestroyRegion {
    DestroyRegion(*handle)
});

/// Continues a DMA region. The addresses of the pages follow the body.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct AddRegionPages {
    region: Handle,
    pages: u32,
    reserved: u32,
}
command!(AddRegionPages = 0x1a to Gdma -> ());

impl AddRegionPages {
    /// Adds `pages` pages to `region`.
    pub const fn new(region: Handle, pages: u32) -> Self {
        Self {
            region,
            pages,
            reserved: 0,
        }
    }
}

/// Destroys a DMA region that nothing has taken over.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyRegion(pub Handle);
command!(DestroyRegion = 0x1b to Gdma -> ());
destroys!(DestroyRegion, DmaRegion, |it| it.0);

/// Creates a protection domain.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreatePd {
    flags: u32,
    reserved: u32,
}
command!(CreatePd = 0x1d to Gdma -> PdCreated);
creates!(CreatePd, handle_end: 8, reply_end: 12, |_, reply| -> DestroyPd {
    DestroyPd(reply.handle)
});

impl CreatePd {
    /// A PD for the kernel, which may have a key for all of memory.
    pub const KERNEL: Self = Self::with_flags(1 << 0);
    /// A PD for the kernel, which may have fast-registration keys too.
    pub const KERNEL_FAST_KEYS: Self = Self::with_flags(1 << 0 | 1 << 1);
    /// A PD for a process.
    pub const USER: Self = Self::with_flags(0);
    /// A PD for a process, whose number fits 16 bits.
    pub const USER_SHORT_NUMBER: Self = Self::with_flags(1 << 2);

    const fn with_flags(flags: u32) -> Self {
        Self { flags, reserved: 0 }
    }
}

/// The reply to [`CreatePd`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct PdCreated {
    /// The new PD.
    pub handle: Handle,
    /// Its number.
    pub number: u32,
    reserved: u32,
}

/// Destroys a protection domain.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyPd(pub Handle);
command!(DestroyPd = 0x1e to Gdma -> ());
destroys!(DestroyPd, Pd, |it| it.0);

/// What a memory key allows besides local reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rights {
    /// The device may write for the local side.
    pub local_write: bool,
    /// A peer may read.
    pub remote_read: bool,
    /// A peer may write.
    pub remote_write: bool,
    /// A peer may use atomic operations.
    pub remote_atomic: bool,
    /// Windows may be bound to the region.
    pub bind: bool,
}

impl Rights {
    #[inline]
    pub(crate) fn bits(self) -> u32 {
        1 | u32::from(self.local_write) << 1
            | u32::from(self.remote_read) << 2
            | u32::from(self.remote_write) << 3
            | u32::from(self.remote_atomic) << 4
            | u32::from(self.bind) << 5
    }
}

/// Creates a memory key: a memory region or a window.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateKey {
    pd: Handle,
    kind: u32,
    reserved: u32,
    backing: Handle,
    /// The meaning of these two depends on `kind`.
    first_argument: u64,
    second_argument: u32,
    reserved_too: u32,
    length: u64,
}
command!(CreateKey = 0x1f to Gdma -> KeyCreated, version: 2);
creates!(CreateKey, handle_end: 8, reply_end: 16, |_, reply| -> DestroyKey {
    DestroyKey(reply.handle)
});

impl CreateKey {
    fn of_kind(pd: Handle, kind: u32) -> Self {
        Self {
            pd,
            kind,
            ..Self::default()
        }
    }

    /// A key for all memory, by DMA address.
    pub fn all_memory(pd: Handle) -> Self {
        Self::of_kind(pd, 1)
    }

    /// A key that takes over `region`, and shows it at `address`.
    pub fn at_address(pd: Handle, region: Handle, address: u64, rights: Rights) -> Self {
        Self {
            backing: region,
            first_argument: address,
            second_argument: rights.bits(),
            ..Self::of_kind(pd, 2)
        }
    }

    /// A key for fast registrations of up to `pages` pages. It starts out unregistered.
    pub fn fast(pd: Handle, pages: u32) -> Self {
        Self {
            backing: Handle(u64::from(pages) << u32::BITS),
            ..Self::of_kind(pd, 3)
        }
    }

    /// A key that takes over `region`, and shows it at address 0.
    pub fn zero_based(pd: Handle, region: Handle, rights: Rights) -> Self {
        Self {
            backing: region,
            first_argument: rights.bits().into(),
            ..Self::of_kind(pd, 4)
        }
    }

    /// A key for `length` bytes at `offset` in the device memory `memory`.
    pub fn on_device(pd: Handle, memory: Handle, offset: u64, length: u64, rights: Rights) -> Self {
        Self {
            backing: memory,
            first_argument: offset,
            second_argument: rights.bits(),
            length,
            ..Self::of_kind(pd, 5)
        }
    }

    /// An unbound window of type 1.
    pub fn window_type_1(pd: Handle) -> Self {
        Self::of_kind(pd, 6)
    }

    /// An unbound window of type 2.
    pub fn window_type_2(pd: Handle) -> Self {
        Self::of_kind(pd, 7)
    }
}

/// The reply to [`CreateKey`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct KeyCreated {
    /// The new region or window.
    pub handle: Handle,
    /// The key for local use.
    pub local_key: u32,
    /// The key for peers.
    pub remote_key: u32,
}

/// Destroys a memory region or a window.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyKey(pub Handle);
command!(DestroyKey = 0x20 to Gdma -> ());
destroys!(DestroyKey, Mr, |it| it.0);

/// Allocates memory on the device.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct AllocateDeviceMemory {
    /// The size in bytes.
    pub length: u64,
    /// The alignment, as the verb gives it.
    pub alignment: u32,
    /// The flags, as the verb gives them.
    pub flags: u32,
}
command!(AllocateDeviceMemory = 0x60 to Gdma -> Handle);
creates!(AllocateDeviceMemory, handle_end: 8, reply_end: 8, |_, handle| -> FreeDeviceMemory {
    FreeDeviceMemory(*handle)
});

/// Frees memory on the device.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct FreeDeviceMemory(pub Handle);
command!(FreeDeviceMemory = 0x61 to Gdma -> ());
destroys!(FreeDeviceMemory, Dm, |it| it.0);
