/* A tile of sums that lives in registers. Once inlined, `rows` and `vectors` are constants. */
#pragma once

#include "gemm/routines.h"
#include "vector.h"

#if TRP_VECTOR_REGISTERS == 32
#define PANEL_VECTORS 4
#define EACH_TILE_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#else
#define PANEL_VECTORS 2
#define EACH_TILE_WIDTH(X, rows) X(rows, 1) X(rows, 2)
#endif

/* Calls X(rows, vectors) for every shape of tile. */
#define EACH_TILE_SHAPE(X) \
    EACH_TILE_WIDTH(X, 1)  \
    EACH_TILE_WIDTH(X, 2)  \
    EACH_TILE_WIDTH(X, 3) EACH_TILE_WIDTH(X, 4) EACH_TILE_WIDTH(X, 5) EACH_TILE_WIDTH(X, 6)

#define UNROLLED(index, count) TRP_UNROLL for (int64_t index = 0; index < (count); index++)
#define EACH_SUM(row, rows, vector, vectors) \
    UNROLLED(row, rows)                      \
        UNROLLED(vector, vectors)
/* Stops the compiler from deriving many more values from this one, which would then spill. */
#define KEEP_IN_REGISTER(value) __asm__("" : "+r"(value))
/* Likewise, where it would move that out of a loop together with all of those values. */
#define HOLD_IN_PLACE(value) __asm__ volatile("" : "+r"(value))

/* LOAD_ONCE stops it from loading a vector again at each use. SETTLE keeps the order of the work.
 */
#ifdef TRP_X86
#define LOAD_ONCE(vector) __asm__("" : "+v"(vector))
#define SETTLE(vector) __asm__ volatile("" : "+v"(vector))
#else
#define LOAD_ONCE(vector) (void)0
#define SETTLE(vector) (void)0
#endif

void TRP_ISA(multiply)(const trp_strip *strip);
void TRP_ISA(copy)(const trp_matrix_view *block, void *target, int64_t target_stride);
extern const trp_line_routines TRP_ISA(line_routines);
void TRP_ISA(multiply_dots)(const trp_strip *strip);
void TRP_ISA(multiply_sweeping)(const trp_strip *strip);
void TRP_ISA(activate)(const trp_activation *gate, float *results, const int64_t *rows,
                       int64_t count, int64_t columns);
void TRP_ISA(slide)(const trp_slide *slide);
void TRP_ISA(pool_planar)(const trp_slide *slide, const trp_planar *planar);
void TRP_ISA(pool_separably)(const trp_slide *slide, float *line, int64_t most_outputs);
void TRP_ISA(mark_channels)(const trp_filters *filters, uint32_t *marks);
void TRP_ISA(winograd_input)(const trp_winograd_block *block, const trp_winograd_tile *tile);
void TRP_ISA(winograd_multiply)(const trp_winograd_block *block);
void TRP_ISA(winograd_round_filters)(const float *filters, int64_t channels, int64_t vectors,
                                     void *to);
void TRP_ISA(winograd_widen_filters)(const struct trp_packing *packing, const int8_t *filters,
                                     int64_t columns, int64_t vectors, void *to);
void TRP_ISA(winograd_input_bytes)(const trp_winograd_block *block, const trp_winograd_tile *tile);
void TRP_ISA(winograd_output_sums)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                                   const trp_finish *finish);
void TRP_ISA(winograd_multiply_rounded)(const trp_winograd_block *block);
void TRP_ISA(winograd_output)(const trp_winograd_block *block, const trp_winograd_tile *tile,
                              const trp_finish *finish);

/* sum + a * b, in the sum's register. The compiler would overwrite a factor instead, and then copy
 * or spill the sum. */
TRP_INLINE vf vf_accumulate(vf sum, vf a, vf b)
{
#if defined TRP_X86 && defined __FMA__
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vf_fma(a, b, sum);
#endif
}

/* With AVX-512 a masked access costs no more than a whole one, and less than a branch. */
TRP_INLINE bool takes_whole_vector(int64_t lanes)
{
    return (TRP_LANES < 16 || __builtin_constant_p(lanes)) && lanes == TRP_LANES;
}

TRP_INLINE vf load_lanes(const void *from, int64_t lanes)
{
    return takes_whole_vector(lanes) ? vf_load(from) : vf_load_part(from, (int)lanes);
}

TRP_INLINE void store_lanes(void *to, vf value, int64_t lanes)
{
    if (takes_whole_vector(lanes))
        vf_store(to, value);
    else
        vf_store_part(to, value, (int)lanes);
}

typedef uint16_t halves_unaligned
    __attribute__((vector_size(TRP_VECTOR_BYTES / 2), aligned(1), may_alias));

/* Loads f32, f16 or bf16. */
TRP_INLINE vf load_widened(const void *from, trp_dtype dtype)
{
    if (dtype == TRP_F32)
        return vf_load(from);
#ifdef TRP_F16_VECTORS
    const vh halves = (vh) * (const halves_unaligned *)from;
    return dtype == TRP_F16 ? vf_from_f16(halves) : (vf)((vu)TRP_X86(cvtepu16_epi32)(halves) << 16);
#else
    const vu bits = __builtin_convertvector(*(const halves_unaligned *)from, vu);
    if (dtype == TRP_BF16)
        return (vf)(bits << 16);
    /* As trp_f16_to_float. */
    const vi magnitude = (vi)bits & 0x7fff, rebias = (127 - 15 + ((magnitude >= 0x7c00) & 112))
                                                     << 23;
    const vf small = __builtin_convertvector(magnitude, vf) * 0x1p-24F;
    return (vf)((vu)vf_select(magnitude < 0x400, small, (vf)((magnitude << 13) + rebias)) |
                (bits & 0x8000) << 16);
#endif
}

/* Lane i of the result combines the lanes of vectors[i]. */
TRP_INLINE vf fold_lanes(vf vectors[TRP_LANES], vf (*combine)(vf, vf))
{
    TRP_UNROLL
    for (int count = TRP_LANES / 2; count > 0; count /= 2)
        UNROLLED(i, count)
            vectors[i] = combine(vf_evens(vectors[2 * i], vectors[2 * i + 1]),
                                 vf_odds(vectors[2 * i], vectors[2 * i + 1]));
    return vectors[0];
}

/* For a magnitude. From 2^23 on, where all are whole, the answer may be wrong. */
TRP_INLINE vi vf_is_whole(vf magnitude)
{
    return magnitude + 0x1p23F - 0x1p23F == magnitude;
}

TRP_INLINE void prefetch(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

/* Adds the outer product of a[row][k] and one row of B. */
TRP_INLINE void tile_step(int rows, int vectors, vf *sums, const float *const *a, int64_t k,
                          const void *b, trp_dtype b_dtype, int64_t vector_stride)
{
    vf weights[PANEL_VECTORS];
    UNROLLED(v, vectors) {
        weights[v] = load_widened(trp_offset_by(b, v * vector_stride * trp_cpu_dtype_size(b_dtype)),
                                  b_dtype);
        if (rows > 1)
            LOAD_ONCE(weights[v]);
    }
    EACH_SUM(r, rows, v, vectors)
        sums[r * vectors + v] = vf_fma(vf_splat(a[r][k]), weights[v], sums[r * vectors + v]);
}

TRP_INLINE void tile_clear(int rows, int vectors, vf *sums)
{
    UNROLLED(i, rows * vectors)
        sums[i] = (vf){0};
}

/* Earlier sums are added last, so that rounding errors grow with a block and not with the whole. */
TRP_INLINE void tile_add(int rows, int vectors, vf *sums, const float *from, int64_t stride)
{
    EACH_SUM(r, rows, v, vectors)
        sums[r * vectors + v] += vf_load(from + r * stride + v * TRP_LANES);
}

TRP_INLINE void tile_store(int rows, int vectors, const vf *sums, float *to, int64_t stride)
{
    EACH_SUM(r, rows, v, vectors)
        vf_store(to + r * stride + v * TRP_LANES, sums[r * vectors + v]);
}

/* The part of a finish's operands that a tile covers. */
typedef struct tile_place {
    int64_t first_row, rows;
    int64_t first_column, last_lanes;
} tile_place;

TRP_INLINE void tile_finish(int rows, int vectors, vf *sums, const trp_finish *finish,
                            tile_place place)
{
    int64_t lanes[PANEL_VECTORS];
    UNROLLED(v, vectors)
        lanes[v] = v == vectors - 1 ? place.last_lanes : TRP_LANES;
    if (finish->bias) {
        UNROLLED(v, vectors) {
            vf bias = load_lanes(finish->bias + place.first_column + v * TRP_LANES, lanes[v]);
            UNROLLED(r, rows)
                sums[r * vectors + v] += bias;
        }
    }
    if (finish->scales)
        UNROLLED(i, rows * vectors)
            sums[i] *= finish->scale;
    if (finish->residual) {
        const float *residual = finish->residual + place.first_column;
        const int64_t *offsets = finish->residual_rows + place.first_row;
        EACH_SUM(r, rows, v, vectors)
            if (r < place.rows)
                sums[r * vectors + v] +=
                    load_lanes(residual + offsets[r] + v * TRP_LANES, lanes[v]);
    }
    if (finish->raises)
        UNROLLED(i, rows * vectors)
            sums[i] = vf_above(vf_splat(finish->low), sums[i]);
    if (finish->lowers)
        UNROLLED(i, rows * vectors)
            sums[i] = vf_below(vf_splat(finish->high), sums[i]);
    float *target = finish->target + place.first_column;
    const int64_t *offsets = finish->target_rows + place.first_row;
    UNROLLED(r, rows) {
        if (r < place.rows) {
            float *row = target + offsets[r];
            KEEP_IN_REGISTER(row);
            UNROLLED(v, vectors)
                store_lanes(row + v * TRP_LANES, sums[r * vectors + v], lanes[v]);
        }
    }
}

/* The next tile's share of `left` rows. The last two tiles share evenly, as low ones are slow. */
TRP_INLINE int64_t next_tile_rows(int64_t left)
{
    if (left <= TRP_TILE_ROWS)
        return left;
    return left < 2 * TRP_TILE_ROWS ? (left + 1) / 2 : TRP_TILE_ROWS;
}
