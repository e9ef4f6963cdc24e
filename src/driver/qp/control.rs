// SPDX-License-Identifier: GPL-2.0

//! What all QPs of the RNIC share: their parents, and their state machine in the firmware.

use gdma::command::{
    qp::{Connection, ModifyQp, Parents, Shape},
    Handle,
};
use kernel::{prelude::*, sync::Arc};

use crate::{
    driver::{ah::path, device::Device, rnic::Rnic},
    mana::{CommandError, Port},
    rdma::{
        qp::QpInitAttr,
        qp_attr::{QpAttr, QpAttrChange, QpCap, QpState, QpType},
    },
};

/// The objects that `init` names. User space can leave out the CQs.
pub(super) fn parents(rnic: &Rnic, init: &QpInitAttr<'_, Device>) -> Result<Parents> {
    Ok(Parents {
        adapter: rnic.adapter,
        pd: init.pd.handle,
        send_cq: init.send_cq.ok_or(EINVAL)?.handle()?,
        receive_cq: init.recv_cq.ok_or(EINVAL)?.handle()?,
    })
}

pub(super) fn shape(doorbell: u32, capacities: &QpCap) -> Shape {
    Shape {
        doorbell,
        sends: capacities.max_send_wr,
        receives: capacities.max_recv_wr,
        send_sges: capacities.max_send_sge,
        receive_sges: capacities.max_recv_sge,
    }
}

/// The state of a QP. The firmware cannot be asked for it, so this is what it was last told.
pub(super) struct Control {
    rnic: Arc<Rnic>,
    /// A GSI QP has none while it is being replaced.
    handle: Option<Handle>,
    /// The last state that the firmware has confirmed, or none after a command without a reply.
    device_state: Option<QpState>,
    number: u32,
    qp_type: QpType,
    port: Port,
    pub(super) attributes: QpAttr,
}

impl Control {
    pub(super) fn new(
        rnic: &Arc<Rnic>,
        handle: Handle,
        number: u32,
        init: &QpInitAttr<'_, Device>,
    ) -> Result<Self> {
        // Only a GSI QP has its port from the start.
        let port = rnic.port(if init.qp_type == QpType::Gsi {
            init.port_num
        } else {
            1
        })?;
        let attributes = QpAttr::new(init.cap, init.sq_sig_all, port.port_num());
        Ok(Self {
            rnic: rnic.clone(),
            handle: Some(handle),
            device_state: Some(QpState::Reset),
            number,
            qp_type: init.qp_type,
            port,
            attributes,
        })
    }

    pub(super) fn port(&self) -> &Port {
        &self.port
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    pub(super) fn qp_type(&self) -> QpType {
        self.qp_type
    }

    pub(super) fn rnic(&self) -> &Arc<Rnic> {
        &self.rnic
    }

    /// Has the firmware make `change`. It is for the firmware to judge the transition.
    pub(super) fn modify(&mut self, change: &QpAttrChange) -> Result<(), CommandError> {
        let port = self
            .rnic
            .port(change.port_num.unwrap_or(self.attributes.port_num));
        let port = port.map_err(CommandError::NotSent)?;
        if !(change.qp_state == Some(QpState::Reset) && self.is_reset_already()) {
            self.send(change, &port)?;
        }
        self.attributes.apply(change);
        self.port = port;
        Ok(())
    }

    /// As [`Self::modify`], but the QP's consumer sees no change.
    pub(super) fn modify_in_firmware(&mut self, change: &QpAttrChange) -> Result<(), CommandError> {
        self.send(change, &self.port.clone())
    }

    /// Makes the device let go of the QP's buffers. The consumer sees no change of state.
    pub(super) fn stop(&mut self) -> Result<(), CommandError> {
        if self.device_state == Some(QpState::Err) || self.is_reset_already() {
            return Ok(());
        }
        match self.modify_in_firmware(&QpAttrChange::to(QpState::Err)) {
            // The device may have failed the QP by itself, and refuse a move from ERR to ERR.
            Err(CommandError::Refused(_)) => {
                self.modify_in_firmware(&QpAttrChange::to(QpState::Reset))
            }
            result => result,
        }
    }

    /// Resets a QP of the kernel that may be running, and waits until the device has let go of it.
    ///
    /// The consumer frees its buffers once the QP is destroyed. A destroy that gets no reply cannot
    /// be repeated, but this command can.
    pub(super) fn stop_before_destroy(&mut self) {
        let reset = QpAttrChange::to(QpState::Reset);
        match self.device_state {
            Some(QpState::Reset | QpState::Init) => {}
            Some(QpState::Err) => {
                // It has stopped, but upstream resets an RC QP all the same. A failure is logged.
                if self.qp_type == QpType::Rc {
                    let _ = self.modify_in_firmware(&reset);
                }
            }
            _ => self.rnic.firmware.mdev.clone().wait_until_stopped(|| {
                let result = match self.modify_in_firmware(&reset) {
                    Err(CommandError::Refused(_)) => {
                        self.modify_in_firmware(&QpAttrChange::to(QpState::Err))
                    }
                    result => result,
                };
                // After two refusals, only the destroy is left to try.
                matches!(result, Ok(()) | Err(CommandError::Refused(_)))
            }),
        }
    }

    /// Turns to another QP in the firmware, which is new, or to none.
    pub(super) fn set_handle(&mut self, handle: Option<Handle>) {
        (self.handle, self.device_state) = (handle, Some(QpState::Reset));
    }

    /// Whether the QP has been reset, or has ended, without its consumer's asking.
    fn is_reset_already(&self) -> bool {
        self.rnic.firmware.mdev.has_stopped()
            || self.device_state == Some(QpState::Reset)
                && self.attributes.qp_state != QpState::Reset
    }

    fn send(&mut self, change: &QpAttrChange, port: &Port) -> Result<(), CommandError> {
        let handle = self.handle.ok_or(CommandError::NotSent(ENODEV))?;
        let result = self
            .rnic
            .firmware
            .mdev
            .send(&self.command(handle, change, port));
        match result {
            Ok(()) => self.device_state = change.qp_state.or(self.device_state),
            Err(CommandError::Unanswered(_)) => self.device_state = None,
            Err(_) => {}
        }
        result
    }

    fn command(&self, handle: Handle, change: &QpAttrChange, port: &Port) -> ModifyQp {
        let remote_qp = change.dest_qp_num.unwrap_or(0);
        let connection = change.ah_attr.map(|route| {
            let source_port = route.get_udp_sport(self.number, remote_qp);
            Connection::new(&path(&route, source_port), port.mac_addr())
        });
        ModifyQp {
            adapter: self.rnic.adapter,
            qp: handle,
            mask: change.attr_mask().into(),
            state: change.qp_state.map_or(0, |state| state as u32),
            path_mtu: change.path_mtu.unwrap_or(0),
            receive_psn: change.rq_psn.unwrap_or(0),
            send_psn: change.sq_psn.unwrap_or(0),
            remote_qp,
            inbound_reads: change.max_dest_rd_atomic.map_or(0, u32::from),
            retries: change.retry_cnt.map_or(0, u32::from),
            rnr_retries: change.rnr_retry.map_or(0, u32::from),
            min_rnr_timer: change.min_rnr_timer.map_or(0, u32::from),
            rate_limit: change.rate_limit.unwrap_or(0),
            connection: connection.unwrap_or_default(),
            qkey: change.qkey.unwrap_or(0),
            access: change.qp_access_flags.unwrap_or(0) as u32,
            ack_timeout: change.timeout.unwrap_or(0),
            outbound_reads: change.max_rd_atomic.unwrap_or(0),
            ..ModifyQp::default()
        }
    }
}
