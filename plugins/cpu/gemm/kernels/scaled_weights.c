/* Packs the panels that scaled.h describes. */
#include "denormals.h"
#include "gemm/kernels/scaled.h"

#include <float.h>
#include <math.h>

#define WIDEST (PANEL_VECTORS * TRP_LANES)

/* Step k of each column, as f32. */
static void read_weights(const trp_packing *packing, const void *source, int64_t columns, int64_t k,
                         float *to)
{
    int64_t offset;
    trp_packing_offsets(packing, (trp_range){k, 1}, &offset);
    const trp_matrix_view row = {trp_offset_by(source, offset * trp_cpu_dtype_size(packing->dtype)),
                                 packing->dtype,
                                 1,
                                 columns,
                                 0,
                                 packing->column_stride};
    TRP_ISA(copy)(&row, to, 0);
}

static void round_panel(const trp_packing *packing, const void *source, int64_t columns,
                        int most_weight, void *panel)
{
    const int64_t width = trp_cpu_round_up(columns, TRP_LANES);
    const int64_t depth = packing->taps * packing->channels;
    float weights[WIDEST] = {0}, largest[WIDEST] = {0}, *scales = panel;
    double squares[WIDEST] = {0};
    for (int64_t k = 0; k < depth; k++) {
        read_weights(packing, source, columns, k, weights);
        for (int i = 0; i < WIDEST; i++) {
            squares[i] += (double)weights[i] * weights[i];
            largest[i] = TRP_MAX(largest[i], fabsf(weights[i]));
        }
    }
    /* A scale that is not finite makes all of its column's results so. */
    for (int64_t i = 0; i < width; i++) {
        const double scale =
            fmax(sqrt(squares[i]) / COLUMN_LENGTH, (double)largest[i] / most_weight);
        const bool is_tiny = largest[i] >= FLT_MIN && largest[i] < TINY_WEIGHT;
        scales[i] =
            isnan(squares[i]) ? NAN : (float)(is_tiny ? scale * LIFT : fmax(scale, FLT_MIN));
    }
    for (int64_t k = 0; k < depth; k++) {
        read_weights(packing, source, columns, k, weights);
        vu *pairs = (vu *)(scales + (1 + k / 2) * width);
        for (int64_t i = 0; i < width; i += TRP_LANES)
            put_weights(pairs++, k, vf_load(weights + i), vf_load(scales + i));
    }
}

void TRP_ISA(int16_pack_panel)(const trp_packing *packing, const void *source, int64_t columns,
                               void *panel)
{
    round_panel(packing, source, columns, INT16_MAX, panel);
}

#ifdef TRP_PAIRS
void TRP_ISA(paired_int16_pack_panel)(const trp_packing *packing, const void *source,
                                      int64_t columns, void *panel)
{
    round_panel(packing, source, columns, MOST_PAIRED_WEIGHT, panel);
    const int64_t vectors = trp_cpu_ceil_div(columns, TRP_LANES),
                  units = trp_packing_units(packing);
    vf *const first = (vf *)panel + vectors;
    for (vf *b = first; b < first + vectors; b++) {
        vu correction = {0};
        for (int64_t k = 0; k + STEP_UNITS <= units; k += STEP_UNITS)
            correction -= trp_multiply_halves((vi)b[k * vectors], (vi)b[(k + 1) * vectors]);
        b[units * vectors] = (vf)correction;
    }
}

typedef double vd __attribute__((vector_size(2 * TRP_VECTOR_BYTES)));
#define WIDEN(vector) __builtin_convertvector(vector, vd)

/* A pair's error goes with the lengths of the row and the column, and a plain product's only with
 * its terms. Those are far apart if large inputs meet small weights, as when features of very
 * different sizes have weights to match. So a panel is paired only if its weights are even: each
 * column's mean magnitude, and the largest at each step, must be these shares of a typical one. */
#define LEAST_COLUMN_MEAN (1.0 / 4)
#define LEAST_STEP_LARGEST (1.0F / 16)
/* Nor may a column have more than a few weights under this share. A paired row is spread over twice
 * as many elements, so it meets some others too. */
#define TINY_SHARE (1.0F / 4096)
#define MOST_TINY_WEIGHTS 8
/* Scaling could make a weight denormal that is under this share of its column's length. */
#define VANISHING_SHARE 0x1p-60F
/* One over it is far from denormal. A longer column is scaled just so that no sum overflows. */
#define LONGEST_COLUMN 0x1p100F
#define LONG_COLUMN_SCALE 0x1p8F

/* A panel of plain weights, which may be narrow. */
typedef struct plain_panel {
    const char *weights;
    trp_dtype dtype;
    int64_t depth, vectors;
} plain_panel;

TRP_INLINE vf weights_at(const plain_panel *panel, int64_t k, int64_t v)
{
    const int64_t bytes = panel->dtype == TRP_F32 ? TRP_VECTOR_BYTES : TRP_VECTOR_BYTES / 2;
    return load_widened(panel->weights + (k * panel->vectors + v) * bytes, panel->dtype);
}

/* Gives a vector of columns their lengths as scales. Returns false if they must go plainly. So must
 * those with a weight that is zero or whole, or with only halves, quarters and so on: the promise
 * asks more of those than a pair can give. */
static bool measure_columns(const plain_panel *panel, int64_t v, vf *scales, float *corrections)
{
    vd squares = {0}, products = {0}, before = {0};
    vf magnitudes = {0};
    vi has_whole = {0}, is_dyadic = ~(vi){0};
    for (int64_t k = 0, place = 0; k < panel->depth; k++, place = place == 2 ? 0 : place + 1) {
        const vf weights = weights_at(panel, k, v), sizes = vf_abs(weights);
        squares += WIDEN(weights) * WIDEN(weights);
        if (place == 1 && k + 1 < panel->depth)
            products += before * WIDEN(weights);
        before = WIDEN(weights);
        magnitudes += sizes;
        has_whole |= vf_is_whole(sizes) | (sizes >= 0x1p23F);
        is_dyadic &= vf_is_whole(sizes * 256);
    }
    bool may_pair = true;
    for (int i = 0; i < TRP_LANES; i++) {
        const bool is_in_range =
            squares[i] > 0 && squares[i] < (double)LONGEST_COLUMN * LONGEST_COLUMN;
        (*scales)[i] = is_in_range || squares[i] == 0 ? (float)sqrt(squares[i]) : LONGEST_COLUMN;
        corrections[i] = is_in_range ? (float)(-products[i] / squares[i]) : 0;
        may_pair &= squares[i] == 0 ||
                    (is_in_range && !has_whole[i] && !is_dyadic[i] &&
                     magnitudes[i] >= LEAST_COLUMN_MEAN * sqrt(squares[i] * (double)panel->depth));
    }
    return may_pair;
}

static bool is_even(const plain_panel *panel, const vf *lengths)
{
    const float to_typical = 1 / sqrtf((float)panel->depth);
    vi tiny_counts[TRP_PAIRED_VECTORS] = {0};
    for (int64_t k = 0; k < panel->depth; k++) {
        vi is_large = {0}, is_refused = {0};
        for (int64_t v = 0; v < panel->vectors; v++) {
            const vf sizes = vf_abs(weights_at(panel, k, v)), typical = lengths[v] * to_typical;
            is_large |= sizes > LEAST_STEP_LARGEST * typical;
            tiny_counts[v] -= sizes < TINY_SHARE * typical;
            is_refused |=
                (tiny_counts[v] > MOST_TINY_WEIGHTS) | (sizes < VANISHING_SHARE * lengths[v]);
        }
        if (vi_any(is_refused) || !vi_any(is_large))
            return false;
    }
    return true;
}

/* A panel that must go plainly is scaled exactly, and not down, so that it loses no weight. */
void TRP_ISA(paired_pack_panel)(const trp_packing *packing, const void *source, int64_t columns,
                                void *to)
{
    const int64_t vectors = trp_cpu_ceil_div(columns, TRP_LANES),
                  depth = trp_packing_units(packing);
    vf *scales = to, *weights = scales + vectors;
    float *corrections =
        trp_offset_by(weights, depth * vectors * TRP_LANES * trp_packing_unit_bytes(packing));
    trp_pack_panel(packing, source, columns, weights);
    const plain_panel panel = {(char *)weights, packing->stays_narrow ? packing->dtype : TRP_F32,
                               depth, vectors};
    const uint64_t flags = trp_denormals_flush();
    bool may_pair = true;
    for (int64_t v = 0; v < vectors; v++)
        may_pair &= measure_columns(&panel, v, scales + v, corrections + v * TRP_LANES);
    if (!may_pair || !is_even(&panel, scales)) {
        corrections[0] = NAN;
        for (int64_t v = 0; v < vectors; v++)
            scales[v] = vf_select(scales[v] < LONGEST_COLUMN,
                                  vf_below(nearest_power_of_two(scales[v]), vf_splat(1)),
                                  vf_splat(LONG_COLUMN_SCALE));
    }
    for (int64_t v = 0; v < vectors && !packing->stays_narrow; v++) {
        const vf factors = factors_of(scales[v]);
        for (int64_t k = 0; k < depth; k++)
            weights[k * vectors + v] *= factors;
    }
    trp_denormals_restore(flags);
}
#endif
