// SPDX-License-Identifier: GPL-2.0

//! The command channel to the firmware.
//!
//! mana.ko sends one command at a time, and gives a reply to whichever command is waiting. So after
//! a time-out, the late reply could be taken for that of the next command. mana.ko also waits only
//! 1 ms from then on, which few commands meet.
//!
//! After a time-out, this module therefore sends nothing but a harmless query, until that gets its
//! own reply. It then gives mana.ko its time-out back. If time-outs go on, it asks for a reset, as
//! nothing else can stop the device.

use core::cell::UnsafeCell;

use gdma::command::{
    ethernet::QueryStats, Command, Create, Kind, ReplyHeader, RequestHeader, Status,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::rcu,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use zerocopy::FromZeros;

use super::Gdma;
use crate::bindings;

const MAX_REQUEST: usize = bindings::HW_CHANNEL_MAX_REQUEST_SIZE as usize;
/// Newer firmware may send more than was asked for, and mana.ko fails a reply that does not fit.
const MAX_REPLY: usize = bindings::HW_CHANNEL_MAX_RESPONSE_SIZE as usize;

/// What mana.ko sets its time-out to when it begins a reset.
const TIMEOUT_IN_RESET_MS: u32 = 0;
/// What mana.ko cuts its time-out to, once any command has timed out.
const TIMEOUT_AFTER_TIMEOUT_MS: u32 = 1;

/// How long the query after a time-out waits for its reply.
const QUERY_TIMEOUT_MS: u32 = 1000;
/// How many late replies the query may get in place of its own.
const QUERY_ATTEMPTS: u32 = 8;
/// A reply that comes while no command waits is dropped. This pause gives it the chance.
const QUERY_PAUSE: Delta = Delta::from_millis(50);
/// After a failed query, mana.ko gets this long to find the device silent too, and to reset it.
const SILENCE: Delta = Delta::from_secs(3);

/// How many time-outs in a row, of one kind of command or of the query, lead to a reset.
const TIMEOUTS_BEFORE_RESET: u32 = 3;

/// mana.ko numbers its own commands from 1, so ours start far from there.
const FIRST_ACTIVITY: u32 = 1 << 31;

/// mana.ko does not tell how long a reply was. This word is left where the firmware wrote nothing.
const UNWRITTEN: [u8; 4] = [0x3c, 0x5a, 0xc3, 0xa5];

/// Why a command failed.
#[derive(Clone, Copy)]
pub(crate) enum CommandError {
    /// The firmware never saw the command.
    NotSent(Error),
    /// The firmware has answered with an error.
    Refused(Error),
    /// No usable reply came, so the command may or may not have had its effect.
    Unanswered(Error),
}

impl From<CommandError> for Error {
    fn from(error: CommandError) -> Self {
        use CommandError::*;
        let (NotSent(error) | Refused(error) | Unanswered(error)) = error;
        error
    }
}

/// A command, as the channel takes it.
struct Request<'a> {
    kind: &'a Kind,
    /// The id of the function that sends it.
    function: u32,
    /// The body, in two pieces.
    body: [&'a [u8]; 2],
    /// What each word of the reply's body is where the firmware writes nothing.
    filler: [u8; 4],
}

/// The state of the channel, which both functions share.
///
/// It has room for one command, so no command needs to allocate, and destroying never fails for
/// lack of memory.
pub(super) struct Channel {
    request: KVec<u8>,
    /// mana.ko may write a reply after its command has timed out, so this is never on a stack and
    /// never borrowed.
    reply: KBox<UnsafeCell<[u8; MAX_REPLY]>>,
    /// mana.ko's time-out, from before it was cut.
    timeout_ms: u32,
    /// How many late replies may still come. Commands are numbered only while there are any, and
    /// otherwise are exactly the C driver's.
    overdue: u32,
    /// The opcode of the last command that timed out. Other kinds may still be answered.
    timed_out_opcode: u32,
    /// How often that kind of command, or the query, has timed out since that kind was answered.
    timeouts: u32,
    activity: u32,
    /// The status of the last refusal, for the log.
    refusal_status: u32,
    /// The query must get its own reply before another command is sent.
    needs_query: bool,
    query_failed_at: Option<Instant<Monotonic>>,
}

impl Channel {
    pub(super) fn new() -> Result<Self> {
        let reply = pin_init::init_zeroed();
        Ok(Self {
            request: KVec::zeroed(MAX_REQUEST, GFP_KERNEL)?,
            reply: KBox::init(reply, GFP_KERNEL)?,
            timeout_ms: bindings::HW_CHANNEL_WAIT_RESOURCE_TIMEOUT_MS,
            overdue: 0,
            timed_out_opcode: 0,
            timeouts: 0,
            activity: 0,
            refusal_status: 0,
            needs_query: false,
            query_failed_at: None,
        })
    }

    fn note_timeout(&mut self) {
        self.overdue = self.overdue.saturating_add(1);
        self.timeouts = self.timeouts.saturating_add(1);
        self.needs_query = true;
    }

    /// Writes `header` and `body` one after the other, and returns the request.
    fn assemble(&mut self, header: &RequestHeader, body: [&[u8]; 2]) -> Option<&[u8]> {
        let mut length = 0usize;
        for part in Iterator::chain([header.as_bytes()].into_iter(), body) {
            let end = length.checked_add(part.len())?;
            self.request.get_mut(length..end)?.copy_from_slice(part);
            length = end;
        }
        self.request.get(..length)
    }
}

/// The channel while its lock is held, and while the function is attached.
///
/// # Invariants
///
/// `channel` is that of `gdma`, which is attached. Detaching takes the lock, so it stays so.
struct OpenChannel<'a> {
    gdma: &'a Gdma,
    channel: &'a mut Channel,
}

impl OpenChannel<'_> {
    /// Sends `request` once it is safe to, and recovers from a time-out.
    fn exchange(
        &mut self,
        request: &Request<'_>,
        reply: &mut [u8],
    ) -> Result<ReplyHeader, CommandError> {
        match self.gdma.timeout_ms() {
            TIMEOUT_IN_RESET_MS => return Err(CommandError::NotSent(ETIMEDOUT)),
            // A command of mana.ko itself has timed out.
            TIMEOUT_AFTER_TIMEOUT_MS if !self.channel.needs_query => {
                self.channel.timeouts = 0;
                self.channel.note_timeout();
            }
            TIMEOUT_AFTER_TIMEOUT_MS => {}
            timeout => self.channel.timeout_ms = timeout,
        }
        if !self.resynchronize() {
            return Err(CommandError::NotSent(ETIMEDOUT));
        }
        let numbered = self.channel.overdue != 0;
        let result = self.transfer(request, reply, numbered);
        let (channel, opcode) = (&mut *self.channel, request.kind.opcode);
        match (&result, opcode == channel.timed_out_opcode) {
            (Ok(_) | Err(CommandError::Refused(_)), true) => channel.timeouts = 0,
            (Err(CommandError::Unanswered(error)), false) if *error == ETIMEDOUT => {
                (channel.timed_out_opcode, channel.timeouts) = (opcode, 1);
            }
            _ => {}
        }
        // mana.ko's periodic query is next in line, and resets the device if it takes over 1 ms.
        self.resynchronize();
        result
    }

    /// Sends the query if it is needed. Returns whether replies reach their own commands.
    fn resynchronize(&mut self) -> bool {
        let failed_at = self.channel.query_failed_at;
        if !self.channel.needs_query || failed_at.is_some_and(|at| at.elapsed() < SILENCE) {
            return !self.channel.needs_query;
        }
        let timeout = QUERY_TIMEOUT_MS.min(self.channel.timeout_ms);
        let was_cut = self.replace_timeout(TIMEOUT_AFTER_TIMEOUT_MS, timeout);
        let answered = self.query();
        if was_cut {
            let restored = answered.then_some(self.channel.timeout_ms);
            self.replace_timeout(timeout, restored.unwrap_or(TIMEOUT_AFTER_TIMEOUT_MS));
        }
        self.channel.needs_query = !answered;
        self.channel.query_failed_at = (!answered).then(Instant::now);
        // mana.ko asks only the Ethernet function, and not at all once that has timed out in a resume.
        if self.channel.timeouts >= TIMEOUTS_BEFORE_RESET {
            self.channel.timeouts = 0;
            self.gdma.request_reset();
        }
        answered
    }

    /// Asks the Ethernet function, because mana.ko relies on it to repeat a command's number.
    fn query(&mut self) -> bool {
        let query = QueryStats::default();
        let request = Request {
            kind: QueryStats::KIND,
            function: self.gdma.ethernet_id(),
            body: [query.as_bytes(), &[]],
            filler: [0; 4],
        };
        let mut reply = <QueryStats as Command>::Reply::new_zeroed();
        for _ in 0..QUERY_ATTEMPTS {
            if self.gdma.is_resetting() {
                break;
            }
            match self.transfer(&request, reply.as_mut_bytes(), true) {
                Ok(_) | Err(CommandError::Refused(_)) => return true,
                Err(CommandError::Unanswered(error)) if error != ETIMEDOUT => fsleep(QUERY_PAUSE),
                Err(_) => break,
            }
        }
        false
    }

    fn replace_timeout(&self, old: u32, new: u32) -> bool {
        // SAFETY: By the invariant, mana.ko's channel is valid. mana.ko writes this field without a
        // lock, so it is changed only if it still has the value that we expect.
        unsafe {
            bindings::rs_cmpxchg_u32(&raw mut (*self.gdma.hwc()).hwc_timeout, old, new) == old
        }
    }

    /// Sends `request`, and reads the body of its reply into `reply`.
    fn transfer(
        &mut self,
        request: &Request<'_>,
        reply: &mut [u8],
        numbered: bool,
    ) -> Result<ReplyHeader, CommandError> {
        const HEADER: usize = size_of::<ReplyHeader>();
        let too_long = CommandError::NotSent(EINVAL);
        let channel = &mut *self.channel;
        let [first, second] = request.body.map(<[u8]>::len);
        let body_size = first.saturating_add(second);
        let mut header = RequestHeader::new(request.kind, request.function, body_size, reply.len())
            .filter(|_| reply.len() <= const { MAX_REPLY - HEADER })
            .ok_or(too_long)?;
        if numbered {
            channel.activity = channel.activity.wrapping_add(1) | FIRST_ACTIVITY;
            header = header.with_activity(channel.activity);
        }

        let mut answer = ReplyHeader::default();
        fill(answer.as_mut_bytes(), UNWRITTEN);
        fill(reply, request.filler);
        let shared = channel.reply.get().cast::<u8>();
        let message = channel.assemble(&header, request.body).ok_or(too_long)?;
        // SAFETY: The reply was checked to fit `shared`, which lasts until no late reply can come.
        // One that races with the copies garbles plain bytes, as the device could anyway. By the
        // invariant, mana.ko's channel is valid. It copies the request before it returns.
        let sent = to_result(unsafe {
            shared.copy_from_nonoverlapping(answer.as_bytes().as_ptr(), HEADER);
            (shared.add(HEADER)).copy_from_nonoverlapping(reply.as_ptr(), reply.len());
            let sent = bindings::mana_gd_send_request(
                self.gdma.context,
                message.len() as u32,
                message.as_ptr().cast(),
                MAX_REPLY as u32,
                shared.cast(),
            );
            shared.copy_to_nonoverlapping(answer.as_mut_bytes().as_mut_ptr(), HEADER);
            (shared.add(HEADER)).copy_to_nonoverlapping(reply.as_mut_ptr(), reply.len());
            sent
        });

        if sent == Err(ETIMEDOUT) {
            channel.note_timeout();
            return Err(CommandError::Unanswered(ETIMEDOUT));
        }
        if numbered && answer.activity() != channel.activity {
            // Firmware that repeats no number loses only one command for each time-out this way.
            channel.overdue = channel.overdue.saturating_sub(1);
            channel.needs_query = true;
            return Err(CommandError::Unanswered(EPROTO));
        }
        match (sent, answer.status()) {
            (_, Status(status)) if status.to_le_bytes() == UNWRITTEN => {
                Err(CommandError::Unanswered(EPROTO))
            }
            (Ok(()), _) => Ok(answer),
            (Err(error), status) if status.is_success() => Err(CommandError::Unanswered(error)),
            (Err(error), Status(status)) => {
                channel.refusal_status = status;
                Err(CommandError::Refused(error))
            }
        }
    }
}

fn fill(bytes: &mut [u8], word: [u8; 4]) {
    for chunk in bytes.chunks_exact_mut(word.len()) {
        chunk.copy_from_slice(&word);
    }
}

/// Whether the firmware has written the first `end` bytes of the `body` that follows `header`.
fn is_written(header: &ReplyHeader, body: &[u8], end: usize) -> bool {
    let written = body.get(..end).unwrap_or_default();
    // One byte can be the filler's by chance, so it counts only if the header's size agrees.
    let ends_within_word = header.body_size() < end && written.last() == UNWRITTEN.last();
    !written.ends_with(&UNWRITTEN) && !ends_within_word
}

/// The reply to a [`Create`] command. It has at least the new object's handle.
pub(crate) struct Created<C: Create> {
    /// The reply.
    pub(crate) reply: C::Reply,
    /// It was cut short after the handle, so the object can only be destroyed.
    pub(crate) is_cut: bool,
}

impl Gdma {
    /// Sends `command`, and waits for its reply. What old firmware leaves out of that reads as zero.
    pub(crate) fn send<C: Command>(&self, command: &C) -> Result<C::Reply, CommandError> {
        self.send_with(command, &[])
    }

    /// As [`Self::send`], for a command whose body is followed by `tail`.
    pub(crate) fn send_with<C: Command>(
        &self,
        command: &C,
        tail: &[u8],
    ) -> Result<C::Reply, CommandError> {
        let mut reply = C::Reply::new_zeroed();
        self.exchange(
            C::KIND,
            [command.as_bytes(), tail],
            reply.as_mut_bytes(),
            [0; 4],
        )?;
        Ok(reply)
    }

    /// Sends a command of `kind` whose reply has no body.
    pub(super) fn send_bytes(&self, kind: &Kind, body: &[u8]) -> Result<(), CommandError> {
        self.exchange(kind, [body, &[]], &mut [], [0; 4]).map(drop)
    }

    /// As [`Self::send_with`], and finds out how much of the reply has come.
    pub(super) fn send_create<C: Create>(
        &self,
        command: &C,
        tail: &[u8],
    ) -> Result<Created<C>, CommandError> {
        let mut reply = C::Reply::new_zeroed();
        let body = reply.as_mut_bytes();
        let header = self.exchange(C::KIND, [command.as_bytes(), tail], body, UNWRITTEN)?;
        let is_cut = !is_written(&header, body, C::REPLY_END);
        if is_cut {
            self.log_failure(C::KIND, fmt!("got a reply that is cut short"), EPROTO);
        }
        if !is_written(&header, body, C::HANDLE_END) {
            return Err(CommandError::Unanswered(EPROTO));
        }
        Ok(Created { reply, is_cut })
    }

    fn exchange(
        &self,
        kind: &Kind,
        body: [&[u8]; 2],
        reply: &mut [u8],
        filler: [u8; 4],
    ) -> Result<ReplyHeader, CommandError> {
        let mut channel = self.session.channel.lock();
        if !self.is_attached() {
            return Err(CommandError::NotSent(ETIMEDOUT));
        }
        let request = Request {
            kind,
            function: self.id(),
            body,
            filler,
        };
        // INVARIANT: That was just checked, under the lock.
        let mut open = OpenChannel {
            gdma: self,
            channel: &mut channel,
        };
        let result = open.exchange(&request, reply);
        let status = open.channel.refusal_status;
        match result {
            Ok(_) => {}
            Err(CommandError::NotSent(cause)) => {
                self.log_failure(kind, fmt!("was not sent"), cause)
            }
            Err(CommandError::Refused(cause)) => {
                self.log_failure(kind, fmt!("failed with status {status:#x}"), cause);
            }
            Err(CommandError::Unanswered(cause)) => {
                self.log_failure(kind, fmt!("got no reply"), cause)
            }
        }
        result
    }

    /// Has mana.ko reset the device, if this is the RDMA function and mana.ko is not removing it.
    fn request_reset(&self) {
        if self.id() != self.ethernet_id() && !self.is_resetting() && !self.is_suspending() {
            dev_err!(
                self.device(),
                "mana_ib: commands keep timing out, so the device is reset\n"
            );
            self.request_service(bindings::GDMA_EQE_HWC_RESET_REQUEST as u8);
        }
    }

    fn log_failure(&self, kind: &Kind, what: kernel::fmt::Arguments<'_>, cause: Error) {
        if !self.is_resetting() && super::may_log() {
            dev_err!(self.device(), "mana_ib: {} {what}: {cause:?}\n", kind.name);
        }
    }

    /// How many page addresses fit in a request after the body of a `C`.
    pub(crate) fn pages_after<C: Command>(&self) -> usize {
        const ADDRESS: usize = size_of::<u64>();
        (self.max_request_size.min(MAX_REQUEST))
            .saturating_sub(size_of::<RequestHeader>())
            .saturating_sub(size_of::<C>())
            / ADDRESS
    }

    /// Whether mana.ko has begun to reset the device, and no longer waits for replies.
    pub(crate) fn is_resetting(&self) -> bool {
        self.timeout_ms() == TIMEOUT_IN_RESET_MS
    }

    /// Whether the device is being reset, or has not answered since a time-out.
    pub(super) fn is_silent(&self) -> bool {
        self.timeout_ms() <= TIMEOUT_AFTER_TIMEOUT_MS
    }

    fn timeout_ms(&self) -> u32 {
        let _rcu = rcu::read_lock();
        if !self.is_attached() {
            return TIMEOUT_IN_RESET_MS;
        }
        // SAFETY: Detaching waits for a grace period, so mana.ko's channel is valid. mana.ko changes
        // this field without a lock.
        unsafe { (&raw const (*self.hwc()).hwc_timeout).read_volatile() }
    }

    /// mana.ko's channel, which is valid only while the function is attached.
    fn hwc(&self) -> *mut bindings::hw_channel_context {
        // SAFETY: By the invariant, the context is valid.
        unsafe { (*self.context).hwc.driver_data.cast() }
    }
}
