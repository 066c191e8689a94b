#include "sample.h"

#include "base/map.h"
#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

guarded new_guarded(trp_region *region, size_t size)
{
    size += GUARD_SIZE + GUARD_SIZE;
    return (guarded){memset(trp_region_alloc_bulk(region, size), GUARD_BYTE, size), size,
                     GUARD_SIZE};
}

static uint64_t draw_bits(sample *made)
{
    made->seed++;
    return trp_hash(0, &made->seed, sizeof made->seed);
}

int64_t draw(sample *made, int64_t bound)
{
    return (int64_t)(draw_bits(made) % (uint64_t)bound);
}

bool is_empty(int rank, const int64_t *dims)
{
    for (int axis = 0; axis < rank; axis++)
        if (dims[axis] == 0)
            return true;
    return false;
}

bool next_point(int rank, const int64_t *dims, int64_t *at)
{
    for (int axis = rank; axis-- > 0; at[axis] = 0)
        if (++at[axis] < dims[axis])
            return true;
    return false;
}

int64_t offset_at(const sample *made, int operand, const int64_t *at)
{
    const trp_operand *view = &made->operands[operand];
    int64_t position = 0;
    for (int axis = 0; axis < view->rank; axis++)
        position += at[axis] * view->strides[axis];
    return made->memory[view->tensor].first + position * (int64_t)trp_dtype_size(view->dtype);
}

scalar read_scalar(trp_dtype dtype, const char *element)
{
    return trp_dtype_is_float(dtype) ? (scalar){trp_get_real(dtype, element, 0)}
                                     : (scalar){.integer = trp_get_integer(dtype, element, 0)};
}

void write_scalar(trp_dtype dtype, char *element, scalar value)
{
    if (trp_dtype_is_float(dtype))
        trp_set_real(dtype, element, 0, value.real);
    else
        trp_set_integer(dtype, element, 0, value.integer);
}

scalar load(const sample *made, int operand, const int64_t *at)
{
    const trp_operand *view = &made->operands[operand];
    return read_scalar(view->dtype,
                       made->memory[view->tensor].bytes + offset_at(made, operand, at));
}

void store(const sample *made, int operand, const int64_t *at, scalar value)
{
    const trp_operand *view = &made->operands[operand];
    write_scalar(view->dtype, made->memory[view->tensor].bytes + offset_at(made, operand, at),
                 value);
}

static scalar draw_awkward(sample *made, trp_dtype dtype)
{
    static const double reals[] = {0, -0.0, 1, -1, 2, -3, 0.5, 2.5, INFINITY, -INFINITY, NAN};
    int bits = 8 * (int)trp_dtype_size(dtype);
    uint64_t top = (uint64_t)1 << (bits - 1);
    const uint64_t integers[] = {
        0, 1, UINT64_MAX, top, top - 1, (uint64_t)bits, (uint64_t)bits - 1};
    if (draw(made, 4) == 0)
        return (scalar){reals[draw(made, TRP_COUNTOF(reals))],
                        (int64_t)integers[draw(made, TRP_COUNTOF(integers))]};
    double fraction = (double)(draw(made, 1 << 25) - (1 << 24)) / (1 << 24);
    double real = ldexp(fraction, (int)draw(made, 12) - 5);
    int64_t integer = (int64_t)draw_bits(made);
    return (scalar){real, draw(made, 2) ? integer : integer % 40};
}

static scalar draw_scalar(sample *made, trp_dtype dtype, contents filling)
{
    if (dtype == TRP_BOOL)
        return (scalar){.integer = draw(made, 2)};
    if (filling == AWKWARD)
        return draw_awkward(made, dtype);
    int64_t number = draw(made, 17) - 8;
    if (filling == SIGNS)
        number = draw(made, 64) == 0 ? 8 : number < 0 ? -4 : 4;
    if (filling == POSITIVE)
        number = draw(made, 500);
    if (filling == PRECISE)
        number = 4 * (draw(made, 1 << 16) - (1 << 15));
    return (scalar){(double)number / 4, filling == SMALL ? number : number / 4};
}

/* Returns how many elements it spans, and the position of the first among them. */
static int64_t lay_out(sample *made, dim_list shape, uint32_t repeated, int64_t *strides,
                       int64_t *out_first)
{
    int order[TRP_MAX_RANK];
    bool is_dense = made->is_dense || made->layout != TRP_ANY_LAYOUT;
    bool shuffles = !is_dense && draw(made, 2), has_gaps = !is_dense && draw(made, 2);
    for (int i = 0; i < shape.rank; i++) {
        int other = shuffles ? (int)draw(made, i + 1) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    bool is_pinned = made->layout == TRP_CHANNELS_LAST ||
                     (made->needs_adjacent_channels && made->launch.operand_count == 1);
    for (int i = 0; is_pinned && i + 1 < shape.rank; i++) {
        if (order[i] == 1) {
            order[i] = order[i + 1];
            order[i + 1] = 1;
        }
    }
    int64_t span = has_gaps && !is_pinned ? 1 + draw(made, 2) : 1;
    *out_first = 0;
    for (int i = shape.rank; i-- > 0;) {
        int axis = order[i];
        int64_t size = TRP_MAX(shape.dims[axis], 1);
        if (repeated >> axis & 1)
            continue;
        bool runs_back = has_gaps && draw(made, 4) == 0 && !(is_pinned && axis == 1);
        strides[axis] = runs_back ? -span : span;
        *out_first += runs_back ? (size - 1) * span : 0;
        span = span * size + (has_gaps ? draw(made, 3) : 0);
    }
    return span;
}

int add_operand(sample *made, trp_dtype dtype, dim_list shape, uint32_t repeated, contents filling)
{
    int index = made->launch.operand_count++;
    int64_t *strides = TRP_NEW_ARRAY(made->region, int64_t, TRP_MAX_RANK), first;
    int64_t span = lay_out(made, shape, repeated, strides, &first);
    /* An element need be aligned only to its own size. */
    int64_t size = (int64_t)trp_dtype_size(dtype), lead = made->is_dense ? 0 : draw(made, 4);
    made->operands[index] = (trp_operand){dtype,
                                          shape.rank,
                                          TRP_COPY(made->region, shape.dims, TRP_MAX_RANK),
                                          strides,
                                          filling == UNWRITTEN ? TRP_OPERAND_WRITTEN : 0,
                                          (uint32_t)index,
                                          lead + first};
    made->memory[index] = new_guarded(made->region, (size_t)((lead + span) * size));
    made->memory[index].first += (lead + first) * size;

    for (int axis = 0; axis < shape.rank; axis++)
        if (repeated >> axis & 1)
            shape.dims[axis] = 1;
    if (filling != UNWRITTEN)
        EACH_POINT (at, shape.rank, shape.dims)
            store(made, index, at, draw_scalar(made, dtype, filling));
    return index;
}

static void lay_out_encoding(sample *made, trp_encoding *form)
{
    form->blocks = (form->length + form->block_size - 1) / form->block_size;
    const size_t count = (size_t)(form->lines * form->blocks);
    const int64_t each = (int64_t)trp_align_up(count * trp_dtype_size(form->parameters), 64);
    form->scales_offset =
        (int64_t)trp_align_up(count * (size_t)(form->block_size * form->bits / 8), 64);
    form->zero_points_offset = form->scales_offset + each;
    form->size = form->zero_points_offset + (form->has_zero_points ? each : 0);
    if (!form->has_zero_points && !form->has_levels)
        form->zero_point = (int32_t)draw(made, 1 << form->bits);
    for (size_t i = 0; form->has_levels && i < TRP_COUNTOF(form->levels); i++)
        form->levels[i] = (float)(draw(made, 65) - 32) / 4;
}

/* Scales are powers of two, so that every element is exact in any type of float. */
static void draw_block(sample *made, int index, int64_t line, int64_t block)
{
    const trp_operand *view = &made->operands[index];
    const trp_encoding *form = view->encoding;
    uint8_t *bytes = (uint8_t *)made->encoded.bytes + made->encoded.first;
    const int64_t number = line * form->blocks + block;
    const double scale = ldexp(draw(made, 2) ? 1 : -1, -(int)draw(made, 4));
    const int64_t zero_point =
        form->has_zero_points ? draw(made, 1 << form->bits) : form->zero_point;
    trp_set_real(form->parameters, bytes + form->scales_offset, number, scale);
    if (form->has_zero_points)
        trp_set_real(form->parameters, bytes + form->zero_points_offset, number,
                     (double)zero_point);
    int64_t at[TRP_MAX_RANK] = {0};
    at[view->rank - 1] = line;
    for (int64_t i = 0; i < TRP_MIN(form->block_size, form->length - block * form->block_size);
         i++) {
        const int64_t code = draw(made, 1 << form->bits);
        const int64_t bit = (number * form->block_size + i) * form->bits;
        bytes[bit / 8] |= (uint8_t)(code << bit % 8);
        at[view->rank - 2] = block * form->block_size + i;
        store(made, index, at,
              (scalar){scale *
                       (form->has_levels ? form->levels[code] : (double)(code - zero_point))});
    }
}

void add_encoded_operand(sample *made, dim_list batch, trp_encoding form)
{
    lay_out_encoding(made, &form);
    const bool was_dense = made->is_dense;
    made->is_dense = true;
    const int index = add_operand(made, TRP_F32, DIMS(form.lines, form.length), 0, UNWRITTEN);
    made->is_dense = was_dense;
    int64_t strides[TRP_MAX_RANK] = {0};
    strides[batch.rank] = 1;
    strides[batch.rank + 1] = form.length;
    batch.dims[batch.rank++] = form.length;
    batch.dims[batch.rank++] = form.lines;
    made->operands[index] = (trp_operand){TRP_F32,
                                          batch.rank,
                                          TRP_COPY(made->region, batch.dims, TRP_MAX_RANK),
                                          TRP_COPY(made->region, strides, TRP_MAX_RANK),
                                          TRP_OPERAND_CONSTANT,
                                          (uint32_t)index,
                                          .encoding = TRP_COPY(made->region, &form, 1)};
    made->encoded = new_guarded(made->region, (size_t)form.size);
    memset(made->encoded.bytes + made->encoded.first, 0, (size_t)form.size);
    for (int64_t line = 0; line < form.lines; line++)
        for (int64_t block = 0; block < form.blocks; block++)
            draw_block(made, index, line, block);
}

void add_input_for_codes(sample *made, int64_t rows, const trp_encoding *form)
{
    const dim_list shape = DIMS(rows, form->length);
    const int index = add_operand(made, TRP_F32, shape, 0, SMALL);
    if (made->launch.precision == TRP_PRECISION_FULL)
        return;
    /* Whole numbers that reach 127 in each block lose nothing in 8 bits, and little in 16. */
    EACH_POINT (at, shape.rank, shape.dims)
        store(made, index, at,
              (scalar){at[1] % TRP_MIN_ENCODED_BLOCK ? (double)(draw(made, 255) - 127) : 127});
    made->absolute_tolerance = 127.0 / INT16_MAX * (double)(form->length << form->bits);
}

void make_encoded_lookup(sample *made, int64_t count, trp_encoding form)
{
    made->launch.primitive = TRP_PRIM_GATHER;
    add_encoded_operand(made, DIMS(count), form);
    const dim_list shape = DIMS(count, form.length);
    add_operand(made, TRP_F32, shape, 0, UNWRITTEN);
    const int index = add_operand(made, draw(made, 2) ? TRP_I32 : TRP_I64, shape, 1 << 1, SMALL);
    for (int64_t i = 0; i < count; i++)
        store(made, index, (int64_t[TRP_MAX_RANK]){i},
              (scalar){.integer = draw(made, 2 * form.lines) - form.lines});
}

int add_instruction(sample *made, trp_instruction instruction)
{
    made->code[made->launch.area.length] = instruction;
    return made->launch.area.length++;
}

void set_area(sample *made, dim_list shape, int row_rank)
{
    made->launch.area = (trp_area){made->code, 0, shape.rank, row_rank,
                                   TRP_COPY(made->region, shape.dims, TRP_MAX_RANK)};
}
