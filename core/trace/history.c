#include "trace/history.h"

#include "base/heap.h"

static trp_event_page *new_page(const trp_page_pool *pool)
{
    return trp_alloc_aligned(pool->heap, sizeof(trp_event_page), _Alignof(trp_event_page));
}

static trp_event_page *pop(trp_event_page **list)
{
    trp_event_page *page = *list;
    *list = page->next;
    return page;
}

void trp_page_pool_fill(trp_page_pool *pool, size_t bytes)
{
    for (trp_event_page *page; bytes >= sizeof *page && (page = new_page(pool));
         bytes -= sizeof *page) {
        memset(page, 0, sizeof *page);
        page->next = pool->spare;
        pool->spare = page;
    }
}

void trp_page_pool_release(trp_page_pool *pool)
{
    while (pool->spare)
        trp_free(pool->heap, pop(&pool->spare));
}

static trp_event_page *find_page(trp_history *history, trp_page_pool *pool, size_t bytes,
                                 bool forgets)
{
    /* With fewer than two, making room would forget everything. */
    if (history->pages < TRP_MAX(bytes / sizeof(trp_event_page), 2))
        return pool->spare ? pop(&pool->spare) : new_page(pool);
    if (!forgets)
        return NULL;
    history->pages--;
    return pop(&history->first);
}

void trp_history_add(trp_history *history, trp_page_pool *pool, const char *events, size_t size,
                     size_t bytes, bool forgets)
{
    if (!history->last || history->last->used + size > TRP_PAGE_BYTES) {
        trp_event_page *page = find_page(history, pool, bytes, forgets);
        if (!page) {
            for (size_t at = 0; at < size; at += ((const trp_event *)(events + at))->size)
                history->dropped++;
            return;
        }
        page->next = NULL;
        page->used = 0;
        *(history->last ? &history->last->next : &history->first) = page;
        history->last = page;
        history->pages++;
    }
    memcpy(history->last->events + history->last->used, events, size);
    history->last->used += size;
}

trp_history trp_history_take(trp_history *history)
{
    trp_history contents = *history;
    *history = (trp_history){0};
    return contents;
}

void trp_history_clear(trp_history *history, trp_page_pool *pool)
{
    if (history->last) {
        history->last->next = pool->spare;
        pool->spare = history->first;
    }
    *history = (trp_history){0};
}
