// SPDX-License-Identifier: GPL-2.0
/* A deliberate bug for each detector. Reading its file in debugfs triggers it. */

#include <linux/debugfs.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <net/mana/gdma.h>

#define BYTES 200

static struct dentry *folder;
static struct pci_dev *nic;

static int use_after_free_show(struct seq_file *file, void *unused)
{
	u8 *memory = kzalloc(BYTES, GFP_KERNEL), *stale = memory;

	if (!memory)
		return -ENOMEM;
	OPTIMIZER_HIDE_VAR(stale);
	kfree(memory);
	seq_printf(file, "%u\n", READ_ONCE(*stale));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(use_after_free);

static void lock_both(struct mutex *outer, struct mutex *inner)
{
	guard(mutex)(outer);
	guard(mutex)(inner);
}

static int lock_inversion_show(struct seq_file *file, void *unused)
{
	static DEFINE_MUTEX(first);
	static DEFINE_MUTEX(second);

	lock_both(&first, &second);
	lock_both(&second, &first);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(lock_inversion);

static int wrong_unmap_show(struct seq_file *file, void *unused)
{
	void *memory __free(kfree) = kzalloc(BYTES, GFP_KERNEL);
	dma_addr_t address;

	if (!memory)
		return -ENOMEM;
	address = dma_map_single(&nic->dev, memory, BYTES, DMA_TO_DEVICE);
	if (dma_mapping_error(&nic->dev, address))
		return -ENOMEM;
	dma_unmap_single(&nic->dev, address, BYTES / 2, DMA_TO_DEVICE);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(wrong_unmap);

/* Leaks several objects, since a stale pointer on some stack can hide one. */
static int lost_memory_show(struct seq_file *file, void *unused)
{
	for (int i = 0; i < 4; i++) {
		void *lost = kzalloc(BYTES, GFP_KERNEL);

		if (!lost)
			return -ENOMEM;
		barrier_data(lost);
	}
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(lost_memory);

static int lost_pd_show(struct seq_file *file, void *unused)
{
	struct gdma_context *context = pci_get_drvdata(nic);
	struct gdma_create_pd_req request = {};
	struct gdma_create_pd_resp reply = {};

	mana_gd_init_req_hdr(&request.hdr, GDMA_CREATE_PD, sizeof(request), sizeof(reply));
	return mana_gd_send_request(context, sizeof(request), &request, sizeof(reply), &reply);
}
DEFINE_SHOW_ATTRIBUTE(lost_pd);

static int __init defects_init(void)
{
	nic = pci_get_device(PCI_VENDOR_ID_MICROSOFT, MANA_VF_DEVICE_ID, NULL);
	if (!nic)
		return -ENODEV;

	folder = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("use_after_free", 0400, folder, NULL, &use_after_free_fops);
	debugfs_create_file("lock_inversion", 0400, folder, NULL, &lock_inversion_fops);
	debugfs_create_file("wrong_unmap", 0400, folder, NULL, &wrong_unmap_fops);
	debugfs_create_file("lost_memory", 0400, folder, NULL, &lost_memory_fops);
	debugfs_create_file("lost_pd", 0400, folder, NULL, &lost_pd_fops);
	return 0;
}
module_init(defects_init);

static void __exit defects_exit(void)
{
	debugfs_remove(folder);
	pci_dev_put(nic);
}
module_exit(defects_exit);

MODULE_DESCRIPTION("Triggers bugs on request, to test the detectors");
MODULE_IMPORT_NS("NET_MANA");
MODULE_LICENSE("GPL");
