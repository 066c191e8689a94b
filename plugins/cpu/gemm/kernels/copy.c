/* Copies a matrix in any layout to dense rows, for packing and staging. */

#include "gemm/kernels/tile.h"

TRP_INLINE void widen_row(const char *from, trp_dtype dtype, float *to, int64_t count)
{
    int64_t i = 0;
    for (; i + TRP_LANES <= count; i += TRP_LANES)
        vf_store(to + i, load_widened(from + i * 2, dtype));
    if (i < count)
        trp_copy_scalar(&(trp_matrix_view){from + i * 2, dtype, 1, count - i, 0, 1}, to + i, 0);
}

static void copy_f32_row(const char *from, float *to, int64_t count)
{
    int64_t i = 0;
    for (; i + TRP_LANES <= count; i += TRP_LANES)
        vf_store(to + i, vf_load(from + i * 4));
    if (TRP_LANES < 16)
        memcpy(to + i, from + i * 4, (size_t)(count - i) * 4);
    else if (i < count)
        vf_store_part(to + i, vf_load_part(from + i * 4, (int)(count - i)), (int)(count - i));
}

/* Turns up to TRP_LANES columns, each of TRP_LANES adjacent elements, into rows. */
TRP_INLINE void transpose_square(const char *from, int64_t column_stride, int64_t columns,
                                 float *to, int64_t row_stride)
{
    vf square[TRP_LANES];
    UNROLLED(i, TRP_LANES)
        square[i] = i < columns ? vf_load(from + i * column_stride * 4) : (vf){0};
    vf_transpose(square);
    UNROLLED(i, TRP_LANES)
        store_lanes(to + i * row_stride, square[i], columns);
}

/* The last square of a column overlaps the one before it, so that every load is whole. */
static void transpose(const trp_matrix_view *block, float *target, int64_t target_stride)
{
    for (int64_t column = 0; column < block->columns; column += TRP_LANES) {
        const char *from = trp_offset_by(block->elements, column * block->column_stride * 4);
        for (int64_t next = 0; next < block->rows; next += TRP_LANES) {
            int64_t row = TRP_MIN(next, block->rows - TRP_LANES);
            transpose_square(from + row * 4, block->column_stride,
                             TRP_MIN(block->columns - column, TRP_LANES),
                             target + row * target_stride + column, target_stride);
        }
    }
}

/* Interleaves the planes of a picture, for which a whole square would be mostly waste. */
TRP_INLINE void interleave(const trp_matrix_view *block, int columns, float *target)
{
    vi rows[3], sources[3];
    UNROLLED(i, columns) {
        rows[i] = (vi_iota() + (int32_t)i * TRP_LANES) / columns;
        sources[i] = (vi_iota() + (int32_t)i * TRP_LANES) % columns;
    }
    for (int64_t next = 0; next < block->rows; next += TRP_LANES) {
        int64_t row = TRP_MIN(next, block->rows - TRP_LANES);
        vf mixed[3] = {0};
        UNROLLED(column, columns) {
            vf plane =
                vf_load(trp_offset_by(block->elements, (column * block->column_stride + row) * 4));
            UNROLLED(i, columns)
                mixed[i] =
                    vf_select(sources[i] == (int32_t)column, vf_permute(plane, rows[i]), mixed[i]);
        }
        tile_store(1, columns, mixed, target + row * columns, 0);
    }
}

static void copy_rows(trp_matrix_view block, char *target, int64_t target_stride)
{
    if (block.row_stride == block.columns && target_stride == block.columns) {
        block.columns *= block.rows;
        block.rows = 1;
    }
    const int64_t size = trp_cpu_dtype_size(block.dtype);
    const int64_t wide_size = trp_accumulator_size(block.dtype);
    for (int64_t row = 0; row < block.rows; row++) {
        const char *from = trp_offset_by(block.elements, row * block.row_stride * size);
        void *to = target + row * target_stride * wide_size;
        if (block.dtype == TRP_F32)
            copy_f32_row(from, to, block.columns);
        else if (block.dtype == TRP_F16)
            widen_row(from, TRP_F16, to, block.columns);
        else if (block.dtype == TRP_BF16)
            widen_row(from, TRP_BF16, to, block.columns);
        else
            memcpy(to, from, (size_t)(block.columns * size));
    }
}

void TRP_ISA(copy)(const trp_matrix_view *block, void *target, int64_t target_stride)
{
    const bool planar =
        block->dtype == TRP_F32 && block->row_stride == 1 && block->rows >= TRP_LANES;
    if (block->column_stride == 1)
        copy_rows(*block, target, target_stride);
    else if (planar && TRP_LANES > 4 && block->columns == 3 && target_stride == 3)
        interleave(block, 3, target);
    else if (planar)
        transpose(block, target, target_stride);
    else
        trp_copy_scalar(block, target, target_stride);
}
