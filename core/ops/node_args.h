/* Reading a node's attributes and inputs. Whatever does not fit raises an error that names it. */
#pragma once

#include "ops/table.h"

#include <inttypes.h>

/* The node breaks the specification; or its shapes do; or it is valid, but beyond troupe. */
#define TRP_REJECT(args, ...) trp_raise((args)->region, TRP_ERR_FORMAT, __VA_ARGS__)
#define TRP_MISFIT(args, ...) trp_raise((args)->region, TRP_ERR_SHAPE, __VA_ARGS__)
#define TRP_REFUSE(args, ...) trp_raise((args)->region, TRP_ERR_UNSUPPORTED, __VA_ARGS__)

/* The bound on strides, pads and other counts, so that a product of two cannot overflow. */
#define TRP_MAX_COUNT INT32_MAX

bool trp_has_attr(const trp_node_args *args, const char *name);
/* NULL if absent. */
const trp_attribute *trp_attr(const trp_node_args *args, const char *name, trp_attribute_kind kind);
const trp_attribute *trp_required_attr(const trp_node_args *args, const char *name,
                                       trp_attribute_kind kind);

/* Rejects an attribute that has not `wanted` values. */
void trp_expect_length(const trp_node_args *args, const char *name, size_t count, size_t wanted);
int64_t trp_attr_int(const trp_node_args *args, const char *name, int64_t absent);
int64_t trp_required_int(const trp_node_args *args, const char *name);
bool trp_attr_flag(const trp_node_args *args, const char *name, bool absent);
/* From 1 to TRP_MAX_COUNT. Required if `absent` is 0. */
int64_t trp_attr_count(const trp_node_args *args, const char *name, int64_t absent);
double trp_attr_real(const trp_node_args *args, const char *name, double absent);
trp_dtype trp_attr_dtype(const trp_node_args *args, const char *name, trp_dtype absent);
/* In the lists that these and trp_argument_* return, `items` is NULL if the node gives none. */
trp_ints trp_attr_ints(const trp_node_args *args, const char *name);
trp_syms trp_attr_syms(const trp_node_args *args, const char *name);
trp_reals trp_attr_reals(const trp_node_args *args, const char *name);
/* Exactly `count` numbers from `least` to TRP_MAX_COUNT; all `least` if absent. */
const int64_t *trp_attr_counts(const trp_node_args *args, const char *name, size_t count,
                               int64_t least);

/* The position of a string attribute's value among the choices. The first is the default. */
#define TRP_CHOICE(args, name, ...) \
    trp_attr_choice(args, name, (const char *const[]){__VA_ARGS__, NULL})
int trp_attr_choice(const trp_node_args *args, const char *name, const char *const *choices);
/* A choice that is given as a number, from 0 to `last`. */
int trp_attr_numbered(const trp_node_args *args, const char *name, int absent, int last);

/* A list that older opsets give as an attribute, and newer ones as input `index`. */
trp_ints trp_argument_ints(const trp_node_args *args, const char *name, size_t index);
trp_syms trp_argument_syms(const trp_node_args *args, const char *name, size_t index);
trp_reals trp_argument_reals(const trp_node_args *args, const char *name, size_t index);

/* Both note that the inputs have been read. One that is left out is NULL. */
trp_value *trp_ins(const trp_node_args *args, size_t first, size_t count);

static inline trp_value trp_in(const trp_node_args *args, size_t index)
{
    return *trp_ins(args, index, 1);
}

trp_value trp_tensor_input(const trp_node_args *args, size_t index);
/* An input of one element, as rank 0. */
trp_value trp_scalar_input(const trp_node_args *args, size_t index);
trp_sym trp_sym_input(const trp_node_args *args, size_t index);
/* These return the input. */
trp_value trp_expect_type(const trp_node_args *args, size_t index, uint32_t types);
trp_value trp_expect_rank(const trp_node_args *args, size_t index, int least, int most);
trp_value trp_expect_dims(const trp_node_args *args, size_t index, int rank, const trp_sym *dims);
#define TRP_EXPECT_DIMS(args, index, ...) trp_expect_dims(args, index, TRP_DIMS(__VA_ARGS__))
/* A rank and that many dims, as two arguments. */
#define TRP_DIMS(...) (int)TRP_COUNTOF(((trp_sym[]){__VA_ARGS__})), ((trp_sym[]){__VA_ARGS__})

/* Whether the node names this output. */
bool trp_wants(const trp_node_args *args, size_t output);

/* A negative axis counts from the end. */
int trp_axis(const trp_node_args *args, int64_t axis, int rank);
/* The attribute "axis". */
int trp_attr_axis(const trp_node_args *args, int64_t absent, int rank);
/* Writes distinct axes to `out`, or all of them in order if none are given. Returns how many. */
size_t trp_axis_list(const trp_node_args *args, trp_ints axes, int rank, int out[TRP_MAX_RANK]);
/* The same, as bits. */
uint32_t trp_axis_set(const trp_node_args *args, trp_ints axes, int rank);
/* Refuses more than TRP_MAX_RANK. */
int trp_checked_rank(const trp_node_args *args, size_t rank);
/* Requires that no size is negative. Returns the rank. */
int trp_checked_dims(const trp_node_args *args, trp_syms dims);
