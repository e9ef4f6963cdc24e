// SPDX-License-Identifier: GPL-2.0

//! Firmware commands.
//!
//! A request is a [`RequestHeader`] and a body that implements [`Command`]. The reply is a
//! [`ReplyHeader`] and that command's [`Command::Reply`].

use zerocopy::{FromBytes, Immutable, IntoBytes};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// Ties a request's body to its opcode and its reply.
pub trait Command: IntoBytes + Immutable {
    /// What the header says of this command.
    const KIND: &'static Kind;
    /// The body of the reply.
    type Reply: FromBytes + IntoBytes;
}

/// Implements [`Command`]. What follows the reply type overrides fields of its [`Kind`].
macro_rules! command {
    ($request:ident = $opcode:literal to $target:ident -> $reply:ty $(, $key:ident: $value:expr)*) => {
        impl $crate::command::Command for $request {
            const KIND: &'static $crate::command::Kind = &$crate::command::Kind {
                $($key: $value,)*
                ..$crate::command::Kind::new(
                    stringify!($request),
                    $opcode,
                    $crate::command::Target::$target,
                )
            };
            type Reply = $reply;
        }
    };
}

pub mod eq;
pub mod ethernet;
pub mod memory;
pub mod qp;
pub mod rnic;

/// The part of the firmware that serves a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The DMA engine, which all functions of the device share.
    Gdma,
    /// The function that the driver is bound to: the RNIC or the Ethernet NIC.
    Function,
}

/// What is fixed about a command.
#[derive(Debug)]
pub struct Kind {
    /// The name, for the log.
    pub name: &'static str,
    /// The message type.
    pub opcode: u32,
    /// Who serves it.
    pub target: Target,
    /// The version of the request.
    pub version: u16,
    /// The version of the reply that is asked for.
    pub reply_version: u16,
    /// The reply starts with the name of a new object, so it is of no use if it is cut short.
    ///
    /// Other replies have grown over time, and what old firmware leaves out counts as zero.
    pub creates: bool,
}

impl Kind {
    const fn new(name: &'static str, opcode: u32, target: Target) -> Self {
        Self {
            name,
            opcode,
            target,
            version: 1,
            reply_version: 1,
            creates: false,
        }
    }
}

/// The firmware's name for an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Handle(pub u64);

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct MessageHeader {
    header_type: u32,
    opcode: u32,
    version: u16,
    /// Filled in by the channel.
    message_id: u16,
    size: u32,
}

impl MessageHeader {
    fn new(opcode: u32, version: u16, header: usize, body: usize) -> Option<Self> {
        Some(Self {
            opcode,
            version,
            size: header.checked_add(body)?.try_into().ok()?,
            ..Self::default()
        })
    }
}

/// The start of every request.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct RequestHeader {
    request: MessageHeader,
    expected_reply: MessageHeader,
    device: u32,
    activity: u32,
}

impl RequestHeader {
    /// The header for bodies of the given sizes. `function` is the bound function's device id.
    pub fn new(kind: &Kind, function: u32, body: usize, reply_body: usize) -> Option<Self> {
        Some(Self {
            request: MessageHeader::new(kind.opcode, kind.version, size_of::<Self>(), body)?,
            expected_reply: MessageHeader::new(
                kind.opcode,
                kind.reply_version,
                size_of::<ReplyHeader>(),
                reply_body,
            )?,
            device: match kind.target {
                Target::Gdma => 0,
                Target::Function => function,
            },
            activity: 0,
        })
    }

    /// Sets the number that the reply is to repeat.
    pub fn with_activity(self, activity: u32) -> Self {
        Self { activity, ..self }
    }
}

/// The start of every reply.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReplyHeader {
    reply: MessageHeader,
    device: u32,
    activity: u32,
    status: u32,
    reserved: u32,
}

impl ReplyHeader {
    /// The firmware's verdict.
    pub fn status(&self) -> Status {
        Status(self.status)
    }

    /// Whether this is the reply to `request`, as far as opcode and activity can tell.
    ///
    /// A request without an activity number is matched by its opcode alone.
    pub fn answers(&self, request: &RequestHeader) -> bool {
        self.reply.opcode == request.request.opcode
            && (request.activity == 0 || self.activity == request.activity)
    }
}

/// The firmware's verdict on a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    /// The command is done.
    pub const DONE: Self = Self(0);
    /// The DMA region awaits more pages.
    pub const MORE_PAGES: Self = Self(0x105);
}
