// SPDX-License-Identifier: GPL-2.0

//! The vfio-user server through which QEMU accesses a NIC.

use std::fs::File;
use std::io;
use std::path::Path;

use vfio_bindings::bindings::vfio::{
    vfio_region_info, VFIO_IRQ_INFO_EVENTFD, VFIO_PCI_BAR0_REGION_INDEX,
    VFIO_PCI_BAR4_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
    VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};
use vm_memory::{FileOffset, MmapRegion};

use crate::msix::MSIX_VECTORS;
use crate::nic::Nic;
use crate::pci;
use crate::shared::SharedFabric;

/// Opens a NIC's socket.
pub fn listen(path: &Path) -> Result<Server, vfio_user::Error> {
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: if index == VFIO_PCI_MSIX_IRQ_INDEX {
            MSIX_VECTORS as u32
        } else {
            0
        },
    });
    Server::new(
        path,
        true,
        irqs.collect(),
        (0..VFIO_PCI_NUM_REGIONS).map(describe_region).collect(),
    )
}

/// Describes a PCI region. None can be mmapped: if any can, QEMU makes every doorbell many times
/// slower.
fn describe_region(index: u32) -> ServerRegion {
    let size = match index {
        VFIO_PCI_BAR0_REGION_INDEX => pci::BAR0_SIZE,
        VFIO_PCI_BAR4_REGION_INDEX => pci::MSIX_BAR_SIZE,
        VFIO_PCI_CONFIG_REGION_INDEX => pci::CONFIG_SIZE as u64,
        _ => 0,
    };
    let region_info = vfio_region_info {
        argsz: size_of::<vfio_region_info>() as u32,
        flags: if size == 0 {
            0
        } else {
            VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
        },
        index,
        size,
        ..Default::default()
    };
    ServerRegion {
        region_info,
        sparse_areas: Vec::new(),
        mmap_fd: None,
    }
}

/// Serves NIC number `index` to one QEMU connection after another.
pub fn serve(socket: &Server, shared: &SharedFabric, index: usize) -> ! {
    let mut backend = Backend { shared, index };
    loop {
        match socket.run(&mut backend) {
            Err(error @ vfio_user::Error::SocketAccept(_)) => panic!("nic {index}: {error}"),
            // A QEMU that is killed ends its connection with an error.
            Ok(()) | Err(_) => backend.with_nic(Nic::unplug),
        }
    }
}

struct Backend<'a> {
    shared: &'a SharedFabric,
    index: usize,
}

impl Backend<'_> {
    fn with_nic(&self, action: impl FnOnce(&mut Nic)) {
        self.shared
            .with(|fabric| action(&mut fabric.nics[self.index]));
    }
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.with_nic(|nic| match region {
            VFIO_PCI_BAR0_REGION_INDEX => nic.read_bar(offset, data),
            VFIO_PCI_CONFIG_REGION_INDEX => nic.pci.read(offset as usize, data),
            _ => data.fill(0),
        });
        Ok(())
    }

    /// Never fails. The `vfio_user` crate would send an error reply, but QEMU expects no reply to a
    /// posted write.
    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.with_nic(|nic| match region {
            VFIO_PCI_BAR0_REGION_INDEX => nic.write_bar(offset, data),
            VFIO_PCI_CONFIG_REGION_INDEX => nic.write_config(offset as usize, data),
            _ => {}
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        fd: Option<File>,
    ) -> io::Result<()> {
        // ROMs have no file descriptor, and the device never accesses them.
        if let Some(file) = fd {
            let memory = MmapRegion::from_file(FileOffset::new(file, offset), size as usize)
                .map_err(io::Error::other)?;
            self.with_nic(|nic| {
                nic.memory
                    .map(address, memory, flags.contains(DmaMapFlags::WRITE))
            });
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        self.with_nic(|nic| {
            nic.memory.unmap(if all {
                0..u64::MAX
            } else {
                address..address.saturating_add(size)
            })
        });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.with_nic(Nic::reset);
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        _flags: u32,
        start: u32,
        count: u32,
        fds: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX {
            self.with_nic(|nic| nic.msix.connect(start as usize, count as usize, fds));
        }
        Ok(())
    }
}
