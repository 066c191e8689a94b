/* Loading the models, and replacing them while requests are open. */
#include "server.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST_IN_BATCH 32

bool load_next(const server *s, served_model *served, trp_error *error)
{
    trp_model *model;
    if (trp_model_load(s->runtime, served->path, &s->model_options, &model, error))
        return false;
    int *first_axes =
        calloc(trp_model_input_count(model) + trp_model_output_count(model), sizeof(int));
    bool loaded =
        first_axes ? !served->batches || !trp_model_enable_batching(model, first_axes, first_axes,
                                                                    MOST_IN_BATCH, error)
                   : fail(error, TRP_ERR_NOMEM, "out of memory");
    free(first_axes);
    const size_t inputs = trp_model_input_count(model);
    for (size_t i = 0; loaded && i < inputs + trp_model_output_count(model); i++) {
        const trp_port *port =
            i < inputs ? trp_model_input(model, i) : trp_model_output(model, i - inputs);
        loaded = check_datatype(port->name,
                                port->kind == TRP_PORT_TENSOR ? port->dtype : TRP_SEQUENCE, error);
    }
    if (loaded)
        served->next = model;
    else
        trp_model_release(model);
    return loaded;
}

void release_model(const served_model *served)
{
    if (served->users && --*served->users == 0) {
        trp_model_release(served->model);
        free(served->users);
    }
}

bool switch_to_next(served_model *served, trp_error *error)
{
    trp_model *next = served->next;
    served->next = NULL;
    size_t *users = malloc(sizeof *users);
    if (!users || (served->model && trp_model_inherit(next, served->model, error))) {
        if (!users)
            fail(error, TRP_ERR_NOMEM, "out of memory");
        trp_model_release(next);
        free(users);
        return false;
    }
    release_model(served);
    *users = 1;
    served->model = next;
    served->users = users;
    return true;
}

static void report_failure(const served_model *served, const trp_error *error)
{
    fprintf(stderr, "server: %s keeps its old model: %s\n", served->name, error->message);
}

static void load_all(trp_notice *notice)
{
    server *s = (server *)((char *)notice - offsetof(server, reload));
    trp_error error;
    for (served_model *m = s->models; m < s->models + s->model_count; m++)
        if (!load_next(s, m, &error))
            report_failure(m, &error);
}

void start_reload(evutil_socket_t signal, short what, void *context)
{
    (void)signal, (void)what;
    server *s = context;
    /* A file may have changed since the reload under way read it. */
    s->reloads_again = s->is_reloading;
    if (s->is_reloading || s->stopping)
        return;
    s->is_reloading = trp_offload(s->runtime, load_all, s->courier, &s->reload) == TRP_OK;
    if (!s->is_reloading)
        fputs("server: cannot start a thread to reload the models\n", stderr);
}

void finish_reload(server *s)
{
    trp_error error;
    for (served_model *m = s->models; m < s->models + s->model_count; m++) {
        if (!m->next)
            continue;
        if (switch_to_next(m, &error))
            fprintf(stderr, "server: reloaded %s\n", m->name);
        else
            report_failure(m, &error);
    }
    s->is_reloading = false;
    if (s->reloads_again)
        start_reload(0, 0, s);
}
