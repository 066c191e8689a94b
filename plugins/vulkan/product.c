/* Matmuls and convs, both as BATCHES products of [ROWS, DEPTH] by [DEPTH, COLUMNS]. This file
 * writes how to reach the factors and what to do with a sum; tiled.glsl, vector.glsl or
 * direct.glsl multiplies.
 *
 * A conv's batches are its groups, and its rows are the positions of its result. The depth is cut
 * into parts if it is long, or if there are too few tiles to keep a card busy. */
#include "kernel.h"
#include "scalar.h"

/* For each multiprocessor. */
#define ENOUGH_GROUPS 3
#define SHALLOWEST_PART 64
#define TILE_DEPTH 16
/* Terms are summed in blocks, each from zero, or the error would grow with the depth. So many
 * products of bytes also have an exact sum in a float. */
#define SUM_TERMS 256
/* With no more rows than this, the time goes in reading the second factor. */
#define FEW_ROWS 8
#define VECTOR_ROWS 4

enum {
    DIRECT,
    VECTOR,
    NARROW_TILES,
    SMALL_TILES,
    LARGE_TILES
};

/* As tiled.glsl describes them. */
typedef struct tiling {
    int own_rows, own_columns, threads_across;
} tiling;

static const tiling tilings[] = {
    [NARROW_TILES] = {4, 4, 8},
    [SMALL_TILES] = {4, 4, 16},
    [LARGE_TILES] = {8, 8, 16},
};

/* What was settled when the shader was written. */
typedef union choice {
    int64_t variant;
    struct {
        uint16_t shared_axes;
        int16_t run_axes[2];
        uint8_t method;
        bool has_vector_too : 1, has_deep_second : 1;
    };
} choice;

typedef struct product {
    bool is_conv;
    bool has_even_depth; /* A conv's weights lie at even steps along the whole depth. */
    trp_vk_axes batch_axes, row_axes; /* Of the result. */
    int column_axis;
    int64_t batches, rows, columns, depth; /* Each may be TRP_UNKNOWN. */
} product;

static bool lies_in_depth_order(const trp_operand *weights)
{
    for (int axis = weights->rank, inner = 1; axis-- > 2; inner = axis) {
        int64_t stride = weights->strides[inner], size = weights->dims[inner];
        if (stride == TRP_UNKNOWN || size == TRP_UNKNOWN || weights->strides[axis] != stride * size)
            return false;
    }
    return true;
}

/* `shared_axes` are the batch axes along which the second factor repeats: they count as rows. */
static product view_as_product(const trp_launch *launch, trp_vk_axes shared_axes)
{
    const trp_area *area = &launch->area;
    const int64_t *b_dims = launch->operands[1].dims;
    int rank = area->rank;
    product view = {launch->primitive == TRP_PRIM_CONV};
    if (view.is_conv) {
        view.row_axes = 1 | axes_between(2, rank);
        view.column_axis = 1;
        view.batches = launch->window.groups;
        view.columns = area->dims[1] == TRP_UNKNOWN ? TRP_UNKNOWN : area->dims[1] / view.batches;
        view.depth = trp_vk_count(b_dims, axes_between(1, rank));
        view.has_even_depth = lies_in_depth_order(&launch->operands[1]);
    } else {
        view.batch_axes = axes_between(0, rank - 2) & ~shared_axes;
        view.row_axes = shared_axes | 1u << (rank - 2);
        view.column_axis = rank - 1;
        view.batches = trp_vk_count(area->dims, view.batch_axes);
        view.columns = area->dims[rank - 1];
        view.depth = b_dims[rank - 2];
    }
    view.rows = trp_vk_count(area->dims, view.row_axes);
    return view;
}

static bool is_below(int64_t size, int64_t bound)
{
    return size != TRP_UNKNOWN && size < bound;
}

static int64_t count_tiles(const product *view, tiling tiles)
{
    return view->batches *
           ceil_div(view->rows, tiles.own_rows * GROUP_SIZE / tiles.threads_across) *
           ceil_div(view->columns, (int64_t)tiles.own_columns * tiles.threads_across);
}

/* Large tiles are a little faster if they fill the card, and much slower if they do not. */
static int choose_method(const product *view, const trp_vk_options *limits)
{
    if (is_below(view->columns, 8))
        return DIRECT;
    if (is_below(view->rows, FEW_ROWS + 1))
        return VECTOR;
    if (is_below(view->columns, 33))
        return NARROW_TILES;
    bool is_large = view->batches > 0 && view->rows >= 256 && view->columns >= 256 &&
                    count_tiles(view, tilings[LARGE_TILES]) >= ENOUGH_GROUPS * limits->units;
    return is_large ? LARGE_TILES : SMALL_TILES;
}

static bool has_bytes(const trp_launch *launch)
{
    return launch->operands[1].dtype == TRP_I8;
}

/* Declares the positions of the result that follow from `batch`, and from `row` and `column` if the
 * function has them. */
static void begin_function(trp_vk_shader *shader, const product *view, const char *head,
                           bool has_row, bool has_column)
{
    int guide = trp_vk_first_result(&shader->launch->area);
    trp_vk_put(shader, "%s {\n", head);
    trp_vk_put_coordinates(shader, "batch", AREA, view->batch_axes, guide);
    if (has_row)
        trp_vk_put_coordinates(shader, "row", AREA, view->row_axes, guide);
    if (has_column)
        trp_vk_put(shader, "int i%d = %scolumn;\n", view->column_axis,
                   view->is_conv ? "batch * COLUMNS + " : "");
}

/* Each gives an element's position, and whether it is there at all: padding is not. */
#define LOCATE_FIRST "bool locate_first(int batch, int row, int k, out int at)", true, false
#define LOCATE_SECOND "bool locate_second(int batch, int column, int k, out int at)", false, true

static void write_matmul(trp_vk_shader *shader, const product *view)
{
    int rank = shader->launch->area.rank;
    trp_vk_define_count(shader, "BATCHES", AREA, view->batch_axes);
    trp_vk_define_count(shader, "COLUMNS", AREA, 1u << (rank - 1));
    trp_vk_define_count(shader, "DEPTH", 1, 1u << (rank - 2));

    begin_function(shader, view, LOCATE_FIRST);
    trp_vk_put(shader, "at = k * %s + ", NUMBER(shader, STRIDE, 0, rank - 1));
    trp_vk_put_position(shader, 0, axes_between(0, rank - 1));
    trp_vk_put(shader, ";\nreturn true;\n}\n");
    begin_function(shader, view, LOCATE_SECOND);
    trp_vk_put(shader, "at = k * %s + ", NUMBER(shader, STRIDE, 1, rank - 2));
    trp_vk_put_position(shader, 1, view->batch_axes | 1u << (rank - 1));
    trp_vk_put(shader, ";\nreturn true;\n}\n");
}

/* The depth runs over the channels, then the window. */
static void put_channel_and_window(trp_vk_shader *shader)
{
    trp_vk_put(shader, "rest = uint(k);\nint channel = peel(%s), tap = int(rest);\n",
               NUMBER(shader, DIM, 1, 1));
    trp_vk_put_taps(shader);
}

static void write_conv(trp_vk_shader *shader, const product *view)
{
    int rank = shader->launch->area.rank;
    trp_vk_put(shader, "#define BATCHES %d\n#define COLUMNS (%s / BATCHES)\n", (int)view->batches,
               NUMBER(shader, DIM, AREA, 1));
    trp_vk_define_count(shader, "DEPTH", 1, axes_between(1, rank));

    begin_function(shader, view, LOCATE_FIRST);
    put_channel_and_window(shader);
    trp_vk_put_window(shader);
    trp_vk_put(shader, "channel += batch * %s;\n", NUMBER(shader, DIM, 1, 1));
    trp_vk_put(shader, "at = channel * %s + ", NUMBER(shader, STRIDE, 0, 1));
    trp_vk_put_position(shader, 0, 1);
    for (int axis = 2; axis < rank; axis++)
        trp_vk_put(shader, " + x%d * %s", axis, NUMBER(shader, STRIDE, 0, axis));
    trp_vk_put(shader, ";\nreturn inside;\n}\n");

    begin_function(shader, view, LOCATE_SECOND);
    trp_vk_put(shader, "at = i1 * %s", NUMBER(shader, STRIDE, 1, 0));
    if (view->has_even_depth) {
        trp_vk_put(shader, " + k * %s", NUMBER(shader, STRIDE, 1, 1));
    } else {
        trp_vk_put(shader, ";\n");
        put_channel_and_window(shader);
        trp_vk_put(shader, "at += channel * %s", NUMBER(shader, STRIDE, 1, 1));
        for (int axis = 2; axis < rank; axis++)
            trp_vk_put(shader, " + w%d * %s", axis, NUMBER(shader, STRIDE, 1, axis));
    }
    trp_vk_put(shader, ";\nreturn true;\n}\n");
}

static int depth_axis(const trp_launch *launch, int factor)
{
    return launch->primitive == TRP_PRIM_CONV ? 1 : launch->area.rank - 1 - factor;
}

static bool is_dense_in_depth(const trp_launch *launch, int factor)
{
    return launch->operands[factor].strides[depth_axis(launch, factor)] == 1;
}

/* Whether every run is aligned if the first is. TRP_UNKNOWN is a multiple of 4. */
static bool has_even_runs(const trp_operand *factor, int run_axis)
{
    for (int axis = 0; run_axis >= 0 && axis < factor->rank; axis++)
        if (axis != run_axis && factor->dims[axis] != 1 && factor->strides[axis] % 4 != 0)
            return false;
    return true;
}

/* The axis along which the four elements of each of a factor's runs are sure to be neighbours in
 * memory, and likely to be aligned; or -1. */
static int find_run_axis(const trp_launch *launch, const product *view, int factor)
{
    const trp_operand *operand = &launch->operands[factor];
    int axis = depth_axis(launch, factor);
    int64_t length = launch->operands[1].dims[depth_axis(launch, 1)];
    if (!is_dense_in_depth(launch, factor) && factor == 1) {
        axis = view->is_conv ? 0 : operand->rank - 1;
        length = view->columns;
    } else if (!is_dense_in_depth(launch, factor)) {
        axis = operand->rank - 2;
        length = !view->is_conv && view->row_axes == 1u << axis ? view->rows : TRP_UNKNOWN;
    }
    bool is_whole = operand->strides[axis] == 1 && length != TRP_UNKNOWN && length % 4 == 0;
    return is_whole && operand->offset % 4 == 0 && has_even_runs(operand, axis) ? axis : -1;
}

static const char *run_types(trp_dtype dtype)
{
    if (trp_vk_type_of(dtype)->size == 1)
        return dtype == TRP_I8 ? "i8vec4, ivec4" : "u8vec4, uvec4";
    return dtype == TRP_F32 ? "vec4, vec4" : "u16vec4, uvec4";
}

static void write_runs(trp_vk_shader *shader, choice chosen)
{
    const trp_launch *launch = shader->launch;
    int masks[2];
    bool is_deep[2];
    for (int factor = 0; factor < 2; factor++) {
        trp_dtype dtype = launch->operands[factor].dtype;
        const trp_vk_type *type = trp_vk_type_of(dtype);
        if (launch->operands[factor].encoding)
            trp_vk_put(shader, "#define load_run%d decode_run\n", factor);
        else
            trp_vk_put(shader, "RUNS(Run%d, load_run%d, %d, %s, %d, %s)\n", factor, factor, factor,
                       run_types(dtype), type->size, type->widen);
        masks[factor] = chosen.run_axes[factor] >= 0 ? 4 * type->size - 1 : 0;
        is_deep[factor] = is_dense_in_depth(launch, factor);
    }
    /* vector.glsl always reads the first factor along its depth. */
    if (chosen.method == VECTOR && !is_deep[0]) {
        is_deep[0] = true;
        masks[0] = 0;
    }
    trp_vk_put(shader, "#define RUNS_DEEP bvec2(%d, %d)\n#define RUN_MASKS ivec2(%d, %d)\n%s",
               is_deep[0], is_deep[1], masks[0], masks[1], trp_vk_runs_glsl);
}

static void write_method(trp_vk_shader *shader, choice chosen)
{
    if (chosen.method == DIRECT) {
        trp_vk_put(shader, "%s", trp_vk_direct_glsl);
        return;
    }
    write_runs(shader, chosen);
    if (chosen.method == VECTOR) {
        trp_vk_put(shader, "#define OWN_ROWS %d\n%s", VECTOR_ROWS, trp_vk_vector_glsl);
        return;
    }
    tiling tiles = tilings[chosen.method];
    trp_vk_put(shader, "#define OWN_ROWS %d\n#define OWN_COLUMNS %d\n", tiles.own_rows,
               tiles.own_columns);
    trp_vk_put(shader, "#define THREADS_ACROSS %d\n#define TILE_DEPTH %d\n%s", tiles.threads_across,
               TILE_DEPTH, trp_vk_tiled_glsl);
}

static choice choose(const trp_launch *launch, const trp_vk_options *limits)
{
    choice chosen = {0};
    for (int axis = 0; axis < launch->area.rank - 2; axis++)
        chosen.shared_axes |= (launch->operands[1].strides[axis] == 0) << axis;
    product view = view_as_product(launch, chosen.shared_axes);
    chosen.method = (uint8_t)choose_method(&view, limits);
    chosen.has_vector_too = !view.is_conv && view.rows == TRP_UNKNOWN && chosen.method != DIRECT;
    chosen.has_deep_second = is_dense_in_depth(launch, 1);
    for (int factor = 0; factor < 2; factor++)
        chosen.run_axes[factor] = (int16_t)find_run_axis(launch, &view, factor);
    return chosen;
}

static const char *name_method(const trp_launch *launch, choice chosen)
{
#define METHODS(weights)                                                               \
    {                                                                                  \
        "direct" weights, "vector" weights, "tiled" weights, "tiled or vector" weights \
    }
    static const char *const names[][4] = {METHODS(""), METHODS(", int8"), METHODS(", codes"),
                                           METHODS(", float16")};
    const trp_encoding *encoding = launch->operands[1].encoding;
    int form = encoding ? 2 + (encoding->bits == 16) : has_bytes(launch);
    return names[form][MIN(chosen.method, NARROW_TILES) + chosen.has_vector_too];
}

static void write_product(trp_vk_shader *shader)
{
    const trp_launch *launch = shader->launch;
    choice chosen = choose(launch, shader->limits);
    product view = view_as_product(launch, chosen.shared_axes);
    shader->variant = chosen.variant;
    shader->wants_second = chosen.has_vector_too;
    shader->method = name_method(launch, chosen);
    if (shader->is_second)
        chosen.method = VECTOR;

    trp_vk_define_count(shader, "ROWS", AREA, view.row_axes);
    (view.is_conv ? write_conv : write_matmul)(shader, &view);
    trp_vk_put(shader, "#define BYTES %d\n#define Total %s\n", has_bytes(launch),
               has_bytes(launch) ? "int" : "float");
    begin_function(shader, &view, "void epilogue(int batch, int row, int column, Total result)",
                   true, true);
    trp_vk_put_stores(shader);
    trp_vk_put(shader, "}\n#define SUM_TERMS %d\n#define PADDED_COLUMNS %s\n%s", SUM_TERMS,
               chosen.method <= VECTOR ? "COLUMNS" : "((COLUMNS + 3) & ~3)", trp_vk_product_glsl);
    write_method(shader, chosen);
}

/* How one part of the depth is divided. */
typedef struct division {
    int64_t groups;
    int64_t sums;  /* That a group makes. */
    int64_t lanes; /* Threads that share a sum. */
    int64_t most_trips;
} division;

static int64_t count_strips(const product *view, int64_t lanes)
{
    return view->batches * ceil_div(view->rows, VECTOR_ROWS) *
           ceil_div(view->columns, 4 * GROUP_SIZE / lanes);
}

/* More lanes make more groups, but more to add up. Enough neighbouring threads must be left along
 * the second factor's memory to read whole cache lines. */
static division divide_vector(const product *view, bool is_deep, const trp_vk_options *limits)
{
    int64_t lanes = is_deep ? 64 : 16, fewest = is_deep ? 32 : 1;
    while (lanes > 1 &&
           (lanes * 8 > view->depth ||
            (lanes > fewest && count_strips(view, lanes / 2) >= ENOUGH_GROUPS * limits->units)))
        lanes /= 2;
    return (division){count_strips(view, lanes),
                      MIN(view->rows, VECTOR_ROWS) * 4 * GROUP_SIZE / lanes, lanes,
                      MIN(limits->max_trips, SUM_TERMS)};
}

static division divide(const product *view, choice chosen, const trp_vk_options *limits)
{
    if (chosen.method == VECTOR)
        return divide_vector(view, chosen.has_deep_second, limits);
    if (chosen.method == DIRECT)
        return (division){ceil_div(view->batches * view->rows * view->columns, GROUP_SIZE),
                          GROUP_SIZE, 1, limits->max_trips};
    tiling tiles = tilings[chosen.method];
    return (division){count_tiles(view, tiles),
                      (int64_t)tiles.own_rows * tiles.own_columns * GROUP_SIZE, 1,
                      limits->max_trips};
}

static trp_vk_plan plan(const trp_launch *launch, int64_t variant, const trp_vk_options *limits)
{
    choice chosen = {variant};
    product view = view_as_product(launch, chosen.shared_axes);
    bool takes_second = chosen.has_vector_too && view.rows <= FEW_ROWS;
    if (takes_second)
        chosen.method = VECTOR;
    division each = divide(&view, chosen, limits);
    int64_t parts = MAX(MIN(ENOUGH_GROUPS * limits->units / MAX(each.groups, 1),
                            view.depth / (each.lanes * SHALLOWEST_PART)),
                        1);
    int64_t part_depth = MAX(MIN(ceil_div(view.depth, parts), each.lanes * each.most_trips), 1);
    part_depth = ceil_div(part_depth, TILE_DEPTH) * TILE_DEPTH;
    parts = MAX(ceil_div(view.depth, part_depth), 1);
    int64_t lines = view.batches * view.rows;
    int64_t padded_columns = chosen.method <= VECTOR ? view.columns : ceil_div(view.columns, 4) * 4;
    double work_each = 2.0 * (double)MIN(view.depth, part_depth) + launch->area.length;
    return (trp_vk_plan){
        .groups = each.groups * parts,
        .phases = 1,
        .closing_groups = parts > 1 ? ceil_div(lines * view.columns, GROUP_SIZE) : 0,
        .group_work = work_each * (double)each.sums,
        .workspace = parts > 1 ? parts * lines * padded_columns * (int64_t)sizeof(float) : 0,
        .words = {(int32_t)parts, (int32_t)part_depth,
                  has_even_runs(&launch->operands[0], chosen.run_axes[0]) &&
                      has_even_runs(&launch->operands[1], chosen.run_axes[1]),
                  (int32_t)each.lanes},
        .takes_second = takes_second,
    };
}

static bool supports(const trp_launch *launch)
{
    bool has_floats = trp_vk_type_of(launch->operands[0].dtype)->is_float &&
                      trp_vk_type_of(launch->operands[1].dtype)->is_float;
    return has_floats || has_bytes(launch);
}

const trp_vk_family trp_vk_products = {supports, write_product, plan};
