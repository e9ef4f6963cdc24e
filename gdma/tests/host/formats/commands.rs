// SPDX-License-Identifier: GPL-2.0

//! Firmware commands. Sizes and offsets count the header, as those of the C structures do.

mod eq;
mod ethernet;
mod memory;
mod qp;
mod rnic;

use gdma::hw::cmd::{
    rnic::DestroyCq, Command, CommandStatus, Create, Destroy, Handle, ReplyHeader, RequestHeader,
};
use zerocopy::{FromBytes, IntoBytes};

/// The device ids of the DMA engine and of the function that the driver is bound to.
const GDMA: u32 = 0;
const FUNCTION: u32 = 0x0007_0003;

/// A handle that differs from the others in every byte.
const fn handle(n: u64) -> Handle {
    Handle(0x8070_6050_4030_2010 + n * 0x0101_0101_0101_0101)
}

/// A message as it should be. What is not set is zero.
#[derive(Clone)]
struct Golden(Vec<u8>);

impl Golden {
    /// A request of `size` bytes that asks for `reply_size`, both in version 1.
    fn request(opcode: u32, device: u32, size: u32, reply_size: u32) -> Self {
        Self(vec![0; size as usize])
            .words(0, &[0, opcode, 1, size, 0, opcode, 1, reply_size, device])
    }

    fn version(self, version: u32) -> Self {
        self.words(8, &[version])
    }

    fn reply_version(self, version: u32) -> Self {
        self.words(24, &[version])
    }

    fn bytes(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn words(self, offset: usize, words: &[u32]) -> Self {
        self.bytes(offset, words.as_bytes())
    }

    fn handles(self, offset: usize, numbers: &[u64]) -> Self {
        let handles: Vec<_> = numbers.iter().copied().map(handle).collect();
        self.bytes(offset, handles.as_bytes())
    }

    #[track_caller]
    fn is<C: Command>(&self, command: C) {
        assert_eq!(encode(&command), self.0);
    }

    /// Also checks that the destroy takes its handle from the reply, and needs no more of that than
    /// the command says.
    #[track_caller]
    fn is_creation<C: Create>(&self, command: C) {
        let handle_with_change_at = |byte: usize| {
            let mut reply = numbered_reply::<C>();
            reply.as_mut_bytes()[byte] ^= 1;
            command.destroy(&reply).handle()
        };
        let handle = command.destroy(&numbered_reply::<C>()).handle();
        let last = (0..size_of::<C::Reply>()).rfind(|&byte| handle_with_change_at(byte) != handle);
        assert_eq!(last, Some(C::MIN_REPLY_SIZE_FOR_HANDLE - 1));
        let sizes = C::MIN_REPLY_SIZE_FOR_HANDLE..=size_of::<C::Reply>();
        assert!(sizes.contains(&C::MIN_REPLY_SIZE));
        self.is(command);
    }
}

fn encode<C: Command>(command: &C) -> Vec<u8> {
    let header = RequestHeader::new(C::INFO, FUNCTION, size_of::<C>(), size_of::<C::Reply>());
    [header.unwrap().as_bytes(), command.as_bytes()].concat()
}

/// A reply to `C` in which each 32-bit word holds its own offset.
fn numbered_reply<C: Command>() -> C::Reply {
    let words: Vec<u32> = (32..512).step_by(4).collect();
    C::Reply::read_from_prefix(words.as_bytes()).unwrap().0
}

/// The 64 bits at `offset` of a [`numbered_reply`].
const fn wide(offset: u64) -> u64 {
    (offset + 4) << 32 | offset
}

#[test]
fn a_reply_has_an_activity_id_a_size_and_a_status() {
    let reply = |size: u32, status: u32| {
        let words = [0, 0x30009, 1, size, FUNCTION, 7, status, 0];
        ReplyHeader::read_from_bytes(words.as_bytes()).unwrap()
    };
    let request = RequestHeader::new(DestroyCq::INFO, FUNCTION, 16, 0).unwrap();
    assert_eq!(request.with_activity_id(7).as_bytes()[36..], [7, 0, 0, 0]);
    assert_eq!(reply(32, 0).activity_id(), 7);
    assert_eq!(
        [0, 32, 44].map(|size| reply(size, 0).body_size()),
        [0, 0, 12]
    );
    assert_eq!(reply(32, 0x105).status(), CommandStatus::MORE_ENTRIES);
    let successes = [0, 0x105, 0x1d].map(|status| reply(32, status).status().is_success());
    assert_eq!(successes, [true, true, false]);
}

#[test]
fn a_message_too_long_for_its_header_is_refused() {
    for (body, reply_body) in [(u32::MAX as usize, 0), (0, usize::MAX)] {
        assert!(RequestHeader::new(DestroyCq::INFO, FUNCTION, body, reply_body).is_none());
    }
}
