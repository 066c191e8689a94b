/* troupe bench --generate: a decoder's prompt and greedy tokens, in one conversation or several. */
#include "cli.h"
#include "launches.h"

#include "base/map.h"
#include "sched/embed.h"
#include "tensor/dtype.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <troupe/serve.h>
#include <troupe/state.h>

#define DEFAULT_PROMPT 200
/* Made-up ids are below this, which every vocabulary has. */
#define PROMPT_IDS 100
#define SCORES_AT_ONCE 128

enum {
    IDS,
    MASK,
    POSITIONS,
    CACHE_POSITIONS,
    USES_CACHE,
    MADE_COUNT
};

static const char *const made_names[] = {"input_ids", "attention_mask", "position_ids",
                                         "cache_position", "use_cache_branch"};

typedef struct conversation {
    trp_state *state;
    int64_t *tokens; /* The prompt, then what was generated. */
    size_t fed, known;
    void *elements[MADE_COUNT];
    trp_tensor *made[MADE_COUNT];
    trp_pending *pending;
    uint64_t started;
} conversation;

typedef TRP_LIST(double) time_list;

typedef struct generation {
    cli_session *session;
    trp_model *model;
    const trp_port *ports[MADE_COUNT]; /* NULL for those that the model lacks. */
    input_list given;
    trp_input *inputs; /* Room for one run's. */
    size_t prompt, total, count;
    conversation *conversations;
    trp_queue *queue;
    time_list prompt_ns, token_ns;
    uint64_t generating_ns;
} generation;

static void release_made(conversation *talk)
{
    for (int i = 0; i < MADE_COUNT; i++) {
        trp_tensor_release(talk->made[i]);
        talk->made[i] = NULL;
    }
}

static trp_pending *next_ended(trp_queue *queue)
{
    trp_pending *ended;
    while (!(ended = trp_queue_pop(queue)))
        poll(&(struct pollfd){trp_queue_fd(queue), POLLIN}, 1, -1);
    return ended;
}

/* After a failure, other runs may still be reading their inputs. */
static void release_conversations(void *context)
{
    generation *job = context;
    for (size_t i = 0; i < job->count; i++)
        if (job->conversations[i].pending)
            trp_pending_release(next_ended(job->queue));
    for (conversation *talk = job->conversations; talk < job->conversations + job->count; talk++) {
        trp_pending_release(talk->pending);
        release_made(talk);
        trp_state_release(talk->state);
    }
    trp_queue_destroy(job->queue);
}

static int64_t made_element(const conversation *talk, int which, size_t index)
{
    return which == IDS          ? talk->tokens[talk->fed + index]
           : which == MASK       ? 1
           : which == USES_CACHE ? talk->fed > 0
                                 : (int64_t)(talk->fed + index);
}

/* For the tokens that it has not been fed. Returns the number of inputs. */
static size_t make_inputs(generation *job, conversation *talk)
{
    size_t count = job->given.count;
    for (int i = 0; i < MADE_COUNT; i++) {
        const trp_port *port = job->ports[i];
        if (!port)
            continue;
        size_t length = i == USES_CACHE ? 1 : i == MASK ? talk->known : talk->known - talk->fed;
        for (size_t j = i == MASK ? talk->fed : 0; j < length; j++)
            trp_set_integer(port->dtype, talk->elements[i], (int64_t)j, made_element(talk, i, j));
        const int64_t dims[] = {1, (int64_t)length};
        must(job->session, trp_tensor_wrap(job->session->runtime, port->dtype, (size_t)port->rank,
                                           dims + 2 - port->rank, talk->elements[i], &talk->made[i],
                                           &job->session->error));
        job->inputs[count++] = (trp_input){port->name, talk->made[i]};
    }
    return count;
}

/* The compiler makes vector code of this. */
static bool any_above(const float *scores, float bound)
{
    int count = 0;
    for (int i = 0; i < SCORES_AT_ONCE; i++)
        count += scores[i] > bound;
    return count > 0;
}

static int64_t best_float(const float *scores, int64_t count)
{
    int64_t best = 0;
    for (int64_t first = 0; first < count; first += SCORES_AT_ONCE) {
        int64_t end = TRP_MIN(first + SCORES_AT_ONCE, count);
        if (end == count || any_above(scores + first, scores[best]))
            for (int64_t i = first; i < end; i++)
                best = scores[i] > scores[best] ? i : best;
    }
    return best;
}

/* The likeliest token at the last position; -1 if these cannot be logits. */
static int64_t best_token(const trp_tensor *logits)
{
    trp_dtype dtype = logits ? trp_tensor_dtype(logits) : TRP_NO_DTYPE;
    if (!logits || !trp_dtype_is_float(dtype) || !trp_tensor_rank(logits) ||
        !trp_tensor_count(logits))
        return -1;
    int64_t count = trp_tensor_dims(logits)[trp_tensor_rank(logits) - 1], best = 0;
    const void *last = (const char *)trp_tensor_data(logits) +
                       (trp_tensor_count(logits) - (size_t)count) * trp_dtype_size(dtype);
    if (dtype == TRP_F32)
        return best_float(last, count);
    for (int64_t i = 1; i < count; i++)
        best = trp_get_real(dtype, last, i) > trp_get_real(dtype, last, best) ? i : best;
    return best;
}

static void take_token(generation *job, conversation *talk, trp_tensor *logits)
{
    trp_region *region = job->session->region;
    double elapsed = (double)(trp_now() - talk->started);
    int64_t token = best_token(logits);
    trp_tensor_release(logits);
    release_made(talk);
    if (token < 0)
        trp_raise(region, TRP_ERR_ARGUMENT, "--generate needs logits as the model's first output");
    time_list *times = talk->fed ? &job->token_ns : &job->prompt_ns;
    TRP_PUSH(region, *times, elapsed);
    talk->fed = talk->known;
    talk->tokens[talk->known++] = token;
}

/* One conversation's run blocks. Those of several are started. */
static void feed(generation *job, conversation *talk)
{
    cli_session *session = job->session;
    trp_run_options options = session->options->run;
    options.state = talk->state;
    options.tag = (uint64_t)(talk - job->conversations);
    talk->started = trp_now();
    size_t count = make_inputs(job, talk);
    if (job->queue) {
        trp_completion completion = {sizeof completion, .queue = job->queue};
        must(session, trp_model_start(job->model, &options, job->inputs, count, &completion,
                                      &talk->pending, &session->error));
        return;
    }
    trp_tensor *logits;
    must(session,
         trp_model_run_with(job->model, &options, job->inputs, count, &logits, 1, &session->error));
    take_token(job, talk, logits);
}

static conversation *await_token(generation *job)
{
    trp_pending *ended = next_ended(job->queue);
    conversation *talk = &job->conversations[trp_pending_tag(ended)];
    trp_tensor *logits;
    trp_status status = trp_pending_result(ended, &logits, 1, &job->session->error);
    trp_pending_release(ended);
    trp_pending_release(talk->pending);
    talk->pending = NULL;
    must(job->session, status);
    take_token(job, talk, logits);
    return talk;
}

/* Until each conversation has been fed so many tokens. */
static void feed_until(generation *job, size_t length)
{
    if (!job->queue) {
        while (job->conversations->fed < length)
            feed(job, job->conversations);
        return;
    }
    for (size_t i = 0; i < job->count; i++)
        feed(job, &job->conversations[i]);
    for (size_t going = job->count; going > 0;) {
        conversation *talk = await_token(job);
        if (talk->fed < length)
            feed(job, talk);
        else
            going--;
    }
}

static void converse(generation *job, size_t length)
{
    for (conversation *talk = job->conversations; talk < job->conversations + job->count; talk++) {
        must(job->session, trp_state_reset(talk->state, &job->session->error));
        talk->fed = 0;
        talk->known = job->prompt;
    }
    feed_until(job, job->prompt);
    uint64_t start = trp_now();
    feed_until(job, length);
    job->generating_ns += trp_now() - start;
}

static void find_ports(generation *job)
{
    trp_region *region = job->session->region;
    for (int i = 0; i < MADE_COUNT; i++) {
        const trp_port *port = job->ports[i] = trp_find_input(job->model, made_names[i]);
        if (port &&
            (!trp_dtype_size(port->dtype) || port->rank < (i != USES_CACHE) || port->rank > 2))
            trp_raise(region, TRP_ERR_ARGUMENT,
                      "--generate needs input '%s' to be declared as numbers of rank 1 or 2",
                      port->name);
    }
    if (!job->ports[IDS])
        trp_raise(region, TRP_ERR_ARGUMENT, "--generate needs a model with an input 'input_ids'");
    job->given = read_inputs(job->session, job->model);
    job->inputs = TRP_NEW_ARRAY(region, trp_input, job->given.count + MADE_COUNT);
    for (size_t i = 0; i < job->given.count; i++)
        job->inputs[i] = job->given.items[i];
}

static void open_conversations(generation *job)
{
    cli_session *session = job->session;
    job->conversations = TRP_NEW_ARRAY(session->region, conversation, job->count);
    for (size_t i = 0; i < job->count; i++) {
        conversation *talk = &job->conversations[i];
        talk->tokens = TRP_NEW_ARRAY(session->region, int64_t, job->total + 1);
        for (size_t j = 0; j < job->prompt; j++)
            talk->tokens[j] = (int64_t)(trp_hash(i, &j, sizeof j) % PROMPT_IDS);
        for (int j = 0; j < MADE_COUNT; j++)
            talk->elements[j] = TRP_NEW_ARRAY(session->region, int64_t, job->total);
    }
    trp_region_defer(session->region, release_conversations, job);
    for (size_t i = 0; i < job->count; i++)
        must(session,
             trp_state_create(job->model, NULL, 0, &job->conversations[i].state, &session->error));
    if (job->count > 1)
        must(session, trp_queue_create(session->runtime, &job->queue, &session->error));
}

static double percentile_us(time_list times, double share)
{
    qsort(times.items, times.count, sizeof *times.items, trp_compare_doubles);
    return times.items[(size_t)(share * (double)(times.count - 1))] / 1e3;
}

static void report(const generation *job, double first_result_us)
{
    cli_session *session = job->session;
    double prompt_us = percentile_us(job->prompt_ns, 0.5);
    double token_us = percentile_us(job->token_ns, 0.5), p99_us = percentile_us(job->token_ns, .99);
    double tokens_per_s = (double)job->token_ns.count / ((double)job->generating_ns / 1e9);
    size_t workers = trp_runtime_workers(session->runtime), generated = job->total - job->prompt;
    if (!session->options->json) {
        printf("conversations %zu (at once: %zu, workers: %zu)\n", job->prompt_ns.count, job->count,
               workers);
        printf("prompt        %.2f ms for %zu tokens\n", prompt_us / 1e3, job->prompt);
        printf("each token    %.2f us, for %zu tokens\n", token_us, generated);
        printf("p99           %.2f us\n", p99_us);
        printf("throughput    %.1f tokens/s\n", tokens_per_s);
        printf("first result  %.2f ms\n", first_result_us / 1e3);
        printf("peak memory   %s\n", format_bytes(session->region, peak_rss_bytes()));
        return;
    }
    cJSON *root = json_root(session->region);
    cJSON_AddNumberToObject(root, "prompt_us", prompt_us);
    cJSON_AddNumberToObject(root, "token_us", token_us);
    cJSON_AddNumberToObject(root, "p99_us", p99_us);
    cJSON_AddNumberToObject(root, "tokens_per_s", tokens_per_s);
    cJSON_AddNumberToObject(root, "first_result_us", round(first_result_us));
    json_add_count(root, "peak_rss_bytes", peak_rss_bytes());
    json_add_count(root, "conversations", job->prompt_ns.count);
    json_add_count(root, "clients", job->count);
    json_add_count(root, "workers", workers);
    cJSON *lists[] = {cJSON_AddArrayToObject(root, "prompt"),
                      cJSON_AddArrayToObject(root, "tokens")};
    for (size_t i = 0; i < job->total; i++)
        cJSON_AddItemToArray(lists[i >= job->prompt],
                             cJSON_CreateNumber((double)job->conversations->tokens[i]));
    json_print(session->region, root);
}

void command_generate(cli_session *session)
{
    const cli_options *options = session->options;
    if (options->profile || options->dims.count)
        trp_raise(session->region, TRP_ERR_ARGUMENT,
                  "--generate takes neither --dim nor --profile; --trace times each launch");
    uint64_t start = trp_now();
    start_runtime(session);
    generation *job = TRP_NEW(session->region, generation);
    *job = (generation){session, load_model(session, options->operands.items[0]),
                        .prompt = options->prompt ? options->prompt : DEFAULT_PROMPT,
                        .count = options->clients};
    job->total = job->prompt + options->generate;
    find_ports(job);
    open_conversations(job);
    /* This compiles what a prompt and a token need. */
    converse(job, job->prompt + 1);
    double first_result_us = (double)(trp_now() - start - job->generating_ns) / 1e3;
    job->prompt_ns.count = job->token_ns.count = job->generating_ns = 0;

    start_trace(session);
    uint64_t deadline = trp_now() + (uint64_t)(options->seconds * 1e9);
    do
        converse(job, job->total);
    while (trp_now() < deadline);
    stop_trace(session);
    report(job, first_result_us);
}
