// SPDX-License-Identifier: GPL-2.0
/*
 * A cycle counter that stops while the idle task runs, for a guest with one CPU.
 *
 * The kernel's own idle accounting can be off by a tick, which is far more than a verb takes. So
 * this clock follows the sched_switch tracepoint.
 */
#include <linux/timex.h>
#include <linux/tracepoint.h>

#include "client.h"

static struct tracepoint *sched_switch;
static cycles_t idle_since, idle_total;

static void note_switch(void *data, bool preempt, struct task_struct *prev,
			struct task_struct *next, unsigned int prev_state)
{
	if (is_idle_task(next))
		idle_since = get_cycles();
	else if (is_idle_task(prev))
		idle_total += get_cycles() - idle_since;
}

static void attach(struct tracepoint *tracepoint, void *data)
{
	if (!strcmp(tracepoint->name, "sched_switch") &&
	    !tracepoint_probe_register(tracepoint, note_switch, NULL))
		sched_switch = tracepoint;
}

int busy_clock_start(void)
{
	if (IS_ENABLED(CONFIG_TRACEPOINTS) && !sched_switch && num_online_cpus() == 1)
		for_each_kernel_tracepoint(attach, NULL);
	return sched_switch ? 0 : -EOPNOTSUPP;
}

void busy_clock_stop(void)
{
	if (IS_ENABLED(CONFIG_TRACEPOINTS) && sched_switch) {
		tracepoint_probe_unregister(sched_switch, note_switch, NULL);
		tracepoint_synchronize_unregister();
	}
}

u64 busy_clock(void)
{
	guard(preempt)();
	return get_cycles() - idle_total;
}
