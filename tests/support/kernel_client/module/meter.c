// SPDX-License-Identifier: GPL-2.0
/*
 * Measures one call of a verb, on x86-64.
 *
 * Under QEMU's "-icount shift=0" the time-stamp counter counts instructions.
 */
#include <linux/kdebug.h>
#include <linux/sizes.h>
#include <linux/sort.h>
#include <linux/timex.h>
#include <asm/debugreg.h>

#include "client.h"

#define MAX_STEPS SZ_128K

/* x86-64 instruction encoding. */
#define LEGACY_PREFIXES	"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"
#define LOCK_PREFIX_BYTE 0xf0
#define REX_MASK	0xf0
#define REX		0x40
#define XCHG_BYTE	0x86
#define XCHG_WORD	0x87
#define MODRM_REGISTER	0xc0

enum meter {
	METER_NONE,
	/* Count instructions with interrupts off: for a verb that cannot sleep. */
	METER_ATOMIC,
	/* Single-step such a verb, and list the instructions that it ran. */
	METER_STEPS,
	/* Count the instructions of all tasks except the idle task: for a verb that sleeps. */
	METER_BUSY,
};

static struct {
	struct task_struct *task;
	unsigned long *addresses;
	size_t count;
} steps;

/* Never inlined, so that cmd_noop() pays the same overhead as any verb. */
static noinline int count_atomic(struct command *cmd, int (*verb)(void *), void *context)
{
	unsigned long flags;
	cycles_t start, end;
	int ret;

	OPTIMIZER_HIDE_VAR(verb);
	local_irq_save(flags);
	start = get_cycles();
	ret = verb(context);
	end = get_cycles();
	local_irq_restore(flags);

	reply(cmd, "instructions", end - start);
	return ret;
}

static int count_busy(struct command *cmd, int (*verb)(void *), void *context)
{
	int ret = busy_clock_start();
	u64 start;

	if (ret)
		return ret;
	start = busy_clock();
	ret = verb(context);
	reply(cmd, "instructions", busy_clock() - start);
	return ret;
}

static int record_step(struct notifier_block *block, unsigned long event, void *data)
{
	struct die_args *args = data;

	if (event != DIE_DEBUG || current != steps.task || !(*(unsigned long *)args->err & DR_STEP))
		return NOTIFY_DONE;

	if (steps.count < MAX_STEPS)
		steps.addresses[steps.count] = instruction_pointer(args->regs);
	steps.count++;
	return NOTIFY_STOP;
}

static struct notifier_block step_notifier = { .notifier_call = record_step };

static __always_inline void write_flags(unsigned long flags)
{
	asm volatile("push %0; popf" : : "r" (flags) : "memory", "cc");
}

static noinline int call_stepping(int (*verb)(void *), void *context)
{
	unsigned long flags;
	int ret;

	OPTIMIZER_HIDE_VAR(verb);
	guard(irqsave)();
	flags = native_save_fl();
	write_flags(flags | X86_EFLAGS_TF);
	ret = verb(context);
	write_flags(flags);
	return ret;
}

/* An atomic read-modify-write has a LOCK prefix, or is an XCHG with memory. */
static bool is_atomic(const u8 *code)
{
	for (; memchr(LEGACY_PREFIXES, *code, strlen(LEGACY_PREFIXES)); code++)
		if (*code == LOCK_PREFIX_BYTE)
			return true;
	if ((*code & REX_MASK) == REX)
		code++;
	return (code[0] == XCHG_BYTE || code[0] == XCHG_WORD) && code[1] < MODRM_REGISTER;
}

static int compare_addresses(const void *a, const void *b)
{
	return cmp_int(*(const unsigned long *)a, *(const unsigned long *)b);
}

/* Lists each instruction once: its symbol, how often it ran, and whether it is atomic. */
static void reply_steps(struct command *cmd)
{
	size_t next;

	sort(steps.addresses, steps.count, sizeof(*steps.addresses), compare_addresses, NULL);

	reply_printf(cmd, "\"steps\":[");
	for (size_t first = 0; first < steps.count; first = next) {
		const u8 *code = (const u8 *)steps.addresses[first];

		for (next = first; next < steps.count; next++)
			if (steps.addresses[next] != steps.addresses[first])
				break;
		reply_printf(cmd, "%s[\"%pS\",%zu,%d]", first ? "," : "", code, next - first,
			     is_atomic(code));
	}
	reply_printf(cmd, "],");
}

static int list_steps(struct command *cmd, int (*verb)(void *), void *context)
{
	unsigned long *addresses __free(kvfree) = kvmalloc_objs(*addresses, MAX_STEPS);
	int ret;

	if (!addresses)
		return -ENOMEM;
	steps.task = current;
	steps.addresses = addresses;
	steps.count = 0;

	register_die_notifier(&step_notifier);
	ret = call_stepping(verb, context);
	unregister_die_notifier(&step_notifier);

	if (steps.count > MAX_STEPS)
		return -EOVERFLOW;
	reply_steps(cmd);
	return ret;
}

/* Calls @verb under the meter that the command asks for, and returns its result. */
int meter_call(struct command *cmd, int (*verb)(void *), void *context)
{
	switch (arg(cmd, "meter", METER_NONE)) {
	case METER_NONE:
		return verb(context);
	case METER_ATOMIC:
		return count_atomic(cmd, verb, context);
	case METER_STEPS:
		return list_steps(cmd, verb, context);
	case METER_BUSY:
		return count_busy(cmd, verb, context);
	default:
		return -EBADMSG;
	}
}

static int call_noop(void *context)
{
	return 0;
}

/* Shows a meter's own overhead. */
int cmd_noop(struct command *cmd)
{
	return meter_call(cmd, call_noop, NULL);
}

/* Reads the clock of METER_BUSY, for a program that measures its own verbs. */
int cmd_busy_clock(struct command *cmd)
{
	int err = busy_clock_start();

	if (!err)
		reply(cmd, "cycles", busy_clock());
	return err;
}
