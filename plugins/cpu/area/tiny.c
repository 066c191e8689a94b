/* Runs a tiny area one vector at a time, through all of its passes at once. Each place is a
 * variable here, so there is next to nothing to set up. A few row values are run likewise. */
#include "area/frame.h"
#include "area/steps.h"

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

__attribute__((noinline)) static void convert(const trp_area_stream *stream, variable *inside,
                                              char *outside, int64_t across, int lanes)
{
    const trp_area_view here = {(char *)inside, stream->width}, there = {outside, across};
    if (stream->written) {
        TRP_ISA(storers)[stream->dtype](&there, &here, 1, across ? lanes : 1);
    } else {
        *inside = (variable){0};
        TRP_ISA(loaders)[stream->dtype](&here, &there, 1, across ? lanes : TRP_LANES);
    }
}

TRP_INLINE void transfer(const trp_area_stream *stream, variable *inside, char *outside,
                         int64_t across, int lanes)
{
    if (stream->size == 1 && stream->written && (!across || lanes == 1))
        *outside = (char)((vi)*inside->halves)[0]; /* Such as a condition. */
    else if (stream->size != 4 || !stream->native || (across != 4 && across != 0))
        convert(stream, inside, outside, across, lanes);
    else if (stream->written && across && lanes == TRP_LANES)
        vf_store(outside, *inside->halves); /* The next launch can read this back at once. */
    else if (stream->written)
        vf_store_part(outside, *inside->halves, across ? lanes : 1);
    else
        *inside->halves =
            across ? vf_load_part(outside, lanes) : vf_splat(*(const float_unaligned *)outside);
}

TRP_INLINE vf repeat_row(vf row, int columns)
{
    const vf rows = (__builtin_convertvector(vi_iota(), vf) + 0.5F) / (float)columns;
    return vf_permute(row, vi_iota() - __builtin_convertvector(rows, vi) * columns);
}

void TRP_ISA(run_tiny)(const trp_area_program *program, const trp_area_binding *binding,
                       const trp_buffer *buffers, const trp_cpu_tile *tile, int vector_rows)
{
    variable variables[TRP_MAX_TINY_PLACES];
    *variables[0].halves = (vf){0};
    for (int place = program->first_constant_place; place < program->end_constant_place; place++) {
        const char *constant = program->constants + program->slots[place].offset;
        variables[place].halves[0] = variables[place].halves[1] = vf_load(constant);
    }
    const int count = program->stream_count;
    const int64_t *across = trp_binding_axis(binding, count, TRP_ACROSS) + 1,
                  *down = across + count + 1;
    for (int64_t row = 0; row < tile->rows; row += vector_rows) {
        const int rows = (int)TRP_MIN(tile->rows - row, vector_rows);
        for (int64_t column = 0; column < tile->columns; column += TRP_LANES) {
            const int columns = (int)TRP_MIN(tile->columns - column, TRP_LANES),
                      lanes = rows * columns;
            char *addresses[TRP_MAX_STREAMS];
            for (int i = 0; i < count; i++) {
                const trp_area_stream *stream = &program->streams[i];
                int64_t stride = across[i];
                char *at = trp_advance(
                    stream->source == TRP_STREAM_OPERAND ? trp_cpu_address(buffers[stream->index])
                                                         : NULL,
                    (tile->first_row + row) * down[i] + (tile->first_column + column) * stride);
                if (stream->source == TRP_STREAM_RESULT) {
                    stride = stream->size;
                    at = (char *)tile->results + (row * tile->row_stride + column) * stride;
                }
                addresses[i] = at;
                if (stream->written)
                    continue;
                const bool repeats = rows > 1 && !down[i] && stream->source != TRP_STREAM_RESULT;
                transfer(stream, &variables[i + 1], at, stride, repeats ? columns : lanes);
                if (repeats && stride)
                    *variables[i + 1].halves = repeat_row(*variables[i + 1].halves, columns);
            }
            run_steps(program->steps, program->last_step, (scope){variables}, lanes);
            for (int i = 0; i < count; i++)
                if (program->streams[i].written)
                    transfer(&program->streams[i], &variables[i + 1], addresses[i], across[i],
                             lanes);
        }
    }
}
