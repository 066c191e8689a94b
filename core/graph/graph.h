/* The graph of primitives, as the builder writes it and the compiler rewrites it.
 *
 * A tensor is a strided view of a storage. Nodes read and write storages through such views, in
 * the order of their block. Every element is written once, except by a scatter. */
#pragma once

#include "backend/registry.h"
#include "graph/pairs.h"
#include "graph/strings.h"
#include "graph/weights.h"

#include <stdatomic.h>
#include <troupe/tensor.h>

/* Integer tensors up to this size are followed as symbols. */
#define TRP_MAX_SYMBOLIC_ELEMENTS 64

typedef struct trp_node trp_node;
typedef TRP_LIST(trp_node *) trp_node_list;

typedef struct trp_block {
    trp_node_list nodes;
    struct trp_block *parent;
    trp_node *owner;
    int depth;
    bool open; /* Being built, so its values are visible. */
} trp_block;

typedef enum trp_storage_kind {
    TRP_STORAGE_COMPUTED,
    TRP_STORAGE_CONSTANT,
    TRP_STORAGE_INPUT,
    TRP_STORAGE_SYMBOLS,   /* Slots of the shape program. */
    TRP_STORAGE_FORWARDED, /* Another storage's memory, chosen as the run goes. */
} trp_storage_kind;

typedef struct trp_storage {
    trp_storage_kind kind;
    trp_dtype dtype;
    uint32_t id;
    trp_sym count;
    trp_block *block;
    trp_weight *weight;
    size_t input;
    bool is_iota;                /* It holds 0, 1, 2, ... */
    struct trp_storage *rounded; /* For a cast to 16 bits: the same elements, in that type. */
    bool equals_rounded;         /* It was widened from that. */
    const trp_past *past;        /* If it stems from a state. */
    const trp_pair *pair;        /* If it is a state's own memory. */
    bool takes_spare_room;       /* A cache whose operator would also fill a preallocated one. */

    /* Its contents as symbols, which are right wherever `exact` holds. */
    const trp_sym *elements;
    trp_sym exact;
    bool from_data; /* They stem from an input's values, so use them only where lowering must. */

    /* For the result of an If: the node, and what each branch gives (NULL if it always fails). */
    trp_node *choice;
    trp_value alternatives[2], joined;
    /* Set once its memory is to be handed over whole, to an output or to a loop's next trip. */
    const struct trp_destination *destination;
    bool holds_bytes; /* Whatever its type, every element is from 0 to 255. */
    bool grows;       /* A loop appends to it. */

    /* The compiler's. Nodes of other blocks are listed as their If or Loop. */
    trp_node_list writers, readers;
    bool needed;
    bool aliased;     /* A forwarded storage may point at it. */
    bool on_device;   /* In the device's own memory, and not the host's. */
    bool is_in_state; /* It lies where its pair's past does, if there is room. */
    int32_t place;
} trp_storage;

typedef struct trp_destination {
    trp_storage *carried; /* NULL for an output of the graph. */
    size_t output;
    trp_dtype dtype;      /* The output's. */
    const trp_pair *pair; /* If that output goes to a state. */
} trp_destination;

typedef struct trp_use {
    trp_storage *storage;
    int rank;
    const trp_sym *dims, *strides;
    trp_sym offset;
    uint32_t flags; /* TRP_OPERAND_WRITTEN and TRP_OPERAND_PER_ROW */
} trp_use;

static inline bool trp_use_writes(const trp_use *use)
{
    return use->flags & TRP_OPERAND_WRITTEN;
}

#define TRP_MAX_DETAILS 6

typedef struct trp_condition {
    trp_sym holds;
    trp_status failure; /* TRP_OK for an assumption, whose failure calls for a variant. */
    const trp_op_node *origin;
    const char *message;
    const trp_detail *details;
    size_t detail_count;
} trp_condition;

/* Storages and binders name an input by its position. For an item of a sequence, the higher bits
 * hold the item's, from 1. */
#define TRP_INPUT_BITS 12
#define TRP_MAX_INPUT_ITEMS 4096

/* NULL if there is no such input or item. */
static inline const trp_tensor *trp_input_tensor(const trp_tensor *const *inputs, size_t input)
{
    const size_t item = input >> TRP_INPUT_BITS;
    const trp_tensor *whole = inputs[input - (item << TRP_INPUT_BITS)];
    if (item == 0)
        return whole;
    const bool exists =
        whole && trp_tensor_dtype(whole) == TRP_SEQUENCE && item <= trp_tensor_count(whole);
    return exists ? ((const trp_tensor *const *)trp_tensor_data(whole))[item - 1] : NULL;
}

/* The origin of a symbolic variable. */
typedef struct trp_binder {
    trp_sym variable;
    size_t input; /* Early variables: an input's dimension, or one of its elements. */
    int index;
    enum {
        TRP_BIND_DIM,
        TRP_BIND_INTEGER,
        TRP_BIND_REAL_BITS,
        TRP_BIND_HAS_GIVEN_LENGTH,
        TRP_BIND_COMMON /* The integer that every element is; INT32_MIN if they differ. */
    } reads;
    bool needed; /* Late variables: a live node uses it. */
    uint64_t
        bit; /* Early variables that some kernel's sizes depend on: see trp_kernel.variables. */
} trp_binder;

/* The model's, and shared by all its runs. */
typedef _Atomic(uint64_t) trp_random_stream;

static inline int64_t trp_next_draw(trp_random_stream *stream)
{
    /* Relaxed: it orders nothing else. */
    uint64_t position = atomic_fetch_add_explicit(stream, 1, memory_order_relaxed);
    return (int64_t)(trp_hash(0, &position, sizeof position) >> 1);
}

typedef enum trp_node_kind {
    TRP_NODE_LAUNCH,
    TRP_NODE_CHECK,
    TRP_NODE_READ,    /* Sets `targets` to the elements of its dense use. */
    TRP_NODE_DRAW,    /* Sets targets[0] to the next number of `stream`. */
    TRP_NODE_ASSIGN,  /* Sets `targets` to `sources`, all at once. */
    TRP_NODE_FORWARD, /* Points its second use at its first. */
    TRP_NODE_APPEND,  /* Copies its first use to element sources[0] of its second. */
    TRP_NODE_DELIVER, /* Hands its use's memory to that storage's destination. */
    TRP_NODE_IF,      /* Runs blocks[sources[0] != 0]. */
    /* Counts targets[0] up from 0, while it is below sources[0] and targets[1] is not 0. */
    TRP_NODE_LOOP,
    TRP_NODE_FORK, /* Runs its blocks side by side. */
} trp_node_kind;

/* A launch's part in updating a state's value where it lies. */
typedef enum trp_in_place {
    TRP_NOT_IN_PLACE,
    TRP_COPIES_PAST,     /* It is needed only in a run that moves the value to a new block. */
    TRP_OVERWRITES_PAST, /* A scatter, which a failed run must undo. */
} trp_in_place;

struct trp_node {
    trp_node_kind kind;
    TRP_LIST(const trp_op_node *) origins;
    TRP_LIST(trp_use) uses;

    /* A launch. The area's operands follow the first `own_uses`, which are the primitive's. */
    trp_primitive primitive;
    size_t own_uses;
    TRP_LIST(trp_instruction) code;
    int rank, row_rank;
    const trp_sym *dims;
    const trp_sym_window *window;
    trp_scalar_op combine;
    const trp_operator *custom;
    trp_precision precision;

    const trp_condition *condition;
    trp_random_stream *stream;
    TRP_LIST(trp_binder *) targets;
    TRP_LIST(trp_sym) sources;
    TRP_LIST(trp_block *) blocks;
    TRP_LIST(trp_storage *) carried;
    bool joins; /* A forward or assignment that gives an If its result. */

    /* The compiler's. */
    size_t position;
    size_t epoch; /* How many checks and bindings of symbols come before it in its block. */
    trp_node *merged_into;
    const trp_device *device; /* An operator that a device claims has it from the start. */
    const char *fallback;
    trp_in_place in_place;
};

static inline bool trp_is_launch_of(const trp_node *node, trp_primitive primitive)
{
    return node->kind == TRP_NODE_LAUNCH && node->primitive == primitive;
}

struct trp_graph {
    /* Set these, zero the rest, and call trp_graph_begin. */
    trp_region *region;
    const trp_device *cpu, *device; /* The second is the first of a list. */
    trp_weights *model_weights, *plan_weights;
    const trp_tensor *const *example; /* The inputs of the run being compiled for, or NULL. */
    /* If set, the 16-bit type in which large f32 weights are kept. Arithmetic stays in f32. */
    trp_dtype weight_type;
    bool reads_inputs_late; /* Their values may not be ready when a run is set up. */
    bool no_fuse, strict_device;
    trp_precision precision;    /* Of matmuls and convs. */
    trp_string_table *strings;  /* The plan's. */
    const trp_pairing *pairing; /* That of the run's state, or NULL. */

    trp_symbols *symbols;
    trp_block *root, *block;
    const trp_op_node *origin;
    TRP_LIST(trp_storage *) storages;
    TRP_LIST(trp_binder *) early_variables;
    TRP_LIST(trp_condition) guards; /* Checked in order, before a run starts. */
    trp_map results;                /* What was built before, by its description. */
    trp_key key, constant_key;      /* Scratch, for a launch and for a constant. */
    trp_map changing_axes;          /* What was found out about each Loop, by its node. */
    size_t nodes_built;
    double literal_bytes, folded; /* They bound how much more may be folded. */
    bool guessed;                 /* Something was assumed with no run at hand. */
    bool skipped_code;            /* An assumption left a branch unbuilt, or a size constant. */
    void *conversion_room;        /* For a slice of a weight. */
    bool needs_example;           /* Why building stopped. */
};

/* ---- graph.c ---- */

void trp_graph_begin(trp_graph *graph);
/* Forgets the facts that hold only from some point of a run onwards. */
void trp_graph_end(trp_graph *graph);

trp_block *trp_new_block(trp_graph *graph, trp_node *owner);
trp_node *trp_new_node(trp_graph *graph, trp_node_kind kind);
/* A copy with operands and code of its own. It is not yet in the graph. */
trp_node *trp_clone_launch(trp_graph *graph, const trp_node *node);
void trp_append(trp_graph *graph, trp_node *node);
void trp_add_use(trp_node *node, trp_value x, uint32_t flags);
trp_storage *trp_new_storage(trp_graph *graph, trp_storage_kind kind, trp_dtype dtype,
                             trp_sym count);
trp_binder *trp_late_variable(trp_graph *graph, const char *name, int64_t min, int64_t max);
trp_binder *trp_early_variable(trp_graph *graph, trp_binder source, const char *name);

/* The value of an early variable. */
int64_t trp_read_binder(const trp_binder *binder, const trp_tensor *input);

/* ---- conditions.c ---- */

/* Fails with `message`, each "{}" replaced by the next of `texts`, after the node's name. */
trp_status trp_fail_check(trp_error *error, trp_status status, const trp_op_node *origin,
                          const char *message, const char *const *texts, size_t text_count);
trp_status trp_blame(trp_error *error, trp_status status, const trp_op_node *origin);
_Noreturn void trp_wait_for_example(trp_graph *graph, const char *why);

/* ---- layout.c ---- */

/* A view of a new storage. `order` lists the axes from the outermost in; NULL is row-major. */
trp_value trp_new_tensor(trp_graph *graph, trp_storage_kind kind, trp_dtype dtype, int rank,
                         const trp_sym *dims, const int *order);
trp_value trp_view(trp_value x, int rank, const trp_sym *dims, const trp_sym *strides,
                   trp_sym offset);
void trp_contiguous_strides(int rank, const trp_sym *dims, const int *order, trp_sym *strides);
/* The order of axes that a layout stands for. TRP_ANY_LAYOUT gives channels last. */
void trp_layout_order(trp_conv_layout layout, int rank, int *order);
/* The order in which x's axes lie in memory. */
void trp_axis_order(trp_value x, int *order);
bool trp_same_dims(trp_value a, trp_value b);
bool trp_is_dense(trp_value x);
/* Dense, and all of its storage. */
bool trp_is_whole(trp_value x);
bool trp_all_constant(const trp_sym *items, int count, int64_t *out_values);
void trp_check_rank(trp_graph *graph, int rank);

/* ---- custom.c ---- */

/* A launch that `device` runs as a whole. The inputs must be dense. */
void trp_append_custom(trp_graph *graph, const trp_operator *op, const trp_device *device,
                       const trp_value *inputs, const trp_value *results, size_t result_count);

/* ---- blocks.c: the blocks of If and Loop, and the values that cross into and out of them ---- */

void trp_enter_block(trp_graph *graph, trp_block *block);
/* Also leaves the blocks within, which an error may have left open. */
void trp_leave_block(trp_graph *graph, trp_block *block);
/* The one element of x, which an error calls `what`. */
trp_sym trp_single_number(trp_value x, const char *what);
trp_binder *trp_size_variable(trp_graph *graph);
void trp_add_assignment(trp_graph *graph, trp_node *assignment, trp_binder *target, trp_sym source);
/* Not yet added to the graph. */
trp_node *trp_forward_node(trp_value from, trp_value to);

/* ---- constants.c ---- */

/* What stands for a weight in the keys of `store`. */
const trp_weight *trp_weight_identity(trp_graph *graph, trp_weight *weight,
                                      const trp_weights *store);

static inline bool trp_is_encoded(const trp_storage *storage)
{
    return storage->weight && storage->weight->encoding;
}

/* ---- emit.c ---- */

/* Adds launches that together fill new storages, unless they are known already or can be folded. In
 * that case, each of `results` is changed to a view of the storage that stands in. */
void trp_emit(trp_node *const *nodes, size_t count, trp_value *results, size_t result_count);

/* A launch as a plugin sees it, in `region`. */
trp_launch trp_describe_launch(trp_region *region, const trp_node *node);
trp_operand trp_describe_use(trp_region *region, const trp_use *use);

/* ---- elements.c ---- */

typedef struct trp_elements {
    size_t count;
    trp_sym items[TRP_MAX_SYMBOLIC_ELEMENTS];
    trp_sym exact;
    bool from_data;
} trp_elements;

/* False unless x is a small integer tensor that constants, shapes and small inputs decide. */
bool trp_known_elements(trp_value x, trp_elements *out);
/* Row-major element `index` of a view whose sizes are all known, as a position in its storage. */
int64_t trp_element_position(trp_value x, int64_t index);
/* The elements of op(args...), where the arguments already have the result's dims. */
bool trp_compute_elements(trp_scalar_op op, trp_dtype dtype, const trp_value *args,
                          trp_elements *out);
bool trp_reduce_elements(trp_scalar_op op, trp_value x, trp_elements *out);
/* The tensor of those elements with no launch but a cast, or NULL if they only shadow real data. */
trp_value trp_from_elements(trp_graph *graph, const trp_elements *elements, trp_dtype dtype,
                            int rank, const trp_sym *dims);
void trp_note_elements(trp_value x, const trp_elements *elements);

/* ---- areas.c ---- */

/* A launch that copies, and casts if the storages' types differ. It is not yet in the graph. */
trp_node *trp_copy_node(trp_value from, trp_value to);
/* `order` is as for trp_new_tensor. */
trp_value trp_copy_in_order(trp_value x, const int *order);
trp_value trp_make_dense(trp_value x);
void trp_require_same_type(trp_value a, trp_value b);
/* op(args...), which broadcast. The result is stored as `dtype`. */
trp_value trp_elementwise(trp_scalar_op op, trp_dtype dtype, trp_value *args);
/* op(args...) as a launch, whatever is known of the elements. */
trp_value trp_map_area(trp_scalar_op op, trp_dtype dtype, const trp_value *args);
int32_t trp_add_instruction(trp_region *region, trp_node *node, trp_instruction instruction);
void trp_add_store(trp_node *node, int32_t instruction, trp_value to, uint32_t flags);

/* ---- halves.c ---- */

/* These two are the same memory. */
trp_value trp_with_dtype(trp_value x, trp_dtype dtype);
trp_value trp_from_narrow(trp_value x, trp_dtype dtype);
trp_value trp_as_stored(trp_value x);
/* These keep x's dtype. The second stores a 16-bit float as f32. */
trp_value trp_stored_as(trp_value x, trp_dtype stored);
trp_value trp_widened(trp_value x);
bool trp_is_large_constant(trp_value x);
/* Whether a constant's elements are all finite in this 16-bit type. */
bool trp_constant_fits(trp_value x, trp_dtype half);

/* ---- boundary.c ---- */

/* One value for each declared input: NULL for one that takes its default. */
trp_value *trp_declare_inputs(trp_graph *graph, const trp_op_graph *source, const bool *defaulted);
/* Has x written to a view of an input's memory, with no copy if it can be made there. */
void trp_write_to_caller(trp_value x, trp_value view);

static inline bool trp_is_written_for_caller(const trp_storage *storage)
{
    return storage->kind == TRP_STORAGE_INPUT && storage->destination;
}

/* Makes x the destination's next value, copying it only if its memory cannot be handed over. */
void trp_hand_over(trp_value x, const trp_destination *destination);
