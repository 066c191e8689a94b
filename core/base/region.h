/* A region is memory that is freed all at once, with a way out for errors.
 *
 * The readers and the compiler allocate from a region, inside trp_region_try. A failure unwinds to
 * that call and the region's owner frees everything, so their code needs no error paths. Never
 * raise across a plugin's or a user's function, or with a lock held. One thread at a time. */
#pragma once

#include "base/error.h"
#include "base/heap.h"

typedef struct trp_region {
    const trp_allocator *heap; /* Set this and zero the rest. */
    char *next, *end;
    size_t chunk_size;
    struct trp_chunk *chunks;
    struct trp_cleanup *cleanups;
    struct trp_trap *trap;
    struct trp_region *parent; /* If set, errors unwind to the parent's trp_region_try. */
} trp_region;

/* Runs the cleanups, newest first, and frees the memory. The region can then be used again. */
void trp_region_release(trp_region *region);

/* Calls body(context), and returns what it raised or TRP_OK. Calls nest. The body has the
 * default floating-point settings. */
TRP_MUST_USE trp_status trp_region_try(trp_region *region, void (*body)(void *), void *context,
                                       trp_error *error);
_Noreturn void trp_raise(trp_region *region, trp_status status, const char *format, ...)
    TRP_PRINTF(3, 4);
/* Unless it is TRP_OK, raises the status with the error's message. */
void trp_raise_on_error(trp_region *region, trp_status status, const trp_error *error);

/* The rest raise when memory runs out. */

/* Zeroed, and never NULL. */
void *trp_region_alloc(trp_region *region, size_t count, size_t size)
    __attribute__((returns_nonnull));
/* As trp_alloc_bulk. */
void *trp_region_alloc_bulk(trp_region *region, size_t size) __attribute__((returns_nonnull));
void *trp_region_copy(trp_region *region, const void *items, size_t count, size_t size);
char *trp_region_printf(trp_region *region, const char *format, ...) TRP_PRINTF(2, 3);
/* Calls cleanup(object) at release; or at once, before raising, if it cannot be recorded. */
void trp_region_defer(trp_region *region, void (*cleanup)(void *), void *object);

#define TRP_NEW(region, type) ((type *)trp_region_alloc(region, 1, sizeof(type)))
#define TRP_NEW_ARRAY(region, type, count) ((type *)trp_region_alloc(region, count, sizeof(type)))
#define TRP_COPY(region, items, count) trp_region_copy(region, items, count, sizeof *(items))

/* A growing array in a region. All zeros is an empty list. */
#define TRP_LIST(type)          \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

#define TRP_PUSH(region, list, ...)                                                      \
    do {                                                                                 \
        __typeof__(*(list).items) pushed_ = __VA_ARGS__;                                 \
        if ((list).count == (list).capacity)                                             \
            (list).items =                                                               \
                trp_region_grow(region, (list).items, &(list).capacity, sizeof pushed_); \
        (list).items[(list).count++] = pushed_;                                          \
    } while (0)

/* Declares `item` as a pointer to each element in turn. The list must not grow meanwhile. */
#define TRP_EACH(item, list)                             \
    for (__typeof__(&*(list).items) item = (list).items; \
         (size_t)(item - (list).items) < (list).count; item++)

void *trp_region_grow(trp_region *region, const void *items, size_t *capacity, size_t size)
    __attribute__((returns_nonnull));
