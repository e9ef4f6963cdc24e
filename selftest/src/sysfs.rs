// SPDX-License-Identifier: GPL-2.0

//! Finds the RNIC, and reads what sysfs and debugfs say about it.

use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

const DEVICES: &str = "/sys/class/infiniband";
const UVERBS_FILES: &str = "/sys/class/infiniband_verbs";
const DEBUGFS: &str = "/sys/kernel/debug";

/// An active port, and one of its addresses.
#[derive(Clone, Copy)]
pub struct Port {
    pub port_num: u8,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
}

/// The RDMA device of an RNIC.
pub struct Device {
    pub name: String,
    pub uverbs_path: PathBuf,
    pub port: Port,
    path: PathBuf,
    pci_address: String,
}

/// The text of a file without its newline, if it can be read.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().into())
}

/// The entries of a folder in the order of their names, or none if it cannot be read.
fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn link_name(link: PathBuf) -> String {
    file_name(&fs::read_link(link).unwrap_or_default())
}

/// udev renames devices, so the name tells nothing. MANA's device for raw packets has no GIDs.
fn is_rnic(path: &Path) -> bool {
    link_name(path.join("device/driver")) == "mana" && path.join("ports/1/gids/0").exists()
}

/// Picks an active port and a GID: IPv4 if there is one, and link-local only if there is no other.
fn find_port(device: &Path) -> Option<Port> {
    let is_active =
        |port: &PathBuf| read(port.join("state")).is_some_and(|s| s.ends_with("ACTIVE"));
    let mut candidates = Vec::new();
    for port in entries(device.join("ports")).into_iter().filter(is_active) {
        candidates.extend(entries(port.join("gids")).iter().filter_map(|gid| {
            Some(Port {
                port_num: file_name(&port).parse().ok()?,
                gid_index: file_name(gid).parse().ok()?,
                gid: read(gid)?.parse().ok()?,
            })
        }));
    }
    candidates
        .into_iter()
        .filter(|port| !port.gid.is_unspecified())
        .min_by_key(|port| {
            (
                port.gid.to_ipv4_mapped().is_none(),
                port.gid.is_unicast_link_local(),
            )
        })
}

impl Device {
    /// Finds the RNIC called `name`, or else the first.
    pub fn find(name: Option<&str>) -> Result<Self> {
        let problem =
            |cause: String, cure: &str| Error::Failed(format!("{cause}\n   cure: {cure}"));
        let doctor = "run `sudo mana-ib doctor`, which says why";

        let rnics: Vec<PathBuf> = entries(DEVICES)
            .into_iter()
            .filter(|p| is_rnic(p))
            .collect();
        let found = rnics
            .iter()
            .find(|path| name.is_none_or(|name| name == file_name(path)));
        let path = match (found, name) {
            (Some(path), _) => path.clone(),
            (None, Some(name)) if !rnics.is_empty() => {
                let names: Vec<String> = rnics.iter().map(|path| file_name(path)).collect();
                let cure = format!("name one of {}", names.join(", "));
                return Err(problem(
                    format!("{name} is not a MANA device for RDMA"),
                    &cure,
                ));
            }
            _ => return Err(problem("there is no MANA device for RDMA".into(), doctor)),
        };
        let name = file_name(&path);
        let port = find_port(&path)
            .ok_or_else(|| problem(format!("{name} has no active port with a GID"), doctor))?;
        let uverbs = entries(UVERBS_FILES)
            .into_iter()
            .find(|uverbs| read(uverbs.join("ibdev")).as_ref() == Some(&name))
            .ok_or_else(|| {
                problem(
                    format!("{name} has no uverbs file"),
                    "sudo modprobe ib_uverbs",
                )
            })?;
        Ok(Self {
            name,
            uverbs_path: Path::new("/dev/infiniband").join(file_name(&uverbs)),
            port,
            pci_address: link_name(path.join("device")),
            path,
        })
    }

    pub fn rdma_ports(&self) -> u32 {
        entries(self.path.join("ports")).len() as u32
    }

    /// The device for raw packets has a port for each vport, which the RNIC may not.
    pub fn vports(&self) -> u32 {
        let siblings = entries(self.path.join("device/infiniband"));
        let ports = siblings
            .iter()
            .map(|path| entries(path.join("ports")).len() as u32);
        ports.fold(self.rdma_ports(), u32::max)
    }

    pub fn has_device_counters(&self) -> bool {
        self.path.join("hw_counters").exists()
    }

    /// The `name: value` lines of the Rust driver's `adapter_caps`, or none if it is unreadable.
    pub fn adapter_caps(&self) -> Vec<(String, String)> {
        let text = read(format!(
            "{DEBUGFS}/mana_ib-{}/adapter_caps",
            self.pci_address
        ));
        let lines = text.iter().flat_map(|text| text.lines());
        lines
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Reads a file in mana.ko's debugfs folder for this NIC.
    pub fn mana_debugfs(&self, file: &str) -> Option<String> {
        read(format!("{DEBUGFS}/mana/{}/{file}", self.pci_address))
    }
}
