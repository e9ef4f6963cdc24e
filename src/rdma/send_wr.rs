// SPDX-License-Identifier: GPL-2.0

//! Send work requests.

use core::marker::PhantomData;

use kernel::{impl_flags, prelude::*};

use super::{
    mr::AccessFlags,
    object::{AhObject, MrObject},
    wr::{read_field, sge_slice, Sge, WrId},
    Provider,
};
use crate::bindings;

impl_flags!(
    /// The `send_flags` of a work request.
    #[derive(Clone, Copy)]
    pub(crate) struct SendFlags(i32);

    /// `enum ib_send_flags`.
    #[derive(Clone, Copy)]
    pub(crate) enum SendFlag {
        Fence = bindings::IB_SEND_FENCE,
        Signaled = bindings::IB_SEND_SIGNALED,
        Solicited = bindings::IB_SEND_SOLICITED,
        Inline = bindings::IB_SEND_INLINE,
    }
);

/// The work requests of one `ib_post_send` call that have not been posted yet.
///
/// # Invariants
///
/// `next` is null or the head of a list whose elements meet the invariants of [`SendWr`] for
/// `qp_type`.
pub(crate) struct SendWrList<'a, P> {
    next: *const bindings::ib_send_wr,
    qp_type: u32,
    _list: PhantomData<&'a P>,
}

impl<P: Provider> SendWrList<'_, P> {
    /// # Safety
    ///
    /// The arguments must meet the type invariant.
    #[inline]
    pub(super) unsafe fn new(wr: *const bindings::ib_send_wr, qp_type: u32) -> Self {
        Self {
            next: wr,
            qp_type,
            _list: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn is_rc(&self) -> bool {
        self.qp_type == bindings::IB_QPT_RC
    }

    /// The first work request that has not been posted.
    #[inline]
    pub(super) fn bad_wr(&self) -> *const bindings::ib_send_wr {
        self.next
    }

    /// As [`Self::bad_wr`], or `None` if all have been posted.
    #[inline]
    pub(crate) fn first(&self) -> Option<SendWr<'_, P>> {
        // INVARIANT: `next` is an element of the list.
        (!self.next.is_null()).then_some(SendWr {
            raw: self.next,
            qp_type: self.qp_type,
            _wr: PhantomData,
        })
    }

    /// Calls `post` for each work request, and stops at the first error.
    #[inline(always)]
    pub(crate) fn post_each<E>(
        &mut self,
        mut post: impl FnMut(SendWr<'_, P>) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(wr) = self.first() {
            post(wr)?;
            // SAFETY: By the type invariant, `next` is valid.
            self.next = unsafe { read_field!(self.next, next) };
        }
        Ok(())
    }

    /// Runs `f` on a copy, for the same reason as [`WcArray::with_copy`](super::wc::WcArray).
    #[inline(always)]
    pub(crate) fn with_copy<R>(&mut self, f: impl FnOnce(&mut Self) -> R) -> R {
        let mut copy = Self { ..*self };
        let result = f(&mut copy);
        self.next = copy.next;
        result
    }
}

/// A `struct ib_send_wr`.
///
/// # Invariants
///
/// - `raw` and its SGEs are valid throughout `'a`, but may be unaligned.
/// - If `qp_type` is UD or GSI and the opcode is `IB_WR_SEND`, `raw` is the start of an `ib_ud_wr`
///   whose `ah` is null or a live AH of `P`.
/// - If `qp_type` is RC, `raw` is the start of the struct that its opcode requires. The `mr` of an
///   `ib_reg_wr` is null or a live MR of `P`.
pub(crate) struct SendWr<'a, P> {
    /// A reference would not allow access to the larger struct that contains the `ib_send_wr`.
    raw: *const bindings::ib_send_wr,
    qp_type: u32,
    _wr: PhantomData<&'a P>,
}

/// The fields of a `struct ib_ud_wr`.
pub(crate) struct UdWr<'a, P: Provider> {
    pub(crate) ah: &'a P::Ah,
    pub(crate) remote_qpn: u32,
    /// On a GSI QP this is `IB_QP1_QKEY`, because consumers may leave the field unset there.
    pub(crate) remote_qkey: u32,
    /// On a UD QP this is 0, because the field is only valid on a GSI QP.
    pub(crate) pkey_index: u16,
}

/// The opcode of a work request on an RC QP, with the fields that belong to the opcode.
pub(crate) enum RcWr<'a, P: Provider> {
    Transfer(TransferWr),
    /// `None` if the MR is null.
    RegMr(Option<RegWr<'a, P>>),
    LocalInv {
        invalidate_rkey: u32,
    },
}

/// The RC opcodes that transfer the data of `sg_list`. `imm_data` is in host order.
#[derive(Clone, Copy)]
pub(crate) enum TransferWr {
    Send,
    SendWithImm { imm_data: u32 },
    SendWithInv { invalidate_rkey: u32 },
    RdmaWrite(RdmaWr),
    RdmaWriteWithImm { wr: RdmaWr, imm_data: u32 },
    RdmaRead(RdmaWr),
}

/// The fields of a `struct ib_rdma_wr`.
#[derive(Clone, Copy)]
pub(crate) struct RdmaWr {
    pub(crate) remote_addr: u64,
    pub(crate) rkey: u32,
}

/// The fields of a `struct ib_reg_wr`, followed by those that `ib_map_mr_sg` set in its MR.
pub(crate) struct RegWr<'a, P: Provider> {
    pub(crate) mr: &'a P::Mr,
    pub(crate) key: u32,
    pub(crate) access: AccessFlags,
    pub(crate) iova: u64,
    pub(crate) length: u64,
}

impl<'a, P: Provider> SendWr<'a, P> {
    #[inline(always)]
    pub(crate) fn wr_id(&self) -> WrId {
        // SAFETY: `raw` is valid, and both members of the union have 64 bits.
        WrId(unsafe { *read_field!(self.raw, __bindgen_anon_1.wr_id) })
    }

    /// The `enum ib_wr_opcode`.
    pub(crate) fn opcode(&self) -> u32 {
        // SAFETY: By the type invariant, `raw` is valid.
        unsafe { read_field!(self.raw, opcode) }
    }

    #[inline(always)]
    pub(crate) fn send_flags(&self) -> SendFlags {
        // SAFETY: By the type invariant, `raw` is valid.
        SendFlags(unsafe { read_field!(self.raw, send_flags) })
    }

    #[inline(always)]
    pub(crate) fn sg_list(&self) -> Option<&'a [Sge]> {
        // SAFETY: By the type invariant, `raw` and its SGEs are valid throughout `'a`.
        unsafe {
            sge_slice(
                read_field!(self.raw, sg_list),
                read_field!(self.raw, num_sge),
            )
        }
    }

    /// Returns `None` unless this is an `IB_WR_SEND` with an AH, on a UD or GSI QP.
    #[inline(always)]
    pub(crate) fn ud_wr(&self) -> Option<UdWr<'a, P>> {
        let ud = self.raw.cast::<bindings::ib_ud_wr>();
        // SAFETY: `raw` is valid. `ud` is read only after the opcode and the QP type have been
        // checked, and then the type invariant makes it valid and its AH null or live.
        unsafe {
            if read_field!(self.raw, opcode) != bindings::IB_WR_SEND {
                return None;
            }
            let (remote_qkey, pkey_index) = match self.qp_type {
                bindings::IB_QPT_UD => (read_field!(ud, remote_qkey), 0),
                bindings::IB_QPT_GSI => (bindings::IB_QP1_QKEY, read_field!(ud, pkey_index)),
                _ => return None,
            };
            Some(UdWr {
                ah: AhObject::<P>::data_or_none(read_field!(ud, ah))?,
                remote_qpn: read_field!(ud, remote_qpn),
                remote_qkey,
                pkey_index,
            })
        }
    }

    /// Returns `None` on another QP type, and for an opcode that [`RcWr`] lacks.
    pub(crate) fn rc_wr(&self) -> Option<RcWr<'a, P>> {
        self.with_rc_wr(|rc_wr| rc_wr)
    }

    /// Calls `f` with [`Self::rc_wr`].
    ///
    /// Each opcode has its own call, so that an inlined `f` need not look at the opcode again.
    #[inline(always)]
    pub(crate) fn with_rc_wr<R>(&self, f: impl FnOnce(Option<RcWr<'a, P>>) -> R) -> R {
        use TransferWr::*;
        if self.qp_type != bindings::IB_QPT_RC {
            return f(None);
        }
        // SAFETY: The QP is RC, so by the type invariant `raw` starts the struct that its opcode
        // requires, and the MR of an `ib_reg_wr` is null or live. Each arm reads only the fields
        // that a consumer must set for its opcode. Both members of `ex` are 32-bit integers.
        unsafe {
            let rdma = self.raw.cast::<bindings::ib_rdma_wr>();
            let rdma_wr = || RdmaWr {
                remote_addr: read_field!(rdma, remote_addr),
                rkey: read_field!(rdma, rkey),
            };

            let imm_data = || u32::from_be(*read_field!(self.raw, ex.imm_data));
            let invalidate_rkey = || *read_field!(self.raw, ex.invalidate_rkey);
            let transfer = |transfer| Some(RcWr::Transfer(transfer));

            match read_field!(self.raw, opcode) {
                bindings::IB_WR_SEND => f(transfer(Send)),
                bindings::IB_WR_SEND_WITH_IMM => f(transfer(SendWithImm {
                    imm_data: imm_data(),
                })),
                bindings::IB_WR_SEND_WITH_INV => f(transfer(SendWithInv {
                    invalidate_rkey: invalidate_rkey(),
                })),
                bindings::IB_WR_RDMA_WRITE => f(transfer(RdmaWrite(rdma_wr()))),
                bindings::IB_WR_RDMA_WRITE_WITH_IMM => f(transfer(RdmaWriteWithImm {
                    wr: rdma_wr(),
                    imm_data: imm_data(),
                })),
                bindings::IB_WR_RDMA_READ => f(transfer(RdmaRead(rdma_wr()))),
                bindings::IB_WR_LOCAL_INV => f(Some(RcWr::LocalInv {
                    invalidate_rkey: invalidate_rkey(),
                })),
                bindings::IB_WR_REG_MR => {
                    let reg = self.raw.cast::<bindings::ib_reg_wr>();
                    let mr = read_field!(reg, mr);
                    let Some(data) = MrObject::<P>::data_or_none(mr) else {
                        return f(Some(RcWr::RegMr(None)));
                    };
                    f(Some(RcWr::RegMr(Some(RegWr {
                        mr: data,
                        key: read_field!(reg, key),
                        access: AccessFlags::from_raw(read_field!(reg, access) as u32),
                        iova: (*mr).iova,
                        length: (*mr).length,
                    }))))
                }
                _ => f(None),
            }
        }
    }
}
