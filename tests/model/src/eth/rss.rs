// SPDX-License-Identifier: GPL-2.0

//! Receive-side scaling: which queue of a vport a frame goes to.

use super::packet::{Packet, Protocol};

pub const KEY_SIZE: usize = 40;
pub const TABLE_SIZE: usize = 64;

// The hash types of IPv6 are those of IPv4, shifted.
const HASH_ADDRESSES: u32 = 1 << 0;
const HASH_TCP: u32 = 1 << 1;
const HASH_UDP: u32 = 1 << 2;
const IPV6_SHIFT: u32 = 3;
pub const ALL_HASH_TYPES: u32 = 0x3f;

/// The Toeplitz hash of up to 36 bytes.
pub fn toeplitz(key: &[u8; KEY_SIZE], input: &[u8]) -> u32 {
    let mut hash = 0;
    for (byte, key) in input.iter().zip(key.windows(5)) {
        let window = key
            .iter()
            .fold(0u64, |window, &byte| window << 8 | u64::from(byte));
        for bit in (0..8).filter(|bit| byte & (0x80 >> bit) != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    hash
}

/// A vport's receive configuration. Queues are named by the handles of their WQ objects.
#[derive(Clone)]
pub struct Steering {
    pub enabled: bool,
    /// Whether RSS is on.
    pub spreads: bool,
    pub hash_types: u32,
    /// The queue for frames without a hash.
    pub default: u64,
    pub key: [u8; KEY_SIZE],
    pub table: [u64; TABLE_SIZE],
}

impl Default for Steering {
    fn default() -> Self {
        Self {
            enabled: false,
            spreads: false,
            hash_types: 0,
            default: 0,
            key: [0; KEY_SIZE],
            table: [0; TABLE_SIZE],
        }
    }
}

impl Steering {
    /// The hash type and hash of a packet, if it gets one.
    pub fn hash(&self, packet: &Packet, frame: &[u8]) -> Option<(u32, u32)> {
        let shift = if packet.is_ipv6 { IPV6_SHIFT } else { 0 };
        let with_ports = packet.protocol.map(|protocol| {
            (
                if protocol == Protocol::Tcp {
                    HASH_TCP
                } else {
                    HASH_UDP
                },
                4,
            )
        });
        let mut choices = with_ports.into_iter().chain([(HASH_ADDRESSES, 0)]);
        let (kind, port_bytes) =
            choices.find(|(kind, _)| self.spreads && self.hash_types & kind << shift != 0)?;
        let input = [
            &frame[packet.addresses.clone()],
            &frame[packet.transport.start..][..port_bytes],
        ]
        .concat();
        Some((kind << shift, toeplitz(&self.key, &input)))
    }

    /// The queue for a frame with this hash, unless receiving is off.
    pub fn pick(&self, hash: Option<u32>) -> Option<u64> {
        self.enabled
            .then(|| hash.map_or(self.default, |hash| self.table[hash as usize % TABLE_SIZE]))
    }

    /// Every queue that a frame can go to.
    pub fn targets(&self) -> impl Iterator<Item = u64> + '_ {
        self.table
            .into_iter()
            .filter(|_| self.spreads)
            .chain([self.default])
            .filter(|_| self.enabled)
    }

    pub fn leads_to(&self, queue: u64) -> bool {
        self.targets().any(|target| target == queue)
    }
}
