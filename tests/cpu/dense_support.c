#include "dense_support.h"

#include "tensor/dtype.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

static int64_t size_of(trp_dtype dtype)
{
    return (int64_t)trp_dtype_size(dtype);
}

static void put(trp_dtype dtype, void *to, double value)
{
    if (trp_dtype_is_float(dtype))
        trp_set_real(dtype, to, 0, value);
    else
        trp_set_integer(dtype, to, 0, lround(value));
}

static void *address_of(const dense_tensor *tensor, const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += index[axis] * tensor->strides[axis];
    return tensor->first + offset * size_of(tensor->dtype);
}

double dense_get(const dense_tensor *tensor, const int64_t *index)
{
    return trp_get_real(tensor->dtype, address_of(tensor, index), 0);
}

void dense_set(dense_tensor *tensor, const int64_t *index, double value)
{
    put(tensor->dtype, address_of(tensor, index), value);
}

int64_t dense_count(int rank, const int64_t *dims)
{
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= dims[axis];
    return count;
}

void dense_advance(int rank, const int64_t *dims, int64_t *index)
{
    for (int axis = rank - 1; axis >= 0 && ++index[axis] == dims[axis]; axis--)
        index[axis] = 0;
}

void dense_tensor_init(dense_tensor *tensor, uint64_t *seed, trp_dtype dtype, int rank,
                       const int64_t *dims, dense_layout layout)
{
    *tensor = (dense_tensor){.dtype = dtype, .rank = rank};
    int order[DENSE_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        int other = layout == SCATTERED ? (int)test_below(seed, i + 1) : i;
        order[i] = order[other];
        order[other] = layout != CHANNELS_LAST || i == 0 ? i : i % (rank - 1) + 1;
    }
    int64_t step = 1, first = 0, span = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int axis = order[i];
        step += layout == SCATTERED && test_below(seed, 4) == 0;
        bool reversed = layout == SCATTERED && test_below(seed, 5) == 0;
        int64_t reach = dims[axis] ? (dims[axis] - 1) * step : 0;
        tensor->dims[axis] = dims[axis];
        tensor->strides[axis] = reversed ? -step : step;
        first += reversed ? reach : 0;
        span += reach;
        step += reach;
    }
    if (dense_count(rank, dims) == 0)
        span = first = 0;
    tensor->size = (size_t)(span * size_of(dtype));
    tensor->memory = test_guarded_alloc(tensor->size);
    tensor->first = tensor->memory + first * size_of(dtype);
    for (int64_t i = 0; i < span; i++)
        put(dtype, tensor->memory + i * size_of(dtype), test_uniform(seed, -2, 2));
}

dense_tensor dense_like(const dense_tensor *tensor)
{
    dense_tensor made;
    trp_dtype dtype = trp_dtype_is_float(tensor->dtype) ? TRP_F64 : tensor->dtype;
    dense_tensor_init(&made, &(uint64_t){0}, dtype, tensor->rank, tensor->dims, ROW_MAJOR);
    return made;
}

void dense_tensor_free(dense_tensor *tensor)
{
    test_guarded_free(tensor->memory, tensor->size);
}

void dense_broadcast(dense_tensor *tensor, const int64_t *dims)
{
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->dims[axis] != dims[axis])
            tensor->strides[axis] = 0;
        tensor->dims[axis] = dims[axis];
    }
}

trp_operand dense_operand(const dense_tensor *tensor)
{
    return (trp_operand){tensor->dtype, tensor->rank, tensor->dims, tensor->strides};
}

enum {
    RESULT = 2,
    BIAS,
    RESIDUAL,
    CONSTANT,
    BIASED /* The running value after the first step. */
};

/* Each step combines the running value with an operand or a constant. */
static const struct step {
    trp_scalar_op op;
    int with;
    int constant;
} epilogues[EPILOGUE_COUNT][5] = {
    [BIAS_RELU] = {{TRP_OP_ADD, BIAS}, {TRP_OP_MAX, CONSTANT, 0}},
    [BIAS_RESIDUAL_CLAMP] = {{TRP_OP_ADD, BIAS},
                             {TRP_OP_ADD, RESIDUAL},
                             {TRP_OP_MAX, CONSTANT, -9},
                             {TRP_OP_MIN, CONSTANT, 12}},
    [HALVE_RESIDUAL] = {{TRP_OP_DIV, CONSTANT, 2}, {TRP_OP_ADD, RESIDUAL}},
    [TIMES_RESIDUAL] = {{TRP_OP_MUL, RESIDUAL}},
    [BIAS_GATE] = {{TRP_OP_ADD, BIAS},
                   {TRP_OP_MAX, CONSTANT, -1},
                   {TRP_OP_MIN, CONSTANT, 1},
                   {TRP_OP_MUL, BIASED}},
};

static bool is_integer(trp_dtype dtype)
{
    return dtype == TRP_I32 || dtype == TRP_I64;
}

static int write_epilogue(const dense_case *c, trp_instruction *code)
{
    const trp_dtype dtype = c->result.dtype;
    int length = 0;
    code[length++] = (trp_instruction){TRP_OP_RESULT, dtype};
    for (const struct step *step = epilogues[c->epilogue]; step->with; step++) {
        if (step->with == BIASED) {
            code[length] = (trp_instruction){step->op, dtype, {length - 1, 2}};
            length++;
            continue;
        }
        code[length] = (trp_instruction){TRP_OP_LOAD, dtype, .index = step->with};
        if (step->with == CONSTANT && is_integer(dtype))
            code[length] = (trp_instruction){TRP_OP_CONSTANT, dtype, .integer = step->constant};
        else if (step->with == CONSTANT)
            code[length] = (trp_instruction){TRP_OP_CONSTANT, dtype, .real = step->constant};
        code[length + 1] = (trp_instruction){step->op, dtype, {length - 1, length}};
        length += 2;
    }
    code[length] = (trp_instruction){TRP_OP_STORE, dtype, {length - 1}, RESULT};
    return length + 1;
}

/* Fills `expected`, and returns the largest finite sum before the epilogue, or at least 1. */
static double run_reference(const dense_case *c, const dense_tensor *expected)
{
    const dense_tensor *tensors[] = {&c->input, &c->weights, expected, &c->bias, &c->residual};
    trp_operand operands[5];
    void *data[5];
    for (int i = 0; i < 5; i++) {
        operands[i] = dense_operand(tensors[i]);
        data[i] = tensors[i]->first;
    }
    const trp_dtype dtype = c->result.dtype;
    trp_instruction code[16] = {{TRP_OP_RESULT, dtype}, {TRP_OP_STORE, dtype, {0}, RESULT}};
    const trp_area area = {code, 2, c->result.rank, 0, c->dims};
    trp_launch launch = {c->primitive, "reference", operands, 5, area, c->window};
    cr_assert_eq(test_run_reference(&launch, data), TRP_OK);
    double largest = 1;
    for (int64_t i = 0; i < dense_count(area.rank, c->dims); i++) {
        double sum = trp_get_real(expected->dtype, expected->first, i);
        largest = isfinite(sum) ? fmax(largest, fabs(sum)) : largest;
    }

    launch.primitive = TRP_PRIM_AREA;
    launch.area.length = write_epilogue(c, code);
    code[0] = (trp_instruction){TRP_OP_LOAD, dtype, .index = RESULT};
    cr_assert_eq(test_run_reference(&launch, data), TRP_OK);
    return largest;
}

static const char *run(dense_case *c, int isa, size_t workers)
{
    dense_tensor *tensors[] = {&c->input, &c->weights, &c->result, &c->bias, &c->residual};
    trp_operand operands[5];
    void *data[5];
    for (int i = 0; i < 5; i++) {
        operands[i] = dense_operand(tensors[i]);
        operands[i].tensor = (uint32_t)i;
        data[i] = tensors[i]->first;
    }
    operands[RESULT].flags = TRP_OPERAND_WRITTEN;
    /* In a file, a weight may lie at any address. */
    char *unaligned = malloc(c->weights.size + 1);
    memcpy(unaligned + 1, c->weights.memory, c->weights.size);
    struct trp_weight weight = {unaligned + 1 + (c->weights.first - c->weights.memory)};
    if (c->constant_weights) {
        operands[1].flags = TRP_OPERAND_CONSTANT;
        operands[1].weight = &weight;
    }
    trp_instruction code[16];
    const trp_area area = {code, write_epilogue(c, code), c->result.rank, 0, c->dims};
    const trp_launch launch = {c->primitive, "tested", operands, 5, area, c->window};
    const trp_launch *launches[] = {&launch};

    memset(c->result.memory, 0x55, c->result.size);
    test_host host;
    trp_prepared prepared;
    test_host_open(&host, isa, workers);
    cr_assert_eq(test_host_run_all(&host, NULL, launches, 1, data, &prepared), TRP_OK);
    test_host_close(&host);
    test_weight_free(&weight);
    free(unaligned);
    return prepared.method;
}

static void compare(const dense_case *c, const dense_tensor *wanted, double bound, int number,
                    int isa)
{
    int64_t index[DENSE_RANK] = {0};
    for (int64_t i = 0; i < dense_count(c->result.rank, c->dims); i++) {
        double got = dense_get(&c->result, index), expected = dense_get(wanted, index);
        bound = c->bound ? c->bound(index, expected) : bound;
        if (!(got == expected || fabs(got - expected) <= bound || (isnan(got) && isnan(expected))))
            cr_assert_fail("case %d, instruction set %d, element %ld: %g, expected %g", number, isa,
                           (long)i, got, expected);
        dense_advance(c->result.rank, c->dims, index);
    }
}

const char *dense_check(dense_case *c, uint64_t *seed, int number)
{
    const int rank = c->input.rank, column_axis = c->primitive == TRP_PRIM_CONV ? 1 : rank - 1;
    const trp_dtype dtype = size_of(c->input.dtype) == 2 ? TRP_F32 : c->input.dtype;
    int64_t bias_dims[DENSE_RANK] = {1, 1, 1, 1, 1};
    bias_dims[column_axis] = c->dims[column_axis];
    dense_tensor_init(&c->bias, seed, dtype, rank, bias_dims, ROW_MAJOR);
    dense_broadcast(&c->bias, c->dims);
    dense_tensor_init(&c->residual, seed, dtype, rank, c->dims, c->layout);
    dense_tensor_init(&c->result, seed, dtype, rank, c->dims, c->layout);

    dense_tensor expected = dense_like(&c->result);
    const double bound = run_reference(c, &expected) * (dtype == TRP_F32 ? 2e-5 : 1e-13);

    const char *method = NULL;
    char *alone = malloc(c->result.size + 1);
    for (int isa = 0; isa < TEST_ISA_COUNT; isa++) {
        run(c, isa, 1);
        compare(c, &expected, bound, number, isa);
        memcpy(alone, c->result.memory, c->result.size);
        method = run(c, isa, 2 + (size_t)test_below(seed, 4));
        cr_assert_eq(memcmp(alone, c->result.memory, c->result.size), 0,
                     "case %d, instruction set %d: workers changed the bits", number, isa);
    }
    free(alone);
    dense_tensor_free(&expected);
    dense_tensor *tensors[] = {&c->input, &c->weights, &c->result, &c->bias, &c->residual};
    for (int i = 0; i < 5; i++)
        dense_tensor_free(tensors[i]);
    return method;
}
