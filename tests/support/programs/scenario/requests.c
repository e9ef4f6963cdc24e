// SPDX-License-Identifier: GPL-2.0
/*
 * Imitates older and newer providers, by writing uverbs requests directly in the order that
 * rdma-core would. In one request, the one under test, the driver's part is shorter or longer than
 * the current struct, or has one word changed. Raw QPs use port 2, whose netdev must be down.
 */
#include <fcntl.h>
#include <unistd.h>

#include "mana-abi.h"
#include "scenario.h"

#define QUEUE (2 * PAGE)
#define RC_TRAILER 16
#define UNCHANGED (-1)

static struct {
	const char *name;
	/* The length of the driver's part. Bytes past the current struct are zero. */
	int length;
	bool without_response;
	int offset;
	uint32_t word;
	/* Results, set when the request is sent. */
	bool sent;
	int error, full_length, step;
} under_test;

static int fd;
static char *memory;

struct request {
	const char *name;
	uint32_t command;
	bool extended;
	void *core;
	size_t core_size, core_response;
	const void *driver;
	size_t driver_size, driver_response;
};

#define CORE(request, response) \
	.core = &(request), .core_size = sizeof(request), .core_response = sizeof(struct response)
#define DRIVER(request) .driver = &(request), .driver_size = sizeof(request)

/* Returns the first word of the response, which is the new object's handle. */
static uint32_t send_request(struct request request)
{
	bool is_under_test = !strcmp(request.name, under_test.name);
	uint32_t response[256] = {};
	uint64_t response_address = (uintptr_t)response;
	struct {
		struct ib_uverbs_cmd_hdr header;
		char rest[512];
	} message = { .header.command = request.command };
	size_t headers = request.extended ? sizeof(struct ib_uverbs_ex_cmd_hdr) : 0;
	char *driver = message.rest + headers + request.core_size;
	size_t length = request.driver_size, size;
	int error;

	if (under_test.sent)
		return 0;
	memcpy(message.rest + headers, request.core, request.core_size);
	if (length)
		memcpy(driver, request.driver, length);
	if (is_under_test) {
		under_test.full_length = length;
		under_test.step = request.extended ? 8 : 4;
		if (under_test.length != UNCHANGED)
			length = under_test.length;
		if (under_test.without_response)
			request.driver_response = 0;
		if (under_test.offset != UNCHANGED)
			memcpy(driver + under_test.offset, &under_test.word, sizeof(under_test.word));
	}

	size = driver + length - (char *)&message;
	if (request.extended) {
		struct ib_uverbs_ex_cmd_hdr more = {
			.response = request.core_response ? response_address : 0,
			.provider_in_words = length / 8,
			.provider_out_words = request.driver_response / 8,
		};

		message.header.command |= IB_USER_VERBS_CMD_FLAG_EXTENDED;
		message.header.in_words = request.core_size / 8;
		message.header.out_words = request.core_response / 8;
		memcpy(message.rest, &more, sizeof(more));
	} else {
		message.header.in_words = size / 4;
		message.header.out_words = (request.core_response + request.driver_response) / 4;
		memcpy(message.rest, &response_address, sizeof(response_address));
	}

	error = write(fd, &message, size) < 0 ? errno : 0;
	if (error && !is_under_test)
		err(1, "%s", request.name);
	under_test.sent = is_under_test;
	under_test.error = error;
	return response[0];
}

static uint64_t queue(void)
{
	memory += 2 * QUEUE;
	return (uintptr_t)memory;
}

static uint32_t new_pd(void)
{
	struct ib_uverbs_get_context context = {};
	struct ib_uverbs_alloc_pd core = {};
	struct mana_ib_alloc_pd driver = {};

	send_request((struct request){ "context", IB_USER_VERBS_CMD_GET_CONTEXT,
		CORE(context, ib_uverbs_get_context_resp),
		.driver_response = sizeof(struct mana_ib_alloc_ucontext_resp) });
	return send_request((struct request){ "pd", IB_USER_VERBS_CMD_ALLOC_PD,
		CORE(core, ib_uverbs_alloc_pd_resp), DRIVER(driver),
		.driver_response = sizeof(struct mana_ib_alloc_pd_resp) });
}

static uint32_t new_cq(void)
{
	struct ib_uverbs_create_cq core = { .cqe = QUEUE / 64, .comp_channel = -1 };
	struct mana_ib_create_cq driver = { .buf_addr = queue() };

	return send_request((struct request){ "cq", IB_USER_VERBS_CMD_CREATE_CQ,
		CORE(core, ib_uverbs_create_cq_resp), DRIVER(driver),
		.driver_response = sizeof(struct mana_ib_create_cq_resp) });
}

static void new_qp(const char *name, enum ibv_qp_type type, uint32_t pd, const void *driver,
		   size_t size)
{
	uint32_t cq = new_cq();
	struct ib_uverbs_create_qp core = {
		.pd_handle = pd, .send_cq_handle = cq, .recv_cq_handle = cq, .qp_type = type,
		.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1,
	};

	send_request((struct request){ name, IB_USER_VERBS_CMD_CREATE_QP,
		CORE(core, ib_uverbs_create_qp_resp), .driver = driver, .driver_size = size,
		.driver_response = sizeof(struct mana_ib_create_qp_resp) });
}

static void new_rss_qp(uint32_t pd)
{
	struct ib_uverbs_ex_create_wq wq = {
		.pd_handle = pd, .cq_handle = new_cq(), .max_wr = 4, .max_sge = 1,
	};
	struct mana_ib_create_wq ring = { .wq_buf_addr = queue(), .wq_buf_size = QUEUE };
	struct ib_uverbs_ex_modify_wq modify = { .attr_mask = IBV_WQ_ATTR_STATE };
	/* No options, the logarithm of the size, one WQ and padding. */
	uint32_t table[4] = {};
	struct ib_uverbs_ex_create_qp qp = {
		.pd_handle = pd, .qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IB_UVERBS_CREATE_QP_MASK_IND_TABLE,
	};
	struct mana_ib_create_qp_rss rss = {
		.rx_hash_function = MANA_IB_RX_HASH_FUNC_TOEPLITZ,
		.rx_hash_key_len = sizeof(rss.rx_hash_key),
		.port = 2,
	};

	memset(rss.rx_hash_key, 0x6d, sizeof(rss.rx_hash_key));
	/* These responses have their handles further on. A new file counts its handles from 0. */
	modify.wq_handle = wq.cq_handle + 1;
	table[2] = modify.wq_handle;
	qp.rwq_ind_tbl_handle = modify.wq_handle + 1;

	send_request((struct request){ "wq", IB_USER_VERBS_EX_CMD_CREATE_WQ, true,
		CORE(wq, ib_uverbs_ex_create_wq_resp), DRIVER(ring) });
	if (!strcmp(under_test.name, "modify-wq"))
		send_request((struct request){ "modify-wq", IB_USER_VERBS_EX_CMD_MODIFY_WQ, true,
			.core = &modify, .core_size = sizeof(modify) });
	send_request((struct request){ "table", IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, true,
		CORE(table, ib_uverbs_ex_create_rwq_ind_table_resp) });
	send_request((struct request){ "rss-qp", IB_USER_VERBS_EX_CMD_CREATE_QP, true,
		CORE(qp, ib_uverbs_ex_create_qp_resp), DRIVER(rss),
		.driver_response = sizeof(struct mana_ib_create_qp_rss_resp) });
}

static void send_requests(void)
{
	struct mana_ib_create_rc_qp rc = {
		{ queue(), queue(), queue(), queue() }, { QUEUE + RC_TRAILER, PAGE, PAGE, QUEUE },
	};
	struct mana_ib_create_uc_qp uc = { { queue(), queue(), queue() }, { QUEUE, PAGE, PAGE }, 0 };
	struct mana_ib_create_qp raw = { .sq_buf_addr = queue(), .sq_buf_size = QUEUE, .port = 2 };
	struct ib_uverbs_reg_mr mr = { .start = queue(), .length = PAGE };
	uint32_t pd = new_pd();

	mr.pd_handle = pd;
	if (!strcmp(under_test.name, "mr"))
		send_request((struct request){ "mr", IB_USER_VERBS_CMD_REG_MR,
			CORE(mr, ib_uverbs_reg_mr_resp) });
	else if (!strcmp(under_test.name, "rc-qp"))
		new_qp(under_test.name, IBV_QPT_RC, pd, &rc, sizeof(rc));
	else if (!strcmp(under_test.name, "uc-qp"))
		new_qp(under_test.name, IBV_QPT_UC, pd, &uc, sizeof(uc));
	else if (!strcmp(under_test.name, "ud-qp"))
		new_qp(under_test.name, IBV_QPT_UD, pd, NULL, 0);
	else if (!strcmp(under_test.name, "driver-qp"))
		new_qp(under_test.name, IBV_QPT_DRIVER, pd, NULL, 0);
	else
		new_qp("raw-qp", IBV_QPT_RAW_PACKET, pd, &raw, sizeof(raw));
	new_rss_qp(pd);
	must(under_test.sent);
}

/* Returns the errno of the request under test. Closing the file destroys all objects. */
static int attempt(const char *file, int length, int offset, uint32_t word)
{
	static char *arena;

	arena = arena ?: huge_memory(HUGE_PAGE);
	memory = arena;
	under_test.length = length;
	under_test.offset = offset;
	under_test.word = word;
	under_test.sent = false;
	fd = open(file, O_RDWR);
	must(fd >= 0);
	send_requests();
	must(!close(fd));
	return under_test.error;
}

/* Takes a uverbs device file and a request. */
void request_lengths(char **args)
{
	const char *file = args[0];
	int full;

	under_test.name = args[1];
	observe(attempt(file, UNCHANGED, UNCHANGED, 0), "unchanged");
	full = under_test.full_length;
	for (int length = 0; length <= full + 8; length += under_test.step)
		observe(attempt(file, length, UNCHANGED, 0), "%d bytes", length);
	observe(attempt(file, full + 8, full + 4, 1), "an unknown field");
	under_test.without_response = true;
	observe(attempt(file, UNCHANGED, UNCHANGED, 0), "no room for a response");
}

/* Takes a uverbs device file, a request, an offset in the driver's part and a word to put there. */
void request_word(char **args)
{
	under_test.name = args[1];
	observe(attempt(args[0], UNCHANGED, atoi(args[2]), strtoul(args[3], NULL, 0)), "create");
}
