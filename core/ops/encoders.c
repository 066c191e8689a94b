/* Operators that turn categories into other values, and maps into tensors. */
#include "ops/tabular.h"

/* A table with a place for every string between the keys' may be so many times their number. */
#define MOST_SPREAD 16
/* With fewer categories, one launch that compares them all beats a lookup, a fill and a scatter. */
#define FEWEST_LOOKED_UP 256

/* For each string of x, the position of the last such key, or the number of keys. NULL if the keys'
 * numbers lie too far apart. */
static trp_value positions_by_table(trp_value keys, trp_value x)
{
    const trp_reals numbers = trp_constant_elements(trp_string_numbers(keys));
    double least = numbers.items[0], most = least;
    TRP_EACH (each, numbers) {
        least = fmin(least, *each);
        most = fmax(most, *each);
    }
    /* With a place at each end for all other strings. */
    const int64_t size = (int64_t)(most - least) + 3;
    if (size > MOST_SPREAD * ((int64_t)numbers.count + MOST_SPREAD))
        return NULL;
    int64_t *positions = TRP_NEW_ARRAY(trp_graph_region(x->graph), int64_t, (size_t)size);
    for (int64_t i = 0; i < size; i++)
        positions[i] = (int64_t)numbers.count;
    for (size_t i = 0; i < numbers.count; i++)
        positions[(int64_t)(numbers.items[i] - least) + 1] = (int64_t)i;
    x = plus(trp_string_numbers(x), 1 - least);
    return trp_take(trp_constant(x->graph, TRP_I64, 1, &size, positions), 0,
                    clamp(x, number(x, 0), number(x, (double)(size - 1))));
}

trp_value trp_look_up(trp_value keys, trp_value values, trp_value fallback, trp_value x)
{
    trp_value at = keys->dtype == TRP_STRING ? positions_by_table(keys, x) : NULL, order;
    if (at)
        return trp_take(trp_join(values, trp_insert_axis(fallback, 0), 0), 0, at);
    const trp_sym count = keys->dims[0];
    x = trp_string_numbers(x);
    /* Reversed, because the last of equal keys counts. NaN sorts to the end. */
    trp_sort(TRP_OP_MIN, trp_reverse(trp_string_numbers(keys), 0), count, &keys, &order);
    values = trp_take(trp_reverse(values, 0), 0, order);
    at = trp_count_below(keys, x);
    if (trp_dtype_is_float(x->dtype))
        at = trp_select(is_nan(x),
                        trp_as_scalar(sum(trp_cast(equal(keys, keys), TRP_I64), axis_bit(0))), at);
    at = minimum(at, number(at, (double)(count.value - 1)));
    trp_value key = trp_take(keys, 0, at);
    return trp_select(either(equal(key, x), both(is_nan(key), is_nan(x))), trp_take(values, 0, at),
                      fallback);
}

/* A vector from whichever of two attributes has items. */
static trp_value strings_or_integers(const trp_node_args *args, const char *strings,
                                     const char *integers)
{
    const trp_texts texts = trp_attr_texts(args, strings);
    const trp_ints ints = trp_attr_ints(args, integers);
    if (!texts.count == !ints.count)
        TRP_REJECT(args, "one of '%s' and '%s' must be given", strings, integers);
    return texts.count ? trp_text_list(args, texts) : trp_int_list(args, ints);
}

static void require_known(trp_value known)
{
    trp_graph *graph = known->graph;
    known = flatten(known);
    const trp_sym count = known->dims[0];
    trp_value places = trp_select(known, trp_from_sym(graph, count), trp_iota(graph, count));
    const trp_sym first = trp_only_sym(trp_reduce(TRP_OP_REDUCE_MIN, places, axis_bit(0)));
    TRP_REQUIRE(graph, trp_sym_less_equal(count, first), "element {} is in none of the categories",
                TRP_NUMBER(first));
}

/* `hits` ends in an axis of size 1, which becomes one of `width` with each hit at its column. */
static trp_value spread_hits(trp_value hits, trp_value columns, trp_sym width)
{
    const int last = hits->rank - 1;
    trp_value zeros = trp_filled_like(hits, last, width, number(hits, 0));
    return trp_put_along(TRP_OP_STORE, zeros, last, columns, hits);
}

static void one_hot_encoder(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 0, TRP_MAX_RANK - 1);
    trp_value categories = strings_or_integers(args, "cats_strings", "cats_int64s");
    const trp_sym width = categories->dims[0];
    trp_value keys = trp_append_axes(trp_cast(x, categories->dtype), 1), columns = NULL;
    /* A scatter has one axis more than its result. */
    if (width.value >= FEWEST_LOOKED_UP && keys->rank < TRP_MAX_RANK)
        columns = trp_look_up(categories, trp_iota(args->graph, width),
                              trp_integer(args->graph, TRP_I64, -1), keys);
    trp_value hits = columns ? less(number(columns, -1), columns) : equal(keys, categories);
    if (trp_dtype_is_float(x->dtype))
        hits = both(hits, trp_append_axes(equal(x, x), 1));
    if (!trp_attr_flag(args, "zeros", true))
        require_known(trp_any(hits, axis_bit(x->rank)));
    hits = trp_cast(hits, TRP_F32);
    args->out[0] = columns ? spread_hits(hits, columns, width) : hits;
}

/* ---- LabelEncoder and CategoryMapper ---- */

/* The keys or the values, from whichever attribute holds them. */
static trp_value encoder_list(const trp_node_args *args, const char *role)
{
    trp_region *region = args->region;
    const trp_attribute *tensor =
        trp_attr(args, trp_region_printf(region, "%s_tensor", role), TRP_ATTRIBUTE_TENSOR);
    if (tensor)
        return flatten(trp_from_literal(args->graph, tensor->tensor));
    const trp_reals reals = trp_attr_reals(args, trp_region_printf(region, "%s_floats", role));
    if (reals.count)
        return trp_real_list(args, reals, TRP_F32);
    return strings_or_integers(args, trp_region_printf(region, "%s_strings", role),
                               trp_region_printf(region, "%s_int64s", role));
}

static trp_value encoder_default(const trp_node_args *args, trp_dtype dtype)
{
    const trp_attribute *tensor = trp_attr(args, "default_tensor", TRP_ATTRIBUTE_TENSOR);
    if (tensor)
        return trp_cast(trp_as_scalar(trp_from_literal(args->graph, tensor->tensor)), dtype);
    if (dtype == TRP_STRING)
        return trp_text_scalar(args, trp_attr_text(args, "default_string", TRP_TEXT("_Unused")));
    return trp_dtype_is_float(dtype)
               ? trp_real(args->graph, dtype, trp_attr_real(args, "default_float", -0.0))
               : trp_integer(args->graph, dtype, trp_attr_int(args, "default_int64", -1));
}

static void encode(const trp_node_args *args, trp_value keys, trp_value values)
{
    const int64_t count = keys->dims[0].value;
    if (count == 0 || count != values->dims[0].value)
        TRP_REJECT(args, "there are %" PRId64 " keys and %" PRId64 " values", count,
                   values->dims[0].value);
    args->out[0] = trp_look_up(keys, values, encoder_default(args, values->dtype),
                               trp_expect_type(args, 0, 1U << keys->dtype));
}

/* The input's type says in which direction. */
static void encode_either_way(const trp_node_args *args, trp_value strings, trp_value integers)
{
    const bool has_strings = trp_in(args, 0)->dtype == TRP_STRING;
    encode(args, has_strings ? strings : integers, has_strings ? integers : strings);
}

static void label_encoder(const trp_node_args *args)
{
    if (args->op.opset < 2) {
        trp_value classes = trp_text_list(args, trp_attr_texts(args, "classes_strings"));
        encode_either_way(args, classes, trp_iota(args->graph, classes->dims[0]));
        return;
    }
    trp_value keys = encoder_list(args, "keys");
    encode(args, keys, encoder_list(args, "values"));
}

static void category_mapper(const trp_node_args *args)
{
    encode_either_way(args, trp_text_list(args, trp_attr_texts(args, "cats_strings")),
                      trp_int_list(args, trp_attr_ints(args, "cats_int64s")));
}

/* ---- Maps ---- */

/* Its keys, and then its values. */
static const trp_value *map_input(const trp_node_args *args, trp_dtype key_dtype)
{
    trp_value map = trp_in(args, 0);
    if (map->kind != TRP_VALUE_SEQUENCE || map->stack || map->item_count != 2 ||
        map->items[0]->dtype != key_dtype || map->items[0]->rank != 1 || map->items[1]->rank != 1)
        trp_raise(args->region, TRP_ERR_TYPE, "input 0 must be a map whose keys are %s",
                  trp_dtype_name(key_dtype));
    return map->items;
}

/* [1, width]: zeros, or empty strings, with the values at their columns. Column `width` drops one.
 */
static trp_value spread_row(trp_value values, trp_value columns, trp_sym width)
{
    trp_value row = trp_expand(number(values, 0), TRP_DIMS(sym_plus(width, 1)));
    row = trp_put_along(TRP_OP_STORE, row, 0, columns, expand_like(values, columns));
    return trp_insert_axis(part(row, 0, TRP_SYM(0), width), 0);
}

static void dict_vectorizer(const trp_node_args *args)
{
    trp_value words = strings_or_integers(args, "string_vocabulary", "int64_vocabulary");
    const trp_value *map = map_input(args, words->dtype);
    const trp_sym width = words->dims[0];
    trp_value columns =
        trp_look_up(words, trp_iota(args->graph, width), trp_from_sym(args->graph, width), map[0]);
    args->out[0] = spread_row(map[1], columns, width);
}

static void cast_map(const trp_node_args *args)
{
    static const trp_dtype dtypes[] = {TRP_F32, TRP_STRING, TRP_I64};
    const trp_dtype dtype =
        dtypes[TRP_CHOICE(args, "cast_to", "TO_FLOAT", "TO_STRING", "TO_INT64")];
    const trp_value *map = map_input(args, TRP_I64);
    trp_value keys = map[0], order;
    trp_value values = dtype == TRP_STRING || map[1]->dtype == TRP_STRING
                           ? trp_cast_text(map[1], dtype)
                           : trp_convert(map[1], dtype);
    if (TRP_CHOICE(args, "map_form", "DENSE", "SPARSE") == 0) {
        trp_sort(TRP_OP_MIN, keys, keys->dims[0], &keys, &order);
        args->out[0] = trp_insert_axis(trp_take(values, 0, order), 0);
        return;
    }
    const int64_t width = trp_attr_count(args, "max_map", 1);
    trp_value is_negative = trp_any(less(keys, number(keys, 0)), axis_bit(0));
    TRP_REQUIRE(args->graph, trp_sym_not(trp_only_sym(is_negative)), "a key is negative");
    args->out[0] = spread_row(values, minimum(keys, number(keys, (double)width)), TRP_SYM(width));
}

static const trp_op_def rows[] = {
    {"CastMap", 1, 1, 1, 1, 1 << TRP_F32 | TRP_STRINGS, cast_map, TRP_ANY_KIND, TRP_ML,
     .limits = "Strings are as Cast gives them, and missing ones are empty.", .ignored = "max_map"},
    {"CategoryMapper", 1, 1, 1, 1, 1 << TRP_I64 | TRP_STRINGS, category_mapper, TRP_ML,
     .ignored = "default_int64 default_string"},
    {"DictVectorizer", 1, 1, 1, 1, TRP_NUMBERS | TRP_STRINGS, dict_vectorizer, TRP_ANY_KIND,
     TRP_ML},
    {"LabelEncoder", 1, 1, 1, 1, TRP_NUMBERS | TRP_STRINGS, label_encoder, TRP_ML,
     .ignored = "default_float default_int64 default_string"},
    {"OneHotEncoder", 1, 1, 1, 1, TRP_NUMBERS | TRP_STRINGS, one_hot_encoder, TRP_ML},
};
TRP_FAMILY(trp_encoder_ops, "Categories and maps", rows);
