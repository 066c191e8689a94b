#include "reference.h"

#include "tensor/dtype.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static scalar narrow(trp_dtype dtype, scalar value)
{
    char element[sizeof(int64_t)];
    write_scalar(dtype, element, value);
    return read_scalar(dtype, element);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double real_op(trp_scalar_op op, double a, double b)
{
    static double (*const functions[TRP_OP_COUNT])(double) = {
        [TRP_OP_ABS] = fabs,        [TRP_OP_FLOOR] = floor, [TRP_OP_CEIL] = ceil,
        [TRP_OP_ROUND] = nearbyint, [TRP_OP_SQRT] = sqrt,   [TRP_OP_EXP] = exp,
        [TRP_OP_LOG] = log,         [TRP_OP_LOG1P] = log1p, [TRP_OP_SIGMOID] = sigmoid,
        [TRP_OP_TANH] = tanh,       [TRP_OP_ERF] = erf,     [TRP_OP_SIN] = sin,
        [TRP_OP_COS] = cos,         [TRP_OP_TAN] = tan,     [TRP_OP_ASIN] = asin,
        [TRP_OP_ACOS] = acos,       [TRP_OP_ATAN] = atan,   [TRP_OP_SINH] = sinh,
        [TRP_OP_COSH] = cosh,       [TRP_OP_ASINH] = asinh, [TRP_OP_ACOSH] = acosh,
        [TRP_OP_ATANH] = atanh,
    };
    switch (op) {
    case TRP_OP_NEG: return -a;
    case TRP_OP_ADD: return a + b;
    case TRP_OP_SUB: return a - b;
    case TRP_OP_MUL: return a * b;
    case TRP_OP_DIV: return a / b;
    case TRP_OP_REM: return fmod(a, b);
    case TRP_OP_POW: return pow(a, b);
    case TRP_OP_MAX: return isnan(a) || a > b ? a : b;
    case TRP_OP_MIN: return isnan(a) || a < b ? a : b;
    default: return functions[op](a);
    }
}

static bool is_less(trp_dtype dtype, scalar a, scalar b)
{
    if (trp_dtype_is_float(dtype))
        return a.real < b.real;
    return trp_dtype_is_signed(dtype) ? a.integer < b.integer
                                      : (uint64_t)a.integer < (uint64_t)b.integer;
}

static bool is_equal(scalar a, scalar b)
{
    return a.real == b.real && a.integer == b.integer;
}

static uint64_t quotient(bool is_signed, uint64_t a, uint64_t b)
{
    if (b == 0)
        return 0;
    return !is_signed ? a / b : b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t power(uint64_t base, uint64_t exponent)
{
    uint64_t root = exponent ? power(base, exponent / 2) : 1;
    return root * root * (exponent % 2 ? base : 1);
}

static uint64_t integer_op(trp_scalar_op op, trp_dtype dtype, scalar first, scalar second)
{
    uint64_t a = (uint64_t)first.integer, b = (uint64_t)second.integer;
    bool is_signed = trp_dtype_is_signed(dtype);
    switch (op) {
    case TRP_OP_NEG: return -a;
    case TRP_OP_ABS: return is_signed && first.integer < 0 ? -a : a;
    case TRP_OP_NOT: return dtype == TRP_BOOL ? !a : ~a;
    case TRP_OP_ADD: return a + b;
    case TRP_OP_SUB: return a - b;
    case TRP_OP_MUL: return a * b;
    case TRP_OP_DIV: return quotient(is_signed, a, b);
    case TRP_OP_REM: return b ? a - quotient(is_signed, a, b) * b : 0;
    case TRP_OP_POW:
        return is_signed && second.integer < 0 && a != 1 && a != UINT64_MAX ? 0 : power(a, b);
    case TRP_OP_MAX: return is_less(dtype, first, second) ? b : a;
    case TRP_OP_MIN: return is_less(dtype, first, second) ? a : b;
    case TRP_OP_AND: return a & b;
    case TRP_OP_OR: return a | b;
    case TRP_OP_XOR: return a ^ b;
    case TRP_OP_SHIFT_LEFT: return b < 64 ? a << b : 0;
    default: return is_signed ? (uint64_t)(first.integer >> TRP_MIN(b, 63)) : b < 64 ? a >> b : 0;
    }
}

static scalar apply(trp_scalar_op op, trp_dtype dtype, scalar a, scalar b)
{
    if (op == TRP_OP_STORE)
        return b;
    if (trp_dtype_is_float(dtype))
        return (scalar){real_op(op, a.real, b.real)};
    return narrow(dtype, (scalar){.integer = (int64_t)integer_op(op, dtype, a, b)});
}

static scalar identity(trp_scalar_op op, trp_dtype dtype)
{
    if (op == TRP_OP_ADD || op == TRP_OP_MUL)
        return narrow(dtype, (scalar){op == TRP_OP_MUL, op == TRP_OP_MUL});
    uint64_t lowest =
        trp_dtype_is_signed(dtype) ? (uint64_t)1 << (8 * trp_dtype_size(dtype) - 1) : 0;
    return narrow(dtype, op == TRP_OP_MAX ? (scalar){-INFINITY, (int64_t)lowest}
                                          : (scalar){INFINITY, (int64_t)~lowest});
}

static scalar cast(trp_dtype from, trp_dtype to, scalar a)
{
    if (to == TRP_BOOL)
        return (scalar){.integer = !is_equal(a, (scalar){0})};
    if (trp_dtype_is_float(from))
        return narrow(to, (scalar){a.real, trp_dtype_is_float(to) ? 0 : (int64_t)a.real});
    return narrow(
        to, (scalar){from == TRP_U64 ? (double)(uint64_t)a.integer : (double)a.integer, a.integer});
}

/* ---- Areas ---- */

typedef struct machine {
    const sample *made;
    int64_t at[TRP_MAX_RANK];
    scalar result;
    scalar values[TRP_MAX_INSTRUCTIONS];
} machine;

/* An empty row still has its own values, which may be all that exists. */
static bool has_elements(const trp_operand *view)
{
    for (int axis = 0; axis < view->rank; axis++)
        if (view->dims[axis] == 0 && view->strides[axis] != 0)
            return false;
    return true;
}

static scalar evaluate(const machine *state, int position)
{
    const trp_instruction *code = state->made->launch.area.code, *own = &code[position];
    scalar a = state->values[own->args[0]], b = state->values[own->args[1]];
    trp_dtype given = code[own->args[0]].dtype;
    switch (own->op) {
    case TRP_OP_LOAD:
        return has_elements(&state->made->operands[own->index])
                   ? load(state->made, own->index, state->at)
                   : (scalar){0};
    case TRP_OP_CONSTANT:
        return trp_dtype_is_float(own->dtype) ? (scalar){own->real}
                                              : (scalar){.integer = own->integer};
    case TRP_OP_INDEX: return (scalar){.integer = state->at[own->index]};
    case TRP_OP_RESULT: return state->result;
    case TRP_OP_STORE: return a;
    case TRP_OP_CAST: return cast(given, own->dtype, a);
    case TRP_OP_EQUAL: return (scalar){.integer = is_equal(a, b)};
    case TRP_OP_LESS: return (scalar){.integer = is_less(given, a, b)};
    case TRP_OP_LESS_EQUAL: return (scalar){.integer = is_less(given, a, b) || is_equal(a, b)};
    case TRP_OP_SELECT: return a.integer ? b : state->values[own->args[2]];
    default:
        return trp_scalar_op_reduces(own->op) ? state->values[position]
                                              : apply(own->op, own->dtype, a, b);
    }
}

static void evaluate_up_to(machine *state, int end)
{
    for (int i = 0; i < end; i++)
        state->values[i] = evaluate(state, i);
}

static void do_stores(machine *state, uint32_t per_row)
{
    const sample *made = state->made;
    const trp_instruction *code = made->launch.area.code;
    evaluate_up_to(state, made->launch.area.length);
    for (int i = 0; i < made->launch.area.length; i++)
        if (code[i].op == TRP_OP_STORE &&
            (made->operands[code[i].index].flags & TRP_OPERAND_PER_ROW) == per_row)
            store(made, code[i].index, state->at, state->values[i]);
}

static void run_row(machine *state)
{
    static const trp_scalar_op combiners[] = {TRP_OP_ADD, TRP_OP_MUL, TRP_OP_MAX, TRP_OP_MIN};
    const trp_area *area = &state->made->launch.area;
    int rank = area->row_rank;
    const int64_t *dims = area->dims + area->rank - rank;
    int64_t *at = state->at + area->rank - rank;
    for (int i = 0; i < area->length; i++) {
        const trp_instruction *own = &area->code[i];
        if (!trp_scalar_op_reduces(own->op))
            continue;
        trp_scalar_op op = combiners[own->op - TRP_OP_REDUCE_SUM];
        state->values[i] = identity(op, own->dtype);
        for (bool more = !is_empty(rank, dims); more; more = next_point(rank, dims, at)) {
            evaluate_up_to(state, i);
            state->values[i] = apply(op, own->dtype, state->values[i], state->values[own->args[0]]);
        }
    }
    if (rank > 0)
        do_stores(state, TRP_OPERAND_PER_ROW);
    for (bool more = !is_empty(rank, dims); more; more = next_point(rank, dims, at))
        do_stores(state, 0);
}

static void run_area(const sample *made)
{
    const trp_area *area = &made->launch.area;
    machine state = {made};
    EACH_POINT (row, area->rank - area->row_rank, area->dims) {
        memcpy(state.at, row, sizeof state.at);
        run_row(&state);
    }
}

/* ---- The other primitives ---- */

/* A line of an operand's elements. */
typedef struct elements {
    const char *first;
    int64_t stride;
} elements;

static elements along(const sample *made, int operand, const int64_t *at, int axis)
{
    const trp_operand *view = &made->operands[operand];
    return (elements){made->memory[view->tensor].bytes + offset_at(made, operand, at),
                      view->strides[axis] * (int64_t)trp_dtype_size(view->dtype)};
}

static void add_products(const sample *made, scalar *sum, elements a, elements b, int64_t count)
{
    const trp_dtype a_type = made->operands[0].dtype, b_type = made->operands[1].dtype;
    /* The tests spend most of their time here, some of them under emulation. */
    if (a_type == TRP_F32 && b_type == TRP_F32) {
        for (int64_t k = 0; k < count; k++)
            sum->real += (double)*(const float *)(a.first + k * a.stride) *
                         *(const float *)(b.first + k * b.stride);
        return;
    }
    const int64_t zero_point = b_type == TRP_I8 ? load(made, 2, NULL).integer : 0;
    for (int64_t k = 0; k < count; k++) {
        scalar x = read_scalar(a_type, a.first + k * a.stride);
        scalar w = read_scalar(b_type, b.first + k * b.stride);
        sum->real += x.real * w.real;
        sum->integer += (x.integer - zero_point) * w.integer;
    }
}

static scalar matmul_at(const sample *made, const int64_t *at)
{
    int last = made->launch.area.rank - 1;
    int64_t in_a[TRP_MAX_RANK], in_b[TRP_MAX_RANK];
    memcpy(in_a, at, sizeof in_a);
    memcpy(in_b, at, sizeof in_b);
    scalar sum = {0};
    in_a[last] = in_b[last - 1] = 0;
    add_products(made, &sum, along(made, 0, in_a, last), along(made, 1, in_b, last - 1),
                 made->operands[0].dims[last]);
    return sum;
}

/* Fills in the spatial axes of `in_x`. False if that is in the padding. */
static bool slide(const sample *made, const int64_t *at, const int64_t *tap, int64_t *in_x)
{
    const trp_window *window = &made->launch.window;
    for (int i = 0; i < window->rank; i++) {
        in_x[2 + i] =
            at[2 + i] * window->strides[i] + tap[i] * window->dilations[i] - window->pads[i];
        if (in_x[2 + i] < 0 || in_x[2 + i] >= made->operands[0].dims[2 + i])
            return false;
    }
    return true;
}

static scalar conv_at(const sample *made, const int64_t *at)
{
    const trp_operand *weights = &made->operands[1];
    int64_t group = at[1] / (weights->dims[0] / made->launch.window.groups);
    scalar sum = {0};
    int64_t in_x[TRP_MAX_RANK] = {at[0], group * weights->dims[1]}, in_w[TRP_MAX_RANK] = {at[1]};
    EACH_POINT (tap, weights->rank - 2, weights->dims + 2) {
        memcpy(in_w + 2, tap, 3 * sizeof *tap);
        if (slide(made, at, tap, in_x))
            add_products(made, &sum, along(made, 0, in_x, 1), along(made, 1, in_w, 1),
                         weights->dims[1]);
    }
    return sum;
}

static void run_product(const sample *made)
{
    machine state = {made};
    EACH_POINT (at, made->launch.area.rank, made->launch.area.dims) {
        memcpy(state.at, at, sizeof state.at);
        state.result =
            made->launch.primitive == TRP_PRIM_CONV ? conv_at(made, at) : matmul_at(made, at);
        do_stores(&state, 0);
    }
}

static void run_pool(const sample *made)
{
    const trp_launch *launch = &made->launch;
    const trp_operand *y = &made->operands[1];
    EACH_POINT (at, y->rank, y->dims) {
        scalar total = identity(launch->combine, y->dtype);
        EACH_POINT (tap, launch->window.rank, launch->window.sizes) {
            int64_t in_x[TRP_MAX_RANK] = {at[0], at[1]};
            if (slide(made, at, tap, in_x))
                total = apply(launch->combine, y->dtype, total, load(made, 0, in_x));
        }
        store(made, 1, at, total);
    }
}

static trp_status run_indexed(const sample *made)
{
    const trp_operand *table = &made->operands[0], *y = &made->operands[1];
    EACH_POINT (at, y->rank, y->dims) {
        int64_t in_table[TRP_MAX_RANK];
        memcpy(in_table, at, sizeof in_table);
        for (int axis = y->rank; axis < table->rank; axis++) {
            int64_t index = load(made, 2 + axis - y->rank, at).integer, extent = table->dims[axis];
            if (index < -extent || index >= extent)
                return TRP_ERR_RANGE;
            in_table[axis] = index < 0 ? index + extent : index;
        }
        scalar found = load(made, 0, in_table);
        if (made->launch.primitive == TRP_PRIM_GATHER)
            store(made, 1, at, found);
        else
            store(made, 0, in_table,
                  apply(made->launch.combine, y->dtype, found, load(made, 1, at)));
    }
    return TRP_OK;
}

typedef struct sort_item {
    scalar value;
    int64_t position;
} sort_item;

/* NaN is the largest. */
static bool sorts_below(trp_dtype dtype, scalar a, scalar b)
{
    return is_less(dtype, a, b) || (isnan(b.real) && !isnan(a.real));
}

static int compare_items(const void *first, const void *second, void *context)
{
    const sample *made = context;
    const sort_item *a = first, *b = second;
    trp_dtype dtype = made->operands[0].dtype;
    int order = sorts_below(dtype, b->value, a->value) - sorts_below(dtype, a->value, b->value);
    if (order == 0)
        return a->position < b->position ? -1 : 1;
    return made->launch.combine == TRP_OP_MIN ? order : -order;
}

static void run_sort(const sample *made)
{
    const trp_operand *x = &made->operands[0];
    int last = x->rank - 1;
    sort_item *items = TRP_NEW_ARRAY(made->region, sort_item, (size_t)x->dims[last]);
    EACH_POINT (at, last, x->dims) {
        for (at[last] = 0; at[last] < x->dims[last]; at[last]++)
            items[at[last]] = (sort_item){load(made, 0, at), at[last]};
        qsort_r(items, (size_t)x->dims[last], sizeof *items, compare_items, (void *)made);
        for (at[last] = 0; at[last] < made->operands[1].dims[last]; at[last]++) {
            store(made, 1, at, items[at[last]].value);
            store(made, 2, at, (scalar){.integer = items[at[last]].position});
        }
    }
}

static void run_scan(const sample *made)
{
    const trp_operand *x = &made->operands[0];
    scalar total = {0};
    EACH_POINT (at, x->rank, x->dims) {
        total = apply(at[x->rank - 1] ? made->launch.combine : TRP_OP_STORE, x->dtype, total,
                      load(made, 0, at));
        total = narrow(trp_dtype_is_half(x->dtype) ? TRP_F32 : x->dtype, total);
        store(made, 1, at, total);
    }
}

static double overlap(const sample *made, int64_t row, int64_t a, int64_t b)
{
    double areas[2] = {1, 1}, shared = 1;
    for (int64_t axis = 0; axis < 2; axis++) {
        double low = -INFINITY, high = INFINITY;
        for (int i = 0; i < 2; i++) {
            double one = load(made, 2, (int64_t[]){row, i ? b : a, axis}).real;
            double other = load(made, 2, (int64_t[]){row, i ? b : a, axis + 2}).real;
            areas[i] *= fabs(one - other);
            low = fmax(low, fmin(one, other));
            high = fmin(high, fmax(one, other));
        }
        shared *= fmax(high - low, 0);
    }
    return shared / (areas[0] + areas[1] - shared);
}

/* Each place goes to the best box that no earlier one rules out. The cases have one leading axis.
 */
static void run_suppression(const sample *made)
{
    EACH_POINT (at, 2, made->operands[1].dims) {
        int64_t row = at[0], best = -1;
        double best_score = load(made, 4, at).real;
        for (int64_t box = 0; box < made->operands[0].dims[1]; box++) {
            double score = load(made, 0, (int64_t[]){row, box}).real;
            bool wins = score > best_score;
            for (int64_t place = 0; wins && place < at[1]; place++) {
                int64_t earlier = load(made, 1, (int64_t[]){row, place}).integer;
                wins = earlier >= 0 && earlier != box &&
                       !(overlap(made, row, box, earlier) > load(made, 3, at).real);
            }
            best = wins ? box : best;
            best_score = wins ? score : best_score;
        }
        store(made, 1, at, (scalar){.integer = best});
    }
}

static trp_tree_record load_record(const sample *made, int64_t position)
{
    trp_tree_record record;
    memcpy(&record, made->memory[2].bytes + offset_at(made, 2, (int64_t[TRP_MAX_RANK]){position}),
           sizeof record);
    return record;
}

static void run_trees(const sample *made)
{
    const trp_scalar_op combine = made->launch.combine;
    EACH_POINT (at, 2, made->operands[1].dims) {
        scalar total = {combine == TRP_OP_ADD ? 0 : combine == TRP_OP_MIN ? INFINITY : -INFINITY};
        for (int64_t position = 0; position < made->operands[2].dims[0];) {
            const trp_tree tree = load_record(made, position++).tree;
            int32_t next = tree.node_count ? 0 : ~0;
            while (next >= 0) {
                const trp_tree_node node = load_record(made, position + next).node;
                const double x = load(made, 0, (int64_t[TRP_MAX_RANK]){at[0], node.feature}).real;
                next = node.next[isnan(x) ? node.missing : !(x <= node.threshold)];
            }
            const int64_t target = at[1] - tree.first_target;
            const int64_t value[TRP_MAX_RANK] = {tree.first_value + ~next * tree.target_count +
                                                 target};
            if (target >= 0 && target < tree.target_count)
                total = apply(combine, TRP_F64, total, load(made, 3, value));
            position += tree.node_count;
        }
        store(made, 1, at, total);
    }
}

trp_status run_reference(const sample *made)
{
    static void (*const runners[])(const sample *) = {
        [TRP_PRIM_AREA] = run_area,
        [TRP_PRIM_MATMUL] = run_product,
        [TRP_PRIM_CONV] = run_product,
        [TRP_PRIM_POOL] = run_pool,
        [TRP_PRIM_SORT] = run_sort,
        [TRP_PRIM_SCAN] = run_scan,
        [TRP_PRIM_SUPPRESS] = run_suppression,
        [TRP_PRIM_TREES] = run_trees,
    };
    if (!runners[made->launch.primitive])
        return run_indexed(made);
    runners[made->launch.primitive](made);
    return TRP_OK;
}
