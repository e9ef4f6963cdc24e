// SPDX-License-Identifier: GPL-2.0

//! All of the program's unsafe code: shared memory, the doorbell page and a few system calls.
//!
//! The constants have the same values on x86-64 and arm64.

use std::arch::asm;
use std::ffi::{c_int, c_long, c_ulong, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, ptr, slice};

use crate::error::{Error, Result};
use crate::verbs::split;

const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;
const MAP_SHARED: c_int = 1;
const MAP_PRIVATE: c_int = 2;
const MAP_ANONYMOUS: c_int = 0x20;
const MAP_FAILED: usize = usize::MAX;
const F_SETFL: c_int = 4;
const O_NONBLOCK: c_int = 0o4000;
const RDMA_VERBS_IOCTL: c_ulong = 0xc018_1b01;

const RDMA_DRIVER_MANA: u32 = 20;
const UVERBS_ATTR_F_MANDATORY: u32 = 1;
const IOCTL_HEADER_SIZE: usize = 24;
const IOCTL_ATTR_SIZE: usize = 16;
const IOCTL_ATTR_DATA_OFFSET: usize = 8;

const GET_CONTEXT: Command = Command(0, "ibv_open_device");
const CREATE_COMP_CHANNEL: Command = Command(17, "ibv_create_comp_channel");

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
    pub fn map(uverbs: &Uverbs) -> io::Result<Self> {
        Mapping::new(PAGE_SIZE, PROT_WRITE, MAP_SHARED, uverbs.0.as_raw_fd()).map(Self)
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

/// A command of `enum ib_uverbs_write_cmds`, and the name of its verb.
#[derive(Clone, Copy)]
pub struct Command(pub u32, pub &'static str);

/// The ioctl methods that the program calls. They are listed here because a method decides which
/// of its attributes are addresses that the kernel writes to.
#[derive(Clone, Copy)]
pub enum Method {
    AllocDm {
        len: u64,
    },
    FreeDm {
        dm: u32,
    },
    RegDmMr {
        pd: u32,
        dm: u32,
        len: u64,
        access_flags: u32,
    },
}

/// An open uverbs file.
pub struct Uverbs(File);

impl Uverbs {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    /// Sends a command, and reads its response of `N` words from `response`.
    fn send<const N: usize>(
        &self,
        Command(number, verb): Command,
        request: &[u32],
        response: &Memory,
    ) -> Result<[u32; N]> {
        let mut words = Vec::new();
        if N > 0 {
            words.extend(split(response.address()));
        }
        words.extend(request);
        let header = [number, (2 + words.len() as u32) | (N as u32) << 16];
        let bytes: Vec<u8> = header
            .iter()
            .chain(&words)
            .flat_map(|word| word.to_le_bytes())
            .collect();
        (&self.0)
            .write_all(&bytes)
            .map_err(|error| Error::of_verb(verb, &error))?;
        response.read_array(0)
    }

    /// Sends a command whose response has `N` words, including those of the driver.
    pub fn command<const N: usize>(&self, command: Command, request: &[u32]) -> Result<[u32; N]> {
        self.send(command, request, &Memory::new(PAGE_SIZE)?)
    }

    /// Returns the file of asynchronous events, and the driver's `comp_mask`.
    pub fn get_context(&self) -> Result<(File, u32)> {
        // SAFETY: `struct ib_uverbs_get_context_resp` starts with the new `async_fd`.
        let (file, [_, _, comp_mask, _]) = unsafe { self.create_event_file(GET_CONTEXT) }?;
        Ok((file, comp_mask))
    }

    pub fn create_comp_channel(&self) -> Result<File> {
        // SAFETY: `struct ib_uverbs_create_comp_channel_resp` is the new `fd`.
        unsafe { self.create_event_file(CREATE_COMP_CHANNEL) }.map(|(file, [_])| file)
    }

    /// Sends a command, and returns its new file, which does not block, and its response.
    ///
    /// # Safety
    ///
    /// The response to `command` must start with a descriptor that the command has opened.
    unsafe fn create_event_file<const N: usize>(
        &self,
        command: Command,
    ) -> Result<(File, [u32; N])> {
        let response = Memory::new(PAGE_SIZE)?;
        // A file that is not uverbs' writes no response, and so leaves this invalid descriptor.
        response.write(0, &[u32::MAX])?;
        let words = self.send(command, &[], &response)?;
        let [fd] = response.read_array(0)?.map(|word| word as c_int);
        // SAFETY: `F_SETFL` takes an integer, and fails for a descriptor that is not open.
        if unsafe { fcntl(fd, F_SETFL, O_NONBLOCK) } != 0 {
            let error = io::Error::last_os_error();
            return Err(Error::Failed(format!(
                "the event file is unusable: {error}"
            )));
        }
        // SAFETY: The descriptor is open, so the response has set it. By the caller's promise the
        // command has just opened it, so nothing else owns it.
        Ok((unsafe { File::from_raw_fd(fd) }, words))
    }

    /// Calls a method, and returns the handle of its object, and the lkey and rkey of an MR.
    pub fn method(&self, method: Method) -> Result<(u32, [u32; 2])> {
        let (request, keys) = (Memory::new(PAGE_SIZE)?, Memory::new(PAGE_SIZE)?);
        // An attribute has a length, and a handle, a value or an address. Ids count from 0.
        let (new_handle, alignment, offset) = ((0, 0), (4, 0), (8, 0));
        let (object_id, method_id, verb, attrs): (u32, u32, _, Vec<(u32, u64)>) = match method {
            Method::AllocDm { len } => {
                (14, 0, "ibv_alloc_dm", vec![new_handle, (8, len), alignment])
            }
            Method::FreeDm { dm } => (14, 1, "ibv_free_dm", vec![(0, dm.into())]),
            Method::RegDmMr {
                pd,
                dm,
                len,
                access_flags,
            } => {
                let attrs = vec![
                    new_handle,
                    offset,
                    (8, len),
                    (0, pd.into()),
                    (4, access_flags.into()),
                    (0, dm.into()),
                    (4, keys.address()),
                    (4, keys.address() + 4),
                ];
                (7, 0, "ibv_reg_dm_mr", attrs)
            }
        };
        let size = (IOCTL_HEADER_SIZE + IOCTL_ATTR_SIZE * attrs.len()) as u32;
        let count = attrs.len() as u32;
        let mut words = vec![
            size | object_id << 16,
            method_id | count << 16,
            0,
            0,
            RDMA_DRIVER_MANA,
            0,
        ];
        for (id, (len, data)) in (0..).zip(attrs) {
            words.extend([id | len << 16, UVERBS_ATTR_F_MANDATORY]);
            words.extend(split(data));
        }
        request.write(0, &words)?;
        // SAFETY: The kernel writes only to the request and to its output attributes, which for
        // these methods are the two words of `keys`. Both are a `Memory`, which may change at any
        // time, and both outlive the call.
        if unsafe { ioctl(self.0.as_raw_fd(), RDMA_VERBS_IOCTL, request.0.start) } != 0 {
            return Err(Error::of_verb(verb, &io::Error::last_os_error()));
        }
        let [handle] = request.read_array(IOCTL_HEADER_SIZE + IOCTL_ATTR_DATA_OFFSET)?;
        Ok((handle, keys.read_array(0)?))
    }
}
