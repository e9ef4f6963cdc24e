// SPDX-License-Identifier: GPL-2.0
/* Rings this process's doorbell on the modelled NIC, for a send queue that does not exist. */

#include <err.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#define DOORBELL_PAGE_SIZE 4096
#define NO_SUCH_QUEUE 0xabcdef

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	volatile uint64_t *doorbell;

	if (!devices || !devices[0])
		errx(1, "no RDMA device");
	context = ibv_open_device(devices[0]);
	if (!context)
		err(1, "ibv_open_device");
	doorbell = mmap(NULL, DOORBELL_PAGE_SIZE, PROT_WRITE, MAP_SHARED, context->cmd_fd, 0);
	if (doorbell == MAP_FAILED)
		err(1, "mmap");

	*doorbell = NO_SUCH_QUEUE;
	/* The write is posted. Closing takes a firmware command, which cannot overtake it. */
	return ibv_close_device(context);
}
