/* troupe inspect -o: the viewer's page, with a model's launches and no trace. */
#include "launches.h"
#include "tools/page.h"

void write_model_page(trp_region *region, const trp_model_report *report, const char *model_path,
                      const char *page_path)
{
    if (report->deferred)
        trp_raise(region, TRP_ERR_ARGUMENT, "there is no plan to draw without inputs (give -i): %s",
                  report->deferred);
    const char *name = basename(model_path);
    cJSON *root = json_root(region);
    json_add_text(region, root, "title", name);
    json_add_text(region, root, "totals",
                  trp_region_printf(region, "%zu launch%s, %s of weights", report->launch_count,
                                    report->launch_count == 1 ? "" : "es",
                                    format_bytes(region, report->weight_bytes)));
    cJSON *labels = cJSON_AddArrayToObject(root, "labels");
    for (size_t i = 0; i < report->launch_count; i++) {
        trp_launch_facts *launch = TRP_COPY(region, &report->launches[i], 1);
        launch->model = name;
        add_page_label(region, labels, "launch",
                       launch->node_count ? launch->nodes[0] : launch->primitive, launch);
    }
    page_parts parts = assemble_page(region, root);
    trp_write_file(region, page_path, parts.items, parts.count);
}
