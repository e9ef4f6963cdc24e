// SPDX-License-Identifier: GPL-2.0

//! The data path as the module has it: with real rings, doorbells, locks and work items.

use kernel::{prelude::*, sync::Arc};

use super::{
    client::{Client, Completion, BUFFER},
    nic::{Nic, SCATTERED_SIZE},
    spawn, wait_until,
};
use crate::{
    bindings::{IB_QPS_ERR, IB_QPS_RESET, IB_WC_LOC_LEN_ERR, IB_WC_SUCCESS, IB_WC_WR_FLUSH_ERR},
    kernel_ext::work::OwnedWork,
};

/// The size of the GRH area, which starts every UD receive.
const GRH_SIZE: u32 = 40;

/// The datagrams of a round. Only the last send is signalled.
const ROUND: u64 = 16;

/// Sends rounds of datagrams. Returns whether all and only the right completions came.
fn exchange(client: &Client, rounds: u64) -> Result<bool> {
    let length = |id: u64| 1 + id as u32 % 64;
    for first in (0..rounds).map(|round| round * ROUND) {
        let (mut ids, last) = (first..first + ROUND, first + ROUND - 1);
        for id in ids.clone() {
            client.receive(id, BUFFER)?;
            client.send(id, length(id), id == last)?;
        }
        for _ in 0..=ROUND {
            let completion = client.next()?;
            let right = if completion.is_receive {
                ids.next() == Some(completion.id)
                    && completion.length == GRH_SIZE + length(completion.id)
            } else {
                completion.id == last
            };
            if !right || completion.status != IB_WC_SUCCESS {
                return Ok(false);
            }
        }
    }
    Ok(client.poll()?.is_none())
}

const POSTERS: u64 = 3;
const POSTS: u64 = 100;

/// Starts work items that each post [`POSTS`] receives, numbered `POSTERS * n + poster`.
fn start_posters(client: &Arc<Client>) -> Result<KVec<OwnedWork>> {
    let mut posters = KVec::new();
    for poster in 0..POSTERS {
        let client = client.clone();
        let post = move || {
            for id in (0..POSTS).map(|n| POSTERS * n + poster) {
                // The poller notices a request that never gets in.
                let _ = wait_until(|| Ok(client.receive(id, BUFFER).is_ok()));
            }
        };
        posters.push(spawn(post)?, GFP_KERNEL)?;
    }
    Ok(posters)
}

fn status(completion: Completion) -> (u64, u32) {
    (completion.id, completion.status)
}

#[kunit_tests(mana_ib_engine)]
mod tests {
    use super::*;

    #[test]
    fn datagrams_lap_contiguous_rings() -> Result {
        let nic = Nic::find()?;
        // The smallest CQ has 64 entries, so its owner bits come round too.
        assert!(exchange(&*Client::new(&nic, 32)?, 32)?);
        Ok(())
    }

    #[test]
    fn datagrams_lap_scattered_rings() -> Result {
        let nic = Nic::find()?;
        // A receive takes 32 bytes, and the other two rings are larger.
        let depth = SCATTERED_SIZE / 32;
        if let Some(client) = nic.scattering(|| Client::new(&nic, depth))? {
            assert!(exchange(&client, 2 * u64::from(depth) / ROUND)?);
        }
        Ok(())
    }

    #[test]
    fn an_interrupt_wakes_an_armed_cq() -> Result {
        let nic = Nic::find()?;
        let client = Client::new(&nic, 32)?;
        for wake_ups in 1..=3 {
            assert!(!client.arm(true)?);
            assert!(exchange(&client, 1)?);
            client.calls.all.wait_for(wake_ups)?;
            assert_eq!(client.calls.all.get(), wake_ups);
        }
        Ok(())
    }

    #[test]
    fn a_work_item_announces_flush_work() -> Result {
        let nic = Nic::find()?;
        let client = Client::new(&nic, 4)?;
        client.enter(IB_QPS_ERR)?;

        // Once for a post after the arming, and once for an arming after the post.
        client.arm(false)?;
        client.send(1, 1, false)?;
        client.calls.all.wait_for(1)?;
        client.arm(false)?;
        client.calls.all.wait_for(2)?;

        assert_eq!(client.calls.nested.get(), 0);
        assert!(client.arm(true)?);
        assert_eq!(status(client.next()?), (1, IB_WC_WR_FLUSH_ERR));
        Ok(())
    }

    #[test]
    fn a_work_item_flushes_a_failed_qp_and_a_reset_heals_it() -> Result {
        let nic = Nic::find()?;
        let client = Client::new(&nic, 32)?;
        client.receive(1, GRH_SIZE)?;
        client.receive(2, BUFFER)?;
        client.send(3, 1, false)?;
        assert_eq!(status(client.next()?), (1, IB_WC_LOC_LEN_ERR));
        assert_eq!(status(client.next()?), (3, IB_WC_WR_FLUSH_ERR));
        assert_eq!(status(client.next()?), (2, IB_WC_WR_FLUSH_ERR));

        client.receive(4, BUFFER)?;
        client.enter(IB_QPS_RESET)?;
        client.start()?;
        assert!(exchange(&client, 2)?);
        Ok(())
    }

    #[test]
    fn posts_from_many_tasks_each_end_once_across_a_move_to_error() -> Result {
        let nic = Nic::find()?;
        let client = Client::new(&nic, 8)?;
        let _posters = start_posters(&client)?;

        let (mut ended, mut total) = ([0; POSTERS as usize], 0);
        client.send(0, 1, true)?;
        while total < POSTERS * POSTS {
            let completion = client.next()?;
            if completion.is_receive {
                let poster = (completion.id % POSTERS) as usize;
                assert_eq!(completion.id / POSTERS, ended[poster]);
                ended[poster] += 1;
                total += 1;
            } else if total < POSTS {
                // One datagram at a time. The device drops those that find no receive.
                client.send(0, 1, true)?;
            } else {
                client.enter(IB_QPS_ERR)?;
            }
        }
        assert!(client.poll()?.is_none());
        Ok(())
    }
}
