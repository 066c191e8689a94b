/* Compiling a call, alone or together with the deferred calls that feed it. */
#include "actors/eager/eager.h"
#include "compile/compile.h"
#include "ops/lower.h"

#include <string.h>

#define MAX_WIRES (TRP_MAX_CALL_OPERANDS + TRP_MAX_DEFERRED_CALLS * TRP_MAX_DEFERRED_INPUTS)
/* Handing less work than this to another core costs more than doing it. */
#define TINY_BYTES ((size_t)32 << 10)

/* Where an input comes from: the job's operand `source`, or the result of call -1 - source. */
typedef struct wire {
    int64_t source, offset;
} wire;

/* Calls in an order in which they can run. The last one's results are the program's. */
typedef struct expression {
    size_t count, wire_count;
    const trp_form *forms[TRP_MAX_DEFERRED_CALLS + 1];
    const trp_store *stores[TRP_MAX_DEFERRED_CALLS + 1];
    wire wires[MAX_WIRES];
    const trp_layout *leaves[MAX_WIRES];
    size_t leaf_count;
    trp_form *describes; /* The form whose outputs are still to be found out, if any. */
} expression;

static bool is_operand(const trp_form_input *input)
{
    return input->kind == TRP_INPUT_TENSOR || input->kind == TRP_INPUT_SCALAR;
}

static trp_value callers_view(trp_graph *graph, size_t input, const trp_layout *layout)
{
    return trp_callers_view(graph, input, layout->dtype, layout->rank, layout->dims,
                            layout->strides);
}

static trp_value view_of_result(trp_value dense, int64_t offset, const trp_layout *layout)
{
    trp_sym dims[TRP_MAX_RANK], strides[TRP_MAX_RANK];
    for (int axis = 0; axis < layout->rank; axis++) {
        dims[axis] = TRP_SYM(layout->dims[axis]);
        strides[axis] = TRP_SYM(layout->strides[axis]);
    }
    return trp_view(dense, layout->rank, dims, strides,
                    trp_sym_add(dense->offset, TRP_SYM(offset)));
}

static bool describe_value(trp_value x, trp_layout *layout)
{
    *layout = (trp_layout){x->dtype, x->rank};
    return trp_all_constant(x->dims, x->rank, layout->dims) &&
           trp_all_constant(x->strides, x->rank, layout->strides);
}

static void describe_output(trp_form *form, trp_form_output *output, trp_value x,
                            const trp_value *inputs)
{
    trp_layout *layout = &output->layout;
    output->view_of = -1;
    if (x->kind != TRP_VALUE_TENSOR)
        trp_raise(x->graph->region, TRP_ERR_UNSUPPORTED, "eager calls give tensors only");
    if (form->source) {
        bool is_known = describe_value(x, layout);
        if (form->may_view && is_known && form->inputs[0].kind == TRP_INPUT_TENSOR &&
            x->storage == inputs[0]->storage && trp_sym_constant(x->offset, &output->offset)) {
            output->view_of = 0;
            output->offset += form->inputs[0].lowest;
            return;
        }
        if (!trp_all_constant(x->dims, x->rank, layout->dims)) {
            form->is_late = true;
            return;
        }
        if (!trp_dense_bytes(x->dtype, (size_t)x->rank, layout->dims, &output->size))
            trp_raise(x->graph->region, TRP_ERR_LIMIT, "the result is too large");
        trp_row_major_strides(layout->rank, layout->dims, layout->strides);
    }
    output->lowest = trp_reach_of(layout->rank, layout->dims, layout->strides).lowest;
    form->only_views = false;
}

static void give_results(const expression *calls, const trp_form *form, const trp_value *inputs,
                         const trp_value *results)
{
    if (calls->describes) {
        calls->describes->only_views = true;
        for (size_t i = 0; i < form->output_count; i++)
            describe_output(calls->describes, &calls->describes->outputs[i], results[i], inputs);
    }
    for (size_t i = 0, operand = calls->leaf_count; i < form->output_count; i++) {
        trp_graph *graph = results[i]->graph;
        if (form->is_late)
            trp_hand_over(results[i], TRP_COPY(graph->region, &(trp_destination){.output = i}, 1));
        else if (form->outputs[i].view_of < 0)
            trp_write_to_caller(results[i],
                                callers_view(graph, operand++, &form->outputs[i].layout));
    }
}

static void build(void *context, trp_graph *graph)
{
    const expression *calls = context;
    trp_value leaves[MAX_WIRES], made[TRP_MAX_DEFERRED_CALLS];
    for (size_t i = 0; i < calls->leaf_count; i++)
        leaves[i] = callers_view(graph, i, calls->leaves[i]);

    const wire *from = calls->wires;
    for (size_t call = 0; call < calls->count; call++) {
        const trp_form *form = calls->forms[call];
        trp_value inputs[TRP_MAX_CALL_OPERANDS] = {0}, results[TRP_MAX_CALL_OPERANDS];
        for (size_t i = 0; i < form->input_count; i++, from++) {
            const trp_form_input *input = &form->inputs[i];
            const trp_layout *layout = &input->layout;
            if (input->kind == TRP_INPUT_ABSENT)
                continue;
            trp_value x = input->constant ? trp_constant(graph, layout->dtype, layout->rank,
                                                         layout->dims, input->constant)
                          : from->source < 0
                              ? view_of_result(made[-1 - from->source], from->offset, layout)
                              : leaves[from->source];
            inputs[i] = trp_cast(trp_cast(x, input->scoped), input->promoted);
        }
        if (form->source)
            trp_lower(graph, form->source, inputs, results);
        else
            results[0] = inputs[0];
        if (call + 1 < calls->count)
            made[call] = trp_make_dense(results[0]);
        else
            give_results(calls, form, inputs, results);
    }
}

/* Raises in the cache's region. */
static trp_program *compile(const trp_form *form, expression *calls)
{
    trp_call_cache *cache = form->cache;
    trp_program *program = TRP_NEW(&cache->region, trp_program);
    trp_compile_request request = {.weights = &cache->weights,
                                   .cpu = form->cpu,
                                   .device = form->device,
                                   .build = build,
                                   .context = calls};
    trp_error error;
    if (trp_compile(&request, &program->plan, &(bool){false}, &error) != TRP_OK)
        trp_raise(&cache->region, error.status, "%s", error.message);
    program->next = cache->programs;
    cache->programs = program;
    return program;
}

static bool is_one_area(const trp_plan *plan)
{
    const trp_kernel *kernel = plan->kernels.count == 1 ? plan->kernels.items[0] : NULL;
    return kernel && kernel->launch_count == 1 &&
           kernel->launches[0].launch.primitive == TRP_PRIM_AREA &&
           kernel->launches[0].launch.area.row_rank == 0;
}

static bool is_tiny(const trp_layout *layout)
{
    size_t size;
    return trp_dense_bytes(layout->dtype, (size_t)layout->rank, layout->dims, &size) &&
           size <= TINY_BYTES;
}

void trp_compile_form(trp_form *form)
{
    expression calls = {.count = 1, .forms = {form}, .describes = form};
    bool all_tiny = true;
    for (size_t i = 0; i < form->input_count; i++) {
        const trp_layout *layout = &form->inputs[i].layout;
        if (!is_operand(&form->inputs[i]))
            continue;
        calls.wires[i].source = (int64_t)calls.leaf_count;
        calls.leaves[calls.leaf_count++] = layout;
        all_tiny &= is_tiny(layout);
    }
    form->program = compile(form, &calls);

    for (size_t i = 0; i < form->output_count; i++)
        all_tiny &= is_tiny(&form->outputs[i].layout);
    form->only_views &= !form->is_late;
    form->is_tiny = all_tiny && form->device == form->cpu && form->program->plan->actors.count == 1;
    form->is_elementwise = form->source && !form->is_late && form->output_count == 1 &&
                           form->input_count <= TRP_MAX_DEFERRED_INPUTS &&
                           trp_is_elementwise_op(form) &&
                           (form->device != form->cpu || is_one_area(form->program->plan));
}

static trp_binding bind_input(const trp_form_input *input, trp_ref ref)
{
    return (trp_binding){ref.store, (ref.offset + input->lowest) *
                                        (int64_t)trp_dtype_size(input->layout.dtype)};
}

static wire add_leaf(expression *calls, trp_job *job, const trp_form_input *input, trp_ref ref)
{
    trp_binding binding = bind_input(input, ref);
    size_t leaf = 0;
    while (leaf < calls->leaf_count &&
           (memcmp(&job->operands[leaf], &binding, sizeof binding) != 0 ||
            !trp_same_layout(calls->leaves[leaf], &input->layout)))
        leaf++;
    job->operands[leaf] = binding;
    calls->leaves[leaf] = &input->layout;
    calls->leaf_count += leaf == calls->leaf_count;
    return (wire){(int64_t)leaf};
}

/* Returns the call's position. */
static int64_t add_call(expression *calls, trp_job *job, const trp_form *form,
                        const trp_ref *inputs, trp_store *result)
{
    for (size_t i = 0; result && i < calls->count; i++)
        if (calls->stores[i] == result)
            return (int64_t)i;
    wire wires[form->input_count + 1];
    for (size_t i = 0; i < form->input_count; i++) {
        trp_store *store = inputs[i].store;
        if (!store)
            wires[i] = (wire){0};
        else if (store->form)
            wires[i] = (wire){-1 - add_call(calls, job, store->form, store->inputs, store),
                              inputs[i].offset};
        else
            wires[i] = add_leaf(calls, job, &form->inputs[i], inputs[i]);
    }
    memcpy(calls->wires + calls->wire_count, wires, form->input_count * sizeof *wires);
    calls->wire_count += form->input_count;
    calls->forms[calls->count] = form;
    calls->stores[calls->count] = result;
    if (result)
        result->was_inlined = true;
    return (int64_t)calls->count++;
}

typedef struct fusing {
    const trp_form *form;
    expression *calls;
    trp_job *job;
} fusing;

static void find_fused(void *context)
{
    const fusing *work = context;
    const expression *calls = work->calls;
    trp_call_cache *cache = work->form->cache;
    /* The forms say how many wires there are, so the key cannot be read in two ways. */
    char key[sizeof calls->forms + sizeof calls->wires];
    size_t wires_at = calls->count * sizeof(void *);
    size_t size = wires_at + calls->wire_count * sizeof *calls->wires;
    memcpy(key, calls->forms, wires_at);
    memcpy(key + wires_at, calls->wires, size - wires_at);
    trp_program *program = trp_map_get(&cache->fused, key, size);
    if (!program) {
        cache->size++;
        program = compile(work->form, work->calls);
        *trp_map_slot(&cache->region, &cache->fused, key, size) = program;
    }
    work->job->program = program;
}

trp_status trp_plan_job(const trp_form *form, const trp_ref *inputs, trp_job *job, trp_error *error)
{
    job->cache = form->cache;
    job->program = form->program;
    job->count = 0;
    bool fuses = false;
    for (size_t i = 0; i < form->input_count; i++) {
        if (inputs[i].store) {
            fuses |= inputs[i].store->form != NULL;
            job->operands[job->count++] = bind_input(&form->inputs[i], inputs[i]);
        }
    }
    job->read_count = job->count;
    if (!fuses)
        return TRP_OK;

    expression calls;
    calls.count = calls.wire_count = calls.leaf_count = 0;
    calls.describes = NULL;
    add_call(&calls, job, form, inputs, NULL);
    job->read_count = job->count = calls.leaf_count;
    return trp_region_try(&form->cache->region, find_fused, &(fusing){form, &calls, job}, error);
}
