#include "tests/import/fixture.h"

#include "import/tensor_file.h"
#include "tensor/dtype.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

READER_SUITE(tensor_file);

static trp_initializer tensor;

static trp_status read_bytes(trp_bytes contents)
{
    return trp_read_tensor_file(&scratch, save("tensor", contents), NULL, &tensor, &error);
}

static trp_bytes npy(uint8_t version, const char *descr, const char *order, const char *shape,
                     trp_bytes data)
{
    const char *header = trp_region_printf(
        &scratch, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", descr, order, shape);
    uint32_t length = (uint32_t)strlen(header);
    return JOIN(BYTES("\x93NUMPY"), ARRAY(uint8_t, version, 0),
                {(const uint8_t *)&length, version == 1 ? 2 : 4}, {(const uint8_t *)header, length},
                data);
}

static void expect_tensor(trp_dtype dtype, const char *dims, trp_bytes elements)
{
    const trp_literal *literal = tensor.literal;
    trp_dims_text shape = trp_format_dims((size_t)literal->rank, literal->dims);
    cr_expect_str_eq(shape.text, dims);
    cr_assert(literal->dtype == dtype && literal->size == elements.size);
    cr_expect_eq((uintptr_t)literal->data % 8, 0);
    cr_expect_arr_eq(literal->data, elements.data, elements.size);
}

Test(tensor_file, reads_every_npy_layout)
{
    for (uint8_t version = 1; version <= 3; version++) {
        ASSERT_OK(read_bytes(
            npy(version, "'>i2'", "True", "(2, 1, 3)", BYTES("\0\1\0\4\0\2\0\5\0\3\1\0"))));
        expect_tensor(TRP_I16, "[2, 1, 3]", ARRAY(int16_t, 1, 2, 3, 4, 5, 256));
    }
    ASSERT_OK(read_bytes(npy(1, "'<f8'", "True", "()", ARRAY(double, 0.5))));
    expect_tensor(TRP_F64, "[]", ARRAY(double, 0.5));
    ASSERT_OK(read_bytes(npy(1, "'|b1'", "False", "(2L,)", BYTES("\2\0"))));
    expect_tensor(TRP_BOOL, "[2]", BYTES("\1\0"));
    ASSERT_OK(read_bytes(npy(1, "'<f4'", "True", "(3, 0)", BYTES(""))));
    expect_tensor(TRP_F32, "[3, 0]", BYTES(""));
}

Test(tensor_file, refuses_bad_files)
{
    trp_bytes four = BYTES("abcd");
    trp_bytes good = npy(2, "'<f4'", "False", "(1,)", four);
    for (size_t size = strlen("\x93NUMPY"); size < good.size; size++)
        EXPECT_FAILURE(read_bytes((trp_bytes){good.data, size}), TRP_ERR_FORMAT, "truncated");
    EXPECT_FAILURE(read_bytes(npy(4, "'<f4'", "False", "()", four)), TRP_ERR_UNSUPPORTED,
                   "version 4");
    const char *const types[][2] = {{"'<c8'", "complex"}, {"'|O'", "objects"},
                                    {"'<U0'", "'<U0'"},   {"'<M8[s]'", "dates"},
                                    {"'<f16'", "'<f16'"}, {"[('a', '<f4')]", "records"}};
    for (size_t i = 0; i < TRP_COUNTOF(types); i++)
        EXPECT_FAILURE(read_bytes(npy(1, types[i][0], "False", "()", four)), TRP_ERR_UNSUPPORTED,
                       types[i][1]);
    EXPECT_FAILURE(read_bytes(npy(1, "'<f4'", "False", "(x,)", four)), TRP_ERR_FORMAT, "'shape'");
    EXPECT_FAILURE(read_bytes(npy(1, "'<f4'", "False", "(99999999999999999999,)", four)),
                   TRP_ERR_LIMIT, "past the limit");
    EXPECT_FAILURE(read_bytes(BYTES("1,2,3\n")), TRP_ERR_FORMAT,
                   "/tensor: expected an .npy file or a TensorProto, but this looks like text");
}

Test(tensor_file, reads_what_it_wrote)
{
    uint8_t elements[2 * 100 * sizeof(double)];
    for (size_t i = 0; i < sizeof elements; i++)
        elements[i] = i % 3 == 0;
    const char *path = scratch_path("out");
    for (trp_dtype dtype = TRP_F32; dtype <= TRP_BF16; dtype++) {
        if (dtype == TRP_STRING)
            continue;
        trp_literal literal = {dtype, 2, (int64_t[]){2, 100}, elements,
                               200 * trp_dtype_size(dtype)};
        trp_tensor_format first = dtype == TRP_BF16 ? TRP_FORMAT_PB : TRP_FORMAT_NPY;
        for (trp_tensor_format format = first; literal.size && format <= TRP_FORMAT_PB; format++) {
            ASSERT_OK(trp_write_tensor_file(&scratch, path, format, NULL,
                                            &(trp_initializer){"y", &literal}, &error));
            ASSERT_OK(trp_read_tensor_file(&scratch, path, NULL, &tensor, &error));
            expect_tensor(dtype, "[2, 100]", (trp_bytes){elements, literal.size});
            cr_expect_str_eq(tensor.name, format == TRP_FORMAT_PB ? "y" : "out");
        }
    }
}

Test(tensor_file, a_failed_write_leaves_the_old_file_and_nothing_else)
{
    const char *path = save("out", npy(1, "'|u1'", "False", "()", BYTES("\7")));
    static const uint8_t elements[1 << 16];
    trp_literal literal = {TRP_U8, 1, (int64_t[]){sizeof elements}, elements, sizeof elements};
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    trp_status status = trp_write_tensor_file(&scratch, path, TRP_FORMAT_NPY, NULL,
                                              &(trp_initializer){"y", &literal}, &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    cr_expect_eq(status, TRP_ERR_IO);

    ASSERT_OK(trp_read_tensor_file(&scratch, path, NULL, &tensor, &error));
    expect_tensor(TRP_U8, "[]", BYTES("\7"));
    DIR *folder = opendir(scratch_path("."));
    for (struct dirent *entry; (entry = readdir(folder));)
        cr_expect(*entry->d_name == '.' || strcmp(entry->d_name, "out") == 0, "%s", entry->d_name);
    closedir(folder);
}

static void write_seven(const char *path)
{
    trp_literal literal = {TRP_U8, 0, NULL, "\7", 1};
    ASSERT_OK(trp_write_tensor_file(&scratch, path, TRP_FORMAT_PB, NULL,
                                    &(trp_initializer){"y", &literal}, &error));
}

Test(tensor_file, writes_through_a_link_and_over_a_stale_draft)
{
    const char *target = save("target", BYTES("old")), *link = scratch_path("link");
    save(trp_region_printf(&scratch, "target.%d.part", (int)gettid()), BYTES("stale"));
    cr_assert_eq(symlink(target, link), 0);
    write_seven(link);
    ASSERT_OK(trp_read_tensor_file(&scratch, target, NULL, &tensor, &error));
    expect_tensor(TRP_U8, "[]", BYTES("\7"));
}

Test(tensor_file, writes_into_a_pipe)
{
    const char *path = scratch_path("pipe");
    cr_assert_eq(mkfifo(path, 0600), 0);
    int reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    write_seven(path);
    char bytes[64];
    ssize_t size = read(reader, bytes, sizeof bytes);
    cr_expect(size > 1 && bytes[size - 1] == 7);
    close(reader);
}
