// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that an MR covers exactly the bytes that it was registered for. An RC QP, connected to
 * itself, writes a few bytes to both ends of each MR, and the process looks where they land.
 *
 * usage: region GID_INDEX [BACKING OFFSET LENGTH IOVA ACCESS]...
 *
 * BACKING is "plain", "huge" or "dma-buf". ACCESS is added to the write rights. Prints a line for
 * each MR: "ok", "refused ERRNO", "failed STATUS" or "misplaced".
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2UL << 20)
#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

static char marks[2][8] = { "leading", "closing" };

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *source;

static void *must(void *object, const char *what)
{
	if (!object || object == MAP_FAILED)
		err(1, "%s", what);
	return object;
}

static struct ibv_qp *connect_to_self(int gid_index)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1, 0 },
		.qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	};
	struct ibv_qp *qp = must(ibv_create_qp(pd, &init), "ibv_create_qp");
	struct ibv_qp_attr attr = {
		.qp_access_flags = WRITABLE, .port_num = 1, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num, .timeout = 14, .retry_cnt = 7,
		.ah_attr = { .is_global = 1, .port_num = 1,
			     .grh = { .sgid_index = gid_index, .hop_limit = 64 } },
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	if (ibv_query_gid(pd->context, 1, gid_index, &attr.ah_attr.grh.dgid))
		err(1, "ibv_query_gid");
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]))
			err(1, "ibv_modify_qp");
	return qp;
}

static enum ibv_wc_status write_mark(struct ibv_qp *qp, const char *mark, uint64_t to, uint32_t key)
{
	struct ibv_sge sge = { (uintptr_t)mark, sizeof(*marks), source->lkey };
	struct ibv_send_wr *refused, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED, .wr.rdma = { to, key },
	};
	struct ibv_wc wc;

	if (ibv_post_send(qp, &wr, &refused))
		errx(1, "ibv_post_send");
	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(1000);
	return wc.status;
}

/* Maps the memory of a new dma-buf, and gives the dma-buf in *fd. */
static char *map_dma_buf(size_t size, int *fd)
{
	struct udmabuf_create create = { memfd_create("buffer", MFD_ALLOW_SEALING), 0, 0, size };

	if (ftruncate(create.memfd, size) || fcntl(create.memfd, F_ADD_SEALS, F_SEAL_SHRINK))
		err(1, "memfd");
	*fd = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &create);
	if (*fd < 0)
		err(1, "udmabuf");
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, create.memfd, 0);
}

static void check(int gid_index, const char *backing, size_t offset, size_t length, uint64_t iova,
		  unsigned int access)
{
	size_t size = (offset + length + HUGE_PAGE - 1) & -HUGE_PAGE;
	size_t last = length - sizeof(*marks);
	uint64_t base = access & IBV_ACCESS_ZERO_BASED ? 0 : iova;
	int fd, flags = MAP_PRIVATE | MAP_ANONYMOUS | (strcmp(backing, "huge") ? 0 : MAP_HUGETLB);
	enum ibv_wc_status status;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	char *memory;

	if (strcmp(backing, "dma-buf")) {
		memory = must(mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0), "mmap");
		mr = ibv_reg_mr_iova2(pd, memory + offset, length, iova, WRITABLE | access);
	} else {
		memory = must(map_dma_buf(size, &fd), "mmap");
		mr = ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, WRITABLE | access);
	}
	if (!mr) {
		printf("refused %d\n", errno);
		return;
	}

	qp = connect_to_self(gid_index);
	status = write_mark(qp, marks[0], base, mr->rkey) ?:
		 write_mark(qp, marks[1], base + last, mr->rkey);
	if (status)
		printf("failed %d\n", status);
	else if (memcmp(memory + offset, marks[0], sizeof(*marks)) ||
		 memcmp(memory + offset + last, marks[1], sizeof(*marks)))
		puts("misplaced");
	else
		puts("ok");
	if (ibv_destroy_qp(qp) || ibv_dereg_mr(mr) || munmap(memory, size))
		errx(1, "teardown");
}

int main(int argc, char **argv)
{
	struct ibv_device **device = must(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_context *context;

	while (strcmp(ibv_get_device_name(must(*device, "mana_0")), "mana_0"))
		device++;
	context = must(ibv_open_device(*device), "ibv_open_device");
	pd = must(ibv_alloc_pd(context), "ibv_alloc_pd");
	cq = must(ibv_create_cq(context, 16, NULL, NULL, 0), "ibv_create_cq");
	source = must(ibv_reg_mr(pd, marks, sizeof(marks), 0), "ibv_reg_mr");

	for (char **mr = argv + 2; mr + 5 <= argv + argc; mr += 5)
		check(atoi(argv[1]), mr[0], strtoul(mr[1], NULL, 0), strtoul(mr[2], NULL, 0),
		      strtoul(mr[3], NULL, 0), strtoul(mr[4], NULL, 0));
	return 0;
}
