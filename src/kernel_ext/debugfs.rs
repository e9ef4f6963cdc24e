// SPDX-License-Identifier: GPL-2.0

//! A debugfs file with a fixed text.
//!
//! The `kernel` crate's files have operations that live in the module but do not pin it, so closing
//! one after `rmmod` would call freed code. The operations of a blob are the kernel's own.

use kernel::{prelude::*, str::CString, types::Opaque};

use crate::bindings;

/// # Invariants
///
/// `dir` is a result of `debugfs_create_dir` that this struct owns. Its file reads `_blob`, which
/// points to the bytes of `_text`.
pub(crate) struct TextFile {
    dir: *mut bindings::dentry,
    _blob: KBox<Opaque<bindings::debugfs_blob_wrapper>>,
    _text: CString,
}

// SAFETY: Any thread may remove a debugfs directory.
unsafe impl Send for TextFile {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for TextFile {}

impl TextFile {
    /// Creates the top-level directory `dir`, with the read-only file `name`.
    pub(crate) fn new(dir: &CStr, name: &CStr, text: CString) -> Result<Self> {
        let blob = bindings::debugfs_blob_wrapper {
            data: text.as_char_ptr().cast_mut().cast(),
            size: text.count_bytes(),
        };
        let blob = KBox::new(Opaque::new(blob), GFP_KERNEL)?;
        // SAFETY: The names are C strings. The blob and the text are on the heap, and outlive the
        // file, which `drop` removes first.
        let dir = unsafe {
            bindings::rs_debugfs_create_blob(dir.as_char_ptr(), name.as_char_ptr(), blob.get())
        };
        // INVARIANT: The call above has created the directory and the file.
        Ok(Self {
            dir,
            _blob: blob,
            _text: text,
        })
    }
}

impl Drop for TextFile {
    fn drop(&mut self) {
        // SAFETY: By the invariant, we own `dir`. The function accepts an error pointer. It waits
        // for running reads, and makes later ones fail.
        unsafe { bindings::rs_debugfs_remove(self.dir) };
    }
}
