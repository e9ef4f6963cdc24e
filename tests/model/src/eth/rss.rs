// SPDX-License-Identifier: GPL-2.0

//! Receive-side scaling, which chooses the receive queue for a frame.

use super::packet::{Packet, Protocol};

pub const MANA_HASH_KEY_SIZE: usize = 40;
pub const MANA_INDIRECT_TABLE_DEF_SIZE: usize = 64;

// The hash types for IPv6 are those for IPv4, shifted left by `IPV6_SHIFT`.
const NDIS_HASH_IPV4: u32 = 1 << 0;
const NDIS_HASH_TCP_IPV4: u32 = 1 << 1;
const NDIS_HASH_UDP_IPV4: u32 = 1 << 2;
const IPV6_SHIFT: u32 = 3;
pub const MANA_HASH_ENABLE_SUPPORTED: u32 = 0x3f;

/// The size of the source and destination ports, at the start of a TCP or UDP header.
const PORTS_SIZE: usize = 4;

/// The Toeplitz hash of up to 36 bytes.
pub fn toeplitz(key: &[u8; MANA_HASH_KEY_SIZE], input: &[u8]) -> u32 {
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

/// A vport's receive configuration, from `struct mana_cfg_rx_steer_req_v2`. An `rxobj` is the
/// handle of a receive queue's WQ object.
#[derive(Clone)]
pub struct Steering {
    pub rx_enable: bool,
    pub rss_enable: bool,
    pub hash_types: u32,
    /// The queue for frames without a hash.
    pub default_rxobj: u64,
    pub hashkey: [u8; MANA_HASH_KEY_SIZE],
    pub indir_tab: [u64; MANA_INDIRECT_TABLE_DEF_SIZE],
}

impl Default for Steering {
    fn default() -> Self {
        Self {
            rx_enable: false,
            rss_enable: false,
            hash_types: 0,
            default_rxobj: 0,
            hashkey: [0; MANA_HASH_KEY_SIZE],
            indir_tab: [0; MANA_INDIRECT_TABLE_DEF_SIZE],
        }
    }
}

impl Steering {
    /// Returns the hash type and the hash of a packet, if RSS is on for its type.
    pub fn hash(&self, packet: &Packet, frame: &[u8]) -> Option<(u32, u32)> {
        let shift = if packet.is_ipv6 { IPV6_SHIFT } else { 0 };
        let with_ports = packet.protocol.map(|protocol| {
            (
                if protocol == Protocol::Tcp {
                    NDIS_HASH_TCP_IPV4
                } else {
                    NDIS_HASH_UDP_IPV4
                },
                PORTS_SIZE,
            )
        });
        let mut choices = with_ports.into_iter().chain([(NDIS_HASH_IPV4, 0)]);
        let (hash_type, port_bytes) = choices
            .find(|(hash_type, _)| self.rss_enable && self.hash_types & hash_type << shift != 0)?;
        let input = [
            &frame[packet.addresses.clone()],
            &frame[packet.transport.start..][..port_bytes],
        ]
        .concat();
        Some((hash_type << shift, toeplitz(&self.hashkey, &input)))
    }

    /// Returns the receive queue for a frame with this hash, or `None` if receiving is off.
    pub fn select_rxobj(&self, hash: Option<u32>) -> Option<u64> {
        self.rx_enable.then(|| {
            hash.map_or(self.default_rxobj, |hash| {
                self.indir_tab[hash as usize % MANA_INDIRECT_TABLE_DEF_SIZE]
            })
        })
    }

    /// Yields every receive queue that a frame can be steered to.
    pub fn targets(&self) -> impl Iterator<Item = u64> + '_ {
        self.indir_tab
            .into_iter()
            .filter(|_| self.rss_enable)
            .chain([self.default_rxobj])
            .filter(|_| self.rx_enable)
    }

    pub fn steers_to(&self, rxobj: u64) -> bool {
        self.targets().any(|target| target == rxobj)
    }
}
