// SPDX-License-Identifier: GPL-2.0

//! The RDMA driver for the Microsoft Azure Network Adapter (MANA).
//!
//! [`driver`] is the driver proper, in safe code. It stands on [`rdma`], a safe API over the RDMA
//! core; on [`mana`], a safe API over mana.ko; and on the [`gdma`] crate, which has the device's
//! formats and the engine of the kernel data path.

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
mod kernel_ext;
#[cfg(kunit)]
mod kunit;
mod mana;
mod rdma;

type Module = mana::Module<driver::ManaIb>;

kernel::prelude::module! {
    type: Module,
    name: "mana_ib",
    description: "Microsoft Azure Network Adapter RDMA driver in Rust",
    license: "GPL",
    imports_ns: ["NET_MANA"],
    params: {
        kernel_rc: bool {
            default: false,
            description: "Offer RC QPs and fast registration to the kernel, if the firmware can (not tested on hardware)",
        },
    },
}
