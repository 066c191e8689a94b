/* The epilogue is read backwards from its store, so the bounds are found whatever precedes them. */
#include "attention/scores.h"

#include <math.h>
#include <string.h>

/* Copies what computes instruction `at`, if it is the same along a row. Returns its step, or -1. */
static int add_steps(const trp_launch *launch, int at, int depth, trp_score_form *form)
{
    trp_instruction step = launch->area.code[at];
    const int keys = launch->area.rank - 1;
    switch (step.op) {
    case TRP_OP_LOAD:
    case TRP_OP_INDEX:
        if (form->leaf_count == TRP_MAX_BOUND_LEAVES ||
            (step.op == TRP_OP_LOAD ? launch->operands[step.index].strides[keys] != 0
                                    : step.index == keys))
            return -1;
        step.args[0] = form->leaf_count++;
        break;
    case TRP_OP_CONSTANT:
    case TRP_OP_CAST:
    case TRP_OP_ADD:
    case TRP_OP_SUB:
    case TRP_OP_MAX:
    case TRP_OP_MIN:
        for (int i = 0; i < trp_scalar_op_arity(step.op); i++) {
            step.args[i] =
                depth < TRP_MAX_BOUND_STEPS ? add_steps(launch, step.args[i], depth + 1, form) : -1;
            if (step.args[i] < 0)
                return -1;
        }
        break;
    default:
        return -1;
    }
    if ((step.dtype != TRP_I32 && step.dtype != TRP_I64) || form->step_count == TRP_MAX_BOUND_STEPS)
        return -1;
    form->steps[form->step_count] = step;
    return form->step_count++;
}

/* Takes `bound <= key ? x : -inf`, or the same with `key <= bound`. */
static bool take_bound(const trp_launch *launch, const trp_instruction **at, trp_score_form *form)
{
    const trp_instruction *code = launch->area.code, *select = *at;
    if (select->op != TRP_OP_SELECT)
        return false;
    const trp_instruction *test = &code[select->args[0]], *fill = &code[select->args[2]];
    if (test->op != TRP_OP_LESS_EQUAL || fill->op != TRP_OP_CONSTANT || fill->real != -INFINITY)
        return false;
    for (int side = 0; side < 2; side++) {
        const trp_instruction *key = &code[test->args[!side]];
        int32_t *bound = side ? &form->last_key : &form->first_key;
        if (key->op != TRP_OP_INDEX || key->index != launch->area.rank - 1 || *bound >= 0)
            continue;
        *bound = add_steps(launch, test->args[side], 0, form);
        if (*bound >= 0)
            *at = &code[select->args[1]];
        return *bound >= 0;
    }
    return false;
}

static const trp_instruction *take_visible(const trp_instruction *code, const trp_instruction *at,
                                           trp_score_form *form)
{
    if (at->op != TRP_OP_SELECT)
        return at;
    const bool fills_if_true = code[at->args[1]].op == TRP_OP_CONSTANT;
    const trp_instruction *test = &code[at->args[0]], *fill = &code[at->args[2 - fills_if_true]];
    const bool is_negated = test->op == TRP_OP_NOT;
    test = is_negated ? &code[test->args[0]] : test;
    if (test->op != TRP_OP_LOAD || fill->op != TRP_OP_CONSTANT || !(fill->real <= TRP_HIDING_MASK))
        return at;
    form->visible = test->index;
    form->fill = (float)fill->real;
    form->hides_if_true = fills_if_true != is_negated;
    return &code[at->args[1 + fills_if_true]];
}

/* If `*at` is this operation, with an argument of this kind: returns that, and moves to the other.
 */
static const trp_instruction *take(const trp_instruction *code, const trp_instruction **at,
                                   trp_scalar_op op, trp_scalar_op kind)
{
    const trp_instruction *binary = *at;
    for (int side = op == TRP_OP_DIV; binary->op == op && side < 2; side++) {
        if (code[binary->args[side]].op == kind) {
            *at = &code[binary->args[!side]];
            return &code[binary->args[side]];
        }
    }
    return NULL;
}

void trp_match_scores(const trp_launch *launch, trp_score_form *out)
{
    *out = (trp_score_form){.scale = 1,
                            .bias = TRP_NO_OPERAND,
                            .visible = TRP_NO_OPERAND,
                            .first_key = -1,
                            .last_key = -1};
    const trp_instruction *code = launch->area.code, *at = code;
    while (at->op != TRP_OP_STORE)
        at++;
    at = &code[at->args[0]];
    while (take_bound(launch, &at, out))
        continue;
    at = take_visible(code, at, out);
    const trp_instruction *other = take(code, &at, TRP_OP_ADD, TRP_OP_LOAD);
    if (other)
        out->bias = other->index;
    while ((other = take(code, &at, TRP_OP_MUL, TRP_OP_CONSTANT)) != NULL)
        out->scale *= (float)other->real;
    if ((other = take(code, &at, TRP_OP_DIV, TRP_OP_CONSTANT)) != NULL)
        out->scale /= (float)other->real;
    out->is_known = at->op == TRP_OP_RESULT && isnormal(out->scale);
}

static void bind_mask(const trp_launch *launch, int operand, trp_axes *rows, trp_score_binding *out)
{
    if (operand == TRP_NO_OPERAND)
        return;
    const trp_operand *mask = &launch->operands[operand];
    const int keys = mask->rank - 1;
    *rows = trp_axes_of(mask, keys, -1);
    out->is_known &= mask->strides[keys] == 1 || mask->dims[keys] == 1;
    out->has_mask = true;
}

void trp_bind_scores(const trp_score_form *form, const trp_launch *launch, trp_score_binding *out)
{
    *out = (trp_score_binding){form->is_known};
    bind_mask(launch, form->bias, &out->bias_rows, out);
    bind_mask(launch, form->visible, &out->visible_rows, out);
    out->has_mask &= out->is_known;
    for (const trp_instruction *step = form->steps; step < form->steps + form->step_count; step++) {
        if (step->op != TRP_OP_LOAD && step->op != TRP_OP_INDEX)
            continue;
        for (int axis = 0; axis < launch->area.rank - 1; axis++)
            trp_axes_append(&out->leaves[step->args[0]], launch->area.dims[axis],
                            step->op == TRP_OP_LOAD ? launch->operands[step->index].strides[axis]
                                                    : axis == step->index);
    }
}

static int64_t load_integer(const void *base, trp_dtype dtype, int64_t offset)
{
    int32_t narrow;
    int64_t wide;
    if (dtype == TRP_I32)
        return *(int32_t *)memcpy(&narrow, trp_offset_by(base, offset * 4), sizeof narrow);
    return *(int64_t *)memcpy(&wide, trp_offset_by(base, offset * 8), sizeof wide);
}

static int64_t evaluate(const trp_instruction *step, const int64_t *values,
                        const trp_score_binding *binding, const trp_buffer *buffers, int64_t row)
{
    if (step->op == TRP_OP_CONSTANT)
        return step->integer;
    if (step->op == TRP_OP_LOAD || step->op == TRP_OP_INDEX) {
        const int64_t offset = trp_axes_offset(&binding->leaves[step->args[0]], row);
        return step->op == TRP_OP_INDEX
                   ? offset
                   : load_integer(trp_cpu_address(buffers[step->index]), step->dtype, offset);
    }
    const int64_t a = values[step->args[0]];
    if (step->op == TRP_OP_CAST)
        return a;
    const int64_t b = values[step->args[1]];
    if (step->op == TRP_OP_MAX || step->op == TRP_OP_MIN)
        return (a > b) == (step->op == TRP_OP_MAX) ? a : b;
    return (int64_t)((uint64_t)a + (step->op == TRP_OP_ADD ? (uint64_t)b : -(uint64_t)b));
}

trp_range trp_visible_keys(const trp_score_form *form, const trp_score_binding *binding,
                           const trp_buffer *buffers, int64_t row, trp_range keys)
{
    if (!trp_has_bounds(form))
        return keys;
    int64_t values[TRP_MAX_BOUND_STEPS] = {0};
    for (int i = 0; i < form->step_count; i++) {
        const int64_t value = evaluate(&form->steps[i], values, binding, buffers, row);
        values[i] = form->steps[i].dtype == TRP_I32 ? (int32_t)value : value;
    }
    int64_t first = keys.first, last = keys.first + keys.count - 1;
    if (form->first_key >= 0)
        first = TRP_MAX(first, values[form->first_key]);
    if (form->last_key >= 0)
        last = TRP_MIN(last, values[form->last_key]);
    return first <= last ? (trp_range){first, last - first + 1} : (trp_range){keys.first, 0};
}
