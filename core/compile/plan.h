/* A plan: a model compiled for every input size that meets its guards. It is immutable, and shared
 * by all runs. Numbers that depend on the run are slots of its shape program. */
#pragma once

#include "compile/arena.h"
#include "graph/graph.h"
#include "symbol/program.h"

#define TRP_MAX_KERNEL_OPERANDS 64
#define TRP_MAX_KERNEL_LAUNCHES 8
#define TRP_MOST_JOINED_RANK 4
#define TRP_NO_SLOT (-1)

/* Where a storage's memory is. A run keeps one address for each place. */
typedef struct trp_place {
    enum {
        TRP_PLACE_CONSTANT,
        TRP_PLACE_INPUT,        /* Input `index`. */
        TRP_PLACE_SLOTS,        /* From slot `index` on. */
        TRP_PLACE_ARENA,        /* Arena item `index`. */
        TRP_PLACE_DEVICE_ARENA, /* Item `index` of the device's. A launch sets its address. */
        TRP_PLACE_MEMO,  /* Decided by sizes alone, and kept with them; slot `index` counts it. */
        TRP_PLACE_BLOCK, /* The run's block `index`, from the memory manager. */
        TRP_PLACE_STATE, /* The next value of the state's pair `index`, which is made in place. */
        TRP_PLACE_FORWARDED, /* If a loop carries it: blocks `index` and, for the next trip, + 1. */
    } kind;
    int32_t index;
    const void *address;
    bool on_device; /* Its address is one in the device's own memory. */
} trp_place;

typedef struct trp_access {
    int32_t place; /* -1 if the kernel does not touch it. */
    int32_t element_size;
    int64_t offset; /* In elements, if there is no offset_slot. */
    int32_t offset_slot;
    int32_t dims, strides; /* First slots; TRP_NO_SLOT where the launch's own are all known. */
    int32_t block_count;   /* If it is written to a block: the slot of the elements needed. */
} trp_access;

typedef struct trp_plan_launch {
    trp_launch launch;
    int32_t area_dims, pads; /* As trp_access.dims. */
} trp_plan_launch;

typedef struct trp_kernel {
    const trp_device *device;
    void *state;
    const trp_plan_launch *launches;
    const trp_access *accesses;
    int32_t launch_count, access_count;
    size_t index;          /* Among the plan's kernels. */
    size_t binding_offset; /* Among the plan's binding_bytes. */
    size_t binding_size;
    bool resizes;   /* Its sizes depend on data, so it is bound at each launch. */
    bool is_queued; /* Its launch only adds to a batch. */
    bool memoised;  /* It runs once for each set of sizes. */
    trp_in_place in_place;
    /* In a plan with a state: whether it multiplies by constant weights, and along which axis the
     * rows of several runs can be joined for that, or TRP_NO_AXIS. */
    bool reads_weights;
    int joined_axis;
    /* The early variables that its binding depends on, as bits; several may share the last. */
    uint64_t variables;
    const trp_op_node *origin;

    /* For reports. */
    const char *method, *fallback, *shape;
    TRP_LIST(const char *) nodes;
    size_t actor;
} trp_kernel;

typedef struct trp_check {
    int32_t holds;
    trp_status failure; /* TRP_OK for an assumption. */
    const trp_op_node *origin;
    const char *message;
    size_t detail_count;
    struct {
        int32_t slot, count;
    } details[TRP_MAX_DETAILS];
} trp_check;

/* One node of the graph, other than those that become actors. A segment that is a loop's whole
 * body ends in a step of kind TRP_NODE_LOOP, whose `to` is the loop's actor. */
typedef struct trp_step {
    trp_node_kind kind;
    trp_shape_program symbols; /* Runs first. */
    const trp_kernel *kernel;
    const trp_check *check;
    trp_random_stream *stream;
    trp_access from;
    int32_t to;      /* A place; for delivery to an output, -1 - its number. */
    int32_t sources; /* First slot: of assigned values, of dims, or of a position and count. */
    int32_t count;   /* Of targets, or of dims. */
    const int32_t *targets;
    trp_dtype dtype;
    const trp_pair *pair; /* For delivery to a state. */
} trp_step;

typedef TRP_LIST(trp_step) trp_steps;

/* A control arrow: tensors travel through the run's places, so it carries only which way it came.
 */
typedef struct trp_arrow {
    int32_t to;    /* An actor, or -1 for the end of the run. */
    uint32_t port; /* Into a gather, the branch; into a loop, 0 or one of the following. */
} trp_arrow;

enum {
    TRP_TRIP_ENDED = 1,
    TRP_LAST_TRIP_ENDED, /* From a body that goes round by itself. */
};

typedef enum trp_actor_kind {
    TRP_ACTOR_KERNEL, /* Runs steps[0] once `arrivals` arrows have come, and fires all of its own.
                       */
    TRP_ACTOR_SWITCH, /* Fires arrow 0 or 1, by `condition`. */
    TRP_ACTOR_GATHER, /* Runs steps[branch]. */
    TRP_ACTOR_LOOP,   /* Fires arrow 0 for a trip, and 1 at the end. */
} trp_actor_kind;

typedef struct trp_plan_actor {
    trp_actor_kind kind;
    trp_steps steps[2];
    int32_t arrivals;
    int32_t first_arrow, arrow_count;
    int32_t workspace; /* A block. */
    trp_shape_program symbols;
    int32_t condition, trip, limit; /* Slots. */
    TRP_LIST(int32_t) carried;      /* Places. */
} trp_plan_actor;

typedef struct trp_plan_input {
    bool defaulted;
    trp_dtype dtype;
    int rank;
    const struct trp_plan_input *items; /* Of a sequence. */
    size_t item_count;
    bool is_from_state;
} trp_plan_input;

/* An output that is a sequence. Its parts are delivered as outputs that follow the model's. */
typedef struct trp_plan_sequence {
    size_t output, first_part, part_count;
    bool ends_in_stack; /* The last part's slices along axis 0 are an item each. */
} trp_plan_sequence;

typedef struct trp_plan_variable {
    trp_binder source;
    int32_t slot;
} trp_plan_variable;

typedef struct trp_plan {
    trp_weights weights; /* Its region holds all of the plan. */
    const trp_plan_input *inputs;
    TRP_LIST(trp_plan_sequence) sequences;
    size_t output_count, part_count;
    trp_string_table strings; /* It has no region if the plan's runs need no table. */
    TRP_LIST(trp_plan_variable) variables;
    trp_shape_program symbols;
    size_t slot_count;
    TRP_LIST(trp_check) guards;

    TRP_LIST(trp_place) places;
    TRP_LIST(int32_t) input_places;
    const trp_pairing *pairing; /* NULL unless it is for runs with a state. */
    int32_t
        weight_rows; /* The slot of the most rows that a kernel multiplies by weights, or none. */
    trp_arena_plan arena;
    int32_t block_count;
    /* For a device with memory of its own; else NULL. */
    const trp_device *device;
    trp_arena_plan device_arena;
    int32_t device_arena_block, device_workspace_block;

    TRP_LIST(trp_kernel *) kernels;
    size_t binding_bytes;
    TRP_LIST(trp_plan_actor) actors;
    TRP_LIST(trp_arrow) arrows; /* A run starts by firing the first. */

    bool skipped_code;     /* A variant may need weights that this plan does not. */
    bool has_late_outputs; /* Data decides a size of one. */
    const char **output_shapes;
} trp_plan;

static inline bool trp_plan_grows(const trp_plan *plan)
{
    return plan->pairing && plan->pairing->grows;
}

const char *trp_primitive_name(trp_primitive primitive);
