// SPDX-License-Identifier: GPL-2.0
/*
 * Makes system calls for the host, which builds their arguments. Each command gets one line of
 * output. Arguments are hexadecimal.
 *
 *   put ADDRESS BYTES       Writes memory
 *   get ADDRESS LENGTH      Reads memory
 *   store ADDRESS VALUE     Writes 64 bits at once, as a doorbell needs
 *   NAME NTH ARGUMENT...    Makes the call, and fails its NTH allocation unless NTH is 0. Prints the
 *                           result or a negative errno, and whether that allocation was reached
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
	const char *name;
	long number;
} calls[] = {
	{ "close", SYS_close },
	{ "fcntl", SYS_fcntl },
	{ "ftruncate", SYS_ftruncate },
	{ "ioctl", SYS_ioctl },
	{ "memfd_create", SYS_memfd_create },
	{ "mmap", SYS_mmap },
	{ "munmap", SYS_munmap },
	{ "openat", SYS_openat },
	{ "read", SYS_read },
	{ "write", SYS_write },
	{}
};

static const char *word(void)
{
	return strtok(NULL, "\n ") ?: "";
}

static unsigned long number(void)
{
	return strtoul(word(), NULL, 16);
}

static void put(void)
{
	uint8_t *to = (uint8_t *)number();

	for (const char *hex = word(); hex[0] && hex[1]; hex += 2)
		*to++ = strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
}

static void get(void)
{
	const uint8_t *from = (uint8_t *)number();

	for (unsigned long left = number(); left; left--, from++) {
		putchar("0123456789abcdef"[*from >> 4]);
		putchar("0123456789abcdef"[*from & 15]);
	}
}

static void store(void)
{
	volatile uint64_t *to = (uint64_t *)number();

	*to = number();
}

/* Makes this task's @nth allocation fail. Returns whether the previous setting has fired. */
static bool fail_allocation(unsigned long nth)
{
	static int fd = -1;
	char left, text[24];
	int length = snprintf(text, sizeof(text), "%lu", nth);

	if (fd < 0)
		fd = open("/proc/thread-self/fail-nth", O_RDWR);
	if (pread(fd, &left, 1, 0) != 1 || write(fd, text, length) != length)
		err(1, "fail-nth");
	return left == '0';
}

static void call(const char *name)
{
	unsigned long nth = number(), a[6];
	long result;
	int index;

	for (index = 0; index < 6; index++)
		a[index] = number();
	for (index = 0; calls[index].name && strcmp(calls[index].name, name); index++)
		;
	if (!calls[index].name)
		errx(1, "unknown command %s", name);

	if (nth)
		fail_allocation(nth);
	result = syscall(calls[index].number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (result == -1)
		result = -errno;
	printf("%ld %d", result, nth && fail_allocation(0));
}

int main(void)
{
	char *line = NULL;
	size_t size = 0;

	/* An empty line ends a batch, so that its replies take one write. */
	while (getline(&line, &size, stdin) > 0) {
		const char *name = strtok(line, "\n ");

		if (!name) {
			fflush(stdout);
			continue;
		}
		if (!strcmp(name, "put"))
			put();
		else if (!strcmp(name, "get"))
			get();
		else if (!strcmp(name, "store"))
			store();
		else
			call(name);
		putchar('\n');
	}
	return 0;
}
