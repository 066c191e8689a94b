/* Walks an area's planes, groups and chunks, and shares them among the workers. */

#include "area/frame.h"
#include "families.h"
#include "prefetch.h"
#include "tuning.h"

/* Another worker needs nothing else from the caller's cache, and finds this in few lines. */
typedef struct area_run {
    _Alignas(TRP_CACHE_LINE) const trp_area_program *program;
    const trp_area_binding *binding;
    char *workspace;
    const trp_cpu_tile *results; /* In an epilogue. */
    char *origins[TRP_MAX_STREAMS];
} area_run;

TRP_INLINE void open_job(area_run *j, const trp_area_program *program,
                         const trp_area_binding *binding, const trp_buffer *buffers,
                         void *workspace)
{
    j->program = program;
    j->binding = binding;
    j->workspace = workspace;
    j->results = NULL;
    for (int i = 0; i < program->stream_count; i++) {
        const trp_area_stream *stream = &program->streams[i];
        bool operand = stream->source == TRP_STREAM_OPERAND;
        j->origins[i] = operand ? trp_cpu_address(buffers[stream->index]) : NULL;
    }
}

/* ---- Frames ---- */

TRP_INLINE const int64_t *axis_of(const area_run *j, int axis)
{
    return trp_binding_axis(j->binding, j->program->stream_count, axis);
}

/* Points the cursors at the area's first element. */
TRP_INLINE void rewind_cursors(const area_run *j, trp_area_frame *frame)
{
    for (int i = 0; i < j->program->stream_count; i++)
        frame->cursors[i].plane.base = j->origins[i];
}

TRP_INLINE void advance_cursors(const area_run *j, trp_area_frame *frame, int axis, int64_t count)
{
    const int64_t *strides = axis_of(j, axis) + 1;
    for (int i = 0; i < j->program->stream_count; i++)
        frame->cursors[i].plane.base =
            trp_advance(frame->cursors[i].plane.base, count * strides[i]);
}

/* Moves the cursors by a flat position over the axes from `axis` on. */
static void advance_to_plane(const area_run *j, trp_area_frame *frame, int axis, int64_t plane)
{
    for (; plane != 0; axis++) {
        int64_t size = axis_of(j, axis)[0];
        int64_t outer = plane < size ? 0 : plane / size;
        advance_cursors(j, frame, axis, plane - outer * size);
        plane = outer;
    }
}

/* With empty rows, what only their elements need may not exist. */
static void replace_missing_streams(const area_run *j, trp_area_frame *frame)
{
    static const int64_t zero;
    if (j->program->by_rows && j->binding->reduce.row_length == 0)
        for (int i = 0; i < j->program->stream_count; i++)
            if (!j->program->streams[i].outlasts_rows)
                frame->cursors[i].plane.base = (char *)&zero;
}

/* Sets the places that never move. */
TRP_INLINE trp_area_frame *open_bare_frame(const trp_area_program *program, char *memory)
{
    trp_area_frame *frame = (trp_area_frame *)memory;
    frame->program = program;
    frame->streaming = frame->paired = false;
    frame->prefetch_count = 0;
    frame->vectors = TRP_BLOCK_VECTORS;
    frame->places[0] = (trp_area_place){memory};
    for (int i = program->first_fixed_place, end = program->place_count; i < end; i++) {
        const trp_area_slot slot = program->slots[i];
        char *base = slot.storage == TRP_STORAGE_CONSTANT ? (char *)program->constants : memory;
        int step = slot.storage == TRP_STORAGE_TEMPORARY ? TRP_LANES * slot.width : 0;
        frame->places[i] = trp_place_at(base + slot.offset, 0, step);
    }
    return frame;
}

TRP_INLINE trp_area_frame *open_frame(const area_run *j, char *memory)
{
    const trp_area_program *program = j->program;
    trp_area_frame *frame = open_bare_frame(program, memory);
    frame->binding = j->binding;
    const int64_t *across = axis_of(j, TRP_ACROSS) + 1, *down = axis_of(j, TRP_DOWN) + 1;
    for (int i = 0; i < program->stream_count; i++) {
        frame->cursors[i].plane.across = across[i];
        frame->cursors[i].plane.down = down[i];
        frame->cursors[i].staged_rows = 0;
    }
    rewind_cursors(j, frame);
    const trp_pass *uniform = &program->passes[TRP_UNIFORM_PASS];
    if (uniform->use_count || uniform->steps) {
        replace_missing_streams(j, frame);
        TRP_ISA(run_tile)(frame, uniform, 0, 0, 1, 1);
    }
    frame->streaming = j->binding->streaming;
    for (int i = 0; i < j->binding->prefetch_count; i++)
        frame->prefetches[i] = (trp_prefetch){0};
    return frame;
}

/* The worker before this one has prefetched into the start of this task's outputs, and holds those
 * lines. Asked for at once, they cost one trip between the cores, and not one for every few. */
static void fetch_outputs(const trp_area_frame *frame, int64_t row, int64_t column, int64_t rows,
                          int64_t columns)
{
    const trp_area_program *program = frame->program;
    /* If rows are divided, as an image's channels may be, each has such a start. */
    const bool divided =
        columns < *trp_binding_axis(frame->binding, program->stream_count, TRP_ACROSS);
    const int runs = divided ? (int)TRP_MIN(rows, 4) : 1;
    for (uint64_t left = program->written_streams; left; left &= left - 1) {
        const int i = __builtin_ctzll(left);
        const trp_area_view *plane = &frame->cursors[i].plane;
        if (plane->across != program->streams[i].size)
            continue;
        const char *first = trp_advance(plane->base, row * plane->down + column * plane->across);
        const int64_t size = TRP_MIN(
            columns * plane->across + (divided ? 0 : (rows - 1) * plane->down),
            TRP_AREA_OVERRUN_BYTES / (runs * __builtin_popcountll(program->written_streams)));
        for (int run = 0; run < runs; run++)
            for (int64_t at = 0; at < size; at += TRP_CACHE_LINE)
                trp_cpu_prefetch_to_write(trp_advance(first, run * plane->down + at));
    }
}

TRP_INLINE bool is_shared_in_cache(const trp_area_binding *binding)
{
    return binding->tasks > 1 && !binding->streaming;
}

/* Comes before a pass over so many elements. */
TRP_INLINE bool must_stop(const trp_area_program *program, int64_t elements)
{
    return trp_cpu_must_stop(program->kernel.device,
                             elements * (program->cost + 64) / TRP_BLOCK_LANES + 32);
}

/* False if the launch must stop. */
TRP_INLINE bool run_tiles(trp_area_frame *frame, const trp_pass *pass, int64_t first_row,
                          int64_t rows, int64_t first_column, int64_t columns)
{
    const int64_t *tile = frame->binding->tile;
    for (int64_t row = 0; row < rows; row += tile[TRP_DOWN]) {
        const int64_t height = TRP_MIN(rows - row, tile[TRP_DOWN]);
        for (int64_t column = 0; column < columns; column += tile[TRP_ACROSS]) {
            const int64_t width = TRP_MIN(columns - column, tile[TRP_ACROSS]);
            if (must_stop(frame->program, height * width))
                return false;
            TRP_ISA(run_tile)(frame, pass, first_row + row, first_column + column, height, width);
        }
    }
    return true;
}

/* ---- Areas without reductions ---- */

/* Makes `row` of the plane fall on the results' row `done`. */
static void point_at_results(const area_run *j, trp_area_frame *frame, int64_t row, int64_t done)
{
    const trp_cpu_tile *tile = j->results;
    for (int i = 0; i < j->program->stream_count; i++) {
        if (j->program->streams[i].source != TRP_STREAM_RESULT)
            continue;
        ptrdiff_t size = j->program->streams[i].size, down = tile->row_stride * size;
        char *origin = trp_advance(tile->results, (done - row) * down - tile->first_column * size);
        frame->cursors[i].plane = (trp_area_view){origin, size, down};
    }
}

/* The rows are a flat range over all planes. */
TRP_INLINE void run_map(const area_run *j, char *memory, int64_t first_row, int64_t rows,
                        int64_t first_column, int64_t columns)
{
    trp_area_frame *frame = open_frame(j, memory);
    const int64_t height = axis_of(j, TRP_DOWN)[0];
    int64_t plane = first_row < height ? 0 : first_row / height, row = first_row - plane * height;
    /* `next` planes follow the current one along the first axis beyond the plane. */
    for (int64_t done = 0, next = 0; done < rows; plane++, row = 0) {
        if (next > 0) {
            advance_cursors(j, frame, 2, 1);
            next--;
        } else if (plane > 0) {
            rewind_cursors(j, frame);
            advance_to_plane(j, frame, 2, plane);
            next = axis_of(j, 2)[0] - 1 - plane % axis_of(j, 2)[0];
        }
        if (j->results)
            point_at_results(j, frame, row, done);
        int64_t count = TRP_MIN(rows - done, height - row);
        if (done == 0 && is_shared_in_cache(j->binding))
            fetch_outputs(frame, row, first_column, count, columns);
        if (!run_tiles(frame, &j->program->passes[TRP_MAP_PASS], row, count, first_column, columns))
            return;
        done += count;
    }
}

/* The way of most small launches, which cannot afford cursors and tiles. */
__attribute__((noinline)) static void
run_flat(const trp_area_program *program, const trp_area_binding *binding, const trp_call *call)
{
    char *memory = trp_cpu_address(call->workspace);
    trp_area_frame *frame = open_bare_frame(program, memory);
    const trp_area_stream *stream = program->streams;
    for (int place = 1, last = program->stream_count; place <= last; place++, stream++) {
        char *first = trp_cpu_address(call->buffers[stream->index]);
        if (stream->per_element) {
            frame->places[place] = trp_place_at(first, stream->size, TRP_LANES * stream->size);
        } else {
            frame->places[place] = (trp_area_place){memory + binding->table[place]};
            vf_store(frame->places[place].base, vf_splat(*(const float_unaligned *)first));
        }
    }
    if (program->passes[TRP_UNIFORM_PASS].steps)
        TRP_ISA(run_row)(frame, &program->passes[TRP_UNIFORM_PASS], TRP_BLOCK_LANES);
    TRP_ISA(run_row)(frame, &program->passes[TRP_MAP_PASS], binding->tile[TRP_ACROSS]);
}

static void run_map_task(void *context, size_t task, size_t worker)
{
    (void)worker;
    const area_run *j = context;
    const trp_map_plan *plan = &j->binding->map;
    char *memory = trp_cpu_scratch(j->program->kernel.device, task, j->binding->worker_size, NULL);
    if (!memory)
        return;
    int64_t band = task ? (int64_t)task / plan->column_tasks : 0, row = band * plan->task_rows;
    int64_t column = ((int64_t)task - band * plan->column_tasks) * plan->task_columns;
    run_map(j, memory, row, TRP_MIN(plan->rows - row, plan->task_rows), column,
            TRP_MIN(axis_of(j, TRP_ACROSS)[0] - column, plan->task_columns));
    if (j->binding->bypassed)
        vf_finish_streaming();
}

/* Apart from run_epilogue, so that a tiny tile does not pay for this one's stack frame. */
__attribute__((noinline)) static void run_large_epilogue(const trp_area_program *program,
                                                         const trp_area_binding *binding,
                                                         const trp_buffer *buffers,
                                                         const trp_cpu_tile *tile, void *scratch)
{
    area_run j;
    open_job(&j, program, binding, buffers, scratch);
    j.results = tile;
    run_map(&j, scratch, tile->first_row, tile->rows, tile->first_column, tile->columns);
}

static void run_epilogue(const trp_area_program *program, const trp_area_binding *binding,
                         const trp_buffer *buffers, const trp_cpu_tile *tile, void *scratch)
{
    const int64_t width = trp_binding_axis(binding, program->stream_count, TRP_ACROSS)[0];
    const int vector_rows = tile->columns == width ? binding->vector_rows : 1;
    if (trp_is_tiny(program, binding, tile->rows, tile->columns, TRP_LANES, vector_rows))
        TRP_ISA(run_tiny)(program, binding, buffers, tile, vector_rows);
    else
        run_large_epilogue(program, binding, buffers, tile, scratch);
}

/* ---- Areas with reductions ---- */

typedef struct group {
    const area_run *job;
    char *memory; /* Its row values and caches. */
    int64_t plane, first, count;
    const trp_pass *pass;
} group;

TRP_INLINE bool reduces_across(const area_run *j)
{
    return j->binding->walk == TRP_WALK_REDUCE_ACROSS;
}

/* Each chunk that is under way has its own copy of the row values. */
TRP_INLINE char *row_values(const group *g, int64_t copy)
{
    return g->memory + copy * g->job->program->row_words * g->job->binding->reduce.row_lanes * 4;
}

static void attach_group(const group *g, trp_area_frame *frame)
{
    frame->row_values = g->memory;
    frame->caches = g->memory + g->job->binding->reduce.cache_offset;
}

/* Points the cursors at the group's start in one plane of its rows. */
static void enter_plane(const group *g, trp_area_frame *frame, int64_t row_plane)
{
    const area_run *j = g->job;
    const trp_reduce_plan *plan = &j->binding->reduce;
    bool across = reduces_across(j);
    rewind_cursors(j, frame);
    replace_missing_streams(j, frame);
    advance_cursors(j, frame, across ? TRP_DOWN : TRP_ACROSS, g->first);
    advance_to_plane(j, frame, plan->row_rank, g->plane);
    advance_to_plane(j, frame, 2, row_plane);
    int64_t height = across ? j->binding->tile[TRP_DOWN] : axis_of(j, TRP_DOWN)[0];
    frame->cache_start = row_plane * height * plan->cache_pitch;
}

TRP_INLINE void start_totals(const group *g, trp_area_frame *frame, int64_t copy)
{
    frame->totals = row_values(g, copy);
    for (int i = 0; i < g->pass->reduction_count; i++) {
        const trp_area_step *step = &g->pass->reductions[i];
        const vf identity = trp_repeat(step->identity[0], step->identity[1]);
        char *totals = trp_row_values(frame, frame->totals, step->out);
        const int64_t size = g->count * frame->program->slots[step->out].width;
        for (int64_t at = 0; at < size; at += TRP_VECTOR_BYTES)
            vf_store(totals + at, identity);
    }
}

/* The cursors start and end in the group's first plane. */
static void run_chunk(const group *g, trp_area_frame *frame, int64_t chunk, int64_t copy)
{
    const trp_reduce_plan *plan = &g->job->binding->reduce;
    bool across = reduces_across(g->job);
    const int64_t extent = axis_of(g->job, across ? TRP_ACROSS : TRP_DOWN)[0];
    int64_t start = chunk * plan->chunk_length, plane = start < extent ? 0 : start / extent;
    int64_t left = TRP_MIN(plan->row_length - start, plan->chunk_length);
    start_totals(g, frame, copy);
    for (start -= plane * extent; left > 0; start = 0, plane++) {
        if (plane > 0)
            enter_plane(g, frame, plane);
        int64_t count = TRP_MIN(left, extent - start);
        if (!run_tiles(frame, g->pass, across ? 0 : start, across ? g->count : count,
                       across ? start : 0, across ? count : g->count))
            break;
        left -= count;
    }
    if (plane > 1)
        enter_plane(g, frame, 0);
}

static void run_chunk_task(void *context, size_t chunk, size_t worker)
{
    (void)worker;
    const group *g = context;
    const trp_area_binding *binding = g->job->binding;
    char *memory =
        trp_cpu_scratch(g->job->program->kernel.device, chunk, binding->worker_size, NULL);
    if (!memory)
        return;
    trp_area_frame *frame = open_frame(g->job, memory);
    attach_group(g, frame);
    enter_plane(g, frame, 0);
    run_chunk(g, frame, (int64_t)chunk, (int64_t)chunk);
    if (binding->bypassed)
        vf_finish_streaming();
}

/* Takes the totals of so many copies, after the first, into the first. */
static void join_chunks(const group *g, const trp_area_frame *frame, int64_t copies)
{
    for (int i = 0; i < g->pass->reduction_count; i++) {
        const trp_area_step *step = &g->pass->reductions[i];
        char *totals = trp_row_values(frame, g->memory, step->out);
        const ptrdiff_t apart = row_values(g, 1) - g->memory;
        const trp_area_place others = {totals + apart, frame->program->slots[step->out].width,
                                       apart};
        step->reducer->join(totals, &others, &others, copies, g->count);
    }
}

static void run_elements(group *g, trp_area_frame *frame)
{
    const trp_reduce_plan *plan = &g->job->binding->reduce;
    if (plan->one_tile) {
        const bool across = reduces_across(g->job);
        start_totals(g, frame, 0);
        TRP_ISA(run_tile)
        (frame, g->pass, 0, 0, across ? g->count : plan->row_length,
         across ? plan->row_length : g->count);
        return;
    }
    if (plan->shares_chunks) {
        trp_cpu_parallel_for(g->job->program->kernel.device, plan->chunks, run_chunk_task, g);
        join_chunks(g, frame, plan->chunks - 1);
        return;
    }
    for (int64_t chunk = 0; chunk < plan->chunks && !must_stop(g->job->program, 0); chunk++) {
        run_chunk(g, frame, chunk, chunk > 0);
        if (chunk > 0)
            join_chunks(g, frame, 1);
    }
}

static void run_group(group *g, trp_area_frame *frame)
{
    const trp_area_program *program = g->job->program;
    for (int index = TRP_UNIFORM_PASS + 1; index < program->pass_count; index++) {
        g->pass = &program->passes[index];
        if (index % 2 == 0 && (g->pass->steps || g->pass->reduction_count))
            run_elements(g, frame);
        else if (g->pass->steps)
            TRP_ISA(run_tile)(frame, g->pass, 0, 0, 1, g->count);
    }
}

static void run_groups_task(void *context, size_t task, size_t worker)
{
    (void)worker;
    const area_run *j = context;
    const trp_area_binding *binding = j->binding;
    const trp_reduce_plan *plan = &binding->reduce;
    /* Chunks that are shared out take the scratch. */
    group g = {j, plan->shares_chunks
                      ? j->workspace
                      : trp_cpu_scratch(j->program->kernel.device, task,
                                        plan->group_size + binding->worker_size, NULL)};
    if (!g.memory)
        return;
    trp_area_frame *frame = open_frame(j, g.memory + plan->group_size);
    attach_group(&g, frame);

    const int axis = reduces_across(j) ? TRP_DOWN : TRP_ACROSS;
    const int64_t first = (int64_t)task * plan->task_groups, size = binding->tile[axis];
    const int64_t extent = axis_of(j, axis)[0];
    g.plane = first / plan->plane_groups;
    g.first = first % plan->plane_groups * size;
    enter_plane(&g, frame, 0);
    if (reduces_across(j) && is_shared_in_cache(binding))
        fetch_outputs(frame, 0, 0, TRP_MIN(extent - g.first, size), axis_of(j, TRP_ACROSS)[0]);
    for (int64_t left = TRP_MIN(plan->groups - first, plan->task_groups);;) {
        g.count = TRP_MIN(extent - g.first, size);
        run_group(&g, frame);
        if (--left == 0 || must_stop(j->program, plan->one_tile ? g.count * plan->row_length : 0))
            break;
        g.first += size;
        if (g.first < extent) {
            advance_cursors(j, frame, axis, size);
        } else {
            g.first = 0;
            g.plane++;
            enter_plane(&g, frame, 0);
        }
    }
    if (binding->bypassed)
        vf_finish_streaming();
}

/* ---- The family ---- */

static bool supports(const trp_launch *launch)
{
    return launch->primitive == TRP_PRIM_AREA;
}

static trp_status prepare(const trp_cpu_device *device, const trp_launch *const *launches,
                          size_t count, trp_prepared *out, trp_error *error)
{
    (void)count;
    trp_area_program *program;
    trp_status status = trp_area_compile(device, launches[0], &program, error);
    if (status == TRP_OK) {
        out->kernel = program;
        out->binding_size = program->binding_size;
    }
    return status;
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *error)
{
    const trp_area_program *program = kernel;
    const trp_reduce_plan *plan = &((trp_area_binding *)binding)->reduce;
    *out_workspace = trp_area_bind(program, launches[0], binding);
    if (program->by_rows && plan->row_length > program->max_row_length)
        return trp_cpu_fail(error, TRP_ERR_LIMIT,
                            "a reduction over %lld elements is past the limit of %lld",
                            (long long)plan->row_length, (long long)program->max_row_length);
    return TRP_OK;
}

/* Apart from launch, as run_large_epilogue is. */
__attribute__((noinline)) static void run_tasks(const trp_call *call)
{
    const trp_area_binding *binding = call->binding;
    area_run j;
    open_job(&j, call->kernel, binding, call->buffers, trp_cpu_address(call->workspace));
    trp_cpu_parallel_for(j.program->kernel.device, binding->tasks,
                         binding->walk == TRP_WALK_MAP ? run_map_task : run_groups_task, &j);
}

static trp_status launch(const trp_call *call)
{
    const trp_area_binding *binding = call->binding;
    if (binding->walk == TRP_WALK_TINY) {
        const trp_cpu_tile all = {.rows = binding->tile[TRP_DOWN],
                                  .columns = binding->tile[TRP_ACROSS]};
        TRP_ISA(run_tiny)(call->kernel, binding, call->buffers, &all, binding->vector_rows);
    } else if (binding->walk == TRP_WALK_FLAT) {
        run_flat(call->kernel, binding, call);
    } else {
        run_tasks(call);
    }
    return TRP_OK;
}

const trp_cpu_family TRP_ISA(area_family) = {
    .supports = supports, .prepare = prepare, .bind = bind, .launch = launch};

const trp_cpu_machine TRP_ISA(machine) = {.lanes = TRP_LANES,
                                          .frame_size = sizeof(trp_area_frame),
                                          .handlers = TRP_ISA(handlers),
                                          .lanewise = &TRP_ISA(lanewise),
                                          .reducers = TRP_ISA(reducers),
                                          .run_epilogue = run_epilogue,
                                          .run_tiny_product = TRP_ISA(run_tiny_product)};
