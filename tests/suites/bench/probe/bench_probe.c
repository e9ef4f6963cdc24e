// SPDX-License-Identifier: GPL-2.0
/* Misbehaves on request, to test the bench. Reading a file in debugfs does what its name says. */

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/seq_file.h>
#include <linux/timex.h>

static struct dentry *folder;

static int warn_show(struct seq_file *file, void *unused)
{
	WARN(true, "bench_probe was asked to warn\n");
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(warn);

static int oops_show(struct seq_file *file, void *unused)
{
	int *nowhere = NULL;

	OPTIMIZER_HIDE_VAR(nowhere);
	WRITE_ONCE(*nowhere, 0);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(oops);

/* Shows how many more cycles 2000 instructions take than 1000. */
static int cycles_show(struct seq_file *file, void *unused)
{
	u64 start, middle, end;

	local_irq_disable();
	start = rdtsc();
	asm volatile(".rept 1000; nop; .endr");
	middle = rdtsc();
	asm volatile(".rept 2000; nop; .endr");
	end = rdtsc();
	local_irq_enable();

	seq_printf(file, "%lld\n", (end - middle) - (middle - start));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(cycles);

static int __init bench_probe_init(void)
{
	folder = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("warn", 0400, folder, NULL, &warn_fops);
	debugfs_create_file("oops", 0400, folder, NULL, &oops_fops);
	debugfs_create_file("cycles", 0400, folder, NULL, &cycles_fops);
	return 0;
}
module_init(bench_probe_init);

static void __exit bench_probe_exit(void)
{
	debugfs_remove(folder);
}
module_exit(bench_probe_exit);

MODULE_DESCRIPTION("Misbehaves on request, to test the bench");
MODULE_LICENSE("GPL");
