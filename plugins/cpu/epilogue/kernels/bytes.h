/* Scales a few vectors of integer sums, and on x86 turns them into one vector of bytes. */
#pragma once

#include "epilogue/requantize.h"
#include "gemm/kernels/tile.h"

/* A vector of bytes comes from this many of sums. */
#define SUMS_A_VECTOR 4

#ifdef TRP_X86
typedef __typeof__(TRP_X86(set1_epi8)(0)) native_bytes;
#endif

/* A requantiser, ready for the columns of a few vectors. */
typedef struct column_finish {
    vf offsets[SUMS_A_VECTOR], scales[SUMS_A_VECTOR], biases[SUMS_A_VECTOR];
#ifdef TRP_X86
    vf first_low, first_high, first_factor; /* If it rounds twice. */
    vf residual_origin, residual_factor, divisor, high;
    vi residual_flip;
    native_bytes zero_point, low, flip; /* Bytes are clamped as unsigned, and then flipped back. */
    const uint8_t *residual;
    uint8_t *bytes;
    int64_t residual_stride, bytes_stride;
    /* Which steps it has. The packing instructions saturate, which mostly does for the clamp. */
    bool rounds_twice, divides, lowers, shifts;
#endif
    bool has_biases;
    int64_t columns;
} column_finish;

/* With no `finish`, the offsets are zero. */
void TRP_ISA(begin_columns)(const trp_byte_finish *finish, trp_range columns, column_finish *out);

/* Alternates the elements of a and b, of one or two bytes, from one half of each 16 bytes. */
TRP_INLINE vi interleave(vi a, vi b, int size, bool is_high)
{
#ifdef TRP_X86
    const native_bytes x = (native_bytes)a, y = (native_bytes)b;
    if (size == 1)
        return (vi)(is_high ? TRP_X86(unpackhi_epi8)(x, y) : TRP_X86(unpacklo_epi8)(x, y));
    return (vi)(is_high ? TRP_X86(unpackhi_epi16)(x, y) : TRP_X86(unpacklo_epi16)(x, y));
#elif defined __aarch64__ && TRP_LANES == 4
    if (size == 1)
        return (vi)(is_high ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b)
                            : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
    return (vi)(is_high ? vzip2q_u16((uint16x8_t)a, (uint16x8_t)b)
                        : vzip1q_u16((uint16x8_t)a, (uint16x8_t)b));
#else
    vi mixed;
    for (int i = 0; i < TRP_VECTOR_BYTES; i += size)
        memcpy((char *)&mixed + i,
               (char *)(i / size % 2 ? &b : &a) + i / 16 * 16 + is_high * 8 +
                   i % 16 / (2 * size) * size,
               (size_t)size);
    return mixed;
#endif
}

TRP_INLINE vi load_bytes(const uint8_t *from, int64_t count)
{
    if (__builtin_constant_p(count) && count == TRP_VECTOR_BYTES)
        return (vi)vf_load(from);
#ifdef __AVX512BW__
    return (vi)_mm512_maskz_loadu_epi8(UINT64_MAX >> (64 - count), from);
#else
    const vi quads = (vi)vf_load_part(from, (int)count / 4);
    if (count % 4 == 0)
        return quads;
    int32_t rest = 0;
    for (int64_t i = count; i > (count & ~3);)
        rest = rest << 8 | from[--i];
    return quads | ((vi_iota() == (int)count / 4) & rest);
#endif
}

#ifdef TRP_X86
/* Each step takes a whole tile of sums, `rows` by `vectors`, so that few branches are needed. The
 * sums include the offsets. */
TRP_INLINE void scale_sums(int rows, int vectors, const vu *sums, const column_finish *how,
                           vf *values)
{
    UNROLLED(i, rows * vectors)
        values[i] = __builtin_convertvector((vi)sums[i], vf) * how->scales[i % vectors];
    if (how->has_biases)
        UNROLLED(i, rows * vectors)
            values[i] += how->biases[i % vectors];
}

TRP_INLINE void pack_halves(int vectors, const vf *values, native_bytes halves[2])
{
    native_bytes steps[SUMS_A_VECTOR];
    UNROLLED(v, SUMS_A_VECTOR)
        steps[v] = v < vectors ? TRP_X86(cvtps_epi32)(values[v]) : steps[v % 2 * (vectors > 1)];
    UNROLLED(i, 2)
        halves[i] = TRP_X86(packs_epi32)(steps[2 * i], steps[2 * i + 1]);
}

/* Each 16 bytes of a row's result have four from each vector in turn. NaN, and what is too far
 * below zero, become the lowest integer. */
TRP_INLINE void to_bytes(int rows, int vectors, vf *values, const column_finish *how, vi *bytes)
{
    if (how->lowers)
        UNROLLED(i, rows * vectors)
            values[i] = vf_below(how->high, values[i]);
    native_bytes halves[2];
    if (!how->shifts) {
        UNROLLED(row, rows) {
            pack_halves(vectors, values + row * vectors, halves);
            bytes[row] = (vi)(TRP_X86(packus_epi16)(halves[0], halves[1]) ^ how->flip);
        }
        return;
    }
    UNROLLED(row, rows) {
        pack_halves(vectors, values + row * vectors, halves);
        UNROLLED(i, 2)
            halves[i] = TRP_X86(adds_epi16)(halves[i], how->zero_point);
        bytes[row] = (vi)(TRP_X86(max_epu8)(TRP_X86(packus_epi16)(halves[0], halves[1]), how->low) ^
                          how->flip);
    }
}

/* Puts the result of to_bytes in the order of the vectors. */
TRP_INLINE vi in_column_order(vi bytes)
{
    const int32_t blocks = TRP_LANES / 4;
    return blocks == 1 ? bytes
                       : (vi)vf_permute((vf)bytes, vi_iota() % blocks * 4 + vi_iota() / blocks);
}

/* `count` is mostly `usual`, which is a constant. */
TRP_INLINE void store_bytes(uint8_t *to, vi bytes, int64_t count, size_t usual)
{
#ifdef __AVX512BW__
    (void)usual;
    _mm512_mask_storeu_epi8(to, UINT64_MAX >> (64 - count), (__m512i)bytes);
#else
    const vi spilled = bytes;
    if (count == (int64_t)usual)
        memcpy(to, &bytes, usual);
    else
        memcpy(to, &spilled, (size_t)count);
#endif
}

TRP_INLINE vf round_whole(vf small)
{
#ifdef __AVX512F__
    return _mm512_roundscale_ps(small, _MM_FROUND_TO_NEAREST_INT);
#else
    return small + ROUNDING_SHIFT - ROUNDING_SHIFT;
#endif
}

/* Each byte becomes the low bits of 2^23, so that one subtraction converts and centres it. */
TRP_INLINE void add_residual(int vectors, vi bytes, const column_finish *how, vf *values)
{
    const int32_t blocks = TRP_LANES / 4;
    bytes ^= how->residual_flip;
    if (blocks > 1)
        bytes = (vi)vf_permute((vf)bytes, vi_iota() % 4 * blocks + vi_iota() / 4);
    UNROLLED(v, vectors) {
        const vi halves = interleave(bytes, (vi){0}, 1, v / 2);
        const vf reals = (vf)interleave(halves, (vi){0} + 0x4b004b00, 2, v % 2);
        values[v] += (reals - how->residual_origin) * how->residual_factor;
    }
}

TRP_INLINE void fetch_rows_of_bytes(int rows, const column_finish *how, int64_t first)
{
    UNROLLED(row, rows)
        __builtin_prefetch(trp_offset_by(how->bytes, (first + row) * how->bytes_stride));
    if (how->residual)
        UNROLLED(row, rows)
            __builtin_prefetch(trp_offset_by(how->residual, (first + row) * how->residual_stride));
}

/* Finishes a tile, for a requantiser that is all bytes. */
TRP_INLINE void store_tile_of_bytes(int rows, int vectors, const vu *sums, const column_finish *how,
                                    int64_t first_row)
{
    vf values[TRP_TILE_ROWS * SUMS_A_VECTOR];
    vi bytes[TRP_TILE_ROWS];
    const int64_t columns = how->columns;
    scale_sums(rows, vectors, sums, how, values);
    if (how->rounds_twice)
        UNROLLED(i, rows * vectors)
            values[i] =
                round_whole(vf_below(vf_above(values[i], how->first_low), how->first_high)) *
                how->first_factor;
    if (how->residual) {
        const uint8_t *from = how->residual + first_row * how->residual_stride;
        UNROLLED(row, rows) {
            add_residual(vectors, load_bytes(from + row * how->residual_stride, columns), how,
                         values + row * vectors);
            UNROLLED(v, vectors)
                values[row * vectors + v] /= how->divisor;
        }
    } else if (how->divides) {
        UNROLLED(i, rows * vectors)
            values[i] /= how->divisor;
    }
    to_bytes(rows, vectors, values, how, bytes);
    const int64_t stride = how->bytes_stride;
    uint8_t *to = how->bytes + first_row * stride;
    UNROLLED(row, rows)
        store_bytes(to + row * stride, in_column_order(bytes[row]), columns,
                    (size_t)vectors * TRP_LANES);
}

/* Likewise for any rows of sums. They are to have the offsets added. */
void TRP_ISA(store_rows_of_bytes)(const column_finish *how, const int32_t *sums, int64_t stride,
                                  trp_range rows);
#endif
