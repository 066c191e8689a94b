/* What is said about a trace, on a terminal and in its page alike. */
#pragma once

#include "trace.h"

#include "tools/page.h"

typedef struct finding {
    const char *cause;   /* A word for scripts, such as "flooded_mailbox". */
    const char *subject; /* The actor, node or model to look at; or NULL. */
    const char *text;
    const char *scope; /* "typical", "tail" or "trace". */
} finding;

typedef TRP_LIST(finding) finding_list;

/* What makes the typical request slow, what sets the tail apart, and what ails the whole trace. */
finding_list find_causes(const trace_data *trace);

/* What the request's critical path spent in one state, for each slice's name. */
tally_list tally_path(const trace_data *trace, const trace_request *request, path_state state);

#define MOST_COLUMNS 8

/* A NULL cell ends a row. The first row holds the headings. */
typedef struct table_row {
    const char *cells[MOST_COLUMNS];
} table_row;

typedef struct table {
    const char *title;
    TRP_LIST(table_row) rows;
} table;

#define ADD_ROW(shown, ...) TRP_PUSH(region, (shown).rows, {{__VA_ARGS__}})

typedef TRP_LIST(table) table_list;

/* Each has at most `most_rows` below its headings, and none is empty. */
table_list make_tables(const trace_data *trace, size_t most_rows);
void print_table(trp_region *region, const table *shown);

extern const char *const state_names[STATE_COUNT];
extern const char *const state_keys[STATE_COUNT]; /* In JSON. */

/* Such as "1.25 ms". */
const char *format_time(trp_region *region, double nanoseconds);
const char *format_count(trp_region *region, double count);
/* Such as "38%". */
const char *format_share(trp_region *region, double part, double whole);
/* With its tag, or else "#" and its run. */
const char *request_name(trp_region *region, const trace_request *request);
/* One line: its length, events and requests. */
const char *describe_trace(const trace_data *trace);
/* The key gets "_us" after it. */
void json_add_time(trp_region *region, cJSON *object, const char *key, double nanoseconds);

/* ---- The commands ---- */

void print_summary(const trace_data *trace);
cJSON *summary_json(const trace_data *trace);
void print_diff(const trace_data *before, const trace_data *after, bool as_json);
page_parts make_page(const trace_data *trace, const char *title);
