/* The area machine, as its compiler sees it.
 *
 * The machine works on a block of eight vectors at a time, which lie along one row of a panel, in
 * pairs down four rows, or down eight. Its accumulator holds a block in registers. A step applies
 * one operation to the accumulator, with up to two operands in memory, and calls the next step.
 * Rarer operations, and all those on 64-bit values, are lanewise functions from memory to memory.
 * Reductions sweep over the panel once the steps have covered it. */
#pragma once

#include "cpu.h"

#define TRP_BLOCK_VECTORS 8

/* What the machine computes in. Narrower types are widened; a u32 is an i64. */
typedef enum trp_kind {
    TRP_KIND_F32,
    TRP_KIND_I32,
    TRP_KIND_F64,
    TRP_KIND_I64,
    TRP_KIND_U64,
    TRP_KIND_COUNT
} trp_kind;

static inline int trp_kind_width(trp_kind kind)
{
    return kind >= TRP_KIND_F64 ? 8 : 4;
}

/* What a step makes of the accumulator v and its operands a and b. All are f32 unless stated. */
typedef enum trp_opcode {
    TRP_STEP_KEEP,
    TRP_STEP_FROM_I32,
    TRP_STEP_TO_I32,
    TRP_STEP_SQUARE,
    TRP_STEP_FLOOR,
    TRP_STEP_CEIL,
    TRP_STEP_ROUND,
    TRP_STEP_SQRT,
    TRP_STEP_EXP,
    TRP_STEP_LOG,
    TRP_STEP_LOG1P,
    TRP_STEP_SIGMOID,
    TRP_STEP_TANH,
    TRP_STEP_ERF,

    TRP_STEP_ADD,
    TRP_STEP_MUL,
    TRP_STEP_MAX,
    TRP_STEP_MIN,
    TRP_STEP_AT_LEAST, /* MAX where a is not NaN; likewise AT_MOST. */
    TRP_STEP_AT_MOST,
    TRP_STEP_EQUAL,
    TRP_STEP_SAME_BITS,
    TRP_STEP_AND,
    TRP_STEP_OR,
    TRP_STEP_XOR,
    TRP_STEP_SUB,
    TRP_STEP_SUB_FROM, /* a - v */
    TRP_STEP_DIV,
    TRP_STEP_DIV_INTO, /* a / v */
    TRP_STEP_LESS,
    TRP_STEP_GREATER,
    TRP_STEP_LESS_EQUAL,
    TRP_STEP_GREATER_EQUAL,
    TRP_STEP_I32_ADD,
    TRP_STEP_I32_MUL,
    TRP_STEP_I32_MAX,
    TRP_STEP_I32_MIN,
    TRP_STEP_I32_SUB,
    TRP_STEP_I32_SUB_FROM,
    TRP_STEP_I32_LESS,
    TRP_STEP_I32_GREATER,

    TRP_STEP_MUL_ADD,          /* v * a + b */
    TRP_STEP_ADD_PRODUCT,      /* v + a * b */
    TRP_STEP_MUL_SUB,          /* v * a - b */
    TRP_STEP_SUB_FROM_PRODUCT, /* a * b - v */
    TRP_STEP_MUL_SUB_FROM,     /* b - v * a */
    TRP_STEP_SUB_PRODUCT,      /* v - a * b */
    TRP_STEP_SELECT,           /* v ? a : b */
    TRP_STEP_KEEP_IF,          /* a ? v : b */
    TRP_STEP_REPLACE_IF,       /* a ? b : v */
    /* Several steps in one, each rounded: the first with a, and the last with b. */
    TRP_STEP_MUL_THEN_MUL,
    TRP_STEP_SUB_THEN_MUL,
    TRP_STEP_DIV_ROUND_ADD,
    TRP_STEP_CLAMP,
    TRP_STEP_CLAMP_TO_NARROW, /* Gives the low 16 bits of TO_I32, where b is below 2^31. */

    TRP_STEP_LANEWISE, /* out = function(in, a, b), which loses v. */
    TRP_STEP_PAUSE,    /* Unwinds the stack, in case calls in tail position are not jumps. */
    TRP_STEP_END,

    /* Sweeps, which take `in` and a into the totals `out`. The first four are for every kind, in
     * the order of the TRP_OP_REDUCE ops. */
    TRP_STEP_REDUCE_SUM,
    TRP_STEP_REDUCE_PRODUCT,
    TRP_STEP_REDUCE_MAX,
    TRP_STEP_REDUCE_MIN,
    TRP_STEP_SUM_SQUARES,
    TRP_STEP_SUM_PRODUCTS,   /* Of v * a. */
    TRP_STEP_SUM_DEVIATIONS, /* Of the square of v - a. */
    /* These give a u64. Its low half is the ordinal a of the extreme v, inverted for the first. */
    TRP_STEP_FIRST_GREATEST,
    TRP_STEP_LAST_GREATEST,
    TRP_STEP_FIRST_LEAST,
    TRP_STEP_LAST_LEAST,
    TRP_STEP_COUNT
} trp_opcode;

#define TRP_REDUCER_COUNT (TRP_STEP_COUNT - TRP_STEP_REDUCE_SUM)

/* A step has a form for each set of its operands that are one vector throughout. */
enum {
    TRP_FORM_UNIFORM_A = 1,
    TRP_FORM_UNIFORM_B = 2,
    TRP_FORM_COUNT = 4,
};

typedef struct trp_vectors {
    char *first;
    ptrdiff_t step;
} trp_vectors;

/* Works through `count` vectors in order, so the result may be one of the arguments. */
typedef void trp_lanewise_fn(trp_vectors to, const trp_vectors from[3], int64_t count);

/* Where a value is: column x of row y of a panel is at base + x * across + y * down. If `across`
 * is 1, steps store the low bytes of their lanes there. */
typedef struct trp_area_place {
    char *base;
    ptrdiff_t across, down;
    ptrdiff_t step, pair; /* Between a block's first two vectors, and from each two to the next. */
} trp_area_place;

/* Takes a panel into `totals`, which are adjacent and have room for whole vectors. */
typedef void trp_sweep_fn(char *totals, const trp_area_place *v, const trp_area_place *a,
                          int64_t rows, int64_t columns);

typedef struct trp_reducer {
    trp_sweep_fn *across, *down; /* With a total for each row, and for each column. */
    trp_sweep_fn *join;          /* Takes in rows of other totals. */
} trp_reducer;

/* Stands for a handler, whose real type depends on the instruction set. */
typedef void trp_any_handler(void);

/* Where a block lies along one of an area's rows, that row's values are uniform in it. */
typedef enum trp_way {
    TRP_WAY_ANY,
    TRP_WAY_IN_ONE_ROW,
    TRP_WAY_COUNT
} trp_way;

/* A step's places, in bytes from the first place. */
typedef struct trp_step_offsets {
    uint32_t in, a, b, out;
} trp_step_offsets;

/* `in`, `a`, `b` and `out` are places, or 0 for none. The step first loads the accumulator from
 * `in`, and lastly stores it to `out`. */
typedef struct trp_area_step {
    union {
        struct {
            trp_any_handler *handlers[TRP_WAY_COUNT];
            union {
                trp_lanewise_fn *function;
                trp_step_offsets offsets;
            };
        };
        struct {
            const trp_reducer *reducer;
            uint32_t identity[2]; /* The total of no elements; twice, if it has 32 bits. */
        };
    };
    uint16_t in, a, b, out;
    uint8_t opcode, forms[TRP_WAY_COUNT];
} trp_area_step;

typedef struct trp_lanewise_table {
    /* By the kind of the last argument. NULL for a u64 means the same as for an i64. */
    trp_lanewise_fn *ops[TRP_KIND_COUNT][TRP_OP_COUNT];
    trp_lanewise_fn *casts[TRP_KIND_COUNT][TRP_KIND_COUNT]; /* From, to; NULL keeps the bits. */
    trp_lanewise_fn *copy_wide, *round_to_f16, *round_to_bf16;
} trp_lanewise_table;

struct trp_area_binding;
struct trp_cpu_tile;
struct trp_area_program;
struct trp_tiny_product;

typedef struct trp_cpu_machine {
    int lanes;
    size_t frame_size; /* Without its places. */
    trp_any_handler *const (*handlers)[TRP_FORM_COUNT];
    const trp_lanewise_table *lanewise;
    const trp_reducer (*reducers)[TRP_REDUCER_COUNT]; /* By kind; a u64 may mean an i64. */
    void (*run_epilogue)(const struct trp_area_program *program,
                         const struct trp_area_binding *binding, const trp_buffer *buffers,
                         const struct trp_cpu_tile *tile, void *scratch);
    void (*run_tiny_product)(const struct trp_area_program *program,
                             const struct trp_area_binding *binding, const trp_buffer *buffers,
                             const struct trp_tiny_product *product);
} trp_cpu_machine;
