/* Runs attention's tasks, and turns their sums into results. */
#include "attention/kernels/tasks.h"

#include "area/machine.h"
#include "families.h"

void TRP_ISA(gather_queries)(const trp_attention_task *task, trp_range rows, int64_t count,
                             float *to)
{
    const trp_attention_binding *binding = task->binding;
    const float scale = binding->scores.is_known ? task->kernel->form.scale : 1;
    const int64_t depth = binding->depth, pitch = binding->depth_pitch;
    int64_t offsets[TRP_MAX(PANEL_VECTORS * TRP_LANES, TRP_ATTENTION_TASK_ROWS)];
    trp_axes_offsets(&binding->query_rows, rows.first, rows.count, offsets);
    const void *queries = trp_cpu_address(task->buffers[0]);
    const int64_t size = trp_cpu_dtype_size(binding->query.dtype);
    const bool is_readable = binding->query.dtype == TRP_F32 && binding->query.column_stride == 1;
    for (int64_t i = 0; i < count; i++, to += pitch) {
        const void *from = trp_offset_by(queries, offsets[TRP_MIN(i, rows.count - 1)] * size);
        if (!is_readable) {
            trp_matrix_view row = binding->query;
            row.elements = from;
            from = copy_of(row, to, pitch).elements;
        }
        for (int64_t k = 0; k < pitch; k += TRP_LANES)
            vf_store(to + k,
                     load_lanes(trp_offset_by(from, 4 * k), TRP_MIN(depth - k, TRP_LANES)) * scale);
    }
}

trp_row_mask TRP_ISA(row_mask)(const trp_attention_task *task, int64_t row)
{
    const trp_score_form *form = &task->kernel->form;
    const trp_score_binding *scores = &task->binding->scores;
    trp_row_mask mask = {0};
    if (form->bias != TRP_NO_OPERAND)
        mask.bias = trp_offset_by(trp_cpu_address(task->buffers[form->bias]),
                                  4 * trp_axes_offset(&scores->bias_rows, row));
    if (form->visible != TRP_NO_OPERAND)
        mask.visible = trp_offset_by(trp_cpu_address(task->buffers[form->visible]),
                                     trp_axes_offset(&scores->visible_rows, row));
    return mask;
}

trp_mask_effect TRP_ISA(mask_effect)(const trp_score_form *form, const trp_row_mask *masks,
                                     int64_t rows, trp_range keys)
{
    vi changes = {0}, shows = {0}, is_finite = {0};
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t key = keys.first; key < end_of(keys); key += TRP_LANES) {
            const vf mask = mask_at(form, masks[row], key, end_of(keys) - key);
            const vi exists = vi_iota() < (int32_t)(end_of(keys) - key);
            changes |= exists & (mask != 0);
            shows |= exists & ~(mask <= TRP_HIDING_MASK);
            is_finite |= exists & (mask != -INFINITY);
        }
        if (vi_any(changes) && vi_any(shows))
            return TRP_MASK_MIXED;
    }
    return !vi_any(changes) ? TRP_MASK_CLEAR : vi_any(is_finite) ? TRP_MASK_LOW : TRP_MASK_SHUT;
}

static void run_epilogue(const trp_attention_task *task, const trp_area_program *program,
                         int64_t binding_offset, const trp_buffer *buffers, trp_cpu_tile tile)
{
    TRP_ISA(machine).run_epilogue(program, trp_offset_by(task->binding, binding_offset), buffers,
                                  &tile, room_at(task, task->binding->room.epilogue));
}

void TRP_ISA(finish_scores)(const trp_attention_task *task, trp_range rows, trp_range keys,
                            const float *from, float *to)
{
    const trp_attention_kernel *kernel = task->kernel;
    trp_buffer buffers[TRP_MAX_OPERANDS + 2];
    memcpy(buffers, task->buffers, (size_t)kernel->second_matmul * sizeof *buffers);
    /* Where the whole tensor would be, if this block were part of it. */
    buffers[kernel->scores_operand] =
        (trp_buffer){trp_offset_by(to, -4 * (rows.first * BLOCK_KEYS + keys.first))};
    run_epilogue(task, kernel->score_epilogue, kernel->score_binding, buffers,
                 (trp_cpu_tile){from, BLOCK_KEYS, rows.first, rows.count, keys.first, keys.count});
}

bool TRP_ISA(are_finite)(const trp_matrix_view *values)
{
    const int64_t size = trp_cpu_dtype_size(values->dtype);
    vi is_bad = {0};
    for (int64_t key = 0; key < values->rows; key++) {
        for (int64_t i = 0; i < values->columns; i += TRP_LANES) {
            const void *from =
                trp_offset_by(values->elements, (key * values->row_stride + i) * size);
            const vf x = values->dtype == TRP_F16
                             ? load_widened(from, TRP_F16)
                             : load_lanes(from, TRP_MIN(values->columns - i, TRP_LANES));
            is_bad |= ~(vf_abs(x) <= FLT_MAX);
        }
    }
    return !vi_any(is_bad);
}

void TRP_ISA(mix_seen_values)(const trp_matrix_view *values, const float *weights, float kept,
                              float *sums, int64_t stride)
{
    const float *elements = values->elements;
    for (int64_t i = 0; i < values->columns; i++) {
        float sum = 0;
        for (int64_t key = 0; key < values->rows; key++)
            if (weights[key * stride] != 0)
                sum += weights[key * stride] * elements[key * values->row_stride + i];
        sums[i * stride] = sums[i * stride] * kept + sum;
    }
}

static void clear_sums(const trp_attention_binding *binding, float *sums, int64_t rows)
{
    const int64_t pitch = binding->width_pitch + TRP_LANES;
    memset(sums, 0, (size_t)(rows * pitch) * sizeof *sums);
    for (int64_t row = 0; row < rows; row++)
        sums[row * pitch + binding->width_pitch + TRP_LARGEST_SCORE] = -FLT_MAX;
}

static void add_sums(const trp_attention_binding *binding, float *totals, const float *sums,
                     int64_t rows)
{
    const int64_t width = binding->width_pitch, pitch = width + TRP_LANES;
    for (int64_t row = 0; row < rows; row++, totals += pitch, sums += pitch) {
        float *old = totals + width;
        const float *new = sums + width;
        const float largest = TRP_MAX(old[TRP_LARGEST_SCORE], new[TRP_LARGEST_SCORE]);
        const vf both = weight_of((vf){old[TRP_LARGEST_SCORE], new[TRP_LARGEST_SCORE]} - largest);
        const float kept = both[0], added = both[1];
        for (int64_t i = 0; i < width; i += TRP_LANES)
            vf_store(totals + i, vf_load(totals + i) * kept + vf_load(sums + i) * added);
        old[TRP_LARGEST_SCORE] = largest;
        old[TRP_TOTAL_WEIGHT] = old[TRP_TOTAL_WEIGHT] * kept + new[TRP_TOTAL_WEIGHT] * added;
    }
}

static void store_results(const trp_attention_task *task, trp_range rows, float *sums)
{
    const trp_attention_kernel *kernel = task->kernel;
    const trp_attention_binding *binding = task->binding;
    const int64_t width = binding->width, pitch = binding->width_pitch + TRP_LANES;
    const bool is_plain = binding->target != TRP_NO_OPERAND;
    for (int64_t row = 0; row < rows.count; row++) {
        float *from = sums + row * pitch, *to = from;
        if (is_plain)
            to = trp_offset_by(trp_cpu_address(task->buffers[binding->target]),
                               4 * trp_axes_offset(&binding->target_rows, rows.first + row));
        const float total = from[binding->width_pitch + TRP_TOTAL_WEIGHT], factor = 1 / total;
        const bool is_zero = !(total > 0) && (kernel->zeroes_nan || binding->keys == 0);
        for (int64_t i = 0; i < width; i += TRP_LANES)
            store_lanes(to + i, is_zero ? (vf){0} : vf_load(from + i) * factor,
                        TRP_MIN(width - i, TRP_LANES));
    }
    if (!is_plain)
        run_epilogue(task, kernel->result_epilogue, kernel->result_binding,
                     task->buffers + kernel->second_matmul,
                     (trp_cpu_tile){sums, pitch, rows.first, rows.count, 0, width});
}

void TRP_ISA(deliver_sums)(const trp_attention_task *task, trp_range rows, float *sums)
{
    const int64_t pitch = task->binding->width_pitch + TRP_LANES;
    if (task->totals)
        add_sums(task->binding, task->totals + (rows.first - task->rows.first) * pitch, sums,
                 rows.count);
    else
        store_results(task, rows, sums);
}

/* The workspace holds the totals of every row, for each piece in turn. */
static float *totals_of_piece(const trp_call *call, int64_t piece, int64_t row)
{
    const trp_attention_binding *binding = call->binding;
    return (float *)trp_cpu_address(call->workspace) +
           (piece * binding->heads * binding->head_rows + row) * (binding->width_pitch + TRP_LANES);
}

static const void *head_of(const trp_call *call, int operand, const trp_axes *heads, int64_t head,
                           trp_dtype dtype)
{
    return trp_offset_by(trp_cpu_address(call->buffers[operand]),
                         trp_axes_offset(heads, head) * trp_cpu_dtype_size(dtype));
}

static void run_task(const trp_call *call, int64_t number, char *scratch)
{
    const trp_attention_kernel *kernel = call->kernel;
    const trp_attention_binding *binding = call->binding;
    /* Later rows see more keys, so they go first, and the short tasks are left to even things out.
     */
    const int64_t stripe = binding->stripes - 1 - number % binding->stripes;
    number /= binding->stripes;
    const int64_t groups = binding->heads / binding->task_heads;
    const int64_t piece = binding->pieces_outermost ? number / groups : number % binding->pieces;
    trp_attention_task task = {kernel,
                               binding,
                               call->buffers,
                               scratch,
                               .head = binding->pieces_outermost ? number % groups
                                                                 : number / binding->pieces,
                               .tiles = trp_share_of(binding->tiles, binding->stripes, stripe),
                               .key = binding->key,
                               .value = binding->value};
    task.rows = hull_of(rows_of_tile(binding, task.tiles.first),
                        rows_of_tile(binding, end_of(task.tiles) - 1));
    task.rows.first += task.head * binding->head_rows;
    task.rows.count *= binding->task_heads;
    task.key.elements = head_of(call, 1, &binding->key_heads, task.head, task.key.dtype);
    task.value.elements = head_of(call, kernel->second_matmul + 1, &binding->value_heads, task.head,
                                  task.value.dtype);
    if (binding->pieces > 1)
        task.totals = totals_of_piece(call, piece, task.rows.first);
    else if (binding->keys > TRP_ATTENTION_SPAN_KEYS)
        task.totals = room_at(&task, binding->room.totals);
    if (task.totals)
        clear_sums(binding, task.totals, task.rows.count);

    const trp_range keys = overlap_of((trp_range){piece * binding->piece_keys, binding->piece_keys},
                                      (trp_range){0, binding->keys});
    int64_t first = keys.first;
    do {
        task.keys = overlap_of(keys, (trp_range){first, TRP_ATTENTION_SPAN_KEYS});
        (binding->has_few_rows ? TRP_ISA(attend_few_rows) : TRP_ISA(attend_many_rows))(&task);
        first += TRP_ATTENTION_SPAN_KEYS;
    } while (first < end_of(keys) && !trp_cpu_must_stop(kernel->base.device, 0));
    if (task.totals && binding->pieces == 1)
        store_results(&task, task.rows, task.totals);
}

static void run_share(void *context, size_t share, size_t worker)
{
    (void)worker;
    const trp_call *call = context;
    const trp_attention_binding *binding = call->binding;
    const trp_cpu_device *device = ((const trp_cpu_kernel *)call->kernel)->device;
    char *scratch = trp_cpu_scratch(device, share, binding->room.end, NULL);
    const trp_range tasks = trp_share_of(binding->tasks, binding->shares, (int64_t)share);
    const int64_t least_cycles = binding->stripe_rows * (binding->depth + binding->width);
    for (int64_t i = 0; scratch && i < tasks.count && !trp_cpu_must_stop(device, least_cycles); i++)
        run_task(call, tasks.first + i, scratch);
}

static void join_pieces(const trp_call *call)
{
    const trp_attention_kernel *kernel = call->kernel;
    const trp_attention_binding *binding = call->binding;
    const trp_attention_task all = {
        kernel, binding, call->buffers,
        trp_cpu_scratch(kernel->base.device, 0, binding->room.end, NULL)};
    const int64_t rows = binding->heads * binding->head_rows;
    float *totals = totals_of_piece(call, 0, 0);
    if (!all.scratch)
        return;
    for (int64_t piece = 1; piece < binding->pieces; piece++)
        add_sums(binding, totals, totals_of_piece(call, piece, 0), rows);
    store_results(&all, (trp_range){0, rows}, totals);
}

static trp_status launch(const trp_call *call)
{
    const trp_attention_binding *binding = call->binding;
    trp_cpu_parallel_for(((const trp_cpu_kernel *)call->kernel)->device, (size_t)binding->shares,
                         run_share, (void *)call);
    if (binding->pieces > 1)
        join_pieces(call);
    return TRP_OK;
}

const trp_cpu_family TRP_ISA(attention_family) = {trp_attention_supports, trp_attention_prepare,
                                                  trp_attention_release, trp_attention_bind,
                                                  launch};
