/* What the integer microkernels share. Those of 8 bits multiply u8 or i8 by i8, exactly, in i32.
 * Sums start from minus the zero point times their column's weights, and padding reads as the zero
 * point, so the inner loops see only bytes. */
#pragma once

#include "gemm/dense.h"
#include "gemm/kernels/tile.h"

#define TRP_QUAD 4 /* Steps of k that one lane of an 8-bit product takes at once. */

void TRP_ISA(int8_pack_panel)(const trp_packing *packing, const void *source, int64_t columns,
                              void *panel);
void TRP_ISA(int8_depthwise_pack_panel)(const trp_packing *packing, const void *source,
                                        int64_t columns, void *panel);
/* These copy the rows end to end, as u8 in whole quads; the second, unless they stay in place. */
void TRP_ISA(int8_copy_rows)(const trp_row_block *block);
void TRP_ISA(int8_pack_rows)(const trp_row_block *block);
void TRP_ISA(int8_widen_rows)(const trp_row_block *block);
void TRP_ISA(int8_list_taps)(const trp_row_block *block);
void TRP_ISA(pool_int8_line)(const trp_dense_run *run, int64_t line);
trp_multiply_fn TRP_ISA(int8_multiply), TRP_ISA(int8_multiply_vnni);
trp_multiply_fn TRP_ISA(int8_depthwise), TRP_ISA(int8_depthwise_vnni);

/* After a scaled row: room for a vector to spill into, whose end is then the row's tail. */
#define TRP_SCALED_ROW_TAIL 64
#define TRP_INT16_MOST_DEPTH (1 << 16)
#define TRP_PAIRED_MOST_DEPTH 6144
#define TRP_PAIRED_VECTORS 2

/* Pairing needs 32 registers. */
#ifdef __AVX512F__
#define TRP_PAIRS TRP_CPU_SPARE_ADDERS
#endif

trp_pack_panel_fn TRP_ISA(int16_pack_panel), TRP_ISA(paired_int16_pack_panel),
    TRP_ISA(paired_pack_panel);
trp_pack_rows_fn TRP_ISA(int16_pack_rows), TRP_ISA(paired_int16_pack_rows),
    TRP_ISA(paired_pack_rows);
trp_multiply_fn TRP_ISA(int16_multiply), TRP_ISA(int16_multiply_vnni);
trp_multiply_fn TRP_ISA(paired_int16_multiply), TRP_ISA(paired_multiply);

/* In assembly, because no file is compiled for an extension that only some processors have. */
#if defined __AVX512F__
#define TRP_VNNI TRP_CPU_AVX512_VNNI
#define TRP_DOT_PRODUCT(name, sums, a, b) __asm__(name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#elif defined __AVX2__
#define TRP_VNNI TRP_CPU_AVX_VNNI
#define TRP_DOT_PRODUCT(name, sums, a, b) \
    __asm__("%{vex%} " name " %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b))
#else
#define TRP_DOT_PRODUCT(name, sums, a, b) ((void)(a), (void)(b))
#endif

/* Adds the four products of a lane's bytes. Those of b are signed; those of a are not, and must be
 * below 128 unless there is VNNI. */
#ifdef TRP_VNNI
#define TRP_BYTE_DOTS TRP_VNNI
#define TRP_DOT_BYTES(sums, a, b) TRP_DOT_PRODUCT("vpdpbusd", sums, a, b)
#elif defined __aarch64__ && !defined TRP_PORTABLE_LANES
#define TRP_BYTE_DOTS TRP_CPU_NEON_DOT
/* This is sdot. Clang 14 has no directive that allows it by name, so it is encoded here, with a
 * symbol for each register's number. */
__asm__(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"
        "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Lv\\n, \\n\n"
        ".endr");
#define TRP_DOT_BYTES(sums, a, b) \
    __asm__(".inst 0x4e809400 | .L%0 | (.L%1 << 5) | (.L%2 << 16)" : "+w"(sums) : "w"(a), "w"(b))
#else
#define TRP_DOT_BYTES(sums, a, b) ((void)(a), (void)(b))
#endif

/* pmaddubsw adds two products of bytes in 16 bits, which can saturate if the two weights add up to
 * more than 128. Quads that have no such pair use it. A wider panel would have few of them. */
#if defined __AVX2__ && !defined __AVX512F__
#define TRP_MARKS_QUADS true
#else
#define TRP_MARKS_QUADS false
#endif

/* NEON has no faster multiply for 16 bits than for floats. */
#if defined TRP_X86 || defined TRP_PORTABLE_LANES
#define TRP_HAS_FAST_HALVES
#endif

/* In each lane, the sum of the two products of a's and b's signed halves. */
TRP_INLINE vu trp_multiply_halves(vi a, vi b)
{
#ifdef TRP_X86
    typedef __typeof__(TRP_X86(set1_epi16)(0)) native;
    return (vu)TRP_X86(madd_epi16)((native)a, (native)b);
#else
    return (vu)(((vi)((vu)a << 16) >> 16) * ((vi)((vu)b << 16) >> 16)) +
           (vu)((a >> 16) * (b >> 16));
#endif
}

TRP_INLINE vu trp_add_products_of_halves(vu sums, vi a, vi b, bool has_vnni)
{
    if (has_vnni) {
        TRP_DOT_PRODUCT("vpdpwssd", sums, a, b);
        return sums;
    }
#ifdef __AVX2__
    /* In assembly, for the reason that vf_accumulate is. */
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(trp_multiply_halves(a, b)));
    return sums;
#else
    return sums + trp_multiply_halves(a, b);
#endif
}

/* Adds to each lane the products of its four unsigned bytes in a and signed bytes in b, by VNNI. */
TRP_INLINE vu trp_add_dot_product(vu sums, vi a, vi b)
{
    TRP_DOT_PRODUCT("vpdpbusd", sums, a, b);
    return sums;
}

/* The even or the odd bytes, as 16-bit numbers. */
TRP_INLINE vi trp_widen_signed(vi bytes, bool takes_odds)
{
    typedef int16_t halves __attribute__((vector_size(TRP_VECTOR_BYTES)));
    typedef uint16_t unsigned_halves __attribute__((vector_size(TRP_VECTOR_BYTES)));
    return (vi)((halves)((unsigned_halves)bytes << (takes_odds ? 0 : 8)) >> 8);
}

/* Those of a block's rows, from `row` on, that are output positions on one line of an image. */
typedef struct trp_output_line {
    const uint8_t *image;
    int64_t at[TRP_MAX_WINDOW_RANK], count;
} trp_output_line;

static inline trp_output_line trp_output_line_at(const trp_row_block *block, int64_t row)
{
    const trp_cpu_geometry *geometry = &block->binding->geometry;
    trp_output_line line;
    int64_t rest = block->range.first + row;
    for (int axis = TRP_MAX_WINDOW_RANK; axis-- > 0; rest /= geometry->axes[axis].outputs)
        line.at[axis] = rest % geometry->axes[axis].outputs;
    line.image = trp_offset_by(block->input, trp_axes_offset(&geometry->images, rest));
    line.count =
        TRP_MIN(block->range.count - row, geometry->axes[TRP_WIDTH].outputs - line.at[TRP_WIDTH]);
    return line;
}

static inline int64_t trp_input_position(const trp_window_axis *axis, int64_t output, int64_t tap)
{
    return output * axis->stride + tap * axis->dilation - axis->pad;
}

static inline bool trp_is_input(const trp_window_axis *axis, int64_t position)
{
    return (uint64_t)position < (uint64_t)axis->inputs;
}

/* The line of the input that these taps read; NULL if it is padding. */
static inline const uint8_t *trp_output_line_source(const trp_cpu_geometry *geometry,
                                                    const trp_output_line *line, int64_t depth_tap,
                                                    int64_t height_tap)
{
    const trp_window_axis *depth = &geometry->axes[TRP_DEPTH],
                          *height = &geometry->axes[TRP_HEIGHT];
    int64_t d = trp_input_position(depth, line->at[TRP_DEPTH], depth_tap);
    int64_t h = trp_input_position(height, line->at[TRP_HEIGHT], height_tap);
    if (!trp_is_input(depth, d) || !trp_is_input(height, h))
        return NULL;
    return trp_offset_by(line->image, d * depth->step + h * height->step);
}

static inline bool trp_has_signed_inputs(const trp_row_block *block)
{
    return block->binding->product.a_dtype == TRP_I8;
}

/* Whether VNNI can take the input's rows as they are. */
static inline bool trp_rows_stay_in_place(const trp_row_block *block)
{
    const trp_gemm *product = &block->binding->product;
    return !product->gathers_windows && product->a_rows.rank == 1 && product->a_dtype == TRP_U8 &&
           product->segment_length % TRP_QUAD == 0 && block->range.count >= TRP_TILE_ROWS;
}

/* Signed inputs are multiplied with 128 added. */
static inline uint32_t trp_minus_zero_point(const trp_row_block *block)
{
    return 0U - (uint32_t)(block->zero_point + (trp_has_signed_inputs(block) ? 128 : 0));
}
