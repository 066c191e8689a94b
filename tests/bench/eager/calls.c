/* Times eager calls for suite_eager.py. Each line of input is "WORK ELEMENTS", and each line of
 * output the median nanoseconds from the call to its finished result. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <troupe/troupe.h>

enum {
    SAMPLES = 101,
    COLUMNS = 1000
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static trp_array *chain(trp_stream *s, trp_array *a, trp_array *b)
{
    trp_array *y = trp_array_add(s, trp_array_mul(s, a, b), a);
    y = trp_array_sub(s, trp_array_mul(s, y, trp_array_float(s, 0.5)), b);
    y = trp_array_add(s, trp_array_mul(s, y, y), trp_array_float(s, 1));
    y = trp_array_div(s, a, trp_array_sqrt(s, y));
    return trp_array_add(s, trp_array_max(s, y, b), a);
}

static trp_array *call_by_name(trp_stream *s, const char *work, trp_array *a, trp_array *b)
{
    if (strcmp(work, "Add") == 0 || strcmp(work, "Div") == 0 || strcmp(work, "Less") == 0 ||
        strcmp(work, "MatMul") == 0)
        return TRP_ARRAY_OP(s, work, a, b);
    if (strcmp(work, "chain") == 0)
        return chain(s, a, b);
    if (strcmp(work, "Cast") == 0)
        return trp_array_cast(s, a, TRP_F16);
    if (strcmp(work, "RowSum") == 0 || strcmp(work, "ColumnSum") == 0)
        return trp_array_sum(s, a, work[0] == 'R');
    if (strcmp(work, "TopK") == 0)
        return trp_array_top_k(s, a, 10, NULL);
    if (strcmp(work, "Concat") == 0)
        return TRP_ARRAY_OP(s, "Concat axis=0", a, b);
    if (strcmp(work, "ArgMax") == 0)
        return TRP_ARRAY_OP(s, "ArgMax axis=1", a);
    return TRP_ARRAY_OP(s, work, a);
}

static trp_array *uniform(trp_runtime *runtime, trp_stream *s, int64_t count)
{
    int64_t columns = count < COLUMNS ? count : COLUMNS;
    trp_tensor *tensor;
    if (trp_tensor_create(runtime, TRP_F32, 2, (int64_t[]){count / columns, columns}, &tensor,
                          NULL) == TRP_OK)
        for (int64_t i = 0; i < count; i++)
            ((float *)trp_tensor_data(tensor))[i] = (float)drand48() + 0.5f;
    return trp_array_from_tensor(s, tensor);
}

/* A tiny call is never deferred, so only the last of the repeats needs to be waited for. */
static double time_calls(trp_stream *s, const char *work, trp_array *a, trp_array *b, int repeats)
{
    trp_array *last = NULL;
    double start = now();
    while (repeats-- > 0) {
        trp_scope scope = trp_scope_begin(s);
        trp_array *result = call_by_name(s, work, a, b);
        if (repeats == 0)
            last = trp_array_keep(result);
        trp_scope_end(s, scope);
    }
    if (!last || trp_stream_wait(s, NULL) != TRP_OK || trp_array_status(last, NULL) != TRP_OK) {
        fprintf(stderr, "%s failed\n", work);
        exit(1);
    }
    trp_array_release(last);
    return now() - start;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void)
{
    trp_runtime *runtime;
    trp_stream *s;
    if (trp_runtime_create(&(trp_runtime_options){sizeof(trp_runtime_options), 2}, &runtime,
                           NULL) != TRP_OK ||
        trp_stream_create(runtime, NULL, &s, NULL) != TRP_OK)
        return 1;
    for (char work[32], size[32]; scanf("%31s %31s", work, size) == 2;) {
        int64_t count = strtoll(size, NULL, 10);
        trp_scope scope = trp_scope_begin(s);
        trp_array *a = uniform(runtime, s, count), *b = uniform(runtime, s, count);
        double samples[SAMPLES];
        int repeats = count < COLUMNS ? 2000 : 1;
        for (int i = 0; i < SAMPLES; i++)
            samples[i] = time_calls(s, work, a, b, repeats) / repeats;
        trp_scope_end(s, scope);
        qsort(samples, SAMPLES, sizeof *samples, by_value);
        printf("%f\n", samples[SAMPLES / 2]);
        fflush(stdout);
    }
    trp_stream_destroy(s);
    trp_runtime_destroy(runtime);
    return 0;
}
