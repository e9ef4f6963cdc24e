// SPDX-License-Identifier: GPL-2.0

//! A safe API over mana.ko.
//!
//! Every call into that module and every use of its fields is here, because its interface changes
//! with each kernel release. Each type that holds one of its pointers also holds the [`Gdma`],
//! and mana.ko stays bound to the NIC until the last of those is gone.
//!
//! C headers: [`include/net/mana`](srctree/include/net/mana)

#![expect(unsafe_code, reason = "this is the boundary to mana.ko")]

mod bus;
mod channel;
mod coherent;
mod device;
mod dma;
mod doorbell;
mod held;
mod interrupt;
mod pool;
mod port;
mod removal;
mod ring;
mod session;
mod sessions;

pub(crate) use bus::{Driver, Function, Module};
pub(crate) use channel::CommandError;
pub(crate) use coherent::CoherentPage;
pub(crate) use device::Gdma;
pub(crate) use doorbell::{Doorbell, UserDoorbell};
pub(crate) use held::{DestroyCommand, Memory};
pub(crate) use interrupt::{Interrupt, InterruptHandler, Vector};
pub(crate) use pool::{Pool, PoolBlock};
pub(crate) use port::{default_hash_key, Port, Vport};
pub(crate) use removal::{Bound, RemovalListener};
pub(crate) use ring::Ring;

/// Whether the module's rate limit allows another line in the log.
pub(crate) fn may_log() -> bool {
    // SAFETY: The function has no requirements.
    unsafe { crate::bindings::rs_ratelimit() }
}
