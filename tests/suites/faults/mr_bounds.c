// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that an MR covers exactly the bytes that it was registered for. An RC QP, connected to
 * itself, writes a few bytes to both ends of each MR, and the process checks where they land.
 *
 * Usage: mr_bounds GID_INDEX [BACKING OFFSET LENGTH IOVA ACCESS]...
 *
 * BACKING is "plain", "huge" or "dma-buf". ACCESS is added to the write rights. Prints a line for
 * each MR: "ok", "refused ERRNO", "failed STATUS" or "misplaced".
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#define HUGE_PAGE (2UL << 20)
#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

static char marks[2][8] = { "leading", "closing" };

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *source;

static enum ibv_wc_status write_mark(struct ibv_qp *qp, const char *mark, uint64_t to, uint32_t key)
{
	struct ibv_sge sge = { (uintptr_t)mark, sizeof(*marks), source->lkey };
	struct ibv_send_wr *bad_wr, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED, .wr.rdma = { to, key },
	};
	struct ibv_wc wc;

	if (ibv_post_send(qp, &wr, &bad_wr))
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
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
		must(memory != MAP_FAILED);
		mr = ibv_reg_mr_iova2(pd, memory + offset, length, iova, WRITABLE | access);
	} else {
		memory = map_dma_buf(size, &fd);
		must(memory != MAP_FAILED);
		mr = ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, WRITABLE | access);
	}
	if (!mr) {
		printf("refused %d\n", errno);
		return;
	}

	qp = create_rc_qp(pd, cq, cq);
	connect_to_self(qp, gid_index, WRITABLE);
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
	struct ibv_context *context = open_device("mana_0");

	pd = must(ibv_alloc_pd(context));
	cq = must(ibv_create_cq(context, 16, NULL, NULL, 0));
	source = must(ibv_reg_mr(pd, marks, sizeof(marks), 0));

	for (char **mr = argv + 2; mr + 5 <= argv + argc; mr += 5)
		check(atoi(argv[1]), mr[0], strtoul(mr[1], NULL, 0), strtoul(mr[2], NULL, 0),
		      strtoul(mr[3], NULL, 0), strtoul(mr[4], NULL, 0));
	return 0;
}
