// SPDX-License-Identifier: GPL-2.0

//! Protection domains, memory regions, memory windows and device memory.

use super::context::{Context, Object};
use super::split;
use super::wqe::Sge;
use crate::error::Result;
use crate::sys::{Command, Memory, Method};

const ALLOC_PD: Command = Command(3, "ibv_alloc_pd");
const DEALLOC_PD: Command = Command(4, "ibv_dealloc_pd");
const REG_MR: Command = Command(9, "ibv_reg_mr");
const DEREG_MR: Command = Command(13, "ibv_dereg_mr");
const ALLOC_MW: Command = Command(14, "ibv_alloc_mw");
const DEALLOC_MW: Command = Command(16, "ibv_dealloc_mw");

/// `enum ib_access_flags`.
pub mod access {
    pub const LOCAL_READ_ONLY: u32 = 0;
    pub const LOCAL_WRITE: u32 = 1 << 0;
    pub const REMOTE_WRITE: u32 = 1 << 1;
    pub const REMOTE_READ: u32 = 1 << 2;
    pub const ZERO_BASED: u32 = 1 << 5;
    pub const READ_WRITE: u32 = LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ;
}

/// `enum ib_mw_type`.
#[derive(Clone, Copy)]
pub enum MwType {
    Type1 = 1,
    Type2 = 2,
}

pub struct Pd<'a>(pub(super) Object<'a>);

pub struct Mr<'a> {
    _object: Object<'a>,
    pub lkey: u32,
    pub rkey: u32,
    /// The address by which requests refer to the first byte.
    iova: u64,
}

/// An MR with its memory.
pub struct Buffer<'a> {
    pub mr: Mr<'a>,
    pub memory: Memory,
}

pub struct Mw<'a> {
    _object: Object<'a>,
    pub rkey: u32,
}

pub struct Dm<'a> {
    object: Object<'a>,
    len: u64,
}

impl<'a> Pd<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let [handle] = context.command(ALLOC_PD, &[])?;
        Ok(Self(Object {
            context,
            handle,
            destroy: |context, handle| context.command(DEALLOC_PD, &[handle]).map(|[]| ()),
        }))
    }

    fn mr(&self, handle: u32, [lkey, rkey]: [u32; 2], iova: u64) -> Mr<'a> {
        let _object = Object {
            context: self.0.context,
            handle,
            destroy: |context, handle| context.command(DEREG_MR, &[handle]).map(|[]| ()),
        };
        Mr {
            _object,
            lkey,
            rkey,
            iova,
        }
    }

    /// Allocates and registers `len` bytes.
    pub fn buffer(&self, len: usize, access_flags: u32) -> Result<Buffer<'a>> {
        let memory = Memory::new(len)?;
        let is_zero_based = access_flags & access::ZERO_BASED != 0;
        let iova = if is_zero_based { 0 } else { memory.address() };
        let request = [
            split(memory.address()),
            split(len as u64),
            split(iova),
            [self.0.handle, access_flags],
        ];
        let [handle, lkey, rkey] = self.0.context.command(REG_MR, request.as_flattened())?;
        Ok(Buffer {
            mr: self.mr(handle, [lkey, rkey], iova),
            memory,
        })
    }

    /// Registers all of `dm` for reading and writing.
    pub fn reg_dm_mr(&self, dm: &Dm) -> Result<Mr<'a>> {
        let (handle, keys) = self.0.context.uverbs.method(Method::RegDmMr {
            pd: self.0.handle,
            dm: dm.object.handle,
            len: dm.len,
            access_flags: access::READ_WRITE | access::ZERO_BASED,
        })?;
        Ok(self.mr(handle, keys, 0))
    }

    pub fn alloc_mw(&self, mw_type: MwType) -> Result<Mw<'a>> {
        let context = self.0.context;
        let [handle, rkey] = context.command(ALLOC_MW, &[self.0.handle, mw_type as u32])?;
        let _object = Object {
            context,
            handle,
            destroy: |context, handle| context.command(DEALLOC_MW, &[handle]).map(|[]| ()),
        };
        Ok(Mw { _object, rkey })
    }
}

impl Mr<'_> {
    /// A range of the MR under its lkey.
    pub fn local(&self, offset: usize, len: usize) -> Sge {
        Sge {
            address: self.iova + offset as u64,
            key: self.lkey,
            len: len as u32,
        }
    }

    /// A range of the MR under its rkey.
    pub fn remote(&self, offset: usize, len: usize) -> Sge {
        Sge {
            key: self.rkey,
            ..self.local(offset, len)
        }
    }
}

impl<'a> Dm<'a> {
    pub fn new(context: &'a Context, len: usize) -> Result<Self> {
        let len = len as u64;
        let (handle, _) = context.uverbs.method(Method::AllocDm { len })?;
        let object = Object {
            context,
            handle,
            destroy: |context, dm| context.uverbs.method(Method::FreeDm { dm }).map(drop),
        };
        Ok(Self { object, len })
    }
}
