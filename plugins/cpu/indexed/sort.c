/* The first k of each row. Elements become 32-bit keys that ascend in the wanted order. A quick
 * bound on the kth key discards most of a long row, and the rest are sorted without branches. */
#include "indexed/sort.h"

#include "families.h"
#include "indexed/element.h"
#include "indexed/nest.h"
#include "vector.h"

enum {
    X,
    VALUES,
    POSITIONS
};
enum {
    MOST_RANKED = 12 * TRP_LANES,
    SPAN = 1 << 14
};

/* A 64-bit key is sorted by its halves, and bounded by a coarse key that keeps its order. */
typedef enum key_part {
    COARSE,
    LOW_HALF,
    HIGH_HALF
} key_part;

/* Each array has room for the row, rounded up to whole vectors. */
typedef struct items {
    int32_t *keys, *positions;
} items;

typedef struct sort {
    trp_dtype dtype;
    int32_t flip; /* All ones for largest first. */
    int64_t n, k, room;
    int64_t steps[3];
    const trp_cpu_device *device;
} sort;
_Static_assert(sizeof(sort) <= TRP_NEST_OFFSET, "the nest follows it");

/* Every pass over a row's items goes by spans. Once a launch must stop they are all left out, so
 * none reads the positions that an earlier one did not write. */
#define EACH_SPAN(plan, first, end, count)                                      \
    for (int64_t first = 0, end; end = TRP_MIN(first + SPAN, count),            \
                 first < end && ((plan)->n <= SPAN ||                           \
                                 !trp_cpu_must_stop((plan)->device, 4 * SPAN)); \
         first = end)

/* ---- Keys ---- */

TRP_INLINE int64_t float_key(uint64_t bits, int size, uint64_t infinity)
{
    uint64_t sign = (uint64_t)1 << (8 * size - 1), magnitude = bits & (sign - 1);
    if (magnitude > infinity)
        return (int64_t)(sign - 1);
    return bits & sign ? -(int64_t)magnitude : (int64_t)magnitude;
}

TRP_INLINE int64_t whole_key(trp_dtype dtype, const char *from)
{
    int size = trp_cpu_dtype_size(dtype);
    uint64_t bits = trp_load_bits(size, from);
    if (trp_is_held_as_f32(dtype))
        return float_key(bits, size, dtype == TRP_F16 ? 0x7c00 : 0x7f80U << (8 * size - 16));
    if (dtype == TRP_F64)
        return float_key(bits, size, (uint64_t)0x7ff << 52);
    if (trp_is_signed_integer(dtype))
        return trp_load_element(dtype, from).integer;
    return (int64_t)(bits - ((uint64_t)1 << (8 * size - 1)));
}

TRP_INLINE int32_t key_of(trp_dtype dtype, const char *from, key_part part)
{
    int64_t key = whole_key(dtype, from);
    if (trp_cpu_dtype_size(dtype) < 8)
        return (int32_t)key;
    if (part == LOW_HALF)
        return (int32_t)key ^ INT32_MIN;
    if (part == HIGH_HALF || dtype == TRP_F64)
        return (int32_t)(key >> 32);
    if (dtype == TRP_U64)
        return (int32_t)TRP_MIN(trp_load_bits(8, from), INT32_MAX);
    return (int32_t)TRP_MIN(TRP_MAX(key, INT32_MIN), INT32_MAX);
}

/* Of the elements at `positions`, or of the whole row if that is NULL. */
static void load_keys(const sort *plan, const char *row, const int32_t *positions, int64_t count,
                      key_part part, int32_t *restrict keys)
{
    int64_t step = plan->steps[X];
    int32_t flip = plan->flip;
#define LOAD_KEYS(type)                                                                           \
    case type:                                                                                    \
        EACH_SPAN(plan, first, end, count)                                                        \
            for (int64_t i = first; i < end; i++)                                                 \
                keys[i] = key_of(type, row + (positions ? positions[i] : i) * step, part) ^ flip; \
        break;
    switch (plan->dtype) {
        TRP_EACH_DTYPE(LOAD_KEYS)
    default:
        break;
    }
}

TRP_INLINE vi vi_select(vi mask, vi yes, vi no)
{
    return (vi)vf_select(mask, (vf)yes, (vf)no);
}

TRP_INLINE vi vi_load(const int32_t *from)
{
    return (vi)vf_load(from);
}

TRP_INLINE vi vi_min(vi a, vi b)
{
#ifdef __AVX2__
    typedef long long native __attribute__((vector_size(TRP_VECTOR_BYTES)));
    return (vi)TRP_X86(min_epi32)((native)a, (native)b);
#else
    return vi_select(a < b, a, b);
#endif
}

/* Bit i is lane i of a comparison. */
TRP_INLINE int32_t lane_bits(vi mask)
{
#if defined __AVX512F__
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined TRP_X86
    return TRP_X86(movemask_ps)((vf)mask);
#else
    int32_t bits = 0;
    TRP_UNROLL
    for (int lane = 0; lane < TRP_LANES; lane++)
        bits |= mask[lane] & 1 << lane;
    return bits;
#endif
}

/* Pads the keys to a whole vector with the last possible key. */
static void load_row(const sort *plan, const char *row, int32_t *keys)
{
    int64_t n = plan->n;
    if (plan->dtype != TRP_F32 || plan->steps[X] != sizeof(float)) {
        vf_store(keys + (n - 1) / TRP_LANES * TRP_LANES, (vf)((vi){0} + INT32_MAX));
        load_keys(plan, row, NULL, n, COARSE, keys);
        return;
    }
    int32_t flip = plan->flip;
    EACH_SPAN(plan, first, end, n)
        for (int64_t i = first; i < end; i += TRP_LANES) {
            const char *from = row + i * sizeof(float);
            bool whole = n - i >= TRP_LANES;
            vi bits = (vi)(whole ? vf_load(from) : vf_load_part(from, (int)(n - i)));
            vi magnitude = bits & INT32_MAX, sign = bits >> 31, last = (vi){0} + INT32_MAX;
            vi key = vi_select(magnitude > 0x7f800000, last, (magnitude ^ sign) - sign) ^ flip;
            vf_store(keys + i, (vf)(whole ? key : vi_select(vi_iota() < (int)(n - i), key, last)));
        }
}

/* ---- Stable sorts. Each leaves its result in `list`, and may swap it with `spare` ---- */

static void swap(items *a, items *b)
{
    items held = *a;
    *a = *b;
    *b = held;
}

/* An item's place is the number of items that come before it. */
static void sort_by_rank(items *list, items *spare, int count)
{
    const int32_t *keys = list->keys;
    for (int first = 0; first < count; first += TRP_LANES) {
        int end = TRP_MIN(first + TRP_LANES, count), other = 0;
        vi own = (vi)vf_load_part(keys + first, end - first), places = {0};
        for (; other < first; other++)
            places -= keys[other] <= own;
        for (; other < end; other++)
            places -= (keys[other] < own) | ((keys[other] == own) & (vi_iota() > other - first));
        for (; other < count; other++)
            places -= keys[other] < own;
        for (int i = first; i < end; i++) {
            spare->keys[places[i - first]] = keys[i];
            spare->positions[places[i - first]] = list->positions[i];
        }
    }
    swap(list, spare);
}

TRP_INLINE uint8_t digit_of(int32_t key, int place)
{
    return (uint8_t)((uint32_t)(key ^ INT32_MIN) >> 8 * place);
}

static void sort_by_digits(const sort *plan, items *list, items *spare, int count)
{
    int32_t starts[4][256] = {0};
    EACH_SPAN(plan, first, end, count)
        for (int64_t i = first; i < end; i++) {
            TRP_UNROLL
            for (int place = 0; place < 4; place++)
                starts[place][digit_of(list->keys[i], place)]++;
        }
    for (int place = 0; place < 4; place++) {
        int32_t *next = starts[place];
        if (next[digit_of(list->keys[0], place)] == count)
            continue;
        for (int32_t digit = 0, total = 0; digit < 256; digit++) {
            total += next[digit];
            next[digit] = total - next[digit];
        }
        const items from = *list, to = *spare;
        EACH_SPAN(plan, first, end, count)
            for (int64_t i = first; i < end; i++) {
                int32_t key = from.keys[i], target = next[digit_of(key, place)]++;
                to.keys[target] = key;
                to.positions[target] = from.positions[i];
            }
        swap(list, spare);
    }
}

static void sort_items(const sort *plan, items *list, items *spare, int count)
{
    if (count <= MOST_RANKED)
        sort_by_rank(list, spare, count);
    else
        sort_by_digits(plan, list, spare, count);
}

/* ---- Rows ---- */

static int64_t group_count(const sort *plan)
{
    return trp_cpu_round_up(2 * plan->k, TRP_LANES);
}

/* The kth best among the bests of disjoint groups: at least k keys are as good. */
static int32_t bound_kth_key(const sort *plan, const int32_t *keys, items bests)
{
    int64_t groups = group_count(plan), n = plan->n;
    /* Of each group, after its first. The last round is short. */
    const int64_t members = (n - 1) / groups, last_width = n - members * groups;
    for (int64_t group = 0; group < groups; group += TRP_LANES) {
        vi best = vi_load(keys + group);
        EACH_SPAN(plan, first, end, members - (group >= last_width))
            for (int64_t i = first; i < end; i++)
                best = vi_min(best, vi_load(keys + group + (i + 1) * groups));
        if (plan->k == 1) {
            int32_t least = INT32_MAX;
            for (int lane = 0; lane < TRP_LANES; lane++)
                least = TRP_MIN(least, best[lane]);
            return least;
        }
        vf_store(bests.keys + group, (vf)best);
    }
    items spare = {bests.keys + groups, bests.positions + groups};
    sort_items(plan, &bests, &spare, (int)groups);
    return bests.keys[plan->k - 1];
}

/* Keeps the items that can be among the first k, in order, and returns their number. */
static int select_candidates(const sort *plan, items list, items spare)
{
    int n = (int)plan->n, count = 0;
    if (plan->k > 1 && n < 4 * group_count(plan)) {
        EACH_SPAN(plan, first, end, n)
            for (int i = (int)first; i < end; i += TRP_LANES)
                vf_store(list.positions + i, (vf)(vi_iota() + i));
        return n;
    }
    int32_t bound = bound_kth_key(plan, list.keys, spare);
    /* Which vectors hold a candidate cannot be predicted, so they are listed without a branch. */
    int hits = 0;
    EACH_SPAN(plan, start, end, n)
        for (int first = (int)start; first < end; first += TRP_LANES) {
            int32_t lanes = lane_bits(vi_load(list.keys + first) <= bound);
            spare.keys[hits] = lanes;
            spare.positions[hits] = first;
            hits += lanes != 0;
        }
    bool exact = trp_cpu_dtype_size(plan->dtype) < 8;
    EACH_SPAN(plan, first, end, hits)
        for (int64_t hit = first; hit < end; hit++) {
            for (uint32_t lanes = (uint32_t)spare.keys[hit]; lanes; lanes &= lanes - 1) {
                int32_t position = spare.positions[hit] + __builtin_ctz(lanes);
                int32_t key = list.keys[position];
                list.keys[count] = key;
                list.positions[count] = position;
                /* Once k are kept, a later tie with the bound comes after them all. */
                count += (position < n) & (!exact | (count < plan->k) | (key < bound));
            }
        }
    return count;
}

static const int32_t *rank_row(const sort *plan, const char *row, int32_t *workspace)
{
    items list = {workspace, workspace + plan->room};
    items spare = {workspace + 2 * plan->room, workspace + 3 * plan->room};
    load_row(plan, row, list.keys);
    int count = select_candidates(plan, list, spare), size = trp_cpu_dtype_size(plan->dtype);
    for (key_part part = size == 8 ? LOW_HALF : HIGH_HALF; count > 1 && part <= HIGH_HALF; part++) {
        if (size == 8)
            load_keys(plan, row, list.positions, count, part, list.keys);
        sort_items(plan, &list, &spare, count);
    }
    return list.positions;
}

const int32_t *TRP_ISA(largest_first)(const trp_cpu_device *device, const char *row, int64_t step,
                                      int64_t n, int64_t k, int32_t *workspace)
{
    return rank_row(&(sort){TRP_F32, -1, n, k, trp_sort_room(n), {step}, device}, row, workspace);
}

/* Bit i says whether bool i of up to 64 is true. */
TRP_INLINE uint64_t true_bits(const char *from, int64_t step, int64_t count)
{
    uint64_t bits = 0;
    if (step != 1 || count < 64) {
        for (int i = 0; i < TRP_MIN(count, 64); i++)
            bits |= (uint64_t)(from[i * step] != 0) << i;
        return bits;
    }
    TRP_UNROLL
    for (int i = 0; i < 64; i += 8) {
        const uint64_t low_bits = 0x7f7f7f7f7f7f7f7f, eight = trp_load_bits(8, from + i);
        const uint64_t top_bits = (((eight & low_bits) + low_bits) | eight) & ~low_bits;
        bits |= top_bits * 0x0002040810204081 >> 56 << i;
    }
    return bits;
}

/* Bools need no sorting: those of one value are listed, then those of the other. */
static void sort_bools(const sort *given, char *const at[3])
{
    const sort plan = *given;
    char *values = at[VALUES], *positions = at[POSITIONS];
    int64_t left = plan.k;
    for (bool wanted = plan.flip; left > 0; wanted = !wanted) {
        for (int64_t first = 0; first < plan.n && left > 0; first += 64) {
            if (first % SPAN == SPAN - 64 && trp_cpu_must_stop(plan.device, SPAN))
                return;
            uint64_t bits = true_bits(at[X] + first * plan.steps[X], plan.steps[X], plan.n - first);
            bits = wanted ? bits : ~bits & UINT64_MAX >> (64 - TRP_MIN(plan.n - first, 64));
            for (; bits && left > 0; bits &= bits - 1, left--) {
                const int64_t position = first + __builtin_ctzll(bits);
                memcpy(positions + (plan.k - left) * plan.steps[POSITIONS], &position,
                       sizeof position);
                values[(plan.k - left) * plan.steps[VALUES]] = (char)wanted;
            }
        }
    }
}

static void sort_row(const sort *plan, char *const at[3], int32_t *workspace)
{
    const int32_t *positions = rank_row(plan, at[X], workspace);
    const int size = trp_cpu_dtype_size(plan->dtype);
    EACH_SPAN(plan, first, end, plan->k)
        for (int64_t i = first; i < end; i++) {
            int64_t position = positions[i];
            char *to = at[VALUES] + i * plan->steps[VALUES];
            const char *from = at[X] + position * plan->steps[X];
            size == 4 ? memcpy(to, from, 4) : memcpy(to, from, (size_t)size);
            memcpy(at[POSITIONS] + i * plan->steps[POSITIONS], &position, sizeof position);
        }
}

static void run_box(void *context, const trp_nest_box *box)
{
    const trp_call *call = context;
    const sort *plan = call->binding;
    char *scratch = trp_cpu_scratch(plan->device, 0, TRP_SORT_ARRAYS * plan->room * 4, NULL);
    if (plan->dtype == TRP_BOOL)
        sort_bools(plan, box->at);
    else if (scratch)
        sort_row(plan, box->at, (int32_t *)scratch);
}

static trp_status launch(const trp_call *call)
{
    trp_nest_run(trp_nest_of(call->binding), 0, call, run_box, (void *)call);
    return TRP_OK;
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    (void)out_workspace;
    const trp_operand *operands = launches[0]->operands;
    int last = operands[X].rank - 1;
    sort *plan = binding;
    *plan = (sort){operands[X].dtype, launches[0]->combine == TRP_OP_MAX ? -1 : 0,
                   operands[X].dims[last], operands[VALUES].dims[last],
                   .device = ((const trp_cpu_kernel *)kernel)->device};
    trp_nest *nest = trp_nest_of(plan);
    trp_nest_init(nest, launches[0], last, true);
    if (nest->tiles == 0)
        return TRP_OK;
    for (int i = 0; i < 3; i++)
        plan->steps[i] = operands[i].strides[last] * trp_cpu_dtype_size(operands[i].dtype);
    trp_nest_split(nest, 8 * plan->n + 512 * plan->k, UINT32_MAX);
    if (plan->dtype == TRP_BOOL)
        return TRP_OK;
    if (plan->n > TRP_LONGEST_SORT)
        return trp_cpu_fail(error, TRP_ERR_LIMIT, "cannot sort rows of 2^31 elements or more");
    plan->room = trp_sort_room(plan->n);
    trp_cpu_declare_scratch(plan->device, TRP_SORT_ARRAYS * plan->room * 4, (int64_t)nest->tiles);
    return TRP_OK;
}

static bool supports(const trp_launch *given)
{
    return given->primitive == TRP_PRIM_SORT;
}

const trp_cpu_family TRP_ISA(sort_family) = {supports, trp_nest_prepare, NULL, bind, launch};
