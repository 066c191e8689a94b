/* The last step in making a source, whatever it was made from. */
#include "import/steps.h"

#include "base/map.h"
#include "import/assemble.h"

#include <string.h>

/* A node takes kilobytes to compile, so a small file may not stand for very many. */
#define FREE_NODES 10000
#define MOST_EXPANSION 200

/* A node, and the nodes of its graph whose outputs it or its sub-graphs read. */
typedef struct vertex {
    TRP_LIST(struct vertex *) producers;
    size_t next_producer;
    enum {
        UNVISITED,
        ON_PATH,
        PLACED,
    } state;
} vertex;

typedef struct scope {
    struct scope *outer;
    trp_map names; /* To a vertex, or to one of the two markers below. */
    vertex input, initializer;
    vertex *reader; /* The node being resolved; NULL for the graph's outputs. */
    bool out_of_order;
} scope;

typedef struct callee {
    bool is_being_counted, is_counted;
    size_t node_count;
} callee;

typedef struct linker {
    trp_region *scratch;
    const trp_source *source;
    callee *callees;      /* One for each of its functions. */
    size_t written_nodes; /* Of the graphs and functions that have been counted. */
} linker;

static void link_graph(linker *link, trp_op_graph *graph, scope *outer);

static void define(linker *link, scope *in, const char *name, vertex *definer)
{
    if (!*name)
        trp_raise(link->scratch, TRP_ERR_FORMAT, "an input or a constant has no name");
    void **slot = trp_map_slot(link->scratch, &in->names, name, strlen(name));
    bool is_default = *slot == &in->input && definer == &in->initializer;
    if (*slot && !is_default)
        trp_raise(link->scratch, TRP_ERR_FORMAT, "'%s' is defined twice", name);
    *slot = definer;
}

static bool resolve(linker *link, scope *in, const char *name)
{
    for (size_t length = strlen(name); in; in = in->outer) {
        vertex *definer = trp_map_get(&in->names, name, length);
        if (!definer)
            continue;
        if (in->reader && definer != &in->input && definer != &in->initializer) {
            TRP_PUSH(link->scratch, in->reader->producers, definer);
            in->out_of_order |= definer >= in->reader;
        }
        return true;
    }
    return false;
}

static void link_sub_graphs(linker *link, const trp_attribute *attributes, size_t count, scope *in)
{
    for (size_t i = 0; i < count; i++)
        if (attributes[i].kind == TRP_ATTRIBUTE_GRAPH)
            link_graph(link, (trp_op_graph *)attributes[i].graph, in);
}

static void check_attributes(linker *link, const trp_op_node *node)
{
    const trp_attribute *attributes = node->op.attributes;
    if (node->op.attribute_count > TRP_MAX_ATTRIBUTES)
        trp_raise(link->scratch, TRP_ERR_LIMIT, "node '%s' (%s) is past the limit of %d attributes",
                  node->name, node->op.type, TRP_MAX_ATTRIBUTES);
    for (size_t i = 0; i < node->op.attribute_count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(attributes[i].name, attributes[earlier].name) == 0)
                trp_raise(link->scratch, TRP_ERR_FORMAT, "node '%s' (%s) has attribute '%s' twice",
                          node->name, node->op.type, attributes[i].name);
}

static void resolve_node(linker *link, scope *in, const trp_op_node *node)
{
    if (!*node->op.type)
        trp_raise(link->scratch, TRP_ERR_FORMAT, "node '%s' names no operator", node->name);
    for (size_t i = 0; i < node->op.input_count; i++)
        if (*node->inputs[i] && !resolve(link, in, node->inputs[i]))
            trp_raise(link->scratch, TRP_ERR_FORMAT,
                      "node '%s' (%s) reads '%s', which nothing defines", node->name, node->op.type,
                      node->inputs[i]);
    check_attributes(link, node);
    link_sub_graphs(link, node->op.attributes, node->op.attribute_count, in);
}

/* Depth first, on a stack of its own: a chain may be a million nodes long. */
static void sort_nodes(linker *link, trp_op_graph *graph, vertex *vertices)
{
    size_t count = graph->nodes.count;
    const trp_op_node *nodes = TRP_COPY(link->scratch, graph->nodes.items, count);
    vertex **path = TRP_NEW_ARRAY(link->scratch, vertex *, count + 1);
    size_t placed = 0;
    for (size_t first = 0; first < count; first++) {
        path[0] = &vertices[first];
        for (size_t length = vertices[first].state != PLACED; length;) {
            vertex *last = path[length - 1];
            if (last->next_producer == last->producers.count) {
                last->state = PLACED;
                graph->nodes.items[placed++] = nodes[last - vertices];
                length--;
                continue;
            }
            last->state = ON_PATH;
            vertex *producer = last->producers.items[last->next_producer++];
            if (producer->state == ON_PATH)
                trp_raise(link->scratch, TRP_ERR_FORMAT,
                          "the graph has a cycle: node '%s' (%s) depends on its own output",
                          nodes[producer - vertices].name, nodes[producer - vertices].op.type);
            if (producer->state == UNVISITED)
                path[length++] = producer;
        }
    }
}

static void link_graph(linker *link, trp_op_graph *graph, scope *outer)
{
    scope here = {.outer = outer};
    vertex *vertices = TRP_NEW_ARRAY(link->scratch, vertex, graph->nodes.count);

    TRP_EACH (input, graph->inputs)
        define(link, &here, input->name, &here.input);
    TRP_EACH (initializer, graph->initializers)
        define(link, &here, initializer->name, &here.initializer);
    TRP_EACH (node, graph->nodes)
        for (size_t i = 0; i < node->op.output_count; i++)
            if (*node->outputs[i])
                define(link, &here, node->outputs[i], &vertices[node - graph->nodes.items]);

    TRP_EACH (node, graph->nodes) {
        here.reader = &vertices[node - graph->nodes.items];
        resolve_node(link, &here, node);
    }
    here.reader = NULL;
    TRP_EACH (output, graph->outputs)
        if (!resolve(link, &here, output->name))
            trp_raise(link->scratch, TRP_ERR_FORMAT, "nothing defines the output '%s'",
                      output->name);
    if (here.out_of_order)
        sort_nodes(link, graph, vertices);
}

static size_t count_nodes(linker *link, const trp_op_graph *graph, int depth);

static size_t count_called_nodes(linker *link, const trp_operator *op, int depth)
{
    const trp_op_function *function = trp_find_function(link->source, op);
    if (!function)
        return 0;
    callee *called = &link->callees[function - link->source->functions.items];
    if (!called->is_counted) {
        if (called->is_being_counted)
            trp_raise(link->scratch, TRP_ERR_FORMAT, "function '%s' calls itself", op->type);
        called->is_being_counted = true;
        called->node_count = count_nodes(link, &function->body, depth + 1);
        called->is_counted = true;
    }
    return called->node_count;
}

/* With every function inlined, which a small file can make astronomical. */
static size_t count_nodes(linker *link, const trp_op_graph *graph, int depth)
{
    trp_check_nesting(link->scratch, depth);
    link->written_nodes += graph->nodes.count;
    size_t count = 0;
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const trp_operator *op = &graph->nodes.items[n].op;
        count += 1 + count_called_nodes(link, op, depth);
        for (size_t i = 0; i < op->attribute_count; i++)
            if (op->attributes[i].kind == TRP_ATTRIBUTE_GRAPH)
                count += count_nodes(link, op->attributes[i].graph, depth + 1);
        trp_check_node_count(link->scratch, count);
    }
    return count;
}

void trp_link_source(trp_source *source, trp_region *scratch)
{
    linker link = {scratch, source, TRP_NEW_ARRAY(scratch, callee, source->functions.count)};
    link_graph(&link, &source->graph, NULL);
    if (!source->graph.outputs.count)
        trp_raise(scratch, TRP_ERR_FORMAT, "the graph has no outputs");
    TRP_EACH (function, source->functions) {
        link_graph(&link, &function->body, NULL);
        link_sub_graphs(&link, function->defaults.items, function->defaults.count, NULL);
        trp_index_function(source, function);
    }
    size_t count = count_nodes(&link, &source->graph, 0);
    if (count > FREE_NODES + MOST_EXPANSION * link.written_nodes)
        trp_raise(scratch, TRP_ERR_LIMIT,
                  "the model's functions expand its %zu nodes to %zu; the limit is %d, and %d for "
                  "each node",
                  link.written_nodes, count, FREE_NODES, MOST_EXPANSION);
    trp_find_plain_weights(source, scratch);
}
