#include "base/region.h"

#include "base/float_env.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#define FIRST_CHUNK ((size_t)4 << 10)
#define LARGEST_CHUNK ((size_t)256 << 10)

struct trp_chunk {
    struct trp_chunk *next;
    void *bulk; /* A separate allocation that this header stands for. */
    max_align_t data[];
};

struct trp_cleanup {
    struct trp_cleanup *next;
    void (*run)(void *);
    void *object;
};

struct trp_trap {
    jmp_buf landing;
    trp_error *error;
    volatile trp_status status;
};

void trp_region_release(trp_region *region)
{
    for (struct trp_cleanup *cleanup = region->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->run(cleanup->object);
    for (struct trp_chunk *chunk = region->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        trp_free(region->heap, chunk->bulk);
        trp_free(region->heap, chunk);
    }
    *region = (trp_region){.heap = region->heap, .trap = region->trap, .parent = region->parent};
}

static trp_status run_trapped(trp_region *region, void (*body)(void *), void *context,
                              trp_error *error)
{
    struct trp_trap *outer = region->trap;
    struct trp_trap trap = {.error = error};
    region->trap = &trap;
    switch (setjmp(trap.landing)) {
    case 0:
        body(context);
        region->trap = outer;
        return TRP_OK;
    default:
        region->trap = outer;
        return trap.status;
    }
}

trp_status trp_region_try(trp_region *region, void (*body)(void *), void *context, trp_error *error)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    return run_trapped(region, body, context, error);
}

void trp_raise(trp_region *region, trp_status status, const char *format, ...)
{
    while (region->parent)
        region = region->parent;
    va_list arguments;
    va_start(arguments, format);
    region->trap->status = trp_vfail(region->trap->error, status, format, arguments);
    va_end(arguments);
    longjmp(region->trap->landing, 1);
}

void trp_raise_on_error(trp_region *region, trp_status status, const trp_error *error)
{
    if (status != TRP_OK)
        trp_raise(region, status, "%s", error->message);
}

static struct trp_chunk *add_chunk(trp_region *region, size_t size)
{
    struct trp_chunk *chunk =
        trp_alloc_aligned(region->heap, sizeof *chunk + size, _Alignof(max_align_t));
    if (chunk) {
        *chunk = (struct trp_chunk){.next = region->chunks};
        region->chunks = chunk;
    }
    return chunk;
}

static void *take(trp_region *region, size_t bytes)
{
    bytes = trp_align_up(bytes ? bytes : 1, _Alignof(max_align_t));
    if (bytes > (size_t)(region->end - region->next)) {
        size_t size = TRP_MIN(TRP_MAX(region->chunk_size * 2, FIRST_CHUNK), LARGEST_CHUNK);
        bool alone = bytes > size / 4;
        struct trp_chunk *chunk = add_chunk(region, alone ? bytes : size);
        if (!chunk || alone)
            return chunk ? chunk->data : NULL;
        region->chunk_size = size;
        region->next = (char *)chunk->data;
        region->end = region->next + size;
    }
    region->next += bytes;
    return region->next - bytes;
}

void *trp_region_alloc(trp_region *region, size_t count, size_t size)
{
    size_t bytes;
    bool too_large = __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX;
    void *memory = too_large ? NULL : take(region, bytes);
    if (!memory)
        trp_raise(region, TRP_ERR_NOMEM, "out of memory");
    return memset(memory, 0, bytes);
}

void *trp_region_alloc_bulk(trp_region *region, size_t size)
{
    struct trp_chunk *chunk = add_chunk(region, 0);
    if (!chunk || !(chunk->bulk = trp_alloc_bulk(region->heap, size)))
        trp_raise(region, TRP_ERR_NOMEM, "out of memory: %zu bytes were needed", size);
    return chunk->bulk;
}

void *trp_region_copy(trp_region *region, const void *items, size_t count, size_t size)
{
    void *copy = trp_region_alloc(region, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

char *trp_region_printf(trp_region *region, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = trp_region_alloc(region, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void trp_region_defer(trp_region *region, void (*cleanup)(void *), void *object)
{
    struct trp_cleanup *record = take(region, sizeof *record);
    if (!record) {
        cleanup(object);
        trp_raise(region, TRP_ERR_NOMEM, "out of memory");
    }
    *record = (struct trp_cleanup){region->cleanups, cleanup, object};
    region->cleanups = record;
}

void *trp_region_grow(trp_region *region, const void *items, size_t *capacity, size_t size)
{
    size_t grown = *capacity ? *capacity * 2 : 4;
    void *copy = trp_region_alloc(region, grown, size);
    if (*capacity)
        memcpy(copy, items, *capacity * size);
    *capacity = grown;
    return copy;
}
