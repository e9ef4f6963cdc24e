// SPDX-License-Identifier: GPL-2.0

//! The bytes that the device sees, against values worked out from the kernel's C headers.

mod av;
mod commands;
mod cqe;
mod page;
mod page_list;
mod rc_wqe;
mod status;
mod wqe;
