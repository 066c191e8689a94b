/* An area with its operands in guarded memory. */
#pragma once

#include "host.h"
#include "tensor/dtype.h"

/* Floats are in `real`, and all else in `integer`. */
typedef union case_value {
    double real;
    int64_t integer;
} case_value;

typedef struct area_case {
    int rank, row_rank;
    int64_t dims[TRP_MAX_RANK];
    trp_instruction code[TRP_MAX_INSTRUCTIONS];
    int length, operand_count;
    trp_operand operands[TRP_MAX_OPERANDS];
    int64_t strides[TRP_MAX_OPERANDS][TRP_MAX_RANK];
    char *memory[TRP_MAX_OPERANDS];
    size_t sizes[TRP_MAX_OPERANDS];
    void *data[TRP_MAX_OPERANDS];
} area_case;

static inline int case_dtype_size(trp_dtype dtype)
{
    return (int)trp_dtype_size(dtype);
}

/* Rounds or wraps a value to a type. */
case_value case_fit(trp_dtype dtype, case_value value);
case_value case_read(trp_dtype dtype, const void *element);
void case_write(trp_dtype dtype, void *element, case_value value);

/* These return the position of the operand or instruction. NULL strides are dense. Memory starts
 * with a pattern, and ends with the operand's last element. */
int case_operand(area_case *c, trp_dtype dtype, const int64_t *strides, uint32_t flags);
int case_emit(area_case *c, trp_instruction instruction);
int case_op(area_case *c, trp_scalar_op op, trp_dtype dtype, int a, int b);
int case_load(area_case *c, int operand);
int case_store(area_case *c, int operand, int value);

/* With `hide_sizes`, prepare knows no size and no stride but 0. */
void case_run(area_case *c, test_host *host, bool hide_sizes);
/* Writes the outputs as the reference of `troupe plugin-check` does. */
void case_run_reference(area_case *c);
void case_free(area_case *c);
