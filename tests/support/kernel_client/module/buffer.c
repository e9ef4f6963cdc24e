// SPDX-License-Identifier: GPL-2.0
/*
 * DMA buffers, and payloads that can be checked: each starts with a tag, from which all its other
 * bytes are computed.
 *
 * The segments of a buffer are in reverse order in memory, so a payload arrives intact only if the
 * device gets the right address and length for each SGE.
 */
#include <linux/dma-mapping.h>
#include <linux/hash.h>
#include <linux/sizes.h>

#include "client.h"

#define ARENA_BYTES	SZ_1M
#define TAG_BYTES	sizeof(u32)

/* Buffers are freed only all at once, in case a faulty driver lets the device write late. */
static struct {
	u8 *cpu;
	dma_addr_t dma;
	size_t used;
} arena;

int arena_create(void)
{
	arena.cpu = dma_alloc_coherent(client.device->dma_device, ARENA_BYTES, &arena.dma,
				       GFP_KERNEL);
	return arena.cpu ? 0 : -ENOMEM;
}

void arena_reset(void)
{
	if (arena.used)
		memset(arena.cpu, 0, arena.used);
	arena.used = 0;
}

void arena_destroy(void)
{
	dma_free_coherent(client.device->dma_device, ARENA_BYTES, arena.cpu, arena.dma);
}

int buffer_alloc(struct buffer *buffer, u32 len, u32 nr_segments)
{
	size_t size;

	buffer->nr_segments = nr_segments;
	buffer->segment_len = nr_segments ? DIV_ROUND_UP_ULL(len, nr_segments) : 0;
	size = (size_t)buffer->segment_len * nr_segments;
	if (size > ARENA_BYTES - arena.used)
		return -ENOBUFS;

	buffer->cpu = arena.cpu + arena.used;
	buffer->dma = arena.dma + arena.used;
	arena.used += size;
	return 0;
}

static u32 segment_start(const struct buffer *buffer, u32 segment)
{
	return (buffer->nr_segments - 1 - segment) * buffer->segment_len;
}

dma_addr_t buffer_segment_dma(const struct buffer *buffer, u32 segment)
{
	return buffer->dma + segment_start(buffer, segment);
}

/* Fills in @sges for the first @len bytes, and returns their number. */
int buffer_sges(const struct buffer *buffer, u32 len, struct ib_sge *sges)
{
	u32 segment;

	for (segment = 0; len && segment < buffer->nr_segments; segment++) {
		sges[segment].addr = buffer_segment_dma(buffer, segment);
		sges[segment].length = min(len, buffer->segment_len);
		sges[segment].lkey = client.pd->local_dma_lkey;
		len -= sges[segment].length;
	}
	return segment;
}

static u8 *buffer_byte(const struct buffer *buffer, u32 offset)
{
	return buffer->cpu + segment_start(buffer, offset / buffer->segment_len) +
	       offset % buffer->segment_len;
}

bool buffer_is_zero(const struct buffer *buffer, u32 start, u32 end)
{
	for (u32 len; start < end; start += len) {
		len = min(end - start, buffer->segment_len - start % buffer->segment_len);
		if (!mem_is_zero(buffer_byte(buffer, start), len))
			return false;
	}
	return true;
}

static u8 payload_byte(u32 tag, u32 offset)
{
	return offset < TAG_BYTES ? tag >> (8 * offset) : hash_32(tag * 4099 + offset, 8);
}

void payload_write(const struct buffer *buffer, u32 start, u32 end, u32 tag)
{
	for (u32 offset = 0; start + offset < end; offset++)
		*buffer_byte(buffer, start + offset) = payload_byte(tag, offset);
}

/* Returns the tag of the payload from @start to @end, or -1 if it is not intact. */
s64 payload_tag(const struct buffer *buffer, u32 start, u32 end)
{
	u32 tag = 0;

	if (end < start + TAG_BYTES || end > buffer->segment_len * buffer->nr_segments)
		return -1;

	for (u32 offset = 0; offset < TAG_BYTES; offset++)
		tag |= (u32)*buffer_byte(buffer, start + offset) << (8 * offset);
	for (u32 offset = TAG_BYTES; start + offset < end; offset++)
		if (*buffer_byte(buffer, start + offset) != payload_byte(tag, offset))
			return -1;
	return tag;
}
