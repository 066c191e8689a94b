/* One product by weights for several runs: their rows are copied side by side, and the kernel is
 * bound to all of them. The compiler has said along which axis that can be done. */
#include "actors/run/lockstep.h"
#include "actors/run/tracing.h"

#include <string.h>

typedef struct joined {
    trp_frame *const *frames;
    size_t count;
    const trp_kernel *kernel;
    trp_sized_launches sized;
    int64_t rows[TRP_MOST_IN_LOCKSTEP], all_rows;
    int64_t dims[TRP_MAX_KERNEL_OPERANDS][TRP_MOST_JOINED_RANK];
    int64_t strides[TRP_MAX_KERNEL_OPERANDS][TRP_MOST_JOINED_RANK];
    int64_t area_dims[TRP_MAX_KERNEL_LAUNCHES][TRP_MOST_JOINED_RANK];
    /* For each operand: the kernel's first that is the same tensor, and where its rows are put. */
    int32_t twins[TRP_MAX_KERNEL_OPERANDS];
    size_t offsets[TRP_MAX_KERNEL_OPERANDS];
    trp_buffer own[TRP_MOST_IN_LOCKSTEP][TRP_MAX_KERNEL_OPERANDS];
} joined;

static bool has_rows(const joined *job, int32_t operand)
{
    return job->kernel->accesses[operand].place >= 0 &&
           !(job->sized.operands[operand].flags & TRP_OPERAND_CONSTANT);
}

/* False unless each run has all of its rows along the one axis. */
static bool count_rows(joined *job)
{
    const trp_kernel *kernel = job->kernel;
    job->all_rows = 0;
    for (size_t i = 0; i < job->count; i++) {
        const int64_t *dims = &job->frames[i]->slots[kernel->accesses->dims];
        for (int axis = 0; axis + 1 < kernel->launches->launch.area.rank; axis++)
            if (axis == kernel->joined_axis ? dims[axis] < 1 : dims[axis] != 1)
                return false;
        job->all_rows += job->rows[i] = dims[kernel->joined_axis];
    }
    return true;
}

/* Returns the bytes that the rows take. */
static size_t describe(joined *job)
{
    size_t size = 0;
    const trp_kernel *kernel = job->kernel;
    const int axis = kernel->joined_axis;
    trp_size_launches(job->frames[0], kernel, &job->sized);
    for (int32_t i = 0, index = 0; i < kernel->launch_count; i++) {
        trp_area *area = &job->sized.launches[i].area;
        const size_t list_size = (size_t)area->rank * sizeof(int64_t);
        area->dims = memcpy(job->area_dims[i], area->dims, list_size);
        job->area_dims[i][axis] = job->all_rows;
        for (int32_t j = 0; j < job->sized.launches[i].operand_count; j++, index++) {
            trp_operand *operand = &job->sized.operands[index];
            operand->dims = memcpy(job->dims[index], operand->dims, list_size);
            operand->strides = memcpy(job->strides[index], operand->strides, list_size);
            /* The weights have no axis for the rows of a matrix. */
            if (j != 1 || axis < area->rank - 2)
                job->dims[index][axis] = job->all_rows;
            if (kernel->launches[i].launch.operands[j].strides[axis] == TRP_UNKNOWN)
                job->strides[index][axis] = operand->dims[area->rank - 1];
            int32_t *twin = &job->twins[index];
            for (*twin = 0; job->sized.operands[*twin].tensor != operand->tensor;)
                ++*twin;
            job->offsets[index] = *twin < index ? job->offsets[*twin] : size;
            if (*twin == index && has_rows(job, index))
                size += trp_align_up((size_t)(job->all_rows * operand->strides[axis]) *
                                         trp_dtype_size(operand->dtype),
                                     TRP_CACHE_LINE);
        }
    }
    return size;
}

/* Whether a result is for a later launch of the same kernel, and nothing else. */
static bool stays_inside(const joined *job, int32_t result)
{
    for (int32_t i = result + 1; i < job->kernel->access_count; i++)
        if (job->twins[i] == result && (job->sized.operands[i].flags & TRP_OPERAND_LAST_USE))
            return true;
    return false;
}

/* Copies one run's rows in before the launch, or out after it. */
static void copy_rows(const joined *job, size_t member, char *room, bool are_results)
{
    const int axis = job->kernel->joined_axis;
    int64_t first = 0;
    for (size_t i = 0; i < member; i++)
        first += job->rows[i];
    for (int32_t i = 0; i < job->kernel->access_count; i++) {
        const trp_operand *operand = &job->sized.operands[i];
        if (job->twins[i] != i || !has_rows(job, i) ||
            are_results != !!(operand->flags & TRP_OPERAND_WRITTEN) ||
            (are_results && stays_inside(job, i)))
            continue;
        const trp_access *access = &job->kernel->accesses[i];
        const int64_t stride = access->strides == TRP_NO_SLOT
                                   ? operand->strides[axis]
                                   : job->frames[member]->slots[access->strides + axis];
        const int64_t size = access->element_size;
        for (int64_t row = 0; row < job->rows[member]; row++) {
            const trp_buffer *buffer = &job->own[member][i];
            char *own = (char *)buffer->handle + buffer->offset + row * stride * size;
            char *shared = room + job->offsets[i] + (first + row) * operand->strides[axis] * size;
            memcpy(are_results ? own : shared, are_results ? shared : own,
                   (size_t)(operand->dims[operand->rank - 1] * size));
        }
    }
}

static bool make_room(trp_memory *memory, trp_memory_block **room, size_t size)
{
    if (*room && size <= (*room)->capacity)
        return true;
    trp_memory_give(*room);
    return (*room = trp_memory_borrow(memory, size));
}

/* One run's end must not cut short the others' launch, but it may still pause. */
static bool never(trp_launch_scope *scope)
{
    (void)scope;
    return false;
}

static bool launch(joined *job, const void *binding, size_t workspace, char *room)
{
    const trp_kernel *kernel = job->kernel;
    trp_buffer buffers[TRP_MAX_KERNEL_OPERANDS];
    for (int32_t i = 0; i < kernel->access_count; i++)
        buffers[i] = has_rows(job, i) ? (trp_buffer){room + job->offsets[i]} : job->own[0][i];
    for (size_t i = 0; i < job->count; i++)
        copy_rows(job, i, room, false);
    trp_error error;
    trp_call call = {kernel->state, binding, buffers, {room + workspace}, &error};
    trp_frame *lead = job->frames[0];
    uint32_t outer_run = trp_set_traced_run(lead->run->traced);
    trp_status status = trp_launches_are_observed(lead->engine)
                            ? trp_launch_observed(lead, kernel, &call)
                            : kernel->device->table.launch(&call);
    trp_set_traced_run(outer_run);
    if (status != TRP_OK || trp_current_part->scope->lacks_scratch)
        return false;
    for (size_t i = 0; i < job->count; i++)
        copy_rows(job, i, room, true);
    return true;
}

bool trp_launch_joined(trp_frame *const *frames, size_t count, const trp_kernel *kernel,
                       trp_memory_block **room)
{
    trp_engine *engine = frames[0]->engine;
    joined job;
    job.frames = frames;
    job.count = count;
    job.kernel = kernel;
    /* The debug hook is shown each run's own results. */
    if (kernel->joined_axis == TRP_NO_AXIS || engine->launch_hook || !count_rows(&job))
        return false;
    trp_error error;
    for (size_t i = 0; i < count; i++) {
        error.status = trp_find_buffers(frames[i]->actors, kernel, job.own[i], &error);
        if (error.status != TRP_OK) {
            trp_frame_fail(frames[i], &error);
            return false;
        }
    }
    const size_t rows_size = describe(&job);

    const trp_plugin *table = &kernel->device->table;
    _Alignas(TRP_CACHE_LINE) char binding[kernel->binding_size + 1];
    _Alignas(TRP_CACHE_LINE)
        trp_launch_scope scope = {never, .is_interruptible = table->is_interruptible};
    _Alignas(TRP_CACHE_LINE) trp_launch_part part;
    trp_begin_part(&part, &scope);
    size_t workspace = 0;
    bool is_bound =
        table->bind(kernel->state, job.sized.list, binding, &workspace, &error) == TRP_OK;
    bool is_done = is_bound && make_room(engine->memory, room, rows_size + workspace) &&
                   launch(&job, binding, rows_size, (*room)->data);
    trp_end_part(&part);
    if (is_bound && table->unbind)
        table->unbind(kernel->state, binding);
    return is_done;
}
