/* Linear models and support vector machines. */
#include "ops/tabular.h"

/* A classifier's coefficients are spread over a matrix of [vectors, pairs of classes]. */
#define MOST_PAIR_COEFFICIENTS (1 << 26)
#define MOST_CLASSES 1024
/* These three are libsvm's, whose results the probabilities must match. */
#define LEAST_PROBABILITY 1e-7
#define MOST_SWEEPS 100
#define TOLERANCE 0.005

static trp_value vector_attr(const trp_node_args *args, const char *name, size_t count,
                             trp_value like)
{
    const trp_reals list = trp_attr_reals(args, name);
    trp_expect_length(args, name, list.count, count);
    return trp_real_list(args, list, like->dtype);
}

/* An attribute as [count, features of x]. */
static trp_value matrix_attr(const trp_node_args *args, const char *name, int64_t count,
                             trp_value x)
{
    const trp_reals list = trp_attr_reals(args, name);
    if (list.count == 0 || list.count % (size_t)count)
        TRP_REJECT(args, "attribute '%s' has %zu values, which do not make %" PRId64 " rows", name,
                   list.count, count);
    const trp_sym features = TRP_SYM((int64_t)list.count / count);
    TRP_REQUIRE(args->graph, trp_sym_equal(x->dims[1], features),
                "the model has {} features, but the input has shape {}", TRP_NUMBER(features),
                TRP_SHAPE_OF(x));
    return TRP_RESHAPE(trp_real_list(args, list, x->dtype), TRP_SYM(count), features);
}

/* ---- Linear models ---- */

static trp_value linear_scores(const trp_node_args *args, int64_t count)
{
    trp_value x = as_f32_or_f64(trp_feature_rows(args));
    trp_value y = trp_matmul(x, trp_flip_matrix(matrix_attr(args, "coefficients", count, x)));
    if (trp_attr_reals(args, "intercepts").count)
        y = add(y, vector_attr(args, "intercepts", (size_t)count, x));
    return trp_cast(y, TRP_F32);
}

static void linear_regressor(const trp_node_args *args)
{
    args->out[0] = trp_transform_scores(trp_attr_transform(args),
                                        linear_scores(args, trp_attr_count(args, "targets", 1)));
}

static void linear_classifier(const trp_node_args *args)
{
    const trp_ints labels = trp_attr_labels(args, "classlabels_ints");
    const bool has_one_score = labels.count == 2 && trp_attr_reals(args, "intercepts").count == 1;
    trp_value scores = has_one_score ? trp_both_classes(linear_scores(args, 1), 0)
                                     : linear_scores(args, (int64_t)labels.count);
    args->out[0] = trp_best_label(args, labels, scores);
    args->out[1] = trp_transform_scores(trp_attr_transform(args), scores);
}

/* ---- Support vector machines ---- */

/* The kernel of each row with each vector. With no support vectors, the machine is linear. */
static trp_value kernel_values(const trp_node_args *args, trp_value x, trp_value vectors)
{
    enum {
        LINEAR,
        POLY,
        RBF,
        SIGMOID
    };
    const int kind = TRP_CHOICE(args, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID");
    const trp_reals given = trp_attr_reals(args, "kernel_params");
    if (given.count)
        trp_expect_length(args, "kernel_params", given.count, 3);
    const double *parameters = given.count ? given.items : (const double[3]){0};
    const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
    if (kind == RBF) {
        /* Not as a product, whose terms would cancel for near vectors. */
        trp_value distances = sum(square(subtract(trp_insert_axis(x, 1), vectors)), axis_bit(2));
        return trp_unary(TRP_OP_EXP, times(trp_remove_axis(distances, 2), -gamma));
    }
    trp_value products = trp_matmul(x, trp_flip_matrix(vectors));
    if (kind == LINEAR)
        return products;
    products = plus(times(products, gamma), offset);
    return kind == POLY ? trp_power(products, degree) : trp_unary(TRP_OP_TANH, products);
}

/* Of a machine with no support vectors, whose kernel counts for nothing. */
static trp_value plain_decisions(const trp_node_args *args, trp_value x, int64_t count)
{
    trp_value y = trp_matmul(x, trp_flip_matrix(matrix_attr(args, "coefficients", count, x)));
    const size_t offsets = trp_attr_reals(args, "rho").count == 1 ? 1 : (size_t)count;
    return add(y, vector_attr(args, "rho", offsets, x));
}

static void svm_regressor(const trp_node_args *args)
{
    trp_value x = as_f32_or_f64(trp_feature_rows(args)), y;
    const int64_t count = *trp_attr_counts(args, "n_supports", 1, 0);
    if (count) {
        trp_value kernels = kernel_values(args, x, matrix_attr(args, "support_vectors", count, x));
        trp_value weights = trp_append_axes(vector_attr(args, "coefficients", (size_t)count, x), 1);
        y = add(trp_matmul(kernels, weights), vector_attr(args, "rho", 1, x));
    } else {
        y = plain_decisions(args, x, 1);
    }
    if (trp_attr_flag(args, "one_class", false))
        y = trp_select(less(number(y, 0), y), number(y, 1), number(y, -1));
    args->out[0] = trp_transform_scores(trp_attr_transform(args), trp_cast(y, TRP_F32));
}

/* One decision for each pair of classes i < j, in order. It is positive in favour of i. */
static trp_value pair_decisions(const trp_node_args *args, trp_value x, size_t classes)
{
    const int64_t *sizes = trp_attr_counts(args, "vectors_per_class", classes, 0);
    size_t *starts = TRP_NEW_ARRAY(args->region, size_t, classes + 1);
    for (size_t i = 0; i < classes; i++)
        starts[i + 1] = starts[i] + (size_t)sizes[i];
    const size_t count = starts[classes], pairs = classes * (classes - 1) / 2;
    if (count == 0 || pairs == 0)
        TRP_REJECT(args, "there must be two classes, and support vectors");
    const trp_reals given = trp_attr_reals(args, "coefficients");
    trp_expect_length(args, "coefficients", given.count, count * (classes - 1));
    if (count * pairs > MOST_PAIR_COEFFICIENTS)
        trp_raise(args->region, TRP_ERR_LIMIT,
                  "%zu support vectors times %zu pairs of classes is past the limit of %d", count,
                  pairs, MOST_PAIR_COEFFICIENTS);

    double *spread = TRP_NEW_ARRAY(args->region, double, count *pairs);
    for (size_t i = 0, pair = 0; i < classes; i++) {
        for (size_t j = i + 1; j < classes; j++, pair++) {
            for (size_t v = starts[i]; v < starts[i + 1]; v++)
                spread[v * pairs + pair] = given.items[(j - 1) * count + v];
            for (size_t v = starts[j]; v < starts[j + 1]; v++)
                spread[v * pairs + pair] = given.items[i * count + v];
        }
    }
    trp_value weights =
        TRP_RESHAPE(trp_real_list(args, (trp_reals){spread, count * pairs}, x->dtype),
                    TRP_SYM((int64_t)count), TRP_SYM((int64_t)pairs));
    trp_value vectors = matrix_attr(args, "support_vectors", (int64_t)count, x);
    return add(trp_matmul(kernel_values(args, x, vectors), weights),
               vector_attr(args, "rho", pairs, x));
}

/* From how far each pair favours its first class, from 0 to 1, to [rows, i, j]: how far i is
 * favoured over j. The diagonal is 0. */
static trp_value by_class(const trp_node_args *args, trp_value shares, size_t classes)
{
    int64_t *pairs = TRP_NEW_ARRAY(args->region, int64_t, classes * classes), pair = 0;
    for (size_t i = 0; i < classes; i++)
        for (size_t j = i + 1; j < classes; j++)
            pairs[i * classes + j] = pairs[j * classes + i] = pair++;
    const trp_sym side = TRP_SYM((int64_t)classes);
    trp_value table = trp_int_list(args, (trp_ints){pairs, classes * classes});
    trp_value own = trp_take(shares, 1, TRP_RESHAPE(table, side, side));
    trp_value i = trp_positions(args->graph, TRP_I64, side, 1), j = trp_iota(args->graph, side);
    return trp_select(less(i, j), own, zero_unless(less(j, i), subtract(number(own, 1), own)));
}

/* Probabilities p from pairwise ones, by Wu, Lin and Weng's second method: coordinate descent on
 * p'Qp, with p summing to 1. */
typedef struct coupling {
    trp_value q;         /* [rows, classes, classes] */
    trp_value unsettled; /* [rows, 1], during a sweep. */
} coupling;

/* Qp - p'Qp */
static trp_value residuals(const coupling *problem, trp_value p)
{
    trp_value qp =
        trp_remove_axis(sum(multiply(problem->q, trp_insert_axis(p, 1)), axis_bit(2)), 2);
    return subtract(qp, sum(multiply(p, qp), axis_bit(1)));
}

static void update_class(void *context, trp_value trip, const trp_value *carried,
                         trp_value *results)
{
    const coupling *problem = context;
    trp_value p = carried[0], is_updated = equal(trp_iota(p->graph, p->dims[1]), trip);
    trp_value steps = divide(residuals(problem, p), trp_diagonal(problem->q, 1, 2));
    trp_value moved = subtract(p, zero_unless(is_updated, steps));
    results[1] = trp_select(problem->unsettled, divide(moved, sum(moved, axis_bit(1))), p);
}

static void sweep_classes(void *context, trp_value trip, const trp_value *carried,
                          trp_value *results)
{
    (void)trip;
    coupling problem = *(const coupling *)context;
    trp_value p = carried[0], errors = trp_unary(TRP_OP_ABS, residuals(&problem, p));
    problem.unsettled =
        trp_any(at_most(number(p, TOLERANCE / (double)p->dims[1].value), errors), axis_bit(1));
    results[0] = trp_as_scalar(trp_any(problem.unsettled, axis_span(0, 2)));
    const trp_loop_spec sweep = {
        trp_from_sym(p->graph, p->dims[1]), NULL, &p, 1, 0, update_class, &problem};
    trp_loop(p->graph, &sweep, &results[1]);
}

static trp_value probabilities(const trp_node_args *args, trp_value decisions, size_t classes)
{
    trp_graph *graph = args->graph;
    trp_value x = trp_cast(decisions, TRP_F64);
    const size_t pairs = (size_t)x->dims[1].value;
    x = add(multiply(x, vector_attr(args, "prob_a", pairs, x)),
            vector_attr(args, "prob_b", pairs, x));
    x = clamp(trp_unary(TRP_OP_SIGMOID, times(x, -1)), number(x, LEAST_PROBABILITY),
              number(x, 1 - LEAST_PROBABILITY));
    trp_value r = by_class(args, x, classes), against = trp_flip_matrix(r);
    trp_value on_diagonal =
        equal(trp_positions(graph, TRP_I64, r->dims[1], 1), trp_iota(graph, r->dims[1]));
    coupling problem = {trp_select(on_diagonal, sum(square(against), axis_bit(2)),
                                   times(multiply(r, against), -1))};
    trp_value even = trp_filled_like(x, 1, r->dims[1], number(x, 1 / (double)classes)), p;
    const trp_loop_spec sweeps = {trp_integer(graph, TRP_I64, MOST_SWEEPS),
                                  trp_integer(graph, TRP_BOOL, 1),
                                  &even,
                                  1,
                                  0,
                                  sweep_classes,
                                  &problem};
    trp_loop(graph, &sweeps, &p);
    return p;
}

static void svm_classifier(const trp_node_args *args)
{
    const trp_ints labels = trp_attr_labels(args, "classlabels_ints");
    if (labels.count > MOST_CLASSES)
        trp_raise(args->region, TRP_ERR_LIMIT, "there are over %d classes", MOST_CLASSES);
    trp_value x = as_f32_or_f64(trp_feature_rows(args)), scores, votes;
    if (trp_attr_reals(args, "support_vectors").count == 0) {
        votes = scores = plain_decisions(args, x, (int64_t)labels.count);
    } else {
        scores = pair_decisions(args, x, labels.count);
        trp_value wins = trp_cast(less(number(scores, 0), scores), TRP_F32);
        votes = trp_remove_axis(sum(by_class(args, wins, labels.count), axis_bit(2)), 2);
        if (trp_attr_reals(args, "prob_a").count + trp_attr_reals(args, "prob_b").count)
            scores = probabilities(args, scores, labels.count);
        else if (labels.count == 2)
            scores = trp_both_classes(scores, 0);
    }
    args->out[0] = trp_best_label(args, labels, votes);
    args->out[1] = trp_transform_scores(trp_attr_transform(args), trp_cast(scores, TRP_F32));
}

static const trp_op_def rows[] = {
    {"LinearClassifier", 1, 1, 1, 2, TRP_NUMBERS, linear_classifier, TRP_ML,
     .ignored = "multi_class"},
    {"LinearRegressor", 1, 1, 1, 1, TRP_NUMBERS, linear_regressor, TRP_ML},
    {"SVMClassifier", 1, 1, 1, 2, TRP_NUMBERS, svm_classifier, TRP_ML,
     .limits = "At most 1,024 classes.", .ignored = "kernel_params kernel_type vectors_per_class"},
    {"SVMRegressor", 1, 1, 1, 1, TRP_NUMBERS, svm_regressor, TRP_ML,
     .ignored = "kernel_params kernel_type support_vectors"},
};
TRP_FAMILY(trp_linear_model_ops, "Linear models and support vector machines", rows);
