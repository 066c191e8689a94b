/* The `troupe-trace` command. */
#include "report.h"

#include <getopt.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

enum {
    EXIT_FAILED = 1,
    EXIT_WRONG_CALL = 2,
};

static const char usage[] =
    "Usage: troupe-trace summary FILE [--json]      say where the time and memory went\n"
    "       troupe-trace view FILE -o PAGE.html     write a page that shows the trace\n"
    "       troupe-trace diff BEFORE AFTER [--json] say what got slower, and why\n"
    "\n"
    "A trace comes from `troupe run --trace FILE`, or from trp_trace_start in a program.\n";

typedef struct invocation {
    int count;
    char **words;
    trp_region region;
    const char *file; /* The one that an error is about. */
} invocation;

static const trace_data *load(invocation *call, const char *path)
{
    call->file = path;
    const trace_data *trace = read_trace(&call->region, trp_read_file(&call->region, path), true);
    call->file = NULL;
    return trace;
}

static void run_command(invocation *call, char **words, int count, bool as_json, const char *page)
{
    trp_region *region = &call->region;
    const char *command = count ? words[0] : "";
    if (strcmp(command, "summary") == 0 && count == 2 && !page) {
        const trace_data *trace = load(call, words[1]);
        if (as_json)
            json_print(region, summary_json(trace));
        else
            print_summary(trace);
    } else if (strcmp(command, "diff") == 0 && count == 3 && !page) {
        const trace_data *before = load(call, words[1]);
        print_diff(before, load(call, words[2]), as_json);
    } else if (strcmp(command, "view") == 0 && count == 2 && page && !as_json) {
        page_parts parts = make_page(load(call, words[1]), basename(words[1]));
        call->file = page;
        trp_write_file(region, page, parts.items, parts.count);
    } else {
        trp_raise(region, TRP_ERR_ARGUMENT, "expected one of these calls");
    }
}

static void parse_and_run(void *context)
{
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    invocation *call = context;
    bool as_json = false;
    const char *page = NULL;
    for (int code; (code = getopt_long(call->count, call->words, ":ho:", options, NULL)) != -1;) {
        if (code == 'o') {
            page = optarg;
        } else if (code == 'j') {
            as_json = true;
        } else if (code == 'h') {
            fputs(usage, stdout);
            return;
        } else if (code == 'v') {
            printf("troupe-trace %s\n", trp_version());
            return;
        } else {
            trp_raise(&call->region, TRP_ERR_ARGUMENT, "'%s' is unknown, or needs a value",
                      call->words[optind - 1]);
        }
    }
    run_command(call, call->words + optind, call->count - optind, as_json, page);
    if (fflush(stdout) != 0 || ferror(stdout))
        trp_raise(&call->region, TRP_ERR_IO, "cannot write to standard output");
}

int main(int count, char **words)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    invocation call = {count, words, {.heap = &trp_system_allocator}};
    trp_error error;
    trp_status status = trp_region_try(&call.region, parse_and_run, &call, &error);
    trp_region_release(&call.region);
    if (status == TRP_OK)
        return 0;
    if (call.file)
        trp_add_context(&error, status, "%s", call.file);
    bool is_wrong_call = status == TRP_ERR_ARGUMENT;
    fprintf(stderr, "troupe-trace: %s\n%s", error.message, is_wrong_call ? usage : "");
    return is_wrong_call ? EXIT_WRONG_CALL : EXIT_FAILED;
}
