// SPDX-License-Identifier: GPL-2.0

//! Writing to coherent memory on the data path.
//!
//! The overflow checks of `io_write!` would give `post_send` a way to panic.

use core::marker::PhantomData;

use kernel::dma::Coherent;

/// Writes words one after another.
///
/// # Invariants
///
/// `next` points to `left` words of coherent memory, which lives throughout `'a`.
pub(crate) struct WordWriter<'a> {
    next: *mut u64,
    left: usize,
    _memory: PhantomData<&'a ()>,
}

impl<'a> WordWriter<'a> {
    /// For at most `len` words of `memory`, from the index `start` on.
    #[inline(always)]
    pub(crate) fn new<const N: usize>(
        memory: &'a Coherent<[u64; N]>,
        start: u32,
        len: u32,
    ) -> Self {
        Self {
            next: memory
                .as_mut_ptr()
                .cast::<u64>()
                .wrapping_add(start as usize),
            left: N.saturating_sub(start as usize).min(len as usize),
            _memory: PhantomData,
        }
    }

    /// Writes `words`, if they all fit.
    #[inline(always)]
    #[must_use]
    pub(crate) fn write<const N: usize>(&mut self, words: [u64; N]) -> bool {
        let Some(left) = self.left.checked_sub(N) else {
            return false;
        };
        for word in words {
            // SAFETY: By the invariant the word is inside the memory, and safe code accesses that
            // only in a volatile way.
            unsafe { self.next.write_volatile(word) };
            self.next = self.next.wrapping_add(1);
        }
        self.left = left;
        true
    }
}
