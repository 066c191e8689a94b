/* How a run fails, or is stopped. */
#include "actors/run/frame.h"

#include "sched/embed.h"

void trp_frame_fail(trp_frame *frame, const trp_error *error)
{
    trp_status none = TRP_OK;
    if (atomic_compare_exchange_strong(&frame->status, &none, error->status) && frame->run->error &&
        error->status != TRP_ERR_FULL)
        *frame->run->error = *error;
}

trp_status trp_run_interruption(const trp_engine *engine, const trp_run *run, trp_error *error)
{
    if (atomic_load_explicit(&run->cancelled, memory_order_relaxed) ||
        atomic_load_explicit(engine->closing, memory_order_relaxed) ||
        (run->should_stop && run->should_stop(run->stop_context)))
        return trp_fail(error, TRP_ERR_CANCELLED, "the run was cancelled");
    if (run->deadline && trp_now() >= run->deadline)
        return trp_fail(error, TRP_ERR_TIMEOUT, "the run passed its time limit");
    return TRP_OK;
}

void trp_drop_outputs(trp_run *run)
{
    for (size_t i = 0; i < run->output_count; i++) {
        trp_tensor_release(run->outputs[i]);
        run->outputs[i] = NULL;
    }
}

void trp_frame_check_interruption(trp_frame *frame)
{
    trp_error error;
    if (trp_run_interruption(frame->engine, frame->run, &error) != TRP_OK)
        trp_frame_fail(frame, &error);
}
