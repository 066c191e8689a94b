#include "area/axis.h"
#include "tuning.h"

#include <stdlib.h>

trp_area_axis *trp_axis_read(trp_axis_pool *pool, int index)
{
    trp_area_axis *read = &pool->axes[pool->count++];
    read->size = pool->launch->area.dims[index];
    for (int i = 0; i < pool->program->stream_count; i++) {
        const trp_area_stream *stream = &pool->program->streams[i];
        if (stream->source == TRP_STREAM_OPERAND)
            read->strides[i] = pool->launch->operands[stream->index].strides[index] * stream->size;
        else
            read->strides[i] = stream->source == TRP_STREAM_POSITION && stream->index == index;
    }
    return read;
}

int64_t trp_axis_read_range(trp_axis_pool *pool, int first, int end, trp_area_axis_list *list)
{
    uint64_t product = 1; /* It may wrap on its way to 0. */
    for (int index = end; index-- > first;) {
        product *= (uint64_t)pool->launch->area.dims[index];
        if (pool->launch->area.dims[index] > 1)
            list->axes[list->count++] = trp_axis_read(pool, index);
    }
    return (int64_t)product;
}

trp_area_axis *trp_axis_unit(trp_axis_pool *pool, bool dense)
{
    trp_area_axis *unit = &pool->axes[pool->count++];
    unit->size = 1;
    for (int i = 0; i < pool->program->stream_count; i++) {
        const trp_area_stream *stream = &pool->program->streams[i];
        unit->strides[i] = dense && stream->per_element ? stream->size : 0;
    }
    return unit;
}

void trp_axis_choose_main_stream(trp_axis_pool *pool)
{
    int best = -1;
    for (int i = 0; i < pool->program->stream_count; i++) {
        const trp_area_stream *stream = &pool->program->streams[i];
        int score = stream->written != pool->program->by_rows;
        for (const trp_area_axis *at = pool->axes; at < pool->axes + pool->count; at++)
            score += at->strides[i] != 0 && stream->source == TRP_STREAM_OPERAND ? 2 : 0;
        if (score > best) {
            best = score;
            pool->main_stream = i;
        }
    }
}

uint64_t trp_axis_distance(const trp_axis_pool *pool, const trp_area_axis *along)
{
    return (uint64_t)llabs(along->strides[pool->main_stream]) - 1;
}

static void move_axis(trp_area_axis_list *list, int from, int to)
{
    trp_area_axis *moved = list->axes[from];
    for (; from > to; from--)
        list->axes[from] = list->axes[from - 1];
    list->axes[to] = moved;
}

void trp_axis_sort(const trp_axis_pool *pool, trp_area_axis_list *list)
{
    for (int i = 1; i < list->count; i++) {
        int to = i;
        while (to > 0 &&
               trp_axis_distance(pool, list->axes[to - 1]) > trp_axis_distance(pool, list->axes[i]))
            to--;
        move_axis(list, i, to);
    }
}

static bool continues(const trp_axis_pool *pool, const trp_area_axis *inner,
                      const trp_area_axis *outer)
{
    for (int i = 0; i < pool->program->stream_count; i++)
        if (outer->strides[i] != inner->strides[i] * inner->size)
            return false;
    return true;
}

void trp_axis_merge(const trp_axis_pool *pool, trp_area_axis_list *list)
{
    int count = 0;
    for (int i = 0; i < list->count; i++) {
        if (count > 0 && continues(pool, list->axes[count - 1], list->axes[i]))
            list->axes[count - 1]->size *= list->axes[i]->size;
        else
            list->axes[count++] = list->axes[i];
    }
    list->count = count;
}

bool trp_axis_transposes(const trp_axis_pool *pool, const trp_area_axis *across,
                         const trp_area_axis *down)
{
    for (int i = 0; i < pool->program->stream_count; i++) {
        int64_t size = pool->program->streams[i].size;
        if (down->strides[i] == size && llabs(across->strides[i]) > size)
            return true;
    }
    return false;
}

void trp_axis_choose_partner(const trp_axis_pool *pool, const trp_area_axis *across,
                             trp_area_axis_list *list, int to)
{
    /* Rows shorter than a vector need their neighbours to fill a cache line. */
    const int64_t enough = across->size < pool->lanes ? 2 * pool->lanes : TRP_AREA_LARGE_PLANE;
    int best = to, crossing = -1;
    for (int i = to; i < list->count; i++) {
        if (crossing < 0 && trp_axis_transposes(pool, across, list->axes[i]))
            crossing = i;
        int64_t size = list->axes[best]->size;
        if (size * across->size < enough && list->axes[i]->size > 2 * size)
            best = i;
    }
    if (crossing >= 0 && (list->axes[crossing]->size * across->size > TRP_AREA_SMALL_PLANE ||
                          list->axes[best]->size <= 2 * list->axes[crossing]->size))
        best = crossing;
    move_axis(list, best, to);
}

void trp_axis_prefer_long(trp_area_axis_list *list)
{
    for (int i = 1; i < list->count; i++)
        if (list->axes[i]->size / 8 > list->axes[0]->size)
            move_axis(list, i, 0);
}

void trp_axis_ignore_element_streams(trp_axis_pool *pool)
{
    for (trp_area_axis *at = pool->axes; at < pool->axes + pool->count; at++)
        for (int i = 0; i < pool->program->stream_count; i++)
            if (!pool->program->streams[i].outlasts_rows)
                at->strides[i] = 0;
}
