/* troupe devices: each plugin file, with its device or the reason why it has none. */
#include "cli.h"
#include "tools/text.h"

#include "actors/run/engine.h"
#include "backend/registry.h"

#include <stdio.h>

typedef struct listing {
    cli_session *session;
    cJSON *devices, *rejected;
    trp_status status;
    /* The plugin being visited. */
    const char *path, *rejection;
    const trp_device *device;
} listing;

static void add_plugin(void *context)
{
    listing *list = context;
    trp_region *region = list->session->region;
    const trp_device *device = list->device;
    const char *name = device ? device->table.name : "rejected";
    const char *remark = device ? device->table.describe(device->state) : list->rejection;
    cJSON *item = json_append_object(device ? list->devices : list->rejected);
    if (device)
        json_add_text(region, item, "name", name);
    json_add_text(region, item, device ? "description" : "reason", remark);
    json_add_text(region, item, "path", list->path);
    if (!list->session->options->json)
        printf("%-9s %s\n%-9s %s\n", printable(region, name), printable(region, remark), "",
               printable(region, list->path));
}

/* Nothing may be raised across the registry. */
static void visit(void *context, const char *path, const trp_device *device, const char *rejection)
{
    listing *list = context;
    list->path = path;
    list->device = device;
    list->rejection = rejection;
    if (list->status == TRP_OK)
        list->status =
            trp_region_try(list->session->region, add_plugin, list, &list->session->error);
}

void command_devices(cli_session *session)
{
    start_runtime(session);
    trp_registry *registry;
    must(session, trp_runtime_registry(session->runtime, &registry, &session->error));
    cJSON *root = json_root(session->region);
    listing list = {session};
    list.devices = cJSON_AddArrayToObject(root, "devices");
    list.rejected = cJSON_AddArrayToObject(root, "rejected");
    must(session, trp_registry_each(registry, visit, &list, &session->error));
    must(session, list.status);
    if (session->options->json)
        json_print(session->region, root);
    if (!cJSON_GetArraySize(list.devices))
        trp_raise(session->region, TRP_ERR_DEVICE,
                  "no device was found; name the plugins' folder with --plugin-dir");
}
