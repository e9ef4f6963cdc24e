// SPDX-License-Identifier: GPL-2.0

//! Address handles of kernel clients.

use core::mem::ManuallyDrop;

use kernel::{error::from_result, prelude::*};

use super::{device::provider, gid::Gid, object::Object, Provider};
use crate::bindings;

/// An address handle. It is created and dropped in any context, so neither may sleep.
pub(crate) trait Ah<P>: Sized + Send + Sync {
    /// Creates a handle for datagrams along `route`.
    fn create(provider: &P, route: &Route) -> Result<Self>;
}

/// The way to a peer. Addresses are in network order.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    /// The local address.
    pub(crate) source: Gid,
    /// The index of `source` in the port's GID table.
    sgid_index: u8,
    port_num: u32,
    sl: u8,
    /// The peer's GID.
    pub(crate) destination: [u8; 16],
    /// The next hop.
    pub(crate) destination_mac: [u8; 6],
    /// The IPv6 flow label.
    pub(crate) flow_label: u32,
    /// The hop limit or time to live.
    pub(crate) hop_limit: u8,
    /// The traffic class or type of service.
    pub(crate) traffic_class: u8,
}

impl Route {
    /// # Safety
    ///
    /// `attr` must be valid, with its source GID filled in by the core.
    pub(super) unsafe fn from_raw(attr: *const bindings::rdma_ah_attr) -> Result<Self> {
        // SAFETY: `attr` is valid. The route and the RoCE member of the union are read only once
        // the flags and the type have said that they are set.
        unsafe {
            if (*attr).type_ != bindings::RDMA_AH_ATTR_TYPE_ROCE
                || u32::from((*attr).ah_flags) & bindings::IB_AH_GRH == 0
            {
                return Err(EINVAL);
            }
            Ok(Self {
                source: Gid::from_raw((*attr).grh.sgid_attr)?,
                sgid_index: (*attr).grh.sgid_index,
                port_num: (*attr).port_num,
                sl: (*attr).sl,
                destination: *(*attr).grh.dgid.raw,
                destination_mac: (*attr).__bindgen_anon_1.roce.dmac,
                flow_label: (*attr).grh.flow_label,
                hop_limit: (*attr).grh.hop_limit,
                traffic_class: (*attr).grh.traffic_class,
            })
        }
    }

    /// Fills in a zeroed `attr`, for a query. That takes no reference to the source GID.
    pub(super) fn store(&self, attr: &mut bindings::rdma_ah_attr) {
        attr.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
        attr.ah_flags = bindings::IB_AH_GRH as u8;
        attr.port_num = self.port_num;
        attr.sl = self.sl;
        attr.grh.sgid_index = self.sgid_index;
        attr.grh.dgid.raw = ManuallyDrop::new(self.destination);
        attr.grh.flow_label = self.flow_label;
        attr.grh.hop_limit = self.hop_limit;
        attr.grh.traffic_class = self.traffic_class;
        attr.__bindgen_anon_1.roce = ManuallyDrop::new(bindings::roce_ah_attr {
            dmac: self.destination_mac,
        });
    }

    /// The UDP source port for datagrams.
    pub(crate) fn datagram_port(&self) -> u16 {
        // SAFETY: The function only computes.
        unsafe { bindings::rs_rdma_flow_label_to_udp_sport(self.flow_label) }
    }

    /// The UDP source port for a connection between two QPs.
    pub(crate) fn connection_port(&self, local_qp: u32, remote_qp: u32) -> u16 {
        // SAFETY: The function only computes.
        unsafe { bindings::rs_rdma_get_udp_sport(self.flow_label, local_qp, remote_qp) }
    }
}

pub(super) type AhObject<P> = Object<bindings::ib_ah, <P as Provider>::Ah>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = AhObject::<P>::SIZE;
    ops.create_ah = Some(create_ah::<P>);
    ops.destroy_ah = Some(destroy_ah::<P>);
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn create_ah<P: Provider>(
    ah: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a new object with its device set, and resolved attributes.
        let (provider, route) = unsafe {
            (
                provider::<P>((*ah).device),
                Route::from_raw((*init).ah_attr)?,
            )
        };
        let data = P::Ah::create(provider, &route)?;
        // SAFETY: The core allocated the object with the size that `install` gave.
        unsafe { AhObject::<P>::init(ah, data) };
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn destroy_ah<P: Provider>(ah: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: The core passes a live object that it is about to free.
    unsafe { AhObject::<P>::destroy(ah, core::ptr::null_mut()) }
}
