// SPDX-License-Identifier: GPL-2.0

//! Posting: a work request (WR) becomes a WQE in the ring, and a shadow WQE for the poller.
//!
//! To post a list, call a `post_*` function for each WR and then ring the doorbell once. Those
//! functions are in `post/ud.rs`, `post/rc.rs` and `post/recv.rs`.

mod rc;
mod recv;
mod ring;
pub mod shadow;
mod shadow_wqe;
mod size;
mod ud;

use crate::{hw::wqe::GdmaSge, platform::Platform, wc::WcOpcode};
pub use rc::RcRequester;
pub use ring::WqRing;
pub use shadow_wqe::ShadowWqe;
pub(crate) use shadow_wqe::WrSeq;
pub use size::WqSize;
pub use ud::{UdSendWr, UdSender};

/// Why a WR was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostError {
    /// The queue has no room for another WR.
    Full,
    /// The WR has more SGEs than the queue was created for.
    TooManySges,
    /// The WR exceeds the largest message size.
    TooLong,
}

/// The posting end of an SQ or an RQ.
pub struct WorkQueue<P: Platform> {
    ring: WqRing<P>,
    shadow: shadow::Producer<P>,
    max_sge: u32,
}

impl<P: Platform> WorkQueue<P> {
    /// Joins a ring and a shadow queue, which were both allocated for `size`.
    pub fn new(size: WqSize, ring: WqRing<P>, shadow: shadow::Producer<P>) -> Self {
        Self {
            ring,
            shadow,
            max_sge: size.max_sge,
        }
    }

    /// Accepts a WR on a QP in the error state. It gets no WQE, so only a flush can complete it.
    #[inline]
    pub fn post_for_flush(&mut self, wr_id: P::WrId, opcode: WcOpcode) -> Result<(), PostError> {
        self.push_shadow(ShadowWqe::flush_only(wr_id, opcode))
    }

    /// Makes the posted WRs visible to the poller, and then to the device.
    #[inline]
    pub fn ring_doorbell(&mut self) {
        self.shadow.publish();
        self.ring.ring_doorbell(0);
    }

    /// Makes the posted WRs visible to the poller only. The next doorbell tells the device.
    #[inline]
    pub fn publish(&mut self) {
        self.shadow.publish();
    }

    /// Removes the WQEs that no doorbell has announced. Their WRs stay pending, to be flushed.
    pub fn discard_unannounced(&mut self) {
        self.ring.discard_unannounced();
    }

    /// Posts the pending WRs of `old` again on this empty queue, without ringing the doorbell.
    ///
    /// Both must be UD queues of the same size. `old` must be detached from its CQ, and have no WR
    /// from [`Self::post_for_flush`].
    pub fn repost_from(&mut self, old: &Self) {
        let Some(oldest) = old.shadow.pending().next() else {
            return;
        };
        let distance = self.ring.head.wrapping_sub(oldest.wqe_offset());
        self.ring.copy_wqes(&old.ring, oldest.wqe_offset());
        for wqe in old.shadow.pending() {
            // This cannot fail, as the queues have the same size.
            let _ = self.push_shadow(wqe.moved_by(distance));
        }
        self.publish();
    }

    #[inline(always)]
    fn push_shadow(&mut self, wqe: ShadowWqe<P::WrId>) -> Result<(), PostError> {
        self.shadow.push(wqe).then_some(()).ok_or(PostError::Full)
    }
}

/// Splits off the first SGE, which every WQE has. An empty list gets a dummy.
#[inline]
fn split_sg_list<S>(sg_list: &[S], max_sge: u32) -> Result<(GdmaSge, &[S]), PostError>
where
    S: Copy + Into<GdmaSge>,
{
    match sg_list {
        _ if sg_list.len() > max_sge as usize => Err(PostError::TooManySges),
        [first, rest @ ..] => Ok(((*first).into(), rest)),
        [] => Ok((GdmaSge::DUMMY, sg_list)),
    }
}

/// The number of SGEs in a list, given the `rest` after its first.
#[inline]
fn num_sge<S>(rest: &[S]) -> u32 {
    (rest.len() as u32).wrapping_add(1)
}

/// The bytes in an SGE list. The sum saturates.
#[inline(always)]
fn total_length<S: Copy + Into<GdmaSge>>(first: GdmaSge, rest: &[S]) -> u32 {
    rest.iter()
        .fold(first.size, |sum, &sge| sum.saturating_add(sge.into().size))
}
