// SPDX-License-Identifier: GPL-2.0
/*
 * Fast registration: MRs, and the regions of memory that they are mapped to.
 *
 * The pages of a region lie in reverse order, so a payload survives only if each
 * entry of the page list reaches the device.
 */
#include <linux/dma-mapping.h>
#include <linux/scatterlist.h>

#include "client.h"

static size_t region_bytes(const struct region *region)
{
	return (size_t)region->pages.pieces * region->pages.piece_len;
}

struct region *region_create(u32 offset, u32 len, u32 page_size)
{
	struct region *region;
	struct buffer *pages;
	u32 count, left = len;

	if (!len || !is_power_of_2(page_size) || offset >= page_size)
		return ERR_PTR(-EDOM);
	count = DIV_ROUND_UP_ULL((u64)offset + len, page_size);
	region = kvzalloc_flex(*region, list, count);
	if (!region)
		return ERR_PTR(-ENOBUFS);

	region->start = offset;
	region->end = offset + len;
	pages = &region->pages;
	pages->piece_len = page_size;
	pages->pieces = count;
	pages->cpu = dma_alloc_coherent(client.device->dma_device, region_bytes(region),
					&pages->dma, GFP_KERNEL);
	if (!pages->cpu) {
		kvfree(region);
		return ERR_PTR(-ENOBUFS);
	}

	sg_init_table(region->list, count);
	for (u32 i = 0; i < count; i++, offset = 0) {
		struct scatterlist *entry = &region->list[i];

		sg_dma_address(entry) = buffer_piece_dma(pages, i) + offset;
		sg_dma_len(entry) = min(left, page_size - offset);
		left -= sg_dma_len(entry);
	}
	return region;
}

void region_free(struct region *region)
{
	dma_free_coherent(client.device->dma_device, region_bytes(region), region->pages.cpu,
			  region->pages.dma);
	kvfree(region);
}

/* Returns how many of the region's pages the MR took. */
int region_map(struct region *region, struct ib_mr *mr)
{
	return ib_map_mr_sg(mr, region->list, region->pages.pieces, NULL, region->pages.piece_len);
}

int cmd_region(struct command *cmd)
{
	struct region *region = region_create(arg(cmd, "offset", 0), arg(cmd, "len", PAGE_SIZE),
					      arg(cmd, "page_size", PAGE_SIZE));
	int err;

	if (IS_ERR(region))
		return PTR_ERR(region);
	err = xa_insert(&client.regions, arg(cmd, "region", 0), region, GFP_KERNEL);
	if (err)
		region_free(region);
	return err;
}

/* The part of a region that "at" and "len" name, as offsets in its pages. */
static struct region *arg_span(struct command *cmd, u32 *start, u32 *end)
{
	struct region *region = arg_object(cmd, "region", &client.regions);

	if (!region)
		return NULL;
	*start = region->start + arg(cmd, "at", 0);
	*end = *start + arg(cmd, "len", region->end - *start);
	return region->start <= *start && *start <= *end && *end <= region->end ? region : NULL;
}

int cmd_fill(struct command *cmd)
{
	u32 start, end;
	struct region *region = arg_span(cmd, &start, &end);

	if (!region)
		return -ENOENT;
	payload_write(&region->pages, start, end, arg(cmd, "tag", 0));
	return 0;
}

int cmd_check(struct command *cmd)
{
	u32 start, end;
	struct region *region = arg_span(cmd, &start, &end);

	if (!region)
		return -ENOENT;
	reply(cmd, "tag", payload_tag(&region->pages, start, end));
	reply(cmd, "rest_blank", buffer_is_blank(&region->pages, 0, start) &&
				 buffer_is_blank(&region->pages, end, region_bytes(region)));
	return 0;
}

int cmd_mr(struct command *cmd)
{
	struct ib_mr *mr = ib_alloc_mr(client.pd, arg(cmd, "type", IB_MR_TYPE_MEM_REG),
				       arg(cmd, "pages", 1));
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
	struct region *region;
	struct ib_mr *mr;
};

static int call_map(void *context)
{
	struct map_call *call = context;

	return region_map(call->region, call->mr);
}

int cmd_map(struct command *cmd)
{
	struct map_call call = {
		.region = arg_object(cmd, "region", &client.regions),
		.mr = arg_object(cmd, "mr", &client.mrs),
	};
	int mapped;

	if (!call.region || !call.mr)
		return -ENOENT;
	mapped = meter_call(cmd, call_map, &call);
	/* Any address will do for the device, so one that is no page's shows a mix-up. */
	call.mr->iova += arg(cmd, "shift", 0);
	reply(cmd, "address", call.mr->iova);
	reply(cmd, "len", call.mr->length);
	return mapped;
}

int cmd_destroy_mr(struct command *cmd)
{
	struct ib_mr *mr = xa_erase(&client.mrs, arg(cmd, "mr", -1));

	return mr ? ib_dereg_mr(mr) : -ENOENT;
}

void mrs_destroy(void)
{
	struct region *region;
	struct ib_mr *mr;
	unsigned long id;

	xa_for_each(&client.mrs, id, mr)
		WARN_ON(ib_dereg_mr(mr));
	xa_destroy(&client.mrs);

	xa_for_each(&client.regions, id, region)
		region_free(region);
	xa_destroy(&client.regions);
}
