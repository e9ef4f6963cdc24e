// SPDX-License-Identifier: GPL-2.0

//! Little-endian words and bit fields.

/// Decodes a little-endian number of up to eight bytes.
pub fn le_value(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Decodes the little-endian 32-bit word at word index `index`.
pub fn le_word(bytes: &[u8], index: usize) -> u32 {
    le_value(&bytes[index * 4..][..4]) as u32
}

/// Decodes `bytes` as little-endian 32-bit words.
pub fn le_words(bytes: &[u8]) -> Vec<u32> {
    bytes
        .chunks_exact(4)
        .map(|word| le_value(word) as u32)
        .collect()
}

/// Reverses `N` bytes. The RNIC takes MAC and IP addresses in the opposite of network order.
pub fn reversed<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[N - 1 - index])
}

/// A field of a hardware structure that is held as 32-bit words.
#[derive(Clone, Copy)]
pub struct BitField {
    pub word: usize,
    shift: u32,
    width: u32,
}

impl BitField {
    /// Bits `high` down to `low` of a word.
    pub const fn bits(word: usize, high: u32, low: u32) -> Self {
        Self {
            word,
            shift: low,
            width: high - low + 1,
        }
    }

    pub const fn bit(word: usize, bit: u32) -> Self {
        Self::bits(word, bit, bit)
    }

    pub const fn word(word: usize) -> Self {
        Self::bits(word, 31, 0)
    }

    /// Widens the field to the whole word that holds it.
    pub const fn whole_word(self) -> Self {
        Self::word(self.word)
    }

    /// The largest value that the field can hold.
    pub const fn max(self) -> u32 {
        u32::MAX >> (32 - self.width)
    }

    /// The field's bits within its word.
    pub const fn mask(self) -> u32 {
        self.max() << self.shift
    }

    pub fn get(self, words: &[u32]) -> u32 {
        (words[self.word] & self.mask()) >> self.shift
    }

    pub fn is_set(self, words: &[u32]) -> bool {
        self.get(words) != 0
    }

    /// Stores as many low bits of `value` as fit.
    pub fn set(self, words: &mut [u32], value: u32) {
        words[self.word] = words[self.word] & !self.mask() | (value & self.max()) << self.shift;
    }
}

/// Builds `N` words that hold the given values and are otherwise zero.
pub fn pack<const N: usize>(values: &[(BitField, u32)]) -> [u32; N] {
    let mut words = [0; N];
    for &(field, value) in values {
        field.set(&mut words, value);
    }
    words
}

/// Reads a 64-bit value whose halves are in two fields.
pub fn join_u64(words: &[u32], high: BitField, low: BitField) -> u64 {
    u64::from(high.get(words)) << 32 | u64::from(low.get(words))
}

/// Whether every bit outside `fields` is zero.
pub fn is_zero_outside(words: &[u32], fields: &[BitField]) -> bool {
    let mut rest = words.to_vec();
    for field in fields {
        field.set(&mut rest, 0);
    }
    rest.iter().all(|&word| word == 0)
}
