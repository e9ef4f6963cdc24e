// SPDX-License-Identifier: GPL-2.0

//! Sending firmware commands. Creates and destroys also keep the [`HeldObjects`] up to date.

use gdma::hw::cmd::{Command, CommandInfo, Create, ReplyHeader, RequestHeader};
use kernel::{fmt, prelude::*, task::Kuid};
use zerocopy::FromZeros;

use super::{
    channel::{CommandError, Message, MAX_REQUEST_SIZE, UNWRITTEN},
    device::GdmaDev,
    held::{DestroyCommand, DmaMemory, HeldObjects, ObjectState},
};
use crate::{incident::Incident, kernel_ext::netdev::with_rtnl, trace};

/// How often a refused destroy is sent in a row, if it is not safe to repeat it later.
const ATTEMPTS_IN_A_ROW: u32 = 3;

/// The reply to a [`Create`] command. It has at least the new object's handle.
pub(crate) struct CreateReply<C: Create> {
    pub(crate) reply: C::Reply,
    /// The reply ended soon after the handle, so the object can only be destroyed.
    pub(crate) is_truncated: bool,
}

impl GdmaDev {
    /// Sends `command`, and waits for its reply. Fields that old firmware leaves out read as zero.
    pub(crate) fn send<C: Command>(&self, command: &C) -> Result<C::Reply, CommandError> {
        self.send_with(command, &[])
    }

    /// As [`Self::send`], for a command whose body is followed by `tail`.
    pub(crate) fn send_with<C: Command>(
        &self,
        command: &C,
        tail: &[u8],
    ) -> Result<C::Reply, CommandError> {
        let (body, mut reply) = ([command.as_bytes(), tail], C::Reply::new_zeroed());
        self.send_bytes(C::INFO, body, reply.as_mut_bytes(), [0; 4])?;
        Ok(reply)
    }

    /// How many page addresses fit in a request after the body of a `C`.
    pub(crate) fn max_pages_after<C: Command>(&self) -> usize {
        const ADDRESS_SIZE: usize = size_of::<u64>();
        let size = self.max_req_msg_size.min(MAX_REQUEST_SIZE);
        size.saturating_sub(const { size_of::<RequestHeader>() + size_of::<C>() }) / ADDRESS_SIZE
    }

    /// Sends `command` and `tail`. If no reply names the object, `memory` is held for it.
    pub(crate) fn create<C: Create>(
        &self,
        command: &C,
        tail: &[u8],
        memory: &[DmaMemory],
    ) -> Result<CreateReply<C>, CommandError> {
        let create = |held: &mut HeldObjects| {
            let result = self.send_create(command, tail);
            match &result {
                Ok(created) if !held.is_empty() => {
                    held.note_created(&DestroyCommand::new(&command.destroy(&created.reply)));
                }
                Err(CommandError::Unanswered(_)) => {
                    self.hold_in(held, C::INFO.name, None, ObjectState::Unknown, memory);
                }
                _ => {}
            }
            result
        };
        (self.with_held(create)).unwrap_or(Err(CommandError::NotSent(ETIMEDOUT)))
    }

    /// Sends `destroy`, and holds `memory` if that fails. Returns whether it is to be repeated.
    pub(crate) fn destroy(&self, destroy: DestroyCommand, memory: &[DmaMemory]) -> bool {
        let send = |attempts| {
            self.with_held_deferring_release(|held| {
                held.repeat_destroys(self.dev_id(), false, |old| self.send_destroy(old, 1));
                let state = destroy.state_after(self.send_destroy(&destroy, attempts));
                self.hold_in(held, destroy.info.name, Some(destroy), state, memory);
                state == ObjectState::DestroyPending
            })
        };
        // RTNL keeps mana.ko from creating an object that reuses this handle between the attempts.
        let repeat = if destroy.is_shared_with_ethernet() {
            with_rtnl(|| send(ATTEMPTS_IN_A_ROW))
        } else {
            send(1)
        };
        matches!(repeat, Some((true, _)))
    }

    /// Repeats this function's failed destroys. Returns whether any is still pending.
    pub(crate) fn repeat_destroys(&self, skip_backoff: bool) -> bool {
        let send = |destroy: &DestroyCommand| self.send_destroy(destroy, 1);
        self.with_held(|held| held.repeat_destroys(self.dev_id(), skip_backoff, send)) == Some(true)
    }

    /// Holds `memory` until the channel closes, because the step `failed` has failed.
    pub(crate) fn hold(&self, failed: &str, memory: &[DmaMemory]) {
        self.with_held(|held| self.hold_in(held, failed, None, ObjectState::Unknown, memory));
    }

    /// How many of the bytes that the user `uid` has pinned are held.
    pub(crate) fn held_bytes(&self, uid: Kuid) -> u64 {
        (self.session.held.lock().as_ref()).map_or(0, |held| held.pinned_bytes(uid))
    }

    fn hold_in(
        &self,
        held: &mut HeldObjects,
        failed: &str,
        destroy: Option<DestroyCommand>,
        state: ObjectState,
        memory: &[DmaMemory],
    ) {
        if !held.add(self, destroy, state, memory) {
            return;
        }
        self.session.wake_monitor();
        // In a reset no destroy is confirmed, and the memory is released when the reset ends.
        if !memory.is_empty() && !self.is_resetting() {
            let bytes = memory
                .iter()
                .map(DmaMemory::size)
                .fold(0, u64::saturating_add);
            let report = |object: fmt::Arguments<'_>| {
                self.log.report(
                    Incident::HeldBuffer,
                    fmt!("{failed}{object} is unconfirmed, so {bytes} bytes are held back"),
                );
            };
            match destroy {
                Some(destroy) => report(fmt!(" of handle {:#x}", destroy.handle.0)),
                None => report(fmt!("")),
            }
        }
    }

    /// Runs `work` on the held objects, unless the channel is closed and so all of them are gone.
    fn with_held<R>(&self, work: impl FnOnce(&mut HeldObjects) -> R) -> Option<R> {
        Some(self.with_held_deferring_release(work)?.0)
    }

    /// Also returns the memory that can now be released. Drop that under no lock: unpinning a page
    /// can wait for I/O, and the I/O can wait for a destroy.
    fn with_held_deferring_release<R>(
        &self,
        work: impl FnOnce(&mut HeldObjects) -> R,
    ) -> Option<(R, Option<KVVec<KVec<DmaMemory>>>)> {
        let mut held = self.session.held.lock();
        let held = (*held).as_mut().filter(|_| !self.session.is_closed())?;
        let result = work(held);
        // An unresponsive device confirms nothing, and its list may be long, so skip the search.
        let search = !held.is_empty() && !self.is_unresponsive();
        Some((result, search.then(|| held.take_destroyed())))
    }

    /// As [`Self::send_with`], and finds out how much of the reply the firmware has written.
    fn send_create<C: Create>(
        &self,
        command: &C,
        tail: &[u8],
    ) -> Result<CreateReply<C>, CommandError> {
        let mut reply = C::Reply::new_zeroed();
        let bytes = reply.as_mut_bytes();
        let header = self.send_bytes(C::INFO, [command.as_bytes(), tail], bytes, UNWRITTEN)?;
        let is_truncated = !is_written(&header, bytes, C::MIN_REPLY_SIZE);
        if is_truncated {
            let name = C::INFO.name;
            self.log.report(
                Incident::BadReply,
                fmt!("{name} got a reply that is cut short"),
            );
        }
        if !is_written(&header, bytes, C::MIN_REPLY_SIZE_FOR_HANDLE) {
            return Err(CommandError::Unanswered(EPROTO));
        }
        Ok(CreateReply {
            reply,
            is_truncated,
        })
    }

    /// Sends `destroy` up to `attempts` times, for as long as the firmware refuses it.
    fn send_destroy(&self, destroy: &DestroyCommand, attempts: u32) -> Result<(), CommandError> {
        let send = || self.send_bytes(destroy.info, [destroy.body(), &[]], &mut [], [0; 4]);
        let mut result = send();
        for _ in 1..attempts {
            if matches!(result, Err(CommandError::Refused(_))) {
                result = match send() {
                    // Keep the refusal: `NotSent` would allow a later repeat, which is not safe.
                    Err(CommandError::NotSent(_)) => break,
                    next => next,
                };
            }
        }
        result.map(drop)
    }

    fn send_bytes(
        &self,
        info: &CommandInfo,
        body: [&[u8]; 2],
        reply: &mut [u8],
        reply_filler: [u8; 4],
    ) -> Result<ReplyHeader, CommandError> {
        let message = Message {
            info,
            dev_id: self.dev_id(),
            body,
            reply_filler,
        };
        let mut channel = self.session.channel.lock();
        let is_traced = trace::is_on();
        if is_traced {
            trace::command(self.log.device(), info, body[0]);
        }
        // SAFETY: The session is this function's, and `detach` takes the lock that is held here.
        let result = unsafe { channel.send(self, &message, reply) };
        if is_traced || result.is_err() {
            self.report_result(info, &result, channel.refusal_status, reply);
        }
        result
    }

    /// Traces the end of a command, and logs its failure.
    #[cold]
    fn report_result(
        &self,
        info: &CommandInfo,
        result: &Result<ReplyHeader, CommandError>,
        refusal_status: u32,
        reply: &[u8],
    ) {
        let (status, body) = match result {
            Ok(header) => (header.status().0, Ok(reply)),
            Err(CommandError::Refused(error)) => (refusal_status, Err(*error)),
            Err(error) => (0, Err((*error).into())),
        };
        trace::reply(self.log.device(), info, status, body);

        // In a reset every command fails.
        let Some(&error) = result.as_ref().err().filter(|_| !self.is_resetting()) else {
            return;
        };
        let (name, cause) = (info.name, Error::from(error));
        let report = |incident, what: fmt::Arguments<'_>| {
            self.log.report(incident, fmt!("{name} {what}: {cause:?}"));
        };
        match error {
            CommandError::NotSent(_) => report(Incident::FailedCommand, fmt!("was not sent")),
            CommandError::Refused(_) => {
                report(
                    Incident::FailedCommand,
                    fmt!("failed with status {status:#x}"),
                );
            }
            _ if cause == ETIMEDOUT => report(Incident::FailedCommand, fmt!("got no reply")),
            _ => report(Incident::BadReply, fmt!("got a reply that is not usable")),
        }
    }
}

/// Whether the firmware has written the first `end` bytes of the `body` that follows `header`.
fn is_written(header: &ReplyHeader, body: &[u8], end: usize) -> bool {
    let written = body.get(..end).unwrap_or_default();
    // A single byte can equal the filler by chance, so it counts only if the header's size agrees.
    let ends_within_word = header.body_size() < end && written.last() == UNWRITTEN.last();
    !written.ends_with(&UNWRITTEN) && !ends_within_word
}
