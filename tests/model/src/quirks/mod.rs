// SPDX-License-Identifier: GPL-2.0

//! Quirks: ways in which a working device may differ from the model, in fields that the C driver
//! and rdma-core's provider ignore. `docs/model.md` describes each quirk.

mod cqes;
mod eqes;
mod replies;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::nic::Nic;

/// The value that a quirk writes where the model otherwise writes zero.
pub const JUNK: u32 = u32::MAX;

macro_rules! quirks {
    ($($name:ident,)*) => {
/// A quirk. Its name in the configuration is the variant's name in snake case.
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

/// How often each quirk has been applied, so that a test can check that its workload exercised it.
pub struct QuirkCounts(pub BTreeMap<Quirk, u64>);

impl Default for QuirkCounts {
    fn default() -> Self {
        Self(ALL.iter().map(|&quirk| (quirk, 0)).collect())
    }
}

impl Nic {
    /// Returns whether `quirk` is on, and if so counts it as applied. Call it only where the quirk
    /// will then take effect.
    pub fn use_quirk(&mut self, quirk: Quirk) -> bool {
        let is_on = self.config.quirks.contains(&quirk);
        if is_on {
            *self.quirk_counts.0.entry(quirk).or_default() += 1;
        }
        is_on
    }

    /// Cycles through `values`, one step each time that `quirk` is applied.
    fn rotate<T: Copy>(&self, quirk: Quirk, values: &[T]) -> T {
        values[self.quirk_counts.0[&quirk] as usize % values.len()]
    }
}
