/* The runtime's figures in Prometheus's text format. */
#include "server.h"

#include <inttypes.h>

static void write_heading(struct evbuffer *out, const char *name, const char *type,
                          const char *help)
{
    evbuffer_add_printf(out, "# HELP troupe_%s %s\n# TYPE troupe_%s %s\n", name, help, name, type);
}

static void write_gauge(struct evbuffer *out, const char *name, const char *help, uint64_t value)
{
    write_heading(out, name, "gauge", help);
    evbuffer_add_printf(out, "troupe_%s %" PRIu64 "\n", name, value);
}

static trp_model_counters counters_of(const served_model *served)
{
    trp_model_counters counters = {.size = sizeof counters};
    trp_model_read_counters(served->model, &counters);
    return counters;
}

static void write_histogram(struct evbuffer *out, const char *name, const char *model,
                            trp_histogram histogram)
{
    uint64_t count = 0;
    for (int bucket = 0; bucket < TRP_HISTOGRAM_BUCKETS; bucket++) {
        count += histogram.counts[bucket];
        evbuffer_add_printf(out, "troupe_%s_bucket{model=\"%s\",le=\"", name, model);
        if (bucket + 1 < TRP_HISTOGRAM_BUCKETS)
            evbuffer_add_printf(out, "%.6f", (double)(UINT64_C(1) << bucket) / 1e6);
        else
            evbuffer_add_printf(out, "+Inf");
        evbuffer_add_printf(out, "\"} %" PRIu64 "\n", count);
    }
    evbuffer_add_printf(out, "troupe_%s_sum{model=\"%s\"} %.9f\n", name, model,
                        (double)histogram.total_ns / 1e9);
    evbuffer_add_printf(out, "troupe_%s_count{model=\"%s\"} %" PRIu64 "\n", name, model, count);
}

static void write_model_metrics(const server *s, struct evbuffer *out)
{
    const served_model *end = s->models + s->model_count;
    write_heading(out, "runs_total", "counter", "Runs that have ended.");
    for (const served_model *m = s->models; m < end; m++) {
        trp_model_counters counters = counters_of(m);
        evbuffer_add_printf(out,
                            "troupe_runs_total{model=\"%s\",outcome=\"succeeded\"} %" PRIu64 "\n"
                            "troupe_runs_total{model=\"%s\",outcome=\"failed\"} %" PRIu64 "\n",
                            m->name, counters.succeeded, m->name, counters.failed);
    }
    write_heading(out, "batched_runs_total", "counter",
                  "Runs that were done together with others.");
    for (const served_model *m = s->models; m < end; m++)
        evbuffer_add_printf(out, "troupe_batched_runs_total{model=\"%s\"} %" PRIu64 "\n", m->name,
                            counters_of(m).batched);
    write_heading(out, "queue_seconds", "histogram", "Waiting for a worker and for memory.");
    for (const served_model *m = s->models; m < end; m++)
        write_histogram(out, "queue_seconds", m->name, counters_of(m).queued);
    write_heading(out, "run_seconds", "histogram", "From the end of the wait to the result.");
    for (const served_model *m = s->models; m < end; m++)
        write_histogram(out, "run_seconds", m->name, counters_of(m).running);
}

void write_metrics(const server *s, struct evbuffer *out)
{
    write_model_metrics(s, out);
    write_gauge(out, "runs_in_flight", "Runs started and not yet answered.", s->in_flight);
    trp_memory_counters memory = {.size = sizeof memory};
    if (trp_runtime_read_memory(s->runtime, &memory, NULL) == TRP_OK) {
        write_gauge(out, "memory_live_bytes", "Held by runs and their results.", memory.live);
        write_gauge(out, "memory_cached_bytes", "Kept for reuse.", memory.cached);
        write_gauge(out, "memory_peak_bytes", "The most of the two together.", memory.peak);
    }
    write_heading(out, "http_replies_total", "counter", "Replies, by status code.");
    for (int code = 0; code < HTTP_CODES; code++)
        if (s->replies[code])
            evbuffer_add_printf(out, "troupe_http_replies_total{code=\"%d\"} %" PRIu64 "\n", code,
                                s->replies[code]);
}
