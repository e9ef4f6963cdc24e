// SPDX-License-Identifier: GPL-2.0

//! The C declarations of the RDMA core and of mana.ko, generated at build time.

#![allow(
    clippy::all,
    clippy::arithmetic_side_effects,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::indexing_slicing,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_code,
    unsafe_op_in_unsafe_fn
)]

pub(crate) use kernel::bindings::*;
use kernel::ffi;

include!(env!("MANA_IB_BINDINGS"));

/// bindgen cannot derive `Zeroable` for a struct that has a union with `ManuallyDrop` members.
macro_rules! impl_zeroable {
    ($($name:ident),*) => {$(
        // SAFETY: The struct holds only integers, raw pointers and nullable function pointers.
        unsafe impl pin_init::Zeroable for $name {}
    )*};
}

impl_zeroable!(ib_block_iter, ib_device_ops, ib_wc, rdma_dev_addr);
#[cfg(kunit)]
impl_zeroable!(
    ib_qp_attr,
    ib_qp_init_attr,
    ib_recv_wr,
    ib_ud_wr,
    rdma_ah_attr
);
