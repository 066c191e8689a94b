/* Decides when each node of a lowered area is computed, and which are computed together. */
#include "area/lower.h"

void trp_area_assign_passes(trp_lowered *out)
{
    out->pass_count = TRP_MAP_PASS + 1;
    for (trp_area_node *node = out->end; node-- > out->nodes;) {
        if (node->role == TRP_NODE_STORE) {
            node->live = true;
            node->outlasts_rows = node->level == TRP_LEVEL_ROW;
            node->pass = 2 * node->stage + (int)node->level;
        } else if (node->role == TRP_NODE_REDUCE) {
            node->pass = 2 * node->stage;
        } else if (node->role != TRP_NODE_COMPUTE || node->level != TRP_LEVEL_ELEMENT) {
            bool per_row = node->role == TRP_NODE_COMPUTE && node->level == TRP_LEVEL_ROW;
            node->pass = per_row ? 2 * node->stage + 1 : TRP_UNIFORM_PASS;
        }
        if (!node->live)
            continue;
        out->pass_count = TRP_MAX(out->pass_count, node->pass + 1);
        if (node->outlasts_rows && (node->role == TRP_NODE_STREAM || node->role == TRP_NODE_STORE))
            out->streams[node->stream].outlasts_rows = true;
        for (int i = 0; i < node->arity; i++) {
            trp_area_node *arg = node->args[i];
            arg->pass = arg->live ? TRP_MIN(arg->pass, node->pass) : node->pass;
            arg->live = true;
            arg->outlasts_rows |= node->outlasts_rows && node->role != TRP_NODE_REDUCE;
        }
    }
    for (trp_area_node *node = out->nodes; node < out->end; node++) {
        for (int i = 0; node->live && i < node->arity; i++) {
            node->args[i]->swept |= node->role == TRP_NODE_REDUCE;
            node->args[i]->users += node->args[i]->pass == node->pass;
            node->args[i]->crosses_passes |= node->args[i]->pass != node->pass;
        }
    }
}

static bool is_lone_product(const trp_area_node *node)
{
    return node->role == TRP_NODE_COMPUTE && node->opcode == TRP_STEP_MUL &&
           node->level == TRP_LEVEL_ELEMENT && node->users == 1 && !node->crosses_passes;
}

void trp_area_fuse_products(trp_lowered *out)
{
    for (trp_area_node *node = out->nodes; node < out->end; node++) {
        if (!node->live || (node->opcode != TRP_STEP_ADD && node->opcode != TRP_STEP_SUB))
            continue;
        trp_area_node *a = node->args[0], *b = node->args[1];
        /* Of two products, the deeper is better left in the accumulator. */
        bool second = is_lone_product(b) && (!is_lone_product(a) || b->depth <= a->depth);
        trp_area_node *product = second ? b : a;
        if (!is_lone_product(product))
            continue;
        node->opcode = node->opcode == TRP_STEP_ADD ? TRP_STEP_MUL_ADD
                       : second                     ? TRP_STEP_MUL_SUB_FROM
                                                    : TRP_STEP_MUL_SUB;
        node->arity = 3;
        node->args[0] = product->args[0];
        node->args[1] = product->args[1];
        node->args[2] = second ? a : b;
        product->live = false;
    }
}
