// SPDX-License-Identifier: GPL-2.0

//! Memory that is held back because the firmware has not confirmed the end of its object.
//!
//! The device may still write to such memory. It is released when one of these shows that the
//! object is gone:
//!
//! - A repeated destroy succeeds.
//! - The firmware gives the object's handle to a new one.
//! - mana.ko closes the command channel, which ends every object.
//!
//! The firmware reuses handles, so a repeated destroy could hit a newer object. A destroy is
//! therefore repeated only if it is known to have had no effect, and only until a create returns
//! its handle. One lock covers the creates and the repeats of both functions.

#![forbid(unsafe_code)]

use gdma::command::{Create, Destroy, Handle, Kind, ObjectType};
use kernel::{prelude::*, sync::Arc};

use super::{channel::Created, CommandError, Gdma, Ring};
use crate::rdma::{deferred::without_io, netdev::with_rtnl, umem::Umem};

/// How often a refused destroy is sent in a row, if it cannot be repeated later.
const ATTEMPTS_IN_A_ROW: u32 = 3;

/// A share in some memory that the device uses. The last one releases it.
#[derive(Clone)]
pub(crate) enum Memory {
    /// Pinned pages of a process.
    User(Arc<Umem>),
    /// A ring of the kernel.
    Kernel(Ring),
}

/// A destroy command, ready to be sent.
#[derive(Clone, Copy)]
pub(crate) struct DestroyCommand {
    kind: &'static Kind,
    object_type: ObjectType,
    handle: Handle,
    body: [u8; 16],
    length: u8,
}

impl DestroyCommand {
    /// Encodes `command`.
    pub(crate) fn new<D: Destroy>(command: &D) -> Self {
        const { assert!(size_of::<D>() <= 16) };
        let mut body = [0; 16];
        for (to, from) in body.iter_mut().zip(command.as_bytes()) {
            *to = *from;
        }
        Self {
            kind: D::KIND,
            object_type: D::OBJECT_TYPE,
            handle: command.handle(),
            body,
            length: size_of::<D>() as u8,
        }
    }

    fn send(&self, gdma: &Gdma) -> Result<(), CommandError> {
        let body = self.body.get(..self.length.into()).unwrap_or_default();
        gdma.send_bytes(self.kind, body)
    }

    fn send_until_accepted(&self, gdma: &Gdma, attempts: u32) -> Result<(), CommandError> {
        let mut result = self.send(gdma);
        for _ in 1..attempts {
            if matches!(result, Err(CommandError::Refused(_))) {
                result = match self.send(gdma) {
                    // That must not hide the refusal, which rules out a later repeat.
                    Err(CommandError::NotSent(_)) => break,
                    next => next,
                };
            }
        }
        result
    }

    /// Whether mana.ko creates objects of this type too. We would not learn that it has been given
    /// the handle, and a refusal can mean that the object is gone.
    fn is_shared_type(&self) -> bool {
        use ObjectType::*;
        matches!(self.object_type, DmaRegion | Eq | WqObject)
    }

    /// What is known of the object after the command has ended with `result`.
    fn state_after(&self, result: Result<(), CommandError>) -> State {
        match result {
            Ok(()) => State::Gone,
            Err(CommandError::NotSent(_)) => State::Repeatable,
            Err(CommandError::Refused(_)) if !self.is_shared_type() => State::Repeatable,
            Err(_) => State::Unknown,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its destroy has had no effect, and is to be sent again.
    Repeatable,
    /// It may or may not exist, and no command can safely tell.
    Unknown,
    /// It no longer exists.
    Gone,
}

/// An object that may still exist, and its memory.
struct Entry {
    /// A create that got no reply has none.
    destroy: Option<DestroyCommand>,
    state: State,
    /// The id of the function that made the object.
    function: u32,
    /// How many chances there have been to repeat the destroy.
    age: u32,
    memory: KVec<Memory>,
}

/// The objects that may still exist. The oldest is first, so children go before their parents.
#[derive(Default)]
pub(super) struct Held(KVVec<Entry>);

impl Held {
    /// Whether any memory is held.
    pub(super) fn has_memory(&self) -> bool {
        self.0.iter().any(|entry| !entry.memory.is_empty())
    }

    /// Keeps the memory for ever.
    pub(super) fn abandon(mut self) {
        for entry in self.0.iter_mut() {
            core::mem::forget(core::mem::take(&mut entry.memory));
        }
    }

    fn add(
        &mut self,
        gdma: &Gdma,
        destroy: Option<DestroyCommand>,
        state: State,
        memory: &[Memory],
    ) {
        if state == State::Gone || (state == State::Unknown && memory.is_empty()) {
            return;
        }
        let added = without_io(|| {
            let mut entry = Entry {
                destroy,
                state,
                function: gdma.id(),
                age: 0,
                memory: KVec::new(),
            };
            entry.memory.extend_from_slice(memory, GFP_KERNEL)?;
            self.0.push(entry, GFP_KERNEL)
        });
        if added.is_err() && !memory.is_empty() {
            dev_err!(
                gdma.device(),
                "mana_ib: out of memory, so a buffer is never released\n"
            );
            memory.iter().cloned().for_each(core::mem::forget);
        }
        gdma.session.watch();
    }

    /// Notes that the firmware has made a new object, which `new` would destroy.
    fn note_created(&mut self, new: &DestroyCommand) {
        for entry in self.0.iter_mut() {
            match entry.destroy {
                Some(old) if (old.object_type, old.handle) != (new.object_type, new.handle) => {}
                Some(old) if old.kind.opcode == new.kind.opcode => entry.state = State::Gone,
                // Whether UD and connected QPs share their handles is not known.
                Some(_) if entry.state == State::Repeatable => entry.state = State::Unknown,
                _ => {}
            }
        }
    }

    /// Repeats destroys in order, each less and less often in case it can never succeed.
    fn repeat(&mut self, gdma: &Gdma, even_if_not_due: bool) {
        for entry in self.repeatable(gdma) {
            let age = entry.age.saturating_add(1);
            if let Some(destroy) = entry
                .destroy
                .filter(|_| even_if_not_due || age.is_power_of_two())
            {
                let result = destroy.send(gdma);
                if matches!(result, Err(CommandError::NotSent(_))) {
                    return;
                }
                entry.state = destroy.state_after(result);
            }
            entry.age = age;
        }
    }

    fn repeatable(&mut self, gdma: &Gdma) -> impl Iterator<Item = &mut Entry> {
        let function = gdma.id();
        (self.0.iter_mut())
            .filter(move |entry| entry.state == State::Repeatable && entry.function == function)
    }

    /// Removes the objects that are gone, and returns their memory.
    fn take_gone(&mut self) -> KVVec<KVec<Memory>> {
        let mut gone = KVVec::new();
        self.0.retain(|entry| {
            let is_taken = entry.state == State::Gone
                && without_io(|| gone.reserve(1, GFP_KERNEL)).is_ok()
                && (gone.push_within_capacity(core::mem::take(&mut entry.memory))).is_ok();
            !is_taken
        });
        gone
    }
}

impl Gdma {
    /// Runs `work` on the held objects, unless the channel is closed and they are all gone.
    fn with_held<R>(&self, work: impl FnOnce(&mut Held) -> R) -> Option<R> {
        Some(self.with_held_keeping(work)?.0)
    }

    /// Also returns the memory that can be released. Drop that under no lock: unpinning a page can
    /// wait for I/O, which can wait for a destroy.
    fn with_held_keeping<R>(
        &self,
        work: impl FnOnce(&mut Held) -> R,
    ) -> Option<(R, KVVec<KVec<Memory>>)> {
        let mut held = self.session.held.lock();
        let held = (*held).as_mut().filter(|_| !self.session.is_closed())?;
        let result = work(held);
        // Nothing is found to be gone while the device is silent, and many objects may be held.
        let may_have_gone = !held.0.is_empty() && !self.is_silent();
        Some((
            result,
            if may_have_gone {
                held.take_gone()
            } else {
                KVVec::new()
            },
        ))
    }

    /// Sends `command` and then `tail`. Holds `memory` if that may have made an object without a name.
    pub(crate) fn create<C: Create>(
        &self,
        command: &C,
        tail: &[u8],
        memory: &[Memory],
    ) -> Result<Created<C>, CommandError> {
        let create = |held: &mut Held| {
            let result = self.send_create(command, tail);
            match &result {
                Ok(created) if !held.0.is_empty() => {
                    held.note_created(&DestroyCommand::new(&command.destroy(&created.reply)));
                }
                Err(CommandError::Unanswered(_)) => held.add(self, None, State::Unknown, memory),
                _ => {}
            }
            result
        };
        (self.with_held(create)).unwrap_or(Err(CommandError::NotSent(ETIMEDOUT)))
    }

    /// Sends `destroy`, and holds `memory` unless that succeeds. Returns whether it is to be repeated.
    pub(crate) fn destroy(&self, destroy: DestroyCommand, memory: &[Memory]) -> bool {
        let send = |attempts| {
            self.with_held_keeping(|held| {
                held.repeat(self, false);
                let state = destroy.state_after(destroy.send_until_accepted(self, attempts));
                held.add(self, Some(destroy), state, memory);
                state == State::Repeatable
            })
        };
        // mana.ko creates its queues under this lock, so it cannot get the handle between attempts.
        let repeat = if destroy.is_shared_type() {
            with_rtnl(|| send(ATTEMPTS_IN_A_ROW))
        } else {
            send(1)
        };
        matches!(repeat, Some((true, _)))
    }

    /// Holds `memory` until the channel closes.
    pub(crate) fn hold(&self, memory: &[Memory]) {
        self.with_held(|held| held.add(self, None, State::Unknown, memory));
    }

    /// Repeats this function's destroys. Returns whether any is left to repeat.
    pub(crate) fn repeat_destroys(&self, even_if_not_due: bool) -> bool {
        let is_left = self.with_held(|held| {
            held.repeat(self, even_if_not_due);
            held.repeatable(self).next().is_some()
        });
        is_left == Some(true)
    }

    /// How many bytes that the user `uid` has pinned are held.
    pub(crate) fn held_bytes(&self, uid: u32) -> u64 {
        let held = self.session.held.lock();
        let entries = held.iter().flat_map(|held| held.0.iter());
        (entries.flat_map(|entry| entry.memory.iter())).fold(0, |sum: u64, memory| match memory {
            Memory::User(umem) if umem.uid() == uid => sum.saturating_add(umem.pinned_bytes()),
            _ => sum,
        })
    }
}
