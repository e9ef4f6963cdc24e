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
    handle: Handle,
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
        let attributes = Attributes::new(init.capacities, init.signal_all, port.number());
        Ok(Self {
            rnic: rnic.clone(),
            handle,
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

    /// Checks `change`, and has the firmware make it.
    pub(super) fn modify(&mut self, change: &Change) -> Result {
        let current = change.assumed_state.unwrap_or(self.attributes.state);
        if !change.is_allowed(self.qp_type, current)
            || change.pkey_index.is_some_and(|index| index != 0)
        {
            return Err(EINVAL);
        }
        let port = self
            .rnic
            .port(change.port.unwrap_or(self.attributes.port))?;

        match self.rnic.firmware.gdma.send(&self.command(change, &port)) {
            // A silent device is about to be reset. Its clients must be able to drain their QPs.
            Err(CommandError::Unanswered(_) | CommandError::NotSent(_))
                if matches!(change.state, Some(State::Error | State::Reset)) => {}
            result => result?,
        }
        self.attributes.apply(change);
        self.port = port;
        Ok(())
    }

    fn command(&self, change: &Change, port: &Port) -> ModifyQp {
        let remote_qp = change.remote_qp.unwrap_or(0);
        let connection = change.route.map(|route| {
            let source_port = route.connection_port(self.number, remote_qp);
            Connection::new(&path(&route, source_port), port.mac())
        });
        ModifyQp {
            adapter: self.rnic.adapter,
            qp: self.handle,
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
