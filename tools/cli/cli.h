/* The `troupe` command. Everything here raises in the session's region, and main reports it. */
#pragma once

#include "actors/model/report.h"
#include "import/tensor_file.h"

#include <troupe/model.h>
#include <troupe/runtime.h>

typedef TRP_LIST(const char *) word_list;

typedef struct dim_size {
    const char *name;
    int64_t size;
} dim_size;

typedef struct cli_options {
    word_list operands, inputs, plugin_dirs;
    TRP_LIST(dim_size) dims;
    const char *model_path, *output_path, *dump_dir, *trace_path;
    trp_tensor_format format;
    trp_model_options model;
    trp_run_options run;
    size_t workers, clients, memory_limit, generate, prompt;
    double seconds, rtol, atol;
    bool json, profile, check_finite;
} cli_options;

typedef struct cli_session {
    trp_region *region; /* Releases the runtime, models and tensors, newest first. */
    const cli_options *options;
    trp_runtime *runtime;
    trp_error error; /* For the next call to `must`. */
    bool failed;     /* The command has reported a failure itself. */
} cli_session;

/* ---- Commands ---- */

void command_run(cli_session *session);
void command_check(cli_session *session);
void command_bench(cli_session *session);
/* For bench --generate. */
void command_generate(cli_session *session);
void command_inspect(cli_session *session);
void command_devices(cli_session *session);
void command_plugin_check(cli_session *session);

/* ---- Calls into the library ---- */

/* Raises `session->error` unless the status is TRP_OK. */
void must(cli_session *session, trp_status status);

void start_runtime(cli_session *session);
/* Both do nothing without --trace. If a command fails first, the trace still ends whole. */
void start_trace(cli_session *session);
void stop_trace(cli_session *session);
/* For --dump and --check-finite. */
void watch_launches(cli_session *session);
trp_model *load_model(cli_session *session, const char *path);

typedef TRP_LIST(trp_input) input_list;

/* One literal for each of the model's outputs. */
trp_literal *run_model(cli_session *session, trp_model *model, input_list inputs);

size_t peak_rss_bytes(void);
void make_folders(trp_region *region, const char *path);
trp_initializer read_tensor(cli_session *session, const char *path, const trp_port *port);
const trp_tensor *wrap_literal(cli_session *session, const trp_literal *literal);
/* A view of the tensor's shape and elements. It may be a sequence, or NULL: see value_file.h. */
trp_literal describe_tensor(trp_region *region, const trp_tensor *tensor);
int64_t element_count(const trp_literal *literal);
/* Through double for floats, else through int64_t. */
trp_literal convert_literal(trp_region *region, const trp_literal *literal, trp_dtype dtype);

/* ---- Inputs ---- */

/* The files that -i names, converted to the model's types where nothing is lost by it. */
input_list read_inputs(cli_session *session, const trp_model *model);
/* Adds seeded random tensors for the inputs that are missing and have no default. */
void invent_inputs(cli_session *session, const trp_model *model, input_list *inputs);
