/* Gather, scatter, sort and scan on random layouts, against the reference. */
#include "host.h"
#include "tensor/dtype.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_AXES = 6,
    CASES = 500
};

typedef struct tensor {
    trp_operand operand;
    int64_t dims[MAX_AXES], strides[MAX_AXES];
    char *memory;
    int64_t count, origin; /* Elements in memory, and where the first one is. */
} tensor;

static const trp_dtype dtypes[] = {TRP_F32,  TRP_F32, TRP_F32, TRP_F32, TRP_F32,  TRP_F32,
                                   TRP_BOOL, TRP_U8,  TRP_U16, TRP_U32, TRP_U64,  TRP_I8,
                                   TRP_I16,  TRP_I32, TRP_I64, TRP_F16, TRP_BF16, TRP_F64};
static uint64_t seed;
static test_host host;

static int64_t below(int64_t limit)
{
    return test_below(&seed, limit);
}

static size_t bytes_of(const tensor *t)
{
    return (size_t)t->count * trp_dtype_size(t->operand.dtype);
}

static int64_t points_of(int rank, const int64_t *dims)
{
    int64_t points = 1;
    for (int axis = 0; axis < rank; axis++)
        points *= dims[axis];
    return points;
}

/* Mostly short axes, and now and then one long enough for several blocks and tiles. */
static void random_dims(int rank, int64_t *dims)
{
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = below(40) ? 1 + below(below(3) ? 4 : 20) : 0;
    if (rank && !below(3)) {
        int64_t *dim = &dims[below(rank)];
        *dim = 1;
        *dim += below(TRP_MIN(3000, (below(4) ? 4000 : 100000) / (points_of(rank, dims) + 1)) + 1);
    }
}

/* Half are dense; the rest have their axes shuffled, spread or reversed. */
static void make(tensor *t, trp_dtype dtype, int rank, const int64_t *dims, uint32_t broadcast)
{
    *t = (tensor){{dtype, rank, t->dims, t->strides}, .count = 1};
    bool dense = below(2);
    int turn = dense || !rank ? 0 : (int)below(rank);
    for (int i = rank - 1; i >= 0; i--) {
        int axis = (i + turn) % rank;
        t->dims[axis] = dims[axis];
        if (broadcast >> axis & 1)
            continue;
        t->strides[axis] = t->count * (dense || below(4) ? 1 : 2);
        t->count = t->strides[axis] * TRP_MAX(dims[axis], 1);
        if (!dense && !below(4)) {
            t->origin += t->count - t->strides[axis];
            t->strides[axis] *= -1;
        }
    }
    t->memory = test_guarded_alloc(bytes_of(t));
}

static void fill(tensor *t, bool with_specials)
{
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-42};
    trp_dtype dtype = t->operand.dtype;
    int style = (int)below(3);
    for (int64_t i = 0; i < t->count; i++) {
        if (style == 0 || dtype == TRP_BOOL)
            trp_set_integer(dtype, t->memory, i, below(3) - 1);
        else if (!trp_dtype_is_float(dtype))
            trp_set_integer(dtype, t->memory, i, (int64_t)test_random(&seed) >> below(64));
        else if (with_specials && style == 1 && !below(9))
            trp_set_real(dtype, t->memory, i, specials[below(TRP_COUNTOF(specials))]);
        else
            trp_set_real(dtype, t->memory, i, test_uniform(&seed, -2, 2));
    }
}

/* The element at a row-major point of the first `rank` axes. */
static int64_t place_of(const tensor *t, int rank, int64_t point)
{
    int64_t place = t->origin;
    for (int axis = rank - 1; axis >= 0; point /= t->dims[axis--])
        place += point % t->dims[axis] * t->strides[axis];
    return place;
}

static char *snapshot(const tensor *t)
{
    return memcpy(malloc(bytes_of(t)), t->memory, bytes_of(t));
}

/* Compares the gaps between elements too. */
static void assert_memory(const tensor *t, const char *expected, int number)
{
    trp_dtype dtype = t->operand.dtype;
    for (int64_t i = 0; i < t->count; i++) {
        double want = trp_get_real(dtype, expected, i), got = trp_get_real(dtype, t->memory, i);
        bool same = trp_dtype_is_float(dtype) ? want == got || (isnan(want) && isnan(got))
                                              : trp_get_integer(dtype, expected, i) ==
                                                    trp_get_integer(dtype, t->memory, i);
        if (!same)
            cr_assert_fail("case %d, %s element %ld: %g, not %g", number, trp_dtype_name(dtype), i,
                           got, want);
    }
}

/* The plugin and the reference must both give `status`, and if it is TRP_OK, the same results. Bit
 * i of `written` says that tensor i is one. */
static void check(trp_primitive primitive, trp_scalar_op combine, tensor *tensors, int count,
                  uint32_t written, trp_status status, int number)
{
    trp_operand operands[MAX_AXES];
    void *data[MAX_AXES], *copied_data[MAX_AXES];
    char *copies[MAX_AXES];
    for (int i = 0; i < count; i++) {
        size_t origin = (size_t)tensors[i].origin * trp_dtype_size(tensors[i].operand.dtype);
        operands[i] = tensors[i].operand;
        copies[i] = written >> i & 1 ? snapshot(&tensors[i]) : NULL;
        data[i] = tensors[i].memory + origin;
        copied_data[i] = copies[i] ? copies[i] + origin : data[i];
    }
    const trp_launch launch = {primitive, "", operands, count, .combine = combine};
    cr_assert_eq(test_run_reference(&launch, copied_data), status, "case %d", number);
    cr_assert_eq(test_host_run(&host, &launch, data), status, "case %d", number);
    for (int i = 0; i < count; i++) {
        if (copies[i] && status == TRP_OK)
            assert_memory(&tensors[i], copies[i], number);
        free(copies[i]);
    }
}

static void release(tensor *tensors, int count)
{
    for (int i = 0; i < count; i++)
        test_guarded_free(tensors[i].memory, bytes_of(&tensors[i]));
}

static void for_each_case(void (*check_one)(int number, trp_dtype dtype))
{
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        test_host_open(&host, isa, 3);
        for (int number = isa * CASES; number < (isa + 1) * CASES; number++) {
            seed = (uint64_t)number;
            check_one(number, dtypes[below(TRP_COUNTOF(dtypes))]);
        }
        test_host_close(&host);
    }
}

/* Makes the table, the values and the indices, and returns their number. */
static int make_lookup(tensor *t, trp_dtype dtype)
{
    int rank = (int)below(4), extents = 1 + !below(3);
    int64_t dims[MAX_AXES];
    random_dims(rank, dims);
    uint32_t indexed = (uint32_t)below(1 << rank);
    for (int i = 0; i < extents; i++) {
        tensor *index = &t[2 + i];
        int64_t size = dims[rank + i] = 1 + below(points_of(rank, dims) > 5000 ? 2 : 9);
        make(index, below(2) ? TRP_I32 : TRP_I64, rank, dims, below(5) ? ~indexed : 0);
        for (int64_t j = 0; j < index->count; j++)
            trp_set_integer(index->operand.dtype, index->memory, j, below(2 * size) - size);
    }
    make(&t[0], dtype, rank + extents, dims, below(4) ? indexed : (uint32_t)below(1 << rank));
    make(&t[1], dtype, rank, dims, 0);
    fill(&t[0], true);
    fill(&t[1], true);
    return 2 + extents;
}

static void check_lookup(int number, trp_dtype dtype)
{
    static const trp_scalar_op ops[] = {TRP_OP_STORE, TRP_OP_STORE, TRP_OP_ADD, TRP_OP_ADD,
                                        TRP_OP_MUL,   TRP_OP_MAX,   TRP_OP_MIN};
    tensor t[MAX_AXES];
    int count = make_lookup(t, dtype), rank = t[1].operand.rank;
    bool gathers = below(2);
    trp_primitive primitive = gathers ? TRP_PRIM_GATHER : TRP_PRIM_SCATTER;
    trp_scalar_op op = ops[below(TRP_COUNTOF(ops))];
    int64_t points = points_of(rank, t[1].dims);
    check(primitive, op, t, count, 1u << gathers, TRP_OK, number);

    if (points) {
        const tensor *index = &t[count - 1];
        int64_t size = t[0].dims[t[0].operand.rank - 1];
        int64_t far = index->operand.dtype == TRP_I64 ? INT64_MAX : INT32_MAX;
        trp_set_integer(index->operand.dtype, index->memory, place_of(index, rank, below(points)),
                        (int64_t[]){size, -size - 1, far, -far - 1}[below(4)]);
        check(primitive, op, t, count, 1u << gathers, TRP_ERR_RANGE, number);
    }
    release(t, count);
}

Test(indexed, gather_and_scatter_match_plain_loops, .timeout = 120)
{
    for_each_case(check_lookup);
}

static void check_sort(int number, trp_dtype dtype)
{
    int last = (int)below(3);
    int64_t dims[MAX_AXES];
    random_dims(last + 1, dims);
    tensor t[3];
    make(&t[0], dtype, last + 1, dims, 0);
    fill(&t[0], true);
    int64_t n = dims[last], k = below(2) ? below(n + 1) : 1 + below(below(2) ? 2 : 120);
    dims[last] = k = TRP_MIN(k, n);
    make(&t[1], dtype, last + 1, dims, 0);
    make(&t[2], TRP_I64, last + 1, dims, 0);

    check(TRP_PRIM_SORT, below(2) ? TRP_OP_MIN : TRP_OP_MAX, t, 3, 6, TRP_OK, number);
    release(t, 3);
}

Test(indexed, sort_matches_a_stable_sort, .timeout = 120)
{
    for_each_case(check_sort);
}

static void check_scan(int number, trp_dtype dtype)
{
    int rank = 1 + (int)below(3);
    int64_t dims[MAX_AXES];
    random_dims(rank, dims);
    tensor t[2];
    uint64_t layout = seed;
    make(&t[0], dtype, rank, dims, 0);
    if (below(2))
        seed = layout;
    make(&t[1], dtype, rank, dims, 0);
    fill(&t[0], !below(4));

    check(TRP_PRIM_SCAN, below(3) ? TRP_OP_ADD : TRP_OP_MUL, t, 2, 2, TRP_OK, number);
    release(t, 2);
}

Test(indexed, scan_gives_the_bits_of_a_plain_loop, .timeout = 120)
{
    for_each_case(check_scan);
}
