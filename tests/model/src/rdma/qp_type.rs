// SPDX-License-Identifier: GPL-2.0

//! The types of QP that the RNIC has. Raw packet QPs are WQ objects of the Ethernet device.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QpType {
    Gsi,
    Ud,
    Rc,
    Uc,
}

impl QpType {
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Gsi | Self::Ud)
    }
}
