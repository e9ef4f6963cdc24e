// SPDX-License-Identifier: GPL-2.0
/* Makes one rdma_cm connection, posts nothing, and prints the name of each event. */

#include <rdma/rdma_cma.h>

#include "common.h"

#define PORT "7471"
#define RESOLVE_TIMEOUT_MS 60000

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	must(!rdma_create_qp(id, NULL, &attr));
}

static void handle(struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		must(!rdma_resolve_route(event->id, RESOLVE_TIMEOUT_MS));
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		create_qp(event->id);
		must(!rdma_connect(event->id, NULL));
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		create_qp(event->id);
		must(!rdma_accept(event->id, NULL));
		break;
	default:
		break;
	}
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *address;
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	if (argc != 3)
		errx(2, "usage: cm_events listen|connect ADDRESS");
	must(channel);
	must(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	if (!strcmp(argv[1], "listen"))
		hints.ai_flags = RAI_PASSIVE;
	must(!rdma_getaddrinfo(argv[2], PORT, &hints, &address));
	if (hints.ai_flags)
		must(!rdma_bind_addr(id, address->ai_src_addr) && !rdma_listen(id, 1));
	else
		must(!rdma_resolve_addr(id, NULL, address->ai_dst_addr, RESOLVE_TIMEOUT_MS));

	while (!rdma_get_cm_event(channel, &event)) {
		puts(rdma_event_str(event->event));
		fflush(stdout);
		handle(event);
		rdma_ack_cm_event(event);
	}
	return 0;
}
