/* Matrix products, Einsum and determinants. */
#include "ops/formulas.h"

#include <string.h>

trp_value trp_product(const trp_node_args *args, trp_value a, trp_value b)
{
    if (a->rank == 0 || b->rank == 0)
        TRP_MISFIT(args, "a matrix product cannot take a scalar");
    trp_value y = trp_matmul(a->rank == 1 ? trp_insert_axis(a, 0) : a,
                             b->rank == 1 ? trp_insert_axis(b, 1) : b);
    uint32_t added =
        (a->rank == 1 ? axis_bit(y->rank - 2) : 0) | (b->rank == 1 ? axis_bit(y->rank - 1) : 0);
    return trp_remove_axes(y, added);
}

static void matmul(const trp_node_args *args)
{
    args->out[0] = trp_product(args, trp_in(args, 0), trp_in(args, 1));
}

static trp_value scaled(trp_value x, double factor)
{
    return factor == 1 ? x : trp_cast(times(as_real(x), factor), x->dtype);
}

trp_value trp_finish_gemm(const trp_node_args *args, trp_value product)
{
    trp_value y = scaled(product, trp_attr_real(args, "alpha", 1));
    double beta = trp_attr_real(args, "beta", 1);
    if (trp_in(args, 2) && beta != 0)
        y = add(y, expand_like(scaled(trp_expect_rank(args, 2, 0, y->rank), beta), y));
    return y;
}

trp_value trp_gemm_input(const trp_node_args *args)
{
    trp_value a = args->op.opset >= 29 ? trp_expect_rank(args, 0, 1, TRP_MAX_RANK)
                                       : trp_expect_rank(args, 0, 2, 2);
    return trp_attr_flag(args, "transA", false) && a->rank > 1 ? trp_flip_matrix(a) : a;
}

static void gemm(const trp_node_args *args)
{
    trp_value a = trp_gemm_input(args), b = trp_expect_rank(args, 1, 2, 2);
    trp_value y =
        trp_product(args, a, trp_attr_flag(args, "transB", false) ? trp_flip_matrix(b) : b);
    args->out[0] = trp_finish_gemm(args, y);
}

/* ---- GroupedMatMul. Each trip multiplies the rows that chose one group ---- */

typedef struct grouping {
    trp_value rows, weights, bias;
    trp_value choices; /* [rows, selections] */
} grouping;

static void multiply_group(void *context, trp_value trip, const trp_value *carried,
                           trp_value *results)
{
    const grouping *all = context;
    trp_value places = trp_true_positions(equal(flatten(all->choices), trip));
    trp_value rows =
        trp_take(all->rows, 0, divide(places, sym_number(places, all->choices->dims[1])));
    trp_value y = trp_matmul(rows, trp_take(all->weights, 0, trip));
    if (all->bias)
        y = add(y, trp_take(all->bias, 0, trip));
    results[1] =
        trp_put_along(TRP_OP_STORE, carried[0], 0, expand_like(trp_append_axes(places, 1), y), y);
}

static void grouped_matmul(const trp_node_args *args)
{
    trp_value rows = trp_expect_rank(args, 0, 2, 2), weights = trp_expect_rank(args, 1, 3, 3);
    weights = trp_attr_flag(args, "transB", false) ? trp_flip_matrix(weights) : weights;
    trp_expect_type(args, 2, TRP_INDICES);
    trp_value choices =
        TRP_EXPECT_DIMS(args, 2, rows->dims[0], last_dim(trp_expect_rank(args, 2, 2, 2)));
    const trp_sym groups = weights->dims[0], columns = weights->dims[2];
    grouping all = {rows, weights,
                    trp_in(args, 3) ? TRP_EXPECT_DIMS(args, 3, groups, columns) : NULL,
                    trp_cast(choices, TRP_I64)};
    trp_value blank = trp_expand(number(rows, 0), TRP_DIMS(size_of(choices), columns)), y;
    const trp_loop_spec spec = {
        trp_from_sym(args->graph, groups), NULL, &blank, 1, 0, multiply_group, &all};
    trp_loop(args->graph, &spec, &y);
    args->out[0] = trp_split_axis(y, 0, choices->dims[0], choices->dims[1]);
}

/* ---- Einsum ---- */

/* A label is a letter, or one of these codes for the axes of an ellipsis, aligned at its end. */
#define LAST_ELLIPSIS_LABEL TRP_MAX_RANK
#define LABEL_COUNT 128

typedef struct term {
    trp_value value;
    char labels[TRP_MAX_RANK + 1];
} term;

static int axis_of(const term *of, char label)
{
    const char *found = strchr(of->labels, label);
    return found ? (int)(found - of->labels) : -1;
}

static void drop_label(term *of, int axis)
{
    memmove(&of->labels[axis], &of->labels[axis + 1], strlen(&of->labels[axis]));
}

/* Reads labels up to a comma, an arrow or the end. An ellipsis stands for `ellipsis_rank` axes or,
 * in an operand's term, for those that the letters leave. */
static const char *parse_term(const trp_node_args *args, const char *text, int ellipsis_rank,
                              term *out)
{
    size_t length = strcspn(text, ",-"), count = 0;
    if (out->value) {
        ellipsis_rank = out->value->rank;
        for (size_t i = 0; i < length && ellipsis_rank > 0; i++)
            ellipsis_rank -= text[i] != '.' && text[i] != ' ';
    }
    for (size_t i = 0; i < length; i++) {
        if (strncmp(&text[i], "...", 3) == 0) {
            trp_checked_rank(args, count + (size_t)ellipsis_rank);
            for (int back = ellipsis_rank; back-- > 0;)
                out->labels[count++] = (char)(LAST_ELLIPSIS_LABEL - back);
            i += 2;
        } else if ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z')) {
            trp_checked_rank(args, count + 1);
            out->labels[count++] = text[i];
        } else if (text[i] != ' ') {
            TRP_REJECT(args, "the equation has a stray character at '%s'", &text[i]);
        }
    }
    if (out->value && count != (size_t)out->value->rank)
        TRP_MISFIT(args, "'%.*s' does not fit rank %d", (int)length, text, out->value->rank);
    return text + length;
}

/* `uses` counts the places where each label still occurs. */
static void take_diagonals(term *of, size_t *uses)
{
    for (int axis = of->value->rank; axis-- > 0;) {
        int first = axis_of(of, of->labels[axis]);
        if (first != axis) {
            of->value = trp_diagonal(of->value, first, axis);
            uses[(int)of->labels[axis]]--;
            drop_label(of, axis);
        }
    }
}

static void sum_unused(term *of, const size_t *uses)
{
    uint32_t axes = 0;
    for (int axis = of->value->rank; axis-- > 0;) {
        if (uses[(int)of->labels[axis]] == 1) {
            axes |= axis_bit(axis);
            drop_label(of, axis);
        }
    }
    if (axes)
        of->value = trp_remove_axes(sum(of->value, axes), axes);
}

/* `labels` are the term's own, in the order wanted. */
static trp_value arrange(const term *of, const char *labels)
{
    int order[TRP_MAX_RANK];
    for (int i = 0; labels[i]; i++)
        order[i] = axis_of(of, labels[i]);
    return trp_transpose(of->value, order);
}

/* Shared labels that are needed later become a batch; the others are summed by the product. */
static term contract(const trp_node_args *args, term a, term b, size_t *uses)
{
    char batch[TRP_MAX_RANK + 1] = "", inner[TRP_MAX_RANK + 1] = "";
    char left[TRP_MAX_RANK + 1] = "", right[TRP_MAX_RANK + 1] = "";
    for (int i = 0; a.labels[i]; i++) {
        int other = axis_of(&b, a.labels[i]);
        char *group = other < 0 ? left : --uses[(int)a.labels[i]] > 1 ? batch : inner;
        group[strlen(group)] = a.labels[i];
        if (group == inner) {
            trp_sym size[TRP_MAX_RANK];
            trp_broadcast_dims(args->graph, 1, &a.value->dims[i], 1, &b.value->dims[other], size);
            a.value = trp_filled_like(a.value, i, size[0], a.value);
            b.value = trp_filled_like(b.value, other, size[0], b.value);
        }
    }
    for (int i = 0; b.labels[i]; i++)
        if (axis_of(&a, b.labels[i]) < 0)
            right[strlen(right)] = b.labels[i];

    term result = {0};
    const char *labels = trp_region_printf(args->region, "%s%s%s", batch, left, right);
    int rank = trp_checked_rank(args, strlen(labels));
    memcpy(result.labels, labels, (size_t)rank);
    int batches = (int)strlen(batch), lefts = batches + (int)strlen(left);
    int inners = batches + (int)strlen(inner);
    trp_value x = arrange(&a, trp_region_printf(args->region, "%s%s%s", batch, left, inner));
    trp_value y = arrange(&b, trp_region_printf(args->region, "%s%s%s", batch, inner, right));
    if (!*inner) {
        result.value = multiply(trp_append_axes(x, rank - lefts),
                                trp_insert_axes(y, batches, lefts - batches));
        return result;
    }
    trp_value product =
        trp_product(args, trp_merge_axes(trp_merge_axes(x, lefts, x->rank), batches, lefts),
                    trp_merge_axes(trp_merge_axes(y, inners, y->rank), batches, inners));
    trp_sym dims[TRP_MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = i < batches ? product->dims[i]
                  : i < lefts ? x->dims[i]
                              : y->dims[i - lefts + inners];
    result.value = trp_reshape(product, rank, dims);
    return result;
}

static term parse_result(const trp_node_args *args, const char *text, const size_t *uses)
{
    term result = {0};
    int ellipsis_rank = 0;
    for (int label = 1; label <= LAST_ELLIPSIS_LABEL; label++)
        ellipsis_rank += uses[label] > 0;
    if (!*text) {
        /* With no arrow: the ellipsis, then each letter that occurs once, in order. */
        for (int label = 1, count = 0; label < LABEL_COUNT; label++)
            if (uses[label] == 1 || (uses[label] && label <= LAST_ELLIPSIS_LABEL))
                result.labels[trp_checked_rank(args, (size_t)++count) - 1] = (char)label;
    } else if (strncmp(text, "->", 2) != 0 || *parse_term(args, text + 2, ellipsis_rank, &result)) {
        TRP_REJECT(args, "the equation does not fit the inputs at '%s'", text);
    }
    for (int i = 0; result.labels[i]; i++)
        if (!uses[(int)result.labels[i]] || axis_of(&result, result.labels[i]) != i)
            TRP_REJECT(args, "a label of the result is repeated, or in no operand");
    return result;
}

static void einsum(const trp_node_args *args)
{
    const trp_attribute *equation = trp_required_attr(args, "equation", TRP_ATTRIBUTE_STRINGS);
    const char *text = equation->count ? equation->strings[0] : "";
    size_t count = args->op.input_count, uses[LABEL_COUNT] = {0};
    term *terms = TRP_NEW_ARRAY(args->region, term, count);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && *text++ != ',')
            TRP_REJECT(args, "the equation has %zu operands, but there are %zu inputs", i, count);
        terms[i].value = trp_in(args, i);
        text = parse_term(args, text, 0, &terms[i]);
        for (const char *label = terms[i].labels; *label; label++)
            uses[(int)*label]++;
    }
    term result = parse_result(args, text, uses);
    for (const char *label = result.labels; *label; label++)
        uses[(int)*label]++;
    for (size_t i = 0; i < count; i++) {
        take_diagonals(&terms[i], uses);
        sum_unused(&terms[i], uses);
        if (i > 0)
            terms[0] = contract(args, terms[0], terms[i], uses);
    }
    args->out[0] = arrange(&terms[0], result.labels);
}

/* ---- Det ---- */

/* One column of Gaussian elimination with partial pivoting. Carried: the matrix and the product. */
static void eliminate(void *context, trp_value trip, const trp_value *carried, trp_value *results)
{
    const trp_node_args *args = context;
    trp_value matrix = carried[0], here = trp_insert_axis(trip, 0);
    int rows = matrix->rank - 2, columns = rows + 1;
    trp_value row = trp_positions(args->graph, TRP_I64, matrix->dims[rows], 1);
    trp_value sizes = trp_unary(TRP_OP_ABS, trp_take(matrix, columns, here));
    trp_value best = trp_position_of(
        TRP_OP_REDUCE_MAX, trp_select(less(row, trip), number(sizes, -1), sizes), rows, false);
    matrix = trp_take_along(
        matrix, rows, trp_select(equal(row, trip), best, trp_select(equal(row, best), trip, row)));
    trp_value pivot_row = trp_take(matrix, rows, here), pivot = trp_take(pivot_row, columns, here);
    trp_value factors = trp_select(equal(pivot, number(pivot, 0)), pivot,
                                   divide(trp_take(matrix, columns, here), pivot));
    results[1] = subtract(matrix, multiply(factors, pivot_row));
    results[2] =
        multiply(carried[1], trp_select(equal(best, trip), pivot, trp_unary(TRP_OP_NEG, pivot)));
}

static void determinant(const trp_node_args *args)
{
    trp_value x = trp_expect_rank(args, 0, 2, TRP_MAX_RANK);
    TRP_REQUIRE(args->graph, trp_sym_equal(last_dim(x), x->dims[x->rank - 2]),
                "shape {} does not end in a square", TRP_SHAPE_OF(x));
    trp_value ones = trp_append_axes(trp_expand(number(x, 1), x->rank - 2, x->dims), 2);
    trp_value results[2];
    trp_loop(args->graph,
             &(trp_loop_spec){trp_from_sym(args->graph, last_dim(x)), NULL, (trp_value[]){x, ones},
                              2, 0, eliminate, (void *)args},
             results);
    args->out[0] = trp_remove_axes(results[1], axis_span(x->rank - 2, x->rank));
}

static const trp_op_def rows[] = {
    {"Det", 11, 1, 1, 1, TRP_FLOATS, determinant, TRP_IN_F32},
    {"Einsum", 12, 1, TRP_MANY, 1, TRP_NUMBERS, einsum},
    {"Gemm", 1, 2, 3, 1, TRP_NUMBERS, gemm, .ignored = "broadcast"},
    {"GroupedMatMul", 29, 3, 4, 1, TRP_FLOATS, grouped_matmul, TRP_IN_F32},
    {"MatMul", 1, 2, 2, 1, TRP_NUMBERS, matmul},
};
TRP_FAMILY(trp_matrix_ops, "Matrices", rows);
