// SPDX-License-Identifier: GPL-2.0

//! The list of the objects that exist in the firmware, for destroying them all at once.

use gdma::hw::cmd::ObjectType;
use kernel::{new_mutex, prelude::*, sync::Mutex};

use crate::{
    kernel_ext::mm::NoIoScope,
    mana::{DestroyCommand, DmaMemory},
};

/// What it takes to destroy an object.
pub(super) struct LiveObject {
    pub(super) destroy: DestroyCommand,
    pub(super) memory: KVec<DmaMemory>,
}

/// An object's place in the list.
#[derive(Clone, Copy)]
pub(super) struct ObjectId {
    index: usize,
    /// Tells the object from later ones at the same index.
    number: u64,
}

enum Slot {
    Used(u64, LiveObject),
    /// With the index of the next free slot, which may be the length of the list.
    Free(usize),
}

#[derive(Default)]
struct Slots {
    slots: KVVec<Slot>,
    first_free: usize,
    next_number: u64,
}

/// An array, because a tree would add about 1,000 instructions to the life of each object.
#[pin_data]
pub(super) struct LiveObjects {
    #[pin]
    slots: Mutex<Slots>,
}

impl LiveObjects {
    pub(super) fn new() -> Result<Pin<KBox<Self>>> {
        let list = pin_init!(Self { slots <- new_mutex!(Slots::default(), "LiveObjects::slots") });
        KBox::pin_init(list, GFP_KERNEL)
    }

    /// Gives `object` back if memory is short.
    pub(super) fn add(&self, object: LiveObject) -> Result<ObjectId, LiveObject> {
        let list = &mut *self.slots.lock();
        let (index, number) = (list.first_free, list.next_number);
        if index == list.slots.len() {
            // Reclaim must not wait for a disk, whose reconnection needs this lock.
            let _noio = NoIoScope::new();
            let _checked_below = list
                .slots
                .push(Slot::Free(index.wrapping_add(1)), GFP_KERNEL);
        }
        let Some(slot @ &mut Slot::Free(next)) = list.slots.get_mut(index) else {
            return Err(object);
        };
        *slot = Slot::Used(number, object);
        (list.first_free, list.next_number) = (next, number.wrapping_add(1));
        Ok(ObjectId { index, number })
    }

    /// Returns `None` if the object has been taken already.
    pub(super) fn take(&self, id: ObjectId) -> Option<LiveObject> {
        let list = &mut *self.slots.lock();
        let slot = list.slots.get_mut(id.index);
        let slot =
            slot.filter(|slot| matches!(slot, Slot::Used(number, _) if *number == id.number))?;
        let next = core::mem::replace(&mut list.first_free, id.index);
        match core::mem::replace(slot, Slot::Free(next)) {
            Slot::Used(_, object) => Some(object),
            Slot::Free(_) => None,
        }
    }

    /// Removes the objects of one type, as the iterator reaches them.
    pub(super) fn take_all(
        &self,
        object_type: ObjectType,
    ) -> impl Iterator<Item = LiveObject> + '_ {
        let len = self.slots.lock().slots.len();
        (0..len).filter_map(move |index| {
            let number = match self.slots.lock().slots.get(index)? {
                Slot::Used(number, object) if object.destroy.object_type == object_type => *number,
                _ => return None,
            };
            self.take(ObjectId { index, number })
        })
    }
}
