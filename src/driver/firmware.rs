// SPDX-License-Identifier: GPL-2.0

//! Ownership of the objects in the firmware.
//!
//! Dropping an [`Object`] destroys it. If the firmware does not confirm that, the object's memory
//! is held until the device can no longer use it.

use gdma::command::{Command, Create};
use kernel::{prelude::*, sync::Arc, time::Msecs};

use crate::{
    kernel_ext::work::{new_owned_work, OwnedWork, WorkFunc},
    mana::{CommandError, DestroyCommand, DmaMemory, GdmaDev},
};

/// A destroy is repeated before later ones. This often, it gets a chance without one.
const REPEAT_PERIOD_MS: Msecs = 1000;

struct RepeatDestroys(Arc<GdmaDev>);

impl WorkFunc for RepeatDestroys {
    fn run(&self) -> Option<Msecs> {
        if self.0.repeat_destroys(false) {
            Some(REPEAT_PERIOD_MS)
        } else {
            None
        }
    }
}

/// The firmware of a bound function.
pub(super) struct Firmware {
    repeats: OwnedWork,
    pub(super) mdev: Arc<GdmaDev>,
}

impl Firmware {
    pub(super) fn new(mdev: Arc<GdmaDev>) -> Result<Arc<Self>> {
        let repeats = new_owned_work!(System, Arc::new(RepeatDestroys(mdev.clone()), GFP_KERNEL)?)?;
        Ok(Arc::new(Self { repeats, mdev }, GFP_KERNEL)?)
    }

    /// Sends `command`, and waits for its reply.
    pub(super) fn send<C: Command>(&self, command: &C) -> Result<C::Reply> {
        Ok(self.mdev.send(command)?)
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
        memory: [DmaMemory; N],
    ) -> Result<(C::Reply, Object<N>), CommandError> {
        let created = self.mdev.create(command, tail, &memory)?;
        let object = Object {
            destroy: Some(DestroyCommand::new(&command.destroy(&created.reply))),
            memory,
            firmware: self.clone(),
        };
        if created.is_truncated {
            return Err(CommandError::Unanswered(EPROTO));
        }
        Ok((created.reply, object))
    }
}

impl Drop for Firmware {
    fn drop(&mut self) {
        self.mdev.repeat_destroys(true);
    }
}

/// An object in the firmware, and the `N` pieces of memory that it uses.
pub(super) struct Object<const N: usize = 0> {
    destroy: Option<DestroyCommand>,
    memory: [DmaMemory; N],
    firmware: Arc<Firmware>,
}

impl<const N: usize> Object<N> {
    /// Lets go of an object that another one has, or may have, taken over.
    pub(super) fn disown(mut self) {
        self.destroy = None;
    }

    /// Does not destroy the object, and holds its memory until the command channel closes.
    pub(super) fn leave_in_firmware(self) {
        self.firmware.mdev.hold(&self.memory);
        self.disown();
    }
}

impl<const N: usize> Drop for Object<N> {
    fn drop(&mut self) {
        let Firmware { repeats, mdev } = &*self.firmware;
        if self
            .destroy
            .is_some_and(|destroy| mdev.destroy(destroy, &self.memory))
        {
            repeats.handle().schedule_delayed(REPEAT_PERIOD_MS);
        }
    }
}
