/* What every run ends with: the caller's buffers, and the model's counters. */
#include "actors/model/state.h"
#include "actors/run/tracing.h"
#include "sched/embed.h"
#include "tensor/tensor.h"

#include <string.h>

static trp_status fill_buffers(const trp_model *model, trp_run *run)
{
    trp_tensor *const *buffers = run->buffers;
    for (size_t i = 0; i < run->output_count; i++) {
        const trp_tensor *output = run->outputs[i], *buffer = buffers[i];
        if (buffer && (model->outputs[i].is_optional || trp_dtype_is_indirect(buffer->dtype)))
            return trp_fail(run->error, TRP_ERR_ARGUMENT,
                            "output '%s' has a buffer, but strings, sequences and optionals cannot",
                            model->outputs[i].name);
        if (buffer && output &&
            (buffer->dtype != output->dtype || buffer->rank != output->rank ||
             memcmp(buffer->dims, output->dims, output->rank * sizeof *output->dims) != 0))
            return trp_fail(
                run->error, buffer->dtype == output->dtype ? TRP_ERR_SHAPE : TRP_ERR_TYPE,
                "output '%s' is %s %s, but its buffer is %s %s", model->outputs[i].name,
                trp_dtype_name(output->dtype), trp_format_dims(output->rank, output->dims).text,
                trp_dtype_name(buffer->dtype), trp_format_dims(buffer->rank, buffer->dims).text);
    }
    for (size_t i = 0; i < run->output_count; i++) {
        trp_tensor *output = run->outputs[i];
        if (!buffers[i] || !output)
            continue;
        if (output->count > 0)
            memcpy(buffers[i]->data, output->data, trp_tensor_bytes(output));
        trp_tensor_release(output);
        run->outputs[i] = NULL;
    }
    return TRP_OK;
}

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static void record(trp_shared_histogram *histogram, uint64_t nanoseconds)
{
    uint64_t microseconds = nanoseconds / 1000;
    int bits = microseconds ? 64 - __builtin_clzll(microseconds) : 0;
    add(&histogram->counts[TRP_MIN(bits, TRP_HISTOGRAM_BUCKETS - 1)], 1);
    if (nanoseconds)
        add(&histogram->total_ns, nanoseconds);
}

trp_status trp_conclude_run(trp_model *model, trp_run *run, bool batched, trp_status status)
{
    if (status == TRP_OK && run->buffers)
        status = fill_buffers(model, run);
    if (status != TRP_OK)
        trp_drop_outputs(run);
    trp_end_state_run(run, status == TRP_OK);
    uint64_t now = trp_now();
    trp_trace_run_ended(model->engine->runtime, model->name, run, now, status);
    trp_counter_shard *shard = &model->counters->shards[trp_home_worker(model->engine->runtime)];
    if (batched)
        add(&shard->batched, 1);
    record(&shard->queued, (run->began ? run->began : now) - run->called);
    if (run->began)
        record(&shard->running, now - run->began);
    /* Last, so that a reader finds it among the queued runs too. */
    if (status != TRP_OK)
        shard->failed++;
    return status;
}

static void sum_up(trp_histogram *sum, const trp_shared_histogram *part)
{
    sum->total_ns += part->total_ns;
    for (size_t i = 0; i < TRP_HISTOGRAM_BUCKETS; i++)
        sum->counts[i] += part->counts[i];
}

void trp_model_read_counters(const trp_model *model, trp_model_counters *counters)
{
    trp_model_counters all = {counters->size};
    for (size_t i = 0; i < model->engine->pool.workers; i++) {
        const trp_counter_shard *shard = &model->counters->shards[i];
        all.failed += shard->failed;
        all.batched += shard->batched;
        sum_up(&all.queued, &shard->queued);
        sum_up(&all.running, &shard->running);
    }
    for (size_t i = 0; i < TRP_HISTOGRAM_BUCKETS; i++)
        all.succeeded += all.queued.counts[i];
    all.succeeded -= all.failed;
    memcpy(counters, &all, TRP_MIN(counters->size, sizeof all));
}
