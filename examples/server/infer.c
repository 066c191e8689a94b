/* The life of an inference request: read, run, write, reply. */
#include "server.h"

#include <event2/bufferevent.h>
#include <event2/http_struct.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define JSON_LENGTH "Inference-Header-Content-Length"

enum {
    /* More JSON than this would hold up the loop for a millisecond. */
    BRIEF_JSON_BYTES = 64 << 10,
    BYTES_PER_NUMBER = 12,
    WATCH_PERIOD_US = 50000
};

/* Replies, with the job's body or its error, and frees it. */
static void finish(inference *job)
{
    server *s = job->server;
    if (job->error.status != TRP_OK) {
        reply_error(s, job->http, &job->error);
    } else {
        char length[24];
        snprintf(length, sizeof length, "%zu", job->json_length);
        evhttp_add_header(evhttp_request_get_output_headers(job->http), JSON_LENGTH, length);
        bool plain = evbuffer_get_length(job->body) == job->json_length;
        evbuffer_add_buffer(evhttp_request_get_output_buffer(job->http), job->body);
        reply(s, job->http, HTTP_OK, plain ? "application/json" : "application/octet-stream");
    }
    for (size_t i = 0; i < job->input_count; i++) {
        trp_tensor_release((trp_tensor *)job->inputs[i].tensor);
        free((char *)job->inputs[i].name);
    }
    for (size_t i = 0; i < trp_model_output_count(job->served.model); i++)
        trp_tensor_release(job->outputs[i].tensor);
    trp_pending_release(job->run);
    if (job->watch)
        event_free(job->watch);
    if (job->body)
        evbuffer_free(job->body);
    if (job->text)
        evbuffer_free(job->text);
    release_model(&job->served);
    free(job->inputs);
    free(job->id);
    free(job);
    s->in_flight--;
}

/* ---- Steps off the loop ---- */

static void do_step(trp_notice *notice)
{
    inference *job = (inference *)((char *)notice - offsetof(inference, notice));
    if (job->is_unwanted)
        fail(&job->error, TRP_ERR_CANCELLED, "the request was cancelled");
    else
        job->step(job);
    malloc_trim(0); /* The C library would keep the many small nodes of a parse tree. */
}

static void return_job(trp_runtime *runtime, trp_actor self, void *state, trp_message *message)
{
    (void)runtime, (void)self;
    server *s = state;
    void *job = message == &s->reload.message
                    ? NULL
                    : (char *)message - offsetof(inference, notice.message);
    if (write(s->returned_jobs[1], (void *)&job, sizeof job) != sizeof job)
        abort(); /* A pipe takes so little whole or not at all, and this one is never closed. */
}

const trp_behavior courier_behavior = {return_job, .kind = "courier"};

void resume_returned_job(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    void *job;
    if (read(fd, (void *)&job, sizeof job) != sizeof job)
        return;
    if (job)
        ((inference *)job)->after_step(job);
    else
        finish_reload(context);
}

static void take_step(inference *job, size_t json_bytes, bool (*step)(inference *),
                      void (*after_step)(inference *))
{
    job->step = step;
    job->after_step = after_step;
    if (json_bytes <= BRIEF_JSON_BYTES ||
        trp_offload(job->server->runtime, do_step, job->server->courier, &job->notice) != TRP_OK) {
        step(job);
        after_step(job);
    }
}

/* ---- The run ---- */

/* libevent does not read from a client while its request is open, so would not see it leave. Nor is
 * the end of its input proof: it may only have stopped sending, or the end may be stuck behind more
 * requests. So such a client is sent an interim reply, to which a closed socket answers by a reset.
 */
static bool has_left(inference *job)
{
    static const char interim[] = "HTTP/1.1 100 Continue\r\n\r\n";
    struct evhttp_connection *connection = evhttp_request_get_connection(job->http);
    if (!connection)
        return true;
    struct pollfd client = {bufferevent_getfd(evhttp_connection_get_bufferevent(connection)),
                            POLLIN | POLLOUT};
    poll(&client, 1, 0);
    /* Ever more seldom, since clients put up with only a few. HTTP/1.0 has none. */
    if (client.revents == (POLLIN | POLLOUT) && job->http->minor > 0 &&
        __builtin_popcount(++job->doubts) == 1)
        send(client.fd, interim, sizeof interim - 1, 0);
    return client.revents & (POLLHUP | POLLERR);
}

static void watch(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    inference *job = context;
    job->is_unwanted = job->server->out_of_grace || has_left(job);
    if (job->is_unwanted && job->run)
        trp_pending_cancel(job->run);
}

static void start_run(inference *job)
{
    trp_completion completion = {.size = sizeof completion, .queue = job->server->ended};
    if (job->error.status != TRP_OK ||
        trp_model_start(job->served.model, &job->options, job->inputs, job->input_count,
                        &completion, &job->run, &job->error) != TRP_OK)
        finish(job);
}

static bool take_body(inference *job)
{
    evbuffer_add_buffer(job->body, evhttp_request_get_input_buffer(job->http));
    job->json_length = evbuffer_get_length(job->body);
    const char *stated =
        evhttp_find_header(evhttp_request_get_input_headers(job->http), JSON_LENGTH);
    if (!stated)
        return true;
    char *end;
    unsigned long long number = strtoull(stated, &end, 10);
    if (*end || number > job->json_length)
        return fail(&job->error, TRP_ERR_FORMAT, JSON_LENGTH " is not a length within the body");
    job->json_length = number;
    return true;
}

void start_inference(server *s, const served_model *model, struct evhttp_request *http)
{
    size_t output_count = trp_model_output_count(model->model);
    inference *job = calloc(1, sizeof *job + output_count * sizeof *job->outputs);
    if (!job) {
        reply_error(s, http, &(trp_error){TRP_ERR_NOMEM, "out of memory"});
        return;
    }
    *job = (inference){.server = s,
                       .http = http,
                       .served = {model->name, .model = model->model, .users = model->users},
                       .body = evbuffer_new()};
    ++*model->users;
    job->watch = event_new(s->base, -1, EV_PERSIST, watch, job);
    if (++s->in_flight > s->most_in_flight)
        fail(&job->error, TRP_ERR_FULL, "busy: %zu requests are open", s->most_in_flight);
    else if (!job->body || !job->watch ||
             event_add(job->watch, &(struct timeval){0, WATCH_PERIOD_US}))
        fail(&job->error, TRP_ERR_NOMEM, "out of memory");
    if (job->error.status == TRP_OK && take_body(job))
        take_step(job, job->json_length, read_request, start_run);
    else
        finish(job);
}

void answer_ended_runs(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    server *s = context;
    /* A request whose client has gone stays valid until it is answered. */
    for (trp_pending *run; (run = trp_queue_pop(s->ended));) {
        inference *job = (inference *)(uintptr_t)trp_pending_tag(run);
        size_t count = trp_model_output_count(job->served.model), numbers = 0;
        trp_tensor *outputs[count];
        trp_status status = trp_pending_result(run, outputs, count, &job->error);
        trp_pending_release(run);
        for (size_t i = 0; i < count; i++)
            if ((job->outputs[i].tensor = outputs[i]) && job->outputs[i].form == AS_JSON)
                numbers += trp_tensor_count(outputs[i]);
        if (status == TRP_OK)
            take_step(job, numbers * BYTES_PER_NUMBER, write_response, finish);
        else
            finish(job);
    }
}
