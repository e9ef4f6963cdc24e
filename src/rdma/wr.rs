// SPDX-License-Identifier: GPL-2.0

//! Work requests of kernel clients, read where the caller has them.

use core::marker::PhantomData;

use kernel::prelude::*;

use super::{ah::AhObject, rc_wr::Request, Provider};
use crate::bindings;

/// One buffer of a request, laid out as `struct ib_sge`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Sge {
    /// Where it starts, in the address space of `key`.
    pub(crate) address: u64,
    /// The length in bytes.
    pub(crate) length: u32,
    /// The local key.
    pub(crate) key: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(core::mem::offset_of!(Sge, key) == core::mem::offset_of!(bindings::ib_sge, lkey));

/// # Safety
///
/// If `count` is positive, `list` must be null or hold that many SGEs throughout `'a`.
#[inline]
pub(super) unsafe fn sges<'a>(list: *const bindings::ib_sge, count: c_int) -> Result<&'a [Sge]> {
    match count {
        // The usual case has an arm of its own, which spares the provider a second test.
        1 if !list.is_null() => {
            // SAFETY: The caller vouches for the list, and the layouts are the same.
            Ok(core::slice::from_ref(unsafe { &*list.cast() }))
        }
        2.. if !list.is_null() => {
            // SAFETY: The caller vouches for the list, and the layouts are the same.
            Ok(unsafe { core::slice::from_raw_parts(list.cast(), count as usize) })
        }
        0 => Ok(&[]),
        _ => Err(EINVAL),
    }
}

/// A list of receives.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid, with its SGEs, throughout `'a`.
pub(crate) struct Receives<'a> {
    next: *const bindings::ib_recv_wr,
    _list: PhantomData<&'a ()>,
}

impl Receives<'_> {
    /// # Safety
    ///
    /// `first` must meet the type's invariant.
    #[inline]
    pub(crate) unsafe fn new(first: *const bindings::ib_recv_wr) -> Self {
        Self {
            next: first,
            _list: PhantomData,
        }
    }

    /// The first request that was not posted.
    #[inline]
    pub(crate) fn remaining(&self) -> *const bindings::ib_recv_wr {
        self.next
    }

    /// Gives each request to `post`, and stops at the first that it refuses.
    #[inline]
    pub(crate) fn post_each(&mut self, mut post: impl FnMut(Receive<'_>) -> Result) -> Result {
        // SAFETY: By the invariant, the pointer is null or valid.
        while let Some(request) = unsafe { self.next.as_ref() } {
            post(Receive(request))?;
            self.next = request.next;
        }
        Ok(())
    }
}

/// A request of [`Receives`].
pub(crate) struct Receive<'a>(&'a bindings::ib_recv_wr);

impl<'a> Receive<'a> {
    /// The caller's name for the request.
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        // SAFETY: Both members of the union are 64 plain bits.
        unsafe { *self.0.__bindgen_anon_1.wr_id }
    }

    /// The buffers.
    #[inline]
    pub(crate) fn sges(&self) -> Result<&'a [Sge]> {
        // SAFETY: The request is from a list whose SGEs are valid.
        unsafe { sges(self.0.sg_list, self.0.num_sge) }
    }
}

/// A list of sends.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid, with its SGEs, throughout `'a`. If `qp_type` is
/// UD or GSI, each `IB_WR_SEND` in it is part of an `ib_ud_wr` whose address handle is null or a
/// live one of `P`. If it is RC, each request is part of the struct that its opcode calls for, and
/// the region of an `ib_reg_wr` is null or a live one of `P`.
pub(crate) struct Sends<'a, P> {
    next: *const bindings::ib_send_wr,
    qp_type: u32,
    _list: PhantomData<&'a P>,
}

/// The flags of a send.
#[derive(Clone, Copy)]
pub(crate) struct SendFlags {
    /// Wait for earlier reads.
    pub(crate) fence: bool,
    /// Complete the request even if it succeeds.
    pub(crate) signalled: bool,
    /// Raise a solicited event at the receiver.
    pub(crate) solicited: bool,
    /// The SGEs hold CPU addresses, and the data is to be copied.
    pub(crate) inline: bool,
}

impl SendFlags {
    #[inline(always)]
    pub(super) fn from_raw(flags: c_int) -> Self {
        Self {
            fence: flags & bindings::IB_SEND_FENCE != 0,
            signalled: flags & bindings::IB_SEND_SIGNALED != 0,
            solicited: flags & bindings::IB_SEND_SOLICITED != 0,
            inline: flags & bindings::IB_SEND_INLINE != 0,
        }
    }
}

/// A send on a UD or GSI QP.
pub(crate) struct Datagram<'a, P: Provider> {
    /// The caller's name for the request.
    pub(crate) id: u64,
    /// The data.
    pub(crate) sges: &'a [Sge],
    /// The flags.
    pub(crate) flags: SendFlags,
    /// The way to the destination.
    pub(crate) ah: &'a P::Ah,
    /// The destination's QP.
    pub(crate) remote_qp: u32,
    /// The Q_Key, which on a GSI QP is always the well-known one.
    pub(crate) qkey: u32,
}

impl<P: Provider> Sends<'_, P> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariant.
    #[inline]
    pub(super) unsafe fn new(first: *const bindings::ib_send_wr, qp_type: u32) -> Self {
        Self {
            next: first,
            qp_type,
            _list: PhantomData,
        }
    }

    /// The first request that was not posted.
    #[inline]
    pub(super) fn remaining(&self) -> *const bindings::ib_send_wr {
        self.next
    }

    /// Runs `work`, which is not inlined, on a copy. So this one can stay in registers.
    #[inline(always)]
    pub(crate) fn lend(&mut self, work: impl FnOnce(&mut Self) -> Result) -> Result {
        let mut copy = Self { ..*self };
        let result = work(&mut copy);
        self.next = copy.next;
        result
    }

    /// Gives the id of each request, whatever its kind, to `post`. Stops at the first refusal.
    #[inline]
    pub(crate) fn post_ids(&mut self, mut post: impl FnMut(u64) -> Result) -> Result {
        // SAFETY: The request is valid, and both members of the union are 64 plain bits.
        self.post_each(|request| post(unsafe { *(*request).__bindgen_anon_1.wr_id }))
    }

    /// Gives each request to `post`. Stops at the first that it refuses, or that is no datagram.
    #[inline(always)]
    pub(crate) fn post_datagrams(
        &mut self,
        mut post: impl FnMut(Datagram<'_, P>) -> Result,
    ) -> Result {
        let gsi = match self.qp_type {
            bindings::IB_QPT_GSI => true,
            bindings::IB_QPT_UD => false,
            _ => return Err(EINVAL),
        };
        self.post_each(
            #[inline(always)]
            // SAFETY: The request is from our list, whose QP is of that type.
            |request| post(unsafe { Datagram::from_raw(request, gsi) }?),
        )
    }

    /// Gives each request of an RC QP to `post`. Stops at the first that it refuses, or that is of
    /// an unknown kind.
    #[inline(always)]
    pub(crate) fn post_requests(
        &mut self,
        mut post: impl FnMut(Request<'_, P>) -> Result,
    ) -> Result {
        if self.qp_type != bindings::IB_QPT_RC {
            return Err(EINVAL);
        }
        // SAFETY: The request is from our list, whose QP is of that type.
        self.post_each(|request| post(unsafe { Request::from_raw(request) }?))
    }

    /// `post` gets valid requests. They stay raw, as a reference would not cover the struct around one.
    #[inline(always)]
    fn post_each(&mut self, mut post: impl FnMut(*const bindings::ib_send_wr) -> Result) -> Result {
        while !self.next.is_null() {
            post(self.next)?;
            // SAFETY: By the invariant, the request is valid.
            self.next = unsafe { (*self.next).next };
        }
        Ok(())
    }
}

impl<P: Provider> Datagram<'_, P> {
    /// # Safety
    ///
    /// `request` must be from the [`Sends`] of a GSI QP if `gsi`, and else of a UD QP.
    #[inline(always)]
    unsafe fn from_raw(request: *const bindings::ib_send_wr, gsi: bool) -> Result<Self> {
        // SAFETY: The request and its SGEs are valid. Once its opcode has passed, it is the start
        // of an `ib_ud_wr` whose address handle is null or live. Only a GSI sender has to set the
        // P_Key index, and only the others the Q_Key.
        unsafe {
            if (*request).opcode != bindings::IB_WR_SEND {
                return Err(EINVAL);
            }
            let (ud, flags) = (request.cast::<bindings::ib_ud_wr>(), (*request).send_flags);
            let qkey = if !gsi {
                (*ud).remote_qkey
            } else if (*ud).pkey_index == 0 {
                bindings::IB_QP1_QKEY
            } else {
                // A port has a single P_Key, and nothing may go out under it in place of another.
                return Err(EINVAL);
            };
            Ok(Self {
                id: *(*request).__bindgen_anon_1.wr_id,
                sges: sges((*request).sg_list, (*request).num_sge)?,
                flags: SendFlags::from_raw(flags),
                ah: AhObject::<P>::optional((*ud).ah).ok_or(EINVAL)?,
                remote_qp: (*ud).remote_qpn,
                qkey,
            })
        }
    }
}
