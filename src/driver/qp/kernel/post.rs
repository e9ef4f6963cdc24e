// SPDX-License-Identifier: GPL-2.0

//! `post_send` and `post_recv`, under the locks of the SQ and the RQ.
//!
//! `post/ud.rs` and `post/rc.rs` read the send WRs, and `gdma/src/post/` writes the WQEs.
//! `post/mode.rs` applies changes of the QP's state, which includes starting a flush.
//!
//! Polling never takes these locks, so a post does not learn of an error CQE at once. That is
//! harmless: the move to the error state takes the locks, and flushes all WRs posted before it.

mod mode;
mod overflow;
mod rc;
mod refusal;
mod ud;

use gdma::{hw::QueueKey, post::WorkQueue, wc::WcOpcode};
use kernel::prelude::*;

use crate::{
    driver::{cq::KernelCq, device::Device, platform::Kernel},
    kernel_ext::lock::{new_irqsave_lock, IrqSaveLock},
    rdma::{
        send_wr::SendWrList,
        wr::{RecvWr, RecvWrList, Sge},
    },
};
use rc::wc_opcode;
use refusal::WrRefusal;
pub(super) use {mode::PostMode, overflow::OverflowBuffer, rc::RcSq, refusal::WrLimits, ud::UdSq};

/// The SQ and the RQ of a kernel QP.
#[pin_data]
pub(crate) struct WorkQueues {
    #[pin]
    sq: IrqSaveLock<(WqState, SqType)>,
    #[pin]
    rq: IrqSaveLock<(WqState, RqType)>,
    send_cq: KernelCq,
    recv_cq: KernelCq,
    pub(super) limits: WrLimits,
}

/// The state that the SQ and the RQ both have under their lock.
pub(crate) struct WqState {
    pub(crate) mode: PostMode,
    pub(crate) wq: WorkQueue<Kernel>,
    /// The key by which the CQ knows the queue.
    pub(crate) key: QueueKey,
}

pub(super) enum SqType {
    /// UD or GSI.
    Ud(UdSq),
    Rc(RcSq),
}

pub(super) enum RqType {
    Ud,
    Rc,
    Gsi(Option<OverflowBuffer>),
}

impl WorkQueues {
    #[inline(always)]
    pub(super) fn new(
        (sq, send_cq): (WqState, KernelCq),
        sq_type: SqType,
        (rq, recv_cq): (WqState, KernelCq),
        rq_type: RqType,
        limits: WrLimits,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            sq <- new_irqsave_lock!((sq, sq_type), c"WorkQueues::sq"),
            rq <- new_irqsave_lock!((rq, rq_type), c"WorkQueues::rq"),
            send_cq,
            recv_cq,
            limits,
        })
    }

    /// Writes a WQE for each WR, and then rings the doorbell once.
    #[inline(always)]
    pub(crate) fn post_send(&self, wrs: &mut SendWrList<'_, Device>) -> Result {
        // `is_rc` agrees with `sq_type`, but is a constant, which removes the other arm.
        let result = self.sq.with(
            #[inline(always)]
            |(sq, sq_type)| match (sq.mode, sq_type, wrs.is_rc()) {
                (PostMode::Running, SqType::Ud(ud), false) => {
                    let result = ud.write_wqes(&mut sq.wq, wrs);
                    sq.wq.ring_doorbell();
                    result
                }
                (PostMode::Running, SqType::Rc(rc), true) => rc.post_send(&mut sq.wq, wrs),
                (_, sq_type, _) => {
                    wrs.with_copy(|wrs| self.post_send_while_not_running(sq, sq_type, wrs))
                }
            },
        );
        result.map_err(|refusal| self.limits.refuse_send(refusal, wrs.first()))
    }

    #[cold]
    #[inline(never)]
    fn post_send_while_not_running(
        &self,
        sq: &mut WqState,
        sq_type: &mut SqType,
        wrs: &mut SendWrList<'_, Device>,
    ) -> Result<(), WrRefusal> {
        if let (PostMode::Paused, SqType::Ud(ud)) = (sq.mode, sq_type) {
            let result = ud.write_wqes(&mut sq.wq, wrs);
            sq.wq.publish();
            return result;
        }
        // The WRs are not checked, because `ib_drain_sq` posts an RDMA write even on a UD QP.
        sq.post_for_flush(&self.send_cq, |wq| {
            wrs.post_each(|wr| Ok(wq.post_for_flush(wr.wr_id(), wc_opcode(&wr))?))
        })
    }

    /// Writes a WQE for each WR, and then rings the doorbell once.
    #[inline]
    pub(crate) fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        let result = self.rq.with(|(rq, rq_type)| {
            let wq = &mut rq.wq;
            let result;
            match (rq.mode, &*rq_type) {
                (PostMode::Running, RqType::Ud) => {
                    result = wrs.post_each(|wr| Ok(wq.post_recv(wr.wr_id(), sg_list(&wr)?)?));
                    wq.ring_doorbell();
                }
                (PostMode::Running, RqType::Rc) => {
                    result = wrs.post_each(|wr| Ok(wq.post_recv_rc(wr.wr_id(), sg_list(&wr)?)?));
                    wq.ring_doorbell_rc_recv();
                }
                (mode @ (PostMode::Running | PostMode::Paused), RqType::Gsi(overflow)) => {
                    result = wrs.post_each(|wr| {
                        let (wr_id, sg_list) = (wr.wr_id(), sg_list(&wr)?);
                        match overflow {
                            Some(buffer) => wq.post_recv_with_overflow(wr_id, sg_list, buffer.sge),
                            None => wq.post_recv(wr_id, sg_list),
                        }
                        .map_err(WrRefusal::from)
                    });
                    wq.publish();
                    if mode == PostMode::Running {
                        wq.ring_doorbell();
                    }
                }
                _ => {
                    result = rq.post_for_flush(&self.recv_cq, |wq| {
                        wrs.post_each(|wr| Ok(wq.post_for_flush(wr.wr_id(), WcOpcode::Recv)?))
                    });
                }
            }
            result
        });
        result.map_err(|refusal| self.limits.refuse_recv(refusal, wrs.bad_wr_sg_list()))
    }
}

#[inline(always)]
fn sg_list<'a>(wr: &RecvWr<'a>) -> Result<&'a [Sge], WrRefusal> {
    wr.sg_list().ok_or(WrRefusal::MalformedSgList)
}

impl WqState {
    /// Fails in [`PostMode::Refusing`]. Otherwise runs `post`, which adds WRs that get no WQE.
    #[inline]
    fn post_for_flush(
        &mut self,
        cq: &KernelCq,
        post: impl FnOnce(&mut WorkQueue<Kernel>) -> Result<(), WrRefusal>,
    ) -> Result<(), WrRefusal> {
        if self.mode == PostMode::Refusing {
            return Err(WrRefusal::NotReady);
        }
        let result = post(&mut self.wq);
        self.wq.publish();
        if self.mode == PostMode::Flushing {
            cq.flush_queue(self.key);
        }
        result
    }
}
