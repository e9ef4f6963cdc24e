// SPDX-License-Identifier: GPL-2.0

//! Work completions.

use core::{marker::PhantomData, mem::ManuallyDrop};

use kernel::prelude::*;

use super::qp::QpHandle;
use crate::bindings;

/// Why a request failed.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Status {
    LocalLength = bindings::IB_WC_LOC_LEN_ERR,
    LocalQpOperation = bindings::IB_WC_LOC_QP_OP_ERR,
    LocalProtection = bindings::IB_WC_LOC_PROT_ERR,
    LocalAccess = bindings::IB_WC_LOC_ACCESS_ERR,
    RemoteInvalidRequest = bindings::IB_WC_REM_INV_REQ_ERR,
    RemoteAccess = bindings::IB_WC_REM_ACCESS_ERR,
    RemoteOperation = bindings::IB_WC_REM_OP_ERR,
    RnrRetriesExceeded = bindings::IB_WC_RNR_RETRY_EXC_ERR,
    RetriesExceeded = bindings::IB_WC_RETRY_EXC_ERR,
    Fatal = bindings::IB_WC_FATAL_ERR,
    Flushed = bindings::IB_WC_WR_FLUSH_ERR,
    General = bindings::IB_WC_GENERAL_ERR,
}

/// What kind of request ended.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Opcode {
    Send = bindings::IB_WC_SEND,
    Write = bindings::IB_WC_RDMA_WRITE,
    Read = bindings::IB_WC_RDMA_READ,
    Register = bindings::IB_WC_REG_MR,
    Invalidate = bindings::IB_WC_LOCAL_INV,
    Receive = bindings::IB_WC_RECV,
    /// A receive that a write with immediate data used up.
    ReceiveOfWrite = bindings::IB_WC_RECV_RDMA_WITH_IMM,
}

/// A work completion. Its P_Key index is 0, the only one that a port has.
pub(crate) struct Completion(bindings::ib_wc);

impl Completion {
    /// The success of request `id` of `qp`.
    #[inline]
    pub(crate) fn new(qp: QpHandle, id: u64, opcode: Opcode) -> Self {
        // SAFETY: A completion holds only integers and raw pointers, for which zero is valid.
        let mut raw: bindings::ib_wc = unsafe { core::mem::zeroed() };
        raw.__bindgen_anon_1.wr_id = ManuallyDrop::new(id);
        raw.status = bindings::IB_WC_SUCCESS;
        raw.opcode = opcode as u32;
        raw.qp = qp.as_raw();
        Self(raw)
    }

    /// Makes it a failure.
    #[inline]
    pub(crate) fn failed(mut self, status: Status, vendor_code: u32) -> Self {
        self.0.status = status as u32;
        self.0.vendor_err = vendor_code;
        self
    }

    /// Says that `length` bytes were moved.
    #[inline]
    pub(crate) fn with_length(mut self, length: u32) -> Self {
        self.0.byte_len = length;
        self
    }

    /// Says that the peer has invalidated `key`.
    #[inline]
    pub(crate) fn with_invalidated(mut self, key: u32) -> Self {
        self.0.ex.invalidate_rkey = ManuallyDrop::new(key);
        self.0.wc_flags |= bindings::IB_WC_WITH_INVALIDATE as c_int;
        self
    }

    /// Says that the bytes came from `source_qp`, and start with the network header.
    #[inline]
    pub(crate) fn with_datagram(mut self, source_qp: u32) -> Self {
        self.0.src_qp = source_qp;
        self.0.wc_flags |= bindings::IB_WC_GRH as c_int;
        self
    }

    /// Adds immediate data, given in host order.
    #[inline]
    pub(crate) fn with_immediate(mut self, immediate: Option<u32>) -> Self {
        if let Some(immediate) = immediate {
            self.0.ex.imm_data = ManuallyDrop::new(immediate.to_be());
            self.0.wc_flags |= bindings::IB_WC_WITH_IMM as c_int;
        }
        self
    }
}

/// The array that the caller of a poll wants filled.
///
/// # Invariants
///
/// If `room` is positive, `next` is valid for writing that many completions throughout `'a`.
pub(crate) struct Completions<'a> {
    next: *mut bindings::ib_wc,
    room: c_int,
    budget: c_int,
    _array: PhantomData<&'a mut [bindings::ib_wc]>,
}

impl Completions<'_> {
    /// # Safety
    ///
    /// If `budget` is positive, `array` must be valid for writing that many completions for as
    /// long as the result lives.
    #[inline]
    pub(crate) unsafe fn new(array: *mut bindings::ib_wc, budget: c_int) -> Self {
        Self {
            next: array,
            room: budget,
            budget,
            _array: PhantomData,
        }
    }

    /// Whether another completion fits.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Adds `completion`, if there is room.
    #[inline]
    pub(crate) fn push(&mut self, completion: Completion) {
        if self.has_room() {
            // SAFETY: By the invariant, there is room at `next`.
            unsafe { self.next.write(completion.0) };
            // INVARIANT: The pointer and the count move together.
            self.next = self.next.wrapping_add(1);
            self.room = self.room.wrapping_sub(1);
        }
    }

    /// Runs `work` on a copy that takes over the array meanwhile. This one's address is not taken.
    #[inline(always)]
    pub(crate) fn lend(&mut self, work: impl FnOnce(&mut Self)) {
        let mut copy = Self { ..*self };
        work(&mut copy);
        *self = copy;
    }

    /// The number of completions so far.
    #[inline]
    pub(crate) fn count(&self) -> c_int {
        self.budget.wrapping_sub(self.room)
    }
}
