// SPDX-License-Identifier: GPL-2.0

//! How the firmware numbers and sizes its objects.

use crate::error::{is_accepted, Error, Result};
use crate::json::Json;
use crate::loopback::Rnic;
use crate::sys::PAGE_SIZE;
use crate::verbs::memory::access;
use crate::verbs::qp::{QpCap, QpKind};

/// The most WRs that a QP is tried with. Its rings then pin 6 MiB.
const MAX_WR: u32 = 1 << 16;

pub fn rkey_is_lkey(rnic: &Rnic) -> Result<Json> {
    Ok((rnic.remote.mr.rkey == rnic.remote.mr.lkey).into())
}

pub fn keys_are_reused(rnic: &Rnic) -> Result<Json> {
    let short_lived_key = || {
        rnic.pd
            .buffer(PAGE_SIZE, access::LOCAL_WRITE)
            .map(|buffer| buffer.mr.lkey)
    };
    let first = short_lived_key()?;
    Ok((short_lived_key()? == first).into())
}

pub fn qp_numbers_are_reused(rnic: &Rnic) -> Result<Json> {
    let short_lived_number = || {
        rnic.qp(QpKind::Rc, QpCap::SMALL, None)
            .map(|qp| qp.qp_num())
    };
    let first = short_lived_number()?;
    Ok((short_lived_number()? == first).into())
}

/// Whether the firmware limits a ring's bytes, and so takes more WQEs if they are small.
pub fn takes_more_than_max_qp_wr(rnic: &Rnic) -> Result<Json> {
    let max_wr = rnic.attr.max_qp_wr.saturating_mul(2);
    if max_wr > MAX_WR {
        return Err(Error::Skipped(format!(
            "a QP of {max_wr} WRs would pin too much memory"
        )));
    }
    let cap = QpCap {
        max_wr,
        max_send_sge: 1,
        max_recv_sge: 1,
    };
    is_accepted(rnic.qp(QpKind::Rc, cap, None)).map(Json::from)
}
