// SPDX-License-Identifier: GPL-2.0

//! Receive work requests, and the parts that they share with [sends](super::send_wr).
//!
//! Work requests are not copied: each field is read from the caller's struct when it is needed.
//!
//! Work requests and SGEs need not be aligned, because iSER keeps them in packed structs. "Valid"
//! does not imply alignment here.

use core::{
    marker::PhantomData,
    mem::offset_of,
    slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use kernel::prelude::*;

use crate::bindings;

/// Reads a field of the struct that `$raw` points to. That must be valid, but may be unaligned.
macro_rules! read_field {
    ($raw:expr, $($field:ident).+) => {
        (&raw const (*$raw).$($field).+).read_unaligned()
    };
}
pub(super) use read_field;

/// The `wr_id` of a work request that a consumer has posted.
///
/// For most consumers this is a `wr_cqe` pointer, and the core calls its `done` function. So safe
/// code cannot make a `WrId` from an integer. The driver is still trusted to complete each work
/// request only once, on the right CQ, and before its QP is destroyed.
#[derive(Clone, Copy)]
pub(crate) struct WrId(pub(super) u64);

/// A place for a [`WrId`] that a poster writes and a poller reads. The user orders the accesses.
///
/// Until the first store it holds 0, a null `wr_cqe`, which the driver is trusted not to complete.
/// The atomic is `core`'s. The `kernel` crate's calls C, which would add 12 instructions to each
/// WR.
pub(crate) struct AtomicWrId(AtomicU64);

impl AtomicWrId {
    #[inline]
    pub(crate) fn load(&self) -> WrId {
        WrId(self.0.load(Relaxed))
    }

    #[inline]
    pub(crate) fn store(&self, wr_id: WrId) {
        self.0.store(wr_id.0, Relaxed);
    }
}

/// What a driver remembers of a pending work request.
pub(crate) struct WrSlot {
    pub(crate) wr_id: AtomicWrId,
    pub(crate) data: AtomicU64,
}

// SAFETY: Both fields are atomic integers.
unsafe impl Zeroable for WrSlot {}

/// `struct ib_sge`.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(crate) struct Sge {
    pub(crate) addr: u64,
    pub(crate) length: u32,
    pub(crate) lkey: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(offset_of!(Sge, lkey) == offset_of!(bindings::ib_sge, lkey));

/// Returns `None` for a negative `num_sge`, and for SGEs without a list.
///
/// # Safety
///
/// If `num_sge` is positive, `sg_list` must be null or point to that many SGEs throughout `'a`.
#[inline]
pub(super) unsafe fn sge_slice<'a>(
    sg_list: *const bindings::ib_sge,
    num_sge: c_int,
) -> Option<&'a [Sge]> {
    // SAFETY: The caller guarantees the length of the list, and `Sge` has the layout of `ib_sge`.
    unsafe {
        match num_sge {
            // With an arm of its own, the usual case needs no second length check after inlining.
            1 if !sg_list.is_null() => Some(slice::from_ref(&*sg_list.cast())),
            2.. if !sg_list.is_null() => {
                Some(slice::from_raw_parts(sg_list.cast(), num_sge as usize))
            }
            0 => Some(&[]),
            _ => None,
        }
    }
}

/// The work requests of one `ib_post_recv` call that have not been posted yet.
///
/// # Invariants
///
/// `next` is null or the head of a list that is valid, with its SGEs, throughout `'a`.
pub(crate) struct RecvWrList<'a> {
    next: *const bindings::ib_recv_wr,
    _list: PhantomData<&'a ()>,
}

impl RecvWrList<'_> {
    /// # Safety
    ///
    /// `wr` must meet the type invariant.
    #[inline]
    pub(crate) unsafe fn new(wr: *const bindings::ib_recv_wr) -> Self {
        Self {
            next: wr,
            _list: PhantomData,
        }
    }

    /// The first work request that has not been posted.
    #[inline]
    pub(crate) fn bad_wr(&self) -> *const bindings::ib_recv_wr {
        self.next
    }

    /// The SGEs of [`Self::bad_wr`].
    #[inline]
    pub(crate) fn bad_wr_sg_list(&self) -> Option<&[Sge]> {
        self.first()?.sg_list()
    }

    #[inline]
    fn first(&self) -> Option<RecvWr<'_>> {
        // INVARIANT: `next` is an element of the list.
        (!self.next.is_null()).then_some(RecvWr {
            raw: self.next,
            _wr: PhantomData,
        })
    }

    /// Calls `post` for each work request, and stops at the first error.
    #[inline]
    pub(crate) fn post_each<E>(
        &mut self,
        mut post: impl FnMut(RecvWr<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(wr) = self.first() {
            post(wr)?;
            // SAFETY: By the type invariant, `next` is valid.
            self.next = unsafe { read_field!(self.next, next) };
        }
        Ok(())
    }
}

/// A `struct ib_recv_wr`.
///
/// # Invariants
///
/// `raw` and its SGEs are valid throughout `'a`.
pub(crate) struct RecvWr<'a> {
    raw: *const bindings::ib_recv_wr,
    _wr: PhantomData<&'a ()>,
}

impl<'a> RecvWr<'a> {
    #[inline]
    pub(crate) fn wr_id(&self) -> WrId {
        // SAFETY: `raw` is valid, and both members of the union have 64 bits.
        WrId(unsafe { *read_field!(self.raw, __bindgen_anon_1.wr_id) })
    }

    #[inline]
    pub(crate) fn sg_list(&self) -> Option<&'a [Sge]> {
        // SAFETY: By the type invariant, `raw` and its SGEs are valid throughout `'a`.
        unsafe {
            sge_slice(
                read_field!(self.raw, sg_list),
                read_field!(self.raw, num_sge),
            )
        }
    }
}
