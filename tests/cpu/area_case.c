#include "area_case.h"

#include "base/common.h"
#include "tensor/dtype.h"
#include "tools/plugin_check/sample.h"

#include <criterion/criterion.h>
#include <string.h>

/* ---- Values ---- */

case_value case_read(trp_dtype dtype, const void *element)
{
    return trp_dtype_is_float(dtype) ? (case_value){.real = trp_get_real(dtype, element, 0)}
                                     : (case_value){.integer = trp_get_integer(dtype, element, 0)};
}

void case_write(trp_dtype dtype, void *element, case_value value)
{
    write_scalar(dtype, element, (scalar){value.real, value.integer});
}

case_value case_fit(trp_dtype dtype, case_value value)
{
    int64_t element;
    case_write(dtype, &element, value);
    return case_read(dtype, &element);
}

/* ---- Building ---- */

int case_operand(area_case *c, trp_dtype dtype, const int64_t *strides, uint32_t flags)
{
    int index = c->operand_count++;
    int64_t dense = 1, low = 0, high = 1;
    bool empty = false;
    for (int axis = c->rank; axis-- > 0;) {
        bool collapsed = (flags & TRP_OPERAND_PER_ROW) && axis >= c->rank - c->row_rank;
        int64_t stride = collapsed ? 0 : strides ? strides[axis] : dense;
        c->strides[index][axis] = stride;
        dense *= collapsed ? 1 : TRP_MAX(c->dims[axis], 1);
        empty |= c->dims[axis] == 0 && stride != 0;
        *(stride < 0 ? &low : &high) += stride * TRP_MAX(c->dims[axis] - 1, 0);
    }
    c->sizes[index] = empty ? 0 : (high - low) * case_dtype_size(dtype);
    c->memory[index] = memset(test_guarded_alloc(c->sizes[index]), 1, c->sizes[index]);
    c->data[index] = c->memory[index] - (empty ? 0 : low * case_dtype_size(dtype));
    c->operands[index] = (trp_operand){.dtype = dtype,
                                       .rank = c->rank,
                                       .dims = c->dims,
                                       .strides = c->strides[index],
                                       .flags = flags,
                                       .tensor = index};
    return index;
}

int case_emit(area_case *c, trp_instruction instruction)
{
    cr_assert_lt(c->length, TRP_MAX_INSTRUCTIONS);
    c->code[c->length] = instruction;
    return c->length++;
}

int case_op(area_case *c, trp_scalar_op op, trp_dtype dtype, int a, int b)
{
    return case_emit(c, (trp_instruction){op, dtype, {a, b}});
}

int case_load(area_case *c, int operand)
{
    return case_emit(c,
                     (trp_instruction){TRP_OP_LOAD, c->operands[operand].dtype, .index = operand});
}

int case_store(area_case *c, int operand, int value)
{
    c->operands[operand].flags |= TRP_OPERAND_WRITTEN;
    return case_emit(c, (trp_instruction){TRP_OP_STORE, c->code[value].dtype, {value}, operand});
}

void case_run(area_case *c, test_host *host, bool hide_sizes)
{
    const trp_launch launch = {.primitive = TRP_PRIM_AREA,
                               .operands = c->operands,
                               .operand_count = c->operand_count,
                               .area = {c->code, c->length, c->rank, c->row_rank, c->dims}};
    trp_launch hidden = launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t dims[TRP_MAX_RANK], strides[TRP_MAX_OPERANDS][TRP_MAX_RANK];
    for (int axis = 0; axis < c->rank; axis++)
        dims[axis] = TRP_UNKNOWN;
    for (int i = 0; i < c->operand_count; i++) {
        for (int axis = 0; axis < c->rank; axis++)
            strides[i][axis] = c->strides[i][axis] ? TRP_UNKNOWN : 0;
        operands[i] = c->operands[i];
        operands[i].dims = dims;
        operands[i].strides = strides[i];
    }
    hidden.operands = operands;
    hidden.area.dims = dims;
    const trp_launch *declared = hide_sizes ? &hidden : &launch, *bound = &launch;
    cr_assert_eq(test_host_run_all(host, &declared, &bound, 1, c->data, NULL), TRP_OK);
}

void case_free(area_case *c)
{
    for (int i = 0; i < c->operand_count; i++)
        test_guarded_free(c->memory[i], c->sizes[i]);
}

void case_run_reference(area_case *c)
{
    const trp_area area = {c->code, c->length, c->rank, c->row_rank, c->dims};
    const trp_launch launch = {TRP_PRIM_AREA, "", c->operands, c->operand_count, area};
    cr_assert_eq(test_run_reference(&launch, c->data), TRP_OK);
}
