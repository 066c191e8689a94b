/* An area's instructions as a graph of the machine's own operations, each assigned to a pass. */
#pragma once

#include "area/program.h"

#define TRP_MAX_NODES_PER_INSTRUCTION 12

typedef enum trp_role {
    TRP_NODE_STREAM,
    TRP_NODE_CONSTANT,
    TRP_NODE_COMPUTE,
    TRP_NODE_REDUCE,
    TRP_NODE_STORE,
} trp_role;

/* How much a value varies. */
typedef enum trp_level {
    TRP_LEVEL_UNIFORM,
    TRP_LEVEL_ROW,
    TRP_LEVEL_ELEMENT,
} trp_level;

typedef struct trp_area_node {
    trp_role role;
    trp_kind kind;
    trp_level level;
    trp_opcode opcode; /* With the first argument in the accumulator. */
    trp_lanewise_fn *function;
    int arity;
    struct trp_area_node *args[3];
    int stream;
    /* If the node only narrows a value to a type, as a store of that type would anyway. */
    struct trp_area_node *before_narrowing;
    trp_dtype narrowed_to;
    union {
        uint64_t bits64;
        uint32_t bits32;
        double f64;
        float f32;
    } constant; /* Or a reduction's identity. */
    int stage;  /* How many reductions, one after another, come before it. */
    int depth;
    int pass; /* 0 for streams and constants, which every pass can read. */
    bool live, crosses_passes, outlasts_rows;
    bool swept; /* A reduction reads it. */
    int users;  /* In its own pass. */

    /* For the compiler. */
    int place;
    bool ready;
} trp_area_node;

typedef struct trp_lowered {
    trp_area_node *nodes, *end; /* The caller provides the room, zeroed. */
    int stream_count, pass_count;
    bool by_rows;
    trp_area_node *ordinals; /* Along at most one axis. */
    trp_area_stream streams[TRP_MAX_STREAMS];
} trp_lowered;

void trp_area_lower(const trp_lanewise_table *lanewise, const trp_launch *launch, trp_lowered *out);

/* The last steps of lowering. Elements are computed in the first pass that needs them, and all else
 * as early as can be. Then a product that only feeds a sum becomes part of it. */
void trp_area_assign_passes(trp_lowered *out);
void trp_area_fuse_products(trp_lowered *out);
