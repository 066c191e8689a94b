/* An encoded weight is computed from the model's tensors only while a device packs it. */
#include "graph/encoded.h"

#include "graph/graph.h"

#include <math.h>
#include <string.h>

#define SQUARE_SIDE 64

enum {
    CODES,
    SCALES,
    ZERO_POINTS
};

/* A constant of rank 2. */
typedef struct matrix_part {
    trp_weight *weight; /* NULL if it is absent. */
    trp_dtype dtype;
    int dtype_bits;
    bool is_signed;
    int64_t offset, strides[2];
    const void *elements; /* While it is borrowed. */
} matrix_part;

typedef struct encoder {
    trp_quantized given;
    matrix_part parts[TRP_ENCODED_PARTS];
    int64_t lines;
    trp_weight *result;
} encoder;

/* The largest that an encoding allows, and that never straddles two of the model's blocks. */
static int64_t encoded_block_size(const trp_quantized *matrix)
{
    for (int64_t size = TRP_MAX_ENCODED_BLOCK; size > TRP_MIN_ENCODED_BLOCK; size /= 2)
        if (matrix->block_size % size == 0)
            return size;
    const bool fits =
        matrix->block_size % TRP_MIN_ENCODED_BLOCK == 0 || matrix->block_size >= matrix->length;
    return fits ? TRP_MIN_ENCODED_BLOCK : 0;
}

static bool is_usable(trp_value part)
{
    return trp_is_constant(part) && part->storage->dtype != TRP_F64 &&
           trp_sym_product(part->dims, 2).value > 0;
}

bool trp_can_encode(const trp_quantized *matrix)
{
    return is_usable(matrix->codes) && is_usable(matrix->scales) &&
           (!matrix->zero_points || is_usable(matrix->zero_points)) &&
           encoded_block_size(matrix) > 0;
}

/* ---- Reading the model's tensors ---- */

static void borrow_parts(encoder *job)
{
    for (matrix_part *part = job->parts; part < job->parts + TRP_ENCODED_PARTS; part++) {
        if (part->weight) {
            part->weight->pins++;
            part->elements = trp_weight_borrow(part->weight);
        }
    }
}

static void return_parts(encoder *job)
{
    for (matrix_part *part = job->parts; part < job->parts + TRP_ENCODED_PARTS; part++) {
        if (part->weight) {
            part->weight->pins--;
            trp_weight_unload(part->weight);
        }
    }
}

static int64_t position_in(const matrix_part *part, int64_t line, int64_t column)
{
    return part->offset + line * part->strides[0] + column * part->strides[1];
}

static int code_at(const encoder *job, const matrix_part *part, int64_t line, int64_t index)
{
    const int bits = job->given.bits, log_each = bits == 2 ? 2 : bits == 4;
    const uint8_t byte =
        ((const uint8_t *)part->elements)[position_in(part, line, index >> log_each)];
    const int shift = (int)(index * bits & 7);
    if (bits == 8) {
        const int sign = part->is_signed << (part->dtype_bits - 1);
        return ((byte & ((1 << part->dtype_bits) - 1)) ^ sign) - sign;
    }
    return byte >> (job->given.high_first ? 8 - bits - shift : shift) & ((1 << bits) - 1);
}

/* What makes the codes unsigned. */
static int bias_of(const encoder *job)
{
    return job->parts[CODES].is_signed << (job->parts[CODES].dtype_bits - 1);
}

static float parameter_at(const encoder *job, int which, int64_t line, int64_t block)
{
    const matrix_part *part = &job->parts[which];
    if (!part->weight)
        return (float)job->given.zero_point;
    if (part->dtype == TRP_F32)
        return ((const float *)part->elements)[position_in(part, line, block)];
    return trp_dtype_is_float(part->dtype)
               ? (float)trp_get_real(part->dtype, part->elements, position_in(part, line, block))
               : (float)code_at(job, part, line, block);
}

/* ---- Choosing the smallest encoding that is exact ---- */

typedef struct exactness {
    bool in_bf16, in_f16;
} exactness;

static void note_value(exactness *is_exact, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    is_exact->in_bf16 &= (bits & UINT16_MAX) == 0;
    /* From 2^-14 on, f16 has 13 bits fewer than f32. Below, it has the multiples of 2^-24. */
    const float magnitude = fabsf(value), steps = magnitude * 0x1p24F;
    is_exact->in_f16 &=
        magnitude < 0x1p-14F ? steps == (float)(int)steps : magnitude <= 65504 && !(bits & 0x1fff);
}

static int64_t blocks_of(int64_t length, int64_t block_size)
{
    return (length + block_size - 1) / block_size;
}

static trp_encoding choose_encoding(const encoder *job)
{
    const trp_quantized *given = &job->given;
    trp_encoding made = {.lines = job->lines,
                         .length = given->length,
                         .block_size = encoded_block_size(given),
                         .has_levels = given->levels != NULL};
    made.bits = TRP_MIN(given->bits, job->parts[CODES].dtype_bits);
    const float bias = (float)bias_of(job);
    if (given->levels)
        memcpy(made.levels, given->levels, sizeof made.levels);

    const float first = parameter_at(job, ZERO_POINTS, 0, 0) + bias;
    made.has_zero_points = !(first >= 0 && first <= UINT8_MAX && first == floorf(first));
    exactness is_exact = {true, true};
    const int64_t given_blocks = blocks_of(given->length, given->block_size);
    for (int64_t line = 0; line < job->lines; line++) {
        for (int64_t block = 0; block < given_blocks; block++) {
            note_value(&is_exact, parameter_at(job, SCALES, line, block));
            if (given->zero_points) {
                const float zero_point = parameter_at(job, ZERO_POINTS, line, block) + bias;
                note_value(&is_exact, zero_point);
                made.has_zero_points |= zero_point != first;
            }
        }
    }
    made.zero_point = made.has_zero_points ? 0 : (int32_t)first;
    made.parameters = is_exact.in_bf16 ? TRP_BF16 : is_exact.in_f16 ? TRP_F16 : TRP_F32;

    made.blocks = blocks_of(made.length, made.block_size);
    const size_t count = (size_t)(made.lines * made.blocks);
    const size_t each = trp_align_up(count * trp_dtype_size(made.parameters), TRP_CACHE_LINE);
    made.scales_offset =
        (int64_t)trp_align_up(count * (size_t)(made.block_size * made.bits / 8), TRP_CACHE_LINE);
    made.zero_points_offset = made.scales_offset + (int64_t)each;
    made.size = made.zero_points_offset + (made.has_zero_points ? (int64_t)each : 0);
    return made;
}

/* ---- Writing it ---- */

/* These two expect zeros to write over. */
static void write_some_codes(const encoder *job, int64_t line, int64_t first, int64_t end)
{
    const trp_encoding *form = job->result->encoding;
    const int bits = form->bits, bias = bias_of(job);
    uint8_t *to = (uint8_t *)job->result->copy + line * form->blocks * form->block_size * bits / 8;
    const matrix_part *codes = &job->parts[CODES];
    if (bits == job->given.bits && !bias && !job->given.high_first && codes->strides[1] == 1) {
        const int64_t start = first * bits / 8, size = end * bits / 8 - start;
        memcpy(to + start, (const char *)codes->elements + position_in(codes, line, start),
               (size_t)size);
        first += size * 8 / bits;
    }
    for (int64_t i = first; i < end; i++)
        to[i * bits / 8] |= (uint8_t)((code_at(job, codes, line, i) + bias) << i * bits % 8);
}

/* Codes that must be transposed are taken in squares, which stay in cache. */
static void write_codes(const encoder *job)
{
    const int64_t length = job->given.length;
    const int64_t width = job->parts[CODES].strides[1] == 1 ? length : SQUARE_SIDE;
    for (int64_t top = 0; top < job->lines; top += SQUARE_SIDE)
        for (int64_t first = 0; first < length; first += width)
            for (int64_t line = top; line < TRP_MIN(top + SQUARE_SIDE, job->lines); line++)
                write_some_codes(job, line, first, TRP_MIN(first + width, length));
}

/* The value is exact in that type. */
static void write_parameter(trp_dtype dtype, void *to, int64_t index, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == TRP_BF16)
        ((uint16_t *)to)[index] = (uint16_t)(bits >> 16);
    else if (dtype == TRP_F32)
        ((float *)to)[index] = value;
    else
        trp_set_real(dtype, to, index, value);
}

static void encode(void *context)
{
    encoder *job = context;
    const trp_encoding *form = job->result->encoding;
    uint8_t *bytes = memset(job->result->copy, 0, job->result->size);
    borrow_parts(job);
    write_codes(job);
    for (int64_t line = 0, at = 0; line < form->lines; line++) {
        for (int64_t i = 0; i < form->blocks; i++, at++) {
            const int64_t block = i * form->block_size / job->given.block_size;
            write_parameter(form->parameters, bytes + form->scales_offset, at,
                            parameter_at(job, SCALES, line, block));
            if (form->has_zero_points)
                write_parameter(form->parameters, bytes + form->zero_points_offset, at,
                                parameter_at(job, ZERO_POINTS, line, block) + (float)bias_of(job));
        }
    }
    return_parts(job);
}

/* Equal matrices get one weight, however their tensors were reshaped on the way. */
static trp_weight *weight_for(trp_graph *graph, const encoder *job)
{
    const trp_quantized *given = &job->given;
    trp_weights *store = graph->plan_weights;
    for (int i = 0; i < TRP_ENCODED_PARTS; i++)
        if (job->parts[i].weight && job->parts[i].weight->store == graph->model_weights)
            store = graph->model_weights;
    trp_key key = {0};
    const int64_t form[] = {
        job->lines,        given->length,     given->block_size,      given->bits,
        given->high_first, given->zero_point, (intptr_t)given->levels};
    trp_key_add(graph->region, &key, form, sizeof form);
    for (const matrix_part *part = job->parts; part < job->parts + TRP_ENCODED_PARTS; part++) {
        const int64_t view[] = {
            part->weight ? (intptr_t)trp_weight_identity(graph, part->weight, store) : 0,
            part->dtype, part->offset, part->strides[0], part->strides[1]};
        trp_key_add(graph->region, &key, view, sizeof view);
    }
    return trp_weights_find(store, &key, 0);
}

static trp_value constant_of(trp_graph *graph, trp_weight *weight, const trp_encoding *form)
{
    const trp_sym dims[] = {TRP_SYM(form->length), TRP_SYM(form->lines)};
    trp_value x = trp_new_tensor(graph, TRP_STORAGE_CONSTANT, TRP_F32, 2, dims, (int[]){1, 0});
    x->storage->weight = weight;
    return x;
}

trp_value trp_encode(const trp_quantized *matrix)
{
    trp_graph *graph = matrix->codes->graph;
    encoder *job = TRP_NEW(graph->region, encoder);
    *job = (encoder){*matrix, .lines = matrix->codes->dims[0].value};
    const trp_value given[] = {matrix->codes, matrix->scales, matrix->zero_points};
    bool has_parts = true;
    for (int i = 0; i < TRP_ENCODED_PARTS && given[i]; i++) {
        matrix_part *part = &job->parts[i];
        const trp_dtype dtype =
            trp_dtype_is_half(given[i]->dtype) ? given[i]->storage->dtype : given[i]->dtype;
        *part = (matrix_part){given[i]->storage->weight, dtype, trp_dtype_bits(dtype),
                              trp_dtype_is_signed(dtype)};
        trp_sym_constant(given[i]->offset, &part->offset);
        trp_all_constant(given[i]->strides, 2, part->strides);
        has_parts &= trp_weight_has_elements(part->weight);
    }

    trp_weight *weight = job->result = weight_for(graph, job);
    if (!weight->encoding) {
        borrow_parts(job);
        const trp_encoding chosen = choose_encoding(job);
        return_parts(job);
        weight->encoding = TRP_COPY(&weight->store->region, &chosen, 1);
        weight->size = (size_t)chosen.size;
        for (int i = 0; i < TRP_ENCODED_PARTS && given[i]; i++)
            weight->sources[i] = job->parts[i].weight->literal;
    }
    if (has_parts) {
        weight->compute = encode;
        weight->context = job;
    }
    return constant_of(graph, weight, weight->encoding);
}

/* ---- For a device that does not take it ---- */

typedef struct decoder {
    trp_weight *encoded, *result;
} decoder;

static void decode(void *context)
{
    const decoder *job = context;
    const trp_encoding *form = job->encoded->encoding;
    const uint8_t *bytes = trp_weight_borrow(job->encoded);
    float *to = job->result->copy;
    for (int64_t at = 0; at < form->lines * form->blocks; at++) {
        const float scale = (float)trp_get_real(form->parameters, bytes + form->scales_offset, at);
        const float zero_point =
            form->has_zero_points
                ? (float)trp_get_real(form->parameters, bytes + form->zero_points_offset, at)
                : (float)form->zero_point;
        const int64_t count =
            TRP_MIN(form->block_size, form->length - at % form->blocks * form->block_size);
        for (int64_t i = 0; i < count; i++) {
            const int64_t bit = (at * form->block_size + i) * form->bits;
            const int code = bytes[bit / 8] >> bit % 8 & ((1 << form->bits) - 1);
            *to++ = (form->has_levels ? form->levels[code] : (float)code - zero_point) * scale;
        }
    }
    trp_weight_unload(job->encoded);
}

trp_storage *trp_decoded(trp_graph *graph, const trp_storage *encoded)
{
    trp_weight *from = encoded->weight;
    trp_key key = {0};
    trp_key_add(graph->region, &key, &(uintptr_t){(uintptr_t)from}, sizeof(uintptr_t));
    trp_key_add(graph->region, &key, "decoded", sizeof "decoded");
    trp_weight *weight =
        trp_weights_find(from->store, &key, (size_t)encoded->count.value * sizeof(float));
    memcpy((void *)weight->sources, (const void *)from->sources, sizeof weight->sources);
    if (trp_weight_has_elements(from)) {
        weight->compute = decode;
        weight->context = TRP_COPY(graph->region, (&(decoder){from, weight}), 1);
    }
    return constant_of(graph, weight, from->encoding)->storage;
}
