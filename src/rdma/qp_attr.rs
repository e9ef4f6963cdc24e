// SPDX-License-Identifier: GPL-2.0

//! The types, states and attributes of QPs.

use kernel::prelude::*;

use super::ah::Route;
use crate::bindings;

/// The transport of a QP.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum QpType {
    /// The general services interface: QP 1, which carries connection management.
    Gsi = bindings::IB_QPT_GSI,
    /// Reliable and connected.
    Rc = bindings::IB_QPT_RC,
    /// Unreliable and connected.
    Uc = bindings::IB_QPT_UC,
    /// Unreliable datagrams.
    Ud = bindings::IB_QPT_UD,
    /// Ethernet frames.
    RawPacket = bindings::IB_QPT_RAW_PACKET,
}

impl QpType {
    pub(super) fn from_raw(raw: u32) -> Result<Self> {
        [Self::Gsi, Self::Rc, Self::Uc, Self::Ud, Self::RawPacket]
            .into_iter()
            .find(|&known| known as u32 == raw)
            .ok_or(EINVAL)
    }
}

/// The state of a QP.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum State {
    #[default]
    Reset = bindings::IB_QPS_RESET,
    Init = bindings::IB_QPS_INIT,
    ReadyToReceive = bindings::IB_QPS_RTR,
    ReadyToSend = bindings::IB_QPS_RTS,
    SendDraining = bindings::IB_QPS_SQD,
    SendError = bindings::IB_QPS_SQE,
    Error = bindings::IB_QPS_ERR,
}

impl State {
    fn from_raw(raw: u32) -> Result<Self> {
        use State::*;
        [
            Reset,
            Init,
            ReadyToReceive,
            ReadyToSend,
            SendDraining,
            SendError,
            Error,
        ]
        .into_iter()
        .find(|&known| known as u32 == raw)
        .ok_or(EINVAL)
    }
}

/// How much a QP holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capacities {
    /// Pending sends.
    pub(crate) sends: u32,
    /// Pending receives.
    pub(crate) receives: u32,
    /// SGEs in a send.
    pub(crate) send_sges: u32,
    /// SGEs in a receive.
    pub(crate) receive_sges: u32,
    /// Bytes of inline data in a send.
    pub(crate) inline_bytes: u32,
}

impl Capacities {
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            sends: raw.max_send_wr,
            receives: raw.max_recv_wr,
            send_sges: raw.max_send_sge,
            receive_sges: raw.max_recv_sge,
            inline_bytes: raw.max_inline_data,
        }
    }

    pub(super) fn store(&self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.sends;
        raw.max_recv_wr = self.receives;
        raw.max_send_sge = self.send_sges;
        raw.max_recv_sge = self.receive_sges;
        raw.max_inline_data = self.inline_bytes;
    }
}

/// A change to a QP. Values are as in `struct ib_qp_attr`, and only those in the mask are set.
#[derive(Default)]
pub(crate) struct Change {
    mask: u32,
    pub(crate) state: Option<State>,
    /// The state that the caller believes the QP to be in.
    pub(crate) assumed_state: Option<State>,
    pub(crate) port: Option<u32>,
    pub(crate) qkey: Option<u32>,
    pub(crate) access: Option<u32>,
    pub(crate) route: Option<Route>,
    pub(crate) path_mtu: Option<u32>,
    pub(crate) remote_qp: Option<u32>,
    pub(crate) send_psn: Option<u32>,
    pub(crate) receive_psn: Option<u32>,
    pub(crate) outbound_reads: Option<u8>,
    pub(crate) inbound_reads: Option<u8>,
    pub(crate) ack_timeout: Option<u8>,
    pub(crate) retries: Option<u8>,
    pub(crate) rnr_retries: Option<u8>,
    pub(crate) min_rnr_timer: Option<u8>,
    pub(crate) rate_limit: Option<u32>,
}

impl Change {
    /// A move to `state` and nothing else.
    pub(crate) fn to(state: State) -> Self {
        Self {
            mask: bindings::IB_QP_STATE,
            state: Some(state),
            ..Self::default()
        }
    }

    /// The move of a new UD or GSI QP to INIT. A GSI QP has its port already.
    pub(crate) fn to_init(qkey: u32) -> Self {
        Self {
            mask: bindings::IB_QP_STATE | bindings::IB_QP_PKEY_INDEX | bindings::IB_QP_QKEY,
            qkey: Some(qkey),
            ..Self::to(State::Init)
        }
    }

    /// The move of a UD or GSI QP from RTR to RTS.
    pub(crate) fn to_rts(sq_psn: u32) -> Self {
        Self {
            mask: bindings::IB_QP_STATE | bindings::IB_QP_SQ_PSN,
            send_psn: Some(sq_psn),
            ..Self::to(State::ReadyToSend)
        }
    }

    /// # Safety
    ///
    /// `attr` must be valid, and the fields that `mask` names must be initialised.
    pub(crate) unsafe fn from_raw(attr: *const bindings::ib_qp_attr, mask: u32) -> Result<Self> {
        // Kernel clients leave the other fields uninitialised, so they must not even be read.
        macro_rules! field {
            ($bit:ident, $field:ident) => {
                // SAFETY: The mask names the field, so the caller vouches for it.
                (mask & bindings::$bit != 0).then(|| unsafe { (*attr).$field })
            };
        }
        let route = (mask & bindings::IB_QP_AV != 0).then(|| {
            // SAFETY: As for the other fields.
            unsafe { Route::from_raw(&raw const (*attr).ah_attr) }
        });

        Ok(Self {
            mask,
            state: field!(IB_QP_STATE, qp_state)
                .map(State::from_raw)
                .transpose()?,
            assumed_state: field!(IB_QP_CUR_STATE, cur_qp_state)
                .map(State::from_raw)
                .transpose()?,
            port: field!(IB_QP_PORT, port_num),
            qkey: field!(IB_QP_QKEY, qkey),
            access: field!(IB_QP_ACCESS_FLAGS, qp_access_flags).map(|flags| flags as u32),
            route: route.transpose()?,
            path_mtu: field!(IB_QP_PATH_MTU, path_mtu),
            remote_qp: field!(IB_QP_DEST_QPN, dest_qp_num),
            send_psn: field!(IB_QP_SQ_PSN, sq_psn),
            receive_psn: field!(IB_QP_RQ_PSN, rq_psn),
            outbound_reads: field!(IB_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
            inbound_reads: field!(IB_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
            ack_timeout: field!(IB_QP_TIMEOUT, timeout),
            retries: field!(IB_QP_RETRY_CNT, retry_cnt),
            rnr_retries: field!(IB_QP_RNR_RETRY, rnr_retry),
            min_rnr_timer: field!(IB_QP_MIN_RNR_TIMER, min_rnr_timer),
            rate_limit: field!(IB_QP_RATE_LIMIT, rate_limit),
        })
    }

    /// The value of `enum ib_qp_attr_mask`.
    pub(crate) fn mask(&self) -> u32 {
        self.mask
    }

    /// Whether the specification allows this change to a QP of `qp_type` in the state `current`.
    pub(crate) fn is_allowed(&self, qp_type: QpType, current: State) -> bool {
        let next = self.state.unwrap_or(current);
        // SAFETY: The states and the type index a table, and all values of our enums are in it.
        unsafe {
            bindings::ib_modify_qp_is_ok(current as u32, next as u32, qp_type as u32, self.mask)
        }
    }
}

/// What a QP says of itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes {
    pub(crate) state: State,
    pub(crate) capacities: Capacities,
    pub(crate) signal_all: bool,
    pub(crate) port: u32,
    pub(crate) qkey: u32,
    pub(crate) access: u32,
    pub(crate) path_mtu: u32,
    pub(crate) remote_qp: u32,
    pub(crate) send_psn: u32,
    pub(crate) receive_psn: u32,
    pub(crate) outbound_reads: u8,
    pub(crate) inbound_reads: u8,
    pub(crate) ack_timeout: u8,
    pub(crate) retries: u8,
    pub(crate) rnr_retries: u8,
    pub(crate) min_rnr_timer: u8,
    pub(crate) rate_limit: u32,
    pub(crate) route: Option<Route>,
}

impl Attributes {
    /// Those of a new QP.
    pub(crate) fn new(capacities: Capacities, signal_all: bool, port: u32) -> Self {
        Self {
            capacities,
            signal_all,
            port,
            ..Self::default()
        }
    }

    /// The path MTU in bytes. The firmware takes none but those that InfiniBand has.
    pub(crate) fn path_mtu_bytes(&self) -> u32 {
        128u32.wrapping_shl(
            self.path_mtu
                .clamp(bindings::IB_MTU_256, bindings::IB_MTU_4096),
        )
    }

    /// Takes on what `change` sets.
    pub(crate) fn apply(&mut self, change: &Change) {
        self.state = change.state.unwrap_or(self.state);
        self.port = change.port.unwrap_or(self.port);
        self.qkey = change.qkey.unwrap_or(self.qkey);
        self.access = change.access.unwrap_or(self.access);
        self.path_mtu = change.path_mtu.unwrap_or(self.path_mtu);
        self.remote_qp = change.remote_qp.unwrap_or(self.remote_qp);
        self.send_psn = change.send_psn.unwrap_or(self.send_psn);
        self.receive_psn = change.receive_psn.unwrap_or(self.receive_psn);
        self.outbound_reads = change.outbound_reads.unwrap_or(self.outbound_reads);
        self.inbound_reads = change.inbound_reads.unwrap_or(self.inbound_reads);
        self.ack_timeout = change.ack_timeout.unwrap_or(self.ack_timeout);
        self.retries = change.retries.unwrap_or(self.retries);
        self.rnr_retries = change.rnr_retries.unwrap_or(self.rnr_retries);
        self.min_rnr_timer = change.min_rnr_timer.unwrap_or(self.min_rnr_timer);
        self.rate_limit = change.rate_limit.unwrap_or(self.rate_limit);
        self.route = change.route.or(self.route);
    }

    pub(super) fn store(
        &self,
        attr: &mut bindings::ib_qp_attr,
        init: &mut bindings::ib_qp_init_attr,
    ) {
        attr.qp_state = self.state as u32;
        attr.cur_qp_state = attr.qp_state;
        attr.port_num = self.port;
        attr.qkey = self.qkey;
        attr.qp_access_flags = self.access as c_int;
        attr.path_mtu = self.path_mtu;
        attr.dest_qp_num = self.remote_qp;
        attr.sq_psn = self.send_psn;
        attr.rq_psn = self.receive_psn;
        attr.max_rd_atomic = self.outbound_reads;
        attr.max_dest_rd_atomic = self.inbound_reads;
        attr.timeout = self.ack_timeout;
        attr.retry_cnt = self.retries;
        attr.rnr_retry = self.rnr_retries;
        attr.min_rnr_timer = self.min_rnr_timer;
        attr.rate_limit = self.rate_limit;
        if let Some(route) = &self.route {
            route.store(&mut attr.ah_attr);
        }
        self.capacities.store(&mut attr.cap);
        self.capacities.store(&mut init.cap);
        init.port_num = self.port;
        init.sq_sig_type = if self.signal_all {
            bindings::IB_SIGNAL_ALL_WR
        } else {
            bindings::IB_SIGNAL_REQ_WR
        };
    }
}
