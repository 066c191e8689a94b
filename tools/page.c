#include "tools/page.h"

#include <string.h>

#define EMBED(symbol, path)                                                                   \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char symbol[] /* NOLINT(bugprone-macro-parentheses): a declaration */

EMBED(viewer_page, VIEWER_DIR "/page.html");
EMBED(viewer_style, VIEWER_DIR "/style.css");
EMBED(viewer_trace, VIEWER_DIR "/trace.js");
EMBED(viewer_lanes, VIEWER_DIR "/lanes.js");
EMBED(viewer_timeline, VIEWER_DIR "/timeline.js");
EMBED(viewer_graph, VIEWER_DIR "/graph.js");
EMBED(viewer_model, VIEWER_DIR "/model.js");
EMBED(viewer_charts, VIEWER_DIR "/charts.js");
EMBED(viewer_panels, VIEWER_DIR "/panels.js");
EMBED(viewer_main, VIEWER_DIR "/main.js");
#ifdef DAGRE_JS
EMBED(viewer_dagre, DAGRE_JS);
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

static void append(trp_region *region, page_parts *parts, const char *text, size_t size)
{
    TRP_PUSH(region, *parts, {(const uint8_t *)text, size});
}

#define APPEND(text) append(region, &parts, text, strlen(text))

page_parts assemble_page(trp_region *region, const cJSON *data)
{
    /* In the order of page.html. */
    const struct {
        const char *tag, *opening, *contents, *closing;
    } inlined[] = {
        {"<link rel=\"stylesheet\" href=\"style.css\">", "<style>\n", viewer_style, "</style>"},
        {"<script id=\"trace\" type=\"application/json\">", NULL, json_to_text(region, data), ""},
        {"<script src=\"dagre.min.js\">", "<script>\n", viewer_dagre, ""},
        {"<script src=\"trace.js\">", "<script>\n", viewer_trace, ""},
        {"<script src=\"lanes.js\">", "<script>\n", viewer_lanes, ""},
        {"<script src=\"timeline.js\">", "<script>\n", viewer_timeline, ""},
        {"<script src=\"graph.js\">", "<script>\n", viewer_graph, ""},
        {"<script src=\"model.js\">", "<script>\n", viewer_model, ""},
        {"<script src=\"charts.js\">", "<script>\n", viewer_charts, ""},
        {"<script src=\"panels.js\">", "<script>\n", viewer_panels, ""},
        {"<script src=\"main.js\">", "<script>\n", viewer_main, ""},
    };
    page_parts parts = {0};
    const char *rest = viewer_page;
    for (size_t i = 0; i < TRP_COUNTOF(inlined); i++) {
        const char *tag = strstr(rest, inlined[i].tag);
        append(region, &parts, rest, (size_t)(tag - rest));
        rest = tag + strlen(inlined[i].tag);
        APPEND(inlined[i].opening ? inlined[i].opening : inlined[i].tag);
        const char *contents = inlined[i].contents;
        /* With no '<' in the data, no name can end its element. */
        for (const char *angle; !inlined[i].opening && (angle = strchr(contents, '<'));
             contents = angle + 1) {
            append(region, &parts, contents, (size_t)(angle - contents));
            APPEND("\\u003c");
        }
        APPEND(contents);
        APPEND(inlined[i].closing);
    }
    APPEND(rest);
    return parts;
}
