// SPDX-License-Identifier: GPL-2.0

//! The work that a NIC leaves to the fabric.

/// Work that a NIC queues for `Fabric::run_until_idle`, because it may involve other NICs.
pub enum Task {
    /// Send the frames of the WQ object with this handle.
    Transmit(u64),
    /// Run the send queue and the MMQ of the QP with this QPN.
    RunQp(u32),
    /// Retry the blocked RC requests of all NICs, since a responder may have become ready.
    RetryBlockedRequests,
}
