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
    device::{GdmaDev, UnbindGuard},
    removal::{DriverData, Removal},
    session_list::SessionList,
};
use crate::kernel_ext::work::ReclaimWorkqueue;

/// The functions of the NIC that can be bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    /// `mana.rdma`: the RNIC.
    Rdma,
    /// `mana.eth`: the Ethernet ports, for raw packets.
    Ethernet,
}

/// A driver for the functions of the NIC.
pub(crate) trait Driver: 'static {
    type Data: DriverData;

    /// Binds to `function`. Dropping the result must drop every reference to `mdev`.
    fn probe(mdev: Arc<GdmaDev>, function: Function) -> Result<Self::Data>;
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
enum Binding<D: DriverData> {
    /// Unbinding drops the data.
    Plain {
        _data: D,
        _unbind_guard: UnbindGuard,
    },
    /// The data may be dropped after unbinding has returned.
    Supervised { _removal: Removal<D> },
}

/// Makes an auxiliary driver of a [`Driver`].
struct Adapter<T>(PhantomData<T>);

impl<T: Driver> Adapter<T> {
    fn bind(device: &auxiliary::Device<Core<'_>>, function: Function) -> Result<Binding<T::Data>> {
        let freed = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        // SAFETY: The device matched our table, so mana.ko made it as the first field of a
        // `mana_adev`. That module removes the device before it tears down the function, and the
        // guard keeps a failed probe or an unbinding from returning until the `GdmaDev` is freed.
        // If `Removal` cannot wait for that, it detaches the function instead.
        let mdev = unsafe { GdmaDev::new(ptr::from_ref(device).cast_mut().cast(), freed.clone()) }?;
        let unbind_guard = UnbindGuard(freed);
        // Declared after the guard, so that a failure drops this reference before the guard waits.
        let mdev = mdev;
        if function == Function::Rdma {
            SessionList::wait_for_removal(mdev.device())?;
        }
        let removal = Removal::new(mdev.session.clone())?;
        let data = T::probe(mdev.clone(), function)?;
        Ok(match data.removal_listener()? {
            Some(listener) if function == Function::Rdma => {
                removal.set_data(data, listener, mdev, unbind_guard);
                Binding::Supervised { _removal: removal }
            }
            _ => Binding::Plain {
                _data: data,
                _unbind_guard: unbind_guard,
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
        Self::bind(device, *function).inspect_err(|error| {
            dev_err!(
                device.as_ref(),
                "mana_ib: the probe of the {function:?} function failed: {error:?}\n"
            );
        })
    }
}

/// A module that registers the driver `T`. Only the `module!` macro may make one.
#[pin_data]
pub(crate) struct Module<T: Driver> {
    #[pin]
    _driver: driver::Registration<auxiliary::Adapter<Adapter<T>>>,
    _sessions: SessionList,
    _queue: ReclaimWorkqueue,
}

impl<T: Driver> InPlaceModule for Module<T> {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            // SAFETY: There is one module, and this field is made first and dropped last.
            _queue: unsafe { ReclaimWorkqueue::new() }?,
            // SAFETY: There is one module, and this field outlives the driver's registration.
            _sessions: unsafe { SessionList::new() }?,
            _driver <- driver::Registration::new(c"mana_ib", module),
        })
    }
}
