// SPDX-License-Identifier: GPL-2.0

//! Little-endian words and bit fields.

/// The little-endian number in up to eight bytes.
pub fn le(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The 32-bit word number `index`.
pub fn word(bytes: &[u8], index: usize) -> u32 {
    le(&bytes[index * 4..][..4]) as u32
}

/// Bits `high` down to `low` of `value`.
pub fn bits(value: u32, high: u32, low: u32) -> u32 {
    (value >> low) & (u32::MAX >> (31 - (high - low)))
}

/// Whether bit `index` of `value` is set.
pub fn bit(value: u32, index: u32) -> bool {
    bits(value, index, index) == 1
}

/// The bytes in the opposite order, which is how the RNIC takes addresses.
pub fn reversed<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[N - 1 - index])
}
