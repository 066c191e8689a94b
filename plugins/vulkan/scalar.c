#include "scalar.h"

#include <string.h>

/* Narrow types are computed in 32 bits. GLSL has few functions for f64, so that is declined. */
static const trp_vk_type types[] = {
    [TRP_F64] = {8},
    [TRP_F32] = {4, "float", "float", "float", "float", "float", "-INF", "INF", true},
    [TRP_F16] = {2, "float", "uint16_t", "FROM_F16", "to_f16", "float", "-INF", "INF", true},
    [TRP_BF16] = {2, "float", "uint16_t", "FROM_BF16", "to_bf16", "float", "-INF", "INF", true},
    [TRP_BOOL] = {1, "bool", "uint8_t", "uint", "uint", "bool", "false", "true"},
    [TRP_I8] = {1, "int", "int8_t", "int", "int", "wrap_i8", "-128", "127"},
    [TRP_I16] = {2, "int", "int16_t", "int", "int", "wrap_i16", "-32768", "32767"},
    [TRP_I32] = {4, "int", "int", "int", "int", "int", "int(0x80000000u)", "0x7fffffff"},
    [TRP_I64] = {8, "int64_t", "int64_t", "int64_t", "int64_t", "int64_t", "(1l << 63)",
                 "~(1l << 63)"},
    [TRP_U8] = {1, "uint", "uint8_t", "uint", "uint", "wrap_u8", "0u", "0xffu"},
    [TRP_U16] = {2, "uint", "uint16_t", "uint", "uint", "wrap_u16", "0u", "0xffffu"},
    [TRP_U32] = {4, "uint", "uint", "uint", "uint", "uint", "0u", "~0u"},
    [TRP_U64] = {8, "uint64_t", "uint64_t", "uint64_t", "uint64_t", "uint64_t", "0ul", "~0ul"},
};

/* What each op calls, for floats, integers and bools. math.glsl has those that GLSL lacks. */
static const struct {
    const char *real, *integer, *logical;
} functions[TRP_OP_COUNT] = {
    [TRP_OP_NEG] = {"-", "-"},
    [TRP_OP_ABS] = {"abs", "magnitude"},
    [TRP_OP_NOT] = {NULL, "~", "!"},
    [TRP_OP_FLOOR] = {"floor"},
    [TRP_OP_CEIL] = {"ceil"},
    [TRP_OP_ROUND] = {"roundEven"},
    [TRP_OP_SQRT] = {"real_sqrt"},
    [TRP_OP_EXP] = {"real_exp"},
    [TRP_OP_LOG] = {"real_log"},
    [TRP_OP_LOG1P] = {"real_log1p"},
    [TRP_OP_SIGMOID] = {"real_sigmoid"},
    [TRP_OP_TANH] = {"real_tanh"},
    [TRP_OP_ERF] = {"real_erf"},
    [TRP_OP_SIN] = {"real_sin"},
    [TRP_OP_COS] = {"real_cos"},
    [TRP_OP_TAN] = {"real_tan"},
    [TRP_OP_ASIN] = {"real_asin"},
    [TRP_OP_ACOS] = {"real_acos"},
    [TRP_OP_ATAN] = {"real_atan"},
    [TRP_OP_SINH] = {"real_sinh"},
    [TRP_OP_COSH] = {"real_cosh"},
    [TRP_OP_ASINH] = {"real_asinh"},
    [TRP_OP_ACOSH] = {"real_acosh"},
    [TRP_OP_ATANH] = {"real_atanh"},
    [TRP_OP_REDUCE_SUM] = {"ADD", "ADD"},
    [TRP_OP_REDUCE_PRODUCT] = {"MUL", "MUL"},
    [TRP_OP_REDUCE_MAX] = {"real_max", "max", "EITHER"},
    [TRP_OP_REDUCE_MIN] = {"real_min", "min", "BOTH"},
    [TRP_OP_ADD] = {"ADD", "ADD"},
    [TRP_OP_SUB] = {"SUB", "SUB"},
    [TRP_OP_MUL] = {"MUL", "MUL"},
    [TRP_OP_DIV] = {"real_div", "quotient"},
    [TRP_OP_REM] = {NULL, "rest_of"},
    [TRP_OP_POW] = {"real_pow"},
    [TRP_OP_MAX] = {"real_max", "max", "EITHER"},
    [TRP_OP_MIN] = {"real_min", "min", "BOTH"},
    [TRP_OP_AND] = {NULL, "AND", "BOTH"},
    [TRP_OP_OR] = {NULL, "OR", "EITHER"},
    [TRP_OP_XOR] = {NULL, "XOR", "DIFFER"},
    [TRP_OP_SHIFT_LEFT] = {NULL, "shift_left"},
    [TRP_OP_SHIFT_RIGHT] = {NULL, "shift_right"},
    /* By the type of their operands. */
    [TRP_OP_EQUAL] = {"EQUAL", "EQUAL", "EQUAL"},
    [TRP_OP_LESS] = {"LESS", "LESS", "ONLY_SECOND"},
    [TRP_OP_LESS_EQUAL] = {"LESS_EQUAL", "LESS_EQUAL", "IMPLIES"},
    [TRP_OP_SELECT] = {"SELECT", "SELECT", "SELECT"},
};

const trp_vk_type *trp_vk_type_of(trp_dtype dtype)
{
    return &types[dtype < COUNTOF(types) ? dtype : TRP_NO_DTYPE];
}

static const char *function_for(trp_scalar_op op, trp_dtype dtype)
{
    if (trp_vk_type_of(dtype)->is_float)
        return functions[op].real;
    return dtype == TRP_BOOL ? functions[op].logical : functions[op].integer;
}

bool trp_vk_has_instruction(const trp_instruction *instruction)
{
    return trp_vk_type_of(instruction->dtype)->computed && instruction->op < TRP_OP_COUNT &&
           (instruction->op <= TRP_OP_CAST || function_for(instruction->op, instruction->dtype));
}

void trp_vk_put_binary(trp_vk_shader *shader, trp_scalar_op op, trp_dtype dtype, const char *a,
                       const char *b)
{
    trp_vk_put(shader, "%s(%s(%s, %s))", trp_vk_type_of(dtype)->wrap, function_for(op, dtype), a,
               b);
}

const char *trp_vk_identity(trp_scalar_op reduction, trp_dtype dtype)
{
    if (reduction == TRP_OP_REDUCE_MAX)
        return trp_vk_type_of(dtype)->lowest;
    if (reduction == TRP_OP_REDUCE_MIN)
        return trp_vk_type_of(dtype)->highest;
    return reduction == TRP_OP_REDUCE_PRODUCT ? "1" : "0";
}

static trp_vk_term constant(const trp_instruction *instruction)
{
    const trp_vk_type *type = trp_vk_type_of(instruction->dtype);
    if (!type->is_float)
        return trp_vk_format("%s(0x%llxul)", type->computed,
                             (unsigned long long)instruction->integer);
    uint32_t bits;
    memcpy(&bits, &(float){(float)instruction->real}, sizeof bits);
    return trp_vk_format("%s(uintBitsToFloat(0x%xu))", instruction->real == 0 ? "OPAQUE" : "",
                         bits);
}

static void put_cast(trp_vk_shader *shader, const trp_instruction *cast)
{
    const trp_vk_type *to = trp_vk_type_of(cast->dtype);
    if (to->is_float)
        trp_vk_put(shader, "%s(%s(float(v%d)))", to->widen, to->narrow, cast->args[0]);
    else if (to->size < 4 && cast->dtype != TRP_BOOL)
        trp_vk_put(shader, "%s(%s(int(v%d)))", to->wrap, to->computed, cast->args[0]);
    else
        trp_vk_put(shader, "%s(v%d)", to->computed, cast->args[0]);
}

static void put_value(trp_vk_shader *shader, const trp_instruction *instruction, trp_vk_axes axes)
{
    const int32_t *args = instruction->args;
    int arity = trp_scalar_op_arity(instruction->op);
    switch (instruction->op) {
    case TRP_OP_LOAD:
        trp_vk_put(shader, "load%d(", instruction->index);
        trp_vk_put_position(shader, instruction->index, axes);
        trp_vk_put(shader, ")");
        break;
    case TRP_OP_CONSTANT:
        trp_vk_put(shader, "%s", constant(instruction).text);
        break;
    case TRP_OP_INDEX:
        trp_vk_put(shader, "%s",
                   axes >> instruction->index & 1 ? trp_vk_format("i%d", instruction->index).text
                                                  : "0");
        break;
    case TRP_OP_RESULT:
        trp_vk_put(shader, "result");
        break;
    case TRP_OP_CAST:
        put_cast(shader, instruction);
        break;
    default:
        trp_vk_put(shader, "%s(%s(", trp_vk_type_of(instruction->dtype)->wrap,
                   function_for(instruction->op, shader->launch->area.code[args[arity - 1]].dtype));
        const bool cancels = instruction->op == TRP_OP_SUB && args[0] == args[1] &&
                             trp_vk_type_of(instruction->dtype)->is_float;
        for (int i = 0; i < arity; i++)
            trp_vk_put(shader, "%s%s(v%d)", i ? ", " : "", i && cancels ? "OPAQUE" : "", args[i]);
        trp_vk_put(shader, "))");
    }
}

void trp_vk_put_code(trp_vk_shader *shader, const bool *wanted, trp_vk_axes axes)
{
    const trp_area *area = &shader->launch->area;
    bool needed[TRP_MAX_INSTRUCTIONS];
    memcpy(needed, wanted, (size_t)area->length);
    for (int i = area->length; i-- > 0;) {
        needed[i] &= !trp_scalar_op_reduces(area->code[i].op);
        for (int j = 0; needed[i] && j < trp_scalar_op_arity(area->code[i].op); j++)
            needed[area->code[i].args[j]] = true;
    }
    for (int i = 0; i < area->length; i++) {
        const trp_instruction *instruction = &area->code[i];
        if (needed[i] && instruction->op == TRP_OP_STORE) {
            trp_vk_put(shader, "store%d(", instruction->index);
            trp_vk_put_position(shader, instruction->index, axes);
            trp_vk_put(shader, ", v%d);\n", instruction->args[0]);
        } else if (needed[i]) {
            /* Unless it is precise, a driver may reorder the arithmetic. */
            const trp_vk_type *type = trp_vk_type_of(instruction->dtype);
            trp_vk_put(shader, "%s%s v%d = ", type->is_float ? "precise " : "", type->computed, i);
            put_value(shader, instruction, axes);
            trp_vk_put(shader, ";\n");
        }
    }
}

void trp_vk_put_stores(trp_vk_shader *shader)
{
    const trp_area *area = &shader->launch->area;
    bool stores[TRP_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < area->length; i++)
        stores[i] = area->code[i].op == TRP_OP_STORE;
    trp_vk_put_code(shader, stores, axes_between(0, area->rank));
}

int trp_vk_first_result(const trp_area *area)
{
    const trp_instruction *instruction = area->code;
    while (instruction->op != TRP_OP_STORE)
        instruction++;
    return instruction->index;
}
