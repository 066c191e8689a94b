/* Plans the walk over an area: its plane, tiles, groups and tasks. */
#include "area/axis.h"
#include "area/binding.h"
#include "tuning.h"

#include <math.h>

/* The fewest additions in a row into one lane before a sum starts a new chunk. */
#define CHUNK_ADDITIONS 64
/* A sum down so many rows has an even number of even chunks, for workers to share. */
#define LEAST_HALVED_ROW 32

typedef struct binder {
    const trp_area_program *program;
    const trp_launch *launch;
    trp_area_binding *out;
    int64_t lanes, block, workers;
    trp_axis_pool pool;
    const trp_area_axis *across, *down;
} binder;

/* ---- The table ---- */

static void write_axis(binder *b, const trp_area_axis *written)
{
    int streams = b->program->stream_count;
    int64_t *line = (int64_t *)trp_binding_axis(b->out, streams, b->out->rank++);
    line[0] = written->size;
    for (int i = 0; i < streams; i++)
        line[i + 1] = written->strides[i];
}

/* Returns the product of the sizes. */
static int64_t write_axes(binder *b, const trp_area_axis_list *list, int first)
{
    int64_t product = 1;
    for (int i = first; i < list->count; i++) {
        write_axis(b, list->axes[i]);
        product *= list->axes[i]->size;
    }
    return product;
}

static void write_plane(binder *b, const trp_area_axis *across, const trp_area_axis *down)
{
    write_axis(b, b->across = across);
    write_axis(b, b->down = down);
}

/* ---- Tiles ---- */

static bool needs_staging(const binder *b, int index)
{
    const trp_area_stream *stream = &b->program->streams[index];
    if (b->out->copies || stream->source == TRP_STREAM_RESULT)
        return false;

    return !(stream->native || stream->takes_bytes) ||
           (stream->reread && b->out->bypassed >> (index + 1) & 1) ||
           b->across->strides[index] != stream->size ||
           (b->out->packed && b->down->strides[index] != b->across->size * stream->size);
}

/* Plans for an area that is too large for the caches. */
static void choose_streaming(binder *b, int64_t elements)
{
    trp_area_binding *out = b->out;
    out->streaming = elements >= TRP_AREA_STREAMING_ELEMENTS && !out->packed;
    out->copies &= !out->streaming || b->program->streams[1].size != 4;
    out->streaming &= !out->copies;
    out->prefetch_passes = 1;
    /* An output that is read again can be staged, if its tile stays from pass to pass. */
    const bool whole_rows = out->walk == TRP_WALK_REDUCE_ACROSS &&
                            out->reduce.row_length == b->across->size &&
                            b->across->size <= TRP_AREA_TILE_ELEMENTS;
    /* The end of a row is stored plainly, which is very slow in a line that went past the caches.
     */
    const bool has_whole_lines = b->across->size % b->lanes == 0 || b->across->size >= 8 * b->block;
    for (int i = 0; out->streaming && i < b->program->stream_count; i++) {
        const trp_area_stream *stream = &b->program->streams[i];
        int64_t across = b->across->strides[i], down = b->down->strides[i];
        if (stream->source != TRP_STREAM_OPERAND || !across || (!down && b->down->size > 1))
            continue;
        if (stream->written && (!stream->reread || whole_rows) && stream->size == 4 &&
            has_whole_lines && !needs_staging(b, i))
            out->bypassed |= (uint64_t)1 << (i + 1);
        else if ((across == stream->size || down == stream->size) &&
                 out->prefetch_count < TRP_MAX_PREFETCHES)
            out->prefetched[out->prefetch_count++] = i;
    }
    if (__builtin_popcountll(out->bypassed) * elements < TRP_AREA_BYPASSED_ELEMENTS)
        out->bypassed = 0;
}

/* Whether a staged stream's buffer grows along an axis of the plane. */
static bool stages_along(const binder *b, const trp_area_axis *along)
{
    for (int i = 0; i < b->program->stream_count; i++)
        if (b->program->streams[i].per_element && needs_staging(b, i) &&
            (along->strides[i] != 0 || b->out->packed))
            return true;
    return false;
}

static int64_t reserve(binder *b, int64_t bytes)
{
    int64_t offset = b->out->worker_size;
    b->out->worker_size += trp_cpu_round_up(bytes, TRP_CACHE_LINE);
    return offset;
}

static void reserve_staging(binder *b)
{
    trp_area_binding *out = b->out;
    int64_t rows = out->tile[TRP_DOWN], columns = out->tile[TRP_ACROSS];
    int64_t pitch = trp_cpu_round_up(columns, b->lanes);
    out->worker_size = b->program->worker_size;
    for (int i = 0; i < b->program->stream_count; i++) {
        const trp_area_stream *stream = &b->program->streams[i];
        int64_t across = b->across->strides[i], down = b->down->strides[i];
        out->table[i + 1] = 0;
        if (!needs_staging(b, i))
            continue;
        int64_t lanes = out->packed ? rows * columns + b->lanes
                                    : (across ? pitch : b->lanes) * (down ? rows : 1);
        out->table[i + 1] = reserve(b, lanes * stream->width);
        if (!stream->native && down == stream->size && across != 0 && !out->transpose_offset)
            out->transpose_offset = reserve(b, rows * columns * 4);
    }
}

/* A whole number of units, and at least one. */
static int64_t round_down(int64_t count, int64_t unit)
{
    return TRP_MAX(count / unit, 1) * unit;
}

static void set_tile(binder *b, int64_t rows, int64_t columns)
{
    b->out->tile[TRP_DOWN] = TRP_MIN(rows, b->down->size);
    b->out->tile[TRP_ACROSS] = TRP_MIN(columns, b->across->size);
}

static void choose_tile(binder *b, bool bounded)
{
    int64_t rows = b->down->size, columns = b->across->size, buffers = 0;
    for (int i = 0; i < b->program->stream_count; i++)
        buffers += needs_staging(b, i) && b->across->strides[i] != 0
                       ? b->program->streams[i].width / 4
                       : 0;
    /* Many staging buffers would crowd each other out of the cache. */
    int64_t elements = TRP_AREA_TILE_ELEMENTS / (buffers > 2 && !b->program->by_rows ? 2 : 1);
    /* Memory is best read and written in long runs. */
    elements *= b->out->streaming ? 2 : 1;
    if (b->out->packed) {
        rows = round_down(elements / columns, b->block);
    } else if (trp_axis_transposes(&b->pool, b->across, b->down) && columns > b->block) {
        /* Whole rows are written in order, which is worth a lower tile. */
        const bool whole = columns * (TRP_AREA_TRANSPOSED_ROWS / 2) <= elements;
        rows = TRP_MIN(rows, whole ? TRP_AREA_TRANSPOSED_ROWS / 2 : TRP_AREA_TRANSPOSED_ROWS);
        columns = round_down(elements / rows, b->block);
    } else if (bounded || stages_along(b, b->down)) {
        columns = TRP_MIN(columns, elements);
        rows = elements / trp_cpu_round_up(columns, b->lanes);
        if (rows >= TRP_BLOCK_VECTORS * 3 / 4 && columns % b->block != 0)
            rows = round_down(rows, TRP_BLOCK_VECTORS);
    } else if (stages_along(b, b->across)) {
        columns = elements;
    }
    columns = TRP_MIN(columns, TRP_AREA_MOST_TILE_ELEMENTS);
    if (rows * columns > TRP_AREA_MOST_TILE_ELEMENTS)
        rows = round_down(TRP_AREA_MOST_TILE_ELEMENTS / columns, TRP_BLOCK_VECTORS);
    set_tile(b, rows, columns);
}

/* ---- Tasks ---- */

/* A multiple of the workers if there is work for all, so that they finish together; but few, since
 * a stolen task's data must move between caches. */
static int64_t count_tasks(const binder *b, int64_t elements)
{
    int64_t cost = b->program->cost;
    for (int i = 0; i < b->program->stream_count; i++) {
        const int64_t across = b->across->strides[i];
        const bool dense = across == b->program->streams[i].size;
        cost += TRP_AREA_STREAM_CYCLES * (across == 0 ? 0 : !dense ? 4 : 1 + needs_staging(b, i));
    }
    const int64_t tasks =
        TRP_MIN(trp_tasks_worth((double)elements * (double)(cost + 1) / (double)b->block),
                elements / b->block);
    if (b->workers == 1 || tasks <= b->workers)
        return TRP_MAX(TRP_MIN(tasks, b->workers), 1);
    return TRP_MIN(trp_cpu_ceil_div(tasks / b->workers, 16), 16) * b->workers;
}

static void plan_map_tasks(binder *b, int64_t rows)
{
    trp_map_plan *map = &b->out->map;
    const int64_t columns = b->across->size;
    const int64_t elements = trp_cpu_ceil_div(rows * columns, count_tasks(b, rows * columns));
    int64_t least_rows =
        trp_axis_transposes(&b->pool, b->across, b->down) ? b->out->tile[TRP_DOWN] : 1;
    map->rows = rows;
    map->task_rows = trp_cpu_round_up(trp_cpu_ceil_div(elements, columns), least_rows);
    if (map->task_rows > TRP_BLOCK_VECTORS && columns % b->block != 0)
        map->task_rows = trp_cpu_round_up(map->task_rows, TRP_BLOCK_VECTORS);
    map->task_columns = columns;
    if (elements < least_rows * columns && !b->out->packed)
        map->task_columns = trp_cpu_round_up(trp_cpu_ceil_div(elements, least_rows), b->block);
    map->column_tasks = trp_cpu_ceil_div(columns, map->task_columns);
    b->out->tasks = trp_cpu_ceil_div(rows, map->task_rows) * map->column_tasks;
}

static bool is_flat(const binder *b)
{
    if (b->out->tasks > 1 || b->down->size > 1 || b->across->size > TRP_AREA_MOST_TILE_ELEMENTS)
        return false;
    for (int i = 0; i < b->program->stream_count; i++) {
        const trp_area_stream *stream = &b->program->streams[i];
        if (stream->per_element ? needs_staging(b, i) : !stream->native || stream->size != 4)
            return false;
    }
    return !b->out->copies;
}

/* Narrow rows can share a vector if each stream runs on from row to row, or repeats one row. */
static void choose_vector_rows(binder *b)
{
    const int64_t columns = b->across->size;
    if (b->down->size == 1 || 2 * columns > b->lanes)
        return;
    for (int i = 0; i < b->program->stream_count; i++) {
        const trp_area_stream *stream = &b->program->streams[i];
        const int64_t across = b->across->strides[i], down = b->down->strides[i];
        const bool repeats = down == 0 && !stream->written;
        if (stream->source != TRP_STREAM_RESULT && down != columns * across && !repeats)
            return;
    }
    b->out->vector_rows = (uint8_t)(b->lanes / columns);
}

/* Packing such rows would take a copy of each, which costs more than a few idle lanes. */
static bool rows_have_gaps(const binder *b)
{
    for (int i = 0; i < b->program->stream_count; i++) {
        const int64_t across = b->across->strides[i], down = b->down->strides[i];
        if (across == b->program->streams[i].size && down > b->across->size * across)
            return true;
    }
    return false;
}

static void bind_map(binder *b)
{
    trp_area_axis_list list;
    list.count = 0;
    if (trp_axis_read_range(&b->pool, 0, b->launch->area.rank, &list) == 0)
        return;
    trp_axis_choose_main_stream(&b->pool);
    trp_axis_sort(&b->pool, &list);
    trp_axis_merge(&b->pool, &list);
    while (list.count < 2) {
        list.axes[list.count] = trp_axis_unit(&b->pool, list.count == 0);
        list.count++;
    }
    trp_axis_choose_partner(&b->pool, list.axes[0], &list, 1);
    write_plane(b, list.axes[0], list.axes[1]);
    int64_t planes = write_axes(b, &list, 2), columns = b->across->size;

    b->out->walk = TRP_WALK_MAP;
    /* Only the machine's own 32 bits are transposed a vector at a time. */
    const trp_area_stream *streams = b->program->streams;
    b->out->copies &= !trp_axis_transposes(&b->pool, b->across, b->down) || streams[0].width == 8 ||
                      (streams[0].native && streams[1].native);
    b->out->packed = b->down->size > 1 && columns % b->lanes != 0 &&
                     columns < (rows_have_gaps(b) ? b->lanes * 3 / 4 : 2 * b->lanes);
    choose_streaming(b, planes * b->down->size * columns);
    choose_tile(b, b->out->streaming);
    reserve_staging(b);
    plan_map_tasks(b, planes * b->down->size);
    choose_vector_rows(b);
    if (trp_is_tiny(b->program, b->out, b->down->size, columns, b->lanes, b->out->vector_rows))
        b->out->walk = TRP_WALK_TINY;
    else if (is_flat(b))
        b->out->walk = TRP_WALK_FLAT;
}

/* Lanes follow memory, unless that would leave most of them idle. */
static bool reduces_across(const binder *b, const trp_area_axis *row, const trp_area_axis *kept)
{
    const int64_t enough = b->lanes * 3 / 4;
    if (TRP_MIN(row->size, kept->size) < enough)
        return row->size >= kept->size;
    return trp_axis_distance(&b->pool, row) <= trp_axis_distance(&b->pool, kept);
}

static void plan_chunks(binder *b, int64_t unit)
{
    trp_reduce_plan *plan = &b->out->reduce;
    int64_t additions = (int64_t)sqrt((double)plan->row_length / (double)unit);
    plan->chunk_length = unit * trp_cpu_round_up(TRP_MAX(additions, 1), CHUNK_ADDITIONS);
    plan->chunks = TRP_MAX(trp_cpu_ceil_div(plan->row_length, plan->chunk_length), 1);
    if (b->out->walk == TRP_WALK_REDUCE_DOWN && plan->row_length >= LEAST_HALVED_ROW) {
        plan->chunk_length = trp_cpu_ceil_div(plan->row_length, trp_cpu_round_up(plan->chunks, 2));
        plan->chunks = trp_cpu_ceil_div(plan->row_length, plan->chunk_length);
    }
}

static void plan_groups(binder *b, int64_t row_planes, int64_t kept_planes, int64_t tasks)
{
    trp_area_binding *out = b->out;
    trp_reduce_plan *plan = &out->reduce;
    bool across = out->walk == TRP_WALK_REDUCE_ACROSS;
    int64_t group = out->tile[across ? TRP_DOWN : TRP_ACROSS];
    int64_t kept = (across ? b->down : b->across)->size;
    plan->plane_groups = trp_cpu_ceil_div(kept, group);
    plan->groups = plan->plane_groups * kept_planes;
    plan->row_lanes = trp_cpu_round_up(group, b->lanes);
    plan->cache_pitch = trp_cpu_round_up(across ? b->across->size : group, b->lanes);
    plan->cache_lanes = plan->cache_pitch * (across ? group : b->down->size) * row_planes;

    plan->one_tile = plan->chunks == 1 && out->tile[!across] == plan->row_length &&
                     plan->row_length > 0 && row_planes == 1;
    plan->shares_chunks = tasks > plan->groups && plan->groups < 4 * b->workers &&
                          plan->chunks > 1 && plan->groups % b->workers != 0;
    plan->task_groups = plan->shares_chunks ? plan->groups : trp_cpu_ceil_div(plan->groups, tasks);
    out->tasks = trp_cpu_ceil_div(plan->groups, plan->task_groups);

    int64_t copies = plan->shares_chunks ? plan->chunks : TRP_MIN(plan->chunks, 2);
    plan->cache_offset = copies * plan->row_lanes * b->program->row_words * 4;
    plan->group_size = trp_cpu_round_up(
        plan->cache_offset + plan->cache_lanes * b->program->cache_words * 4, TRP_CACHE_LINE);
}

static int element_passes(const trp_area_program *program, bool with_steps)
{
    int count = 0;
    for (int i = TRP_MAP_PASS; i < program->pass_count; i += 2)
        count += program->passes[i].steps || (!with_steps && program->passes[i].reduction_count);
    return count;
}

/* A group is one tile's rows or columns. Its size has no bearing on the order of any sum, so it may
 * depend on `shares`, the number of tasks for each plane. */
static void choose_group(binder *b, int64_t shares)
{
    const bool revisits = element_passes(b->program, false) > 1;
    const bool bounded = b->program->tile_words || stages_along(b, b->down) ||
                         (b->out->streaming && element_passes(b->program, true));
    const int64_t height = b->down->size, width = b->across->size;
    if (b->out->walk == TRP_WALK_REDUCE_ACROSS) {
        int64_t columns = TRP_MIN(width, TRP_AREA_TILE_ELEMENTS), rows = b->block;
        if (revisits || bounded) {
            choose_tile(b, true);
            rows = b->out->tile[TRP_DOWN], columns = b->out->tile[TRP_ACROSS];
        }
        const int64_t share = trp_cpu_ceil_div(height, shares);
        const int64_t even = trp_cpu_ceil_div(share, trp_cpu_ceil_div(share, rows));
        const int64_t unit =
            width % b->block && rows % TRP_BLOCK_VECTORS == 0 ? TRP_BLOCK_VECTORS : 1;
        set_tile(b, trp_cpu_round_up(even, unit), columns);
        return;
    }
    /* One pass streams best in wide strips; more must find the strip still in cache. */
    const int64_t length = TRP_MAX(b->out->reduce.row_length, 1);
    int64_t columns = revisits || trp_axis_transposes(&b->pool, b->across, b->down)
                          ? round_down(TRP_AREA_TILE_ELEMENTS / length, b->block)
                          : TRP_AREA_TILE_ELEMENTS / 2;
    const int64_t narrowest = b->out->streaming ? TRP_AREA_TILE_ELEMENTS / 4 : b->block;
    /* It also leaves the workers to share the rows, as they do in the launches around it. */
    const bool shares_rows = !revisits && b->out->reduce.chunks >= b->workers;
    const int64_t share = trp_cpu_ceil_div(width, shares_rows ? 1 : TRP_MIN(shares, b->workers));
    columns = TRP_MIN(columns, trp_cpu_round_up(share, narrowest));
    const int64_t pitch = trp_cpu_round_up(TRP_MIN(columns, width), b->lanes);
    const int64_t rows = TRP_AREA_TILE_ELEMENTS / pitch;
    set_tile(b, bounded && rows < height ? round_down(rows, TRP_BLOCK_VECTORS) : height, columns);
}

static void spread_prefetches(binder *b)
{
    const trp_area_program *program = b->program;
    for (int i = TRP_MAP_PASS; i < program->pass_count; i += 2)
        if (program->passes[i].steps && 2 * program->passes[i].cost > program->cost)
            b->out->prefetching_pass = i;
    if (!b->out->prefetching_pass)
        b->out->prefetch_passes =
            TRP_MAX(TRP_MIN(element_passes(program, true), TRP_BLOCK_VECTORS), 1);
}

static void reserve_for_rows(binder *b)
{
    trp_reduce_plan *plan = &b->out->reduce;
    const int64_t rows = b->out->tile[TRP_DOWN];
    plan->tile_pitch = trp_cpu_round_up(b->out->tile[TRP_ACROSS], b->lanes);
    plan->tile_offset = reserve(b, b->program->tile_words * rows * plan->tile_pitch * 4);
    if (b->out->walk == TRP_WALK_REDUCE_ACROSS)
        plan->spread_offset = reserve(b, b->program->row_words * rows * b->lanes * 4);
}

static void bind_rows(binder *b)
{
    const trp_area *area = &b->launch->area;
    trp_area_binding *out = b->out;
    trp_area_axis_list kept, row;
    kept.count = row.count = 0;
    if (trp_axis_read_range(&b->pool, 0, area->rank - area->row_rank, &kept) == 0)
        return;
    out->reduce.row_length =
        trp_axis_read_range(&b->pool, area->rank - area->row_rank, area->rank, &row);
    if (out->reduce.row_length > b->program->max_row_length)
        return;
    if (out->reduce.row_length == 0) {
        row.count = 0;
        trp_axis_ignore_element_streams(&b->pool);
    }
    trp_axis_choose_main_stream(&b->pool);
    for (trp_area_axis_list *list = &kept; list; list = list == &kept ? &row : NULL) {
        trp_axis_sort(&b->pool, list);
        trp_axis_merge(&b->pool, list);
        if (list->count == 0)
            list->axes[list->count++] = trp_axis_unit(&b->pool, false);
    }

    if (row.axes[0]->size * kept.axes[0]->size < b->block) {
        trp_axis_prefer_long(&row);
        trp_axis_prefer_long(&kept);
    }
    bool across = reduces_across(b, row.axes[0], kept.axes[0]);
    trp_area_axis_list *first = across ? &row : &kept, *second = across ? &kept : &row;
    trp_axis_choose_partner(&b->pool, first->axes[0], second, 0);
    write_plane(b, first->axes[0], second->axes[0]);
    int64_t row_planes = write_axes(b, &row, 1);
    out->reduce.row_rank = out->rank;
    int64_t kept_planes = write_axes(b, &kept, 1);

    out->walk = across ? TRP_WALK_REDUCE_ACROSS : TRP_WALK_REDUCE_DOWN;
    const int64_t elements = kept_planes * kept.axes[0]->size * TRP_MAX(out->reduce.row_length, 1);
    /* One worker that summed down a tensor alone would take the others' rows from their caches. */
    const int64_t tasks = count_tasks(b, across ? elements : 2 * elements);
    choose_streaming(b, elements);
    plan_chunks(b, across ? b->block : 1);
    choose_group(b, trp_cpu_ceil_div(tasks, kept_planes));
    reserve_staging(b);
    reserve_for_rows(b);
    if (across && out->tile[TRP_ACROSS] == out->reduce.row_length)
        spread_prefetches(b);
    plan_groups(b, row_planes, kept_planes, tasks);
    if (across && out->reduce.row_length > 0 && out->reduce.row_length <= b->lanes &&
        trp_is_tiny(b->program, out, b->down->size, b->across->size, b->lanes, 1))
        out->walk = TRP_WALK_TINY;
}

/* The axes are left as they are, since zeroing them would cost more than the rest. */
static void start(binder *b, const trp_area_program *program, const trp_launch *launch,
                  trp_area_binding *out)
{
    const trp_cpu_device *device = program->kernel.device;
    b->program = program;
    b->launch = launch;
    b->out = out;
    b->lanes = device->isa->machine->lanes;
    b->block = b->lanes * TRP_BLOCK_VECTORS;
    b->workers = (int64_t)device->pool.workers;
    b->pool.program = program;
    b->pool.launch = launch;
    b->pool.lanes = b->lanes;
    b->pool.count = b->pool.main_stream = 0;
    *out = (trp_area_binding){
        .walk = TRP_WALK_NOTHING, .copies = program->copies, .vector_rows = 1, .reduce = {0}};
}

size_t trp_area_bind(const trp_area_program *program, const trp_launch *launch,
                     trp_area_binding *out)
{
    binder b;
    start(&b, program, launch, out);
    if (program->stream_count == 0)
        return 0;
    if (program->by_rows)
        bind_rows(&b);
    else
        bind_map(&b);
    if (out->walk <= TRP_WALK_FLAT)
        return out->walk == TRP_WALK_FLAT ? out->worker_size : 0;
    const int64_t with_group = out->worker_size + (program->by_rows ? out->reduce.group_size : 0);
    if (program->by_rows && out->reduce.shares_chunks) {
        trp_cpu_declare_scratch(program->kernel.device, out->worker_size, out->reduce.chunks);
        return with_group;
    }
    trp_cpu_declare_scratch(program->kernel.device, with_group, out->tasks);
    return 0;
}

size_t trp_area_bind_epilogue(const trp_area_program *program, const trp_launch *launch,
                              trp_area_binding *out)
{
    binder b;
    start(&b, program, launch, out);
    trp_area_axis_list rows;
    rows.count = 0;
    trp_area_axis *columns = trp_axis_read(&b.pool, program->column_axis);
    if (columns->size == 0 ||
        trp_axis_read_range(&b.pool, program->column_axis + 1, launch->area.rank, &rows) == 0 ||
        trp_axis_read_range(&b.pool, 0, program->column_axis, &rows) == 0)
        return 0;
    if (columns->size == 1)
        columns = trp_axis_unit(&b.pool, true);
    trp_axis_merge(&b.pool, &rows);
    if (rows.count == 0)
        rows.axes[rows.count++] = trp_axis_unit(&b.pool, false);
    write_plane(&b, columns, rows.axes[0]);
    write_axes(&b, &rows, 1);
    out->walk = TRP_WALK_MAP;
    choose_vector_rows(&b);
    choose_tile(&b, false);
    reserve_staging(&b);
    return out->worker_size;
}
