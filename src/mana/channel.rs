// SPDX-License-Identifier: GPL-2.0

//! The command channel to the firmware (mana.ko's HWC), and its recovery from a time-out.
//!
//! mana.ko sends one command at a time, and gives a reply to whichever command is waiting. After a
//! time-out, the late reply could therefore be taken for that of the next command. mana.ko also
//! waits only 1 ms for each later command, which is too short for most.
//!
//! So after a time-out we resynchronize: we send only a harmless query, until the query gets its
//! own reply, and then restore mana.ko's time-out. If commands keep timing out we ask for a reset,
//! since nothing else can stop the device.

use core::cell::UnsafeCell;

use gdma::hw::cmd::{
    ethernet::QueryGfStat, Command, CommandInfo, CommandStatus, ReplyHeader, RequestHeader,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{cmpxchg, Full},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use zerocopy::FromZeros;

use super::raw::{RawGdmaDev, CUT_TIMEOUT_MS, TIMEOUT_IN_RESET_MS};
use crate::bindings;

pub(super) const MAX_REQUEST_SIZE: usize = bindings::HW_CHANNEL_MAX_REQUEST_SIZE as usize;
/// Every command accepts this much: newer firmware may send more than was asked for, and mana.ko
/// fails a reply that does not fit.
const MAX_REPLY_SIZE: usize = bindings::HW_CHANNEL_MAX_RESPONSE_SIZE as usize;

/// After a time-out, a harmless query brings commands and replies back in step: the resync. This is
/// how long that query waits for its reply.
const RESYNC_TIMEOUT_MS: u32 = 1000;
/// How many late replies the query may get in place of its own.
const RESYNC_ATTEMPTS: u32 = 8;
/// mana.ko drops a reply that arrives while no command waits. This pause lets late replies arrive.
const RESYNC_PAUSE: Delta = Delta::from_millis(50);
/// After a failed query we send nothing for this long, so that mana.ko's own periodic query times
/// out too and resets the device.
const PAUSE_AFTER_FAILED_RESYNC: Delta = Delta::from_secs(3);

/// How many time-outs in a row, of one opcode or of the query, lead to a reset.
const TIMEOUTS_BEFORE_RESET: u32 = 3;

/// mana.ko numbers its own commands from 1, so ours start far from there.
const FIRST_ACTIVITY_ID: u32 = 1 << 31;

/// mana.ko does not report the length of a reply. We fill the buffer with this word first, so that
/// it remains wherever the firmware wrote nothing.
pub(super) const UNWRITTEN: [u8; 4] = [0x3c, 0x5a, 0xc3, 0xa5];

/// Why a command failed.
#[derive(Clone, Copy)]
pub(crate) enum CommandError {
    /// The firmware never saw the command.
    NotSent(Error),
    /// The firmware has answered with an error.
    Refused(Error),
    /// No usable reply came, so the command may or may not have taken effect.
    Unanswered(Error),
}
use CommandError::{NotSent, Refused, Unanswered};

impl From<CommandError> for Error {
    fn from((NotSent(error) | Refused(error) | Unanswered(error)): CommandError) -> Self {
        error
    }
}

/// An encoded command.
pub(super) struct Message<'a> {
    pub(super) info: &'a CommandInfo,
    /// The function that sends the command.
    pub(super) dev_id: u32,
    /// The fixed part of the body, and the array that follows it.
    pub(super) body: [&'a [u8]; 2],
    /// The reply's body has this word wherever the firmware writes nothing.
    pub(super) reply_filler: [u8; 4],
}

/// Our state of the channel, which both functions share.
///
/// It holds the buffers for one command, so that a destroy never fails for lack of memory.
pub(super) struct Channel {
    request: KVec<u8>,
    /// mana.ko may write a reply after its command has timed out, so this buffer is never on a
    /// stack and never borrowed.
    reply: KBox<UnsafeCell<[u8; MAX_REPLY_SIZE]>>,
    /// mana.ko's `hwc_timeout` from before it was cut.
    normal_timeout_ms: u32,
    /// How many late replies may still come. Commands get an activity id only while there are any,
    /// and are otherwise exactly the C driver's.
    late_replies: u32,
    /// The opcode of the last command that timed out. The firmware may still answer other opcodes.
    timed_out_opcode: u32,
    /// How often that opcode, or the query, has timed out since that opcode was last answered.
    timeouts: u32,
    activity_id: u32,
    /// The status of the last refused command, for the log.
    pub(super) refusal_status: u32,
    /// The resync query must get its own reply before another command is sent.
    needs_resync: bool,
    resync_failed_at: Option<Instant<Monotonic>>,
}

impl Channel {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            request: KVec::zeroed(MAX_REQUEST_SIZE, GFP_KERNEL)?,
            reply: KBox::init(pin_init::init_zeroed(), GFP_KERNEL)?,
            normal_timeout_ms: bindings::HW_CHANNEL_WAIT_RESOURCE_TIMEOUT_MS,
            late_replies: 0,
            timed_out_opcode: 0,
            timeouts: 0,
            activity_id: 0,
            refusal_status: 0,
            needs_resync: false,
            resync_failed_at: None,
        })
    }

    /// Sends `message`, and reads the body of its reply into `reply`.
    ///
    /// # Safety
    ///
    /// `self` must be the channel of `mdev`, which must not be detached during the call.
    pub(super) unsafe fn send(
        &mut self,
        mdev: &RawGdmaDev,
        message: &Message<'_>,
        reply: &mut [u8],
    ) -> Result<ReplyHeader, CommandError> {
        if !mdev.is_attached() {
            return Err(NotSent(ETIMEDOUT));
        }
        // INVARIANT: The function is attached, and the caller keeps it so.
        OpenChannel { mdev, state: self }.send_and_recover(message, reply)
    }

    fn note_timeout(&mut self) {
        self.late_replies = self.late_replies.saturating_add(1);
        self.timeouts = self.timeouts.saturating_add(1);
        self.needs_resync = true;
    }

    /// Copies `header` and `body` into the request buffer, and returns the bytes to send.
    fn assemble(&mut self, header: &RequestHeader, [body, tail]: [&[u8]; 2]) -> Option<&[u8]> {
        let mut length = 0usize;
        for part in [header.as_bytes(), body, tail] {
            let end = length.checked_add(part.len())?;
            self.request.get_mut(length..end)?.copy_from_slice(part);
            length = end;
        }
        self.request.get(..length)
    }
}

/// # Invariants
///
/// `state` is the channel of `mdev`, which stays attached for `'a`.
struct OpenChannel<'a> {
    mdev: &'a RawGdmaDev,
    state: &'a mut Channel,
}

impl OpenChannel<'_> {
    /// Sends `message` only if the channel is in sync, and resynchronizes if `message` times out.
    fn send_and_recover(
        &mut self,
        message: &Message<'_>,
        reply: &mut [u8],
    ) -> Result<ReplyHeader, CommandError> {
        match self.mdev.hwc_timeout() {
            TIMEOUT_IN_RESET_MS => return Err(NotSent(ETIMEDOUT)),
            // One of mana.ko's own commands has timed out.
            CUT_TIMEOUT_MS if !self.state.needs_resync => {
                self.state.timeouts = 0;
                self.state.note_timeout();
            }
            CUT_TIMEOUT_MS => {}
            timeout => self.state.normal_timeout_ms = timeout,
        }
        if !self.resynchronize() {
            return Err(NotSent(ETIMEDOUT));
        }
        let result = self.send_once(message, reply, self.state.late_replies != 0);
        let (state, opcode) = (&mut *self.state, message.info.opcode);
        match (&result, opcode == state.timed_out_opcode) {
            (Ok(_) | Err(Refused(_)), true) => state.timeouts = 0,
            (Err(Unanswered(error)), false) if *error == ETIMEDOUT => {
                (state.timed_out_opcode, state.timeouts) = (opcode, 1);
            }
            _ => {}
        }
        // Restore the time-out now: mana.ko resets the device if its periodic query gets only 1 ms.
        self.resynchronize();
        result
    }

    /// Sends the query if it is needed. Returns whether each reply now reaches its own command.
    fn resynchronize(&mut self) -> bool {
        let failed_at = self.state.resync_failed_at;
        let is_paused = failed_at.is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILED_RESYNC);
        if !self.state.needs_resync || is_paused {
            return !self.state.needs_resync;
        }
        let timeout = RESYNC_TIMEOUT_MS.min(self.state.normal_timeout_ms);
        let was_cut = self.replace_timeout(CUT_TIMEOUT_MS, timeout);
        let answered = self.send_resync_query();
        if was_cut {
            let restored = answered.then_some(self.state.normal_timeout_ms);
            self.replace_timeout(timeout, restored.unwrap_or(CUT_TIMEOUT_MS));
        }
        self.state.needs_resync = !answered;
        self.state.resync_failed_at = (!answered).then(Instant::now);
        // mana.ko may never notice by itself: its periodic query goes only to the Ethernet
        // function, and stops for good if it times out during a resume.
        if self.state.timeouts >= TIMEOUTS_BEFORE_RESET {
            self.state.timeouts = 0;
            self.request_reset();
        }
        answered
    }

    /// Queries the Ethernet function, which mana.ko itself relies on to echo the activity id.
    fn send_resync_query(&mut self) -> bool {
        let query = QueryGfStat::default();
        let message = Message {
            info: QueryGfStat::INFO,
            dev_id: self.mdev.ethernet_dev_id(),
            body: [query.as_bytes(), &[]],
            reply_filler: [0; 4],
        };
        let mut reply = <QueryGfStat as Command>::Reply::new_zeroed();
        for _ in 0..RESYNC_ATTEMPTS {
            if self.mdev.is_resetting() {
                break;
            }
            match self.send_once(&message, reply.as_mut_bytes(), true) {
                Ok(_) | Err(Refused(_)) => return true,
                Err(Unanswered(error)) if error != ETIMEDOUT => fsleep(RESYNC_PAUSE),
                Err(_) => break,
            }
        }
        false
    }

    /// mana.ko writes `hwc_timeout` without a lock, so it is replaced only if it still is `old`.
    fn replace_timeout(&self, old: u32, new: u32) -> bool {
        // SAFETY: By the invariant, mana.ko's channel is valid. mana.ko accesses the field with
        // single aligned loads and stores.
        unsafe { cmpxchg(&raw mut (*self.mdev.hwc()).hwc_timeout, old, new, Full) }.is_ok()
    }

    /// Has mana.ko reset the device, if this is the RDMA function and mana.ko is not removing it.
    fn request_reset(&self) {
        let mdev = self.mdev;
        if !mdev.is_ethernet() && !mdev.is_resetting() && !mdev.is_removing_adevs() {
            dev_err!(
                mdev.device(),
                "mana_ib: commands keep timing out, so the device is reset\n"
            );
            mdev.request_service(bindings::GDMA_EQE_HWC_RESET_REQUEST as u8);
        }
    }

    /// With `check_activity_id`, a reply counts only if it echoes the id that the command was
    /// given.
    fn send_once(
        &mut self,
        message: &Message<'_>,
        reply: &mut [u8],
        check_activity_id: bool,
    ) -> Result<ReplyHeader, CommandError> {
        const HEADER_SIZE: usize = size_of::<ReplyHeader>();
        let too_long = NotSent(EINVAL);
        let state = &mut *self.state;
        let [body_size, tail_size] = message.body.map(<[u8]>::len);
        let size = body_size.saturating_add(tail_size);
        let mut header = RequestHeader::new(message.info, message.dev_id, size, reply.len())
            .filter(|_| reply.len() <= const { MAX_REPLY_SIZE - HEADER_SIZE })
            .ok_or(too_long)?;
        if check_activity_id {
            state.activity_id = state.activity_id.wrapping_add(1) | FIRST_ACTIVITY_ID;
            header = header.with_activity_id(state.activity_id);
        }

        let mut reply_header = ReplyHeader::default();
        fill(reply_header.as_mut_bytes(), UNWRITTEN);
        fill(reply, message.reply_filler);
        let buffer = state.reply.get().cast::<u8>();
        let request = state.assemble(&header, message.body).ok_or(too_long)?;
        // SAFETY: The reply was checked to fit `buffer`, which lives until no late reply can come.
        // A late reply that races with the copies only garbles bytes that are untrusted anyway. By
        // the invariant, mana.ko's channel is valid. mana.ko copies the request before it returns.
        let sent = to_result(unsafe {
            buffer.copy_from_nonoverlapping(reply_header.as_bytes().as_ptr(), HEADER_SIZE);
            (buffer.add(HEADER_SIZE)).copy_from_nonoverlapping(reply.as_ptr(), reply.len());
            let sent = bindings::mana_gd_send_request(
                self.mdev.context,
                request.len() as u32,
                request.as_ptr().cast(),
                MAX_REPLY_SIZE as u32,
                buffer.cast(),
            );
            buffer.copy_to_nonoverlapping(reply_header.as_mut_bytes().as_mut_ptr(), HEADER_SIZE);
            (buffer.add(HEADER_SIZE)).copy_to_nonoverlapping(reply.as_mut_ptr(), reply.len());
            sent
        });

        if sent == Err(ETIMEDOUT) {
            state.note_timeout();
            return Err(Unanswered(ETIMEDOUT));
        }
        if check_activity_id && reply_header.activity_id() != state.activity_id {
            // Counting this as the late reply means that firmware which never echoes the id costs
            // only one further command for each time-out.
            state.late_replies = state.late_replies.saturating_sub(1);
            state.needs_resync = true;
            return Err(Unanswered(EPROTO));
        }
        match (sent, reply_header.status()) {
            (_, CommandStatus(status)) if status.to_le_bytes() == UNWRITTEN => {
                Err(Unanswered(EPROTO))
            }
            (Ok(()), _) => Ok(reply_header),
            (Err(error), status) if status.is_success() => Err(Unanswered(error)),
            (Err(error), CommandStatus(status)) => {
                state.refusal_status = status;
                Err(Refused(error))
            }
        }
    }
}

fn fill(bytes: &mut [u8], word: [u8; 4]) {
    for chunk in bytes.chunks_exact_mut(word.len()) {
        chunk.copy_from_slice(&word);
    }
}
