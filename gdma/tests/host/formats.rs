// SPDX-License-Identifier: GPL-2.0

//! The bytes that the device sees, against values worked out from the kernel's C headers.

mod address;
mod commands;
mod cqe;
mod page;
mod rc;
mod status;
mod wqe;
