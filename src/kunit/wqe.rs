// SPDX-License-Identifier: GPL-2.0

//! Our WQEs beside those that mana.ko writes for the same requests.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gdma::{
    shadow,
    wire::{
        doorbell::Register,
        wqe::{SendFlags, Sge, UdSend, UdSource},
        QueueId, Side,
    },
    Geometry, OutOfMemory, Platform, WorkQueue, WorkRing,
};
use kernel::{error::to_result, prelude::*, sync::Arc};

use super::nic::{peek, poke, Nic, SCATTERED_SIZE};
use crate::{bindings, mana::Ring};

/// Real rings, and a doorbell that reaches no device.
struct Offline;

/// Keeps the last value.
struct Bell(Arc<AtomicU64>);

impl gdma::Doorbell for Bell {
    fn ring(&self, _: Register, value: u64) {
        self.0.store(value, Relaxed);
    }
}

impl Platform for Offline {
    type Ring = Ring;
    type Doorbell = Bell;
    type Owner = ();
    type Boxed<T> = KBox<T>;
    type Shared<T> = Arc<T>;
    type Array<T> = KVec<T>;

    fn share<T>(value: T) -> Result<Arc<T>, OutOfMemory> {
        Arc::new(value, GFP_KERNEL).map_err(|_| OutOfMemory)
    }

    fn array<T>(len: usize, mut element: impl FnMut() -> T) -> Result<KVec<T>, OutOfMemory> {
        let mut array = KVec::new();
        for _ in 0..len {
            array.push(element(), GFP_KERNEL).map_err(|_| OutOfMemory)?;
        }
        Ok(array)
    }
}

/// An SGE that has nothing in common with those of nearby `seed`s.
fn sge(seed: u32) -> Sge {
    let mixed = u64::from(seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Sge {
        address: mixed,
        key: (mixed >> 8) as u32,
        length: (mixed >> 24) as u32,
    }
}

fn address_vector(seed: u32) -> Sge {
    Sge {
        length: 48,
        ..sge(!0 - 1 - seed)
    }
}

fn psn(seed: u32) -> u32 {
    0xff_ff00 + seed
}

fn mtu(seed: u32) -> u32 {
    256 << (seed % 5)
}

fn source(seed: u32) -> UdSource {
    let flags = SendFlags::new(false, false, false);
    let mut source = UdSource::new(address_vector(seed).key, flags, mtu(seed));
    source.set_psn(psn(seed));
    source
}

fn datagram(seed: u32) -> UdSend {
    UdSend {
        address_vector: address_vector(seed).address,
        remote_qp: 0x80_0000 + seed,
        qkey: !seed,
        flags: SendFlags::new(seed & 1 != 0, seed & 2 != 0, seed & 4 != 0),
    }
}

/// Has mana.ko post request `seed` to `ring` at byte `start`. Returns its new position in bytes.
fn post_in_c(
    nic: &Nic,
    ring: &Ring,
    start: u32,
    side: Side,
    seed: u32,
    data: &[Sge],
) -> Result<u32> {
    let (send, vector) = (datagram(seed), address_vector(seed));
    let vector = (side == Side::Send).then_some(&vector);
    let mut list = KVec::new();
    for sge in Iterator::chain(vector.into_iter(), data) {
        let sge = bindings::gdma_sge {
            address: sge.address,
            mem_key: sge.key,
            size: sge.length,
        };
        list.push(sge, GFP_KERNEL)?;
    }

    // The OOB is the RDMA driver's to fill, and mana.ko only places it.
    let flags = (seed & 7) << 5;
    let oob = [flags | psn(seed) << 8, send.remote_qp, send.qkey, 0, 0, 0];
    let (queue_type, oob, flags) = match side {
        Side::Send => (bindings::GDMA_SQ, &oob[..], bindings::GDMA_WR_OOB_IN_SGL),
        Side::Receive => (bindings::GDMA_RQ, &[][..], 0),
    };
    let request = bindings::gdma_wqe_request {
        sgl: list.as_mut_ptr(),
        num_sge: list.len().try_into()?,
        inline_oob_size: size_of_val(oob).try_into()?,
        inline_oob_data: oob.as_ptr().cast(),
        flags,
        client_data_unit: mtu(seed),
    };
    let (pages, is_scattered) = ring.layout();
    // SAFETY: Zero is valid for all of a queue. It describes the ring as mana.ko would, and all that
    // the request points to is alive.
    unsafe {
        let mut queue: bindings::gdma_queue = core::mem::zeroed();
        queue.gdma_dev = nic.function;
        queue.type_ = queue_type;
        queue.queue_size = gdma::Ring::size(ring);
        queue.head = start / 32;
        queue.queue_mem_ptr = pages[0].cast();
        if is_scattered {
            queue.mem_info.nr_pages = pages.len() as u32;
            queue.mem_info.pages_va = pages.as_ptr().cast_mut().cast();
        }
        let info = core::ptr::null_mut();
        to_result(bindings::mana_gd_post_work_request(
            &mut queue, &request, info,
        ))?;
        Ok(queue.head * 32)
    }
}

/// What a comparison saw.
#[derive(Default)]
struct Comparison {
    /// The words and the positions that differed.
    differences: u32,
    /// The WQEs that crossed the end of the ring.
    wrapped: u32,
}

/// Fills two rings with the same requests for some laps, with 1 to `most` data SGEs each.
fn compare(nic: &Nic, [ours, theirs]: [Ring; 2], side: Side, most: u32) -> Result<Comparison> {
    let size = gdma::Ring::size(&ours);
    let (producer, mut consumer) = shadow::channel(1, 0).map_err(|_| ENOMEM)?;
    let rung = Arc::new(AtomicU64::new(0), GFP_KERNEL)?;
    let mut queue = WorkQueue::<Offline>::new(
        Geometry::new(side, 1, most).ok_or(EINVAL)?,
        WorkRing::new(
            side,
            QueueId::new(4).ok_or(EINVAL)?,
            ours.clone(),
            Bell(rung.clone()),
            0,
        ),
        producer,
    );

    let (mut comparison, mut start, mut seed) = (Comparison::default(), 0, 0);
    while start < 5 * size {
        let data: [Sge; 15] = core::array::from_fn(|index| sge(16 * seed + index as u32));
        let data = &data[..(1 + seed % most) as usize];
        // mana.ko leaves padding as it finds it, and we zero it.
        for position in (start..start + 256).step_by(4) {
            poke(&ours, position, !0);
            poke(&theirs, position, 0);
        }

        let end = post_in_c(nic, &theirs, start, side, seed, data)?;
        match side {
            Side::Send => queue.push_send(0, &mut source(seed), &datagram(seed), data),
            Side::Receive => queue.push_receive(0, data),
        }
        .map_err(|_| EINVAL)?;
        queue.commit();
        consumer.clear();

        comparison.differences += u32::from(rung.load(Relaxed) >> 32 != end.into());
        for position in (start..end).step_by(4) {
            comparison.differences += u32::from(peek(&ours, position) != peek(&theirs, position));
        }
        comparison.wrapped += u32::from(start / size != (end - 1) / size);
        (start, seed) = (end, seed + 1);
    }
    Ok(comparison)
}

fn two_rings(nic: &Nic, size: u32) -> Result<[Ring; 2]> {
    Ok([nic.ring(size)?, nic.ring(size)?])
}

#[kunit_tests(mana_ib_wqe)]
mod tests {
    use super::*;

    #[test]
    fn sends_equal_those_of_mana_ko() -> Result {
        let nic = Nic::find()?;
        let comparison = compare(&nic, two_rings(&nic, 4096)?, Side::Send, 2)?;
        assert_eq!(comparison.differences, 0);
        assert!(comparison.wrapped > 0);
        Ok(())
    }

    #[test]
    fn receives_equal_those_of_mana_ko() -> Result {
        let nic = Nic::find()?;
        let comparison = compare(&nic, two_rings(&nic, 4096)?, Side::Receive, 15)?;
        assert_eq!(comparison.differences, 0);
        assert!(comparison.wrapped > 0);
        Ok(())
    }

    #[test]
    fn both_are_equal_in_scattered_rings() -> Result {
        let nic = Nic::find()?;
        for (side, most) in [(Side::Send, 2), (Side::Receive, 15)] {
            if let Some(rings) = nic.scattering(|| two_rings(&nic, SCATTERED_SIZE))? {
                let comparison = compare(&nic, rings, side, most)?;
                assert_eq!(comparison.differences, 0);
                assert!(comparison.wrapped > 0);
            }
        }
        Ok(())
    }
}
