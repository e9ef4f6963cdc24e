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

/// A command that makes an object in the firmware.
pub trait Create: Command {
    /// The command that ends the object.
    type Destroy: Destroy;
    /// The object can be destroyed if this many bytes of the reply's body have come.
    const HANDLE_END: usize;
    /// The object can be used if this many have come.
    const REPLY_END: usize;

    /// The command that ends the object that `reply` names.
    fn destroy(&self, reply: &Self::Reply) -> Self::Destroy;
}

/// Implements [`Create`].
macro_rules! creates {
    ($request:ty, handle_end: $handle_end:expr, reply_end: $reply_end:expr,
        |$command:pat_param, $reply:pat_param| -> $destroy:ty $body:block) => {
        impl $crate::command::Create for $request {
            type Destroy = $destroy;
            const HANDLE_END: usize = $handle_end;
            const REPLY_END: usize = $reply_end;

            fn destroy(&self, $reply: &Self::Reply) -> $destroy {
                let $command = self;
                $body
            }
        }
    };
}

/// A command that ends an object in the firmware.
pub trait Destroy: Command<Reply = ()> {
    /// The type of the object.
    const OBJECT_TYPE: ObjectType;

    /// The firmware's name for the object.
    fn handle(&self) -> Handle;
}

/// Implements [`Destroy`].
macro_rules! destroys {
    ($request:ty, $object_type:ident, |$command:ident| $handle:expr) => {
        impl $crate::command::Destroy for $request {
            const OBJECT_TYPE: $crate::command::ObjectType =
                $crate::command::ObjectType::$object_type;

            fn handle(&self) -> $crate::command::Handle {
                let $command = self;
                $handle
            }
        }
    };
}

/// The types of object in the firmware. Objects of different types may have equal handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the object that it names")]
pub enum ObjectType {
    Adapter,
    Cq,
    Dm,
    DmaRegion,
    DoorbellPage,
    Eq,
    Mr,
    Pd,
    Qp,
    WqObject,
}

#[path = "cmd/eq.rs"]
pub mod eq;
#[path = "cmd/ethernet.rs"]
pub mod ethernet;
#[path = "cmd/memory.rs"]
pub mod memory;
#[path = "cmd/qp.rs"]
pub mod qp;
#[path = "cmd/rnic.rs"]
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
}

impl Kind {
    const fn new(name: &'static str, opcode: u32, target: Target) -> Self {
        Self {
            name,
            opcode,
            target,
            version: 1,
            reply_version: 1,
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

    /// The request's `activity_id`. Only the Ethernet function is known to repeat it.
    pub fn activity(&self) -> u32 {
        self.activity
    }

    /// The size of the body, as the firmware states it.
    pub fn body_size(&self) -> usize {
        (self.reply.size as usize).saturating_sub(size_of::<Self>())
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

    /// Whether the command has had its effect.
    pub fn is_success(self) -> bool {
        self == Self::DONE || self == Self::MORE_PAGES
    }
}
