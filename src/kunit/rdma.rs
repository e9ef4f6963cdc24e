// SPDX-License-Identifier: GPL-2.0

//! The boundary to the RDMA core.

use core::{mem::ManuallyDrop, ptr};

use kernel::{
    prelude::*,
    time::delay::{fsleep, udelay},
    time::Delta,
};

use super::{spawn, Counter};
use crate::{
    bindings,
    kernel_ext::revocable::Revoker,
    rdma::{
        qp_attr::{QpAttrChange, QpState, QpType},
        wc::WcArray,
        wr::RecvWrList,
    },
};

fn receive(id: u64, sges: *mut bindings::ib_sge, count: c_int) -> bindings::ib_recv_wr {
    bindings::ib_recv_wr {
        next: ptr::null_mut(),
        __bindgen_anon_1: bindings::ib_recv_wr__bindgen_ty_1 {
            wr_id: ManuallyDrop::new(id),
        },
        sg_list: sges,
        num_sge: count,
    }
}

/// What the driver makes of the attributes that `set` fills in, with garbage in all others.
fn change(mask: u32, set: impl FnOnce(&mut bindings::ib_qp_attr)) -> Result<QpAttrChange> {
    let mut attr = core::mem::MaybeUninit::<bindings::ib_qp_attr>::uninit();
    // SAFETY: The attributes are integers and raw pointers, for which any bits are valid. No mask
    // here that names the address leaves its pointer as garbage.
    unsafe {
        attr.as_mut_ptr().write_bytes(0xa5, 1);
        set(attr.assume_init_mut());
        QpAttrChange::from_raw(attr.as_ptr(), mask)
    }
}

#[kunit_tests(mana_ib_rdma)]
mod tests {
    use super::*;

    #[test]
    fn a_job_runs_again_if_it_is_triggered_while_it_runs() -> Result {
        let (begun, released) = (Counter::new()?, Counter::new()?);
        let shared = (begun.clone(), released.clone());
        let job = spawn(move || {
            shared.0.add();
            let _ = shared.1.wait_for(1);
        })?;
        begun.wait_for(1)?;
        (0..5).for_each(|_| job.handle().schedule());
        assert_eq!(begun.get(), 1);

        released.add();
        begun.wait_for(2)?;
        drop(job);
        assert_eq!(begun.get(), 2);
        Ok(())
    }

    #[test]
    fn dropping_a_job_waits_for_it_and_disables_its_triggers() -> Result {
        let steps = Counter::new()?;
        let shared = steps.clone();
        let job = spawn(move || {
            shared.add();
            fsleep(Delta::from_millis(50));
            shared.add();
        })?;
        let trigger = job.handle();
        steps.wait_for(1)?;
        drop(job);
        assert_eq!(steps.get(), 2);

        trigger.schedule();
        // A job that was fired later has come and gone.
        let later = Counter::new()?;
        let shared = later.clone();
        let _job = spawn(move || shared.add())?;
        later.wait_for(1)?;
        assert_eq!(steps.get(), 2);
        Ok(())
    }

    #[test]
    fn revoking_waits_for_the_handler_and_lets_no_other_start() -> Result {
        let steps = Counter::new()?;
        // SAFETY: The counter was declared first, so it outlives the grant.
        let grant = unsafe { Revoker::new(ptr::from_ref(&*steps).cast_mut()) }?;
        let upcall = grant.share();
        let _caller = spawn(move || {
            upcall.with(|steps| {
                // SAFETY: The upcall gives a valid header.
                let steps: &Counter = unsafe { &*steps };
                steps.add();
                (0..50).for_each(|_| udelay(Delta::from_millis(1)));
                steps.add();
            });
        })?;
        steps.wait_for(1)?;
        grant.revoke();
        assert_eq!(steps.get(), 2);

        grant.share().with(|_| steps.add());
        assert_eq!(steps.get(), 2);
        Ok(())
    }

    #[test]
    fn dropping_a_grant_revokes_it() -> Result {
        let (mut header, mut calls) = (0u32, 0);
        // SAFETY: The header was declared first, so it outlives the grant.
        let grant = unsafe { Revoker::new(&raw mut header) }?;
        let upcall = grant.share();
        upcall.with(|_| calls += 1);
        drop(grant);
        upcall.with(|_| calls += 1);
        assert_eq!(calls, 1);
        Ok(())
    }

    #[test]
    fn a_budget_below_one_leaves_no_room() {
        for budget in [0, -1, c_int::MIN] {
            // SAFETY: The budget is not positive, so any array will do.
            let completions = unsafe { WcArray::new(ptr::null_mut(), budget) };
            assert!(!completions.has_room());
            assert_eq!(completions.count(), 0);
        }
    }

    #[test]
    fn a_list_stops_at_the_first_request_that_is_refused() {
        let mut list = [1, 2, 3].map(|id| receive(id, ptr::null_mut(), 0));
        let first = list.as_mut_ptr();
        // SAFETY: All three are in `list`, which outlives `receives` and is not used meanwhile.
        let mut receives = unsafe {
            (0..2).for_each(|index| (*first.add(index)).next = first.add(index + 1));
            RecvWrList::new(first)
        };

        let mut seen = 0;
        let result = receives.post_each(|_| {
            seen += 1;
            (seen != 2).then_some(()).ok_or(ENOMEM)
        });
        assert_eq!((result, seen), (Err(ENOMEM), 2));
        assert_eq!(receives.bad_wr(), first.wrapping_add(1).cast_const());
    }

    #[test]
    fn sges_are_read_in_place_unless_their_list_is_malformed() {
        let mut sge = bindings::ib_sge {
            addr: 1,
            length: 2,
            lkey: 3,
        };
        let (list, null) = (&raw mut sge, ptr::null_mut());
        for (sges, count, expected) in [
            (list, 1, Ok(Some((1, 2, 3)))),
            (null, 0, Ok(None)),
            (null, 1, Err(EINVAL)),
            (list, -1, Err(EINVAL)),
        ] {
            let (request, mut first) = (receive(0, sges, count), Err(ENODATA));
            // SAFETY: The request is alone, and has a positive count only of SGEs that exist.
            let _ = unsafe { RecvWrList::new(&request) }.post_each(|receive| {
                let sges = receive.sg_list().ok_or(EINVAL);
                first = sges.map(|it| it.first().map(|sge| (sge.addr, sge.length, sge.lkey)));
                Ok::<(), Error>(())
            });
            assert_eq!(first, expected);
        }
    }

    #[test]
    fn a_change_has_only_what_its_mask_names() -> Result {
        let change = change(bindings::IB_QP_QKEY, |attr| attr.qkey = 7)?;
        assert_eq!(change.qkey, Some(7));
        assert!(change.qp_state.is_none() && change.ah_attr.is_none() && change.port_num.is_none());
        Ok(())
    }

    #[test]
    fn a_change_to_an_unknown_state_or_without_a_route_is_refused() {
        for mask in [bindings::IB_QP_STATE, bindings::IB_QP_CUR_STATE] {
            assert_eq!(change(mask, |_| ()).err(), Some(EINVAL));
        }
        let without_gid = change(bindings::IB_QP_AV, |attr| {
            attr.ah_attr.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
            attr.ah_attr.ah_flags = bindings::IB_AH_GRH as u8;
            attr.ah_attr.grh.sgid_attr = ptr::null();
        });
        assert_eq!(without_gid.err(), Some(EINVAL));
    }

    #[test]
    fn a_change_is_judged_by_the_state_machine_of_the_core() -> Result {
        let mask = bindings::IB_QP_STATE | bindings::IB_QP_SQ_PSN;
        let to_rts = change(mask, |attr| attr.qp_state = bindings::IB_QPS_RTS)?;
        assert!(to_rts.modify_qp_is_ok(QpType::Ud, QpState::Rtr));
        assert!(!to_rts.modify_qp_is_ok(QpType::Ud, QpState::Reset));
        assert!(!to_rts.modify_qp_is_ok(QpType::Rc, QpState::Rtr));
        assert!(QpAttrChange::to(QpState::Err).modify_qp_is_ok(QpType::Ud, QpState::Rts));
        Ok(())
    }
}
