// SPDX-License-Identifier: GPL-2.0

//! An array whose indices wrap around, so that it needs no bounds check.
//!
//! On the data path such checks cost 3 to 6 instructions for each work request.

use kernel::{alloc::AllocError, prelude::*};

/// # Invariants
///
/// `mask` is less than the length of `elements`.
pub(crate) struct WrappingArray<T> {
    elements: KVVec<T>,
    mask: u32,
}

impl<T: Zeroable> WrappingArray<T> {
    /// Allocates `mask + 1` elements.
    pub(crate) fn zeroed(mask: u32) -> Result<Self, AllocError> {
        let len = (mask as usize).checked_add(1).ok_or(AllocError)?;
        let elements = KVVec::zeroed(len, GFP_KERNEL)?;
        // INVARIANT: `len` is `mask + 1`.
        Ok(Self { elements, mask })
    }
}

impl<T> WrappingArray<T> {
    /// The element at `index & mask`.
    #[inline(always)]
    pub(crate) fn at(&self, index: u32) -> &T {
        // SAFETY: The index is at most `mask`, so by the invariant it is in bounds.
        unsafe { self.elements.get_unchecked((index & self.mask) as usize) }
    }
}
