/* Running totals. Each is formed in order, so the bits do not depend on the layout; the speed comes
 * from doing neighbouring rows together. */
#include "families.h"
#include "indexed/element.h"
#include "indexed/nest.h"
#include "vector.h"

#include <stdlib.h>

enum {
    BLOCK = 1024,
    STEPS_AT_ONCE = 256
};

/* `count` rows of `length` elements. Steps are along a row, and gaps between rows, in bytes. */
typedef struct rows {
    const char *x;
    char *y;
    int64_t count, length;
    int64_t x_step, y_step, x_gap, y_gap;
    const trp_cpu_device *device;
} rows;

typedef struct scan_plan {
    void (*run)(const rows *given, trp_scalar_op op);
    trp_scalar_op op;
    rows shape;
} scan_plan;
_Static_assert(sizeof(scan_plan) <= TRP_NEST_OFFSET, "the nest follows it");

static bool is_row_major(const rows *r)
{
    return r->count == 1 || llabs(r->x_step) + llabs(r->y_step) < llabs(r->x_gap) + llabs(r->y_gap);
}

/* Comes before step i of `count` rows. */
TRP_INLINE bool stops_at(const rows *r, int64_t i, int64_t count)
{
    return i % STEPS_AT_ONCE == 0 &&
           trp_cpu_must_stop(r->device, 2 * count * TRP_MIN(r->length, STEPS_AT_ONCE));
}

TRP_INLINE void scan_along(rows r, trp_dtype dtype, trp_scalar_op op)
{
    for (int64_t row = 0; row < r.count; row++) {
        const char *x = r.x + row * r.x_gap;
        char *y = r.y + row * r.y_gap;
        trp_element total = trp_load_element(dtype, x);
        trp_store_element(dtype, y, total);
        for (int64_t i = 1; i < r.length; i++) {
            if (stops_at(&r, i, 1))
                return;
            total = trp_combine(dtype, op, total, trp_load_element(dtype, x + i * r.x_step));
            trp_store_element(dtype, y + i * r.y_step, total);
        }
    }
}

TRP_INLINE void scan_across(rows r, trp_dtype dtype, trp_scalar_op op)
{
    trp_element totals[BLOCK];
    for (int64_t i = 0; i < r.length && !stops_at(&r, i, r.count); i++) {
        for (int64_t row = 0; row < r.count; row++) {
            trp_element x = trp_load_element(dtype, r.x + i * r.x_step + row * r.x_gap);
            totals[row] = i ? trp_combine(dtype, op, totals[row], x) : x;
            trp_store_element(dtype, r.y + i * r.y_step + row * r.y_gap, totals[row]);
        }
    }
}

TRP_INLINE void scan_typed(const rows *r, trp_dtype dtype, trp_scalar_op op)
{
    if (is_row_major(r))
        op == TRP_OP_ADD ? scan_along(*r, dtype, TRP_OP_ADD) : scan_along(*r, dtype, TRP_OP_MUL);
    else
        op == TRP_OP_ADD ? scan_across(*r, dtype, TRP_OP_ADD) : scan_across(*r, dtype, TRP_OP_MUL);
}

#define DEFINE_SCAN(dtype)                                    \
    static void scan_##dtype(const rows *r, trp_scalar_op op) \
    {                                                         \
        scan_typed(r, dtype, op);                             \
    }
TRP_EACH_DTYPE(DEFINE_SCAN)

/* f32 whose neighbouring rows are adjacent in memory. */
static void scan_columns(const rows *given, trp_scalar_op op)
{
    const rows r = *given;
    vf totals[BLOCK / TRP_LANES];
    for (int64_t i = 0; i < r.length && !stops_at(&r, i, r.count); i++) {
        const char *x = r.x + i * r.x_step;
        char *y = r.y + i * r.y_step;
        vf *total = totals;
        for (int64_t left = r.count; left > 0;
             left -= TRP_LANES, x += sizeof(vf), y += sizeof(vf), total++) {
            vf next = left >= TRP_LANES ? vf_load(x) : vf_load_part(x, (int)left);
            *total = i == 0 ? next : op == TRP_OP_ADD ? *total + next : *total * next;
            left >= TRP_LANES ? vf_store(y, *total) : vf_store_part(y, *total, (int)left);
        }
    }
}

/* TRP_LANES dense rows of f32, a square at a time. */
static void scan_squares(rows r, trp_scalar_op op)
{
    vf total = vf_splat(op == TRP_OP_ADD ? -0.0F : 1);
    for (int64_t left = r.length; left > 0 && !stops_at(&r, r.length - left, TRP_LANES);
         left -= TRP_LANES, r.x += sizeof(vf), r.y += sizeof(vf)) {
        int width = (int)TRP_MIN(left, TRP_LANES);
        vf square[TRP_LANES];
        TRP_UNROLL
        for (int i = 0; i < TRP_LANES; i++)
            square[i] = vf_load_part(r.x + i * r.x_gap, width);
        vf_transpose(square);
        TRP_UNROLL
        for (int i = 0; i < TRP_LANES; i++)
            square[i] = total = op == TRP_OP_ADD ? total + square[i] : total * square[i];
        vf_transpose(square);
        TRP_UNROLL
        for (int i = 0; i < TRP_LANES; i++)
            vf_store_part(r.y + i * r.y_gap, square[i], width);
    }
}

static void scan_dense_rows(const rows *given, trp_scalar_op op)
{
    rows r = *given;
    for (; r.count >= TRP_LANES; r.count -= TRP_LANES) {
        scan_squares(r, op);
        r.x += TRP_LANES * r.x_gap;
        r.y += TRP_LANES * r.y_gap;
    }
    scan_TRP_F32(&r, op);
}

static void run_box(void *context, const trp_nest_box *box)
{
    const scan_plan *plan = context;
    int64_t count = box->dims[trp_nest_of(plan)->rank - 1];
    rows r = plan->shape;
    for (int64_t start = 0; start < count && !stops_at(&r, 0, TRP_MIN(count, BLOCK));
         start += BLOCK) {
        r.x = box->at[0] + start * r.x_gap;
        r.y = box->at[1] + start * r.y_gap;
        r.count = TRP_MIN(BLOCK, count - start);
        plan->run(&r, plan->op);
    }
}

static trp_status launch(const trp_call *call)
{
    trp_nest_run(trp_nest_of(call->binding), 1, call, run_box, (void *)call->binding);
    return TRP_OK;
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    (void)out_workspace, (void)error;
    const trp_operand *x = &launches[0]->operands[0], *y = x + 1;
    int last = x->rank - 1, size = trp_cpu_dtype_size(x->dtype);
    scan_plan *plan = binding;
    trp_nest *nest = trp_nest_of(plan);
    trp_nest_init(nest, launches[0], last, true);
    if (nest->rank == 0)
        trp_nest_insert(nest, 0);
    trp_nest_split(nest, x->dims[last] * 8, UINT32_MAX);

#define LIST_SCAN(dtype) [dtype] = scan_##dtype,
    static __typeof__(plan->run) const scans[] = {TRP_EACH_DTYPE(LIST_SCAN)};
    const int64_t *gaps = trp_nest_strides(nest, nest->rank - 1);
    *plan = (scan_plan){scans[x->dtype],
                        launches[0]->combine,
                        {.length = x->dims[last],
                         .x_step = x->strides[last] * size,
                         .y_step = y->strides[last] * size,
                         .x_gap = gaps[0],
                         .y_gap = gaps[1],
                         .device = ((const trp_cpu_kernel *)kernel)->device}};
    if (x->dtype == TRP_F32 && gaps[0] == size && gaps[1] == size)
        plan->run = scan_columns;
    else if (x->dtype == TRP_F32 && x->strides[last] == 1 && y->strides[last] == 1)
        plan->run = scan_dense_rows;
    return TRP_OK;
}

static bool supports(const trp_launch *given)
{
    return given->primitive == TRP_PRIM_SCAN;
}

const trp_cpu_family TRP_ISA(scan_family) = {supports, trp_nest_prepare, NULL, bind, launch};
