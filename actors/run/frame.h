/* A frame: one plan's actors, and the state of the one run that they are doing. Frames are pooled,
 * so concurrent runs share no mailbox and no choice of branch. */
#pragma once

#include "actors/run/engine.h"
#include "actors/run/sizing.h"
#include "trace/labels.h"

#include <stdatomic.h>

typedef struct trp_frame trp_frame;

/* What a caller asks of a frame. */
typedef struct trp_run {
    const trp_tensor *const *inputs; /* In the model's order. */
    trp_tensor **outputs;            /* All NULL at the start, and after a failure. */
    size_t output_count;
    /* The caller's, or NULL. An output that was computed in its buffer is left NULL. */
    trp_tensor *const *buffers;
    size_t input_count;        /* Needed only with buffers. */
    uint64_t deadline;         /* By trp_now; 0 for none. */
    trp_launch_facts *profile; /* One for each kernel, or NULL. */
    trp_error *error;
    /* Called last: the frame is idle again. */
    void (*finished)(struct trp_run *run, trp_status status);
    uint64_t tag;
    uint32_t traced;        /* Its number in a trace, or 0. */
    uint32_t traced_batch;  /* That of the batch that it was done in. */
    uint64_t called, began; /* By trp_now. With no `called`, the run reads no clock. */
    bool urgent;
    bool is_blocking, is_for_handler;
    atomic_bool cancelled;
    bool (*should_stop)(void *context); /* The caller's, or NULL. */
    void *stop_context;
    struct trp_state_values *state; /* Or NULL. */
    struct trp_lockstep *lockstep;  /* If set, that takes its steps. */
    bool has_shared_steps;          /* With other runs. */
} trp_run;

/* TRP_OK, unless the run was cancelled or is out of time, or its runtime is being destroyed. */
trp_status trp_run_interruption(const trp_engine *engine, const trp_run *run, trp_error *error);
void trp_drop_outputs(trp_run *run);

typedef struct trp_frame_actor {
    trp_frame *frame;
    const trp_plan_actor *plan;
    trp_actor name;
    /* For each of its first two arrows: the actor that may act at once, if any. See handler.c. */
    struct trp_successor {
        struct trp_frame_actor *actor;
        uint32_t port;
    } successors[2];
    int32_t arrived;
    size_t next_step;   /* Where a segment that yielded goes on. */
    trp_message resume; /* What it sent itself. */
    /* Launches that a device has queued and not yet run: see device_queue.h. */
    struct {
        void *state;
        const trp_step *first;
        trp_memory_block *outgrown;
        trp_notice done;
    } batch;
    const struct trp_frame_behavior *behavior;
    char title[56]; /* For traces; empty until one asks. */
} trp_frame_actor;

struct trp_frame {
    trp_engine *engine;
    const trp_plan *plan;
    struct trp_variant *variant; /* Of a model's frame. */
    const char *model_name;      /* NULL for an eager operator. */
    trp_frame *next;             /* In its pool, or in line for a lockstep. */
    trp_group group;
    trp_task_class class; /* That of its actors. */
    trp_frame_actor *actors;
    trp_message *arrows;
    trp_sizing *sizings[TRP_SIZINGS];
    uint64_t sizing_clock;

    trp_run *run;
    _Atomic trp_status status;
    trp_sizing *sizing;
    int64_t *slots;
    trp_claim claim;
    atomic_size_t scratch_charged; /* To the claim. */
    trp_block_set block_set;
    trp_memory_block **blocks; /* The plan's, then the arena. */
    char **addresses;          /* For each place, and NULL at index -1. */
    int32_t *output_of;        /* For each place: 1 + the output that it is handed over as, or 0. */
    bool *has_next; /* For each place that a loop carries: this trip delivered a new value. */
    const char *arena_seen; /* The arena that `addresses` was set for; NULL if the sizes changed. */
    trp_tensor **parts;     /* Of the outputs that are sequences. */
    trp_host_run host;
    trp_allocator host_heap;
    atomic_size_t host_bytes_freed; /* They are still charged to the claim. */
};

/* ---- link.c ---- */

TRP_MUST_USE trp_status trp_frame_create(trp_engine *engine, const trp_plan *plan, trp_group group,
                                         trp_frame **out, trp_error *error);
void trp_frame_destroy(trp_frame *frame);

/* ---- sizing.c ---- */

/* Sets `sizing` for these inputs; to NULL if they miss one of the plan's assumptions. */
TRP_MUST_USE trp_status trp_frame_fit(trp_frame *frame, const trp_tensor *const *inputs,
                                      trp_error *error);
/* Whether that would find the sizing at hand. */
bool trp_has_sizing(const trp_frame *frame, const trp_tensor *const *inputs);
void trp_release_sizings(trp_frame *frame);

/* ---- frame.c ---- */

/* Gives `frame->run` its arena and addresses. False if it has failed. */
bool trp_frame_set_up(trp_frame *frame);
/* After trp_frame_fit, with the same inputs. */
void trp_frame_start(trp_frame *frame, trp_run *run);

/* Fires one of an actor's arrows. The run may end at once, so touch the frame no more. */
void trp_fire(const trp_frame_actor *actor, int32_t arrow);

/* What an actor's launches share with the threads that help. */
typedef struct trp_frame_scope {
    _Alignas(TRP_CACHE_LINE) trp_launch_scope scope;
    trp_frame *frame;
    _Alignas(TRP_CACHE_LINE) trp_launch_part part; /* This thread's alone. */
} trp_frame_scope;

/* Launches need one. End it with trp_end_part. */
void trp_begin_launches(trp_frame_scope *launches, trp_frame *frame, bool may_pause);

static inline int64_t trp_byte_offset(const trp_frame *frame, const trp_access *access)
{
    int64_t offset =
        access->offset_slot == TRP_NO_SLOT ? access->offset : frame->slots[access->offset_slot];
    /* An empty view may have any offset. */
    return (int64_t)((uint64_t)offset * (uint64_t)access->element_size);
}

/* ---- failure.c ---- */

/* Only a run's first failure is kept. After one, actors do no work but still fire their arrows. */
void trp_frame_fail(trp_frame *frame, const trp_error *error);
/* Fails the run if trp_run_interruption says so. */
void trp_frame_check_interruption(trp_frame *frame);

static inline bool trp_frame_has_failed(trp_frame *frame)
{
    return atomic_load_explicit(&frame->status, memory_order_relaxed) != TRP_OK;
}

/* Whether the run has failed or is out of time. Asking can cost as much as a brief step. */
static inline bool trp_frame_must_stop(trp_frame *frame)
{
    const trp_run *run = frame->run;
    if (run->deadline || run->should_stop ||
        atomic_load_explicit(&run->cancelled, memory_order_relaxed) ||
        atomic_load_explicit(frame->engine->closing, memory_order_relaxed))
        trp_frame_check_interruption(frame);
    return trp_frame_has_failed(frame);
}

/* ---- reserve.c ---- */

/* Counts the scratch that workers use for the run, which is the most that one launch needs. */
TRP_MUST_USE trp_status trp_frame_charge_scratch(trp_frame *frame, size_t bytes, trp_error *error);

TRP_MUST_USE trp_status trp_frame_enlarge(trp_frame *frame, trp_memory_block **block, size_t size,
                                          size_t kept, trp_error *error);

/* Makes sure that a block of the run has `size` bytes, of which the first `kept` are preserved. */
TRP_MUST_USE static inline trp_status trp_frame_reserve(trp_frame *frame, trp_memory_block **block,
                                                        size_t size, size_t kept, trp_error *error)
{
    return *block && size <= (*block)->capacity
               ? TRP_OK
               : trp_frame_enlarge(frame, block, size, kept, error);
}

/* ---- handler.c ---- */

/* How many brief steps pass between looks at what else waits, and at whether to stop. */
#define TRP_BRIEF_STEPS 64

/* What an actor may ask for, other than to fire one arrow. */
enum {
    TRP_FIRE_ALL = -1,
    TRP_YIELD = -2,     /* It gets its `resume`. */
    TRP_RUN_BATCH = -3, /* It gets `batch.done`. */
};

typedef struct trp_frame_behavior {
    trp_behavior base; /* It receives with trp_frame_receive. */
    /* Returns the arrow to fire, or one of the above. Adds its work to `steps`, in brief steps. */
    int32_t (*act)(trp_frame_actor *actor, uint32_t port, size_t *steps);
} trp_frame_behavior;

void trp_find_successors(trp_frame_actor *actor);
void trp_frame_receive(trp_runtime *runtime, trp_actor self, void *state, trp_message *message);

/* ---- kernel.c, switch.c, gather.c, loop.c ---- */

extern const trp_frame_behavior trp_kernel_actor, trp_switch_actor, trp_gather_actor,
    trp_loop_actor;

/* Moves a loop's carried values on, and counts the trip. Returns whether another follows. */
bool trp_end_trip(trp_frame *frame, const trp_plan_actor *loop);
/* Does a tiny run of a plan with one actor, all on the CPU: on this thread, with no message, and
 * outside the memory limit. */
TRP_MUST_USE trp_status trp_frame_run_here(trp_frame *frame, trp_run *run);

/* ---- steps.c ---- */

/* A decoder's weights pass through the caches in each run, and evict all else. This asks for what
 * the steps soon after this one will read, so that their launches do not wait for it line by line.
 */
void trp_fetch_later_steps(const trp_frame_actor *actor, size_t position);
/* Fails the run if the step does. */
void trp_do_step(trp_frame_actor *actor, const trp_step *step);

/* ---- outputs.c ---- */

/* Fills `output_of`. */
void trp_find_output_places(trp_frame *frame);
/* The caller's memory, if what is written is an output of this size that can be computed there. */
char *trp_callers_buffer(const trp_frame *frame, const trp_access *access, size_t bytes);
/* For a step that hands an output over. */
TRP_MUST_USE trp_status trp_deliver_output(trp_frame *frame, const trp_step *step,
                                           trp_error *error);

/* ---- strings.c ---- */

/* Makes the run's table, and points the inputs that are strings at their numbers. */
TRP_MUST_USE trp_status trp_begin_strings(trp_frame *frame, trp_error *error);
/* Does nothing if there is no table. */
void trp_end_strings(trp_frame *frame);
/* A block with the strings of these numbers, as trp_pack_strings writes them. */
TRP_MUST_USE trp_status trp_spell_out_strings(trp_frame *frame, const void *numbers, size_t count,
                                              trp_memory_block **out, trp_error *error);

/* ---- sequences.c ---- */

/* Makes outputs of `parts`, or drops them if the run has failed. It may fail the run. */
void trp_assemble_sequences(trp_frame *frame);

/* ---- kernel_sizes.c ---- */

typedef struct trp_sized_launches {
    trp_operand operands[TRP_MAX_KERNEL_OPERANDS];
    trp_launch launches[TRP_MAX_KERNEL_LAUNCHES];
    const trp_launch *list[TRP_MAX_KERNEL_LAUNCHES];
} trp_sized_launches;

/* The kernel's launches, with this run's sizes. */
void trp_size_launches(const trp_frame *frame, const trp_kernel *kernel, trp_sized_launches *sized);
/* With `distinct`, those along a broadcast axis count once. */
double trp_count_points(const trp_operand *operand, bool distinct);
/* Adds to the report's flops and bytes. */
void trp_count_work(const trp_launch *launch, trp_launch_facts *report);

/* ---- launch.c ---- */

/* The most workspace and scratch that the actor's launches take, but for those whose sizes data
 * decides. */
size_t trp_planned_workspace(const trp_frame_actor *actor);

/* One for each operand. It gives a block to each result that needs one. */
TRP_MUST_USE trp_status trp_find_buffers(trp_frame_actor *actor, const trp_kernel *kernel,
                                         trp_buffer *buffers, trp_error *error);
TRP_MUST_USE trp_status trp_launch_kernel(trp_frame_actor *actor, const trp_kernel *kernel,
                                          trp_error *error);
