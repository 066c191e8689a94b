/* Sweeps that find where a row's extreme is, in one reading. Each lane follows its own leader,
 * which then becomes a key that orders as the leaders do, so that totals are plain maxima. */
#include "area/frame.h"
#include "area/wide.h"

/* Independent leaders, enough to hide the latency of one comparison. */
#define CHAINS 4
/* From this many vectors on, a row has that many chains. */
#define LONG_ROW 16
/* Few enough rows for the prefetchers to follow. */
#define BAND 16

typedef struct search {
    bool least, last;
    trp_area_place values, ordinals;
} search;

/* The value is negated in a search for the least. */
typedef struct leader {
    vf value, ordinal;
} leader;

TRP_INLINE leader read_at(search s, int64_t x, int64_t y, int lanes)
{
    const char *at = trp_value_at(&s.values, x, y), *ordinal = trp_value_at(&s.ordinals, x, y);
    const vf value = lanes == TRP_LANES ? vf_load_once(at) : vf_load_part(at, lanes);
    return (leader){s.least ? -value : value, vf_load(ordinal)};
}

/* The challenger comes later in the row. NaN beats every number. */
TRP_INLINE leader challenge(search s, leader best, leader next)
{
    const vi stays = s.last ? ~(next.value >= best.value) & ~vf_is_nan(next.value)
                            : (next.value <= best.value) | vf_is_nan(best.value);
    return (leader){vf_select(stays, best.value, next.value),
                    vf_select(stays, best.ordinal, next.ordinal)};
}

/* The keys of one half of the lanes. Those from `lanes` on are 0. */
TRP_INLINE vul keys_of(search s, leader best, int half, int lanes)
{
    const vi bits = (vi)(best.value + 0), lane = vi_iota() / 2 + half * TRP_LANES / 2;
    const vi high = (bits ^ (bits >> 31 | INT32_MIN)) | vf_is_nan(best.value);
    const vi low = s.last ? (vi)best.ordinal : ~(vi)best.ordinal;
    const vf keys =
        vf_select((vi_iota() & 1) == 0, vf_permute((vf)low, lane), vf_permute((vf)high, lane));
    return (vul)((vi)keys & (lane < lanes));
}

TRP_INLINE vul greater(vul a, vul b)
{
    return (vul)vd_select(a > b, (vd)a, (vd)b);
}

TRP_INLINE vul both_halves(search s, leader best, int lanes)
{
    return greater(keys_of(s, best, 0, lanes), keys_of(s, best, 1, lanes));
}

TRP_INLINE vul search_row(search s, int64_t y, int64_t columns)
{
    if (columns < TRP_LANES)
        return both_halves(s, read_at(s, 0, y, (int)columns), (int)columns);
    const leader first = read_at(s, 0, y, TRP_LANES);
    leader best[CHAINS] = {first, first, first, first};
    vul keys = {0};
    int64_t x = TRP_LANES;
    if (columns >= LONG_ROW * TRP_LANES) {
        for (; x + CHAINS * TRP_LANES <= columns; x += CHAINS * TRP_LANES) {
            TRP_UNROLL
            for (int k = 0; k < CHAINS; k++)
                best[k] = challenge(s, best[k], read_at(s, x + k * TRP_LANES, y, TRP_LANES));
        }
        TRP_UNROLL
        for (int k = 1; k < CHAINS; k++)
            keys = greater(keys, both_halves(s, best[k], TRP_LANES));
    }
    /* The last vector is moved back into the row. */
    for (; x < columns; x += TRP_LANES)
        best[0] = challenge(s, best[0], read_at(s, TRP_MIN(x, columns - TRP_LANES), y, TRP_LANES));
    return greater(keys, both_halves(s, best[0], TRP_LANES));
}

TRP_INLINE void search_across(search s, char *totals, int64_t rows, int64_t columns)
{
    for (int64_t y = 0; y < rows; y++, totals += sizeof(uint64_t)) {
        vul keys = search_row(s, y, columns);
        TRP_UNROLL
        for (int apart = TRP_LANES / 2; apart > 1; apart /= 2)
            keys = greater(keys, (vul)vf_permute((vf)keys, vi_iota() ^ apart));
        uint64_t total;
        memcpy(&total, totals, sizeof total);
        total = TRP_MAX(total, keys[0]);
        memcpy(totals, &total, sizeof total);
    }
}

TRP_INLINE void search_column(search s, char *totals, int64_t x, int64_t y, int64_t end, int lanes)
{
    leader best = read_at(s, x, y, lanes);
    while (++y < end)
        best = challenge(s, best, read_at(s, x, y, lanes));
    TRP_UNROLL
    for (int half = 0; half < 2; half++) {
        char *at = totals + x * (int64_t)sizeof(uint64_t) + half * TRP_VECTOR_BYTES;
        vf_store(at, (vf)greater((vul)vf_load(at), keys_of(s, best, half, lanes)));
    }
}

TRP_INLINE void search_down(search s, char *totals, int64_t rows, int64_t columns)
{
    const int rest = (int)(columns & (TRP_LANES - 1));
    for (int64_t y = 0; y < rows; y += BAND) {
        for (int64_t x = 0; x < columns - rest; x += TRP_LANES)
            search_column(s, totals, x, y, TRP_MIN(y + BAND, rows), TRP_LANES);
        if (rest)
            search_column(s, totals, columns - rest, y, TRP_MIN(y + BAND, rows), rest);
    }
}

#define SWEEP(name, way, least, last)                                                          \
    void TRP_ISA(name##_##way)(char *totals, const trp_area_place *v, const trp_area_place *a, \
                               int64_t rows, int64_t columns)                                  \
    {                                                                                          \
        search_##way((search){least, last, *v, *a}, totals, rows, columns);                    \
    }
#define DEFINE(name, least, last) SWEEP(name, across, least, last) SWEEP(name, down, least, last)

TRP_SEARCHES(DEFINE)
