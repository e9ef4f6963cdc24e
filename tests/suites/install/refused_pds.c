// SPDX-License-Identifier: GPL-2.0
/* Asks the first RDMA device for COUNT PDs, and succeeds if it refuses them all. */

#include <infiniband/verbs.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	if (argc != 2 || !context)
		return 2;
	for (int count = atoi(argv[1]); count > 0; count--) {
		if (ibv_alloc_pd(context))
			return 1;
	}
	return 0;
}
