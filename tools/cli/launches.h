/* Showing a plan's launches, for `inspect` and `bench --profile`. */
#pragma once

#include "actors/model/report.h"
#include "tools/text.h"

/* In the plan's order. */
void print_launches(trp_region *region, const trp_model_report *report);
/* Each launch's share of one of `runs` runs, then totals for each kind of kernel. */
void print_profile(trp_region *region, const trp_model_report *report, size_t runs);
/* Adds the key "launches", with times unless `runs` is 0. */
void json_add_launches(trp_region *region, cJSON *object, const trp_model_report *report,
                       size_t runs);
void write_model_page(trp_region *region, const trp_model_report *report, const char *model_path,
                      const char *page_path);
