/* Random strided tensors and epilogues for the tests of matmul, conv and pool. */
#pragma once

#include "host.h"

#define DENSE_RANK 5

typedef enum dense_layout {
    ROW_MAJOR,
    CHANNELS_LAST,
    SCATTERED /* Axes in any order, with gaps, and some reversed. */
} dense_layout;

/* Ends at an inaccessible page, and holds random values from -2 to 2. */
typedef struct dense_tensor {
    trp_dtype dtype;
    int rank;
    int64_t dims[DENSE_RANK], strides[DENSE_RANK];
    char *memory, *first;
    size_t size;
} dense_tensor;

void dense_tensor_init(dense_tensor *tensor, uint64_t *seed, trp_dtype dtype, int rank,
                       const int64_t *dims, dense_layout layout);
/* For the reference's results: the same shape, with floats in f64. */
dense_tensor dense_like(const dense_tensor *tensor);
void dense_tensor_free(dense_tensor *tensor);
/* Stretches the axes of size 1. */
void dense_broadcast(dense_tensor *tensor, const int64_t *dims);
double dense_get(const dense_tensor *tensor, const int64_t *index);
void dense_set(dense_tensor *tensor, const int64_t *index, double value);
trp_operand dense_operand(const dense_tensor *tensor);
int64_t dense_count(int rank, const int64_t *dims);
/* Steps to the next index in row-major order. */
void dense_advance(int rank, const int64_t *dims, int64_t *index);

typedef enum dense_epilogue {
    JUST_STORE,
    BIAS_RELU,
    BIAS_RESIDUAL_CLAMP,
    HALVE_RESIDUAL,
    TIMES_RESIDUAL, /* Has no form in registers. */
    BIAS_GATE,
    EPILOGUE_COUNT
} dense_epilogue;

/* A matmul or a conv. The test fills in all but the last three tensors. */
typedef struct dense_case {
    trp_primitive primitive;
    trp_window window;
    int64_t dims[DENSE_RANK];
    dense_layout layout; /* Of the result. */
    dense_epilogue epilogue;
    bool constant_weights;
    /* Of one element's error. If NULL, it is a small part of the largest sum. */
    double (*bound)(const int64_t *index, double expected);
    dense_tensor input, weights, bias, residual, result;
} dense_case;

/* Runs it on each instruction set with one worker and with several, which must agree to the bit,
 * checks each element, and frees the tensors. Returns the method of the last run. */
const char *dense_check(dense_case *c, uint64_t *seed, int number);
