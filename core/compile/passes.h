/* The compiler's passes over a graph of primitives, in the order in which they run. */
#pragma once

#include "compile/plan.h"

/* Drops what no output needs, and lists each storage's writers and readers. */
void trp_prune(trp_graph *graph);
/* Drops the instructions that lead to no store, and the operands that none of the rest use. */
void trp_prune_area(trp_node *node);

/* Leaves out the work for all but the last of so many positions, wherever only that is read. */
void trp_cut_to_last_position(trp_graph *graph, trp_sym length);

/* Merges areas with each other, and into the epilogues of matmuls and convs. */
void trp_fuse(trp_graph *graph);
/* Returns whether it split any area, so that fusing again may gain. */
bool trp_split_along_concats(trp_graph *graph);
/* Merges neighbouring pieces of one size that read the same elements, so those are read once. */
void trp_join_pieces(trp_graph *graph);
/* Has attention read keys and values in place of their repeated or scaled copies. */
void trp_share_heads(trp_graph *graph);
/* Puts matmuls that share their first operand side by side, for a plugin to merge. */
void trp_group_matmuls(trp_graph *graph);

/* Gives each launch a device. */
void trp_choose_devices(trp_graph *graph, bool strict);

/* Has a state's next value lie where its past does, if it starts as a copy of that. */
void trp_update_state_in_place(trp_graph *graph);
/* Corrects a pair's guessed form by what a pruned graph, built with no state, does with its two
 * values. Either may be NULL. */
void trp_refine_pair(trp_pair *pair, const trp_declared_type *declared, trp_value past,
                     trp_value present);

/* The elements of constants that matmuls multiply by. */
double trp_count_multiplied_weights(const trp_graph *graph);

/* Moves heavy, independent runs of small launches into the blocks of a fork. */
void trp_find_parallel_paths(trp_graph *graph);

/* Prepares the kernels, and writes the plan's steps, actors and memory. */
void trp_schedule_plan(trp_graph *graph, trp_plan *plan);

static inline bool trp_is_product(const trp_node *node)
{
    return node->primitive == TRP_PRIM_MATMUL || node->primitive == TRP_PRIM_CONV;
}

/* Whether two views of one rank and size reach the same elements in the same order. */
bool trp_same_view(const trp_use *a, const trp_use *b);
/* Whether a node only copies floats, perhaps widening them to f32. If it also scales them by a
 * constant, that is stored to `out_scale`. */
bool trp_is_copy(const trp_node *node, const trp_instruction **out_scale);
/* NULL unless it writes just one. */
const trp_use *trp_only_store(const trp_node *node);
/* Whether its area uses the position along an axis. */
bool trp_counts_along(const trp_node *node, int axis);
/* Whether anything about a launch's sizes is known only in the middle of a run. */
bool trp_has_late_sizes(const trp_node *node);
/* Whether it gets memory only when it is written: data decides its size, or if it is needed. */
bool trp_is_placed_late(const trp_storage *storage);
/* Calls `visit` for the block and each block within it. */
void trp_each_block(trp_block *block, void (*visit)(void *, trp_block *), void *context);
