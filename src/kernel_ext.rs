// SPDX-License-Identifier: GPL-2.0

//! General kernel facilities that the `kernel` crate lacks. Nothing here is about RDMA or MANA.

#![expect(unsafe_code, reason = "these wrap the kernel's C API")]

pub(crate) mod debugfs;
pub(crate) mod lock;
pub(crate) mod log;
pub(crate) mod mm;
pub(crate) mod module;
pub(crate) mod netdev;
pub(crate) mod revocable;
pub(crate) mod timer;
pub(crate) mod work;
pub(crate) mod wrapping_array;

pub(crate) use log::refuse;
