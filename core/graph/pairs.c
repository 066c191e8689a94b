/* A state's values, where they enter a graph, grow and leave it. */
#include "graph/graph.h"

#include "tensor/tensor.h"

const trp_pair *trp_pair_of_input(const trp_pairing *pairing, size_t input)
{
    for (size_t i = 0; pairing && i < pairing->count; i++)
        if (pairing->pairs[i].input == input)
            return &pairing->pairs[i];
    return NULL;
}

const trp_pair *trp_pair_of_output(const trp_pairing *pairing, size_t output)
{
    for (size_t i = 0; pairing && i < pairing->count; i++)
        if (pairing->pairs[i].output == output)
            return &pairing->pairs[i];
    return NULL;
}

bool trp_is_held_by(const trp_pairing *pairing, const trp_tensor *input)
{
    return pairing && input && input->owner == pairing;
}

static void order_in_memory(const trp_pair *pair, int rank, int *order)
{
    for (int i = 0; i < rank; i++)
        order[i] = pair->axis == TRP_NO_AXIS ? i : i == 0 ? pair->axis : i - (i <= pair->axis);
}

static trp_value new_in_form(trp_graph *graph, const trp_pair *pair, trp_storage_kind kind,
                             trp_dtype dtype, int rank, const trp_sym *dims)
{
    int order[TRP_MAX_RANK];
    order_in_memory(pair, rank, order);
    return trp_new_tensor(graph, kind, dtype, rank, dims, order);
}

trp_value trp_as_operators_see(trp_value x, const trp_pair *pair, trp_dtype dtype)
{
    if (pair->axis == TRP_NO_AXIS || !trp_dtype_is_half(x->dtype))
        return trp_with_dtype(x, dtype);
    trp_value wide = new_in_form(x->graph, pair, TRP_STORAGE_COMPUTED, TRP_F32, x->rank, x->dims);
    trp_emit((trp_node *[]){trp_copy_node(x, wide)}, 1, &wide, 1);
    wide->storage->rounded = x->storage;
    wide->storage->equals_rounded = true;
    return trp_with_dtype(wide, dtype);
}

static void note_parts(trp_value whole, const trp_pair *pair, const trp_value *parts, size_t count)
{
    trp_region *region = whole->graph->region;
    trp_past past = {pair, whole, TRP_COPY(region, parts, count), count};
    whole->storage->past = TRP_COPY(region, &past, 1);
}

trp_value trp_declare_past(trp_graph *graph, const trp_pair *pair, trp_dtype dtype, int rank,
                           const trp_sym *dims)
{
    trp_value held = new_in_form(graph, pair, TRP_STORAGE_INPUT,
                                 pair->stored ? pair->stored : dtype, rank, dims);
    held->storage->input = pair->input;
    held->storage->pair = pair;
    held->storage->on_device = pair->on_device;
    trp_value past = trp_as_operators_see(held, pair, dtype);
    note_parts(past, pair, &held, 1);
    return past;
}

const trp_past *trp_as_past(trp_value x)
{
    const trp_past *past = x->storage->past;
    bool same = past && trp_same_dims(x, past->whole) && trp_sym_is(x->offset, 0);
    for (int axis = 0; same && axis < x->rank; axis++)
        same = trp_sym_is(x->dims[axis], 1) ||
               trp_sym_same(x->strides[axis], past->whole->strides[axis]);
    return same ? past : NULL;
}

trp_value trp_copy_past(const trp_past *past, const trp_sym *dims, trp_node **out_copies)
{
    trp_value held = past->parts[0];
    trp_value copy = new_in_form(held->graph, past->pair, TRP_STORAGE_COMPUTED,
                                 held->storage->dtype, held->rank, dims);
    trp_sym start = TRP_SYM(0);
    for (size_t i = 0; i < past->part_count; i++) {
        trp_value part = past->parts[i], target = copy;
        if (past->part_count > 1) {
            trp_sym length = part->dims[past->pair->axis];
            target = trp_slice(copy, past->pair->axis, start, length, TRP_SYM(1));
            start = trp_sym_add(start, length);
        }
        out_copies[i] = trp_copy_node(part, target);
    }
    return copy;
}

trp_value trp_extend_past(const trp_value *parts, size_t count, int axis, const trp_sym *dims)
{
    const trp_past *past = trp_as_past(parts[0]);
    if (!past || past->part_count > 1 || past->pair->axis != axis)
        return NULL;
    trp_region *region = parts[0]->graph->region;
    trp_value *stored_parts = TRP_COPY(region, parts, count);
    stored_parts[0] = past->parts[0];
    trp_node **copies = TRP_NEW_ARRAY(region, trp_node *, count);
    trp_value present =
        trp_copy_past(&(trp_past){past->pair, NULL, stored_parts, count}, dims, copies);
    trp_emit(copies, count, &present, 1);
    present = trp_as_operators_see(present, past->pair, parts[0]->dtype);
    note_parts(present, past->pair, stored_parts, count);
    return present;
}

trp_sym trp_may_have_spare_room(trp_value past)
{
    const trp_past *held = trp_as_past(past);
    if (!held || held->pair->axis == TRP_NO_AXIS)
        return TRP_SYM(1);
    const trp_binder source = {.input = held->pair->input, .reads = TRP_BIND_HAS_GIVEN_LENGTH};
    const char *name =
        trp_region_printf(past->graph->region, "has_given_length(input %zu)", source.input);
    return trp_sym_equal(trp_early_variable(past->graph, source, name)->variable, TRP_SYM(1));
}

void trp_note_takes_spare_room(trp_value present)
{
    present->storage->takes_spare_room = true;
}

void trp_hand_to_state(trp_value x, const trp_pair *pair)
{
    trp_region *region = x->graph->region;
    const trp_past *past = x->kind == TRP_VALUE_TENSOR ? trp_as_past(x) : NULL;
    if (past && past->pair == pair && past->part_count == 1)
        return;
    if (pair->dtype && x->dtype != pair->dtype)
        trp_raise(region, TRP_ERR_TYPE, "output %zu is %s, but the state feeds it to a %s input",
                  pair->output, trp_dtype_name(x->dtype), trp_dtype_name(pair->dtype));
    if (pair->axis != TRP_NO_AXIS) {
        if (x->kind != TRP_VALUE_TENSOR || x->rank <= pair->axis)
            trp_raise(region, TRP_ERR_SHAPE,
                      "output %zu has no axis %d for the state to grow along", pair->output,
                      pair->axis);
        int order[TRP_MAX_RANK];
        order_in_memory(pair, x->rank, order);
        x = trp_transpose(x, order);
    }
    trp_destination destination = {NULL, pair->output, x->dtype, pair};
    trp_hand_over(x, TRP_COPY(region, &destination, 1));
}
