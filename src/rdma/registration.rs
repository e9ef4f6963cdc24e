// SPDX-License-Identifier: GPL-2.0

//! Registration of a device with the RDMA core, and the table of its operations.

use kernel::{device::Device, error::to_result, prelude::*};

use super::{
    ah, cq,
    device::{embedded_device, provider, OwnedDevice},
    gid,
    hw_stats::{self, StatsScope},
    mr,
    object::{
        AhObject, CqObject, MrObject, MwObject, PdObject, QpObject, UcontextObject, WqObject,
    },
    pd,
    port_monitor::{self, PortMonitor},
    qp, query, ucontext, wq, Provider,
};
use crate::{bindings, kernel_ext::work::WorkHandle};

/// The parts of `struct ib_device` that a driver sets before it registers the device.
pub(crate) struct DeviceInfo {
    /// The name must end in `%d`, which the core replaces with a number.
    pub(crate) name: &'static CStr,
    /// In network order.
    pub(crate) node_guid: [u8; 8],
    pub(crate) phys_port_cnt: u32,
    pub(crate) num_comp_vectors: u16,
    /// Whether to offer `alloc_dm`, `dealloc_dm` and `reg_dm_mr`.
    pub(crate) has_dm: bool,
}

/// A registered device. Dropping it unregisters the device, which waits for all of its clients.
///
/// # Invariants
///
/// `device` is registered, with the operations from [`device_ops::<P>`].
pub(crate) struct Registration<P: Provider> {
    /// The monitor uses the device, so it must be dropped first.
    monitor: Pin<KBox<PortMonitor<P>>>,
    device: OwnedDevice<P>,
}

// SAFETY: A device can be unregistered and freed from any thread, and `P` is `Send`.
unsafe impl<P: Provider> Send for Registration<P> {}

impl<P: Provider> Registration<P> {
    /// Registers `provider` as a child of `parent`, which is also its DMA device.
    pub(crate) fn new(parent: &Device, info: DeviceInfo, provider: P) -> Result<Self> {
        // The core uses the name as a format string, with one integer argument.
        let prefix = info.name.to_bytes().strip_suffix(b"%d").ok_or(EINVAL)?;
        if prefix.contains(&b'%') {
            return Err(EINVAL);
        }
        if info.phys_port_cnt == 0 || info.num_comp_vectors == 0 {
            dev_err!(
                parent,
                "mana_ib: the device has no port, or no completion vector\n"
            );
            return Err(EINVAL);
        }

        let ops = device_ops(&provider, &info)?;
        let device = OwnedDevice::new(provider)?;
        let raw = device.as_raw();
        // CAST: `Device` is a transparent wrapper of `struct device`.
        let parent: *mut bindings::device = core::ptr::from_ref(parent).cast_mut().cast();

        // SAFETY: Nothing else can access the device yet. It is the first field of an
        // `rs_ib_device`, as the C trampolines expect. The core copies `ops`.
        unsafe {
            bindings::ib_set_device_ops(raw, &*ops);
            bindings::rs_ib_set_enum_ops(raw);
            (*raw.cast::<bindings::rs_ib_device>()).req_notify_cq = Some(cq::req_notify_cq::<P>);
            (*raw.cast::<bindings::rs_ib_device>()).alloc_mr = Some(mr::alloc_mr::<P>);
            // Every RoCE device is a channel adapter.
            (*raw).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = u64::from_ne_bytes(info.node_guid);
            (*raw).phys_port_cnt = info.phys_port_cnt;
            (*raw).num_comp_vectors = info.num_comp_vectors.into();
            (*embedded_device(raw)).parent = parent;
        }

        // SAFETY: The monitor is dropped before `device`, both on failure here and as a field.
        let monitor = unsafe { PortMonitor::new(raw) }?;

        // SAFETY: The device is set up, and the format string was checked above. `parent` is valid,
        // and the core holds a reference to it while the device is registered.
        to_result(unsafe { bindings::ib_register_device(raw, info.name.as_char_ptr(), parent) })?;
        monitor.update();

        // INVARIANT: The device was registered above.
        Ok(Self { monitor, device })
    }

    pub(crate) fn provider(&self) -> &P {
        // SAFETY: The result borrows `self`, which owns the device.
        unsafe { provider(self.device.as_raw()) }
    }

    /// Unmaps device memory from all processes, and refuses to map it again.
    pub(crate) fn revoke_mappings(&self) {
        // SAFETY: By the type invariant, the device is registered.
        unsafe { self.device.revoke_mappings() };
    }

    /// A work item that asks the provider for its netdevs again, and then sends
    /// `IB_EVENT_DEVICE_FATAL`. It also works while unregistering waits for a client.
    pub(crate) fn device_fatal(&self) -> WorkHandle {
        self.monitor.device_fatal.handle()
    }

    /// The `struct device` of the RDMA device, for log messages.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: The result borrows `self`, which holds a reference to the device.
        unsafe { Device::from_raw(embedded_device(self.device.as_raw())) }
    }
}

impl<P: Provider> Drop for Registration<P> {
    fn drop(&mut self) {
        // The core would destroy the queues of a process first, and unmap its doorbells only later.
        self.revoke_mappings();
        // SAFETY: By the type invariant, the device is registered.
        unsafe { bindings::ib_unregister_device(self.device.as_raw()) };
    }
}

/// Builds the `ib_device_ops`, which is too large for the stack.
///
/// `req_notify_cq`, `alloc_mr` and `get_link_layer` go through C: see `struct rs_ib_device`.
fn device_ops<P: Provider>(
    provider: &P,
    info: &DeviceInfo,
) -> Result<KBox<bindings::ib_device_ops>> {
    let mut ops = KBox::<bindings::ib_device_ops>::zeroed(GFP_KERNEL)?;
    ops.owner = kernel::module::this_module::<crate::LocalModule>().as_ptr();
    ops.driver_id = P::DRIVER_ID;
    ops.uverbs_abi_ver = P::UVERBS_ABI_VER;
    ops.set_uverbs_robust_udata(1);

    ops.query_device = Some(query::query_device::<P>);
    ops.query_port = Some(query::query_port::<P>);
    ops.query_pkey = Some(query::query_pkey::<P>);
    ops.get_port_immutable = Some(query::get_port_immutable::<P>);
    ops.report_port_event = Some(port_monitor::report_port_event);
    ops.add_gid = Some(gid::add_gid::<P>);
    ops.del_gid = Some(gid::del_gid::<P>);

    ops.size_ib_ucontext = UcontextObject::<P>::SIZE;
    ops.alloc_ucontext = Some(ucontext::alloc_ucontext::<P>);
    ops.dealloc_ucontext = Some(ucontext::dealloc_ucontext::<P>);
    ops.disassociate_ucontext = Some(ucontext::disassociate_ucontext);
    ops.mmap = Some(ucontext::mmap::<P>);

    ops.size_ib_pd = PdObject::<P>::SIZE;
    ops.alloc_pd = Some(pd::alloc_pd::<P>);
    ops.dealloc_pd = Some(pd::dealloc_pd::<P>);

    ops.size_ib_ah = AhObject::<P>::SIZE;
    ops.create_ah = Some(ah::create_ah::<P>);
    ops.destroy_ah = Some(ah::destroy_ah::<P>);

    ops.size_ib_cq = CqObject::<P>::SIZE;
    ops.create_cq = Some(cq::create_cq::<P>);
    ops.pre_destroy_cq = Some(cq::pre_destroy_cq::<P>);
    ops.destroy_cq = Some(CqObject::<P>::destroy);
    ops.poll_cq = Some(cq::poll_cq::<P>);
    ops.fill_res_cq_entry = Some(cq::fill_res_cq_entry::<P>);

    ops.size_ib_qp = QpObject::<P>::SIZE;
    ops.create_qp = Some(qp::create_qp::<P>);
    ops.modify_qp = Some(qp::modify_qp::<P>);
    ops.query_qp = Some(qp::query_qp::<P>);
    ops.destroy_qp = Some(QpObject::<P>::destroy);
    ops.post_send = Some(qp::post_send::<P>);
    ops.post_recv = Some(qp::post_recv::<P>);
    ops.fill_res_qp_entry = Some(qp::fill_res_qp_entry::<P>);

    ops.create_wq = Some(wq::create_wq::<P>);
    ops.modify_wq = Some(wq::modify_wq::<P>);
    ops.destroy_wq = Some(WqObject::<P>::free);
    ops.size_ib_rwq_ind_table = size_of::<bindings::ib_rwq_ind_table>();
    ops.create_rwq_ind_table = Some(wq::create_rwq_ind_table);
    ops.destroy_rwq_ind_table = Some(wq::destroy_rwq_ind_table);

    ops.get_dma_mr = Some(mr::get_dma_mr::<P>);
    ops.reg_user_mr = Some(mr::reg_user_mr::<P>);
    ops.reg_user_mr_dmabuf = Some(mr::reg_user_mr_dmabuf::<P>);
    ops.map_mr_sg = Some(mr::map_mr_sg::<P>);
    ops.dereg_mr = Some(MrObject::<P>::free);
    ops.size_ib_mw = MwObject::<P>::SIZE;
    ops.alloc_mw = Some(mr::alloc_mw::<P>);
    ops.dealloc_mw = Some(mr::dealloc_mw::<P>);
    if info.has_dm {
        ops.alloc_dm = Some(mr::alloc_dm::<P>);
        ops.dealloc_dm = Some(mr::dealloc_dm::<P>);
        ops.reg_dm_mr = Some(mr::reg_dm_mr::<P>);
    }

    if !provider.hw_stats_descs(StatsScope::Device).is_empty() {
        ops.alloc_hw_device_stats = Some(hw_stats::alloc_hw_device_stats::<P>);
        ops.get_hw_stats = Some(hw_stats::get_hw_stats::<P>);
    }
    if !provider.hw_stats_descs(StatsScope::Port).is_empty() {
        ops.alloc_hw_port_stats = Some(hw_stats::alloc_hw_port_stats::<P>);
        ops.get_hw_stats = Some(hw_stats::get_hw_stats::<P>);
    }
    Ok(ops)
}
