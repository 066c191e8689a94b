/* A model's bounded cache of plans, and each plan's pool of frames. */
#include "actors/model/model.h"

#include "tensor/tensor.h"

#define MAX_IDLE_FRAMES 256

/* Drops a reference to the variant. If a frame held it, that becomes idle. */
static void release(trp_model *model, trp_variant *variant, trp_frame *frame)
{
    pthread_mutex_lock(&model->lock);
    if (frame && variant->idle_count == MAX_IDLE_FRAMES) {
        trp_frame_destroy(frame);
    } else if (frame) {
        frame->next = variant->idle;
        variant->idle = frame;
        variant->idle_count++;
    }
    bool is_last = --variant->references == 0;
    pthread_mutex_unlock(&model->lock);
    if (!is_last)
        return;
    while ((frame = variant->idle)) {
        variant->idle = frame->next;
        trp_frame_destroy(frame);
    }
    trp_plan_destroy(variant->plan);
    trp_free(model->engine->heap, variant);
}

/* The frame may be NULL, as it is afterwards. */
static void return_to_pool(trp_model *model, trp_frame **frame)
{
    if (*frame)
        release(model, (*frame)->variant, *frame);
    *frame = NULL;
}

void trp_return_frame(trp_model *model, trp_frame *frame)
{
    frame = atomic_exchange(&trp_own_shard(model)->frame, frame);
    return_to_pool(model, &frame);
}

void trp_destroy_variants(trp_model *model)
{
    for (size_t i = 0; i < model->engine->pool.workers; i++)
        return_to_pool(model, &(trp_frame *){model->shards[i].frame});
    for (size_t i = 0; i < TRP_MAX_VARIANTS && model->variants[i]; i++)
        release(model, model->variants[i], NULL);
    for (size_t i = 0; i < TRP_MAX_VARIANTS; i++)
        trp_free(model->engine->heap, model->failures[i]);
}

trp_status trp_add_variant(trp_model *model, const trp_tensor *const *inputs,
                           const trp_pairing *pairing, trp_variant **out,
                           trp_compile_outcome *out_outcome, trp_error *error)
{
    bool defaulted[TRP_MAX_INPUTS];
    for (size_t i = 0; i < trp_model_input_count(model); i++)
        defaulted[i] = inputs ? !inputs[i] : model->inputs[i].has_default;
    trp_compile_request request = model->request;
    request.defaulted = defaulted;
    request.example = inputs;
    request.pairing = pairing;
    trp_plan *plan;
    trp_status status = trp_compile(&request, &plan, out_outcome, error);
    if (status != TRP_OK)
        return status;
    trp_variant *variant = trp_calloc(model->engine->heap, 1, sizeof *variant);
    if (!variant) {
        trp_plan_destroy(plan);
        return trp_fail_nomem(error);
    }

    pthread_mutex_lock(&model->lock);
    *variant = (trp_variant){plan, .references = out ? 2 : 1, .last_used = ++model->clock};
    trp_variant **oldest = model->variants;
    for (trp_variant **each = oldest; *oldest && each < model->variants + TRP_MAX_VARIANTS; each++)
        if (!*each || (*each)->last_used < (*oldest)->last_used)
            oldest = each;
    trp_variant *evicted = *oldest;
    *oldest = variant;
    pthread_mutex_unlock(&model->lock);
    if (evicted)
        release(model, evicted, NULL);
    if (out)
        *out = variant;
    return TRP_OK;
}

static bool is_as_planned(const trp_plan_input *expected, const trp_tensor *input)
{
    if (!input)
        return expected->defaulted;
    bool is = expected->dtype == input->dtype && (size_t)expected->rank == input->rank &&
              (input->dtype != TRP_SEQUENCE || expected->item_count == input->count);
    for (size_t i = 0; is && i < expected->item_count; i++)
        is = is_as_planned(&expected->items[i], ((const trp_tensor *const *)input->data)[i]);
    return is;
}

static bool has_signature(const trp_model *model, const trp_plan *plan,
                          const trp_tensor *const *inputs, const trp_pairing *pairing)
{
    if (plan->pairing != pairing)
        return false;
    for (size_t i = 0; i < trp_model_input_count(model); i++)
        if (!is_as_planned(&plan->inputs[i], inputs[i]) ||
            (pairing && inputs[i] &&
             plan->inputs[i].is_from_state != trp_is_held_by(pairing, inputs[i])))
            return false;
    return true;
}

trp_status trp_lease_new_frame(trp_model *model, trp_variant *variant, trp_frame **out,
                               trp_error *error)
{
    trp_status status = trp_frame_create(model->engine, variant->plan,
                                         trp_new_group(model->engine->runtime), out, error);
    if (status != TRP_OK) {
        release(model, variant, NULL);
        return status;
    }
    (*out)->variant = variant;
    (*out)->model_name = model->name;
    return TRP_OK;
}

/* Makes a frame of the variant if there is none, and gives it back unless it fits the inputs. */
static trp_status try_frame(trp_model *model, trp_variant *variant, const trp_tensor *const *inputs,
                            trp_frame **frame, trp_error *error)
{
    trp_status status = *frame ? TRP_OK : trp_lease_new_frame(model, variant, frame, error);
    if (status != TRP_OK || (status = trp_frame_fit(*frame, inputs, error)) != TRP_OK ||
        !(*frame)->sizing)
        return_to_pool(model, frame);
    /* Runs that keep to one variant write nothing. */
    else if (variant->last_used != model->clock)
        variant->last_used = ++model->clock;
    return status;
}

static trp_status search(trp_model *model, const trp_tensor *const *inputs,
                         const trp_pairing *pairing, trp_frame **out, trp_error *error)
{
    trp_status status = TRP_OK;
    for (size_t i = 0; i < TRP_MAX_VARIANTS && status == TRP_OK && !*out; i++) {
        pthread_mutex_lock(&model->lock);
        trp_variant *variant = model->variants[i];
        const bool may_fit = variant && has_signature(model, variant->plan, inputs, pairing);
        if (may_fit) {
            variant->references++;
            if ((*out = variant->idle)) {
                variant->idle = variant->idle->next;
                variant->idle_count--;
            }
        }
        pthread_mutex_unlock(&model->lock);
        if (!variant)
            break;
        if (may_fit)
            status = try_frame(model, variant, inputs, out, error);
    }
    return status;
}

/* A thread that has moved to another worker's place left its frame behind. */
static trp_frame *take_from_shards(trp_model *model)
{
    trp_frame *frame = atomic_exchange(&trp_own_shard(model)->frame, NULL);
    for (size_t i = 0; !frame && i < model->engine->pool.workers; i++)
        if (model->shards[i].frame)
            frame = atomic_exchange(&model->shards[i].frame, NULL);
    return frame;
}

/* Trying other sizes on a frame takes memory, even if they are another variant's. A plan whose
 * state grows has new sizes in each run, and takes none for them. */
static bool is_worth_trying(const trp_model *model, const trp_frame *frame,
                            const trp_tensor *const *inputs, const trp_pairing *pairing)
{
    return has_signature(model, frame->plan, inputs, pairing) &&
           (trp_plan_grows(frame->plan) || trp_has_sizing(frame, inputs));
}

static uint64_t hash_type(uint64_t hash, const trp_tensor *input)
{
    const size_t items = input && input->dtype == TRP_SEQUENCE ? input->count : 0;
    const size_t type = input ? items << 16 | input->rank << 8 | input->dtype : 0;
    for (size_t i = 0; i < items; i++)
        hash = hash_type(hash, ((const trp_tensor *const *)input->data)[i]);
    return trp_hash(hash, &type, sizeof type);
}

static uint64_t hash_inputs(const trp_model *model, const trp_input_reads *reads,
                            const trp_tensor *const *inputs, const trp_pairing *pairing)
{
    uint64_t hash = (uintptr_t)pairing;
    for (size_t i = 0; i < trp_model_input_count(model); i++)
        hash = hash_type(hash + trp_is_held_by(pairing, inputs[i]), inputs[i]);
    for (const trp_binder *read = reads->items; read < reads->items + reads->count; read++) {
        const trp_tensor *input = trp_input_tensor(inputs, read->input);
        bool exists = input && (read->reads != TRP_BIND_DIM || (size_t)read->index < input->rank);
        int64_t value = exists ? trp_read_binder(read, input) : 0;
        hash = trp_hash(hash, &value, sizeof value);
    }
    return hash;
}

static void remember_failure(trp_model *model, const trp_input_reads *reads,
                             const trp_tensor *const *inputs, const trp_pairing *pairing,
                             const trp_error *error)
{
    trp_compile_failure **failure = &model->failures[model->failure_count % TRP_MAX_VARIANTS];
    if (error->status == TRP_ERR_NOMEM || error->status == TRP_ERR_DEVICE ||
        reads->count > TRP_COUNTOF(reads->items) ||
        (!*failure && !(*failure = trp_calloc(model->engine->heap, 1, sizeof **failure))))
        return;
    **failure = (trp_compile_failure){*reads, hash_inputs(model, reads, inputs, pairing), *error};
    model->failure_count++;
}

/* With the compile lock held. */
static trp_status compile_for(trp_model *model, const trp_tensor *const *inputs,
                              const trp_pairing *pairing, trp_frame **out, trp_error *error)
{
    for (size_t i = 0; i < TRP_MAX_VARIANTS && model->failures[i]; i++) {
        const trp_compile_failure *failure = model->failures[i];
        if (failure->inputs_hash == hash_inputs(model, &failure->reads, inputs, pairing))
            return trp_fail(error, failure->error.status, "%s", failure->error.message);
    }
    trp_compile_outcome outcome;
    trp_error reason;
    trp_variant *variant;
    if (trp_add_variant(model, inputs, pairing, &variant, &outcome, &reason) == TRP_OK)
        return try_frame(model, variant, inputs, out, error);
    /* A plugin's TRP_ERR_FULL would be taken for another run's compiling. */
    reason.status = reason.status == TRP_ERR_FULL ? TRP_ERR_DEVICE : reason.status;
    remember_failure(model, &outcome.reads, inputs, pairing, &reason);
    return trp_fail(error, reason.status, "%s", reason.message);
}

bool trp_begin_compiling(trp_model *model, bool waits)
{
    if (waits)
        trp_lock_slow_mutex(model->engine->runtime, &model->compile_lock);
    else if (pthread_mutex_trylock(&model->compile_lock) != 0)
        return false;
    model->is_compiling = true;
    return true;
}

void trp_end_compiling(trp_model *model)
{
    model->is_compiling = false;
    pthread_mutex_unlock(&model->compile_lock);
    void (*ended)(trp_engine *) = model->engine->compilation_ended;
    if (ended)
        ended(model->engine);
}

trp_status trp_lease_frame(trp_model *model, const trp_tensor *const *inputs,
                           const trp_pairing *pairing, bool waits, trp_frame **out,
                           trp_error *error)
{
    *out = take_from_shards(model);
    if (*out && !is_worth_trying(model, *out, inputs, pairing))
        return_to_pool(model, out);
    trp_status status = *out ? try_frame(model, (*out)->variant, inputs, out, error) : TRP_OK;
    if (status == TRP_OK && !*out)
        status = search(model, inputs, pairing, out, error);
    if (status != TRP_OK || *out)
        return status;

    if (!trp_begin_compiling(model, waits))
        return TRP_ERR_FULL;
    /* Another run may have compiled it meanwhile. */
    status = search(model, inputs, pairing, out, error);
    if (status == TRP_OK && !*out)
        status = compile_for(model, inputs, pairing, out, error);
    trp_end_compiling(model);
    if (status == TRP_OK && !*out)
        return trp_fail(error, TRP_ERR_SHAPE, "the inputs' sizes contradict each other");
    return status;
}
