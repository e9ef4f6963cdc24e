// SPDX-License-Identifier: GPL-2.0

//! `mana_ib-<PCI address>/adapter_caps` in debugfs, which `mana-ib report` prints.
//!
//! It has the limits as the firmware states them. `query_device` shows only some, and adjusts them.

use gdma::hw::cmd::rnic::AdapterCaps;
use kernel::{device::Device, fmt, prelude::*, str::CString};

use super::kernel_rc::KernelRc;
use crate::kernel_ext::debugfs::TextFile;

pub(super) fn caps_file(pci: &Device, caps: &AdapterCaps, kernel_rc: KernelRc) -> Result<TextFile> {
    let dir = CString::try_from_fmt(fmt!("mana_ib-{}", pci.name()))?;
    let text = CString::try_from_fmt(fmt!("{}", CapsText(caps, kernel_rc)))?;
    TextFile::new(&dir, c"adapter_caps", text)
}

struct CapsText<'a>(&'a AdapterCaps, KernelRc);

impl fmt::Display for CapsText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        macro_rules! write_fields {
            ($($field:ident,)*) => {
                $(writeln!(f, "{}: {}", stringify!($field), self.0.$field)?;)*
            };
        }
        write_fields! {
            max_sq_id, max_rq_id, max_cq_id,
            max_qp_count, max_cq_count, max_mr_count, max_pd_count, mw_count, max_srq_count,
            max_inbound_read_limit, max_outbound_read_limit,
            max_requester_sq_size, max_responder_sq_size,
            max_requester_rq_size, max_responder_rq_size,
            max_send_sge_count, max_recv_sge_count, max_inline_data_size,
        }
        let features = self.0.feature_flags;
        writeln!(f, "features: {features:?}")?;
        f.write_fmt(fmt!("kernel_rc: {}\n", self.1))
    }
}
