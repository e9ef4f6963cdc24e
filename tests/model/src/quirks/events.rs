// SPDX-License-Identifier: GPL-2.0

//! The quirks of EQEs.

use super::{Quirk, JUNK};
use crate::nic::Nic;
use crate::objects::SUBTYPE_MASK;
use crate::queue::Event;

/// Types that mana.ko has no name for.
const UNKNOWN_TYPES: [u8; 5] = [0, 2, 63, 177, 255];
/// The bits of the last word between the type and the owner bits.
const INFO_RESERVED: u32 = 0x1fff_ff00;

impl Nic {
    /// An event as the quirks that are on change it, after the extra event that precedes it.
    pub fn apply_event_quirks(&mut self, mut event: Event) -> impl Iterator<Item = Event> {
        let extra = self.use_quirk(Quirk::UnknownEqeTypes).then(|| Event {
            kind: self.rotate(Quirk::UnknownEqeTypes, &UNKNOWN_TYPES),
            ..event
        });
        if event.kind == Event::QP_FATAL && self.use_quirk(Quirk::FatalEventSubtypeBits) {
            event.details[0] |= SUBTYPE_MASK;
        }
        if self.use_quirk(Quirk::EqeReservedJunk) {
            event.reserved = INFO_RESERVED;
            event.details[1..].fill(JUNK);
            // Only a QP-fatal event uses all of its first word.
            event.details[0] |= match event.kind {
                Event::QP_FATAL => 0,
                Event::COMPLETION => JUNK << 24,
                _ => JUNK,
            };
        }
        extra.into_iter().chain([event])
    }
}
