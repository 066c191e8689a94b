/* A classifier's output of maps becomes rows of scores, and its declaration gets the labels. */
#pragma once

#include "graph/name_uses.h"

/* False if the output is not a ZipMap's. */
bool trp_label_maps(trp_region *region, const trp_name_uses *uses, trp_declaration *output);
