// SPDX-License-Identifier: GPL-2.0

//! One function for each thing that the panic check has to find. This module is never loaded.

use kernel::prelude::*;

module! {
    type: Specimen,
    name: "specimen",
    description: "Functions that can panic",
    license: "GPL",
}

struct Specimen;

impl kernel::Module for Specimen {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}

#[inline(never)]
fn element(values: &[u32; 4], index: usize) -> u32 {
    values[index]
}

#[cold]
#[inline(never)]
fn rare_element(values: &[u32; 4], index: usize) -> u32 {
    element(values, index) ^ 1
}

#[no_mangle]
extern "C" fn harmless(values: &[u32; 4], index: usize) -> u32 {
    values.get(index).map_or(0, |value| value.wrapping_add(1))
}

#[no_mangle]
extern "C" fn indexes_two_calls_down(values: &[u32; 4], index: usize) -> u32 {
    rare_element(values, index)
}

#[no_mangle]
extern "C" fn overflows(value: u32) -> u32 {
    value + 1
}

#[no_mangle]
extern "C" fn unwraps(value: Option<&u32>) -> u32 {
    *value.unwrap()
}

#[no_mangle]
extern "C" fn calls_the_kernel() {
    // SAFETY: It has no requirements.
    unsafe { kernel::bindings::schedule() }
}

#[no_mangle]
extern "C" fn calls_a_pointer(function: extern "C" fn() -> u32) -> u32 {
    function() ^ 1
}

#[no_mangle]
extern "C" fn jumps_to_a_pointer(function: extern "C" fn()) {
    function()
}

#[no_mangle]
extern "C" fn traps() {
    // SAFETY: This is `BUG()` without its table entry.
    unsafe { core::arch::asm!("ud2") }
}
