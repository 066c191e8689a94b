/* Fails the first call of a kind, then the second, and so on: once, and from then on. Each fault
 * must give a status, leak nothing, and leave the runtime, model and stream usable. */
#include "flaky_plugin.h"
#include "scenarios.h"

#include <dlfcn.h>

/* Scenarios keep their inputs in the fixture's runtime, which sees no faults. */
FIXTURE_SUITE(sweep);

typedef struct fault {
    bool of_device, keeps_failing;
    size_t call;
} fault;

static flaky_controls *open_flaky(void)
{
    void *library = dlopen(FLAKY_DIR "/troupe-flaky.so", RTLD_NOW);
    cr_assert(library, "%s", dlerror());
    return dlsym(library, "flaky");
}

/* With no workers, calls come in one order, and started runs wait long enough to be batched. */
static trp_status attempt(scenario *play, belongings *own, counting_heap *memory)
{
    trp_runtime_options options = {sizeof options, .allocator = &memory->allocator,
                                   .no_workers = true};
    trp_status status = own->runtime ? TRP_OK : trp_runtime_create(&options, &own->runtime, &error);
    if (status == TRP_OK && own->device && !own->model && !own->stream)
        status = trp_runtime_add_plugin_dir(own->runtime, FLAKY_DIR, &error);
    return status == TRP_OK ? play(own) : status;
}

/* Returns whether the scenario got as far as the fault. */
static bool survive(scenario *play, fault planted)
{
    flaky_controls *flaky = open_flaky();
    counting_heap memory;
    counting_heap_init(&memory, planted.of_device ? 0 : planted.call);
    flaky->calls = 0;
    flaky->failing_call = planted.of_device ? planted.call : 0;
    flaky->keeps_failing = memory.keeps_failing = planted.keeps_failing;
    short_text where = text_of("%s call %zu%s", planted.of_device ? "device" : "allocator",
                               planted.call, planted.keeps_failing ? " onwards" : "");

    belongings own = {.device = planted.of_device ? "flaky" : NULL};
    trp_status status = attempt(play, &own, &memory);
    bool fired = (planted.of_device ? flaky->calls : memory.calls) >= planted.call;
    trp_status expected = planted.of_device ? TRP_ERR_DEVICE : TRP_ERR_NOMEM;
    cr_assert(status == TRP_OK || (fired && status == expected), "%s: %s: %s", where.text,
              trp_status_name(status), error.message);
    if (status == TRP_ERR_DEVICE)
        assert_says(error.message, "a loose wire");

    flaky->failing_call = memory.failing_call = 0;
    cr_assert_eq(attempt(play, &own, &memory), TRP_OK, "after %s: %s", where.text, error.message);
    /* Letting go must need no memory. */
    memory.keeps_failing = true;
    memory.failing_call = 1;
    trp_stream_destroy(own.stream);
    trp_model_release(own.model);
    trp_runtime_destroy(own.runtime);
    cr_assert_eq(memory.live, 0, "%s leaks", where.text);
    return fired;
}

static void sweep(scenario *play, bool of_device)
{
    for (int keeps_failing = 0; keeps_failing < 2; keeps_failing++) {
        fault planted = {of_device, keeps_failing, 1};
        while (survive(play, planted))
            planted.call++;
        cr_assert_gt(planted.call, 3, "no fault was injected");
    }
}

#define SWEEP_ALLOCATIONS(name)                 \
    Test(sweep, name##_with_failed_allocations) \
    {                                           \
        sweep(name, false);                     \
    }
#define SWEEP(name)                              \
    SWEEP_ALLOCATIONS(name)                      \
    Test(sweep, name##_with_failed_device_calls) \
    {                                            \
        sweep(name, true);                       \
    }

SWEEP(heavy_products)
SWEEP(nested_branches)
SWEEP(a_rank_chosen_by_data)
SWEEP(sizes_from_data)
SWEEP(a_scanning_loop)
SWEEP(a_growing_loop)
SWEEP(a_second_variant)
SWEEP(folded_and_packed_weights)
SWEEP(runs_under_a_limit)
SWEEP(started_and_batched_runs)
SWEEP(a_growing_state)
SWEEP(a_scattered_state)
SWEEP(conversations_in_lockstep)
SWEEP(strings_in_a_sequence)
SWEEP(eager_calls)
SWEEP(a_streamed_trace)
SWEEP(a_trace_kept_in_memory)
SWEEP_ALLOCATIONS(a_supervision_tree)
SWEEP_ALLOCATIONS(names_routers_and_topics)
SWEEP_ALLOCATIONS(descriptors_and_periodic_timers)
SWEEP_ALLOCATIONS(pooled_messages)
