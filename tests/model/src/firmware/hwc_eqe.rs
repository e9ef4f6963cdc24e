// SPDX-License-Identifier: GPL-2.0

//! The events that the firmware sends to mana.ko on the hardware channel's EQ. The formats are in
//! `hw_channel.h`.

use crate::bits::{pack, BitField};
use crate::queue::eq::Eqe;

// `union hwc_init_eq_id_db`.
const EQ_ID: BitField = BitField::bits(0, 15, 0);
const DOORBELL: BitField = BitField::bits(0, 31, 16);

// `union hwc_init_type_data`.
pub const VALUE: BitField = BitField::bits(0, 23, 0);
const DATA_TYPE: BitField = BitField::bits(0, 31, 24);

// `union hwc_init_soc_service_type`.
const SERVICE_TYPE: BitField = BitField::bits(0, 31, 28);

// The data types for `init_data`.
pub const INIT_DATA_CQID: u32 = 1;
pub const INIT_DATA_RQID: u32 = 2;
pub const INIT_DATA_SQID: u32 = 3;
pub const INIT_DATA_QUEUE_DEPTH: u32 = 4;
pub const INIT_DATA_MAX_REQUEST: u32 = 5;
pub const INIT_DATA_MAX_RESPONSE: u32 = 6;
pub const INIT_DATA_MAX_NUM_CQS: u32 = 7;
pub const INIT_DATA_PDID: u32 = 8;
pub const INIT_DATA_GPA_MKEY: u32 = 9;

// The data types for `reconfig`.
pub const DATA_CFG_HWC_TIMEOUT: u32 = 1;
pub const DATA_HW_LINK_CONNECT: u32 = 2;
pub const DATA_HW_LINK_DISCONNECT: u32 = 3;

// `enum gdma_service_type`.
pub const SERVICE_TYPE_RDMA_SUSPEND: u32 = 1;
pub const SERVICE_TYPE_RDMA_RESUME: u32 = 2;

fn build(eqe_type: u8, values: &[(BitField, u32)]) -> Eqe {
    let [detail] = pack(values);
    Eqe::new(eqe_type, detail)
}

pub fn init_eq_id_db(eq_id: u32, doorbell_page: u32) -> Eqe {
    build(
        Eqe::HWC_INIT_EQ_ID_DB,
        &[(EQ_ID, eq_id), (DOORBELL, doorbell_page)],
    )
}

pub fn init_data(data_type: u32, value: u32) -> Eqe {
    build(
        Eqe::HWC_INIT_DATA,
        &[(DATA_TYPE, data_type), (VALUE, value)],
    )
}

pub fn reconfig(data_type: u32, value: u32) -> Eqe {
    build(
        Eqe::HWC_SOC_RECONFIG_DATA,
        &[(DATA_TYPE, data_type), (VALUE, value)],
    )
}

pub fn service(service_type: u32) -> Eqe {
    build(Eqe::HWC_SOC_SERVICE, &[(SERVICE_TYPE, service_type)])
}
