// SPDX-License-Identifier: GPL-2.0

//! The driver's part of the uverbs ABI, as `<rdma/mana-abi.h>` declares it.
//!
//! The extension of RC QPs is from the header of Linux 7.4.

use gdma::command::{
    ethernet::{HASH_KEY_SIZE, INDIRECTION_ENTRIES},
    rnic::Features,
};
use kernel::prelude::*;
use zerocopy_derive::Immutable;

use crate::{
    bindings,
    rdma::{udata::Udata, Provider},
};

/// Fails the build if a struct does not have the size of its C twin.
macro_rules! same_size {
    ($($ours:ty = $theirs:ident,)*) => {
        $(static_assert!(size_of::<$ours>() == size_of::<bindings::$theirs>());)*
    };
}

same_size! {
    ContextResponse = mana_ib_alloc_ucontext_resp,
    PdRequest = mana_ib_alloc_pd,
    NumberResponse = mana_ib_alloc_pd_resp,
    CqRequest = mana_ib_create_cq,
    NumberResponse = mana_ib_create_cq_resp,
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

/// The driver's part of a request.
pub(super) trait Request: FromBytes + IntoBytes + Sized {
    /// The bytes that even the oldest provider sends.
    const REQUIRED: usize = size_of::<Self>();

    /// Whether it asks for an option that this driver does not know.
    fn has_unknown_options(&self) -> bool {
        false
    }

    /// Reads and checks it.
    fn read(udata: &Udata<'_, impl Provider>) -> Result<Self> {
        let request: Self = udata.request(Self::REQUIRED)?;
        if request.has_unknown_options() {
            return Err(EOPNOTSUPP);
        }
        Ok(request)
    }
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct ContextResponse {
    supported: u64,
}

impl ContextResponse {
    const SHORT_PD_NUMBERS: u64 = bindings::MANA_IB_UCNTX_ALLOC_PDN_SUPPORT as u64;
    const RC_EXTENSION: u64 = 1 << 1;
    const PLAIN_SEND_RING: u64 = 1 << 2;

    /// Says what a process may ask of a function that has `features`.
    pub(super) fn new(features: Features) -> Self {
        let mut supported = Self::SHORT_PD_NUMBERS;
        if RcExtension::is_offered(features) {
            supported |= Self::RC_EXTENSION;
        }
        if features.has(Features::PLAIN_SEND_RING) {
            supported |= Self::PLAIN_SEND_RING;
        }
        Self { supported }
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct PdRequest {
    options: u32,
    reserved: u32,
}

impl PdRequest {
    pub(super) fn wants_short_number(&self) -> bool {
        self.options & bindings::MANA_IB_PD_SHORT_PDN != 0
    }
}

impl Request for PdRequest {
    fn has_unknown_options(&self) -> bool {
        self.options & !bindings::MANA_IB_PD_SHORT_PDN != 0
    }
}

/// The number of a PD or the id of a CQ.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct NumberResponse {
    number: u32,
    reserved: u32,
}

impl NumberResponse {
    pub(super) fn new(number: u32) -> Self {
        Self {
            number,
            reserved: 0,
        }
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct CqRequest {
    pub(super) address: u64,
    options: u16,
    reserved: [u16; 3],
}

impl Request for CqRequest {
    const REQUIRED: usize = size_of::<u64>();

    fn has_unknown_options(&self) -> bool {
        // The one option is from the time when both functions were a single device.
        u32::from(self.options) & !bindings::MANA_IB_CREATE_RNIC_CQ != 0
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RcQpRequest {
    pub(super) queues: RcQueues,
    pub(super) extension: RcExtension,
}

impl Request for RcQpRequest {
    const REQUIRED: usize = size_of::<RcQueues>();

    fn has_unknown_options(&self) -> bool {
        self.extension.options & !(RcExtension::FIXED_SIZE | RcExtension::WITH_MMQ) != 0
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RcQueues {
    pub(super) addresses: [u64; 4],
    pub(super) sizes: [u32; 4],
}

#[derive(Default, PartialEq, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RcExtension {
    address: u64,
    size: u32,
    options: u32,
}

impl RcExtension {
    const FIXED_SIZE: u32 = 1 << 0;
    const WITH_MMQ: u32 = 1 << 1;

    /// Only firmware with one of the features that came with the extension is known to take it.
    pub(super) fn is_offered(features: Features) -> bool {
        [
            Features::MSN_IN_WQE,
            Features::EXTENDED_WQES,
            Features::PLAIN_SEND_RING,
        ]
        .into_iter()
        .any(|feature| features.has(feature))
    }

    pub(super) fn wants_fixed_size(&self) -> bool {
        self.options & Self::FIXED_SIZE != 0
    }

    /// The address and the size of the memory-management queue, if there is to be one.
    pub(super) fn mmq(&self) -> Option<(u64, u32)> {
        (self.options & Self::WITH_MMQ != 0).then_some((self.address, self.size))
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct UcQpRequest {
    pub(super) addresses: [u64; 3],
    pub(super) sizes: [u32; 3],
    options: u32,
}

impl Request for UcQpRequest {
    fn has_unknown_options(&self) -> bool {
        self.options != 0
    }
}

/// The ids of a QP's queues, in the order of the request, and then zeroes.
pub(super) type QueueIdsResponse = [u32; 6];

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RawQpRequest {
    pub(super) address: u64,
    pub(super) size: u32,
    pub(super) port: u32,
}

impl Request for RawQpRequest {}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RawQpResponse {
    pub(super) send_queue: u32,
    pub(super) cq: u32,
    pub(super) vport_offset: u32,
    pub(super) reserved: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct WqRequest {
    pub(super) address: u64,
    pub(super) size: u32,
    reserved: u32,
}

impl Request for WqRequest {}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RssQpRequest {
    /// The device always hashes addresses and ports.
    hashed_fields: u64,
    hash_function: u8,
    reserved: [u8; 7],
    key_length: u32,
    key: [u8; HASH_KEY_SIZE],
    pub(super) port: u32,
}

impl Request for RssQpRequest {}

impl RssQpRequest {
    /// The Toeplitz key, padded with zeroes, or none if the driver is to pick one.
    pub(super) fn toeplitz_key(&self) -> Result<Option<[u8; HASH_KEY_SIZE]>> {
        if u32::from(self.hash_function) != bindings::MANA_IB_RX_HASH_FUNC_TOEPLITZ {
            return Err(EINVAL);
        }
        let mut key = self.key;
        key.get_mut(self.key_length as usize..)
            .ok_or(EINVAL)?
            .fill(0);
        Ok((self.key_length != 0).then_some(key))
    }
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RssQpResponse {
    pub(super) count: u64,
    /// The id of each WQ's CQ, then its own.
    pub(super) ids: [[u32; 2]; INDIRECTION_ENTRIES],
}

/// The value of `enum rdma_driver_id`.
pub(super) const DRIVER_ID: u32 = bindings::RDMA_DRIVER_MANA;
/// The version of this ABI.
pub(super) const VERSION: u32 = bindings::MANA_IB_UVERBS_ABI_VERSION;
