/* plugin-check --model: checking each launch that a plugin takes in a run of a model. */
#pragma once

#include "backend/registry.h"
#include "tools/cli/cli.h"

/* `fault` is NULL for a launch that passed. */
typedef void verdict_fn(void *context, const char *name, const char *fault);

/* Runs the model once. There is a verdict for each kernel that was launched, and one for the
 * outputs if the plugin claimed operators that the CPU has too. */
void check_model(cli_session *session, const trp_device *device, const char *path,
                 verdict_fn *report, void *context);
