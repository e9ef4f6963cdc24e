// SPDX-License-Identifier: GPL-2.0

//! Posting: from the caller's SGE list straight into the ring.

use crate::{
    shadow::{Producer, Record},
    wire::wqe::{self, Sge, UdSend, UdSource},
    Geometry, Platform, WorkRing,
};

/// Why a request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostError {
    /// The queue holds as many requests as it can.
    Full,
    /// The request has more SGEs than the queue was made for.
    TooManySges,
    /// The request is longer than any message.
    TooLong,
}

/// The posting end of a send or receive queue.
///
/// Push a list of requests, then [`commit`](Self::commit) once.
pub struct WorkQueue<P: Platform> {
    pub(crate) ring: WorkRing<P>,
    pub(crate) shadow: Producer<P>,
    pub(crate) sges: u32,
}

impl<P: Platform> WorkQueue<P> {
    /// Joins a ring and a shadow queue, both sized by `geometry`.
    pub fn new(geometry: Geometry, ring: WorkRing<P>, shadow: Producer<P>) -> Self {
        Self {
            ring,
            shadow,
            sges: geometry.sges(),
        }
    }

    /// Writes a UD send of the data in `sges`.
    #[inline(always)]
    pub fn push_send<S>(
        &mut self,
        id: u64,
        source: &mut UdSource,
        send: &UdSend,
        sges: &[S],
    ) -> Result<(), PostError>
    where
        S: Copy + Into<Sge>,
    {
        // The usual case has an arm of its own, which compiles to straight-line code.
        match sges {
            [only] => self.write_send::<S>(id, source, send, || (*only).into(), &[]),
            _ => split(sges, self.sges)
                .and_then(|(first, rest)| self.write_send(id, source, send, || first, rest)),
        }
    }

    /// Writes a receive into the buffers in `sges`.
    #[inline(always)]
    pub fn push_receive<S>(&mut self, id: u64, sges: &[S]) -> Result<(), PostError>
    where
        S: Copy + Into<Sge>,
    {
        match sges {
            [only] => self.write_receive::<S>(id, (*only).into(), &[]),
            _ => {
                split(sges, self.sges).and_then(|(first, rest)| self.write_receive(id, first, rest))
            }
        }
    }

    /// Writes a receive whose last buffer is `overflow`. That takes what does not fit in `sges`,
    /// and no completion counts it. The geometry must be [made for it](Geometry::with_overflow).
    #[inline]
    pub fn push_receive_with_overflow<S>(
        &mut self,
        id: u64,
        sges: &[S],
        overflow: Sge,
    ) -> Result<(), PostError>
    where
        S: Copy + Into<Sge>,
    {
        let (first, rest) = split(sges, self.sges)?;
        let start = self.ring.position;
        self.record(Record::receive(id, start, length(first, rest)))?;
        let unit = wqe::first_receive_unit(count(rest).wrapping_add(1), first);
        let next = self.ring.write(start, unit);
        let rest = rest.iter().map(|&sge| sge.into());
        self.ring
            .finish_with(next, Iterator::chain(rest, [overflow]));
        Ok(())
    }

    /// Writes a receive of an RC QP, which is to be followed by [`Self::commit_counted`].
    #[inline(always)]
    pub fn push_counted<S>(&mut self, id: u64, sges: &[S]) -> Result<(), PostError>
    where
        S: Copy + Into<Sge>,
    {
        if self.shadow.unpublished() == u8::MAX.into() {
            self.commit_counted();
        }
        self.push_receive(id, sges)
    }

    /// Takes a request for a queue that is being flushed. The device is not told.
    #[inline]
    pub fn push_withheld(&mut self, id: u64) -> Result<(), PostError> {
        self.record(Record::withheld(id))
    }

    /// Hands what was pushed to the poller, then to the device with one doorbell.
    #[inline]
    pub fn commit(&mut self) {
        self.shadow.publish();
        self.ring.announce(0);
    }

    /// Hands what was pushed to the poller alone. The next [`Self::commit`] tells the device.
    #[inline]
    pub fn publish(&mut self) {
        self.shadow.publish();
    }

    /// Makes sure that the device never learns of what was only [published](Self::publish).
    pub fn withdraw(&mut self) {
        self.ring.rewind();
    }

    /// Posts the pending requests of `old` again, as far as [`Self::publish`].
    ///
    /// Both are UD queues of one geometry. This one is empty, and `old` has no withheld request and
    /// is no longer polled.
    pub fn take_over(&mut self, old: &Self) {
        let Some(start) = old.shadow.outstanding().next().map(|oldest| oldest.start()) else {
            return;
        };
        let distance = self.ring.position.wrapping_sub(start);
        self.ring.append(&old.ring, start);
        for record in old.shadow.outstanding() {
            // The two queues hold equally many.
            let _ = self.record(record.moved_by(distance));
        }
        self.publish();
    }

    /// Also tells the device how many receives there are, as an RC responder grants credit for them.
    #[inline]
    pub fn commit_counted(&mut self) {
        let count = self.shadow.unpublished() as u8;
        self.shadow.publish();
        self.ring.announce(count);
    }

    /// `first` is read only when its turn comes, as there are not enough registers to hold it.
    #[inline(always)]
    fn write_send<S: Copy + Into<Sge>>(
        &mut self,
        id: u64,
        source: &mut UdSource,
        send: &UdSend,
        first: impl FnOnce() -> Sge,
        rest: &[S],
    ) -> Result<(), PostError> {
        let start = self.ring.position;
        self.record(Record::send(id, start, source.signals(send)))?;
        let next = self
            .ring
            .write(start, source.first_unit(send, rest.len() as u32));
        let next = self.ring.write(next, source.second_unit(send, first()));
        self.ring.finish(next, rest);
        Ok(())
    }

    #[inline(always)]
    fn write_receive<S: Copy + Into<Sge>>(
        &mut self,
        id: u64,
        first: Sge,
        rest: &[S],
    ) -> Result<(), PostError> {
        let start = self.ring.position;
        self.record(Record::receive(id, start, length(first, rest)))?;
        let next = self
            .ring
            .write(start, wqe::first_receive_unit(count(rest), first));
        self.ring.finish(next, rest);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn record(&mut self, record: Record) -> Result<(), PostError> {
        if self.shadow.push(record) {
            Ok(())
        } else {
            Err(PostError::Full)
        }
    }
}

/// The first SGE that a WQE will have, and the others, if there are at most `limit`.
#[inline]
pub(crate) fn split<S: Copy + Into<Sge>>(sges: &[S], limit: u32) -> Result<(Sge, &[S]), PostError> {
    match sges {
        _ if sges.len() > limit as usize => Err(PostError::TooManySges),
        [first, rest @ ..] => Ok(((*first).into(), rest)),
        [] => Ok((Sge::NOTHING, sges)),
    }
}

/// The number of SGEs in a list that has one before `rest`.
#[inline]
pub(crate) fn count<S>(rest: &[S]) -> u32 {
    (rest.len() as u32).wrapping_add(1)
}

/// The bytes in a list of SGEs, as far as they can be counted.
#[inline(always)]
pub(crate) fn length<S: Copy + Into<Sge>>(first: Sge, rest: &[S]) -> u32 {
    rest.iter().fold(first.length, |sum, &sge| {
        sum.saturating_add(sge.into().length)
    })
}
