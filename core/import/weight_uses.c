/* Names are not told apart by scope, which can only make a weight seem to have more uses. */
#include "import/steps.h"

#include "base/map.h"

#include <string.h>

/* How a value is multiplied by: some text that is equal for equal ways, or this. */
static const char other_use[] = "";
/* As the codes, scales or zero points of an encoded matrix, which products and lookups share. */
static const char encoded_use[] = "encoded";

typedef struct weight_uses {
    trp_region *scratch;
    trp_map uses;
} weight_uses;

static const char *use_of(const weight_uses *self, const char *name)
{
    const char *use = trp_map_get(&self->uses, name, strlen(name));
    return use ? use : other_use;
}

static void note_use(weight_uses *self, const char *name, const char *use)
{
    const char **slot = (const char **)trp_map_slot(self->scratch, &self->uses, name, strlen(name));
    *slot = !*slot || strcmp(*slot, use) == 0 ? use : other_use;
}

/* Whether the operator has no such attribute, or this one number in it. */
static bool has_default(const trp_operator *op, const char *name, int value)
{
    const trp_attribute *given = trp_find_attribute(op->attributes, op->attribute_count, name);
    if (!given || given->count == 0)
        return !given;
    return given->kind == TRP_ATTRIBUTE_INTS
               ? given->ints[0] == value
               : given->kind == TRP_ATTRIBUTE_FLOATS && given->floats[0] == value;
}

static bool is_encoded_input(const trp_operator *op, size_t input)
{
    if (strcmp(op->domain, "com.microsoft") != 0)
        return false;
    if (strcmp(op->type, "GatherBlockQuantized") == 0)
        return input != 1;
    return (strcmp(op->type, "MatMulNBits") == 0 || strcmp(op->type, "MatMulBnb4") == 0) &&
           input >= 1 && input <= 3;
}

static const char *use_by(const weight_uses *self, const trp_op_node *node, size_t input)
{
    const trp_operator *op = &node->op;
    if (is_encoded_input(op, input))
        return encoded_use;
    if (*op->domain)
        return other_use;
    if (strcmp(op->type, "DequantizeLinear") == 0 && !has_default(op, "block_size", 0) &&
        op->output_count == 1 && use_of(self, *node->outputs) != other_use)
        return encoded_use;
    if (input == 0 && strcmp(op->type, "Reshape") == 0 && op->output_count == 1 &&
        use_of(self, *node->outputs) == encoded_use)
        return encoded_use;
    if (input == 1 && (strcmp(op->type, "MatMul") == 0 || strcmp(op->type, "MatMulInteger") == 0))
        return op->type;
    if (input == 1 && strcmp(op->type, "Gemm") == 0 && has_default(op, "alpha", 1))
        return has_default(op, "transB", 0) ? "Gemm" : "Gemm transB";
    bool flips = strcmp(op->type, "Transpose") == 0 && op->output_count == 1 &&
                 has_default(op, "perm", 1) && strcmp(use_of(self, *node->outputs), "MatMul") == 0;
    return flips ? "Transpose MatMul" : other_use;
}

/* Backwards, so that the uses of a node's outputs are known before those of its inputs. */
static void survey_graph(weight_uses *self, const trp_op_graph *graph)
{
    TRP_EACH (output, graph->outputs)
        note_use(self, output->name, other_use);
    TRP_EACH (input, graph->inputs)
        note_use(self, input->name, other_use);
    for (size_t n = graph->nodes.count; n-- > 0;) {
        const trp_op_node *node = &graph->nodes.items[n];
        for (size_t i = 0; i < node->op.input_count; i++)
            note_use(self, node->inputs[i], use_by(self, node, i));
        for (size_t i = 0; i < node->op.attribute_count; i++)
            if (node->op.attributes[i].kind == TRP_ATTRIBUTE_GRAPH)
                survey_graph(self, node->op.attributes[i].graph);
    }
    TRP_EACH (initializer, graph->initializers) {
        const char *use = use_of(self, initializer->name);
        initializer->literal->is_plain_weight =
            use == encoded_use || (initializer->literal->rank == 2 && use != other_use);
    }
}

void trp_find_plain_weights(trp_source *source, trp_region *scratch)
{
    survey_graph(&(weight_uses){scratch}, &source->graph);
}
