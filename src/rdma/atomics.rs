// SPDX-License-Identifier: GPL-2.0

//! Arrays of the language's atomics, which the `kernel` crate cannot allocate zeroed.

use core::sync::atomic::AtomicU64;

use kernel::{alloc::AllocError, prelude::*};

/// Allocates `len` groups of `N` zeroes.
///
/// Debian's kernel clears each allocation, so filling a vector would write it twice.
pub(crate) fn zeroed<const N: usize>(len: usize) -> Result<KVVec<[AtomicU64; N]>, AllocError> {
    const { assert!(align_of::<AtomicU64>() == align_of::<u64>()) };
    let (start, len, capacity) = KVVec::<[u64; N]>::zeroed(len, GFP_KERNEL)?.into_raw_parts();
    // SAFETY: The parts are those of a vector with the same allocator. An `AtomicU64` has the size
    // and the bit validity of a `u64`, and was checked to have its alignment.
    Ok(unsafe { KVVec::from_raw_parts(start.cast(), len, capacity) })
}
