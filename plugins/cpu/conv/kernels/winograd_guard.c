/* Decides which tiles Winograd's method may take. The others are multiplied directly.
 *
 * The transforms mix all of a tile's pixels, so each output's error is in proportion to the length
 * of the whole tile, where the accuracy promise allows only for that of its own window. A tile
 * passes if the two are close for every output. So it fails with an outlier, at the edge of a mask
 * or of silence, and with a NaN or an infinity.
 *
 * Whole numbers must give exact sums, so a channel that has such weights is marked, and counts
 * towards the tile alone. An input whose weight is 0 must not count towards its window either. If
 * no filter has more than z zeros, then with each square capped at c, they hide at most z * c of
 * the window's capped energy. */
#include "conv/kernels/winograd.h"

#define PROMISE 2e-5F
/* Outside these bounds, squares underflow or products may overflow. */
#define LEAST_ENERGY 1e-30F
#define MOST_ENERGY 1e30F
#define MOST_WEIGHT 0x1p23F
/* The cap lets zeros hide this much of a tile, which is a quarter of a typical window. */
#define HIDDEN_SHARE (1.0F / 16)

void TRP_ISA(mark_channels)(const trp_filters *filters, uint32_t *marks)
{
    /* A filter of zeros gives zero by any method. */
    vi is_live = {0}, is_huge = {0};
    for (int64_t c = 0; c < filters->channels; c++) {
        for (int64_t tap = 0; tap < filters->taps; tap++) {
            const vf weight = vf_abs(vf_load(filters->weights + c * filters->channel_stride +
                                             tap * filters->tap_stride));
            is_live |= weight != 0;
            is_huge |= ~(weight < MOST_WEIGHT);
        }
    }
    for (int64_t c = 0; c < filters->channels; c++) {
        /* Filters of halves, quarters and so on are exact when direct, so they count as whole. */
        vi has_whole = is_huge, is_dyadic = is_live;
        for (int64_t tap = 0; tap < filters->taps; tap++) {
            const vf weight = vf_abs(vf_load(filters->weights + c * filters->channel_stride +
                                             tap * filters->tap_stride));
            has_whole |= vf_is_whole(weight) & (filters->marks_zeros ? ~(vi){0} : weight != 0);
            is_dyadic &= vf_is_whole(weight * 256);
        }
        if (vi_any(is_live & (has_whole | is_dyadic)))
            __atomic_store_n(&marks[c], UINT32_MAX, __ATOMIC_RELAXED);
    }
}

static bool has_marks(const uint32_t *marks, int64_t channels)
{
    vi any = {0};
    for (int64_t c = 0; c < channels; c += TRP_LANES)
        any |= (vi)vf_load(marks + c);
    return vi_any(any);
}

/* Adds the squares of a line of pixels to `energies`. */
TRP_INLINE void add_energies(const void *const pixels[SIDE], int64_t channels, vf energies[SIDE])
{
    int64_t c = 0;
    for (; c + TRP_LANES <= channels; c += TRP_LANES) {
        UNROLLED(x, SIDE) {
            const vf value = vf_load_once((const float *)pixels[x] + c);
            energies[x] = vf_fma(value, value, energies[x]);
        }
    }
    if (c < channels) {
        UNROLLED(x, SIDE) {
            const vf value = vf_load_part((const float *)pixels[x] + c, (int)(channels - c));
            energies[x] = vf_fma(value, value, energies[x]);
        }
    }
}

/* Likewise in the channels with no mark. The others' go to `marked`. */
TRP_INLINE void add_unmarked_energies(const void *const pixels[SIDE], int64_t channels,
                                      const uint32_t *marks, vf energies[SIDE], vf *marked)
{
    for (int64_t c = 0; c < channels; c += TRP_LANES) {
        const int64_t lanes = TRP_MIN(channels - c, TRP_LANES);
        const vi mark = (vi)vf_load(marks + c);
        UNROLLED(x, SIDE) {
            vf value = load_lanes((const float *)pixels[x] + c, lanes);
            *marked = vf_fma((vf)((vi)value & mark), value, *marked);
            value = (vf)((vi)value & ~mark);
            energies[x] = vf_fma(value, value, energies[x]);
        }
    }
}

/* Likewise with each square capped, in the channels with no mark. */
TRP_INLINE void add_capped_energies(const void *const pixels[SIDE], int64_t channels,
                                    trp_marks marks, float tile, vf energies[SIDE])
{
    const vf cap = vf_splat(tile * HIDDEN_SHARE / (float)marks.most_zeros);
    for (int64_t c = 0; c < channels; c += TRP_LANES) {
        const int64_t lanes = TRP_MIN(channels - c, TRP_LANES);
        const vf caps = (vf)((vi)cap & ~(vi)vf_load(marks.channels + c));
        UNROLLED(x, SIDE) {
            const vf value = load_lanes((const float *)pixels[x] + c, lanes);
            energies[x] += vf_below(value * value, caps);
        }
    }
}

TRP_INLINE vf sum_of(const vf *terms, int count)
{
    vf sum = terms[0];
    UNROLLED(i, count - 1)
        sum += terms[i + 1];
    return sum;
}

static bool is_blank(const void *const *pixels, int count, int64_t channels)
{
    vi bits = {0};
    for (int i = 0; i < count; i++)
        for (int64_t c = 0; c < channels; c += TRP_LANES)
            bits |= (vi)load_lanes((const float *)pixels[i] + c, TRP_MIN(channels - c, TRP_LANES));
    return !vi_any((bits & INT32_MAX) != 0);
}

/* Each lane of `windows` is the energy of one window. */
TRP_INLINE bool are_close(float tile, vf windows, trp_marks marks, float error)
{
    windows -= marks.most_zeros ? tile * HIDDEN_SHARE : 0;
    const float most_ratio = PROMISE / error;
    return tile < MOST_ENERGY && !vi_any(windows * (most_ratio * most_ratio) < tile);
}

bool TRP_ISA(guard_square)(const void *const pixels[SIDE * SIDE], int64_t channels, trp_marks marks,
                           int64_t lines, int64_t columns, float error)
{
    const bool is_marked = has_marks(marks.channels, channels);
    vf across[OUTPUTS][SIDE], total = {0};
    for (int y = 0; y < SIDE; y++) {
        vf energies[SIDE] = {0};
        if (is_marked)
            add_unmarked_energies(pixels + y * SIDE, channels, marks.channels, energies, &total);
        else
            add_energies(pixels + y * SIDE, channels, energies);
        UNROLLED(x, OUTPUTS)
            across[x][y] = sum_of(energies + x, 3);
        total += across[0][y] + across[3][y];
    }
    const float tile = vf_sum(total);
    if (tile < LEAST_ENERGY)
        return !is_marked && is_blank(pixels, SIDE * SIDE, channels);
    for (int y = 0; marks.most_zeros && y < SIDE; y++) {
        vf energies[SIDE] = {0};
        add_capped_energies(pixels + y * SIDE, channels, marks, tile, energies);
        UNROLLED(x, OUTPUTS)
            across[x][y] = sum_of(energies + x, 3);
    }
    bool passes = true;
    UNROLLED(part, OUTPUTS * OUTPUTS / TRP_LANES) {
        vf windows[TRP_LANES];
        UNROLLED(i, TRP_LANES)
            windows[i] = sum_of(across[i % OUTPUTS] + (part * TRP_LANES + i) / OUTPUTS, 3);
        const vi output = vi_iota() + (int32_t)part * TRP_LANES;
        const vi exists =
            (output / OUTPUTS < (int32_t)lines) & (output % OUTPUTS < (int32_t)columns);
        passes &= are_close(tile, vf_select(exists, fold_lanes(windows, vf_add), vf_splat(tile)),
                            marks, error);
    }
    return passes;
}

bool TRP_ISA(guard_line)(const trp_line_tile *tile)
{
    const bool is_marked = has_marks(tile->marks.channels, tile->channels);
    const void *pixels[SIDE];
    vf energies[SIDE] = {0}, marked = {0};
    for (int64_t line = 0; line < tile->line_count; line++) {
        find_line_pixels(tile, line, pixels);
        if (is_marked)
            add_unmarked_energies(pixels, tile->channels, tile->marks.channels, energies, &marked);
        else
            add_energies(pixels, tile->channels, energies);
    }
    const float total = vf_sum(marked + sum_of(energies, SIDE));
    if (total < LEAST_ENERGY) {
        for (int64_t line = 0; line < tile->line_count; line++) {
            find_line_pixels(tile, line, pixels);
            if (!is_blank(pixels, SIDE, tile->channels))
                return false;
        }
        return !is_marked;
    }
    if (tile->marks.most_zeros) {
        tile_clear(SIDE, 1, energies);
        for (int64_t line = 0; line < tile->line_count; line++) {
            find_line_pixels(tile, line, pixels);
            add_capped_energies(pixels, tile->channels, tile->marks, total, energies);
        }
    }
    vf windows[SIDE - 1];
    UNROLLED(output, SIDE - 1) {
        windows[output] = energies[output];
        UNROLLED(tap, SIDE - 1 - output)
            if (tap + 1 < tile->taps)
                windows[output] += energies[output + tap + 1];
    }
    float least = MOST_ENERGY;
    UNROLLED(output, SIDE - 1) {
        if (output < tile->outputs) {
            const float window = vf_sum(windows[output]);
            least = TRP_MIN(least, window);
        }
    }
    return are_close(total, vf_splat(least), tile->marks, tile->error);
}
