// SPDX-License-Identifier: GPL-2.0

//! The firmware: it checks each command against its description, runs it, and answers.

mod channel;
mod eth;
mod fault;
mod gdma;
mod memory;
pub mod message;
mod modify;
mod qp;
mod rnic;
mod stats;

use std::time::Duration;

use serde_json::json;

pub use channel::{Channel, MAILBOX_SIZE};
pub use fault::Rule;
use message::{fixed_size, Field, Message, REPLY_HEADER, REQUEST_HEADER};

use crate::bits::word;
use crate::nic::Nic;
use crate::objects::Device;
use crate::timer::Timer;

pub const STATUS_REFUSED: u32 = 0x1d;
pub const STATUS_MORE_ENTRIES: u32 = 0x105;
const STATUS_UNSUPPORTED: u32 = u32::MAX;

/// Why a command fails.
pub enum Refusal {
    /// A value that the driver may pass on from its user is bad, or a resource has run out.
    Denied,
    /// No correct driver sends this. It is a violation.
    Misuse(String),
}

type Outcome<T = ()> = Result<T, Refusal>;

fn misuse(why: impl Into<String>) -> Refusal {
    Refusal::Misuse(why.into())
}

/// Fails with a violation unless `condition` holds.
fn require(condition: bool, why: &str) -> Outcome {
    condition.then_some(()).ok_or_else(|| misuse(why))
}

/// Fails without a violation unless `condition` holds.
fn allow(condition: bool) -> Outcome {
    condition.then_some(()).ok_or(Refusal::Denied)
}

/// The object that field `name` of a request refers to, as `lookup` finds it.
fn resolve<T>(request: &Message, name: &str, lookup: impl FnOnce(u64) -> Option<T>) -> Outcome<T> {
    let value = request.u64(name);
    lookup(value).ok_or_else(|| misuse(format!("{name} {value:#x} does not exist")))
}

/// The description of a command.
pub struct Command {
    pub opcode: u32,
    pub name: &'static str,
    /// The devices that it may be addressed to. If there are none, the header's field must be zero.
    pub devices: &'static [Device],
    /// The pairs of request and reply versions that exist.
    pub versions: &'static [(u32, u32)],
    /// Where several layouts share an opcode: the 32-bit word of the request that selects this one,
    /// and its values.
    pub selector: Option<(usize, &'static [u32])>,
    pub request: &'static [Field],
    pub reply: &'static [Field],
    run: fn(&mut Nic, &Message, &mut Message) -> Outcome,
}

/// What most commands have in common, and what is left of an unknown one.
const BASE: Command = Command {
    opcode: 0,
    name: "unknown",
    devices: &[],
    versions: &[(1, 1)],
    selector: None,
    request: &[],
    reply: &[],
    run: |_, _, reply| {
        reply.set("status", STATUS_UNSUPPORTED);
        Err(misuse("there is no such command"))
    },
};

/// All commands.
pub fn commands() -> impl Iterator<Item = &'static Command> {
    [
        gdma::COMMANDS,
        memory::COMMANDS,
        eth::COMMANDS,
        rnic::COMMANDS,
        qp::COMMANDS,
        modify::COMMANDS,
        stats::COMMANDS,
    ]
    .into_iter()
    .flatten()
}

impl Command {
    fn describes(&self, request: &[u8]) -> bool {
        let selected = |(index, values): (usize, &[u32])| {
            request.len() >= (index + 1) * 4 && values.contains(&word(request, index))
        };
        word(request, 1) == self.opcode && self.selector.is_none_or(selected)
    }

    fn check(&self, request: &Message) -> Outcome {
        request.check_layout().map_err(misuse)?;
        require(
            request.u64("size") == request.bytes.len() as u64,
            "the header's size is not the message's",
        )?;
        require(
            request.u32("reply_opcode") == self.opcode,
            "the reply's opcode is not the request's",
        )?;

        let (asked, size) = (
            request.u64("reply_size") as usize,
            fixed_size(REPLY_HEADER) + fixed_size(self.reply),
        );
        let versions = (request.u32("version"), request.u32("reply_version"));
        let device = request.u32("device");
        if asked != size {
            Err(misuse(format!(
                "it expects a reply of {asked} bytes, not {size}"
            )))
        } else if !self.versions.contains(&versions) {
            Err(misuse(format!(
                "its versions are {versions:?}, not one of {:?}",
                self.versions
            )))
        } else if self.devices.iter().any(|&known| known as u32 == device)
            || self.devices.is_empty() && device == 0
        {
            Ok(())
        } else {
            Err(misuse(format!("it is addressed to device {device:#x}")))
        }
    }
}

impl Nic {
    /// Takes one request, which has at least a header.
    fn execute(&mut self, bytes: Vec<u8>) {
        let known = commands().find(|command| command.describes(&bytes));
        let command = known.unwrap_or(&BASE);
        let request = Message::new(REQUEST_HEADER, command.request, bytes);
        let opcode = request.u32("opcode");
        *self.commands_seen.entry(opcode).or_default() += 1;

        let mut reply = Message::zeroed(REPLY_HEADER, command.reply);
        reply.set("size", reply.bytes.len() as u64);
        reply.set("version", request.u64("reply_version"));
        for name in ["opcode", "message_id", "device", "activity"] {
            reply.set(name, request.u64(name));
        }

        let fault = self.take_fault(command).unwrap_or_default();
        let mut outcome = known.map_or(Ok(()), |command| command.check(&request));
        if outcome.is_ok() && fault.status.is_none() && !fault.ignore {
            outcome = (command.run)(self, &request, &mut reply);
        }
        if let Err(Refusal::Misuse(why)) = &outcome {
            self.violations.report(format_args!(
                "command {opcode:#x} ({}): {why}",
                command.name
            ));
        }
        if outcome.is_err() && reply.u32("status") == 0 {
            reply.set("status", STATUS_REFUSED);
        }
        if let Some(status) = fault.status {
            reply.set("status", status);
        }
        self.apply_reply_quirks(command, &request, &mut reply);
        fault.rewrite(&mut reply);
        let status = reply.u32("status");
        reply.bytes.truncate(fault.length.unwrap_or(usize::MAX));

        let reply = (!fault.drop && !fault.ignore).then_some(reply);
        self.trace.write(|| {
            json!({
                "type": "command", "nic": self.index, "opcode": opcode, "name": command.name,
                "status": status, "request": request.describe(),
                "reply": reply.as_ref().map(Message::describe),
            })
        });
        match (reply, fault.delay_ms) {
            (Some(reply), Some(delay)) => self.timers.after(
                Duration::from_millis(delay.into()),
                Timer::Reply(reply.bytes),
            ),
            (Some(reply), None) if fault.hold => self.hold_reply(reply.bytes),
            (Some(reply), None) => self.send_reply(reply.bytes),
            (None, _) => {}
        }
    }
}
