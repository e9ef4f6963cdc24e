// SPDX-License-Identifier: GPL-2.0
/*
 * direct_io DISK read|write BYTES DEPTH
 *
 * For each line of input, submits DEPTH I/Os at once and waits for them. Reads must find what
 * writes of the same size have left.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_DEPTH 32

int main(int argc, char **argv)
{
	struct iocb ios[MAX_DEPTH], *list[MAX_DEPTH];
	struct io_event events[MAX_DEPTH];
	aio_context_t context = 0;
	long size, depth;
	int fd, is_write;
	char *buffer;

	if (argc != 5 || atol(argv[4]) > MAX_DEPTH)
		errx(2, "usage: direct_io DISK read|write BYTES DEPTH");
	is_write = !strcmp(argv[2], "write");
	size = atol(argv[3]);
	depth = atol(argv[4]);
	fd = open(argv[1], O_RDWR | O_DIRECT);
	buffer = mmap(NULL, size * depth, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
	if (fd < 0 || buffer == MAP_FAILED || syscall(SYS_io_setup, MAX_DEPTH, &context))
		err(1, "cannot prepare the I/O");
	/* Huge pages would make the scatterlists shorter than they usually are. */
	madvise(buffer, size * depth, MADV_NOHUGEPAGE);

	/* The gaps on the disk keep the block layer from merging the I/Os. */
	for (long i = 0; i < depth; i++) {
		buffer[i * size] = is_write ? i + 1 : 0;
		list[i] = &ios[i];
		ios[i] = (struct iocb){
			.aio_lio_opcode = is_write ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
			.aio_fildes = fd,
			.aio_buf = (unsigned long)&buffer[i * size],
			.aio_nbytes = size,
			.aio_offset = 2 * i * size,
		};
	}
	setlinebuf(stdout);
	while (getchar() != EOF) {
		if (syscall(SYS_io_submit, context, depth, list) != depth)
			err(1, "io_submit");
		puts("submitted");
		if (syscall(SYS_io_getevents, context, depth, depth, events, NULL) != depth)
			err(1, "io_getevents");
		for (long i = 0; i < depth; i++)
			if (events[i].res != size || buffer[i * size] != i + 1)
				errx(1, "I/O %ld has failed, or has the wrong data", i);
		puts("done");
	}
	return 0;
}
