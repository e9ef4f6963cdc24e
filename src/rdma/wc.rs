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

/// `enum ib_wc_opcode`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum IbWcOpcode {
    Send = bindings::IB_WC_SEND,
    RdmaWrite = bindings::IB_WC_RDMA_WRITE,
    RdmaRead = bindings::IB_WC_RDMA_READ,
    RegMr = bindings::IB_WC_REG_MR,
    LocalInv = bindings::IB_WC_LOCAL_INV,
    Recv = bindings::IB_WC_RECV,
    RecvRdmaWithImm = bindings::IB_WC_RECV_RDMA_WITH_IMM,
}

/// A `struct ib_wc`. Fields that no method sets are zero.
///
/// Consumers trust a completion, just as the kernel trusts the addresses that a driver gives to its
/// device for DMA. [`WrId`] says which part of that the types check.
pub(crate) struct Wc(bindings::ib_wc);

impl Wc {
    /// A completion with the status `IB_WC_SUCCESS`.
    #[inline]
    pub(crate) fn new(qp: QpPointer, wr_id: WrId, opcode: IbWcOpcode) -> Self {
        let mut wc: bindings::ib_wc = pin_init::zeroed();
        wc.__bindgen_anon_1.wr_id = ManuallyDrop::new(wr_id.0);
        wc.status = bindings::IB_WC_SUCCESS;
        wc.opcode = opcode as u32;
        wc.qp = qp.0;
        Self(wc)
    }

    /// `status` is an `enum ib_wc_status`.
    #[inline]
    pub(crate) fn with_status(mut self, status: u32, vendor_err: u32) -> Self {
        self.0.status = status;
        self.0.vendor_err = vendor_err;
        self
    }

    #[inline]
    pub(crate) fn with_byte_len(mut self, byte_len: u32) -> Self {
        self.0.byte_len = byte_len;
        self
    }

    #[inline]
    pub(crate) fn with_invalidate_rkey(mut self, rkey: u32) -> Self {
        self.0.ex.invalidate_rkey = ManuallyDrop::new(rkey);
        self.0.wc_flags |= bindings::IB_WC_WITH_INVALIDATE as c_int;
        self
    }

    /// Also sets `IB_WC_GRH`, because every UD receive on RoCE starts with the network header.
    #[inline]
    pub(crate) fn with_src_qp(mut self, src_qp: u32) -> Self {
        self.0.src_qp = src_qp;
        self.0.wc_flags |= bindings::IB_WC_GRH as c_int;
        self
    }

    /// `imm_data` is in host order.
    #[inline]
    pub(crate) fn with_imm_data(mut self, imm_data: u32) -> Self {
        self.0.ex.imm_data = ManuallyDrop::new(imm_data.to_be());
        self.0.wc_flags |= bindings::IB_WC_WITH_IMM as c_int;
        self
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
    #[inline]
    pub(crate) fn push(&mut self, wc: Wc) {
        if self.has_room() {
            // SAFETY: `remaining` is positive, so by the type invariant `next` is valid for writes.
            unsafe { self.next.write(wc.0) };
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
