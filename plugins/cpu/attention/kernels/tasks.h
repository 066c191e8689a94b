/* What attention's two inner loops share. */
#pragma once

#include "area/math.h"
#include "attention/attention.h"
#include "gemm/kernels/tile.h"

#include <float.h>
#include <math.h>

#define BLOCK_KEYS TRP_ATTENTION_BLOCK_KEYS

/* Some rows of one head, or all of several, and at most a span of its keys. */
typedef struct trp_attention_task {
    const trp_attention_kernel *kernel;
    const trp_attention_binding *binding;
    const trp_buffer *buffers;
    char *scratch;
    int64_t head;
    trp_range tiles, rows, keys;
    trp_matrix_view key, value; /* The head's first. */
    float *totals;              /* Of `rows`; NULL if this is all of their keys. */
} trp_attention_task;

/* Where a row's masks start. */
typedef struct trp_row_mask {
    const float *bias;
    const uint8_t *visible;
} trp_row_mask;

typedef enum trp_mask_effect {
    TRP_MASK_CLEAR,
    TRP_MASK_MIXED,
    TRP_MASK_LOW, /* No score is left, but some are finite. */
    TRP_MASK_SHUT
} trp_mask_effect;

/* Low masks weigh nothing in a row that has met a score above this. */
#define TRP_UNMASKED_SCORE (-0x1p100F)

void TRP_ISA(attend_few_rows)(const trp_attention_task *task);
void TRP_ISA(attend_many_rows)(const trp_attention_task *task);

/* Writes scaled rows, `depth_pitch` apart. Up to `count`, the last is repeated. */
void TRP_ISA(gather_queries)(const trp_attention_task *task, trp_range rows, int64_t count,
                             float *to);
trp_row_mask TRP_ISA(row_mask)(const trp_attention_task *task, int64_t row);
trp_mask_effect TRP_ISA(mask_effect)(const trp_score_form *form, const trp_row_mask *masks,
                                     int64_t rows, trp_range keys);
/* Runs the scores' epilogue on the area machine. Rows are BLOCK_KEYS apart. */
void TRP_ISA(finish_scores)(const trp_attention_task *task, trp_range rows, trp_range keys,
                            const float *from, float *to);
/* Of f32, or of whole vectors of f16. */
bool TRP_ISA(are_finite)(const trp_matrix_view *values);
/* One row's sums = sums * kept + weights * values, slowly, in f32. Keys of weight 0 are passed
 * over, so that a hidden value does no harm. The row's weights, and its sums, lie `stride` apart.
 */
void TRP_ISA(mix_seen_values)(const trp_matrix_view *values, const float *weights, float kept,
                              float *sums, int64_t stride);
/* Takes the sums of some of the task's rows, and may overwrite them. */
void TRP_ISA(deliver_sums)(const trp_attention_task *task, trp_range rows, float *sums);

TRP_INLINE void *room_at(const trp_attention_task *task, int64_t offset)
{
    return task->scratch + offset;
}

TRP_INLINE int64_t end_of(trp_range range)
{
    return range.first + range.count;
}

/* The count may be negative. */
TRP_INLINE trp_range overlap_of(trp_range a, trp_range b)
{
    const int64_t first = TRP_MAX(a.first, b.first);
    return (trp_range){first, TRP_MIN(end_of(a), end_of(b)) - first};
}

TRP_INLINE trp_range hull_of(trp_range a, trp_range b)
{
    if (a.count <= 0 || b.count <= 0)
        return a.count > 0 ? a : b;
    const int64_t first = TRP_MIN(a.first, b.first);
    return (trp_range){first, TRP_MAX(end_of(a), end_of(b)) - first};
}

/* The rows of a tile of many, within their head. Tiles differ by at most a vector. */
TRP_INLINE trp_range rows_of_tile(const trp_attention_binding *binding, int64_t tile)
{
    const trp_range vectors =
        trp_share_of(trp_cpu_ceil_div(binding->head_rows, TRP_LANES), binding->tiles, tile);
    return overlap_of((trp_range){vectors.first * TRP_LANES, vectors.count * TRP_LANES},
                      (trp_range){0, binding->head_rows});
}

/* Some keys or values, where they lie. */
TRP_INLINE trp_matrix_view block_of(trp_matrix_view all, trp_range keys)
{
    all.elements =
        trp_offset_by(all.elements, keys.first * all.row_stride * trp_cpu_dtype_size(all.dtype));
    all.rows = keys.count;
    return all;
}

TRP_INLINE trp_matrix_view copy_of(trp_matrix_view block, float *to, int64_t pitch)
{
    TRP_ISA(copy)(&block, to, pitch);
    return (trp_matrix_view){to, TRP_F32, block.rows, block.columns, pitch, 1};
}

/* e^x for x up to 0. Its error grows with -x, where the result no longer matters. */
TRP_INLINE vf weight_of(vf x)
{
    vf power = x * 1.44269504F;
#ifdef __AVX512F__
    const vf fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
    power = vf_above(vf_splat(-127), power);
    const vf shifted = power + ROUNDING_SHIFT, fraction = power - (shifted - ROUNDING_SHIFT);
#endif
    const vf curve = VF_POLYNOMIAL(fraction, 0.00132647271F, 0.00967151265F, 0.0555073374F,
                                   0.240222421F, 0.693146978F, 1);
#ifdef __AVX512F__
    return _mm512_scalef_ps(curve, power - fraction);
#else
    return curve * vf_power_of_two((vu)shifted);
#endif
}

/* What a row's masks add to `count` scores, up to a vector of them. */
TRP_INLINE vf mask_at(const trp_score_form *form, trp_row_mask row, int64_t key, int64_t count)
{
    typedef uint8_t bytes __attribute__((vector_size(TRP_LANES)));
    const int64_t lanes = TRP_MIN(count, TRP_LANES);
    const vf bias = row.bias ? load_lanes(row.bias + key, lanes) : (vf){0};
    if (!row.visible)
        return bias;
    bytes flags = {0};
    if (lanes == TRP_LANES)
        memcpy(&flags, row.visible + key, TRP_LANES);
    else
        memcpy(&flags, row.visible + key, (size_t)lanes);
#if defined TRP_X86 && TRP_LANES == 16
    const vi is_false = (vi)_mm512_cvtepu8_epi32((__m128i)flags) == 0;
#else
    const vi is_false = __builtin_convertvector(flags, vi) == 0;
#endif
    return vf_select(is_false ^ -(int32_t)form->hides_if_true, vf_splat(form->fill), bias);
}

/* What a mask hides is gone, even if it is NaN. */
TRP_INLINE vf masked(vf scores, vf mask)
{
    return vf_select(mask <= TRP_HIDING_MASK, mask, scores + mask);
}
