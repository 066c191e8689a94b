/* What the graph actors tell a trace and the debug hook. Each call does nothing when neither is on.
 */
#pragma once

#include "actors/run/frame.h"
#include "sched/tracing.h"

/* ---- trace_runs.c ---- */

/* The `name` of every frame actor's behavior. */
const char *trp_frame_actor_name(void *state);

/* Gives the run its number. */
void trp_trace_run_started(trp_frame *frame);
/* The run has its memory: records the wait, if any, and the blocks that the frame had kept. */
void trp_trace_run_admitted(trp_frame *frame);
/* The frame's blocks are no longer in use, even if it keeps them. */
void trp_trace_frame_resting(trp_frame *frame);
void trp_trace_run_ended(trp_runtime *runtime, const char *model_name, const trp_run *run,
                         uint64_t now, trp_status status);

void trp_trace_run_took(trp_frame *frame, trp_memory_block *block);
void trp_trace_branch(trp_frame_actor *actor, bool then);

/* ---- trace_launches.c ---- */

static inline bool trp_launches_are_observed(const trp_engine *engine)
{
    return trp_tracing(engine->runtime) || engine->launch_hook;
}

/* After a launch that took from `began` to `ended` by the host's clock. */
void trp_trace_launch(trp_frame *frame, const trp_kernel *kernel, uint64_t began, uint64_t ended,
                      uint64_t device_time);
/* Launches, records the launch and calls the debug hook. */
TRP_MUST_USE trp_status trp_launch_observed(trp_frame *frame, const trp_kernel *kernel,
                                            const trp_call *call);

/* What holds at any sizes. It fills `flow`, and points to that and into the plan. */
trp_launch_facts trp_kernel_facts(const trp_frame *frame, const trp_kernel *kernel,
                                  trp_dataflow *flow);
void trp_find_dataflow(const trp_plan *plan, const trp_kernel *kernel, trp_dataflow *flow);
