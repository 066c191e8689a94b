#include "epilogue/output.h"

#include "epilogue/activation.h"

#include <math.h>

/* The steps of a trp_finish, in its order. */
typedef enum step {
    STARTED,
    BIASED,
    SCALED,
    ADDED,
    RAISED,
    LOWERED,
    STORED,
    NO_MATCH
} step;

static bool has_adjacent_columns(const trp_operand *operand, int column_axis)
{
    return operand->dtype == TRP_F32 &&
           (operand->strides[column_axis] == 1 || operand->dims[column_axis] == 1);
}

static step match_addend(trp_output *output, const trp_launch *launch, int index, int column_axis,
                         step done)
{
    const trp_operand *addend = &launch->operands[index];
    if (!has_adjacent_columns(addend, column_axis))
        return NO_MATCH;
    output->residual_rows = trp_axes_of(addend, addend->rank, column_axis);
    if (done == STARTED && trp_axes_are_broadcast(&output->residual_rows)) {
        output->bias = index;
        return BIASED;
    }
    output->residual = index;
    return ADDED;
}

static step match_constant(trp_finish *finish, trp_scalar_op op, float value)
{
    int exponent;
    if (op == TRP_OP_MUL || (op == TRP_OP_DIV && frexpf(value, &exponent) == 0.5F)) {
        finish->scales = true;
        finish->scale = op == TRP_OP_MUL ? value : 1 / value;
        return isnormal(finish->scale) ? SCALED : NO_MATCH;
    }
    if ((op != TRP_OP_MAX && op != TRP_OP_MIN) || isnan(value))
        return NO_MATCH;
    *(op == TRP_OP_MAX ? &finish->raises : &finish->lowers) = true;
    *(op == TRP_OP_MAX ? &finish->low : &finish->high) = value;
    return op == TRP_OP_MAX ? RAISED : LOWERED;
}

/* Which step an instruction is, given the position of the running value. */
static step match(trp_output *output, const trp_launch *launch, const trp_instruction *instruction,
                  int running, int column_axis, step done)
{
    const int32_t *args = instruction->args;
    if (instruction->op == TRP_OP_STORE) {
        const trp_operand *target = &launch->operands[instruction->index];
        output->target = instruction->index;
        output->target_rows = trp_axes_of(target, target->rank, column_axis);
        return args[0] == running && has_adjacent_columns(target, column_axis) ? STORED : NO_MATCH;
    }
    if (trp_scalar_op_arity(instruction->op) != 2 ||
        (args[0] != running && (args[1] != running || instruction->op == TRP_OP_DIV)))
        return NO_MATCH;
    const trp_instruction *other = &launch->area.code[args[args[0] == running]];
    if (other->op == TRP_OP_CONSTANT)
        return match_constant(&output->finish, instruction->op, (float)other->real);
    if (other->op == TRP_OP_LOAD && instruction->op == TRP_OP_ADD)
        return match_addend(output, launch, other->index, column_axis, done);
    return NO_MATCH;
}

static const trp_output no_steps = {.bias = TRP_NO_OPERAND, .residual = TRP_NO_OPERAND};

void trp_output_bind(trp_output *output, const trp_launch *launch, int column_axis)
{
    *output = no_steps;
    step done = STARTED;
    int running = -1;
    for (int i = 0; i < launch->area.length; i++) {
        const trp_instruction *instruction = &launch->area.code[i];
        if (instruction->dtype != TRP_F32)
            return;
        if (instruction->op == TRP_OP_LOAD || instruction->op == TRP_OP_CONSTANT)
            continue;
        if (instruction->op != TRP_OP_RESULT || running >= 0) {
            step next = match(output, launch, instruction, running, column_axis, done);
            if (next == NO_MATCH || next <= done)
                return;
            done = next;
        }
        running = i;
        if (done != STORED && trp_match_activation(&launch->area, running, &output->activation)) {
            const trp_instruction *store = &launch->area.code[launch->area.length - 1];
            done = match(output, launch, store, store->args[0], column_axis, done);
            break;
        }
    }
    output->in_registers = done == STORED;
}

static float *address_of(const trp_buffer *buffers, int operand)
{
    return operand == TRP_NO_OPERAND ? NULL : trp_cpu_address(buffers[operand]);
}

trp_finish trp_output_finish(const trp_output *output, const trp_buffer *buffers,
                             int64_t *target_rows, int64_t *residual_rows)
{
    trp_finish finish = output->finish;
    finish.bias = address_of(buffers, output->bias);
    finish.residual = address_of(buffers, output->residual);
    finish.target = address_of(buffers, output->target);
    finish.target_rows = target_rows;
    finish.residual_rows = residual_rows;
    return finish;
}

void trp_output_find_rows(const trp_output *output, trp_range rows, int64_t *target_rows,
                          int64_t *residual_rows)
{
    trp_axes_offsets(&output->target_rows, rows.first, rows.count, target_rows);
    if (output->residual != TRP_NO_OPERAND)
        trp_axes_offsets(&output->residual_rows, rows.first, rows.count, residual_rows);
}
