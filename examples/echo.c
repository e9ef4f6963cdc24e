// SPDX-License-Identifier: GPL-2.0
/*
 * A small RDMA server and its client, which docs/your-program.md runs.
 *
 *   echo                 sends each message back, until one is empty
 *   echo SERVER ROUNDS   sends that many messages, and checks the replies
 */
#include <err.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT "7471"
#define SIZE 64

#define check(call) do { if (call) err(1, "%s", #call); } while (0)

static struct {
	char sent[SIZE], received[SIZE];
} buffer;
static struct rdma_cm_id *id;
static struct ibv_mr *mr;

static struct rdma_cm_id *endpoint(const char *server)
{
	struct rdma_addrinfo hints = {
		.ai_flags = server ? 0 : RAI_PASSIVE,
		.ai_port_space = RDMA_PS_TCP,
	};
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *endpoint;

	if (rdma_getaddrinfo(server, PORT, &hints, &address))
		errx(1, "cannot resolve the address");
	check(rdma_create_ep(&endpoint, address, NULL, &attr));
	rdma_freeaddrinfo(address);
	return endpoint;
}

static void post_receive(void)
{
	check(rdma_post_recv(id, NULL, buffer.received, SIZE, mr));
}

static void prepare(void)
{
	uint8_t timeout = 14; /* 67 ms for each try. The default takes seconds. */

	check(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	mr = rdma_reg_msgs(id, &buffer, sizeof(buffer));
	check(!mr);
	post_receive();
}

static void send_text(const char *text)
{
	struct ibv_wc wc;

	snprintf(buffer.sent, SIZE, "%s", text);
	check(rdma_post_send(id, NULL, buffer.sent, SIZE, mr, 0));
	check(rdma_get_send_comp(id, &wc) < 0);
	if (wc.status)
		errx(1, "a send failed: %s", ibv_wc_status_str(wc.status));
}

static void receive_text(char text[SIZE])
{
	struct ibv_wc wc;

	check(rdma_get_recv_comp(id, &wc) < 0);
	if (wc.status)
		errx(1, "a receive failed: %s", ibv_wc_status_str(wc.status));
	snprintf(text, SIZE, "%.*s", SIZE - 1, buffer.received);
	post_receive();
}

static void serve(void)
{
	struct rdma_cm_id *listener = endpoint(NULL);
	char text[SIZE];

	check(rdma_listen(listener, 1));
	check(rdma_get_request(listener, &id));
	prepare();
	check(rdma_accept(id, NULL));
	for (receive_text(text); *text; receive_text(text))
		send_text(text);
	puts("the client is done");
}

static void run_client(const char *server, long rounds)
{
	char text[SIZE], reply[SIZE];

	id = endpoint(server);
	prepare();
	check(rdma_connect(id, NULL));
	for (long round = 1; round <= rounds; round++) {
		snprintf(text, SIZE, "round %ld", round);
		send_text(text);
		receive_text(reply);
		if (strcmp(text, reply))
			errx(1, "sent '%s', and got '%s'", text, reply);
		puts(reply);
	}
	send_text("");
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	if (argc == 1)
		serve();
	else if (argc == 3)
		run_client(argv[1], atol(argv[2]));
	else
		errx(2, "usage: echo [SERVER ROUNDS]");
	return 0;
}
