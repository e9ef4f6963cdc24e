// SPDX-License-Identifier: GPL-2.0

//! All of the program's unsafe code: shared memory, the doorbell page and a few system calls.
//!
//! The constants have the same values on x86-64 and arm64.

use std::arch::asm;
use std::ffi::{c_int, c_long, c_ulong, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, ptr, slice};

use crate::error::{Error, Result};

const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;
const MAP_SHARED: c_int = 1;
const MAP_PRIVATE: c_int = 2;
const MAP_ANONYMOUS: c_int = 0x20;
const MAP_FAILED: usize = usize::MAX;
const F_SETFL: c_int = 4;
const O_NONBLOCK: c_int = 0o4000;
const RDMA_VERBS_IOCTL: c_ulong = 0xc018_1b01;

/// The device's page size, whatever the kernel's is.
pub const PAGE_SIZE: usize = 4096;

extern "C" {
    fn mmap(
        address: *mut c_void,
        len: usize,
        prot: c_int,
        flags: c_int,
        fd: c_int,
        offset: c_long,
    ) -> *mut c_void;
    fn munmap(address: *mut c_void, len: usize) -> c_int;
    fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
}

/// Orders all earlier accesses before all later ones, as the device sees them. It also sends a
/// doorbell on its way, whose mapping is write-combining.
pub fn dma_barrier() {
    // SAFETY: A barrier changes neither memory nor a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("dsb sy", options(nostack, preserves_flags));
    }
}

/// Owns `len` mapped bytes, which start at a page boundary.
struct Mapping {
    start: *mut c_void,
    len: usize,
}

impl Mapping {
    fn new(len: usize, prot: c_int, flags: c_int, fd: c_int) -> io::Result<Self> {
        // SAFETY: Without an address the kernel picks an unused range, so nothing is replaced.
        let start = unsafe { mmap(ptr::null_mut(), len, prot, flags, fd, 0) };
        if start as usize == MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The range is ours, and every reference into it borrows `self`. Pages that the
        // device still uses are pinned by the kernel, so no later mapping gets them.
        unsafe { munmap(self.start, self.len) };
    }
}

/// Zeroed memory that the kernel and the device may write at any time. Offsets count bytes, and
/// are multiples of 4.
pub struct Memory(Mapping);

impl Memory {
    pub fn new(len: usize) -> Result<Self> {
        Mapping::new(len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1)
            .map(Self)
            .map_err(|error| Error::Failed(format!("cannot map {len} bytes: {error}")))
    }

    pub fn address(&self) -> u64 {
        self.0.start as u64
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    fn words(&self, offset: usize, count: usize) -> Result<&[AtomicU32]> {
        // SAFETY: The mapping is aligned, readable, writable and initialised, and lives as long as
        // `self`. It is only accessed as atomics, which may change behind a shared reference.
        let all =
            unsafe { slice::from_raw_parts(self.0.start.cast::<AtomicU32>(), self.0.len / 4) };
        all.get(offset / 4..)
            .and_then(|rest| rest.get(..count))
            .ok_or_else(|| Error::Failed(format!("{count} words at {offset} exceed the buffer")))
    }

    pub fn read(&self, offset: usize, count: usize) -> Result<Vec<u32>> {
        let words = self.words(offset, count)?;
        Ok(words.iter().map(|word| word.load(Relaxed)).collect())
    }

    pub fn read_array<const N: usize>(&self, offset: usize) -> Result<[u32; N]> {
        let mut values = [0; N];
        for (value, word) in values.iter_mut().zip(self.words(offset, N)?) {
            *value = word.load(Relaxed);
        }
        Ok(values)
    }

    pub fn write(&self, offset: usize, values: &[u32]) -> Result {
        for (word, &value) in self.words(offset, values.len())?.iter().zip(values) {
            word.store(value, Relaxed);
        }
        Ok(())
    }
}

/// The registers of a doorbell page, by their offsets.
#[derive(Clone, Copy)]
pub enum Doorbell {
    Sq = 0x000,
    Rq = 0x400,
    Psn = 0x408,
    Cq = 0x800,
}

/// The doorbell page of a uverbs context.
pub struct DoorbellPage(Mapping);

impl DoorbellPage {
    pub fn map(uverbs: &File) -> io::Result<Self> {
        Mapping::new(PAGE_SIZE, PROT_WRITE, MAP_SHARED, uverbs.as_raw_fd()).map(Self)
    }

    /// Writes a `union gdma_doorbell_entry`.
    pub fn ring(&self, doorbell: Doorbell, queue_id: u32, wqe_cnt: u8, tail_ptr: u32) {
        let value = u64::from(queue_id) | u64::from(wqe_cnt) << 24 | u64::from(tail_ptr) << 32;
        dma_barrier();
        // SAFETY: Each offset of `Doorbell` is a multiple of 8 within the writable page. If the
        // device is removed, the kernel puts an ordinary page there.
        unsafe {
            let register = self.0.start.byte_add(doorbell as usize).cast::<u64>();
            register.write_volatile(value);
        }
        dma_barrier();
    }
}

/// Calls the uverbs method whose request is at the start of `memory`.
///
/// The request's output attributes must point into a [`Memory`], like every address that this
/// program gives to uverbs.
pub fn uverbs_ioctl(uverbs: &File, memory: &Memory) -> io::Result<()> {
    // SAFETY: The kernel checks the addresses, and writes only to the request and to its output
    // attributes. Both are in a `Memory`, which may change at any time.
    match unsafe { ioctl(uverbs.as_raw_fd(), RDMA_VERBS_IOCTL, memory.0.start) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Takes over the descriptor that a uverbs response has just returned, and makes it non-blocking.
pub fn event_file(fd: u32) -> Result<File> {
    let fd = fd as c_int;
    // SAFETY: `F_SETFL` takes an integer, and fails for a descriptor that is not open.
    if unsafe { fcntl(fd, F_SETFL, O_NONBLOCK) } != 0 {
        let error = io::Error::last_os_error();
        return Err(Error::Failed(format!(
            "the event file is unusable: {error}"
        )));
    }
    // SAFETY: The descriptor is open. The kernel has just made it, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}
