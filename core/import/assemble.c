#include "import/assemble.h"

#include "graph/literal.h"
#include "tensor/dtype.h"

#include <string.h>

const char *trp_canonical_domain(const char *domain)
{
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

const char *trp_name_of_node(const trp_unfinished_node *node)
{
    if (node->name && *node->name)
        return node->name;
    for (size_t i = 0; i < node->outputs.count; i++)
        if (*node->outputs.items[i])
            return node->outputs.items[i];
    return node->type && *node->type ? node->type : "unnamed";
}

trp_op_node trp_finish_node(const trp_unfinished_node *node)
{
    return (trp_op_node){
        .op = {.domain = node->domain,
               .type = node->type,
               .opset = node->opset,
               .attributes = node->attributes.items,
               .attribute_count = node->attributes.count,
               .input_count = node->inputs.count,
               .output_count = node->outputs.count},
        .name = trp_name_of_node(node),
        .inputs = node->inputs.items,
        .outputs = node->outputs.items,
    };
}

static void check_rank(trp_region *region, const char *name, size_t rank)
{
    if (rank > TRP_MAX_RANK)
        trp_raise(region, TRP_ERR_LIMIT, "tensor '%s' has rank %zu; the limit is %d", name, rank,
                  TRP_MAX_RANK);
}

trp_literal trp_shape_literal(trp_region *region, const char *name, trp_dtype dtype, size_t rank,
                              const int64_t *dims)
{
    check_rank(region, name, rank);
    for (size_t i = 0; i < rank; i++)
        if (dims[i] < 0)
            trp_raise(region, TRP_ERR_FORMAT, "tensor '%s' has a negative size in its shape %s",
                      name, trp_format_dims(rank, dims).text);
    trp_literal literal = {dtype, (int32_t)rank, TRP_COPY(region, dims, rank)};
    if (!trp_contiguous_bytes(dtype, rank, dims, &literal.size))
        trp_raise(region, TRP_ERR_LIMIT, "tensor '%s' of shape %s is past the limit of %lld bytes",
                  name, trp_format_dims(rank, dims).text, (long long)TRP_MAX_TENSOR_BYTES);
    return literal;
}

static void *reserve_elements(trp_region *region, trp_literal *literal)
{
    void *elements = literal->size > TRP_SMALL_LITERAL_BYTES
                         ? trp_region_alloc_bulk(region, literal->size)
                         : trp_region_alloc(region, literal->size, 1);
    literal->data = elements;
    literal->home = TRP_LITERAL_OWNED;
    return elements;
}

void *trp_allocate_elements(trp_region *region, trp_literal *literal)
{
    return memset(reserve_elements(region, literal), 0, literal->size);
}

void trp_copy_elements(trp_region *region, trp_literal *literal, const void *elements)
{
    uint8_t *copy = reserve_elements(region, literal);
    if (literal->dtype == TRP_BOOL)
        for (size_t i = 0; i < literal->size; i++)
            copy[i] = ((const uint8_t *)elements)[i] != 0;
    else if (literal->size)
        memcpy(copy, elements, literal->size);
    if (literal->dtype != TRP_STRING)
        return;
    for (trp_string *each = (trp_string *)copy; (uint8_t *)each < copy + literal->size; each++)
        each->data = TRP_COPY(region, each->data, each->size);
}

trp_literal trp_vector_literal(trp_region *region, trp_dtype dtype, const void *elements,
                               size_t count)
{
    trp_literal vector = trp_shape_literal(region, "", dtype, 1, &(int64_t){(int64_t)count});
    trp_copy_elements(region, &vector, elements);
    return vector;
}

void trp_own_elements(trp_region *region, trp_literal *literal)
{
    if (literal->home == TRP_LITERAL_BORROWED) {
        trp_copy_elements(region, literal, literal->data);
    } else if (literal->home == TRP_LITERAL_IN_FILE) {
        const trp_literal in_file = *literal;
        uint8_t *bytes = trp_allocate_elements(region, literal);
        trp_error error;
        trp_raise_on_error(region, trp_read_literal(&in_file, 0, literal->size, bytes, &error),
                           &error);
        for (size_t i = 0; literal->dtype == TRP_BOOL && i < literal->size; i++)
            bytes[i] = bytes[i] != 0;
    }
}

trp_literal *trp_add_literal(trp_source *source, trp_literal literal)
{
    trp_literal *kept = TRP_COPY(&source->region, &literal, 1);
    TRP_PUSH(&source->region, source->literals, kept);
    return kept;
}

trp_port trp_declare_tensor(trp_region *region, const char *name, trp_dtype dtype, size_t rank,
                            const int64_t *dims, const char *const *dim_names)
{
    check_rank(region, name, rank);
    int64_t *sizes = TRP_NEW_ARRAY(region, int64_t, rank);
    const char **names = TRP_NEW_ARRAY(region, const char *, rank);
    for (size_t i = 0; i < rank; i++) {
        sizes[i] = TRP_MAX(dims[i], -1);
        if (sizes[i] < 0 && dim_names[i] && *dim_names[i])
            names[i] = dim_names[i];
    }
    return (trp_port){name, dtype, (int32_t)rank, sizes, names};
}

void trp_check_nesting(trp_region *region, int depth)
{
    if (depth > TRP_MAX_NESTING)
        trp_raise(region, TRP_ERR_LIMIT, "graphs are nested past the limit of %d levels",
                  TRP_MAX_NESTING);
}

void trp_check_node_count(trp_region *region, size_t count)
{
    if (count > TRP_MAX_NODES)
        trp_raise(region, TRP_ERR_LIMIT, "the model is past the limit of %d nodes", TRP_MAX_NODES);
}
