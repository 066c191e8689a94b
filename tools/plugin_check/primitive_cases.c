/* Cases for the primitives other than areas. The first of each table is run on every type. */
#include "cases.h"

#include <string.h>

void add_cases(case_list *list, const char *family, const char *what, uint32_t dtypes,
               void (*make)(sample *, const check_case *), int variant)
{
    for (trp_dtype dtype = 0; dtypes >> dtype; dtype++) {
        if (!(dtypes >> dtype & 1))
            continue;
        const char *name =
            trp_region_printf(list->region, "%s/%s/%s", family, what, trp_dtype_name(dtype));
        TRP_PUSH(list->region, list->cases, (check_case){name, make, dtype, variant});
    }
}

/* Like a model's: plain, or with a bias along `channel_axis`, a residual and a ReLU. */
static void add_epilogue(sample *made, trp_dtype dtype, dim_list shape, int channel_axis,
                         bool is_plain)
{
    set_area(made, shape, 0);
    trp_dtype wide = dtype == TRP_F16 || dtype == TRP_BF16 ? TRP_F32 : dtype;
    int value = add_instruction(made, (trp_instruction){TRP_OP_RESULT, wide});
    if (made->bare_layout != TRP_ANY_LAYOUT) {
        made->layout = made->bare_layout;
        add_store(made, value, false);
        return;
    }
    if (!is_plain) {
        int bias = add_load(made, dtype, ~(1u << channel_axis), SMALL);
        value = add_op(made, TRP_OP_ADD, value, add_cast(made, wide, bias));
        value =
            add_op(made, TRP_OP_ADD, value, add_cast(made, wide, add_load(made, dtype, 0, SMALL)));
        value = add_op(made, TRP_OP_MAX, value, add_constant(made, wide, -20));
    }
    made->layout = made->conv_layout;
    add_store(made, add_cast(made, dtype, value), false);
}

/* Each row of a table gives these four cases. */
enum {
    STRIDED = 1,
    CONSTANT_WEIGHTS = 2,
    FORMS = 4
};
static const char *const form_names[FORMS] = {"dense", "strided", "constant", "strided_constant"};

static void finish_product(sample *made, int form, uint32_t open_axes)
{
    if (form & CONSTANT_WEIGHTS)
        made->operands[1].flags |= TRP_OPERAND_CONSTANT;
    bool has_open_sizes = draw(made, 2);
    for (int i = 0; has_open_sizes && i < made->launch.operand_count; i++)
        made->open_axes[i] = i == 1 ? 0 : open_axes;
}

/* Products of f32 whose operands differ. Their sums are whole, and so must be exact. */
static const struct factor_case {
    const char *name;
    trp_dtype dtypes[2];
    contents fillings[2];
} factor_cases[] = {
    {"precise_inputs", {TRP_F32, TRP_F32}, {PRECISE, SIGNS}},
    {"precise_weights", {TRP_F32, TRP_F32}, {SIGNS, PRECISE}},
    {"float16_inputs", {TRP_F16, TRP_F32}, {SIGNS, PRECISE}},
    {"float16_weights", {TRP_F32, TRP_F16}, {PRECISE, SIGNS}},
    {"bfloat16_inputs", {TRP_BF16, TRP_F32}, {SIGNS, PRECISE}},
    {"bfloat16_weights", {TRP_F32, TRP_BF16}, {PRECISE, SIGNS}},
};

/* Adds x and weights of the case's type; or, for bytes, with constant i8 weights and a zero point.
 * Returns the type of the result. */
static trp_dtype add_factors(sample *made, trp_dtype dtype, dim_list x, dim_list weights,
                             uint32_t repeated)
{
    bool is_byte = TRP_BYTES >> dtype & 1;
    if (is_byte || made->launch.primitive != TRP_PRIM_CONV)
        made->conv_layout = TRP_ANY_LAYOUT;
    const contents filling = is_byte ? AWKWARD : SMALL;
    const struct factor_case alike = {NULL, {dtype, is_byte ? TRP_I8 : dtype}, {filling, filling}};
    const struct factor_case *factors = made->factors ? made->factors : &alike;
    made->layout = made->conv_layout;
    add_operand(made, factors->dtypes[0], x, 0, factors->fillings[0]);
    made->layout = TRP_ANY_LAYOUT;
    add_operand(made, factors->dtypes[1], weights, repeated, factors->fillings[1]);
    if (is_byte)
        add_operand(made, dtype, (dim_list){0}, 0, AWKWARD);
    return is_byte ? TRP_I32 : dtype;
}

static const struct {
    const char *name;
    int64_t batch, m, k, n;
} matmuls[] = {
    {"odd", 2, 7, 19, 21},     {"one", 1, 1, 1, 1},     {"row", 1, 1, 130, 67},
    {"column", 3, 33, 40, 1},  {"no_rows", 2, 0, 4, 9}, {"no_depth", 1, 5, 0, 9},
    {"tiles", 1, 261, 37, 70}, {"deep", 1, 5, 9001, 9},
};

static void make_matmul(sample *made, const check_case *own)
{
    int form = own->variant % FORMS;
    const __typeof__(*matmuls) *size = &matmuls[own->variant / FORMS];
    made->launch.primitive = TRP_PRIM_MATMUL;
    made->is_dense = !(form & STRIDED);
    trp_dtype dtype =
        add_factors(made, own->dtype, DIMS(size->batch, size->m, size->k),
                    DIMS(size->batch, size->k, size->n), form & CONSTANT_WEIGHTS ? 1 : 0);
    add_epilogue(made, dtype, DIMS(size->batch, size->m, size->n), 2, form == 0);
    finish_product(made, form, 2);
}

static const struct {
    const char *name;
    int64_t rows;
    trp_encoding form;
} encodings[] = {
    {"4_bits", 1, {70, 192, 32, .bits = 4, .parameters = TRP_BF16}},
    {"4_bits_tiles", 67, {131, 96, 32, .bits = 4, .parameters = TRP_F32}},
    {"4_bits_zero_points",
     5,
     {33, 300, 128, .bits = 4, .parameters = TRP_F16, .has_zero_points = true}},
    {"2_bits", 3, {9, 41, 16, .bits = 2, .parameters = TRP_F32, .has_zero_points = true}},
    {"8_bits", 8, {21, 130, 64, .bits = 8, .parameters = TRP_F16}},
    {"levels", 2, {40, 128, 64, .bits = 4, .parameters = TRP_F32, .has_levels = true}},
    {"no_rows", 0, {5, 32, 32, .bits = 4, .parameters = TRP_F32}},
};
static const char *const precision_names[] = {"full", "fast", "int8"};

static void make_encoded_matmul(sample *made, const check_case *own)
{
    const int precisions = TRP_COUNTOF(precision_names);
    const __typeof__(*encodings) *row = &encodings[own->variant / precisions];
    made->launch.primitive = TRP_PRIM_MATMUL;
    made->launch.precision = (trp_precision)(own->variant % precisions);
    made->conv_layout = TRP_ANY_LAYOUT;
    made->is_dense = draw(made, 2);
    add_input_for_codes(made, row->rows, &row->form);
    add_encoded_operand(made, (dim_list){0}, row->form);
    add_epilogue(made, TRP_F32, DIMS(row->rows, row->form.lines), 1, draw(made, 2));
    finish_product(made, CONSTANT_WEIGHTS, 1);
}

static void make_encoded_gather(sample *made, const check_case *own)
{
    make_encoded_lookup(made, encodings[own->variant].rows, encodings[own->variant].form);
}

static void list_encoded_cases(case_list *list)
{
    const int precisions = TRP_COUNTOF(precision_names);
    for (int i = 0; i < (int)TRP_COUNTOF(encodings); i++) {
        const char *what = trp_region_printf(list->region, "encoded/%s", encodings[i].name);
        add_cases(list, "gather", what, F32, make_encoded_gather, i);
        for (int j = 0; j < precisions; j++)
            add_cases(list, "matmul",
                      trp_region_printf(list->region, "%s_%s", what, precision_names[j]), F32,
                      make_encoded_matmul, i * precisions + j);
    }
}

typedef struct window_case {
    const char *name;
    dim_list input;
    int64_t channels, groups, size, stride, dilation, pad;
} window_case;

static const window_case windows[] = {
    {"3x3", {4, {2, 5, 7, 6}}, 9, 1, 3, 1, 1, 1},
    {"3x3_wide", {4, {1, 32, 17, 16}}, 16, 1, 3, 1, 1, 1},
    {"1x1", {4, {1, 19, 5, 3}}, 33, 1, 1, 1, 1, 0},
    {"stem", {4, {1, 3, 15, 17}}, 16, 1, 7, 2, 1, 3},
    {"depthwise", {4, {2, 18, 9, 8}}, 18, 18, 3, 2, 1, 1},
    {"grouped_dilated", {4, {1, 6, 9, 11}}, 27, 3, 2, 1, 3, 1},
    {"1d", {3, {3, 4, 41}}, 10, 1, 5, 3, 1, 2},
    {"3d", {5, {1, 2, 4, 5, 6}}, 3, 1, 2, 2, 1, 1},
    {"no_images", {4, {0, 3, 5, 5}}, 8, 1, 3, 1, 1, 0},
};

/* Returns the result's dims, with as many channels as the input. */
static dim_list set_window(sample *made, const window_case *row)
{
    trp_window *window = &made->launch.window;
    *window = (trp_window){row->input.rank - 2, 1};
    dim_list result = row->input;
    for (int i = 0; i < window->rank; i++) {
        window->sizes[i] = row->size;
        window->strides[i] = row->stride;
        window->dilations[i] = row->dilation;
        window->pads[i] = row->pad;
        int64_t room = row->input.dims[2 + i] + 2 * row->pad - (row->size - 1) * row->dilation;
        result.dims[2 + i] = (room - 1) / row->stride + 1;
    }
    return result;
}

static void make_conv(sample *made, const check_case *own)
{
    int form = own->variant % FORMS;
    const window_case *row = &windows[own->variant / FORMS];
    made->launch.primitive = TRP_PRIM_CONV;
    made->is_dense = !(form & STRIDED);
    dim_list result = set_window(made, row);
    made->launch.window.groups = row->groups;
    result.dims[1] = row->channels;
    dim_list weights = {
        result.rank,
        {row->channels, row->input.dims[1] / row->groups, row->size, row->size, row->size}};
    made->needs_adjacent_channels = TRP_BYTES >> own->dtype & 1;
    add_epilogue(made, add_factors(made, own->dtype, row->input, weights, 0), result, 1, form == 0);
    finish_product(made, form, ~2u);
    /* Winograd's method rounds where direct sums of these numbers would not. */
    made->absolute_tolerance = 1e-3;
}

/* These two take the first row of their tables. */
static void make_mixed_matmul(sample *made, const check_case *own)
{
    made->factors = &factor_cases[own->variant / FORMS];
    make_matmul(made, &(check_case){.dtype = own->dtype, .variant = own->variant % FORMS});
}

static void make_mixed_conv(sample *made, const check_case *own)
{
    made->factors = &factor_cases[own->variant / FORMS];
    make_conv(made, &(check_case){.dtype = own->dtype, .variant = own->variant % FORMS});
}

/* As most of a network's convs are. */
static void make_channels_last_conv(sample *made, const check_case *own)
{
    if (made->conv_layout == TRP_ANY_LAYOUT)
        made->conv_layout = TRP_CHANNELS_LAST;
    make_conv(made, own);
}

static const struct {
    const char *name;
    trp_scalar_op op;
} combines[] = {{"max", TRP_OP_MAX},
                {"add", TRP_OP_ADD},
                {"mul", TRP_OP_MUL},
                {"min", TRP_OP_MIN},
                {"store", TRP_OP_STORE}};

#define COMBINES ((int)TRP_COUNTOF(combines))

/* Returns the row of the primitive's own table. */
static int begin_combining(sample *made, trp_primitive primitive, const check_case *own)
{
    made->launch.primitive = primitive;
    made->launch.combine = combines[own->variant % COMBINES].op;
    uint32_t open = (uint32_t)draw(made, 2);
    for (int i = 0; i < TRP_MAX_OPERANDS; i++)
        made->open_axes[i] = open;
    return own->variant / COMBINES;
}

static void make_pool(sample *made, const check_case *own)
{
    const window_case *row = &windows[begin_combining(made, TRP_PRIM_POOL, own)];
    add_operand(made, own->dtype, row->input, 0, SMALL);
    add_operand(made, own->dtype, set_window(made, row), 0, UNWRITTEN);
}

static const struct {
    const char *name;
    dim_list result, extents;
    uint32_t table_repeats, index_repeats;
    bool has_bad_index; /* One index is out of range. */
} lookups[] = {
    {"rows", {2, {9, 21}}, {1, {5}}, 1, 2},
    {"elements", {3, {3, 4, 5}}, {1, {7}}, 2, 0},
    {"two_indices", {2, {6, 3}}, {2, {4, 3}}, 1, 2},
    {"scalar", {0}, {1, {3}}},
    {"empty", {2, {0, 4}}, {1, {3}}, 1, 2},
    {"out_of_range", {2, {9, 21}}, {1, {5}}, 1, 2, true},
};

static void make_indexed(sample *made, const check_case *own, trp_primitive primitive)
{
    const __typeof__(*lookups) *row = &lookups[begin_combining(made, primitive, own)];
    dim_list table = row->result;
    for (int i = 0; i < row->extents.rank; i++)
        table.dims[table.rank++] = row->extents.dims[i];
    bool gathers = primitive == TRP_PRIM_GATHER;
    add_operand(made, own->dtype, table, row->table_repeats, gathers ? AWKWARD : SIGNS);
    add_operand(made, own->dtype, row->result, 0, gathers ? UNWRITTEN : SIGNS);
    made->operands[0].flags = gathers ? 0 : TRP_OPERAND_WRITTEN;
    made->launch.combine = gathers ? 0 : made->launch.combine;
    for (int i = 0; i < row->extents.rank; i++) {
        int64_t extent = row->extents.dims[i];
        int index = add_operand(made, draw(made, 2) ? TRP_I32 : TRP_I64, row->result,
                                row->index_repeats, SMALL);
        EACH_POINT (at, row->result.rank, row->result.dims)
            store(made, index, at, (scalar){.integer = draw(made, 2 * extent) - extent});
        if (row->has_bad_index)
            store(made, index, (int64_t[TRP_MAX_RANK]){4}, (scalar){.integer = extent});
    }
}

static void make_gather(sample *made, const check_case *own)
{
    make_indexed(made, own, TRP_PRIM_GATHER);
}

static void make_scatter(sample *made, const check_case *own)
{
    make_indexed(made, own, TRP_PRIM_SCATTER);
}

static const struct {
    const char *name;
    int64_t rows, length, kept;
} lines[] = {{"odd", 5, 37, 37},
             {"one", 1, 1, 1},
             {"long", 2, 700, 3},
             {"no_rows", 0, 4, 2},
             {"empty_rows", 3, 0, 0}};

static void make_sort(sample *made, const check_case *own)
{
    const __typeof__(*lines) *row = &lines[begin_combining(made, TRP_PRIM_SORT, own)];
    add_operand(made, own->dtype, DIMS(row->rows, row->length), 0, AWKWARD);
    add_operand(made, own->dtype, DIMS(row->rows, row->kept), 0, UNWRITTEN);
    add_operand(made, TRP_I64, DIMS(row->rows, row->kept), 0, UNWRITTEN);
}

static void make_scan(sample *made, const check_case *own)
{
    const __typeof__(*lines) *row = &lines[begin_combining(made, TRP_PRIM_SCAN, own)];
    add_operand(made, own->dtype, DIMS(row->rows, row->length), 0, SIGNS);
    add_operand(made, own->dtype, DIMS(row->rows, row->length), 0, UNWRITTEN);
}

static const struct {
    const char *name;
    int64_t rows, boxes, kept;
} suppressions[] = {
    {"few", 3, 9, 9}, {"many", 2, 400, 40}, {"no_boxes", 2, 0, 0}, {"no_rows", 0, 5, 2}};

static void make_suppression(sample *made, const check_case *own)
{
    const __typeof__(*suppressions) *row = &suppressions[own->variant];
    made->launch.primitive = TRP_PRIM_SUPPRESS;
    add_operand(made, TRP_F32, DIMS(row->rows, row->boxes), 0, AWKWARD);
    add_operand(made, TRP_I64, DIMS(row->rows, row->kept), 0, UNWRITTEN);
    add_operand(made, TRP_F32, DIMS(row->rows, row->boxes, 4), 0, SMALL);
    int overlap = add_operand(made, TRP_F32, DIMS(row->rows), 0, SMALL);
    add_operand(made, TRP_F32, DIMS(row->rows), 0, SMALL);
    for (int64_t i = 0; i < row->rows; i++)
        store(made, overlap, (int64_t[TRP_MAX_RANK]){i}, (scalar){0.125 * (double)(1 + 3 * i)});
}

static const struct {
    const char *name;
    int64_t rows, trees, nodes;
} forests[] = {{"small", 150, 9, 7},
               {"large", 70, 3, 400},
               {"one_row", 1, 600, 5},
               {"only_leaves", 20, 2, 0},
               {"no_rows", 0, 2, 3}};

enum {
    TREE_FEATURES = 5,
    TREE_TARGETS = 3,
    RECORD_WORDS = sizeof(trp_tree_record) / sizeof(int32_t)
};

static void store_record(sample *made, int64_t position, trp_tree_record record)
{
    memcpy(made->memory[2].bytes + offset_at(made, 2, (int64_t[TRP_MAX_RANK]){position}), &record,
           sizeof record);
}

/* Node i leads to 2i + 1 and 2i + 2, and those past the last node are leaves. A threshold is one of
 * the rows' own values. */
static void make_trees(sample *made, const check_case *own)
{
    const __typeof__(*forests) *row = &forests[begin_combining(made, TRP_PRIM_TREES, own)];
    const int32_t nodes = (int32_t)row->nodes;
    add_operand(made, TRP_F32, DIMS(row->rows, TREE_FEATURES), 0, AWKWARD);
    made->open_axes[0] &= 1;
    made->is_dense = true;
    add_operand(made, TRP_F64, DIMS(row->rows, TREE_TARGETS), 0, UNWRITTEN);
    add_operand(made, TRP_I32, DIMS(row->trees * (nodes + 1), RECORD_WORDS), 0, SMALL);
    add_operand(made, TRP_F64, DIMS(row->trees * (nodes + 1) * TREE_TARGETS), 0, SMALL);
    for (int i = 2; i < 4; i++) {
        made->operands[i].flags |= TRP_OPERAND_CONSTANT;
        made->open_axes[i] = 0;
    }
    for (int32_t tree = 0, position = 0; tree < row->trees; tree++) {
        const int32_t first = tree % TREE_TARGETS,
                      width = 1 + (int32_t)draw(made, TREE_TARGETS - first);
        const trp_tree head = {nodes, nodes + 1, first, width, position * TREE_TARGETS};
        store_record(made, position++, (trp_tree_record){.tree = head});
        for (int32_t i = 0; i < nodes; i++) {
            trp_tree_node node = {(int32_t)draw(made, TREE_FEATURES),
                                  .missing = (int32_t)draw(made, 2)};
            if (row->rows)
                node.threshold =
                    (float)load(made, 0,
                                (int64_t[TRP_MAX_RANK]){draw(made, row->rows), node.feature})
                        .real;
            for (int32_t side = 0, next = 2 * i + 1; side < 2; side++, next++)
                node.next[side] = next < nodes ? next : ~(next - nodes);
            store_record(made, position++, (trp_tree_record){.node = node});
        }
    }
}

/* Bytes are multiplied only by constant weights. */
static void add_forms(case_list *list, const char *family, const char *shape, int row,
                      uint32_t dtypes, uint32_t bytes, void (*make)(sample *, const check_case *))
{
    for (int form = 0; form < FORMS; form++)
        add_cases(list, family, trp_region_printf(list->region, "%s_%s", shape, form_names[form]),
                  (row == 0 ? dtypes : F32) | (form & CONSTANT_WEIGHTS ? bytes : 0), make,
                  row * FORMS + form);
}

/* `wanted` has a bit for each row of `combines`. */
static void add_combines(case_list *list, const char *family, const char *shape, int row,
                         uint32_t dtypes, void (*make)(sample *, const check_case *),
                         uint32_t wanted)
{
    for (int i = 0; i < COMBINES; i++)
        if (wanted >> i & 1)
            add_cases(list, family,
                      trp_region_printf(list->region, "%s_%s", shape, combines[i].name),
                      row == 0 ? dtypes : F32, make, row * COMBINES + i);
}

void list_primitive_cases(case_list *list)
{
    enum {
        MAX = 1,
        ADD = 2,
        MUL = 4,
        MIN = 8,
        STORE = 16
    };
    for (int i = 0; i < (int)TRP_COUNTOF(matmuls); i++)
        add_forms(list, "matmul", matmuls[i].name, i, TRP_FLOATS | TRP_INDICES,
                  matmuls[i].k > 0 ? TRP_BYTES : 0, make_matmul);
    for (int i = 0; i < (int)TRP_COUNTOF(factor_cases); i++) {
        add_forms(list, "matmul", factor_cases[i].name, i, F32, 0, make_mixed_matmul);
        add_forms(list, "conv", factor_cases[i].name, i, F32, 0, make_mixed_conv);
    }
    list_encoded_cases(list);
    for (int i = 0; i < (int)TRP_COUNTOF(windows); i++) {
        add_forms(list, "conv", windows[i].name, i, TRP_FLOATS, TRP_BYTES, make_conv);
        add_cases(list, "conv",
                  trp_region_printf(list->region, "%s_channels_last", windows[i].name), F32,
                  make_channels_last_conv, i * FORMS + CONSTANT_WEIGHTS);
        add_combines(list, "pool", windows[i].name, i, TRP_FLOATS | TRP_BYTES, make_pool, MAX);
        add_combines(list, "pool", windows[i].name, i, TRP_FLOATS, make_pool, ADD);
    }
    for (int i = 0; i < (int)TRP_COUNTOF(lookups); i++) {
        add_cases(list, "gather", lookups[i].name, i == 0 ? TRP_ALL_TYPES : F32, make_gather,
                  i * COMBINES);
        add_combines(list, "scatter", lookups[i].name, i, TRP_NUMBERS, make_scatter,
                     MAX | ADD | MUL | MIN | STORE);
    }
    for (int i = 0; i < (int)TRP_COUNTOF(lines); i++) {
        add_combines(list, "sort", lines[i].name, i, TRP_NUMBERS, make_sort, MAX | MIN);
        add_cases(list, "sort", trp_region_printf(list->region, "%s_max", lines[i].name), TRP_BOOLS,
                  make_sort, i * COMBINES);
        add_combines(list, "scan", lines[i].name, i, TRP_NUMBERS, make_scan, ADD | MUL);
    }
    for (int i = 0; i < (int)TRP_COUNTOF(suppressions); i++)
        add_cases(list, "suppression", suppressions[i].name, F32, make_suppression, i);
    for (int i = 0; i < (int)TRP_COUNTOF(forests); i++)
        add_combines(list, "trees", forests[i].name, i, F32, make_trees, MAX | ADD | MIN);
}
