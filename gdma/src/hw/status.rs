// SPDX-License-Identifier: GPL-2.0

//! The meaning of the device's error codes.

/// The vendor code of a request that the driver flushed. The device's own end at 0x3ff.
pub const FLUSHED_BY_DRIVER: u32 = 0xfff;

/// The vendor code of a queue that was not empty when its QP was stopped.
pub(crate) const FLUSHED_BY_DEVICE: u32 = 0x1c7;

/// Why a request failed, in the terms of the InfiniBand specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The message does not fit its buffer or the path.
    LocalLength,
    /// The WQE or the queue's state is wrong.
    LocalQpOperation,
    /// An SGE does not lie in a usable memory region.
    LocalProtection,
    /// A local buffer may not be accessed in this way.
    LocalAccess,
    /// The responder does not support the request.
    RemoteInvalidRequest,
    /// The responder refused the key, the range or the access.
    RemoteAccess,
    /// The responder could not carry out the request.
    RemoteOperation,
    /// The responder kept having no receive posted.
    RnrRetriesExceeded,
    /// The responder kept not answering.
    RetriesExceeded,
    /// The device cannot go on with this QP.
    Fatal,
    /// The QP failed or was stopped before the request ended.
    Flushed,
    /// Anything else.
    General,
}

impl Failure {
    /// Classifies the vendor code of a failed request.
    #[inline]
    pub const fn from_vendor_code(code: u32) -> Self {
        match code {
            0x005 | 0x102 | 0x10f => Self::LocalLength,
            0x109 | 0x201 | 0x205 | 0x209..=0x20b | 0x210 | 0x211 | 0x215..=0x217 => {
                Self::LocalQpOperation
            }
            0x143 | 0x1c3 | 0x202..=0x204 | 0x206..=0x208 | 0x220..=0x227 => Self::LocalProtection,
            0x10b | 0x183 => Self::LocalAccess,
            0x003 => Self::RemoteInvalidRequest,
            0x043 | 0x083 | 0x0c3 | 0x162 => Self::RemoteAccess,
            0x161 | 0x163 => Self::RemoteOperation,
            0x164 => Self::RnrRetriesExceeded,
            0x1c6 => Self::RetriesExceeded,
            0x108 | 0x10a | 0x10c | 0x111 | 0x145 | 0x185 | 0x1c5 | 0x212..=0x214 | 0x218 => {
                Self::Fatal
            }
            FLUSHED_BY_DEVICE | FLUSHED_BY_DRIVER => Self::Flushed,
            _ => Self::General,
        }
    }
}
