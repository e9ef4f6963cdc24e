// SPDX-License-Identifier: GPL-2.0

//! Fits the engine of the `gdma` crate to the kernel and to the verbs.

use gdma::{
    shadow::Slot,
    wire::{rc::Extra, status::Failure, wqe, Side},
    Operation, OutOfMemory, Outcome, Platform, PostError, Sink,
};
use kernel::{prelude::*, sync::Arc};

use super::qp::Alarm;
use crate::{
    mana::{Doorbell, Ring},
    rdma::{
        atomics,
        qp::QpHandle,
        wc::{Completion, Completions, Opcode, Status},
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

    fn shadow_slots(len: usize) -> Result<KVVec<Slot>, OutOfMemory> {
        atomics::zeroed(len).map_err(|_| OutOfMemory)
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
pub(super) fn send_flags(flags: wr::SendFlags) -> Result<wqe::SendFlags> {
    if flags.inline {
        return Err(EINVAL);
    }
    Ok(wqe::SendFlags::new(
        flags.fence,
        flags.signalled,
        flags.solicited,
    ))
}

/// The QP of a work queue, as its CQ knows it.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) handle: QpHandle,
    pub(super) alarm: Arc<Alarm>,
}

impl From<wr::Sge> for wqe::Sge {
    #[inline]
    fn from(
        wr::Sge {
            address,
            length,
            key,
        }: wr::Sge,
    ) -> Self {
        Self {
            address,
            key,
            length,
        }
    }
}

impl Sink<Owner> for Completions<'_> {
    #[inline]
    fn has_room(&self) -> bool {
        Completions::has_room(self)
    }

    #[inline(always)]
    fn complete(&mut self, owner: &Owner, id: u64, outcome: Outcome) {
        let of = |opcode| Completion::new(owner.handle, id, opcode);
        self.push(match outcome {
            Outcome::Sent => of(Opcode::Send),
            Outcome::Received {
                length,
                source_qp,
                immediate,
            } => of(Opcode::Receive)
                .with_length(length)
                .with_datagram(source_qp)
                .with_immediate(immediate),
            Outcome::Done { operation, length } => of(opcode(operation)).with_length(length),
            Outcome::Message { length, extra } => {
                let completion = of(Opcode::Receive).with_length(length);
                match extra {
                    Extra::Nothing => completion,
                    Extra::Immediate(data) => completion.with_immediate(Some(data)),
                    Extra::Invalidate(key) => completion.with_invalidated(key),
                }
            }
            Outcome::Written { length, immediate } => of(Opcode::ReceiveOfWrite)
                .with_length(length)
                .with_immediate(Some(immediate)),
            Outcome::Failed {
                side,
                failure,
                vendor_code,
            } => of(match side {
                Side::Send => Opcode::Send,
                Side::Receive => Opcode::Receive,
            })
            .failed(status(failure), vendor_code),
        });
    }

    #[inline]
    fn fault(&mut self, owner: &Owner) {
        owner.alarm.raise();
    }

    #[inline(always)]
    fn lend(&mut self, work: impl FnOnce(&mut Self)) {
        Completions::lend(self, work);
    }
}

#[inline]
fn opcode(operation: Operation) -> Opcode {
    match operation {
        Operation::Send => Opcode::Send,
        Operation::Write => Opcode::Write,
        Operation::Read => Opcode::Read,
        Operation::Register => Opcode::Register,
        Operation::Invalidate => Opcode::Invalidate,
    }
}

#[inline]
fn status(failure: Failure) -> Status {
    match failure {
        Failure::LocalLength => Status::LocalLength,
        Failure::LocalQpOperation => Status::LocalQpOperation,
        Failure::LocalProtection => Status::LocalProtection,
        Failure::LocalAccess => Status::LocalAccess,
        Failure::RemoteInvalidRequest => Status::RemoteInvalidRequest,
        Failure::RemoteAccess => Status::RemoteAccess,
        Failure::RemoteOperation => Status::RemoteOperation,
        Failure::RnrRetriesExceeded => Status::RnrRetriesExceeded,
        Failure::RetriesExceeded => Status::RetriesExceeded,
        Failure::Fatal => Status::Fatal,
        Failure::Flushed => Status::Flushed,
        Failure::General => Status::General,
    }
}
