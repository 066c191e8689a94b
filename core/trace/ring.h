/* A queue of events from one writer to one reader. When it is full, new events are only counted. */
#pragma once

#include "trace/event.h"

#include <stdatomic.h>

/* No event crosses the end of a page, so the reader can copy them without looking at any. */
#define TRP_PAGE_BYTES ((size_t)32 << 10)
#define TRP_RING_BYTES ((size_t)2 << 20)
#define TRP_RING_LOOKAHEAD 512

typedef struct trp_ring_buffer {
    _Alignas(TRP_CACHE_LINE) _Atomic uint64_t written;
    _Atomic uint64_t dropped;
    _Alignas(TRP_CACHE_LINE) _Atomic uint64_t read;
    _Alignas(TRP_CACHE_LINE) char bytes[TRP_RING_BYTES];
} trp_ring_buffer;

static inline void trp_prefetch_to_write(const void *address)
{
#ifdef __x86_64__
    /* For the baseline instruction set, the builtin fetches the line only to read it. */
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Room for the largest event, which trp_ring_publish must follow; NULL if the ring is full. */
static inline trp_event *trp_ring_claim(trp_ring_buffer *ring)
{
    uint64_t written = atomic_load_explicit(&ring->written, memory_order_relaxed);
    if (written - atomic_load_explicit(&ring->read, memory_order_acquire) >
        TRP_RING_BYTES - 2 * TRP_LARGEST_EVENT) {
        atomic_fetch_add_explicit(&ring->dropped, 1, memory_order_relaxed);
        return NULL;
    }
    /* The reader had these lines last. */
    trp_prefetch_to_write(&ring->bytes[(written + TRP_RING_LOOKAHEAD) % TRP_RING_BYTES]);
    trp_prefetch_to_write(
        &ring->bytes[(written + TRP_RING_LOOKAHEAD + TRP_CACHE_LINE) % TRP_RING_BYTES]);
    return (trp_event *)&ring->bytes[written % TRP_RING_BYTES];
}

/* Sets the event's size, padding it to the end of its page if no other would be sure to fit there.
 * True if the reader should come soon. */
static inline bool trp_ring_publish(trp_ring_buffer *ring, trp_event *event, size_t size)
{
    uint64_t written = atomic_load_explicit(&ring->written, memory_order_relaxed);
    size_t room = TRP_PAGE_BYTES - written % TRP_PAGE_BYTES;
    size = trp_align_up(size, _Alignof(trp_event));
    event->size = (uint16_t)(room - size < TRP_LARGEST_EVENT ? room : size);
    written += event->size;
    atomic_store_explicit(&ring->written, written, memory_order_release);
    return written - atomic_load_explicit(&ring->read, memory_order_relaxed) >= TRP_RING_BYTES / 4;
}

/* Visits the events written so far, at most a page at a time. Returns how many were dropped since
 * the last call. */
static inline uint64_t trp_ring_read(trp_ring_buffer *ring,
                                     void (*visit)(void *context, const char *events, size_t size),
                                     void *context)
{
    uint64_t written = atomic_load_explicit(&ring->written, memory_order_acquire);
    for (uint64_t read = atomic_load_explicit(&ring->read, memory_order_relaxed); read < written;) {
        size_t size = TRP_MIN(written - read, TRP_PAGE_BYTES - read % TRP_PAGE_BYTES);
        visit(context, &ring->bytes[read % TRP_RING_BYTES], size);
        read += size;
    }
    atomic_store_explicit(&ring->read, written, memory_order_release);
    return atomic_exchange_explicit(&ring->dropped, 0, memory_order_relaxed);
}
