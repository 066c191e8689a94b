/* An HTTP server for the Open Inference Protocol. One thread runs libevent's loop: it starts runs,
 * and answers them as they come out of a queue. Long JSON is read and written on another. See
 * docs/server.md. */
#pragma once

#include <cJSON.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <stdatomic.h>
#include <troupe/trace.h>
#include <troupe/troupe.h>

enum {
    HTTP_UNSUPPORTED_MEDIA = 415,
    HTTP_BUSY = 429,
    HTTP_TIMEOUT = 504,
    HTTP_CODES = 600
};

typedef struct served_model {
    const char *name, *path;
    bool batches;
    trp_model *model;
    size_t *users;   /* Of that model: the server, and each request that began with it. */
    trp_model *next; /* During a reload. */
} served_model;

typedef struct server {
    trp_runtime *runtime;
    trp_queue *ended;
    served_model *models;
    size_t model_count;
    trp_model_options model_options;
    trp_notice reload;
    bool is_reloading, reloads_again;
    trp_trace_options trace;
    struct event_base *base;
    /* Jobs come back from the other thread through this actor, which writes them to the pipe.
     * NULL there stands for the reload. */
    trp_actor courier;
    int returned_jobs[2];
    uint64_t timeout_us;
    size_t in_flight, most_in_flight, most_buffered;
    bool stopping, out_of_grace;
    uint64_t replies[HTTP_CODES];
} server;

/* ---- routes.c ---- */

/* libevent's handler for every request. `context` is the server. */
void route(struct evhttp_request *http, void *context);
/* Sends what the request's output buffer holds. */
void reply(server *s, struct evhttp_request *http, int code, const char *content_type);
void reply_error(server *s, struct evhttp_request *http, const trp_error *error);
/* Fills in the error, and returns false. */
__attribute__((format(printf, 3, 4))) bool fail(trp_error *error, trp_status status,
                                                const char *format, ...);
/* Deletes `json`, which may be NULL for lack of memory. */
bool write_json(struct evbuffer *out, cJSON *json);

/* ---- reload.c ---- */

/* Loads the model's file as `next`. Any thread may call it. */
bool load_next(const server *s, served_model *served, trp_error *error);
/* Serves `next` from now on. Requests that have begun keep the model that they began with. */
bool switch_to_next(served_model *served, trp_error *error);
void release_model(const served_model *served);
/* libevent's handler for SIGHUP. `context` is the server. */
void start_reload(evutil_socket_t signal, short what, void *context);
void finish_reload(server *s);

/* ---- infer.c ---- */

typedef struct inference {
    server *server;
    struct evhttp_request *http;
    served_model served;
    trp_error error; /* Its status is TRP_OK until something fails. */

    struct evbuffer *body; /* The request's, and then the reply's. */
    size_t json_length;
    char *id;
    trp_run_options options;
    trp_input *inputs;
    size_t input_count;
    struct evbuffer *text; /* Of all the inputs' strings. */

    trp_pending *run;
    struct event *watch; /* Looks now and then whether the reply is still wanted. */
    atomic_bool is_unwanted;
    unsigned doubts; /* How often the client has looked as if it had left. */
    /* A step that may be done off the loop's thread, and what follows it there. */
    bool (*step)(struct inference *job);
    void (*after_step)(struct inference *job);
    trp_notice notice;

    struct {
        trp_tensor *tensor;
        enum {
            NOT_SENT,
            AS_JSON,
            AS_BYTES
        } form;
    } outputs[]; /* One for each of the model's. */
} inference;

extern const trp_behavior courier_behavior;

void start_inference(server *s, const served_model *model, struct evhttp_request *http);
/* libevent's handlers for the queue of runs, and for the pipe. `context` is the server. */
void answer_ended_runs(evutil_socket_t fd, short what, void *context);
void resume_returned_job(evutil_socket_t fd, short what, void *context);

/* ---- protocol.c: these touch only the job, so any thread may call them ---- */

/* Turns the body into inputs and options, and keeps nothing of its JSON tree. */
bool read_request(inference *job);
/* Turns the outputs into the body. */
bool write_response(inference *job);

/* ---- strings.c ---- */

/* These set the sizes of the tensor's strings, and add their bytes to `text`. False if the strings
 * do not fit the tensor, or memory runs out. */
bool read_json_strings(const cJSON *data, trp_tensor *tensor, struct evbuffer *text);
bool read_binary_strings(struct evbuffer *binary, size_t size, trp_tensor *tensor,
                         struct evbuffer *text);
/* Once all are read, points them at `text`. */
bool place_strings(const trp_input *inputs, size_t count, struct evbuffer *text);
/* cJSON takes control characters, and cuts a string short at a \u that is malformed or zero. */
bool check_json_strings(const char *json, size_t size, trp_error *error);
/* False unless it is UTF-8. */
bool print_string(struct evbuffer *json, trp_string text);
bool write_binary_strings(const trp_tensor *tensor, struct evbuffer *binary);

/* ---- tensors.c ---- */

/* The protocol's description of a tensor: name, datatype and shape. */
bool check_datatype(const char *name, trp_dtype dtype, trp_error *error);
cJSON *describe_tensor(const char *name, trp_dtype dtype, size_t rank, const int64_t *dims);
/* Takes the elements from the description's "data", or from the front of `binary`. */
bool read_tensor(inference *job, const cJSON *description, trp_tensor **out);
/* Adds the elements to the description as "data", or to the end of `binary` if it is not NULL. */
bool write_tensor(const trp_tensor *tensor, cJSON *description, struct evbuffer *binary,
                  trp_error *error);

static inline bool is_json_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

static inline const cJSON *member(const cJSON *object, const char *name)
{
    return cJSON_GetObjectItemCaseSensitive(object, name);
}

static inline const cJSON *parameter(const cJSON *object, const char *name)
{
    return member(member(object, "parameters"), name);
}

/* ---- metrics.c ---- */

void write_metrics(const server *s, struct evbuffer *out);
