// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the call that mana.ko's probe lacks, so that bounce buffers keep their offset in a page.
 * Load it only while the NIC has no streaming mapping: with its netdev down, and without mana_ib.
 */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sizes.h>

static int __init align_mask_init(void)
{
	struct pci_dev *nic = pci_get_device(PCI_VENDOR_ID_MICROSOFT, PCI_ANY_ID, NULL);

	if (!nic)
		return -ENODEV;
	dma_set_min_align_mask(&nic->dev, SZ_4K - 1);
	pci_dev_put(nic);
	return 0;
}

static void __exit align_mask_exit(void)
{
}

module_init(align_mask_init);
module_exit(align_mask_exit);
MODULE_DESCRIPTION("Sets the DMA alignment mask of the MANA NIC");
MODULE_LICENSE("GPL");
