/* Orders a lowered area's operations for the accumulator, and gives each value a place. */
#pragma once

#include "area/lower.h"

typedef struct compiler {
    const trp_cpu_machine *machine;
    trp_lowered lowered;
    trp_area_program program; /* Its counts and sizes. */
    trp_pass *passes;
    trp_area_step *steps;
    trp_area_use *uses;
    trp_area_slot *slots;
    bool *vacant; /* By place, for temporaries. */
    int step_count, use_count;
    uint32_t constant_size, edge_size;

    trp_pass *pass;
    int chain;                 /* Steps since the last pause. */
    const trp_area_node *held; /* In the accumulator, or about to be loaded from `pending`. */
    int pending;
} compiler;

/* Places all but the values that live and die within a block. */
void trp_area_place_lasting_values(compiler *c);
void trp_area_emit_pass(compiler *c, int index);
