/* Preparing the features of a tabular model: scaling, filling in and choosing. */
#include "ops/tabular.h"

static trp_value ints_attr(const trp_node_args *args, const char *name)
{
    const trp_attribute *given = trp_required_attr(args, name, TRP_ATTRIBUTE_INTS);
    return trp_int_list(args, (trp_ints){given->ints, given->count});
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
    trp_value x = as_f32_or_f64(trp_expect_rank(args, 0, 1, TRP_MAX_RANK));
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
    trp_value x = as_f32_or_f64(trp_expect_rank(args, 0, 1, 2)), sizes = trp_unary(TRP_OP_ABS, x);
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

static const trp_op_def rows[] = {
    {"ArrayFeatureExtractor", 1, 2, 2, 1, TRP_NUMBERS | TRP_STRINGS, array_feature_extractor,
     TRP_ML},
    {"Binarizer", 1, 1, 1, 1, TRP_NUMBERS, binarizer, TRP_ML},
    {"FeatureVectorizer", 1, 1, TRP_MANY, 1, TRP_NUMBERS, feature_vectorizer, TRP_ML},
    {"Imputer", 1, 1, 1, 1, TRP_NUMBERS, imputer, TRP_ML,
     .ignored = "replaced_value_float replaced_value_int64"},
    {"Normalizer", 1, 1, 1, 1, TRP_NUMBERS, normalizer, TRP_ML,
     .limits = "MAX divides by the largest magnitude, as scikit-learn does."},
    {"Scaler", 1, 1, 1, 1, TRP_NUMBERS, scaler, TRP_ML},
    {"ZipMap", 1, 1, 1, 1, 1 << TRP_F32, zip_map, TRP_ML,
     .limits = "It gives [a tensor with labels](models.md#tabular-models), not maps."},
};
TRP_FAMILY(trp_feature_ops, "Features of tabular models", rows);
