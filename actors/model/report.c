/* Describing and profiling a model's plan, for the tools. */
#include "actors/model/state.h"
#include "actors/run/tracing.h"

typedef struct reporting {
    trp_model *model;
    trp_frame *frame;
    trp_region *region;
    trp_model_report *report;
} reporting;

static const char *copy_text(trp_region *region, const char *text)
{
    return text ? trp_region_printf(region, "%s", text) : NULL;
}

static void list_launches(trp_region *region, const trp_frame *frame, trp_model_report *report)
{
    const trp_plan *plan = frame->plan;
    report->launch_count = plan->kernels.count;
    report->launches = TRP_NEW_ARRAY(region, trp_launch_facts, plan->kernels.count);
    TRP_EACH (each, plan->kernels) {
        const trp_kernel *kernel = *each;
        trp_launch_facts *facts = &report->launches[kernel->index];
        *facts = trp_kernel_facts(frame, kernel, TRP_NEW(region, trp_dataflow));
        facts->method = kernel->memoised ? "once per size" : kernel->method;
        /* The plan may go before the report does. */
        facts->node = copy_text(region, facts->node);
        facts->nodes = TRP_COPY(region, kernel->nodes.items, kernel->nodes.count);
        facts->fallback = copy_text(region, kernel->fallback);
        facts->shape = copy_text(region, kernel->shape);
    }
}

static void fill_report(void *context)
{
    const reporting *job = context;
    const trp_plan *plan = job->frame->plan;
    trp_region *region = job->region;
    trp_model_report *report = job->report;
    list_launches(region, job->frame, report);

    const char **shapes = TRP_NEW_ARRAY(region, const char *, trp_model_output_count(job->model));
    for (size_t i = 0; i < trp_model_output_count(job->model); i++)
        shapes[i] = copy_text(region, plan->output_shapes[i]);
    report->output_shapes = shapes;
    const char **assumptions = TRP_NEW_ARRAY(region, const char *, plan->guards.count);
    TRP_EACH (guard, plan->guards)
        if (guard->failure == TRP_OK)
            assumptions[report->assumption_count++] = copy_text(region, guard->message);
    report->assumptions = assumptions;

    TRP_EACH (actor, plan->actors) {
        report->kernel_actors += actor->kind == TRP_ACTOR_KERNEL;
        report->switch_actors += actor->kind == TRP_ACTOR_SWITCH;
        report->gather_actors += actor->kind == TRP_ACTOR_GATHER;
        report->loop_actors += actor->kind == TRP_ACTOR_LOOP;
    }
    report->weight_bytes += plan->weights.held_bytes;
    const trp_sizing *sizing = job->frame->sizing;
    if ((report->sized = sizing)) {
        report->arena_bytes = sizing->arena_bytes;
        report->live_bytes = trp_arena_floor(region, &plan->arena, sizing->extents);
        for (size_t i = 0; i < plan->actors.count; i++)
            report->workspace_bytes += trp_planned_workspace(&job->frame->actors[i]);
    }
}

/* A frame of the plan made at load. It is fitted if no size is left open. */
static trp_status lease_first(trp_model *model, trp_frame **out, trp_error *error)
{
    pthread_mutex_lock(&model->lock);
    trp_variant *first = model->variants[0];
    first->references++;
    pthread_mutex_unlock(&model->lock);
    trp_status status = trp_lease_new_frame(model, first, out, error);
    return status == TRP_OK && first->plan->variables.count == 0 ? trp_frame_fit(*out, NULL, error)
                                                                 : status;
}

trp_status trp_model_describe(trp_model *model, const trp_input *inputs, size_t input_count,
                              size_t runs, trp_region *region, trp_model_report *out,
                              trp_error *error)
{
    bool has_inputs = input_count > 0 || runs > 0;
    *out = (trp_model_report){.deferred = has_inputs ? NULL : model->deferred};
    if (out->deferred)
        return TRP_OK;

    const trp_tensor *ordered[trp_model_input_count(model) + 1];
    reporting job = {model, .region = region, .report = out};
    trp_status status =
        has_inputs ? trp_gather_inputs(model, &(trp_run){ordered}, inputs, input_count, error)
                   : lease_first(model, &job.frame, error);
    if (status == TRP_OK && has_inputs)
        status = trp_lease_frame(model, ordered, NULL, true, &job.frame, error);
    if (status == TRP_OK) {
        pthread_mutex_lock(&model->compile_lock);
        out->weight_bytes = model->weights.held_bytes;
        pthread_mutex_unlock(&model->compile_lock);
        status = trp_region_try(region, fill_report, &job, error);
    }
    for (size_t i = 0; status == TRP_OK && i < runs; i++)
        status = trp_run_blocking(job.frame,
                                  &(trp_run){ordered, .profile = out->launches, .error = error});
    if (job.frame)
        trp_return_frame(model, job.frame);
    return status;
}
