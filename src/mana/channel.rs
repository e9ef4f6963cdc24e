// SPDX-License-Identifier: GPL-2.0

//! The command channel to the firmware.

use core::{
    cell::UnsafeCell,
    sync::atomic::{AtomicU32, Ordering},
};

use gdma::command::{Command, Kind, ReplyHeader, RequestHeader, Status};
use kernel::{error::to_result, prelude::*};
use zerocopy::FromZeros;

use super::Gdma;
use crate::bindings;

const MAX_REQUEST: usize = bindings::HW_CHANNEL_MAX_REQUEST_SIZE as usize;
const MAX_REPLY: usize = 512;

/// What mana.ko cuts its time-out to, once any command has timed out.
const TIMEOUT_AFTER_TIMEOUT_MS: u32 = 1;

/// What is left in a reply where the firmware wrote nothing. No object has such a name.
const UNWRITTEN: u8 = 0xff;

/// A number for a command, never zero. Both functions share the channel, so they share these.
fn next_activity() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed).max(1)
}

/// Why a command failed.
#[derive(Clone, Copy)]
pub(crate) enum CommandError {
    /// The command had no effect, so it can be sent again.
    Refused(Error),
    /// No usable reply came, so the command may or may not have had its effect.
    Unanswered(Error),
}

impl From<CommandError> for Error {
    fn from(error: CommandError) -> Self {
        let (CommandError::Refused(error) | CommandError::Unanswered(error)) = error;
        error
    }
}

/// Room for the one command that the channel takes at a time.
///
/// With it, no command needs to allocate, and destroying never fails for lack of memory.
pub(super) struct Buffers {
    request: KVec<u8>,
    /// mana.ko may write a reply after its command has timed out, so this is never on a stack and
    /// never borrowed.
    reply: KBox<UnsafeCell<[u8; MAX_REPLY]>>,
    /// A command has timed out.
    ///
    /// mana.ko hands a late reply to whichever command is waiting then, so from the first time-out
    /// on, commands are numbered. Until then, requests are exactly the C driver's.
    out_of_step: bool,
}

impl Buffers {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            request: KVec::zeroed(MAX_REQUEST, GFP_KERNEL)?,
            reply: KBox::new(UnsafeCell::new([0; MAX_REPLY]), GFP_KERNEL)?,
            out_of_step: false,
        })
    }

    /// Writes `header` and `parts` one after the other, and returns the request.
    fn assemble(&mut self, header: &RequestHeader, parts: &[&[u8]]) -> Option<&[u8]> {
        let mut length = 0usize;
        for part in Iterator::chain([header.as_bytes()].iter(), parts) {
            let end = length.checked_add(part.len())?;
            self.request.get_mut(length..end)?.copy_from_slice(part);
            length = end;
        }
        self.request.get(..length)
    }
}

impl Gdma {
    /// Sends `command`, and waits for its reply.
    pub(crate) fn send<C: Command>(&self, command: &C) -> Result<C::Reply, CommandError> {
        let mut reply = C::Reply::new_zeroed();
        self.exchange(
            C::KIND,
            &[command.as_bytes()],
            reply.as_mut_bytes(),
            Status::DONE,
        )?;
        Ok(reply)
    }

    /// Sends a command whose body is in `parts`, and reads the body of its reply into `reply`.
    pub(crate) fn exchange(
        &self,
        kind: &Kind,
        parts: &[&[u8]],
        reply: &mut [u8],
        expected: Status,
    ) -> Result<(), CommandError> {
        let (sent, status) = self
            .transfer(kind, parts, reply)
            .map_err(CommandError::Refused)?;
        let nameless = kind.creates && reply.iter().take(8).all(|&byte| byte == UNWRITTEN);
        let error = match (sent, status) {
            (Ok(()), Some(status)) if status == expected && !nameless => return Ok(()),
            (Err(error), Some(status)) if status != Status::DONE => CommandError::Refused(error),
            (sent, _) => CommandError::Unanswered(sent.err().unwrap_or(EPROTO)),
        };

        // SAFETY: The function has no requirements.
        if !self.is_resetting() && unsafe { bindings::rs_ratelimit() } {
            let (name, cause) = (kind.name, Error::from(error));
            match status {
                Some(Status(status)) => dev_err!(
                    self.device(),
                    "mana_ib: {name} failed with status {status:#x}: {cause:?}\n"
                ),
                None => dev_err!(self.device(), "mana_ib: {name} got no reply: {cause:?}\n"),
            }
        }
        Err(error)
    }

    /// Returns mana.ko's verdict, and the firmware's if the reply to this command came.
    fn transfer(
        &self,
        kind: &Kind,
        parts: &[&[u8]],
        reply: &mut [u8],
    ) -> Result<(Result, Option<Status>)> {
        let body = parts
            .iter()
            .fold(0usize, |sum, part| sum.saturating_add(part.len()));
        let header = RequestHeader::new(kind, self.id(), body, reply.len()).ok_or(EINVAL)?;
        let mut answer = ReplyHeader::default();
        let reply_length = size_of::<ReplyHeader>().saturating_add(reply.len());
        if reply_length > MAX_REPLY {
            return Err(EINVAL);
        }

        let mut buffers = self.buffers.lock();
        buffers.out_of_step |= self.timeout_ms() <= TIMEOUT_AFTER_TIMEOUT_MS;
        let header = header.with_activity(if buffers.out_of_step {
            next_activity()
        } else {
            0
        });
        let shared = buffers.reply.get().cast::<u8>();
        let request = buffers.assemble(&header, parts).ok_or(EINVAL)?;
        // SAFETY: The reply was checked to fit `shared`, which lasts until no late reply can come.
        // One that races with the copies garbles plain bytes, as the device could anyway. The
        // context is valid, and mana.ko copies the request before it returns.
        let sent = unsafe {
            let shared_body = shared.add(size_of::<ReplyHeader>());
            shared.write_bytes(0, size_of::<ReplyHeader>());
            shared_body.write_bytes(if kind.creates { UNWRITTEN } else { 0 }, reply.len());
            let sent = bindings::mana_gd_send_request(
                self.context,
                request.len() as u32,
                request.as_ptr().cast(),
                reply_length as u32,
                shared.cast(),
            );
            shared.copy_to_nonoverlapping(
                answer.as_mut_bytes().as_mut_ptr(),
                size_of::<ReplyHeader>(),
            );
            shared_body.copy_to_nonoverlapping(reply.as_mut_ptr(), reply.len());
            sent
        };
        let sent = to_result(sent);
        // The firmware may set a new time-out before the next command could see the short one.
        buffers.out_of_step |= sent == Err(ETIMEDOUT);
        let answered = sent != Err(ETIMEDOUT) && answer.answers(&header);
        Ok((sent, answered.then(|| answer.status())))
    }

    /// How many page addresses fit in a request after the body of a `C`.
    pub(crate) fn pages_after<C: Command>(&self) -> usize {
        const ADDRESS: usize = size_of::<u64>();
        // SAFETY: By the invariant, the channel is valid.
        let size = unsafe { (*self.channel()).max_req_msg_size };
        (size as usize)
            .min(MAX_REQUEST)
            .saturating_sub(size_of::<RequestHeader>())
            .saturating_sub(size_of::<C>())
            / ADDRESS
    }

    /// Whether mana.ko has begun to reset the device, and no longer waits for replies.
    pub(crate) fn is_resetting(&self) -> bool {
        self.timeout_ms() == 0
    }

    fn timeout_ms(&self) -> u32 {
        // SAFETY: By the invariant, the channel is valid. mana.ko changes this without a lock.
        unsafe { (&raw const (*self.channel()).hwc_timeout).read_volatile() }
    }

    fn channel(&self) -> *mut bindings::hw_channel_context {
        // SAFETY: By the invariant, the context is valid.
        unsafe { (*self.context).hwc.driver_data.cast() }
    }
}
