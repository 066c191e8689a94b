/* A classifier's output of maps becomes rows of scores, and its declaration gets the labels. */
#include "import/steps.h"

#include "import/assemble.h"

#include <inttypes.h>
#include <string.h>

static const trp_attribute *attribute_of(const trp_op_node *node, const char *name,
                                         trp_attribute_kind kind)
{
    const trp_attribute *found =
        trp_find_attribute(node->op.attributes, node->op.attribute_count, name);
    return found && found->kind == kind && found->count ? found : NULL;
}

/* The node that makes `name`, looking through Identity. NULL if something else reads it or a value
 * between, and so would see the change of type. That also ends a cycle, where one is read twice. */
static const trp_op_node *origin_of(const trp_name_uses *uses, const char *name)
{
    while (trp_use_of(uses, name).reads == 1) {
        const trp_op_node *node = trp_use_of(uses, name).producer;
        if (!node || !trp_is_op(&node->op, "", "Identity") || !node->op.input_count)
            return node;
        if (strcmp(node->outputs[0], name) != 0)
            return NULL;
        name = node->inputs[0];
    }
    return NULL;
}

bool trp_label_maps(trp_region *region, const trp_name_uses *uses, trp_port *output)
{
    const trp_op_node *node = origin_of(uses, output->name);
    if (!node || !trp_is_op(&node->op, "ai.onnx.ml", "ZipMap"))
        return false;
    const trp_attribute *texts = attribute_of(node, "classlabels_strings", TRP_ATTRIBUTE_STRINGS);
    const trp_attribute *numbers = attribute_of(node, "classlabels_int64s", TRP_ATTRIBUTE_INTS);
    if (!texts == !numbers)
        trp_raise(region, TRP_ERR_FORMAT,
                  "node '%s' (ZipMap) must have one list of labels, with no zero byte", node->name);
    const size_t count = texts ? texts->count : numbers->count;
    const char **labels = TRP_NEW_ARRAY(region, const char *, count);
    for (size_t i = 0; i < count; i++)
        labels[i] =
            texts ? texts->strings[i] : trp_region_printf(region, "%" PRId64, numbers->ints[i]);
    *output = trp_declare_tensor(region, output->name, TRP_F32, 2, (int64_t[]){-1, (int64_t)count},
                                 (const char *[2]){0});
    output->labels = (trp_class_labels){count, labels, texts ? NULL : numbers->ints};
    return true;
}
