// SPDX-License-Identifier: GPL-2.0

/*
 * The differences between the releases of mana.ko that the driver accepts.
 *
 * Kbuild probes the kernel's headers and writes the HAVE_ macros. To drop an
 * old release, delete its branch here and its probe there, and remove the
 * "optional" marks from installer/known-structures.
 */

#include "../bindings/helpers.h"
#include "src/mana/probes.h"

#ifdef HAVE_GDMA_CONTEXT_BUS_OPS

static void schedule_service(struct gdma_context *gc, u8 eqe_type)
{
	if (gc->bus_ops->schedule_serv_work)
		gc->bus_ops->schedule_serv_work(gc, eqe_type);
}

#else

/* A redefinition, and so an error, if the probe has failed for another reason. */
struct gdma_bus_ops {};

/*
 * In Linux 7.3.4 only mana.ko's EQ handler leads to mana_schedule_serv_work(),
 * which is not exported. So the handler is given an EQ that holds the request.
 *
 * The handler ends by ringing that EQ's doorbell, which must not reach the
 * device. So the EQ belongs to a stand-in for the gdma_context, whose doorbell
 * page is plain memory. The service work keeps only the PCI device from it.
 */
struct service_eq {
	struct gdma_context gc;
	struct gdma_dev gd;
	struct gdma_queue eq;
	struct gdma_eqe ring[2];
	u64 doorbell_page[SZ_4K / sizeof(u64)];
};

/* Returns whether mana.ko has scheduled the service work. */
static bool deliver_service_eqe(struct gdma_context *gc, u8 eqe_type)
{
	struct service_eq *fake __free(kfree) = kzalloc_obj(*fake, GFP_ATOMIC);
	/* The command channel holds vector 0 while the function is attached. */
	struct gdma_irq_context *gic = xa_load(&gc->irq_contexts, 0);
	union gdma_eqe_info info = { .type = eqe_type, .owner_bits = 1 };

	if (!fake || !gic)
		return false;

	fake->gc.dev = gc->dev;
	fake->gc.flags = BIT(GC_PROBE_SUCCEEDED);
	fake->gc.db_page_base = (void __force __iomem *)fake->doorbell_page;
	fake->gd.gdma_context = &fake->gc;
	fake->eq.gdma_dev = &fake->gd;
	fake->eq.type = GDMA_EQ;
	fake->eq.queue_mem_ptr = fake->ring;
	fake->eq.queue_size = sizeof(fake->ring);
	/* The head starts the ring's second pass, whose owner bits only the first EQE has. */
	fake->eq.head = ARRAY_SIZE(fake->ring);
	fake->ring[0].eqe_info = info.as_uint32;

	/* The handler may be dispatch() of vector.rs, which passes this EQ on. */
	READ_ONCE(gic->handler)(&fake->eq);
	return test_bit(GC_IN_SERVICE, &fake->gc.flags);
}

static void schedule_service(struct gdma_context *gc, u8 eqe_type)
{
	if (!test_and_set_bit(GC_IN_SERVICE, &gc->flags) && !deliver_service_eqe(gc, eqe_type))
		clear_bit(GC_IN_SERVICE, &gc->flags);
}

#endif

/* The caller holds the RCU read lock, and the function is attached. */
void rs_mana_request_service(struct gdma_context *gc, u8 eqe_type)
{
	/* While mana.ko is still probing, setting this flag makes the probe run the service. */
	if (test_and_set_bit(GC_PROBE_SUCCEEDED, &gc->flags))
		schedule_service(gc, eqe_type);
}
