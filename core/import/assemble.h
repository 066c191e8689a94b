/* What the readers and the builder share in making a source. These raise in its region. */
#pragma once

#include "graph/source.h"

/* Literals up to this size are shapes, scalars and biases, and a source always owns them. */
#define TRP_SMALL_LITERAL_BYTES 1024

typedef TRP_LIST(const char *) trp_name_list;
typedef TRP_LIST(trp_attribute) trp_attribute_list;

/* "ai.onnx" is another spelling of "". */
const char *trp_canonical_domain(const char *domain);

/* A node whose lists may still grow. */
typedef struct trp_unfinished_node {
    const char *name, *domain, *type;
    int64_t opset;
    trp_name_list inputs, outputs;
    trp_attribute_list attributes;
} trp_unfinished_node;

/* The node's own name, else its first output's, else its operator's. */
const char *trp_name_of_node(const trp_unfinished_node *node);
trp_op_node trp_finish_node(const trp_unfinished_node *node);

/* Checks a tensor's shape against the limits, and returns it with no data yet. */
trp_literal trp_shape_literal(trp_region *region, const char *name, trp_dtype dtype, size_t rank,
                              const int64_t *dims);
/* Gives the literal zeroed elements of its own, and returns them. */
void *trp_allocate_elements(trp_region *region, trp_literal *literal);
/* Gives the literal its own copy of `elements`, with every bool 0 or 1, and of strings' text. */
void trp_copy_elements(trp_region *region, trp_literal *literal, const void *elements);
/* Likewise of those that it borrows, or that are still in its file. */
void trp_own_elements(trp_region *region, trp_literal *literal);
/* Of rank 1, with its own copy of the elements. */
trp_literal trp_vector_literal(trp_region *region, trp_dtype dtype, const void *elements,
                               size_t count);
/* Records a literal in the source. */
trp_literal *trp_add_literal(trp_source *source, trp_literal literal);

/* A tensor type of known rank. A negative size is free, and a NULL or empty name is none. */
trp_port trp_declare_tensor(trp_region *region, const char *name, trp_dtype dtype, size_t rank,
                            const int64_t *dims, const char *const *dim_names);

void trp_check_nesting(trp_region *region, int depth);
void trp_check_node_count(trp_region *region, size_t count);
