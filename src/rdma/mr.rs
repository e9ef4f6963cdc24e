// SPDX-License-Identifier: GPL-2.0

//! Memory regions, memory windows and memory on the device.

use core::ptr::null_mut;

use kernel::{error::from_result, prelude::*};

use super::{
    device::provider,
    object::{pointer_from_result, Object},
    pd::PdObject,
    udata,
    umem::UserMemory,
    Provider,
};
use crate::bindings;

/// A memory region or window: something that a key stands for.
pub(crate) trait Mr<P: Provider>: Sized + Send + Sync {
    /// Creates a key in `pd`.
    fn create(provider: &P, pd: &P::Pd, subject: Subject<'_, P>) -> Result<(Self, Keys)>;

    /// Empties the page list of a [fast](Subject::Fast) region, which is to get pages of
    /// `page_size` bytes. Runs in any context.
    fn clear_pages(&self, page_size: u64) -> Result;

    /// Appends the page at the DMA address `address` to that list. Runs in any context.
    fn add_page(&self, address: u64) -> Result;
}

/// What a key is for.
pub(crate) enum Subject<'a, P: Provider> {
    /// All memory, by DMA address, for the kernel.
    AllMemory(Access),
    /// Memory of a process, to be seen at `address`.
    User {
        memory: UserMemory<'a>,
        address: u64,
        access: Access,
    },
    /// A part of some memory on the device.
    Device {
        memory: &'a P::Dm,
        offset: u64,
        length: u64,
        access: Access,
    },
    /// Whatever the kernel registers later with a work request, of at most this many pages.
    Fast(u32),
    /// A window that is bound by a verb.
    WindowType1,
    /// A window that is bound by a work request.
    WindowType2,
}

/// The keys of a region. A window has only the remote one.
pub(crate) struct Keys {
    /// The key for SGEs.
    pub(crate) local: u32,
    /// The key for peers.
    pub(crate) remote: u32,
}

/// A set of access flags. Those that a provider may ignore are left out.
#[derive(Clone, Copy)]
pub(crate) struct Access(u32);

impl Access {
    pub(crate) const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    pub(crate) const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    pub(crate) const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    pub(crate) const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    pub(crate) const BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    pub(crate) const ZERO_BASED: Self = Self(bindings::IB_ZERO_BASED);

    #[inline]
    pub(super) fn from_raw(flags: u32) -> Self {
        Self(flags & !bindings::IB_ACCESS_OPTIONAL)
    }

    /// Whether `flag` is set.
    #[inline]
    pub(crate) fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// Whether no flag is set but those in `allowed`.
    #[inline]
    pub(crate) fn is_within(self, allowed: &[Self]) -> bool {
        allowed.iter().fold(self.0, |rest, flag| rest & !flag.0) == 0
    }
}

/// Memory on the device.
pub(crate) trait Dm<P>: Sized + Send + Sync {
    /// Allocates `length` bytes. The other arguments are as user space gives them.
    fn allocate(provider: &P, length: u64, alignment: u32, flags: u32) -> Result<Self>;
}

pub(super) type MrObject<P> = Object<bindings::ib_mr, <P as Provider>::Mr>;
type MwObject<P> = Object<bindings::ib_mw, <P as Provider>::Mr>;
type DmObject<P> = Object<bindings::ib_dm, <P as Provider>::Dm>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops, device_memory: bool) {
    ops.get_dma_mr = Some(get_dma_mr::<P>);
    ops.reg_user_mr = Some(reg_user_mr::<P>);
    ops.reg_user_mr_dmabuf = Some(reg_user_mr_dmabuf::<P>);
    ops.dereg_mr = Some(MrObject::<P>::free);
    ops.size_ib_mw = MwObject::<P>::SIZE;
    ops.alloc_mw = Some(alloc_mw::<P>);
    ops.dealloc_mw = Some(dealloc_mw::<P>);
    if device_memory {
        ops.alloc_dm = Some(alloc_dm::<P>);
        ops.dealloc_dm = Some(dealloc_dm::<P>);
        ops.reg_dm_mr = Some(reg_dm_mr::<P>);
    }
}

/// # Safety
///
/// `pd` must be a live PD of a device of `P`.
unsafe fn create_key<P: Provider>(
    pd: *mut bindings::ib_pd,
    subject: Subject<'_, P>,
) -> Result<(P::Mr, Keys)> {
    // SAFETY: The caller vouches for the PD, which keeps its device registered.
    let (provider, pd) = unsafe { (provider::<P>((*pd).device), PdObject::<P>::data(pd)) };
    P::Mr::create(provider, pd, subject)
}

/// # Safety
///
/// `pd` must be a live PD of a device of `P`.
pub(super) unsafe fn create_region<P: Provider>(
    pd: *mut bindings::ib_pd,
    subject: Subject<'_, P>,
) -> Result<*mut bindings::ib_mr> {
    // SAFETY: The caller vouches for the PD.
    let (data, keys) = unsafe { create_key(pd, subject) }?;
    let mr = MrObject::<P>::allocate(data)?;
    // SAFETY: The object is new, and nothing else has it.
    unsafe { ((*mr).lkey, (*mr).rkey) = (keys.local, keys.remote) };
    Ok(mr)
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn get_dma_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    flags: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live PD.
    pointer_from_result(|| unsafe {
        create_region::<P>(pd, Subject::AllMemory(Access::from_raw(flags as u32)))
    })
}

/// Registers `(start, length)` of the caller's address space, or of the dma-buf `dma_buf`.
///
/// # Safety
///
/// `pd` must be a live PD of a device of `P`, in a verb that the memory's owner runs.
unsafe fn register<P: Provider>(
    pd: *mut bindings::ib_pd,
    dma_buf: Option<c_int>,
    (start, length): (u64, u64),
    address: u64,
    flags: c_int,
    steering: *mut bindings::ib_dmah,
) -> Result<*mut bindings::ib_mr> {
    if !steering.is_null() {
        return Err(EOPNOTSUPP);
    }
    let access = Access::from_raw(flags as u32);
    // SAFETY: The caller vouches for the PD and for the current task.
    unsafe {
        let memory = UserMemory::new((*pd).device, dma_buf, start, length, access.0 as c_int);
        create_region::<P>(
            pd,
            Subject::User {
                memory,
                address,
                access,
            },
        )
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn reg_user_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    address: u64,
    flags: c_int,
    steering: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live PD and valid or no udata, in the task of the memory's owner.
    pointer_from_result(|| unsafe {
        udata::expect_none(udata)?;
        register::<P>(pd, None, (start, length), address, flags, steering)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn reg_user_mr_dmabuf<P: Provider>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    length: u64,
    address: u64,
    fd: c_int,
    flags: c_int,
    steering: *mut bindings::ib_dmah,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live PD, in the task that holds the file descriptor.
    pointer_from_result(|| unsafe {
        register::<P>(pd, Some(fd), (offset, length), address, flags, steering)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn reg_dm_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    dm: *mut bindings::ib_dm,
    attr: *mut bindings::ib_dm_mr_attr,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live PD, live memory of the same device, and valid attributes.
    pointer_from_result(|| unsafe {
        let subject = Subject::Device {
            memory: DmObject::<P>::data(dm),
            offset: (*attr).offset,
            length: (*attr).length,
            access: Access::from_raw((*attr).access_flags),
        };
        create_region::<P>(pd, subject)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn alloc_mw<P: Provider>(
    mw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes valid or no udata, and a new object of the size that `install`
    // gave, with its type and its live PD set.
    from_result(|| unsafe {
        udata::expect_none(udata)?;
        let subject = match (*mw).type_ {
            bindings::IB_MW_TYPE_1 => Subject::WindowType1,
            bindings::IB_MW_TYPE_2 => Subject::WindowType2,
            _ => return Err(EINVAL),
        };
        let (data, keys) = create_key::<P>((*mw).pd, subject)?;
        (*mw).rkey = keys.remote;
        MwObject::<P>::init(mw, data);
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn dealloc_mw<P: Provider>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: The core passes a live object that it is about to free.
    unsafe { MwObject::<P>::destroy(mw, null_mut()) }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn alloc_dm<P: Provider>(
    device: *mut bindings::ib_device,
    _context: *mut bindings::ib_ucontext,
    attr: *mut bindings::ib_dm_alloc_attr,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_dm {
    pointer_from_result(|| {
        // SAFETY: The core passes a valid device and valid attributes.
        let (provider, attr) = unsafe { (provider::<P>(device), &*attr) };
        DmObject::<P>::allocate(P::Dm::allocate(
            provider,
            attr.length,
            attr.alignment,
            attr.flags,
        )?)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn dealloc_dm<P: Provider>(
    dm: *mut bindings::ib_dm,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core passes a live object from `alloc_dm` that it is done with.
    unsafe { DmObject::<P>::free(dm, null_mut()) }
}
