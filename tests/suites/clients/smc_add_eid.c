// SPDX-License-Identifier: GPL-2.0
/*
 * Does `smcr ueid add MANA-IB-TEST`, because Debian has no smc-tools. The argument is the id of
 * SMC's generic netlink family.
 */
#include <linux/genetlink.h>
#include <linux/smc.h>
#include <sys/socket.h>

#include "common.h"

int main(int argc, char **argv)
{
	struct {
		struct nlmsghdr header;
		struct genlmsghdr command;
		struct nlattr attribute;
		char eid[NLA_ALIGN(33)];
	} request = {
		.header = { .nlmsg_len = sizeof(request), .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK },
		.command = { .cmd = SMC_NETLINK_ADD_UEID, .version = SMC_GENL_FAMILY_VERSION },
		.attribute = { .nla_len = NLA_HDRLEN + 33, .nla_type = SMC_NLA_EID_TABLE_ENTRY },
	};
	struct {
		struct nlmsghdr header;
		struct nlmsgerr result;
	} reply;
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);

	must(argc == 2);
	request.header.nlmsg_type = strtol(argv[1], NULL, 0);
	sprintf(request.eid, "%-32s", "MANA-IB-TEST");
	must(send(fd, &request, sizeof(request), 0) == sizeof(request));
	must(recv(fd, &reply, sizeof(reply), 0) == sizeof(reply));
	errno = -reply.result.error;
	must(!errno || errno == EEXIST);
	return 0;
}
