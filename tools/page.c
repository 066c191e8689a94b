#include "tools/page.h"

#include <string.h>

/* A string of one file, or of several one after another. */
#define EMBED(symbol, files)                                                      \
    __asm__(".pushsection .rodata\n" #symbol ":\n" files ".byte 0\n.popsection"); \
    extern const char symbol[] /* NOLINT(bugprone-macro-parentheses): a declaration */
#define ANY_FILE(path) ".incbin \"" path "\"\n"
#define VIEWER(name) ANY_FILE(VIEWER_DIR "/" name)

EMBED(viewer_page, VIEWER("page.html"));
EMBED(viewer_style, VIEWER("style.css"));
EMBED(viewer_scripts,
      VIEWER("trace.js") VIEWER("lanes.js") VIEWER("timeline.js") VIEWER("graph.js")
          VIEWER("model.js") VIEWER("charts.js") VIEWER("panels.js") VIEWER("main.js"));
#ifdef DAGRE_JS
EMBED(viewer_dagre, ANY_FILE(DAGRE_JS));
#else
static const char viewer_dagre[] = "";
#endif

static void add_numbers(cJSON *object, const char *key, const int32_t *numbers, size_t count)
{
    cJSON_AddItemToObject(object, key, cJSON_CreateIntArray(numbers, (int)count));
}

static void add_launch(trp_region *region, cJSON *object, const trp_launch_facts *launch)
{
    const char *const texts[][2] = {
        {"op", launch->op},         {"primitive", launch->primitive},
        {"method", launch->method}, {"device", launch->device},
        {"shape", launch->shape},   {"operands", launch->operands},
        {"model", launch->model},   {"precision", launch->flow ? launch->flow->precision : NULL},
    };
    for (size_t i = 0; i < TRP_COUNTOF(texts); i++)
        json_add_text(region, object, texts[i][0], texts[i][1] ? texts[i][1] : "");
    json_add_texts(region, object, "nodes", launch->nodes, launch->node_count);
    cJSON_AddNumberToObject(object, "flops", launch->flops);
    cJSON_AddNumberToObject(object, "bytes", launch->bytes);
    if (!launch->flow)
        return;
    cJSON *flow = cJSON_AddObjectToObject(object, "flow");
    json_add_count(flow, "plan", launch->plan);
    json_add_count(flow, "index", launch->index);
    add_numbers(flow, "reads", launch->flow->reads, launch->flow->read_count);
    add_numbers(flow, "writes", launch->flow->writes, launch->flow->write_count);
}

cJSON *add_page_label(trp_region *region, cJSON *labels, const char *kind, const char *name,
                      const trp_launch_facts *launch)
{
    cJSON *item = json_append_object(labels);
    json_add_text(region, item, "kind", kind);
    json_add_text(region, item, "name", name);
    if (launch)
        add_launch(region, cJSON_AddObjectToObject(item, "launch"), launch);
    return item;
}

/* Adds the text up to the next `mark`, and then `filling`. Returns what follows the mark. */
static const char *fill(trp_region *region, page_parts *parts, const char *text, const char *mark,
                        const char *filling)
{
    const char *end = strstr(text, mark);
    TRP_PUSH(region, *parts, {(const uint8_t *)text, (size_t)(end - text)});
    TRP_PUSH(region, *parts, {(const uint8_t *)filling, strlen(filling)});
    return end + strlen(mark);
}

page_parts assemble_page(trp_region *region, const cJSON *data)
{
    page_parts parts = {0};
    const char *rest = fill(region, &parts, viewer_page, "{{style}}", viewer_style);
    rest = fill(region, &parts, rest, "{{data}}", "");
    /* With no '<' in the data, no name can end its element. */
    const char *json = json_to_text(region, data);
    while (strchr(json, '<'))
        json = fill(region, &parts, json, "<", "\\u003c");
    TRP_PUSH(region, parts, {(const uint8_t *)json, strlen(json)});
    rest = fill(region, &parts, rest, "{{dagre}}", viewer_dagre);
    rest = fill(region, &parts, rest, "{{scripts}}", viewer_scripts);
    TRP_PUSH(region, parts, {(const uint8_t *)rest, strlen(rest)});
    return parts;
}
