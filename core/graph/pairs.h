/* The inputs and outputs that a state pairs, and the form in which it holds each value. */
#pragma once

#include "graph/build.h"

#define TRP_NO_OUTPUT SIZE_MAX
#define TRP_NO_AXIS (-1)
/* In trp_pair.first_dims: the size of the first axis of the run's first input. */
#define TRP_BATCH_SIZE (-1)

typedef struct trp_pair {
    size_t input, output;
    trp_dtype dtype, stored; /* The model's, and memory's; TRP_NO_DTYPE if undeclared. */
    /* The one that grows. It is outermost in memory, so strides do not depend on the length, and
     * to grow is to append. */
    int axis;
    bool on_device;
    bool is_written_once; /* An empty output stands for "unchanged". */
    int64_t first_dims[TRP_MAX_RANK];
} trp_pair;

/* A model has one for each set of pairs that its states use. */
typedef struct trp_pairing {
    struct trp_pairing *next;
    bool grows;
    bool is_plain;             /* Every value is an ordinary tensor, and comes from an output. */
    double multiplied_weights; /* How many the model has; 0 if that is not known. */
    size_t count;
    trp_pair pairs[];
} trp_pairing;

/* NULL if there is no pairing, or it does not have that input or output. */
const trp_pair *trp_pair_of_input(const trp_pairing *pairing, size_t input);
const trp_pair *trp_pair_of_output(const trp_pairing *pairing, size_t output);

/* Whether an input is a state's own tensor, and so in its pair's form. */
bool trp_is_held_by(const trp_pairing *pairing, const trp_tensor *input);

/* The value that a state holds, as an input of the graph. */
trp_value trp_declare_past(trp_graph *graph, const trp_pair *pair, trp_dtype dtype, int rank,
                           const trp_sym *dims);
/* The concat of `parts`, in the pair's form; or NULL unless the first is a past that grows along
 * this axis. */
trp_value trp_extend_past(const trp_value *parts, size_t count, int axis, const trp_sym *dims);
/* Makes x the state's next value. */
void trp_hand_to_state(trp_value x, const trp_pair *pair);
