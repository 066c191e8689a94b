/* --dump and --check-finite: looking at what each launch wrote. */
#include "cli.h"

#include "import/assemble.h"
#include "tensor/dtype.h"
#include "tools/text.h"

#include <ctype.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <troupe/trace.h>

#define LONGEST_FILE_NAME 120

typedef struct watcher {
    const cli_options *options;
    atomic_size_t launches;
} watcher;

/* Hooks run on any thread, so each call has a session of its own. */
typedef struct visit {
    cli_session session;
    const trp_launch_info *launch;
    size_t number;
} visit;

static trp_literal make_dense(trp_region *region, const trp_launch_result *result)
{
    trp_literal dense = trp_shape_literal(region, "", result->dtype, result->rank, result->dims);
    char *elements = trp_allocate_elements(region, &dense);
    int64_t width = (int64_t)trp_dtype_size(dense.dtype);
    for (int64_t i = 0, count = element_count(&dense); i < count; i++) {
        int64_t offset = 0;
        for (int64_t axis = dense.rank - 1, rest = i; axis >= 0; rest /= dense.dims[axis--])
            offset += rest % dense.dims[axis] * result->strides[axis];
        memcpy(elements + i * width, (const char *)result->data + offset * width, (size_t)width);
    }
    return dense;
}

static void dump(visit *seen, size_t index, trp_literal result)
{
    trp_region *region = seen->session.region;
    char *name = trp_region_printf(region, "%.*s", LONGEST_FILE_NAME, seen->launch->node);
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '.' && *at != '-')
            *at = '_';
    if (result.dtype == TRP_BF16)
        result = convert_literal(region, &result, TRP_F32);
    const char *suffix = index ? trp_region_printf(region, ".%zu", index) : "";
    const char *path = trp_region_printf(
        region, "%s/%05zu_%s%s.npy", seen->session.options->dump_dir, seen->number, name, suffix);
    must(&seen->session,
         trp_write_tensor_file(region, path, TRP_FORMAT_NPY, NULL,
                               &(trp_initializer){name, &result}, &seen->session.error));
}

static void require_finite(visit *seen, const trp_literal *result)
{
    trp_region *region = seen->session.region;
    for (int64_t i = 0, count = element_count(result); i < count; i++) {
        double value = trp_get_real(result->dtype, result->data, i);
        if (!isfinite(value))
            trp_raise(region, TRP_ERR_RANGE, "it made %s, at element %lld of %s%s",
                      isnan(value) ? "a NaN" : "an infinity", (long long)i,
                      format_type(region, result),
                      seen->launch->node_count > 1
                          ? " (or a node fused with it did: --no-fuse tells which)"
                          : "");
    }
}

static void look_at_results(void *context)
{
    visit *seen = context;
    for (size_t i = 0; i < seen->launch->result_count; i++) {
        trp_literal result = make_dense(seen->session.region, &seen->launch->results[i]);
        if (seen->session.options->dump_dir)
            dump(seen, i, result);
        if (seen->session.options->check_finite)
            require_finite(seen, &result);
    }
}

static trp_status after_launch(void *context, const trp_launch_info *launch, trp_error *error)
{
    watcher *self = context;
    trp_region region = {.heap = &trp_system_allocator};
    visit seen = {{&region, self->options}, launch, self->launches++};
    trp_status status = trp_region_try(&region, look_at_results, &seen, error);
    trp_region_release(&region);
    return status;
}

void watch_launches(cli_session *session)
{
    if (!session->options->dump_dir && !session->options->check_finite)
        return;
    if (session->options->dump_dir)
        make_folders(session->region, session->options->dump_dir);
    watcher *self = TRP_NEW(session->region, watcher);
    self->options = session->options;
    must(session, trp_set_launch_hook(session->runtime, after_launch, self, &session->error));
}
