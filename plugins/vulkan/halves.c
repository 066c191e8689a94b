#include "halves.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Rounding may cost 2^-11 of the two lengths multiplied, and `fast` promises 5e-5 * sqrt(depth). */
#define LEAST_DEPTH 128
/* A column's largest weight is scaled to just under 2^TOP_EXPONENT. */
#define TOP_EXPONENT 15
#define LEAST_NORMAL_HALF 0x0400
#define LARGEST_SCALED_HALF 0x77ff
/* Columns are taken a few at a time, so that reads use whole cache lines in either layout. */
#define TILE_COLUMNS 16

bool trp_vk_plan_halves(const trp_launch *launch, trp_encoding *out)
{
    const trp_operand *weights = &launch->operands[1];
    if (launch->primitive != TRP_PRIM_MATMUL || launch->precision == TRP_PRECISION_FULL ||
        weights->dtype != TRP_F32 || !(weights->flags & TRP_OPERAND_CONSTANT))
        return false;
    for (int axis = 0; axis < weights->rank - 2; axis++)
        if (weights->strides[axis] != 0 && weights->dims[axis] != 1)
            return false;
    int64_t depth = weights->dims[weights->rank - 2], columns = weights->dims[weights->rank - 1];
    if (depth < LEAST_DEPTH || columns < 1)
        return false;
    int64_t padded = ceil_div(depth, 8) * 8, scales = ceil_div(columns * padded * 2, 64) * 64;
    *out = (trp_encoding){columns,    depth,
                          padded,     1,
                          scales,     .size = scales + columns * 4,
                          .bits = 16, .parameters = TRP_F32};
    return true;
}

/* Rounds to nearest. Nothing becomes zero, which an infinite input would turn to NaN; nor denormal,
 * which a card may flush; nor 2^TOP_EXPONENT, which the largest scale would make infinite. */
static uint16_t to_half(float weight, float inverse_scale)
{
    uint32_t sign = signbit(weight) ? 0x8000 : 0, bits;
    if (weight == 0 || !isfinite(weight))
        return (uint16_t)(sign | (weight == 0 ? 0 : isinf(weight) ? 0x7c00 : 0x7e00));
    memcpy(&bits, &(float){fabsf(weight) * inverse_scale}, sizeof bits);
    int32_t half = (int32_t)((bits + 0xfff + (bits >> 13 & 1)) >> 13) - ((127 - 15) << 10);
    return (uint16_t)(sign | (uint32_t)MIN(MAX(half, LEAST_NORMAL_HALF), LARGEST_SCALED_HALF));
}

static float weight_at(const trp_vk_halving *job, int64_t k, int64_t column)
{
    const int64_t *strides = job->weights->strides + job->weights->rank - 2;
    float weight;
    memcpy(&weight, job->elements + (k * strides[0] + column * strides[1]) * 4, sizeof weight);
    return weight;
}

static void fill_tile(void *context, size_t tile, size_t worker)
{
    (void)worker;
    const trp_vk_halving *job = context;
    const trp_encoding *encoding = job->encoding;
    int64_t first = (int64_t)tile * TILE_COLUMNS;
    int64_t count = MIN(TILE_COLUMNS, encoding->lines - first);
    float largest[TILE_COLUMNS] = {0}, inverses[TILE_COLUMNS];
    for (int64_t k = 0; k < encoding->length; k++) {
        for (int64_t i = 0; i < count; i++) {
            float size = fabsf(weight_at(job, k, first + i));
            largest[i] = size > largest[i] && size <= FLT_MAX ? size : largest[i];
        }
    }
    float *scales = (float *)(job->packed + encoding->scales_offset) + first;
    for (int64_t i = 0; i < count; i++) {
        int exponent;
        (void)frexpf(largest[i], &exponent);
        scales[i] = MAX(ldexpf(1, exponent - TOP_EXPONENT), FLT_MIN);
        inverses[i] = 1 / scales[i];
    }
    uint16_t *halves = (uint16_t *)job->packed + first * encoding->block_size;
    for (int64_t k = 0; k < encoding->block_size; k++)
        for (int64_t i = 0; i < count; i++)
            halves[i * encoding->block_size + k] =
                k < encoding->length ? to_half(weight_at(job, k, first + i), inverses[i]) : 0;
}

void trp_vk_fill_halves(void *context, const void *elements, void *packed)
{
    trp_vk_halving *job = context;
    job->elements = elements;
    job->packed = packed;
    size_t tiles = (size_t)ceil_div(job->encoding->lines, TILE_COLUMNS);
    job->pool->parallel_for(job->pool->runtime, tiles, fill_tile, job);
}
