/* Gather and scatter. A block of indices is checked and turned into offsets, then a mover uses
 * them.
 *
 * The three innermost loops are: rows that share those offsets, the indices, and a run of elements
 * at each index. */
#include "families.h"
#include "indexed/element.h"
#include "indexed/mover.h"
#include "indexed/nest.h"
#include "vector.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    TABLE,
    VALUES,
    FIRST_INDEX
};
enum {
    BLOCK = 512,
    SHORTEST_BLOCK = 8,
    MOST_BYTES_AT_ONCE = 256 << 10,
    WIDE_LANES = TRP_LANES / 2
};

typedef int64_t vl __attribute__((vector_size(TRP_VECTOR_BYTES)));
typedef uint64_t vul __attribute__((vector_size(TRP_VECTOR_BYTES)));
typedef int32_t vi_half __attribute__((vector_size(TRP_VECTOR_BYTES / 2)));

typedef struct extent {
    int64_t size, stride;
    trp_dtype index_type;
} extent;

typedef struct lookup {
    trp_move_fn *move;
    int64_t size; /* Of an element; 0 if a whole run is copied at once. */
    extent extents[TRP_MAX_RANK];
} lookup;
_Static_assert(sizeof(lookup) <= TRP_NEST_OFFSET, "the nest follows it");

typedef struct lookup_run {
    const trp_cpu_device *device;
    const lookup *plan;
    const trp_nest *nest;
    atomic_bool failed;
    trp_error *error; /* Written by whoever sets `failed`. */
} lookup_run;

/* Adds one index's part to each offset. Returns how many indices come before a bad one. */
TRP_INLINE int64_t add_offsets(trp_dtype type, extent axis, const char *indices, int64_t step,
                               int64_t count, int64_t *offsets, bool first)
{
    int64_t i = 0;
    for (; WIDE_LANES > 2 && step == trp_cpu_dtype_size(type) && i + WIDE_LANES <= count;
         i += WIDE_LANES) {
        vi_half narrow;
        memcpy(&narrow, indices + i * step, sizeof narrow);
        vl index =
            type == TRP_I64 ? (vl)vf_load(indices + i * step) : __builtin_convertvector(narrow, vl);
        index += (index < 0) & axis.size;
        if (vi_any((vi)((vul)index >= (uint64_t)axis.size)))
            break;
        vf_store(offsets + i,
                 (vf)(index * axis.stride + (first ? (vl){0} : (vl)vf_load(offsets + i))));
    }
    for (; i < count; i++) {
        int64_t index = trp_load_element(type, indices + i * step).integer;
        index += index < 0 ? axis.size : 0;
        if ((uint64_t)index >= (uint64_t)axis.size)
            break;
        offsets[i] = index * axis.stride + (first ? 0 : offsets[i]);
    }
    return i;
}

static bool find_offsets(lookup_run *self, const trp_nest_box *box, int64_t start, int64_t count,
                         int64_t *offsets)
{
    const int64_t *steps = trp_nest_strides(self->nest, self->nest->rank - 2);
    bool first = steps[TABLE] == 0 && self->nest->operand_count > FIRST_INDEX;
    for (int64_t i = 0; !first && i < count; i++)
        offsets[i] = (start + i) * steps[TABLE];
    for (int operand = FIRST_INDEX; operand < self->nest->operand_count; operand++, first = false) {
        extent axis = self->plan->extents[operand - FIRST_INDEX];
        int64_t step = steps[operand];
        const char *indices = box->at[operand] + start * step;
        int64_t good = axis.index_type == TRP_I64
                           ? add_offsets(TRP_I64, axis, indices, step, count, offsets, first)
                           : add_offsets(TRP_I32, axis, indices, step, count, offsets, first);
        if (good == count)
            continue;
        /* Relaxed: the pool's return orders this before the launch reads it. */
        if (!atomic_exchange_explicit(&self->failed, true, memory_order_relaxed))
            trp_cpu_fail(self->error, TRP_ERR_RANGE,
                         "index %" PRId64 " is out of range for a dimension of size %" PRId64,
                         trp_load_element(axis.index_type, indices + good * step).integer,
                         axis.size);
        return false;
    }
    return true;
}

/* Halves the outermost loop until the parts are short, which keeps the order. False if the launch
 * must stop. */
static bool move_in_parts(const lookup_run *self, trp_move first)
{
    const int64_t bytes = first.rows * first.count * first.run * first.size;
    if (bytes <= MOST_BYTES_AT_ONCE) {
        self->plan->move(&first);
        return !trp_cpu_must_stop(self->device, bytes + 16 * first.count);
    }
    trp_move second = first;
    if (first.rows > 1) {
        second.rows -= first.rows /= 2;
        second.table += first.rows * first.table_row;
        second.values += first.rows * first.values_row;
    } else if (first.count > 1) {
        second.count -= first.count /= 2;
        second.offsets += first.count;
        second.values += first.count * first.values_step;
    } else if (first.run > 1) {
        second.run -= first.run /= 2;
        second.table += first.run * first.table_run;
        second.values += first.run * first.values_run;
    } else {
        second.size -= first.size /= 2;
        second.table += first.size;
        second.values += first.size;
    }
    return move_in_parts(self, first) && move_in_parts(self, second);
}

static void run_box(void *context, const trp_nest_box *box)
{
    lookup_run *self = context;
    int axis = self->nest->rank - 3;
    const int64_t *dims = box->dims + axis, *row = trp_nest_strides(self->nest, axis);
    const int64_t *step = trp_nest_strides(self->nest, axis + 1);
    const int64_t *run = trp_nest_strides(self->nest, axis + 2);
    int64_t offsets[BLOCK] __attribute__((aligned(TRP_VECTOR_BYTES)));
    trp_move move = {.table = box->at[TABLE],
                     .offsets = offsets,
                     .rows = dims[0],
                     .run = self->plan->size ? dims[2] : 1,
                     .table_row = row[TABLE],
                     .table_run = run[TABLE],
                     .values_row = row[VALUES],
                     .values_step = step[VALUES],
                     .values_run = run[VALUES],
                     .size = self->plan->size ? self->plan->size : dims[2] * run[VALUES]};
    for (int64_t start = 0; start < dims[1]; start += BLOCK) {
        move.count = TRP_MIN(BLOCK, dims[1] - start);
        move.values = box->at[VALUES] + start * step[VALUES];
        if (!find_offsets(self, box, start, move.count, offsets) || !move_in_parts(self, move))
            return;
    }
}

static trp_status launch(const trp_call *call)
{
    const lookup *plan = call->binding;
    lookup_run self = {((const trp_cpu_kernel *)call->kernel)->device, plan, trp_nest_of(plan),
                       .error = call->error};
    trp_nest_run(self.nest, 3, call, run_box, &self);
    return atomic_load_explicit(&self.failed, memory_order_relaxed) ? TRP_ERR_RANGE : TRP_OK;
}

/* The usual reduction: rows of f32 added into a table. */
static void add_rows(const trp_move *given)
{
    const trp_move move = *given;
    for (int64_t row = 0; row < move.rows; row++) {
        for (int64_t i = 0; i < move.count; i++) {
            char *sum = move.table + row * move.table_row + move.offsets[i];
            const char *term = move.values + row * move.values_row + i * move.values_step;
            int64_t left = move.run;
            for (; left >= TRP_LANES;
                 left -= TRP_LANES, sum += TRP_VECTOR_BYTES, term += TRP_VECTOR_BYTES)
                vf_store(sum, vf_load(sum) + vf_load(term));
            if (left)
                vf_store_part(sum, vf_load_part(sum, (int)left) + vf_load_part(term, (int)left),
                              (int)left);
        }
    }
}

static bool indices_are_fixed(const trp_nest *nest, int axis)
{
    for (int operand = FIRST_INDEX; axis >= 0 && operand < nest->operand_count; operand++)
        if (trp_nest_strides(nest, axis)[operand] != 0)
            return false;
    return axis >= 0;
}

/* Whether the axes that move through the table never reach one element twice. */
static bool is_one_to_one(const trp_operand *table)
{
    for (int axis = 0; axis < table->rank; axis++) {
        int64_t stride = llabs(table->strides[axis]), reach = 0;
        for (int other = 0; other < table->rank; other++)
            if (other != axis && llabs(table->strides[other]) <= stride)
                reach += llabs(table->strides[other]) * (table->dims[other] - 1);
        if (stride != 0 && table->dims[axis] > 1 && reach >= stride)
            return false;
    }
    return true;
}

/* Bit i: the points of axis i may be done in any order, or at once. In a scatter they must then
 * write different elements. */
static uint32_t free_axes(const trp_nest *nest, const trp_launch *given)
{
    if (given->primitive == TRP_PRIM_GATHER || nest->tiles == 0)
        return UINT32_MAX;
    uint32_t mask = 0;
    for (int axis = 0; axis < nest->rank; axis++)
        mask |= (uint32_t)(trp_nest_strides(nest, axis)[TABLE] != 0) << axis;
    return is_one_to_one(&given->operands[TABLE]) ? mask : 0;
}

static void arrange_inner_loops(trp_nest *nest, const trp_launch *given)
{
    if (!indices_are_fixed(nest, nest->rank - 1))
        trp_nest_insert(nest, nest->rank);
    if (nest->rank < 2)
        trp_nest_insert(nest, 0);
    int rows = nest->rank - 3;
    int64_t count = trp_nest_dim(nest, rows + 1);
    bool commute = rows >= 0 && (free_axes(nest, given) >> rows & 3);
    if (indices_are_fixed(nest, rows) && (count <= BLOCK || commute))
        return;
    if (commute && count < SHORTEST_BLOCK && count < trp_nest_dim(nest, rows))
        trp_nest_swap(nest, rows);
    trp_nest_insert(nest, rows + 1);
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    (void)kernel, (void)out_workspace, (void)error;
    const trp_launch *given = launches[0];
    const trp_operand *table = &given->operands[TABLE];
    bool scatters = given->primitive == TRP_PRIM_SCATTER;
    int rank = given->operands[VALUES].rank, size = trp_cpu_dtype_size(table->dtype);
    lookup *plan = binding;
    for (int i = 0; i < given->operand_count - FIRST_INDEX; i++)
        plan->extents[i] = (extent){table->dims[rank + i], table->strides[rank + i] * size,
                                    given->operands[FIRST_INDEX + i].dtype};

    trp_nest *nest = trp_nest_of(plan);
    trp_nest_init(nest, given, rank, !scatters);
    arrange_inner_loops(nest, given);
    int inner = nest->rank - 1;
    int64_t run = trp_nest_dim(nest, inner);
    bool dense = trp_nest_strides(nest, inner)[TABLE] == size &&
                 trp_nest_strides(nest, inner)[VALUES] == size;
    bool copies = !scatters || given->combine == TRP_OP_STORE;
    bool adds_rows = !copies && dense && table->dtype == TRP_F32 && given->combine == TRP_OP_ADD;

    trp_nest_split(nest, dense && (copies || adds_rows) ? size : 16, free_axes(nest, given));
    plan->size = copies && dense ? 0 : size;
    plan->move = adds_rows ? add_rows
                 : copies  ? trp_copy_mover(scatters, dense ? run * size : size)
                           : trp_combine_mover(table->dtype, given->combine);
    return TRP_OK;
}

static bool supports(const trp_launch *given)
{
    return (given->primitive == TRP_PRIM_GATHER || given->primitive == TRP_PRIM_SCATTER) &&
           given->operand_count - FIRST_INDEX <= TRP_MAX_RANK;
}

const trp_cpu_family TRP_ISA(lookup_family) = {supports, trp_nest_prepare, NULL, bind, launch};
