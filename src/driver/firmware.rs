// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects in the firmware.
//!
//! Dropping an [`Object`] destroys it. If the firmware does not confirm that, the object's memory
//! is held until the device can no longer use it.

use gdma::command::{Command, Create};
use kernel::{prelude::*, sync::Arc, time::Msecs};

use crate::{
    mana::{CommandError, DestroyCommand, Gdma, Memory},
    rdma::deferred::{new_deferred, Deferred, Job, Next},
};

/// A destroy is repeated before later ones. This often, it gets a chance without one.
const REPEAT_PERIOD_MS: Msecs = 1000;

struct RepeatDestroys(Arc<Gdma>);

impl Job for RepeatDestroys {
    fn run(&self) -> Next {
        if self.0.repeat_destroys(false) {
            Next::After(REPEAT_PERIOD_MS)
        } else {
            Next::Done
        }
    }
}

/// The firmware of a bound function.
pub(super) struct Firmware {
    repeats: Deferred,
    pub(super) gdma: Arc<Gdma>,
}

impl Firmware {
    pub(super) fn new(gdma: Arc<Gdma>) -> Result<Arc<Self>> {
        let repeats = new_deferred!(System, Arc::new(RepeatDestroys(gdma.clone()), GFP_KERNEL)?)?;
        Ok(Arc::new(Self { repeats, gdma }, GFP_KERNEL)?)
    }

    /// Sends `command`, and waits for its reply.
    pub(super) fn send<C: Command>(&self, command: &C) -> Result<C::Reply> {
        Ok(self.gdma.send(command)?)
    }

    /// Creates an object that uses no memory.
    pub(super) fn create<C: Create>(self: &Arc<Self>, command: &C) -> Result<(C::Reply, Object)> {
        Ok(self.create_with(command, &[], [])?)
    }

    /// Creates an object that uses `memory`, with a `command` whose body is followed by `tail`.
    pub(super) fn create_with<C: Create, const N: usize>(
        self: &Arc<Self>,
        command: &C,
        tail: &[u8],
        memory: [Memory; N],
    ) -> Result<(C::Reply, Object<N>), CommandError> {
        let created = self.gdma.create(command, tail, &memory)?;
        let object = Object {
            destroy: Some(DestroyCommand::new(&command.destroy(&created.reply))),
            memory,
            firmware: self.clone(),
        };
        if created.is_cut {
            return Err(CommandError::Unanswered(EPROTO));
        }
        Ok((created.reply, object))
    }
}

impl Drop for Firmware {
    fn drop(&mut self) {
        self.gdma.repeat_destroys(true);
    }
}

/// An object in the firmware, and the `N` pieces of memory that it uses.
pub(super) struct Object<const N: usize = 0> {
    destroy: Option<DestroyCommand>,
    memory: [Memory; N],
    firmware: Arc<Firmware>,
}

impl<const N: usize> Object<N> {
    /// Lets go of an object that another one has, or may have, taken over.
    pub(super) fn disown(mut self) {
        self.destroy = None;
    }

    /// Does not destroy the object, and holds its memory until the command channel closes.
    pub(super) fn leave_in_firmware(self) {
        self.firmware.gdma.hold(&self.memory);
        self.disown();
    }
}

impl<const N: usize> Drop for Object<N> {
    fn drop(&mut self) {
        let Firmware { repeats, gdma } = &*self.firmware;
        if self
            .destroy
            .is_some_and(|destroy| gdma.destroy(destroy, &self.memory))
        {
            repeats.trigger().fire_after(REPEAT_PERIOD_MS);
        }
    }
}
