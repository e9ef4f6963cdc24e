// SPDX-License-Identifier: GPL-2.0
/* Fills the given number of MiB, and then checks and dirties them in turn until its input ends. */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#define PAGE_WORDS (4096 / sizeof(long))

static int input_has_ended(void)
{
	return poll(&(struct pollfd){ .events = POLLIN }, 1, 0);
}

int main(int argc, char **argv)
{
	size_t words = (size_t)atoi(argv[argc - 1]) * 256 * PAGE_WORDS;
	volatile size_t *memory = malloc(words * sizeof(long));

	if (!memory)
		err(1, "malloc");
	/* The kernel keeps a page of zeros without I/O, so no value is 0. */
	for (size_t i = 0; i < words; i += PAGE_WORDS)
		memory[i] = i + 1;
	puts("filled");
	fflush(stdout);

	for (size_t pass = 1;; pass++) {
		for (size_t i = 0; i < words; i += PAGE_WORDS) {
			if (memory[i]++ != i + pass)
				errx(1, "page %zu has changed", i / PAGE_WORDS);
			if (i % (256 * PAGE_WORDS) == 0 && input_has_ended())
				return puts("intact") < 0;
		}
	}
}
