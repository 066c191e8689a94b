/* The cache of sized ops that all streams share, keyed by all that a call's plan depends on. */
#include "actors/eager/plans.h"

#include <string.h>

#define MAX_CACHED 2048
#define MAX_TEXT 512

/* The signature, and then the sizes and strides. */
typedef struct call_key {
    size_t count, signature_count;
    int64_t words[4 + MAX_TEXT / 8 + (TRP_MAX_CALL_OPERANDS + 1) * (2 + 2 * TRP_MAX_RANK)];
} call_key;

static int input_kind(const trp_eager_call *call, size_t i)
{
    const trp_array *input = call->inputs[i];
    if (!input)
        return TRP_INPUT_ABSENT;
    if (input->kind == TRP_ARRAY_TENSOR)
        return TRP_INPUT_TENSOR;
    bool varies = input->kind == TRP_ARRAY_SCALAR && trp_takes_any_scalar(call, i);
    return varies ? TRP_INPUT_SCALAR : TRP_INPUT_CONSTANT;
}

static void add_key_sizes(call_key *key, const trp_array_layout *layout)
{
    for (int axis = 0; axis < layout->rank; axis++) {
        key->words[key->count++] = layout->dims[axis];
        key->words[key->count++] = layout->strides[axis];
    }
}

static void add_key_bytes(call_key *key, const void *bytes, size_t size)
{
    key->words[key->count + size / 8] = 0;
    memcpy(&key->words[key->count], bytes, size);
    key->count += size / 8 + 1;
}

static void write_call_key(const trp_stream *stream, const trp_eager_call *call, call_key *key)
{
    size_t text_size = strlen(call->text);
    key->words[0] = (intptr_t)stream->device;
    key->words[1] = (int64_t)(text_size << 24 | call->input_count << 16 | call->output_count << 8 |
                              call->precision);
    key->words[2] = call->target ? call->target->dtype << 8 | call->target->rank : 0;
    key->count = 3;
    add_key_bytes(key, call->text, text_size);
    for (size_t i = 0; i < call->input_count; i++) {
        const trp_array *input = call->inputs[i];
        int kind = input_kind(call, i);
        key->words[key->count++] =
            input ? kind << 16 | input->layout.dtype << 8 | input->layout.rank : 0;
        if (kind == TRP_INPUT_CONSTANT) {
            add_key_sizes(key, &input->layout);
            add_key_bytes(key, input->ref.store->data, input->ref.store->size);
        }
    }
    key->signature_count = key->count;
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && call->inputs[i]->kind == TRP_ARRAY_TENSOR)
            add_key_sizes(key, &call->inputs[i]->layout);
    if (call->target)
        add_key_sizes(key, call->target);
}

static bool renew_cache(trp_eager *eager)
{
    const trp_allocator *heap = eager->engine->heap;
    trp_op_cache *cache = trp_calloc(heap, 1, sizeof *cache);
    if (!cache)
        return false;
    *cache = (trp_op_cache){.references = 1,
                            .engine = eager->engine,
                            .group = eager->group,
                            .region = {heap},
                            .weights = {.region = {heap}, .pool = &eager->engine->pool}};
    trp_drop_op_cache(eager->cache);
    eager->cache = cache;
    return true;
}

static void describe_op_input(trp_region *region, const trp_array *array, trp_op_input *input)
{
    const trp_array_layout *layout = &array->layout;
    input->layout = *layout;
    input->given = layout->dtype;
    input->lowest = trp_reach_of(layout->rank, layout->dims, layout->strides).lowest;
    if (input->kind == TRP_INPUT_CONSTANT)
        input->constant =
            trp_region_copy(region, array->ref.store->data, array->ref.store->size, 1);
    /* A scalar is converted on the host, in one step. */
    if (array->kind == TRP_ARRAY_SCALAR)
        input->scoped = input->promoted;
    if (input->kind == TRP_INPUT_SCALAR)
        input->layout.dtype = input->promoted;
    input->element_size = (int64_t)trp_dtype_size(input->layout.dtype);
}

typedef struct op_lookup {
    trp_stream *stream;
    const trp_eager_call *call;
    trp_sized_op *op;
    call_key key;
} op_lookup;

static void add_sized_op(void *context)
{
    op_lookup *lookup = context;
    const trp_eager_call *call = lookup->call;
    const call_key *key = &lookup->key;
    trp_op_cache *cache = lookup->stream->eager->cache;
    trp_region *region = &cache->region;
    cache->size++;
    trp_sized_op *op = TRP_NEW(region, trp_sized_op);
    op->cache = cache;
    op->cpu = lookup->stream->cpu;
    op->device = lookup->stream->device;
    op->text = trp_region_copy(region, call->text, strlen(call->text) + 1, 1);
    op->precision = call->precision;
    op->input_count = call->input_count;
    op->output_count = call->output_count;
    op->inputs = TRP_NEW_ARRAY(region, trp_op_input, call->input_count);
    op->outputs = TRP_NEW_ARRAY(region, trp_op_output, call->output_count);
    op->may_view = trp_may_give_views(call);
    op->signature = TRP_COPY(region, key->words, key->signature_count);
    op->signature_size = key->signature_count * sizeof *key->words;
    trp_choose_types(region, call, op);
    for (size_t i = 0; i < call->input_count; i++) {
        op->inputs[i].kind = input_kind(call, i);
        op->has_scalars |= call->inputs[i] && call->inputs[i]->kind == TRP_ARRAY_SCALAR;
        if (call->inputs[i])
            describe_op_input(region, call->inputs[i], &op->inputs[i]);
    }
    if (call->target) {
        op->is_assignment = true;
        op->outputs[0].layout = *call->target;
    }
    trp_plan_op(op);
    *trp_map_slot(region, &cache->ops, key->words, key->count * sizeof *key->words) = op;
    lookup->op = op;
}

trp_sized_op *trp_find_shared_op(trp_stream *stream, const trp_eager_call *call, trp_error *error)
{
    trp_eager *eager = stream->eager;
    if (strlen(call->text) >= MAX_TEXT) {
        trp_fail(error, TRP_ERR_LIMIT, "an operator's text must be under %d bytes", MAX_TEXT);
        return NULL;
    }
    if ((!eager->cache || eager->cache->size >= MAX_CACHED) && !renew_cache(eager)) {
        trp_fail_nomem(error);
        return NULL;
    }
    op_lookup lookup;
    lookup.stream = stream;
    lookup.call = call;
    write_call_key(stream, call, &lookup.key);
    lookup.op =
        trp_map_get(&eager->cache->ops, lookup.key.words, lookup.key.count * sizeof(int64_t));
    if (lookup.op)
        return lookup.op;
    trp_status status = trp_region_try(&eager->cache->region, add_sized_op, &lookup, error);
    /* The compiler names the operator in the errors that it finds. */
    if (status != TRP_OK && strncmp(error->message, "node '", 6) != 0)
        trp_add_context(error, status, "%s", *call->text ? call->text : "\"\"");
    return lookup.op;
}
