// SPDX-License-Identifier: GPL-2.0
/*
 * Holds the lock of the EQ list of one of mana.ko's vectors most of the time.
 *
 * mana.ko takes that lock, with interrupts off, to add a new EQ. An interrupt that arrives while it
 * waits is delivered right after the EQ is added, and before the EQ is initialised. Without this
 * module, that race takes hundreds of tries.
 */
#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <net/mana/gdma.h>

static unsigned int cpu;
module_param(cpu, uint, 0);
MODULE_PARM_DESC(cpu, "The CPU that holds the lock");

static unsigned int vector;
module_param(vector, uint, 0);
MODULE_PARM_DESC(vector, "The MSI-X index. The NIC must stay until the module is unloaded");

static struct task_struct *holder;

static int hold_lock(void *data)
{
	struct gdma_irq_context *gic = data;

	while (!kthread_should_stop()) {
		/* No interrupt handler takes this lock. */
		spin_lock(&gic->lock);
		mdelay(20);
		spin_unlock(&gic->lock);
		usleep_range(500, 1000);
	}
	return 0;
}

static int __init slow_eq_list_init(void)
{
	struct pci_dev *pdev = pci_get_device(PCI_VENDOR_ID_MICROSOFT, MANA_VF_DEVICE_ID, NULL);
	struct gdma_context *gc = pdev ? pci_get_drvdata(pdev) : NULL;
	struct gdma_irq_context *gic = gc ? xa_load(&gc->irq_contexts, vector) : NULL;

	pci_dev_put(pdev);
	if (!gic)
		return -ENODEV;
	holder = kthread_run_on_cpu(hold_lock, gic, cpu, "slow_eq_list/%u");
	return PTR_ERR_OR_ZERO(holder);
}
module_init(slow_eq_list_init);

static void __exit slow_eq_list_exit(void)
{
	kthread_stop(holder);
}
module_exit(slow_eq_list_exit);

MODULE_DESCRIPTION("Widens a race in mana.ko's creation of EQs");
MODULE_LICENSE("GPL");
