// SPDX-License-Identifier: GPL-2.0

//! The boundary to mana.ko.

use gdma::{
    command::{
        memory::{CreatePd, DestroyPd},
        Command, Status,
    },
    wire::QueueId,
    CqeSlot, Ring as _,
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

use super::{
    nic::{peek, poke, Nic, SCATTERED_SIZE},
    Counter,
};
use crate::{
    bindings,
    mana::{CommandError, CqListener, EventQueue, OpenGate, Pool, Port, Ring, UserDoorbell},
};

/// Whether each unit of a later lap lands where mana.ko has it.
fn writes_land_in_place(ring: &Ring) -> bool {
    let lap = ring.size().wrapping_neg();
    for offset in (0..ring.size()).step_by(32) {
        let pair = |word: u32| u64::from(word + 4) << 32 | u64::from(word);
        ring.write(lap + offset, [0, 8, 16, 24].map(|at| pair(offset + at)));
    }
    let mut offsets = (0..ring.size()).step_by(4);
    offsets.all(|offset| peek(ring, offset) == offset)
}

/// Whether each CQE of a later lap is read from where mana.ko has it.
fn cqes_come_from_their_place(ring: &Ring) -> bool {
    for offset in (0..ring.size()).step_by(4) {
        poke(ring, offset, !offset);
    }
    (0..ring.size()).step_by(64).all(|offset| {
        let cqe = ring.cqe(ring.size() + offset);
        cqe.trailer() == !(offset + 60) && cqe.body() == [0, 4, 8, 12, 16].map(|at| !(offset + at))
    })
}

impl CqListener for Counter {
    fn completion(&self) {
        self.add();
    }
}

/// A slot of mana.ko's table of CQs. The firmware gives out low ids first, so the last is free.
struct Slot {
    id: QueueId,
    entry: *mut *mut bindings::gdma_queue,
}

impl Slot {
    fn last(nic: &Nic) -> Result<Self> {
        // SAFETY: The context is valid while `nic` lives.
        let (table, id) = unsafe { ((*nic.context).cq_table, (*nic.context).max_num_cqs - 1) };
        Ok(Self {
            id: QueueId::new(id).ok_or(EINVAL)?,
            entry: table.wrapping_add(id as usize),
        })
    }

    fn open(&self, nic: &Nic, eq: &Arc<EventQueue>, listener: &Arc<Counter>) -> Result<OpenGate> {
        OpenGate::new(&nic.gdma, self.id, eq, listener.clone())
    }

    /// Does what the interrupt handler does for an event. Returns false where that would warn.
    fn interrupt(&self) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: Each test holds a `Nic`, so the slot is valid. What it holds under RCU is a CQ.
        unsafe {
            let queue = self.entry.read_volatile();
            let cq = queue.as_ref().map(|queue| &queue.__bindgen_anon_1.cq);
            cq.and_then(|cq| cq.callback.map(|callback| callback(cq.context, queue)))
                .is_some()
        }
    }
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
        for size in [0, 2048, 3 * 4096, 1 << 31] {
            assert_eq!(nic.ring(size).err(), Some(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn a_contiguous_ring_is_addressed_as_in_mana_ko() -> Result {
        let nic = Nic::find()?;
        for size in [4096, SCATTERED_SIZE] {
            let ring = nic.ring(size)?;
            assert!(writes_land_in_place(&ring));
            assert!(cqes_come_from_their_place(&ring));
        }
        Ok(())
    }

    #[test]
    fn a_scattered_ring_is_addressed_as_in_mana_ko() -> Result {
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
        let first = nic.gdma.send(&CreatePd::USER)?;
        let second = nic.gdma.send(&CreatePd::USER)?;
        nic.gdma.send(&DestroyPd(first.handle))?;
        nic.gdma.send(&DestroyPd(second.handle))?;
        assert!(first.handle != second.handle && first.number != second.number);
        Ok(())
    }

    #[test]
    fn a_message_that_does_not_fit_the_channel_is_not_sent() -> Result {
        let nic = Nic::find()?;
        let mut page = KVec::from_elem(0u8, 4096, GFP_KERNEL)?;
        let exchange = |request: &[u8], reply: &mut [u8]| {
            let result = (nic.gdma).exchange(CreatePd::KIND, &[request], reply, Status::DONE);
            matches!(result, Err(CommandError::Refused(error)) if error == EINVAL)
        };
        assert!(exchange(&page, &mut []));
        assert!(exchange(&[], &mut page));
        Ok(())
    }

    #[test]
    fn pool_blocks_are_aligned_and_apart() -> Result {
        let nic = Nic::find()?;
        let pool = Pool::<[u8; 48]>::new(&nic.gdma, c"kunit")?;
        let mut blocks = KVec::new();
        // More than a page holds.
        for _ in 0..100 {
            blocks.push(pool.store([0xa5; 48])?, GFP_KERNEL)?;
        }
        drop(pool);
        for (index, block) in blocks.iter().enumerate() {
            assert_eq!(block.address() % 64, 0);
            assert!((blocks[..index].iter()).all(|other| other.address() != block.address()));
        }
        Ok(())
    }

    #[test]
    fn a_process_gets_only_doorbells_that_are_not_the_kernels() -> Result {
        let nic = Nic::find()?;
        for index in [nic.gdma.doorbell_index(), u32::MAX] {
            assert_eq!(UserDoorbell::new(&nic.gdma, index).err(), Some(EPROTO));
        }
        assert!(UserDoorbell::new(&nic.gdma, 16).is_ok());
        Ok(())
    }

    #[test]
    fn ports_are_numbered_from_one() -> Result {
        let nic = Nic::find()?;
        let last = nic.gdma.ports().into();
        assert_eq!(Port::new(&nic.gdma, last)?.number(), last);
        for number in [0, last + 1] {
            assert_eq!(Port::new(&nic.gdma, number).err(), Some(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn a_gate_passes_events_on_only_while_it_is_open() -> Result {
        let nic = Nic::find()?;
        let (slot, eq) = (
            Slot::last(&nic)?,
            EventQueue::for_completions(&nic.gdma, 0)?,
        );
        let (first, second) = (Counter::new()?, Counter::new()?);

        let gate = slot.open(&nic, &eq, &first)?;
        assert!(slot.interrupt());
        drop(gate);
        // A late event finds a closed gate, and no empty slot.
        assert!(slot.interrupt());
        let _gate = slot.open(&nic, &eq, &second)?;
        assert!(slot.interrupt());
        assert_eq!((first.get(), second.get()), (1, 1));
        Ok(())
    }

    #[test]
    fn a_gate_is_taken_from_another_function_only_if_it_is_closed() -> Result {
        let (nic, other) = (Nic::find()?, Nic::find()?);
        let (slot, eq) = (
            Slot::last(&nic)?,
            EventQueue::for_completions(&nic.gdma, 0)?,
        );
        let (first, second) = (Counter::new()?, Counter::new()?);

        let gate = slot.open(&other, &eq, &first)?;
        assert_eq!(slot.open(&nic, &eq, &second).err(), Some(EINVAL));
        drop(gate);
        let _gate = slot.open(&nic, &eq, &second)?;
        // Unbinding leaves a slot alone that is no longer its own.
        drop(other);
        assert!(slot.interrupt());
        assert_eq!((first.get(), second.get()), (0, 1));
        Ok(())
    }

    #[test]
    fn unbinding_empties_the_slots() -> Result {
        let (nic, unbound) = (Nic::find()?, Nic::find()?);
        let (slot, eq) = (
            Slot::last(&nic)?,
            EventQueue::for_completions(&nic.gdma, 0)?,
        );
        drop(slot.open(&unbound, &eq, &Counter::new()?)?);
        assert!(slot.interrupt());
        drop(unbound);
        assert!(!slot.interrupt());
        Ok(())
    }

    #[test]
    fn an_id_beyond_the_table_has_no_gate() -> Result {
        let nic = Nic::find()?;
        let eq = EventQueue::for_completions(&nic.gdma, 0)?;
        let id = QueueId::new(Slot::last(&nic)?.id.get() + 1).ok_or(EINVAL)?;
        let gate = OpenGate::new(&nic.gdma, id, &eq, Counter::new()?);
        assert_eq!(gate.err(), Some(EINVAL));
        Ok(())
    }
}
