// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: removal_watcher DEVICE
 *
 * Holds objects and pinned memory until the device is removed. Once its input ends, it uses the
 * removed device, like an application that has not noticed the removal.
 */
#include "common.h"

#define BYTES (256 * 1024)

int main(int argc, char **argv)
{
	struct ibv_async_event event;
	struct ibv_context *context;
	struct ibv_cq *cq = NULL;
	struct ibv_pd *pd;

	if (argc != 2)
		errx(2, "usage: removal_watcher DEVICE");
	setlinebuf(stdout);
	context = open_device(argv[1]);
	pd = must(ibv_alloc_pd(context));
	must(ibv_reg_mr(pd, must(malloc(BYTES)), BYTES, IBV_ACCESS_LOCAL_WRITE));
	if (!strncmp(argv[1], "mana_", 5)) {
		cq = must(ibv_create_cq(context, 8, NULL, NULL, 0));
		create_rc_qp(pd, cq, cq);
	}
	puts("holding");

	do {
		if (ibv_get_async_event(context, &event))
			err(1, "no fatal event");
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_DEVICE_FATAL);
	puts("fatal event");

	while (getchar() != EOF)
		;
	/* This writes to the doorbell page, which must no longer be the device's. */
	if (cq)
		must_succeed(ibv_req_notify_cq(cq, 0));
	if (ibv_alloc_pd(context))
		errx(1, "a device that is gone gave a PD");
	must_succeed(ibv_close_device(context));
	return 0;
}
