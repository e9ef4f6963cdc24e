// SPDX-License-Identifier: GPL-2.0
/*
 * Passes each line of the standard input to the kernel verbs client as a script, and prints the
 * replies. A shell would fork for each line, which is slow under emulation.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define CLIENT "/sys/kernel/debug/verbs_client"

int main(void)
{
	static char replies[1 << 16];
	int client = open(CLIENT, O_RDWR);
	char *script = NULL;
	size_t size = 0;
	ssize_t len;

	if (client < 0)
		err(1, CLIENT);

	while ((len = getline(&script, &size, stdin)) > 0) {
		if (write(client, script, len) != len)
			err(1, "write to " CLIENT);
		while ((len = read(client, replies, sizeof(replies))) > 0)
			fwrite(replies, 1, len, stdout);
		if (len < 0)
			err(1, "read from " CLIENT);
		fflush(stdout);
	}
	return 0;
}
