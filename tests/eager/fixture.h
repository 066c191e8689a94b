/* A runtime that counts its memory, and a stream on it. */
#pragma once

#include "tests/support/counting_heap.h"

#include <criterion/criterion.h>
#include <troupe/troupe.h>

/* Large enough that an elementwise call is deferred, and any other becomes a task. */
#define LARGE 20000

extern counting_heap heap;
extern trp_runtime *runtime;
extern trp_stream *s;

void start_stream(void);
/* Also checks that nothing leaked. */
void stop_stream(void);

#define EAGER_SUITE(name) TestSuite(name, .init = start_stream, .fini = stop_stream, .timeout = 60)

/* 0, 1, 2, ... */
trp_array *arange(trp_stream *stream, trp_dtype dtype, int64_t count);
double element(trp_stream *stream, trp_array *array, int64_t index);
void expect_failure(trp_array *array, trp_status status, const char *words);
