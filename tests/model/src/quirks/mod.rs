// SPDX-License-Identifier: GPL-2.0

//! Quirks: ways in which a healthy device may differ from the model, in places that the C driver
//! and rdma-core's provider do not look at. `docs/model.md` says what each one does.

mod cqes;
mod events;
mod replies;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::nic::Nic;

/// What a quirk writes where the model otherwise writes zero.
pub const JUNK: u32 = u32::MAX;

macro_rules! quirks {
    ($($name:ident,)*) => {
        /// One quirk, by its name in the configuration.
        #[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Quirk {
            $($name,)*
        }

        const ALL: &[Quirk] = &[$(Quirk::$name,)*];
    };
}

quirks! {
    OpcodeNotEchoed,
    VersionNotEchoed,
    DeviceNotEchoed,
    ActivityNotEchoed,
    OwnActivityIds,
    ReplySizeUnset,
    ReplySizePadded,
    ReplyReservedJunk,
    ReplyUnusedJunk,
    ReplyUnusedZero,
    RepliesWithoutPadding,
    OldReplyVersions,
    LongerReplies,
    SuccessAsMoreEntries,
    RefusalsWithJunk,
    RefusalsWithoutBody,
    UnknownFeatureBits,
    UnderstatedLimits,
    HandlesFromZero,
    CqeReservedJunk,
    CqeUnusedJunk,
    CqeSubtypeBits,
    PaddedReceiveLengths,
    ReceiveLengthsWithCrc,
    UnsignalledSendCqes,
    UnknownCqeTypes,
    ExtraCqesForNoQueue,
    ExtraCqesForLiveQueues,
    EqeReservedJunk,
    FatalEventSubtypeBits,
    UnknownEqeTypes,
}

/// How often each quirk has acted, so that a test can tell that its workload met it.
pub struct QuirkCounts(pub BTreeMap<Quirk, u64>);

impl Default for QuirkCounts {
    fn default() -> Self {
        Self(ALL.iter().map(|&quirk| (quirk, 0)).collect())
    }
}

impl Nic {
    /// Whether `quirk` is on. Call it only where the quirk then acts, since this counts.
    pub fn use_quirk(&mut self, quirk: Quirk) -> bool {
        let is_on = self.config.quirks.contains(&quirk);
        if is_on {
            *self.quirk_counts.0.entry(quirk).or_default() += 1;
        }
        is_on
    }

    /// The next of `values` in turn, for a quirk that has just been used.
    fn rotate<T: Copy>(&self, quirk: Quirk, values: &[T]) -> T {
        values[self.quirk_counts.0[&quirk] as usize % values.len()]
    }
}
