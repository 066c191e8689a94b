/* What each path does, and the replies that need no run. */
#include "server.h"

#include <ctype.h>
#include <event2/bufferevent.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool fail(trp_error *error, trp_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = status;
    return false;
}

bool write_json(struct evbuffer *out, cJSON *json)
{
    char *text = cJSON_PrintUnformatted(json);
    bool written = text && evbuffer_add(out, text, strlen(text)) == 0;
    cJSON_free(text);
    cJSON_Delete(json);
    return written;
}

void reply(server *s, struct evhttp_request *http, int code, const char *content_type)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(http);
    evhttp_add_header(headers, "Content-Type", content_type);
    if (code == HTTP_BUSY)
        evhttp_add_header(headers, "Retry-After", "1");
    s->replies[code]++;
    evhttp_send_reply(http, code, code == HTTP_BUSY ? "Too Many Requests" : NULL, NULL);
}

static void reply_json(server *s, struct evhttp_request *http, int code, cJSON *json)
{
    bool written = write_json(evhttp_request_get_output_buffer(http), json);
    reply(s, http, written ? code : HTTP_INTERNAL, "application/json");
}

/* Both texts may hold a client's bytes, so only printable ones are written. */
static void log_failure(struct evhttp_request *http, int code, const char *message)
{
    char line[512];
    snprintf(line, sizeof line, "%d %.120s: %s", code, evhttp_request_get_uri(http), message);
    for (char *each = line; *each; each++)
        *each = isprint((unsigned char)*each) ? *each : '?';
    fprintf(stderr, "server: %s\n", line);
}

static void refuse(server *s, struct evhttp_request *http, int code, const char *message)
{
    log_failure(http, code, message);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "error", message);
    reply_json(s, http, code, json);
}

static int code_for(trp_status status)
{
    switch (status) {
    case TRP_ERR_FULL:
        return HTTP_BUSY;
    case TRP_ERR_NOMEM:
    case TRP_ERR_CANCELLED:
        return HTTP_SERVUNAVAIL;
    case TRP_ERR_TIMEOUT:
        return HTTP_TIMEOUT;
    case TRP_ERR_IO:
    case TRP_ERR_DEVICE:
        return HTTP_INTERNAL;
    default:
        return HTTP_BADREQUEST;
    }
}

void reply_error(server *s, struct evhttp_request *http, const trp_error *error)
{
    refuse(s, http, code_for(error->status), error->message);
}

static cJSON *server_metadata(void)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "name", "troupe");
    cJSON_AddStringToObject(json, "version", trp_version());
    cJSON_AddRawToObject(json, "extensions", "[\"binary_tensor_data\"]");
    return json;
}

static void add_port(cJSON *list, const trp_port *port)
{
    /* The protocol cannot say that a rank is unknown. One free size is the custom. */
    bool ranked = port->rank >= 0;
    cJSON *description = describe_tensor(port->name, port->dtype, ranked ? port->rank : 1,
                                         ranked ? port->dims : (int64_t[]){-1});
    cJSON *labels = port->labels.count ? cJSON_AddArrayToObject(description, "labels") : NULL;
    for (size_t i = 0; labels && i < port->labels.count; i++)
        cJSON_AddItemToArray(labels, (port->labels.numbers ? cJSON_CreateRaw : cJSON_CreateString)(
                                         port->labels.texts[i]));
    cJSON_AddItemToArray(list, description);
}

static cJSON *model_metadata(const served_model *served)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "name", served->name);
    cJSON_AddRawToObject(json, "versions", "[\"1\"]");
    cJSON_AddStringToObject(json, "platform", "onnx_onnxv1");
    cJSON *inputs = cJSON_AddArrayToObject(json, "inputs");
    for (size_t i = 0; i < trp_model_input_count(served->model); i++)
        add_port(inputs, trp_model_input(served->model, i));
    cJSON *outputs = cJSON_AddArrayToObject(json, "outputs");
    for (size_t i = 0; i < trp_model_output_count(served->model); i++)
        add_port(outputs, trp_model_output(served->model, i));
    return json;
}

/* Steps over the start of the path, if it is this. */
static bool skip(const char **path, const char *start)
{
    size_t length = strlen(start);
    if (strncmp(*path, start, length) != 0 || ((*path)[length] && (*path)[length] != '/'))
        return false;
    *path += length;
    return true;
}

static const served_model *find_model(const server *s, const char **path)
{
    if (!skip(path, "/v2/models") || !*(*path)++)
        return NULL;
    for (size_t i = 0; i < s->model_count; i++)
        if (skip(path, s->models[i].name)) {
            skip(path, "/versions/1");
            return &s->models[i];
        }
    return NULL;
}

static void control_trace(server *s, struct evhttp_request *http, bool start)
{
    trp_error error;
    if (!s->trace.path)
        refuse(s, http, HTTP_NOTFOUND, "the server was started without --trace");
    else if (start ? trp_trace_start(s->runtime, &s->trace, &error)
                   : trp_trace_stop(s->runtime, &error))
        reply_error(s, http, &error);
    else
        reply_json(s, http, HTTP_OK, cJSON_CreateObject());
}

/* Refuses a request for one of the protocol's other extensions, or in an encoding. */
static bool refuse_unsupported(server *s, struct evhttp_request *http, const char *path)
{
    static const char *const extensions[] = {
        "systemsharedmemory", "cudasharedmemory", "repository", "logging",
        "trace/setting",      "config",           "stats",      "generate",
        "generate_stream"};
    trp_error error;
    for (size_t i = 0; i < sizeof extensions / sizeof *extensions; i++) {
        const char *rest = path + 1;
        if (*path && skip(&rest, extensions[i])) {
            fail(&error, TRP_ERR_UNSUPPORTED, "the endpoint '%s' is not supported", extensions[i]);
            refuse(s, http, HTTP_NOTFOUND, error.message);
            return true;
        }
    }
    const char *encoding =
        evhttp_find_header(evhttp_request_get_input_headers(http), "Content-Encoding");
    if (!encoding || strcasecmp(encoding, "identity") == 0)
        return false;
    fail(&error, TRP_ERR_UNSUPPORTED, "the Content-Encoding '%.*s' is not supported",
         (int)strspn(encoding, "abcdefghijklmnopqrstuvwxyz-, "), encoding);
    refuse(s, http, HTTP_UNSUPPORTED_MEDIA, error.message);
    return true;
}

void route(struct evhttp_request *http, void *context)
{
    server *s = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(http));
    path = path ? path : "";
    const char *rest = path;
    const served_model *model = find_model(s, &rest);
    bool post = evhttp_request_get_command(http) == EVHTTP_REQ_POST, get = !post;
    /* While a reply waits for its client to read it, libevent buffers all that the client sends. */
    bufferevent_setwatermark(evhttp_connection_get_bufferevent(evhttp_request_get_connection(http)),
                             EV_READ, 0, s->most_buffered);
    const char *endpoint = model ? rest : path;
    skip(&endpoint, "/v2");
    if (refuse_unsupported(s, http, endpoint))
        return;

    if (get && strcmp(path, "/v2/health/live") == 0) {
        reply_json(s, http, HTTP_OK, cJSON_CreateRaw("{\"live\":true}"));
    } else if (get && strcmp(path, "/metrics") == 0) {
        write_metrics(s, evhttp_request_get_output_buffer(http));
        reply(s, http, HTTP_OK, "text/plain; version=0.0.4");
    } else if (s->stopping) {
        refuse(s, http, HTTP_SERVUNAVAIL, "the server is stopping");
    } else if (post && model && strcmp(rest, "/infer") == 0) {
        start_inference(s, model, http);
    } else if (get && strcmp(model ? rest : path, model ? "/ready" : "/v2/health/ready") == 0) {
        reply_json(s, http, HTTP_OK, cJSON_CreateRaw("{\"ready\":true}"));
    } else if (get && model && !*rest) {
        reply_json(s, http, HTTP_OK, model_metadata(model));
    } else if (get && strcmp(path, "/v2") == 0) {
        reply_json(s, http, HTTP_OK, server_metadata());
    } else if (post && strcmp(path, "/trace/start") == 0) {
        control_trace(s, http, true);
    } else if (post && strcmp(path, "/trace/stop") == 0) {
        control_trace(s, http, false);
    } else {
        refuse(s, http, HTTP_NOTFOUND, "no such model or endpoint");
    }
}
