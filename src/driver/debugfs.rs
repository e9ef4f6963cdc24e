// SPDX-License-Identifier: GPL-2.0

//! `mana_ib-<PCI address>/adapter_caps` in debugfs, which `mana-ib report` prints.
//!
//! It has the limits as the firmware states them. `query_device` shows only some, and adjusts them.

use gdma::hw::cmd::rnic::AdapterCaps;
use kernel::{
    debugfs::{Dir, File, Writer},
    device::Device,
    fmt,
    prelude::*,
    str::CString,
};

use super::kernel_rc::KernelRc;

pub(super) type CapsFile = Pin<KBox<File<CapsText>>>;

pub(super) fn caps_file(pci: &Device, caps: &AdapterCaps) -> Result<CapsFile> {
    let dir = Dir::new(&CString::try_from_fmt(fmt!("mana_ib-{}", pci.name()))?);
    let text = CapsText(caps.clone());
    KBox::pin_init(dir.read_only_file(c"adapter_caps", text), GFP_KERNEL)
}

pub(super) struct CapsText(AdapterCaps);

impl Writer for CapsText {
    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        f.write_fmt(fmt!("kernel_rc: {}\n", KernelRc::new(features)))
    }
}
