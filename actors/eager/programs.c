/* Planning a call, alone or together with the deferred calls that feed it. */
#include "actors/eager/expression.h"
#include "compile/compile.h"

#include <string.h>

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
           size <= TRP_TINY_BYTES;
}

void trp_plan_form(trp_form *form)
{
    trp_expression calls;
    calls.count = 1;
    calls.forms[0] = form;
    calls.leaf_count = 0;
    bool all_tiny = true;
    for (size_t i = 0; i < form->input_count; i++) {
        const trp_layout *layout = &form->inputs[i].layout;
        if (!trp_is_operand(&form->inputs[i]))
            continue;
        calls.wires[i] = (trp_wire){(int64_t)calls.leaf_count};
        calls.leaves[calls.leaf_count++] = layout;
        all_tiny &= is_tiny(layout);
    }
    for (size_t i = 0; i < form->output_count; i++)
        form->outputs[i].view_of = -1;
    form->program = trp_make_program(&calls, form);

    form->only_views = !form->is_late;
    for (size_t i = 0; i < form->output_count && !form->is_late; i++) {
        trp_form_output *output = &form->outputs[i];
        const trp_layout *layout = &output->layout;
        output->lowest = trp_reach_of(layout->rank, layout->dims, layout->strides).lowest;
        form->only_views &= output->view_of >= 0;
        all_tiny &= is_tiny(layout);
    }
    trp_plan *plan = form->program->recipe->plan;
    if (form->only_views) {
        trp_plan_destroy(plan);
        form->program->recipe->plan = NULL;
        return;
    }
    form->is_tiny =
        all_tiny && !form->is_late && form->device == form->cpu && plan->actors.count == 1;
    form->is_elementwise = form->source && !form->is_late && form->output_count == 1 &&
                           form->input_count <= TRP_MAX_DEFERRED_INPUTS &&
                           trp_is_elementwise_op(form) &&
                           (form->device != form->cpu || is_one_area(plan));
}

static trp_wire add_leaf(trp_expression *calls, trp_job *job, const trp_form_input *input,
                         trp_ref ref)
{
    trp_binding binding = trp_bind_input(input, ref);
    size_t leaf = 0;
    while (leaf < calls->leaf_count &&
           (memcmp(&job->operands[leaf], &binding, sizeof binding) != 0 ||
            !trp_same_layout(calls->leaves[leaf], &input->layout)))
        leaf++;
    job->operands[leaf] = binding;
    calls->leaves[leaf] = &input->layout;
    calls->leaf_count += leaf == calls->leaf_count;
    return (trp_wire){(int64_t)leaf};
}

/* Returns the call's position. */
static int64_t add_call(trp_expression *calls, trp_job *job, const trp_form *form,
                        const trp_ref *inputs, trp_store *result)
{
    for (size_t i = 0; result && i < calls->count; i++)
        if (calls->stores[i] == result)
            return (int64_t)i;
    trp_wire wires[form->input_count + 1];
    for (size_t i = 0; i < form->input_count; i++) {
        trp_store *store = inputs[i].store;
        if (!store)
            wires[i] = (trp_wire){0};
        else if (store->form)
            wires[i] = (trp_wire){-1 - add_call(calls, job, store->form, store->inputs, store),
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
    trp_expression *calls;
    trp_job *job;
} fusing;

static void find_fused(void *context)
{
    const fusing *work = context;
    const trp_expression *calls = work->calls;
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
        program = trp_make_program(calls, NULL);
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
            job->operands[job->count++] = trp_bind_input(&form->inputs[i], inputs[i]);
        }
    }
    job->read_count = job->count;
    if (!fuses)
        return TRP_OK;

    trp_expression calls;
    calls.count = calls.wire_count = calls.leaf_count = 0;
    add_call(&calls, job, form, inputs, NULL);
    job->read_count = job->count = calls.leaf_count;
    return trp_region_try(&form->cache->region, find_fused, &(fusing){form, &calls, job}, error);
}
