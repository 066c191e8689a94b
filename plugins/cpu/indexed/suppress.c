/* Non-maximum suppression. Scores are sorted only as far as they are needed, and each box meets a
 * vector of the chosen ones at a time. */
#include "families.h"
#include "indexed/element.h"
#include "indexed/nest.h"
#include "indexed/sort.h"
#include "vector.h"

enum {
    SCORES,
    CHOSEN,
    BOXES,
    OVERLAP_LIMIT,
    SCORE_LIMIT
};

/* A chosen box is one lane of each of these. */
enum {
    LOW,
    HIGH = LOW + 2,
    AREA = HIGH + 2,
    FIELDS
};

typedef struct suppression {
    int64_t n, k, worker_size;
    int64_t steps[BOXES + 1], corner_step;
} suppression;
_Static_assert(sizeof(suppression) <= TRP_NEST_OFFSET, "the nest follows it");

static float load_real(const char *from)
{
    return trp_load_element(TRP_F32, from).f32;
}

static void load_box(const char *from, int64_t step, float box[FIELDS])
{
    for (int axis = 0; axis < 2; axis++) {
        float a = load_real(from + axis * step), b = load_real(from + (axis + 2) * step);
        box[LOW + axis] = TRP_MIN(a, b);
        box[HIGH + axis] = TRP_MAX(a, b);
    }
    box[AREA] = (box[HIGH] - box[LOW]) * (box[HIGH + 1] - box[LOW + 1]);
}

/* Lanes past `count` have an area of NaN, which is above no limit. */
static bool overlaps_any(const float box[FIELDS], const vf *chosen, int64_t count, float limit)
{
    for (; count > 0; count -= TRP_LANES, chosen += FIELDS) {
        vf shared = vf_splat(1);
        TRP_UNROLL
        for (int axis = 0; axis < 2; axis++) {
            vf common = vf_below(chosen[HIGH + axis], vf_splat(box[HIGH + axis])) -
                        vf_above(chosen[LOW + axis], vf_splat(box[LOW + axis]));
            shared *= vf_above(common, vf_splat(0));
        }
        if (vi_any(shared / (chosen[AREA] + box[AREA] - shared) > limit))
            return true;
    }
    return false;
}

static void choose(const float box[FIELDS], vf *chosen, int64_t count)
{
    chosen += count / TRP_LANES * FIELDS;
    for (int field = 0; field < FIELDS; field++) {
        if (count % TRP_LANES == 0)
            chosen[field] = vf_splat(__builtin_nanf(""));
        chosen[field][count % TRP_LANES] = box[field];
    }
}

/* Those above the limit, and NaN, which all come first in the order. */
static int64_t count_candidates(const suppression *plan, const char *scores, float limit)
{
    const int64_t step = plan->steps[SCORES];
    int64_t i = 0, count = plan->n;
    vi lows = {0};
    for (; step == sizeof(float) && i + TRP_LANES <= plan->n; i += TRP_LANES)
        lows -= vf_load(scores + i * step) <= limit;
    for (; i < plan->n; i++)
        count -= load_real(scores + i * step) <= limit;
    for (int lane = 0; lane < TRP_LANES; lane++)
        count -= lows[lane];
    return count;
}

static void run_row(void *context, const trp_nest_box *row)
{
    const trp_call *call = context;
    const suppression *plan = call->binding;
    char *const *at = row->at;
    const trp_cpu_device *device = ((const trp_cpu_kernel *)call->kernel)->device;
    int32_t *workspace = (int32_t *)trp_cpu_scratch(device, 0, plan->worker_size * 4, NULL);
    if (!workspace)
        return;
    vf *chosen = (vf *)(workspace + TRP_SORT_ARRAYS * trp_sort_room(plan->n));
    const int64_t candidates = count_candidates(plan, at[SCORES], load_real(at[SCORE_LIMIT]));
    const float limit = load_real(at[OVERLAP_LIMIT]);

    int64_t count = 0;
    const int32_t *order = NULL;
    for (int64_t next = 0, sorted = 0; next < candidates && count < plan->k; next++) {
        if (next == sorted) {
            sorted = TRP_MIN(sorted ? 4 * sorted : 2 * plan->k, candidates);
            order = TRP_ISA(largest_first)(device, at[SCORES], plan->steps[SCORES], plan->n, sorted,
                                           workspace);
        }
        if (trp_cpu_must_stop(device, count + 32))
            return;
        const int64_t position = order[next];
        float box[FIELDS];
        load_box(at[BOXES] + position * plan->steps[BOXES], plan->corner_step, box);
        if (__builtin_isnan(load_real(at[SCORES] + position * plan->steps[SCORES])) ||
            overlaps_any(box, chosen, count, limit))
            continue;
        choose(box, chosen, count);
        memcpy(at[CHOSEN] + count++ * plan->steps[CHOSEN], &position, sizeof position);
    }
    for (; count < plan->k; count++)
        memcpy(at[CHOSEN] + count * plan->steps[CHOSEN], &(int64_t){-1}, sizeof(int64_t));
}

static trp_status launch(const trp_call *call)
{
    trp_nest_run(trp_nest_of(call->binding), 0, call, run_row, (void *)call);
    return TRP_OK;
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    (void)out_workspace;
    const trp_operand *operands = launches[0]->operands;
    const int last = operands[SCORES].rank - 1;
    suppression *plan = binding;
    *plan =
        (suppression){operands[SCORES].dims[last], operands[CHOSEN].dims[last],
                      .corner_step = operands[BOXES].strides[last + 1] * (int64_t)sizeof(float)};
    trp_nest *nest = trp_nest_of(plan);
    trp_nest_init(nest, launches[0], last, true);
    if (nest->tiles == 0)
        return TRP_OK;
    if (plan->n > TRP_LONGEST_SORT)
        return trp_cpu_fail(error, TRP_ERR_LIMIT, "cannot choose among 2^31 boxes or more");
    for (int i = SCORES; i <= BOXES; i++)
        plan->steps[i] = operands[i].strides[last] * trp_cpu_dtype_size(operands[i].dtype);
    trp_nest_split(nest, 8 * plan->n + 2048 * TRP_MIN(plan->k, 64), UINT32_MAX);
    plan->worker_size = TRP_SORT_ARRAYS * trp_sort_room(plan->n) + FIELDS * trp_sort_room(plan->k);
    trp_cpu_declare_scratch(((const trp_cpu_kernel *)kernel)->device, plan->worker_size * 4,
                            (int64_t)nest->tiles);
    return TRP_OK;
}

static bool supports(const trp_launch *given)
{
    return given->primitive == TRP_PRIM_SUPPRESS;
}

const trp_cpu_family TRP_ISA(suppress_family) = {supports, trp_nest_prepare, NULL, bind, launch};
