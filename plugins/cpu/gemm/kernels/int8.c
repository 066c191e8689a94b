/* Staged rows times panels of weights. A panel is its columns' totals, then [quad][column][4]. The
 * last of a group is only as many vectors wide as it needs. */
#include "gemm/kernels/integer.h"

enum {
    MOST_ROWS = 6
};

static int64_t padded_columns(const trp_byte_kernel *kernel)
{
    return trp_cpu_round_up(kernel->columns, TRP_LANES);
}

size_t TRP_ISA(byte_panels_size)(const trp_byte_kernel *kernel)
{
    return (size_t)(kernel->groups * padded_columns(kernel) * (kernel->quads + 1)) * TRP_QUAD;
}

/* `starts` are where the panel's columns begin. Blocks of k keep what is written in cache. */
static void pack_panel(const trp_byte_kernel *kernel, const int8_t *elements, const int64_t *starts,
                       int64_t count, const trp_axes *depth, int32_t *panel)
{
    const int64_t width = trp_cpu_round_up(count, TRP_LANES);
    const int64_t length = kernel->taps * kernel->channels;
    uint32_t *totals = memset(panel, 0, (size_t)(width * (kernel->quads + 1)) * TRP_QUAD);
    int64_t offsets[64];
    for (int64_t first = 0; first < length; first += TRP_COUNTOF(offsets)) {
        const int64_t block = TRP_MIN(length - first, (int64_t)TRP_COUNTOF(offsets));
        trp_axes_offsets(depth, first, block, offsets);
        for (int64_t column = 0; column < count; column++) {
            const int8_t *from = elements + starts[column];
            int8_t *to = (int8_t *)(panel + (1 + first / TRP_QUAD) * width + column);
            uint32_t total = 0;
            for (int64_t k = 0; k < block; k += TRP_QUAD, to += width * TRP_QUAD) {
                TRP_UNROLL
                for (int i = 0; i < TRP_QUAD; i++)
                    if (k + i < block)
                        total += (uint32_t)(to[i] = from[offsets[k + i]]);
            }
            totals[column] += total;
        }
    }
}

void TRP_ISA(pack_byte_panels)(const trp_byte_kernel *kernel, const int8_t *elements,
                               const trp_axes *columns, const trp_axes *depth, int32_t *packed)
{
    for (int64_t group = 0; group < kernel->groups; group++) {
        for (int64_t first = 0; first < kernel->columns; first += TRP_BYTE_PANEL) {
            int64_t starts[TRP_BYTE_PANEL],
                count = TRP_MIN(TRP_BYTE_PANEL, kernel->columns - first);
            trp_axes_offsets(columns, group * kernel->columns + first, count, starts);
            pack_panel(kernel, elements, starts, count, depth,
                       packed + (group * padded_columns(kernel) + first) * (kernel->quads + 1));
        }
    }
}

/* With no dot product, bytes are multiplied as 16-bit numbers: the instruction that takes them
 * directly would saturate. So the odd ones move to the second half of the room. */
void TRP_ISA(begin_byte_panels)(const trp_byte_task *task)
{
    TRP_ISA(stage_bytes)(task);
    if (task->kernel->has_dot_product)
        return;
    vu *evens = task->staged, *odds = evens + task->sizes->staged_bytes / 2 / sizeof(vu);
    const int64_t vectors = trp_cpu_ceil_div(task->tile.rows * task->kernel->quads, TRP_LANES);
    for (int64_t i = 0; i < vectors; i++) {
        odds[i] = evens[i] >> 8 & 0x00ff00ff;
        evens[i] &= 0x00ff00ff;
    }
}

/* Adds to each lane the products of its four unsigned bytes in a and signed bytes in b. */
TRP_INLINE vu add_dot_product(vu sums, vi a, vi b)
{
    TRP_DOT_PRODUCT("vpdpbusd", sums, a, b);
    return sums;
}

typedef struct tile {
    const int32_t *a; /* Quads, or their even bytes. */
    const vi *panel;
    int32_t *sums;
    int64_t quads, to_odds, sums_stride;
    uint32_t minus_zero;
} tile;

TRP_INLINE void multiply_tile(tile at, int rows, int vectors, bool has_dot_product)
{
    typedef int16_t halves __attribute__((vector_size(TRP_VECTOR_BYTES)));
    typedef uint16_t unsigned_halves __attribute__((vector_size(TRP_VECTOR_BYTES)));
    vu sums[MOST_ROWS][TRP_BYTE_PANEL_VECTORS];
    TRP_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i / vectors][i % vectors] = (vu)at.panel[i % vectors] * at.minus_zero;
    for (int64_t quad = 0; quad < at.quads; quad++) {
        at.panel += vectors;
        TRP_UNROLL
        for (int half = 0; half < 2 - has_dot_product; half++) {
            vi b[TRP_BYTE_PANEL_VECTORS];
            TRP_UNROLL
            for (int v = 0; v < vectors; v++)
                b[v] = has_dot_product
                           ? at.panel[v]
                           : (vi)((halves)((unsigned_halves)at.panel[v] << (half ? 0 : 8)) >> 8);
            TRP_UNROLL
            for (int row = 0; row < rows; row++) {
                vi a = (vi){0} + at.a[half * at.to_odds + row * at.quads + quad];
                TRP_UNROLL
                for (int v = 0; v < vectors; v++) {
                    if (has_dot_product)
                        sums[row][v] = add_dot_product(sums[row][v], a, b[v]);
                    else
                        sums[row][v] += trp_multiply_halves(a, b[v]);
                }
            }
        }
    }
    TRP_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        ((vu *)(at.sums + i / vectors * at.sums_stride))[i % vectors] =
            sums[i / vectors][i % vectors];
}

TRP_INLINE void multiply_panel(tile at, int64_t rows, int vectors, bool has_dot_product)
{
    const int most = has_dot_product ? MOST_ROWS : 4;
    while (rows > 0) {
        const int taken = rows >= most - 1 ? most : 2;
        if (taken == most)
            multiply_tile(at, most, vectors, has_dot_product);
        else
            multiply_tile(at, 2, vectors, has_dot_product);
        rows -= taken;
        at.a += taken * at.quads;
        at.sums += taken * at.sums_stride;
    }
}

TRP_INLINE void multiply_panels(const trp_byte_task *task, bool has_dot_product)
{
    const trp_byte_kernel *kernel = task->kernel;
    const int64_t first =
        task->tile.first_column + task->group * (padded_columns(kernel) - kernel->columns);
    tile at = {.a = task->staged,
               .quads = kernel->quads,
               .to_odds = (int64_t)task->sizes->staged_bytes / 2 / TRP_QUAD,
               .sums_stride = task->tile.row_stride,
               .minus_zero = (uint32_t) - (task->zero_point + (kernel->is_signed ? 128 : 0))};
    for (int64_t column = 0; column < task->tile.columns; column += TRP_BYTE_PANEL) {
        at.panel = (const vi *)(kernel->weights + (first + column) * (kernel->quads + 1));
        at.sums = task->sums + column;
        const int64_t vectors = trp_cpu_ceil_div(task->tile.columns - column, TRP_LANES);
        TRP_UNROLL
        for (int width = 1; width <= TRP_BYTE_PANEL_VECTORS; width++)
            if (width == TRP_MIN(vectors, TRP_BYTE_PANEL_VECTORS))
                multiply_panel(at, task->tile.rows, width, has_dot_product);
    }
}

void TRP_ISA(multiply_byte_panels)(const trp_byte_task *task)
{
    if (TRP_LANES > 4 && task->kernel->has_dot_product)
        multiply_panels(task, true);
    else
        multiply_panels(task, false);
}
