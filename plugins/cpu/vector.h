/* The widest vectors of the instruction set being compiled. C's operators work on them lane by
 * lane, and a comparison gives a vi of all ones or all zeros. No address need be aligned. */
#pragma once

#include "cpu.h"

#include <string.h>

#if defined TRP_PORTABLE_LANES /* For testing a width that the processor lacks. */
#define TRP_LANES TRP_PORTABLE_LANES
#define TRP_VECTOR_REGISTERS 32
#elif defined __AVX512F__
#include <immintrin.h>
#define TRP_LANES 16
#define TRP_VECTOR_REGISTERS 32
#define TRP_X86(name) _mm512_##name
#elif defined __AVX2__
#include <immintrin.h>
#define TRP_LANES 8
#define TRP_VECTOR_REGISTERS 16
#define TRP_X86(name) _mm256_##name
#elif defined __SSE2__
#include <emmintrin.h>
#define TRP_LANES 4
#define TRP_VECTOR_REGISTERS 16
#define TRP_X86(name) _mm_##name
#else
#ifdef __aarch64__
#include <arm_neon.h>
#endif
#define TRP_LANES 4
#define TRP_VECTOR_REGISTERS 32
#endif

#define TRP_VECTOR_BYTES (TRP_LANES * 4)

typedef float vf __attribute__((vector_size(TRP_VECTOR_BYTES)));
typedef int32_t vi __attribute__((vector_size(TRP_VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(TRP_VECTOR_BYTES)));
typedef float vf_unaligned __attribute__((vector_size(TRP_VECTOR_BYTES), aligned(1), may_alias));
typedef float float_unaligned __attribute__((aligned(1), may_alias));

/* Adding this rounds a small float to an integer, which is then in the sum's low bits. */
#define ROUNDING_SHIFT 0x1.8p23F

TRP_INLINE vf vf_load(const void *from)
{
    return *(const vf_unaligned *)from;
}

/* With vf_load, the compiler may load a vector again for each use. */
TRP_INLINE vf vf_load_once(const void *from)
{
    return *(const volatile vf_unaligned *)from;
}

TRP_INLINE void vf_store(void *to, vf value)
{
    *(vf_unaligned *)to = value;
}

/* Stores to an aligned address, past the caches. Other threads see it after vf_finish_streaming. */
TRP_INLINE void vf_stream(void *to, vf value)
{
#ifdef TRP_X86
    TRP_X86(stream_ps)(to, value);
#else
    vf_store(to, value);
#endif
}

TRP_INLINE void vf_finish_streaming(void)
{
#ifdef TRP_X86
    _mm_sfence();
#endif
}

TRP_INLINE vf vf_splat(float value)
{
#ifdef TRP_X86
    return TRP_X86(set1_ps)(value);
#else
    return value - (vf){0};
#endif
}

/* 0, 1, 2 and so on. */
TRP_INLINE vi vi_iota(void)
{
#if TRP_LANES == 16
    return (vi){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif TRP_LANES == 8
    return (vi){0, 1, 2, 3, 4, 5, 6, 7};
#else
    return (vi){0, 1, 2, 3};
#endif
}

/* Reads only the first `count` lanes, from 0 to TRP_LANES; the rest are zero. */
TRP_INLINE vf vf_load_part(const void *from, int count)
{
#if defined __AVX512F__
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined __AVX2__
    return _mm256_maskload_ps(from, (__m256i)(vi_iota() < count));
#else
    vf value = {0};
    TRP_UNROLL
    for (int lane = 0; lane < TRP_LANES; lane++)
        value[lane] = lane < count ? ((const float_unaligned *)from)[lane] : 0;
    return value;
#endif
}

TRP_INLINE void vf_store_part(void *to, vf value, int count)
{
#if defined __AVX512F__
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#elif defined __AVX2__
    _mm256_maskstore_ps(to, (__m256i)(vi_iota() < count), value);
#else
    TRP_UNROLL
    for (int lane = 0; lane < TRP_LANES; lane++)
        if (lane < count)
            ((float_unaligned *)to)[lane] = value[lane];
#endif
}

/* Stores the low byte of each lane. */
TRP_INLINE void vi_store_bytes(void *to, vi value)
{
#if defined TRP_X86 && TRP_LANES == 16
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)value));
#elif defined TRP_X86 && TRP_LANES == 8
    const __m256i bytes = _mm256_shuffle_epi8((__m256i)value, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64(
        to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
#elif defined TRP_X86
    const __m128i halves = _mm_packs_epi32((__m128i)(value & 0xff), (__m128i)(value & 0xff));
    const int32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(halves, halves));
    memcpy(to, &bytes, sizeof bytes);
#else
    typedef uint8_t bytes __attribute__((vector_size(TRP_LANES), aligned(1), may_alias));
    *(bytes *)to = __builtin_convertvector(value, bytes);
#endif
}

/* The operators, for where a function is wanted. */
TRP_INLINE vf vf_add(vf a, vf b)
{
    return a + b;
}

TRP_INLINE vf vf_mul(vf a, vf b)
{
    return a * b;
}

/* a * b + c, rounded once where the processor can. */
TRP_INLINE vf vf_fma(vf a, vf b, vf c)
{
#if defined __FMA__ && defined TRP_X86
    return TRP_X86(fmadd_ps)(a, b, c);
#elif defined __aarch64__
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* `mask` comes from a comparison. */
TRP_INLINE vf vf_select(vi mask, vf yes, vf no)
{
#if defined __AVX2__ && !defined __AVX512F__
    return _mm256_blendv_ps(no, yes, (vf)mask);
#elif defined __AVX512F__
    /* GCC sees a blend in the sum, but often not in the same with `|`. */
    return (vf)((mask & (vi)yes) + (~mask & (vi)no));
#else
    return (vf)((mask & (vi)yes) | (~mask & (vi)no));
#endif
}

TRP_INLINE vi vf_is_nan(vf value)
{
    return value != value; // NOLINT(misc-redundant-expression)
}

/* a > b ? a : b, so b if either is NaN: vf_above(limit, x) keeps a NaN in x. */
TRP_INLINE vf vf_above(vf a, vf b)
{
#ifdef TRP_X86
    return TRP_X86(max_ps)(a, b);
#else
    return vf_select(a > b, a, b);
#endif
}

/* a < b ? a : b. */
TRP_INLINE vf vf_below(vf a, vf b)
{
#ifdef TRP_X86
    return TRP_X86(min_ps)(a, b);
#else
    return vf_select(a < b, a, b);
#endif
}

/* NaN if either is; likewise vf_min. */
TRP_INLINE vf vf_max(vf a, vf b)
{
#if defined __AVX512F__
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#elif defined __aarch64__
    return vmaxq_f32(a, b);
#else
    return (vf)((vi)vf_above(a, b) | vf_is_nan(a));
#endif
}

TRP_INLINE vf vf_min(vf a, vf b)
{
#if defined __AVX512F__
    return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#elif defined __aarch64__
    return vminq_f32(a, b);
#else
    return (vf)((vi)vf_below(a, b) | vf_is_nan(a));
#endif
}

TRP_INLINE vf vf_abs(vf value)
{
    return (vf)((vi)value & INT32_MAX);
}

TRP_INLINE vf vf_sqrt(vf value)
{
#ifdef TRP_X86
    return TRP_X86(sqrt_ps)(value);
#elif defined __aarch64__
    return vsqrtq_f32(value);
#else
    for (int lane = 0; lane < TRP_LANES; lane++)
        value[lane] = __builtin_sqrtf(value[lane]);
    return value;
#endif
}

/* Whether any lane of a comparison holds. */
TRP_INLINE bool vi_any(vi mask)
{
#if defined __AVX512F__
    return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined TRP_X86
    return TRP_X86(movemask_ps)((vf)mask) != 0;
#else
    int32_t any = 0;
    TRP_UNROLL
    for (int lane = 0; lane < TRP_LANES; lane++)
        any |= mask[lane];
    return any != 0;
#endif
}

/* Lane i of the result is lane from[i] % TRP_LANES of `value`. */
TRP_INLINE vf vf_permute(vf value, vi from)
{
#if defined __AVX512F__
    return _mm512_permutexvar_ps((__m512i)from, value);
#elif defined __AVX2__
    return _mm256_permutevar8x32_ps(value, (__m256i)from);
#else
    vf result = {0};
    TRP_UNROLL
    for (int lane = 0; lane < TRP_LANES; lane++)
        result[lane] = value[from[lane] & (TRP_LANES - 1)];
    return result;
#endif
}

/* The even lanes of a, then those of b; likewise vf_odds. */
TRP_INLINE vf vf_evens(vf a, vf b)
{
#if defined __AVX512F__
    return _mm512_permutex2var_ps(a, (__m512i)(vi_iota() * 2), b);
#elif defined __AVX2__
    return (vf)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
#elif TRP_LANES == 16
    return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
#else
    return (vf){a[0], a[2], b[0], b[2]};
#endif
}

TRP_INLINE vf vf_odds(vf a, vf b)
{
#if defined __AVX512F__
    return _mm512_permutex2var_ps(a, (__m512i)(vi_iota() * 2 + 1), b);
#elif defined __AVX2__
    return (vf)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0xdd), 0xd8);
#elif TRP_LANES == 16
    return __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
#else
    return (vf){a[1], a[3], b[1], b[3]};
#endif
}

TRP_INLINE float vf_sum(vf value)
{
    TRP_UNROLL
    for (int width = TRP_LANES; width > 1; width /= 2)
        value = vf_evens(value, value) + vf_odds(value, value);
    return value[0];
}

/* Lane j of rows[i] becomes lane i of rows[j]. */
TRP_INLINE void vf_transpose(vf rows[TRP_LANES])
{
#ifdef __AVX2__
    /* Shuffles within 128 bits are the cheap ones: first squares of four, then those squares. */
    TRP_UNROLL
    for (vf *r = rows; r < rows + TRP_LANES; r += 4) {
        vf a = TRP_X86(unpacklo_ps)(r[0], r[1]), b = TRP_X86(unpackhi_ps)(r[0], r[1]);
        vf c = TRP_X86(unpacklo_ps)(r[2], r[3]), d = TRP_X86(unpackhi_ps)(r[2], r[3]);
        r[0] = TRP_X86(shuffle_ps)(a, c, 0x44);
        r[1] = TRP_X86(shuffle_ps)(a, c, 0xee);
        r[2] = TRP_X86(shuffle_ps)(b, d, 0x44);
        r[3] = TRP_X86(shuffle_ps)(b, d, 0xee);
    }
    TRP_UNROLL
    for (vf *r = rows; r < rows + 4; r++) {
#ifdef __AVX512F__
        vf a = _mm512_shuffle_f32x4(r[0], r[4], 0x88), b = _mm512_shuffle_f32x4(r[0], r[4], 0xdd);
        vf c = _mm512_shuffle_f32x4(r[8], r[12], 0x88), d = _mm512_shuffle_f32x4(r[8], r[12], 0xdd);
        r[0] = _mm512_shuffle_f32x4(a, c, 0x88);
        r[4] = _mm512_shuffle_f32x4(b, d, 0x88);
        r[8] = _mm512_shuffle_f32x4(a, c, 0xdd);
        r[12] = _mm512_shuffle_f32x4(b, d, 0xdd);
#else
        vf low = _mm256_permute2f128_ps(r[0], r[4], 0x20);
        r[4] = _mm256_permute2f128_ps(r[0], r[4], 0x31);
        r[0] = low;
#endif
    }
#else
    TRP_UNROLL
    for (int width = TRP_LANES; width > 1; width /= 2) {
        vf dealt[TRP_LANES];
        TRP_UNROLL
        for (int i = 0; i < TRP_LANES / 2; i++) {
            dealt[i] = vf_evens(rows[2 * i], rows[2 * i + 1]);
            dealt[i + TRP_LANES / 2] = vf_odds(rows[2 * i], rows[2 * i + 1]);
        }
        TRP_UNROLL
        for (int i = 0; i < TRP_LANES; i++)
            rows[i] = dealt[i];
    }
#endif
}

#if defined __F16C__ && defined __AVX2__
#define TRP_F16_VECTORS
typedef long long vh __attribute__((vector_size(TRP_VECTOR_BYTES / 2)));

TRP_INLINE vf vf_from_f16(vh halves)
{
    return TRP_X86(cvtph_ps)(halves);
}

TRP_INLINE vh vf_to_f16(vf value)
{
#ifdef __AVX512F__
    return _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#else
    return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#endif
}
#endif
