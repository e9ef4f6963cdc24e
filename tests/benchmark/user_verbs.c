// SPDX-License-Identifier: GPL-2.0
/*
 * Counts the guest's instructions for the verbs that only user space has.
 *
 *   user_verbs register BYTES TIMES    a line "registering deregistering" each time
 *   user_verbs connect ADDRESS COUNT   the total for COUNT connections to itself
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#define CLIENT		"/sys/kernel/debug/verbs_client"
#define DEVICE		"mana_0"
#define TIMEOUT_MS	10000

static int client;
static long long clock_overhead;

/* The kernel verbs client's clock of non-idle instructions. */
static long long read_clock(void)
{
	char reply[64] = "";
	long long now;

	must(dprintf(client, "busy_clock\n") > 0);
	must(read(client, reply, sizeof(reply) - 1) > 0);
	must(sscanf(reply, "{\"cycles\":%lld", &now) == 1);
	return now;
}

static long long since(long long start)
{
	return read_clock() - start - clock_overhead;
}

static void open_clock(void)
{
	long long least = -1;

	client = open(CLIENT, O_RDWR);
	must(client >= 0);
	for (int i = 0; i < 10; i++) {
		long long cost = since(read_clock());

		if (least < 0 || cost < least)
			least = cost;
	}
	clock_overhead = least;
}

static struct ibv_pd *alloc_pd(void)
{
	struct ibv_context **context = rdma_get_devices(NULL);
	struct ibv_pd *pd;

	must(context);
	while (*context && strcmp(ibv_get_device_name((*context)->device), DEVICE))
		context++;
	if (!*context)
		errx(1, "there is no " DEVICE);
	pd = ibv_alloc_pd(*context);
	must(pd);
	return pd;
}

static void measure_registration(size_t bytes, int times)
{
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_pd *pd = alloc_pd();

	/* Small pages, all present: the most work for the driver, and no faults to count. */
	must(memory != MAP_FAILED);
	must(!madvise(memory, bytes, MADV_NOHUGEPAGE));
	must(!madvise(memory, bytes, MADV_POPULATE_WRITE));

	while (times--) {
		long long start = read_clock(), registering;
		struct ibv_mr *mr = ibv_reg_mr(pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE);

		registering = since(start);
		must(mr);
		start = read_clock();
		must(!ibv_dereg_mr(mr));
		printf("%lld %lld\n", registering, since(start));
	}
}

static void create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	must(!rdma_create_qp(id, pd, &attr));
}

/* Handles the events of both ends, until both are established. */
static void connect_once(struct rdma_event_channel *channel, struct sockaddr *to,
			 struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct rdma_conn_param parameters = { .retry_count = 7 };
	struct rdma_cm_event *event;
	struct rdma_cm_id *active;

	must(!rdma_create_id(channel, &active, NULL, RDMA_PS_TCP));
	must(!rdma_resolve_addr(active, NULL, to, TIMEOUT_MS));

	for (int established = 0; established < 2; rdma_ack_cm_event(event)) {
		must(!rdma_get_cm_event(channel, &event));
		switch (event->event) {
		case RDMA_CM_EVENT_ADDR_RESOLVED:
			must(!rdma_resolve_route(active, TIMEOUT_MS));
			break;
		case RDMA_CM_EVENT_ROUTE_RESOLVED:
			create_qp(active, pd, cq);
			must(!rdma_connect(active, &parameters));
			break;
		case RDMA_CM_EVENT_CONNECT_REQUEST:
			create_qp(event->id, pd, cq);
			must(!rdma_accept(event->id, &parameters));
			break;
		case RDMA_CM_EVENT_ESTABLISHED:
			established++;
			break;
		default:
			errx(1, "%s, status %d", rdma_event_str(event->event), event->status);
		}
	}
}

static void measure_connections(const char *address, int count)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in local = { .sin_family = AF_INET };
	struct ibv_pd *pd = alloc_pd();
	struct ibv_cq *cq = ibv_create_cq(pd->context, 64, NULL, NULL, 0);
	struct rdma_cm_id *listener;
	long long start;

	must(channel && cq);
	must(inet_pton(AF_INET, address, &local.sin_addr) == 1);
	must(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	must(!rdma_bind_addr(listener, (struct sockaddr *)&local));
	must(!rdma_listen(listener, 1));

	/* Not measured: the first connection includes the libraries' lazy initialisation. */
	connect_once(channel, rdma_get_local_addr(listener), pd, cq);
	start = read_clock();
	while (count--)
		connect_once(channel, rdma_get_local_addr(listener), pd, cq);
	printf("%lld\n", since(start));
}

int main(int argc, char **argv)
{
	open_clock();
	if (argc == 4 && !strcmp(argv[1], "register"))
		measure_registration(strtoull(argv[2], NULL, 0), atoi(argv[3]));
	else if (argc == 4 && !strcmp(argv[1], "connect"))
		measure_connections(argv[2], atoi(argv[3]));
	else
		errx(2, "usage: user_verbs register BYTES TIMES | connect ADDRESS COUNT");
	return 0;
}
