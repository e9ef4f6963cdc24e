// SPDX-License-Identifier: GPL-2.0

//! Moves one message between a pair of QPs, and verifies its data and its CQE.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::loopback::{Pair, Rnic};
use crate::sys::Memory;
use crate::verbs::cq::cqe_type;
use crate::verbs::memory::{Buffer, Mr};
use crate::verbs::wqe::{Opcode, SendWr, Sge};

/// Messages start at this offset, and skip this many bytes between two SGEs, so nothing is aligned.
const GAP: usize = 3;
/// The bytes that are compared beyond a message's own, which must not change.
const MARGIN: usize = 64;
const IMM_DATA: u32 = 0x0102_0304;

/// Fills at least `len` bytes with a pattern that depends on `seed`, and returns them.
pub fn fill(memory: &Memory, len: usize, seed: u32) -> Result<Vec<u8>> {
    // The constants are those of the generator in "Numerical Recipes". Its low bits repeat soon.
    let step = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    let states = std::iter::successors(Some(seed), step)
        .skip(2)
        .take(len.div_ceil(4));
    memory.write(
        0,
        &states
            .map(|state| state ^ state >> 16)
            .collect::<Vec<u32>>(),
    )?;
    read_bytes(memory, len)
}

fn read_bytes(memory: &Memory, len: usize) -> Result<Vec<u8>> {
    let words = memory.read(0, len.div_ceil(4))?;
    Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
}

/// Fails unless `memory` starts with `expected`, after a message of `len` bytes.
pub fn verify(memory: &Memory, expected: &[u8], len: usize) -> Result {
    let found = read_bytes(memory, expected.len())?;
    match found
        .iter()
        .zip(expected)
        .enumerate()
        .find(|(_, (found, expected))| found != expected)
    {
        None => Ok(()),
        Some((offset, (found, expected))) => Err(Error::Failed(format!(
            "the data is corrupt: after a message of length {len}, byte {offset} of the buffer is \
             {found:#04x} and not {expected:#04x}"
        ))),
    }
}

/// The two halves of a message with `gap` bytes between them, without an empty one.
fn halves(len: usize, gap: usize) -> Vec<Range<usize>> {
    let middle = GAP + len / 2;
    let halves = [GAP..middle, middle + gap..GAP + gap + len];
    halves.into_iter().filter(|half| !half.is_empty()).collect()
}

fn sg_list(mr: &Mr, ranges: &[Range<usize>]) -> Vec<Sge> {
    ranges
        .iter()
        .map(|range| mr.local(range.start, range.len()))
        .collect()
}

/// Transfers `len` bytes between the RNIC's local buffer and `remote`.
pub fn transfer(
    rnic: &Rnic,
    pair: &mut Pair,
    remote: &Buffer,
    opcode: Opcode,
    len: usize,
) -> Result {
    let is_send = matches!(opcode, Opcode::Send | Opcode::SendWithImm);
    let local_ranges = halves(len, GAP);
    let remote_ranges = halves(len, if is_send { 2 * GAP } else { 0 });
    let mut ends = [(&rnic.local, &local_ranges), (remote, &remote_ranges)];
    if opcode == Opcode::Read {
        ends.reverse();
    }
    let [(source, source_ranges), (sink, sink_ranges)] = ends;

    let seed = pair.requester.next.psn;
    let data = fill(&source.memory, len + MARGIN, seed)?;
    let mut expected = fill(&sink.memory, len + MARGIN, !seed)?;
    let [sources, sinks] =
        [source_ranges, sink_ranges].map(|ranges| ranges.iter().cloned().flatten());
    for (from, to) in sources.zip(sinks) {
        if let (Some(&byte), Some(place)) = (data.get(from), expected.get_mut(to)) {
            *place = byte;
        }
    }

    let receive_type = match opcode {
        Opcode::Send => Some(cqe_type::SEND),
        Opcode::SendWithImm => Some(cqe_type::SEND_IMM),
        Opcode::WriteWithImm => Some(cqe_type::WRITE_IMM),
        _ => None,
    };
    if receive_type.is_some() {
        let ranges = if is_send {
            remote_ranges.as_slice()
        } else {
            &[]
        };
        pair.responder.post_recv(&sg_list(&remote.mr, ranges))?;
    }
    pair.requester.execute(&SendWr {
        opcode,
        sg_list: sg_list(&rnic.local.mr, &local_ranges),
        remote: remote.mr.remote(GAP, len),
        imm_data: IMM_DATA,
    })?;
    match receive_type {
        Some(receive_type) => verify_receive(pair, receive_type, len)?,
        // A WRITE is known to be in memory only once a later SEND has been received.
        None if opcode == Opcode::Write => {
            pair.responder.post_recv(&[])?;
            pair.requester.execute(&SendWr::send(Sge::EMPTY))?;
            pair.expect_receive()?;
        }
        None => {}
    }
    verify(&sink.memory, &expected, len)
}

fn verify_receive(pair: &mut Pair, receive_type: u32, len: usize) -> Result {
    let cqe = pair.responder.expect_receive(receive_type)?;
    let (byte_len, imm_data) = (cqe.byte_len(), cqe.imm_data());
    if byte_len as usize != len {
        return Err(Error::Failed(format!(
            "a message of length {len} arrived with length {byte_len}"
        )));
    }
    if receive_type != cqe_type::SEND && imm_data != IMM_DATA {
        return Err(Error::Failed(format!(
            "the immediate {IMM_DATA:#x} arrived as {imm_data:#x}"
        )));
    }
    Ok(())
}
