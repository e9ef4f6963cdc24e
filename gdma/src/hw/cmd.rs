// SPDX-License-Identifier: GPL-2.0

//! Firmware commands.
//!
//! A request is a [`RequestHeader`] and a body that implements [`Command`]. The reply is a
//! [`ReplyHeader`] and that command's [`Command::Reply`]. The C structures that are named in this
//! module include those headers, and the Rust ones do not.

#![expect(missing_docs, reason = "the fields have the names of the C structures")]

use zerocopy::{FromBytes, Immutable, IntoBytes};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The `dev_id` of a command that is for no particular function.
const GDMA_DEVICE_NONE: u32 = 0;

/// Ties a request's body to its opcode and its reply.
pub trait Command: IntoBytes + Immutable {
    /// The opcode, the versions and the target.
    const INFO: &'static CommandInfo;
    /// The body of the reply.
    type Reply: FromBytes + IntoBytes;
}

/// Implements [`Command`]. Any `key: value` after the reply type overrides [`CommandInfo`].
macro_rules! command {
    ($request:ident = $opcode:ident to $target:ident -> $reply:ty $(, $key:ident: $val:expr)*) => {
        impl $crate::hw::cmd::Command for $request {
            const INFO: &'static $crate::hw::cmd::CommandInfo = &$crate::hw::cmd::CommandInfo {
                $($key: $val,)*
                ..$crate::hw::cmd::CommandInfo::new(
                    stringify!($request),
                    $opcode,
                    $crate::hw::cmd::CommandTarget::$target,
                )
            };
            type Reply = $reply;
        }
    };
}

/// A command that creates an object in the firmware.
pub trait Create: Command {
    /// The command that destroys the object.
    type Destroy: Destroy;
    /// A truncated reply still identifies the object if its body has this many bytes.
    const MIN_REPLY_SIZE_FOR_HANDLE: usize;
    /// A truncated reply has all fields that the driver needs if its body has this many bytes.
    const MIN_REPLY_SIZE: usize;

    /// The command that destroys the object that `reply` names.
    fn destroy(&self, reply: &Self::Reply) -> Self::Destroy;
}

/// Implements [`Create`].
macro_rules! creates {
    ($request:ty, min_reply_size_for_handle: $for_handle:expr, min_reply_size: $size:expr,
        |$command:pat_param, $reply:pat_param| -> $destroy:ty $body:block) => {
        impl $crate::hw::cmd::Create for $request {
            type Destroy = $destroy;
            const MIN_REPLY_SIZE_FOR_HANDLE: usize = $for_handle;
            const MIN_REPLY_SIZE: usize = $size;

            fn destroy(&self, $reply: &Self::Reply) -> $destroy {
                let $command = self;
                $body
            }
        }
    };
}

/// A command that destroys an object in the firmware.
pub trait Destroy: Command<Reply = ()> {
    const OBJECT_TYPE: ObjectType;

    fn handle(&self) -> Handle;
}

/// Implements [`Destroy`].
macro_rules! destroys {
    ($request:ty, $object_type:ident, |$command:ident| $handle:expr) => {
        impl $crate::hw::cmd::Destroy for $request {
            const OBJECT_TYPE: $crate::hw::cmd::ObjectType =
                $crate::hw::cmd::ObjectType::$object_type;

            fn handle(&self) -> $crate::hw::cmd::Handle {
                let $command = self;
                $handle
            }
        }
    };
}

/// The types of object in the firmware. Objects of different types may have equal handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

pub mod eq;
pub mod ethernet;
pub mod memory;
pub mod qp;
pub mod rnic;

/// The part of the firmware that serves a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandTarget {
    /// The DMA engine, which all functions of the device share.
    Gdma,
    /// The function whose device sends the command: the RNIC or the Ethernet NIC.
    OwnFunction,
}

/// The constant properties of a command.
#[derive(Debug)]
pub struct CommandInfo {
    /// The name, for the log.
    pub name: &'static str,
    /// The `msg_type` of the request and the reply.
    pub opcode: u32,
    pub target: CommandTarget,
    pub version: u16,
    /// The version of the reply that the request asks for.
    pub reply_version: u16,
}

impl CommandInfo {
    const fn new(name: &'static str, opcode: u32, target: CommandTarget) -> Self {
        Self {
            name,
            opcode,
            target,
            version: 1,
            reply_version: 1,
        }
    }
}

/// The firmware's handle for an object (`mana_handle_t`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Handle(pub u64);

/// `struct gdma_msg_hdr`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct MessageHeader {
    hdr_type: u32,
    msg_type: u32,
    msg_version: u16,
    /// mana.ko fills this in.
    hwc_msg_id: u16,
    msg_size: u32,
}

impl MessageHeader {
    fn new(msg_type: u32, msg_version: u16, header_size: usize, body_size: usize) -> Option<Self> {
        Some(Self {
            msg_type,
            msg_version,
            msg_size: header_size.checked_add(body_size)?.try_into().ok()?,
            ..Self::default()
        })
    }
}

/// The start of every request (`struct gdma_req_hdr`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct RequestHeader {
    req: MessageHeader,
    resp: MessageHeader,
    dev_id: u32,
    activity_id: u32,
}

impl RequestHeader {
    /// The header for bodies of the given sizes. `dev_id` is that of the sending function.
    pub fn new(info: &CommandInfo, dev_id: u32, body: usize, reply_body: usize) -> Option<Self> {
        Some(Self {
            req: MessageHeader::new(info.opcode, info.version, size_of::<Self>(), body)?,
            resp: MessageHeader::new(
                info.opcode,
                info.reply_version,
                size_of::<ReplyHeader>(),
                reply_body,
            )?,
            dev_id: match info.target {
                CommandTarget::Gdma => GDMA_DEVICE_NONE,
                CommandTarget::OwnFunction => dev_id,
            },
            activity_id: 0,
        })
    }

    /// Sets the id that the reply should echo.
    pub fn with_activity_id(self, activity_id: u32) -> Self {
        Self {
            activity_id,
            ..self
        }
    }
}

/// The start of every reply (`struct gdma_resp_hdr`).
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReplyHeader {
    response: MessageHeader,
    dev_id: u32,
    activity_id: u32,
    status: u32,
    reserved: u32,
}

impl ReplyHeader {
    pub fn status(&self) -> CommandStatus {
        CommandStatus(self.status)
    }

    /// The request's `activity_id`. Only the Ethernet function is known to echo it.
    pub fn activity_id(&self) -> u32 {
        self.activity_id
    }

    /// The size of the body, as the firmware states it.
    pub fn body_size(&self) -> usize {
        (self.response.msg_size as usize).saturating_sub(size_of::<Self>())
    }
}

/// The `status` of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandStatus(pub u32);

impl CommandStatus {
    pub const SUCCESS: Self = Self(0);
    /// The DMA region needs more pages (`GDMA_STATUS_MORE_ENTRIES`).
    pub const MORE_ENTRIES: Self = Self(0x105);

    /// Whether the command was carried out.
    pub fn is_success(self) -> bool {
        self == Self::SUCCESS || self == Self::MORE_ENTRIES
    }
}
