/* What a runtime needs to run graphs. It is made on first use, so one that only hosts its users'
 * actors loads no plugin. */
#pragma once

#include "actors/memory.h"
#include "backend/registry.h"

#include <troupe/trace.h>

#include <stdatomic.h>

typedef struct trp_engine {
    trp_runtime *runtime;
    const trp_allocator *heap;
    const atomic_bool *closing;
    trp_thread_pool pool;
    trp_registry *registry;
    trp_memory *memory;
    struct trp_eager *eager;
    struct trp_dispatcher *dispatcher;
    trp_launch_hook *launch_hook;
    void *hook_context;
} trp_engine;

TRP_MUST_USE trp_status trp_engine_of(trp_runtime *runtime, trp_engine **out, trp_error *error);

/* Copies a caller's options, which begin with their size and may be NULL, over zeroed defaults. */
TRP_MUST_USE trp_status trp_copy_options(void *options, size_t size, const void *given,
                                         trp_error *error);
