// SPDX-License-Identifier: GPL-2.0
/*
 * Echoes over RDS: first a message, and then a buffer that the client registers. The server
 * copies the first half of that to the second, with an RDMA read and an RDMA write.
 */
#include "echo.h"

#include <linux/rds.h>

#define MESSAGE (20 << 10)
#define HALF (128 << 10)

static char message[MESSAGE], reply[MESSAGE];
static _Alignas(4096) char buffer[2 * HALF];

/* Sends @length bytes of `message`, with a control message if @size is not 0. */
static void send_to(int fd, struct sockaddr_in *peer, ssize_t length, int type, void *data,
		    size_t size)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct rds_rdma_args))] = {};
	struct cmsghdr *cmsg = (struct cmsghdr *)control;
	struct msghdr header = {
		.msg_name = peer,
		.msg_namelen = sizeof(*peer),
		.msg_iov = &(struct iovec){ message, length },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = size ? CMSG_SPACE(size) : 0,
	};

	*cmsg = (struct cmsghdr){ CMSG_LEN(size), SOL_RDS, type };
	if (size)
		memcpy(CMSG_DATA(cmsg), data, size);
	must(sendmsg(fd, &header, 0) == length);
}

static void copy_halves(int fd, struct sockaddr_in *peer, rds_rdma_cookie_t cookie)
{
	struct rds_iovec local = { (uintptr_t)buffer, HALF };
	struct rds_rdma_args rdma = {
		.cookie = cookie,
		.remote_vec = { 0, HALF },
		.local_vec_addr = (uintptr_t)&local,
		.nr_local = 1,
		.flags = RDS_RDMA_FENCE,
	};

	send_to(fd, peer, 1, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma));
	rdma.remote_vec.addr = HALF;
	rdma.flags = RDS_RDMA_READWRITE;
	send_to(fd, peer, 1, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma));
}

static void serve(const char *ip)
{
	int fd = bound_socket(AF_RDS, SOCK_SEQPACKET, ip, ECHO_PORT);

	say("listening");
	for (;;) {
		_Alignas(struct cmsghdr) char control[256];
		struct sockaddr_in peer;
		struct msghdr header = {
			.msg_name = &peer,
			.msg_namelen = sizeof(peer),
			.msg_iov = &(struct iovec){ message, MESSAGE },
			.msg_iovlen = 1,
			.msg_control = control,
			.msg_controllen = sizeof(control),
		};
		ssize_t length = recvmsg(fd, &header, 0);
		struct cmsghdr *cmsg = CMSG_FIRSTHDR(&header);

		must(length >= 0);
		if (cmsg && cmsg->cmsg_type == RDS_CMSG_RDMA_DEST)
			copy_halves(fd, &peer, *(rds_rdma_cookie_t *)CMSG_DATA(cmsg));
		else if (length)
			send_to(fd, &peer, length, 0, NULL, 0);
	}
}

static void run_client(const char *server_ip, const char *ip)
{
	struct sockaddr_in server = address_of(server_ip, ECHO_PORT);
	int fd = bound_socket(AF_RDS, SOCK_SEQPACKET, ip, 0);
	rds_rdma_cookie_t cookie;
	struct rds_get_mr_args mr = {
		.vec = { (uintptr_t)buffer, sizeof(buffer) },
		.cookie_addr = (uintptr_t)&cookie,
		.flags = RDS_RDMA_READWRITE,
	};
	bool intact;

	fill_randomly(message, MESSAGE);
	send_to(fd, &server, MESSAGE, 0, NULL, 0);
	must(recv(fd, reply, MESSAGE, 0) == MESSAGE);
	intact = !memcmp(message, reply, MESSAGE);

	fill_randomly(buffer, HALF);
	send_to(fd, &server, 1, RDS_CMSG_RDMA_MAP, &mr, sizeof(mr));
	for (int i = 0; i < 2; i++)
		must(recv(fd, reply, MESSAGE, 0) == 1);
	report_and_wait(intact && !memcmp(buffer, buffer + HALF, HALF));
}

/* Makes RDS start a connection, and does not wait for it. */
static void ping(const char *peer_ip, const char *ip)
{
	struct sockaddr_in peer = address_of(peer_ip, 0);

	send_to(bound_socket(AF_RDS, SOCK_SEQPACKET, ip, 0), &peer, 0, 0, NULL, 0);
}

int main(int argc, char **argv)
{
	if (argc == 3)
		serve(argv[2]);
	must(argc == 4);
	if (!strcmp(argv[1], "ping"))
		ping(argv[2], argv[3]);
	else
		run_client(argv[2], argv[3]);
	return 0;
}
