/* What the rest of the runtime needs of the dispatcher of started runs. */
#pragma once

#include "actors/engine.h"

TRP_MUST_USE trp_status trp_dispatcher_create(trp_engine *engine, struct trp_dispatcher **out);
/* Once every run has ended. */
void trp_dispatcher_destroy(struct trp_dispatcher *dispatcher);

/* A model has finished compiling: queues the runs that waited for one to. */
void trp_resume_parked_runs(struct trp_dispatcher *dispatcher);
