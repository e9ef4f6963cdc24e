// SPDX-License-Identifier: GPL-2.0

//! The hardware channel, the checks of every command's header, and the command trace.

use serde_json::{json, Value};

use super::support::guest::{build_request, guests};
use super::support::hw::{
    DOORBELL_OFFSET_CQ, DOORBELL_OFFSET_EQ, REPLY_HEADER_SIZE, REQUEST_HEADER_SIZE,
    SMC_DESTROY_HWC, SMC_RESPONSE,
};
use crate::doorbell::DB_PAGE_OFFSET;
use crate::firmware::message::fixed_size;
use crate::firmware::{commands, opcode};
use crate::objects::GdmaDevice;

#[test]
fn message_sizes_are_those_of_the_c_structures() {
    let sizes = [
        (opcode::GDMA_CREATE_QUEUE, 96, 36),
        (opcode::GDMA_CREATE_DMA_REGION, 64, 40),
        (opcode::GDMA_CREATE_MR, 88, 48),
        (opcode::MANA_QUERY_GF_STAT, 48, 256),
        (opcode::MANA_CREATE_WQ_OBJ, 96, 56),
        (opcode::MANA_CONFIG_VPORT_RX, 120, 40),
        (opcode::MANA_IB_GET_ADAPTER_CAP, 40, 112),
        (opcode::MANA_IB_CREATE_RC_QP, 160, 64),
        (opcode::MANA_IB_SET_QP_STATE, 184, 32),
        (opcode::MANA_IB_CREATE_UC_QP, 128, 56),
        (opcode::MANA_IB_QUERY_VF_COUNTERS, 48, 304),
    ];
    for (opcode, request, reply) in sizes {
        let found = commands().filter(|command| command.opcode == opcode);
        let mut found: Vec<_> = found
            .map(|command| {
                (
                    REQUEST_HEADER_SIZE + fixed_size(command.request),
                    REPLY_HEADER_SIZE + fixed_size(command.reply),
                )
            })
            .collect();
        found.dedup();
        assert_eq!(found, [(request, reply)], "{opcode:#x}");
    }
    let create_ud_qp = commands().filter(|command| command.opcode == opcode::MANA_IB_CREATE_UD_QP);
    let sizes: Vec<_> = create_ud_qp
        .map(|command| REQUEST_HEADER_SIZE + fixed_size(command.request))
        .collect();
    assert_eq!(sizes, [120, 112]);
}

#[test]
fn a_wrong_header_is_a_violation() {
    let [mut guest] = guests();
    for (field, value, violation) in [
        ("version", 2, "versions"),
        ("reply_version", 2, "versions"),
        ("size", 56, "header's size"),
        ("reply_size", 32, "expects a reply of 32"),
        ("reply_opcode", 1, "reply's opcode"),
        ("device", 3, "addressed to device"),
        ("opcode", 0x777, "no such command"),
    ] {
        assert_ne!(guest.command_status("create_pd", &[(field, value)]), 0);
        guest.expect_violation(violation);
    }
    assert_eq!(guest.op("objects", json!({}))["pd"], 0);
}

#[test]
fn a_wrong_length_or_a_reserved_byte_is_a_violation() {
    let [mut guest] = guests();
    let good = build_request("create_pd", &[], &[]).bytes;
    guest.send_raw_request(&good[..44]);
    guest.expect_violation("44 bytes, not 48");
    guest.send_raw_request(&[&good[..], &[0; 4]].concat());
    guest.expect_violation("52 bytes, not 48");
    assert_eq!(guest.send_raw_request(&good[..8]), None);
    guest.expect_violation("a request has 8 bytes");
    guest.send_raw_request(&[&good[..47], &[1]].concat());
    guest.expect_violation("reserved byte 47");
}

#[test]
fn an_object_left_when_the_channel_closes_is_a_violation() {
    let [mut guest] = guests();
    guest.command("create_pd", &[]);
    assert_eq!(guest.destroy_hwc(), SMC_RESPONSE | SMC_DESTROY_HWC);
    guest.expect_violation("{\"pd\": 1}");
}

#[test]
fn a_leak_after_a_failed_destroy_is_no_violation() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]).u64("pd");
    guest.op("command_fault", json!({"status": 1}));
    assert_eq!(guest.command_status("destroy_pd", &[("pd", pd)]), 1);
    assert_eq!(guest.op("objects", json!({}))["pd"], 1);
    guest.destroy_hwc();
}

#[test]
fn a_function_level_reset_destroys_the_objects() {
    let [mut guest] = guests();
    guest.command("create_pd", &[]);
    let (pci_exp_devctl, bcr_flr) = (0x48, 0x8000u16);
    guest
        .nic()
        .write_config(pci_exp_devctl, &bcr_flr.to_le_bytes());
    assert_eq!(guest.op("objects", json!({}))["pd"], 0);
}

#[test]
fn a_doorbell_with_a_wrong_register_queue_page_or_size_is_a_violation() {
    let [guest] = guests();
    let (page, eq) = (GdmaDevice::Hwc.doorbell_page(), guest.hwc_eq.id);
    guest.ring_doorbell(page, 0x10, eq, 0);
    guest.expect_violation("no register");
    guest.ring_doorbell(page, DOORBELL_OFFSET_CQ, 77, 0);
    guest.expect_violation("no such queue");
    guest.ring_doorbell(page + 1, DOORBELL_OFFSET_EQ, eq, 256);
    guest.expect_violation("belongs to doorbell page 1");
    guest.nic().write_bar(DB_PAGE_OFFSET, &[0; 4]);
    guest.expect_violation("stray write of 4 bytes");
}

#[test]
fn the_trace_records_a_commands_bytes_fields_and_ids() {
    let [mut guest] = guests();
    let path = std::env::temp_dir().join(format!("mana-model-trace-{}", std::process::id()));
    guest.op("trace_start", json!({"path": path}));
    guest.op("trace_mark", json!({"label": "here"}));
    let region = guest.create_dma_region(&[0x7000, 0x3000], 5, 5000);
    guest.op("trace_stop", json!({}));
    guest.command("create_pd", &[]);
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();

    let records: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let [mark, command] = &records[..] else {
        panic!("{text}")
    };
    assert_eq!(*mark, json!({"type": "mark", "label": "here"}));
    assert_eq!(
        (&command["name"], &command["status"]),
        (&json!("create_dma_region"), &json!(0))
    );
    assert_eq!(command["request"]["fields"]["offset"], 5);
    assert!(command["request"]["hex"]
        .as_str()
        .unwrap()
        .ends_with("00700000000000000030000000000000"));
    assert_eq!(
        command["request"]["ids"][2],
        json!({"name": "pages", "offset": 72, "size": 8, "kind": "address"})
    );
    assert_eq!(command["reply"]["fields"]["region"], region);
}
