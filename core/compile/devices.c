/* Placement: each launch goes to the first of the model's devices that takes it, or to the CPU. */
#include "backend/device.h"
#include "compile/stand_in.h"
#include "graph/encoded.h"

static void place(trp_graph *graph, trp_node *node);

/* The layout that the device needs of this launch's first operand and results. */
static trp_conv_layout needed_layout(const trp_node *node)
{
    bool is_float_conv =
        node->primitive == TRP_PRIM_CONV && trp_dtype_is_float(node->uses.items->storage->dtype);
    return is_float_conv ? node->device->table.conv_layout : TRP_ANY_LAYOUT;
}

static bool has_layout(const trp_use *use, trp_conv_layout layout)
{
    if (layout == TRP_ANY_LAYOUT)
        return true;
    int order[TRP_MAX_RANK];
    trp_sym strides[TRP_MAX_RANK];
    trp_layout_order(layout, use->rank, order);
    trp_contiguous_strides(use->rank, use->dims, order, strides);
    for (int axis = 0; axis < use->rank; axis++)
        if (!trp_sym_is(use->dims[axis], 1) && !trp_sym_same(strides[axis], use->strides[axis]))
            return false;
    return true;
}

static trp_value new_in_layout(trp_graph *graph, trp_dtype dtype, int rank, const trp_sym *dims,
                               trp_conv_layout layout)
{
    int order[TRP_MAX_RANK];
    trp_layout_order(layout, rank, order);
    return trp_new_tensor(graph, TRP_STORAGE_COMPUTED, dtype, rank, dims, order);
}

static trp_value value_of(trp_graph *graph, const trp_use *use)
{
    struct trp_value_fields tensor = {graph, .dtype = use->storage->dtype, .storage = use->storage};
    return trp_view(&tensor, use->rank, use->dims, use->strides, use->offset);
}

static bool accepts(const trp_graph *graph, const trp_node *node)
{
    trp_launch launch = trp_describe_launch(graph->region, node);
    return trp_device_takes(node->device, &launch);
}

static bool accepts_whole(const trp_graph *graph, const trp_node *node)
{
    TRP_EACH (use, node->uses)
        if (trp_use_writes(use) && !has_layout(use, needed_layout(node)))
            return false;
    return accepts(graph, node);
}

static trp_instruction *result_of(const trp_node *product)
{
    trp_instruction *result = product->code.items;
    while (result->op != TRP_OP_RESULT)
        result++;
    return result;
}

static trp_node *without_epilogue(trp_graph *graph, const trp_node *node, trp_conv_layout layout)
{
    const trp_instruction *result = result_of(node);
    trp_node *bare = trp_clone_launch(graph, node);
    bare->code.count = 0;
    bare->uses.count = node->own_uses;
    trp_value sums = new_in_layout(graph, result->dtype, node->rank, node->dims, layout);
    trp_add_store(bare, trp_add_instruction(graph->region, bare, *result), sums, 0);
    return bare;
}

/* A conv's sums are made channels last, as its neighbours are, unless the device needs otherwise. A
 * matmul's are row-major. */
static trp_conv_layout sums_layout(const trp_node *node)
{
    return node->primitive == TRP_PRIM_CONV ? needed_layout(node) : TRP_CHANNELS_FIRST;
}

/* A product without its epilogue, if the device takes that; else NULL. */
static trp_node *accepted_bare(trp_graph *graph, const trp_node *node)
{
    if (!trp_is_product(node))
        return NULL;
    trp_node *bare = without_epilogue(graph, node, sums_layout(node));
    if (sums_layout(node) == TRP_ANY_LAYOUT && !accepts(graph, bare))
        bare = without_epilogue(graph, node, TRP_CHANNELS_FIRST);
    return accepts(graph, bare) ? bare : NULL;
}

/* The launch, or a copy whose first operand is a new tensor in the layout that the device needs. */
static trp_node *with_input_in_layout(trp_graph *graph, trp_node *node)
{
    const trp_use *x = node->uses.items;
    if (has_layout(x, needed_layout(node)))
        return node;
    trp_node *moved = trp_clone_launch(graph, node);
    trp_value copy = new_in_layout(graph, x->storage->dtype, x->rank, x->dims, needed_layout(node));
    moved->uses.items[0] = (trp_use){copy->storage, x->rank, x->dims, copy->strides, TRP_SYM(0)};
    return moved;
}

/* Leaves only the epilogue in `node`, as an area that reads the bare product's sums. */
static void keep_epilogue(trp_graph *graph, trp_node *node, const trp_node *bare)
{
    trp_use sums = bare->uses.items[bare->own_uses];
    sums.flags = 0;
    *result_of(node) =
        (trp_instruction){TRP_OP_LOAD, sums.storage->dtype, .index = (int32_t)node->uses.count};
    TRP_PUSH(graph->region, node->uses, sums);
    node->primitive = TRP_PRIM_AREA;
    node->window = NULL;
    node->own_uses = 0;
    trp_prune_area(node);
}

static bool has_encoded_operand(const trp_node *node)
{
    TRP_EACH (use, node->uses)
        if (trp_is_encoded(use->storage))
            return true;
    return false;
}

/* A copy of the launch with plain elements. They are computed only if a device takes it. */
static trp_node *with_decoded_operands(trp_graph *graph, const trp_node *node)
{
    trp_node *plain = trp_clone_launch(graph, node);
    plain->precision = TRP_MIN(node->precision, TRP_PRECISION_FAST);
    TRP_EACH (use, plain->uses)
        if (trp_is_encoded(use->storage))
            use->storage = trp_decoded(graph, use->storage);
    return plain;
}

static void fall_back(trp_graph *graph, trp_node *node)
{
    const char *text = "";
    for (const trp_device *device = graph->device; device; device = device->next) {
        node->device = device;
        /* The reason that matters is the one for the last and simplest offer. */
        trp_node *offer = with_input_in_layout(
            graph, has_encoded_operand(node) ? with_decoded_operands(graph, node) : node);
        trp_launch launch = trp_describe_launch(
            graph->region,
            trp_is_product(node) ? without_epilogue(graph, offer, sums_layout(node)) : offer);
        const char *reason = trp_device_why_declined(device, &launch);
        text = trp_region_printf(graph->region, "%s%s declines this %s%s%s", text,
                                 device->table.name, trp_primitive_name(node->primitive),
                                 reason ? trp_region_printf(graph->region, " (%s)", reason) : "",
                                 device->next ? "; " : "");
    }
    if (graph->strict_device)
        trp_raise(graph->region, TRP_ERR_DEVICE, "%s, and the device is strict", text);
    node->device = graph->cpu;
    node->fallback = text;
}

static bool try_widened(trp_graph *graph, const trp_node *node)
{
    trp_node *wide = trp_with_wide_operands(graph, node);
    const trp_node *offer = wide ? with_input_in_layout(graph, wide) : NULL;
    if (!offer || !(accepts_whole(graph, offer) || accepted_bare(graph, offer)))
        return false;
    trp_node_list afterwards = {0};
    for (size_t i = 0; i < node->uses.count; i++) {
        trp_use *narrow = &node->uses.items[i], *widened = &wide->uses.items[i];
        if (widened->storage == narrow->storage)
            continue;
        if (trp_use_writes(narrow))
            TRP_PUSH(graph->region, afterwards, trp_copy_between(graph, widened, narrow));
        else if (narrow->storage->kind == TRP_STORAGE_CONSTANT)
            *widened = trp_cast_constant(graph, *narrow, widened->storage->dtype);
        else
            place(graph, trp_copy_between(graph, narrow, widened));
    }
    place(graph, wide);
    TRP_EACH (cast, afterwards)
        place(graph, *cast);
    return true;
}

/* A download fills a whole storage, and the gaps in a caller's view are not ours to write. */
static void append_sparing_gaps(trp_graph *graph, trp_node *node)
{
    trp_append(graph, node);
    if (!trp_has_own_memory(node->device) || node->primitive == TRP_PRIM_SCATTER)
        return;
    TRP_EACH (use, node->uses) {
        if (!trp_use_writes(use) || use->storage->kind != TRP_STORAGE_INPUT ||
            trp_covers_storage(graph, use))
            continue;
        trp_use view = *use;
        *use = trp_stand_in(graph, view, view.storage->dtype);
        trp_node *copy = trp_copy_between(graph, use, &view);
        copy->device = graph->cpu;
        trp_append(graph, copy);
    }
}

/* Places the launch, or all that stands in for it, unless `node->device` declines. */
static bool try_device(trp_graph *graph, trp_node *node)
{
    trp_node *offer = with_input_in_layout(graph, node), *bare = NULL;
    if (!accepts_whole(graph, offer) && !(bare = accepted_bare(graph, offer)))
        return try_widened(graph, node);
    if (offer != node)
        place(graph,
              trp_copy_node(value_of(graph, node->uses.items), value_of(graph, offer->uses.items)));
    if (!bare) {
        append_sparing_gaps(graph, offer);
        return true;
    }
    trp_append(graph, bare);
    keep_epilogue(graph, node, bare);
    place(graph, node);
    return true;
}

static bool try_any_form(trp_graph *graph, trp_node *node)
{
    if (!has_encoded_operand(node))
        return try_device(graph, node);
    return (node->device->table.takes_encodings && try_device(graph, node)) ||
           try_device(graph, with_decoded_operands(graph, node));
}

static void place(trp_graph *graph, trp_node *node)
{
    graph->origin = node->origins.count ? node->origins.items[0] : NULL;
    bool is_launch = node->kind == TRP_NODE_LAUNCH;
    if (!is_launch || node->primitive != TRP_PRIM_CUSTOM) {
        node->device = graph->device;
        for (; is_launch && node->device && node->device != graph->cpu;
             node->device = node->device->next)
            if (try_any_form(graph, node))
                return;
        if (!node->device)
            fall_back(graph, node);
    }
    append_sparing_gaps(graph, node);
}

static void place_block(trp_graph *graph, trp_block *block)
{
    trp_node_list nodes = block->nodes;
    block->nodes = (trp_node_list){0};
    TRP_EACH (node, nodes)
        place(graph, *node);
    graph->origin = NULL;
}

/* ---- For a device with memory of its own ---- */

static bool is_on_host(const trp_node *node)
{
    return node->kind == TRP_NODE_LAUNCH && !trp_has_own_memory(node->device);
}

/* A tensor lives on one side, so all of its writers must run there. */
static bool shares_result_with_host(const trp_node *node)
{
    TRP_EACH (use, node->uses)
        TRP_EACH (writer, use->storage->writers)
            if (trp_use_writes(use) && use->storage->kind == TRP_STORAGE_COMPUTED &&
                is_on_host(*writer))
                return true;
    return false;
}

/* Whether it is an area that the host feeds and drains, next to a launch on the CPU. */
static bool is_not_worth_copying(const trp_node *node)
{
    bool touches_host = false;
    TRP_EACH (use, node->uses) {
        const trp_storage *storage = use->storage;
        if (storage->kind == TRP_STORAGE_FORWARDED)
            return false;
        const trp_node_list *others = trp_use_writes(use) ? &storage->readers : &storage->writers;
        TRP_EACH (other, *others) {
            touches_host |= is_on_host(*other);
            bool is_output = (*other)->kind == TRP_NODE_DELIVER && !storage->destination->carried;
            if (!is_on_host(*other) && !is_output && (*other)->kind != TRP_NODE_READ)
                return false;
        }
    }
    return touches_host && node->primitive == TRP_PRIM_AREA;
}

static void follow_neighbours(trp_graph *graph, trp_block *block)
{
    for (bool moved = true; moved;) {
        moved = false;
        TRP_EACH (each, block->nodes) {
            trp_node *node = *each;
            if (node->kind != TRP_NODE_LAUNCH || is_on_host(node))
                continue;
            if (shares_result_with_host(node))
                node->fallback = "it fills one tensor with a launch on the cpu";
            else if (is_not_worth_copying(node))
                node->fallback = "its neighbours are on the cpu, so this saves two copies";
            else
                continue;
            node->device = graph->cpu;
            moved = true;
        }
    }
}

void trp_choose_devices(trp_graph *graph)
{
    if (graph->device != graph->cpu)
        trp_each_block(graph, graph->root, trp_merge_subgraphs);
    trp_each_block(graph, graph->root, place_block);
    if (trp_find_own_memory(graph->device)) {
        trp_prune(graph);
        trp_each_block(graph, graph->root, follow_neighbours);
        trp_add_transfers(graph);
    }
}

const char *trp_primitive_name(trp_primitive primitive)
{
    static const char *const names[] = {
        [TRP_PRIM_AREA] = "area",         [TRP_PRIM_MATMUL] = "matmul",
        [TRP_PRIM_CONV] = "conv",         [TRP_PRIM_POOL] = "pool",
        [TRP_PRIM_GATHER] = "gather",     [TRP_PRIM_SCATTER] = "scatter",
        [TRP_PRIM_SORT] = "sort",         [TRP_PRIM_SCAN] = "scan",
        [TRP_PRIM_CUSTOM] = "custom",     [TRP_PRIM_UPLOAD] = "upload",
        [TRP_PRIM_DOWNLOAD] = "download", [TRP_PRIM_SUPPRESS] = "suppression",
        [TRP_PRIM_TREES] = "trees",
    };
    return names[primitive];
}
