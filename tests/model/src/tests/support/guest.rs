// SPDX-License-Identifier: GPL-2.0

//! A guest with the parts of mana.ko that drive a NIC through its BAR and its memory.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{json, Value};
use vm_memory::MmapRegion;

use super::hw::{
    CQE_REPLY_SIZE, DOORBELL_OFFSET_RQ, DOORBELL_OFFSET_SQ, HEADER_OOB_CODE_SHIFT, OWNER_SHIFT,
    PAGE_SIZE, QUEUE_EQ, REG_DB_PAGE_OFFSET, REG_DB_PAGE_SIZE, REG_SHM_OFFSET, SMC_DESTROY_HWC,
    SMC_ESTABLISH_HWC, SMC_HEADER_OFFSET, SMC_RESPONSE,
};
use crate::bits::{le_value, le_word};
use crate::config::Config;
use crate::fabric::Fabric;
use crate::firmware::commands;
use crate::firmware::hwc::Hwc;
use crate::firmware::message::{fixed_size, Message, REPLY_HEADER, REQUEST_HEADER};
use crate::nic::Nic;
use crate::objects::GdmaDevice;
use crate::queue::wqe::Sge;

const RAM_START: u64 = 1 << 32;
const RAM_SIZE: usize = 8 << 20;

/// The driver's view of a ring of one page.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub id: u32,
    pub address: u64,
    /// For a work queue, the bytes posted. For a CQ or an EQ, the entries read.
    pub head: u32,
}

/// A guest that has set up the hardware channel. Dropping it fails the test if a violation is left
/// that the test has not expected.
pub struct Guest {
    fabric: Rc<RefCell<Fabric>>,
    pub index: usize,
    next_free: u64,
    pub hwc_eq: Ring,
    cq: Ring,
    rq: Ring,
    sq: Ring,
    request_buffer: u64,
    reply_buffer: u64,
}

/// Boots `N` guests on one switch.
pub fn guests<const N: usize>() -> [Guest; N] {
    let fabric = Rc::new(RefCell::new(Fabric::new(N, &Config::default())));
    std::array::from_fn(|index| Guest::boot(fabric.clone(), index))
}

pub fn le_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn sge_words(sge: Sge) -> [u32; 4] {
    [
        sge.address as u32,
        (sge.address >> 32) as u32,
        sge.mem_key,
        sge.size,
    ]
}

/// Builds a WQE. `flags` are added to the `flags` word of its header.
pub fn build_wqe(flags: u32, oob: &[u32], sges: &[Sge]) -> Vec<u8> {
    let oob_code = oob.len().min(7) as u32;
    let mut words = [
        &[
            0,
            sges.len() as u32 | oob_code << HEADER_OOB_CODE_SHIFT | flags,
        ],
        oob,
    ]
    .concat();
    words.extend(sges.iter().copied().flat_map(sge_words));
    words.resize(words.len().next_multiple_of(8), 0);
    le_bytes(&words)
}

pub fn sge(address: u64, mem_key: u32, size: usize) -> Sge {
    Sge {
        address,
        mem_key,
        size: size as u32,
    }
}

/// Builds a request with a valid header and the given fields, followed by `list`.
pub fn build_request(name: &str, fields: &[(&str, u64)], list: &[u64]) -> Message {
    let request_type = fields
        .iter()
        .find(|field| field.0 == "type")
        .map_or(0, |field| field.1 as u32);
    let mut named = commands().filter(|command| command.name == name);
    let command = named
        .find(|command| {
            command
                .selector
                .is_none_or(|(_, types)| types.contains(&request_type))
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

impl Ring {
    pub fn with_id(self, id: u32) -> Self {
        Self { id, ..self }
    }
}

impl Guest {
    fn boot(fabric: Rc<RefCell<Fabric>>, index: usize) -> Self {
        let ring = |id: u32, page: u64| Ring {
            id,
            address: RAM_START + page * PAGE_SIZE,
            head: 0,
        };
        let mut guest = Self {
            fabric,
            index,
            next_free: RAM_START + 6 * PAGE_SIZE,
            hwc_eq: ring(Hwc::EQ_ID, 0),
            cq: ring(Hwc::CQ_ID, 1),
            rq: ring(Hwc::RQ_ID, 2),
            sq: ring(Hwc::SQ_ID, 3),
            request_buffer: RAM_START + 4 * PAGE_SIZE,
            reply_buffer: RAM_START + 5 * PAGE_SIZE,
        };
        guest
            .nic()
            .memory
            .map(RAM_START, MmapRegion::new(RAM_SIZE).unwrap(), true);
        let mut message = Vec::new();
        for ring in [guest.hwc_eq, guest.cq, guest.rq, guest.sq] {
            message.extend(&(ring.address / PAGE_SIZE).to_le_bytes()[..6]);
        }
        message.extend(le_bytes(&[0, SMC_ESTABLISH_HWC]));
        assert_eq!(
            guest.smc_request(&message),
            SMC_RESPONSE | SMC_ESTABLISH_HWC
        );
        guest.post_reply_buffer();
        for device in [GdmaDevice::Eth, GdmaDevice::Rdma] {
            guest.command("register_device", &[("device", device as u64)]);
        }
        guest
    }

    pub fn nic(&self) -> RefMut<'_, Nic> {
        RefMut::map(self.fabric.borrow_mut(), |fabric| {
            &mut fabric.nics[self.index]
        })
    }

    fn read_register(&self, offset: u64) -> u64 {
        let mut value = [0; 8];
        self.nic().read_bar(offset, &mut value);
        le_value(&value)
    }

    /// Writes a request to the shared memory, and returns the header of the response.
    fn smc_request(&self, message: &[u8]) -> u32 {
        let shmem = self.read_register(REG_SHM_OFFSET);
        self.nic().write_bar(shmem, message);
        self.read_register(shmem + SMC_HEADER_OFFSET) as u32
    }

    /// Tears down the hardware channel, and returns the header of the response.
    pub fn destroy_hwc(&self) -> u32 {
        self.smc_request(&le_bytes(&[0, 0, 0, 0, 0, 0, 0, SMC_DESTROY_HWC]))
    }

    pub fn ring_doorbell(&self, page: u32, register: u64, id: u32, tail_ptr: u32) {
        let offset = self.read_register(REG_DB_PAGE_OFFSET)
            + u64::from(page) * self.read_register(REG_DB_PAGE_SIZE)
            + register;
        self.nic().write_bar(offset, &le_bytes(&[id, tail_ptr]));
        self.fabric.borrow_mut().run_until_idle();
    }

    pub fn allocate(&mut self, pages: u64) -> u64 {
        self.next_free += pages * PAGE_SIZE;
        self.next_free - pages * PAGE_SIZE
    }

    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.nic().memory.read(address, &mut data);
        data
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        self.nic().memory.write(address, data);
    }

    /// Writes a WQE to a ring without ringing the doorbell.
    pub fn write_wqe(&self, ring: &mut Ring, wqe: &[u8]) {
        for unit in wqe.chunks(32) {
            self.write(ring.address + u64::from(ring.head) % PAGE_SIZE, unit);
            ring.head += 32;
        }
    }

    pub fn post(&self, page: u32, register: u64, ring: &mut Ring, wqe: &[u8]) {
        self.write_wqe(ring, wqe);
        self.ring_doorbell(page, register, ring.id, ring.head);
    }

    /// Reads the new entries of a CQ (16 words) or an EQ (4 words).
    pub fn poll<const WORDS: usize>(&self, ring: &mut Ring) -> Vec<[u32; WORDS]> {
        let entries = PAGE_SIZE as u32 / (WORDS as u32 * 4);
        std::iter::from_fn(|| {
            let entry = self.read(
                ring.address + u64::from(ring.head % entries) * WORDS as u64 * 4,
                WORDS * 4,
            );
            let is_new = le_word(&entry, WORDS - 1) >> OWNER_SHIFT == (ring.head / entries + 1) % 8;
            ring.head += u32::from(is_new);
            is_new.then(|| std::array::from_fn(|index| le_word(&entry, index)))
        })
        .collect()
    }

    /// Reads the new EQEs of an EQ, and returns the type and the first word of each.
    pub fn events(&self, eq: &mut Ring) -> Vec<(u8, u32)> {
        self.poll::<4>(eq)
            .iter()
            .map(|eqe| (eqe[3] as u8, eqe[0]))
            .collect()
    }

    /// Posts a WQE with one buffer to a queue of the hardware channel, and returns the advanced
    /// ring.
    fn post_to_hwc(
        &self,
        register: u64,
        mut ring: Ring,
        oob: &[u32],
        address: u64,
        size: usize,
    ) -> Ring {
        let wqe = build_wqe(0, oob, &[sge(address, GdmaDevice::Hwc.gpa_mkey(), size)]);
        self.post(GdmaDevice::Hwc.doorbell_page(), register, &mut ring, &wqe);
        ring
    }

    fn post_reply_buffer(&mut self) {
        self.rq = self.post_to_hwc(
            DOORBELL_OFFSET_RQ,
            self.rq,
            &[0; 2],
            self.reply_buffer,
            PAGE_SIZE as usize,
        );
    }

    /// Sends any bytes as a request, and returns the reply if it comes at once.
    pub fn send_raw_request(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        self.write(self.request_buffer, request);
        self.sq = self.post_to_hwc(
            DOORBELL_OFFSET_SQ,
            self.sq,
            &[0; 6],
            self.request_buffer,
            request.len(),
        );
        self.take_reply()
    }

    pub fn take_reply(&mut self) -> Option<Vec<u8>> {
        let mut cq = self.cq;
        let cqe = self.poll::<16>(&mut cq).pop()?;
        self.cq = cq;
        let reply = self.read(self.reply_buffer, cqe[CQE_REPLY_SIZE] as usize);
        self.post_reply_buffer();
        Some(reply)
    }

    pub fn send(&mut self, request: &Message) -> Message {
        let command = commands().find(|command| command.opcode == request.u32("opcode"));
        let reply = self.send_raw_request(&request.bytes).expect("no reply");
        Message::new(
            REPLY_HEADER,
            command.map_or(&[], |command| command.reply),
            reply,
        )
    }

    pub fn command_status(&mut self, name: &str, fields: &[(&str, u64)]) -> u32 {
        self.send(&build_request(name, fields, &[])).u32("status")
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn command(&mut self, name: &str, fields: &[(&str, u64)]) -> Message {
        let reply = self.send(&build_request(name, fields, &[]));
        assert_eq!(reply.u32("status"), 0, "{name}");
        reply
    }

    pub fn create_dma_region(&mut self, pages: &[u64], offset: u64, length: u64) -> u64 {
        let count = pages.len() as u64;
        let fields = [
            ("length", length),
            ("offset", offset),
            ("page_count", count),
            ("list_length", count),
        ];
        self.send(&build_request("create_dma_region", &fields, pages))
            .u64("region")
    }

    /// Allocates a ring that has no id yet, and returns it with the handle of its DMA region.
    pub fn new_ring(&mut self) -> (Ring, u64) {
        let address = self.allocate(1);
        (
            Ring {
                address,
                ..Ring::default()
            },
            self.create_dma_region(&[address], 0, PAGE_SIZE),
        )
    }

    pub fn create_eq(&mut self, device: GdmaDevice) -> Ring {
        let (ring, region) = self.new_ring();
        let fields = [
            ("device", device as u64),
            ("type", QUEUE_EQ),
            ("pd_id", device.pdid().into()),
            ("doorbell", device.doorbell_page().into()),
            ("region", region),
            ("queue_size", PAGE_SIZE),
        ];
        ring.with_id(self.command("create_eq", &fields).u32("eq_id"))
    }

    pub fn try_op(&self, op: &str, mut arguments: Value) -> Result<Value, String> {
        arguments["op"] = json!(op);
        arguments["nic"] = json!(self.index);
        let mut fabric = self.fabric.borrow_mut();
        let answer =
            crate::control::execute(&mut fabric, serde_json::from_value(arguments).unwrap());
        fabric.run_until_idle();
        answer
    }

    #[track_caller]
    pub fn op(&self, op: &str, arguments: Value) -> Value {
        self.try_op(op, arguments).unwrap()
    }

    /// Fires the timers that expire within `time`.
    pub fn advance_time(&self, time: Duration) {
        self.fabric.borrow_mut().fire_timers(Instant::now() + time);
    }

    pub fn take_violations(&self) -> Vec<String> {
        self.fabric.borrow().violations.take()
    }

    /// Asserts that there is exactly one violation, and that it contains `text`.
    #[track_caller]
    pub fn expect_violation(&self, text: &str) {
        let found = self.take_violations();
        assert!(
            matches!(&found[..], [only] if only.contains(text)),
            "expected {text:?}, got {found:?}"
        );
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.take_violations(), [""; 0]);
        }
    }
}
