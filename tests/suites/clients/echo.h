/* SPDX-License-Identifier: GPL-2.0 */
/* What the echo programs share. Their arguments are `serve ADDRESS` or `send SERVER CLIENT`. */
#ifndef ECHO_H
#define ECHO_H

#include <arpa/inet.h>
#include <sys/random.h>
#include <unistd.h>

#include "common.h"

#define ECHO_PORT 4000

static inline struct sockaddr_in address_of(const char *ip, int port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };

	must(inet_pton(AF_INET, ip, &address.sin_addr) == 1);
	return address;
}

static inline int bound_socket(int family, int type, const char *ip, int port)
{
	struct sockaddr_in address = address_of(ip, port);
	int fd = socket(family, type, 0), on = 1;

	must(fd >= 0);
	must(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	must(!bind(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

static inline void fill_randomly(void *buffer, ssize_t size)
{
	must(getrandom(buffer, size, 0) == size);
}

static inline void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

/* Ends a client. It keeps its socket open until its input ends. */
static inline void report_and_wait(bool intact)
{
	if (!intact)
		errx(1, "the data came back changed");
	say("verified");
	while (getchar() != EOF)
		;
}

#endif
