/* Runs a tiny area one vector at a time, through all of its passes at once. Each place is a
 * variable here, so there is next to nothing to set up. A few row values are run likewise. */
#include "area/frame.h"
#include "area/math.h"
#include "denormals.h"

typedef struct variable {
    vf halves[2]; /* The second is for 64-bit kinds. */
} variable;

#define CASE(name, expression) \
    case TRP_STEP_##name:      \
        v = expression;        \
        break;
#define REDUCE_CASE(name, arity, plain, expression)                                 \
    case TRP_STEP_##name: {                                                         \
        const vf total = vf_splat(IDENTITY_##plain);                                \
        v = fold(vf_select(vi_iota() < lanes, expression, total), COMBINE_##plain); \
        break;                                                                      \
    }

TRP_INLINE vf fold(vf value, vf (*combine)(vf, vf))
{
    TRP_UNROLL
    for (int apart = TRP_LANES / 2; apart > 0; apart /= 2)
        value = combine(value, vf_permute(value, vi_iota() ^ apart));
    /* Lanes that combined zeros of both signs in another order may differ. */
    return vf_permute(value, (vi){0});
}

/* Places are variables, or else column x of the frame's. */
typedef struct scope {
    variable *variables;
    const trp_area_place *places;
    int64_t x;
} scope;

TRP_INLINE char *find(scope in, int place)
{
    return in.places ? trp_value_at(&in.places[place], in.x, 0) : (char *)&in.variables[place];
}

TRP_INLINE void run_steps(const trp_area_step *step, const trp_area_step *end, scope in, int lanes)
{
    for (vf v = {0}; step < end; step++) {
        if (step->in)
            v = vf_load(find(in, step->in));
        const vf a = vf_load(find(in, step->a)), b = vf_load(find(in, step->b));
        switch (step->opcode) {
            UNARY_STEPS(CASE)
            BINARY_STEPS(CASE)
            TERNARY_STEPS(CASE)
            REDUCE_STEPS(REDUCE_CASE)
        case TRP_STEP_LANEWISE: {
            const trp_vectors from[] = {
                {find(in, step->in)}, {find(in, step->a)}, {find(in, step->b)}};
            step->function((trp_vectors){find(in, step->out)}, from, 1);
            v = (vf){0};
            continue;
        }
        default:
            continue;
        }
        if (step->out)
            vf_store(find(in, step->out), v);
    }
}

__attribute__((nonnull)) void TRP_ISA(run_vectors)(const trp_area_place *places,
                                                   const trp_pass *pass, int64_t columns)
{
    for (int64_t x = 0; x < columns; x += TRP_LANES)
        run_steps(pass->steps, pass->reductions - 1, (scope){NULL, places, x}, TRP_LANES);
}

/* ---- One vector ---- */

TRP_INLINE bool is_f32_or_i32(const trp_area_stream *stream)
{
    return stream->native && stream->size == 4;
}

TRP_INLINE char *tile_start(trp_buffer buffer, const trp_cpu_tile *tile, int64_t across,
                            int64_t down)
{
    return trp_advance(trp_cpu_address(buffer),
                       tile->first_row * down + tile->first_column * across);
}

/* The row of each lane, when rows of so many columns lie side by side. */
TRP_INLINE vi lane_rows(int columns)
{
    return __builtin_convertvector((__builtin_convertvector(vi_iota(), vf) + 0.5F) / (float)columns,
                                   vi);
}

TRP_INLINE vf repeat_row(vf row, int columns)
{
    return vf_permute(row, vi_iota() - lane_rows(columns) * columns);
}

/* Puts narrow rows of results side by side. Each is read as the product stored it: one load of what
 * several stores have just written would wait until they had all reached the cache. */
TRP_INLINE vf join_rows(const trp_cpu_tile *tile)
{
    const int columns = (int)tile->columns;
    const float *row = tile->results;
    vf joined = vf_load_part(row, columns);
    vi from = vi_iota();
    for (int64_t left = tile->rows; --left > 0;) {
        from -= columns;
        row += tile->row_stride;
        joined = vf_select(from < 0, joined, vf_permute(vf_load_part(row, columns), from));
    }
    return joined;
}

/* Any stream in or out, by the machine's own movers. */
__attribute__((noinline)) static void convert(const trp_area_program *program,
                                              const trp_area_binding *binding,
                                              const trp_buffer *buffers, const trp_cpu_tile *tile,
                                              int index, variable *inside)
{
    const trp_area_stream *stream = &program->streams[index];
    const int64_t across = trp_binding_axis(binding, program->stream_count, TRP_ACROSS)[index + 1],
                  down = trp_binding_axis(binding, program->stream_count, TRP_DOWN)[index + 1];
    const trp_area_view here = {(char *)inside, stream->width, tile->columns * stream->width};
    const trp_buffer buffer =
        stream->source == TRP_STREAM_OPERAND ? buffers[stream->index] : (trp_buffer){0};
    trp_area_view there = {tile_start(buffer, tile, across, down), across, down};
    if (stream->source == TRP_STREAM_RESULT)
        there =
            (trp_area_view){(char *)tile->results, stream->size, tile->row_stride * stream->size};
    if (stream->written) {
        const int64_t columns = across ? tile->columns : 1;
        TRP_ISA(storers)[stream->dtype](&there, &here, tile->rows, columns);
        return;
    }
    *inside = (variable){0};
    if (!there.across && (tile->rows == 1 || !there.down))
        TRP_ISA(loaders)[stream->dtype](&here, &there, 1, TRP_LANES);
    else
        TRP_ISA(loaders)[stream->dtype](&here, &there, tile->rows, tile->columns);
}

/* The tile fits in a vector. If it has several rows, each stream runs on from row to row, or
 * repeats one row. Floats and conditions are moved here, since a call would cost more. `sums` stand
 * for the tile's results if it has none. */
static void run_vector(const trp_area_program *program, const trp_area_binding *binding,
                       const trp_buffer *buffers, const trp_cpu_tile *tile, vf sums)
{
    variable variables[TRP_MAX_TINY_PLACES];
    *variables[0].halves = (vf){0};
    for (int place = program->first_constant_place; place < program->end_constant_place; place++) {
        const char *constant = program->constants + program->slots[place].offset;
        variables[place].halves[0] = variables[place].halves[1] = vf_load(constant);
    }
    const int lanes = (int)(tile->rows * tile->columns);
    const int64_t *across = trp_binding_axis(binding, program->stream_count, TRP_ACROSS) + 1,
                  *down = across + program->stream_count + 1;
    for (uint64_t left = program->read_streams; left; left &= left - 1) {
        const int i = __builtin_ctzll(left);
        const trp_area_stream *stream = &program->streams[i];
        vf *inside = variables[i + 1].halves;
        if (is_f32_or_i32(stream) && stream->source == TRP_STREAM_RESULT) {
            *inside = tile->results ? join_rows(tile) : sums;
        } else if (is_f32_or_i32(stream) && (across[i] | 4) == 4) {
            const char *at = tile_start(buffers[stream->index], tile, across[i], down[i]);
            if (!across[i])
                *inside = vf_splat(*(const float_unaligned *)at);
            else if (down[i] || tile->rows == 1)
                *inside = vf_load_part(at, lanes);
            else
                *inside = repeat_row(vf_load_part(at, (int)tile->columns), (int)tile->columns);
        } else {
            convert(program, binding, buffers, tile, i, &variables[i + 1]);
        }
    }
    run_steps(program->steps, program->last_step, (scope){variables}, lanes);
    for (uint64_t left = program->written_streams; left; left &= left - 1) {
        const int i = __builtin_ctzll(left);
        const trp_area_stream *stream = &program->streams[i];
        const vf value = *variables[i + 1].halves;
        char *at = tile_start(buffers[stream->index], tile, across[i], down[i]);
        const int count = across[i] ? lanes : 1;
        if (stream->size == 1 && count == 1)
            *at = (char)((vi)value)[0];
        else if (!is_f32_or_i32(stream) || (across[i] | 4) != 4)
            convert(program, binding, buffers, tile, i, &variables[i + 1]);
        else if (count == TRP_LANES)
            vf_store(at, value); /* The next launch can read this back at once. */
        else
            vf_store_part(at, value, count);
    }
}

__attribute__((noinline)) static void run_each_vector(const trp_area_program *program,
                                                      const trp_area_binding *binding,
                                                      const trp_buffer *buffers,
                                                      const trp_cpu_tile *tile, int vector_rows)
{
    for (int64_t row = 0; row < tile->rows; row += vector_rows) {
        for (int64_t column = 0; column < tile->columns; column += TRP_LANES) {
            const trp_cpu_tile part = {
                trp_advance(tile->results,
                            (row * tile->row_stride + column) * program->result_size),
                tile->row_stride,
                tile->first_row + row,
                TRP_MIN(tile->rows - row, vector_rows),
                tile->first_column + column,
                TRP_MIN(tile->columns - column, TRP_LANES)};
            run_vector(program, binding, buffers, &part, (vf){0});
        }
    }
}

void TRP_ISA(run_tiny)(const trp_area_program *program, const trp_area_binding *binding,
                       const trp_buffer *buffers, const trp_cpu_tile *tile, int vector_rows)
{
    if (tile->rows <= vector_rows && tile->columns <= TRP_LANES)
        run_vector(program, binding, buffers, tile, (vf){0});
    else
        run_each_vector(program, binding, buffers, tile, vector_rows);
}

/* ---- Products ---- */

/* It adds in the microkernel's order. Inlined, it might be moved to where denormals count. */
__attribute__((noinline)) static vf multiply(const float *a, const trp_tiny_product *product)
{
    const int columns = (int)product->tile.columns, depth = product->depth;
    const vi rows = lane_rows(columns), lane_columns = vi_iota() - rows * columns;
    const vf factors = vf_load_part(a, (int)product->tile.rows * depth);
    vi from = rows * depth;
    vf sums = {0};
    for (int k = 0; k < depth; k++, from += 1)
        sums = vf_fma(vf_permute(factors, from),
                      vf_permute(vf_load(product->b + k * TRP_LANES), lane_columns), sums);
    return sums;
}

void TRP_ISA(run_tiny_product)(const trp_area_program *program, const trp_area_binding *binding,
                               const trp_buffer *buffers, const trp_tiny_product *product)
{
    const uint64_t flags = trp_denormals_flush();
    const vf sums = multiply(trp_cpu_address(buffers[0]), product);
    trp_denormals_restore(flags);
    run_vector(program, binding, buffers, &product->tile, sums);
}
