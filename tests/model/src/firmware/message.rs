// SPDX-License-Identifier: GPL-2.0

//! Firmware requests and replies. A message is described by a list of fields, from which the model
//! derives its size, its checks, its trace record and its accessors.
//!
//! The field names appear in the trace and in the `command_fault` op.

use std::ops::Range;

use serde_json::{json, Map, Value};

use crate::bits::le_value;
use crate::trace;

#[derive(Clone, Copy, PartialEq)]
enum FieldKind {
    Plain,
    /// Must be zero.
    Reserved,
    /// An address or a handle, which may differ between two correct runs. The string is its `kind`
    /// in the trace.
    Id(&'static str),
}

/// A field of a message. Each field starts where the previous one ends.
#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    size: usize,
    kind: FieldKind,
    /// The field repeats up to the end of the message.
    repeats: bool,
}

/// A number if `size` is 1, 2, 4 or 8, and otherwise a string of bytes.
pub const fn plain(name: &'static str, size: usize) -> Field {
    Field {
        name,
        size,
        kind: FieldKind::Plain,
        repeats: false,
    }
}

pub const fn reserved(size: usize) -> Field {
    Field {
        kind: FieldKind::Reserved,
        ..plain("reserved", size)
    }
}

/// A 32-bit id or key.
pub const fn id(name: &'static str, kind: &'static str) -> Field {
    Field {
        kind: FieldKind::Id(kind),
        ..plain(name, 4)
    }
}

/// A 64-bit handle or address.
pub const fn handle(name: &'static str, kind: &'static str) -> Field {
    Field {
        size: 8,
        ..id(name, kind)
    }
}

/// An array of handles or addresses that extends to the end of the message.
pub const fn list(name: &'static str, kind: &'static str) -> Field {
    Field {
        repeats: true,
        ..handle(name, kind)
    }
}

/// `struct gdma_req_hdr`.
pub const REQUEST_HEADER: &[Field] = &[
    reserved(4),
    plain("opcode", 4),
    plain("version", 2),
    plain("message_id", 2),
    plain("size", 4),
    reserved(4),
    plain("reply_opcode", 4),
    plain("reply_version", 2),
    reserved(2),
    plain("reply_size", 4),
    plain("device", 4),
    id("activity", "activity"),
];

/// `struct gdma_resp_hdr`.
pub const REPLY_HEADER: &[Field] = &[
    reserved(4),
    plain("opcode", 4),
    plain("version", 2),
    plain("message_id", 2),
    plain("size", 4),
    plain("device", 4),
    id("activity", "activity"),
    plain("status", 4),
    reserved(4),
];

/// The total size of `fields`, not counting a list at their end.
pub fn fixed_size(fields: &[Field]) -> usize {
    fields
        .iter()
        .filter(|field| !field.repeats)
        .map(|field| field.size)
        .sum()
}

/// A request or a reply. Accessing a field that it does not have is a bug in the model, and panics.
pub struct Message {
    header: &'static [Field],
    body: &'static [Field],
    pub bytes: Vec<u8>,
}

impl Message {
    pub fn new(header: &'static [Field], body: &'static [Field], bytes: Vec<u8>) -> Self {
        Self {
            header,
            body,
            bytes,
        }
    }

    pub fn zeroed(header: &'static [Field], body: &'static [Field]) -> Self {
        Self::new(header, body, vec![0; fixed_size(header) + fixed_size(body)])
    }

    /// Yields each field that lies completely within the message, with its byte range. A list is
    /// yielded once for each element.
    fn fields(&self) -> impl Iterator<Item = (&'static Field, Range<usize>)> + '_ {
        let fields = self.header.iter().chain(self.body);
        let fields = fields.flat_map(|field| {
            std::iter::repeat_n(field, if field.repeats { usize::MAX } else { 1 })
        });
        fields.scan(0, |offset, field| {
            let range = *offset..*offset + field.size;
            *offset = range.end;
            (range.end <= self.bytes.len()).then_some((field, range))
        })
    }

    fn find_range(&self, name: &str) -> Option<Range<usize>> {
        self.fields()
            .find(|(field, _)| field.name == name)
            .map(|(_, range)| range)
    }

    fn range_of(&self, name: &str) -> Range<usize> {
        self.find_range(name)
            .unwrap_or_else(|| panic!("the message has no field {name}"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find_range(name).is_some()
    }

    pub fn slice(&self, name: &str) -> &[u8] {
        &self.bytes[self.range_of(name)]
    }

    pub fn u64(&self, name: &str) -> u64 {
        le_value(self.slice(name))
    }

    pub fn u32(&self, name: &str) -> u32 {
        self.u64(name) as u32
    }

    pub fn list(&self) -> Vec<u64> {
        self.fields()
            .filter(|(field, _)| field.repeats)
            .map(|(_, range)| le_value(&self.bytes[range]))
            .collect()
    }

    /// Stores as many low bytes of `value` as fit.
    pub fn set(&mut self, name: &str, value: impl Into<u64>) {
        self.set_bytes(name, &value.into().to_le_bytes());
    }

    pub fn set_bytes(&mut self, name: &str, value: &[u8]) {
        let range = self.range_of(name);
        self.bytes[range]
            .iter_mut()
            .zip(value)
            .for_each(|(byte, new)| *byte = *new);
    }

    pub fn fill_reserved(&mut self, byte: u8) {
        let reserved = self
            .fields()
            .filter(|(field, _)| field.kind == FieldKind::Reserved);
        for (_, range) in reserved.collect::<Vec<_>>() {
            self.bytes[range].fill(byte);
        }
    }

    /// The size of the body's last field if that field is reserved, and otherwise 0.
    pub fn trailing_reserved(&self) -> usize {
        let last = self.fields().skip(self.header.len()).last();
        last.filter(|(field, _)| field.kind == FieldKind::Reserved)
            .map_or(0, |(field, _)| field.size)
    }

    /// Truncates the message just before field `name`.
    pub fn truncate_before(&mut self, name: &str) {
        self.bytes.truncate(self.range_of(name).start);
    }

    /// Checks that the message ends exactly with its last field, and that reserved fields are zero.
    pub fn check_layout(&self) -> Result<(), String> {
        let (len, fixed) = (
            self.bytes.len(),
            fixed_size(self.header) + fixed_size(self.body),
        );
        if len < fixed
            || self
                .fields()
                .last()
                .is_some_and(|(_, range)| range.end != len)
        {
            return Err(format!("the request has {len} bytes, not {fixed}"));
        }
        let mut reserved = self
            .fields()
            .filter(|(field, _)| field.kind == FieldKind::Reserved)
            .flat_map(|(_, range)| range);
        match reserved.find(|&offset| self.bytes[offset] != 0) {
            Some(offset) => Err(format!("reserved byte {offset} is not zero")),
            None => Ok(()),
        }
    }

    /// Returns the message in the format of the trace.
    pub fn describe(&self) -> Value {
        let (mut fields, mut ids) = (Map::new(), Vec::new());
        for (field, range) in self
            .fields()
            .filter(|(field, _)| field.kind != FieldKind::Reserved && !field.repeats)
        {
            let bytes = &self.bytes[range];
            let is_number = matches!(field.size, 1 | 2 | 4 | 8);
            fields.insert(
                field.name.into(),
                if is_number {
                    json!(le_value(bytes))
                } else {
                    json!(hex::encode(bytes))
                },
            );
        }
        if let Some(field) = self.body.last().filter(|field| field.repeats) {
            fields.insert(field.name.into(), json!(self.list()));
        }
        for (field, range) in self.fields() {
            if let FieldKind::Id(kind) = field.kind {
                ids.push(trace::id_entry(field.name, range.start, field.size, kind));
            }
        }
        json!({"hex": hex::encode(&self.bytes), "fields": fields, "ids": ids})
    }
}
