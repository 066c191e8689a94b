/* The compiler's passes over a graph of primitives, in the order in which they run. */
#pragma once

#include "compile/plan.h"

/* Most work on one block at a time, which is then the graph's current one. */
typedef void trp_block_pass(trp_graph *graph, trp_block *block);
/* Runs the pass on each block within `block`, and then on that. */
void trp_each_block(trp_graph *graph, trp_block *block, trp_block_pass *pass);

/* Drops what no output needs, and lists each storage's writers and readers. */
void trp_prune(trp_graph *graph);
/* Drops the instructions that lead to no store, and the operands that none of the rest use. */
void trp_prune_area(trp_node *node);

/* Leaves out the work for all but the last of so many positions, wherever only that is read. */
void trp_cut_to_last_position(trp_graph *graph, trp_sym length);

/* Merges areas with each other, and into the epilogues of matmuls and convs. */
trp_block_pass trp_fuse;
/* Makes an area that reads a concat into a new one for each part, so that fusing again may gain. */
trp_block_pass trp_split_along_concats;
/* Merges neighbouring pieces of one size that read the same elements, so those are read once. */
trp_block_pass trp_join_pieces;
/* Has attention read keys and values in place of their repeated or scaled copies. */
trp_block_pass trp_share_heads;
/* Puts matmuls that share their first operand side by side, for a plugin to merge. */
trp_block_pass trp_group_matmuls;

/* Gives each launch a device. */
void trp_choose_devices(trp_graph *graph);
/* Its first step: turns each run of claimed operators into one launch. */
trp_block_pass trp_merge_subgraphs;
/* Its last: marks the storages that live on the device, and adds the uploads and downloads. */
void trp_add_transfers(trp_graph *graph);

/* Has a state's next value lie where its past does, if it starts as a copy of that. */
void trp_update_state_in_place(trp_graph *graph);
/* Corrects a pair's guessed form by what a pruned graph, built with no state, does with its two
 * values. Either may be NULL. */
void trp_refine_pair(trp_pair *pair, const trp_port *declared, trp_value past, trp_value present);

/* The elements of constants that matmuls multiply by. */
double trp_count_multiplied_weights(const trp_block *block);

/* Moves heavy, independent runs of small launches into the blocks of a fork. */
trp_block_pass trp_find_parallel_paths;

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
/* Whether its area uses the position along an axis; along any, for TRP_ANY_AXIS. */
#define TRP_ANY_AXIS (-1)
bool trp_counts_along(const trp_node *node, int axis);
/* Whether anything about a launch's sizes is known only in the middle of a run. */
bool trp_has_late_sizes(const trp_node *node);
/* Whether it gets memory only when it is written: data decides its size, or if it is needed. */
bool trp_is_placed_late(const trp_storage *storage);
