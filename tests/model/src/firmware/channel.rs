// SPDX-License-Identifier: GPL-2.0

//! The hardware channel: its set-up through the mailbox, and the queues that carry commands and
//! replies.

use std::collections::VecDeque;

use super::message::{fixed_size, REQUEST_HEADER};
use crate::bits::{bits, le, word};
use crate::dma::{Region, PAGE_SIZE};
use crate::eth::Vport;
use crate::keys::{Mr, LOCAL_READ, LOCAL_WRITE};
use crate::nic::Nic;
use crate::objects::{Device, MAX_CQS};
use crate::pci::VECTORS;
use crate::queue::{CompletionQueue, CqOwner, Cqe, Event, EventQueue, Owner, Side, WorkQueue};

pub const MAILBOX_SIZE: usize = 32;

const ESTABLISH: u32 = 1;
const DESTROY: u32 = 2;
const MAILBOX_RESPONSE: u32 = 1 << 7;
const MAILBOX_FAILED: u32 = 1 << 8;

const MAX_MESSAGE_SIZE: u32 = 4096;
const DEVICE: Device = Device::Channel;

/// The established channel.
#[derive(Default)]
pub struct Channel {
    /// Replies that wait for a receive buffer.
    replies: VecDeque<Vec<u8>>,
    /// Replies that wait for the `release_replies` op, oldest first.
    held_replies: Vec<Vec<u8>>,
}

impl Channel {
    pub const EQ: u32 = 1;
    pub const CQ: u32 = 1;
    pub const SQ: u32 = 8;
    pub const RQ: u32 = 4;
}

impl Nic {
    /// Answers the request whose last word has just been written to the mailbox.
    pub fn serve_mailbox(&mut self) {
        let request = bits(word(&self.mailbox, 7), 2, 0);
        let result = match request {
            ESTABLISH => self.establish_channel(),
            DESTROY => {
                self.destroy_channel();
                Ok(())
            }
            _ => Err("the request is unknown"),
        };
        let mut response = request | MAILBOX_RESPONSE;
        if let Err(why) = result {
            self.violations
                .report(format_args!("mailbox request {request}: {why}"));
            response |= MAILBOX_FAILED;
        }
        self.mailbox[MAILBOX_SIZE - 4..].copy_from_slice(&response.to_le_bytes());
    }

    fn establish_channel(&mut self) -> Result<(), &'static str> {
        self.reset();
        // Four page numbers of 48 bits, then four more bits of each, then the vector.
        let (high_bits, vector) = (
            le(&self.mailbox[24..26]),
            le(&self.mailbox[26..28]) as usize,
        );
        let [eq, cq, rq, sq] = std::array::from_fn(|index| {
            let frame =
                le(&self.mailbox[index * 6..][..6]) | (high_bits >> (index * 4) & 0xf) << 48;
            Region::page(frame * PAGE_SIZE)
        });
        if vector >= VECTORS {
            return Err("the vector is out of range");
        }

        let (size, page) = (PAGE_SIZE as u32, DEVICE.doorbell_page());
        let objects = &mut self.objects;
        objects.channel = Some(Channel::default());
        objects.vports = (0..self.config.ports)
            .map(|port| Vport::new(self.index as u8, port))
            .collect();
        objects.keys.mrs.insert(DEVICE.key(), Mr::bus(DEVICE.pd()));
        objects
            .eqs
            .insert(Channel::EQ, EventQueue::new(DEVICE, eq, vector));
        objects.cqs.insert(
            Channel::CQ,
            CompletionQueue::new(CqOwner::Channel, cq, size, Channel::EQ, page),
        );
        for (side, id, region) in [(Side::Recv, Channel::RQ, rq), (Side::Send, Channel::SQ, sq)] {
            objects.wqs.insert(
                (side, id),
                WorkQueue::new(side, Owner::Channel, region, size, page),
            );
        }

        let depth = 1;
        let data = [
            Channel::CQ,
            Channel::RQ,
            Channel::SQ,
            depth,
            MAX_MESSAGE_SIZE,
            MAX_MESSAGE_SIZE,
            MAX_CQS,
            DEVICE.pd(),
            DEVICE.key(),
        ];
        let mut events = vec![Event::new(Event::CHANNEL_IDS, page << 16 | Channel::EQ)];
        events.extend(
            (1..).zip(data).map(|(kind, value): (u32, u32)| {
                Event::new(Event::CHANNEL_DATA, kind << 24 | value)
            }),
        );
        events.push(Event::new(Event::CHANNEL_READY, 0));
        self.post_events(Channel::EQ, &events);
        Ok(())
    }

    fn destroy_channel(&mut self) {
        let mut left = self.objects.census();
        left.retain(|_, count| *count > 0);
        if !left.is_empty() {
            self.report_leftover(format_args!(
                "objects are left when the channel closes: {left:?}"
            ));
        }
        self.reset();
    }

    /// Runs the commands that have been posted, and sends the replies that have a buffer.
    pub fn serve_channel(&mut self) {
        while !self.objects.wq(Side::Send, Channel::SQ).is_empty() {
            match self.read_request() {
                Ok(request) => self.execute(request),
                Err(why) => self
                    .violations
                    .report(format_args!("firmware channel: {why}")),
            }
        }
        self.flush_replies();
    }

    fn read_request(&mut self) -> Result<Vec<u8>, String> {
        let wqe = self
            .objects
            .wq(Side::Send, Channel::SQ)
            .pop(&self.memory)?
            .ok_or("there is no request")?;
        if !(fixed_size(REQUEST_HEADER) as u64..=MAX_MESSAGE_SIZE.into()).contains(&wqe.length()) {
            return Err(format!("a request has {} bytes", wqe.length()));
        }
        let request = self
            .objects
            .keys
            .gather(&self.memory, DEVICE.pd(), &wqe.sges, LOCAL_READ);
        request.map_err(|denied| format!("cannot read a request: {denied:?}"))
    }

    /// Sends a reply as soon as there is a buffer for it.
    pub fn send_reply(&mut self, reply: Vec<u8>) {
        if let Some(channel) = self.objects.channel.as_mut().filter(|_| !self.halted) {
            channel.replies.push_back(reply);
            self.flush_replies();
        }
    }

    pub(super) fn hold_reply(&mut self, reply: Vec<u8>) {
        if let Some(channel) = &mut self.objects.channel {
            channel.held_replies.push(reply);
        }
    }

    /// Sends all held replies, and returns how many there were.
    pub fn release_replies(&mut self) -> usize {
        let Some(channel) = &mut self.objects.channel else {
            return 0;
        };
        let replies = std::mem::take(&mut channel.held_replies);
        let count = replies.len();
        for reply in replies {
            self.send_reply(reply);
        }
        count
    }

    fn flush_replies(&mut self) {
        while !self.objects.wq(Side::Recv, Channel::RQ).is_empty() {
            let Some(reply) = self
                .objects
                .channel
                .as_mut()
                .and_then(|channel| channel.replies.pop_front())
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
        let wqe = self.objects.wq(Side::Recv, Channel::RQ).pop(&self.memory)?;
        let wqe = wqe
            .filter(|wqe| wqe.length() >= reply.len() as u64)
            .ok_or("a reply buffer is too short")?;
        let written =
            self.objects
                .keys
                .scatter(&self.memory, DEVICE.pd(), &wqe.sges, LOCAL_WRITE, reply);
        written.map_err(|denied| format!("cannot write a reply: {denied:?}"))?;
        let words = [0, 0, 0, wqe.position, 0, 0, reply.len() as u32];
        self.complete(Channel::CQ, Cqe::new(Side::Recv, Channel::RQ, &words));
        Ok(())
    }
}
