/* Preparing the features of a tabular model: scaling, filling in, encoding and counting. */
#include "ops/tabular.h"

#define MOST_SKIPS 1024

static trp_value ints_attr(const trp_node_args *args, const char *name)
{
    const trp_attribute *given = trp_required_attr(args, name, TRP_ATTRIBUTE_INTS);
    return trp_int_list(args, (trp_ints){given->ints, given->count});
}

static trp_value is_nan(trp_value x)
{
    return trp_unary(TRP_OP_NOT, equal(x, x));
}

/* Integers become f32. */
static trp_value as_float(trp_value x)
{
    return x->dtype == TRP_F64 ? x : trp_cast(x, TRP_F32);
}

/* Checks that an attribute has one value for each feature of x, or one for all. */
static trp_value per_feature(const char *message, trp_value values, trp_value x)
{
    if (values->dims[0].value != 1)
        TRP_REQUIRE(x->graph, trp_sym_equal(values->dims[0], last_dim(x)), message,
                    TRP_NUMBER(values->dims[0]), TRP_SHAPE_OF(x));
    return values;
}

static void scaler(const trp_node_args *args)
{
    trp_value x = as_float(trp_expect_rank(args, 0, 1, TRP_MAX_RANK));
    const trp_reals offsets = trp_attr_reals(args, "offset"),
                    scales = trp_attr_reals(args, "scale");
    if (offsets.count)
        x = subtract(x, per_feature("there are {} offsets for an input of shape {}",
                                    trp_real_list(args, offsets, x->dtype), x));
    if (scales.count)
        x = multiply(x, per_feature("there are {} scales for an input of shape {}",
                                    trp_real_list(args, scales, x->dtype), x));
    args->out[0] = trp_cast(x, TRP_F32);
}

static void normalizer(const trp_node_args *args)
{
    enum {
        MAX,
        L1,
        L2
    } norm = TRP_CHOICE(args, "norm", "MAX", "L1", "L2");
    trp_value x = as_float(trp_expect_rank(args, 0, 1, 2)), sizes = trp_unary(TRP_OP_ABS, x);
    const uint32_t row = axis_bit(x->rank - 1);
    trp_value length = norm == MAX  ? trp_reduce(TRP_OP_REDUCE_MAX, sizes, row)
                       : norm == L1 ? sum(sizes, row)
                                    : trp_unary(TRP_OP_SQRT, sum(square(x), row));
    args->out[0] = trp_cast(trp_select(equal(length, number(x, 0)), x, divide(x, length)), TRP_F32);
}

static void imputer(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 1, TRP_MAX_RANK), values, is_missing;
    if (trp_dtype_is_float(x->dtype)) {
        const double replaced = trp_attr_real(args, "replaced_value_float", 0);
        values = trp_real_list(args, trp_attr_reals(args, "imputed_value_floats"), x->dtype);
        is_missing = isnan(replaced) ? is_nan(x) : equal(x, number(x, replaced));
    } else {
        const int64_t replaced = trp_attr_int(args, "replaced_value_int64", 0);
        values = trp_cast(ints_attr(args, "imputed_value_int64s"), x->dtype);
        is_missing = equal(trp_cast(x, TRP_I64), trp_integer(args->graph, TRP_I64, replaced));
    }
    args->out[0] = trp_select(
        is_missing, per_feature("there are {} imputed values for an input of shape {}", values, x),
        x);
}

static void feature_vectorizer(const trp_node_args *args)
{
    const size_t count = args->op.input_count;
    trp_required_attr(args, "inputdimensions", TRP_ATTRIBUTE_INTS);
    const int64_t *widths = trp_attr_counts(args, "inputdimensions", count, 0);
    trp_value *parts = TRP_NEW_ARRAY(args->region, trp_value, count);
    for (size_t i = 0; i < count; i++) {
        trp_value x = trp_cast(trp_expect_rank(args, i, 1, TRP_MAX_RANK), TRP_F32);
        x = x->rank == 1 ? trp_insert_axis(x, 0) : trp_merge_axes(x, 1, x->rank);
        const trp_sym width = TRP_SYM(widths[i]), kept = trp_sym_min(x->dims[1], width);
        parts[i] = trp_pad_axis(part(x, 1, TRP_SYM(0), kept), 1, TRP_SYM(0),
                                trp_sym_sub(width, kept), number(x, 0));
    }
    args->out[0] = trp_concat(parts, count, 1);
}

static void one_hot_encoder(const trp_node_args *args)
{
    if (trp_has_attr(args, "cats_strings"))
        TRP_REFUSE(args, "categories that are strings are not supported");
    trp_value x = trp_expect_rank(args, 0, 0, TRP_MAX_RANK - 1);
    trp_value hits =
        equal(trp_append_axes(trp_cast(x, TRP_I64), 1), ints_attr(args, "cats_int64s"));
    if (trp_dtype_is_float(x->dtype))
        hits = both(hits, trp_append_axes(equal(x, x), 1));
    if (!trp_attr_flag(args, "zeros", true)) {
        trp_value unknown = trp_unary(TRP_OP_NOT, trp_any(hits, axis_bit(x->rank)));
        TRP_REQUIRE(args->graph,
                    trp_sym_not(trp_only_sym(trp_any(unknown, axis_span(0, hits->rank)))),
                    "an element is in none of the categories");
    }
    args->out[0] = trp_cast(hits, TRP_F32);
}

/* LabelEncoder's keys or values, from whichever attribute holds them. */
static trp_value encoder_list(const trp_node_args *args, const char *role)
{
    trp_region *region = args->region;
    const trp_attribute *tensor =
        trp_attr(args, trp_region_printf(region, "%s_tensor", role), TRP_ATTRIBUTE_TENSOR);
    if (tensor)
        return flatten(trp_from_literal(args->graph, tensor->tensor));
    const trp_ints ints = trp_attr_ints(args, trp_region_printf(region, "%s_int64s", role));
    if (ints.count)
        return trp_int_list(args, ints);
    const trp_reals reals = trp_attr_reals(args, trp_region_printf(region, "%s_floats", role));
    if (reals.count)
        return trp_real_list(args, reals, TRP_F32);
    TRP_REFUSE(args, "the %s must be numbers: strings are not supported", role);
}

static trp_value encoder_default(const trp_node_args *args, trp_dtype dtype)
{
    const trp_attribute *tensor = trp_attr(args, "default_tensor", TRP_ATTRIBUTE_TENSOR);
    if (tensor)
        return trp_cast(trp_as_scalar(trp_from_literal(args->graph, tensor->tensor)), dtype);
    return trp_dtype_is_float(dtype)
               ? trp_real(args->graph, dtype, trp_attr_real(args, "default_float", -0.0))
               : trp_integer(args->graph, dtype, trp_attr_int(args, "default_int64", -1));
}

static void label_encoder(const trp_node_args *args)
{
    trp_value x = trp_in(args, 0), keys = encoder_list(args, "keys"), order;
    trp_value values = encoder_list(args, "values");
    const trp_sym count = keys->dims[0];
    if (count.value == 0 || count.value != values->dims[0].value)
        TRP_REJECT(args, "there are %" PRId64 " keys and %" PRId64 " values", count.value,
                   values->dims[0].value);
    trp_expect_type(args, 0, 1U << keys->dtype);
    /* Reversed, because the last of equal keys counts. NaN sorts to the end. */
    trp_sort(TRP_OP_MIN, trp_reverse(keys, 0), count, &keys, &order);
    values = trp_take(trp_reverse(values, 0), 0, order);
    trp_value at = trp_count_below(keys, x);
    if (trp_dtype_is_float(x->dtype))
        at = trp_select(is_nan(x),
                        trp_as_scalar(sum(trp_cast(equal(keys, keys), TRP_I64), axis_bit(0))), at);
    at = minimum(at, number(at, (double)(count.value - 1)));
    trp_value key = trp_take(keys, 0, at);
    args->out[0] = trp_select(either(equal(key, x), both(is_nan(key), is_nan(x))),
                              trp_take(values, 0, at), encoder_default(args, values->dtype));
}

/* The reader has given the labels to the model's output: see import/labels.c. */
static void zip_map(const trp_node_args *args)
{
    const trp_attribute *texts = trp_attr(args, "classlabels_strings", TRP_ATTRIBUTE_STRINGS);
    const size_t count =
        (texts ? texts->count : 0) + trp_attr_ints(args, "classlabels_int64s").count;
    trp_value rows = trp_feature_rows(args);
    TRP_REQUIRE(args->graph, trp_sym_equal(rows->dims[1], TRP_SYM((int64_t)count)),
                "there are {} labels for scores of shape {}", TRP_NUMBER(TRP_SYM((int64_t)count)),
                TRP_SHAPE_OF(rows));
    args->out[0] = rows;
}

static void binarizer(const trp_node_args *args)
{
    trp_value x = as_real(trp_in(args, 0));
    args->out[0] =
        trp_cast(less(number(x, trp_attr_real(args, "threshold", 0)), x), trp_in(args, 0)->dtype);
}

static void array_feature_extractor(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 1, TRP_MAX_RANK);
    x = x->rank == 1 ? trp_insert_axis(x, 0) : x;
    args->out[0] = trp_take(x, x->rank - 1, flatten(trp_in(args, 1)));
}

/* ---- TfIdfVectorizer ---- */

/* How often each of `grams` [count, length] occurs in each of `rows`, with its items `step` apart.
 */
static trp_value occurrences(trp_value rows, trp_value grams, int64_t step)
{
    int64_t length = grams->dims[1].value;
    trp_sym starts = trp_sym_max(sym_plus(rows->dims[1], (1 - length) * step), TRP_SYM(0));
    trp_value windows = trp_windows(rows, 1, starts, TRP_SYM(1), TRP_SYM(length), TRP_SYM(step));
    trp_value differs =
        trp_unary(TRP_OP_NOT, equal(trp_insert_axis(windows, 1), trp_insert_axis(grams, 1)));
    trp_value hits = trp_cast(trp_unary(TRP_OP_NOT, trp_any(differs, axis_bit(3))), TRP_F32);
    return trp_remove_axes(sum(hits, axis_bit(2)), axis_span(2, 4));
}

static void tf_idf_vectorizer(const trp_node_args *args)
{
    enum {
        TF,
        IDF,
        TFIDF
    } mode = TRP_CHOICE(args, "mode", "TF", "IDF", "TFIDF");
    trp_value x = trp_cast(trp_expect_rank(args, 0, 1, 2), TRP_I64),
              rows = x->rank == 1 ? trp_insert_axis(x, 0) : x;
    trp_value pool = ints_attr(args, "pool_int64s"), places = ints_attr(args, "ngram_indexes");
    trp_ints firsts = trp_attr_ints(args, "ngram_counts");
    int64_t shortest = trp_attr_count(args, "min_gram_length", 0),
            longest = trp_attr_count(args, "max_gram_length", 0);
    int64_t skips = *trp_attr_counts(args, "max_skip_count", 1, 0), pooled = pool->dims[0].value;
    if (skips > MOST_SKIPS)
        TRP_REFUSE(args, "max_skip_count is over %d", MOST_SKIPS);
    trp_value counts = trp_filled_like(rows, 1, TRP_SYM(0), trp_real(args->graph, TRP_F32, 0));
    for (int64_t length = 1; length <= (int64_t)firsts.count; length++) {
        int64_t first = firsts.items[length - 1],
                end = (size_t)length < firsts.count ? firsts.items[length] : pooled;
        if (first < 0 || first > end || end > pooled || (end - first) % length != 0)
            TRP_REJECT(args, "ngram_counts does not divide the pool into whole n-grams");
        trp_value grams = TRP_RESHAPE(part(pool, 0, TRP_SYM(first), TRP_SYM(end - first)),
                                      TRP_SYM((end - first) / length), TRP_SYM(length));
        trp_value found = trp_filled_like(rows, 1, grams->dims[0], number(counts, 0));
        for (int64_t step = 1;
             length >= shortest && length <= longest && step <= 1 + skips * (length > 1); step++)
            found = add(found, occurrences(rows, grams, step));
        counts = trp_join(counts, found, 1);
    }
    TRP_REQUIRE(args->graph, trp_sym_equal(counts->dims[1], places->dims[0]),
                "there are {} indexes for {} n-grams", TRP_NUMBER(places->dims[0]),
                TRP_NUMBER(counts->dims[1]));
    trp_sym width = sym_plus(trp_only_sym(trp_reduce(TRP_OP_REDUCE_MAX, places, axis_bit(0))), 1);
    trp_reals weights = trp_attr_reals(args, "weights");
    if (mode == IDF)
        counts = minimum(counts, number(counts, 1));
    if (mode != TF && weights.count) {
        trp_value each = trp_constant(args->graph, TRP_F64, 1, &(int64_t){(int64_t)weights.count},
                                      weights.items);
        counts = multiply(counts, expand_like(trp_cast(each, TRP_F32), counts));
    }
    trp_value y = trp_filled_like(rows, 1, width, number(counts, 0));
    y = trp_put_along(TRP_OP_ADD, y, 1, expand_like(places, counts), counts);
    args->out[0] = x->rank == 1 ? trp_remove_axis(y, 0) : y;
}

static const trp_op_def rows[] = {
    {"ArrayFeatureExtractor", 1, 2, 2, 1, TRP_NUMBERS, array_feature_extractor, TRP_ML},
    {"Binarizer", 1, 1, 1, 1, TRP_NUMBERS, binarizer, TRP_ML},
    {"FeatureVectorizer", 1, 1, TRP_MANY, 1, TRP_NUMBERS, feature_vectorizer, TRP_ML},
    {"Imputer", 1, 1, 1, 1, TRP_NUMBERS, imputer, TRP_ML,
     .ignored = "replaced_value_float replaced_value_int64"},
    {"LabelEncoder", 2, 1, 1, 1, TRP_NUMBERS, label_encoder, TRP_ML,
     .ignored = "default_float default_int64 default_string"},
    {"Normalizer", 1, 1, 1, 1, TRP_NUMBERS, normalizer, TRP_ML,
     .limits = "MAX divides by the largest magnitude, as scikit-learn does."},
    {"OneHotEncoder", 1, 1, 1, 1, TRP_NUMBERS, one_hot_encoder, TRP_ML},
    {"Scaler", 1, 1, 1, 1, TRP_NUMBERS, scaler, TRP_ML},
    {"TfIdfVectorizer", 9, 1, 1, 1, TRP_INDICES, tf_idf_vectorizer,
     .limits = "It compares every n-gram with every position."},
    {"ZipMap", 1, 1, 1, 1, 1 << TRP_F32, zip_map, TRP_ML,
     .limits = "It gives [a tensor with labels](models.md#tabular-models), not maps."},
};
TRP_FAMILY(trp_feature_ops, "Features of tabular models", rows);
