// SPDX-License-Identifier: GPL-2.0

//! The vport of a PD: the Ethernet port that its raw packet QPs take over from the netdev.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{eq::CompletionEqs, fw::Firmware};
use crate::{
    kernel_ext::refuse,
    mana::{Port, Vector, Vport},
};

/// A vport that is configured for a PD.
struct ConfiguredVport {
    eqs: Arc<CompletionEqs>,
    vport: Arc<Vport>,
    num_qps: usize,
    /// A second RSS QP would overwrite the steering of the first.
    has_rss_qp: bool,
}

/// The vport of a PD. Its first raw packet QP configures it, and its last QP releases it.
#[pin_data]
pub(super) struct PdVport {
    #[pin]
    configured: Mutex<Option<ConfiguredVport>>,
}

impl PdVport {
    pub(super) fn new() -> Result<Arc<Self>> {
        let vport = pin_init!(Self { configured <- new_mutex!(None, "PdVport::configured") });
        Arc::pin_init(vport, GFP_KERNEL)
    }

    /// Adds a QP that sends on `port`. Configures the vport if this is the first QP.
    pub(super) fn add_send_qp(
        self: &Arc<Self>,
        fw: &Arc<Firmware>,
        port: Port,
        pdn: u32,
        doorbell_page: u32,
    ) -> Result<VportRef> {
        let mut configured = self.configured.lock();
        if configured.is_none() {
            let vport = Vport::configure(port.clone(), pdn, doorbell_page)?;
            let eqs = CompletionEqs::new(fw, vport.num_queues(), Vector::Vport)?;
            *configured = Some(ConfiguredVport {
                eqs: Arc::new(eqs, GFP_KERNEL)?,
                vport: Arc::new(vport, GFP_KERNEL)?,
                num_qps: 0,
                has_rss_qp: false,
            });
        }
        self.add_qp(&mut configured, &port, false)
    }

    /// Adds the one QP that receives on `port`. A QP that sends must exist already.
    pub(super) fn add_rss_qp(self: &Arc<Self>, port: Port) -> Result<VportRef> {
        self.add_qp(&mut self.configured.lock(), &port, true)
    }

    fn add_qp(
        self: &Arc<Self>,
        configured: &mut Option<ConfiguredVport>,
        port: &Port,
        is_rss: bool,
    ) -> Result<VportRef> {
        let Some(configured) = configured else {
            return Err(refuse!(
                EINVAL,
                "an RSS QP needs a raw packet QP that sends in its PD"
            ));
        };
        let (wanted, present) = (port.port_num(), configured.vport.port().port_num());
        if wanted != present {
            return Err(refuse!(
                EINVAL,
                "the QP is for port {wanted}, and its PD has port {present}"
            ));
        }
        if is_rss && configured.has_rss_qp {
            return Err(refuse!(EBUSY, "port {present} has an RSS QP already"));
        }
        configured.num_qps = configured.num_qps.saturating_add(1);
        configured.has_rss_qp |= is_rss;
        Ok(VportRef {
            eqs: configured.eqs.clone(),
            vport: configured.vport.clone(),
            _count: QpCountGuard {
                pd_vport: self.clone(),
                is_rss,
            },
        })
    }
}

/// A QP's reference to the vport of its PD.
pub(super) struct VportRef {
    pub(super) eqs: Arc<CompletionEqs>,
    pub(super) vport: Arc<Vport>,
    /// This is dropped last, so that the last QP's guard holds the only remaining references.
    _count: QpCountGuard,
}

/// Counts one QP in `num_qps` until it is dropped.
struct QpCountGuard {
    pd_vport: Arc<PdVport>,
    is_rss: bool,
}

impl Drop for QpCountGuard {
    fn drop(&mut self) {
        // The port is released under the lock, so that the PD's next QP does not find it busy.
        self.pd_vport.configured.lock().take_if(|configured| {
            configured.has_rss_qp &= !self.is_rss;
            configured.num_qps = configured.num_qps.saturating_sub(1);
            configured.num_qps == 0
        });
    }
}
