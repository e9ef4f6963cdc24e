// SPDX-License-Identifier: GPL-2.0

//! The firmware channel, and the checks that every command passes.

use serde_json::{json, Value};

use super::guest::{bytes, guests, request, DESTROY_CHANNEL};
use crate::doorbell;
use crate::firmware::commands;
use crate::firmware::message::fixed_size;
use crate::objects::Device;

#[test]
fn message_sizes_are_those_of_the_c_structures() {
    let sizes = [
        (0x0c, 96, 36),
        (0x19, 64, 40),
        (0x1f, 88, 48),
        (0x2_0002, 48, 256),
        (0x2_0004, 96, 56),
        (0x2_0007, 120, 40),
        (0x3_0001, 40, 112),
        (0x3_000a, 160, 64),
        (0x3_000d, 184, 32),
        (0x3_0020, 128, 56),
        (0x3_0022, 48, 304),
    ];
    for (opcode, request, reply) in sizes {
        let found = commands().filter(|command| command.opcode == opcode);
        let mut found: Vec<_> = found
            .map(|command| {
                (
                    40 + fixed_size(command.request),
                    32 + fixed_size(command.reply),
                )
            })
            .collect();
        found.dedup();
        assert_eq!(found, [(request, reply)], "{opcode:#x}");
    }
    let create_ud_qp = commands().filter(|command| command.opcode == 0x3_0006);
    let sizes: Vec<_> = create_ud_qp
        .map(|command| 40 + fixed_size(command.request))
        .collect();
    assert_eq!(sizes, [120, 112]);
}

#[test]
fn a_wrong_header_is_a_violation() {
    let [mut guest] = guests();
    for (field, value, complaint) in [
        ("version", 2, "versions"),
        ("reply_version", 2, "versions"),
        ("size", 56, "header's size"),
        ("reply_size", 32, "expects a reply of 32"),
        ("reply_opcode", 1, "reply's opcode"),
        ("device", 3, "addressed to device"),
        ("opcode", 0x777, "no such command"),
    ] {
        assert_ne!(guest.status("create_pd", &[(field, value)]), 0);
        guest.expect_violation(complaint);
    }
    assert_eq!(guest.op("objects", json!({}))["pd"], 0);
}

#[test]
fn a_wrong_length_or_a_reserved_byte_is_a_violation() {
    let [mut guest] = guests();
    let good = request("create_pd", &[], &[]).bytes;
    guest.exchange(&good[..44]);
    guest.expect_violation("44 bytes, not 48");
    guest.exchange(&[&good[..], &[0; 4]].concat());
    guest.expect_violation("52 bytes, not 48");
    assert_eq!(guest.exchange(&good[..8]), None);
    guest.expect_violation("a request has 8 bytes");
    guest.exchange(&[&good[..47], &[1]].concat());
    guest.expect_violation("reserved byte 47");
}

#[test]
fn an_object_left_at_the_end_is_a_violation() {
    let [mut guest] = guests();
    guest.command("create_pd", &[]);
    assert_eq!(guest.mailbox(&bytes(&DESTROY_CHANNEL)), 0x82);
    guest.expect_violation("{\"pd\": 1}");
}

#[test]
fn a_failed_destroy_excuses_the_object() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]).u64("pd");
    guest.op("command_fault", json!({"status": 1}));
    assert_eq!(guest.status("destroy_pd", &[("pd", pd)]), 1);
    assert_eq!(guest.op("objects", json!({}))["pd"], 1);
    guest.mailbox(&bytes(&DESTROY_CHANNEL));
}

#[test]
fn a_function_level_reset_forgets_everything() {
    let [mut guest] = guests();
    guest.command("create_pd", &[]);
    guest.nic().write_config(0x48, &[0, 0x80]);
    assert_eq!(guest.op("objects", json!({}))["pd"], 0);
}

#[test]
fn a_doorbell_needs_a_register_a_queue_and_the_right_page() {
    let [guest] = guests();
    let (page, eq) = (Device::Channel.doorbell_page(), guest.channel_eq.id);
    guest.ring(page, 0x10, eq, 0);
    guest.expect_violation("no register");
    guest.ring(page, doorbell::CQ, 77, 0);
    guest.expect_violation("no such queue");
    guest.ring(page + 1, doorbell::EQ, eq, 256);
    guest.expect_violation("belongs to doorbell page 1");
    guest.nic().write_bar(doorbell::OFFSET, &[0; 4]);
    guest.expect_violation("stray write of 4 bytes");
}

#[test]
fn the_trace_has_the_bytes_the_fields_and_the_places_of_handles() {
    let [mut guest] = guests();
    let path = std::env::temp_dir().join(format!("mana-model-trace-{}", std::process::id()));
    guest.op("trace_start", json!({"path": path}));
    guest.op("trace_mark", json!({"label": "here"}));
    let region = guest.region(&[0x7000, 0x3000], 5, 5000);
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
