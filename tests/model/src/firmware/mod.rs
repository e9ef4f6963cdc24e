// SPDX-License-Identifier: GPL-2.0

//! The firmware. It checks each command against its description, runs it, and replies.

mod adapter;
mod cq;
mod device;
mod dm;
mod dma_region;
mod doorbell_page;
mod eq;
pub mod fault;
pub mod hwc;
pub mod hwc_eqe;
pub mod message;
mod modify_qp;
pub mod mr;
pub mod opcode;
mod pd;
mod qp;
pub mod smc;
mod stats;
mod vport;
mod wq_object;

use std::time::Duration;

use serde_json::json;

use crate::bits::le_word;
use crate::nic::Nic;
use crate::objects::GdmaDevice;
use crate::timer::Timer;
use message::{fixed_size, Field, Message, REPLY_HEADER, REQUEST_HEADER};

/// The status of every refused command. The C headers have no name for it.
pub const STATUS_REFUSED: u32 = 0x1d;
pub const GDMA_STATUS_MORE_ENTRIES: u32 = 0x105;
const GDMA_STATUS_CMD_UNSUPPORTED: u32 = u32::MAX;

// `enum gdma_queue_type`.
const GDMA_SQ: u32 = 1;
const GDMA_RQ: u32 = 2;
const GDMA_EQ: u32 = 4;

// Word indices in `struct gdma_req_hdr`, for finding a request's description before it is parsed.
const MSG_TYPE_WORD: usize = 1;
const MSG_SIZE_WORD: usize = 3;

/// Why a command fails.
pub enum CommandError {
    /// A correct driver can cause this: it passed on a bad value from its user, or a resource has
    /// run out.
    Refused,
    /// No correct driver sends this request.
    Violation(String),
}

type CommandResult<T = ()> = Result<T, CommandError>;

fn violation(why: impl Into<String>) -> CommandError {
    CommandError::Violation(why.into())
}

/// Fails with a violation unless `condition` holds.
fn require(condition: bool, why: &str) -> CommandResult {
    condition.then_some(()).ok_or_else(|| violation(why))
}

/// Refuses the command unless `condition` holds. That is not a violation.
fn refuse_unless(condition: bool) -> CommandResult {
    condition.then_some(()).ok_or(CommandError::Refused)
}

/// Passes field `name` of a request to `find`. It is a violation if no object is found.
fn lookup<T>(
    request: &Message,
    name: &str,
    find: impl FnOnce(u64) -> Option<T>,
) -> CommandResult<T> {
    let value = request.u64(name);
    find(value).ok_or_else(|| violation(format!("{name} {value:#x} does not exist")))
}

/// The description of a command.
pub struct Command {
    pub opcode: u32,
    pub name: &'static str,
    /// The devices that the command may be addressed to. If there are none, `dev_id` must be zero.
    pub devices: &'static [GdmaDevice],
    /// The pairs of request and reply versions that exist.
    pub versions: &'static [(u32, u32)],
    /// If several request layouts share the opcode: the index of the 32-bit word that selects the
    /// layout, and the values that select this one.
    pub selector: Option<(usize, &'static [u32])>,
    /// The fields of the request that follow its header.
    pub request: &'static [Field],
    /// The fields of the reply that follow its header.
    pub reply: &'static [Field],
    run: fn(&mut Nic, &Message, &mut Message) -> CommandResult,
}

/// The defaults for a description. It also serves as the description of an unknown command.
const COMMAND_DEFAULTS: Command = Command {
    opcode: 0,
    name: "unknown",
    devices: &[],
    versions: &[(1, 1)],
    selector: None,
    request: &[],
    reply: &[],
    run: |_, _, reply| {
        reply.set("status", GDMA_STATUS_CMD_UNSUPPORTED);
        Err(violation("there is no such command"))
    },
};

/// All commands.
pub fn commands() -> impl Iterator<Item = &'static Command> {
    [
        device::COMMANDS,
        eq::COMMANDS,
        doorbell_page::COMMANDS,
        dma_region::COMMANDS,
        pd::COMMANDS,
        mr::COMMANDS,
        dm::COMMANDS,
        vport::COMMANDS,
        wq_object::COMMANDS,
        adapter::COMMANDS,
        cq::COMMANDS,
        qp::COMMANDS,
        modify_qp::COMMANDS,
        stats::COMMANDS,
    ]
    .into_iter()
    .flatten()
}

impl Command {
    fn describes(&self, request: &[u8]) -> bool {
        let selected = |(index, values): (usize, &[u32])| {
            request.len() >= (index + 1) * 4 && values.contains(&le_word(request, index))
        };
        le_word(request, MSG_TYPE_WORD) == self.opcode && self.selector.is_none_or(selected)
    }

    /// Checks the request's layout and header.
    fn check(&self, request: &Message) -> CommandResult {
        request.check_layout().map_err(violation)?;
        require(
            request.u64("size") == request.bytes.len() as u64,
            "the header's size is not the message's",
        )?;
        require(
            request.u32("reply_opcode") == self.opcode,
            "the reply's opcode is not the request's",
        )?;

        let (expected_size, size) = (
            request.u64("reply_size") as usize,
            fixed_size(REPLY_HEADER) + fixed_size(self.reply),
        );
        let versions = (request.u32("version"), request.u32("reply_version"));
        let device = request.u32("device");
        if expected_size != size {
            Err(violation(format!(
                "it expects a reply of {expected_size} bytes, not {size}"
            )))
        } else if !self.versions.contains(&versions) {
            Err(violation(format!(
                "its versions are {versions:?}, not one of {:?}",
                self.versions
            )))
        } else if self.devices.iter().any(|&known| known as u32 == device)
            || self.devices.is_empty() && device == 0
        {
            Ok(())
        } else {
            Err(violation(format!("it is addressed to device {device:#x}")))
        }
    }
}

impl Nic {
    /// Runs one request, applies faults and quirks, and sends the reply. `bytes` must hold at least
    /// a header.
    fn execute_command(&mut self, bytes: Vec<u8>) {
        let known = commands().find(|command| command.describes(&bytes));
        let command = known.unwrap_or(&COMMAND_DEFAULTS);
        let request = Message::new(REQUEST_HEADER, command.request, bytes);
        let opcode = request.u32("opcode");
        *self.commands_seen.entry(opcode).or_default() += 1;

        let mut reply = Message::zeroed(REPLY_HEADER, command.reply);
        reply.set("size", reply.bytes.len() as u64);
        reply.set("version", request.u64("reply_version"));
        for name in ["opcode", "message_id", "device", "activity"] {
            reply.set(name, request.u64(name));
        }

        let fault = self.take_fault(command, &request).unwrap_or_default();
        let mut result = known.map_or(Ok(()), |command| command.check(&request));
        if result.is_ok() && fault.status.is_none() && !fault.ignore {
            result = (command.run)(self, &request, &mut reply);
        }
        if let Err(CommandError::Violation(why)) = &result {
            self.violations.report(format_args!(
                "command {opcode:#x} ({}): {why}",
                command.name
            ));
        }
        if result.is_err() && reply.u32("status") == 0 {
            reply.set("status", STATUS_REFUSED);
        }
        if let Some(status) = fault.status {
            reply.set("status", status);
        }
        self.apply_reply_quirks(command, &request, &mut reply);
        fault.overwrite_fields(&mut reply);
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
                Timer::SendReply(reply.bytes),
            ),
            (Some(reply), None) if fault.hold => self.hold_reply(reply.bytes),
            (Some(reply), None) => self.send_reply(reply.bytes),
            (None, _) => {}
        }
    }
}
