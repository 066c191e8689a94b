#include "trace/labels.h"

#include "trace/text.h"

/* A service that sees ever new shapes must not grow without end. */
#define MOST_BYTES ((size_t)16 << 20)
#define LONGEST_TEXT 200

static char *put_field(char *out, const char *key, const char *text)
{
    return trp_put_text(trp_put(out, key), text, LONGEST_TEXT);
}

static char *put_count(char *out, const char *key, double count)
{
    return trp_put_number(trp_put(out, key), (uint64_t)TRP_MIN(count, 0x1p63));
}

/* Leaves the arguments open for the event's own. */
static size_t describe(char text[static TRP_MAX_LABEL], const trp_launch_facts *facts)
{
    char *out = put_field(text, "\"name\":", facts->node);
    out = put_field(out, ",\"args\":{\"op\":", facts->op);
    out = put_field(out, ",\"primitive\":", facts->primitive);
    out = put_field(out, ",\"device\":", facts->device);
    out = put_field(out, ",\"shape\":", facts->shape);
    out = put_count(out, ",\"flops\":", facts->flops);
    out = put_count(out, ",\"bytes\":", facts->bytes);
    out = trp_put(out, ",\"nodes\":[");
    const char *last_chance = text + TRP_MAX_LABEL - TRP_TEXT_ROOM(LONGEST_TEXT) - sizeof ",],";
    for (size_t i = 0; i < facts->node_count && out < last_chance; i++)
        out = put_field(out, i ? "," : "", facts->nodes[i]);
    return (size_t)(trp_put(out, "],") - text);
}

static char *put_list(char *out, const char *key, const int32_t *numbers, size_t count)
{
    out = trp_put(trp_put(out, key), "[");
    for (size_t i = 0; i < count; i++)
        out = put_count(out, i ? "," : "", numbers[i]);
    return trp_put(out, "]");
}

static size_t describe_kernel(char text[static TRP_MAX_LABEL], const trp_launch_facts *facts)
{
    char *out = put_field(text, "\"model\":", facts->model);
    out = put_count(out, ",\"plan\":", facts->plan);
    out = put_count(out, ",\"index\":", facts->index);
    out = put_field(out, ",\"method\":", facts->method);
    out = put_field(out, ",\"precision\":", facts->flow->precision);
    out = put_field(out, ",\"operands\":", facts->operands);
    out = put_list(out, ",\"reads\":", facts->flow->reads, facts->flow->read_count);
    out = put_list(out, ",\"writes\":", facts->flow->writes, facts->flow->write_count);
    return (size_t)(out - text);
}

typedef struct interning {
    trp_labels *labels;
    const char *json;
    size_t launch_length, kernel_length;
    trp_label_text *kept;
} interning;

static void intern(void *context)
{
    interning *job = context;
    trp_labels *labels = job->labels;
    size_t length = job->launch_length + job->kernel_length;
    job->kept = trp_map_get(&labels->known, job->json, length);
    if (job->kept || labels->bytes > MOST_BYTES)
        return;
    trp_label_text *text = trp_region_alloc(&labels->region, 1, sizeof *text + length);
    *text = (trp_label_text){++labels->count, (uint32_t)job->launch_length,
                             (uint32_t)job->kernel_length};
    memcpy(text->json, job->json, length);
    job->kept = *trp_map_slot(&labels->region, &labels->known, job->json, length) = text;
    labels->bytes += 2 * length;
}

trp_label trp_label_launch(trp_labels *labels, const trp_launch_facts *facts)
{
    char json[2 * TRP_MAX_LABEL];
    interning job = {labels, json, describe(json, facts)};
    job.kernel_length = describe_kernel(json + job.launch_length, facts);
    pthread_mutex_lock(&labels->lock);
    trp_label label = {NULL, labels->recording};
    if (trp_region_try(&labels->region, intern, &job, NULL) == TRP_OK)
        label.text = job.kept;
    pthread_mutex_unlock(&labels->lock);
    return label;
}

void trp_labels_reset(trp_labels *labels, uint32_t recording)
{
    pthread_mutex_lock(&labels->lock);
    trp_region_release(&labels->region);
    labels->known = (trp_map){0};
    labels->bytes = labels->count = 0;
    labels->recording = recording;
    pthread_mutex_unlock(&labels->lock);
}
