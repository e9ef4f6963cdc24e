// SPDX-License-Identifier: GPL-2.0

//! The boundary to mana.ko.

use gdma::{
    hw::{
        cmd::memory::{CreatePd, DestroyPd},
        cqe::CqeSlot,
    },
    platform::Ring as _,
};
use kernel::prelude::*;

use super::{
    nic::{peek, poke, Nic, SCATTERED_SIZE},
    Counter,
};
use crate::mana::{
    CommandError, DmaPool, Interrupt, InterruptHandler, Port, Ring, UserDoorbell, Vector,
};

/// Whether each unit of a later lap lands where it belongs.
fn writes_land_in_place(ring: &Ring) -> bool {
    let lap = ring.size().wrapping_neg();
    for offset in (0..ring.size()).step_by(32) {
        let pair = |word: u32| u64::from(word + 4) << 32 | u64::from(word);
        ring.write(lap + offset, [0, 8, 16, 24].map(|at| pair(offset + at)));
    }
    let mut offsets = (0..ring.size()).step_by(4);
    offsets.all(|offset| peek(ring, offset) == offset)
}

/// Whether each CQE of a later lap is read from where it belongs.
fn cqes_come_from_their_place(ring: &Ring) -> bool {
    for offset in (0..ring.size()).step_by(4) {
        poke(ring, offset, !offset);
    }
    (0..ring.size()).step_by(64).all(|offset| {
        let cqe = ring.cqe(ring.size() + offset);
        cqe.cqe_info() == !(offset + 60)
            && cqe.cqe_data() == [0, 4, 8, 12, 16].map(|at| !(offset + at))
    })
}

impl InterruptHandler for Counter {
    fn handle(&self) {
        self.add();
    }
}

/// Raises the vector of the command channel.
fn send_a_command(nic: &Nic) -> Result {
    let pd = nic.mdev.send(&CreatePd::USER)?;
    Ok(nic.mdev.send(&DestroyPd(pd.handle))?)
}

#[kunit_tests(mana_ib_mana)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_starts_out_zeroed() -> Result {
        let nic = Nic::find()?;
        // The second is likely to get the pages of the first.
        for _ in 0..2 {
            let ring = nic.ring(8192)?;
            assert_eq!(ring.size(), 8192);
            assert!((0..8192).step_by(4).all(|offset| peek(&ring, offset) == 0));
            assert!(writes_land_in_place(&ring));
        }
        Ok(())
    }

    #[test]
    fn a_ring_of_an_impossible_size_is_refused() -> Result {
        let nic = Nic::find()?;
        for size in [0, 2048, 3 * 4096] {
            assert_eq!(nic.ring(size).err(), Some(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn a_contiguous_ring_is_addressed_page_by_page() -> Result {
        let nic = Nic::find()?;
        for size in [4096, SCATTERED_SIZE] {
            let ring = nic.ring(size)?;
            assert!(writes_land_in_place(&ring));
            assert!(cqes_come_from_their_place(&ring));
        }
        Ok(())
    }

    #[test]
    fn a_scattered_ring_is_addressed_page_by_page() -> Result {
        let nic = Nic::find()?;
        if let Some(ring) = nic.scattering(|| nic.ring(2 * SCATTERED_SIZE))? {
            assert!(writes_land_in_place(&ring));
            assert!(cqes_come_from_their_place(&ring));
        }
        Ok(())
    }

    #[test]
    fn each_command_gets_its_own_reply() -> Result {
        let nic = Nic::find()?;
        let first = nic.mdev.send(&CreatePd::USER)?;
        let second = nic.mdev.send(&CreatePd::USER)?;
        nic.mdev.send(&DestroyPd(first.handle))?;
        nic.mdev.send(&DestroyPd(second.handle))?;
        assert!(first.handle != second.handle && first.pd_id != second.pd_id);
        Ok(())
    }

    #[test]
    fn a_message_that_does_not_fit_the_channel_is_not_sent() -> Result {
        let nic = Nic::find()?;
        let page = KVec::from_elem(0u8, 4096, GFP_KERNEL)?;
        let result = nic.mdev.send_with(&CreatePd::USER, &page);
        assert!(matches!(result, Err(CommandError::NotSent(error)) if error == EINVAL));
        Ok(())
    }

    #[test]
    fn pool_blocks_are_aligned_and_apart() -> Result {
        let nic = Nic::find()?;
        let pool = DmaPool::<[u8; 48]>::new(&nic.mdev, c"kunit")?;
        let mut blocks = KVec::new();
        // More than a page holds.
        for _ in 0..100 {
            blocks.push(pool.store([0xa5; 48])?, GFP_KERNEL)?;
        }
        drop(pool);
        for (index, block) in blocks.iter().enumerate() {
            assert_eq!(block.dma_address() % 64, 0);
            assert!(
                (blocks[..index].iter()).all(|other| other.dma_address() != block.dma_address())
            );
        }
        Ok(())
    }

    #[test]
    fn a_process_gets_only_doorbells_that_are_not_the_kernels() -> Result {
        let nic = Nic::find()?;
        for index in [nic.mdev.doorbell_page(), u32::MAX] {
            assert_eq!(UserDoorbell::new(&nic.mdev, index).err(), Some(EPROTO));
        }
        assert!(UserDoorbell::new(&nic.mdev, 16).is_ok());
        Ok(())
    }

    #[test]
    fn ports_are_numbered_from_one() -> Result {
        let nic = Nic::find()?;
        let last = nic.mdev.num_ports().into();
        assert_eq!(Port::new(&nic.mdev, last)?.port_num(), last);
        for number in [0, last + 1] {
            assert_eq!(Port::new(&nic.mdev, number).err(), Some(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn each_handler_of_a_vector_is_called_until_it_is_dropped() -> Result {
        let nic = Nic::find()?;
        let (first, second) = (Counter::new()?, Counter::new()?);
        let dropped = Interrupt::new(&nic.mdev, Vector::Channel, first.clone())?;
        let _kept = Interrupt::new(&nic.mdev, Vector::Channel, second.clone())?;
        send_a_command(&nic)?;
        first.wait_for(1)?;

        drop(dropped);
        let before = (first.get(), second.get());
        send_a_command(&nic)?;
        second.wait_for(before.1 + 1)?;
        assert_eq!(first.get(), before.0);
        Ok(())
    }
}
