// SPDX-License-Identifier: GPL-2.0
/*
 * Counts the calls of every ib_device_ops function of a driver, in the debugfs file verb_counter.
 * It reads the functions from the registered devices, so none can be missed.
 */
#include <linux/debugfs.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/seq_file.h>
#include <rdma/ib_verbs.h>

#define SLOTS (sizeof_field(struct ib_device, ops) / sizeof(unsigned long))

static struct verb {
	struct kprobe probe;
	unsigned long function;
	atomic_t calls;
} verbs[SLOTS];

static DEFINE_MUTEX(verbs_lock);
static struct dentry *file;

static int count_call(struct kprobe *probe, struct pt_regs *regs)
{
	atomic_inc(&container_of(probe, struct verb, probe)->calls);
	return 0;
}

/* If a kprobe cannot be registered, its count stays 0 and the test fails. */
static int watch_device(struct ib_device *device)
{
	const unsigned long *slots = (const unsigned long *)&device->ops;

	guard(mutex)(&verbs_lock);
	for (int i = 0; i < SLOTS; i++) {
		struct verb *verb = &verbs[i];

		if (verb->function || !within_module_mem_type(slots[i], device->ops.owner, MOD_TEXT))
			continue;
		verb->function = slots[i];
		verb->probe.addr = (kprobe_opcode_t *)slots[i];
		verb->probe.pre_handler = count_call;
		if (register_kprobe(&verb->probe))
			verb->probe.addr = NULL;
	}
	return 0;
}

static struct ib_client client = {
	.name = "verb_counter",
	.add = watch_device,
	.no_kverbs_req = true,
};

static int counts_show(struct seq_file *out, void *unused)
{
	guard(mutex)(&verbs_lock);
	for (struct verb *verb = verbs; verb < verbs + SLOTS; verb++)
		if (verb->function)
			seq_printf(out, "%ps %d\n", (void *)verb->function,
				   atomic_read(&verb->calls));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(counts);

static int __init counter_init(void)
{
	int error = ib_register_client(&client);

	if (!error)
		file = debugfs_create_file("verb_counter", 0400, NULL, NULL, &counts_fops);
	return error;
}
module_init(counter_init);

static void __exit counter_exit(void)
{
	debugfs_remove(file);
	ib_unregister_client(&client);
	for (struct verb *verb = verbs; verb < verbs + SLOTS; verb++)
		if (verb->probe.addr)
			unregister_kprobe(&verb->probe);
}
module_exit(counter_exit);

MODULE_DESCRIPTION("Counts the calls of an RDMA driver's operations");
MODULE_LICENSE("GPL");
