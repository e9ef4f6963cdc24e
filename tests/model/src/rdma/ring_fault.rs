// SPDX-License-Identifier: GPL-2.0

//! The faults of the `ring_fault` op.

use serde::Deserialize;

/// A way in which the rings of all QPs differ from what rdma-core relies on.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum RingFault {
    /// RESET keeps the positions, even of rdma-core's rings.
    KeptPositions,
    /// A receive's CQE has the WQE's position modulo the size of the ring.
    ReducedOffsets,
    /// An RC receive's CQE has the id of the read queue.
    WrongQueue,
    /// A receive fails if its WQE straddles the end of the ring.
    NoStraddling,
}
