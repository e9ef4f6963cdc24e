// SPDX-License-Identifier: GPL-2.0

//! Just enough of mana.ko to drive a NIC through its BAR and its memory.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{json, Value};
use vm_memory::MmapRegion;

use crate::bits::{le, word};
use crate::config::Config;
use crate::fabric::Fabric;
use crate::firmware::message::{fixed_size, Message, REPLY_HEADER, REQUEST_HEADER};
use crate::firmware::{commands, Channel};
use crate::nic::Nic;
use crate::objects::Device;
use crate::queue::Sge;
use crate::{control, doorbell};

pub const PAGE: u64 = 4096;
pub const DESTROY_CHANNEL: [u32; 8] = [0, 0, 0, 0, 0, 0, 0, 2];
const RAM: u64 = 1 << 32;
const RAM_SIZE: usize = 8 << 20;

/// The driver's view of a ring of one page.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub id: u32,
    pub address: u64,
    /// Bytes posted, or entries read.
    pub head: u32,
}

/// A guest whose firmware channel is up. Its test fails on any violation that it did not expect.
pub struct Guest {
    fabric: Rc<RefCell<Fabric>>,
    pub index: usize,
    next_free: u64,
    pub channel_eq: Ring,
    cq: Ring,
    rq: Ring,
    sq: Ring,
    buffer: u64,
}

/// `N` guests on one switch.
pub fn guests<const N: usize>() -> [Guest; N] {
    let fabric = Rc::new(RefCell::new(Fabric::new(N, &Config::default())));
    std::array::from_fn(|index| Guest::boot(fabric.clone(), index))
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A WQE. `flags` go into the second word of its header.
pub fn wqe(flags: u32, oob: &[u32], sges: &[Sge]) -> Vec<u8> {
    let code = oob.len().min(7) as u32;
    let mut words = [&[0, sges.len() as u32 | code << 8 | flags], oob].concat();
    for sge in sges {
        words.extend([
            sge.address as u32,
            (sge.address >> 32) as u32,
            sge.key,
            sge.length,
        ]);
    }
    words.resize(words.len().next_multiple_of(8), 0);
    bytes(&words)
}

pub fn sge(address: u64, key: u32, length: usize) -> Sge {
    Sge {
        address,
        key,
        length: length as u32,
    }
}

/// A well-formed request with these fields, and then this list.
pub fn request(name: &str, fields: &[(&str, u64)], list: &[u64]) -> Message {
    let kind = fields
        .iter()
        .find(|field| field.0 == "type")
        .map_or(0, |field| field.1 as u32);
    let mut named = commands().filter(|command| command.name == name);
    let command = named
        .find(|command| {
            command
                .selector
                .is_none_or(|(_, kinds)| kinds.contains(&kind))
        })
        .unwrap();
    let mut request = Message::zeroed(REQUEST_HEADER, command.request);
    request
        .bytes
        .extend(list.iter().flat_map(|item| item.to_le_bytes()));
    request.set("size", request.bytes.len() as u64);
    request.set("opcode", command.opcode);
    request.set("reply_opcode", command.opcode);
    request.set("version", command.versions[0].0);
    request.set("reply_version", command.versions[0].1);
    request.set(
        "reply_size",
        (fixed_size(REPLY_HEADER) + fixed_size(command.reply)) as u64,
    );
    request.set(
        "device",
        command.devices.last().map_or(0, |&device| device as u32),
    );
    for &(name, value) in fields {
        request.set(name, value);
    }
    request
}

impl Guest {
    fn boot(fabric: Rc<RefCell<Fabric>>, index: usize) -> Self {
        let ring = |id: u32, page: u64| Ring {
            id,
            address: RAM + page * PAGE,
            head: 0,
        };
        let mut guest = Self {
            fabric,
            index,
            next_free: RAM + 6 * PAGE,
            channel_eq: ring(Channel::EQ, 0),
            cq: ring(Channel::CQ, 1),
            rq: ring(Channel::RQ, 2),
            sq: ring(Channel::SQ, 3),
            buffer: RAM + 4 * PAGE,
        };
        guest
            .nic()
            .memory
            .map(RAM, MmapRegion::new(RAM_SIZE).unwrap(), true);
        let mut message = Vec::new();
        for ring in [guest.channel_eq, guest.cq, guest.rq, guest.sq] {
            message.extend(&(ring.address / PAGE).to_le_bytes()[..6]);
        }
        assert_eq!(guest.mailbox(&[message, bytes(&[0, 1])].concat()), 0x81);
        guest.post_reply_buffer();
        for device in [Device::Eth, Device::Rdma] {
            guest.command("register_device", &[("device", device as u64)]);
        }
        guest
    }

    pub fn nic(&self) -> RefMut<'_, Nic> {
        RefMut::map(self.fabric.borrow_mut(), |fabric| {
            &mut fabric.nics[self.index]
        })
    }

    fn register(&self, offset: u64) -> u64 {
        let mut value = [0; 8];
        self.nic().read_bar(offset, &mut value);
        le(&value)
    }

    /// Fills the mailbox, and returns the response.
    pub fn mailbox(&self, message: &[u8]) -> u32 {
        let mailbox = self.register(0x18);
        self.nic().write_bar(mailbox, message);
        self.register(mailbox + 28) as u32
    }

    pub fn ring(&self, page: u32, register: u64, id: u32, argument: u32) {
        let offset = self.register(0x8) + u64::from(page) * self.register(0x10) + register;
        self.nic().write_bar(offset, &bytes(&[id, argument]));
        self.fabric.borrow_mut().settle();
    }

    pub fn allocate(&mut self, pages: u64) -> u64 {
        self.next_free += pages * PAGE;
        self.next_free - pages * PAGE
    }

    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.nic().memory.read(address, &mut data);
        data
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        self.nic().memory.write(address, data);
    }

    /// Writes a WQE without ringing.
    pub fn put(&self, ring: &mut Ring, wqe: &[u8]) {
        for unit in wqe.chunks(32) {
            self.write(ring.address + u64::from(ring.head) % PAGE, unit);
            ring.head += 32;
        }
    }

    pub fn post(&self, page: u32, register: u64, ring: &mut Ring, wqe: &[u8]) {
        self.put(ring, wqe);
        self.ring(page, register, ring.id, ring.head);
    }

    /// Reads the new entries of a CQ (16 words) or an EQ (4 words).
    pub fn poll<const WORDS: usize>(&self, ring: &mut Ring) -> Vec<[u32; WORDS]> {
        let entries = PAGE as u32 / (WORDS as u32 * 4);
        std::iter::from_fn(|| {
            let entry = self.read(
                ring.address + u64::from(ring.head % entries) * WORDS as u64 * 4,
                WORDS * 4,
            );
            let is_new = word(&entry, WORDS - 1) >> 29 == (ring.head / entries + 1) % 8;
            ring.head += u32::from(is_new);
            is_new.then(|| std::array::from_fn(|index| word(&entry, index)))
        })
        .collect()
    }

    /// The type and first detail of the new events of an EQ.
    pub fn events(&self, eq: &mut Ring) -> Vec<(u8, u32)> {
        self.poll::<4>(eq)
            .iter()
            .map(|eqe| (eqe[3] as u8, eqe[0]))
            .collect()
    }

    fn post_reply_buffer(&mut self) {
        let (mut rq, device) = (self.rq, Device::Channel);
        let buffer = sge(self.buffer + PAGE, device.key(), PAGE as usize);
        self.post(
            device.doorbell_page(),
            doorbell::RECV,
            &mut rq,
            &wqe(0, &[0; 2], &[buffer]),
        );
        self.rq = rq;
    }

    /// Sends any bytes as a request, and returns the reply if it comes at once.
    pub fn exchange(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let (mut sq, device) = (self.sq, Device::Channel);
        self.write(self.buffer, request);
        let buffer = sge(self.buffer, device.key(), request.len());
        self.post(
            device.doorbell_page(),
            doorbell::SEND,
            &mut sq,
            &wqe(0, &[0; 6], &[buffer]),
        );
        self.sq = sq;
        self.take_reply()
    }

    pub fn take_reply(&mut self) -> Option<Vec<u8>> {
        let mut cq = self.cq;
        let cqe = self.poll::<16>(&mut cq).pop()?;
        self.cq = cq;
        let reply = self.read(self.buffer + PAGE, cqe[6] as usize);
        self.post_reply_buffer();
        Some(reply)
    }

    pub fn send(&mut self, request: &Message) -> Message {
        let command = commands().find(|command| command.opcode == request.u32("opcode"));
        let reply = self.exchange(&request.bytes).expect("no reply");
        Message::new(
            REPLY_HEADER,
            command.map_or(&[], |command| command.reply),
            reply,
        )
    }

    pub fn status(&mut self, name: &str, fields: &[(&str, u64)]) -> u32 {
        self.send(&request(name, fields, &[])).u32("status")
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn command(&mut self, name: &str, fields: &[(&str, u64)]) -> Message {
        let reply = self.send(&request(name, fields, &[]));
        assert_eq!(reply.u32("status"), 0, "{name}");
        reply
    }

    pub fn region(&mut self, pages: &[u64], offset: u64, length: u64) -> u64 {
        let count = pages.len() as u64;
        let fields = [
            ("length", length),
            ("offset", offset),
            ("page_count", count),
            ("list_length", count),
        ];
        self.send(&request("create_dma_region", &fields, pages))
            .u64("region")
    }

    /// A ring that has no id yet, and its region.
    pub fn new_ring(&mut self) -> (Ring, u64) {
        let address = self.allocate(1);
        (
            Ring {
                address,
                ..Ring::default()
            },
            self.region(&[address], 0, PAGE),
        )
    }

    pub fn create_eq(&mut self, device: Device) -> Ring {
        let (ring, region) = self.new_ring();
        let fields = [
            ("device", device as u64),
            ("type", 4),
            ("pd_id", device.pd().into()),
            ("doorbell", device.doorbell_page().into()),
            ("region", region),
            ("queue_size", PAGE),
        ];
        Ring {
            id: self.command("create_eq", &fields).u32("eq_id"),
            ..ring
        }
    }

    pub fn try_op(&self, op: &str, mut arguments: Value) -> Result<Value, String> {
        arguments["op"] = json!(op);
        arguments["nic"] = json!(self.index);
        let mut fabric = self.fabric.borrow_mut();
        let answer = control::execute(&mut fabric, serde_json::from_value(arguments).unwrap());
        fabric.settle();
        answer
    }

    #[track_caller]
    pub fn op(&self, op: &str, arguments: Value) -> Value {
        self.try_op(op, arguments).unwrap()
    }

    /// Fires the timers that are due within `time`.
    pub fn skip(&self, time: Duration) {
        self.fabric.borrow_mut().fire_timers(Instant::now() + time);
    }

    pub fn violations(&self) -> Vec<String> {
        self.fabric.borrow().violations.take()
    }

    /// Requires exactly one violation, which contains `text`.
    #[track_caller]
    pub fn expect_violation(&self, text: &str) {
        let found = self.violations();
        assert!(
            matches!(&found[..], [only] if only.contains(text)),
            "expected {text:?}, got {found:?}"
        );
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.violations(), [""; 0]);
        }
    }
}
