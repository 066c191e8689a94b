/* One launch with its data: what a case of `troupe plugin-check` makes. */
#pragma once

#include "base/region.h"

#include <troupe/plugin.h>

#define GUARD_SIZE 256
/* Outputs start as these too. In every type they make a large number, which spoils a sum. */
#define GUARD_BYTE 0x7b
#define MAX_SAMPLE_CODE 24

/* A float uses `real`, and every other type `integer`. */
typedef struct scalar {
    double real;
    int64_t integer;
} scalar;

typedef struct dim_list {
    int rank;
    int64_t dims[TRP_MAX_RANK];
} dim_list;

#define DIMS(...) ((dim_list){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

/* Guard bytes lie before and after the elements, and in the gaps between them. */
typedef struct guarded {
    char *bytes;
    size_t size;
    int64_t first; /* The offset of the first element. */
} guarded;

/* `size` bytes between guards, all with the guards' value. */
guarded new_guarded(trp_region *region, size_t size);

typedef enum contents {
    UNWRITTEN,
    SMALL, /* Quarters or whole numbers near 0: sums of them are exact in any order. */
    POSITIVE,
    PRECISE, /* Whole numbers of 16 bits, which only float32 and wider hold. */
    SIGNS,   /* 1 and -1, with a rare 2. */
    AWKWARD, /* Of every size, with the type's limits, zeros, infinities and NaN. */
} contents;

typedef struct sample {
    trp_region *region;
    uint64_t seed;
    trp_launch launch;
    trp_operand operands[TRP_MAX_OPERANDS];
    guarded memory[TRP_MAX_OPERANDS]; /* Operands with one `tensor` use the first one's. */
    /* Bit N: prepare is not told the size of axis N, nor then any stride above 1. */
    uint32_t open_axes[TRP_MAX_OPERANDS];
    /* What the device gets for the operand with an encoding. `memory` has its plain elements. */
    guarded encoded;
    trp_instruction code[MAX_SAMPLE_CODE];
    double absolute_tolerance;
    bool is_dense;                     /* New operands get no gaps and no negative strides. */
    trp_conv_layout layout;            /* If set, new operands are dense, and in this order. */
    trp_conv_layout conv_layout;       /* The device's. */
    trp_conv_layout bare_layout;       /* If set, a product has no epilogue, and its sums lie so. */
    const struct factor_case *factors; /* If set, how a product's two operands differ. */
    bool needs_adjacent_channels;      /* The first operand gets stride 1 along axis 1. */
} sample;

/* From 0 up to, but not including, `bound`. */
int64_t draw(sample *made, int64_t bound);

/* Adds an operand, with axes in a random order, and stride 0 along `repeated`. Returns its index.
 */
int add_operand(sample *made, trp_dtype dtype, dim_list shape, uint32_t repeated, contents filling);
/* Adds random constant codes, repeated over `batch`. It fills in the offsets, and any levels. */
void add_encoded_operand(sample *made, dim_list batch, trp_encoding form);
/* Adds rows to multiply such codes by, and sets the tolerance, to suit the launch's precision. */
void add_input_for_codes(sample *made, int64_t rows, const trp_encoding *form);
/* Makes the launch a gather of so many lines. */
void make_encoded_lookup(sample *made, int64_t count, trp_encoding form);
int add_instruction(sample *made, trp_instruction instruction);
void set_area(sample *made, dim_list shape, int row_rank);

/* Steps `at` through a shape in row-major order. Start at all zeros, unless it `is_empty`. */
bool next_point(int rank, const int64_t *dims, int64_t *at);
bool is_empty(int rank, const int64_t *dims);

#define EACH_POINT(at, rank, dims)                                                         \
    for (int64_t at[TRP_MAX_RANK] = {0}, at##_exists = !is_empty(rank, dims); at##_exists; \
         at##_exists = next_point(rank, dims, at))

/* The byte offset of an element in its operand's memory. */
int64_t offset_at(const sample *made, int operand, const int64_t *at);
scalar read_scalar(trp_dtype dtype, const char *element);
void write_scalar(trp_dtype dtype, char *element, scalar value);
scalar load(const sample *made, int operand, const int64_t *at);
void store(const sample *made, int operand, const int64_t *at, scalar value);
