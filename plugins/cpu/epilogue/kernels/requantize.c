#include "epilogue/kernels/bytes.h"

#ifdef TRP_X86
/* Whether a value could be too large to convert to an integer. */
static bool may_overflow(const trp_byte_finish *finish, const column_finish *terms)
{
    const trp_rounding *first = finish->how->roundings, *last = first + finish->how->count - 1;
    const float sum = (float)finish->depth * (UINT8_MAX * -INT8_MIN);
    vf most = vf_splat(UINT8_MAX * first->next.factor);
    for (int64_t v = 0; first == last && v * TRP_LANES < terms->columns; v++) {
        const vf offsets = vf_abs(__builtin_convertvector((vi)terms->offsets[v], vf));
        const vf largest = vf_below(vf_splat(0x1p31F), sum + offsets);
        most = vf_above(vf_abs(terms->scales[v]) * largest + vf_abs(terms->biases[v]), most);
    }
    const vf residual = vf_splat(2 * UINT8_MAX * last->of_residual.factor);
    return vi_any(vf_abs(most) + vf_abs(residual) > 0x1p30F * last->divisor);
}

static void begin_roundings(const trp_byte_finish *finish, int64_t column, column_finish *out)
{
    const trp_rounding *first = finish->how->roundings, *last = first + finish->how->count - 1;
    const int shift = last->low < 0 ? 128 : 0;
    const float least = (float)-shift;
    out->high = vf_splat(last->high - last->zero_point);
    out->zero_point = TRP_X86(set1_epi16)((int16_t)((int)last->zero_point + shift));
    out->low = TRP_X86(set1_epi8)((char)((int)last->low + shift));
    out->flip = TRP_X86(set1_epi8)((char)shift);
    out->bytes = trp_element_of(last->bytes, finish->buffers, finish->first_row, column, 1);
    out->bytes_stride = last->bytes.row_stride;
    out->residual = trp_element_of(last->residual, finish->buffers, finish->first_row, column, 1);
    out->residual_stride = last->residual.row_stride;
    out->rounds_twice = first != last;
    out->divides = last->divisor != 1;
    out->shifts = last->zero_point != least || last->low != least;
    out->lowers = last->high != least + UINT8_MAX || may_overflow(finish, out);
    if (!out->rounds_twice && !out->residual && !out->divides)
        return;
    out->first_low = vf_splat(first->low - first->zero_point);
    out->first_high = vf_splat(first->high - first->zero_point);
    out->first_factor = vf_splat(first->next.factor);
    const bool is_signed = last->residual_dtype == TRP_I8;
    out->residual_flip = (vi){0} + (is_signed ? (int32_t)0x80808080 : 0);
    out->residual_origin =
        vf_splat(0x1p23F + last->of_residual.zero_point + (is_signed ? 128.0F : 0));
    out->residual_factor = vf_splat(last->of_residual.factor);
    out->divisor = vf_splat(last->divisor);
}

void TRP_ISA(store_rows_of_bytes)(const column_finish *how, const int32_t *sums, int64_t stride,
                                  trp_range rows)
{
    UNROLLED(last, SUMS_A_VECTOR) {
        for (int64_t row = 0; last == (how->columns - 1) / TRP_LANES && row < rows.count; row++) {
            vu totals[SUMS_A_VECTOR];
            UNROLLED(v, last + 1)
                totals[v] = (vu)vf_load(sums + row * stride + v * TRP_LANES) + (vu)how->offsets[v];
            store_tile_of_bytes(1, (int)last + 1, totals, how, rows.first + row);
        }
    }
}
#endif

static void load_terms(trp_row_operand terms, const trp_buffer *buffers, trp_range columns,
                       float otherwise, vf out[SUMS_A_VECTOR])
{
    const float *first = trp_element_of(terms, buffers, 0, columns.first, sizeof(float));
    UNROLLED(v, SUMS_A_VECTOR) {
        const int64_t lanes = TRP_MIN(columns.count - v * TRP_LANES, TRP_LANES);
        out[v] =
            first && lanes > 0 ? load_lanes(first + v * TRP_LANES, lanes) : vf_splat(otherwise);
        if (first) /* For the next panel. */
            __builtin_prefetch(trp_offset_by(first, 4 * (columns.count + v * TRP_LANES)));
    }
}

void TRP_ISA(begin_columns)(const trp_byte_finish *finish, trp_range columns, column_finish *out)
{
    static const trp_requantizer none;
    const trp_requantizer *how = finish ? finish->how : &none;
    const trp_buffer *buffers = finish ? finish->buffers : NULL;
    load_terms(how->offsets, buffers, columns, 0, out->offsets);
    load_terms(how->scales, buffers, columns, how->scale, out->scales);
    load_terms(how->biases, buffers, columns, 0, out->biases);
    out->has_biases = how->biases.operand;
    out->columns = columns.count;
#ifdef TRP_X86
    if (finish && how->is_all_bytes)
        begin_roundings(finish, columns.first, out);
#endif
}

/* A rounding, ready for one tile. Clamping before the zero point is added gives the same bytes. */
typedef struct stage {
    vf divisor, low, high, for_nan, origin, factor, residual_zero_point, residual_factor;
    vi zero_point;
    const char *residual;
    uint8_t *bytes;
    float *reals;
    int64_t residual_stride, bytes_stride, reals_stride;
    trp_dtype residual_dtype;
    bool divides;
} stage;

static void *corner_of(trp_row_operand matrix, const trp_buffer *buffers, const trp_cpu_tile *tile,
                       int64_t size)
{
    return trp_element_of(matrix, buffers, tile->first_row, tile->first_column, size);
}

TRP_INLINE stage begin_stage(const trp_rounding *how, const trp_buffer *buffers,
                             const trp_cpu_tile *tile)
{
    return (stage){
        .divisor = vf_splat(how->divisor),
        .low = vf_splat(how->low - how->zero_point),
        .high = vf_splat(how->high - how->zero_point),
        .for_nan = vf_splat(how->for_nan - how->zero_point),
        .origin = vf_splat(ROUNDING_SHIFT - how->zero_point + how->next.zero_point),
        .factor = vf_splat(how->next.factor),
        .residual_zero_point = vf_splat(how->of_residual.zero_point),
        .residual_factor = vf_splat(how->of_residual.factor),
        .zero_point = (vi){0} + (int32_t)how->zero_point,
        .residual = corner_of(how->residual, buffers, tile, how->residual_dtype == TRP_F32 ? 4 : 1),
        .bytes = corner_of(how->bytes, buffers, tile, 1),
        .reals = corner_of(how->reals, buffers, tile, sizeof(float)),
        .residual_stride = how->residual.row_stride,
        .bytes_stride = how->bytes.row_stride,
        .reals_stride = how->reals.row_stride,
        .residual_dtype = how->residual_dtype,
        .divides = how->divisor != 1,
    };
}

TRP_INLINE vf load_residual(const stage *at, int64_t offset)
{
    if (at->residual_dtype == TRP_F32)
        return vf_load(at->residual + 4 * offset);
    typedef uint8_t bytes __attribute__((vector_size(TRP_LANES), aligned(1), may_alias));
    const int32_t sign = at->residual_dtype == TRP_I8 ? 128 : 0;
    const vi wide = __builtin_convertvector(*(const bytes *)(at->residual + offset), vi);
    const vf reals = __builtin_convertvector((wide ^ sign) - sign, vf);
    return (reals - at->residual_zero_point) * at->residual_factor;
}

TRP_INLINE vf round_off(const stage *at, vf value, int64_t row, int64_t column)
{
    if (at->residual)
        value += load_residual(at, row * at->residual_stride + column);
    if (at->divides)
        value /= at->divisor;
    const vf clamped = vf_below(vf_above(value, at->low), at->high);
    value = vf_select(vf_is_nan(value), at->for_nan, clamped) + ROUNDING_SHIFT;
    if (at->bytes)
        vi_store_bytes(at->bytes + row * at->bytes_stride + column, (vi)value + at->zero_point);
    value = (value - at->origin) * at->factor;
    if (at->reals)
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
                           const trp_cpu_tile *given, int count)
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
            value = round_off(&first, value, row, column);
            if (count > 1)
                round_off(&last, value, row, column);
        }
    }
}

void TRP_ISA(requantize)(const trp_requantizer *how, const trp_buffer *buffers,
                         const trp_cpu_tile *tile)
{
#ifdef TRP_X86
    if (how->is_all_bytes) {
        for (int64_t done = 0; done < tile->columns; done += TRP_VECTOR_BYTES) {
            column_finish finish;
            TRP_ISA(begin_columns)
            (&(trp_byte_finish){how, buffers, tile->first_row, INT32_MAX},
             (trp_range){tile->first_column + done,
                         TRP_MIN(tile->columns - done, TRP_VECTOR_BYTES)},
             &finish);
            TRP_ISA(store_rows_of_bytes)
            (&finish, (const int32_t *)tile->results + done, tile->row_stride,
             (trp_range){0, tile->rows});
        }
        return;
    }
#endif
    if (how->count > 1)
        requantize(how, buffers, tile, 2);
    else
        requantize(how, buffers, tile, 1);
}
