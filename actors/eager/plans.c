#include "actors/eager/plans.h"
#include "actors/eager/pattern.h"
#include "compile/compile.h"
#include "ops/lower.h"

#include <string.h>

/* An operator that needs to know a size has a plan for each, and only the newest are tried. */
#define MOST_TRIES 8

typedef struct compiled_result {
    trp_op_output output; /* All of it for a view; else its type and rank. */
    int32_t first_dim;    /* A slot of `sizes`. */
} compiled_result;

/* A plan for all the sizes of one pattern that meet its assumptions. */
typedef struct trp_compiled_op {
    trp_op_cache *cache;
    trp_plan *plan; /* NULL if it gives only views. */
    size_t variable_count;
    trp_frame *idle;
    struct trp_compiled_op *next;  /* In its cache. */
    struct trp_compiled_op *older; /* Of the same pattern, under other assumptions. */

    /* If it is of one operator: what that gives, and how to work out the results' sizes. */
    compiled_result *results;
    bool is_late, is_elementwise;
    trp_shape_program sizes;
    int64_t *slots;
    int32_t *variables; /* Their slots. */
} trp_compiled_op;

typedef struct op_compilation {
    const trp_expression *calls;
    const trp_sized_op *op; /* The last call. */
    const trp_source *nodes[TRP_MAX_DEFERRED_CALLS + 1];
    trp_pattern pattern;
    trp_compiled_op *compiled;
} op_compilation;

/* ---- Building the graph ---- */

static bool describe_view(const trp_sized_op *op, trp_op_output *output, trp_value x,
                          trp_value input)
{
    trp_array_layout *layout = &output->layout;
    *layout = (trp_array_layout){x->dtype, x->rank};
    if (!op->may_view || op->inputs[0].kind != TRP_INPUT_TENSOR || x->storage != input->storage ||
        !trp_all_constant(x->dims, x->rank, layout->dims) ||
        !trp_all_constant(x->strides, x->rank, layout->strides) ||
        !trp_sym_constant(x->offset, &output->offset))
        return false;
    output->offset += op->inputs[0].lowest;
    return true;
}

/* False if data decides them. */
static bool early_dims(trp_value x, trp_sym *dims)
{
    for (int axis = 0; axis < x->rank; axis++) {
        dims[axis] = x->dims[axis];
        if (trp_sym_is_late(dims[axis]) &&
            trp_sym_is_late(dims[axis] = trp_sym_simplify(dims[axis])))
            return false;
    }
    return true;
}

static void describe_results(op_compilation *job, const trp_value *inputs, const trp_value *results)
{
    trp_compiled_op *compiled = job->compiled;
    trp_graph *graph = results[0]->graph;
    trp_region *kept = &graph->plan_weights->region;
    trp_assembler *assembler = trp_assembler_create(graph->region, kept, &compiled->sizes);
    compiled->is_late = false;
    for (size_t i = 0; i < job->op->output_count; i++) {
        trp_value x = results[i];
        trp_op_output *output = &compiled->results[i].output;
        if (x->kind != TRP_VALUE_TENSOR)
            trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "eager calls give tensors only");
        trp_sym dims[TRP_MAX_RANK];
        output->is_view = describe_view(job->op, output, x, inputs[0]);
        if (!early_dims(x, dims))
            compiled->is_late = true;
        else if (!output->is_view)
            compiled->results[i].first_dim =
                trp_assemble_list(assembler, dims, (size_t)x->rank, NULL);
    }
    compiled->variables = TRP_NEW_ARRAY(kept, int32_t, job->pattern.value_count);
    for (size_t i = 0; i < job->pattern.value_count; i++)
        compiled->variables[i] = trp_assemble(assembler, job->pattern.variables[i], NULL);
    compiled->slots = TRP_NEW_ARRAY(kept, int64_t, trp_assembler_slot_count(assembler));
}

static void write_results(const op_compilation *job, const trp_value *results)
{
    const trp_sized_op *op = job->op;
    const compiled_result *described = job->compiled->results;
    for (size_t i = 0, operand = job->calls->leaf_count; i < op->output_count; i++) {
        trp_value x = results[i];
        trp_graph *graph = x->graph;
        trp_sym dims[TRP_MAX_RANK];
        if (op->is_assignment) {
            trp_write_to_caller(
                x, trp_pattern_input(&job->pattern, graph, operand, &op->outputs[i].layout));
        } else if (job->compiled->is_late) {
            trp_hand_over(x, TRP_COPY(graph->region, (&(trp_destination){NULL, i, x->dtype}), 1));
        } else if (!(described ? described[i].output : op->outputs[i]).is_view) {
            if (!early_dims(x, dims))
                trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "data decides a fused call's shape");
            trp_value place =
                trp_new_tensor(graph, TRP_STORAGE_INPUT, x->dtype, x->rank, dims, NULL);
            place->storage->input = operand++;
            trp_write_to_caller(x, place);
        }
    }
}

/* Every array is rounded to its type, even one that is fused away. */
static trp_value cast_array(trp_value x, trp_dtype dtype)
{
    return trp_rounded(trp_convert(x, dtype));
}

static void build_expression(void *context, trp_graph *graph)
{
    op_compilation *job = context;
    const trp_expression *calls = job->calls;
    trp_pattern_declare(&job->pattern, graph);
    trp_value leaves[TRP_MAX_FUSED_INPUTS], made[TRP_MAX_DEFERRED_CALLS];
    for (size_t i = 0; i < calls->leaf_count; i++)
        leaves[i] = trp_pattern_input(&job->pattern, graph, i, calls->leaves[i]);

    const trp_input_source *from = calls->sources;
    for (size_t call = 0; call < calls->count; call++) {
        const trp_sized_op *op = calls->ops[call];
        trp_value inputs[TRP_MAX_CALL_OPERANDS] = {0}, results[TRP_MAX_CALL_OPERANDS];
        for (size_t i = 0; i < op->input_count; i++, from++) {
            const trp_op_input *input = &op->inputs[i];
            const trp_array_layout *layout = &input->layout;
            if (input->kind == TRP_INPUT_ABSENT)
                continue;
            trp_value x =
                input->constant ? trp_constant(graph, layout->dtype, layout->rank, layout->dims,
                                               input->constant)
                : from->index < 0
                    ? trp_pattern_view(&job->pattern, made[-1 - from->index], from->offset, layout)
                    : leaves[from->index];
            inputs[i] = cast_array(cast_array(x, input->scoped), input->promoted);
        }
        if (!op->is_assignment)
            trp_lower(graph, job->nodes[call], inputs, results);
        else
            results[0] = inputs[0];
        if (call + 1 < calls->count) {
            made[call] = trp_make_dense(trp_rounded(results[0]));
            continue;
        }
        if (job->compiled->results)
            describe_results(job, inputs, results);
        write_results(job, results);
    }
}

/* ---- Frames ---- */

static trp_tensor sizes_tensor(const int64_t *sizes, size_t count)
{
    return (trp_tensor){TRP_I64, 1, count, (void *)sizes};
}

void trp_put_op_frame(const trp_sized_plan *plan, trp_frame *frame)
{
    frame->next = plan->compiled->idle;
    plan->compiled->idle = frame;
}

/* Sets `*out` to NULL if the sizes miss one of the plan's assumptions. */
static trp_status take_fitting_frame(const trp_sized_plan *plan, trp_frame **out, trp_error *error)
{
    trp_compiled_op *compiled = plan->compiled;
    const trp_op_cache *cache = compiled->cache;
    trp_status status = TRP_OK;
    if ((*out = compiled->idle))
        compiled->idle = compiled->idle->next;
    else if ((status = trp_frame_create(cache->engine, compiled->plan, cache->group, out, error)) !=
             TRP_OK)
        return status;
    trp_tensor sizes = sizes_tensor(plan->sizes, plan->size_count);
    status = trp_frame_fit(*out, (const trp_tensor *[]){&sizes}, error);
    if (!(*out)->sizing) {
        trp_put_op_frame(plan, *out);
        *out = NULL;
    }
    return status;
}

trp_frame *trp_take_op_frame(const trp_sized_plan *plan, trp_error *error)
{
    trp_frame *frame;
    return take_fitting_frame(plan, &frame, error) == TRP_OK ? frame : NULL;
}

/* ---- The cache of plans ----
 *
 * A pattern's key leads to the plans that have variables. That key followed by the variables'
 * values leads to the plan that was compiled for them, which is how one with none is found. */

/* Writes the longer key, and returns the size of the shorter. */
static size_t write_pattern_key(op_compilation *job, trp_region *region, trp_key *key)
{
    const trp_expression *calls = job->calls;
    const trp_input_source *from = calls->sources;
    trp_pattern *pattern = &job->pattern;
    /* Whether a result is a view must not depend on what can be proven about variables. */
    pattern->is_exact = job->op->may_view;
    pattern->value_count = key->size = 0;
    trp_key_add(region, key, &calls->count, sizeof calls->count);
    for (size_t call = 0; call < calls->count; call++) {
        const trp_sized_op *op = calls->ops[call];
        trp_key_add(region, key, op->signature, op->signature_size);
        for (size_t i = 0; i < op->input_count; i++, from++) {
            if (!trp_is_operand(&op->inputs[i]))
                continue;
            trp_key_add(region, key, &from->index, sizeof from->index);
            trp_pattern_add_view(pattern, region, key, from->offset, &op->inputs[i].layout);
        }
    }
    if (job->op->is_assignment)
        trp_pattern_add_view(pattern, region, key, 0, &job->op->outputs[0].layout);
    size_t size = key->size;
    trp_key_add(region, key, pattern->values, pattern->value_count * sizeof *pattern->values);
    return size;
}

static bool meets_assumptions(const trp_sized_plan *plan)
{
    if (plan->compiled->plan->guards.count == 0)
        return true;
    trp_frame *frame;
    trp_error error;
    trp_raise_on_error(&plan->compiled->cache->region, take_fitting_frame(plan, &frame, &error),
                       &error);
    if (frame)
        trp_put_op_frame(plan, frame);
    return frame != NULL;
}

static trp_status compile_pattern(op_compilation *job, trp_error *error)
{
    if (job->pattern.is_exact)
        job->pattern.value_count = 0;
    job->compiled->variable_count = job->pattern.value_count;
    job->compiled->sizes = (trp_shape_program){0};
    trp_tensor sizes = sizes_tensor(job->pattern.values, job->pattern.value_count);
    trp_compile_request request = {.weights = &job->op->cache->weights,
                                   .cpu = job->op->cpu,
                                   .device = job->op->device,
                                   .example = (const trp_tensor *[]){&sizes},
                                   .build = build_expression,
                                   .context = job};
    return trp_compile(&request, &job->compiled->plan, &(trp_compile_outcome){0}, error);
}

static trp_compiled_op *compile_expression(op_compilation *job)
{
    const trp_expression *calls = job->calls;
    trp_op_cache *cache = job->op->cache;
    trp_region *region = &cache->region;
    /* A single call was counted as a sized op. */
    cache->size += calls->count > 1;
    for (size_t i = 0; i < calls->count; i++)
        job->nodes[i] = calls->ops[i]->is_assignment ? NULL : trp_parse_op(region, calls->ops[i]);
    trp_compiled_op *compiled = job->compiled = TRP_NEW(region, trp_compiled_op);
    if (calls->count == 1 && job->nodes[0])
        compiled->results = TRP_NEW_ARRAY(region, compiled_result, job->op->output_count);
    trp_error error;
    trp_status status = compile_pattern(job, &error);
    /* With exact sizes an operator may manage, or else can name them in its refusal. */
    if (status != TRP_OK && status != TRP_ERR_NOMEM && !job->pattern.is_exact) {
        job->pattern.is_exact = true;
        status = compile_pattern(job, &error);
    }
    trp_raise_on_error(region, status, &error);
    compiled->is_elementwise = compiled->results && trp_is_elementwise_node(job->nodes[0]);
    compiled->cache = cache;
    compiled->next = cache->newest;
    return cache->newest = compiled;
}

void trp_plan_expression(const trp_expression *calls, trp_sized_plan *out)
{
    op_compilation job;
    job.calls = calls;
    job.op = calls->ops[calls->count - 1];
    trp_op_cache *cache = job.op->cache;
    trp_key *key = &cache->pattern_key;
    size_t pattern_size = write_pattern_key(&job, &cache->region, key);
    out->size_count = job.pattern.value_count;
    memcpy(out->sizes, job.pattern.values, out->size_count * sizeof *out->sizes);

    out->compiled = trp_map_get(&cache->plans, key->bytes, key->size);
    if (!out->compiled && !job.pattern.is_exact) {
        out->compiled = trp_map_get(&cache->plans, key->bytes, pattern_size);
        for (int tries = 1; out->compiled && !meets_assumptions(out); tries++)
            out->compiled = tries < MOST_TRIES ? out->compiled->older : NULL;
    }
    if (!out->compiled) {
        out->compiled = compile_expression(&job);
        *trp_map_slot(&cache->region, &cache->plans, key->bytes, key->size) = out->compiled;
        if (!job.pattern.is_exact) {
            void **slot = trp_map_slot(&cache->region, &cache->plans, key->bytes, pattern_size);
            out->compiled->older = *slot;
            *slot = out->compiled;
        }
    }
    out->size_count = out->compiled->variable_count;
}

void trp_drop_op_cache(trp_op_cache *cache)
{
    if (!cache || --cache->references > 0)
        return;
    for (trp_compiled_op *compiled = cache->newest; compiled; compiled = compiled->next) {
        for (trp_frame *frame = compiled->idle, *next; frame; frame = next) {
            next = frame->next;
            trp_frame_destroy(frame);
        }
        trp_plan_destroy(compiled->plan);
    }
    trp_weights_release(&cache->weights);
    trp_region_release(&cache->region);
    trp_free(cache->engine->heap, cache);
}

/* ---- Single calls ---- */

static void fill_in_op_outputs(trp_sized_op *op)
{
    trp_compiled_op *compiled = op->plan.compiled;
    for (size_t i = 0; i < op->plan.size_count; i++)
        compiled->slots[compiled->variables[i]] = op->plan.sizes[i];
    /* The shape program lies in the plan's memory. */
    if (compiled->plan)
        trp_shape_program_run(&compiled->sizes, compiled->slots);
    for (size_t i = 0; i < op->output_count; i++) {
        trp_op_output *output = &op->outputs[i];
        trp_array_layout *layout = &output->layout;
        *output = compiled->results[i].output;
        if (output->is_view)
            continue;
        for (int axis = 0; axis < layout->rank; axis++)
            layout->dims[axis] = compiled->slots[compiled->results[i].first_dim + axis];
        if (!trp_contiguous_bytes(layout->dtype, (size_t)layout->rank, layout->dims, &output->size))
            trp_raise(&op->cache->region, TRP_ERR_LIMIT, "the result is too large");
        trp_row_major_strides(layout->rank, layout->dims, layout->strides);
    }
}

static bool is_one_area(const trp_plan *plan)
{
    const trp_kernel *kernel = plan->kernels.count == 1 ? plan->kernels.items[0] : NULL;
    return kernel && kernel->launch_count == 1 &&
           kernel->launches[0].launch.primitive == TRP_PRIM_AREA &&
           kernel->launches[0].launch.area.row_rank == 0;
}

static bool is_tiny_layout(const trp_array_layout *layout)
{
    size_t size;
    return trp_contiguous_bytes(layout->dtype, (size_t)layout->rank, layout->dims, &size) &&
           size <= TRP_TINY_BYTES;
}

void trp_plan_op(trp_sized_op *op)
{
    trp_expression calls;
    calls.count = 1;
    calls.ops[0] = op;
    calls.leaf_count = 0;
    bool all_tiny = true;
    for (size_t i = 0; i < op->input_count; i++) {
        calls.sources[i] = (trp_input_source){(int64_t)calls.leaf_count};
        if (trp_is_operand(&op->inputs[i])) {
            calls.leaves[calls.leaf_count++] = &op->inputs[i].layout;
            all_tiny &= is_tiny_layout(&op->inputs[i].layout);
        }
    }
    trp_plan_expression(&calls, &op->plan);
    trp_compiled_op *compiled = op->plan.compiled;
    if ((op->is_late = compiled->is_late))
        return;
    if (!op->is_assignment)
        fill_in_op_outputs(op);

    op->only_views = true;
    for (size_t i = 0; i < op->output_count; i++) {
        trp_op_output *output = &op->outputs[i];
        const trp_array_layout *layout = &output->layout;
        output->lowest = trp_reach_of(layout->rank, layout->dims, layout->strides).lowest;
        output->element_size = (int64_t)trp_dtype_size(layout->dtype);
        op->only_views &= output->is_view;
        all_tiny &= is_tiny_layout(layout);
    }
    if (op->only_views) {
        trp_plan_destroy(compiled->plan);
        compiled->plan = NULL;
        return;
    }
    bool is_on_cpu = op->device == op->cpu;
    op->is_tiny = all_tiny && is_on_cpu && compiled->plan->actors.count == 1;
    op->is_elementwise = compiled->is_elementwise && op->output_count == 1 &&
                         op->input_count <= TRP_MAX_DEFERRED_INPUTS &&
                         (!is_on_cpu || is_one_area(compiled->plan));
}
