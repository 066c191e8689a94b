/* A pattern is a list of steps, each of which moves from a value to an instruction that reads it.
 * It matches if that accounts for every store. */
#include "epilogue/match.h"

#include <math.h>

typedef struct walk {
    const trp_launch *launch;
    int column_axis;
    int at;            /* The instruction whose value has been accounted for. */
    int stores_missed; /* How many have not been. */
} walk;

/* Starts at the last instruction of a kind. */
static walk walk_from(const trp_launch *launch, int column_axis, trp_scalar_op start)
{
    walk path = {launch, column_axis};
    for (int i = 0; i < launch->area.length; i++) {
        path.stores_missed += launch->area.code[i].op == TRP_OP_STORE;
        path.at = launch->area.code[i].op == start ? i : path.at;
    }
    return path;
}

static bool reads(const trp_instruction *instruction, int value)
{
    for (int i = 0; i < trp_scalar_op_arity(instruction->op); i++)
        if (instruction->args[i] == value)
            return true;
    return false;
}

/* The first instruction of this kind that reads the value; or NULL. */
static const trp_instruction *reader(const walk *path, trp_scalar_op op, trp_dtype dtype)
{
    const trp_area *area = &path->launch->area;
    for (int i = path->at + 1; i < area->length; i++)
        if (area->code[i].op == op && area->code[i].dtype == dtype &&
            reads(&area->code[i], path->at))
            return &area->code[i];
    return NULL;
}

static bool move_to(walk *path, const trp_instruction *instruction)
{
    if (instruction)
        path->at = (int)(instruction - path->launch->area.code);
    return instruction != NULL;
}

static bool take(walk *path, trp_scalar_op op, trp_dtype dtype)
{
    return move_to(path, reader(path, op, dtype));
}

/* The other argument of a binary instruction, if it is of this kind. */
static const trp_instruction *partner(const walk *path, const trp_instruction *binary,
                                      trp_scalar_op kind)
{
    if (!binary ||
        ((binary->op == TRP_OP_SUB || binary->op == TRP_OP_DIV) && binary->args[0] != path->at))
        return NULL;
    const trp_instruction *other =
        &path->launch->area.code[binary->args[binary->args[0] == path->at]];
    return other->op == kind ? other : NULL;
}

/* A bound may be infinite. */
static bool take_constant(walk *path, trp_scalar_op op, float *out)
{
    const trp_instruction *binary = reader(path, op, TRP_F32);
    const trp_instruction *constant = partner(path, binary, TRP_OP_CONSTANT);
    const bool is_bound = op == TRP_OP_MAX || op == TRP_OP_MIN;
    if (!constant || (is_bound ? isnan(constant->real) : !isfinite((float)constant->real)))
        return false;
    *out = (float)constant->real;
    return move_to(path, binary);
}

static bool has_adjacent_columns(const walk *path, int index, trp_axes *out_rows)
{
    const trp_operand *operand = &path->launch->operands[index];
    *out_rows = trp_axes_of(operand, operand->rank, path->column_axis);
    return operand->strides[path->column_axis] == 1 || operand->dims[path->column_axis] == 1;
}

/* ---- An epilogue in registers ---- */

static void take_addend(walk *path, bool is_vector, int32_t *out, trp_axes *out_rows)
{
    const trp_instruction *sum = reader(path, TRP_OP_ADD, TRP_F32);
    const trp_instruction *load = partner(path, sum, TRP_OP_LOAD);
    if (load && has_adjacent_columns(path, load->index, out_rows) &&
        (!is_vector || trp_axes_are_broadcast(out_rows))) {
        *out = load->index;
        move_to(path, sum);
    }
}

/* Dividing by a power of two is exactly a product. */
static bool take_scale(walk *path, float *out)
{
    walk ahead = *path;
    int exponent;
    if (!take_constant(&ahead, TRP_OP_MUL, out)) {
        if (!take_constant(&ahead, TRP_OP_DIV, out) || frexpf(*out, &exponent) != 0.5F)
            return false;
        *out = 1 / *out;
    }
    if (isnormal(*out))
        *path = ahead;
    return isnormal(*out);
}

/* An activation runs to the store, so no step after it finds anything. */
static void take_activation(walk *path, trp_activation *out)
{
    const trp_area *area = &path->launch->area;
    if (out->kind == TRP_GATE_NONE && trp_match_activation(area, path->at, out))
        path->at = area->code[area->length - 1].args[0];
}

static bool match_finish(walk path, trp_output *out)
{
    trp_finish *finish = &out->finish;
    take_activation(&path, &out->activation);
    take_addend(&path, true, &out->bias, &out->residual_rows);
    take_activation(&path, &out->activation);
    finish->scales = take_scale(&path, &finish->scale);
    take_activation(&path, &out->activation);
    take_addend(&path, false, &out->residual, &out->residual_rows);
    take_activation(&path, &out->activation);
    finish->raises = take_constant(&path, TRP_OP_MAX, &finish->low);
    take_activation(&path, &out->activation);
    finish->lowers = take_constant(&path, TRP_OP_MIN, &finish->high);
    take_activation(&path, &out->activation);
    const trp_instruction *store = reader(&path, TRP_OP_STORE, TRP_F32);
    if (!store || path.stores_missed != 1)
        return false;
    out->target = store->index;
    return has_adjacent_columns(&path, store->index, &out->target_rows);
}

/* ---- A requantiser ---- */

static bool describe(const walk *path, int index, bool is_vector, trp_row_operand *out)
{
    trp_axes rows;
    if (!has_adjacent_columns(path, index, &rows) || rows.rank > 1 ||
        (is_vector && rows.strides[0] != 0))
        return false;
    *out = (trp_row_operand){index, rows.strides[0]};
    return true;
}

static bool take_operand(walk *path, trp_scalar_op op, trp_dtype dtype, bool is_vector,
                         trp_row_operand *out)
{
    const trp_instruction *binary = reader(path, op, dtype);
    const trp_instruction *load = partner(path, binary, TRP_OP_LOAD);
    return load && describe(path, load->index, is_vector, out) && move_to(path, binary);
}

static void take_store(walk *path, trp_row_operand *out)
{
    const trp_instruction *store =
        reader(path, TRP_OP_STORE, path->launch->area.code[path->at].dtype);
    path->stores_missed -= store && describe(path, store->index, false, out);
}

static bool is_whole_within(float value, float low, float high)
{
    return value == floorf(value) && value >= low && value <= high;
}

/* Follows a value back to the bytes that it was dequantised from, if it was. */
static const trp_instruction *find_bytes(const trp_instruction *code, const trp_instruction *value,
                                         trp_dequantizer *out)
{
    *out = (trp_dequantizer){0, 1};
    if (value->op == TRP_OP_MUL && code[value->args[1]].op == TRP_OP_CONSTANT) {
        out->factor = (float)code[value->args[1]].real;
        value = &code[value->args[0]];
    }
    if (value->op == TRP_OP_SUB && code[value->args[1]].op == TRP_OP_CONSTANT) {
        out->zero_point = (float)code[value->args[1]].real;
        value = &code[value->args[0]];
    }
    if (value->op != TRP_OP_CAST)
        return NULL;
    value = &code[value->args[0]];
    const bool is_byte = value->dtype == TRP_U8 || value->dtype == TRP_I8;
    return is_byte && is_whole_within(out->zero_point, INT8_MIN, UINT8_MAX) ? value : NULL;
}

static void take_residual(walk *path, trp_rounding *out)
{
    const trp_instruction *code = path->launch->area.code;
    const trp_instruction *sum = reader(path, TRP_OP_ADD, TRP_F32);
    if (!sum)
        return;
    const trp_instruction *addend = &code[sum->args[sum->args[0] == path->at]];
    const trp_instruction *bytes = find_bytes(code, addend, &out->of_residual);
    const trp_instruction *load = bytes ? bytes : addend;
    if (load->op == TRP_OP_LOAD && describe(path, load->index, false, &out->residual)) {
        out->residual_dtype = load->dtype;
        move_to(path, sum);
    }
}

/* A maximum, or `bound < x ? x : bound`, which differs in taking the bound for NaN. */
static bool take_lowest_code(walk *path, float *out)
{
    const trp_instruction *code = path->launch->area.code;
    const trp_instruction *choice = reader(path, TRP_OP_SELECT, TRP_F32);
    if (!choice)
        return take_constant(path, TRP_OP_MAX, out) && *out == 0;
    const trp_instruction *test = &code[choice->args[0]], *bound = &code[choice->args[2]];
    if (test->op != TRP_OP_LESS || test->args[1] != path->at || choice->args[1] != path->at)
        return false;
    const trp_instruction *limit = &code[test->args[0]];
    *out = (float)bound->real;
    return limit->op == TRP_OP_CONSTANT && bound->op == TRP_OP_CONSTANT &&
           bound->real == limit->real && move_to(path, choice);
}

static float byte_of(const trp_rounding *how, float value)
{
    return fminf(fmaxf(rintf(value / how->divisor) + how->zero_point, how->low), how->high);
}

static bool take_rounding(walk *path, trp_rounding *out)
{
    *out = (trp_rounding){.divisor = 1, .next.factor = 1};
    float floor = -INFINITY, ceiling = INFINITY;
    take_residual(path, out);
    take_constant(path, TRP_OP_MAX, &floor);
    take_constant(path, TRP_OP_MIN, &ceiling);
    take_constant(path, TRP_OP_DIV, &out->divisor);
    if (out->divisor <= 0 || !take(path, TRP_OP_ROUND, TRP_F32))
        return false;
    take_constant(path, TRP_OP_ADD, &out->zero_point);
    if (!take_lowest_code(path, &out->low) || !take_constant(path, TRP_OP_MIN, &out->high) ||
        !take(path, TRP_OP_CAST, out->low < 0 ? TRP_I8 : TRP_U8))
        return false;
    take_store(path, &out->bytes);
    if (take(path, TRP_OP_CAST, TRP_F32)) {
        take_constant(path, TRP_OP_SUB, &out->next.zero_point);
        take_constant(path, TRP_OP_MUL, &out->next.factor);
        take_store(path, &out->reals);
    } else if (path->stores_missed > 0) {
        return false;
    }
    const float least = out->low < 0 ? INT8_MIN : 0, most = least + UINT8_MAX;
    if (!is_whole_within(out->zero_point, least, most) ||
        !is_whole_within(out->next.zero_point, least, most) ||
        !is_whole_within(out->low, least, most) || !is_whole_within(out->high, out->low, most))
        return false;
    out->for_nan = out->low;
    /* Rounding keeps the order, so an activation's clamp can come after it. */
    out->high = byte_of(out, ceiling);
    out->low = byte_of(out, floor);
    return true;
}

static bool is_all_bytes(const trp_requantizer *how)
{
    const trp_rounding *first = how->roundings, *last = first + how->count - 1;
    return !last->reals.operand && (!last->residual.operand || last->residual_dtype != TRP_F32) &&
           (first == last ||
            !(first->residual.operand || first->bytes.operand || first->reals.operand ||
              first->divisor != 1 || first->next.zero_point != first->zero_point));
}

static void match_integer_sums(walk path, trp_output *output)
{
    trp_requantizer *out = &output->requantizer;
    out->scale = 1;
    take_operand(&path, TRP_OP_ADD, TRP_I32, true, &out->offsets);
    if (!take(&path, TRP_OP_CAST, TRP_F32))
        return;
    if (!take_operand(&path, TRP_OP_MUL, TRP_F32, true, &out->scales))
        take_constant(&path, TRP_OP_MUL, &out->scale);
    output->scales_sums = match_finish(path, output);
    if (output->scales_sums)
        return;
    take_operand(&path, TRP_OP_ADD, TRP_F32, true, &out->biases);
    int count = 0;
    while (path.stores_missed > 0)
        if (count == TRP_MOST_ROUNDINGS || !take_rounding(&path, &out->roundings[count++]))
            return;
    out->count = count;
    out->is_all_bytes = count > 0 && is_all_bytes(out);
}

void trp_match_output(const trp_launch *launch, int column_axis, trp_output *out)
{
    *out = (trp_output){.bias = TRP_NO_OPERAND, .residual = TRP_NO_OPERAND};
    const walk path = walk_from(launch, column_axis, TRP_OP_RESULT);
    if (launch->area.length == 0 || launch->area.code[path.at].op != TRP_OP_RESULT)
        return;
    if (launch->area.code[path.at].dtype == TRP_F32)
        out->in_registers = match_finish(path, out);
    else if (launch->area.code[path.at].dtype == TRP_I32)
        match_integer_sums(path, out);
}

/* ---- Softmax ---- */

/* Takes op(x, reduction(x)). */
static bool take_with_reduction(walk *path, trp_scalar_op op, trp_scalar_op reduction)
{
    const trp_instruction *binary = reader(path, op, TRP_F32);
    const trp_instruction *reduced = partner(path, binary, reduction);
    return reduced && reduced->args[0] == path->at && move_to(path, binary);
}

/* Takes `p == p ? p : 0`, or its negation, with which exporters guard fully masked rows. */
static bool take_nan_guard(walk *path)
{
    const trp_instruction *code = path->launch->area.code;
    const trp_instruction *select = reader(path, TRP_OP_SELECT, TRP_F32);
    if (!select)
        return false;
    const trp_instruction *test = &code[select->args[0]];
    const bool is_negated = test->op == TRP_OP_NOT;
    const trp_instruction *equal = is_negated ? &code[test->args[0]] : test;
    const trp_instruction *other = &code[select->args[2 - is_negated]];
    return equal->op == TRP_OP_EQUAL && equal->args[0] == path->at && equal->args[1] == path->at &&
           select->args[1 + is_negated] == path->at && other->op == TRP_OP_CONSTANT &&
           other->real == 0 && move_to(path, select);
}

int trp_match_softmax(const trp_launch *launch, bool *out_zeroes_nan)
{
    if (launch->primitive != TRP_PRIM_AREA || launch->operand_count != 2 ||
        launch->area.row_rank != 1)
        return TRP_NO_OPERAND;
    walk path = walk_from(launch, -1, TRP_OP_LOAD);
    const trp_instruction *load = &launch->area.code[path.at];
    if (load->op != TRP_OP_LOAD || !take_with_reduction(&path, TRP_OP_SUB, TRP_OP_REDUCE_MAX) ||
        !take(&path, TRP_OP_EXP, TRP_F32) ||
        !take_with_reduction(&path, TRP_OP_DIV, TRP_OP_REDUCE_SUM))
        return TRP_NO_OPERAND;
    *out_zeroes_nan = take_nan_guard(&path);
    return take(&path, TRP_OP_STORE, TRP_F32) && path.stores_missed == 1 ? load->index
                                                                         : TRP_NO_OPERAND;
}
