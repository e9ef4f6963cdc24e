// SPDX-License-Identifier: GPL-2.0
/* Runs one scenario: verbs that no packaged program uses. */
#include "scenario.h"

static const struct {
	const char *name;
	void (*run)(char **args);
	int nr_args;
} scenarios[] = {
	{ "regions", regions, 1 },
	{ "device-memory", device_memory, 1 },
	{ "windows", windows, 0 },
	{ "short-pd", short_pd, 0 },
	{ "connect", connect_qps, 3 },
	{ "await-event", await_event, 2 },
	{ "steering", steering, 2 },
	{ "vport-owners", vport_owners, 0 },
	{ "reuse-wqs", reuse_wqs, 0 },
	{ "reuse-cq", reuse_cq, 0 },
	{ "share-cq", share_cq, 0 },
	{ "refusals", refusals, 1 },
	{ "create-cq", create_cq, 2 },
	{ "create-qp", create_qp, 4 },
	{ "modify-qp", modify_qp, 2 },
	{ "request-lengths", request_lengths, 2 },
	{ "request-word", request_word, 4 },
};

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
		if (argc == 2 + scenarios[i].nr_args && !strcmp(argv[1], scenarios[i].name)) {
			scenarios[i].run(argv + 2);
			return 0;
		}
	}
	errx(2, "no scenario has this name and number of arguments");
}
