// SPDX-License-Identifier: GPL-2.0

//! Sending firmware commands, and owning the objects that they create.

use gdma::hw::cmd::{Command, Create, ObjectType};
use kernel::{fmt, prelude::*, sync::Arc, time::Msecs};

use super::live_objects::{LiveObject, LiveObjects, ObjectId};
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
    live: Pin<KBox<LiveObjects>>,
    pub(super) mdev: Arc<GdmaDev>,
}

impl Firmware {
    pub(super) fn new(mdev: Arc<GdmaDev>) -> Result<Arc<Self>> {
        let work = Arc::new(RepeatDestroys(mdev.clone()), GFP_KERNEL)?;
        let fw = Self {
            repeat_destroys: new_owned_work!(System, work)?,
            live: LiveObjects::new()?,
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
        let destroy = DestroyCommand::new(&command.destroy(&created.reply));
        let id = self
            .live
            .add(LiveObject { destroy, memory })
            .map_err(|object| {
                self.destroy(&object);
                // The command has taken effect, so it has consumed its DMA regions.
                CommandError::Unanswered(ENOMEM)
            })?;
        let object = FwObject {
            id,
            fw: Some(self.clone()),
        };
        if created.is_truncated {
            return Err(CommandError::Unanswered(EPROTO));
        }
        Ok((created.reply, object))
    }

    /// Destroys all objects. Dropping their [`FwObject`]s then does nothing.
    pub(super) fn destroy_all(&self) {
        use ObjectType::*;
        // An object goes before those that it uses.
        for object_type in [
            Qp,
            WqObject,
            Mr,
            Dm,
            Cq,
            Pd,
            DoorbellPage,
            Adapter,
            Eq,
            DmaRegion,
        ] {
            for object in self.live.take_all(object_type) {
                self.destroy(&object);
            }
        }
    }

    fn destroy(&self, object: &LiveObject) {
        let must_repeat = self.mdev.destroy(object.destroy, &object.memory);
        if must_repeat {
            (self.repeat_destroys.handle()).schedule_delayed(REPEAT_PERIOD_MS);
        }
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
    id: ObjectId,
    /// `None` once the object is no longer ours to destroy.
    fw: Option<Arc<Firmware>>,
}

impl FwObject {
    /// Drops the object without a destroy command, because another object may now own it.
    pub(super) fn disown(mut self) {
        self.take();
    }

    /// Does not destroy the object, because the step `failed` has failed. Its memory is held until
    /// the command channel closes.
    pub(super) fn leave_in_firmware(mut self, failed: &str) {
        if let Some((object, fw)) = self.take() {
            fw.mdev.hold(failed, &object.memory);
        }
    }

    fn take(&mut self) -> Option<(LiveObject, Arc<Firmware>)> {
        let fw = self.fw.take()?;
        Some((fw.live.take(self.id)?, fw))
    }
}

impl Drop for FwObject {
    fn drop(&mut self) {
        if let Some((object, fw)) = self.take() {
            fw.destroy(&object);
        }
    }
}
