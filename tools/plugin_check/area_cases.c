/* Cases for areas: each op on each type, then a few programs over many shapes. */
#include "cases.h"

#include "tensor/dtype.h"

#include <string.h>

static dim_list area_dims(const sample *made)
{
    dim_list shape = {made->launch.area.rank};
    memcpy(shape.dims, made->launch.area.dims, sizeof shape.dims);
    return shape;
}

static uint32_t row_axes(const sample *made)
{
    const trp_area *area = &made->launch.area;
    return (1u << area->rank) - (1u << (area->rank - area->row_rank));
}

int add_load(sample *made, trp_dtype dtype, uint32_t repeated, contents filling)
{
    int operand = add_operand(made, dtype, area_dims(made), repeated, filling);
    return add_instruction(made, (trp_instruction){TRP_OP_LOAD, dtype, .index = operand});
}

int add_op(sample *made, trp_scalar_op op, int a, int b)
{
    return add_instruction(
        made,
        (trp_instruction){op, trp_scalar_op_compares(op) ? TRP_BOOL : made->code[a].dtype, {a, b}});
}

int add_cast(sample *made, trp_dtype dtype, int a)
{
    if (made->code[a].dtype == dtype)
        return a;
    return add_instruction(made, (trp_instruction){TRP_OP_CAST, dtype, {a}});
}

int add_constant(sample *made, trp_dtype dtype, int number)
{
    trp_instruction constant = {TRP_OP_CONSTANT, dtype, .integer = number};
    if (trp_dtype_is_float(dtype))
        constant.real = number;
    return add_instruction(made, constant);
}

void add_store(sample *made, int a, bool per_row)
{
    trp_dtype dtype = made->code[a].dtype;
    int operand =
        add_operand(made, dtype, area_dims(made), per_row ? row_axes(made) : 0, UNWRITTEN);
    made->operands[operand].flags |= per_row ? TRP_OPERAND_PER_ROW : 0;
    add_instruction(made, (trp_instruction){TRP_OP_STORE, dtype, {a}, operand});
}

static void begin_area(sample *made, dim_list shape, int row_rank)
{
    set_area(made, shape, row_rank);
    uint32_t open = draw(made, 2) ? (uint32_t)draw(made, 1 << shape.rank) : 0;
    for (int i = 0; i < TRP_MAX_OPERANDS; i++)
        made->open_axes[i] = open;
}

/* ---- One op ---- */

static const struct {
    const char *name;
    uint32_t dtypes;
} ops[TRP_OP_COUNT] = {
    [TRP_OP_NEG] = {"neg", TRP_NUMBERS & ~UNSIGNED},
    [TRP_OP_ABS] = {"abs", TRP_NUMBERS},
    [TRP_OP_NOT] = {"not", BITWISE},
    [TRP_OP_FLOOR] = {"floor", TRP_FLOATS},
    [TRP_OP_CEIL] = {"ceil", TRP_FLOATS},
    [TRP_OP_ROUND] = {"round", TRP_FLOATS},
    [TRP_OP_SQRT] = {"sqrt", TRP_FLOATS},
    [TRP_OP_EXP] = {"exp", TRP_FLOATS},
    [TRP_OP_LOG] = {"log", TRP_FLOATS},
    [TRP_OP_LOG1P] = {"log1p", TRP_FLOATS},
    [TRP_OP_SIGMOID] = {"sigmoid", TRP_FLOATS},
    [TRP_OP_TANH] = {"tanh", TRP_FLOATS},
    [TRP_OP_ERF] = {"erf", TRP_FLOATS},
    [TRP_OP_SIN] = {"sin", TRP_FLOATS},
    [TRP_OP_COS] = {"cos", TRP_FLOATS},
    [TRP_OP_TAN] = {"tan", TRP_FLOATS},
    [TRP_OP_ASIN] = {"asin", TRP_FLOATS},
    [TRP_OP_ACOS] = {"acos", TRP_FLOATS},
    [TRP_OP_ATAN] = {"atan", TRP_FLOATS},
    [TRP_OP_SINH] = {"sinh", TRP_FLOATS},
    [TRP_OP_COSH] = {"cosh", TRP_FLOATS},
    [TRP_OP_ASINH] = {"asinh", TRP_FLOATS},
    [TRP_OP_ACOSH] = {"acosh", TRP_FLOATS},
    [TRP_OP_ATANH] = {"atanh", TRP_FLOATS},
    [TRP_OP_REDUCE_SUM] = {"reduce_sum", TRP_NUMBERS},
    [TRP_OP_REDUCE_PRODUCT] = {"reduce_product", TRP_NUMBERS},
    [TRP_OP_REDUCE_MAX] = {"reduce_max", TRP_ALL_TYPES},
    [TRP_OP_REDUCE_MIN] = {"reduce_min", TRP_ALL_TYPES},
    [TRP_OP_ADD] = {"add", TRP_NUMBERS},
    [TRP_OP_SUB] = {"sub", TRP_NUMBERS},
    [TRP_OP_MUL] = {"mul", TRP_NUMBERS},
    [TRP_OP_DIV] = {"div", TRP_NUMBERS},
    [TRP_OP_REM] = {"rem", TRP_NUMBERS},
    [TRP_OP_POW] = {"pow", TRP_FLOATS},
    [TRP_OP_MAX] = {"max", TRP_NUMBERS},
    [TRP_OP_MIN] = {"min", TRP_NUMBERS},
    [TRP_OP_AND] = {"and", BITWISE},
    [TRP_OP_OR] = {"or", BITWISE},
    [TRP_OP_XOR] = {"xor", BITWISE},
    [TRP_OP_SHIFT_LEFT] = {"shift_left", UNSIGNED},
    [TRP_OP_SHIFT_RIGHT] = {"shift_right", UNSIGNED},
    [TRP_OP_EQUAL] = {"equal", TRP_ALL_TYPES},
    [TRP_OP_LESS] = {"less", TRP_NUMBERS},
    [TRP_OP_LESS_EQUAL] = {"less_equal", TRP_NUMBERS},
    [TRP_OP_SELECT] = {"select", TRP_ALL_TYPES},
};

static void make_op(sample *made, const check_case *own)
{
    trp_scalar_op op = (trp_scalar_op)own->variant;
    begin_area(made, DIMS(3, 5, 67), 0);
    trp_instruction instruction = {op, own->dtype};
    for (int i = 0; i < trp_scalar_op_arity(op); i++)
        instruction.args[i] =
            add_load(made, op == TRP_OP_SELECT && i == 0 ? TRP_BOOL : own->dtype, 0, AWKWARD);
    /* Too large to round by way of an integer. */
    if (op == TRP_OP_FLOOR || op == TRP_OP_CEIL || op == TRP_OP_ROUND)
        store(made, 0, (int64_t[TRP_MAX_RANK]){0}, (scalar){-1e20});
    if (trp_scalar_op_compares(op))
        instruction.dtype = TRP_BOOL;
    add_store(made, add_instruction(made, instruction), false);
}

static void make_reduction(sample *made, const check_case *own)
{
    trp_scalar_op op = (trp_scalar_op)own->variant;
    bool orders = op >= TRP_OP_REDUCE_MAX;
    begin_area(made, orders ? DIMS(41, 1, 5) : DIMS(7, 3, 11), 2);
    int x = add_load(made, own->dtype, 0,
                     orders                    ? AWKWARD
                     : op == TRP_OP_REDUCE_SUM ? SMALL
                                               : SIGNS);
    add_store(made, add_op(made, op, x, 0), true);
}

/* A float that is outside an integer type's range has no stated result. */
static void make_cast(sample *made, const check_case *own)
{
    trp_dtype to = (trp_dtype)own->variant;
    contents filling = AWKWARD;
    if (trp_dtype_is_float(own->dtype) && trp_dtype_is_integer(to))
        filling = trp_dtype_is_signed(to) ? SMALL : POSITIVE;
    begin_area(made, DIMS(5, 67), 0);
    add_store(made, add_cast(made, to, add_load(made, own->dtype, 0, filling)), false);
}

/* ---- Programs ---- */

static const struct {
    const char *name;
    dim_list shape;
    int row_rank;
} shapes[] = {
    {"scalar", {0}, 0},
    {"one", {2, {1, 1}}, 1},
    {"no_rows", {2, {0, 5}}, 1},
    {"empty_rows", {3, {3, 2, 0}}, 2},
    {"odd", {3, {3, 7, 13}}, 1},
    {"even", {2, {16, 384}}, 1},
    {"whole", {2, {9, 31}}, 2},
    {"rank_7", {7, {2, 3, 1, 2, 3, 2, 5}}, 3},
    {"many_rows", {2, {4099, 3}}, 1},
    {"long_rows", {2, {2, 70001}}, 1},
};

static void begin_program(sample *made, const check_case *own, bool has_rows)
{
    made->is_dense = draw(made, 3) == 0;
    begin_area(made, shapes[own->variant].shape, has_rows ? shapes[own->variant].row_rank : 0);
}

static uint32_t some_axes(sample *made)
{
    return (uint32_t)draw(made, 1 << made->launch.area.rank);
}

static void make_broadcast(sample *made, const check_case *own)
{
    begin_program(made, own, false);
    int x = add_load(made, own->dtype, 0, SMALL);
    int scale = add_load(made, own->dtype, some_axes(made), SMALL);
    int product = add_op(made, TRP_OP_MUL, x, scale);
    int sum = add_op(made, TRP_OP_ADD, product, add_load(made, own->dtype, some_axes(made), SMALL));
    add_store(made, add_op(made, TRP_OP_MAX, sum, add_constant(made, own->dtype, 1)), false);
    int rank = made->launch.area.rank;
    if (rank > 0) {
        trp_instruction index = {TRP_OP_INDEX, TRP_I64, .index = (int32_t)draw(made, rank)};
        add_store(made, add_instruction(made, index), false);
    }
}

static void make_softmax_in_place(sample *made, const check_case *own)
{
    begin_program(made, own, true);
    int x = add_load(made, own->dtype, 0, SMALL);
    int shifted = add_op(made, TRP_OP_SUB, x, add_op(made, TRP_OP_REDUCE_MAX, x, 0));
    int power = add_op(made, TRP_OP_EXP, shifted, 0);
    add_store(made, add_op(made, TRP_OP_DIV, power, add_op(made, TRP_OP_REDUCE_SUM, power, 0)),
              false);
    made->operands[1] = made->operands[0];
    made->operands[1].flags = TRP_OPERAND_WRITTEN;
    made->absolute_tolerance = 0;
}

static void make_row_totals(sample *made, const check_case *own)
{
    begin_program(made, own, true);
    int x = add_load(made, own->dtype, 0, SMALL);
    int sum = add_op(made, TRP_OP_REDUCE_SUM, x, 0), least = add_op(made, TRP_OP_REDUCE_MIN, x, 0);
    int bias = add_load(made, own->dtype, row_axes(made), SMALL);
    add_store(made, add_op(made, TRP_OP_ADD, sum, bias), true);
    add_store(made, least, true);
    add_store(made, add_op(made, TRP_OP_SUB, x, least), false);
}

void list_area_cases(case_list *list)
{
    for (trp_scalar_op op = 0; op < TRP_OP_COUNT; op++)
        add_cases(list, "area", ops[op].name, ops[op].dtypes,
                  trp_scalar_op_reduces(op) ? make_reduction : make_op, (int)op);
    for (trp_dtype to = 0; TRP_ALL_TYPES >> to; to++)
        if (TRP_ALL_TYPES >> to & 1)
            add_cases(list, "cast", trp_region_printf(list->region, "to_%s", trp_dtype_name(to)),
                      TRP_ALL_TYPES & ~(1u << to), make_cast, (int)to);
    for (int i = 0; i < (int)TRP_COUNTOF(shapes); i++) {
        add_cases(list, "broadcast", shapes[i].name, F32 | 1 << TRP_I64, make_broadcast, i);
        if (shapes[i].row_rank == 0)
            continue;
        add_cases(list, "softmax", shapes[i].name, F32 | 1 << TRP_F64, make_softmax_in_place, i);
        add_cases(list, "totals", shapes[i].name, F32 | 1 << TRP_I32, make_row_totals, i);
    }
}
