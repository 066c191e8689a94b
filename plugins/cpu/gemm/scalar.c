/* The inner loops for the types and layouts that have no vector form. */
#include "gemm/routines.h"
#include "half.h"

#include <string.h>

/* Integers are unsigned, so that they wrap. */
#define DEFINE_MULTIPLY(type)                                                                      \
    static void multiply_##type(const trp_strip *strip, const trp_segment *segment, int64_t row)   \
    {                                                                                              \
        typedef type element;                                                                      \
        element *restrict sums = (element *)strip->sums + row * strip->sums_stride;                \
        const element *a = (const element *)strip->a + strip->a_rows[row] + segment->a_offset;     \
        for (int64_t k = 0; k < segment->length; k++) {                                            \
            const element *b = (const element *)strip->b + (segment->b_row + k) * strip->b_stride; \
            const element factor = a[k];                                                           \
            for (int64_t column = 0, end = strip->columns; column < end; column++)                 \
                sums[column] += factor * b[column];                                                \
        }                                                                                          \
    }
DEFINE_MULTIPLY(double)
DEFINE_MULTIPLY(uint32_t)
DEFINE_MULTIPLY(uint64_t)

void trp_multiply_scalar(const trp_strip *strip)
{
    const trp_dtype dtype = strip->b_dtype;
    const int64_t size = trp_cpu_dtype_size(dtype);
    __typeof__(multiply_double) *multiply = dtype == TRP_F64   ? multiply_double
                                            : dtype == TRP_I32 ? multiply_uint32_t
                                                               : multiply_uint64_t;
    for (int64_t row = 0; row < strip->rows; row++) {
        if (!strip->resumes)
            memset((char *)strip->sums + row * strip->sums_stride * size, 0,
                   (size_t)(strip->columns * size));
        for (int64_t i = 0; i < strip->segment_count; i++)
            multiply(strip, &strip->segments[i], row);
    }
}

TRP_INLINE void copy_elements(trp_matrix_view block, trp_dtype dtype, char *target,
                              int64_t target_stride)
{
    const int64_t size = trp_cpu_dtype_size(dtype);
    const int64_t wide_size = trp_accumulator_size(dtype);
    for (int64_t row = 0; row < block.rows; row++) {
        for (int64_t column = 0; column < block.columns; column++) {
            const void *from = trp_offset_by(
                block.elements, (row * block.row_stride + column * block.column_stride) * size);
            char *to = target + (row * target_stride + column) * wide_size;
            if (size == wide_size) {
                memcpy(to, from, (size_t)size);
                continue;
            }
            uint16_t half;
            memcpy(&half, from, sizeof half);
            *(float *)to = dtype == TRP_F16 ? trp_f16_to_float(half) : trp_bf16_to_float(half);
        }
    }
}

void trp_copy_scalar(const trp_matrix_view *block, void *target, int64_t target_stride)
{
    if (block->dtype == TRP_F16)
        copy_elements(*block, TRP_F16, target, target_stride);
    else if (block->dtype == TRP_BF16)
        copy_elements(*block, TRP_BF16, target, target_stride);
    else if (block->dtype == TRP_U16)
        copy_elements(*block, TRP_U16, target, target_stride);
    else if (trp_cpu_dtype_size(block->dtype) == 1)
        copy_elements(*block, TRP_U8, target, target_stride);
    else if (trp_cpu_dtype_size(block->dtype) == 4)
        copy_elements(*block, TRP_I32, target, target_stride);
    else
        copy_elements(*block, TRP_I64, target, target_stride);
}
