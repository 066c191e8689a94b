#include "epilogue/requantize.h"

#include "vector.h"

/* Adding this rounds a small number to a whole one, which is then the sum's low bits. */
#define ROUNDER 0x1.8p23F

/* A rounding, ready for one tile. Clamping before the zero point is added gives the same bytes. */
typedef struct stage {
    vf floor, ceiling, divisor, low, high, origin, factor;
    vi zero_point;
    const float *residual;
    uint8_t *bytes;
    float *reals;
    int64_t residual_stride, bytes_stride, reals_stride;
    bool divides;
} stage;

static void *corner_of(trp_row_operand matrix, const trp_buffer *buffers, const trp_cpu_tile *tile,
                       int64_t size)
{
    if (!matrix.operand)
        return NULL;
    char *first = trp_cpu_address(buffers[matrix.operand]);
    return first + (tile->first_row * matrix.row_stride + tile->first_column) * size;
}

TRP_INLINE stage begin_stage(const trp_rounding *how, const trp_buffer *buffers,
                             const trp_cpu_tile *tile)
{
    return (stage){
        .floor = vf_splat(how->floor),
        .ceiling = vf_splat(how->ceiling),
        .divisor = vf_splat(how->divisor),
        .low = vf_splat(how->low - how->zero_point),
        .high = vf_splat(how->high - how->zero_point),
        .origin = vf_splat(ROUNDER - how->zero_point + how->next_zero_point),
        .factor = vf_splat(how->factor),
        .zero_point = (vi){0} + (int32_t)how->zero_point,
        .residual = corner_of(how->residual, buffers, tile, sizeof(float)),
        .bytes = corner_of(how->bytes, buffers, tile, 1),
        .reals = corner_of(how->reals, buffers, tile, sizeof(float)),
        .residual_stride = how->residual.row_stride,
        .bytes_stride = how->bytes.row_stride,
        .reals_stride = how->reals.row_stride,
        .divides = trp_rounding_divides(how),
    };
}

/* `is_bare`: it only rounds and stores bytes. */
TRP_INLINE vf round_off(const stage *at, vf value, int64_t row, int64_t column, bool is_bare)
{
    if (!is_bare && at->residual)
        value += vf_load(at->residual + row * at->residual_stride + column);
    if (!is_bare && at->divides)
        value = vf_below(at->ceiling, vf_above(at->floor, value)) / at->divisor;
    value = vf_below(vf_above(value, at->low), at->high) + ROUNDER;
    if (is_bare || at->bytes)
        vi_store_bytes(at->bytes + row * at->bytes_stride + column, (vi)value + at->zero_point);
    value = (value - at->origin) * at->factor;
    if (!is_bare && at->reals)
        vf_store(at->reals + row * at->reals_stride + column, value);
    return value;
}

/* A vector over the tile's columns; in `room` if it is only `filling`. */
static const float *vector_of(trp_row_operand matrix, const trp_buffer *buffers,
                              const trp_cpu_tile *tile, float filling, vf *room)
{
    for (int64_t i = 0; !matrix.operand && i * TRP_LANES < tile->columns; i++)
        room[i] = vf_splat(filling);
    return matrix.operand ? corner_of(matrix, buffers, tile, sizeof(float)) : (const float *)room;
}

TRP_INLINE void requantize(const trp_requantizer *how, const trp_buffer *buffers,
                           const trp_cpu_tile *given, int count, bool is_bare)
{
    const trp_cpu_tile tile = *given;
    vf room[3][TRP_WIDEST_REQUANTIZED / TRP_LANES];
    const float *offsets = vector_of(how->offsets, buffers, given, 0, room[0]);
    const float *scales = vector_of(how->scales, buffers, given, how->scale, room[1]);
    const float *biases = vector_of(how->biases, buffers, given, 0, room[2]);
    const stage first = begin_stage(&how->roundings[0], buffers, given);
    const stage last = begin_stage(&how->roundings[count - 1], buffers, given);
    for (int64_t row = 0; row < tile.rows; row++) {
        const int32_t *sums = (const int32_t *)tile.results + row * tile.row_stride;
        for (int64_t done = 0; done < tile.columns; done += TRP_LANES) {
            /* The last vector may overlap the one before. */
            const int64_t column = TRP_MIN(done, tile.columns - TRP_LANES);
            vi sum = (vi)((vu)vf_load(sums + column) + (vu)vf_load(offsets + column));
            vf value = __builtin_convertvector(sum, vf) * vf_load(scales + column) +
                       vf_load(biases + column);
            value = round_off(&first, value, row, column, is_bare);
            if (count > 1)
                round_off(&last, value, row, column, false);
        }
    }
}

void TRP_ISA(requantize)(const trp_requantizer *how, const trp_buffer *buffers,
                         const trp_cpu_tile *tile)
{
    if (how->count > 1)
        requantize(how, buffers, tile, 2, false);
    else if (!trp_requantizer_is_bare(how))
        requantize(how, buffers, tile, 1, false);
    else
        requantize(how, buffers, tile, 1, true);
}
