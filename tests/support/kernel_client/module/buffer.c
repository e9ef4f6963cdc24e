// SPDX-License-Identifier: GPL-2.0
/*
 * Buffers, and payloads that name their sender and show any damage.
 *
 * The pieces of a buffer lie in reverse order, so a payload survives only if
 * each SGE's address and length reach the device.
 */
#include <linux/dma-mapping.h>
#include <linux/hash.h>
#include <linux/sizes.h>

#include "client.h"

#define ARENA_BYTES	SZ_1M
#define TAG_BYTES	sizeof(u32)

/* Nothing is freed singly: a faulty driver may let the device write late. */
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

void arena_rewind(void)
{
	if (arena.used)
		memset(arena.cpu, 0, arena.used);
	arena.used = 0;
}

void arena_destroy(void)
{
	dma_free_coherent(client.device->dma_device, ARENA_BYTES, arena.cpu, arena.dma);
}

int buffer_alloc(struct buffer *buffer, u32 len, u32 pieces)
{
	size_t size;

	buffer->pieces = pieces;
	buffer->piece_len = pieces ? DIV_ROUND_UP_ULL(len, pieces) : 0;
	size = (size_t)buffer->piece_len * pieces;
	if (size > ARENA_BYTES - arena.used)
		return -ENOBUFS;

	buffer->cpu = arena.cpu + arena.used;
	buffer->dma = arena.dma + arena.used;
	arena.used += size;
	return 0;
}

static u32 piece_start(const struct buffer *buffer, u32 piece)
{
	return (buffer->pieces - 1 - piece) * buffer->piece_len;
}

dma_addr_t buffer_piece_dma(const struct buffer *buffer, u32 piece)
{
	return buffer->dma + piece_start(buffer, piece);
}

/* Describes the first @len bytes, and returns how many SGEs that took. */
int buffer_sges(const struct buffer *buffer, u32 len, struct ib_sge *sges)
{
	u32 piece;

	for (piece = 0; len && piece < buffer->pieces; piece++) {
		sges[piece].addr = buffer_piece_dma(buffer, piece);
		sges[piece].length = min(len, buffer->piece_len);
		sges[piece].lkey = client.pd->local_dma_lkey;
		len -= sges[piece].length;
	}
	return piece;
}

static u8 *buffer_byte(const struct buffer *buffer, u32 offset)
{
	return buffer->cpu + piece_start(buffer, offset / buffer->piece_len) +
	       offset % buffer->piece_len;
}

bool buffer_is_blank(const struct buffer *buffer, u32 start, u32 end)
{
	for (u32 len; start < end; start += len) {
		len = min(end - start, buffer->piece_len - start % buffer->piece_len);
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

	if (end < start + TAG_BYTES || end > buffer->piece_len * buffer->pieces)
		return -1;

	for (u32 offset = 0; offset < TAG_BYTES; offset++)
		tag |= (u32)*buffer_byte(buffer, start + offset) << (8 * offset);
	for (u32 offset = TAG_BYTES; start + offset < end; offset++)
		if (*buffer_byte(buffer, start + offset) != payload_byte(tag, offset))
			return -1;
	return tag;
}
