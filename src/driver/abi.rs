// SPDX-License-Identifier: GPL-2.0

//! The driver's part of the uverbs ABI. Fields have their names from `<rdma/mana-abi.h>`.

use gdma::hw::cmd::{
    ethernet::{HASH_KEY_SIZE, INDIRECTION_ENTRIES},
    rnic::Features,
};
use kernel::prelude::*;
use zerocopy_derive::Immutable;

use crate::{
    bindings,
    kernel_ext::refuse,
    rdma::{udata::Udata, Provider},
};

pub(super) const DRIVER_ID: u32 = bindings::RDMA_DRIVER_MANA;
pub(super) const UVERBS_ABI_VER: u32 = bindings::MANA_IB_UVERBS_ABI_VERSION;

/// Names the C struct of each type, and fails the build if that is smaller.
///
/// A newer kernel may append fields. The driver then acts as the older C driver did: it refuses a
/// request that sets them, and zeroes them in a response.
macro_rules! fits_in {
    ($($ours:ty = $theirs:ident,)*) => {
        $(static_assert!(size_of::<$ours>() <= size_of::<bindings::$theirs>());)*
    };
}

fits_in! {
    UcontextResponse = mana_ib_alloc_ucontext_resp,
    PdRequest = mana_ib_alloc_pd,
    IdResponse = mana_ib_alloc_pd_resp,
    CqRequest = mana_ib_create_cq,
    IdResponse = mana_ib_create_cq_resp,
    RcQueues = mana_ib_create_rc_qp,
    [u32; 4] = mana_ib_create_rc_qp_resp,
    UcQpRequest = mana_ib_create_uc_qp,
    [u32; 4] = mana_ib_create_uc_qp_resp,
    RawQpRequest = mana_ib_create_qp,
    RawQpResponse = mana_ib_create_qp_resp,
    WqRequest = mana_ib_create_wq,
    RssQpRequest = mana_ib_create_qp_rss,
    RssQpResponse = mana_ib_create_qp_rss_resp,
}

/// The driver's part of a request from user space.
pub(super) trait Request: FromBytes + IntoBytes + Sized {
    /// The size of the request that the oldest rdma-core sends.
    const MIN_SIZE: usize = size_of::<Self>();

    /// The bits of `comp_mask` that this driver does not know.
    fn unknown_flags(&self) -> u32 {
        0
    }

    /// Copies the request from user space, and checks it.
    fn read(udata: &Udata<'_, impl Provider>) -> Result<Self> {
        let request: Self = udata.request(Self::MIN_SIZE)?;
        match request.unknown_flags() {
            0 => Ok(request),
            flags => Err(refuse!(
                EOPNOTSUPP,
                "the request's comp_mask has the unknown bits {flags:#x}"
            )),
        }
    }
}

/// Tells rdma-core which optional requests the driver accepts.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct UcontextResponse {
    comp_mask: u64,
}

impl UcontextResponse {
    // `enum mana_ib_ucontext_support`. The last two are from Linux 7.4.
    const ALLOC_PDN_SUPPORT: u64 = bindings::MANA_IB_UCNTX_ALLOC_PDN_SUPPORT as u64;
    const RC_EXT_SUPPORT: u64 = 1 << 1;
    const POW2_RC_SQ_SUPPORT: u64 = 1 << 2;

    pub(super) fn new(features: Features) -> Self {
        let mut comp_mask = Self::ALLOC_PDN_SUPPORT;
        if RcExtension::is_offered(features) {
            comp_mask |= Self::RC_EXT_SUPPORT;
        }
        if features.has(Features::POW2_RC_SQ) {
            comp_mask |= Self::POW2_RC_SQ_SUPPORT;
        }
        Self { comp_mask }
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct PdRequest {
    comp_mask: u32,
    reserved: u32,
}

impl PdRequest {
    pub(super) fn wants_short_pdn(&self) -> bool {
        self.comp_mask & bindings::MANA_IB_PD_SHORT_PDN != 0
    }
}

impl Request for PdRequest {
    fn unknown_flags(&self) -> u32 {
        self.comp_mask & !bindings::MANA_IB_PD_SHORT_PDN
    }
}

/// The `pdn` of a new PD, or the `cqid` of a new CQ.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct IdResponse {
    id: u32,
    reserved: u32,
}

impl IdResponse {
    pub(super) fn new(id: u32) -> Self {
        Self { id, reserved: 0 }
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct CqRequest {
    pub(super) buf_addr: u64,
    comp_mask: u16,
    reserved: [u16; 3],
}

impl Request for CqRequest {
    const MIN_SIZE: usize = size_of::<u64>();

    fn unknown_flags(&self) -> u32 {
        // Older kernels need this flag. Here the device that the verb is called on decides.
        u32::from(self.comp_mask) & !bindings::MANA_IB_CREATE_RNIC_CQ
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RcQpRequest {
    pub(super) queues: RcQueues,
    pub(super) extension: RcExtension,
}

impl Request for RcQpRequest {
    const MIN_SIZE: usize = size_of::<RcQueues>();

    fn unknown_flags(&self) -> u32 {
        self.extension.comp_mask & !(RcExtension::FIXED_SIZE_WQE | RcExtension::WITH_MMQ)
    }
}

/// The requester's SQ, the responder's SQ, the requester's RQ and the responder's RQ.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RcQueues {
    pub(super) queue_buf: [u64; 4],
    pub(super) queue_size: [u32; 4],
}

/// The fields that Linux 7.4 adds to `struct mana_ib_create_rc_qp`.
#[derive(Default, PartialEq, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RcExtension {
    mmq_buf: u64,
    mmq_size: u32,
    comp_mask: u32,
}

impl RcExtension {
    const FIXED_SIZE_WQE: u32 = 1 << 0;
    const WITH_MMQ: u32 = 1 << 1;

    /// No feature bit stands for the extension, but these three were introduced together with it.
    pub(super) fn is_offered(features: Features) -> bool {
        features.has(Features::MSN_IN_WQE)
            || features.has(Features::EXTENDED_WQES)
            || features.has(Features::POW2_RC_SQ)
    }

    pub(super) fn wants_fixed_size_wqes(&self) -> bool {
        self.comp_mask & Self::FIXED_SIZE_WQE != 0
    }

    /// The address and the size of the memory-management queue, if the QP has one.
    pub(super) fn mmq(&self) -> Option<(u64, u32)> {
        (self.comp_mask & Self::WITH_MMQ != 0).then_some((self.mmq_buf, self.mmq_size))
    }
}

/// The queues are the SQ, the RQ and the MMQ.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct UcQpRequest {
    pub(super) queue_buf: [u64; 3],
    pub(super) queue_size: [u32; 3],
    comp_mask: u32,
}

impl Request for UcQpRequest {
    fn unknown_flags(&self) -> u32 {
        self.comp_mask
    }
}

/// The ids of an RC or UC QP's queues, in the order of the request, padded with zeroes.
///
/// The structs of Linux 7.3 have four words. Linux 7.4 adds the id of the MMQ, and padding.
pub(super) type QueueIdsResponse = [u32; 6];

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RawQpRequest {
    pub(super) sq_buf_addr: u64,
    pub(super) sq_buf_size: u32,
    pub(super) port: u32,
}

impl Request for RawQpRequest {}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RawQpResponse {
    pub(super) sqid: u32,
    pub(super) cqid: u32,
    pub(super) tx_vp_offset: u32,
    pub(super) reserved: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct WqRequest {
    pub(super) wq_buf_addr: u64,
    pub(super) wq_buf_size: u32,
    reserved: u32,
}

impl Request for WqRequest {}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RssQpRequest {
    /// This is ignored, because the device always hashes the IP addresses and the ports.
    rx_hash_fields_mask: u64,
    rx_hash_function: u8,
    reserved: [u8; 7],
    rx_hash_key_len: u32,
    rx_hash_key: [u8; HASH_KEY_SIZE],
    pub(super) port: u32,
}

impl Request for RssQpRequest {}

impl RssQpRequest {
    /// The Toeplitz key, padded with zeroes, or `None` if the driver is to pick one.
    pub(super) fn toeplitz_key(&self) -> Result<Option<[u8; HASH_KEY_SIZE]>> {
        if u32::from(self.rx_hash_function) != bindings::MANA_IB_RX_HASH_FUNC_TOEPLITZ {
            let function = self.rx_hash_function;
            return Err(refuse!(EINVAL, "hash function {function} is not Toeplitz"));
        }
        let (mut key, len) = (self.rx_hash_key, self.rx_hash_key_len as usize);
        let Some(padding) = key.get_mut(len..) else {
            return Err(refuse!(
                EINVAL,
                "the hash key has {len} bytes, and at most {HASH_KEY_SIZE} fit"
            ));
        };
        padding.fill(0);
        Ok((len != 0).then_some(key))
    }
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RssQpResponse {
    pub(super) num_entries: u64,
    /// The `cqid` and the `wqid` of each WQ.
    pub(super) entries: [[u32; 2]; INDIRECTION_ENTRIES],
}
