// SPDX-License-Identifier: GPL-2.0

//! Sending firmware commands, and owning the objects that they create.

use gdma::hw::cmd::{Command, Create};
use kernel::{fmt, prelude::*, sync::Arc, time::Msecs};

use crate::{
    kernel_ext::work::{new_owned_work, OwnedWork, WorkFunc},
    mana::{CommandError, DestroyCommand, DmaMemory, GdmaDev},
};

/// How often failed destroys are considered for a retry, besides before each later destroy.
const REPEAT_PERIOD_MS: Msecs = 1000;

struct RepeatDestroys(Arc<GdmaDev>);

impl WorkFunc for RepeatDestroys {
    fn run(&self) -> Option<Msecs> {
        self.0.repeat_destroys(false).then_some(REPEAT_PERIOD_MS)
    }
}

/// The firmware of the function that the driver is bound to.
pub(super) struct Firmware {
    repeat_destroys: OwnedWork,
    pub(super) mdev: Arc<GdmaDev>,
}

impl Firmware {
    pub(super) fn new(mdev: Arc<GdmaDev>) -> Result<Arc<Self>> {
        let work = Arc::new(RepeatDestroys(mdev.clone()), GFP_KERNEL)?;
        let fw = Self {
            repeat_destroys: new_owned_work!(System, work)?,
            mdev,
        };
        Ok(Arc::new(fw, GFP_KERNEL)?)
    }

    /// Sends `command`, and waits for its reply.
    pub(super) fn send<C: Command>(&self, command: &C) -> Result<C::Reply> {
        Ok(self.mdev.send(command)?)
    }

    /// Logs a value in a reply that cannot be right, and returns the error for the verb.
    pub(super) fn bad_reply(&self, message: fmt::Arguments<'_>) -> Error {
        self.mdev.log.bad_reply(message)
    }

    /// Creates an object that uses no host memory.
    pub(super) fn create<C: Create>(self: &Arc<Self>, command: &C) -> Result<(C::Reply, FwObject)> {
        Ok(self.create_with(command, &[], KVec::new())?)
    }

    /// Creates an object that uses `memory`, with a `command` whose body is followed by `tail`.
    pub(super) fn create_with<C: Create>(
        self: &Arc<Self>,
        command: &C,
        tail: &[u8],
        memory: KVec<DmaMemory>,
    ) -> Result<(C::Reply, FwObject), CommandError> {
        let created = self.mdev.create(command, tail, &memory)?;
        let object = FwObject {
            destroy: Some(DestroyCommand::new(&command.destroy(&created.reply))),
            memory,
            fw: self.clone(),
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

/// An object in the firmware, such as a PD or a QP, and the host memory that it uses.
///
/// Dropping it sends the destroy command. If the firmware does not confirm that, the memory is held
/// until the device can no longer use it: see `src/mana/held.rs`.
pub(super) struct FwObject {
    destroy: Option<DestroyCommand>,
    memory: KVec<DmaMemory>,
    fw: Arc<Firmware>,
}

impl FwObject {
    /// Drops the object without a destroy command, because another object may now own it.
    pub(super) fn disown(mut self) {
        self.destroy = None;
    }

    /// Does not destroy the object, because the step `failed` has failed. Its memory is held until
    /// the command channel closes.
    pub(super) fn leave_in_firmware(self, failed: &str) {
        self.fw.mdev.hold(failed, &self.memory);
        self.disown();
    }
}

impl Drop for FwObject {
    fn drop(&mut self) {
        let Some(destroy) = self.destroy else { return };
        let must_repeat = self.fw.mdev.destroy(destroy, &self.memory);
        if must_repeat {
            let work = self.fw.repeat_destroys.handle();
            work.schedule_delayed(REPEAT_PERIOD_MS);
        }
    }
}
