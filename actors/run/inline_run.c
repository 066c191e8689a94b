/* Tiny runs, for which a message would cost as much as the work. */
#include "actors/run/tracing.h"
#include "base/float_env.h"

trp_status trp_frame_run_here(trp_frame *frame, trp_run *run)
{
    TRP_USE_DEFAULT_FLOAT_ENV;
    frame->run = run;
    frame->claim.counted = false;
    if (trp_frame_set_up(frame)) {
        trp_frame_scope launches;
        trp_begin_launches(&launches, frame, false);
        trp_begin_profiled_work(frame->engine->runtime, frame->sizing->work_profiles);
        TRP_EACH (step, frame->actors->plan->steps[0])
            if (!trp_frame_must_stop(frame))
                trp_do_step(frame->actors, step);
        trp_end_profiled_work(frame->status == TRP_OK);
        trp_end_part(&launches.part);
    }
    trp_trace_frame_resting(frame);
    trp_memory_rest(frame->engine->memory, &frame->block_set, true);
    return atomic_load_explicit(&frame->status, memory_order_relaxed);
}
