/* Building a graph of primitives: what operators lower to.
 *
 * These calls check types and shapes, and raise in the graph's region. As they go they fold
 * constants, share common sub-expressions, and turn arithmetic on shapes into symbolic integers.
 * Values are immutable. Axes are never negative here. */
#pragma once

#include "graph/source.h"
#include "symbol/symbol.h"
#include "tensor/dtype.h"

typedef struct trp_graph trp_graph;

typedef struct trp_syms {
    const trp_sym *items;
    size_t count;
} trp_syms;

typedef struct trp_reals {
    const double *items;
    size_t count;
} trp_reals;

typedef enum trp_value_kind {
    TRP_VALUE_TENSOR,
    /* Sequences and optionals are taken apart while lowering. An optional that has a value is that
     * value. */
    TRP_VALUE_SEQUENCE,
    TRP_VALUE_NOTHING,
    /* From branches that disagree on rank. It can only be a result of a graph or branch. */
    TRP_VALUE_ANY_RANK,
} trp_value_kind;

typedef const struct trp_value_fields {
    trp_graph *graph;
    trp_value_kind kind;
    trp_dtype dtype;
    int rank;
    const trp_sym *dims;
    /* A sequence is its items; then, if it has a stack, that tensor's slices along axis 0. */
    const struct trp_value_fields *const *items;
    size_t item_count;
    const struct trp_value_fields *stack;

    /* The rest is private to this folder and the compiler. */
    struct trp_storage *storage;
    const trp_sym *strides;
    trp_sym offset;
} * trp_value;

trp_region *trp_graph_region(trp_graph *graph);
/* These three ask the first of the model's devices that has kernels, or else the CPU. */
bool trp_runs_on_cpu(const trp_graph *graph);
bool trp_device_takes_encodings(const trp_graph *graph);
bool trp_device_takes_bytes(const trp_graph *graph, trp_primitive product);
/* Primitives built from now on are reported under this node's name. Returns the previous one. */
const trp_op_node *trp_graph_set_origin(trp_graph *graph, const trp_op_node *node);

/* ---- Conditions on symbols ---- */

/* A run that gets here fails with TRP_ERR_SHAPE and this message unless the condition holds. The
 * message is made only if needed, and each "{}" in it becomes the next shape or number:
 *
 *     TRP_REQUIRE(graph, same, "cannot join {} and {}", TRP_SHAPE_OF(a), TRP_NUMBER(n)); */
typedef struct trp_detail {
    const trp_sym *items;
    int count; /* -1 for a bare number. */
} trp_detail;
#define TRP_SHAPE_OF(value) ((trp_detail){(value)->dims, (value)->rank})
#define TRP_NUMBER(sym) ((trp_detail){(trp_sym[]){sym}, -1})
#define TRP_REQUIRE(graph, condition, message, ...) \
    trp_require(graph, condition, message, (trp_detail[]){__VA_ARGS__ __VA_OPT__(, ){0}})
void trp_require(trp_graph *graph, trp_sym condition, const char *message,
                 const trp_detail *details);

/* Answers a question that lowering cannot leave open. The plan assumes the answer (`likely`, if no
 * run is at hand), and a run that differs gets a variant. For a condition that depends on computed
 * data, `likely` becomes a requirement. */
bool trp_decide(trp_graph *graph, trp_sym condition, bool likely);
/* As trp_decide with a likely yes, but false for a condition that depends on computed data. */
bool trp_assume(trp_graph *graph, trp_sym condition);
/* Whether every element of an integer tensor is `value`, which the plan then assumes. False if
 * that cannot be told from the inputs before a run. */
bool trp_assume_all_are(trp_value x, trp_sym value);
/* As trp_decide, for a whole number. With no run at hand, compilation waits for the first one. */
int64_t trp_pin(trp_graph *graph, trp_sym a);

/* ---- Constants, and moving between tensors and numbers ---- */

trp_value trp_from_literal(trp_graph *graph, const trp_literal *literal);
/* Copies the elements. */
trp_value trp_constant(trp_graph *graph, trp_dtype dtype, int rank, const int64_t *dims,
                       const void *elements);
/* Rank 0, converted to any dtype. */
trp_value trp_real(trp_graph *graph, trp_dtype dtype, double value);
trp_value trp_integer(trp_graph *graph, trp_dtype dtype, int64_t value);
/* i64, of rank 0 and of rank 1. */
trp_value trp_from_sym(trp_graph *graph, trp_sym a);
trp_value trp_from_syms(trp_graph *graph, const trp_sym *items, size_t count);
/* Random bits, as a u64 of rank 0, that are new each time a run gets here. They follow from the
 * seed and from how often the model has drawn for this node; with no seed, from chance. */
trp_value trp_draw(trp_graph *graph, const double *seed);
/* 0, 1, 2, ... as i64 [length]. */
trp_value trp_iota(trp_graph *graph, trp_sym length);
trp_value trp_sequence(trp_graph *graph, trp_dtype dtype, const trp_value *items, size_t count);
trp_value trp_with_stack(trp_value sequence, trp_value stack);
/* The sequence as items alone. That fixes its length, as trp_pin does. */
trp_value trp_itemized(trp_value sequence);
trp_value trp_nothing(trp_graph *graph);

bool trp_is_constant(trp_value x);
/* The elements of a small integer or bool tensor. If they are computed from data, the run reads
 * them into late symbols. */
trp_syms trp_to_syms(trp_value x);
/* The elements of a small tensor that lowering must know now, such as axes or scales. They come
 * from a constant, or are pinned as by trp_pin. */
trp_ints trp_to_integers(trp_value x);
trp_reals trp_to_reals(trp_value x);
/* Whether trp_to_reals can read this tensor of floats. */
bool trp_has_known_reals(trp_value x);
/* The elements of a constant of any size. */
trp_reals trp_constant_elements(trp_value x);

/* ---- Views: these launch nothing, except a reshape that strides cannot express ---- */

/* Requires an equal number of elements. No dimension has a special meaning. */
trp_value trp_reshape(trp_value x, int rank, const trp_sym *dims);
/* Result axis i is x's axis order[i]. */
trp_value trp_transpose(trp_value x, const int *order);
/* Elements start, start + step, ... along one axis. The caller keeps them in range. */
trp_value trp_slice(trp_value x, int axis, trp_sym start, trp_sym length, trp_sym step);
/* To exactly these dims, aligned at the end. */
trp_value trp_expand(trp_value x, int rank, const trp_sym *dims);
trp_value trp_insert_axis(trp_value x, int axis);
/* Requires size 1. */
trp_value trp_remove_axis(trp_value x, int axis);
/* Drops axis `second`, and steps along both with axis `first`. Requires equal sizes. */
trp_value trp_diagonal(trp_value x, int first, int second);
/* Sliding windows: `axis` becomes two, [count, size], with element [i, k] at
 * i * step + k * dilation. The caller keeps them in range. */
trp_value trp_windows(trp_value x, int axis, trp_sym count, trp_sym step, trp_sym size,
                      trp_sym dilation);

/* Whether several of x's elements are one in memory, as after trp_expand. */
bool trp_repeats(trp_value x);

/* Whether the elements along `axis` are adjacent in memory. */
bool trp_is_innermost(trp_value x, int axis);

/* The dims that two shapes broadcast to, as in NumPy. Returns the rank. */
int trp_broadcast_dims(trp_graph *graph, int a_rank, const trp_sym *a, int b_rank, const trp_sym *b,
                       trp_sym out[TRP_MAX_RANK]);

/* ---- Areas. Operands broadcast, and must have the types that trp_scalar_op states ---- */

trp_value trp_unary(trp_scalar_op op, trp_value x);
trp_value trp_binary(trp_scalar_op op, trp_value a, trp_value b);
trp_value trp_select(trp_value condition, trp_value yes, trp_value no);
/* x from position `first` to `last` of its last axis, and `outside` elsewhere. Each bound is NULL,
 * or i64 that broadcasts to x. Unlike a mask, this is never shared, so it merges with what makes x.
 */
trp_value trp_band(trp_value x, trp_value first, trp_value last, trp_value outside);
/* For use within an operator: to a 16-bit float it does not round. See halves.c. */
trp_value trp_cast(trp_value x, trp_dtype dtype);
/* A cast that the user asked for. */
trp_value trp_convert(trp_value x, trp_dtype dtype);
/* A cast to a narrow type. Integers round to even and wrap. */
typedef struct trp_narrowing {
    bool saturates; /* What is out of a float's range becomes the nearest finite number. */
    enum {
        TRP_ROUND_UP,
        TRP_ROUND_DOWN,
        TRP_ROUND_NEAREST
    } rounding; /* Of TRP_F8E8M0. The other floats round to even. */
} trp_narrowing;
trp_value trp_to_narrow(trp_value x, trp_dtype dtype, trp_narrowing how);
/* x with no more range or precision than its type has. */
trp_value trp_rounded(trp_value x);
/* The same elements, copied if need be so that those along `axis` are adjacent in memory. */
trp_value trp_innermost(trp_value x, int axis);
/* The same bits, as another type of the same size. */
trp_value trp_reinterpret(trp_value x, trp_dtype dtype);
/* `op` is a TRP_OP_REDUCE_*, and bit i of `axes` selects axis i. Reduced axes stay, with size 1. */
trp_value trp_reduce(trp_scalar_op op, trp_value x, uint32_t axes);
trp_value trp_concat(const trp_value *parts, size_t count, int axis);

/* ---- The other primitives; plugin.h gives their meaning and types ---- */

/* Both of rank 2 or more, and of one type; batch axes broadcast. The result has that type. */
trp_value trp_matmul(trp_value a, trp_value b);
/* Bytes less a zero point of rank 0, by constant i8 weights that are not empty and do not repeat,
 * as i32. Likewise trp_byte_conv. */
trp_value trp_byte_matmul(trp_value a, trp_value b, trp_value zero_point);

typedef struct trp_sym_window {
    trp_window fixed; /* Its pads are ignored. */
    trp_sym pads[TRP_MAX_WINDOW_RANK];
    trp_sym output_dims[TRP_MAX_WINDOW_RANK];
} trp_sym_window;

trp_value trp_conv(trp_value x, trp_value weights, const trp_sym_window *window);
/* Sets that of the matmuls and convs that follow, and returns the one before. Whole numbers held as
 * floats need it to be full. */
trp_precision trp_swap_precision(trp_graph *graph, trp_precision precision);
trp_value trp_byte_conv(trp_value x, trp_value weights, trp_value zero_point,
                        const trp_sym_window *window);
trp_value trp_pool(trp_scalar_op combine, trp_value x, const trp_sym_window *window);

/* `table` is [dims..., extents...], with one extent for each index. The table's leading dims and
 * all the indices broadcast together, to the result's dims. Constant or symbolic indices that
 * amount to a slice give a view. */
trp_value trp_gather(trp_value table, const trp_value *indices, size_t count);
/* Where trp_gather(view(places, x), indices, count) would read. */
typedef struct trp_selection {
    /* It may use only trp_transpose, trp_slice, trp_expand and trp_insert_axis. */
    trp_value (*view)(const struct trp_selection *places, trp_value x);
    int axis; /* The first of x's that is indexed. */
    size_t count;
    trp_value indices[TRP_MAX_RANK];
} trp_selection;

/* A copy of x, updated at those places. */
trp_value trp_scatter(trp_scalar_op combine, trp_value x, trp_selection places, trp_value updates);
/* Along the last axis. */
void trp_sort(trp_scalar_op order, trp_value x, trp_sym k, trp_value *out_values,
              trp_value *out_positions);
trp_value trp_scan(trp_scalar_op combine, trp_value x);
/* The boxes' leading dims broadcast to the scores'. `limits` has the overlap's and the score's. */
trp_value trp_suppress(trp_value boxes, trp_value scores, const trp_value limits[2], trp_sym k);
trp_value trp_trees(trp_scalar_op combine, trp_value x, trp_value records, trp_value values,
                    int64_t targets);

bool trp_may_be_claimed(const trp_graph *graph, const trp_operator *op);
/* Offers an operator to the model's devices. If it is claimed, fills `outputs` and returns true. */
bool trp_try_custom(trp_graph *graph, const trp_operator *op, const trp_value *inputs,
                    trp_value *outputs);
/* The devices' reasons for declining it, each after "; ". */
const char *trp_why_unclaimed(trp_graph *graph, const trp_operator *op, const trp_value *inputs);

/* ---- Control flow. A body may be built more than once, and may use any outer value ---- */

/* As trp_region_try, and after an error building can go on where it began. */
trp_status trp_try_build(trp_graph *graph, void (*build)(void *), void *context, trp_error *error);

typedef void trp_branch_fn(void *context, bool taken_if, trp_value *results);

/* Builds only one branch if constants, shapes or a small input decide the condition. An error in a
 * branch that data decides fails only the runs that take it. */
void trp_if(trp_value condition, trp_branch_fn *branch, void *context, size_t result_count,
            trp_value *results);

typedef struct trp_loop_spec {
    trp_value trip_count; /* NULL for no bound. */
    trp_value condition;  /* For the first trip; NULL to ignore the body's as well. */
    const trp_value *initial;
    size_t carried_count, scan_count;
    /* `trip` is an i64 of rank 0. Results: the condition for the next trip (not read if there is no
     * `condition`), the carried values, then this trip's element of each scan. */
    void (*body)(void *context, trp_value trip, const trp_value *carried, trp_value *results);
    void *context;
    const trp_port *declared_scans; /* May be NULL. */
    /* So many of the last scans are joined along their elements' first axis, whose size may change
     * from trip to trip. Not for trp_try_unroll. */
    size_t joined_count;
} trp_loop_spec;

/* Results: the final carried values, then the scans, stacked along a new first axis. */
void trp_loop(trp_graph *graph, const trp_loop_spec *spec, trp_value *results);
/* The same, with the body built once for each trip. False if computed data decides the trips, or if
 * they are too many. */
bool trp_try_unroll(trp_graph *graph, const trp_loop_spec *spec, trp_value *results);
