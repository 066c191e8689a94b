/* Where tensors enter a graph, and where they leave it or a loop's body. */
#include "graph/graph.h"

#include <string.h>

/* The values of integer inputs up to this size may decide shapes and branches before a run. */
#define MAX_DECIDING_ELEMENTS 16

static trp_sym input_dim(trp_graph *graph, const trp_port *input, size_t index, int axis,
                         trp_map *named)
{
    bool declared = input->rank >= 0;
    if (declared && input->dims[axis] >= 0)
        return TRP_SYM(input->dims[axis]);
    const char *name = declared ? input->dim_names[axis] : NULL;
    trp_binder *first = name ? trp_map_get(named, name, strlen(name)) : NULL;
    const char *shown =
        name && !first ? name : trp_region_printf(graph->region, "%s.%d", input->name, axis);
    trp_binder *own = trp_early_variable(graph, (trp_binder){.input = index, .index = axis}, shown);
    if (first)
        trp_decide(graph, trp_sym_equal(own->variable, first->variable), true);
    else if (name)
        *trp_map_slot(graph->region, named, name, strlen(name)) = own;
    return own->variable;
}

static void follow_values(trp_value x, const char *name)
{
    trp_graph *graph = x->graph;
    int64_t count;
    if (x->rank > 1 || (x->dtype != TRP_I64 && x->dtype != TRP_I32 && x->dtype != TRP_BOOL) ||
        !trp_sym_constant(x->storage->count, &count) || count > MAX_DECIDING_ELEMENTS)
        return;
    trp_elements elements = {.count = (size_t)count, .exact = TRP_SYM(1), .from_data = true};
    for (int i = 0; i < count; i++) {
        trp_binder source = {.input = x->storage->input, .index = i, .reads = TRP_BIND_INTEGER};
        const char *shown = x->rank ? trp_region_printf(graph->region, "%s[%d]", name, i) : name;
        trp_sym value = trp_early_variable(graph, source, shown)->variable;
        elements.items[i] =
            x->dtype == TRP_BOOL ? trp_sym_not(trp_sym_equal(value, TRP_SYM(0))) : value;
    }
    trp_note_elements(x, &elements);
}

static trp_value declare_input(trp_graph *graph, const trp_port *input, size_t index,
                               trp_map *named)
{
    const trp_tensor *example = graph->example ? trp_input_tensor(graph->example, index) : NULL;
    if (!example && (input->rank < 0 || !input->dtype))
        trp_wait_for_example(graph, trp_region_printf(graph->region, "input '%s' declares no %s",
                                                      input->name, input->dtype ? "rank" : "type"));
    int rank = example ? (int)trp_tensor_rank(example) : input->rank;
    trp_sym dims[TRP_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = input_dim(graph, input, index, axis, named);
    trp_dtype dtype = example ? trp_tensor_dtype(example) : input->dtype;
    trp_value x;
    if (trp_is_held_by(graph->pairing, example)) {
        x = trp_declare_past(graph, trp_pair_of_input(graph->pairing, index), dtype, rank, dims);
    } else {
        x = trp_new_tensor(graph, TRP_STORAGE_INPUT, dtype, rank, dims, NULL);
        x->storage->input = index;
    }
    if (dtype == TRP_STRING)
        trp_graph_strings(graph);
    follow_values(x, input->name);
    return x;
}

/* Each item is an input of its own, so a plan is for one length. */
static trp_value declare_sequence(trp_graph *graph, const trp_port *input, size_t index)
{
    if (!graph->example)
        trp_wait_for_example(graph,
                             trp_region_printf(graph->region, "input '%s' is a %s", input->name,
                                               input->key_dtype ? "map" : "sequence"));
    const size_t count = trp_tensor_count(graph->example[index]);
    trp_value *items = TRP_NEW_ARRAY(graph->region, trp_value, count);
    for (size_t i = 0; i < count; i++) {
        const trp_port item = {trp_region_printf(graph->region, "%s[%zu]", input->name, i),
                               .rank = -1};
        items[i] = declare_input(graph, &item, index + ((i + 1) << TRP_INPUT_BITS), &(trp_map){0});
    }
    return trp_sequence(graph, count ? items[count - 1]->dtype : input->dtype, items, count);
}

trp_value *trp_declare_inputs(trp_graph *graph, const trp_op_graph *source, const bool *defaulted)
{
    trp_value *inputs = TRP_NEW_ARRAY(graph->region, trp_value, source->inputs.count);
    trp_map named = {0};
    for (size_t i = 0; i < source->inputs.count; i++) {
        if (!defaulted[i] && source->inputs.items[i].kind != TRP_PORT_TENSOR)
            inputs[i] = declare_sequence(graph, &source->inputs.items[i], i);
        else if (!defaulted[i])
            inputs[i] = declare_input(graph, &source->inputs.items[i], i, &named);
        else if (source->inputs.items[i].is_optional && !graph->example)
            graph->guessed = true; /* The model may be valid only when it is fed. */
    }
    return inputs;
}

/* Whether the storage is written afresh each time that the destination takes a value. */
static bool is_made_for(const trp_storage *storage, const trp_destination *destination)
{
    return !destination->carried || storage->block->depth > destination->carried->block->depth;
}

void trp_hand_over(trp_value x, const trp_destination *destination)
{
    trp_graph *graph = x->graph;
    if (x->kind == TRP_VALUE_SEQUENCE || x->kind == TRP_VALUE_NOTHING)
        trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                  "a branch or a loop cannot pass on this sequence or empty optional");
    trp_storage *storage = x->storage;
    bool is_own = is_made_for(storage, destination);

    /* Each branch delivers its own result, so an If copies nothing. An If of an outer block runs
     * whether or not this one does. */
    if (storage->choice && storage->block == graph->block &&
        (x->kind == TRP_VALUE_ANY_RANK || (trp_is_whole(x) && trp_same_dims(x, storage->joined)))) {
        trp_block *outer = graph->block;
        for (int side = 0; side < 2; side++) {
            graph->block = storage->choice->blocks.items[side];
            if (storage->alternatives[side])
                trp_hand_over(storage->alternatives[side], destination);
        }
        graph->block = outer;
        return;
    }
    if (x->kind == TRP_VALUE_ANY_RANK)
        trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                  "a branch cannot return an outer value whose rank depends on data");
    if (storage == destination->carried && trp_is_whole(x))
        return;

    trp_dtype stored =
        destination->carried ? destination->carried->dtype : trp_stored_dtype(x->dtype);
    if (destination->pair && destination->pair->stored)
        stored = destination->pair->stored;
    if (storage->rounded && storage->rounded->dtype == stored) {
        trp_hand_over(trp_stored_as(x, stored), destination);
        return;
    }
    if (storage->kind != TRP_STORAGE_COMPUTED || storage->dtype != stored || !is_own ||
        !trp_is_whole(x) || (storage->destination && storage->destination != destination)) {
        trp_value copy =
            trp_new_tensor(graph, TRP_STORAGE_COMPUTED, stored, x->rank, x->dims, NULL);
        trp_append(graph, trp_copy_node(x, copy));
        x = copy;
    }
    x->storage->destination = destination;
    trp_node *node = trp_new_node(graph, TRP_NODE_DELIVER);
    trp_add_use(node, x, 0);
    trp_append(graph, node);
}

void trp_write_to_caller(trp_value x, trp_value view)
{
    trp_graph *graph = x->graph;
    x = trp_expand(trp_rounded(x), view->rank, view->dims);
    trp_storage *storage = x->storage;
    if (storage->kind == TRP_STORAGE_COMPUTED && !storage->grows && trp_is_whole(x) &&
        trp_is_whole(view)) {
        storage->kind = TRP_STORAGE_INPUT;
        storage->input = view->storage->input;
    } else {
        storage = view->storage;
        trp_append(graph, trp_copy_node(x, view));
    }
    storage->destination = TRP_NEW(graph->region, trp_destination);
}
