// SPDX-License-Identifier: GPL-2.0

//! Work completions.

use core::{marker::PhantomData, mem::ManuallyDrop};

use kernel::prelude::*;

use super::wr::WrId;
use crate::{bindings, trace};

/// The value of `ib_wc.qp` for the completions of one QP. It gives no access to the QP.
#[derive(Clone, Copy)]
pub(crate) struct QpPointer(pub(super) *mut bindings::ib_qp);

// SAFETY: The pointer is only copied into completions, which any thread may read.
unsafe impl Send for QpPointer {}
// SAFETY: As for `Send`.
unsafe impl Sync for QpPointer {}

/// A `struct ib_wc`. Its other fields are zero.
///
/// Consumers trust a completion, just as the kernel trusts the addresses that a driver gives to its
/// device for DMA. [`WrId`] says which part of that the types check.
pub(crate) struct Wc {
    pub(crate) wr_id: WrId,
    /// An `enum ib_wc_status`.
    pub(crate) status: u32,
    /// An `enum ib_wc_opcode`.
    pub(crate) opcode: u32,
    pub(crate) vendor_err: u32,
    pub(crate) byte_len: u32,
    pub(crate) qp: QpPointer,
    pub(crate) ex: WcEx,
    /// Also sets `IB_WC_GRH`, because every UD receive on RoCE starts with the network header.
    pub(crate) src_qp: Option<u32>,
}

/// The `ex` union of `struct ib_wc`, and its bit in `wc_flags`.
pub(crate) struct WcEx {
    value: u32,
    flag: u32,
}

impl WcEx {
    pub(crate) const NONE: Self = Self { value: 0, flag: 0 };

    /// `imm_data` is in host order.
    #[inline(always)]
    pub(crate) fn imm_data(imm_data: u32) -> Self {
        Self {
            value: imm_data.to_be(),
            flag: bindings::IB_WC_WITH_IMM,
        }
    }

    #[inline(always)]
    pub(crate) fn invalidate_rkey(rkey: u32) -> Self {
        Self {
            value: rkey,
            flag: bindings::IB_WC_WITH_INVALIDATE,
        }
    }
}

impl Wc {
    /// Writes field by field, because a whole `ib_wc` would be built on the stack and then copied.
    ///
    /// # Safety
    ///
    /// `raw` must be valid for writes, and not be accessed by anything else meanwhile.
    #[inline(always)]
    unsafe fn write_to(self, raw: *mut bindings::ib_wc) {
        // SAFETY: The caller guarantees access, and zero is valid for all fields.
        let wc = unsafe {
            raw.write_bytes(0, 1);
            &mut *raw
        };
        let grh = self.src_qp.map_or(0, |_| bindings::IB_WC_GRH);
        wc.__bindgen_anon_1.wr_id = ManuallyDrop::new(self.wr_id.0);
        (wc.status, wc.opcode) = (self.status, self.opcode);
        (wc.vendor_err, wc.byte_len) = (self.vendor_err, self.byte_len);
        wc.qp = self.qp.0;
        wc.ex.invalidate_rkey = ManuallyDrop::new(self.ex.value);
        (wc.src_qp, wc.slid) = (self.src_qp.unwrap_or(0), 0);
        wc.wc_flags = (self.ex.flag | grh) as c_int;
    }
}

/// The array that `ib_poll_cq` fills with completions.
///
/// # Invariants
///
/// If `remaining` is positive, `next` is valid for writing that many completions throughout `'a`.
/// The [`Self::count`] completions before `next` have been written.
pub(crate) struct WcArray<'a> {
    next: *mut bindings::ib_wc,
    remaining: c_int,
    num_entries: c_int,
    _array: PhantomData<&'a mut [bindings::ib_wc]>,
}

impl WcArray<'_> {
    /// # Safety
    ///
    /// If `num_entries` is positive, `wc` must be valid for writing that many completions for as
    /// long as the result lives.
    #[inline]
    pub(crate) unsafe fn new(wc: *mut bindings::ib_wc, num_entries: c_int) -> Self {
        Self {
            next: wc,
            remaining: num_entries,
            num_entries,
            _array: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.remaining > 0
    }

    /// Appends `wc`, or discards it if the array is full.
    #[inline(always)]
    pub(crate) fn push(&mut self, wc: Wc) {
        if self.has_room() {
            // SAFETY: `remaining` is positive, so by the type invariant `next` is valid for writes.
            unsafe { wc.write_to(self.next) };
            // INVARIANT: `next` advances by one element, and `remaining` drops by one.
            self.next = self.next.wrapping_add(1);
            self.remaining = self.remaining.wrapping_sub(1);
        }
    }

    /// Runs `f` on a copy of `self`, and copies the result back.
    ///
    /// Passing `&mut self` to a function that is not inlined would force `self` into memory on all
    /// paths. With a copy, `self` stays in registers on the paths that do not call `f`.
    #[inline(always)]
    pub(crate) fn with_copy(&mut self, f: impl FnOnce(&mut Self)) {
        let mut copy = Self { ..*self };
        f(&mut copy);
        *self = copy;
    }

    /// Traces the completions that have been pushed. Call it before their QPs can be destroyed.
    #[inline(always)]
    pub(crate) fn trace(&self) {
        if trace::is_on() {
            let first = self.next.wrapping_sub(self.count() as usize);
            // SAFETY: By the type invariant, the completions are written. The tracepoint follows
            // `wc.qp`, and so trusts the driver exactly as the consumer does next: see `Wc`.
            unsafe { bindings::rs_trace_completions(first, self.count()) };
        }
    }

    /// The number of completions that have been pushed.
    #[inline]
    pub(crate) fn count(&self) -> c_int {
        self.num_entries.wrapping_sub(self.remaining)
    }
}
