// SPDX-License-Identifier: GPL-2.0

//! Posting: from the caller's SGE list straight into the ring.

use crate::{
    page::DEVICE_PAGE_SIZE,
    shadow::{Producer, Record},
    wire::{
        doorbell,
        wqe::{self, Sge, UdSend, Unit, UNIT_SIZE},
        QueueId, Side,
    },
    Doorbell, Platform, Ring,
};

/// The dimensions of a UD work queue.
///
/// The ring has room for every request at its largest, so counting requests is all the space
/// accounting that posting needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    side: Side,
    requests: u32,
    sges: u32,
    ring_size: u32,
}

impl Geometry {
    /// A queue for `requests` of `sges` SGEs each, if there can be one. Zero counts as one.
    pub fn new(side: Side, requests: u32, sges: u32) -> Option<Self> {
        let (requests, sges) = (requests.max(1), sges.max(1));
        let ring_size = wqe::ud_size(side, sges)?
            .checked_mul(requests)?
            .checked_next_power_of_two()?
            .max(DEVICE_PAGE_SIZE);
        Some(Self {
            side,
            requests,
            sges,
            ring_size,
        })
    }

    /// The side of the queue.
    pub const fn side(&self) -> Side {
        self.side
    }

    /// How many requests can be pending.
    pub const fn requests(&self) -> u32 {
        self.requests
    }

    /// How many SGEs a request can have.
    pub const fn sges(&self) -> u32 {
        self.sges
    }

    /// The size of the ring in bytes.
    pub const fn ring_size(&self) -> u32 {
        self.ring_size
    }
}

/// Why a request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostError {
    /// The queue holds as many requests as it can.
    Full,
    /// The request has more SGEs than the queue was made for.
    TooManySges,
}

/// The posting end of a send or receive queue.
///
/// Push a list of requests, then [`commit`](Self::commit) once.
pub struct WorkQueue<P: Platform> {
    ring: P::Ring,
    doorbell: P::Doorbell,
    shadow: Producer<P>,
    id: QueueId,
    geometry: Geometry,
    /// Where the next WQE goes.
    position: u32,
    /// The position that the device knows of.
    announced: u32,
}

impl<P: Platform> WorkQueue<P> {
    /// Joins a ring and a shadow queue, both sized by `geometry`. The first WQE goes to `origin`.
    pub fn new(
        geometry: Geometry,
        id: QueueId,
        ring: P::Ring,
        doorbell: P::Doorbell,
        shadow: Producer<P>,
        origin: u32,
    ) -> Self {
        Self {
            ring,
            doorbell,
            shadow,
            id,
            geometry,
            position: origin,
            announced: origin,
        }
    }

    /// Writes a UD send of the data in `sges`.
    #[inline(always)]
    pub fn push_send<S>(&mut self, id: u64, send: &UdSend, sges: &[S]) -> Result<(), PostError>
    where
        S: Copy + Into<Sge>,
    {
        // The usual case has an arm of its own, which compiles to straight-line code.
        match sges {
            [only] => self.write_send::<S>(id, send, || (*only).into(), &[]),
            _ => self
                .split(sges)
                .and_then(|(first, rest)| self.write_send(id, send, || first, rest)),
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
            _ => self
                .split(sges)
                .and_then(|(first, rest)| self.write_receive(id, first, rest)),
        }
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
        if self.announced != self.position {
            self.announced = self.position;
            self.doorbell.ring(
                self.geometry.side.into(),
                doorbell::work_queue(self.id, self.position),
            );
        }
    }

    /// The first SGE that the WQE will have, and the others.
    #[inline]
    fn split<'a, S: Copy + Into<Sge>>(&self, sges: &'a [S]) -> Result<(Sge, &'a [S]), PostError> {
        match sges {
            _ if sges.len() > self.geometry.sges as usize => Err(PostError::TooManySges),
            [first, rest @ ..] => Ok(((*first).into(), rest)),
            [] => Ok((Sge::NOTHING, sges)),
        }
    }

    /// `first` is read only when its turn comes, as there are not enough registers to hold it.
    #[inline(always)]
    fn write_send<S: Copy + Into<Sge>>(
        &mut self,
        id: u64,
        send: &UdSend,
        first: impl FnOnce() -> Sge,
        rest: &[S],
    ) -> Result<(), PostError> {
        let start = self.position;
        self.record(Record::send(id, start, send.flags.signalled()))?;
        let next = self.write(start, send.first_unit(count(rest)));
        let next = self.write(next, send.address_vector.followed_by(first()));
        self.finish(next, rest);
        Ok(())
    }

    #[inline(always)]
    fn write_receive<S: Copy + Into<Sge>>(
        &mut self,
        id: u64,
        first: Sge,
        rest: &[S],
    ) -> Result<(), PostError> {
        let start = self.position;
        let length = rest.iter().fold(first.length, |sum, &sge| {
            sum.saturating_add(sge.into().length)
        });
        self.record(Record::receive(id, start, length))?;
        let next = self.write(start, wqe::first_receive_unit(count(rest), first));
        self.finish(next, rest);
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, record: Record) -> Result<(), PostError> {
        if self.shadow.push(record) {
            Ok(())
        } else {
            Err(PostError::Full)
        }
    }

    /// Writes `unit` at `position`, and returns the position after it.
    #[inline(always)]
    fn write(&self, position: u32, unit: Unit) -> u32 {
        self.ring.write(position, unit);
        position.wrapping_add(UNIT_SIZE)
    }

    /// Ends the WQE with `sges`, which go to `position`.
    #[inline(always)]
    fn finish<S: Copy + Into<Sge>>(&mut self, mut position: u32, sges: &[S]) {
        let mut sges = sges.iter().map(|&sge| sge.into());
        while let Some(first) = sges.next() {
            position = self.write(
                position,
                first.followed_by(sges.next().unwrap_or(Sge::PADDING)),
            );
        }
        self.position = position;
    }
}

/// The number of SGEs in a list that has one before `rest`.
#[inline]
fn count<S>(rest: &[S]) -> u32 {
    (rest.len() as u32).wrapping_add(1)
}
