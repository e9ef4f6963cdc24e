// SPDX-License-Identifier: GPL-2.0

//! Binding to the auxiliary devices of mana.ko.

use core::{marker::PhantomData, ptr};

use kernel::{
    auxiliary,
    device::Core,
    driver,
    prelude::*,
    sync::{Arc, Completion},
    InPlaceModule,
};

use super::{
    device::Lease,
    removal::{Bound, Removal},
    sessions::Sessions,
    Gdma,
};
use crate::rdma::deferred::ReclaimQueue;

/// The functions of the NIC that can be bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Function {
    /// The RNIC.
    Rdma,
    /// The Ethernet ports, for raw packets.
    Ethernet,
}

/// A driver for the functions of the NIC.
pub(crate) trait Driver: 'static {
    /// What it keeps while bound.
    type Data: Bound;

    /// Binds to `function`. Dropping the result must drop every reference to `gdma`.
    fn probe(gdma: Arc<Gdma>, function: Function) -> Result<Self::Data>;
}

kernel::auxiliary_device_table!(
    DEVICES,
    Function,
    [
        (auxiliary::DeviceId::new(c"mana", c"rdma"), Function::Rdma),
        (
            auxiliary::DeviceId::new(c"mana", c"eth"),
            Function::Ethernet
        ),
    ]
);

/// The data of a bound function.
enum Binding<D: Bound> {
    /// Unbinding drops it.
    Plain { _data: D, _lease: Lease },
    /// Unbinding may leave it to be dropped later.
    Supervised { _removal: Removal<D> },
}

/// Makes an auxiliary driver of a [`Driver`].
struct Adapter<T>(PhantomData<T>);

impl<T: Driver> Adapter<T> {
    fn bind(device: &auxiliary::Device<Core<'_>>, function: Function) -> Result<Binding<T::Data>> {
        let released = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        // SAFETY: The device matched our table, so mana.ko made it as the first field of a
        // `mana_adev`. That module removes the device before it tears down the function, and the
        // lease holds up a failed probe, and unbinding or else the PCI device's lock, until the
        // `Gdma` is gone.
        let gdma = unsafe { Gdma::new(ptr::from_ref(device).cast_mut().cast(), released.clone()) }?;
        let lease = Lease(released);
        // Bound again, so that a failure drops it before the lease waits for it.
        let gdma = gdma;
        if function == Function::Rdma {
            Sessions::wait_for_removal(gdma.device())?;
        }
        let removal = Removal::new(gdma.session.clone())?;
        let data = T::probe(gdma.clone(), function)?;
        Ok(match data.removal_listener() {
            Some(listener) if function == Function::Rdma => {
                removal.adopt(data, listener, gdma, lease);
                Binding::Supervised { _removal: removal }
            }
            _ => Binding::Plain {
                _data: data,
                _lease: lease,
            },
        })
    }
}

impl<T: Driver> auxiliary::Driver for Adapter<T> {
    type IdInfo = Function;
    type Data<'bound> = Binding<T::Data>;

    const ID_TABLE: auxiliary::IdTable<Function> = &DEVICES;

    fn probe<'bound>(
        device: &'bound auxiliary::Device<Core<'_>>,
        function: &'bound Function,
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        Self::bind(device, *function)
    }
}

/// A module that registers the driver `T`. Only the `module!` macro may make one.
#[pin_data]
pub(crate) struct Module<T: Driver> {
    #[pin]
    _driver: driver::Registration<auxiliary::Adapter<Adapter<T>>>,
    _sessions: Sessions,
    _queue: ReclaimQueue,
}

impl<T: Driver> InPlaceModule for Module<T> {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            // SAFETY: There is one module, and this field is made first and dropped last.
            _queue: unsafe { ReclaimQueue::new() }?,
            // SAFETY: There is one module, and this field outlives the driver's registration.
            _sessions: unsafe { Sessions::new() }?,
            _driver <- driver::Registration::new(c"mana_ib", module),
        })
    }
}
