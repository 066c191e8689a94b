/* The usual epilogue of a product of bytes, in one pass over the sums. Any other goes to the area
 * machine, which gives the same results. */
#pragma once

#include "area/epilogue.h"
#include "axes.h"

/* A residual layer quantises twice: its own result, then the sum. */
#define TRP_MOST_ROUNDINGS 2
#define TRP_WIDEST_REQUANTIZED 256

/* An operand with adjacent columns and evenly spaced rows. Operand 0 stands for none. */
typedef struct trp_row_operand {
    int32_t operand;
    int64_t row_stride;
} trp_row_operand;

/* Turns bytes into reals: takes a zero point from them, and multiplies. */
typedef struct trp_dequantizer {
    float zero_point, factor;
} trp_dequantizer;

/* Adds the residual, divides, rounds, adds a zero point and clamps, which gives bytes. `next` turns
 * those into reals again. */
typedef struct trp_rounding {
    trp_row_operand residual, bytes, reals;
    trp_dtype residual_dtype;
    trp_dequantizer of_residual, next; /* The first, if it is u8 or i8. */
    float divisor, zero_point, low, high;
    float for_nan; /* The byte for a residual that is NaN, which no activation clamps. */
} trp_rounding;

typedef struct trp_requantizer {
    int count;         /* Of roundings; 0 if the epilogue is not of this form. */
    bool is_all_bytes; /* Only the last rounding has operands, and they are not reals. */
    trp_row_operand offsets, scales, biases; /* The same in each row. The first are i32. */
    float scale;                             /* If there are no `scales`. */
    trp_rounding roundings[TRP_MOST_ROUNDINGS];
} trp_requantizer;

/* A requantiser, or just its scaling, for a microkernel to do. */
typedef struct trp_byte_finish {
    const trp_requantizer *how;
    const trp_buffer *buffers;
    int64_t first_row;
    int64_t depth; /* How many products a sum has, at most. */
} trp_byte_finish;

/* The address of an operand's element; NULL if there is no operand. */
static inline void *trp_element_of(trp_row_operand matrix, const trp_buffer *buffers, int64_t row,
                                   int64_t column, int64_t size)
{
    return matrix.operand ? trp_offset_by(trp_cpu_address(buffers[matrix.operand]),
                                          (row * matrix.row_stride + column) * size)
                          : NULL;
}

/* The tile is from one vector to TRP_WIDEST_REQUANTIZED columns wide. */
void TRP_ISA(requantize)(const trp_requantizer *how, const trp_buffer *buffers,
                         const trp_cpu_tile *tile);
