// SPDX-License-Identifier: GPL-2.0
/*
 * Binds to the device, and runs the scripts that are written to debugfs.
 */
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "client.h"

struct client client = {
	.lock = __MUTEX_INITIALIZER(client.lock),
	.changed = __WAIT_QUEUE_HEAD_INITIALIZER(client.changed),
	.cqs = XARRAY_INIT(client.cqs, 0),
	.qps = XARRAY_INIT(client.qps, 0),
	.ahs = XARRAY_INIT(client.ahs, 0),
	.mrs = XARRAY_INIT(client.mrs, 0),
	.sg_buffers = XARRAY_INIT(client.sg_buffers, 0),
	.jobs = XARRAY_INIT(client.jobs, 0),
};

/* Completions point to requests and jobs, so those are freed only after the CQs. */
static void destroy_objects(void)
{
	jobs_stop();
	qps_destroy();
	mad_close();
	cqs_destroy();
	ahs_destroy();
	mrs_destroy();
	jobs_free();
	requests_free();
	arena_reset();
}

static int cmd_clear(struct command *cmd)
{
	destroy_objects();
	wc_log_clear();
	return 0;
}

static int cmd_query_device(struct command *cmd)
{
	const struct ib_device_attr *attr = &client.device->attrs;

	reply_printf(cmd, "\"name\":\"%s\",", dev_name(&client.device->dev));
	reply(cmd, "max_qp_wr", attr->max_qp_wr);
	reply(cmd, "max_cqe", attr->max_cqe);
	reply(cmd, "max_send_sge", attr->max_send_sge);
	reply(cmd, "max_recv_sge", attr->max_recv_sge);
	reply(cmd, "max_sge_rd", attr->max_sge_rd);
	reply(cmd, "mem_mgt_extensions",
	      !!(attr->device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS));
	reply(cmd, "max_fast_reg_page_list_len", attr->max_fast_reg_page_list_len);
	return 0;
}

/* A firmware command cannot overtake a doorbell, so its reply is a barrier. */
static int cmd_sync(struct command *cmd)
{
	struct ib_pd *pd = ib_alloc_pd(client.device, 0);

	if (IS_ERR(pd))
		return PTR_ERR(pd);
	ib_dealloc_pd(pd);
	return 0;
}

static const struct {
	const char *name;
	int (*run)(struct command *cmd);
	bool without_device;
} commands[] = {
	{ "query_device", cmd_query_device },
	{ "clear", cmd_clear, true },
	{ "sync", cmd_sync },
	{ "create_cq", cmd_create_cq },
	{ "destroy_cq", cmd_destroy_cq },
	{ "req_notify_cq", cmd_req_notify_cq },
	{ "events", cmd_events },
	{ "poll_cq", cmd_poll_cq },
	{ "process_cq_direct", cmd_process_cq_direct },
	{ "completions", cmd_completions, true },
	{ "create_qp", cmd_create_qp },
	{ "gsi_qp", cmd_gsi_qp },
	{ "destroy_qp", cmd_destroy_qp },
	{ "set_rc_attr", cmd_set_rc_attr },
	{ "modify_qp", cmd_modify_qp },
	{ "query_qp", cmd_query_qp },
	{ "drain_qp", cmd_drain_qp },
	{ "create_ah", cmd_create_ah },
	{ "alloc_buffer", cmd_alloc_buffer },
	{ "fill_buffer", cmd_fill_buffer },
	{ "check_buffer", cmd_check_buffer },
	{ "alloc_mr", cmd_alloc_mr },
	{ "map_mr_sg", cmd_map_mr_sg },
	{ "dereg_mr", cmd_dereg_mr },
	{ "post_send", cmd_post_send },
	{ "post_recv", cmd_post_recv },
	{ "block_mad_polling", cmd_block_mad_polling },
	{ "send_mad", cmd_send_mad },
	{ "traffic", cmd_traffic },
	{ "transfers", cmd_transfers },
	{ "churn", cmd_churn },
	{ "poller", cmd_poller },
	{ "rcu_reader", cmd_rcu_reader },
	{ "start", cmd_start },
	{ "stop", cmd_stop },
	{ "join", cmd_join },
	{ "noop", cmd_noop, true },
	{ "busy_clock", cmd_busy_clock, true },
};

static int dispatch(struct command *cmd)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(commands[i].name, cmd->name))
			continue;
		if (!client.device && !commands[i].without_device)
			return -ENODEV;
		return commands[i].run(cmd);
	}
	return -EBADRQC;
}

/* An open debugfs file. Writes append to a script, and the next read runs it. */
struct session {
	struct mutex lock;
	struct text script;
	struct text replies;
	loff_t replies_read;
};

static void run_script(struct session *session)
{
	char *rest = session->script.data, *line;

	rest[session->script.len] = '\0';
	session->script.len = 0;
	session->replies.len = 0;
	session->replies.truncated = false;
	session->replies_read = 0;

	guard(mutex)(&client.lock);
	WRITE_ONCE(client.script_task, current);
	while ((line = strsep(&rest, ";\n"))) {
		line = strim(line);
		if (*line)
			command_run(line, &session->replies, dispatch);
		cond_resched();
	}
	WRITE_ONCE(client.script_task, NULL);
}

static ssize_t session_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	struct session *session = file->private_data;
	char *to;

	guard(mutex)(&session->lock);
	to = text_reserve(&session->script, len);
	if (!to)
		return -ENOMEM;
	if (copy_from_user(to, from, len))
		return -EFAULT;
	session->script.len += len;
	return len;
}

static ssize_t session_read(struct file *file, char __user *to, size_t len, loff_t *pos)
{
	struct session *session = file->private_data;

	guard(mutex)(&session->lock);
	if (session->script.len)
		run_script(session);
	if (session->replies.truncated)
		return -ENOMEM;
	return simple_read_from_buffer(to, len, &session->replies_read,
				       session->replies.data, session->replies.len);
}

static int session_open(struct inode *inode, struct file *file)
{
	struct session *session = kzalloc_obj(*session);

	if (!session)
		return -ENOMEM;
	mutex_init(&session->lock);
	file->private_data = session;
	return stream_open(inode, file);
}

static int session_release(struct inode *inode, struct file *file)
{
	struct session *session = file->private_data;

	kvfree(session->script.data);
	kvfree(session->replies.data);
	kfree(session);
	return 0;
}

static const struct file_operations session_fops = {
	.owner = THIS_MODULE,
	.open = session_open,
	.write = session_write,
	.read = session_read,
	.release = session_release,
};

static int client_add(struct ib_device *device)
{
	struct ib_pd *pd;
	int err;

	guard(mutex)(&client.lock);
	if (client.device || !rdma_cap_ib_cm(device, CLIENT_PORT))
		return -EOPNOTSUPP;

	pd = ib_alloc_pd(device, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);

	client.device = device;
	client.pd = pd;
	err = arena_create();
	if (err) {
		ib_dealloc_pd(pd);
		client.device = NULL;
	}
	return err;
}

/* Keeps the log of completions, so that a script can see what the removal flushed. */
static void client_remove(struct ib_device *device, void *data)
{
	WRITE_ONCE(client.removing, true);
	wake_up_all(&client.changed);

	guard(mutex)(&client.lock);
	destroy_objects();
	arena_destroy();
	ib_dealloc_pd(client.pd);
	client.device = NULL;
	WRITE_ONCE(client.removing, false);
}

static struct ib_client ib_client = {
	.name = KBUILD_MODNAME,
	.add = client_add,
	.remove = client_remove,
};

static struct dentry *script_file;

static int __init client_init(void)
{
	int err = ib_register_client(&ib_client);

	if (!err)
		script_file = debugfs_create_file(KBUILD_MODNAME, 0600, NULL, NULL, &session_fops);
	return err;
}

static void __exit client_exit(void)
{
	debugfs_remove(script_file);
	ib_unregister_client(&ib_client);
	busy_clock_stop();
}

module_init(client_init);
module_exit(client_exit);
MODULE_DESCRIPTION("Scriptable kernel verbs client for testing RDMA drivers");
MODULE_LICENSE("GPL");
