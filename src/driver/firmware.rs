// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects in the firmware.
//!
//! Dropping an [`Object`] destroys it. If the firmware does not confirm that, the device may go on
//! using the object's memory, so the memory is kept:
//!
//! - After a refusal, until the command succeeds. It is sent again before later destroys.
//! - After silence, until unbinding. The command is not repeated, because it may have worked, and
//!   the name may be another object's by now.
//!
//! What is left at unbinding is freed only if the device has fallen silent or is being reset, as
//! mana.ko then frees its own rings too. A device that still answers keeps it for ever.

use gdma::command::{Command, Kind, Status};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::memory::Memory;
use crate::mana::{CommandError, Gdma};

/// A destroy command, ready to be sent.
#[derive(Clone, Copy)]
struct Destroy {
    kind: &'static Kind,
    body: [u8; 16],
    length: usize,
}

impl Destroy {
    fn new<C: Command<Reply = ()>>(command: &C) -> Self {
        let mut body = [0; 16];
        const { assert!(size_of::<C>() <= 16) };
        body.iter_mut()
            .zip(command.as_bytes())
            .for_each(|(to, from)| *to = *from);
        Self {
            kind: C::KIND,
            body,
            length: size_of::<C>(),
        }
    }

    /// The coming reset destroys every object, whatever becomes of the command.
    fn send(&self, gdma: &Gdma) -> Result<(), CommandError> {
        let body = self.body.get(..self.length).unwrap_or_default();
        let result = gdma.exchange(self.kind, &[body], &mut [], Status::DONE);
        result.or_else(|error| gdma.is_resetting().then_some(()).ok_or(error))
    }
}

/// An object that the firmware refused to destroy, and its memory.
struct Survivor {
    destroy: Destroy,
    memory: KVec<Memory>,
    /// The number of destroys since.
    age: u32,
}

struct Leftovers {
    /// Oldest first, so that children go before their parents.
    refused: KVec<Survivor>,
    unanswered: KVec<Memory>,
    /// The latest destroy did not time out.
    alive: bool,
    gdma: Arc<Gdma>,
}

/// Adds `memory` to `kept`. Without room for that, the memory is lost.
fn keep(kept: &mut KVec<Memory>, memory: &[Memory]) {
    if kept.extend_from_slice(memory, GFP_KERNEL).is_err() {
        memory.iter().for_each(Memory::abandon);
    }
}

impl Leftovers {
    /// Sends `destroy`, and keeps `memory` if no answer comes. Returns whether it was refused.
    fn attempt(&mut self, destroy: Destroy, memory: &[Memory]) -> bool {
        let outcome = destroy.send(&self.gdma);
        self.alive = !matches!(outcome, Err(CommandError::Unanswered(error)) if error == ETIMEDOUT);
        if let Err(CommandError::Unanswered(_)) = outcome {
            keep(&mut self.unanswered, memory);
        }
        matches!(outcome, Err(CommandError::Refused(_)))
    }

    /// Destroys an object, or notes that it has survived. Without room for that, its memory is lost.
    fn destroy(&mut self, destroy: Destroy, memory: &[Memory]) {
        if self.attempt(destroy, memory) {
            let mut survivor = Survivor {
                destroy,
                memory: KVec::new(),
                age: 0,
            };
            keep(&mut survivor.memory, memory);
            if self.refused.push(survivor, GFP_KERNEL).is_err() {
                memory.iter().for_each(Memory::abandon);
            }
        }
    }

    /// Repeats refused commands in order, each less and less often in case it can never succeed.
    fn retry(&mut self) {
        let mut refused = core::mem::take(&mut self.refused);
        refused.retain(|survivor| {
            survivor.age = survivor.age.saturating_add(1);
            !survivor.age.is_power_of_two() || self.attempt(survivor.destroy, &survivor.memory)
        });
        self.refused = refused;
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        for survivor in core::mem::take(&mut self.refused) {
            if self.attempt(survivor.destroy, &survivor.memory) {
                survivor.memory.iter().for_each(Memory::abandon);
            }
        }
        if self.alive && !self.gdma.is_resetting() {
            self.unanswered.iter().for_each(Memory::abandon);
        }
    }
}

/// The firmware of a bound function.
#[pin_data]
pub(super) struct Firmware {
    #[pin]
    leftovers: Mutex<Leftovers>,
    pub(super) gdma: Arc<Gdma>,
}

impl Firmware {
    pub(super) fn new(gdma: Arc<Gdma>) -> Result<Arc<Self>> {
        let leftovers = Leftovers {
            refused: KVec::new(),
            unanswered: KVec::new(),
            alive: true,
            gdma: gdma.clone(),
        };
        let firmware = pin_init!(Self {
            leftovers <- new_mutex!(leftovers, "Firmware::leftovers"),
            gdma,
        });
        Arc::pin_init(firmware, GFP_KERNEL)
    }

    /// Sends `command`, and waits for its reply.
    pub(super) fn send<C: Command>(&self, command: &C) -> Result<C::Reply> {
        Ok(self.gdma.send(command)?)
    }

    /// Takes charge of a new object, which `destroy` ends and which uses `memory`.
    pub(super) fn own<const N: usize>(
        self: &Arc<Self>,
        destroy: impl Command<Reply = ()>,
        memory: [Memory; N],
    ) -> Object<N> {
        Object {
            destroy: Some(Destroy::new(&destroy)),
            memory,
            firmware: self.clone(),
        }
    }

    fn destroy(&self, destroy: Destroy, memory: &[Memory]) {
        let mut leftovers = self.leftovers.lock();
        leftovers.retry();
        leftovers.destroy(destroy, memory);
    }
}

/// An object in the firmware, and the `N` pieces of memory that it uses.
pub(super) struct Object<const N: usize = 0> {
    destroy: Option<Destroy>,
    memory: [Memory; N],
    firmware: Arc<Firmware>,
}

impl<const N: usize> Object<N> {
    /// Lets go of an object that another one has taken over.
    pub(super) fn disown(mut self) {
        self.destroy = None;
    }

    /// Gives up on an object that another one may have taken over, as if its destroy had gone
    /// unanswered.
    pub(super) fn strand(mut self) {
        self.destroy = None;
        keep(&mut self.firmware.leftovers.lock().unanswered, &self.memory);
    }
}

impl<const N: usize> Drop for Object<N> {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            self.firmware.destroy(destroy, &self.memory);
        }
    }
}
