#include "actors/run/frame.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MOST_KEPT_MEMO ((size_t)64 << 10)

static const trp_allocator *heap_of(const trp_plan *plan)
{
    return plan->weights.region.heap;
}

/* One allocation, whose size depends on the plan alone: other sizes can reuse it. */
static trp_sizing *new_sizing(const trp_plan *plan)
{
    size_t slots = trp_align_up(sizeof(trp_sizing), TRP_CACHE_LINE);
    size_t extents = slots + plan->slot_count * sizeof(int64_t);
    size_t kernels =
        extents + (plan->arena.count + plan->device_arena.count) * sizeof(trp_arena_extent);
    size_t work_profiles = kernels + plan->kernels.count * sizeof(trp_kernel_state);
    size_t bindings =
        trp_align_up(work_profiles + plan->actors.count * sizeof(trp_work_profile), TRP_CACHE_LINE);
    char *memory = trp_alloc_aligned(heap_of(plan), bindings + plan->binding_bytes, TRP_CACHE_LINE);
    if (!memory)
        return NULL;
    trp_sizing *sizing = memset(memory, 0, bindings);
    sizing->slots = (int64_t *)(memory + slots);
    sizing->extents = (trp_arena_extent *)(memory + extents);
    sizing->device_extents = sizing->extents + plan->arena.count;
    sizing->kernels = (trp_kernel_state *)(memory + kernels);
    sizing->work_profiles = (trp_work_profile *)(memory + work_profiles);
    sizing->bindings = memory + bindings;
    return sizing;
}

void trp_unbind(trp_sizing *sizing, const trp_kernel *kernel)
{
    trp_kernel_state *state = &sizing->kernels[kernel->index];
    if (state->needs_unbind)
        kernel->device->table.unbind(kernel->state, sizing->bindings + kernel->binding_offset);
    state->needs_unbind = false;
}

/* Returns how many kernels those are. */
static size_t unbind_changed(trp_sizing *sizing, const trp_plan *plan)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->kernels.count; i++) {
        const trp_kernel *kernel = plan->kernels.items[i];
        sizing->kernels[i].done = false;
        if (kernel->variables & sizing->changed) {
            trp_unbind(sizing, kernel);
            sizing->kernels[i] = (trp_kernel_state){0};
            count++;
        }
    }
    sizing->changed = 0;
    return count;
}

void trp_release_sizings(trp_frame *frame)
{
    for (size_t i = 0; i < TRP_SIZINGS && frame->sizings[i]; i++) {
        TRP_EACH (kernel, frame->plan->kernels)
            trp_unbind(frame->sizings[i], *kernel);
        trp_free(heap_of(frame->plan), frame->sizings[i]->memo);
        trp_free(heap_of(frame->plan), frame->sizings[i]);
    }
}

trp_status trp_report_check(const trp_check *check, const int64_t *slots, trp_error *error)
{
    trp_dims_text details[TRP_MAX_DETAILS];
    const char *texts[TRP_MAX_DETAILS];
    for (size_t i = 0; i < check->detail_count; i++) {
        int32_t count = check->details[i].count;
        const int64_t *numbers = count ? &slots[check->details[i].slot] : NULL;
        if (count < 0)
            snprintf(details[i].text, sizeof details[i].text, "%" PRId64, *numbers);
        else
            details[i] = trp_format_dims((size_t)TRP_MIN(count, TRP_MAX_RANK), numbers);
        texts[i] = details[i].text;
    }
    return trp_fail_check(error, check->failure, check->origin, check->message, texts,
                          check->detail_count);
}

size_t trp_memo_size(const trp_place *place, const int64_t *slots)
{
    int64_t count = TRP_MIN(TRP_MAX(slots[place->index], 0), TRP_MAX_TENSOR_BYTES);
    return (size_t)count * sizeof(int64_t);
}

static bool make_memo_room(trp_sizing *sizing, const trp_plan *plan)
{
    size_t size = 0;
    TRP_EACH (place, plan->places)
        if (place->kind == TRP_PLACE_MEMO)
            size = TRP_MIN(size + trp_memo_size(place, sizing->slots), (size_t)PTRDIFF_MAX / 2);
    if (!(sizing->keeps_memo = size <= MOST_KEPT_MEMO)) {
        sizing->memo_offset =
            trp_align_up(TRP_MIN(sizing->arena_bytes, (size_t)PTRDIFF_MAX / 2), TRP_CACHE_LINE);
        sizing->arena_bytes = sizing->memo_offset + size;
    }
    if (!sizing->keeps_memo || size <= sizing->memo_capacity)
        return true;
    trp_free(heap_of(plan), sizing->memo);
    sizing->memo = trp_alloc_bulk(heap_of(plan), size);
    sizing->memo_capacity = sizing->memo ? size : 0;
    return sizing->memo != NULL;
}

static int64_t read_variable(const trp_plan_variable *variable, const trp_tensor *const *inputs)
{
    return trp_read_binder(&variable->source, trp_input_tensor(inputs, variable->source.input));
}

static bool stands_for(const trp_sizing *sizing, const trp_plan *plan,
                       const trp_tensor *const *inputs)
{
    TRP_EACH (variable, plan->variables)
        if (sizing->slots[variable->slot] != read_variable(variable, inputs))
            return false;
    return sizing->last_used != 0;
}

bool trp_has_sizing(const trp_frame *frame, const trp_tensor *const *inputs)
{
    for (size_t i = 0; i < TRP_SIZINGS && frame->sizings[i]; i++)
        if (stands_for(frame->sizings[i], frame->plan, inputs))
            return true;
    return false;
}

static trp_status adopt(trp_frame *frame, trp_sizing *sizing)
{
    if (sizing != frame->sizing)
        frame->arena_seen = NULL;
    frame->sizing = sizing;
    frame->slots = sizing->slots;
    sizing->last_used = ++frame->sizing_clock;
    return TRP_OK;
}

trp_status trp_frame_fit(trp_frame *frame, const trp_tensor *const *inputs, trp_error *error)
{
    const trp_plan *plan = frame->plan;
    trp_sizing **oldest = frame->sizings;
    for (trp_sizing **entry = oldest; entry < frame->sizings + TRP_SIZINGS; entry++) {
        if (*entry && stands_for(*entry, plan, inputs))
            return adopt(frame, *entry);
        if (*oldest && (*entry ? (*entry)->last_used : 1) <= (*oldest)->last_used)
            oldest = entry;
    }
    frame->sizing = NULL;
    /* A state that grows will not have its last sizes again, and most kernels stay bound. */
    if (trp_plan_grows(plan))
        oldest = frame->sizings;
    if (!*oldest && !(*oldest = new_sizing(plan)))
        return trp_fail_nomem(error);

    trp_sizing *sizing = *oldest;
    sizing->last_used = 0;
    TRP_EACH (variable, plan->variables) {
        int64_t value = read_variable(variable, inputs);
        sizing->changed |= sizing->slots[variable->slot] != value ? variable->source.bit : 0;
        sizing->slots[variable->slot] = value;
    }
    trp_shape_program_run(&plan->symbols, sizing->slots);
    TRP_EACH (guard, plan->guards)
        if (!sizing->slots[guard->holds])
            return guard->failure == TRP_OK ? TRP_OK
                                            : trp_report_check(guard, sizing->slots, error);
    const bool is_shared = !plan->device && trp_runtime_workers(frame->engine->runtime) > 1;
    const trp_arena_layout layout = trp_plan_grows(plan) ? TRP_ARENA_GROWING
                                    : is_shared          ? TRP_ARENA_CENTRED
                                                         : TRP_ARENA_TIGHT;
    sizing->arena_bytes = trp_arena_solve(&plan->arena, sizing->slots, layout, sizing->extents);
    if (!make_memo_room(sizing, plan))
        return trp_fail_nomem(error);

    /* One more position leaves the work much as it was. */
    if (2 * unbind_changed(sizing, plan) > plan->kernels.count || !trp_plan_grows(plan)) {
        memset(sizing->work_profiles, 0, plan->actors.count * sizeof *sizing->work_profiles);
        sizing->workspace_bytes = 0;
    }
    sizing->run_bytes = trp_memory_capacity(sizing->arena_bytes);
    if (plan->device) {
        sizing->device_arena_bytes =
            trp_arena_solve(&plan->device_arena, sizing->slots, layout, sizing->device_extents);
        sizing->run_bytes += trp_memory_capacity(sizing->device_arena_bytes);
    }
    return adopt(frame, sizing);
}
