/* Eager calls, inside.
 *
 * A call is looked up by its operator and its operands' layouts, which gives a form: its results'
 * layouts and a compiled plan. A view needs no more. A tiny call runs at once. An elementwise one
 * is deferred, so that whatever uses it can take it into its own plan. The rest become tasks of the
 * stream actor.
 *
 * One lock for each runtime guards all that streams share, and tasks run outside it. Making and
 * dropping arrays needs none, nor does a tiny call that is repeated: see shortcuts.c. */
#pragma once

#include "actors/run/frame.h"
#include "base/map.h"
#include "sched/embed.h"
#include "tensor/strides.h"

#include <pthread.h>
#include <troupe/eager.h>

#define TRP_MAX_CALL_OPERANDS 64
#define TRP_MAX_DEFERRED_INPUTS 3
#define TRP_MAX_DEFERRED_CALLS 32
#define TRP_MAX_WIRES (TRP_MAX_CALL_OPERANDS + TRP_MAX_DEFERRED_CALLS * TRP_MAX_DEFERRED_INPUTS)
#define TRP_SHORTCUT_BITS 7
#define TRP_MAX_SHORTCUT_OPERANDS 8
#define TRP_SPARE_BLOCKS 8
/* Handing less work than this to another core costs more than doing it. */
#define TRP_TINY_BYTES ((size_t)32 << 10)

typedef struct trp_layout {
    trp_dtype dtype;
    int32_t rank;
    int64_t dims[TRP_MAX_RANK], strides[TRP_MAX_RANK];
} trp_layout;

/* A store's elements from `offset` on. Their layout is known from elsewhere. */
typedef struct trp_ref {
    struct trp_store *store;
    int64_t offset;
} trp_ref;

/* Elements that arrays share. */
typedef struct trp_store {
    atomic_size_t references;
    /* It has its elements and has not failed, and no write is queued. Read without the lock. */
    atomic_bool is_settled;
    char *data; /* NULL until its first writer starts. */
    size_t size;
    trp_error *failure;
    trp_memory_block *block;
    void (*release)(void *owner); /* For memory that came from outside. */
    void *owner;
    bool is_external;

    /* Tickets: a read waits for the writes before it, and a write for all that came before. */
    uint64_t uses, uses_done, writes, writes_done;

    /* While it is deferred: the call that would compute it. */
    const struct trp_form *form;
    trp_ref inputs[TRP_MAX_DEFERRED_INPUTS];
    const trp_stream *stream;
    size_t deferred_calls; /* Its own, and those that its inputs need. */
    bool was_inlined;
    struct trp_store *next, **link;

    size_t deferred_readers;
    _Alignas(16) char small[64];
} trp_store;

struct trp_array {
    struct trp_eager *eager;
    atomic_size_t references;
    enum {
        TRP_ARRAY_TENSOR,
        TRP_ARRAY_SCALAR,
        TRP_ARRAY_LIST
    } kind;
    trp_ref ref;
    trp_array *older; /* In its scope, or among the spares. */
    trp_layout layout;
};

/* A plan for all sizes of one pattern: see pattern.h. Its inputs are the leaves, then the results.
 */
typedef struct trp_recipe {
    trp_plan *plan; /* NULL if it gives only views. */
    trp_frame *idle;
    struct trp_recipe *next;  /* In its cache. */
    struct trp_recipe *older; /* Of the same pattern, under other assumptions. */

    /* If it is of one call: how to work out the results' sizes. */
    bool is_late;
    trp_shape_program sizes;
    int64_t *slots;
    int32_t *variables; /* Their slots. */
    struct trp_recipe_output *outputs;
} trp_recipe;

/* A recipe, and the values of its variables. */
typedef struct trp_program {
    trp_recipe *recipe;
    const int64_t *sizes;
    size_t size_count;
} trp_program;

/* When full it is replaced whole, and lives on until the last user of one of its forms is done. */
typedef struct trp_call_cache {
    size_t references;
    trp_region region;
    trp_weights weights;
    trp_engine *engine;
    trp_map forms, prototypes, fused, patterns;
    trp_recipe *recipes;
    size_t size;
} trp_call_cache;

typedef struct trp_form_input {
    enum {
        TRP_INPUT_ABSENT,
        TRP_INPUT_TENSOR,
        TRP_INPUT_SCALAR,
        TRP_INPUT_CONSTANT
    } kind;
    trp_layout layout;
    int64_t lowest;       /* See trp_reach. */
    trp_dtype given;      /* The type that it comes with, */
    trp_dtype scoped;     /* that under the scope's precision, */
    trp_dtype promoted;   /* and then among its group. */
    const void *constant; /* Of the layout's type. */
} trp_form_input;

typedef struct trp_form_output {
    trp_layout layout;
    int view_of; /* An input, or -1. */
    int64_t offset;
    int64_t lowest;
    size_t size;
} trp_form_output;

typedef struct trp_form {
    trp_call_cache *cache;
    const trp_device *cpu, *device;
    const struct trp_form *prototype; /* The first that differed from it in sizes alone. */
    const char *op;
    trp_dtype precision;
    const trp_source *source; /* One node; NULL for an assignment. */
    size_t input_count, output_count;
    trp_form_input *inputs;
    trp_form_output *outputs;
    trp_program *program;
    bool may_view;
    bool only_views;
    bool is_late; /* Data decides a result's shape, so the call has to wait. */
    bool is_tiny, is_elementwise;
} trp_form;

typedef struct trp_eager {
    trp_engine *engine;
    trp_group group;      /* Of the streams and their frames. */
    pthread_mutex_t lock; /* Recursive, as arrays are dropped both with it and without. */
    size_t lock_depth;
    trp_store *released; /* Whose memory goes back to its owner once the lock is free. */
    trp_call_cache *cache;
    trp_store *deferred;
    trp_stream *blocked;
    /* Streams with work that have not been set going, and the actor that will do so shortly. */
    trp_stream *lingering;
    trp_actor starter;
    trp_notice start;
    bool start_is_due;
    /* What a call gives when there is no memory for an array of its own. */
    trp_array no_memory;
    trp_store no_memory_store;
    trp_error no_memory_error;
} trp_eager;

typedef struct trp_shortcut {
    const trp_form *form;
    trp_frame *frame; /* NULL for a view. */
} trp_shortcut;

struct trp_stream {
    /* These are for the stream's own thread. */
    trp_eager *eager;
    const trp_device *cpu, *device;
    trp_array *newest;
    size_t array_count;
    trp_dtype precision;
    trp_store *spare_stores;
    trp_array *spare_arrays;
    trp_memory_block *spare_blocks[TRP_SPARE_BLOCKS];
    size_t spare_store_count, spare_array_count, spare_block_count;
    trp_call_cache *cache; /* That of its shortcuts. */
    trp_shortcut shortcuts[1 << TRP_SHORTCUT_BITS];

    trp_actor actor;
    trp_message kick;
    struct trp_task *first, **end;
    atomic_size_t task_count;
    bool is_kicked, is_running, is_blocked, is_lingering;
    trp_stream *next_blocked, *next_lingering;
    trp_error failure;
};

typedef struct trp_eager_call {
    const char *op;
    size_t input_count, output_count;
    trp_array *const *inputs;
    trp_dtype precision;
    const trp_layout *target; /* For an assignment, which has no `op`. */
} trp_eager_call;

/* One operand of a program. */
typedef struct trp_binding {
    trp_store *store;
    int64_t byte_offset; /* Of the lowest element that it reaches. */
} trp_binding;

typedef struct trp_job {
    trp_call_cache *cache;
    trp_program *program;
    size_t read_count, count; /* The others are written. */
    trp_binding operands[TRP_MAX_WIRES + TRP_MAX_CALL_OPERANDS];
} trp_job;

static inline bool trp_is_settled(const trp_store *store)
{
    return atomic_load_explicit(&store->is_settled, memory_order_acquire);
}

static inline void trp_set_settled(trp_store *store, bool is_settled)
{
    atomic_store_explicit(&store->is_settled, is_settled, memory_order_release);
}

static inline bool trp_may_overlap(const trp_store *a, const trp_store *b)
{
    uintptr_t p = (uintptr_t)a->data, q = (uintptr_t)b->data;
    return a == b ||
           ((a->is_external || b->is_external) && p && q && p < q + b->size && q < p + a->size);
}

static inline bool trp_same_layout(const trp_layout *a, const trp_layout *b)
{
    bool same = a->dtype == b->dtype && a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->dims[axis] == b->dims[axis] && a->strides[axis] == b->strides[axis];
    return same;
}

static inline trp_binding trp_bind_input(const trp_form_input *input, trp_ref ref)
{
    return (trp_binding){ref.store, (ref.offset + input->lowest) *
                                        (int64_t)trp_dtype_size(input->layout.dtype)};
}

TRP_MUST_USE trp_status trp_eager_of(trp_engine *engine, trp_eager **out, trp_error *error);

/* ---- arrays.c ----
 *
 * These need no lock. `own` is the calling thread's stream, whose spares they use, or NULL. */

/* Unlocking calls the release functions, which are the user's, of stores dropped meanwhile. */
void trp_lock_eager(trp_eager *eager);
void trp_unlock_eager(trp_eager *eager);

/* Both have one reference; NULL if memory ran out. The array takes that of `ref`, even then. */
trp_store *trp_new_store(trp_stream *stream, size_t size);
trp_array *trp_new_array(trp_stream *stream, trp_ref ref, const trp_layout *layout);
/* The arrays for a form's outputs, each new or a view of `viewed`. False if memory ran out. */
bool trp_make_results(trp_stream *stream, const trp_form *form, trp_ref viewed,
                      trp_array **outputs);
bool trp_allocate_store(trp_eager *eager, trp_stream *own, trp_store *store);
void trp_drop_store(trp_eager *eager, trp_stream *own, trp_store *store);
void trp_drop_array(trp_stream *own, trp_array *array);
void trp_drop_spares(trp_stream *stream);
trp_array *trp_failed_array(trp_stream *stream, const trp_error *error);
/* Gives the reference to the stream's scope. NULL stands for running out of memory. */
trp_array *trp_scoped(trp_stream *stream, trp_array *array);
bool trp_is_row_major(const trp_layout *layout);

/* These do, unless the store is still the caller's alone. */
void trp_fail_store(trp_eager *eager, trp_store *store, const trp_error *error);
void trp_defer(trp_stream *stream, trp_store *store, const trp_form *form, const trp_ref *inputs);
void trp_end_deferral(trp_eager *eager, trp_store *store);

/* ---- exchange.c: with no lock ---- */

trp_array *trp_array_of_tensor(trp_stream *stream, trp_tensor *tensor);
TRP_MUST_USE trp_status trp_convert_scalar(const trp_array *scalar, trp_dtype dtype, void *out,
                                           trp_error *error);

/* ---- shortcuts.c ---- */

/* With no lock. If true, it has done the call, and each output is a new reference. */
bool trp_take_shortcut(trp_stream *stream, const trp_eager_call *call, trp_array **outputs);

/* All the rest need the lock. */

/* Makes a shortcut for the call, if it is of a kind that can have one. */
void trp_note_shortcut(trp_stream *stream, const trp_eager_call *call, const trp_form *form);
void trp_forget_shortcuts(trp_stream *stream);

/* ---- forms.c ---- */

TRP_MUST_USE trp_status trp_find_form(trp_stream *stream, const trp_eager_call *call,
                                      const trp_form **out, trp_error *error);
void trp_drop_cache(trp_call_cache *cache);

/* ---- signatures.c ---- */

/* Whether the operand shares its type with others, and so is converted on each call if a scalar. */
bool trp_takes_any_scalar(const char *op, size_t input);
/* Sets `source` and `may_view`, and each input's `scoped` and `promoted` types. */
void trp_read_signature(trp_region *region, const trp_eager_call *call, trp_form *form);
bool trp_is_elementwise_op(const trp_form *form);

/* ---- programs.c ---- */

/* Gives a new form its program, and fills in its outputs. Raises in its cache's region. */
void trp_plan_form(trp_form *form);

/* The job for a call, with its deferred inputs taken in. Its results are still to be added. */
TRP_MUST_USE trp_status trp_plan_job(const trp_form *form, const trp_ref *inputs, trp_job *job,
                                     trp_error *error);

/* ---- stream.c ---- */

/* Runs a tiny job now, if nothing that it must follow is unfinished. */
bool trp_try_job_here(trp_stream *stream, const trp_job *job);
/* The stream gets to it after the next kick or wait. A failure goes to the job's results. */
void trp_enqueue(trp_stream *stream, const trp_job *job);
void trp_fail_job(trp_stream *stream, const trp_job *job, const trp_error *error);
/* Sees that the stream gets going, and unlocks. It waits if the stream has fallen far behind. */
void trp_leave_stream(trp_stream *stream);
/* Waits for the stream's tasks, and for the writers of `store` if there is one. It lets go of the
 * lock meanwhile. */
void trp_await(trp_stream *stream, trp_store *store);

/* ---- recipes.c ---- */

/* A frame that is fitted to the program's sizes. */
trp_frame *trp_take_frame(trp_eager *eager, const trp_program *program, trp_error *error);
void trp_put_frame(const trp_program *program, trp_frame *frame);
void trp_destroy_recipes(trp_call_cache *cache);

/* ---- calls.c ---- */

/* Queues the work for a deferred store. */
void trp_force(trp_stream *stream, trp_store *store);
/* Each output is a new reference, or NULL if memory ran out. */
void trp_apply(trp_stream *stream, const trp_eager_call *call, trp_array **outputs);
/* A new reference to a dense copy. */
trp_array *trp_copy_array(trp_stream *stream, trp_array *array);
