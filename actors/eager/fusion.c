/* Turning a call into a job, with the deferred calls that feed it fused in. */
#include "actors/eager/stream.h"

#include <string.h>

typedef struct fused_job {
    trp_eager_job job;
    trp_expression calls;
    trp_job_operand operands[TRP_MAX_FUSED_INPUTS + TRP_MAX_CALL_OPERANDS];
    const trp_store *results[TRP_MAX_DEFERRED_CALLS + 1]; /* Of each call. */
} fused_job;

static trp_input_source add_fused_leaf(trp_expression *calls, trp_job_operand *operands,
                                       const trp_op_input *input, trp_store_ref ref)
{
    trp_job_operand operand = trp_input_operand(input, ref);
    size_t leaf = 0;
    while (leaf < calls->leaf_count && (memcmp(&operands[leaf], &operand, sizeof operand) != 0 ||
                                        !trp_same_layout(calls->leaves[leaf], &input->layout)))
        leaf++;
    operands[leaf] = operand;
    calls->leaves[leaf] = &input->layout;
    calls->leaf_count += leaf == calls->leaf_count;
    return (trp_input_source){(int64_t)leaf};
}

/* Returns the call's position. */
static int64_t add_fused_call(fused_job *fused, const trp_sized_op *op, const trp_store_ref *inputs,
                              trp_store *result)
{
    trp_expression *calls = &fused->calls;
    for (size_t i = 0; result && i < calls->count; i++)
        if (fused->results[i] == result)
            return (int64_t)i;
    trp_input_source sources[op->input_count + 1];
    for (size_t i = 0; i < op->input_count; i++) {
        trp_store *store = inputs[i].store;
        if (!store)
            sources[i] = (trp_input_source){0};
        else if (store->op)
            sources[i] = (trp_input_source){
                -1 - add_fused_call(fused, store->op, store->inputs, store), inputs[i].offset};
        else
            sources[i] = add_fused_leaf(calls, fused->operands, &op->inputs[i], inputs[i]);
    }
    memcpy(calls->sources + calls->source_count, sources, op->input_count * sizeof *sources);
    calls->source_count += op->input_count;
    calls->ops[calls->count] = op;
    fused->results[calls->count] = result;
    if (result)
        result->was_fused = true;
    return (int64_t)calls->count++;
}

static void plan_fused_job(void *context)
{
    fused_job *fused = context;
    trp_plan_expression(&fused->calls, &fused->job.plan);
}

void trp_submit_call(trp_stream *stream, const trp_sized_op *op, const trp_store_ref *inputs,
                     const trp_store_ref *results, trp_late_results *late)
{
    fused_job fused;
    trp_eager_job *job = &fused.job;
    *job = (trp_eager_job){op->cache, op->plan, late};
    bool fuses = false;
    for (size_t i = 0; i < op->input_count; i++) {
        if (inputs[i].store) {
            fuses |= inputs[i].store->op != NULL;
            fused.operands[job->count++] = trp_input_operand(&op->inputs[i], inputs[i]);
        }
    }
    trp_error error;
    trp_status status = TRP_OK;
    if (fuses) {
        fused.calls.count = fused.calls.source_count = fused.calls.leaf_count = 0;
        add_fused_call(&fused, op, inputs, NULL);
        job->count = fused.calls.leaf_count;
        status = trp_region_try(&op->cache->region, plan_fused_job, &fused, &error);
    }
    job->read_count = job->count;
    for (size_t i = 0; !late && i < op->output_count; i++)
        if (!op->outputs[i].is_view)
            fused.operands[job->count++] = trp_output_operand(&op->outputs[i], results[i]);
    trp_enqueue_job(stream, job, fused.operands, status == TRP_OK ? NULL : &error);
}

/* An input is not fused twice, nor across caches or devices, nor into a call whose shape data
 * decides, nor past the limit. */
void trp_force_unfusable(trp_stream *stream, const trp_sized_op *op, const trp_store_ref *inputs)
{
    size_t calls = 1;
    for (size_t i = 0; i < op->input_count; i++) {
        trp_store *store = inputs[i].store;
        if (!store || !store->op)
            continue;
        if (store->was_fused || store->op->cache != op->cache || store->op->device != op->device ||
            op->is_late || calls + store->deferred_calls > TRP_MAX_DEFERRED_CALLS)
            trp_force_store(stream, store);
        else
            calls += store->deferred_calls;
    }
}

void trp_force_store(trp_stream *stream, trp_store *store)
{
    if (!store->op)
        return;
    trp_force_unfusable(stream, store->op, store->inputs);
    trp_submit_call(stream, store->op, store->inputs, &(trp_store_ref){store}, NULL);
    trp_end_deferral(stream->eager, store);
}
