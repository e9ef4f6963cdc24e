// SPDX-License-Identifier: GPL-2.0

//! RC and UC QPs of processes. Their traffic bypasses the driver.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gdma::{
    command::{
        qp::{CreateRcQp, CreateUcQp, Parents, Shape},
        Handle,
    },
    wire::QueueId,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{
    control::{parents, shape, Control},
    table::{Listing, QpListener},
};
use crate::{
    driver::{
        abi::{QueueIdsResponse, RcExtension, RcQpRequest, Request, UcQpRequest},
        device::Device,
        firmware::Object,
        memory::{create_on, Region},
        queue::{queue_id, Queue},
    },
    rdma::{
        qp::{QpEventHandler, QpInitAttr},
        qp_attr::{QpAttr, QpAttrChange, QpState, QpType},
        udata::Udata,
    },
};

#[expect(dead_code, reason = "each is held only to be destroyed")]
enum Hardware {
    Rc(Object<4>),
    RcWithMmq(Object<5>),
    Uc(Object<3>),
}

/// A new QP in the firmware.
struct Created {
    hardware: Hardware,
    handle: Handle,
    number: QueueId,
    response: QueueIdsResponse,
}

impl Created {
    #[inline(never)]
    fn rc(
        device: &Device,
        udata: &Udata<'_, Device>,
        parents: Parents,
        shape: Shape,
    ) -> Result<Self> {
        let RcQpRequest {
            queues: listed,
            extension,
        } = RcQpRequest::read(udata)?;
        if extension != RcExtension::default() && !RcExtension::is_offered(device.features()) {
            return Err(EOPNOTSUPP);
        }
        let mut queues = queues(device, udata, &listed.addresses, &listed.sizes);
        let (mut send, mut responses, mut reads, mut receive) =
            (queues()?, queues()?, queues()?, queues()?);
        let regions = [
            send.handle()?,
            responses.handle()?,
            reads.handle()?,
            receive.handle()?,
        ];
        let mmq = extension
            .mmq()
            .map(|(address, size)| Queue::in_process(device, udata, address, size));
        let mut mmq = mmq.transpose()?.map(|queue| queue.region);
        let mmq_region = mmq.as_ref().map(Region::handle).transpose()?;
        let mut command = CreateRcQp::new(parents, regions, mmq_region, shape);
        if extension.wants_fixed_size() {
            command = command.with_fixed_size(device.features()).ok_or(EINVAL)?;
        }
        let (created, hardware) = if let Some(mmq) = &mut mmq {
            let regions = [&mut send, &mut responses, mmq, &mut reads, &mut receive];
            let (created, object) = create_on(&device.firmware, &command, regions)?;
            (created, Hardware::RcWithMmq(object))
        } else {
            let regions = [&mut send, &mut responses, &mut reads, &mut receive];
            let (created, object) = create_on(&device.firmware, &command, regions)?;
            (created, Hardware::Rc(object))
        };

        let [send, responses, mmq_id, reads, receive] = created.ids;
        let response = [
            send,
            responses,
            reads,
            receive,
            mmq.map_or(0, |_| mmq_id),
            0,
        ];
        Self::new(hardware, created.handle, receive, response)
    }

    #[inline(never)]
    fn uc(
        device: &Device,
        udata: &Udata<'_, Device>,
        parents: Parents,
        shape: Shape,
    ) -> Result<Self> {
        let request = UcQpRequest::read(udata)?;
        let mut queues = queues(device, udata, &request.addresses, &request.sizes);
        let (mut send, mut receive, mut binds) = (queues()?, queues()?, queues()?);
        let regions = [send.handle()?, receive.handle()?, binds.handle()?];
        let (created, object) = create_on(
            &device.firmware,
            &CreateUcQp::new(parents, regions, shape),
            [&mut send, &mut receive, &mut binds],
        )?;

        let [send, receive, binds] = created.ids;
        let response = [send, receive, binds, 0, 0, 0];
        Self::new(Hardware::Uc(object), created.handle, receive, response)
    }

    fn new(hardware: Hardware, handle: Handle, number: u32, ids: QueueIdsResponse) -> Result<Self> {
        ids.into_iter().try_for_each(|id| queue_id(id).map(drop))?;
        Ok(Self {
            hardware,
            handle,
            number: queue_id(number)?,
            response: ids,
        })
    }
}

/// Makes the next of the queues that a request lists, each time that it is called.
fn queues<'a>(
    device: &'a Device,
    udata: &'a Udata<'a, Device>,
    addresses: &'a [u64],
    sizes: &'a [u32],
) -> impl FnMut() -> Result<Region> + 'a {
    let mut listed = addresses.iter().zip(sizes);
    move || {
        let (&address, &size) = listed.next().ok_or(EINVAL)?;
        Ok(Queue::in_process(device, udata, address, size)?.region)
    }
}

/// Notes a fatal event, and passes it on. The process sees to the rest itself.
struct FatalEvents {
    /// The device has moved the QP to ERR.
    failed: AtomicBool,
    handler: QpEventHandler,
}

impl QpListener for FatalEvents {
    fn failed(&self) {
        self.failed.store(true, Relaxed);
        self.handler.qp_fatal();
    }

    fn device_stopped(&self) {
        self.failed.store(true, Relaxed);
    }
}

/// An RC or UC QP.
pub(super) struct ConnectedQp {
    _listing: Listing,
    _hardware: Hardware,
    control: Pin<KBox<Mutex<Control>>>,
    events: Arc<FatalEvents>,
}

impl ConnectedQp {
    #[inline(never)]
    pub(super) fn create(
        device: &Device,
        init: QpInitAttr<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<(Self, u32)> {
        let rnic = device.rnic()?;
        let parents = parents(rnic, &init)?;
        let shape = shape(udata.ucontext()?.doorbell, &init.cap);
        let created = match init.qp_type {
            QpType::Rc => Created::rc(device, &udata, parents, shape)?,
            _ => Created::uc(device, &udata, parents, shape)?,
        };

        let control = Control::new(rnic, created.handle, created.number.get(), &init)?;
        let control = KBox::pin_init(new_mutex!(control, "ConnectedQp::control"), GFP_KERNEL)?;
        let events = FatalEvents {
            failed: AtomicBool::new(false),
            handler: init.event_handler,
        };
        let events = Arc::new(events, GFP_KERNEL)?;
        // An event must not be queued for a QP whose creation then fails, so listing comes last.
        udata.respond(&created.response)?;
        let qp = Self {
            _listing: rnic.qps.add(created.number, events.clone())?,
            _hardware: created.hardware,
            control,
            events,
        };
        Ok((qp, created.number.get()))
    }

    pub(super) fn modify(&self, change: &QpAttrChange) -> Result {
        let mut control = self.control.lock();
        control.modify(change)?;
        if change.qp_state == Some(QpState::Reset) {
            self.events.failed.store(false, Relaxed);
        }
        Ok(())
    }

    pub(super) fn query(&self) -> QpAttr {
        let mut attributes = self.control.lock().attributes;
        if self.events.failed.load(Relaxed) && attributes.qp_state != QpState::Reset {
            attributes.qp_state = QpState::Err;
        }
        attributes
    }
}
