// SPDX-License-Identifier: GPL-2.0

//! What a poll gives to its caller.

use crate::{
    record::Operation,
    wire::{rc::Extra, status::Failure, Side},
};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A datagram was sent.
    Sent,
    /// A datagram arrived.
    Received {
        /// The bytes written, the 40 of the network header included.
        length: u32,
        /// The sender's QP number.
        source_qp: u32,
        /// The immediate data, in host order.
        immediate: Option<u32>,
    },
    /// A request of an RC requester succeeded.
    Done {
        /// What it did.
        operation: Operation,
        /// The bytes that it moved.
        length: u32,
    },
    /// An RC send arrived.
    Message {
        /// The bytes written.
        length: u32,
        /// What came with them.
        extra: Extra,
    },
    /// An RDMA write with immediate data arrived, and used up the receive but not its buffers.
    Written {
        /// The bytes written.
        length: u32,
        /// The immediate data, in host order.
        immediate: u32,
    },
    /// The request failed or was flushed.
    Failed {
        /// The side that it was posted to.
        side: Side,
        /// What went wrong.
        failure: Failure,
        /// The device's code, or 0 where the driver found the fault.
        vendor_code: u32,
    },
}

/// Takes the results of a poll. `O` is the [`Platform::Owner`].
pub trait Sink<O> {
    /// Whether the poll's budget allows another completion.
    fn has_room(&self) -> bool;

    /// Takes the completion of request `id`. Called only when there is room.
    fn complete(&mut self, owner: &O, id: u64, outcome: Outcome);

    /// Learns that a QP has failed.
    ///
    /// The caller is to stop the QP in the device, and then to
    /// [`flush`](crate::CompletionQueue::flush) both of its sides. Until then the device may still
    /// use the buffers of its requests.
    fn fault(&mut self, owner: &O);

    /// Runs `work`, which is not inlined, on the sink. A small sink can move itself aside for
    /// that, and so stay in registers on the other paths.
    #[inline(always)]
    fn lend(&mut self, work: impl FnOnce(&mut Self)) {
        work(self);
    }
}
