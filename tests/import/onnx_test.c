/* Bare numbers here are field numbers from onnx.proto. */
#include "tests/import/fixture.h"

#include <sys/stat.h>
#include <unistd.h>

READER_SUITE(onnx);

#define NOTHING ((trp_bytes){0})
#define INPUT(name, ...) MESSAGE(11, text(1, name), __VA_ARGS__)
#define OUTPUT(name) MESSAGE(12, text(1, name))
#define NODE_IN(tag, op, input, output, ...) \
    MESSAGE(tag, text(1, input), text(2, output), text(4, op), __VA_ARGS__)
#define NODE(...) NODE_IN(1, __VA_ARGS__)
#define ATTRIBUTE(name, ...) MESSAGE(5, text(1, name), __VA_ARGS__)
#define TENSOR_TYPE(dtype, ...) MESSAGE(1, number(1, dtype), __VA_ARGS__)
#define IMPORT(domain, version) MESSAGE(8, text(1, domain), number(2, version))
#define MODEL(...) JOIN(number(1, 8), MESSAGE(7, __VA_ARGS__), IMPORT("", 17))
#define WEIGHT(dtype, ...) MESSAGE(5, text(8, "w"), number(2, dtype), __VA_ARGS__)
#define WEIGHT_MODEL(...) MODEL(WEIGHT(__VA_ARGS__), OUTPUT("w"))
#define ENTRY(key, value) MESSAGE(13, text(1, key), text(2, value))
#define FUNCTION(name, ...) \
    MESSAGE(25, text(1, name), text(4, "a"), text(5, "b"), text(10, "local"), __VA_ARGS__)
#define LOCAL text(7, "local")

static const trp_literal *weight(void)
{
    return source.graph.initializers.items[0].literal;
}

static void expect_weight(trp_bytes model, trp_bytes elements)
{
    ASSERT_OK(import_bytes(model));
    cr_assert_eq(weight()->size, elements.size);
    cr_expect_arr_eq(weight()->data, elements.data, elements.size);
}

static trp_bytes zeros(size_t size)
{
    return (trp_bytes){trp_region_alloc(&scratch, size, 1), size};
}

static trp_bytes varied_model(void)
{
    trp_bytes shape = MESSAGE(2, MESSAGE(1, text(2, "batch")), MESSAGE(1, number(1, 3)),
                              blob(1, NOTHING), MESSAGE(1, number(1, -1)));
    trp_bytes attributes =
        JOIN(ATTRIBUTE("mixed", number(8, -1), blob(8, BYTES("\2\3"))),
             ATTRIBUTE("real", BYTES("\x15"), ARRAY(float, 0.25f)),
             ATTRIBUTE("words", text(9, "a"), text(9, "")), ATTRIBUTE("zero", number(20, 2)),
             ATTRIBUTE("none", number(20, 7)), ATTRIBUTE("body", MESSAGE(6, OUTPUT("x"))));
    return MODEL(NODE("Op", "x", "y", attributes),
                 WEIGHT(TRP_BOOL, number(1, 5000), blob(9, zeros(5000))),
                 INPUT("x", MESSAGE(2, TENSOR_TYPE(TRP_F32, shape))),
                 INPUT("list", MESSAGE(2, MESSAGE(4, MESSAGE(1, TENSOR_TYPE(TRP_I64, NOTHING))))),
                 OUTPUT("y"));
}

Test(onnx, reads_types_and_attributes)
{
    ASSERT_OK(import_bytes(varied_model()));
    trp_port x = source.graph.inputs.items[0];
    cr_assert(x.dtype == TRP_F32 && x.rank == 4);
    cr_expect_arr_eq(x.dims, ((int64_t[]){-1, 3, -1, -1}), 4 * sizeof(int64_t));
    cr_expect(strcmp(x.dim_names[0], "batch") == 0 && !x.dim_names[1] && !x.dim_names[2]);
    trp_port list = source.graph.inputs.items[1];
    cr_expect(list.kind == TRP_PORT_SEQUENCE && list.dtype == TRP_I64 && list.rank == -1);

    const trp_op_node *node = source.graph.nodes.items;
    const trp_attribute *a = node->op.attributes;
    cr_assert(strcmp(node->name, "y") == 0 && node->op.opset == 17 &&
              node->op.attribute_count == 6);
    cr_expect(a[0].count == 3 && a[0].ints[0] == -1 && a[0].ints[2] == 3);
    cr_expect(a[1].kind == TRP_ATTRIBUTE_FLOATS && a[1].floats[0] == 0.25);
    cr_expect(a[2].count == 2 && strcmp(a[2].strings[0], "a") == 0 && !*a[2].strings[1]);
    cr_expect(a[3].kind == TRP_ATTRIBUTE_INTS && a[3].count == 1 && a[3].ints[0] == 0);
    cr_expect(a[4].kind == TRP_ATTRIBUTE_INTS && a[4].count == 0);
    cr_expect(a[5].kind == TRP_ATTRIBUTE_GRAPH && a[5].graph->outputs.count == 1);
}

Test(onnx, large_weights_stay_in_place)
{
    /* As raw_data, and as packed float_data. */
    for (uint32_t tag = 4; tag <= 9; tag += 5) {
        trp_bytes model = WEIGHT_MODEL(TRP_F32, number(1, 2000), blob(tag, zeros(8000)));
        ASSERT_OK(import_bytes(model));
        const uint8_t *data = weight()->data;
        cr_expect(data > model.data && data < model.data + model.size);
        cr_expect_eq(weight()->home, TRP_LITERAL_BORROWED);
        ASSERT_OK(import_path(save("model.onnx", model)));
        cr_expect_eq(weight()->home, TRP_LITERAL_IN_FILE);
        cr_expect(source.literals.count == 1 && source.literals.items[0] == weight());
    }
}

Test(onnx, reads_each_typed_field)
{
    trp_bytes two = number(1, 2);
    expect_weight(WEIGHT_MODEL(TRP_I8, two, number(5, -128), number(5, 5)), ARRAY(int8_t, -128, 5));
    expect_weight(WEIGHT_MODEL(TRP_F16, number(5, 0x3c00)), ARRAY(uint16_t, 0x3c00));
    expect_weight(WEIGHT_MODEL(TRP_I64, two, number(7, INT64_MIN), blob(7, BYTES("\7"))),
                  ARRAY(int64_t, INT64_MIN, 7));
    expect_weight(WEIGHT_MODEL(TRP_U32, number(11, UINT32_MAX)), ARRAY(uint32_t, UINT32_MAX));
    expect_weight(WEIGHT_MODEL(TRP_F64, blob(10, ARRAY(double, 0.1))), ARRAY(double, 0.1));
    expect_weight(
        WEIGHT_MODEL(TRP_F32, two, BYTES("\x25"), ARRAY(float, 1), blob(4, ARRAY(float, 2))),
        ARRAY(float, 1, 2));
    expect_weight(WEIGHT_MODEL(TRP_BOOL, two, number(5, 256), number(5, 0)), BYTES("\1\0"));
    expect_weight(WEIGHT_MODEL(TRP_BOOL, two, blob(9, BYTES("\0\xff"))), BYTES("\0\1"));
    expect_weight(WEIGHT_MODEL(TRP_F32, two, number(1, 0)), BYTES(""));
}

static trp_bytes sparse_model(trp_bytes index_dims, trp_bytes indices, int64_t columns)
{
    trp_bytes values =
        MESSAGE(1, text(8, "w"), number(2, TRP_U8), number(1, 2), blob(9, BYTES("\7\5")));
    trp_bytes places = MESSAGE(2, number(2, TRP_I64), index_dims, blob(7, indices));
    return MODEL(MESSAGE(15, values, places, number(3, 2), number(3, columns)), OUTPUT("w"));
}

Test(onnx, expands_sparse_initializers)
{
    trp_bytes two = number(1, 2);
    expect_weight(sparse_model(two, BYTES("\1\5"), 3), BYTES("\0\7\0\0\0\5"));
    expect_weight(sparse_model(JOIN(two, two), BYTES("\0\1\1\2"), 3), BYTES("\0\7\0\0\0\5"));
    EXPECT_FAILURE(import_bytes(sparse_model(JOIN(two, two), BYTES("\0\3\1\2"), 3)), TRP_ERR_FORMAT,
                   "index outside [2, 3]");
    EXPECT_FAILURE(import_bytes(sparse_model(number(1, 1), BYTES("\1"), 3)), TRP_ERR_FORMAT,
                   "one index for each value");
    EXPECT_FAILURE(import_bytes(sparse_model(two, BYTES("\1\5"), 1LL << 40)), TRP_ERR_LIMIT,
                   "expands past the limit");
}

Test(onnx, refuses_bad_tensors)
{
    trp_bytes huge = number(1, 1LL << 40);
    EXPECT_FAILURE(import_bytes(WEIGHT_MODEL(TRP_F32, number(1, 3), blob(9, zeros(8)))),
                   TRP_ERR_FORMAT, "tensor 'w' holds 8 bytes, but float32 [3] needs 12");
    EXPECT_FAILURE(import_bytes(WEIGHT_MODEL(TRP_I64, huge, number(7, 1))), TRP_ERR_FORMAT,
                   "holds 8 bytes");
    EXPECT_FAILURE(import_bytes(WEIGHT_MODEL(TRP_F32, huge, huge)), TRP_ERR_LIMIT,
                   "past the limit");
    EXPECT_FAILURE(import_bytes(WEIGHT_MODEL(TRP_F32, number(1, -1))), TRP_ERR_FORMAT, "negative");
    EXPECT_FAILURE(import_bytes(WEIGHT_MODEL(TRP_F32, blob(1, zeros(17)))), TRP_ERR_LIMIT,
                   "rank 17");
    EXPECT_FAILURE(import_bytes(WEIGHT_MODEL(14, NOTHING)), TRP_ERR_UNSUPPORTED, "type complex64");
    EXPECT_FAILURE(import_bytes(WEIGHT_MODEL(-3, NOTHING)), TRP_ERR_UNSUPPORTED, "type -3");
    EXPECT_FAILURE(
        import_bytes(MODEL(INPUT("s", MESSAGE(2, TENSOR_TYPE(15, NOTHING))), OUTPUT("s"))),
        TRP_ERR_UNSUPPORTED, "'s' has the unsupported element type complex128");
}

static trp_bytes external_model(const char *location, const char *offset)
{
    return WEIGHT_MODEL(TRP_U8, number(1, 3), number(14, 1), ENTRY("location", location),
                        ENTRY("offset", offset));
}

Test(onnx, reads_external_data_through_a_cache_of_links)
{
    cr_assert(mkdir(scratch_path("blobs"), 0700) == 0 &&
              mkdir(scratch_path("snapshot"), 0700) == 0);
    save("blobs/1", external_model("weights..bin", "2"));
    save("blobs/2", BYTES("abcde"));
    cr_assert(symlink("../blobs/1", scratch_path("snapshot/model.onnx")) == 0);
    cr_assert(symlink("../blobs/2", scratch_path("snapshot/weights..bin")) == 0);
    ASSERT_OK(import_path(scratch_path("snapshot/model.onnx")));
    cr_expect_arr_eq(weight()->data, "cde", 3);
}

Test(onnx, refuses_bad_external_data)
{
    const char *absolute = save("data", BYTES("abcde"));
    const struct {
        const char *location, *offset, *words;
        trp_status status;
    } cases[] = {
        {absolute, "0", "outside the model's folder", TRP_ERR_FORMAT},
        {"../data", "0", "outside the model's folder", TRP_ERR_FORMAT},
        {"a/../../data", "0", "outside the model's folder", TRP_ERR_FORMAT},
        {"", "0", "no location", TRP_ERR_FORMAT},
        {"absent", "0", "absent': No such file", TRP_ERR_IO},
        {"data", "3", "'data' is truncated", TRP_ERR_FORMAT},
        {"data", "18446744073709551615", "'data' is truncated", TRP_ERR_FORMAT},
        {"data", "-1", "gives '-1' as the offset", TRP_ERR_FORMAT},
    };
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++)
        EXPECT_FAILURE(import_path(save("m", external_model(cases[i].location, cases[i].offset))),
                       cases[i].status, cases[i].words);
    EXPECT_FAILURE(import_bytes(external_model("data", "0")), TRP_ERR_ARGUMENT, "no data_dir");
}

Test(onnx, takes_each_opset_from_its_domain)
{
    trp_bytes model = MODEL(INPUT("x", NOTHING), NODE("A", "x", "y", text(7, "ai.onnx")),
                            NODE("B", "y", "z", text(7, "com.example")), OUTPUT("z"));
    EXPECT_FAILURE(import_bytes(model), TRP_ERR_FORMAT, "'com.example', for which");
    ASSERT_OK(import_bytes(JOIN(model, IMPORT("com.example", 3), IMPORT("unused", 99))));
    const trp_op_node *nodes = source.graph.nodes.items;
    cr_expect(!*nodes[0].op.domain && nodes[0].op.opset == 17 && nodes[1].op.opset == 3);
}

Test(onnx, old_models_list_weights_as_inputs)
{
    trp_bytes model =
        MODEL(INPUT("w", NOTHING), INPUT("x", NOTHING), WEIGHT(TRP_I32, number(5, 1)), OUTPUT("w"));
    ASSERT_OK(import_bytes(model));
    cr_expect_eq(source.graph.inputs.count, 2);
    ASSERT_OK(import_bytes(JOIN(model, number(1, 3))));
    cr_expect(source.graph.inputs.count == 1 && *source.graph.inputs.items[0].name == 'x');
}

static trp_bytes calling_model(const char *function)
{
    return JOIN(MODEL(INPUT("x", NOTHING), NODE(function, "x", "y", LOCAL), OUTPUT("y")),
                IMPORT("local", 1));
}

Test(onnx, reads_local_functions)
{
    trp_bytes function =
        FUNCTION("F", NODE_IN(7, "Elu", "a", "b", ATTRIBUTE("alpha", text(21, "k"))),
                 MESSAGE(9, number(2, 13)), MESSAGE(11, text(1, "k"), number(3, 4)));
    ASSERT_OK(import_bytes(JOIN(calling_model("F"), function)));
    const trp_op_function *read = source.functions.items;
    const trp_operator *op = &read->body.nodes.items[0].op;
    cr_expect(strcmp(read->domain, "local") == 0 && strcmp(read->type, "F") == 0);
    cr_expect(op->opset == 13 && read->defaults.items[0].ints[0] == 4);
    cr_expect(op->attributes[0].kind == TRP_ATTRIBUTE_REFERENCE);
    cr_expect_str_eq(op->attributes[0].strings[0], "k");
}

Test(onnx, bounds_what_functions_expand_to)
{
    EXPECT_FAILURE(
        import_bytes(JOIN(calling_model("F"), FUNCTION("F", NODE_IN(7, "F", "a", "b", LOCAL)))),
        TRP_ERR_FORMAT, "function 'F' calls itself");
    trp_bytes model = calling_model("F0");
    for (int level = 0; level < 30; level++) {
        const char *next = trp_region_printf(&scratch, "F%d", level + 1);
        model = JOIN(model, FUNCTION(trp_region_printf(&scratch, "F%d", level),
                                     NODE_IN(7, next, "a", "t", LOCAL),
                                     NODE_IN(7, next, "t", "b", LOCAL)));
    }
    EXPECT_FAILURE(import_bytes(model), TRP_ERR_LIMIT, "1000000 nodes");
}

Test(onnx, bounds_nesting)
{
    trp_bytes graph = OUTPUT("x");
    for (int depth = 1; depth <= TRP_MAX_NESTING + 1; depth++) {
        ASSERT_OK(import_bytes(MODEL(INPUT("x", NOTHING), graph)));
        graph = JOIN(NODE("If", "x", "y", ATTRIBUTE("then_branch", blob(6, graph))), OUTPUT("y"));
    }
    EXPECT_FAILURE(import_bytes(MODEL(INPUT("x", NOTHING), graph)), TRP_ERR_LIMIT, "32 levels");
}

Test(onnx, every_truncation_is_refused)
{
    trp_bytes model = MODEL(INPUT("x", NOTHING), NODE("Relu", "x", "y", NOTHING), OUTPUT("y"));
    for (size_t size = 1; size < model.size; size++)
        EXPECT_FAILURE(import_bytes((trp_bytes){model.data, size}), TRP_ERR_FORMAT, "truncated");
}

Test(onnx, says_what_a_wrong_file_is)
{
    const struct {
        trp_bytes contents;
        const char *words;
    } cases[] = {
        {BYTES(""), "an empty file"},
        {BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:1\n"), "Git LFS pointer"},
        {BYTES("PK\3\4\0\0\10\10"), "PyTorch checkpoint"},
        {BYTES("{\1\0\0\0\0\0\0{\"weight\":"), "safetensors"},
        {BYTES("\x93NUMPY\1\0v\0{"), ".npy file"},
        {BYTES("<!DOCTYPE html>\n<html>"), "HTML"},
        {BYTES("Entry not found"), "text"},
        {JOIN(number(1, 1), number(2, TRP_U8), text(9, "a")), "a tensor and not a model"},
    };
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++)
        EXPECT_FAILURE(import_path(save("m", cases[i].contents)), TRP_ERR_FORMAT, cases[i].words);
    EXPECT_FAILURE(import_path(scratch_path("absent")), TRP_ERR_IO, "No such file");
    EXPECT_FAILURE(import_path(scratch_path(".")), TRP_ERR_IO, "a folder");
    cr_assert(mkfifo(scratch_path("pipe"), 0600) == 0);
    EXPECT_FAILURE(import_path(scratch_path("pipe")), TRP_ERR_IO, "a pipe");
}

Test(onnx, survives_each_failed_allocation)
{
    fail_each_allocation(varied_model());
}
