/* Runs one pass on one tile: gives each stream a place, staging those that need it. */
#include "area/frame.h"

typedef struct tile_bounds {
    int64_t row, column, rows, columns;
    bool turned; /* Its one row goes down the plane. */
} tile_bounds;

TRP_INLINE trp_area_view view_of(const trp_area_frame *frame, int stream, const tile_bounds *at)
{
    trp_area_view view = frame->cursors[stream].plane;
    if (at->turned)
        return (trp_area_view){view.base, view.down, 0};
    view.base = trp_advance(view.base, at->row * view.down + at->column * view.across);
    return view;
}

TRP_INLINE void set_place(trp_area_frame *frame, int index, trp_area_view view)
{
    trp_area_place *place = &frame->places[index];
    place->base = view.base;
    place->across = view.across;
    place->down = view.down;
    place->step = place->pair = 0;
}

/* Converts along the axis where the stream is dense, and transposes as a step of its own. */
static void convert(const trp_area_frame *frame, const trp_area_stream *stream,
                    const trp_area_view *outside, const trp_area_view *buffer, int64_t rows,
                    int64_t columns, bool in)
{
    bool crossed = !stream->native && stream->width == 4 && rows > 1 &&
                   outside->down == stream->size && outside->across != 0 && columns > 1;
    if (!crossed) {
        if (in)
            TRP_ISA(loaders)[stream->dtype](buffer, outside, rows, columns);
        else
            TRP_ISA(storers)[stream->dtype](outside, buffer, rows, columns);
        return;
    }
    char *between = (char *)frame + frame->binding->transpose_offset;
    const trp_area_view turned = {outside->base, outside->down, outside->across};
    const trp_area_view lines = {between, 4, rows * 4}, lines_turned = {between, rows * 4, 4};
    if (in) {
        TRP_ISA(loaders)[stream->dtype](&lines, &turned, columns, rows);
        TRP_ISA(copiers)[4](buffer, &lines_turned, rows, columns);
    } else {
        TRP_ISA(copiers)[4](&lines_turned, buffer, rows, columns);
        TRP_ISA(storers)[stream->dtype](&turned, &lines, columns, rows);
    }
}

static void stream_out(const trp_area_view *to, const trp_area_view *from, int64_t rows,
                       int64_t columns)
{
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < columns * 4; at += TRP_VECTOR_BYTES)
            vf_stream(to->base + row * to->down + at, vf_load(from->base + row * from->down + at));
}

/* Points the place at the stream's buffer and fills that, or empties it. What does not vary across
 * is one vector wide there, and what does not vary down is one row high. */
static void stage(trp_area_frame *frame, trp_area_use use, const tile_bounds *at, bool in)
{
    const trp_area_binding *binding = frame->binding;
    const int index = use.place - 1, width = use.width;
    const trp_area_view outside = view_of(frame, index, at);
    const bool packed = binding->packed && frame->program->streams[index].per_element;
    const bool across = outside.across || packed, down = outside.down || packed;
    const int64_t rows = down ? at->rows : 1;
    const int64_t columns = across ? at->columns : in ? TRP_LANES : 1;
    const int64_t pitch = packed ? columns : (columns + TRP_LANES - 1) & -TRP_LANES;
    const trp_area_view buffer = {(char *)frame + binding->table[use.place], width, pitch * width};

    trp_cursor *cursor = &frame->cursors[index];
    if (in) {
        set_place(frame, use.place,
                  (trp_area_view){buffer.base, across ? width : 0, down ? buffer.down : 0});
        if (!use.read || (cursor->staged_rows == rows && cursor->staged_columns == columns &&
                          cursor->staged == outside.base))
            return;
    }
    cursor->staged = outside.base;
    cursor->staged_rows = (int32_t)rows;
    cursor->staged_columns = (int32_t)columns;
    const bool aligned =
        ((uintptr_t)outside.base | outside.down | columns * 4) % TRP_VECTOR_BYTES == 0;
    if (!in && binding->bypassed >> use.place & 1 && aligned)
        stream_out(&outside, &buffer, rows, columns);
    else
        convert(frame, &frame->program->streams[index], &outside, &buffer, rows, columns, in);
}

/* Aims the prefetches at the tile after this one. A later pass over the same tile carries on. */
static void look_ahead(trp_area_frame *frame, const tile_bounds *at)
{
    const trp_area_binding *binding = frame->binding;
    const int64_t width = trp_binding_axis(binding, frame->program->stream_count, TRP_ACROSS)[0];
    tile_bounds next = {at->row + at->rows, binding->walk == TRP_WALK_REDUCE_DOWN ? at->column : 0};
    if (binding->walk != TRP_WALK_REDUCE_DOWN && at->column + at->columns < width)
        next = (tile_bounds){at->row, at->column + at->columns};
    for (int i = 0; i < binding->prefetch_count; i++) {
        const trp_area_view view = view_of(frame, binding->prefetched[i], &next);
        const int size = frame->program->streams[binding->prefetched[i]].size;
        if (view.base == frame->prefetches[i].tile)
            continue;
        const bool turned = view.across != size;
        const int64_t pitch = turned ? view.across : view.down;
        int64_t run_size = (turned ? at->rows : at->columns) * size,
                runs = turned ? at->columns : at->rows;
        if (pitch == run_size) {
            run_size *= runs;
            runs = 1;
        }
        const int pair = 2 * TRP_CACHE_LINE * binding->prefetch_passes;
        frame->prefetches[i] =
            (trp_prefetch){.tile = view.base,
                           .next = (uintptr_t)view.base,
                           .end = (uintptr_t)view.base + run_size,
                           .run_size = run_size,
                           .run_pitch = pitch,
                           .runs = (int32_t)runs - 1,
                           .pairs_per_block = (TRP_BLOCK_LANES * size + pair - 1) / pair};
    }
}

TRP_INLINE trp_area_view view_in_group(trp_area_frame *frame, trp_area_use use,
                                       const tile_bounds *at)
{
    const trp_area_binding *binding = frame->binding;
    const trp_reduce_plan *plan = &binding->reduce;
    const int64_t offset = frame->program->slots[use.place].offset * (int64_t)4, width = use.width;
    if (use.storage == TRP_STORAGE_CACHE) {
        int64_t lane = frame->cache_start + at->row * plan->cache_pitch + at->column;
        return (trp_area_view){frame->caches + offset * plan->cache_lanes + lane * width, width,
                               plan->cache_pitch * width};
    }
    const int64_t start = offset * binding->tile[TRP_DOWN];
    if (use.storage == TRP_STORAGE_TILE)
        return (trp_area_view){(char *)frame + plan->tile_offset + start * plan->tile_pitch, width,
                               plan->tile_pitch * width};
    char *values = trp_row_values(frame, frame->row_values, use.place);
    if (at->turned || binding->walk == TRP_WALK_REDUCE_DOWN)
        return (trp_area_view){values, width};

    /* Lanes run along the row here, so each of them needs its value. */
    char *spread = (char *)frame + plan->spread_offset + start * TRP_LANES;
    if (width == 4) {
        for (int64_t row = 0; row < at->rows; row++)
            vf_store(spread + row * TRP_VECTOR_BYTES, vf_splat(((float_unaligned *)values)[row]));
    } else {
        const trp_area_view to = {spread, 8, TRP_LANES * 8}, from = {values, 0, 8};
        TRP_ISA(copiers)[8](&to, &from, at->rows, TRP_LANES);
    }
    return (trp_area_view){spread, 0, TRP_LANES * width};
}

static void copy_tile(const trp_area_frame *frame, const tile_bounds *at)
{
    const trp_area_stream *in = frame->program->streams, *out = in + 1;
    const trp_area_view from = view_of(frame, 0, at), to = view_of(frame, 1, at);
    trp_move_fn *move = in->size == out->size ? TRP_ISA(copiers)[in->size]
                        : out->native         ? TRP_ISA(loaders)[in->dtype]
                                              : TRP_ISA(storers)[out->dtype];
    move(&to, &from, at->rows, at->columns);
}

TRP_INLINE void sweep(trp_area_frame *frame, const trp_area_step *step, int64_t rows,
                      int64_t columns)
{
    const trp_area_place *places = frame->places;
    const bool across = frame->binding->walk == TRP_WALK_REDUCE_ACROSS;
    trp_sweep_fn *take = across ? step->reducer->across : step->reducer->down;
    take(trp_row_values(frame, frame->totals, step->out), &places[step->in], &places[step->a], rows,
         columns);
}

void TRP_ISA(run_tile)(trp_area_frame *frame, const trp_pass *pass, int64_t row, int64_t column,
                       int64_t rows, int64_t columns)
{
    const trp_area_binding *binding = frame->binding;
    const ptrdiff_t index = pass - frame->program->passes;
    const tile_bounds at = {row, column, rows, columns,
                            index % 2 && binding->walk == TRP_WALK_REDUCE_ACROSS};
    if (binding->copies) {
        copy_tile(frame, &at);
        return;
    }

    const bool prefetches = frame->streaming && index % 2 == 0 && pass->steps &&
                            (!binding->prefetching_pass || index == binding->prefetching_pass);
    frame->prefetch_count = prefetches ? binding->prefetch_count : 0;
    if (prefetches)
        look_ahead(frame, &at);
    const trp_area_use *const end = pass->uses + pass->use_count;
    bool stages_out = false;
    for (const trp_area_use *use = pass->uses; use < end; use++) {
        if (use->storage != TRP_STORAGE_STREAM) {
            set_place(frame, use->place, view_in_group(frame, *use, &at));
        } else if (binding->table[use->place]) {
            stage(frame, *use, &at, true);
            stages_out |= use->written;
        } else {
            const trp_area_view view = view_of(frame, use->place - 1, &at);
            set_place(frame, use->place,
                      (trp_area_view){view.base, frame->program->streams[use->place - 1].size,
                                      view.down});
        }
    }
    if (pass->steps && index == TRP_UNIFORM_PASS)
        TRP_ISA(run_row)(frame, pass, TRP_BLOCK_LANES);
    else if (at.turned)
        TRP_ISA(run_vectors)(frame->places, pass, columns);
    else if (pass->steps && binding->packed)
        TRP_ISA(run_panel)(frame, pass, 1, rows * columns);
    else if (pass->steps)
        TRP_ISA(run_panel)(frame, pass, rows, columns);
    for (int i = 0; i < pass->reduction_count; i++)
        sweep(frame, &pass->reductions[i], rows, columns);
    for (const trp_area_use *use = pass->uses; stages_out && use < end; use++)
        if (use->written && use->storage == TRP_STORAGE_STREAM && binding->table[use->place])
            stage(frame, *use, &at, false);
}
