#include "import/labels.h"

#include "import/assemble.h"
#include "import/onnx_tensor.h"

#include <inttypes.h>
#include <string.h>

/* The reader made the attributes, and may still change them. */
static trp_attribute *attribute_of(const trp_op_node *node, const char *name,
                                   trp_attribute_kind kind)
{
    for (size_t i = 0; node && i < node->op.attribute_count; i++) {
        const trp_attribute *each = &node->op.attributes[i];
        if (strcmp(each->name, name) == 0 && each->kind == kind && each->count)
            return (trp_attribute *)each;
    }
    return NULL;
}

static bool is_op(const trp_op_node *node, const char *domain, const char *type)
{
    return node && strcmp(node->op.domain, domain) == 0 && strcmp(node->op.type, type) == 0;
}

/* Whether its elements are its first input's. A cast of strings to strings becomes one of i64. */
static bool passes_on(const trp_op_node *node)
{
    static const char *const movers[] = {"Flatten", "Gather",  "Identity",
                                         "Reshape", "Squeeze", "Unsqueeze"};
    static const int64_t positions = TRP_I64;
    trp_attribute *type =
        is_op(node, "", "Cast") ? attribute_of(node, "to", TRP_ATTRIBUTE_INTS) : 0;
    bool passes = type && type->ints[0] == TRP_ONNX_STRING;
    if (passes)
        type->ints = &positions;
    for (size_t i = 0; i < TRP_COUNTOF(movers); i++)
        passes |= is_op(node, "", movers[i]);
    return (passes || is_op(node, "ai.onnx.ml", "ArrayFeatureExtractor")) && node->op.input_count;
}

/* The value whose elements `name` holds. NULL if something else reads it or one between, and so
 * would see the change of type. That also ends a cycle, where some value is read twice. */
static const char *origin_of(const trp_name_uses *uses, const char *name, const trp_op_node **node)
{
    while (trp_times_read(uses, name) == 1) {
        *node = trp_map_get(&uses->producers, name, strlen(name));
        if (!passes_on(*node))
            return name;
        if (strcmp((*node)->outputs[0], name) != 0)
            return NULL;
        name = (*node)->inputs[0];
    }
    return NULL;
}

bool trp_label_maps(trp_region *region, const trp_name_uses *uses, trp_declaration *output)
{
    const trp_op_node *node;
    if (!origin_of(uses, output->name, &node) || !is_op(node, "ai.onnx.ml", "ZipMap"))
        return false;
    const trp_attribute *texts = attribute_of(node, "classlabels_strings", TRP_ATTRIBUTE_STRINGS);
    const trp_attribute *numbers = attribute_of(node, "classlabels_int64s", TRP_ATTRIBUTE_INTS);
    if (!texts == !numbers)
        trp_raise(region, TRP_ERR_FORMAT, "node '%s' (ZipMap) must have one list of labels",
                  node->name);
    const size_t count = texts ? texts->count : numbers->count;
    const char **labels = TRP_NEW_ARRAY(region, const char *, count);
    for (size_t i = 0; i < count; i++)
        labels[i] =
            texts ? texts->strings[i] : trp_region_printf(region, "%" PRId64, numbers->ints[i]);
    output->type = trp_declare_tensor(region, output->name, TRP_F32, 2,
                                      (int64_t[]){-1, (int64_t)count}, (const char *[2]){0});
    output->labels = (trp_class_labels){count, labels, texts ? NULL : numbers->ints};
    return true;
}

static int64_t *positions_up_to(trp_region *region, size_t count)
{
    int64_t *positions = TRP_NEW_ARRAY(region, int64_t, count);
    for (size_t i = 0; i < count; i++)
        positions[i] = (int64_t)i;
    return positions;
}

bool trp_label_strings(trp_region *region, const trp_name_uses *uses, const trp_map *texts,
                       trp_declaration *output)
{
    const trp_op_node *node;
    const char *origin = origin_of(uses, output->name, &node);
    if (!origin)
        return false;
    trp_text_constant *constant = trp_map_get(texts, origin, strlen(origin));
    trp_attribute *own = attribute_of(node, "classlabels_strings", TRP_ATTRIBUTE_STRINGS);
    const bool is_tree = is_op(node, "ai.onnx.ml", "TreeEnsembleClassifier");
    const bool is_classifier = is_tree || is_op(node, "ai.onnx.ml", "LinearClassifier") ||
                               is_op(node, "ai.onnx.ml", "SVMClassifier");
    if (constant) {
        const int64_t count = (int64_t)constant->count;
        output->labels = (trp_class_labels){constant->count, constant->items};
        *constant->literal = trp_shape_literal(region, origin, TRP_I64, 1, &count);
        trp_copy_elements(region, constant->literal, positions_up_to(region, constant->count));
        constant->is_labels = true;
    } else if (is_classifier && own && strcmp(node->outputs[0], origin) == 0) {
        output->labels = (trp_class_labels){own->count, own->strings};
        *own =
            (trp_attribute){is_tree ? "classlabels_int64s" : "classlabels_ints", TRP_ATTRIBUTE_INTS,
                            own->count, .ints = positions_up_to(region, own->count)};
    } else {
        return false;
    }
    output->type.dtype = TRP_I64;
    return true;
}
