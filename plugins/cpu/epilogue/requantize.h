/* The usual epilogue of a product of bytes, in one pass over the sums. Any other goes to the area
 * machine, which gives the same results. */
#pragma once

#include "area/epilogue.h"

/* A residual layer quantises twice: its own result, then the sum. */
#define TRP_MOST_ROUNDINGS 2
#define TRP_WIDEST_REQUANTIZED 256

/* An operand with adjacent columns and evenly spaced rows. Operand 0 stands for none. */
typedef struct trp_row_operand {
    int32_t operand;
    int64_t row_stride;
} trp_row_operand;

/* Adds the residual, divides, rounds, adds a zero point and clamps, which gives bytes. Takes
 * another zero point from those and multiplies, which gives reals again. */
typedef struct trp_rounding {
    trp_row_operand residual, bytes, reals;
    float floor, ceiling; /* Of an activation, before the division. */
    float divisor, zero_point, low, high;
    float next_zero_point, factor;
} trp_rounding;

typedef struct trp_requantizer {
    int count; /* Of roundings; 0 if the epilogue is not of this form. */
    trp_row_operand offsets, scales, biases; /* The same in each row. The first are i32. */
    float scale;                             /* If there are no `scales`. */
    trp_rounding roundings[TRP_MOST_ROUNDINGS];
} trp_requantizer;

/* The tile is from one vector to TRP_WIDEST_REQUANTIZED columns wide. */
void TRP_ISA(requantize)(const trp_requantizer *how, const trp_buffer *buffers,
                         const trp_cpu_tile *tile);
