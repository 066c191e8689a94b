/* The interface between troupe and a device plugin. A plugin is a shared object that exports
 * trp_plugin_query, includes only this header, and links nothing of troupe's.
 *
 * A kernel goes through three stages: prepare (once for each model), bind (once for each set of
 * sizes) and launch (each run).
 *
 * How this interface grows, so that a compiled plugin keeps working:
 * - A structure that lies in an array, or inside another, keeps its size. New fields take the place
 *   of `reserved` ones, which are zero. Other structures grow at their end.
 * - Enums grow at their end, so decline a primitive, op or type that you do not know.
 * - A new field that would change what a launch means, such as an encoding of an operand's
 *   elements, is zero unless the plugin's table asks for it.
 * - A release that adds any raises TRP_PLUGIN_ABI. The host asks for its own version, then for
 * older ones. */
#ifndef TROUPE_PLUGIN_H
#define TROUPE_PLUGIN_H

#include "base.h"

#define TRP_PLUGIN_ABI 2

/* A size, stride or pad that depends on the inputs. Seen in prepare, never in bind. */
#define TRP_UNKNOWN INT64_MIN

/* ---- Areas ---- */

/* Operands a, b and c have the instruction's type unless stated. Results are as if rounded to that
 * type, though floats may be kept wider. Integers wrap, and nothing traps. */
typedef enum trp_scalar_op {
    TRP_OP_LOAD,     /* The element of launch operand `index`. */
    TRP_OP_CONSTANT, /* `real` for floats, else `integer`. */
    TRP_OP_INDEX,    /* The position along axis `index`, as i64. */
    TRP_OP_RESULT,   /* In an epilogue: the matmul's or conv's element. */

    TRP_OP_STORE, /* Writes a to launch operand `index`. */
    TRP_OP_CAST,  /* From a's type. Floats truncate to integers; anything but zero is true. */
    TRP_OP_NEG,
    TRP_OP_ABS,
    TRP_OP_NOT, /* Logical for bool, bitwise for integers; likewise AND, OR and XOR. */
    /* Floats only, from here to ATANH. */
    TRP_OP_FLOOR,
    TRP_OP_CEIL,
    TRP_OP_ROUND, /* Halves to even. */
    TRP_OP_SQRT,
    TRP_OP_EXP,
    TRP_OP_LOG,
    TRP_OP_LOG1P,
    TRP_OP_SIGMOID,
    TRP_OP_TANH,
    TRP_OP_ERF,
    TRP_OP_SIN,
    TRP_OP_COS,
    TRP_OP_TAN,
    TRP_OP_ASIN,
    TRP_OP_ACOS,
    TRP_OP_ATAN,
    TRP_OP_SINH,
    TRP_OP_COSH,
    TRP_OP_ASINH,
    TRP_OP_ACOSH,
    TRP_OP_ATANH,

    /* Of a along the row. An empty row gives the identity. MAX and MIN keep NaN. */
    TRP_OP_REDUCE_SUM,
    TRP_OP_REDUCE_PRODUCT,
    TRP_OP_REDUCE_MAX,
    TRP_OP_REDUCE_MIN,

    TRP_OP_ADD,
    TRP_OP_SUB,
    TRP_OP_MUL,
    TRP_OP_DIV, /* Integers truncate, and x / 0 is 0. */
    TRP_OP_REM, /* Has the sign of a, as C's % and fmod. For integers x % 0 is 0. */
    TRP_OP_POW,
    TRP_OP_MAX, /* NaN if either is; likewise MIN. */
    TRP_OP_MIN,
    TRP_OP_AND,
    TRP_OP_OR,
    TRP_OP_XOR,
    TRP_OP_SHIFT_LEFT, /* Shifting by the width or more shifts every bit out. */
    TRP_OP_SHIFT_RIGHT,
    /* The result is bool; a and b share any type. */
    TRP_OP_EQUAL,
    TRP_OP_LESS,
    TRP_OP_LESS_EQUAL,

    TRP_OP_SELECT, /* a ? b : c, where a is bool. */
    TRP_OP_COUNT
} trp_scalar_op;

static inline int trp_scalar_op_arity(trp_scalar_op op)
{
    switch (op) {
    case TRP_OP_LOAD:
    case TRP_OP_CONSTANT:
    case TRP_OP_INDEX:
    case TRP_OP_RESULT:
        return 0;
    case TRP_OP_ADD:
    case TRP_OP_SUB:
    case TRP_OP_MUL:
    case TRP_OP_DIV:
    case TRP_OP_REM:
    case TRP_OP_POW:
    case TRP_OP_MAX:
    case TRP_OP_MIN:
    case TRP_OP_AND:
    case TRP_OP_OR:
    case TRP_OP_XOR:
    case TRP_OP_SHIFT_LEFT:
    case TRP_OP_SHIFT_RIGHT:
    case TRP_OP_EQUAL:
    case TRP_OP_LESS:
    case TRP_OP_LESS_EQUAL:
        return 2;
    case TRP_OP_SELECT:
        return 3;
    default:
        return 1;
    }
}

static inline bool trp_scalar_op_compares(trp_scalar_op op)
{
    return op == TRP_OP_EQUAL || op == TRP_OP_LESS || op == TRP_OP_LESS_EQUAL;
}

static inline bool trp_scalar_op_reduces(trp_scalar_op op)
{
    return op == TRP_OP_REDUCE_SUM || op == TRP_OP_REDUCE_PRODUCT || op == TRP_OP_REDUCE_MAX ||
           op == TRP_OP_REDUCE_MIN;
}

typedef struct trp_instruction {
    trp_scalar_op op;
    trp_dtype dtype;
    int32_t args[3]; /* a, b and c: positions of earlier instructions. */
    int32_t index;
    union {
        double real;
        int64_t integer;
    };
    uint64_t reserved;
} trp_instruction;

#define TRP_MAX_INSTRUCTIONS 256
#define TRP_MAX_OPERANDS 32

/* A straight-line program, run at every point of `dims`. Each operand that it loads or stores has
 * the area's rank, and stride 0 along the axes over which it is broadcast.
 *
 * The last `row_rank` axes form a row. A reduction's result is one value for the whole row, which
 * later instructions may combine with the row's elements. An operand marked TRP_OPERAND_PER_ROW is
 * one value for each row; it is stored even if the row is empty.
 *
 * In an area with one store, the stored operand may be the same memory, with the same strides, as a
 * loaded one. */
typedef struct trp_area {
    const trp_instruction *code;
    int32_t length;
    int32_t rank, row_rank;
    const int64_t *dims;
} trp_area;

/* ---- Launches ---- */

typedef enum trp_primitive {
    TRP_PRIM_AREA,
    /* Operands a [batch..., M, K] and b [batch..., K, N], then those of the epilogue `area`, which
     * runs over [batch..., M, N], has no reduction, and does all of the storing. The type of its
     * TRP_OP_RESULT is the accumulator's: f32 for f32, f16 and bf16 operands, f64 for f64, and i32
     * or i64 for operands of that type. Of the first three, a and b may each have any. Floats that
     * are whole numbers must give an exact sum if their products' magnitudes add up to 2^24 or
     * less: quantised operators rely on it.
     *
     * If b is i8, it is one constant matrix, not empty, and a is u8 or i8. A third operand, of a's
     * type and rank 0, is then taken from each element of a, and the accumulator is i32. */
    TRP_PRIM_MATMUL,
    /* Operands x [N, C, spatial...] and w [M, C / groups, window...], then those of an epilogue
     * over [N, M, spatial...], as for matmul. Floats; or bytes as for matmul, where padding
     * adds nothing and x has stride 1 along C. */
    TRP_PRIM_CONV,
    /* Operands x and y, both [N, C, spatial...]. `combine` is MAX or ADD, and ignores padding. */
    TRP_PRIM_POOL,
    /* Operands table [dims..., extents...], y [dims...], then one i32 or i64 index [dims...] for
     * each extent: y[i] = table[i, index_0[i], index_1[i], ...]. A negative index counts from the
     * end; one out of range fails the launch with TRP_ERR_RANGE. */
    TRP_PRIM_GATHER,
    /* Gather's operands, in reverse: table[i, index_0[i], ...] = combine(that, y[i]), in row-major
     * order of i. `combine` is STORE, ADD, MUL, MAX or MIN. */
    TRP_PRIM_SCATTER,
    /* Operands x [..., n], values [..., k] and i64 positions [..., k]: the first k of each row in a
     * stable order, largest first if `combine` is MAX, smallest if MIN. NaN is the largest. */
    TRP_PRIM_SORT,
    /* Operands x and y: inclusive running totals along the last axis. `combine` is ADD or MUL. */
    TRP_PRIM_SCAN,
    /* An operator that is_custom_registered claimed. Operands: its inputs, then outputs, dense. */
    TRP_PRIM_CUSTOM,
    /* Operands from [n] and to [n], dense. The first is in host memory for an upload, and the
     * second for a download. Every device with trp_memory_funcs must take both; no other is asked.
     */
    TRP_PRIM_UPLOAD,
    TRP_PRIM_DOWNLOAD,
    /* Non-maximum suppression. Operands scores [..., n], i64 chosen [..., k], boxes [..., n, 4],
     * overlap limit [...] and score limit [...]; f32 unless stated. A box is two opposite corners.
     * Each row takes its boxes in the order of a descending sort, and leaves out one whose score is
     * NaN or at most the limit, or whose intersection over union with one taken before is above
     * the limit. `chosen` gets the positions of the first k, then -1. */
    TRP_PRIM_SUPPRESS,
    /* Decision trees. Operands f32 x [rows, features], dense f64 y [rows, targets], and the dense
     * constants i32 records [n, 5] (see trp_tree_record) and f64 values [m]. Each row of y starts
     * from the identity of `combine` (ADD, MIN or MAX), and takes in the values of the leaf that it
     * reaches in each tree, in order. */
    TRP_PRIM_TREES,
} trp_primitive;

/* Leaf i has `target_count` values from first_value + i * target_count, for the targets from
 * `first_target` on. Every node and leaf can be reached, perhaps by several paths. */
typedef struct trp_tree {
    int32_t node_count, leaf_count;
    int32_t first_target, target_count, first_value;
} trp_tree;

/* A row goes to next[missing] if its feature is NaN, else to next[0] if that is at most the
 * threshold, else to next[1]. Each is a later node of the same tree, or ~leaf. */
typedef struct trp_tree_node {
    int32_t feature;
    float threshold;
    int32_t next[2];
    int32_t missing;
} trp_tree_node;

/* Each tree is followed by its nodes. A row starts at node 0 or, if there is none, at leaf 0. */
typedef union trp_tree_record {
    trp_tree tree;
    trp_tree_node node;
} trp_tree_record;

enum {
    TRP_OPERAND_WRITTEN = 1,
    TRP_OPERAND_PER_ROW = 2,
    TRP_OPERAND_CONSTANT = 4, /* The same elements in every run: see trp_host.pack. */
    TRP_OPERAND_LAST_USE = 8, /* No later launch, and no output, reads this tensor. */
    /* Whatever the sizes, it is read just as the launch before stored it: with the same offset and
     * dims, and the same strides wherever the dim is not 1. */
    TRP_OPERAND_AS_STORED = 16,
};

#define TRP_MIN_ENCODED_BLOCK 16
#define TRP_MAX_ENCODED_BLOCK 128

/* How a constant f32 matrix [lines, length], not empty, is held as small codes. Each line is cut
 * into blocks, and an element is (code - zero point) * scale, computed in f32 with its block's
 * parameters. The operand's buffer, and the elements that trp_host.pack gives, are `size` bytes:
 *
 * - Unsigned codes [lines, blocks, block_size], from the low bits of each byte up. Those past the
 *   end of a line are 0, and stand for nothing.
 * - At `scales_offset`, the scales [lines, blocks].
 * - At `zero_points_offset`, if it has them, the zero points [lines, blocks].
 *
 * The operand is the matrix's transpose, whole: its last dims are [length, lines], and it repeats
 * along any others. It is either b of a matmul of floats, or the table of a gather whose one index
 * picks a line, and so repeats along y's last axis. */
typedef struct trp_encoding {
    int64_t lines, length;
    int64_t block_size;                              /* A power of two within the limits above. */
    int64_t blocks;                                  /* In each line. */
    int64_t scales_offset, zero_points_offset, size; /* Multiples of 64. */
    int32_t bits;                                    /* 2, 4 or 8 */
    trp_dtype parameters; /* The type of the scales and zero points: f32, f16 or bf16. */
    int32_t zero_point;   /* Of every block, from 0 to 255, unless it has zero points. */
    bool has_zero_points;
    bool has_levels; /* Codes then have 4 bits, and an element is levels[code] * scale. */
    float levels[16];
} trp_encoding;

typedef struct trp_operand {
    trp_dtype dtype;
    int32_t rank;
    const int64_t *dims;
    const int64_t *strides; /* In elements; may be zero or negative. */
    uint32_t flags;
    uint32_t tensor; /* Equal for operands that are views of one tensor. */
    int64_t offset;  /* Of the first element in that tensor. The launch's buffer includes it. */
    const struct trp_weight *weight; /* The host's handle for a constant. */
    /* NULL unless the table has takes_encodings. It outlives the kernel. */
    const trp_encoding *encoding;
    uint64_t reserved;
} trp_operand;

#define TRP_MAX_WINDOW_RANK 3

/* Output position o reads input position o * strides + k * dilations - pads, for k < sizes. The
 * output's own dims say where that stops. */
typedef struct trp_window {
    int32_t rank;
    int64_t groups;
    int64_t sizes[TRP_MAX_WINDOW_RANK], strides[TRP_MAX_WINDOW_RANK];
    int64_t dilations[TRP_MAX_WINDOW_RANK], pads[TRP_MAX_WINDOW_RANK];
} trp_window;

typedef enum trp_attribute_kind {
    TRP_ATTRIBUTE_INTS = 1,
    TRP_ATTRIBUTE_FLOATS,
    TRP_ATTRIBUTE_STRINGS,
    TRP_ATTRIBUTE_TENSOR,
    TRP_ATTRIBUTE_GRAPH,
    TRP_ATTRIBUTE_TYPE,
    TRP_ATTRIBUTE_REFERENCE, /* In a function's body: strings[0] names the caller's attribute. */
} trp_attribute_kind;

/* A single number or string is a list of one. Plugins can read the first three kinds. */
typedef struct trp_attribute {
    const char *name;
    trp_attribute_kind kind;
    size_t count;
    union {
        const int64_t *ints;
        const double *floats;
        const char *const *strings;
        const struct trp_literal *tensor;
        const struct trp_op_graph *graph;
        const struct trp_port *type;
    };
    uint64_t reserved;
} trp_attribute;

/* An operator as the model names it. The standard domain is "". */
typedef struct trp_operator {
    const char *domain, *type;
    int64_t opset;
    const trp_attribute *attributes;
    size_t attribute_count;
    size_t input_count, output_count;
    /* For a sub-graph (see trp_plugin.takes_subgraphs): its operators' launches, in order. Their
     * operands are linked to each other, and to the whole's, by `tensor` and `offset`. The whole
     * has none for the tensors within, nor for constants, which trp_host.pack reaches. */
    const struct trp_launch *parts;
    size_t part_count;
} trp_operator;

/* The least accuracy that a launch allows. A plugin may always be more accurate. */
typedef enum trp_precision {
    TRP_PRECISION_FULL, /* That of the operands' types. */
    /* A matmul or conv of floats may round its factors to 16 bits, as floats or as integers with a
     * scale. Products of whole numbers need then not be exact. */
    TRP_PRECISION_FAST,
    /* Only for a matmul with an encoded b. As FAST, and a may be rounded to 8-bit integers, with a
     * scale for each of b's blocks. */
    TRP_PRECISION_INT8,
} trp_precision;

/* Any dimension may be 0. */
typedef struct trp_launch {
    trp_primitive primitive;
    const char *name; /* Of the model's node that it mostly stands for. */
    const trp_operand *operands;
    int32_t operand_count;
    trp_area area;
    trp_window window;
    trp_scalar_op combine;
    const trp_operator *custom;
    trp_precision precision;
    uint64_t reserved[4];
} trp_launch;

/* The first element is at (char *)handle + offset: an address in the device's own memory if it has
 * trp_memory_funcs, and else in the host's. */
typedef struct trp_buffer {
    void *handle;
    int64_t offset;
} trp_buffer;

/* What prepare returns. The host zeroes it first. */
typedef struct trp_prepared {
    void *kernel;
    /* How many of the offered launches the kernel does. Its operands are theirs, end to end. */
    int32_t launch_count;
    size_t binding_size; /* Bytes that bind fills in. */
    /* Bit i: launch will not touch operand i (a packed weight, or a tensor passed between merged
     * launches), so the host need not keep it. */
    uint64_t unused_operands;
    const char *method; /* Static text for `troupe inspect`, such as "winograd"; or NULL. */
} trp_prepared;

typedef struct trp_call {
    void *kernel;
    const void *binding;
    const trp_buffer *buffers; /* One for each operand. */
    trp_buffer workspace;      /* Aligned to 64 bytes; holds anything on entry. */
    trp_error *error;          /* Not NULL. */
    void *batch;               /* From trp_memory_funcs.begin_batch, or NULL. */
} trp_call;

/* ---- The host's services ---- */

/* Writes a weight's packed form. `elements` is the operand's first element, perhaps unaligned. */
typedef void trp_pack_fn(void *context, const void *elements, void *packed);
typedef trp_status trp_try_pack_fn(void *context, const void *elements, void *packed,
                                   trp_error *error);

typedef struct trp_host {
    size_t size; /* Of this table. */
    const trp_allocator *allocator;
    /* In prepare only: gives the packed form of a constant operand, aligned to 64 bytes, owned by
     * the model and shared by its kernels. `fill` writes host memory, and the result is moved to
     * the device's own if it has trp_memory_funcs. Calls `fill` unless the same elements were
     * already packed under the same `form`, a number of the plugin's choosing that stands for the
     * layout. The form must follow from the weight and window alone, or from sizes that are not
     * TRP_UNKNOWN: the host may have dropped the original by the time it prepares a variant. */
    trp_status (*pack)(const trp_operand *constant, uint64_t form, size_t size, trp_pack_fn *fill,
                       void *context, const void **out_packed, trp_error *error);
    /* As pack, but `fill` may fail. Its status is then returned, and nothing is shared. */
    trp_status (*try_pack)(const trp_operand *constant, uint64_t form, size_t size,
                           trp_try_pack_fn *fill, void *context, const void **out_packed,
                           trp_error *error);
} trp_host;

/* `worker` is below trp_thread_pool.workers, and no two running tiles of one call share it. */
typedef void trp_tile_fn(void *context, size_t tile, size_t worker);

/* The runtime's own workers. A plugin starts no threads for computing. */
typedef struct trp_thread_pool {
    struct trp_runtime *runtime;
    size_t workers;
    /* Runs every tile, some on this thread, and returns when all are done. Tiles are dealt out in
     * contiguous ranges, and idle workers steal. Results must not depend on who runs what. */
    void (*parallel_for)(struct trp_runtime *runtime, size_t tiles, trp_tile_fn *run,
                         void *context);
    /* In a launch or its tiles: lets timers and urgent work have this worker for a while. Call it
     * about every 100 microseconds of a long loop, while the launch holds no lock. If true, the run
     * has failed or is out of time: return soon, with any results. */
    bool (*checkpoint)(struct trp_runtime *runtime);
    /* In bind: says that each of so many tiles will ask for this much scratch. */
    void (*declare_scratch)(struct trp_runtime *runtime, size_t size, size_t tiles);
    /* In a launch or its tiles: the calling thread's own memory, aligned to 64 bytes, until its
     * next call or the tile's end. Unlike workspace for each worker, it does not grow with the
     * number of runs in flight.
     * `*out_is_kept` says that it is as an earlier tile of this parallel_for left it. If it is
     * NULL, return: the host fails the launch. */
    void *(*scratch)(struct trp_runtime *runtime, size_t size, bool *out_is_kept);
} trp_thread_pool;

/* ---- The plugin's table ---- */

/* (size * multiplier + addend) / divisor, rounded down, or 0 if that is negative. The divisor is
 * positive. All zeros stand for the size itself. */
typedef struct trp_size_formula {
    int32_t multiplier, addend, divisor;
} trp_size_formula;

/* One output of a claimed operator. Axis i has size dims[i] or, if from_input[i] is not negative,
 * formulas[i] of the size of axis dims[i] of that input. If dims[i] is TRP_UNKNOWN, size_outputs
 * gives it. */
typedef struct trp_custom_output {
    trp_dtype dtype;
    int32_t rank;
    int64_t dims[TRP_MAX_RANK];
    int32_t from_input[TRP_MAX_RANK];
    trp_size_formula formulas[TRP_MAX_RANK];
    uint64_t reserved[2];
} trp_custom_output;

/* Writes one size for each output axis that was described as TRP_UNKNOWN, in order. It is called in
 * each run, before the operator's launch. The inputs are dense, have every size known, and are in
 * host memory whatever the device. */
typedef trp_status trp_size_outputs_fn(void *device, const trp_operator *op,
                                       const trp_operand *inputs, const trp_buffer *buffers,
                                       int64_t *out_sizes, trp_error *error);

/* Every entry is optional. */
typedef struct trp_extra_funcs {
    /* Called once, after open. The pool outlives the device. */
    void (*set_thread_pool)(void *device, const trp_thread_pool *pool);
    /* Whether prepare would accept this launch. Default: no. */
    bool (*is_kernel_registered)(void *device, const trp_launch *launch);
    /* Claims an operator before it is lowered, and describes its outputs. Default: no. */
    bool (*is_custom_registered)(void *device, const trp_operator *op, const trp_operand *inputs,
                                 trp_custom_output *outputs);
    /* Whether the device times its own launches when a run is profiled. Default: the host does. */
    bool (*is_profiler_enabled)(void *device);
    /* Launches, and reports the device's time. Default: launch, by the host's clock. */
    trp_status (*launch_with_profiler)(const trp_call *call, uint64_t *out_nanoseconds);
    /* For claimed operators whose outputs' sizes depend on data, or fit no formula. */
    trp_size_outputs_fn *size_outputs;
    /* Why the device declined this launch: one line, valid until close; or NULL. An operator that
     * it did not claim is shown as a launch of TRP_PRIM_CUSTOM with only the inputs. */
    const char *(*why_declined)(void *device, const trp_launch *launch);
    /* Called after a plan's last prepare, and before any of its kernels is bound. Work that
     * prepare put off, such as compiling, can be done here all at once, on the thread pool. */
    trp_status (*finish_preparing)(void *device, trp_error *error);
    void (*reserved[7])(void);
} trp_extra_funcs;

/* A launch's start and end, in nanoseconds by the device's clock since its batch started. */
typedef void trp_time_fn(void *context, uint64_t begin, uint64_t end);

/* For a device with memory of its own, such as a graphics card: all four entries, or none. Its
 * `launch` only adds to call->batch. An upload must read its source before `launch` returns, and a
 * download may write its target until the batch has finished. */
typedef struct trp_memory_funcs {
    /* Gives `size` bytes (not 0), aligned to 64, that hold `contents` unless that is NULL. The
     * address is never NULL, and the host only adds offsets to it. */
    trp_status (*allocate)(void *device, size_t size, const void *contents, void **out_address,
                           trp_error *error);
    void (*free)(void *device, void *address);
    /* A batch is not NULL, and is used by one thread at a time. */
    trp_status (*begin_batch)(void *device, void **out_batch, trp_error *error);
    /* Runs the launches as if in order, waits for them, and frees the batch even if it fails. Never
     * called on a worker. If `report` is not NULL, calls it for each launch in order. */
    trp_status (*finish_batch)(void *batch, trp_time_fn *report, void *context, trp_error *error);
    void (*reserved[4])(void);
} trp_memory_funcs;

typedef enum trp_conv_layout {
    TRP_ANY_LAYOUT,
    TRP_CHANNELS_LAST,  /* Dense, and in memory as [N, spatial..., C]. */
    TRP_CHANNELS_FIRST, /* Dense, and in memory as [N, C, spatial...]. */
} trp_conv_layout;

/* Entries are called from any thread, and concurrently, so what changes in a kernel or a binding
 * needs a lock. What a call is given is valid only during that call. */
typedef struct trp_plugin {
    uint32_t abi_version; /* TRP_PLUGIN_ABI */
    uint32_t size;        /* sizeof(trp_plugin) */
    const char *name;     /* The device's name, as in `--device NAME`. */

    /* `host` outlives the device. */
    trp_status (*open)(const trp_host *host, void **out_device, trp_error *error);
    void (*close)(void *device);
    /* One line about the hardware, valid until close. */
    const char *(*describe)(void *device);

    /* Is offered the next `count` launches of a segment, and takes one or more from the front. */
    trp_status (*prepare)(void *device, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *error);
    void (*release)(void *device, void *kernel);
    /* Gets the same launches with every size known. Fills `binding` (aligned to 16 bytes, never
     * moved) and reports the workspace that a launch needs. Where sizes depend on data, it runs
     * before every launch. A binding may own things only if the table has `unbind`. */
    trp_status (*bind)(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error);
    trp_status (*launch)(const trp_call *call);

    trp_extra_funcs extra;

    /* The rest are optional. */
    trp_memory_funcs memory;
    /* Stands in for open when the device is named as NAME:OPTIONS. Each different text opens a
     * device of its own. Default: options are refused. */
    trp_status (*open_with_options)(const trp_host *host, const char *options, void **out_device,
                                    trp_error *error);
    /* One line that whoever chose this device should hear, valid until close; or NULL. */
    const char *(*warning)(void *device);
    /* Each run of claimed operators arrives as one launch: see trp_operator.parts. */
    bool takes_subgraphs;
    /* Its launches hold no lock across parallel_for, which may then pause between tiles for other
     * work, and leave out the remaining ones once the run has failed or is out of time. */
    bool is_interruptible;
    /* The layout of x and of the results in every conv of floats that the device is offered. */
    trp_conv_layout conv_layout;
    /* Called once for each bind that succeeded, before its binding is reused or freed, and before
     * the kernel is released. A launch of it may still wait in an unfinished batch. */
    void (*unbind)(void *kernel, void *binding);
    /* Operands may have an encoding. If the device then declines a launch, or if this is false, it
     * is offered the launch with plain f32 elements instead. */
    bool takes_encodings;
} trp_plugin;

/* The one function that a plugin exports. NULL if it cannot serve a host of this ABI version. */
TRP_API const trp_plugin *trp_plugin_query(uint32_t host_abi_version);

#endif
