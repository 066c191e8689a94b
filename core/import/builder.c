/* The public builder, which makes a source call by call. */
#include "import/import.h"

#include "import/assemble.h"
#include "import/steps.h"
#include "sched/embed.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A graph that is being built, and its last node, which can still take attributes. */
typedef struct open_graph {
    trp_op_graph *graph;
    trp_unfinished_node node; /* Its `type` is NULL if there is none. */
} open_graph;

struct trp_builder {
    trp_runtime *runtime;
    int64_t opset;
    trp_error error;
    trp_source source;  /* Its region goes to the model. */
    trp_region scratch; /* Lasts until the model is loaded. */
    int depth;
    open_graph open[TRP_MAX_NESTING + 1];
};

/* The arguments of one public call. */
typedef struct call {
    trp_builder *builder;
    const char *function;
    const char *name, *shape, *inputs, *outputs;
    trp_dtype dtype;
    trp_attribute_kind kind;
    const void *data;
    size_t count;
    int64_t opset;
} call;

#define PERFORM(step, ...) perform(step, &(call){builder, __func__, __VA_ARGS__})

static void perform(void (*step)(void *), call *arguments)
{
    trp_builder *builder = arguments->builder;
    if (!builder || builder->error.status != TRP_OK)
        return;
    trp_status status = trp_region_try(&builder->source.region, step, arguments, &builder->error);
    if (status != TRP_OK)
        trp_add_context(&builder->error, status, "%s(%s)", arguments->function,
                        arguments->name ? arguments->name : "");
}

static trp_region *region_of(const call *arguments)
{
    return &arguments->builder->source.region;
}

static open_graph *current(const call *arguments)
{
    return &arguments->builder->open[arguments->builder->depth];
}

/* ---- Text ---- */

static void require_pointer(trp_region *region, const void *pointer)
{
    if (!pointer)
        trp_raise(region, TRP_ERR_ARGUMENT, "an argument is NULL");
}

static const char *keep(trp_region *region, const char *text)
{
    require_pointer(region, text);
    return TRP_COPY(region, text, strlen(text) + 1);
}

static trp_name_list split(trp_region *region, const char *text)
{
    trp_name_list items = {0};
    if (!text || !text[strspn(text, " ")])
        return items;
    for (char *rest = TRP_COPY(region, text, strlen(text) + 1); rest;) {
        char *item = strsep(&rest, ",");
        item += strspn(item, " ");
        for (size_t length = strlen(item); length && item[length - 1] == ' '; length--)
            item[length - 1] = '\0';
        TRP_PUSH(region, items, item);
    }
    return items;
}

static trp_port parse_type(const call *arguments)
{
    trp_region *region = region_of(arguments);
    if (arguments->dtype == TRP_SEQUENCE ||
        (arguments->dtype != TRP_NO_DTYPE && !trp_dtype_size(arguments->dtype)))
        trp_raise(region, TRP_ERR_ARGUMENT, "%d is no element type", (int)arguments->dtype);
    if (!arguments->shape)
        return (trp_port){arguments->name, arguments->dtype, -1};

    trp_name_list items = split(region, arguments->shape);
    int64_t *dims = TRP_NEW_ARRAY(&arguments->builder->scratch, int64_t, items.count);
    for (size_t i = 0; i < items.count; i++) {
        const char *item = items.items[i];
        char *end;
        errno = 0;
        dims[i] = strtoll(item, &end, 10);
        bool is_number = end != item;
        if (is_number ? *end || errno || dims[i] < -1 : !*item || strpbrk(item, "[]()"))
            trp_raise(region, TRP_ERR_ARGUMENT, "the shape \"%s\" is not like \"batch, 3, ?\"",
                      arguments->shape);
        if (!is_number)
            dims[i] = -1;
        if (is_number || strcmp(item, "?") == 0)
            items.items[i] = NULL;
    }
    return trp_declare_tensor(region, arguments->name, arguments->dtype, items.count, dims,
                              items.items);
}

/* ---- Steps, which raise ---- */

static trp_literal *make_literal(const call *arguments)
{
    trp_builder *builder = arguments->builder;
    trp_region *region = region_of(arguments);
    trp_port type = parse_type(arguments);
    if (type.rank < 0 || type.dtype == TRP_NO_DTYPE)
        trp_raise(region, TRP_ERR_ARGUMENT, "a constant needs a type and a shape");
    for (int axis = 0; axis < type.rank; axis++)
        if (type.dims[axis] < 0)
            trp_raise(region, TRP_ERR_ARGUMENT, "a constant's shape is numbers, not \"%s\"",
                      arguments->shape);
    trp_literal literal =
        trp_shape_literal(region, arguments->name, type.dtype, (size_t)type.rank, type.dims);
    if (literal.size)
        require_pointer(region, arguments->data);

    /* The model borrows large ones, so that it keeps a packed weight only once. */
    bool is_large = literal.size > TRP_SMALL_LITERAL_BYTES && type.dtype != TRP_STRING;
    trp_copy_elements(is_large ? &builder->scratch : region, &literal, arguments->data);
    literal.home = is_large ? TRP_LITERAL_BORROWED : TRP_LITERAL_OWNED;
    return trp_add_literal(&builder->source, literal);
}

static void add_input(void *context)
{
    const call *arguments = context;
    const char *name = keep(region_of(arguments), arguments->name);
    trp_port input = parse_type(arguments);
    input.name = name;
    TRP_PUSH(region_of(arguments), current(arguments)->graph->inputs, input);
}

static void add_constant(void *context)
{
    const call *arguments = context;
    const char *name = keep(region_of(arguments), arguments->name);
    TRP_PUSH(region_of(arguments), current(arguments)->graph->initializers,
             {name, make_literal(arguments)});
}

static void add_outputs(void *context)
{
    const call *arguments = context;
    trp_name_list names = split(region_of(arguments), arguments->name);
    TRP_EACH (name, names)
        TRP_PUSH(region_of(arguments), current(arguments)->graph->outputs, {*name, .rank = -1});
}

static void close_node(trp_region *region, open_graph *open)
{
    if (open->node.type)
        TRP_PUSH(region, open->graph->nodes, trp_finish_node(&open->node));
}

static void add_node(void *context)
{
    const call *arguments = context;
    trp_region *region = region_of(arguments);
    close_node(region, current(arguments));
    current(arguments)->node = (trp_unfinished_node){
        .domain = "",
        .type = keep(region, arguments->name),
        .opset = arguments->builder->opset,
        .inputs = split(region, arguments->inputs),
        .outputs = split(region, arguments->outputs),
    };
}

static trp_unfinished_node *last_node(const call *arguments)
{
    if (!current(arguments)->node.type)
        trp_raise(region_of(arguments), TRP_ERR_ARGUMENT, "this graph has no node yet");
    return &current(arguments)->node;
}

static void set_domain(void *context)
{
    const call *arguments = context;
    trp_unfinished_node *node = last_node(arguments);
    node->domain = trp_canonical_domain(keep(region_of(arguments), arguments->name));
    node->opset = arguments->opset;
}

static const void *copy_values(const call *arguments)
{
    trp_region *region = region_of(arguments);
    if (arguments->count)
        require_pointer(region, arguments->data);
    if (arguments->kind != TRP_ATTRIBUTE_STRINGS)
        return trp_region_copy(region, arguments->data, arguments->count, sizeof(int64_t));
    const char **strings = TRP_NEW_ARRAY(region, const char *, arguments->count);
    for (size_t i = 0; i < arguments->count; i++)
        strings[i] = keep(region, ((const char *const *)arguments->data)[i]);
    return strings;
}

static void add_attribute(void *context)
{
    const call *arguments = context;
    trp_builder *builder = arguments->builder;
    trp_region *region = region_of(arguments);
    trp_unfinished_node *node = last_node(arguments);
    trp_attribute attribute = {keep(region, arguments->name), arguments->kind, arguments->count};
    if (attribute.kind == TRP_ATTRIBUTE_TENSOR) {
        attribute.tensor = make_literal(arguments);
    } else if (attribute.kind == TRP_ATTRIBUTE_GRAPH) {
        trp_check_nesting(region, builder->depth + 1);
        builder->open[++builder->depth] = (open_graph){TRP_NEW(region, trp_op_graph)};
        attribute.graph = current(arguments)->graph;
    } else {
        attribute.ints = copy_values(arguments);
    }
    TRP_PUSH(region, node->attributes, attribute);
}

static void close_graph(void *context)
{
    const call *arguments = context;
    if (!arguments->builder->depth)
        trp_raise(region_of(arguments), TRP_ERR_ARGUMENT, "no sub-graph was begun");
    close_node(region_of(arguments), current(arguments));
    arguments->builder->depth--;
}

static void link_model(void *context)
{
    trp_builder *builder = context;
    trp_region *region = &builder->source.region;
    if (builder->depth)
        trp_raise(region, TRP_ERR_ARGUMENT, "a sub-graph lacks its trp_builder_end_graph");
    close_node(region, builder->open);
    trp_link_source(&builder->source, &builder->scratch);
}

trp_status trp_close_builder(trp_builder *builder, trp_runtime **out_runtime, trp_error *error)
{
    if (!builder)
        return trp_fail_nomem(error);
    *out_runtime = builder->runtime;
    if (builder->error.status != TRP_OK)
        return trp_fail(error, builder->error.status, "%s", builder->error.message);
    return trp_region_try(&builder->source.region, link_model, builder, error);
}

void trp_take_built_source(trp_builder *builder, trp_source *source)
{
    source->region = builder->source.region;
    source->graph = builder->source.graph;
    source->literals = builder->source.literals;
    builder->source.region = (trp_region){.heap = source->region.heap};
}

/* ---- The public calls ---- */

trp_builder *trp_builder_create(trp_runtime *runtime, int64_t opset)
{
    const trp_allocator *heap = runtime ? trp_runtime_heap(runtime) : &trp_system_allocator;
    trp_builder *builder = trp_calloc(heap, 1, sizeof *builder);
    if (!builder)
        return NULL;
    if ((builder->runtime = runtime))
        trp_runtime_retain(runtime);
    builder->opset = opset;
    builder->source.region.heap = heap;
    builder->scratch = (trp_region){.heap = heap, .parent = &builder->source.region};
    builder->open[0].graph = &builder->source.graph;
    if (!runtime || opset < 1)
        trp_fail(&builder->error, TRP_ERR_ARGUMENT,
                 "trp_builder_create needs a runtime, and an opset of 1 or more");
    return builder;
}

void trp_builder_discard(trp_builder *builder)
{
    if (!builder)
        return;
    trp_region_release(&builder->scratch);
    trp_region_release(&builder->source.region);
    trp_runtime *runtime = builder->runtime;
    trp_free(builder->scratch.heap, builder);
    if (runtime)
        trp_runtime_release(runtime);
}

void trp_builder_input(trp_builder *builder, const char *name, trp_dtype dtype, const char *shape)
{
    PERFORM(add_input, name, shape, .dtype = dtype);
}

void trp_builder_constant(trp_builder *builder, const char *name, trp_dtype dtype,
                          const char *shape, const void *data)
{
    PERFORM(add_constant, name, shape, .dtype = dtype, .data = data);
}

void trp_builder_node(trp_builder *builder, const char *op, const char *inputs, const char *outputs)
{
    PERFORM(add_node, op, .inputs = inputs, .outputs = outputs);
}

void trp_builder_outputs(trp_builder *builder, const char *names)
{
    PERFORM(add_outputs, names);
}

void trp_builder_domain(trp_builder *builder, const char *domain, int64_t opset)
{
    PERFORM(set_domain, domain, .opset = opset);
}

void trp_builder_int(trp_builder *builder, const char *attribute, int64_t value)
{
    PERFORM(add_attribute, attribute, .kind = TRP_ATTRIBUTE_INTS, .data = &value, .count = 1);
}

void trp_builder_float(trp_builder *builder, const char *attribute, double value)
{
    PERFORM(add_attribute, attribute, .kind = TRP_ATTRIBUTE_FLOATS, .data = &value, .count = 1);
}

void trp_builder_string(trp_builder *builder, const char *attribute, const char *value)
{
    PERFORM(add_attribute, attribute, .kind = TRP_ATTRIBUTE_STRINGS, .data = &value, .count = 1);
}

void trp_builder_ints(trp_builder *builder, const char *attribute, const int64_t *values,
                      size_t count)
{
    PERFORM(add_attribute, attribute, .kind = TRP_ATTRIBUTE_INTS, .data = values, .count = count);
}

void trp_builder_floats(trp_builder *builder, const char *attribute, const double *values,
                        size_t count)
{
    PERFORM(add_attribute, attribute, .kind = TRP_ATTRIBUTE_FLOATS, .data = values, .count = count);
}

void trp_builder_strings(trp_builder *builder, const char *attribute, const char *const *values,
                         size_t count)
{
    PERFORM(add_attribute, attribute, .kind = TRP_ATTRIBUTE_STRINGS, .data = values,
            .count = count);
}

void trp_builder_tensor(trp_builder *builder, const char *attribute, trp_dtype dtype,
                        const char *shape, const void *data)
{
    PERFORM(add_attribute, attribute, shape, .dtype = dtype, .kind = TRP_ATTRIBUTE_TENSOR,
            .data = data, .count = 1);
}

void trp_builder_begin_graph(trp_builder *builder, const char *attribute)
{
    PERFORM(add_attribute, attribute, .kind = TRP_ATTRIBUTE_GRAPH, .count = 1);
}

void trp_builder_end_graph(trp_builder *builder)
{
    PERFORM(close_graph);
}
