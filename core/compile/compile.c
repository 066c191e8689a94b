/* From a source to a plan: the order of the passes, and who owns what meanwhile. */
#include "compile/compile.h"

#include "compile/passes.h"
#include "ops/lower.h"

#include <string.h>

#define PLAN_SLAB ((size_t)64 << 10)

typedef struct compilation {
    const trp_compile_request *request;
    trp_graph graph;
    trp_plan *plan;
    trp_value *inputs, *outputs;
    trp_sym positions; /* Of the output that keeps only its last. */
} compilation;

static void refuse_unknown_operators(trp_graph *graph, const trp_source *source)
{
    /* Another device may claim operators that the table lacks. */
    if (graph->device != graph->cpu)
        return;
    trp_unsupported_list unknown = trp_find_unsupported(graph->region, source);
    if (unknown.count == 0)
        return;
    const char *names = "";
    for (size_t i = 0; i < unknown.count && i < 16; i++) {
        const trp_op_node *node = unknown.items[i].first;
        names = trp_region_printf(graph->region, "%s%s%s%s%s (node '%s')", names, i ? ", " : "",
                                  node->op.domain, *node->op.domain ? "." : "", node->op.type,
                                  node->name);
    }
    trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "unsupported operator%s %s",
              unknown.count > 1 ? "s" : "", names);
}

/* Of the output named "logits", or else of the first. */
static void keep_last_position(compilation *job, trp_value *outputs)
{
    trp_graph *graph = &job->graph;
    const trp_op_graph *source = &job->request->source->graph;
    size_t chosen = 0;
    for (size_t i = 0; i < source->outputs.count; i++)
        chosen = strcmp(source->outputs.items[i].name, "logits") == 0 ? i : chosen;
    trp_value all = source->outputs.count > 0 ? outputs[chosen] : NULL;
    if (!all || all->kind != TRP_VALUE_TENSOR || all->rank < 2 || all->rank > 3 ||
        trp_pair_of_output(graph->pairing, chosen))
        trp_raise(graph->region, TRP_ERR_ARGUMENT,
                  "last_position needs the output 'logits', or else the first, to be [batch, "
                  "positions, features] or [positions, features], and not to be carried state");
    job->positions = all->dims[all->rank - 2];
    TRP_REQUIRE(graph, trp_sym_less(TRP_SYM(0), job->positions),
                "an output of shape {} has no last position", TRP_SHAPE_OF(all));
    outputs[chosen] = trp_slice(all, all->rank - 2, trp_sym_sub(job->positions, TRP_SYM(1)),
                                TRP_SYM(1), TRP_SYM(1));
}

static trp_plan_input describe_input(trp_region *kept, trp_value x)
{
    if (!x)
        return (trp_plan_input){.defaulted = true};
    if (x->kind != TRP_VALUE_SEQUENCE)
        return (trp_plan_input){false, x->dtype, x->rank};
    trp_plan_input *items = TRP_NEW_ARRAY(kept, trp_plan_input, x->item_count);
    for (size_t i = 0; i < x->item_count; i++)
        items[i] = describe_input(kept, x->items[i]);
    return (trp_plan_input){false, TRP_SEQUENCE, 1, items, x->item_count};
}

static void deliver(trp_value y, size_t output)
{
    const trp_destination destination = {NULL, output, y->dtype};
    if (y->dtype == TRP_STRING)
        trp_graph_strings(y->graph);
    trp_hand_over(y, TRP_COPY(y->graph->region, &destination, 1));
}

static void deliver_sequence(trp_plan *plan, trp_value y, size_t output)
{
    const bool has_stack = y->stack != NULL;
    const trp_plan_sequence sequence = {output, plan->part_count, y->item_count + has_stack,
                                        has_stack};
    TRP_PUSH(&plan->weights.region, plan->sequences, sequence);
    for (size_t i = 0; i < sequence.part_count; i++)
        deliver(i < y->item_count ? y->items[i] : y->stack,
                plan->output_count + plan->part_count++);
}

static void check_for_state(trp_value x, const char *name)
{
    if (x->kind == TRP_VALUE_SEQUENCE || x->kind == TRP_VALUE_NOTHING || x->dtype == TRP_STRING)
        trp_raise(x->graph->region, TRP_ERR_UNSUPPORTED,
                  "a state cannot keep '%s', which is no tensor of numbers", name);
}

static void lower(compilation *job)
{
    trp_graph *graph = &job->graph;
    trp_region *kept = &job->plan->weights.region;
    const trp_op_graph *source = &job->request->source->graph;

    refuse_unknown_operators(graph, job->request->source);
    TRP_EACH (literal, job->request->source->literals)
        graph->literal_bytes += (double)(*literal)->size;
    trp_value *inputs = trp_declare_inputs(graph, source, job->request->defaulted);
    trp_plan_input *signature = TRP_NEW_ARRAY(kept, trp_plan_input, source->inputs.count);
    for (size_t i = 0; i < source->inputs.count; i++)
        signature[i] = describe_input(kept, inputs[i]);
    for (size_t i = 0; graph->pairing && i < source->inputs.count; i++) {
        signature[i].is_from_state = trp_is_held_by(graph->pairing, graph->example[i]);
        if (inputs[i] && trp_pair_of_input(graph->pairing, i))
            check_for_state(inputs[i], source->inputs.items[i].name);
    }
    job->plan->inputs = signature;

    trp_value *outputs = TRP_NEW_ARRAY(graph->region, trp_value, source->outputs.count);
    trp_lower(graph, job->request->source, inputs, outputs);
    graph->origin = NULL;
    if (job->request->last_position)
        keep_last_position(job, outputs);
    job->plan->output_shapes = TRP_NEW_ARRAY(kept, const char *, source->outputs.count);
    job->plan->output_count = source->outputs.count;
    for (size_t i = 0; i < source->outputs.count; i++) {
        trp_value y = outputs[i];
        if (trp_pair_of_output(graph->pairing, i))
            check_for_state(y, source->outputs.items[i].name);
        else if (y->kind == TRP_VALUE_SEQUENCE)
            deliver_sequence(job->plan, y, i);
        else if (y->kind != TRP_VALUE_NOTHING)
            deliver(y, i);
        for (int axis = 0; y->kind == TRP_VALUE_TENSOR && axis < y->rank; axis++)
            job->plan->has_late_outputs |= trp_sym_is_late(trp_sym_simplify(y->dims[axis]));
        job->plan->output_shapes[i] = y->kind == TRP_VALUE_TENSOR
                                          ? trp_sym_list_text(kept, y->dims, (size_t)y->rank)
                                          : "[...]";
    }
    job->inputs = inputs;
    job->outputs = outputs;
}

static void deliver_state(const compilation *job)
{
    const trp_pairing *pairing = job->request->pairing;
    for (const trp_pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++) {
        trp_value next =
            pair->output == TRP_NO_OUTPUT ? job->inputs[pair->input] : job->outputs[pair->output];
        if (next)
            trp_hand_to_state(next, pair);
    }
}

static void refine_pairs(const compilation *job)
{
    trp_pairing *pairing = job->request->refines;
    pairing->multiplied_weights = trp_count_multiplied_weights(job->graph.root);
    for (trp_pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++)
        trp_refine_pair(pair, &job->request->source->graph.inputs.items[pair->input],
                        job->inputs[pair->input],
                        pair->output == TRP_NO_OUTPUT ? NULL : job->outputs[pair->output]);
}

static void finish_preparing(trp_graph *graph)
{
    for (const trp_device *device = graph->device; device; device = device->next) {
        trp_error error = {.message = "the device gave no reason"};
        const trp_extra_funcs *extra = &device->table.extra;
        trp_raise_on_error(graph->region,
                           extra->finish_preparing ? extra->finish_preparing(device->state, &error)
                                                   : TRP_OK,
                           &error);
    }
}

static void run_and_prune(trp_graph *graph, trp_block_pass *pass)
{
    trp_each_block(graph, graph->root, pass);
    trp_prune(graph);
}

static void merge_launches(trp_graph *graph)
{
    run_and_prune(graph, trp_fuse);
    const size_t unsplit = graph->nodes_built;
    trp_each_block(graph, graph->root, trp_split_along_concats);
    if (graph->nodes_built > unsplit) {
        trp_prune(graph);
        run_and_prune(graph, trp_fuse);
        run_and_prune(graph, trp_join_pieces);
    }
    run_and_prune(graph, trp_share_heads);
    trp_each_block(graph, graph->root, trp_group_matmuls);
}

static void run_passes(void *context)
{
    compilation *job = context;
    trp_graph *graph = &job->graph;
    trp_graph_begin(graph);
    if (job->request->build)
        job->request->build(job->request->context, graph);
    else
        lower(job);
    if (graph->pairing)
        deliver_state(job);
    trp_graph_end(graph);

    trp_prune(graph);
    if (job->request->refines) {
        refine_pairs(job);
        return;
    }
    if (job->request->last_position)
        trp_cut_to_last_position(graph, job->positions);
    if (!graph->no_fuse)
        merge_launches(graph);
    trp_choose_devices(graph);
    trp_prune(graph);
    if (graph->pairing) {
        trp_update_state_in_place(graph);
        trp_prune(graph);
    }
    trp_each_block(graph, graph->root, trp_find_parallel_paths);
    trp_schedule_plan(graph, job->plan);
    finish_preparing(graph);
    trp_weights_finish(graph->model_weights);
    trp_weights_finish(graph->plan_weights);
    job->plan->skipped_code = graph->skipped_code;
}

/* Whether other inputs than the ones guessed at might compile. */
static bool may_be_the_guess(const trp_graph *graph, trp_status status)
{
    if (graph->needs_example)
        return true;
    if (!graph->guessed || status == TRP_ERR_NOMEM || status == TRP_ERR_DEVICE)
        return false;
    return status == TRP_ERR_SHAPE || graph->skipped_code;
}

trp_status trp_compile(const trp_compile_request *request, trp_plan **out,
                       trp_compile_outcome *out_outcome, trp_error *error)
{
    *out = NULL;
    out_outcome->needs_example = false;
    out_outcome->reads.count = 0;
    trp_region scratch = {.heap = request->weights->region.heap};
    trp_plan *plan = trp_calloc(scratch.heap, 1, sizeof *plan);
    if (!plan)
        return trp_fail_nomem(error);
    plan->weights = (trp_weights){
        .region = {.heap = scratch.heap, .parent = &scratch},
        .pool = request->weights->pool,
        .slab_size = PLAN_SLAB,
    };
    trp_weights_begin(request->weights, &plan->weights);

    compilation job = {
        .request = request,
        .plan = plan,
        .graph = {&scratch, request->cpu, request->device, request->weights, &plan->weights,
                  request->example, request->weight_type, request->build != NULL, request->no_fuse,
                  request->strict_device, request->precision, &plan->strings},
    };
    job.graph.pairing = plan->pairing = request->pairing;
    trp_status status = trp_region_try(&scratch, run_passes, &job, error);

    trp_weights_settle(request->weights);
    trp_weights_settle(&plan->weights);
    request->weights->region.parent = plan->weights.region.parent = NULL;
    trp_input_reads *reads = &out_outcome->reads;
    reads->count = job.graph.early_variables.count;
    for (size_t i = 0; i < TRP_MIN(reads->count, TRP_COUNTOF(reads->items)); i++)
        reads->items[i] = *job.graph.early_variables.items[i];
    trp_region_release(&scratch);
    if (status == TRP_OK) {
        *out = plan;
        return TRP_OK;
    }
    trp_plan_destroy(plan);
    out_outcome->needs_example = may_be_the_guess(&job.graph, status);
    return trp_blame(error, status, job.graph.origin);
}

void trp_plan_destroy(trp_plan *plan)
{
    if (!plan)
        return;
    TRP_EACH (kernel, plan->kernels)
        if ((*kernel)->launch_count > 0)
            (*kernel)->device->table.release((*kernel)->device->state, (*kernel)->state);
    const trp_allocator *heap = plan->weights.region.heap;
    trp_weights_release(&plan->weights);
    trp_free(heap, plan);
}
