// SPDX-License-Identifier: GPL-2.0

//! The state and the attributes of an RNIC's QP, and the firmware command for `modify_qp`.
//!
//! A new attribute goes in three places: the list in `src/rdma/qp_attr.rs`, [`SetQpState`], and
//! [`RnicQp::set_qp_state_command`].

use gdma::hw::cmd::{
    qp::{QpPath, SetQpState},
    Handle,
};
use kernel::{prelude::*, sync::Arc};

use crate::{
    driver::{av::path, device::Device, fw::FwObject, limits::log_exceeded_limits, rnic::Rnic},
    kernel_ext::log::debug,
    mana::{CommandError, Port},
    rdma::{
        qp::QpInitAttr,
        qp_attr::{QpAttr, QpAttrChange, QpState, QpType},
    },
    trace,
};

/// A QP in the firmware.
pub(super) struct FwQp {
    pub(super) handle: Handle,
    pub(super) _fw_object: FwObject,
}

/// A QP of the RNIC, whether it belongs to the kernel or to a process.
pub(super) struct RnicQp {
    /// `None` while a GSI QP is being replaced, and during teardown.
    fw_qp: Option<FwQp>,
    /// The last state that the firmware has confirmed, or `None` after a command without a reply.
    /// A new QP counts as RESET, even the GSI QP of a port, which starts in INIT.
    fw_state: Option<QpState>,
    /// What the consumer has set, and ERR once a kernel QP has failed. The firmware has no query.
    pub(super) attr: QpAttr,
    pub(super) qp_num: u32,
    pub(super) qp_type: QpType,
    pub(super) port: Port,
    pub(super) rnic: Arc<Rnic>,
}

impl RnicQp {
    pub(super) fn new(
        rnic: &Arc<Rnic>,
        fw_qp: FwQp,
        qp_num: u32,
        init: &QpInitAttr<'_, Device>,
    ) -> Result<Self> {
        // Only a GSI QP has its port from the start. The others get theirs with the move to INIT.
        let is_gsi = init.qp_type == QpType::Gsi;
        let port = rnic.port(if is_gsi { init.port_num } else { 1 })?;
        Ok(Self {
            fw_qp: Some(fw_qp),
            fw_state: Some(QpState::Reset),
            attr: QpAttr::new(init.cap, init.sq_sig_all, port.port_num()),
            qp_num,
            qp_type: init.qp_type,
            port,
            rnic: rnic.clone(),
        })
    }

    /// Sends `change` to the firmware, which checks the transition, and then records it.
    ///
    /// If the QP [has already stopped](Self::is_already_stopped), a move to RESET sends no command.
    pub(super) fn modify(&mut self, change: &QpAttrChange) -> Result<(), CommandError> {
        let port_num = change.port_num.unwrap_or(self.attr.port_num);
        let port = self.rnic.port(port_num).map_err(CommandError::NotSent)?;
        if !(change.qp_state == Some(QpState::Reset) && self.is_already_stopped()) {
            self.send(change, &port)?;
        }
        self.attr.apply(change);
        self.port = port;
        Ok(())
    }

    /// Sends `change` to the firmware, but `query_qp` does not show it.
    pub(super) fn modify_without_recording(
        &mut self,
        change: &QpAttrChange,
    ) -> Result<(), CommandError> {
        self.send(change, &self.port.clone())
    }

    /// Makes the device stop using the QP's buffers. `query_qp` shows no change of state.
    pub(super) fn stop(&mut self) -> Result<(), CommandError> {
        if self.fw_state == Some(QpState::Err) || self.is_already_stopped() {
            return Ok(());
        }
        // If the device has already put the QP in ERR, the firmware may refuse ERR. Then try RESET.
        self.move_to_either(QpState::Err, QpState::Reset)
    }

    /// Destroys a kernel QP in the firmware, after waiting until the device has stopped it.
    ///
    /// The consumer frees its buffers once `destroy_qp` returns. A destroy command that gets no
    /// reply cannot safely be repeated, but a move to RESET can. So a running QP is reset first.
    pub(super) fn stop_and_destroy(&mut self) {
        match self.fw_state {
            // The QP has stopped, but upstream's driver resets it all the same. Failure is logged.
            Some(QpState::Err) if self.qp_type == QpType::Rc => {
                let _ = self.modify_without_recording(&QpAttrChange::to(QpState::Reset));
            }
            Some(QpState::Reset | QpState::Init | QpState::Err) => {}
            _ => self.rnic.fw.mdev.clone().wait_until_stopped(|| {
                let result = self.move_to_either(QpState::Reset, QpState::Err);
                // If the firmware refuses both moves, only the destroy is left to try.
                matches!(result, Ok(()) | Err(CommandError::Refused(_)))
            }),
        }
        self.replace_fw_qp(None);
    }

    /// Destroys the present QP in the firmware, and uses `new`, which has just been created.
    pub(super) fn replace_fw_qp(&mut self, new: Option<FwQp>) {
        (self.fw_qp, self.fw_state) = (new, Some(QpState::Reset));
    }

    /// Moves the QP to `first` or, if the firmware refuses that, to `second`.
    fn move_to_either(&mut self, first: QpState, second: QpState) -> Result<(), CommandError> {
        match self.modify_without_recording(&QpAttrChange::to(first)) {
            Err(CommandError::Refused(_)) => {
                self.modify_without_recording(&QpAttrChange::to(second))
            }
            result => result,
        }
    }

    /// True if the whole device has stopped, or if the firmware's QP is in RESET while the consumer
    /// still sees another state.
    fn is_already_stopped(&self) -> bool {
        self.rnic.fw.mdev.counts_as_stopped()
            || self.fw_state == Some(QpState::Reset) && self.attr.qp_state != QpState::Reset
    }

    fn send(&mut self, change: &QpAttrChange, port: &Port) -> Result<(), CommandError> {
        let fw_qp = self.fw_qp.as_ref().ok_or(CommandError::NotSent(ENODEV))?;
        let command = self.set_qp_state_command(fw_qp.handle, change, port);
        let result = self.rnic.fw.mdev.send(&command);
        if trace::is_on() || result.is_err() {
            self.report(change, result.map_err(Error::from));
        }
        match result {
            Ok(()) => self.fw_state = change.qp_state.or(self.fw_state),
            Err(CommandError::Unanswered(_)) => self.fw_state = None,
            Err(_) => {}
        }
        result
    }

    /// Traces `change`, and logs it if the firmware has not accepted it.
    #[cold]
    fn report(&self, change: &QpAttrChange, result: Result) {
        let (rnic, qp_num, mask) = (&self.rnic, self.qp_num, change.attr_mask());
        let old = self.fw_state.unwrap_or(self.attr.qp_state);
        let new = change.qp_state.unwrap_or(old);
        trace::qp_state(
            rnic.fw.mdev.log.device(),
            qp_num,
            [old as u32, new as u32],
            mask,
            result,
        );
        if result.is_err() {
            debug(fmt!(
                "QP {qp_num} did not go from {old:?} to {new:?} with attr_mask {mask:#x}"
            ));
            let [outbound, inbound] = [change.max_rd_atomic, change.max_dest_rd_atomic]
                .map(|count| count.map_or(0, u32::from));
            log_exceeded_limits(&[
                (
                    "max_rd_atomic",
                    outbound,
                    "max_qp_init_rd_atom",
                    rnic.max_qp_init_rd_atom,
                ),
                (
                    "max_dest_rd_atomic",
                    inbound,
                    "max_qp_rd_atom",
                    rnic.max_qp_rd_atom,
                ),
            ]);
        }
    }

    fn set_qp_state_command(
        &self,
        qp_handle: Handle,
        change: &QpAttrChange,
        port: &Port,
    ) -> SetQpState {
        let dest_qpn = change.dest_qp_num.unwrap_or(0);
        let ah_attr = change.ah_attr.map(|ah_attr| {
            let udp_src_port = ah_attr.get_udp_sport(self.qp_num, dest_qpn);
            QpPath::new(&path(&ah_attr, udp_src_port), port.mac_addr())
        });
        SetQpState {
            adapter: self.rnic.adapter,
            qp_handle,
            attr_mask: change.attr_mask().into(),
            qp_state: change.qp_state.map_or(0, |state| state as u32),
            path_mtu: change.path_mtu.unwrap_or(0),
            rq_psn: change.rq_psn.unwrap_or(0),
            sq_psn: change.sq_psn.unwrap_or(0),
            dest_qpn,
            max_dest_rd_atomic: change.max_dest_rd_atomic.map_or(0, u32::from),
            retry_cnt: change.retry_cnt.map_or(0, u32::from),
            rnr_retry: change.rnr_retry.map_or(0, u32::from),
            min_rnr_timer: change.min_rnr_timer.map_or(0, u32::from),
            rate_limit: change.rate_limit.unwrap_or(0),
            ah_attr: ah_attr.unwrap_or_default(),
            qkey: change.qkey.unwrap_or(0),
            qp_access_flags: change.qp_access_flags.unwrap_or(0) as u32,
            local_ack_timeout: change.timeout.unwrap_or(0),
            max_rd_atomic: change.max_rd_atomic.unwrap_or(0),
            reserved1: 0,
            reserved2: [0; 6],
        }
    }
}
