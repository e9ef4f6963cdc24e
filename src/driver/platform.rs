// SPDX-License-Identifier: GPL-2.0

//! Connects the `gdma` crate to the kernel: its allocator, its errors, and `struct ib_wc`.

use gdma::{
    hw::{
        rc_wqe::ImmOrInv,
        status::WcStatus,
        wqe::{GdmaSge, WqeFlags},
    },
    platform::{OutOfMemory, Platform},
    post::PostError,
    wc::{WcOpcode, WcSink, WorkCompletion},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

use crate::{
    bindings,
    kernel_ext::work::WorkHandle,
    mana::{Doorbell, Ring},
    rdma::{
        send_wr::{SendFlag, SendFlags},
        wc::{IbWcOpcode, QpPointer, Wc, WcArray},
        wr::{AtomicWrId, Sge, WrId},
    },
};

/// The [`Platform`] of the module. The host tests have another.
pub(crate) struct Kernel;

impl Platform for Kernel {
    type Ring = Ring;
    type Doorbell = Doorbell;
    type QpRef = QpRef;
    type WrId = WrId;
    type WrIdCell = AtomicWrId;
    type Boxed<T> = KBox<T>;
    type Shared<T> = Arc<T>;
    type Array<T> = KVVec<T>;

    #[inline(always)]
    fn load_wr_id(cell: &AtomicWrId) -> WrId {
        cell.load()
    }

    #[inline(always)]
    fn store_wr_id(cell: &AtomicWrId, wr_id: WrId) {
        cell.store(wr_id);
    }

    fn share<T>(value: T) -> Result<Arc<T>, OutOfMemory> {
        Arc::new(value, GFP_KERNEL).map_err(|_| OutOfMemory)
    }

    fn array<T>(len: usize, mut element: impl FnMut() -> T) -> Result<KVVec<T>, OutOfMemory> {
        let mut array = KVVec::with_capacity(len, GFP_KERNEL).map_err(|_| OutOfMemory)?;
        for _ in 0..len {
            array
                .push_within_capacity(element())
                .map_err(|_| OutOfMemory)?;
        }
        Ok(array)
    }
}

/// What a CQ knows about the QP of a work queue.
#[derive(Clone)]
pub(crate) struct QpRef {
    pub(super) qp: QpPointer,
    pub(super) error: Arc<QpErrorSignal>,
}

/// Reports the failure of a kernel QP from a context that cannot sleep, such as a poll.
pub(super) struct QpErrorSignal {
    /// The QP's `failed` flag.
    pub(super) failed: Arc<AtomicFlag>,
    /// The QP's work item, which is in `qp/kernel/error.rs`.
    pub(super) work: WorkHandle,
}

impl QpErrorSignal {
    #[cold]
    pub(super) fn raise(&self) {
        self.failed.store(true, Relaxed);
        self.work.schedule();
    }
}

impl WcSink<Kernel> for WcArray<'_> {
    #[inline]
    fn has_room(&self) -> bool {
        WcArray::has_room(self)
    }

    #[inline(always)]
    fn push(&mut self, qp: &QpRef, completion: WorkCompletion<WrId>) {
        let mut wc = Wc::new(qp.qp, completion.wr_id, ib_wc_opcode(completion.opcode))
            .with_status(completion.status as u32, completion.vendor_err)
            .with_byte_len(completion.byte_len);
        if let Some(src_qp) = completion.src_qp {
            wc = wc.with_src_qp(src_qp);
        }
        let wc = match completion.ex {
            ImmOrInv::None => wc,
            ImmOrInv::ImmData(imm_data) => wc.with_imm_data(imm_data),
            ImmOrInv::InvalidateRkey(rkey) => wc.with_invalidate_rkey(rkey),
        };
        WcArray::push(self, wc);
    }

    #[inline]
    fn qp_failed(&mut self, qp: &QpRef) {
        qp.error.raise();
    }

    #[inline(always)]
    fn out_of_line(&mut self, slow_path: impl FnOnce(&mut Self)) {
        self.with_copy(slow_path);
    }
}

#[inline(always)]
fn ib_wc_opcode(opcode: WcOpcode) -> IbWcOpcode {
    match opcode {
        WcOpcode::Send => IbWcOpcode::Send,
        WcOpcode::RdmaWrite => IbWcOpcode::RdmaWrite,
        WcOpcode::RdmaRead => IbWcOpcode::RdmaRead,
        WcOpcode::RegMr => IbWcOpcode::RegMr,
        WcOpcode::LocalInv => IbWcOpcode::LocalInv,
        WcOpcode::Recv => IbWcOpcode::Recv,
        WcOpcode::RecvRdmaWithImm => IbWcOpcode::RecvRdmaWithImm,
    }
}

// A `WcStatus` goes into `struct ib_wc` as it is.
static_assert!(WcStatus::Success as u32 == bindings::IB_WC_SUCCESS);
static_assert!(WcStatus::LocLenErr as u32 == bindings::IB_WC_LOC_LEN_ERR);
static_assert!(WcStatus::LocQpOpErr as u32 == bindings::IB_WC_LOC_QP_OP_ERR);
static_assert!(WcStatus::LocProtErr as u32 == bindings::IB_WC_LOC_PROT_ERR);
static_assert!(WcStatus::WrFlushErr as u32 == bindings::IB_WC_WR_FLUSH_ERR);
static_assert!(WcStatus::LocAccessErr as u32 == bindings::IB_WC_LOC_ACCESS_ERR);
static_assert!(WcStatus::RemInvReqErr as u32 == bindings::IB_WC_REM_INV_REQ_ERR);
static_assert!(WcStatus::RemAccessErr as u32 == bindings::IB_WC_REM_ACCESS_ERR);
static_assert!(WcStatus::RemOpErr as u32 == bindings::IB_WC_REM_OP_ERR);
static_assert!(WcStatus::RetryExcErr as u32 == bindings::IB_WC_RETRY_EXC_ERR);
static_assert!(WcStatus::RnrRetryExcErr as u32 == bindings::IB_WC_RNR_RETRY_EXC_ERR);
static_assert!(WcStatus::FatalErr as u32 == bindings::IB_WC_FATAL_ERR);
static_assert!(WcStatus::GeneralErr as u32 == bindings::IB_WC_GENERAL_ERR);

/// This cannot be a `From`, because both types belong to other crates.
pub(super) fn enomem(_: OutOfMemory) -> Error {
    ENOMEM
}

/// The errno of `post_send` or `post_recv`.
#[inline]
pub(super) fn post_errno(error: PostError) -> Error {
    match error {
        PostError::Full => ENOMEM,
        PostError::TooManySges | PostError::TooLong => EINVAL,
    }
}

/// Fails for `IB_SEND_INLINE`, because every QP has a `max_inline_data` of 0.
#[inline(always)]
pub(super) fn wqe_flags(send_flags: SendFlags) -> Result<WqeFlags> {
    if send_flags.contains(SendFlag::Inline) {
        return Err(EINVAL);
    }
    Ok(WqeFlags::new(
        send_flags.contains(SendFlag::Fence),
        send_flags.contains(SendFlag::Signaled),
        send_flags.contains(SendFlag::Solicited),
    ))
}

impl From<Sge> for GdmaSge {
    #[inline]
    fn from(sge: Sge) -> Self {
        Self {
            address: sge.addr,
            mem_key: sge.lkey,
            size: sge.length,
        }
    }
}
