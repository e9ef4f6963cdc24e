// SPDX-License-Identifier: GPL-2.0

//! The opcodes of firmware commands.

// `enum gdma_request_type`.
pub const GDMA_VERIFY_VF_DRIVER_VERSION: u32 = 0x01;
pub const GDMA_QUERY_MAX_RESOURCES: u32 = 0x02;
pub const GDMA_LIST_DEVICES: u32 = 0x03;
pub const GDMA_REGISTER_DEVICE: u32 = 0x04;
pub const GDMA_DEREGISTER_DEVICE: u32 = 0x05;
pub const GDMA_GENERATE_TEST_EQE: u32 = 0x0a;
pub const GDMA_CREATE_QUEUE: u32 = 0x0c;
pub const GDMA_DISABLE_QUEUE: u32 = 0x0d;
pub const GDMA_ALLOCATE_RESOURCE_RANGE: u32 = 0x16;
pub const GDMA_DESTROY_RESOURCE_RANGE: u32 = 0x18;
pub const GDMA_CREATE_DMA_REGION: u32 = 0x19;
pub const GDMA_DMA_REGION_ADD_PAGES: u32 = 0x1a;
pub const GDMA_DESTROY_DMA_REGION: u32 = 0x1b;
pub const GDMA_CREATE_PD: u32 = 0x1d;
pub const GDMA_DESTROY_PD: u32 = 0x1e;
pub const GDMA_CREATE_MR: u32 = 0x1f;
pub const GDMA_DESTROY_MR: u32 = 0x20;
pub const GDMA_QUERY_HWC_TIMEOUT: u32 = 0x54;
pub const GDMA_ALLOC_DM: u32 = 0x60;
pub const GDMA_DESTROY_DM: u32 = 0x61;

// `enum mana_command_code`.
pub const MANA_QUERY_DEV_CONFIG: u32 = 0x2_0001;
pub const MANA_QUERY_GF_STAT: u32 = 0x2_0002;
pub const MANA_CONFIG_VPORT_TX: u32 = 0x2_0003;
pub const MANA_CREATE_WQ_OBJ: u32 = 0x2_0004;
pub const MANA_DESTROY_WQ_OBJ: u32 = 0x2_0005;
pub const MANA_FENCE_RQ: u32 = 0x2_0006;
pub const MANA_CONFIG_VPORT_RX: u32 = 0x2_0007;
pub const MANA_QUERY_VPORT_CONFIG: u32 = 0x2_0008;
pub const MANA_QUERY_LINK_CONFIG: u32 = 0x2_000a;
pub const MANA_SET_BW_CLAMP: u32 = 0x2_000b;
pub const MANA_QUERY_PHY_STAT: u32 = 0x2_000c;

// `enum mana_ib_command_code`.
pub const MANA_IB_GET_ADAPTER_CAP: u32 = 0x3_0001;
pub const MANA_IB_CREATE_ADAPTER: u32 = 0x3_0002;
pub const MANA_IB_DESTROY_ADAPTER: u32 = 0x3_0003;
pub const MANA_IB_CONFIG_IP_ADDR: u32 = 0x3_0004;
pub const MANA_IB_CONFIG_MAC_ADDR: u32 = 0x3_0005;
pub const MANA_IB_CREATE_UD_QP: u32 = 0x3_0006;
pub const MANA_IB_DESTROY_UD_QP: u32 = 0x3_0007;
pub const MANA_IB_CREATE_CQ: u32 = 0x3_0008;
pub const MANA_IB_DESTROY_CQ: u32 = 0x3_0009;
pub const MANA_IB_CREATE_RC_QP: u32 = 0x3_000a;
pub const MANA_IB_DESTROY_RNIC_QP: u32 = 0x3_000b;
pub const MANA_IB_SET_QP_STATE: u32 = 0x3_000d;
pub const MANA_IB_CREATE_UC_QP: u32 = 0x3_0020;
pub const MANA_IB_QUERY_VF_COUNTERS: u32 = 0x3_0022;
pub const MANA_IB_QUERY_DEVICE_COUNTERS: u32 = 0x3_0023;
