/* Merged convs and pools must give the bits that the same launches give one by one. */
#include "dense_support.h"

#include <criterion/criterion.h>
#include <string.h>

#define STAGES 4

typedef struct layer {
    trp_primitive primitive;
    int64_t channels, groups, taps, stride;
    trp_scalar_op activation;
} layer;

typedef struct network {
    size_t count;
    dense_tensor tensors[STAGES + 1], weights[STAGES];
    struct trp_weight constants[STAGES];
    trp_instruction code[STAGES][3];
    trp_operand operands[STAGES][3];
    trp_launch launches[STAGES];
    void *data[3 * STAGES], **next_data;
} network;

static void add_layer(network *net, uint64_t *seed, layer l)
{
    const size_t i = net->count++;
    const dense_tensor *x = &net->tensors[i];
    dense_tensor *y = &net->tensors[i + 1];
    trp_window window = {2, l.groups, {l.taps, l.taps}, {l.stride, l.stride}, {1, 1}};
    int64_t dims[] = {x->dims[0], l.channels, 0, 0};
    for (int axis = 0; axis < 2; axis++) {
        window.pads[axis] = test_below(seed, l.taps);
        dims[2 + axis] = (x->dims[2 + axis] + 2 * window.pads[axis] - l.taps) / l.stride + 1;
    }
    dense_tensor_init(y, seed, TRP_F32, 4, dims, CHANNELS_LAST);
    dense_tensor_init(&net->weights[i], seed, TRP_F32, 4,
                      (int64_t[]){l.channels, x->dims[1] / l.groups, l.taps, l.taps}, ROW_MAJOR);
    net->constants[i].elements = net->weights[i].first;

    trp_operand *operand = net->operands[i];
    *operand = dense_operand(x);
    operand->tensor = (uint32_t)i;
    operand->flags = TRP_OPERAND_LAST_USE | TRP_OPERAND_AS_STORED;
    *net->next_data++ = x->first;
    if (l.primitive == TRP_PRIM_CONV) {
        *++operand = dense_operand(&net->weights[i]);
        operand->tensor = (uint32_t)(100 + i);
        operand->flags = TRP_OPERAND_CONSTANT;
        operand->weight = &net->constants[i];
        *net->next_data++ = NULL;
    }
    *++operand = dense_operand(y);
    operand->tensor = (uint32_t)i + 1;
    operand->flags = TRP_OPERAND_WRITTEN;
    *net->next_data++ = y->first;

    net->code[i][0] = (trp_instruction){TRP_OP_RESULT, TRP_F32};
    net->code[i][1] = (trp_instruction){l.activation, TRP_F32, {0}};
    net->code[i][2] = (trp_instruction){TRP_OP_STORE, TRP_F32, {1}, 2};
    trp_area area = {net->code[i], 3, 4, 0, y->dims};
    if (l.activation == TRP_OP_STORE) {
        net->code[i][1].index = 2;
        area.length = 2;
    }
    net->launches[i] = (trp_launch){l.primitive,
                                    "layer",
                                    net->operands[i],
                                    (int32_t)(operand - net->operands[i]) + 1,
                                    l.primitive == TRP_PRIM_CONV ? area : (trp_area){0},
                                    window,
                                    TRP_OP_MAX};
}

/* The launches are prepared as if the pictures' sizes were unknown. */
static void run_merged(network *net, test_host *host, const trp_launch *const *launches)
{
    const int64_t strides[] = {TRP_UNKNOWN, 1, TRP_UNKNOWN, TRP_UNKNOWN};
    int64_t dims[STAGES][4];
    network vague = *net;
    const trp_launch *declared[STAGES];
    for (size_t i = 0; i < net->count; i++) {
        for (int axis = 0; axis < 4; axis++)
            dims[i][axis] = axis == 1 ? net->tensors[i].dims[1] : TRP_UNKNOWN;
        vague.operands[i][0].dims = dims[i];
        vague.operands[i][0].strides = i > 0 ? strides : net->tensors[0].strides;
        vague.launches[i].operands = vague.operands[i];
        declared[i] = &vague.launches[i];
    }
    cr_assert_eq(test_host_run_all(host, declared, launches, net->count, net->data, NULL), TRP_OK);
}

static void compare_with_unmerged(network *net, int isa, size_t workers)
{
    test_host host;
    test_host_open(&host, isa, workers);
    const trp_launch *launches[STAGES];
    void **data = net->data;
    for (size_t i = 0; i < net->count; i++) {
        launches[i] = &net->launches[i];
        cr_assert_eq(test_host_run(&host, launches[i], data), TRP_OK);
        data += launches[i]->operand_count;
    }
    dense_tensor *y = &net->tensors[net->count];
    void *expected = memcpy(test_guarded_alloc(y->size), y->memory, y->size);
    memset(y->memory, 0xff, y->size);
    run_merged(net, &host, launches);
    cr_assert_eq(memcmp(expected, y->memory, y->size), 0, "instruction set %d", isa);
    test_guarded_free(expected, y->size);
    test_host_close(&host);
}

static void check(uint64_t seed, int64_t channels, const layer *layers, size_t count)
{
    for (int number = 0; number < 9; number++) {
        network net = {.next_data = net.data};
        const int64_t least = number < 6 ? 80 : 7; /* Small pictures are not cut into bands. */
        const int64_t dims[] = {1 + number % 2, channels, least + test_below(&seed, 9),
                                least + test_below(&seed, 9)};
        dense_tensor_init(&net.tensors[0], &seed, TRP_F32, 4, dims,
                          number < 3 ? CHANNELS_LAST : ROW_MAJOR);
        for (size_t i = 0; i < count; i++)
            add_layer(&net, &seed, layers[i]);
        compare_with_unmerged(&net, number % TEST_ISA_COUNT, 1 + (size_t)(number / 2 % 2));
        dense_tensor_free(&net.tensors[0]);
        for (size_t i = 0; i < count; i++) {
            dense_tensor_free(&net.tensors[i + 1]);
            dense_tensor_free(&net.weights[i]);
            test_weight_free(&net.constants[i]);
        }
    }
}

Test(chain, pointwise_depthwise_pointwise)
{
    check(1, 5,
          (layer[]){{TRP_PRIM_CONV, 90, 1, 1, 1, TRP_OP_STORE},
                    {TRP_PRIM_CONV, 90, 90, 3, 2, TRP_OP_ABS},
                    {TRP_PRIM_CONV, 7, 1, 1, 1, TRP_OP_STORE}},
          3);
}

Test(chain, two_windows_about_a_pointwise)
{
    check(2, 24,
          (layer[]){{TRP_PRIM_CONV, 24, 24, 5, 1, TRP_OP_STORE},
                    {TRP_PRIM_CONV, 40, 1, 1, 1, TRP_OP_ABS},
                    {TRP_PRIM_CONV, 40, 40, 2, 3, TRP_OP_ABS}},
          3);
}

Test(chain, two_separable_convs)
{
    check(6, 16,
          (layer[]){{TRP_PRIM_CONV, 16, 16, 3, 1, TRP_OP_ABS},
                    {TRP_PRIM_CONV, 40, 1, 1, 1, TRP_OP_STORE},
                    {TRP_PRIM_CONV, 40, 40, 3, 2, TRP_OP_STORE},
                    {TRP_PRIM_CONV, 24, 1, 1, 1, TRP_OP_ABS}},
          4);
}

Test(chain, padded_conv_then_pool)
{
    check(3, 3, (layer[]){{TRP_PRIM_CONV, 96, 1, 3, 2, TRP_OP_STORE}, {TRP_PRIM_POOL, 96, 1, 3, 2}},
          2);
}

Test(chain, winograd_along_the_width_then_pool)
{
    check(5, 16,
          (layer[]){{TRP_PRIM_CONV, 24, 1, 4, 1, TRP_OP_STORE}, {TRP_PRIM_POOL, 24, 1, 3, 2}}, 2);
}

Test(chain, groups_and_fans)
{
    check(4, 6,
          (layer[]){{TRP_PRIM_CONV, 24, 6, 3, 1, TRP_OP_STORE},
                    {TRP_PRIM_CONV, 24, 6, 3, 2, TRP_OP_ABS},
                    {TRP_PRIM_CONV, 9, 1, 1, 2, TRP_OP_STORE}},
          3);
}
