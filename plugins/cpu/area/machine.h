/* The area machine, as its compiler sees it.
 *
 * The machine works on a block of eight vectors at a time, which lie along one row of a panel, in
 * pairs down four rows, or down eight. Its accumulator holds a block in registers. A step applies
 * one operation to the accumulator, with up to two operands in memory, and calls the next step.
 * Rarer operations, and all those on 64-bit values, are lanewise functions from memory to memory.
 * Reductions sweep over the panel once the steps have covered it. */
#pragma once

#include "area/steps.h"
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

#define TRP_OPCODE(name, ...) TRP_STEP_##name,

/* Most are listed in steps.h, with what they compute: its ADD is TRP_STEP_ADD. */
typedef enum trp_opcode {
    /* clang-format off */
    UNARY_STEPS(TRP_OPCODE)
    BINARY_STEPS(TRP_OPCODE)
    TERNARY_STEPS(TRP_OPCODE)

    TRP_STEP_LANEWISE, /* out = function(in, a, b), which loses v. */
    TRP_STEP_PAUSE,    /* Unwinds the stack, in case calls in tail position are not jumps. */
    TRP_STEP_END,

    REDUCE_STEPS(TRP_OPCODE)
    /* clang-format on */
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
