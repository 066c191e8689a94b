#include "ops/formulas.h"

#include <string.h>

static const trp_attribute *find(const trp_node_args *args, const char *name)
{
    const trp_attribute *found =
        trp_find_attribute(args->op.attributes, args->op.attribute_count, name);
    if (found)
        args->attribute_read[found - args->op.attributes] = true;
    return found;
}

bool trp_has_attr(const trp_node_args *args, const char *name)
{
    return find(args, name) != NULL;
}

const trp_attribute *trp_attr(const trp_node_args *args, const char *name, trp_attribute_kind kind)
{
    static const char *const kinds[] = {
        [TRP_ATTRIBUTE_INTS] = "integers", [TRP_ATTRIBUTE_FLOATS] = "numbers",
        [TRP_ATTRIBUTE_STRINGS] = "text",  [TRP_ATTRIBUTE_TENSOR] = "a tensor",
        [TRP_ATTRIBUTE_GRAPH] = "a graph", [TRP_ATTRIBUTE_TYPE] = "a type",
    };
    const trp_attribute *attribute = find(args, name);
    if (!attribute || attribute->kind == kind)
        return attribute;
    /* JSON cannot say what an empty list is a list of. */
    if (attribute->count == 0 && TRP_MAX(attribute->kind, kind) <= TRP_ATTRIBUTE_STRINGS)
        return attribute;
    TRP_REJECT(args, "attribute '%s' must hold %s", name, kinds[kind]);
}

const trp_attribute *trp_required_attr(const trp_node_args *args, const char *name,
                                       trp_attribute_kind kind)
{
    const trp_attribute *attribute = trp_attr(args, name, kind);
    if (!attribute)
        TRP_REJECT(args, "attribute '%s' is missing", name);
    return attribute;
}

void trp_expect_length(const trp_node_args *args, const char *name, size_t count, size_t wanted)
{
    if (count != wanted)
        TRP_REJECT(args, "attribute '%s' has %zu values, not %zu", name, count, wanted);
}

int64_t trp_required_int(const trp_node_args *args, const char *name)
{
    const trp_attribute *attribute = trp_required_attr(args, name, TRP_ATTRIBUTE_INTS);
    trp_expect_length(args, name, attribute->count, 1);
    return attribute->ints[0];
}

int64_t trp_attr_int(const trp_node_args *args, const char *name, int64_t absent)
{
    return trp_has_attr(args, name) ? trp_required_int(args, name) : absent;
}

bool trp_attr_flag(const trp_node_args *args, const char *name, bool absent)
{
    return trp_attr_int(args, name, absent) != 0;
}

static int64_t checked_count(const trp_node_args *args, const char *name, int64_t value,
                             int64_t least)
{
    if (value < least || value > TRP_MAX_COUNT)
        TRP_REJECT(args, "attribute '%s' must be from %" PRId64 " to %d, not %" PRId64, name, least,
                   TRP_MAX_COUNT, value);
    return value;
}

int64_t trp_attr_count(const trp_node_args *args, const char *name, int64_t absent)
{
    if (absent && !trp_has_attr(args, name))
        return absent;
    return checked_count(args, name, trp_required_int(args, name), 1);
}

double trp_attr_real(const trp_node_args *args, const char *name, double absent)
{
    trp_reals values = trp_attr_reals(args, name);
    if (!values.items)
        return absent;
    trp_expect_length(args, name, values.count, 1);
    return values.items[0];
}

trp_dtype trp_attr_dtype(const trp_node_args *args, const char *name, trp_dtype absent)
{
    const trp_attribute *attribute = find(args, name);
    if (attribute && attribute->kind == TRP_ATTRIBUTE_STRINGS && attribute->count == 1) {
        trp_dtype dtype = trp_dtype_from_name(attribute->strings[0]);
        if (!dtype)
            TRP_REFUSE(args, "element type '%s' is not supported", attribute->strings[0]);
        return dtype;
    }
    int64_t code = absent ? trp_attr_int(args, name, 0) : trp_required_int(args, name);
    if (code == 0 && absent)
        return absent;
    if (code < 0 || code >= TRP_SEQUENCE || !trp_dtype_size((trp_dtype)code) ||
        (code == TRP_STRING && !(args->def->types & TRP_STRINGS)))
        TRP_REFUSE(args, "element type %" PRId64 " is not supported", code);
    return (trp_dtype)code;
}

trp_ints trp_attr_ints(const trp_node_args *args, const char *name)
{
    static const int64_t empty[1];
    const trp_attribute *attribute = trp_attr(args, name, TRP_ATTRIBUTE_INTS);
    if (!attribute)
        return (trp_ints){0};
    return (trp_ints){attribute->count ? attribute->ints : empty, attribute->count};
}

trp_syms trp_attr_syms(const trp_node_args *args, const char *name)
{
    const trp_ints given = trp_attr_ints(args, name);
    trp_sym *items = TRP_NEW_ARRAY(args->region, trp_sym, given.count);
    for (size_t i = 0; i < given.count; i++)
        items[i] = TRP_SYM(given.items[i]);
    return (trp_syms){given.items ? items : NULL, given.count};
}

trp_reals trp_attr_reals(const trp_node_args *args, const char *name)
{
    const trp_attribute *attribute = find(args, name);
    if (!attribute)
        return (trp_reals){0};
    bool whole = attribute->kind == TRP_ATTRIBUTE_INTS;
    if (!whole)
        attribute = trp_required_attr(args, name, TRP_ATTRIBUTE_FLOATS);
    double *items = TRP_NEW_ARRAY(args->region, double, attribute->count);
    for (size_t i = 0; i < attribute->count; i++)
        items[i] = whole ? (double)attribute->ints[i] : attribute->floats[i];
    return (trp_reals){items, attribute->count};
}

const int64_t *trp_attr_counts(const trp_node_args *args, const char *name, size_t count,
                               int64_t least)
{
    trp_ints given = trp_attr_ints(args, name);
    if (given.count)
        trp_expect_length(args, name, given.count, count);
    int64_t *items = TRP_NEW_ARRAY(args->region, int64_t, count);
    for (size_t i = 0; i < count; i++)
        items[i] = given.count ? checked_count(args, name, given.items[i], least) : least;
    return items;
}

int trp_attr_choice(const trp_node_args *args, const char *name, const char *const *choices)
{
    const trp_attribute *attribute = trp_attr(args, name, TRP_ATTRIBUTE_STRINGS);
    if (!attribute)
        return 0;
    trp_expect_length(args, name, attribute->count, 1);
    for (int i = 0; choices[i]; i++)
        if (strcmp(attribute->strings[0], choices[i]) == 0)
            return i;
    const char *list = choices[0];
    for (int i = 1; choices[i]; i++)
        list = trp_region_printf(args->region, "%s, %s", list, choices[i]);
    TRP_REJECT(args, "attribute '%s' is '%s', not one of: %s", name, attribute->strings[0], list);
}

int trp_attr_numbered(const trp_node_args *args, const char *name, int absent, int last)
{
    const int64_t choice = trp_attr_int(args, name, absent);
    if (choice < 0 || choice > last)
        TRP_REJECT(args, "%s must be from 0 to %d, not %" PRId64, name, last, choice);
    return (int)choice;
}

trp_ints trp_argument_ints(const trp_node_args *args, const char *name, size_t index)
{
    if (!trp_in(args, index))
        return trp_attr_ints(args, name);
    return trp_to_integers(trp_expect_type(args, index, TRP_INTEGERS));
}

trp_syms trp_argument_syms(const trp_node_args *args, const char *name, size_t index)
{
    if (!trp_in(args, index))
        return trp_attr_syms(args, name);
    return trp_to_syms(trp_expect_type(args, index, TRP_INTEGERS));
}

trp_reals trp_argument_reals(const trp_node_args *args, const char *name, size_t index)
{
    if (!trp_in(args, index))
        return trp_attr_reals(args, name);
    return trp_to_reals(trp_in(args, index));
}

trp_value *trp_ins(const trp_node_args *args, size_t first, size_t count)
{
    for (size_t i = first; i < TRP_MIN(first + count, args->op.input_count); i++)
        args->input_read[i] = true;
    return args->inputs + first;
}

trp_value trp_tensor_input(const trp_node_args *args, size_t index)
{
    trp_value x = index < args->op.input_count ? trp_in(args, index) : NULL;
    if (!x)
        TRP_REJECT(args, "input %zu is missing", index);
    if (x->kind != TRP_VALUE_TENSOR)
        trp_raise(args->region, TRP_ERR_TYPE, "input %zu must be a tensor", index);
    return x;
}

trp_value trp_scalar_input(const trp_node_args *args, size_t index)
{
    trp_value x = trp_tensor_input(args, index);
    TRP_REQUIRE(args->graph, trp_sym_equal(size_of(x), TRP_SYM(1)),
                "input {} must have one element, but its shape is {}",
                TRP_NUMBER(TRP_SYM((int64_t)index)), TRP_SHAPE_OF(x));
    return trp_as_scalar(x);
}

trp_sym trp_sym_input(const trp_node_args *args, size_t index)
{
    return trp_only_sym(trp_cast(trp_scalar_input(args, index), TRP_I64));
}

trp_value trp_expect_type(const trp_node_args *args, size_t index, uint32_t types)
{
    trp_value x = trp_tensor_input(args, index);
    if (types >> x->dtype & 1)
        return x;
    const char *list = "";
    for (int dtype = 0; types >> dtype; dtype++)
        if (types >> dtype & 1)
            list = trp_region_printf(args->region, "%s%s%s", list, *list ? ", " : "",
                                     trp_dtype_name((trp_dtype)dtype));
    trp_raise(args->region, TRP_ERR_TYPE, "input %zu is %s, but %s takes: %s", index,
              trp_dtype_name(x->dtype), args->op.type, list);
}

trp_value trp_expect_rank(const trp_node_args *args, size_t index, int least, int most)
{
    trp_value x = trp_tensor_input(args, index);
    if (x->rank >= least && x->rank <= most)
        return x;
    const char *bound = least == most ? "" : x->rank < least ? "at least " : "at most ";
    TRP_MISFIT(args, "input %zu has shape %s, but its rank must be %s%d", index,
               trp_sym_list_text(args->region, x->dims, (size_t)x->rank), bound,
               x->rank < least ? least : most);
}

trp_value trp_expect_dims(const trp_node_args *args, size_t index, int rank, const trp_sym *dims)
{
    trp_value x = trp_expect_rank(args, index, rank, rank);
    for (int i = 0; i < rank; i++)
        TRP_REQUIRE(args->graph, trp_sym_equal(x->dims[i], dims[i]),
                    "input {} has shape {}, but must have {}", TRP_NUMBER(TRP_SYM((int64_t)index)),
                    TRP_SHAPE_OF(x), {dims, rank});
    return x;
}

bool trp_wants(const trp_node_args *args, size_t output)
{
    return output < args->op.output_count && *args->node->outputs[output];
}

int trp_axis(const trp_node_args *args, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank)
        TRP_MISFIT(args, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int trp_attr_axis(const trp_node_args *args, int64_t absent, int rank)
{
    return trp_axis(args, trp_attr_int(args, "axis", absent), rank);
}

size_t trp_axis_list(const trp_node_args *args, trp_ints axes, int rank, int out[TRP_MAX_RANK])
{
    size_t count = axes.items ? axes.count : (size_t)rank;
    uint32_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        int axis = axes.items ? trp_axis(args, axes.items[i], rank) : (int)i;
        if (seen & axis_bit(axis))
            TRP_REJECT(args, "axis %d is named twice", axis);
        seen |= axis_bit(axis);
        out[i] = axis;
    }
    return count;
}

uint32_t trp_axis_set(const trp_node_args *args, trp_ints axes, int rank)
{
    int list[TRP_MAX_RANK];
    uint32_t set = 0;
    for (size_t i = trp_axis_list(args, axes, rank, list); i-- > 0;)
        set |= axis_bit(list[i]);
    return set;
}

int trp_checked_rank(const trp_node_args *args, size_t rank)
{
    if (rank > TRP_MAX_RANK)
        trp_raise(args->region, TRP_ERR_LIMIT, "rank %zu is over the limit of %d", rank,
                  TRP_MAX_RANK);
    return (int)rank;
}

int trp_checked_dims(const trp_node_args *args, trp_syms dims)
{
    int rank = trp_checked_rank(args, dims.count);
    for (int i = 0; i < rank; i++)
        TRP_REQUIRE(args->graph, trp_sym_less_equal(TRP_SYM(0), dims.items[i]),
                    "shape {} has a negative size", {dims.items, rank});
    return rank;
}
