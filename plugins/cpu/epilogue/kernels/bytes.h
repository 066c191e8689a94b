/* Turns sums that are still in registers into bytes, as requantize.c would. Only x86 does so. */
#pragma once

#include "epilogue/requantize.h"
#include "gemm/kernels/tile.h"

/* A vector of bytes comes from this many of sums. */
#define SUMS_A_VECTOR 4

/* Of the columns of a few vectors of sums. */
typedef struct column_terms {
    vf offsets[SUMS_A_VECTOR], scales[SUMS_A_VECTOR], biases[SUMS_A_VECTOR];
} column_terms;

/* With no `finish`, the offsets are zero. */
TRP_INLINE void load_terms(const trp_byte_finish *finish, trp_range columns, column_terms *out)
{
    UNROLLED(v, SUMS_A_VECTOR) {
        const int64_t lanes = TRP_MIN(columns.count - v * TRP_LANES, TRP_LANES);
        const int64_t first = columns.first + v * TRP_LANES;
        out->offsets[v] = out->scales[v] = out->biases[v] = (vf){0};
        if (!finish || lanes <= 0)
            continue;
        out->scales[v] =
            finish->scales ? load_lanes(finish->scales + first, lanes) : vf_splat(finish->scale);
        if (finish->offsets)
            out->offsets[v] = load_lanes(finish->offsets + first, lanes);
        if (finish->biases)
            out->biases[v] = load_lanes(finish->biases + first, lanes);
    }
}

#ifdef TRP_X86
typedef __typeof__(TRP_X86(set1_epi8)(0)) native_bytes;

/* The bytes are clamped as unsigned ones, whose top bits `flip` then puts right. */
typedef struct byte_limits {
    vf high;
    native_bytes zero_point, low, flip;
    bool has_biases;
} byte_limits;

TRP_INLINE byte_limits limits_of(const trp_byte_finish *finish)
{
    const trp_rounding *how = finish->rounding;
    const int shift = how->low < 0 ? 128 : 0;
    return (byte_limits){vf_splat(how->high - how->zero_point),
                         TRP_X86(set1_epi16)((int16_t)((int)how->zero_point + shift)),
                         TRP_X86(set1_epi8)((char)((int)how->low + shift)),
                         TRP_X86(set1_epi8)((char)shift), finish->biases};
}

/* Each 16 bytes of the result have four from each vector in turn. The sums include the offsets. */
TRP_INLINE vi to_bytes(int vectors, const vu *sums, const column_terms *terms,
                       const byte_limits *limits)
{
    vf values[SUMS_A_VECTOR];
    native_bytes steps[SUMS_A_VECTOR], halves[2];
    UNROLLED(v, vectors)
        values[v] = __builtin_convertvector((vi)sums[v], vf) * terms->scales[v];
    if (limits->has_biases)
        UNROLLED(v, vectors)
            values[v] += terms->biases[v];
    /* NaN, and what is too far below zero, become the lowest integer. */
    UNROLLED(v, SUMS_A_VECTOR)
        steps[v] = v < vectors ? TRP_X86(cvtps_epi32)(vf_below(limits->high, values[v]))
                               : steps[v % 2 * (vectors > 1)];
    UNROLLED(i, 2)
        halves[i] = TRP_X86(adds_epi16)(TRP_X86(packs_epi32)(steps[2 * i], steps[2 * i + 1]),
                                        limits->zero_point);
    return (vi)(TRP_X86(max_epu8)(TRP_X86(packus_epi16)(halves[0], halves[1]), limits->low) ^
                limits->flip);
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
#endif
