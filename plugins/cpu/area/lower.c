/* Turns an area's instructions into nodes. */
#include "area/nodes.h"
#include "half.h"

#include <math.h>

static trp_kind kind_of(trp_dtype dtype)
{
    switch (dtype) {
    case TRP_F32:
    case TRP_F16:
    case TRP_BF16:
        return TRP_KIND_F32;
    case TRP_F64:
        return TRP_KIND_F64;
    case TRP_U32:
    case TRP_I64:
        return TRP_KIND_I64;
    case TRP_U64:
        return TRP_KIND_U64;
    default:
        return TRP_KIND_I32;
    }
}

static bool is_float(trp_kind kind)
{
    return kind == TRP_KIND_F32 || kind == TRP_KIND_F64;
}

static bool is_signed(trp_dtype dtype)
{
    return dtype == TRP_I8 || dtype == TRP_I16 || dtype == TRP_I32 || dtype == TRP_I64;
}

static uint64_t largest_integer(trp_dtype dtype)
{
    int unused_bits = 64 - 8 * trp_cpu_dtype_size(dtype) + is_signed(dtype);
    return dtype == TRP_BOOL ? 1 : UINT64_MAX >> unused_bits;
}

/* ---- Streams ---- */

static int find_stream(lowering *l, trp_stream_source source, int index, trp_dtype dtype)
{
    trp_lowered *out = l->out;
    for (int i = 0; i < out->stream_count; i++)
        if (out->streams[i].source == source && out->streams[i].index == index)
            return i;
    int size = trp_cpu_dtype_size(dtype), width = trp_kind_width(kind_of(dtype));
    bool position = source == TRP_STREAM_POSITION;
    out->streams[out->stream_count] =
        (trp_area_stream){.source = source,
                          .index = index,
                          .dtype = position ? TRP_POSITION_DTYPE : dtype,
                          .size = position ? 1 : size,
                          .width = width,
                          .native = size == width && !position};
    return out->stream_count++;
}

static trp_level level_along(const lowering *l, int axis)
{
    const trp_area *area = &l->launch->area;
    if (area->dims[axis] == 1)
        return TRP_LEVEL_UNIFORM;
    return l->out->by_rows && axis < area->rank - area->row_rank ? TRP_LEVEL_ROW
                                                                 : TRP_LEVEL_ELEMENT;
}

static bool is_per_row(const lowering *l, int operand)
{
    return l->out->by_rows && (l->launch->operands[operand].flags & TRP_OPERAND_PER_ROW);
}

static trp_level operand_level(const lowering *l, int operand)
{
    trp_level level = l->single ? TRP_LEVEL_ELEMENT : TRP_LEVEL_UNIFORM;
    for (int axis = 0; axis < l->launch->area.rank; axis++)
        if (l->launch->operands[operand].strides[axis] != 0)
            level = TRP_MAX(level, level_along(l, axis));
    return is_per_row(l, operand) ? TRP_MIN(level, TRP_LEVEL_ROW) : level;
}

static trp_area_node *load(lowering *l, trp_stream_source source, int index, trp_dtype dtype,
                           trp_level level)
{
    int stream = find_stream(l, source, index, dtype);
    l->out->streams[stream].per_element = level == TRP_LEVEL_ELEMENT;
    return add_node(
        l, (trp_area_node){
               .role = TRP_NODE_STREAM, .kind = kind_of(dtype), .level = level, .stream = stream});
}

static trp_area_node *store(lowering *l, int operand, trp_area_node *value)
{
    trp_dtype dtype = l->launch->operands[operand].dtype;
    int stream = find_stream(l, TRP_STREAM_OPERAND, operand, dtype);
    if (value->narrowed_to == dtype)
        value = value->before_narrowing;
    trp_level level = is_per_row(l, operand) ? TRP_LEVEL_ROW : TRP_LEVEL_ELEMENT;
    trp_area_node *node = add_node(l, (trp_area_node){.role = TRP_NODE_STORE,
                                                      .kind = value->kind,
                                                      .level = level,
                                                      .args = {value},
                                                      .stream = stream});
    l->out->streams[stream].written = true;
    l->out->streams[stream].per_element = node->level == TRP_LEVEL_ELEMENT;
    return node;
}

/* ---- Casts ---- */

static trp_area_node *is_nonzero(lowering *l, trp_kind kind, trp_area_node *value)
{
    trp_area_node *is_zero = binary(l, TRP_OP_EQUAL, kind, value, bits(l, kind, 0));
    return binary(l, TRP_OP_XOR, TRP_KIND_I32, is_zero, bits(l, TRP_KIND_I32, 1));
}

static trp_area_node *narrowing(trp_area_node *value, trp_dtype dtype, trp_area_node *narrowed)
{
    narrowed->before_narrowing = value;
    narrowed->narrowed_to = dtype;
    return narrowed;
}

/* Brings an integer back into the range of a type narrower than its kind. */
static trp_area_node *wrap(lowering *l, trp_dtype dtype, trp_area_node *value)
{
    trp_kind kind = kind_of(dtype);
    int spare_bits = 8 * (trp_kind_width(kind) - trp_cpu_dtype_size(dtype));
    if (is_float(kind) || spare_bits == 0)
        return value;
    if (dtype == TRP_BOOL)
        return is_nonzero(l, kind, value);
    if (!is_signed(dtype))
        return narrowing(value, dtype,
                         binary(l, TRP_OP_AND, kind, value, bits(l, kind, largest_integer(dtype))));
    trp_area_node *shift = bits(l, kind, spare_bits);
    trp_area_node *raised = binary(l, TRP_OP_SHIFT_LEFT, kind, value, shift);
    return narrowing(value, dtype, binary(l, TRP_OP_SHIFT_RIGHT, kind, raised, shift));
}

static trp_area_node *constant(lowering *l, const trp_instruction *instruction)
{
    trp_kind kind = kind_of(instruction->dtype);
    if (!is_float(kind))
        return bits(l, kind, (uint64_t)instruction->integer);
    double value = instruction->real;
    if (instruction->dtype == TRP_F16)
        value = trp_f16_to_float(trp_f16_from_float((float)value));
    if (instruction->dtype == TRP_BF16)
        value = trp_bf16_to_float(trp_bf16_from_float((float)value));
    return real(l, kind, value);
}

/* Whether it is `bound < x ? x : bound`, with a constant bound. */
static bool takes_bound_for_nan(const trp_area_node *node)
{
    const trp_area_node *test = node->args[0];
    return node->opcode == TRP_STEP_SELECT && test->opcode == TRP_STEP_LESS &&
           test->args[1] == node->args[1] && test->args[0]->role == TRP_NODE_CONSTANT &&
           node->args[2]->role == TRP_NODE_CONSTANT &&
           test->args[0]->constant.bits32 == node->args[2]->constant.bits32;
}

/* A value that has been clamped to a narrow type need not be saturated again. */
static trp_area_node *to_integer(lowering *l, trp_dtype dtype, trp_area_node *value)
{
    if (dtype != TRP_I32 && value->opcode == TRP_STEP_AT_MOST &&
        value->args[1]->constant.f32 < 0x1p31F) {
        trp_area_node *const *raised = value->args[0]->args, *most = value->args[1];
        if (value->args[0]->opcode == TRP_STEP_AT_LEAST)
            return step(l, TRP_STEP_CLAMP_TO_NARROW, TRP_KIND_I32, raised[0], raised[1], most);
        if (takes_bound_for_nan(value->args[0]))
            return step(l, TRP_STEP_CLAMP_NAN_TO_NARROW, TRP_KIND_I32, raised[1], raised[2], most);
    }
    return step(l, TRP_STEP_TO_I32, TRP_KIND_I32, value, NULL, NULL);
}

static trp_area_node *cast(lowering *l, trp_dtype to, trp_dtype from, trp_area_node *value)
{
    trp_kind source = kind_of(from), target = kind_of(to);
    if (to == from)
        return value;
    if (to == TRP_BOOL)
        return is_nonzero(l, source, value);
    if (source == TRP_KIND_I32 && target == TRP_KIND_F32)
        value = step(l, TRP_STEP_FROM_I32, target, value, NULL, NULL);
    else if (source == TRP_KIND_F32 && target == TRP_KIND_I32)
        value = to_integer(l, to, value);
    else if (l->lanewise->casts[source][target])
        value = call(l, l->lanewise->casts[source][target], target, value, NULL, NULL);
    if (to == TRP_F16 || to == TRP_BF16) {
        trp_lanewise_fn *round =
            to == TRP_F16 ? l->lanewise->round_to_f16 : l->lanewise->round_to_bf16;
        return narrowing(value, to, call(l, round, target, value, NULL, NULL));
    }
    return from == TRP_BOOL ? value : wrap(l, to, value);
}

/* ---- Reductions ---- */

static trp_area_node *sweep(lowering *l, trp_opcode opcode, const trp_area_node *identity,
                            trp_area_node *v, trp_area_node *a)
{
    trp_area_node *node = step(l, opcode, identity->kind, v, a, NULL);
    node->role = TRP_NODE_REDUCE;
    node->constant = identity->constant;
    node->level = TRP_LEVEL_ROW;
    node->stage++;
    return node;
}

static bool takes_a_tile(const trp_area_node *node)
{
    return node->role == TRP_NODE_COMPUTE && node->level == TRP_LEVEL_ELEMENT;
}

/* The sweep does the last steps of an f32 term, unless more would then be stored for it. */
static trp_area_node *sum(lowering *l, trp_area_node *term, const trp_area_node *zero)
{
    trp_area_node *a = term->args[0], *b = term->args[1];
    if (term->opcode == TRP_STEP_SQUARE && a->opcode == TRP_STEP_SUB && !takes_a_tile(a->args[1]))
        return sweep(l, TRP_STEP_SUM_DEVIATIONS, zero, a->args[0], a->args[1]);
    if (term->opcode == TRP_STEP_SQUARE)
        return sweep(l, TRP_STEP_SUM_SQUARES, zero, a, NULL);
    if (term->opcode == TRP_STEP_MUL && !(takes_a_tile(a) && takes_a_tile(b)))
        return sweep(l, TRP_STEP_SUM_PRODUCTS, zero, a, b);
    return sweep(l, TRP_STEP_REDUCE_SUM, zero, term, NULL);
}

static trp_area_node *reduce(lowering *l, trp_scalar_op op, trp_dtype dtype, trp_area_node *value)
{
    static const double reals[] = {0, 1, -INFINITY, INFINITY};
    const uint64_t largest = largest_integer(dtype);
    const uint64_t integers[] = {0, 1, is_signed(dtype) ? ~largest : 0, largest};
    int which = (int)(op - TRP_OP_REDUCE_SUM);
    trp_kind kind = kind_of(dtype);
    trp_area_node *identity =
        is_float(kind) ? real(l, kind, reals[which]) : bits(l, kind, integers[which]);
    trp_opcode opcode = TRP_STEP_REDUCE_SUM + which;
    if (opcode == TRP_STEP_REDUCE_SUM && kind == TRP_KIND_F32 && !l->exact)
        return sum(l, value, identity);
    return wrap(l, dtype, sweep(l, opcode, identity, value, NULL));
}

/* NULL unless `value` is the position along the row, and that axis can have the ordinals. */
static trp_area_node *ordinals_of(lowering *l, const trp_area_node *value)
{
    trp_lowered *out = l->out;
    trp_area_stream stream = out->streams[value->stream];
    if (value->role != TRP_NODE_STREAM || stream.source != TRP_STREAM_POSITION ||
        !stream.per_element)
        return NULL;
    if (!out->ordinals) {
        stream.dtype = TRP_ORDINAL_DTYPE;
        stream.width = 4;
        out->streams[out->stream_count] = stream;
        out->ordinals = add_node(l, (trp_area_node){.role = TRP_NODE_STREAM,
                                                    .level = TRP_LEVEL_ELEMENT,
                                                    .stream = out->stream_count++});
    }
    return out->streams[out->ordinals->stream].index == stream.index ? out->ordinals : NULL;
}

/* If the condition is that x is its row's extreme or NaN: that extreme. Otherwise NULL. */
static const trp_area_node *extreme_in(const trp_area_node *condition)
{
    if (condition->opcode != TRP_STEP_OR)
        return NULL;
    const trp_area_node *equal = condition->args[0], *nan = condition->args[1];
    if (equal->opcode != TRP_STEP_EQUAL || nan->opcode != TRP_STEP_XOR ||
        nan->args[1]->role != TRP_NODE_CONSTANT || nan->args[1]->constant.bits32 != 1)
        return NULL;
    const trp_area_node *number = nan->args[0], *x = equal->args[0];
    const trp_area_node *extreme = equal->args[1];
    if ((extreme->opcode != TRP_STEP_REDUCE_MAX && extreme->opcode != TRP_STEP_REDUCE_MIN) ||
        extreme->args[0] != x || number->opcode != TRP_STEP_EQUAL)
        return NULL;
    return number->args[0] == x && number->args[1] == x ? extreme : NULL;
}

/* The first or last position at which a condition holds, as in an argmax; or NULL. */
static trp_area_node *find_position(lowering *l, trp_scalar_op op, const trp_area_node *value)
{
    const trp_kind f32 = TRP_KIND_F32, i64 = TRP_KIND_I64;
    const bool first = op == TRP_OP_REDUCE_MIN;
    if ((!first && op != TRP_OP_REDUCE_MAX) ||
        value->function != function_for(l, i64, TRP_OP_SELECT) ||
        value->args[2]->role != TRP_NODE_CONSTANT ||
        value->args[2]->constant.bits64 != (first ? INT64_MAX : UINT64_MAX))
        return NULL;
    trp_area_node *ordinals = ordinals_of(l, value->args[1]);
    if (!ordinals)
        return NULL;
    const trp_area_node *extreme = extreme_in(value->args[0]);
    trp_area_node *none, *found, *ordinal;
    if (extreme) {
        const int which = 2 * (extreme->opcode == TRP_STEP_REDUCE_MIN) + !first;
        none = bits(l, TRP_KIND_U64, 0);
        found = sweep(l, TRP_STEP_FIRST_GREATEST + which, none, extreme->args[0], ordinals);
        ordinal = binary(l, TRP_OP_XOR, TRP_KIND_I32, cast(l, TRP_I32, TRP_U64, found),
                         bits(l, TRP_KIND_I32, first ? UINT32_MAX : 0));
    } else {
        none = real(l, f32, first ? INFINITY : -INFINITY);
        trp_area_node *otherwise = first ? none : bits(l, f32, TRP_ORDINAL_BIAS - 1);
        ordinal = found =
            sweep(l, first ? TRP_STEP_REDUCE_MIN : TRP_STEP_REDUCE_MAX, none,
                  apply(l, TRP_OP_SELECT, f32, value->args[0], ordinals, otherwise), NULL);
    }
    trp_area_node *position = binary(l, TRP_OP_SUB, i64, cast(l, TRP_I64, TRP_I32, ordinal),
                                     bits(l, i64, TRP_ORDINAL_BIAS));
    return apply(l, TRP_OP_SELECT, i64, binary(l, TRP_OP_EQUAL, none->kind, found, none),
                 bits(l, i64, first ? INT64_MAX : INT64_MIN), position);
}

/* ---- Instructions ---- */

static bool stays_in_range(trp_scalar_op op)
{
    return op == TRP_OP_MAX || op == TRP_OP_MIN || op == TRP_OP_AND || op == TRP_OP_OR ||
           op == TRP_OP_XOR || op == TRP_OP_SHIFT_RIGHT || op == TRP_OP_SELECT ||
           trp_scalar_op_compares(op);
}

static trp_area_node *compute(lowering *l, trp_scalar_op op, trp_dtype dtype,
                              trp_area_node *const args[3])
{
    trp_kind kind = kind_of(dtype);
    if (op == TRP_OP_NOT)
        return binary(l, TRP_OP_XOR, kind, args[0],
                      bits(l, kind, is_signed(dtype) ? UINT64_MAX : largest_integer(dtype)));
    trp_area_node *node = kind == TRP_KIND_F32 ? trp_area_peephole(l, op, args[0], args[1]) : NULL;
    if (!node)
        node = apply(l, op, kind, args[0], args[1], args[2]);
    return stays_in_range(op) ? node : wrap(l, dtype, node);
}

static trp_area_node *lower_instruction(lowering *l, const trp_instruction *instruction,
                                        trp_area_node *const *values)
{
    trp_area_node *args[3] = {0};
    int arity = trp_scalar_op_arity(instruction->op), index = instruction->index;
    for (int i = 0; i < arity; i++)
        args[i] = values[instruction->args[i]];
    trp_dtype dtype = instruction->dtype;
    trp_dtype source = arity ? l->launch->area.code[instruction->args[0]].dtype : dtype;

    switch (instruction->op) {
    case TRP_OP_LOAD:
        return load(l, TRP_STREAM_OPERAND, index, dtype, operand_level(l, index));
    case TRP_OP_CONSTANT:
        return constant(l, instruction);
    case TRP_OP_INDEX:
        return load(l, TRP_STREAM_POSITION, index, TRP_I64, level_along(l, index));
    case TRP_OP_RESULT:
        return load(l, TRP_STREAM_RESULT, 0, dtype, TRP_LEVEL_ELEMENT);
    case TRP_OP_STORE:
        return store(l, index, args[0]);
    case TRP_OP_CAST:
        return cast(l, dtype, source, args[0]);
    case TRP_OP_EQUAL:
    case TRP_OP_LESS:
    case TRP_OP_LESS_EQUAL:
        return compute(l, instruction->op, source, args);
    default:
        if (!trp_scalar_op_reduces(instruction->op))
            return compute(l, instruction->op, dtype, args);
        trp_area_node *position =
            dtype == TRP_I64 ? find_position(l, instruction->op, args[0]) : NULL;
        return position ? position : reduce(l, instruction->op, dtype, args[0]);
    }
}

/* Rounding to an integer would magnify the last bit that a shortcut changes. */
static bool rounds_to_integer(const trp_area *area, const trp_instruction *instruction)
{
    if (instruction->op == TRP_OP_CAST)
        return is_float(kind_of(area->code[instruction->args[0]].dtype)) &&
               !is_float(kind_of(instruction->dtype));
    return instruction->op == TRP_OP_FLOOR || instruction->op == TRP_OP_CEIL ||
           instruction->op == TRP_OP_ROUND;
}

/* Whether an op may be given an argument whose last bit is not as written. */
static bool forgives(const lowering *l, trp_scalar_op op)
{
    if (op == TRP_OP_SIGMOID || op == TRP_OP_TANH || op == TRP_OP_ERF)
        return true;
    return !l->exact && (op == TRP_OP_MUL || op == TRP_OP_DIV || op == TRP_OP_SQRT);
}

void trp_area_lower(const trp_lanewise_table *lanewise, const trp_launch *launch, trp_lowered *out)
{
    const trp_area *area = &launch->area;
    lowering l = {lanewise, launch, out};
    for (const trp_instruction *at = area->code; at < area->code + area->length; at++) {
        out->by_rows |= trp_scalar_op_reduces(at->op) ||
                        (at->op == TRP_OP_STORE && area->row_rank > 0 &&
                         (launch->operands[at->index].flags & TRP_OPERAND_PER_ROW));
        l.exact |= rounds_to_integer(area, at);
    }
    l.single = !out->by_rows;
    for (int axis = 0; axis < area->rank; axis++)
        l.single &= area->dims[axis] == 1;
    trp_area_node *values[TRP_MAX_INSTRUCTIONS];
    bool as_written[TRP_MAX_INSTRUCTIONS] = {0};
    for (const trp_instruction *at = area->code; at < area->code + area->length; at++)
        for (int i = 0; i < trp_scalar_op_arity(at->op); i++)
            as_written[at->args[i]] |= !forgives(&l, at->op);
    for (int i = 0; i < area->length; i++) {
        l.only_scales = !as_written[i];
        values[i] = lower_instruction(&l, &area->code[i], values);
    }
    trp_area_assign_passes(out);
    if (!l.exact)
        trp_area_fuse_products(out);
}
