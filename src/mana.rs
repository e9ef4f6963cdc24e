// SPDX-License-Identifier: GPL-2.0

//! A safe API over mana.ko.
//!
//! Every call into that module and every use of its fields is here, because its interface changes
//! with each kernel release. Each type that holds one of its pointers also holds the [`GdmaDev`],
//! and mana.ko stays bound to the NIC until the last reference to that is gone.
//!
//! C headers: [`include/net/mana`](srctree/include/net/mana)

#![expect(unsafe_code, reason = "this is the boundary to mana.ko")]

mod bus;
mod channel;
mod coherent;
mod command;
mod device;
mod dma_pool;
mod doorbell;
mod held;
mod interrupt;
mod port;
mod raw;
mod removal;
mod ring;
mod session;
mod session_list;
mod vector;

pub(crate) use bus::{Driver, Function, Module};
pub(crate) use channel::CommandError;
pub(crate) use coherent::WordWriter;
pub(crate) use device::GdmaDev;
pub(crate) use dma_pool::{DmaPool, DmaPoolBlock};
pub(crate) use doorbell::{Doorbell, UserDoorbell};
pub(crate) use held::{DestroyCommand, DmaMemory};
pub(crate) use interrupt::Interrupt;
pub(crate) use port::{default_hash_key, Port, Vport};
pub(crate) use removal::{DriverData, RemovalListener};
pub(crate) use ring::Ring;
pub(crate) use vector::{InterruptHandler, Vector};
