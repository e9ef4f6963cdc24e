// SPDX-License-Identifier: GPL-2.0

//! Firmware messages. One list of fields for each gives its size, its checks, its trace and its
//! accessors.

use std::ops::Range;

use serde_json::{json, Map, Value};

use crate::bits::le;
use crate::trace;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// Must be zero.
    Reserved,
    /// An address or handle of the named kind, which may differ between two correct runs.
    Id(&'static str),
}

/// A field, which starts where the one before it ends.
#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    size: usize,
    kind: Kind,
    /// It repeats to the end of the message.
    repeats: bool,
}

/// A number or, if it has another size than 1, 2, 4 or 8, a string of bytes.
pub const fn plain(name: &'static str, size: usize) -> Field {
    Field {
        name,
        size,
        kind: Kind::Plain,
        repeats: false,
    }
}

pub const fn reserved(size: usize) -> Field {
    Field {
        kind: Kind::Reserved,
        ..plain("reserved", size)
    }
}

/// A 32-bit id or key.
pub const fn id(name: &'static str, kind: &'static str) -> Field {
    Field {
        kind: Kind::Id(kind),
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

/// Handles or addresses up to the end of the message.
pub const fn list(name: &'static str, kind: &'static str) -> Field {
    Field {
        repeats: true,
        ..handle(name, kind)
    }
}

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

/// The size of some fields, without a list at their end.
pub fn fixed_size(fields: &[Field]) -> usize {
    fields
        .iter()
        .filter(|field| !field.repeats)
        .map(|field| field.size)
        .sum()
}

/// A request or reply. Asking for a field that it does not have is a bug in the model, and panics.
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

    /// The fields that the bytes are long enough for, and their places. A list comes once for each
    /// element.
    fn fields(&self) -> impl Iterator<Item = (&'static Field, Range<usize>)> + '_ {
        let fields = self.header.iter().chain(self.body);
        let fields = fields.flat_map(|field| {
            std::iter::repeat_n(field, if field.repeats { usize::MAX } else { 1 })
        });
        fields.scan(0, |offset, field| {
            let place = *offset..*offset + field.size;
            *offset = place.end;
            (place.end <= self.bytes.len()).then_some((field, place))
        })
    }

    fn find(&self, name: &str) -> Option<Range<usize>> {
        self.fields()
            .find(|(field, _)| field.name == name)
            .map(|(_, place)| place)
    }

    fn place(&self, name: &str) -> Range<usize> {
        self.find(name)
            .unwrap_or_else(|| panic!("the message has no field {name}"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn slice(&self, name: &str) -> &[u8] {
        &self.bytes[self.place(name)]
    }

    pub fn u64(&self, name: &str) -> u64 {
        le(self.slice(name))
    }

    pub fn u32(&self, name: &str) -> u32 {
        self.u64(name) as u32
    }

    pub fn list(&self) -> Vec<u64> {
        self.fields()
            .filter(|(field, _)| field.repeats)
            .map(|(_, place)| le(&self.bytes[place]))
            .collect()
    }

    /// Stores as many low bytes of `value` as fit.
    pub fn set(&mut self, name: &str, value: impl Into<u64>) {
        self.set_bytes(name, &value.into().to_le_bytes());
    }

    pub fn set_bytes(&mut self, name: &str, value: &[u8]) {
        let place = self.place(name);
        self.bytes[place]
            .iter_mut()
            .zip(value)
            .for_each(|(byte, new)| *byte = *new);
    }

    pub fn fill_reserved(&mut self, byte: u8) {
        let reserved = self
            .fields()
            .filter(|(field, _)| field.kind == Kind::Reserved);
        for (_, place) in reserved.collect::<Vec<_>>() {
            self.bytes[place].fill(byte);
        }
    }

    /// The size of the body's last field, if that is there and is reserved.
    pub fn trailing_reserved(&self) -> usize {
        let last = self.fields().skip(self.header.len()).last();
        last.filter(|(field, _)| field.kind == Kind::Reserved)
            .map_or(0, |(field, _)| field.size)
    }

    /// Drops field `name` and all after it.
    pub fn cut_before(&mut self, name: &str) {
        self.bytes.truncate(self.place(name).start);
    }

    /// Checks that the bytes end with the last field, and that reserved fields are zero.
    pub fn check_layout(&self) -> Result<(), String> {
        let (len, fixed) = (
            self.bytes.len(),
            fixed_size(self.header) + fixed_size(self.body),
        );
        if len < fixed
            || self
                .fields()
                .last()
                .is_some_and(|(_, place)| place.end != len)
        {
            return Err(format!("the request has {len} bytes, not {fixed}"));
        }
        let mut reserved = self
            .fields()
            .filter(|(field, _)| field.kind == Kind::Reserved)
            .flat_map(|(_, place)| place);
        match reserved.find(|&at| self.bytes[at] != 0) {
            Some(at) => Err(format!("reserved byte {at} is not zero")),
            None => Ok(()),
        }
    }

    /// The message as the trace shows it.
    pub fn describe(&self) -> Value {
        let (mut fields, mut ids) = (Map::new(), Vec::new());
        for (field, place) in self
            .fields()
            .filter(|(field, _)| field.kind != Kind::Reserved && !field.repeats)
        {
            let bytes = &self.bytes[place];
            let is_number = matches!(field.size, 1 | 2 | 4 | 8);
            fields.insert(
                field.name.into(),
                if is_number {
                    json!(le(bytes))
                } else {
                    json!(hex::encode(bytes))
                },
            );
        }
        if let Some(field) = self.body.last().filter(|field| field.repeats) {
            fields.insert(field.name.into(), json!(self.list()));
        }
        for (field, place) in self.fields() {
            if let Kind::Id(kind) = field.kind {
                ids.push(trace::id(field.name, place.start, field.size, kind));
            }
        }
        json!({"hex": hex::encode(&self.bytes), "fields": fields, "ids": ids})
    }
}
