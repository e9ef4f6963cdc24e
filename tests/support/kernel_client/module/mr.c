// SPDX-License-Identifier: GPL-2.0
/*
 * Fast registration: MRs, and the buffers that they are mapped to.
 *
 * The pages of a buffer are in reverse order in memory, so a payload arrives intact only if the
 * device gets each entry of the page list right.
 */
#include <linux/dma-mapping.h>
#include <linux/scatterlist.h>

#include "client.h"

static size_t sg_buffer_bytes(const struct sg_buffer *buf)
{
	return (size_t)buf->pages.nr_segments * buf->pages.segment_len;
}

struct sg_buffer *sg_buffer_create(u32 offset, u32 len, u32 page_size)
{
	struct sg_buffer *buf;
	struct buffer *pages;
	u32 count, left = len;

	if (!len || !is_power_of_2(page_size) || offset >= page_size)
		return ERR_PTR(-EDOM);
	count = DIV_ROUND_UP_ULL((u64)offset + len, page_size);
	buf = kvzalloc_flex(*buf, list, count);
	if (!buf)
		return ERR_PTR(-ENOBUFS);

	buf->start = offset;
	buf->end = offset + len;
	pages = &buf->pages;
	pages->segment_len = page_size;
	pages->nr_segments = count;
	pages->cpu = dma_alloc_coherent(client.device->dma_device, sg_buffer_bytes(buf),
					&pages->dma, GFP_KERNEL);
	if (!pages->cpu) {
		kvfree(buf);
		return ERR_PTR(-ENOBUFS);
	}

	sg_init_table(buf->list, count);
	for (u32 i = 0; i < count; i++, offset = 0) {
		struct scatterlist *entry = &buf->list[i];

		sg_dma_address(entry) = buffer_segment_dma(pages, i) + offset;
		sg_dma_len(entry) = min(left, page_size - offset);
		left -= sg_dma_len(entry);
	}
	return buf;
}

void sg_buffer_free(struct sg_buffer *buf)
{
	dma_free_coherent(client.device->dma_device, sg_buffer_bytes(buf), buf->pages.cpu,
			  buf->pages.dma);
	kvfree(buf);
}

/* Returns the number of pages that were mapped. */
int sg_buffer_map(struct sg_buffer *buf, struct ib_mr *mr)
{
	return ib_map_mr_sg(mr, buf->list, buf->pages.nr_segments, NULL, buf->pages.segment_len);
}

int cmd_alloc_buffer(struct command *cmd)
{
	struct sg_buffer *buf = sg_buffer_create(arg(cmd, "offset", 0),
						 arg(cmd, "length", PAGE_SIZE),
						 arg(cmd, "page_size", PAGE_SIZE));
	int err;

	if (IS_ERR(buf))
		return PTR_ERR(buf);
	err = xa_insert(&client.sg_buffers, arg(cmd, "buffer", 0), buf, GFP_KERNEL);
	if (err)
		sg_buffer_free(buf);
	return err;
}

/* Looks up "buffer", and converts "offset" and "length" to a range within its pages. */
static struct sg_buffer *arg_span(struct command *cmd, u32 *start, u32 *end)
{
	struct sg_buffer *buf = arg_object(cmd, "buffer", &client.sg_buffers);

	if (!buf)
		return NULL;
	*start = buf->start + arg(cmd, "offset", 0);
	*end = *start + arg(cmd, "length", buf->end - *start);
	return buf->start <= *start && *start <= *end && *end <= buf->end ? buf : NULL;
}

int cmd_fill_buffer(struct command *cmd)
{
	u32 start, end;
	struct sg_buffer *buf = arg_span(cmd, &start, &end);

	if (!buf)
		return -ENOENT;
	payload_write(&buf->pages, start, end, arg(cmd, "tag", 0));
	return 0;
}

int cmd_check_buffer(struct command *cmd)
{
	u32 start, end;
	struct sg_buffer *buf = arg_span(cmd, &start, &end);

	if (!buf)
		return -ENOENT;
	reply(cmd, "tag", payload_tag(&buf->pages, start, end));
	reply(cmd, "rest_is_zero", buffer_is_zero(&buf->pages, 0, start) &&
				 buffer_is_zero(&buf->pages, end, sg_buffer_bytes(buf)));
	return 0;
}

int cmd_alloc_mr(struct command *cmd)
{
	struct ib_mr *mr = ib_alloc_mr(client.pd, arg(cmd, "mr_type", IB_MR_TYPE_MEM_REG),
				       arg(cmd, "max_num_sg", 1));
	int err;

	if (IS_ERR(mr))
		return PTR_ERR(mr);
	reply(cmd, "lkey", mr->lkey);
	reply(cmd, "rkey", mr->rkey);

	err = xa_insert(&client.mrs, arg(cmd, "mr", 0), mr, GFP_KERNEL);
	if (err)
		ib_dereg_mr(mr);
	return err;
}

struct map_call {
	struct sg_buffer *buf;
	struct ib_mr *mr;
};

static int call_map(void *context)
{
	struct map_call *call = context;

	return sg_buffer_map(call->buf, call->mr);
}

int cmd_map_mr_sg(struct command *cmd)
{
	struct map_call call = {
		.buf = arg_object(cmd, "buffer", &client.sg_buffers),
		.mr = arg_object(cmd, "mr", &client.mrs),
	};
	int mapped;

	if (!call.buf || !call.mr)
		return -ENOENT;
	mapped = meter_call(cmd, call_map, &call);
	/* An iova need not be a DMA address. One that differs shows if a driver confuses them. */
	call.mr->iova += arg(cmd, "iova_offset", 0);
	reply(cmd, "iova", call.mr->iova);
	reply(cmd, "length", call.mr->length);
	return mapped;
}

int cmd_dereg_mr(struct command *cmd)
{
	struct ib_mr *mr = xa_erase(&client.mrs, arg(cmd, "mr", -1));

	return mr ? ib_dereg_mr(mr) : -ENOENT;
}

void mrs_destroy(void)
{
	struct sg_buffer *buf;
	struct ib_mr *mr;
	unsigned long id;

	xa_for_each(&client.mrs, id, mr)
		WARN_ON(ib_dereg_mr(mr));
	xa_destroy(&client.mrs);

	xa_for_each(&client.sg_buffers, id, buf)
		sg_buffer_free(buf);
	xa_destroy(&client.sg_buffers);
}
