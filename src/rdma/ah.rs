// SPDX-License-Identifier: GPL-2.0

//! Address handles of kernel clients.

use core::{mem::ManuallyDrop, ptr};

use kernel::prelude::*;

use super::{
    device::provider,
    gid::Gid,
    object::{verb, AhObject},
    Provider,
};
use crate::{bindings, kernel_ext::refuse};

/// An address handle. It can be created and dropped in any context, so neither may sleep.
pub(crate) trait Ah<P>: Sized + Send + Sync {
    fn create_ah(provider: &P, attr: &AhAttr) -> Result<Self>;
}

/// A `struct rdma_ah_attr` of type RoCE, with its GRH. Addresses are in network order.
#[derive(Clone, Copy)]
pub(crate) struct AhAttr {
    /// The entry at `sgid_index` in the port's GID table.
    pub(crate) sgid: Gid,
    sgid_index: u8,
    port_num: u32,
    sl: u8,
    pub(crate) dgid: [u8; 16],
    pub(crate) dmac: [u8; 6],
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
}

impl AhAttr {
    /// # Safety
    ///
    /// `attr` must be valid, and the core must have filled in its `sgid_attr`.
    pub(super) unsafe fn from_raw(attr: *const bindings::rdma_ah_attr) -> Result<Self> {
        // SAFETY: `attr` is valid. The GRH is read only after `ah_flags` shows that it is set, and
        // the `roce` member of the union only after `type` does.
        unsafe {
            if (*attr).type_ != bindings::RDMA_AH_ATTR_TYPE_ROCE
                || u32::from((*attr).ah_flags) & bindings::IB_AH_GRH == 0
            {
                return Err(refuse!(
                    EINVAL,
                    "the address is not of type RoCE, or has no GRH"
                ));
            }
            let roce = &(*attr).__bindgen_anon_1.roce;
            Ok(Self {
                sgid: Gid::from_raw((*attr).grh.sgid_attr)?,
                sgid_index: (*attr).grh.sgid_index,
                port_num: (*attr).port_num,
                sl: (*attr).sl,
                dgid: *(*attr).grh.dgid.raw,
                dmac: roce.dmac,
                flow_label: (*attr).grh.flow_label,
                hop_limit: (*attr).grh.hop_limit,
                traffic_class: (*attr).grh.traffic_class,
            })
        }
    }

    /// Fills in a zeroed `attr` for `query_qp`, which leaves `sgid_attr` null.
    pub(super) fn write_to(&self, attr: &mut bindings::rdma_ah_attr) {
        attr.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
        attr.ah_flags = bindings::IB_AH_GRH as u8;
        attr.port_num = self.port_num;
        attr.sl = self.sl;
        attr.grh.sgid_index = self.sgid_index;
        attr.grh.dgid.raw = ManuallyDrop::new(self.dgid);
        attr.grh.flow_label = self.flow_label;
        attr.grh.hop_limit = self.hop_limit;
        attr.grh.traffic_class = self.traffic_class;
        attr.__bindgen_anon_1.roce = ManuallyDrop::new(bindings::roce_ah_attr { dmac: self.dmac });
    }

    /// The UDP source port for UD sends.
    pub(crate) fn flow_label_to_udp_sport(&self) -> u16 {
        // SAFETY: The function has no preconditions.
        unsafe { bindings::rs_rdma_flow_label_to_udp_sport(self.flow_label) }
    }

    /// The UDP source port for the connection between a local and a remote QP.
    pub(crate) fn get_udp_sport(&self, lqpn: u32, rqpn: u32) -> u16 {
        // SAFETY: The function has no preconditions.
        unsafe { bindings::rs_rdma_get_udp_sport(self.flow_label, lqpn, rqpn) }
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn create_ah<P: Provider>(
    ah: *mut bindings::ib_ah,
    init_attr: *mut bindings::rdma_ah_init_attr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    verb("create_ah", || {
        // SAFETY: The core passes valid attributes, in which it has resolved the source GID.
        let attr = unsafe { AhAttr::from_raw((*init_attr).ah_attr) }?;
        // SAFETY: The core has set the device of the new AH.
        let data = P::Ah::create_ah(unsafe { provider((*ah).device) }, &attr)?;
        // SAFETY: The core has allocated `size_ib_ah` bytes, and the AH is not live yet.
        unsafe { AhObject::<P>::init(ah, data) };
        Ok(())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn destroy_ah<P: Provider>(
    ah: *mut bindings::ib_ah,
    _flags: u32,
) -> c_int {
    // SAFETY: The core passes a live AH that is no longer used, and frees it next.
    unsafe { AhObject::<P>::destroy(ah, ptr::null_mut()) }
}
