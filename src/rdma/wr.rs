// SPDX-License-Identifier: GPL-2.0

//! Work requests of kernel clients, read where the caller has them.

use core::marker::PhantomData;

use kernel::prelude::*;

use super::{ah::AhObject, Provider};
use crate::bindings;

/// The Q_Key of every GSI QP.
pub(crate) const GSI_QKEY: u32 = bindings::IB_QP1_QKEY;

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
unsafe fn sges<'a>(list: *const bindings::ib_sge, count: c_int) -> Result<&'a [Sge]> {
    match count {
        1.. if !list.is_null() => {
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
/// `next` is null or starts a list that is valid, with its SGEs, throughout `'a`. With
/// `datagrams`, each `IB_WR_SEND` in it is part of an `ib_ud_wr` whose address handle is null or
/// a live one of `P`.
pub(crate) struct Sends<'a, P> {
    next: *const bindings::ib_send_wr,
    datagrams: bool,
    _list: PhantomData<&'a P>,
}

impl<P> Sends<'_, P> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariant.
    #[inline]
    pub(super) unsafe fn new(first: *const bindings::ib_send_wr, datagrams: bool) -> Self {
        Self {
            next: first,
            datagrams,
            _list: PhantomData,
        }
    }

    /// The first request that was not posted.
    #[inline]
    pub(super) fn remaining(&self) -> *const bindings::ib_send_wr {
        self.next
    }

    /// Gives each request to `post`, and stops at the first that it refuses.
    #[inline]
    pub(crate) fn post_each(
        &mut self,
        mut post: impl FnMut(SendRequest<'_, P>) -> Result,
    ) -> Result {
        while !self.next.is_null() {
            post(SendRequest {
                raw: self.next,
                datagrams: self.datagrams,
                _list: PhantomData,
            })?;
            // SAFETY: By the invariant, the request is valid.
            self.next = unsafe { (*self.next).next };
        }
        Ok(())
    }
}

/// A request of [`Sends`].
///
/// # Invariants
///
/// Those of [`Sends`] hold for `raw`, which is not null. It stays a raw pointer because a
/// reference would not reach the rest of an `ib_ud_wr`.
pub(crate) struct SendRequest<'a, P> {
    raw: *const bindings::ib_send_wr,
    datagrams: bool,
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

/// Where a datagram goes.
pub(crate) struct Destination<'a, P: Provider> {
    /// The way there.
    pub(crate) ah: &'a P::Ah,
    /// The QP.
    pub(crate) qp: u32,
    /// The Q_Key.
    pub(crate) qkey: u32,
    /// The index of the P_Key. Only senders on a GSI QP set it.
    pub(crate) pkey_index: u16,
}

impl<'a, P: Provider> SendRequest<'a, P> {
    /// The caller's name for the request.
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        // SAFETY: The request is valid, and both members of the union are 64 plain bits.
        unsafe { *(*self.raw).__bindgen_anon_1.wr_id }
    }

    /// The buffers.
    #[inline]
    pub(crate) fn sges(&self) -> Result<&'a [Sge]> {
        // SAFETY: By the invariant, the request and its SGEs are valid.
        unsafe { sges((*self.raw).sg_list, (*self.raw).num_sge) }
    }

    /// The flags.
    #[inline]
    pub(crate) fn flags(&self) -> SendFlags {
        // SAFETY: By the invariant, the request is valid.
        let flags = unsafe { (*self.raw).send_flags };
        SendFlags {
            fence: flags & bindings::IB_SEND_FENCE != 0,
            signalled: flags & bindings::IB_SEND_SIGNALED != 0,
            solicited: flags & bindings::IB_SEND_SOLICITED != 0,
            inline: flags & bindings::IB_SEND_INLINE != 0,
        }
    }

    /// The destination, if this is a plain send on a UD or GSI QP and has an address handle.
    #[inline]
    pub(crate) fn destination(&self) -> Option<Destination<'a, P>> {
        // SAFETY: By the invariant, the request is valid. Once the test has passed, it is the
        // start of an `ib_ud_wr` whose address handle is null or live.
        unsafe {
            if !self.datagrams || (*self.raw).opcode != bindings::IB_WR_SEND {
                return None;
            }
            let request = self.raw.cast::<bindings::ib_ud_wr>();
            Some(Destination {
                ah: AhObject::<P>::optional((*request).ah)?,
                qp: (*request).remote_qpn,
                qkey: (*request).remote_qkey,
                pkey_index: (*request).pkey_index,
            })
        }
    }
}
