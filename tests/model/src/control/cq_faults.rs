// SPDX-License-Identifier: GPL-2.0

//! The ops that write false entries to a CQ or an EQ.

use super::select::{find_cq, select_cq};
use super::{Arguments, Op, OpResult};
use crate::nic::Nic;
use crate::queue::cq::{Cqe, CQE_WORDS};
use crate::queue::eq::Eqe;
use crate::queue::wq::WqType;

pub const OPS: &[Op] = &[
    ("write_cqe", write_cqe),
    ("repeat_cqe", repeat_cqe),
    ("overrun_cq", overrun_cq),
    ("throttle", throttle),
    ("write_eqe", write_eqe),
];

fn write_cqe(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (id, wq) = select_cq(nic, &mut args)?;
    let (words, owner_bits): (Vec<u32>, Option<u32>) =
        (args.required("words")?, args.optional("owner")?);
    let count = args.optional("count")?.unwrap_or(1u16);
    args.end()?;
    if words.len() > CQE_WORDS || owner_bits.is_some_and(|bits| bits > Cqe::OWNER_BITS.max()) {
        return Err("a CQE has 16 words and 3 owner bits".into());
    }
    let (wq_type, wq_id) = wq.unwrap_or((WqType::Recv, 0));
    if let Some(cq) = nic.objects.cqs.get_mut(&id) {
        for _ in 0..count {
            cq.push(
                &nic.memory,
                Cqe::from_words(wq_type, wq_id, &words),
                owner_bits,
            );
        }
    }
    nic.notify_if_armed(id);
    Ok(())
}

fn repeat_cqe(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (id, _) = select_cq(nic, &mut args)?;
    args.end()?;
    let cqe = *find_cq(nic, id)?
        .history
        .back()
        .ok_or("no CQE has been written")?;
    nic.post_cqe(id, cqe);
    Ok(())
}

fn overrun_cq(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (id, _) = select_cq(nic, &mut args)?;
    args.end()?;
    find_cq(nic, id)?.skip_pass();
    nic.post_cqe(id, Cqe::default());
    Ok(())
}

fn throttle(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let ((id, _), count) = (select_cq(nic, &mut args)?, args.optional("count")?);
    args.end()?;
    find_cq(nic, id)?.throttled_events = count.unwrap_or(1);
    Ok(())
}

fn write_eqe(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (eq_id, mut eqe) = (args.required("eq")?, Eqe::new(args.required("type")?, 0));
    let words: Vec<u32> = args.optional("words")?.unwrap_or_default();
    args.end()?;
    eqe.details
        .get_mut(..words.len())
        .ok_or("an EQE has 3 words of detail")?
        .copy_from_slice(&words);
    if !nic.objects.eqs.contains_key(&eq_id) {
        return Err(format!("there is no EQ {eq_id}"));
    }
    nic.post_eqes(eq_id, &[eqe]);
    Ok(())
}
