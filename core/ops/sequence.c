/* Sequences and optionals, which are taken apart while lowering. */
#include "ops/formulas.h"
#include "ops/scope.h"

#define MAX_SEQUENCE_LENGTH 65536

static trp_value sequence_input(const trp_node_args *args, size_t index)
{
    trp_value list = trp_in(args, index);
    if (list->kind != TRP_VALUE_SEQUENCE)
        trp_raise(args->region, TRP_ERR_TYPE, "input %zu must be a sequence", index);
    return list;
}

static trp_value items_input(const trp_node_args *args, size_t index)
{
    return trp_itemized(sequence_input(args, index));
}

static trp_value make_sequence(const trp_node_args *args, trp_dtype dtype, const trp_value *items,
                               size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (items[i]->kind != TRP_VALUE_TENSOR || items[i]->dtype != items[0]->dtype)
            trp_raise(args->region, TRP_ERR_TYPE, "a sequence holds tensors of one type");
    return trp_sequence(args->graph, count ? items[0]->dtype : dtype, items, count);
}

/* A position from 0 up to, but not including, `end`: the last if the input is left out. */
static size_t position_input(const trp_node_args *args, size_t index, trp_value list, size_t end)
{
    int64_t length = (int64_t)list->item_count;
    int64_t given =
        trp_in(args, index) ? trp_pin(args->graph, trp_sym_input(args, index)) : (int64_t)end - 1;
    if (given < -length || given >= (int64_t)end)
        trp_raise(args->region, TRP_ERR_RANGE,
                  "position %" PRId64 " is outside a sequence of length %" PRId64, given, length);
    return (size_t)(given < 0 ? given + length : given);
}

static void empty(const trp_node_args *args)
{
    args->out[0] = make_sequence(args, trp_attr_dtype(args, "dtype", TRP_F32), args->inputs, 0);
}

static void construct(const trp_node_args *args)
{
    args->out[0] = make_sequence(args, trp_in(args, 0)->dtype,
                                 trp_ins(args, 0, args->op.input_count), args->op.input_count);
}

static void length(const trp_node_args *args)
{
    trp_value list = sequence_input(args, 0);
    trp_sym slices = list->stack ? list->stack->dims[0] : TRP_SYM(0);
    args->out[0] = trp_from_sym(args->graph, sym_plus(slices, (int64_t)list->item_count));
}

/* The whole sequence, which is not just an empty list of items, along a new first axis. */
static trp_value stacked(const trp_node_args *args, trp_value list)
{
    size_t count = 0;
    trp_value *parts = TRP_NEW_ARRAY(args->region, trp_value, list->item_count + 1);
    for (; count < list->item_count; count++)
        parts[count] = trp_insert_axis(list->items[count], 0);
    if (list->stack)
        parts[count++] = list->stack;
    return trp_concat(parts, count, 0);
}

bool trp_has_one_shape(trp_value list)
{
    if (!list->stack && list->item_count == 0)
        return false;
    trp_value model = list->stack ? list->stack : trp_insert_axis(list->items[0], 0);
    for (size_t i = 0; i < list->item_count; i++) {
        if (list->items[i]->rank + 1 != model->rank)
            return false;
        for (int axis = 1; axis < model->rank; axis++)
            if (!trp_sym_same(list->items[i]->dims[axis - 1], model->dims[axis]))
                return false;
    }
    return true;
}

/* The items from `first` up to `end`, among which is the one at `position`. */
typedef struct item_search {
    trp_value list;
    trp_sym position;
    size_t first, end;
} item_search;

static trp_value search_items(item_search search);

/* A binary search made of branches, so that a run copies only the item that it picks. */
static void search_half(void *context, bool is_lower, trp_value *result)
{
    item_search half = *(const item_search *)context;
    *(is_lower ? &half.end : &half.first) = (half.first + half.end) / 2;
    *result = search_items(half);
}

static trp_value search_items(item_search search)
{
    trp_value found = search.list->items[search.first];
    if (search.end - search.first > 1) {
        const trp_sym middle = TRP_SYM((int64_t)(search.first + search.end) / 2);
        trp_if(trp_from_sym(found->graph, trp_sym_less(search.position, middle)), search_half,
               &search, 1, &found);
    }
    return found;
}

static void at(const trp_node_args *args)
{
    trp_value list = sequence_input(args, 0);
    trp_expect_type(args, 1, TRP_INDICES);
    if ((list->stack || trp_sym_is_late(trp_sym_input(args, 1))) && trp_has_one_shape(list)) {
        args->out[0] = trp_take(stacked(args, list), 0, trp_scalar_input(args, 1));
        return;
    }
    list = trp_itemized(list);
    const trp_sym given = trp_sym_input(args, 1), count = TRP_SYM((int64_t)list->item_count);
    if (!trp_sym_is_late(given)) {
        args->out[0] = list->items[position_input(args, 1, list, list->item_count)];
        return;
    }
    const trp_sym position =
        trp_sym_select(trp_sym_less(given, TRP_SYM(0)), trp_sym_add(given, count), given);
    if (list->item_count == 0)
        TRP_MISFIT(args, "the sequence is empty");
    TRP_REQUIRE(
        args->graph,
        trp_sym_and(trp_sym_less_equal(TRP_SYM(0), position), trp_sym_less(position, count)),
        "position {} is outside a sequence of length {}", TRP_NUMBER(given), TRP_NUMBER(count));
    args->out[0] = search_items((item_search){list, position, 0, list->item_count});
}

static void insert(const trp_node_args *args)
{
    trp_value list = sequence_input(args, 0), item = trp_tensor_input(args, 1);
    if (list->stack && !trp_in(args, 2) &&
        trp_has_one_shape(
            trp_with_stack(make_sequence(args, item->dtype, &item, 1), list->stack))) {
        args->out[0] = trp_with_stack(list, trp_join(list->stack, trp_insert_axis(item, 0), 0));
        return;
    }
    list = trp_itemized(list);
    size_t count = list->item_count + 1, position = position_input(args, 2, list, count);
    trp_value *items = TRP_NEW_ARRAY(args->region, trp_value, count);
    for (size_t i = 0; i < count; i++)
        items[i] = i == position ? trp_in(args, 1) : list->items[i - (i > position)];
    args->out[0] = make_sequence(args, list->dtype, items, count);
}

static void erase(const trp_node_args *args)
{
    trp_value list = items_input(args, 0);
    size_t position = position_input(args, 1, list, list->item_count), count = list->item_count - 1;
    trp_value *items = TRP_NEW_ARRAY(args->region, trp_value, count);
    for (size_t i = 0; i < count; i++)
        items[i] = list->items[i + (i >= position)];
    args->out[0] = make_sequence(args, list->dtype, items, count);
}

static void concat_from_sequence(const trp_node_args *args)
{
    trp_value list = sequence_input(args, 0), stack = list->stack;
    if (list->item_count == 0 && !stack)
        TRP_MISFIT(args, "the sequence is empty");
    bool new_axis = trp_attr_flag(args, "new_axis", false);
    trp_value parts[2];
    size_t count = 0;
    if (list->item_count > 0)
        parts[count++] = trp_checked_concat(args, list->items, list->item_count, new_axis);
    if (!stack) {
        args->out[0] = parts[0];
        return;
    }
    int axis = trp_axis(args, trp_required_int(args, "axis"), stack->rank - !new_axis);
    stack = trp_move_axis(stack, 0, axis);
    parts[count++] = new_axis ? stack : trp_merge_axes(stack, axis, axis + 2);
    if (parts[0]->rank != parts[count - 1]->rank)
        TRP_MISFIT(args, "cannot join tensors of rank %d and %d", parts[0]->rank, parts[1]->rank);
    args->out[0] = trp_concat(parts, count, axis);
}

static void split_to_sequence(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0);
    int axis = trp_attr_axis(args, 0, x->rank);
    bool keeps_axis = trp_attr_flag(args, "keepdims", true); /* Unless there are sizes. */
    trp_value given = trp_in(args, 1), pieces = NULL;
    if (!given) {
        pieces = keeps_axis ? trp_insert_axis(x, axis + 1) : x;
    } else if (trp_expect_type(args, 1, TRP_INTEGERS)->rank == 1 && trp_repeats(given) &&
               trp_is_constant(pick(given, 0, 0))) {
        /* Copies of one size, as ConstantOfShape makes them, need not be counted now. */
        const trp_sym each = trp_only_sym(pick(given, 0, 0));
        trp_checked_dims(args, (trp_syms){&each, 1});
        pieces = trp_split_axis(x, axis, given->dims[0], each);
    }
    if (pieces) {
        args->out[0] = trp_with_stack(make_sequence(args, x->dtype, args->inputs, 0),
                                      trp_move_axis(pieces, axis, 0));
        return;
    }
    trp_syms sizes = trp_argument_syms(args, "split", 1);
    if (given->rank == 0) {
        trp_sym each = sizes.items[0];
        TRP_REQUIRE(args->graph, trp_sym_less(TRP_SYM(0), each), "pieces cannot have size {}",
                    TRP_NUMBER(each));
        int64_t count = trp_pin(args->graph, trp_sym_ceil_div(x->dims[axis], each));
        if (count > MAX_SEQUENCE_LENGTH)
            TRP_REFUSE(args, "a sequence has over %d tensors", MAX_SEQUENCE_LENGTH);
        sizes = trp_even_sizes(args->region, x->dims[axis], each, (size_t)count);
    }
    trp_value *items = TRP_NEW_ARRAY(args->region, trp_value, sizes.count);
    trp_cut(args, x, axis, sizes, items);
    args->out[0] = make_sequence(args, x->dtype, items, sizes.count);
}

static void map(const trp_node_args *args)
{
    size_t count = items_input(args, 0)->item_count;
    size_t input_count = args->op.input_count, output_count = args->op.output_count;
    for (size_t i = 0; i < input_count; i++)
        if (trp_in(args, i) && trp_in(args, i)->kind == TRP_VALUE_SEQUENCE)
            args->inputs[i] = items_input(args, i);
    const trp_op_graph *body = trp_attr_graph(args, "body", input_count, output_count);
    trp_value *inputs = TRP_NEW_ARRAY(args->region, trp_value, input_count);
    trp_value *items = TRP_NEW_ARRAY(args->region, trp_value, output_count * count);
    for (size_t item = 0; item < count; item++) {
        for (size_t i = 0; i < input_count; i++) {
            bool listed = trp_in(args, i) && trp_in(args, i)->kind == TRP_VALUE_SEQUENCE;
            if (listed && trp_in(args, i)->item_count != count)
                TRP_MISFIT(args, "sequences have lengths %zu and %zu", count,
                           trp_in(args, i)->item_count);
            inputs[i] = listed ? trp_in(args, i)->items[item] : trp_tensor_input(args, i);
        }
        trp_lower_body(args, body, inputs, args->out);
        for (size_t i = 0; i < output_count; i++)
            items[i * count + item] = args->out[i];
    }
    for (size_t i = 0; i < output_count; i++)
        args->out[i] = make_sequence(args, body->outputs.items[i].dtype, &items[i * count], count);
}

static bool has_value(const trp_node_args *args)
{
    return trp_in(args, 0) && trp_in(args, 0)->kind != TRP_VALUE_NOTHING;
}

static void optional(const trp_node_args *args)
{
    args->out[0] = trp_in(args, 0) ? trp_in(args, 0) : trp_nothing(args->graph);
}

static void has_element(const trp_node_args *args)
{
    args->out[0] = trp_integer(args->graph, TRP_BOOL, has_value(args));
}

static void get_element(const trp_node_args *args)
{
    if (!has_value(args))
        TRP_MISFIT(args, "the optional is empty");
    args->out[0] = trp_in(args, 0);
}

static const trp_op_def rows[] = {
    {"ConcatFromSequence", 11, 1, 1, 1, TRP_ALL_TYPES | TRP_STRINGS, concat_from_sequence,
     TRP_ANY_KIND},
    {"Optional", 15, 0, 1, 1, TRP_EVERY_TYPE, optional, TRP_ANY_KIND, .ignored = "type"},
    {"OptionalGetElement", 15, 1, 1, 1, TRP_EVERY_TYPE, get_element, TRP_ANY_KIND},
    {"OptionalHasElement", 15, 0, 1, 1, TRP_EVERY_TYPE, has_element, TRP_ANY_KIND},
    {"SequenceAt", 11, 2, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, at, TRP_ANY_KIND,
     .limits = "A position computed from data needs tensors of one rank."},
    {"SequenceConstruct", 11, 1, TRP_MANY, 1, TRP_ALL_TYPES | TRP_STRINGS, construct},
    {"SequenceEmpty", 11, 0, 0, 1, TRP_ALL_TYPES | TRP_STRINGS, empty},
    {"SequenceErase", 11, 1, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, erase, TRP_ANY_KIND,
     .limits = "The position and the length cannot be computed from data."},
    {"SequenceInsert", 11, 2, 3, 1, TRP_ALL_TYPES | TRP_STRINGS, insert, TRP_ANY_KIND,
     .limits = "Where data decides the length, only at the end and of one shape."},
    {"SequenceLength", 11, 1, 1, 1, TRP_ALL_TYPES | TRP_STRINGS, length, TRP_ANY_KIND},
    {"SequenceMap", 17, 1, TRP_MANY, TRP_MANY, TRP_ALL_TYPES | TRP_STRINGS, map, TRP_ANY_KIND,
     .limits = "The length cannot be computed from data."},
    {"SplitToSequence", 11, 1, 2, 1, TRP_ALL_TYPES | TRP_STRINGS, split_to_sequence,
     .limits = "With `split`, data can decide the number of pieces only if a ConstantOfShape lists "
               "their sizes."},
};
TRP_FAMILY(trp_sequence_ops, "Sequences and optionals", rows);
