/* Getting tensors into and out of a device's own memory. */
#pragma once

#include "compile/passes.h"

/* Marks the storages that live on the device, and adds the uploads and downloads. */
void trp_add_transfers(trp_graph *graph);
