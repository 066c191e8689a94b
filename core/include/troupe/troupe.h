/* All of troupe's interface for programs that embed it, but for extend.h, which adds devices and
 * operators. Plugins include plugin.h instead. */
#ifndef TROUPE_TROUPE_H
#define TROUPE_TROUPE_H

#include "actor.h"
#include "builder.h"
#include "eager.h"
#include "model.h"
#include "runtime.h"
#include "serve.h"
#include "service.h"
#include "state.h"
#include "tensor.h"
#include "trace.h"

#endif
