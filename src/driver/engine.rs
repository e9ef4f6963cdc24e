// SPDX-License-Identifier: GPL-2.0

//! Fits the engine of the `gdma` crate to the kernel and to the verbs.

use gdma::{
    wire::{rc::Extra, status::Failure, wqe, Side},
    Operation, OutOfMemory, Outcome, Platform, PostError, Sink,
};
use kernel::{prelude::*, sync::Arc};

use super::qp::Alarm;
use crate::{
    mana::{Doorbell, Ring},
    rdma::{
        send_wr::{SendFlag, SendFlags},
        wc::{IbWcOpcode, QpPointer, Wc, WcArray},
        wr,
    },
};

/// The engine's surroundings in the module.
pub(super) struct Kernel;

impl Platform for Kernel {
    type Ring = Ring;
    type Doorbell = Doorbell;
    type Owner = Owner;
    type Boxed<T> = KBox<T>;
    type Shared<T> = Arc<T>;
    type Array<T> = KVVec<T>;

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

/// For `map_err`, as neither error type is ours to convert.
pub(super) fn no_memory(_: OutOfMemory) -> Error {
    ENOMEM
}

/// What the caller of a post is told.
#[inline]
pub(super) fn errno(error: PostError) -> Error {
    match error {
        PostError::Full => ENOMEM,
        PostError::TooManySges | PostError::TooLong => EINVAL,
    }
}

/// The device's flags for a request with `flags`.
#[inline(always)]
pub(super) fn send_flags(flags: SendFlags) -> Result<wqe::SendFlags> {
    if flags.contains(SendFlag::Inline) {
        return Err(EINVAL);
    }
    Ok(wqe::SendFlags::new(
        flags.contains(SendFlag::Fence),
        flags.contains(SendFlag::Signaled),
        flags.contains(SendFlag::Solicited),
    ))
}

/// The QP of a work queue, as its CQ knows it.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) handle: QpPointer,
    pub(super) alarm: Arc<Alarm>,
}

impl From<wr::Sge> for wqe::Sge {
    #[inline]
    fn from(
        wr::Sge {
            addr: address,
            length,
            lkey: key,
        }: wr::Sge,
    ) -> Self {
        Self {
            address,
            key,
            length,
        }
    }
}

impl Sink<Owner> for WcArray<'_> {
    #[inline]
    fn has_room(&self) -> bool {
        WcArray::has_room(self)
    }

    #[inline(always)]
    fn complete(&mut self, owner: &Owner, id: u64, outcome: Outcome) {
        let of = |opcode| Wc::new(owner.handle, wr::WrId::from_u64(id), opcode);
        self.push(match outcome {
            Outcome::Sent => of(IbWcOpcode::Send),
            Outcome::Received {
                length,
                source_qp,
                immediate,
            } => of(IbWcOpcode::Recv)
                .with_byte_len(length)
                .with_src_qp(source_qp)
                .with_imm_data(immediate),
            Outcome::Done { operation, length } => of(opcode(operation)).with_byte_len(length),
            Outcome::Message { length, extra } => {
                let completion = of(IbWcOpcode::Recv).with_byte_len(length);
                match extra {
                    Extra::Nothing => completion,
                    Extra::Immediate(data) => completion.with_imm_data(Some(data)),
                    Extra::Invalidate(key) => completion.with_invalidate_rkey(key),
                }
            }
            Outcome::Written { length, immediate } => of(IbWcOpcode::RecvRdmaWithImm)
                .with_byte_len(length)
                .with_imm_data(Some(immediate)),
            Outcome::Failed {
                side,
                failure,
                vendor_code,
            } => of(match side {
                Side::Send => IbWcOpcode::Send,
                Side::Receive => IbWcOpcode::Recv,
            })
            .with_error(status(failure), vendor_code),
        });
    }

    #[inline]
    fn fault(&mut self, owner: &Owner) {
        owner.alarm.raise();
    }

    #[inline(always)]
    fn lend(&mut self, work: impl FnOnce(&mut Self)) {
        WcArray::with_copy(self, work);
    }
}

#[inline]
fn opcode(operation: Operation) -> IbWcOpcode {
    match operation {
        Operation::Send => IbWcOpcode::Send,
        Operation::Write => IbWcOpcode::RdmaWrite,
        Operation::Read => IbWcOpcode::RdmaRead,
        Operation::Register => IbWcOpcode::RegMr,
        Operation::Invalidate => IbWcOpcode::LocalInv,
    }
}

#[inline]
fn status(failure: Failure) -> u32 {
    use crate::bindings::*;
    match failure {
        Failure::LocalLength => IB_WC_LOC_LEN_ERR,
        Failure::LocalQpOperation => IB_WC_LOC_QP_OP_ERR,
        Failure::LocalProtection => IB_WC_LOC_PROT_ERR,
        Failure::LocalAccess => IB_WC_LOC_ACCESS_ERR,
        Failure::RemoteInvalidRequest => IB_WC_REM_INV_REQ_ERR,
        Failure::RemoteAccess => IB_WC_REM_ACCESS_ERR,
        Failure::RemoteOperation => IB_WC_REM_OP_ERR,
        Failure::RnrRetriesExceeded => IB_WC_RNR_RETRY_EXC_ERR,
        Failure::RetriesExceeded => IB_WC_RETRY_EXC_ERR,
        Failure::Fatal => IB_WC_FATAL_ERR,
        Failure::Flushed => IB_WC_WR_FLUSH_ERR,
        Failure::General => IB_WC_GENERAL_ERR,
    }
}
