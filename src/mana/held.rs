// SPDX-License-Identifier: GPL-2.0

//! Firmware objects whose destruction is unconfirmed, and the memory that is held for them.
//!
//! The device may still write to such memory. It is released when one of these shows that the
//! object is gone:
//!
//! - A repeated destroy succeeds.
//! - The firmware gives the object's handle to a new object.
//! - mana.ko closes the command channel, which destroys every object.
//!
//! The firmware reuses handles, so a repeated destroy could hit a newer object. A destroy is
//! therefore repeated only if it is known to have had no effect, and only until a create returns
//! its handle. One lock covers the creates and the repeats of both functions.

#![forbid(unsafe_code)]

use core::mem;

use gdma::{
    hw::cmd::{CommandInfo, Destroy, Handle, ObjectType},
    platform::Ring as _,
};
use kernel::{prelude::*, sync::Arc, task::Kuid};

use super::{channel::CommandError, raw::RawGdmaDev, ring::Ring};
use crate::{kernel_ext::mm::NoIoScope, rdma::umem::Umem};

/// The size of the longest body that a destroy command has.
const MAX_DESTROY_SIZE: usize = 16;

/// A counted reference to memory that the device uses.
#[derive(Clone)]
pub(crate) enum DmaMemory {
    /// Pinned pages of a process.
    User(Arc<Umem>),
    Kernel(Ring),
}

impl DmaMemory {
    /// The size in bytes.
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::User(umem) => umem.pinned_bytes(),
            Self::Kernel(ring) => ring.size().into(),
        }
    }
}

/// An encoded destroy command.
#[derive(Clone, Copy)]
pub(crate) struct DestroyCommand {
    pub(super) info: &'static CommandInfo,
    pub(crate) object_type: ObjectType,
    pub(super) handle: Handle,
    body: [u8; MAX_DESTROY_SIZE],
    size: u8,
}

impl DestroyCommand {
    pub(crate) fn new<D: Destroy>(command: &D) -> Self {
        const { assert!(size_of::<D>() <= MAX_DESTROY_SIZE) };
        let mut body = [0; MAX_DESTROY_SIZE];
        for (to, from) in body.iter_mut().zip(command.as_bytes()) {
            *to = *from;
        }
        Self {
            info: D::INFO,
            object_type: D::OBJECT_TYPE,
            handle: command.handle(),
            body,
            size: size_of::<D>() as u8,
        }
    }

    pub(super) fn body(&self) -> &[u8] {
        self.body.get(..self.size.into()).unwrap_or_default()
    }

    /// Whether mana.ko creates objects of this type too. A refusal can mean that the object is gone
    /// already, and we would not learn that mana.ko has been given its handle since.
    pub(super) fn is_shared_with_ethernet(&self) -> bool {
        use ObjectType::*;
        matches!(self.object_type, DmaRegion | Eq | WqObject)
    }

    /// What is known of the object after this command has ended with `result`.
    pub(super) fn state_after(&self, result: Result<(), CommandError>) -> ObjectState {
        use {CommandError::*, ObjectState::*};
        match result {
            Ok(()) => Destroyed,
            Err(NotSent(_)) => DestroyPending,
            Err(Refused(_)) if !self.is_shared_with_ethernet() => DestroyPending,
            Err(_) => Unknown,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ObjectState {
    /// The destroy has had no effect, and is to be sent again.
    DestroyPending,
    /// The object may or may not exist, and no command can safely find out.
    Unknown,
    Destroyed,
}

struct HeldObject {
    /// `None` if the object's handle is not known, or must not be used.
    destroy: Option<DestroyCommand>,
    state: ObjectState,
    /// The function that created the object.
    dev_id: u32,
    /// How often a retry has been considered. The destroy is sent again at counts 1, 2, 4, 8...
    retry_ticks: u32,
    memory: KVec<DmaMemory>,
}

/// The objects that may still exist, oldest first, so that a QP is destroyed before its CQ.
#[derive(Default)]
pub(super) struct HeldObjects(KVVec<HeldObject>);

impl HeldObjects {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_memory(&self) -> bool {
        self.0.iter().any(|object| !object.memory.is_empty())
    }

    /// How many bytes of the held memory the user `uid` has pinned.
    pub(super) fn pinned_bytes(&self, uid: Kuid) -> u64 {
        let memory = self.0.iter().flat_map(|object| object.memory.iter());
        memory.fold(0, |sum: u64, memory| match memory {
            DmaMemory::User(umem) if umem.uid() == uid => sum.saturating_add(umem.pinned_bytes()),
            _ => sum,
        })
    }

    /// Leaks all the memory.
    pub(super) fn leak(mut self) {
        for object in self.0.iter_mut() {
            mem::forget(mem::take(&mut object.memory));
        }
    }

    /// Adds an object if it has a destroy to repeat or memory to hold. Returns `true` in that case.
    pub(super) fn add(
        &mut self,
        mdev: &RawGdmaDev,
        destroy: Option<DestroyCommand>,
        state: ObjectState,
        memory: &[DmaMemory],
    ) -> bool {
        if state == ObjectState::Destroyed || (state == ObjectState::Unknown && memory.is_empty()) {
            return false;
        }
        let _noio = NoIoScope::new();
        let mut object = HeldObject {
            destroy,
            state,
            dev_id: mdev.dev_id(),
            retry_ticks: 0,
            memory: KVec::new(),
        };
        let added = (object.memory.extend_from_slice(memory, GFP_KERNEL))
            .and_then(|()| self.0.push(object, GFP_KERNEL));
        if added.is_err() && !memory.is_empty() {
            dev_err!(
                mdev.device(),
                "mana_ib: out of memory, so a buffer is never released\n"
            );
            memory.iter().cloned().for_each(mem::forget);
        }
        true
    }

    /// Notes that the firmware has created the object that `new` would destroy.
    pub(super) fn note_created(&mut self, new: &DestroyCommand) {
        use ObjectState::*;
        for object in self.0.iter_mut() {
            match object.destroy {
                Some(old) if (old.object_type, old.handle) != (new.object_type, new.handle) => {}
                Some(old) if old.info.opcode == new.info.opcode => object.state = Destroyed,
                // It is not known whether UD QPs and connected QPs share one set of handles.
                Some(_) if object.state == DestroyPending => object.state = Unknown,
                _ => {}
            }
        }
    }

    /// Sends the pending destroys of function `dev_id` in order, each with exponential backoff in
    /// case it can never succeed. Returns whether any is still pending.
    pub(super) fn repeat_destroys(
        &mut self,
        dev_id: u32,
        skip_backoff: bool,
        send: impl Fn(&DestroyCommand) -> Result<(), CommandError>,
    ) -> bool {
        let is_pending =
            |held: &HeldObject| held.state == ObjectState::DestroyPending && held.dev_id == dev_id;
        for object in self.0.iter_mut().filter(|object| is_pending(object)) {
            let retry_ticks = object.retry_ticks.saturating_add(1);
            let is_due = skip_backoff || retry_ticks.is_power_of_two();
            if let Some(destroy) = object.destroy.filter(|_| is_due) {
                match send(&destroy) {
                    Err(CommandError::NotSent(_)) => break,
                    result => object.state = destroy.state_after(result),
                }
            }
            object.retry_ticks = retry_ticks;
        }
        self.0.iter().any(is_pending)
    }

    /// Removes the objects that are known to be destroyed, and returns their memory.
    pub(super) fn take_destroyed(&mut self) -> KVVec<KVec<DmaMemory>> {
        let (mut released, _noio) = (KVVec::new(), NoIoScope::new());
        self.0.retain(|object| {
            let is_taken = object.state == ObjectState::Destroyed
                && released.reserve(1, GFP_KERNEL).is_ok()
                && (released.push_within_capacity(mem::take(&mut object.memory))).is_ok();
            !is_taken
        });
        released
    }
}
