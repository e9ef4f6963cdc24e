// SPDX-License-Identifier: GPL-2.0
/* Each kind of memory that can be registered, with its bytes checked through RDMA. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "scenario.h"

/* The pages that fit in the command that creates a DMA region, and in one that adds to it. */
#define FIRST_PAGES 504
#define MORE_PAGES 505
#define LARGEST (3 * HUGE_PAGE)
#define SCATTERED (200 * PAGE)
#define IOVA 0x7654000000

static struct loop loop;
static uint32_t *pattern;
static char *copy;

static void start(const char *address)
{
	loop_create(&loop, IBV_QPT_RC, 1, address);
	loop_connect(&loop);
	pattern = huge_memory(LARGEST);
	copy = huge_memory(LARGEST);
}

/* Writes a new pattern to all of @mr, and reads it back. Also compares @bytes, unless NULL. */
static void check(const char *what, struct ibv_mr *mr, uint64_t iova, size_t size, char *bytes)
{
	static uint32_t next;
	struct ibv_mr *source = must(ibv_reg_mr(loop.pd, pattern, size, 0));
	struct ibv_mr *sink = must(ibv_reg_mr(loop.pd, copy, size, IBV_ACCESS_LOCAL_WRITE));
	bool intact;
	int status;

	for (size_t i = 0; i * sizeof(*pattern) < size; i++)
		pattern[i] = ++next * 0x9e3779b1;
	status = loop_rdma(&loop, IBV_WR_RDMA_WRITE, source, mr->rkey, iova) ?:
		 loop_rdma(&loop, IBV_WR_RDMA_READ, sink, mr->rkey, iova);
	intact = !memcmp(copy, pattern, size) && !(bytes && memcmp(bytes, pattern, size));
	printf("%s: %s\n", what,
	       status ? ibv_wc_status_str(status) : intact ? "intact" : "corrupt");
	must(!ibv_dereg_mr(sink) && !ibv_dereg_mr(source) && !ibv_dereg_mr(mr));
}

static void check_user(const char *what, char *bytes, size_t size, uint64_t iova, int flags)
{
	struct ibv_mr *mr = must(ibv_reg_mr_iova2(loop.pd, bytes, size, iova, READ_WRITE | flags));

	check(what, mr, flags & IBV_ACCESS_ZERO_BASED ? 0 : iova, size, bytes);
}

static void check_dma_buf(void)
{
	struct udmabuf_create create = {
		.memfd = memfd_create("dma-buf", MFD_ALLOW_SEALING),
		.size = 16 * PAGE,
	};
	size_t offset = PAGE + 24, size = 9 * PAGE + 3;
	uint64_t iova = IOVA + offset;
	struct ibv_mr *mr;
	char *bytes;
	int fd;

	must(!ftruncate(create.memfd, create.size));
	must(!fcntl(create.memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	bytes = mmap(NULL, create.size, PROT_READ, MAP_SHARED, create.memfd, 0);
	fd = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &create);
	must(bytes != MAP_FAILED && fd >= 0);
	mr = must(ibv_reg_dmabuf_mr(loop.pd, offset, size, iova, fd, READ_WRITE));
	check("dma-buf", mr, iova, size, bytes + offset);
}

/* Returns ordinary pages, which are physically scattered. */
static char *small_pages(size_t size)
{
	char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(bytes != MAP_FAILED);
	return bytes;
}

/* Takes an address of port 1. */
void regions(char **args)
{
	char *small = small_pages(SCATTERED), *huge;

	start(args[0]);
	huge = huge_memory(LARGEST);
	check_user("one byte", small + PAGE - 1, 1, (uintptr_t)small + PAGE - 1, 0);
	check_user("unaligned", small + 123, 3 * PAGE, (uintptr_t)small + 123, 0);
	check_user("other iova", small + 123, 3 * PAGE, IOVA + 123, 0);
	check_user("zero-based", small + 123, 3 * PAGE, (uintptr_t)small + 123,
		   IBV_ACCESS_ZERO_BASED);
	check_user("relaxed ordering", small, PAGE, IOVA, IBV_ACCESS_RELAXED_ORDERING);
	check_user("atomic and bind rights", small, PAGE, IOVA,
		   IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND);
	check_user("scattered pages", small, SCATTERED, IOVA, 0);
	check_user("huge pages", huge, LARGEST, IOVA, 0);
	check_user("huge pages, unaligned", huge + 70001, 2 * HUGE_PAGE, IOVA + 70001, 0);
	check_user("huge pages, zero-based", huge + 70001, 2 * HUGE_PAGE, (uintptr_t)huge + 70001,
		   IBV_ACCESS_ZERO_BASED);
	/* An iova that is one page off allows only the smallest page size. */
	check_user("a page under one command", huge, (FIRST_PAGES - 1) * PAGE, IOVA + PAGE, 0);
	check_user("one full command", huge, FIRST_PAGES * PAGE, IOVA + PAGE, 0);
	check_user("a page over one command", huge, (FIRST_PAGES + 1) * PAGE, IOVA + PAGE, 0);
	check_user("two full commands", huge, (FIRST_PAGES + MORE_PAGES) * PAGE, IOVA + PAGE, 0);
	check_user("three commands", huge + 5, (FIRST_PAGES + MORE_PAGES) * PAGE, IOVA + PAGE + 5,
		   0);
	check_dma_buf();
	loop_destroy(&loop);
}

/* Takes an address of port 1. */
void device_memory(char **args)
{
	struct ibv_alloc_dm_attr attr = { .length = 4 * PAGE, .log_align_req = 6 };
	int access = READ_WRITE | IBV_ACCESS_ZERO_BASED;
	struct ibv_mr *whole, *sink;
	struct ibv_dm *dm;

	start(args[0]);
	dm = must(ibv_alloc_dm(loop.context, &attr));
	check("part", must(ibv_reg_dm_mr(loop.pd, dm, 192, PAGE, access)), 0, PAGE, NULL);

	/* Only the device can reach this memory, so a second MR shows where the bytes went. */
	whole = must(ibv_reg_dm_mr(loop.pd, dm, 0, attr.length, access));
	sink = must(ibv_reg_mr(loop.pd, copy, attr.length, IBV_ACCESS_LOCAL_WRITE));
	must(!loop_rdma(&loop, IBV_WR_RDMA_READ, sink, whole->rkey, 0));
	printf("whole: %s\n", memcmp(copy + 192, pattern, PAGE) ? "corrupt" : "intact");

	observe(ibv_free_dm(dm), "free while registered");
	must(!ibv_dereg_mr(sink) && !ibv_dereg_mr(whole));
	observe(ibv_free_dm(dm), "free");
	loop_destroy(&loop);
}

void windows(char **)
{
	struct ibv_pd *pd = must(ibv_alloc_pd(open_device("mana_0")));
	struct ibv_mw *first = must(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	struct ibv_mw *second = must(ibv_alloc_mw(pd, IBV_MW_TYPE_2));

	printf("keys: %s\n", first->rkey && first->rkey != second->rkey ? "distinct" : "bad");
	observe(ibv_dealloc_pd(pd), "free their PD");
	observe(ibv_dealloc_mw(first), "free type 1");
	observe(ibv_dealloc_mw(second), "free type 2");
}

static void show_pd(const char *what, struct ibv_pd *pd)
{
	struct manadv_pd details;
	struct manadv_obj object = { .pd = { must(pd), &details } };

	must(!manadv_init_obj(&object, MANADV_OBJ_PD));
	printf("%s: %s\n", what, details.pdn <= UINT16_MAX ? "short" : "long");
}

void short_pd(char **)
{
	struct ibv_context *context = open_device("mana_0");

	show_pd("ordinary", ibv_alloc_pd(context));
	show_pd("on request", manadv_alloc_pd(context, MANADV_PD_FLAGS_SHORT_PDN));
}
