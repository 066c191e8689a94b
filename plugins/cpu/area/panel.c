/* Covers a panel with blocks. A block that would stick out is moved back to overlap its neighbour,
 * or, where that cannot be done, runs on copies. */
#include "area/frame.h"

TRP_INLINE void run_block(trp_area_frame *frame, const trp_area_step *step, ptrdiff_t x,
                          trp_way way)
{
    const vf none = {0}, *v = frame->paused;
    step = ((trp_handler *)step->handlers[way])(step, frame->places, x, way, none, none, none, none,
                                                none, none, none, none);
    while (__builtin_expect(step != NULL, 0))
        step = ((trp_handler *)step->handlers[way])(step, frame->places, x, way, v[0], v[1], v[2],
                                                    v[3], v[4], v[5], v[6], v[7]);
}

/* Steps know only of columns, so the places move from row to row. */
TRP_INLINE void descend(trp_area_frame *frame, const trp_pass *pass, int64_t rows)
{
    for (const trp_area_use *use = pass->uses, *end = use + pass->use_count; use < end; use++) {
        trp_area_place *place = &frame->places[use->place];
        place->base = trp_advance(place->base, rows * place->down);
    }
}

/* ---- Edges ---- */

/* The part of a block that lies in the panel: so many vectors, of which the last, or each if the
 * block goes down the rows, has so many lanes. */
typedef struct edge {
    int vectors, lanes;
    bool down;
} edge;

/* Copies the lanes within the edge, each of so many words. Coming in, the rest of a vector is zero.
 */
TRP_INLINE void copy_inside(edge inside, char *whole, trp_area_block part, int words, bool in)
{
    const int last = inside.vectors - 1;
    for (int k = 0; k <= last; k++) {
        const int count = (k < last && !inside.down ? TRP_LANES : inside.lanes) * words;
        for (int half = 0; half < words; half++, whole += TRP_VECTOR_BYTES) {
            int some =
                words == 1 ? count : TRP_MIN(TRP_MAX(count - half * TRP_LANES, 0), TRP_LANES);
            char *there = part.first + k * part.step + (some ? half * TRP_VECTOR_BYTES : 0);
            if (count == TRP_LANES * words)
                vf_store(in ? whole : there, vf_load(in ? there : whole));
            else if (in)
                vf_store(whole, vf_load_part(there, some));
            else
                vf_store_part(there, vf_load(whole), some);
        }
    }
}

static void copy_bytes_out(edge inside, char *whole, trp_area_block part)
{
    const trp_area_view to = {part.first, 1, part.step}, from = {whole, 4, TRP_VECTOR_BYTES};
    if (inside.down)
        TRP_ISA(storers)[TRP_U8](&to, &from, inside.vectors, inside.lanes);
    else
        TRP_ISA(storers)[TRP_U8](&to, &from, 1, (inside.vectors - 1) * TRP_LANES + inside.lanes);
}

TRP_INLINE void run_on_copies(trp_area_frame *frame, const trp_pass *pass, ptrdiff_t x, edge inside)
{
    const trp_area_use *const uses = pass->uses, *const end = uses + pass->use_count;
    trp_area_place originals[pass->use_count + 1], *original = originals;
    char *copy = (char *)frame + frame->program->edge_offset;
    for (const trp_area_use *use = uses; use < end; use++, original++) {
        const trp_area_use u = *use;
        trp_area_place *place = &frame->places[u.place];
        *original = *place;
        trp_area_block part = trp_block_at(place, x);
        /* No vector is left as it was found: denormals are slow. */
        bool repeats = u.read && !u.written && inside.vectors == 1;
        if (u.read && !repeats) {
            EACH_VECTOR(k)
                vf_store(copy + k * TRP_VECTOR_BYTES, (vf){0});
        }
        if (u.read && u.width == 4)
            copy_inside(inside, copy, part, 1, true);
        else if (u.read)
            copy_inside(inside, copy, part, 2, true);
        *place = trp_place_at(copy, 0, repeats ? 0 : TRP_LANES * u.width);
        copy += TRP_BLOCK_LANES * u.width;
    }
    frame->vectors = inside.vectors;
    run_block(frame, pass->steps, x, TRP_WAY_ANY);
    frame->vectors = TRP_BLOCK_VECTORS;
    original = originals;
    for (const trp_area_use *use = uses; use < end; use++, original++) {
        const trp_area_use u = *use;
        trp_area_place *place = &frame->places[u.place];
        if (original->across == 1)
            copy_bytes_out(inside, place->base, trp_block_at(original, x));
        else if (u.written && u.width == 4)
            copy_inside(inside, place->base, trp_block_at(original, x), 1, false);
        else if (u.written)
            copy_inside(inside, place->base, trp_block_at(original, x), 2, false);
        *place = *original;
    }
}

/* Elements can be computed twice unless the pass overwrites what it reads. */
static bool can_overlap(const trp_area_frame *frame, const trp_pass *pass)
{
    const trp_area_use *const end = pass->uses + pass->use_count;
    for (const trp_area_use *written = pass->uses; written < end; written++)
        for (const trp_area_use *read = pass->uses; written->written && read < end; read++)
            if (read->read && frame->places[read->place].base == frame->places[written->place].base)
                return false;
    return true;
}

/* ---- Areas too large for the caches ---- */

/* Outputs that go past the caches. The pass may read back what it writes, so it makes each block in
 * a copy first. */
typedef struct bypass {
    int count;
    struct diversion {
        trp_area_place *place, original;
    } outputs[TRP_MAX_OPERANDS];
} bypass;

TRP_INLINE bool is_bypassed(const trp_area_frame *frame, const trp_area_use *use)
{
    return use->storage == TRP_STORAGE_STREAM && frame->binding->bypassed >> use->place & 1 &&
           !frame->binding->table[use->place];
}

/* What has just been read is better left there. */
static bool writes_past_caches(const trp_area_frame *frame, const trp_pass *pass)
{
    for (const trp_area_use *use = pass->uses; use < pass->uses + pass->use_count; use++)
        if (is_bypassed(frame, use))
            return can_overlap(frame, pass);
    return false;
}

/* Only aligned vectors can go past the caches. */
static void start_bypass(trp_area_frame *frame, const trp_pass *pass, bypass *out)
{
    char *copy = (char *)frame + frame->program->edge_offset;
    for (const trp_area_use *use = pass->uses; use < pass->uses + pass->use_count; use++) {
        trp_area_place *place = &frame->places[use->place];
        if (!is_bypassed(frame, use) ||
            ((uintptr_t)place->base | place->step | place->pair) % TRP_VECTOR_BYTES != 0)
            continue;
        out->outputs[out->count++] = (struct diversion){place, *place};
        *place = trp_place_at(copy, 0, TRP_VECTOR_BYTES);
        copy += TRP_BLOCK_LANES * 4;
    }
}

TRP_INLINE void end_bypass(bypass *active)
{
    for (; active->count > 0; active->count--)
        *active->outputs[active->count - 1].place = active->outputs[active->count - 1].original;
}

TRP_INLINE void prefetch_some(trp_prefetch *ahead)
{
    uintptr_t next = ahead->next, end = ahead->end;
    for (int left = ahead->pairs_per_block; left > 0; left--, next += 2 * TRP_CACHE_LINE) {
        if (next >= end) {
            if (ahead->runs <= 0)
                break;
            ahead->runs--;
            ahead->end = end += ahead->run_pitch;
            next = end - ahead->run_size;
        }
        __builtin_prefetch((void *)next, 0, 2);
        __builtin_prefetch((void *)(next + TRP_CACHE_LINE), 0, 2);
    }
    ahead->next = next;
}

TRP_INLINE void run_streaming(trp_area_frame *frame, const trp_pass *pass, const bypass *active,
                              ptrdiff_t x, trp_way way)
{
    for (int i = 0; i < frame->prefetch_count; i++)
        prefetch_some(&frame->prefetches[i]);
    run_block(frame, pass->steps, x, way);
    for (int i = 0; i < active->count; i++) {
        const char *made = active->outputs[i].place->base;
        const trp_area_block to = trp_block_at(&active->outputs[i].original, x);
        EACH_VECTOR(k)
            vf_stream(trp_vector_of(to, k), vf_load(made + k * TRP_VECTOR_BYTES));
    }
}

/* ---- Panels ---- */

/* Runs whole blocks on the current row, from column x up to `end`. */
TRP_INLINE void run_whole(trp_area_frame *frame, const trp_pass *pass, const bypass *active,
                          ptrdiff_t x, ptrdiff_t end, int width, trp_way way)
{
    const trp_area_step *steps = pass->steps;
    if (frame->prefetch_count || active->count) {
        for (; x < end; x += width)
            run_streaming(frame, pass, active, x, way);
    } else {
        for (; x < end; x += width)
            run_block(frame, steps, x, way);
    }
}

/* Does the last `rest` columns of the current row, which are less than a block. */
static void finish_row(trp_area_frame *frame, const trp_pass *pass, int64_t columns, int rest)
{
    const edge inside = {(unsigned)(rest + TRP_LANES - 1) / TRP_LANES, (rest - 1) % TRP_LANES + 1};
    run_on_copies(frame, pass, columns - rest, inside);
}

/* For blocks that are so many vectors wide. */
TRP_INLINE void orient(trp_area_frame *frame, const trp_pass *pass, int width)
{
    for (const trp_area_use *use = pass->uses, *end = use + pass->use_count; use < end; use++) {
        trp_area_place *place = &frame->places[use->place];
        const ptrdiff_t step = width == 1 ? place->down : place->across * TRP_LANES;
        place->step = step;
        place->pair = width == 2 ? place->down : 2 * step;
    }
}

/* With blocks that lie along the rows. If it `returns`, the places end at the first row again. */
TRP_INLINE void run_along(trp_area_frame *frame, const trp_pass *pass, int64_t rows,
                          int64_t columns, bool returns)
{
    const int rest = (int)(columns & (TRP_BLOCK_LANES - 1));
    const bool overlaps = rest && columns > rest && can_overlap(frame, pass);
    const trp_way way =
        frame->binding->walk == TRP_WALK_REDUCE_ACROSS ? TRP_WAY_IN_ONE_ROW : TRP_WAY_ANY;
    bypass active;
    active.count = 0;
    const bool bypasses = frame->streaming && writes_past_caches(frame, pass);
    orient(frame, pass, TRP_BLOCK_VECTORS);
    for (int64_t y = 0;; descend(frame, pass, 1)) {
        if (bypasses)
            start_bypass(frame, pass, &active);
        run_whole(frame, pass, &active, 0, columns - rest, TRP_BLOCK_LANES, way);
        end_bypass(&active);
        if (overlaps)
            run_block(frame, pass->steps, columns - TRP_BLOCK_LANES, way);
        else if (rest)
            finish_row(frame, pass, columns, rest);
        if (++y == rows)
            break;
    }
    if (rows > 1 && returns)
        descend(frame, pass, 1 - rows);
}

/* With blocks `width` vectors wide that go down the rows, from column `first` on. Unless it
 * `overlaps`, the edges run on copies, for which the width must be 1. */
TRP_INLINE void run_down(trp_area_frame *frame, const trp_pass *pass, int64_t rows, int64_t first,
                         int64_t columns, int width, bool overlaps)
{
    const int lanes = width * TRP_LANES, tall = TRP_BLOCK_VECTORS / width;
    const int rest = (int)((columns - first) & (lanes - 1));
    bypass active;
    active.count = 0;
    const bool bypasses = frame->streaming && writes_past_caches(frame, pass);
    orient(frame, pass, width);
    frame->paired = width == 2;
    int64_t y = 0;
    for (int height = (int)TRP_MIN(rows, tall);;) {
        int64_t x = first;
        if (height == tall) {
            if (bypasses)
                start_bypass(frame, pass, &active);
            run_whole(frame, pass, &active, first, x = columns - rest, lanes, TRP_WAY_ANY);
            end_bypass(&active);
        }
        if (rest && overlaps)
            run_block(frame, pass->steps, columns - lanes, TRP_WAY_ANY);
        for (; width == 1 && !overlaps && x < columns; x += TRP_LANES)
            run_on_copies(frame, pass, x,
                          (edge){height, (int)TRP_MIN(columns - x, TRP_LANES), true});

        const int left = (int)TRP_MIN(rows - y - height, tall), by = overlaps ? left : height;
        if (left == 0)
            break;
        descend(frame, pass, by);
        y += by;
        height = overlaps ? tall : left;
    }
    frame->paired = false;
    if (y > 0 && pass->reduction_count)
        descend(frame, pass, -y);
}

/* Short rows go in pairs if that costs no more blocks: pairs walk memory more nearly in order,
 * which prefetchers follow better. Returns whether it ran them. */
static bool run_pairs(trp_area_frame *frame, const trp_pass *pass, int64_t rows, int columns)
{
    const int odd = columns % (2 * TRP_LANES), tall = TRP_BLOCK_VECTORS / 2;
    const bool overlaps = odd || rows % tall;
    if (columns < 2 * TRP_LANES || (odd && odd <= TRP_LANES && rows >= TRP_BLOCK_VECTORS) ||
        rows < tall || (overlaps && !can_overlap(frame, pass)))
        return false;
    run_down(frame, pass, rows, 0, columns, 2, overlaps);
    return true;
}

static void run_singles(trp_area_frame *frame, const trp_pass *pass, int64_t rows, int64_t first,
                        int64_t columns)
{
    const bool overlaps = (columns % TRP_LANES || rows % TRP_BLOCK_VECTORS) &&
                          rows >= TRP_BLOCK_VECTORS && columns >= TRP_LANES &&
                          can_overlap(frame, pass);
    run_down(frame, pass, rows, first, columns, 1, overlaps);
}

void TRP_ISA(run_row)(trp_area_frame *frame, const trp_pass *pass, int64_t columns)
{
    const int rest = (int)(columns & (TRP_BLOCK_LANES - 1));
    for (int64_t x = 0; x < columns - rest; x += TRP_BLOCK_LANES)
        run_block(frame, pass->steps, x, TRP_WAY_ANY);
    if (rest && columns > rest && can_overlap(frame, pass))
        run_block(frame, pass->steps, columns - TRP_BLOCK_LANES, TRP_WAY_ANY);
    else if (rest)
        finish_row(frame, pass, columns, rest);
}

/* Whether the rows follow one another in every place, as one long row. */
TRP_INLINE bool is_seamless(const trp_area_frame *frame, const trp_pass *pass, int64_t columns)
{
    for (const trp_area_use *use = pass->uses, *end = use + pass->use_count; use < end; use++)
        if (frame->places[use->place].down != columns * frame->places[use->place].across)
            return false;
    return true;
}

/* Blocks lie along the rows as far as they fit, and then whichever way takes fewer. */
void TRP_ISA(run_panel)(trp_area_frame *frame, const trp_pass *pass, int64_t rows, int64_t columns)
{
    if (rows > 1 && is_seamless(frame, pass, columns)) {
        columns *= rows;
        rows = 1;
    }
    const int rest = (int)(columns & (TRP_BLOCK_LANES - 1));
    if (columns <= TRP_BLOCK_LANES - 2 * TRP_LANES && run_pairs(frame, pass, rows, (int)columns))
        return;
    const int64_t blocks_down = (uint64_t)(rows + TRP_BLOCK_VECTORS - 1) / TRP_BLOCK_VECTORS;
    const bool down = rest && blocks_down * ((unsigned)(rest + TRP_LANES - 1) / TRP_LANES) < rows;
    if (!down || columns > rest)
        run_along(frame, pass, rows, down ? columns - rest : columns,
                  down || pass->reduction_count);
    if (down)
        run_singles(frame, pass, rows, columns - rest, columns);
}
