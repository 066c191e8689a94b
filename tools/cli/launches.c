#include "launches.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What one run spends on a launch, or on all launches of a kind. */
typedef struct cost {
    const char *kernel;
    double calls, nanoseconds, flops, bytes;
} cost;

static const char *kernel_name(trp_region *region, const trp_launch_facts *launch)
{
    if (!launch->method)
        return launch->primitive;
    return printable(region, trp_region_printf(region, "%s %s", launch->primitive, launch->method));
}

static void print_subject(trp_region *region, const trp_launch_facts *launch)
{
    printf("%-22s %-22s %s", kernel_name(region, launch), printable(region, launch->shape),
           launch->node_count ? printable(region, launch->nodes[0]) : "");
    if (launch->node_count > 1)
        printf(" +%zu", launch->node_count - 1);
    if (launch->fallback)
        printf(" (on %s: %s)", printable(region, launch->device),
               printable(region, launch->fallback));
    putchar('\n');
}

void print_launches(trp_region *region, const trp_model_report *report)
{
    printf("%5s %5s %-8s %-22s %-22s %s\n", "#", "actor", "device", "kernel", "result", "nodes");
    for (size_t i = 0; i < report->launch_count; i++) {
        const trp_launch_facts *launch = &report->launches[i];
        printf("%5zu %5zu %-8s ", i, launch->actor, printable(region, launch->device));
        print_subject(region, launch);
    }
}

static void add_cost(cost *total, const trp_launch_facts *launch, size_t runs)
{
    double calls = (double)launch->calls / (double)runs;
    total->calls += calls;
    total->nanoseconds += (double)launch->nanoseconds / (double)runs;
    total->flops += launch->flops * calls;
    total->bytes += launch->bytes * calls;
}

static double ratio(double amount, double whole)
{
    return whole > 0 ? amount / whole : 0;
}

static void print_cost(const cost *part, const cost *whole)
{
    printf("%10.1f %5.1f%% %8.1f %7.1f %6.4g  ", part->nanoseconds / 1e3,
           100 * ratio(part->nanoseconds, whole->nanoseconds),
           ratio(part->flops, part->nanoseconds), ratio(part->bytes, part->nanoseconds),
           part->calls);
}

static int slowest_first(const void *a, const void *b)
{
    double difference = ((const cost *)b)->nanoseconds - ((const cost *)a)->nanoseconds;
    return (difference > 0) - (difference < 0);
}

void print_profile(trp_region *region, const trp_model_report *report, size_t runs)
{
    cost whole = {0};
    for (size_t i = 0; i < report->launch_count; i++)
        add_cost(&whole, &report->launches[i], runs);

    cost *kinds = TRP_NEW_ARRAY(region, cost, report->launch_count);
    size_t kind_count = 0;
    printf("\n%10s %6s %8s %7s %6s  %-22s %-22s %s\n", "us", "share", "GFLOP/s", "GB/s", "calls",
           "kernel", "result", "nodes");
    for (size_t i = 0; i < report->launch_count; i++) {
        const trp_launch_facts *launch = &report->launches[i];
        cost own = {kernel_name(region, launch)};
        add_cost(&own, launch, runs);
        print_cost(&own, &whole);
        print_subject(region, launch);

        cost *kind = kinds;
        while (kind->kernel && strcmp(kind->kernel, own.kernel) != 0)
            kind++;
        kind_count += !kind->kernel;
        kind->kernel = own.kernel;
        add_cost(kind, launch, runs);
    }

    putchar('\n');
    qsort(kinds, kind_count, sizeof *kinds, slowest_first);
    for (size_t i = 0; i < kind_count; i++) {
        print_cost(&kinds[i], &whole);
        puts(kinds[i].kernel);
    }
    print_cost(&whole, &whole);
    puts("total");
}

void json_add_launches(trp_region *region, cJSON *object, const trp_model_report *report,
                       size_t runs)
{
    cJSON *array = cJSON_AddArrayToObject(object, "launches");
    for (size_t i = 0; i < report->launch_count; i++) {
        const trp_launch_facts *launch = &report->launches[i];
        cJSON *item = json_append_object(array);
        json_add_text(region, item, "primitive", launch->primitive);
        json_add_text(region, item, "method", launch->method);
        json_add_text(region, item, "device", launch->device);
        json_add_text(region, item, "fallback", launch->fallback);
        json_add_text(region, item, "shape", launch->shape);
        json_add_texts(region, item, "nodes", launch->nodes, launch->node_count);
        json_add_count(item, "actor", launch->actor);
        if (!runs)
            continue;
        cost own = {0};
        add_cost(&own, launch, runs);
        cJSON_AddNumberToObject(item, "calls", own.calls);
        cJSON_AddNumberToObject(item, "us", own.nanoseconds / 1e3);
        cJSON_AddNumberToObject(item, "flops", own.flops);
        cJSON_AddNumberToObject(item, "constant_bytes", launch->constant_bytes * own.calls);
        cJSON_AddNumberToObject(item, "gflop_per_s", ratio(own.flops, own.nanoseconds));
        cJSON_AddNumberToObject(item, "gb_per_s", ratio(own.bytes, own.nanoseconds));
    }
}
