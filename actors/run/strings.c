/* A run's table of strings: its inputs go in, and its outputs come out. The table's memory is the
 * pool's, counts against the run, and is given back when the run ends. */
#include "actors/run/frame.h"

#include <string.h>

/* Regions ask for no more than a cache line's alignment, except as a hint for large sizes. */
static void *allocate(void *context, size_t size, size_t alignment)
{
    (void)alignment;
    trp_frame *frame = context;
    trp_memory *memory = frame->engine->memory;
    const size_t capacity = trp_memory_capacity(TRP_MIN(size, (size_t)TRP_MAX_TENSOR_BYTES));
    const size_t reused = TRP_MIN(capacity, frame->host_bytes_freed);
    trp_error error;
    if (trp_memory_charge(memory, &frame->claim, capacity - reused, &error) != TRP_OK) {
        /* It says more than the region will, and may be a reason to start again. */
        trp_frame_fail(frame, &error);
        return NULL;
    }
    frame->host_bytes_freed -= reused;
    trp_memory_block *block = size <= capacity ? trp_memory_take(memory, size) : NULL;
    return block ? block->data : NULL;
}

static void release(void *context, void *data)
{
    trp_frame *frame = context;
    trp_memory_block *block = TRP_CONTAINER_OF(data, trp_memory_block, data);
    frame->host_bytes_freed += block->capacity;
    trp_memory_give(block);
}

static trp_status interruption(trp_host_run *host, trp_error *error)
{
    const trp_frame *frame = TRP_CONTAINER_OF(host, trp_frame, host);
    return trp_run_interruption(frame->engine, frame->run, error);
}

static void number_inputs(void *context)
{
    trp_frame *frame = context;
    const trp_plan *plan = frame->plan;
    trp_region *region = &frame->host.region;
    TRP_EACH (place, plan->input_places) {
        const trp_tensor *input =
            trp_input_tensor(frame->run->inputs, (size_t)plan->places.items[*place].index);
        if (input->dtype != TRP_STRING)
            continue;
        const trp_string *texts = input->data;
        int64_t *numbers = TRP_NEW_ARRAY(region, int64_t, input->count);
        for (size_t i = 0; i < input->count; i++) {
            if (!texts[i].data && texts[i].size)
                trp_raise(region, TRP_ERR_ARGUMENT, "string %zu of an input has a size but no data",
                          i);
            numbers[i] = trp_intern(&frame->host.strings, texts[i]);
        }
        frame->addresses[*place] = (char *)numbers;
    }
}

trp_status trp_begin_strings(trp_frame *frame, trp_error *error)
{
    const trp_string_table *constants = &frame->plan->strings;
    frame->host_heap = (trp_allocator){allocate, release, frame};
    frame->host_bytes_freed = 0;
    frame->host = (trp_host_run){PTHREAD_MUTEX_INITIALIZER,
                                 {&frame->host_heap},
                                 {&frame->host.region, constants->seed, constants},
                                 interruption};
    return trp_host_try(&frame->host, number_inputs, frame, error);
}

void trp_end_strings(trp_frame *frame)
{
    if (frame->host.region.chunks)
        trp_region_release(&frame->host.region);
}

typedef struct delivery {
    trp_frame *frame;
    const int64_t *numbers;
    size_t count;
    trp_memory_block *block;
} delivery;

static void spell_out(void *context)
{
    delivery *job = context;
    trp_host_run *host = &job->frame->host;
    trp_string *texts = TRP_NEW_ARRAY(&host->region, trp_string, job->count);
    for (size_t i = 0; i < job->count; i++)
        texts[i] = trp_string_of(&host->strings, job->numbers[i]);
    trp_error error;
    trp_raise_on_error(&host->region,
                       trp_frame_reserve(job->frame, &job->block,
                                         trp_packed_strings_size(texts, job->count), 0, &error),
                       &error);
    trp_pack_strings(job->block->data, texts, job->count);
}

trp_status trp_spell_out_strings(trp_frame *frame, const void *numbers, size_t count,
                                 trp_memory_block **out, trp_error *error)
{
    delivery job = {frame, numbers, count};
    trp_status status = trp_host_try(&frame->host, spell_out, &job, error);
    *out = job.block;
    return status;
}
