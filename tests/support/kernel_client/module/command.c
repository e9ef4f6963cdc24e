// SPDX-License-Identifier: GPL-2.0
/*
 * A command is "name key=number ...". Its reply is one line of JSON.
 */
#include <linux/slab.h>
#include <linux/string.h>

#include "client.h"

/* Returns room for @len more bytes and a terminator, or NULL. */
char *text_reserve(struct text *text, size_t len)
{
	size_t size = text->len + len + 1;

	if (size > text->size) {
		char *data = kvrealloc(text->data, 2 * size, GFP_KERNEL);

		if (!data)
			return NULL;
		text->data = data;
		text->size = 2 * size;
	}
	return text->data + text->len;
}

void reply_printf(struct command *cmd, const char *format, ...)
{
	va_list args;
	char *to;
	int len;

	va_start(args, format);
	len = vsnprintf(NULL, 0, format, args);
	va_end(args);

	to = text_reserve(cmd->reply, len);
	if (!to) {
		cmd->reply->truncated = true;
		return;
	}

	va_start(args, format);
	cmd->reply->len += vsnprintf(to, len + 1, format, args);
	va_end(args);
}

void reply(struct command *cmd, const char *key, s64 value)
{
	reply_printf(cmd, "\"%s\":%lld,", key, value);
}

s64 arg(struct command *cmd, const char *key, s64 fallback)
{
	for (unsigned int i = 0; i < cmd->nr_args; i++) {
		if (!strcmp(cmd->args[i].key, key)) {
			cmd->args[i].used = true;
			return cmd->args[i].value;
		}
	}
	return fallback;
}

static int parse(struct command *cmd, char *line)
{
	char *word;

	cmd->name = strsep(&line, " ");
	while ((word = strsep(&line, " "))) {
		if (!*word)
			continue;
		if (cmd->nr_args == COMMAND_MAX_ARGS)
			return -E2BIG;
		cmd->args[cmd->nr_args].key = strsep(&word, "=");
		if (!word || kstrtos64(word, 0, &cmd->args[cmd->nr_args].value))
			return -EBADMSG;
		cmd->nr_args++;
	}
	return 0;
}

void command_run(char *line, struct text *replies, int (*dispatch)(struct command *))
{
	struct command cmd = { .reply = replies };
	int ret;

	reply_printf(&cmd, "{");
	ret = parse(&cmd, line) ?: dispatch(&cmd);

	/* Refuse unknown keys, or a misspelt one would silently weaken a test. */
	for (unsigned int i = 0; ret >= 0 && i < cmd.nr_args; i++)
		if (!cmd.args[i].used)
			ret = -EBADMSG;

	reply_printf(&cmd, "\"ret\":%d}\n", ret);
}
