// SPDX-License-Identifier: GPL-2.0
/* Echoes a stream over SMC. The client fails if the connection has fallen back to TCP. */
#include <linux/tcp.h>
#include <signal.h>

#include "echo.h"

#define CHUNK (100 << 10)
#define CHUNKS 8

static char sent[CHUNK], received[CHUNK];

/* Unlike TCP, SMC sends only what fits its buffer. */
static void send_chunk(int fd, const char *chunk)
{
	for (ssize_t done = 0, length; done < CHUNK; done += length)
		must((length = send(fd, chunk + done, CHUNK - done, 0)) > 0);
}

static void serve(const char *ip)
{
	int listener = bound_socket(AF_SMC, SOCK_STREAM, ip, ECHO_PORT);

	must(!listen(listener, 4));
	signal(SIGCHLD, SIG_IGN);
	say("listening");
	for (;;) {
		int fd = accept(listener, NULL, NULL);

		if (!fork()) {
			close(listener);
			while (recv(fd, received, CHUNK, MSG_WAITALL) == CHUNK)
				send_chunk(fd, received);
			exit(0);
		}
		close(fd);
	}
}

/* SMC passes TCP's options on to its TCP socket, which should carry only the handshake. */
static bool uses_tcp(int fd)
{
	struct tcp_info info;
	socklen_t size = sizeof(info);

	must(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size));
	return info.tcpi_bytes_received >= CHUNK;
}

static void run_client(const char *server_ip, const char *ip)
{
	struct sockaddr_in server = address_of(server_ip, ECHO_PORT);
	int fd = bound_socket(AF_SMC, SOCK_STREAM, ip, 0);
	bool intact = true;

	must(!connect(fd, (struct sockaddr *)&server, sizeof(server)));
	for (int i = 0; i < CHUNKS; i++) {
		fill_randomly(sent, CHUNK);
		send_chunk(fd, sent);
		must(recv(fd, received, CHUNK, MSG_WAITALL) == CHUNK);
		intact &= !memcmp(sent, received, CHUNK);
	}
	if (uses_tcp(fd))
		errx(1, "SMC has fallen back to TCP");
	report_and_wait(intact);
}

int main(int argc, char **argv)
{
	if (argc == 3)
		serve(argv[2]);
	must(argc == 4);
	run_client(argv[2], argv[3]);
	return 0;
}
