/* What a runtime needs to run graphs. It is made on first use, so one that only hosts its users'
 * actors loads no plugin. */
#pragma once

#include "actors/memory/memory.h"
#include "backend/registry.h"
#include "base/options.h"
#include "sched/embed.h"

#include <troupe/trace.h>

#include <stdatomic.h>

/* The runtime's attachments. Those for started runs and for eager calls need the engine. */
enum {
    TRP_ENGINE_SLOT,
    TRP_DISPATCHER_SLOT,
    TRP_EAGER_SLOT,
    TRP_ATTACHMENT_SLOTS
};
_Static_assert(TRP_ATTACHMENT_SLOTS == TRP_ATTACHMENTS, "the runtime has a slot for each");

typedef struct trp_engine {
    trp_runtime *runtime;
    const trp_allocator *heap;
    const atomic_bool *closing;
    trp_thread_pool pool;
    trp_registry *registry;
    trp_memory *memory;
    /* If set, called when a model has compiled a variant, or failed to. */
    _Atomic(void (*)(struct trp_engine *)) compilation_ended;
    trp_launch_hook *launch_hook;
    void *hook_context;
} trp_engine;

TRP_MUST_USE trp_status trp_engine_of(trp_runtime *runtime, trp_engine **out, trp_error *error);

/* The runtime's plugins, loaded on first use. */
TRP_MUST_USE trp_status trp_runtime_registry(trp_runtime *runtime, trp_registry **out,
                                             trp_error *error);
