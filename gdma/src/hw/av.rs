// SPDX-License-Identifier: GPL-2.0

//! Network addresses, which the device takes with their bytes reversed.

use zerocopy_derive::{Immutable, IntoBytes};

/// `bytes`, last first.
#[inline]
pub(crate) fn reversed<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
    bytes.reverse();
    bytes
}

/// The version of an IP address, numbered as in firmware commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpVersion {
    /// IPv4. The GID holds the address in its IPv4-mapped form.
    V4 = 1,
    /// IPv6.
    V6 = 2,
}

/// The way to a peer. Addresses are in network order.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The version of both addresses.
    pub version: IpVersion,
    /// The local GID.
    pub source: [u8; 16],
    /// The peer's GID.
    pub destination: [u8; 16],
    /// The next hop.
    pub destination_mac: [u8; 6],
    /// The UDP source port, which spreads flows over the network.
    pub source_port: u16,
    /// The IPv6 flow label.
    pub flow_label: u32,
    /// The hop limit or time to live.
    pub hop_limit: u8,
    /// The DSCP above two ECN bits.
    pub traffic_class: u8,
}

impl Path {
    /// The device sets the ECN bits itself, and takes only the DSCP.
    pub(crate) const fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }
}

/// A [`Path`] as the first SGE of a UD send points at it.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct AddressVector {
    destination: [u8; 16],
    destination_mac: [u8; 6],
    source_port: u16,
    source: [u8; 16],
    options: u32,
    reserved: u32,
}

impl AddressVector {
    /// The size in bytes.
    pub const SIZE: u32 = size_of::<Self>() as u32;

    const DSCP_SHIFT: u32 = 20;
    const IPV6: u32 = 1 << 31;
}

impl From<&Path> for AddressVector {
    fn from(path: &Path) -> Self {
        // Unlike in commands, an IPv4 address stays at the end and only its own bytes turn.
        let ipv4 = |[.., a, b, c, d]: [u8; 16], mark: u8| {
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, mark, mark, d, c, b, a]
        };
        let (destination, source, version) = match path.version {
            IpVersion::V4 => (ipv4(path.destination, 0xff), ipv4(path.source, 0), 0),
            IpVersion::V6 => (
                reversed(path.destination),
                reversed(path.source),
                Self::IPV6,
            ),
        };
        Self {
            destination,
            destination_mac: reversed(path.destination_mac),
            source_port: path.source_port,
            source,
            options: u32::from(path.hop_limit)
                | u32::from(path.dscp()) << Self::DSCP_SHIFT
                | version,
            reserved: 0,
        }
    }
}
