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

static inline bool trp_rounding_divides(const trp_rounding *how)
{
    return how->divisor != 1 || __builtin_isfinite(how->floor) || __builtin_isfinite(how->ceiling);
}

/* Whether it only scales, rounds and stores bytes. */
static inline bool trp_requantizer_is_bare(const trp_requantizer *how)
{
    const trp_rounding *first = &how->roundings[0];
    return how->count == 1 && !first->residual.operand && !first->reals.operand &&
           !trp_rounding_divides(first);
}

/* A bare requantiser, for a microkernel to do in registers. */
typedef struct trp_byte_finish {
    const int32_t *offsets; /* Any of these three may be NULL. */
    const float *scales, *biases;
    float scale;
    const trp_rounding *rounding;
    uint8_t *bytes; /* Of the first row. */
    int64_t row_stride;
} trp_byte_finish;

/* The tile is from one vector to TRP_WIDEST_REQUANTIZED columns wide. */
void TRP_ISA(requantize)(const trp_requantizer *how, const trp_buffer *buffers,
                         const trp_cpu_tile *tile);
