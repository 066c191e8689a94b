/* Events that wait to be written, oldest first. All zeros is an empty history. */
#pragma once

#include "trace/ring.h"

typedef struct trp_event_page {
    struct trp_event_page *next;
    size_t used;
    _Alignas(TRP_CACHE_LINE) char events[TRP_PAGE_BYTES];
} trp_event_page;

typedef struct trp_history {
    trp_event_page *first, *last;
    size_t pages;
    uint64_t dropped;
} trp_history;

/* Where histories get their pages. Fresh memory costs several times as much as filling it. */
typedef struct trp_page_pool {
    const trp_allocator *heap;
    trp_event_page *spare;
} trp_page_pool;

/* Lays in as much of `bytes` as it can get. */
void trp_page_pool_fill(trp_page_pool *pool, size_t bytes);
void trp_page_pool_release(trp_page_pool *pool);

/* Adds up to a page of events. Keeps to about `bytes`: if `forgets`, by making room; otherwise by
 * dropping them. */
void trp_history_add(trp_history *history, trp_page_pool *pool, const char *events, size_t size,
                     size_t bytes, bool forgets);
/* Returns the contents, and leaves it empty. */
trp_history trp_history_take(trp_history *history);
void trp_history_clear(trp_history *history, trp_page_pool *pool);
