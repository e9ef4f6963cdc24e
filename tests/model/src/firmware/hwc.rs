// SPDX-License-Identifier: GPL-2.0

//! The hardware channel (HWC): the queues that carry firmware commands and their replies.

use std::collections::VecDeque;

use super::hwc_eqe;
use super::message::{fixed_size, REQUEST_HEADER};
use crate::bits::BitField;
use crate::dma_region::{DmaRegion, MANA_PAGE_SIZE};
use crate::eth::Vport;
use crate::mr::{access, Mr};
use crate::nic::Nic;
use crate::objects::GdmaDevice;
use crate::queue::cq::{CompletionQueue, CqOwner, Cqe};
use crate::queue::eq::{Eqe, EventQueue};
use crate::queue::wq::{WorkQueue, WqOwner, WqType};

const MAX_MESSAGE_SIZE: u32 = 4096;
/// How many commands the driver may have outstanding.
const QUEUE_DEPTH: u32 = 1;
const DEVICE: GdmaDevice = GdmaDevice::Hwc;

// `struct hwc_rx_oob`, the CQE for a reply.
const WQE_OFFSET: BitField = BitField::word(3);
const TX_OOB_DATA_SIZE: BitField = BitField::word(6);

/// The state of an established channel.
#[derive(Default)]
pub struct Hwc {
    /// The replies that wait for the driver to post a receive buffer.
    pending_replies: VecDeque<Vec<u8>>,
    /// The replies that wait for the `release_replies` op, oldest first.
    held_replies: Vec<Vec<u8>>,
}

impl Hwc {
    pub const EQ_ID: u32 = 1;
    pub const CQ_ID: u32 = 1;
    pub const SQ_ID: u32 = 8;
    pub const RQ_ID: u32 = 4;
}

impl Nic {
    /// Creates the channel's queues and the vports, and tells the driver about the channel.
    pub(super) fn establish_hwc(&mut self, [eq, cq, rq, sq]: [DmaRegion; 4], vector: usize) {
        let (size, page) = (MANA_PAGE_SIZE as u32, DEVICE.doorbell_page());
        let objects = &mut self.objects;
        objects.hwc = Some(Hwc::default());
        objects.vports = (0..self.config.ports)
            .map(|port| Vport::new(self.index as u8, port))
            .collect();
        objects
            .mr_table
            .mrs
            .insert(DEVICE.gpa_mkey(), Mr::gpa(DEVICE.pdid()));
        objects
            .eqs
            .insert(Hwc::EQ_ID, EventQueue::new(DEVICE, eq, vector));
        objects.cqs.insert(
            Hwc::CQ_ID,
            CompletionQueue::new(CqOwner::Hwc, cq, size, Hwc::EQ_ID, page),
        );
        for (wq_type, id, region) in [
            (WqType::Recv, Hwc::RQ_ID, rq),
            (WqType::Send, Hwc::SQ_ID, sq),
        ] {
            objects.wqs.insert(
                (wq_type, id),
                WorkQueue::new(wq_type, WqOwner::Hwc, region, size, page),
            );
        }

        let init_data = [
            (hwc_eqe::INIT_DATA_CQID, Hwc::CQ_ID),
            (hwc_eqe::INIT_DATA_RQID, Hwc::RQ_ID),
            (hwc_eqe::INIT_DATA_SQID, Hwc::SQ_ID),
            (hwc_eqe::INIT_DATA_QUEUE_DEPTH, QUEUE_DEPTH),
            (hwc_eqe::INIT_DATA_MAX_REQUEST, MAX_MESSAGE_SIZE),
            (hwc_eqe::INIT_DATA_MAX_RESPONSE, MAX_MESSAGE_SIZE),
            (hwc_eqe::INIT_DATA_MAX_NUM_CQS, self.config.max_num_cqs()),
            (hwc_eqe::INIT_DATA_PDID, DEVICE.pdid()),
            (hwc_eqe::INIT_DATA_GPA_MKEY, DEVICE.gpa_mkey()),
        ];
        let mut eqes = vec![hwc_eqe::init_eq_id_db(Hwc::EQ_ID, page)];
        eqes.extend(init_data.map(|(data_type, value)| hwc_eqe::init_data(data_type, value)));
        eqes.push(Eqe::new(Eqe::HWC_INIT_DONE, 0));
        self.post_eqes(Hwc::EQ_ID, &eqes);
    }
    pub(super) fn destroy_hwc(&mut self) {
        let mut remaining = self.objects.counts();
        remaining.retain(|_, count| *count > 0);
        if !remaining.is_empty() {
            self.report_teardown_violation(format_args!(
                "objects are left when the channel closes: {remaining:?}"
            ));
        }
        self.reset();
    }

    /// Runs the posted commands, and sends as many replies as there are receive buffers.
    pub fn run_hwc_commands(&mut self) {
        while !self.objects.wq(WqType::Send, Hwc::SQ_ID).is_empty() {
            match self.read_request() {
                Ok(request) => self.execute_command(request),
                Err(why) => self
                    .violations
                    .report(format_args!("firmware channel: {why}")),
            }
        }
        self.write_pending_replies();
    }

    fn read_request(&mut self) -> Result<Vec<u8>, String> {
        let wqe = self
            .objects
            .wq(WqType::Send, Hwc::SQ_ID)
            .pop(&self.memory)?
            .ok_or("there is no request")?;
        if !(fixed_size(REQUEST_HEADER) as u64..=MAX_MESSAGE_SIZE.into()).contains(&wqe.sgl_size())
        {
            return Err(format!("a request has {} bytes", wqe.sgl_size()));
        }
        let request = self.objects.mr_table.gather(
            &self.memory,
            DEVICE.pdid(),
            &wqe.sges,
            access::LOCAL_READ,
        );
        request.map_err(|error| format!("cannot read a request: {error:?}"))
    }

    /// Sends a reply as soon as there is a receive buffer for it. A halted firmware drops it.
    pub fn send_reply(&mut self, reply: Vec<u8>) {
        if let Some(hwc) = self.objects.hwc.as_mut().filter(|_| !self.halted) {
            hwc.pending_replies.push_back(reply);
            self.write_pending_replies();
        }
    }

    pub(super) fn hold_reply(&mut self, reply: Vec<u8>) {
        if let Some(hwc) = &mut self.objects.hwc {
            hwc.held_replies.push(reply);
        }
    }

    /// Sends all held replies, and returns how many there were.
    pub fn release_replies(&mut self) -> usize {
        let Some(hwc) = &mut self.objects.hwc else {
            return 0;
        };
        let replies = std::mem::take(&mut hwc.held_replies);
        let count = replies.len();
        for reply in replies {
            self.send_reply(reply);
        }
        count
    }

    fn write_pending_replies(&mut self) {
        while !self.objects.wq(WqType::Recv, Hwc::RQ_ID).is_empty() {
            let Some(reply) = self
                .objects
                .hwc
                .as_mut()
                .and_then(|hwc| hwc.pending_replies.pop_front())
            else {
                break;
            };
            if let Err(why) = self.write_reply(&reply) {
                self.violations
                    .report(format_args!("firmware channel: {why}"));
            }
        }
    }

    fn write_reply(&mut self, reply: &[u8]) -> Result<(), String> {
        let wqe = self
            .objects
            .wq(WqType::Recv, Hwc::RQ_ID)
            .pop(&self.memory)?;
        let wqe = wqe
            .filter(|wqe| wqe.sgl_size() >= reply.len() as u64)
            .ok_or("a reply buffer is too short")?;
        let written = self.objects.mr_table.scatter(
            &self.memory,
            DEVICE.pdid(),
            &wqe.sges,
            access::LOCAL_WRITE,
            reply,
        );
        written.map_err(|error| format!("cannot write a reply: {error:?}"))?;
        let fields = [
            (WQE_OFFSET, wqe.position),
            (TX_OOB_DATA_SIZE, reply.len() as u32),
        ];
        self.post_cqe(Hwc::CQ_ID, Cqe::new(WqType::Recv, Hwc::RQ_ID, &fields));
        Ok(())
    }
}
