/* Products with encoded weights, which stay as codes. Their microkernels differ in how they hold
 * the rows of A, and all read one form of panel, which a gather can read too.
 *
 * A panel is two vectors of columns. For each block it has their scales, any zero points, and then
 * words of codes, one to a lane. Code i of a word is in byte i % 4, and is that byte's field i / 4:
 * so a shift and a mask give four consecutive codes, as bytes.
 *
 * A packed row is a trp_row_header, and then for each span its elements and, unless they are
 * floats, a trp_span_tail. A span is a block, or part of one if the microkernel has a
 * `longest_span`. */
#pragma once

#include "gemm/kernels/integer.h"

#define ENCODED_VECTORS 2
#define ENCODED_COLUMNS (ENCODED_VECTORS * TRP_LANES)

typedef struct trp_row_header {
    int32_t needs_floats; /* It is not finite, or too small to scale. */
} trp_row_header;

typedef struct trp_span_tail {
    float scale, sum; /* What a step of the elements is worth, and their sum in steps. */
    int32_t start;    /* Minus that sum times the zero point of all blocks, if there is one. */
} trp_span_tail;

void TRP_ISA(encoded_pack_panel)(const trp_packing *packing, const void *source, int64_t first,
                                 void *panel);
void TRP_ISA(encoded_unpack_column)(const trp_packing *packing, const void *panel, int64_t column,
                                    float *to, int64_t stride);
void TRP_ISA(encoded_copy_rows)(const trp_row_block *block);
void TRP_ISA(encoded_int16_rows)(const trp_row_block *block);
void TRP_ISA(encoded_int8_rows)(const trp_row_block *block);
trp_multiply_fn TRP_ISA(encoded_f32), TRP_ISA(encoded_int16), TRP_ISA(encoded_int16_vnni);
trp_multiply_fn TRP_ISA(encoded_int8), TRP_ISA(encoded_int8_dot);

/* Products of a code of 4 bits and a byte, added in pairs, fit 16 bits for this many steps. */
#define TRP_SPAN_IN_HALVES 32

/* Of the scales, or of the zero points, of one block of a panel. */
static inline int64_t trp_parameter_bytes(const trp_encoding *encoding)
{
    return ENCODED_COLUMNS * trp_cpu_dtype_size(encoding->parameters);
}

static inline int64_t trp_code_shift(int bits, int64_t index_in_word)
{
    return index_in_word % 4 * 8 + index_in_word / 4 * bits;
}
