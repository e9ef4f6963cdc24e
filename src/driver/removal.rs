// SPDX-License-Identifier: GPL-2.0

//! What the RNIC does while its function is being unbound. `src/mana/removal.rs` decides when.

use kernel::{prelude::*, sync::Arc};

use super::{device::Device, rnic::Rnic};
use crate::{
    kernel_ext::work::WorkHandle,
    mana::{DriverData, RemovalListener},
    rdma::Registration,
};

struct RnicRemoval {
    rnic: Arc<Rnic>,
    device_fatal: WorkHandle,
}

impl RemovalListener for RnicRemoval {
    fn device_stopped(&self) {
        self.rnic.qps.device_stopped();
    }

    fn check_progress(&self) {
        self.rnic.qps.check_progress();
    }

    fn destroy_objects(&self) {
        self.rnic.addresses.remove_all();
        self.rnic.fw.destroy_all();
    }

    fn withdraw(&self) {
        self.rnic.withdraw();
        self.device_fatal.schedule();
    }
}

impl DriverData for Registration<Device> {
    fn removal_listener(&self) -> Result<Option<Arc<dyn RemovalListener>>> {
        let Some(rnic) = self.provider().rnic.clone() else {
            return Ok(None);
        };
        let device_fatal = self.device_fatal();
        Ok(Some(Arc::new(
            RnicRemoval { rnic, device_fatal },
            GFP_KERNEL,
        )?))
    }

    fn revoke_mappings(&self) {
        Registration::revoke_mappings(self);
    }
}
