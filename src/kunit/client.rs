// SPDX-License-Identifier: GPL-2.0

//! A kernel client of the RDMA core, with one UD QP that sends to itself.

use core::{mem::ManuallyDrop, ptr};

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

use super::{nic::Nic, wait_until, Counter};
use crate::{
    bindings,
    mana::{DmaPool, DmaPoolBlock, Port},
};

#[allow(improper_ctypes, reason = "as in the generated bindings")]
extern "C" {
    fn rdma_query_gid(
        device: *mut bindings::ib_device,
        port: u32,
        index: c_int,
        gid: *mut bindings::ib_gid,
    ) -> c_int;
}

const QKEY: u32 = 0x1234;
const NAME: &CStr = c"kunit";

/// The size of the buffer that all requests share.
pub(super) const BUFFER: u32 = 128;

/// What the tests look at in a work completion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Completion {
    pub(super) id: u64,
    pub(super) status: u32,
    pub(super) is_receive: bool,
    pub(super) length: u32,
}

/// Counts the calls of the completion handler.
pub(super) struct Calls {
    pub(super) all: Counter,
    /// Those in the task that made the client, which can only be from inside a verb.
    pub(super) nested: Counter,
    task: kernel::task::Pid,
}

/// # Safety
///
/// `context` must point to a [`Calls`].
unsafe extern "C" fn handler(_cq: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The caller vouches for the context.
    let calls = unsafe { &*context.cast::<Calls>() };
    if current!().pid() == calls.task {
        calls.nested.add();
    }
    calls.all.add();
}

/// # Invariants
///
/// Each pointer is null or an object that this owns. Once [`Self::new`] returns, none is null.
pub(super) struct Client {
    qp: *mut bindings::ib_qp,
    ah: *mut bindings::ib_ah,
    cq: *mut bindings::ib_cq,
    pd: *mut bindings::ib_pd,
    buffer: DmaPoolBlock<[u8; BUFFER as usize]>,
    pub(super) calls: KBox<Calls>,
}

// SAFETY: Verbs objects belong to no thread.
unsafe impl Send for Client {}
// SAFETY: Verbs are reentrant.
unsafe impl Sync for Client {}

impl Client {
    /// A client in RTS whose queues hold `depth` requests each. Drop it before `nic`.
    pub(super) fn new(nic: &Nic, depth: u32) -> Result<Arc<Self>> {
        let calls = Calls {
            all: Counter::default(),
            nested: Counter::default(),
            task: current!().pid(),
        };
        let mut client = Self {
            qp: ptr::null_mut(),
            ah: ptr::null_mut(),
            cq: ptr::null_mut(),
            pd: ptr::null_mut(),
            buffer: DmaPool::new(&nic.mdev, NAME)?.store([0; BUFFER as usize])?,
            calls: KBox::new(calls, GFP_KERNEL)?,
        };
        let (device, name) = (nic.device(), NAME.as_char_ptr());
        let cq = bindings::ib_cq_init_attr {
            cqe: 2 * depth,
            comp_vector: 0,
            flags: 0,
        };
        let calls = ptr::from_ref(&*client.calls).cast_mut().cast();

        // SAFETY: The device is registered, and each object is made before its use. Zero is valid
        // for all attributes. The handler's context is freed after the CQ.
        unsafe {
            client.pd = from_err_ptr(bindings::__ib_alloc_pd(device, 0, name))?;
            let cq = bindings::__ib_create_cq(device, Some(handler), None, calls, &cq, name);
            client.cq = from_err_ptr(cq)?;

            let mut ah: bindings::rdma_ah_attr = pin_init::zeroed();
            ah.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
            (ah.ah_flags, ah.port_num, ah.grh.hop_limit) = (bindings::IB_AH_GRH as u8, 1, 64);
            (*ah.__bindgen_anon_1.roce).dmac = Port::new(&nic.mdev, 1)?.mac_addr();
            to_result(rdma_query_gid(device, 1, 0, &mut ah.grh.dgid))?;
            client.ah = from_err_ptr(bindings::rdma_create_ah(client.pd, &mut ah, 0))?;

            let mut qp: bindings::ib_qp_init_attr = pin_init::zeroed();
            (qp.qp_type, qp.sq_sig_type) = (bindings::IB_QPT_UD, bindings::IB_SIGNAL_REQ_WR);
            (qp.send_cq, qp.recv_cq) = (client.cq, client.cq);
            (qp.cap.max_send_wr, qp.cap.max_recv_wr) = (depth, depth);
            (qp.cap.max_send_sge, qp.cap.max_recv_sge) = (1, 1);
            client.qp = from_err_ptr(bindings::ib_create_qp_kernel(client.pd, &mut qp, name))?;
        }
        client.start()?;
        Ok(Arc::new(client, GFP_KERNEL)?)
    }

    /// Goes from RESET to RTS.
    pub(super) fn start(&self) -> Result {
        [
            bindings::IB_QPS_INIT,
            bindings::IB_QPS_RTR,
            bindings::IB_QPS_RTS,
        ]
        .into_iter()
        .try_for_each(|state| self.enter(state))
    }

    pub(super) fn enter(&self, state: u32) -> Result {
        let more = match state {
            bindings::IB_QPS_INIT => {
                bindings::IB_QP_PKEY_INDEX | bindings::IB_QP_PORT | bindings::IB_QP_QKEY
            }
            bindings::IB_QPS_RTS => bindings::IB_QP_SQ_PSN,
            _ => 0,
        };
        // SAFETY: By the invariant, the QP is valid. Zero is valid for all attributes.
        to_result(unsafe {
            let mut attr: bindings::ib_qp_attr = pin_init::zeroed();
            (attr.qp_state, attr.port_num, attr.qkey) = (state, 1, QKEY);
            bindings::ib_modify_qp(self.qp, &mut attr, (bindings::IB_QP_STATE | more) as c_int)
        })
    }

    pub(super) fn send(&self, id: u64, length: u32, signalled: bool) -> Result {
        let (mut sge, mut refused) = (self.sge(length), ptr::null());
        let post = self.ops().post_send.ok_or(ENOTSUPP)?;
        // SAFETY: By the invariant, the objects are valid. Zero is valid for a request.
        to_result(unsafe {
            let mut send: bindings::ib_ud_wr = pin_init::zeroed();
            send.wr.__bindgen_anon_1.wr_id = ManuallyDrop::new(id);
            (send.wr.sg_list, send.wr.num_sge) = (&mut sge, 1);
            send.wr.opcode = bindings::IB_WR_SEND;
            if signalled {
                send.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
            }
            (send.ah, send.remote_qpn, send.remote_qkey) = (self.ah, (*self.qp).qp_num, QKEY);
            post(self.qp, (&raw const send).cast(), &mut refused)
        })
    }

    pub(super) fn receive(&self, id: u64, length: u32) -> Result {
        let (mut sge, mut refused) = (self.sge(length), ptr::null());
        let post = self.ops().post_recv.ok_or(ENOTSUPP)?;
        // SAFETY: By the invariant, the QP is valid. Zero is valid for a request.
        to_result(unsafe {
            let mut receive: bindings::ib_recv_wr = pin_init::zeroed();
            receive.__bindgen_anon_1.wr_id = ManuallyDrop::new(id);
            (receive.sg_list, receive.num_sge) = (&mut sge, 1);
            post(self.qp, &receive, &mut refused)
        })
    }

    /// Returns whether completions were missed, if `report_missed`.
    pub(super) fn arm(&self, report_missed: bool) -> Result<bool> {
        let report = u32::from(report_missed) * bindings::IB_CQ_REPORT_MISSED_EVENTS;
        let arm = self.ops().req_notify_cq.ok_or(ENOTSUPP)?;
        // SAFETY: By the invariant, the CQ is valid.
        let result = unsafe { arm(self.cq, bindings::IB_CQ_NEXT_COMP | report) };
        to_result(result).map(|()| result > 0)
    }

    pub(super) fn poll(&self) -> Result<Option<Completion>> {
        let poll = self.ops().poll_cq.ok_or(ENOTSUPP)?;
        // SAFETY: By the invariant, the CQ is valid. Zero is valid for a completion.
        unsafe {
            let mut wc: bindings::ib_wc = pin_init::zeroed();
            let count = poll(self.cq, 1, &mut wc);
            to_result(count)?;
            Ok((count == 1).then(|| Completion {
                id: *wc.__bindgen_anon_1.wr_id,
                status: wc.status,
                is_receive: wc.opcode == bindings::IB_WC_RECV,
                length: wc.byte_len,
            }))
        }
    }

    /// Waits for the next completion.
    pub(super) fn next(&self) -> Result<Completion> {
        let mut next = None;
        wait_until(|| {
            next = self.poll()?;
            Ok(next.is_some())
        })?;
        next.ok_or(ETIMEDOUT)
    }

    fn ops(&self) -> &bindings::ib_device_ops {
        // SAFETY: The device outlives the PD, and its operations are fixed.
        unsafe { &(*(*self.pd).device).ops }
    }

    fn sge(&self, length: u32) -> bindings::ib_sge {
        bindings::ib_sge {
            addr: self.buffer.dma_address(),
            length: length.min(BUFFER),
            // SAFETY: By the invariant, the PD is valid.
            lkey: unsafe { (*self.pd).local_dma_lkey },
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let no_udata = ptr::null_mut();
        // SAFETY: By the invariant, the objects are ours. Each goes before those that it uses.
        unsafe {
            if !self.qp.is_null() {
                bindings::ib_destroy_qp_user(self.qp, no_udata);
            }
            if !self.ah.is_null() {
                bindings::rdma_destroy_ah_user(self.ah, 0, no_udata);
            }
            if !self.cq.is_null() {
                bindings::ib_destroy_cq_user(self.cq, no_udata);
            }
            if !self.pd.is_null() {
                bindings::ib_dealloc_pd_user(self.pd, no_udata);
            }
        }
    }
}
