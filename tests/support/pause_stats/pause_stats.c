// SPDX-License-Identifier: GPL-2.0
/* Stops mana.ko's periodic statistics query while this module is loaded, or until a reset. */
#include <linux/module.h>
#include <linux/pci.h>
#include <net/mana/mana.h>

/* The NIC must be bound to mana.ko, and not in a reset. */
static struct delayed_work *stats_work(void)
{
	struct pci_dev *pdev = pci_get_device(PCI_VENDOR_ID_MICROSOFT, MANA_VF_DEVICE_ID, NULL);
	struct gdma_context *gc = pci_get_drvdata(pdev);
	struct mana_context *ac = gc->mana.driver_data;

	pci_dev_put(pdev);
	return &ac->gf_stats_work;
}

static int __init pause_stats_init(void)
{
	cancel_delayed_work_sync(stats_work());
	return 0;
}
module_init(pause_stats_init);

static void __exit pause_stats_exit(void)
{
	schedule_delayed_work(stats_work(), 0);
}
module_exit(pause_stats_exit);

MODULE_DESCRIPTION("Pauses mana.ko's periodic statistics query");
MODULE_LICENSE("GPL");
