// SPDX-License-Identifier: GPL-2.0

//! Compares our WQEs with the WQEs that mana.ko writes for the same WRs.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gdma::{
    hw::{
        doorbell::DoorbellOffset,
        wqe::{GdmaSge, WqeFlags},
        QueueId, Side,
    },
    platform::{OutOfMemory, Platform},
    post::{shadow, UdSendWr, UdSender, WorkQueue, WqRing, WqSize},
};
use kernel::{error::to_result, prelude::*, sync::Arc};

use super::nic::{peek, poke, Nic, SCATTERED_SIZE};
use crate::{bindings, kernel_ext::wrapping_array::WrappingArray, mana::Ring, rdma::wr::WrSlot};

/// Real rings, and a doorbell that reaches no device.
struct Offline;

/// Records the last value that was written.
struct RecordingDoorbell(Arc<AtomicU64>);

impl gdma::platform::Doorbell for RecordingDoorbell {
    fn ring(&self, _: DoorbellOffset, value: u64) {
        self.0.store(value, Relaxed);
    }
}

impl Platform for Offline {
    type Ring = Ring;
    type Doorbell = RecordingDoorbell;
    type QpRef = ();
    type CqLog = ();
    type WrId = ();
    type WrIdCell = ();
    type Boxed<T> = KBox<T>;
    type Shared<T> = Arc<T>;
    type Array<T> = KVec<T>;
    type Slots = WrappingArray<WrSlot>;

    fn load_wr_id((): &()) {}

    fn store_wr_id((): &(), (): ()) {}

    fn report_cqe((): &(), _: Option<&()>, _: gdma::wc::CqeReport) {}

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

    fn slots(mask: u32) -> Result<Self::Slots, OutOfMemory> {
        WrappingArray::zeroed(mask).map_err(|_| OutOfMemory)
    }

    fn slot(slots: &Self::Slots, index: u32) -> (&(), &AtomicU64) {
        (&(), &slots.at(index).data)
    }
}

/// An SGE that has nothing in common with those of nearby `seed`s.
fn sge(seed: u32) -> GdmaSge {
    let mixed = u64::from(seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    GdmaSge {
        address: mixed,
        mem_key: (mixed >> 8) as u32,
        size: (mixed >> 24) as u32,
    }
}

fn address_vector(seed: u32) -> GdmaSge {
    GdmaSge {
        size: 48,
        ..sge(!0 - 1 - seed)
    }
}

fn psn(seed: u32) -> u32 {
    0xff_ff00 + seed
}

fn mtu(seed: u32) -> u32 {
    256 << (seed % 5)
}

fn sender(seed: u32) -> UdSender {
    let flags = WqeFlags::new(false, false, false);
    let mut sender = UdSender::new(address_vector(seed).mem_key, flags, mtu(seed));
    sender.set_psn(psn(seed));
    sender
}

fn ud_wr(seed: u32) -> UdSendWr {
    UdSendWr {
        av_address: address_vector(seed).address,
        remote_qpn: 0x80_0000 + seed,
        remote_qkey: !seed,
        send_flags: WqeFlags::new(seed & 1 != 0, seed & 2 != 0, seed & 4 != 0),
    }
}

/// Has mana.ko post request `seed` to `ring` at byte `start`. Returns its new position in bytes.
fn post_in_c(
    nic: &Nic,
    ring: &Ring,
    start: u32,
    side: Side,
    seed: u32,
    data: &[GdmaSge],
) -> Result<u32> {
    let (send, vector) = (ud_wr(seed), address_vector(seed));
    let vector = (side == Side::Send).then_some(&vector);
    let mut list = KVec::new();
    for sge in Iterator::chain(vector.into_iter(), data) {
        let sge = bindings::gdma_sge {
            address: sge.address,
            mem_key: sge.mem_key,
            size: sge.size,
        };
        list.push(sge, GFP_KERNEL)?;
    }

    // The OOB is the RDMA driver's to fill, and mana.ko only places it.
    let flags = (seed & 7) << 5;
    let oob = [
        flags | psn(seed) << 8,
        send.remote_qpn,
        send.remote_qkey,
        0,
        0,
        0,
    ];
    let (queue_type, oob, flags) = match side {
        Side::Send => (bindings::GDMA_SQ, &oob[..], bindings::GDMA_WR_OOB_IN_SGL),
        Side::Recv => (bindings::GDMA_RQ, &[][..], 0),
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
    // SAFETY: Zero is valid for every field of a `gdma_queue`, though bindgen cannot derive that.
    // The queue describes the ring as mana.ko would, and the request points only to live data.
    unsafe {
        let mut queue: bindings::gdma_queue = core::mem::zeroed();
        queue.gdma_dev = nic.function;
        queue.type_ = queue_type;
        queue.queue_size = gdma::platform::Ring::size(ring);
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

/// Fills two rings with the same requests for some laps, with 1 to `max_sge` data SGEs each.
fn compare(nic: &Nic, [ours, theirs]: [Ring; 2], side: Side, max_sge: u32) -> Result<Comparison> {
    let size = gdma::platform::Ring::size(&ours);
    let (producer, mut consumer) = shadow::new(1, 0).map_err(|_| ENOMEM)?;
    let last_doorbell = Arc::new(AtomicU64::new(0), GFP_KERNEL)?;
    let wq_size = match side {
        Side::Send => WqSize::ud_sq(1, max_sge),
        Side::Recv => WqSize::rq(1, max_sge),
    };
    let mut queue = WorkQueue::<Offline>::new(
        wq_size.ok_or(EINVAL)?,
        WqRing::new(
            side,
            QueueId::new(4).ok_or(EINVAL)?,
            ours.clone(),
            RecordingDoorbell(last_doorbell.clone()),
            0,
        ),
        producer,
    );

    let (mut comparison, mut start, mut seed) = (Comparison::default(), 0, 0);
    while start < 5 * size {
        let data: [GdmaSge; 15] = core::array::from_fn(|index| sge(16 * seed + index as u32));
        let data = &data[..(1 + seed % max_sge) as usize];
        // mana.ko leaves padding as it finds it, and we zero it.
        for position in (start..start + 256).step_by(4) {
            poke(&ours, position, !0);
            poke(&theirs, position, 0);
        }

        let end = post_in_c(nic, &theirs, start, side, seed, data)?;
        match side {
            Side::Send => sender(seed).post_send(&mut queue, (), &ud_wr(seed), data),
            Side::Recv => queue.post_recv((), data),
        }
        .map_err(|_| EINVAL)?;
        queue.ring_doorbell();
        consumer.clear();

        comparison.differences += u32::from(last_doorbell.load(Relaxed) >> 32 != end.into());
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
        let comparison = compare(&nic, two_rings(&nic, 4096)?, Side::Recv, 15)?;
        assert_eq!(comparison.differences, 0);
        assert!(comparison.wrapped > 0);
        Ok(())
    }

    #[test]
    fn both_are_equal_in_scattered_rings() -> Result {
        let nic = Nic::find()?;
        for (side, max_sge) in [(Side::Send, 2), (Side::Recv, 15)] {
            if let Some(rings) = nic.scattering(|| two_rings(&nic, SCATTERED_SIZE))? {
                let comparison = compare(&nic, rings, side, max_sge)?;
                assert_eq!(comparison.differences, 0);
                assert!(comparison.wrapped > 0);
            }
        }
        Ok(())
    }
}
