// SPDX-License-Identifier: GPL-2.0

//! The types, states and attributes of QPs.
//!
//! To support another attribute, add a line to the `qp_attributes!` list below. The driver then
//! finds it in the [`QpAttrChange`] of `modify_qp`, and `query_qp` reports it. Passing it on to the
//! device is up to the driver, in `src/driver/qp/attr.rs`.

use kernel::prelude::*;

use super::ah::AhAttr;
use crate::{bindings, kernel_ext::refuse};

/// `enum ib_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum QpType {
    Gsi = bindings::IB_QPT_GSI,
    Rc = bindings::IB_QPT_RC,
    Uc = bindings::IB_QPT_UC,
    Ud = bindings::IB_QPT_UD,
    RawPacket = bindings::IB_QPT_RAW_PACKET,
}

impl QpType {
    pub(super) fn from_raw(raw: u32) -> Result<Self> {
        [Self::Gsi, Self::Rc, Self::Uc, Self::Ud, Self::RawPacket]
            .into_iter()
            .find(|&qp_type| qp_type as u32 == raw)
            .ok_or_else(|| refuse!(EINVAL, "QP type {raw} is not supported"))
    }
}

/// `enum ib_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum QpState {
    #[default]
    Reset = bindings::IB_QPS_RESET,
    Init = bindings::IB_QPS_INIT,
    Rtr = bindings::IB_QPS_RTR,
    Rts = bindings::IB_QPS_RTS,
    Sqd = bindings::IB_QPS_SQD,
    Sqe = bindings::IB_QPS_SQE,
    Err = bindings::IB_QPS_ERR,
}

impl QpState {
    fn from_raw(raw: u32) -> Result<Self> {
        use QpState::{Init, Reset, Rtr, Rts, Sqd, Sqe};
        [Reset, Init, Rtr, Rts, Sqd, Sqe, Self::Err]
            .into_iter()
            .find(|&state| state as u32 == raw)
            .ok_or_else(|| refuse!(EINVAL, "{raw} is no QP state"))
    }
}

/// `struct ib_qp_cap`.
#[derive(Clone, Copy, Default)]
pub(crate) struct QpCap {
    pub(crate) max_send_wr: u32,
    pub(crate) max_recv_wr: u32,
    pub(crate) max_send_sge: u32,
    pub(crate) max_recv_sge: u32,
    pub(crate) max_inline_data: u32,
}

impl QpCap {
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            max_send_wr: raw.max_send_wr,
            max_recv_wr: raw.max_recv_wr,
            max_send_sge: raw.max_send_sge,
            max_recv_sge: raw.max_recv_sge,
            max_inline_data: raw.max_inline_data,
        }
    }

    pub(super) fn write_to(&self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}

/// Defines [`QpAttr`] and [`QpAttrChange`] from a list of the integer fields of `ib_qp_attr`, each
/// with its bit in `enum ib_qp_attr_mask`.
macro_rules! qp_attributes {
    ($($bit:ident => $field:ident: $type:ty,)*) => {
        /// The current attributes of a QP, as `query_qp` reports them.
        #[derive(Clone, Copy, Default)]
        pub(crate) struct QpAttr {
            pub(crate) qp_state: QpState,
            pub(crate) cap: QpCap,
            pub(crate) sq_sig_all: bool,
            pub(crate) ah_attr: Option<AhAttr>,
            $(pub(crate) $field: $type,)*
        }

        /// The arguments of `modify_qp`. A field is `Some` if `attr_mask` selects it.
        #[derive(Default)]
        pub(crate) struct QpAttrChange {
            attr_mask: u32,
            pub(crate) qp_state: Option<QpState>,
            pub(crate) cur_qp_state: Option<QpState>,
            pub(crate) ah_attr: Option<AhAttr>,
            $(pub(crate) $field: Option<$type>,)*
        }

        impl QpAttrChange {
            /// # Safety
            ///
            /// `attr` must be valid, and the fields that `attr_mask` selects must be initialised.
            /// Kernel clients leave the other fields uninitialised.
            pub(crate) unsafe fn from_raw(
                attr: *const bindings::ib_qp_attr,
                attr_mask: u32,
            ) -> Result<Self> {
                let has = |bit: u32| attr_mask & bit != 0;
                // SAFETY: Each field is read only if its bit is set, so it is initialised.
                unsafe {
                    Ok(Self {
                        attr_mask,
                        qp_state: has(bindings::IB_QP_STATE)
                            .then(|| QpState::from_raw((*attr).qp_state))
                            .transpose()?,
                        cur_qp_state: has(bindings::IB_QP_CUR_STATE)
                            .then(|| QpState::from_raw((*attr).cur_qp_state))
                            .transpose()?,
                        ah_attr: has(bindings::IB_QP_AV)
                            .then(|| AhAttr::from_raw(&raw const (*attr).ah_attr))
                            .transpose()?,
                        $($field: has(bindings::$bit).then(|| (*attr).$field),)*
                    })
                }
            }
        }

        impl QpAttr {
            /// Copies the attributes that `change` sets.
            pub(crate) fn apply(&mut self, change: &QpAttrChange) {
                self.qp_state = change.qp_state.unwrap_or(self.qp_state);
                self.ah_attr = change.ah_attr.or(self.ah_attr);
                $(self.$field = change.$field.unwrap_or(self.$field);)*
            }

            fn write_integers_to(&self, attr: &mut bindings::ib_qp_attr) {
                $(attr.$field = self.$field;)*
            }
        }
    };
}

qp_attributes! {
    IB_QP_ACCESS_FLAGS => qp_access_flags: c_int,
    IB_QP_PORT => port_num: u32,
    IB_QP_QKEY => qkey: u32,
    IB_QP_PATH_MTU => path_mtu: u32,
    IB_QP_TIMEOUT => timeout: u8,
    IB_QP_RETRY_CNT => retry_cnt: u8,
    IB_QP_RNR_RETRY => rnr_retry: u8,
    IB_QP_RQ_PSN => rq_psn: u32,
    IB_QP_MAX_QP_RD_ATOMIC => max_rd_atomic: u8,
    IB_QP_MIN_RNR_TIMER => min_rnr_timer: u8,
    IB_QP_SQ_PSN => sq_psn: u32,
    IB_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic: u8,
    IB_QP_DEST_QPN => dest_qp_num: u32,
    IB_QP_RATE_LIMIT => rate_limit: u32,
}

impl QpAttrChange {
    /// A transition to `qp_state` that sets no other attribute.
    pub(crate) fn to(qp_state: QpState) -> Self {
        Self {
            attr_mask: bindings::IB_QP_STATE,
            qp_state: Some(qp_state),
            ..Self::default()
        }
    }

    /// The transition of a GSI QP from RESET to INIT, with P_Key index 0.
    pub(crate) fn to_init(qkey: u32) -> Self {
        Self {
            attr_mask: bindings::IB_QP_STATE | bindings::IB_QP_PKEY_INDEX | bindings::IB_QP_QKEY,
            qkey: Some(qkey),
            ..Self::to(QpState::Init)
        }
    }

    /// The transition of a UD or GSI QP from RTR to RTS.
    pub(crate) fn to_rts(sq_psn: u32) -> Self {
        Self {
            attr_mask: bindings::IB_QP_STATE | bindings::IB_QP_SQ_PSN,
            sq_psn: Some(sq_psn),
            ..Self::to(QpState::Rts)
        }
    }

    /// The whole `enum ib_qp_attr_mask`, including bits for which this struct has no field.
    pub(crate) fn attr_mask(&self) -> u32 {
        self.attr_mask
    }

    /// Whether the InfiniBand specification allows this change to a QP in `cur_state`.
    pub(crate) fn modify_qp_is_ok(&self, qp_type: QpType, cur_state: QpState) -> bool {
        let (cur, next) = (cur_state as u32, self.qp_state.unwrap_or(cur_state) as u32);
        // SAFETY: The function uses the states and the type as table indices without checking them.
        // Every value of `QpState` and `QpType` is in range.
        unsafe { bindings::ib_modify_qp_is_ok(cur, next, qp_type as u32, self.attr_mask) }
    }
}

impl QpAttr {
    /// The attributes of a new QP, which is in RESET.
    pub(crate) fn new(cap: QpCap, sq_sig_all: bool, port_num: u32) -> Self {
        Self {
            cap,
            sq_sig_all,
            port_num,
            ..Self::default()
        }
    }

    /// `path_mtu` in bytes. A value outside `enum ib_mtu` counts as the nearest valid one.
    pub(crate) fn path_mtu_bytes(&self) -> u32 {
        let mtu = self
            .path_mtu
            .clamp(bindings::IB_MTU_256, bindings::IB_MTU_4096);
        128u32.wrapping_shl(mtu)
    }

    /// Fills in the zeroed results of `query_qp`.
    pub(super) fn write_to(
        &self,
        attr: &mut bindings::ib_qp_attr,
        init_attr: &mut bindings::ib_qp_init_attr,
    ) {
        attr.qp_state = self.qp_state as u32;
        attr.cur_qp_state = attr.qp_state;
        self.write_integers_to(attr);
        if let Some(ah_attr) = &self.ah_attr {
            ah_attr.write_to(&mut attr.ah_attr);
        }
        self.cap.write_to(&mut attr.cap);
        self.cap.write_to(&mut init_attr.cap);
        init_attr.port_num = self.port_num;
        init_attr.sq_sig_type = if self.sq_sig_all {
            bindings::IB_SIGNAL_ALL_WR
        } else {
            bindings::IB_SIGNAL_REQ_WR
        };
    }
}
