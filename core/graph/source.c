#include "graph/source.h"

#include <string.h>

bool trp_is_op(const trp_operator *op, const char *domain, const char *type)
{
    return strcmp(op->type, type) == 0 && strcmp(op->domain, domain) == 0;
}

const trp_attribute *trp_find_attribute(const trp_attribute *attributes, size_t count,
                                        const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(attributes[i].name, name) == 0)
            return &attributes[i];
    return NULL;
}

void trp_index_function(trp_source *source, trp_op_function *function)
{
    trp_region *region = &source->region;
    trp_map *names = trp_map_value(region, &source->domains, function->domain,
                                   strlen(function->domain), sizeof *names);
    *trp_map_slot(region, names, function->type, strlen(function->type)) = function;
}

const trp_op_function *trp_find_function(const trp_source *source, const trp_operator *op)
{
    const trp_map *names = trp_map_get(&source->domains, op->domain, strlen(op->domain));
    return names ? trp_map_get(names, op->type, strlen(op->type)) : NULL;
}
