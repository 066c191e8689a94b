/* Recognising a requantiser, by following an epilogue from its result onwards. */
#include "axes.h"
#include "epilogue/requantize.h"

#include <math.h>

typedef struct walk {
    const trp_launch *launch;
    int column_axis;
    int at;            /* The instruction whose value has been accounted for. */
    int stores_missed; /* How many have not been. */
} walk;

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

static bool take_constant(walk *path, trp_scalar_op op, float *out)
{
    const trp_instruction *binary = reader(path, op, TRP_F32);
    const trp_instruction *constant = partner(path, binary, TRP_OP_CONSTANT);
    if (!constant || !isfinite((float)constant->real))
        return false;
    *out = (float)constant->real;
    return move_to(path, binary);
}

static bool describe(const walk *path, int index, bool is_vector, trp_row_operand *out)
{
    const trp_operand *operand = &path->launch->operands[index];
    trp_axes rows = trp_axes_of(operand, operand->rank, path->column_axis);
    if (operand->strides[path->column_axis] != 1 || rows.rank > 1 ||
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

static bool take_rounding(walk *path, trp_rounding *out)
{
    *out = (trp_rounding){.floor = -INFINITY, .ceiling = INFINITY, .divisor = 1, .factor = 1};
    take_operand(path, TRP_OP_ADD, TRP_F32, false, &out->residual);
    take_constant(path, TRP_OP_MAX, &out->floor);
    take_constant(path, TRP_OP_MIN, &out->ceiling);
    take_constant(path, TRP_OP_DIV, &out->divisor);
    if (!take(path, TRP_OP_ROUND, TRP_F32))
        return false;
    take_constant(path, TRP_OP_ADD, &out->zero_point);
    if (!take_constant(path, TRP_OP_MAX, &out->low) ||
        !take_constant(path, TRP_OP_MIN, &out->high) ||
        !take(path, TRP_OP_CAST, out->low < 0 ? TRP_I8 : TRP_U8))
        return false;
    take_store(path, &out->bytes);
    if (take(path, TRP_OP_CAST, TRP_F32)) {
        take_constant(path, TRP_OP_SUB, &out->next_zero_point);
        take_constant(path, TRP_OP_MUL, &out->factor);
        take_store(path, &out->reals);
    } else if (path->stores_missed > 0) {
        return false;
    }
    const float least = out->low < 0 ? INT8_MIN : 0, most = least + UINT8_MAX;
    return is_whole_within(out->zero_point, least, most) &&
           is_whole_within(out->next_zero_point, least, most) &&
           is_whole_within(out->low, least, most) && is_whole_within(out->high, out->low, most);
}

void trp_match_requantizer(const trp_launch *launch, int column_axis, trp_requantizer *out)
{
    *out = (trp_requantizer){.scale = 1};
    walk path = {launch, column_axis};
    for (int i = 0; i < launch->area.length; i++) {
        path.stores_missed += launch->area.code[i].op == TRP_OP_STORE;
        path.at = launch->area.code[i].op == TRP_OP_RESULT ? i : path.at;
    }
    take_operand(&path, TRP_OP_ADD, TRP_I32, true, &out->offsets);
    if (!take(&path, TRP_OP_CAST, TRP_F32))
        return;
    if (!take_operand(&path, TRP_OP_MUL, TRP_F32, true, &out->scales))
        take_constant(&path, TRP_OP_MUL, &out->scale);
    take_operand(&path, TRP_OP_ADD, TRP_F32, true, &out->biases);
    int count = 0;
    while (path.stores_missed > 0)
        if (count == TRP_MOST_ROUNDINGS || !take_rounding(&path, &out->roundings[count++]))
            return;
    out->count = count;
}
