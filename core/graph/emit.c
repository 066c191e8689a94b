/* Adding launches to a graph: each is looked up, then folded, before it is kept. */
#include "graph/graph.h"

#include <string.h>

/* Folding may cost this many elements, plus a multiple of what it reads: a small file must not be
 * able to ask for a huge constant. */
#define FREE_ELEMENTS (1 << 18)
#define MAX_GROWTH 2
#define MAX_WORK_FACTOR 256
/* Nor for many, each twice the last: all folds together get this, and more for each byte of
 * weights. */
#define ALL_FREE_ELEMENTS (1 << 24)
#define ELEMENTS_PER_BYTE 8

#define MOST_DEFERRED_DEPTH 4
#define CONVERTED_AT_ONCE (1 << 17)

static const int64_t *describe_numbers(trp_region *region, const trp_sym *items, int count)
{
    int64_t *numbers = TRP_NEW_ARRAY(region, int64_t, (size_t)count);
    for (int i = 0; i < count; i++)
        if (!trp_sym_constant(items[i], &numbers[i]))
            numbers[i] = TRP_UNKNOWN;
    return numbers;
}

trp_operand trp_describe_use(trp_region *region, const trp_use *use)
{
    trp_operand operand = {
        .dtype = use->storage->dtype,
        .rank = use->rank,
        .dims = describe_numbers(region, use->dims, use->rank),
        .strides = describe_numbers(region, use->strides, use->rank),
        .flags = use->flags,
        .tensor = use->storage->id,
    };
    bool fixed = trp_sym_constant(use->offset, &operand.offset);
    if (!fixed)
        operand.offset = TRP_UNKNOWN;
    for (int axis = 0; axis < use->rank; axis++)
        fixed &= operand.strides[axis] == 0 ||
                 (operand.strides[axis] != TRP_UNKNOWN && operand.dims[axis] != TRP_UNKNOWN);
    if (fixed && use->storage->kind == TRP_STORAGE_CONSTANT) {
        operand.flags |= TRP_OPERAND_CONSTANT;
        operand.weight = use->storage->weight;
        operand.encoding = operand.weight->encoding;
    }
    return operand;
}

trp_launch trp_describe_launch(trp_region *region, const trp_node *node)
{
    trp_operand *operands = TRP_NEW_ARRAY(region, trp_operand, node->uses.count);
    for (size_t i = 0; i < node->uses.count; i++)
        operands[i] = trp_describe_use(region, &node->uses.items[i]);
    trp_launch launch = {
        .primitive = node->primitive,
        .name = node->origins.count ? node->origins.items[0]->name : "copy",
        .operands = operands,
        .operand_count = (int32_t)node->uses.count,
        .area = {TRP_COPY(region, node->code.items, node->code.count), (int32_t)node->code.count,
                 node->rank, node->row_rank, describe_numbers(region, node->dims, node->rank)},
        .combine = node->combine,
        .precision = node->precision,
    };
    if (node->custom) {
        trp_operator *op = TRP_COPY(region, node->custom, 1);
        op->attributes = TRP_COPY(region, op->attributes, op->attribute_count);
        launch.custom = op;
    }
    if (node->window) {
        launch.window = node->window->fixed;
        memcpy(launch.window.pads, describe_numbers(region, node->window->pads, launch.window.rank),
               (size_t)launch.window.rank * sizeof(int64_t));
    }
    return launch;
}

/* ---- Descriptions: launches that have the same one give the same results ---- */

static void describe(trp_graph *graph, const void *bytes, size_t size)
{
    trp_key_add(graph->region, &graph->key, bytes, size);
}

static void describe_syms(trp_graph *graph, const trp_sym *items, int count)
{
    trp_sym simple[TRP_MAX_RANK];
    for (int i = 0; i < count; i++)
        simple[i] = trp_sym_simplify(items[i]);
    describe(graph, simple, (size_t)count * sizeof *simple);
}

static const void *identity_of(trp_graph *graph, trp_storage *storage, const trp_weights *store)
{
    if (storage->weight)
        return trp_weight_identity(graph, storage->weight, store);
    return storage->kind == TRP_STORAGE_SYMBOLS ? NULL : storage;
}

static void describe_operand(trp_graph *graph, const trp_use *use, const trp_weights *store)
{
    trp_storage *storage = use->storage;
    trp_sym offset = trp_sym_simplify(use->offset);
    uint64_t head[] = {trp_use_writes(use) ? 0 : (uintptr_t)identity_of(graph, storage, store),
                       (uint64_t)use->flags << 32 | storage->dtype, (uintptr_t)offset.node,
                       (uint64_t)offset.value};
    describe(graph, head, sizeof head);
    if (storage->kind == TRP_STORAGE_SYMBOLS)
        describe(graph, storage->elements, (size_t)storage->count.value * sizeof(trp_sym));
    describe_syms(graph, use->dims, use->rank);
    describe_syms(graph, use->strides, use->rank);
}

/* Leaves in graph->key a description that holds for as long as `store` lives. */
static void describe_nodes(trp_graph *graph, trp_node *const *nodes, size_t count,
                           const trp_weights *store)
{
    graph->key.size = 0;
    for (size_t i = 0; i < count; i++) {
        const trp_node *node = nodes[i];
        int32_t kind[] = {node->primitive, node->combine, node->row_rank, (int32_t)node->uses.count,
                          node->precision};
        describe(graph, kind, sizeof kind);
        describe(graph, node->code.items, node->code.count * sizeof *node->code.items);
        if (node->window) {
            const trp_window *window = &node->window->fixed;
            size_t size = (size_t)window->rank * sizeof(int64_t);
            describe(graph, &window->groups, sizeof window->groups);
            describe(graph, window->sizes, size);
            describe(graph, window->strides, size);
            describe(graph, window->dilations, size);
            describe_syms(graph, node->window->pads, window->rank);
        }
        TRP_EACH (use, node->uses)
            describe_operand(graph, use, store);
    }
}

/* ---- Folding ---- */

/* Negative if a size is not known. */
static double span(const trp_use *use)
{
    int64_t dims[TRP_MAX_RANK], strides[TRP_MAX_RANK], offset;
    if (!trp_all_constant(use->dims, use->rank, dims) ||
        !trp_all_constant(use->strides, use->rank, strides) ||
        !trp_sym_constant(use->offset, &offset))
        return -1;
    double points = 1;
    for (int axis = 0; axis < use->rank; axis++)
        points *= (double)dims[axis];
    return points;
}

static bool afford_fold(trp_node *const *nodes, size_t count, const trp_value *results)
{
    double read = FREE_ELEMENTS, work = 0;
    for (size_t i = 0; i < count; i++) {
        const trp_node *node = nodes[i];
        int64_t pads[TRP_MAX_WINDOW_RANK];
        if (node->window && !trp_all_constant(node->window->pads, node->window->fixed.rank, pads))
            return false;
        double points = 0;
        TRP_EACH (use, node->uses) {
            if ((!trp_use_writes(use) && use->storage->kind != TRP_STORAGE_CONSTANT) ||
                span(use) < 0 || trp_is_encoded(use->storage))
                return false;
            /* Only the places that the indices name are visited in a table. */
            if (use != node->uses.items ||
                (node->primitive != TRP_PRIM_GATHER && node->primitive != TRP_PRIM_SCATTER))
                points = TRP_MAX(points, span(use));
            read += trp_use_writes(use) ? 0 : (double)use->storage->count.value;
        }
        if (node->primitive == TRP_PRIM_MATMUL)
            points *= (double)trp_sym_estimate(node->uses.items[0].dims[node->rank - 1], 0) / 16;
        else if (node->primitive == TRP_PRIM_CONV)
            points *= span(&node->uses.items[1]) / 16;
        else if (node->primitive == TRP_PRIM_POOL)
            for (int axis = 0; axis < node->window->fixed.rank; axis++)
                points *= (double)node->window->fixed.sizes[axis];
        work += points;
    }
    double written = (double)trp_sym_estimate(results[0]->storage->count, 0);
    if (written > read * MAX_GROWTH || work > read * MAX_WORK_FACTOR)
        return false;
    trp_graph *graph = results[0]->graph;
    double cost = TRP_MAX(written, work / MAX_WORK_FACTOR);
    if (cost > TRP_MAX_SYMBOLIC_ELEMENTS &&
        graph->folded + cost > ALL_FREE_ELEMENTS + ELEMENTS_PER_BYTE * graph->literal_bytes)
        return false;
    graph->folded += cost;
    return true;
}

static trp_status launch_once(trp_graph *graph, const trp_launch *launch, const trp_buffer *buffers,
                              trp_error *error)
{
    const trp_device *cpu = graph->cpu;
    const trp_allocator *heap = graph->region->heap;
    const trp_launch *launches[] = {launch};
    trp_prepared prepared = {0};
    trp_status status = cpu->table.prepare(cpu->state, launches, 1, &prepared, error);
    if (status != TRP_OK)
        return status;
    size_t workspace_size = 0;
    void *binding = trp_alloc_bulk(heap, prepared.binding_size);
    status = binding ? cpu->table.bind(prepared.kernel, launches, binding, &workspace_size, error)
                     : trp_fail_nomem(error);
    if (status == TRP_OK) {
        void *workspace = trp_alloc_bulk(heap, workspace_size);
        trp_call call = {prepared.kernel, binding, buffers, {workspace, 0}, error};
        status = workspace ? trp_device_launch_alone(cpu, &call) : trp_fail_nomem(error);
        trp_free(heap, workspace);
        if (cpu->table.unbind)
            cpu->table.unbind(prepared.kernel, binding);
    }
    trp_free(heap, binding);
    cpu->table.release(cpu->state, prepared.kernel);
    return status;
}

/* Whether it only converts the whole of a weight. That is done a slice at a time, so that the
 * weight need not be loaded. */
static bool is_conversion(const trp_launch *launch)
{
    const trp_operand *from = launch->operands, *to = from + 1;
    return launch->primitive == TRP_PRIM_AREA && launch->area.rank == 1 &&
           launch->area.length == 3 && launch->area.code[1].op == TRP_OP_CAST &&
           launch->operand_count == 2 && to->flags & TRP_OPERAND_WRITTEN && *from->strides == 1 &&
           *to->strides == 1 && launch->area.dims[0] > CONVERTED_AT_ONCE;
}

static trp_status convert_by_slices(trp_graph *graph, trp_launch launch, trp_weight *from, char *to,
                                    trp_error *error)
{
    trp_operand operands[] = {launch.operands[0], launch.operands[1]};
    const size_t from_size = trp_dtype_size(operands[0].dtype),
                 to_size = trp_dtype_size(operands[1].dtype);
    if (!graph->conversion_room)
        graph->conversion_room =
            trp_region_alloc_bulk(graph->region, CONVERTED_AT_ONCE * sizeof(double));
    int64_t count = launch.area.dims[0], length;
    launch.operands = operands;
    launch.area.dims = operands[0].dims = operands[1].dims = &length;
    trp_status status = TRP_OK;
    for (int64_t first = 0; status == TRP_OK && first < count; first += length) {
        length = TRP_MIN(count - first, CONVERTED_AT_ONCE);
        const void *slice = trp_weight_read(from, (size_t)(operands[0].offset + first) * from_size,
                                            (size_t)length * from_size, graph->conversion_room);
        const trp_buffer buffers[] = {{(void *)slice},
                                      {to, (operands[1].offset + first) * (int64_t)to_size}};
        status = launch_once(graph, &launch, buffers, error);
    }
    return status;
}

static trp_status evaluate(trp_graph *graph, const trp_node *node, trp_error *error)
{
    trp_launch launch = trp_describe_launch(graph->region, node);
    const trp_use *uses = node->uses.items;
    for (size_t i = 0; i < node->uses.count; i++) {
        /* Used once, so not worth packing. */
        trp_operand *operand = (trp_operand *)&launch.operands[i];
        operand->flags &= ~(uint32_t)TRP_OPERAND_CONSTANT;
        operand->weight = NULL;
    }
    if (is_conversion(&launch))
        return convert_by_slices(graph, launch, uses[0].storage->weight,
                                 uses[1].storage->weight->copy, error);
    trp_buffer *buffers = TRP_NEW_ARRAY(graph->region, trp_buffer, node->uses.count);
    for (size_t i = 0; i < node->uses.count; i++) {
        trp_weight *weight = uses[i].storage->weight;
        buffers[i].handle =
            trp_use_writes(&uses[i]) ? weight->copy : (void *)trp_weight_borrow(weight);
        buffers[i].offset =
            launch.operands[i].offset * (int64_t)trp_dtype_size(launch.operands[i].dtype);
    }
    return launch_once(graph, &launch, buffers, error);
}

typedef struct folding {
    trp_node *const *nodes;
    size_t count;
    const trp_value *results;
    size_t result_count;
} folding;

static void compute(void *context)
{
    const folding *job = context;
    trp_graph *graph = job->results[0]->graph;
    for (size_t i = 0; i < job->result_count; i++)
        if (!job->results[i]->storage->weight->copy)
            trp_weight_allocate(job->results[i]->storage->weight);
    for (size_t i = 0; i < job->count; i++) {
        TRP_EACH (use, job->nodes[i]->uses)
            use->storage->weight->pins++;
        trp_error error;
        trp_raise_on_error(graph->region, evaluate(graph, job->nodes[i], &error), &error);
        TRP_EACH (use, job->nodes[i]->uses) {
            use->storage->weight->pins--;
            if (!trp_use_writes(use))
                trp_weight_unload(use->storage->weight);
        }
    }
}

static bool cannot_fail(const trp_node *node)
{
    if (node->primitive != TRP_PRIM_GATHER || node->uses.count != 3)
        return node->primitive == TRP_PRIM_AREA;
    const trp_use *table = node->uses.items, *index = table + 2;
    return index->storage->holds_bytes && table->dims[table->rank - 1].value > UINT8_MAX;
}

/* A large result that cannot fail is computed only when its elements are used. */
static bool defer(const folding *job)
{
    trp_weight *result = job->results[0]->storage->weight;
    int depth = 1;
    TRP_EACH (use, job->nodes[0]->uses)
        depth = trp_use_writes(use) ? depth : TRP_MAX(depth, use->storage->weight->depth + 1);
    if (job->count > 1 || job->result_count > 1 || !cannot_fail(job->nodes[0]) ||
        result->size < TRP_LARGE_WEIGHT || depth > MOST_DEFERRED_DEPTH)
        return false;
    trp_region *region = job->results[0]->graph->region;
    folding later = {TRP_COPY(region, job->nodes, 1), 1, TRP_COPY(region, job->results, 1), 1};
    result->compute = compute;
    result->context = TRP_COPY(region, &later, 1);
    result->depth = depth;
    return true;
}

/* A variant may find the originals dropped. It gets by on the packed form of a result that the
 * first plan folded too; for any other, this is false. */
static bool fold(folding *job)
{
    trp_graph *graph = job->results[0]->graph;
    trp_weights *store = graph->plan_weights;
    bool computable = true, known = true;
    for (size_t i = 0; i < job->count; i++) {
        TRP_EACH (use, job->nodes[i]->uses) {
            if (trp_use_writes(use))
                continue;
            computable &= trp_weight_has_elements(use->storage->weight);
            /* The product is no weight, so a variant may need its elements, and fold it again. */
            if (job->nodes[i]->primitive != TRP_PRIM_AREA && use->storage->weight->literal)
                use->storage->weight->literal->is_plain_weight = false;
            if (use->storage->weight->store == graph->model_weights)
                store = graph->model_weights;
        }
    }
    describe_nodes(graph, job->nodes, job->count, store);
    for (size_t i = 0; i < job->result_count; i++) {
        trp_storage *storage = job->results[i]->storage;
        describe(graph, &i, sizeof i);
        if (!computable && !trp_map_get(&store->by_key, graph->key.bytes, graph->key.size))
            return false;
        storage->kind = TRP_STORAGE_CONSTANT;
        storage->block = graph->root;
        storage->count = trp_sym_simplify(storage->count);
        storage->weight = trp_weights_find(
            store, &graph->key, (size_t)storage->count.value * trp_dtype_size(storage->dtype));
        known &= trp_weight_has_elements(storage->weight);
    }
    if (known || !computable || defer(job))
        return true;
    trp_error error;
    if (trp_region_try(graph->region, compute, job, &error) != TRP_OK) {
        for (size_t i = 0; i < job->result_count; i++)
            if (!job->results[i]->storage->weight->kept)
                trp_weight_drop(job->results[i]->storage->weight);
        trp_raise(graph->region, error.status, "%s", error.message);
    }
    return true;
}

void trp_emit(trp_node *const *nodes, size_t count, trp_value *results, size_t result_count)
{
    trp_graph *graph = results[0]->graph;
    describe_nodes(graph, nodes, count, graph->plan_weights);
    void **slot = trp_map_slot(graph->region, &graph->results, graph->key.bytes, graph->key.size);
    const trp_value *earlier = *slot;
    if (earlier && earlier[0]->storage->block->open) {
        for (size_t i = 0; i < result_count; i++) {
            struct trp_value_fields *same = TRP_COPY(graph->region, results[i], 1);
            same->storage = earlier[i]->storage;
            results[i] = same;
        }
        return;
    }
    if (!afford_fold(nodes, count, results) ||
        !fold(&(folding){nodes, count, results, result_count}))
        for (size_t i = 0; i < count; i++)
            trp_append(graph, nodes[i]);
    *slot = TRP_COPY(graph->region, results, result_count);
}
