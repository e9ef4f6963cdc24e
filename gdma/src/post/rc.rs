// SPDX-License-Identifier: GPL-2.0

//! Posting to the send side of an RC QP.
//!
//! The device takes transfers and key changes from separate rings. They share one shadow queue all
//! the same, so that they complete in posting order.

use crate::{
    record::{distance, Number, Operation, Record},
    wire::{
        rc::{self, Head, KeyChange, Numbers, Transfer, MAX_MESSAGE},
        wqe::{SendFlags, Sge, MAX_SEND_SIZE},
    },
    work_queue::{count, length, split},
    Geometry, Platform, PostError, WorkQueue, WorkRing,
};

/// The most packets between the oldest pending transfer and the newest.
///
/// PSNs that are twice as far apart cannot be told from ones in the opposite order.
const PSN_WINDOW: u32 = 1 << 22;

/// What an RC QP adds to the [`WorkQueue`] of its send side, which each method must be given.
pub struct Requester<P: Platform> {
    reads: WorkRing<P>,
    read_sges: u32,
    keys: WorkRing<P>,
    wqe_size: u32,
    /// The path MTU is two to this power.
    mtu_shift: u32,
    numbers: Numbers,
    /// No pending transfer ends before this PSN.
    floor: u32,
    /// No transfer was posted since the last key change.
    keys_changed: bool,
}

impl<P: Platform> Requester<P> {
    /// The requester for a send queue of `transfers`. `reads` has room for `read_sges` in each.
    pub fn new(transfers: Geometry, reads: WorkRing<P>, read_sges: u32, keys: WorkRing<P>) -> Self {
        Self {
            reads,
            read_sges,
            keys,
            wqe_size: rc::fixed_size(transfers.sges()).unwrap_or(MAX_SEND_SIZE),
            mtu_shift: 0,
            numbers: Numbers::starting_at(0),
            floor: 0,
            keys_changed: false,
        }
    }

    /// Starts a connection at `numbers`. `mtu` is a power of two, in bytes.
    pub fn start(&mut self, numbers: Numbers, mtu: u32) {
        self.mtu_shift = mtu.trailing_zeros();
        (self.numbers, self.floor) = (numbers, numbers.psn);
        self.keys_changed = false;
    }

    /// Writes a transfer of the data in `sges`.
    #[inline(always)]
    pub fn push_transfer<S: Copy + Into<Sge>>(
        &mut self,
        queue: &mut WorkQueue<P>,
        id: u64,
        transfer: Transfer,
        flags: SendFlags,
        sges: &[S],
    ) -> Result<(), PostError> {
        let (operation, limit) = match transfer {
            Transfer::Send(_) => (Operation::Send, queue.sges),
            Transfer::Write(..) => (Operation::Write, queue.sges),
            Transfer::Read(_) => (Operation::Read, self.read_sges),
        };
        let (mut first, mut rest) = split(sges, limit)?;
        let length = length(first, rest);
        if length > MAX_MESSAGE {
            return Err(PostError::TooLong);
        }
        let numbers = self.numbers;
        let further_packets = length.saturating_sub(1).wrapping_shr(self.mtu_shift);
        let last = numbers.psn.wrapping_add(further_packets);
        if distance(self.floor, last) >= PSN_WINDOW {
            self.move_window(queue, last)?;
        }
        queue.record(Record::numbered(id, operation, last, flags, length))?;

        if operation == Operation::Read {
            let unit = rc::first_read_unit(numbers, count(rest), first);
            let next = self.reads.write(self.reads.position, unit);
            self.reads.finish(next, rest);
            self.numbers.rsn = numbers.rsn.wrapping_add(1);
            (first, rest) = (Sge::NOTHING, &[]);
        }
        let sges = (count(rest), rc::slots(self.wqe_size));
        let mtu = 1u32.wrapping_shl(self.mtu_shift);
        let mut head = Head::of_transfer(transfer, flags, numbers, length, sges, mtu);
        if core::mem::take(&mut self.keys_changed) {
            head.wait_for_keys(numbers.fsn);
        }
        write(&mut queue.ring, head, first, rest, self.wqe_size);
        self.numbers.psn = last.wrapping_add(1);
        self.numbers.ssn = numbers.ssn.wrapping_add(1);
        Ok(())
    }

    /// Writes a key change.
    #[inline(always)]
    pub fn push_key_change(
        &mut self,
        queue: &mut WorkQueue<P>,
        id: u64,
        change: KeyChange,
        flags: SendFlags,
    ) -> Result<(), PostError> {
        let operation = match change {
            KeyChange::Register { .. } => Operation::Register,
            KeyChange::Invalidate(_) => Operation::Invalidate,
        };
        queue.record(Record::numbered(id, operation, self.numbers.fsn, flags, 0))?;
        let (head, sge) = Head::of_key_change(change, flags, self.numbers);
        write::<P, Sge>(&mut self.keys, head, sge, &[], rc::KEY_WQE_SIZE);
        self.numbers.fsn = self.numbers.fsn.wrapping_add(1);
        self.keys_changed = true;
        Ok(())
    }

    /// Hands what was pushed to the poller, then to the device: last the ring that needs the others.
    #[inline]
    pub fn commit(&mut self, queue: &mut WorkQueue<P>) {
        queue.shadow.publish();
        self.reads.announce(0);
        self.keys.announce(0);
        queue.ring.announce(0);
    }

    /// Catches up with the poller, and fails if `last` is still too far ahead.
    #[cold]
    fn move_window(&mut self, queue: &WorkQueue<P>, last: u32) -> Result<(), PostError> {
        let oldest = queue
            .shadow
            .outstanding()
            .find_map(|record| match record.number() {
                Number::LastPsn(psn) => Some(psn),
                Number::Fsn(_) => None,
            });
        self.floor = oldest.unwrap_or(last);
        if distance(self.floor, last) < PSN_WINDOW {
            Ok(())
        } else {
            Err(PostError::Full)
        }
    }
}

/// Writes a WQE of `size` bytes. Its unused slots keep what they had.
#[inline(always)]
fn write<P: Platform, S: Copy + Into<Sge>>(
    ring: &mut WorkRing<P>,
    head: Head,
    first: Sge,
    rest: &[S],
    size: u32,
) {
    let (start, [a, b]) = (ring.position, head.units(first));
    let next = ring.write(ring.write(start, a), b);
    ring.finish(next, rest);
    ring.position = start.wrapping_add(size);
}
