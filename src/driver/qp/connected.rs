// SPDX-License-Identifier: GPL-2.0

//! RC and UC QPs of processes. Their traffic bypasses the driver.

use gdma::{
    command::{
        qp::{CreateRcQp, CreateUcQp, DestroyConnectedQp, Parents, Shape},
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
        queue::{create_on, Queue},
    },
    rdma::{
        qp::{EventHandler, QpInit},
        qp_attr::{Attributes, Change, QpType},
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
            send.region()?,
            responses.region()?,
            reads.region()?,
            receive.region()?,
        ];
        let mmq = extension
            .mmq()
            .map(|(address, size)| Queue::in_process(device, udata, address, size));
        let mut mmq = mmq.transpose()?;
        let mut command = CreateRcQp::new(
            parents,
            regions,
            mmq.as_ref().map(Queue::region).transpose()?,
            shape,
        );
        if extension.wants_fixed_size() {
            command = command.with_fixed_size(device.features()).ok_or(EINVAL)?;
        }
        let required = [&mut send, &mut responses, &mut reads, &mut receive];
        let created = create_on(
            &device.firmware,
            &command,
            Iterator::chain(required.into_iter(), &mut mmq),
        )?;

        let [a, b, m, c, d] = created.ids;
        let (a, b, c, d) = (
            send.created(a),
            responses.created(b),
            reads.created(c),
            receive.created(d),
        );
        let destroy = DestroyConnectedQp(parents.adapter, created.handle);
        let hardware = match &mut mmq {
            Some(mmq) => {
                Hardware::RcWithMmq(device.firmware.own(destroy, [a, b, c, d, mmq.created(m)]))
            }
            None => Hardware::Rc(device.firmware.own(destroy, [a, b, c, d])),
        };
        let [a, b, c, d] =
            [send.id()?, responses.id()?, reads.id()?, receive.id()?].map(QueueId::get);
        let m = mmq.as_ref().map(Queue::id).transpose()?;
        Ok(Self {
            hardware,
            handle: created.handle,
            number: receive.id()?,
            response: [a, b, c, d, m.map_or(0, QueueId::get), 0],
        })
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
        let regions = [send.region()?, receive.region()?, binds.region()?];
        let created = create_on(
            &device.firmware,
            &CreateUcQp::new(parents, regions, shape),
            [&mut send, &mut receive, &mut binds],
        )?;

        let [a, b, c] = created.ids;
        let memory = [send.created(a), receive.created(b), binds.created(c)];
        Ok(Self {
            hardware: Hardware::Uc(
                device
                    .firmware
                    .own(DestroyConnectedQp(parents.adapter, created.handle), memory),
            ),
            handle: created.handle,
            number: receive.id()?,
            response: [
                send.id()?.get(),
                receive.id()?.get(),
                binds.id()?.get(),
                0,
                0,
                0,
            ],
        })
    }
}

/// Makes the next of the queues that a request lists, each time that it is called.
fn queues<'a>(
    device: &'a Device,
    udata: &'a Udata<'a, Device>,
    addresses: &'a [u64],
    sizes: &'a [u32],
) -> impl FnMut() -> Result<Queue> + 'a {
    let mut listed = addresses.iter().zip(sizes);
    move || {
        let (&address, &size) = listed.next().ok_or(EINVAL)?;
        Queue::in_process(device, udata, address, size)
    }
}

/// The process sees to the rest itself.
impl QpListener for EventHandler {
    fn failed(&self) {
        self.fatal();
    }
}

/// An RC or UC QP.
pub(super) struct ConnectedQp {
    _listing: Listing,
    _hardware: Hardware,
    control: Pin<KBox<Mutex<Control>>>,
}

impl ConnectedQp {
    #[inline(never)]
    pub(super) fn create(
        device: &Device,
        init: QpInit<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<(Self, u32)> {
        let rnic = device.rnic()?;
        let parents = parents(rnic, &init)?;
        let shape = shape(udata.context()?.doorbell, &init.capacities);
        let created = match init.qp_type {
            QpType::Rc => Created::rc(device, &udata, parents, shape)?,
            _ => Created::uc(device, &udata, parents, shape)?,
        };

        let control = Control::new(rnic, created.handle, created.number.get(), &init)?;
        let control = KBox::pin_init(new_mutex!(control, "ConnectedQp::control"), GFP_KERNEL)?;
        let listener: Arc<dyn QpListener> = Arc::new(init.events, GFP_KERNEL)?;
        // An event must not be queued for a QP whose creation then fails, so listing comes last.
        udata.respond(&created.response)?;
        let qp = Self {
            _listing: rnic.qps.add(created.number, &listener)?,
            _hardware: created.hardware,
            control,
        };
        Ok((qp, created.number.get()))
    }

    pub(super) fn modify(&self, change: &Change) -> Result {
        self.control.lock().modify(change)
    }

    pub(super) fn query(&self) -> Attributes {
        self.control.lock().attributes
    }
}
