#include "sched/cpu_count.h"

#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CPUS 8192

/* Leaves `text` empty if the file cannot be read. */
static void read_text(const char *folder, const char *name, char *text, size_t capacity)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = (size_t)length < sizeof path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = file < 0 ? 0 : read(file, text, capacity - 1);
    text[TRP_MAX(size, 0)] = '\0';
    if (file >= 0)
        close(file);
}

static size_t folder_limit(const char *folder, bool unified)
{
    char quota_text[64], period_text[64], *rest;
    read_text(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", quota_text, sizeof quota_text);
    long long quota = strtoll(quota_text, &rest, 10); /* No limit is "max" or -1. */
    if (quota <= 0)
        return SIZE_MAX;
    if (!unified)
        read_text(folder, "cpu.cfs_period_us", period_text, sizeof period_text);
    long long period = strtoll(unified ? rest : period_text, NULL, 10);
    return period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

/* Walks from the group up to the mount point. A container may have its own group mounted there, in
 * which case the folders on the way do not exist. */
static size_t hierarchy_limit(const char *root, const char *controllers, const char *group)
{
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
    if ((size_t)length >= sizeof folder)
        return SIZE_MAX;
    const char *mount_end = folder + length - strlen(group);
    size_t limit = SIZE_MAX;
    for (char *end = folder + length; end >= mount_end; end = strrchr(folder, '/')) {
        *end = '\0';
        size_t here = folder_limit(folder, !*controllers);
        limit = TRP_MIN(limit, here);
    }
    return limit;
}

size_t trp_cgroup_cpu_limit(const char *root)
{
    char text[4096];
    read_text(root, "proc/self/cgroup", text, sizeof text);
    size_t limit = SIZE_MAX;
    /* Each line is "id:controllers:group"; that of cgroup v2 lists no controllers. */
    for (char *lines = text, *group; (group = strsep(&lines, "\n"));) {
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group || (*controllers && !trp_is_listed(controllers, "cpu")))
            continue;
        /* The mount point of cgroup v1 may list them in another order, or just the one. */
        const char *const mounts[] = {controllers, "cpu,cpuacct", "cpu"};
        for (size_t i = 0; i < (*controllers ? TRP_COUNTOF(mounts) : 1); i++) {
            size_t here = hierarchy_limit(root, mounts[i], group);
            limit = TRP_MIN(limit, here);
        }
    }
    return limit;
}

size_t trp_usable_cpus(void)
{
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    size_t allowed =
        sched_getaffinity(0, sizeof mask, mask) == 0 ? (size_t)CPU_COUNT_S(sizeof mask, mask) : 1;
    size_t limit = trp_cgroup_cpu_limit("");
    return TRP_MIN(allowed, limit);
}
