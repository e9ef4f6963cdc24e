// SPDX-License-Identifier: GPL-2.0

//! Why a step has no result, and the bounded wait.

use std::time::{Duration, Instant};
use std::{fmt, io, thread};

/// The longest wait for the device, which needs microseconds. Emulated guests can be very slow.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

// From `<asm-generic/errno.h>`.
const EPROTO: i32 = 71;
const EPROTONOSUPPORT: i32 = 93;
const EOPNOTSUPP: i32 = 95;

pub enum Error {
    /// The step does not apply to this device or driver. Only this is not a problem.
    Skipped(String),
    /// The kernel or the firmware does not have this verb.
    Unsupported(&'static str),
    /// The firmware refused this verb.
    Refused(&'static str),
    /// A wait for the device has ended without a result.
    TimedOut(String),
    Failed(String),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub fn of_verb(verb: &'static str, error: &io::Error) -> Self {
        match error.raw_os_error() {
            Some(EPROTO) => Self::Refused(verb),
            Some(EOPNOTSUPP | EPROTONOSUPPORT) => Self::Unsupported(verb),
            _ => Self::Failed(format!("{verb} failed: {error}")),
        }
    }

    /// For a verb that older kernels or firmware lack.
    pub fn skip_if_unsupported(self) -> Self {
        match self {
            Self::Unsupported(_) => Self::Skipped(self.to_string()),
            other => other,
        }
    }

    /// For an optional kind of object, which firmware may refuse without saying that it lacks it.
    pub fn skip_if_refused(self) -> Self {
        match self {
            Self::Refused(_) => Self::Skipped(self.to_string()),
            other => other.skip_if_unsupported(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped(why) | Self::TimedOut(why) | Self::Failed(why) => f.write_str(why),
            Self::Unsupported(verb) => write!(f, "{verb} is not supported"),
            Self::Refused(verb) => write!(f, "the firmware refused {verb}; see the kernel log"),
        }
    }
}

/// Whether the firmware has accepted a verb. Any other failure stays an error.
pub fn is_accepted<T>(result: Result<T>) -> Result<bool> {
    match result {
        Ok(_) => Ok(true),
        Err(Error::Refused(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Calls `poll` until it has a value. `what` names that value.
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        // Read the clock first, so that a process that was stopped still gets a last poll.
        let is_late = start.elapsed() > TIMEOUT;
        match poll()? {
            Some(value) => return Ok(value),
            None if is_late => {
                let why = format!("{what} did not come in {} s", TIMEOUT.as_secs());
                return Err(Error::TimedOut(why));
            }
            None => thread::sleep(POLL_INTERVAL),
        }
    }
}
