// SPDX-License-Identifier: GPL-2.0

//! The requests that kernel clients post to the send side of an RC QP.

use kernel::prelude::*;

use super::{
    mr::{Access, MrObject},
    wr::{sges, SendFlags, Sge},
    Provider,
};
use crate::bindings;

/// A request of [`Sends`](super::wr::Sends) on an RC QP.
pub(crate) struct Request<'a, P: Provider> {
    /// The caller's name for the request.
    pub(crate) id: u64,
    /// The flags.
    pub(crate) flags: SendFlags,
    /// What it does.
    pub(crate) action: Action<'a, P>,
}

/// What a [`Request`] does.
pub(crate) enum Action<'a, P: Provider> {
    /// It moves data from or to these buffers.
    Transfer(Transfer, &'a [Sge]),
    /// It registers the pages that a fast region was last given.
    Register(Registration<'a, P>),
    /// It invalidates a local key.
    Invalidate(u32),
}

/// How data moves. Immediate data is in host order.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Send,
    SendWithImmediate(u32),
    /// A send that invalidates this key of the peer.
    SendWithInvalidate(u32),
    Write(Remote),
    WriteWithImmediate(Remote, u32),
    Read(Remote),
}

/// Memory of the peer.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    /// Where it starts, in the address space of `key`.
    pub(crate) address: u64,
    /// The peer's key.
    pub(crate) key: u32,
}

/// A fast registration.
pub(crate) struct Registration<'a, P: Provider> {
    /// The region.
    pub(crate) mr: &'a P::Mr,
    /// The key that it is to have.
    pub(crate) key: u32,
    /// What the key allows.
    pub(crate) access: Access,
    /// Where the region starts in the key's address space.
    pub(crate) address: u64,
    /// Its length in bytes.
    pub(crate) length: u64,
    /// The size of its pages in bytes.
    pub(crate) page_size: u64,
}

impl<P: Provider> Request<'_, P> {
    /// # Safety
    ///
    /// `request` must be from the [`Sends`](super::wr::Sends) of an RC QP.
    #[inline(always)]
    pub(super) unsafe fn from_raw(request: *const bindings::ib_send_wr) -> Result<Self> {
        // SAFETY: The request and its SGEs are valid, and it starts the struct that its opcode calls
        // for. A caller sets only the fields of that opcode, and no others are read. The members of
        // each union are plain integers of one size.
        unsafe {
            let rdma = request.cast::<bindings::ib_rdma_wr>();
            let remote = || Remote {
                address: (*rdma).remote_addr,
                key: (*rdma).rkey,
            };
            let immediate = || u32::from_be(*(*request).ex.imm_data);
            let key = || *(*request).ex.invalidate_rkey;
            let finish = |action| Self {
                id: *(*request).__bindgen_anon_1.wr_id,
                flags: SendFlags::from_raw((*request).send_flags),
                action,
            };
            let transfer = match (*request).opcode {
                bindings::IB_WR_SEND => Transfer::Send,
                bindings::IB_WR_SEND_WITH_IMM => Transfer::SendWithImmediate(immediate()),
                bindings::IB_WR_SEND_WITH_INV => Transfer::SendWithInvalidate(key()),
                bindings::IB_WR_RDMA_WRITE => Transfer::Write(remote()),
                bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                    Transfer::WriteWithImmediate(remote(), immediate())
                }
                bindings::IB_WR_RDMA_READ => Transfer::Read(remote()),
                bindings::IB_WR_LOCAL_INV => return Ok(finish(Action::Invalidate(key()))),
                bindings::IB_WR_REG_MR => {
                    let registration = request.cast::<bindings::ib_reg_wr>();
                    let mr = (*registration).mr;
                    let not_null = MrObject::<P>::optional(mr).ok_or(EINVAL)?;
                    return Ok(finish(Action::Register(Registration {
                        mr: not_null,
                        key: (*registration).key,
                        access: Access::from_raw((*registration).access as u32),
                        address: (*mr).iova,
                        length: (*mr).length,
                        page_size: (*mr).page_size.into(),
                    })));
                }
                _ => return Err(EOPNOTSUPP),
            };
            let sges = sges((*request).sg_list, (*request).num_sge)?;
            Ok(finish(Action::Transfer(transfer, sges)))
        }
    }
}
