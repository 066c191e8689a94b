/* Devices and operators that the application adds, and what a plugin may ask of the host. */
#include "base/common.h"

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <troupe/extend.h>
#include <troupe/troupe.h>
#include <unistd.h>

#define assert_ok(call) cr_assert_eq(call, TRP_OK, "%s", error.message)
#define assert_fails(call, status, part)                                  \
    do {                                                                  \
        cr_assert_eq(call, status, "%s", error.message);                  \
        cr_assert(strstr(error.message, part), "got: %s", error.message); \
    } while (0)

static trp_runtime *runtime;
static trp_model *model;
static trp_error error;

static void setup(void)
{
    trp_runtime_options options = {sizeof options, .workers = 1};
    assert_ok(trp_runtime_create(&options, &runtime, &error));
}

static void teardown(void)
{
    trp_model_release(model);
    trp_runtime_destroy(runtime);
}

TestSuite(extend, .init = setup, .fini = teardown, .timeout = 30);

/* y = my.Op(x, c), for a vector x and a constant c. */
static trp_status load(const char *device)
{
    static const char graph[] =
        "{\"troupe\": 1, \"outputs\": [\"y\"],"
        "\"inputs\": [{\"name\": \"x\", \"type\": \"float32\", \"shape\": [\"n\"]}],"
        "\"constants\": [{\"name\": \"c\", \"type\": \"float32\", \"data\": [7]}], \"nodes\": ["
        "{\"op\": \"Op\", \"domain\": \"my\", \"inputs\": [\"x\", \"c\"], \"outputs\": [\"y\"]}]}";
    trp_model_release(model);
    trp_model_options options = {sizeof options, device};
    return trp_model_load_memory(runtime, graph, sizeof graph - 1, &options, &model, &error);
}

/* The output's length, or -1. */
static int64_t run(int64_t length)
{
    trp_tensor *x, *y;
    assert_ok(trp_tensor_create(runtime, TRP_F32, 1, &length, &x, &error));
    bool failed = trp_model_run(model, &(trp_input){"x", x}, 1, &y, 1, &error);
    length = failed ? -1 : trp_tensor_dims(y)[0];
    trp_tensor_release(x);
    trp_tensor_release(y);
    return length;
}

/* ---- A single operator, and the parts of a plugin ---- */

static trp_custom_output described = {TRP_F32, 1};
static bool declines;

static bool describe_outputs(void *context, const trp_operator *op, const trp_operand *inputs,
                             trp_custom_output *outputs)
{
    (void)context, (void)op, (void)inputs;
    *outputs = described;
    return !declines;
}

/* Negative for a long input. */
static trp_status size_outputs(void *context, const trp_operator *op, const trp_operand *inputs,
                               const trp_buffer *buffers, int64_t *out_sizes, trp_error *failure)
{
    (void)context, (void)op, (void)failure;
    const float *c = (const float *)((char *)buffers[1].handle + buffers[1].offset);
    *out_sizes = (int64_t)*c - inputs[0].dims[0];
    return TRP_OK;
}

static trp_status fill_with_zeros(void *context, const trp_operator *op,
                                  const trp_operand *operands, const trp_buffer *buffers,
                                  trp_error *failure)
{
    (void)context, (void)op, (void)failure;
    for (int64_t i = 0; i < operands[2].dims[0]; i++)
        ((float *)((char *)buffers[2].handle + buffers[2].offset))[i] = 0;
    return TRP_OK;
}

static trp_custom_operator single = {sizeof single,    "my",         "Op",           NULL,
                                     describe_outputs, size_outputs, fill_with_zeros};

static const trp_host *host;
static const trp_thread_pool *pool;
static char last_options[32];
static bool packing_fails;
static int bindings, binds;
static size_t tiles;
static atomic_bool is_in_launch;

static trp_status open_with_options(const trp_host *given, const char *options, void **out_device,
                                    trp_error *failure)
{
    (void)failure;
    (void)snprintf(last_options, sizeof last_options, "%s", options);
    host = given;
    *out_device = NULL;
    return TRP_OK;
}

static trp_status open_device(const trp_host *given, void **out_device, trp_error *failure)
{
    return open_with_options(given, "", out_device, failure);
}

static void close_device(void *device)
{
    (void)device;
}

static const char *describe(void *device)
{
    (void)device;
    return "a test";
}

static void set_thread_pool(void *device, const trp_thread_pool *given)
{
    (void)device;
    pool = given;
}

static trp_status copy_float(void *context, const void *elements, void *packed, trp_error *failure)
{
    (void)context;
    memcpy(packed, elements, sizeof(float));
    (void)snprintf(failure->message, sizeof failure->message, "no such layout");
    return packing_fails ? TRP_ERR_UNSUPPORTED : TRP_OK;
}

static trp_status prepare(void *device, const trp_launch *const *launches, size_t count,
                          trp_prepared *out, trp_error *failure)
{
    (void)device, (void)count;
    const void *packed;
    trp_status status = host->try_pack(&launches[0]->operands[1], 0, sizeof(float), copy_float,
                                       NULL, &packed, failure);
    cr_assert(status != TRP_OK || *(const float *)packed == 7);
    *out = (trp_prepared){NULL, 1, sizeof(int)};
    return status;
}

static void release(void *device, void *kernel)
{
    (void)device, (void)kernel;
    cr_assert_eq(bindings, 0);
}

static trp_status bind(void *kernel, const trp_launch *const *launches, void *binding,
                       size_t *out_workspace, trp_error *failure)
{
    (void)kernel, (void)failure;
    *out_workspace = 0;
    if (launches[0]->operands[0].dims[0] == 5)
        return TRP_ERR_LIMIT;
    *(int *)binding = ++binds;
    bindings++;
    return TRP_OK;
}

static void unbind(void *kernel, void *binding)
{
    (void)kernel;
    cr_assert_gt(*(int *)binding, 0);
    *(int *)binding = 0;
    bindings--;
}

static void sleep_in_tile(void *context, size_t tile, size_t worker)
{
    (void)context, (void)tile, (void)worker;
    usleep(1000);
}

static trp_status launch(const trp_call *call)
{
    cr_assert_gt(*(const int *)call->binding, 0);
    is_in_launch = true;
    pool->parallel_for(pool->runtime, tiles, sleep_in_tile, NULL);
    is_in_launch = false;
    return TRP_OK;
}

static trp_plugin plugin = {
    TRP_PLUGIN_ABI,
    sizeof plugin,
    "mine",
    open_device,
    close_device,
    describe,
    prepare,
    release,
    bind,
    launch,
    .extra = {set_thread_pool, .is_custom_registered = describe_outputs},
    .open_with_options = open_with_options,
    .unbind = unbind,
};

/* ---- Tests ---- */

Test(extend, an_operator_sizes_its_output_in_each_run)
{
    described.dims[0] = TRP_UNKNOWN;
    assert_ok(trp_runtime_add_operator(runtime, "ops", &single, &error));
    assert_fails(load(NULL), TRP_ERR_UNSUPPORTED, "my.Op");
    assert_ok(load("ops"));
    for (int64_t length = 0; length <= 7; length++)
        cr_assert_eq(run(length), 7 - length, "%s", error.message);
    cr_assert_eq(run(9), -1);
    cr_assert(strstr(error.message, "device 'ops' gave -2 as output size 0"), "%s", error.message);
}

Test(extend, a_formula_sizes_an_output_before_the_run)
{
    single.size_outputs = NULL;
    assert_ok(trp_runtime_add_operator(runtime, "ops", &single, &error));
    described.formulas[0] = (trp_size_formula){3, -7, 2};
    assert_ok(load("ops"));
    static const int64_t expected[] = {0, 0, 0, 1, 2, 4, 5};
    for (size_t length = 0; length < TRP_COUNTOF(expected); length++)
        cr_assert_eq(run((int64_t)length), expected[length], "%s", error.message);
    described.formulas[0].divisor = 0;
    assert_fails(load("ops"), TRP_ERR_DEVICE, "divisor is not positive");
    described.from_input[0] = -1;
    assert_fails(load("ops"), TRP_ERR_DEVICE, "has a formula, but comes from no input");
}

Test(extend, a_wrong_description_names_its_axis_and_fault)
{
    assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
    described = (trp_custom_output){TRP_F32, 2, {0, 3}};
    assert_fails(load("mine"), TRP_ERR_DEVICE, "axis 1 of output 0 is axis 3 of input 0");
    described.from_input[1] = 2;
    assert_fails(load("mine"), TRP_ERR_DEVICE, "comes from input 2, which is not there");
    described = (trp_custom_output){TRP_F32, 1, {TRP_UNKNOWN / 2}, {-1}};
    assert_fails(load("mine"), TRP_ERR_DEVICE, "axis 0 of output 0 has size -");
    described.dims[0] = TRP_UNKNOWN;
    assert_fails(load("mine"), TRP_ERR_DEVICE, "the table has no size_outputs");
    described.dtype = TRP_NO_DTYPE;
    assert_fails(load("mine"), TRP_ERR_DEVICE, "impossible type (0)");
}

Test(extend, a_declined_operator_says_why)
{
    declines = true;
    assert_ok(trp_runtime_add_operator(runtime, "ops", &single, &error));
    assert_fails(load("ops"), TRP_ERR_UNSUPPORTED, "ops declines it: describe_outputs returned");
}

Test(extend, bad_registrations_are_refused)
{
    assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
    assert_ok(trp_runtime_add_operator(runtime, "ops", &single, &error));
    assert_fails(trp_runtime_add_plugin(runtime, &plugin, &error), TRP_ERR_ARGUMENT, "already");
    assert_fails(trp_runtime_add_plugin(runtime, NULL, &error), TRP_ERR_ARGUMENT, "NULL");
    assert_fails(trp_runtime_add_operator(runtime, "ops", &single, &error), TRP_ERR_ARGUMENT,
                 "already has operator Op");
    assert_fails(trp_runtime_add_operator(runtime, "mine", &single, &error), TRP_ERR_ARGUMENT,
                 "is a plugin's");
    assert_fails(trp_runtime_add_operator(runtime, "cpu", &single, &error), TRP_ERR_ARGUMENT,
                 "is a plugin's");
    assert_fails(trp_runtime_add_operator(runtime, "a,b", &single, &error), TRP_ERR_ARGUMENT,
                 "needs a name");
    assert_fails(trp_runtime_add_operator(runtime, "ops", NULL, &error), TRP_ERR_ARGUMENT, "needs");
    plugin.name = "other";
    plugin.bind = NULL;
    assert_fails(trp_runtime_add_plugin(runtime, &plugin, &error), TRP_ERR_DEVICE,
                 "plugin 'other': its table has no 'bind'");
}

Test(extend, the_first_device_of_a_list_that_takes_an_operator_gets_it)
{
    assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
    assert_ok(trp_runtime_add_operator(runtime, "ops", &single, &error));
    static const struct {
        const char *list, *options;
        int binds;
    } cases[] = {{"ops,mine", "", 0},
                 {"mine,ops", "", 1},
                 {"ops,mine:a,b[:]", "a,b[:]", 0},
                 {"mine[c,d:e],ops,cpu", "c,d:e", 1},
                 {"mine[f]", "f", 1}};
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        binds = 0;
        assert_ok(load(cases[i].list));
        cr_assert_eq(run(3), 3);
        cr_assert_eq(binds, cases[i].binds, "%s", cases[i].list);
        cr_assert_str_eq(last_options, cases[i].options);
    }
    assert_fails(load("cpu,ops"), TRP_ERR_ARGUMENT, "goes last");
    assert_fails(load("mine[a,ops"), TRP_ERR_ARGUMENT, "closing");
    assert_fails(load("mine["), TRP_ERR_ARGUMENT, "closing");
    assert_fails(load("ops,"), TRP_ERR_DEVICE, "no device ''");
    assert_fails(load("ops[a],mine"), TRP_ERR_DEVICE, "takes no options");
    assert_fails(load("ops,ops,ops,ops,ops,ops,ops,ops,ops"), TRP_ERR_LIMIT, "at most 8");
}

Test(extend, each_binding_is_dropped_once)
{
    plugin.extra.size_outputs = size_outputs;
    assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
    /* Old sets of sizes are evicted; and sizes that come late are bound at each launch. */
    for (int is_late = 0; is_late < 2; is_late++) {
        described.dims[0] = is_late ? TRP_UNKNOWN : 0;
        assert_ok(load("mine"));
        for (int64_t i = 0; i < 40; i++) {
            int64_t length = i % (is_late ? 7 : 20);
            cr_assert_eq(run(length) < 0, length == 5);
        }
        cr_assert(bindings > 0 && bindings <= 8, "%d", bindings);
    }
    trp_model_release(model);
    model = NULL;
    assert_ok(trp_runtime_drain(runtime, TRP_FOREVER));
    cr_assert_eq(bindings, 0);
}

Test(extend, packing_can_fail)
{
    assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
    packing_fails = true;
    assert_fails(load("mine"), TRP_ERR_UNSUPPORTED, "no such layout");
}

static int64_t channel_strides[4];
static size_t stride_count;

static bool takes_bare_convs(void *device, const trp_launch *offered)
{
    (void)device;
    return offered->primitive == TRP_PRIM_CONV && offered->area.length == 2;
}

static trp_status note_strides(void *device, const trp_launch *const *launches, size_t count,
                               trp_prepared *out, trp_error *failure)
{
    (void)device, (void)count, (void)failure;
    channel_strides[stride_count++] = launches[0]->operands[0].strides[1];
    channel_strides[stride_count++] = launches[0]->operands[2].strides[1];
    *out = (trp_prepared){NULL, 1};
    return TRP_OK;
}

Test(extend, convs_come_in_the_layout_that_the_plugin_needs)
{
    static const char graph[] =
        "{\"troupe\": 1, \"outputs\": [\"y\"], \"inputs\": ["
        "{\"name\": \"x\", \"type\": \"float32\", \"shape\": [\"n\", 2, 5]},"
        "{\"name\": \"w\", \"type\": \"float32\", \"shape\": [2, 2, 2]}], \"nodes\": ["
        "{\"op\": \"Conv\", \"inputs\": [\"x\", \"w\"], \"outputs\": [\"a\"]},"
        "{\"op\": \"Relu\", \"inputs\": [\"a\"], \"outputs\": [\"b\"]},"
        "{\"op\": \"Conv\", \"inputs\": [\"b\", \"w\"], \"outputs\": [\"c\"]},"
        "{\"op\": \"Relu\", \"inputs\": [\"c\"], \"outputs\": [\"y\"]}]}";
    static const struct {
        const char *name;
        trp_conv_layout layout;
        int64_t strides[4]; /* Of each conv's input and result. */
    } cases[] = {{"any", TRP_ANY_LAYOUT, {5, 1, 1, 1}},
                 {"last", TRP_CHANNELS_LAST, {1, 1, 1, 1}},
                 {"first", TRP_CHANNELS_FIRST, {5, 4, 4, 3}}};
    plugin.extra = (trp_extra_funcs){.is_kernel_registered = takes_bare_convs};
    plugin.prepare = note_strides;
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++) {
        plugin.name = cases[i].name;
        plugin.conv_layout = cases[i].layout;
        stride_count = 0;
        assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
        trp_model_options options = {sizeof options, plugin.name};
        trp_model_release(model);
        assert_ok(
            trp_model_load_memory(runtime, graph, sizeof graph - 1, &options, &model, &error));
        cr_assert_arr_eq(channel_strides, cases[i].strides, sizeof channel_strides, "%s",
                         plugin.name);
    }
}

static trp_operand weights;

static bool takes_matmuls(void *device, const trp_launch *offered)
{
    (void)device;
    return offered->primitive == TRP_PRIM_MATMUL;
}

static trp_status note_weights(void *device, const trp_launch *const *launches, size_t count,
                               trp_prepared *out, trp_error *failure)
{
    (void)device, (void)count, (void)failure;
    weights = launches[0]->operands[1];
    *out = (trp_prepared){NULL, 1};
    return TRP_OK;
}

static void load_quantised_matmul(const char *device, bool has_blocks)
{
    char graph[1024];
    int size = snprintf(
        graph, sizeof graph,
        "{\"troupe\": 1, \"outputs\": [\"y\"],"
        "\"inputs\": [{\"name\": \"x\", \"type\": \"uint8\", \"shape\": [\"n\", 16]}], "
        "\"constants\": ["
        "{\"name\": \"s\", \"type\": \"float32\", \"shape\": [], \"data\": [2]},"
        "{\"name\": \"t\", \"type\": \"float32\", \"shape\": [1, 1], \"data\": [2]},"
        "{\"name\": \"w\", \"type\": \"int8\", \"shape\": [16, 1],"
        " \"data\": [1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8]}], \"nodes\": ["
        "{\"op\": \"DequantizeLinear\", \"inputs\": [\"x\", \"s\"], \"outputs\": [\"a\"]},"
        "{\"op\": \"DequantizeLinear\", \"inputs\": [\"w\", %s, \"outputs\": [\"b\"]},"
        "{\"op\": \"MatMul\", \"inputs\": [\"a\", \"b\"], \"outputs\": [\"y\"]}]}",
        has_blocks ? "\"t\"], \"attributes\": {\"axis\": 0, \"block_size\": 16}" : "\"s\"]");
    trp_model_options options = {sizeof options, device};
    trp_model_release(model);
    weights = (trp_operand){0};
    assert_ok(trp_model_load_memory(runtime, graph, (size_t)size, &options, &model, &error));
}

Test(extend, weights_stay_narrow_unless_an_operator_may_replace_their_product)
{
    plugin.extra = (trp_extra_funcs){.is_kernel_registered = takes_matmuls};
    plugin.prepare = note_weights;
    plugin.takes_encodings = true;
    assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
    assert_ok(trp_runtime_add_operator(runtime, "ops", &single, &error));
    load_quantised_matmul("ops,mine", false);
    cr_assert_eq(weights.dtype, TRP_I8);
    load_quantised_matmul("ops,mine", true);
    cr_assert_not_null(weights.encoding);

    single.domain = "", single.type = "MatMul";
    assert_ok(trp_runtime_add_operator(runtime, "ops", &single, &error));
    for (int has_blocks = 0; has_blocks < 2; has_blocks++) {
        load_quantised_matmul("mine,ops", has_blocks);
        cr_assert_eq(weights.dtype, TRP_NO_DTYPE, "the operator was passed over");
    }
}

static atomic_int interruptions;

static void tick(trp_runtime *own, trp_actor self, void *state, trp_message *message)
{
    (void)state;
    interruptions += is_in_launch;
    (void)trp_send_after(own, self, (trp_notice *)message, 1000000);
}

/* With one worker, a timer is served during a launch only if that pauses. */
Test(extend, only_an_interruptible_plugin_is_paused)
{
    static const trp_behavior ticker = {tick};
    static trp_notice notice;
    trp_actor actor;
    assert_ok(trp_spawn(runtime, &ticker, NULL, &actor));
    assert_ok(trp_send_after(runtime, actor, &notice, 0));
    tiles = 100;
    for (int pauses = 0; pauses < 2; pauses++) {
        plugin.name = pauses ? "pausing" : "locking";
        plugin.is_interruptible = pauses;
        assert_ok(trp_runtime_add_plugin(runtime, &plugin, &error));
        assert_ok(load(plugin.name));
        cr_assert_eq(run(1), 1);
        cr_assert_eq(interruptions > 0, pauses);
    }
}
