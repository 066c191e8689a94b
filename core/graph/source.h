/* A model as its author wrote it: graphs of named operators. Readers make one; lowering reads it.
 */
#pragma once

#include "base/input_file.h"
#include "base/map.h"
#include "base/text.h"

#include <troupe/model.h>
#include <troupe/plugin.h>

#define TRP_MAX_NESTING 32
#define TRP_MAX_NODES 1000000

typedef struct trp_ints {
    const int64_t *items;
    size_t count;
} trp_ints;

/* A constant: dense, row-major and little-endian, with at least as many bytes as its dims need.
 * Strings are always aligned and owned. */
typedef struct trp_literal {
    trp_dtype dtype;
    int32_t rank;
    const int64_t *dims;
    const void *data; /* Perhaps unaligned. NULL if it is in a file, or was dropped once packed. */
    size_t size;
    enum {
        TRP_LITERAL_OWNED,    /* In the source's region. */
        TRP_LITERAL_BORROWED, /* In the caller's memory or the reader's, until loading ends. */
        TRP_LITERAL_IN_FILE,  /* Not read yet. The file is open until loading ends. */
        TRP_LITERAL_HELD,     /* In an allocation of its own, for variants yet to be compiled. */
        TRP_LITERAL_DROPPED,
    } home;
    const trp_input_file *file;
    size_t offset;
    /* Every use multiplies by it in one way, so whatever packs it first serves every variant. */
    bool is_plain_weight;
    bool is_packed;
} trp_literal;

typedef struct trp_initializer {
    const char *name;
    trp_literal *literal;
} trp_initializer;

typedef struct trp_op_node {
    trp_operator op;
    const char *name;           /* Never empty: readers fall back on the first output's. */
    const char *const *inputs;  /* "" where an optional one is left out. */
    const char *const *outputs; /* Likewise. */
} trp_op_node;

typedef struct trp_op_graph {
    TRP_LIST(trp_op_node) nodes; /* In topological order, captures by sub-graphs included. */
    TRP_LIST(trp_port) inputs, outputs;
    /* One with an input's name is that input's default. */
    TRP_LIST(trp_initializer) initializers;
} trp_op_graph;

typedef struct trp_op_function {
    const char *domain, *type;
    trp_op_graph body;
    TRP_LIST(trp_attribute) defaults;
} trp_op_function;

/* Set the heap of both regions and zero the rest. */
typedef struct trp_source {
    trp_region region;
    trp_region files; /* Its cleanups close the files. Its parent is `region`. */
    trp_op_graph graph;
    TRP_LIST(trp_op_function) functions;
    trp_map domains;                  /* To a trp_map from names to functions. */
    TRP_LIST(trp_literal *) literals; /* Every one, wherever it is used. */
    /* A message for each unsupported type. If there is one, the source is whole but cannot run. */
    TRP_LIST(const char *) refusals;
    const trp_metadata *metadata; /* NULL unless it is an ONNX file. */
} trp_source;

bool trp_is_op(const trp_operator *op, const char *domain, const char *type);
/* Of any kind; NULL if absent. */
const trp_attribute *trp_find_attribute(const trp_attribute *attributes, size_t count,
                                        const char *name);
/* Lets trp_find_function see one of `functions`, which must grow no more. */
void trp_index_function(trp_source *source, trp_op_function *function);
/* NULL if the model has none by that operator's name. */
const trp_op_function *trp_find_function(const trp_source *source, const trp_operator *op);
