// SPDX-License-Identifier: GPL-2.0

//! The tests of `gdma` that run on the host. They are one program, so that they link once.

#![cfg(not(loom))]

mod engine;
mod event_queue;
mod formats;
mod properties;
mod rig;
mod throttle;
