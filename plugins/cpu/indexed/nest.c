#include "indexed/nest.h"

#include "tuning.h"

#include <stdlib.h>
#include <string.h>

trp_status trp_nest_prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                            size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    const trp_launch *launch = launches[0];
    size_t axes = (size_t)launch->operands[1].rank + TRP_NEST_SPARE_AXES;
    out->binding_size = TRP_NEST_OFFSET + sizeof(trp_nest) +
                        axes * ((size_t)launch->operand_count + 1) * sizeof(int64_t);
    out->kernel = trp_cpu_alloc(device, sizeof(trp_cpu_kernel));
    return out->kernel ? TRP_OK : trp_cpu_fail_nomem(error);
}

static int64_t *axis_at(trp_nest *nest, int axis)
{
    return &nest->axes[axis * (nest->operand_count + 1)];
}

void trp_nest_insert(trp_nest *nest, int axis)
{
    size_t size = (size_t)(nest->operand_count + 1) * sizeof(int64_t);
    memmove(axis_at(nest, axis + 1), axis_at(nest, axis), (size_t)(nest->rank++ - axis) * size);
    memset(axis_at(nest, axis), 0, size);
    *axis_at(nest, axis) = 1;
}

void trp_nest_swap(trp_nest *nest, int axis)
{
    int64_t *outer = axis_at(nest, axis), *inner = axis_at(nest, axis + 1);
    for (int i = 0; i <= nest->operand_count; i++) {
        int64_t held = outer[i];
        outer[i] = inner[i];
        inner[i] = held;
    }
}

static bool continues(const trp_nest *nest, int outer, int inner)
{
    for (int i = 0; i < nest->operand_count; i++)
        if (trp_nest_strides(nest, outer)[i] !=
            trp_nest_strides(nest, inner)[i] * trp_nest_dim(nest, inner))
            return false;
    return true;
}

static void merge_axes(trp_nest *nest)
{
    int kept = 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        int64_t dim = trp_nest_dim(nest, axis);
        if (kept && continues(nest, kept - 1, axis))
            dim *= trp_nest_dim(nest, --kept);
        memmove(axis_at(nest, kept), axis_at(nest, axis),
                (size_t)(nest->operand_count + 1) * sizeof(int64_t));
        *axis_at(nest, kept++) = dim;
    }
    nest->rank = kept;
}

void trp_nest_init(trp_nest *nest, const trp_launch *launch, int rank, bool any_order)
{
    const trp_operand *operands = launch->operands, *lead = &operands[1];
    *nest = (trp_nest){.operand_count = launch->operand_count, .tiles = 1};
    for (int axis = 0; axis < lead->rank; axis++)
        if (lead->dims[axis] == 0)
            nest->tiles = 0;
    for (int axis = 0; nest->tiles && axis < rank; axis++) {
        if (lead->dims[axis] == 1)
            continue;
        int64_t stride = llabs(lead->strides[axis]) * trp_cpu_dtype_size(lead->dtype);
        int place = nest->rank;
        while (any_order && place > 0 && llabs(trp_nest_strides(nest, place - 1)[1]) < stride)
            place--;
        trp_nest_insert(nest, place);
        int64_t *entry = axis_at(nest, place);
        *entry++ = lead->dims[axis];
        for (int i = 0; i < nest->operand_count; i++)
            entry[i] = operands[i].strides[axis] * trp_cpu_dtype_size(operands[i].dtype);
    }
    merge_axes(nest);
}

void trp_nest_split(trp_nest *nest, int64_t point_cost, uint32_t axis_mask)
{
    nest->point_cost = point_cost;
    double cost = (double)point_cost;
    for (int axis = 0; axis < nest->rank; axis++)
        cost *= (double)trp_nest_dim(nest, axis);
    int64_t wanted = TRP_MIN(trp_tasks_worth(cost / TRP_COPIED_BYTES_A_CYCLE), TRP_NEST_MAX_TILES);
    for (int axis = 0; wanted > 1 && axis < nest->rank && nest->tiles < TRP_NEST_MIN_TILES;
         axis++) {
        int64_t dim = trp_nest_dim(nest, axis), stride = llabs(trp_nest_strides(nest, axis)[1]);
        bool slow =
            trp_tasks_worth((double)point_cost / TRP_COPIED_BYTES_A_CYCLE) > 0 || stride == 0;
        int64_t length = TRP_MAX(trp_cpu_ceil_div(dim, wanted),
                                 slow ? 1 : trp_cpu_ceil_div(TRP_NEST_MIN_TILE_BYTES, stride));
        size_t tiles = (size_t)trp_cpu_ceil_div(dim, length);
        if ((axis_mask >> axis & 1) && tiles > 1 && tiles > nest->tiles) {
            nest->split_axis = axis;
            nest->tile_length = length;
            nest->tiles = tiles;
        }
    }
}

typedef struct nest_run {
    const trp_cpu_device *device;
    const trp_nest *nest;
    int outer_rank;
    const trp_buffer *buffers;
    trp_box_fn *run;
    void *context;
} nest_run;

static void move_box(const trp_nest *nest, trp_nest_box *box, int axis, int64_t steps)
{
    for (int i = 0; i < nest->operand_count; i++)
        box->at[i] += steps * trp_nest_strides(nest, axis)[i];
}

static void run_from(const nest_run *job, trp_nest_box *box, int axis)
{
    if (axis == job->outer_rank) {
        job->run(job->context, box);
        return;
    }
    run_from(job, box, axis + 1);
    int64_t i = 1;
    for (; i < box->dims[axis] && !trp_cpu_must_stop(job->device, job->nest->point_cost / 4); i++) {
        move_box(job->nest, box, axis, 1);
        run_from(job, box, axis + 1);
    }
    move_box(job->nest, box, axis, 1 - i);
}

static void run_tile(void *context, size_t tile, size_t worker)
{
    (void)worker;
    const nest_run *job = context;
    const trp_nest *nest = job->nest;
    trp_nest_box box;
    for (int i = 0; i < nest->operand_count; i++)
        box.at[i] = trp_cpu_address(job->buffers[i]);
    for (int axis = 0; axis < nest->rank; axis++)
        box.dims[axis] = trp_nest_dim(nest, axis);
    if (nest->tiles > 1) {
        int64_t start = (int64_t)tile * nest->tile_length, *dim = &box.dims[nest->split_axis];
        *dim = TRP_MIN(nest->tile_length, *dim - start);
        move_box(nest, &box, nest->split_axis, start);
    }
    run_from(job, &box, 0);
}

void trp_nest_run(const trp_nest *nest, int inner_rank, const trp_call *call, trp_box_fn *run,
                  void *context)
{
    const trp_cpu_device *device = ((const trp_cpu_kernel *)call->kernel)->device;
    nest_run job = {device, nest, nest->rank - inner_rank, call->buffers, run, context};
    trp_cpu_parallel_for(device, nest->tiles, run_tile, &job);
}
