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
        qp::QpInit,
        qp_attr::{Attributes, Capacities, Change, QpType, State},
    },
};

/// The objects that `init` names. User space can leave out the CQs.
pub(super) fn parents(rnic: &Rnic, init: &QpInit<'_, Device>) -> Result<Parents> {
    Ok(Parents {
        adapter: rnic.adapter,
        pd: init.pd.handle,
        send_cq: init.send_cq.ok_or(EINVAL)?.handle()?,
        receive_cq: init.receive_cq.ok_or(EINVAL)?.handle()?,
    })
}

pub(super) fn shape(doorbell: u32, capacities: &Capacities) -> Shape {
    Shape {
        doorbell,
        sends: capacities.sends,
        receives: capacities.receives,
        send_sges: capacities.send_sges,
        receive_sges: capacities.receive_sges,
    }
}

/// The state of a QP. The firmware cannot be asked for it, so this is what it was last told.
pub(super) struct Control {
    rnic: Arc<Rnic>,
    /// A GSI QP has none while it is being replaced.
    handle: Option<Handle>,
    /// The last state that the firmware has confirmed, or none after a command without a reply.
    device_state: Option<State>,
    number: u32,
    qp_type: QpType,
    port: Port,
    pub(super) attributes: Attributes,
}

impl Control {
    pub(super) fn new(
        rnic: &Arc<Rnic>,
        handle: Handle,
        number: u32,
        init: &QpInit<'_, Device>,
    ) -> Result<Self> {
        // Only a GSI QP has its port from the start.
        let port = rnic.port(if init.qp_type == QpType::Gsi {
            init.port
        } else {
            1
        })?;
        let attributes = Attributes::new(init.capacities, init.signal_all, port.port_num());
        Ok(Self {
            rnic: rnic.clone(),
            handle: Some(handle),
            device_state: Some(State::Reset),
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
    pub(super) fn modify(&mut self, change: &Change) -> Result<(), CommandError> {
        let port = self.rnic.port(change.port.unwrap_or(self.attributes.port));
        let port = port.map_err(CommandError::NotSent)?;
        if !(change.state == Some(State::Reset) && self.is_reset_already()) {
            self.send(change, &port)?;
        }
        self.attributes.apply(change);
        self.port = port;
        Ok(())
    }

    /// As [`Self::modify`], but the QP's consumer sees no change.
    pub(super) fn modify_in_firmware(&mut self, change: &Change) -> Result<(), CommandError> {
        self.send(change, &self.port.clone())
    }

    /// Makes the device let go of the QP's buffers. The consumer sees no change of state.
    pub(super) fn stop(&mut self) -> Result<(), CommandError> {
        if self.device_state == Some(State::Error) || self.is_reset_already() {
            return Ok(());
        }
        match self.modify_in_firmware(&Change::to(State::Error)) {
            // The device may have failed the QP by itself, and refuse a move from ERR to ERR.
            Err(CommandError::Refused(_)) => self.modify_in_firmware(&Change::to(State::Reset)),
            result => result,
        }
    }

    /// Resets a QP of the kernel that may be running, and waits until the device has let go of it.
    ///
    /// The consumer frees its buffers once the QP is destroyed. A destroy that gets no reply cannot
    /// be repeated, but this command can.
    pub(super) fn stop_before_destroy(&mut self) {
        let reset = Change::to(State::Reset);
        match self.device_state {
            Some(State::Reset | State::Init) => {}
            Some(State::Error) => {
                // It has stopped, but upstream resets an RC QP all the same. A failure is logged.
                if self.qp_type == QpType::Rc {
                    let _ = self.modify_in_firmware(&reset);
                }
            }
            _ => self.rnic.firmware.mdev.clone().wait_until_stopped(|| {
                let result = match self.modify_in_firmware(&reset) {
                    Err(CommandError::Refused(_)) => {
                        self.modify_in_firmware(&Change::to(State::Error))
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
        (self.handle, self.device_state) = (handle, Some(State::Reset));
    }

    /// Whether the QP has been reset, or has ended, without its consumer's asking.
    fn is_reset_already(&self) -> bool {
        self.rnic.firmware.mdev.has_stopped()
            || self.device_state == Some(State::Reset) && self.attributes.state != State::Reset
    }

    fn send(&mut self, change: &Change, port: &Port) -> Result<(), CommandError> {
        let handle = self.handle.ok_or(CommandError::NotSent(ENODEV))?;
        let result = self
            .rnic
            .firmware
            .mdev
            .send(&self.command(handle, change, port));
        match result {
            Ok(()) => self.device_state = change.state.or(self.device_state),
            Err(CommandError::Unanswered(_)) => self.device_state = None,
            Err(_) => {}
        }
        result
    }

    fn command(&self, handle: Handle, change: &Change, port: &Port) -> ModifyQp {
        let remote_qp = change.remote_qp.unwrap_or(0);
        let connection = change.route.map(|route| {
            let source_port = route.connection_port(self.number, remote_qp);
            Connection::new(&path(&route, source_port), port.mac_addr())
        });
        ModifyQp {
            adapter: self.rnic.adapter,
            qp: handle,
            mask: change.mask().into(),
            state: change.state.map_or(0, |state| state as u32),
            path_mtu: change.path_mtu.unwrap_or(0),
            receive_psn: change.receive_psn.unwrap_or(0),
            send_psn: change.send_psn.unwrap_or(0),
            remote_qp,
            inbound_reads: change.inbound_reads.map_or(0, u32::from),
            retries: change.retries.map_or(0, u32::from),
            rnr_retries: change.rnr_retries.map_or(0, u32::from),
            min_rnr_timer: change.min_rnr_timer.map_or(0, u32::from),
            rate_limit: change.rate_limit.unwrap_or(0),
            connection: connection.unwrap_or_default(),
            qkey: change.qkey.unwrap_or(0),
            access: change.access.unwrap_or(0),
            ack_timeout: change.ack_timeout.unwrap_or(0),
            outbound_reads: change.outbound_reads.unwrap_or(0),
            ..ModifyQp::default()
        }
    }
}
