// SPDX-License-Identifier: GPL-2.0

//! The RDMA driver for the Microsoft Azure Network Adapter (MANA).
//!
//! | Part | What it is |
//! |---|---|
//! | [`driver`] | The verbs, in safe code. Start here |
//! | [`gdma`] | A crate with the device's formats, and the posting and polling of kernel QPs |
//! | [`rdma`] | A safe API over the RDMA core |
//! | [`mana`] | A safe API over mana.ko |
//! | [`incident`], [`trace`] | Log lines and counts for what goes wrong, and tracepoints |
//! | [`kernel_ext`] | General facilities that the `kernel` crate lacks |

#![deny(unsafe_code)]
// A panic in the kernel is a `BUG()`.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod bindings;
mod driver;
mod incident;
mod kernel_ext;
#[cfg(kunit)]
mod kunit;
mod mana;
mod parameters;
mod rdma;
mod trace;

type Module = mana::Module<driver::ManaIb>;

kernel::prelude::module! {
    type: Module,
    name: "mana_ib",
    description: "Microsoft Azure Network Adapter RDMA driver in Rust",
    license: "GPL",
    imports_ns: ["NET_MANA"],
}
