/* The inputs and outputs that a state pairs, and the form in which it holds each value. */
#pragma once

#include "graph/build.h"

struct trp_node;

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
    bool is_written_once;  /* An empty output stands for "unchanged". */
    bool takes_spare_room; /* If the caller gives it a length, not all of that need be in use. */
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

/* A tensor that is what a state holds, and perhaps more positions after that. */
typedef struct trp_past {
    const trp_pair *pair;
    trp_value whole;
    const trp_value *parts; /* The first is the state's own memory. */
    size_t part_count;
} trp_past;

/* NULL unless x is all of such a tensor. */
const trp_past *trp_as_past(trp_value x);
/* A new tensor in the pair's form, and for each part a launch that fills it, not yet in the graph.
 */
trp_value trp_copy_past(const trp_past *past, const trp_sym *dims, struct trp_node **out_copies);
/* Operators see 16-bit floats that grow as f32. The widening is pruned if only matmuls and concats
 * read it, since those go back to the 16 bits. */
trp_value trp_as_operators_see(trp_value x, const trp_pair *pair, trp_dtype dtype);

/* The value that a state holds, as an input of the graph. */
trp_value trp_declare_past(trp_graph *graph, const trp_pair *pair, trp_dtype dtype, int rank,
                           const trp_sym *dims);
/* The concat of `parts`, in the pair's form; or NULL unless the first is a past that grows along
 * this axis. */
trp_value trp_extend_past(const trp_value *parts, size_t count, int axis, const trp_sym *dims);
/* Whether a cache may be longer than what it holds: false for one that a state has grown. */
trp_sym trp_may_have_spare_room(trp_value past);
/* Says that the operator which made this cache would also have filled a preallocated one. */
void trp_note_takes_spare_room(trp_value present);
/* Makes x the state's next value. */
void trp_hand_to_state(trp_value x, const trp_pair *pair);
