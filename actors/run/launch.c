/* Binding a kernel to a run's sizes, and launching it on the run's memory. */
#include "actors/run/device_queue.h"
#include "actors/run/state_values.h"
#include "actors/run/tracing.h"

#define MAX_ELEMENTS 0x1p56
#define BRIEF_POINTS 4096

/* No plugin sees a negative size, or a number of points or a distance that overflows as bytes. */
static bool has_sane_sizes(const trp_operand *operand)
{
    double points = 1, span = 0;
    bool is_empty = false;
    for (int axis = 0; axis < operand->rank; axis++) {
        double size = (double)operand->dims[axis];
        if (size < 0)
            return false;
        is_empty |= size == 0;
        points *= TRP_MAX(size, 1);
        span += (size - 1) * __builtin_fabs((double)operand->strides[axis]);
    }
    return points <= MAX_ELEMENTS && (is_empty || span <= MAX_ELEMENTS);
}

static trp_status bind(trp_frame *frame, const trp_kernel *kernel, trp_kernel_state *state,
                       trp_error *error)
{
    trp_unbind(frame->sizing, kernel);
    trp_sized_launches sized;
    trp_size_launches(frame, kernel, &sized);
    for (int32_t i = 0; i < kernel->access_count; i++)
        if (!has_sane_sizes(&sized.operands[i]))
            return trp_fail(
                error, TRP_ERR_SHAPE, "shape %s is negative or too large",
                trp_format_dims((size_t)sized.operands[i].rank, sized.operands[i].dims).text);
    state->is_brief = sized.launches->primitive != TRP_PRIM_CUSTOM;
    for (int32_t i = 0; i < kernel->access_count; i++)
        state->is_brief &= trp_count_points(&sized.operands[i], false) < BRIEF_POINTS;
    state->workspace = 0;
    state->label = (trp_label){0};
    trp_launch_scope scope = {0};
    trp_launch_part part;
    trp_begin_part(&part, &scope);
    trp_status status = kernel->device->table.bind(kernel->state, sized.list,
                                                   frame->sizing->bindings + kernel->binding_offset,
                                                   &state->workspace, error);
    trp_end_part(&part);
    state->scratch = trp_memory_capacity(TRP_MIN(scope.declared_scratch, (size_t)1 << 54));
    state->scratch_workers = scope.scratch_workers;
    if (kernel->resizes)
        trp_discard_work_profile();
    state->needs_unbind = status == TRP_OK && kernel->device->table.unbind;
    state->bound = status == TRP_OK && !kernel->resizes;
    return status;
}

size_t trp_planned_workspace(const trp_frame_actor *actor)
{
    size_t workspace = 0, scratch = 0;
    TRP_EACH (step, actor->plan->steps[0]) {
        if (!step->kernel || step->kernel->resizes)
            continue;
        trp_kernel_state *state = &actor->frame->sizing->kernels[step->kernel->index];
        if (state->bound || bind(actor->frame, step->kernel, state, &(trp_error){0}) == TRP_OK) {
            workspace = TRP_MAX(workspace, state->workspace);
            scratch = TRP_MAX(scratch, state->scratch * state->scratch_workers);
        }
    }
    return workspace + scratch;
}

static inline trp_status reserve(trp_frame_actor *actor, bool on_device, int32_t index, size_t size,
                                 char **out_address, trp_error *error)
{
    trp_memory_block **block = &actor->frame->blocks[index];
    trp_status status = on_device ? trp_reserve_on_device(actor, block, size, error)
                                  : trp_frame_reserve(actor->frame, block, size, 0, error);
    if (status == TRP_OK)
        *out_address = on_device ? trp_block_address(*block) : (*block)->data;
    return status;
}

static trp_status locate_in_device_arena(trp_frame_actor *actor, const trp_kernel *kernel,
                                         trp_error *error)
{
    trp_frame *frame = actor->frame;
    char *arena;
    trp_status status = reserve(actor, true, frame->plan->device_arena_block,
                                frame->sizing->device_arena_bytes, &arena, error);
    for (int32_t i = 0; status == TRP_OK && i < kernel->access_count; i++) {
        int32_t number = kernel->accesses[i].place;
        const trp_place *place = number < 0 ? NULL : &frame->plan->places.items[number];
        if (place && place->kind == TRP_PLACE_DEVICE_ARENA)
            frame->addresses[number] = arena + frame->sizing->device_extents[place->index].offset;
    }
    return status;
}

__attribute__((always_inline)) static inline trp_status
allocate_result(trp_frame_actor *actor, const trp_access *access, trp_error *error)
{
    trp_frame *frame = actor->frame;
    int64_t count = frame->slots[access->block_count];
    size_t bytes;
    if (__builtin_mul_overflow(count, access->element_size, &bytes) ||
        bytes > (size_t)TRP_MAX_TENSOR_BYTES)
        return trp_fail(error, TRP_ERR_LIMIT, "a result of %lld elements is too large",
                        (long long)count);
    const trp_place *place = &frame->plan->places.items[access->place];
    char **address = &frame->addresses[access->place];
    if (frame->run->buffers && (*address = trp_callers_buffer(frame, access, bytes)))
        return TRP_OK;
    return reserve(actor, place->on_device, place->index, bytes, address, error);
}

__attribute__((always_inline)) static inline trp_status find_buffers(trp_frame_actor *actor,
                                                                     const trp_kernel *kernel,
                                                                     trp_buffer *buffers,
                                                                     trp_error *error)
{
    const trp_frame *frame = actor->frame;
    const trp_access *access = kernel->accesses, *end = access + kernel->access_count;
    for (trp_status status; access < end; access++) {
        if (__builtin_expect(access->block_count != TRP_NO_SLOT, false) &&
            kernel->in_place != TRP_COPIES_PAST &&
            (status = allocate_result(actor, access, error)) != TRP_OK)
            return status;
        *buffers++ = (trp_buffer){frame->addresses[access->place], trp_byte_offset(frame, access)};
    }
    return TRP_OK;
}

trp_status trp_find_buffers(trp_frame_actor *actor, const trp_kernel *kernel, trp_buffer *buffers,
                            trp_error *error)
{
    return find_buffers(actor, kernel, buffers, error);
}

__attribute__((cold)) static trp_status launch_profiled(trp_frame *frame, const trp_kernel *kernel,
                                                        const trp_call *call)
{
    trp_launch_facts *report = &frame->run->profile[kernel->index];
    trp_sized_launches sized;
    trp_size_launches(frame, kernel, &sized);
    report->flops = report->bytes = report->constant_bytes = 0;
    for (int32_t i = 0; i < kernel->launch_count; i++)
        trp_count_work(&sized.launches[i], report);
    /* A queued launch is timed when its batch runs. */
    uint64_t nanoseconds = 0;
    trp_status status = kernel->is_queued
                            ? kernel->device->table.launch(call)
                            : trp_device_launch_timed(kernel->device, call, &nanoseconds);
    report->calls++;
    report->nanoseconds += nanoseconds;
    return status;
}

trp_status trp_launch_kernel(trp_frame_actor *actor, const trp_kernel *kernel, trp_error *error)
{
    trp_frame *frame = actor->frame;
    trp_kernel_state *state = &frame->sizing->kernels[kernel->index];
    trp_status status = state->bound ? TRP_OK : bind(frame, kernel, state, error);
    if (status == TRP_OK && kernel->is_queued)
        status = locate_in_device_arena(actor, kernel, error);
    if (status != TRP_OK || state->done)
        return status;

    trp_buffer buffers[TRP_MAX_KERNEL_OPERANDS];
    if ((status = find_buffers(actor, kernel, buffers, error)) != TRP_OK)
        return status;
    if (kernel->in_place == TRP_OVERWRITES_PAST &&
        (status = trp_log_overwritten(frame, kernel, buffers, error)) != TRP_OK)
        return status;
    trp_call call = {kernel->state, frame->sizing->bindings + kernel->binding_offset, buffers,
                     .error = error, .batch = actor->batch.state};
    if (kernel->device->is_host)
        call.batch = &frame->host;
    if (state->workspace) {
        int32_t block =
            kernel->is_queued ? frame->plan->device_workspace_block : actor->plan->workspace;
        /* Growing step by step in each run would leave a block of each size in the pool. */
        size_t size = state->workspace;
        if (block == 0)
            size = frame->sizing->workspace_bytes = TRP_MAX(size, frame->sizing->workspace_bytes);
        char *workspace;
        if ((status = reserve(actor, kernel->is_queued, block, size, &workspace, error)) != TRP_OK)
            return status;
        call.workspace.handle = workspace;
    }
    if (frame->claim.counted &&
        (status = trp_frame_charge_scratch(frame, state->scratch * state->scratch_workers, error)))
        return status;
    if (state->scratch_workers > 1)
        trp_memory_expect_scratch(frame->engine->memory, state->scratch);
    trp_launch_part *part = trp_current_part;
    part->busy_since = 0;
    bool is_interruptible = kernel->device->table.is_interruptible && part->scope->must_stop;
    /* Writing only a change leaves the cache line with the helpers. */
    if (part->scope->is_interruptible != is_interruptible)
        part->scope->is_interruptible = is_interruptible;
    if (frame->run->profile)
        status = launch_profiled(frame, kernel, &call);
    else if (trp_launches_are_observed(frame->engine) && !kernel->is_queued)
        status = trp_launch_observed(frame, kernel, &call);
    else
        status = kernel->device->table.launch(&call);
    if (part->scope->lacks_scratch)
        status = trp_fail_nomem(error);
    state->done = kernel->memoised && frame->sizing->keeps_memo && status == TRP_OK &&
                  !part->scope->has_stopped;
    /* That status is kept for a run that must start again. */
    return status == TRP_ERR_FULL ? TRP_ERR_DEVICE : status;
}
