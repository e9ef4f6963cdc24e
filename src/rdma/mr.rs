// SPDX-License-Identifier: GPL-2.0

//! Memory regions (MRs), memory windows (MWs) and device memory (DM).

use core::ptr::null_mut;

use kernel::{error::from_result, impl_flags, prelude::*};

use super::{
    device::provider,
    object::{no_udata_io, ptr_verb, verb, DmObject, MrObject, MwObject, PdObject},
    sg_list::{Mapped, SgList},
    umem::UserRange,
    Provider,
};
use crate::{
    bindings,
    kernel_ext::{log::debug, mm::NoIoScope, refuse},
};

/// A memory region or a memory window.
pub(crate) trait Mr<P: Provider>: Sized + Send + Sync {
    /// Creates an MR of all memory, addressed by DMA address, for a kernel client.
    fn get_dma_mr(provider: &P, pd: &P::Pd, access: AccessFlags) -> Result<(Self, MrKeys)>;

    /// This also serves `reg_user_mr_dmabuf`.
    fn reg_user_mr(
        provider: &P,
        pd: &P::Pd,
        range: UserRange<'_>,
        iova: u64,
        access: AccessFlags,
    ) -> Result<(Self, MrKeys)>;

    fn reg_dm_mr(provider: &P, pd: &P::Pd, dm: &P::Dm, attr: DmMrAttr) -> Result<(Self, MrKeys)>;

    /// Creates an `IB_MR_TYPE_MEM_REG` MR, which a kernel client registers with `IB_WR_REG_MR`.
    fn alloc_mr(provider: &P, pd: &P::Pd, max_num_sg: u32) -> Result<(Self, MrKeys)>;

    /// Only the `rkey` of the result is used.
    fn alloc_mw(provider: &P, pd: &P::Pd, mw_type: MwType) -> Result<(Self, MrKeys)>;

    /// Sets the pages of an MR from [`Self::alloc_mr`], as `ib_sg_to_pages` would.
    /// Runs in any context.
    fn map_mr_sg(&self, sg_list: SgList<'_>, sg_offset: u32, page_size: u64) -> Result<Mapped>;
}

/// Device memory.
pub(crate) trait Dm<P>: Sized + Send + Sync {
    /// The arguments come from user space, and the core does not check them.
    fn alloc_dm(provider: &P, length: u64, alignment: u32, flags: u32) -> Result<Self>;
}

pub(crate) struct MrKeys {
    pub(crate) lkey: u32,
    pub(crate) rkey: u32,
}

/// `struct ib_dm_mr_attr`.
pub(crate) struct DmMrAttr {
    pub(crate) offset: u64,
    pub(crate) length: u64,
    pub(crate) access_flags: AccessFlags,
}

/// `enum ib_mw_type`.
pub(crate) enum MwType {
    Type1,
    Type2,
}

impl_flags!(
    /// The access flags of an MR. They can include flags that [`AccessFlag`] does not name.
    #[derive(Clone, Copy)]
    pub(crate) struct AccessFlags(u32);

    /// `enum ib_access_flags`.
    #[derive(Clone, Copy)]
    pub(crate) enum AccessFlag {
        LocalWrite = bindings::IB_ACCESS_LOCAL_WRITE,
        RemoteWrite = bindings::IB_ACCESS_REMOTE_WRITE,
        RemoteRead = bindings::IB_ACCESS_REMOTE_READ,
        RemoteAtomic = bindings::IB_ACCESS_REMOTE_ATOMIC,
        MwBind = bindings::IB_ACCESS_MW_BIND,
        ZeroBased = bindings::IB_ZERO_BASED,
    }
);

impl AccessFlags {
    /// Drops the `IB_ACCESS_OPTIONAL` flags, which a provider may ignore.
    #[inline]
    pub(super) fn from_raw(flags: u32) -> Self {
        Self(flags & !bindings::IB_ACCESS_OPTIONAL)
    }
}

/// Calls `create` with the provider and the data of `pd`, and allocates an `ib_mr` for its result.
///
/// # Safety
///
/// `pd` must be a live PD of `P`.
unsafe fn new_mr<P: Provider>(
    verb_name: &str,
    pd: *mut bindings::ib_pd,
    create: impl FnOnce(&P, &P::Pd) -> Result<(P::Mr, MrKeys)>,
) -> *mut bindings::ib_mr {
    ptr_verb(verb_name, || {
        // SAFETY: The caller guarantees that the PD is live, so its device is too.
        let (provider, pd) = unsafe { (provider((*pd).device), PdObject::<P>::data(pd)) };
        let (data, keys) = create(provider, pd)?;
        let mr = MrObject::<P>::alloc(data)?;
        // SAFETY: The MR was just allocated, so nothing else can access it.
        unsafe { ((*mr).lkey, (*mr).rkey) = (keys.lkey, keys.rkey) };
        Ok(mr)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn get_dma_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    let access = AccessFlags::from_raw(access as u32);
    // See `create_verb`.
    let _noio = NoIoScope::new();
    // SAFETY: The core passes a live PD.
    unsafe {
        new_mr::<P>("get_dma_mr", pd, |provider, pd| {
            P::Mr::get_dma_mr(provider, pd, access)
        })
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn reg_user_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let access = AccessFlags::from_raw(access as u32);
    // SAFETY: The core passes a live PD and null or valid udata, in the task that owns the range.
    unsafe {
        let range = UserRange::new((*pd).device, None, start, length, access.0);
        new_mr::<P>("reg_user_mr", pd, |provider, pd| {
            no_udata_io(udata)?;
            refuse_dmah(dmah)?;
            P::Mr::reg_user_mr(provider, pd, range, iova, access)
        })
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn reg_user_mr_dmabuf<P: Provider>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    let access = AccessFlags::from_raw(access as u32);
    // SAFETY: The core passes a live PD, in the task that `fd` belongs to.
    unsafe {
        let range = UserRange::new((*pd).device, Some(fd), offset, length, access.0);
        new_mr::<P>("reg_user_mr_dmabuf", pd, |provider, pd| {
            refuse_dmah(dmah)?;
            P::Mr::reg_user_mr(provider, pd, range, iova, access)
        })
    }
}

/// This layer does not offer `alloc_dmah`, so it has no DMA handle to pass on.
fn refuse_dmah(dmah: *mut bindings::ib_dmah) -> Result {
    if !dmah.is_null() {
        return Err(refuse!(EOPNOTSUPP, "DMA handles are not supported"));
    }
    Ok(())
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn reg_dm_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    dm: *mut bindings::ib_dm,
    attr: *mut bindings::ib_dm_mr_attr,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live PD, a live DM of the same device, and valid attributes.
    unsafe {
        let dm = DmObject::<P>::data(dm);
        let attr = DmMrAttr {
            offset: (*attr).offset,
            length: (*attr).length,
            access_flags: AccessFlags::from_raw((*attr).access_flags),
        };
        new_mr::<P>("reg_dm_mr", pd, |provider, pd| {
            P::Mr::reg_dm_mr(provider, pd, dm, attr)
        })
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn alloc_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    mr_type: u32,
    max_num_sg: u32,
) -> *mut bindings::ib_mr {
    if mr_type != bindings::IB_MR_TYPE_MEM_REG {
        return refuse!(EOPNOTSUPP, "MR type {mr_type} is not IB_MR_TYPE_MEM_REG").to_ptr();
    }
    // See `create_verb`.
    let _noio = NoIoScope::new();
    // SAFETY: The core passes a live PD.
    unsafe {
        new_mr::<P>("alloc_mr", pd, |provider, pd| {
            P::Mr::alloc_mr(provider, pd, max_num_sg)
        })
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn map_mr_sg<P: Provider>(
    mr: *mut bindings::ib_mr,
    sg: *mut bindings::scatterlist,
    sg_nents: c_int,
    sg_offset: *mut c_uint,
) -> c_int {
    // SAFETY: The caller of `ib_map_mr_sg` passes a live MR that no other thread is mapping, a
    // DMA-mapped list of `sg_nents` entries, and a null or valid offset.
    from_result(|| unsafe {
        let (sg_list, sg_offset) = (SgList::new(sg, sg_nents), sg_offset.as_mut());
        let start = sg_offset.as_deref().copied().unwrap_or(0);
        let mapped = MrObject::<P>::data(mr).map_mr_sg(sg_list, start, (*mr).page_size.into())?;
        ((*mr).iova, (*mr).length) = (mapped.iova, mapped.length);
        if let Some(sg_offset) = sg_offset {
            *sg_offset = mapped.sg_offset;
        }
        let mapped = sg_nents.wrapping_sub(mapped.entries_left as c_int);
        if mapped != sg_nents {
            log_short_mapping(mapped, sg_nents);
        }
        Ok(mapped)
    })
}

#[cold]
#[inline(never)]
fn log_short_mapping(mapped: c_int, sg_nents: c_int) {
    debug(fmt!(
        "map_mr_sg gives {mapped} for {sg_nents} entries: a gap, or more pages than max_num_sg"
    ));
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn alloc_mw<P: Provider>(
    mw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes null or valid udata. It has allocated `size_ib_mw` bytes for the MW,
    // which is not live yet, and has set the MW's type and its live PD.
    verb("alloc_mw", || unsafe {
        no_udata_io(udata)?;
        let mw_type = match (*mw).type_ {
            bindings::IB_MW_TYPE_1 => MwType::Type1,
            bindings::IB_MW_TYPE_2 => MwType::Type2,
            other => return Err(refuse!(EINVAL, "MW type {other} is neither 1 nor 2")),
        };
        let pd = (*mw).pd;
        let (data, keys) =
            P::Mr::alloc_mw(provider((*pd).device), PdObject::<P>::data(pd), mw_type)?;
        (*mw).rkey = keys.rkey;
        MwObject::<P>::init(mw, data);
        Ok(())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn dealloc_mw<P: Provider>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: The core passes a live MW that is no longer used, and frees it next.
    unsafe { MwObject::<P>::destroy(mw, null_mut()) }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn alloc_dm<P: Provider>(
    device: *mut bindings::ib_device,
    _ucontext: *mut bindings::ib_ucontext,
    attr: *mut bindings::ib_dm_alloc_attr,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_dm {
    ptr_verb("alloc_dm", || {
        // SAFETY: The core passes a device of `P`, and valid attributes.
        let (provider, attr) = unsafe { (provider::<P>(device), &*attr) };
        let data = P::Dm::alloc_dm(provider, attr.length, attr.alignment, attr.flags)?;
        DmObject::<P>::alloc(data)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn dealloc_dm<P: Provider>(
    dm: *mut bindings::ib_dm,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core passes a live DM from `alloc_dm` that is no longer used.
    unsafe { DmObject::<P>::free(dm, null_mut()) }
}
