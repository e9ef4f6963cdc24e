// SPDX-License-Identifier: GPL-2.0

//! Writing to coherent memory on the data path.

use kernel::{dma::Coherent, prelude::*};

/// As `io_write!`, whose overflow checks would give `post_send` a way to panic.
#[inline]
pub(crate) fn write_word<const N: usize>(to: &Coherent<[u64; N]>, index: u32, word: u64) -> Result {
    if index as usize >= N {
        return Err(EINVAL);
    }
    let words = to.as_mut_ptr().cast::<u64>();
    // SAFETY: The index is inside the allocation, which safe code accesses only in a volatile way.
    unsafe { words.add(index as usize).write_volatile(word) };
    Ok(())
}
