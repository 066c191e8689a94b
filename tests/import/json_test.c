/* The JSON reader, and through it the linking that every source gets. */
#include "tests/import/fixture.h"

#include <math.h>
#include <stdio.h>

READER_SUITE(json);

/* Texts here write ` for a double quote. */
static const char *quoted(const char *text)
{
    char *copy = TRP_COPY(&scratch, text, strlen(text) + 1);
    for (char *quote = copy; (quote = strchr(quote, '`'));)
        *quote = '"';
    return copy;
}

static trp_status import_json(const char *text)
{
    return import_text(quoted(text));
}

static trp_status import_constant(const char *members)
{
    return import_json(trp_region_printf(
        &scratch, "{`troupe`: 1, `constants`: [{`name`: `c`, %s}], `outputs`: [`c`]}", members));
}

static trp_status import_nodes(const char *nodes)
{
    return import_json(trp_region_printf(
        &scratch, "{`troupe`: 1, `inputs`: [`x`], `nodes`: [%s], `outputs`: [`y`]}", nodes));
}

#define NODE(input, output) "{`op`: `Neg`, `inputs`: [`" input "`], `outputs`: [`" output "`]}"
#define WITH(attributes) "{`op`: `Op`, `outputs`: [`y`], `attributes`: {" attributes "}}"

static void expect_constant(const char *members, int rank, trp_bytes elements)
{
    ASSERT_OK(import_constant(members));
    const trp_literal *literal = source.literals.items[0];
    cr_assert(literal->rank == rank && literal->size == elements.size, "%s", members);
    cr_expect_arr_eq(literal->data, elements.data, elements.size, "%s", members);
}

Test(json, reads_ports_and_nodes_with_a_mark_and_crlf)
{
    ASSERT_OK(import_json(
        "\xef\xbb\xbf{`troupe`: 1, `opset`: 13, `comment`: `a \\` ] , : quote`,\r\n"
        "`inputs`: [{`name`: `é`, `type`: `int8`, `shape`: [`n`, 2, null, -1]}],\r\n"
        "`nodes`: [{`op`: `Clip`, `inputs`: [`\\u00e9`, null, ``], `outputs`: [`t`]},\r\n"
        "{`op`: `Mine`, `domain`: `d`, `name`: `second`, `inputs`: [`t`], `outputs`: [`y`]}],\r\n"
        "`outputs`: [`y`]}\r\n"));
    trp_port type = source.graph.inputs.items[0];
    cr_assert(type.dtype == TRP_I8 && type.rank == 4);
    cr_expect_arr_eq(type.dims, ((int64_t[]){-1, 2, -1, -1}), 4 * sizeof(int64_t));
    cr_expect(*type.dim_names[0] == 'n' && !type.dim_names[2]);
    const trp_op_node *nodes = source.graph.nodes.items;
    cr_expect(nodes[0].op.opset == 13 && nodes[0].op.input_count == 3 && !*nodes[0].inputs[1]);
    cr_expect(nodes[1].op.opset == 1 && strcmp(nodes[1].name, "second") == 0);
    cr_expect_eq(source.graph.outputs.items[0].rank, -1);
}

Test(json, constants_are_exact)
{
    expect_constant("`type`: `int64`, `data`: [9223372036854775807, -9223372036854775808, "
                    "9007199254740993, 1e3, -0]",
                    1, ARRAY(int64_t, INT64_MAX, INT64_MIN, 9007199254740993, 1000, 0));
    expect_constant("`type`: `uint64`, `data`: 18446744073709551615", 0,
                    ARRAY(uint64_t, UINT64_MAX));
    expect_constant("`type`: `float32`, `data`: [[0.1, 2], [`-inf`, `nan`]]", 2,
                    ARRAY(float, 0.1f, 2, -INFINITY, NAN));
    expect_constant("`type`: `bool`, `shape`: [1, 3], `data`: [true, false, 1]", 2,
                    BYTES("\1\0\1"));
    expect_constant("`type`: `float16`, `shape`: [2, 0, 3], `data`: []", 3, BYTES(""));
}

Test(json, refuses_constants_that_would_change)
{
    static const char *const cases[][2] = {
        {"`type`: `int8`, `data`: 128", "int8 must be a whole number from -128 to 127"},
        {"`type`: `uint8`, `data`: -1", "from 0 to 255"},
        {"`type`: `int32`, `data`: 1.5", "whole number"},
        {"`type`: `int64`, `data`: 9223372036854775808", "whole number"},
        {"`type`: `int64`, `data`: 1e18", "whole number"},
        {"`type`: `uint64`, `data`: 18446744073709551616", "whole number"},
        {"`type`: `int32`, `data`: `1`", "whole number"},
        {"`type`: `float16`, `data`: 70000", "too large for float16"},
        {"`type`: `float32`, `data`: `1,5`", "expected a number"},
        {"`type`: `float32`, `data`: [[1, 2], [3]]", "same shape"},
        {"`type`: `float32`, `data`: [1, [2]]", "same shape"},
        {"`type`: `float32`, `shape`: [2, 2], `data`: [1]", "has 1 values, but [2, 2] needs 4"},
        {"`type`: `float32`, `shape`: [2, 1], `data`: [[1, 2]]", "differ from its shape"},
        {"`type`: `float`, `data`: 1", "unknown type"},
        {"`data`: 1", "needs the key \"type\""},
    };
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++)
        EXPECT_FAILURE(import_constant(cases[i][0]), TRP_ERR_FORMAT, cases[i][1]);
}

Test(json, attributes_take_their_kind_from_their_spelling)
{
    ASSERT_OK(import_nodes(WITH("`a`: [9223372036854775807, true], `b`: [1, 2.5], `c`: 1.0, "
                                "`d`: `text`, `e`: [], `f`: {`type`: `int8`, `data`: [1]}")));
    const trp_attribute *a = source.graph.nodes.items[0].op.attributes;
    cr_expect(a[0].kind == TRP_ATTRIBUTE_INTS && a[0].ints[0] == INT64_MAX && a[0].ints[1] == 1);
    cr_expect(a[1].kind == TRP_ATTRIBUTE_FLOATS && a[1].floats[0] == 1 && a[1].floats[1] == 2.5);
    cr_expect(a[2].kind == TRP_ATTRIBUTE_FLOATS && a[2].count == 1);
    cr_expect(a[3].kind == TRP_ATTRIBUTE_STRINGS && strcmp(a[3].strings[0], "text") == 0);
    cr_expect(a[4].kind == TRP_ATTRIBUTE_INTS && a[4].count == 0);
    cr_expect(a[5].kind == TRP_ATTRIBUTE_TENSOR && a[5].tensor->dtype == TRP_I8);
    EXPECT_FAILURE(import_nodes(WITH("`a`: [1, `b`]")), TRP_ERR_FORMAT, "mixes");
    EXPECT_FAILURE(import_nodes(WITH("`a`: null")), TRP_ERR_FORMAT, "a number or a string");
    EXPECT_FAILURE(import_nodes(WITH("`a`: 1, `a`: 2")), TRP_ERR_FORMAT, "attribute 'a' twice");
}

Test(json, errors_give_line_and_column)
{
    static const char *const cases[][2] = {
        {"{`troupe`: 1,\r\n `é`: 2}", "line 2, column 7: a graph has no key \"é\""},
        {"{`troupe`: 1,\n`troupe`: 1}", "line 2, column 11: \"troupe\" is given twice"},
        {"{`troupe`: 2}", "line 1, column 12: this version"},
        {"{`hidden_size`: 384}", "JSON, but not a graph"},
        {"{`troupe`: 1, `outputs`: `y`}", "column 26: \"outputs\" must be a list"},
        {"{`troupe`: 1,\n}", "line 2, column 1: invalid JSON at '}' (is there a comma too many"},
        {"{`outputs`: [`y`, ]}", "column 19: invalid JSON at ']}' (is there a comma too many"},
        {"{\n  // note\n}", "line 2, column 3: invalid JSON at '// note' (JSON has no comments"},
        {"// note\n{}", "line 1, column 1: invalid JSON at '// note'"},
        {"{`data`: -Infinity}", "\"-inf\""},
        {"{'troupe': 1}", "column 2: invalid JSON at ''troupe': 1}' (strings take double quotes"},
        {"{`troupe`: 1 `outputs`: []}", "column 14: invalid JSON at '\"outputs\""},
        {"{`troupe`: 1, `nodes`: [", "ends too soon"},
        {"{`outputs`: [`C:\\users`]}", "column 17: \\u needs four hexadecimal digits"},
        {"{`comment`: `\\u0000`, `a\\u0000b`: 1}", "column 25: \\u needs four"},
        {"{`troupe`: 1} junk", "column 15: invalid JSON at 'junk'"},
    };
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++)
        EXPECT_FAILURE(import_json(cases[i][0]), TRP_ERR_FORMAT, cases[i][1]);
}

Test(json, sorts_nodes_by_what_their_sub_graphs_capture)
{
    ASSERT_OK(
        import_nodes(WITH("`body`: {`outputs`: [`b`]}") "," NODE("a", "b") "," NODE("x", "a")));
    const trp_op_node *nodes = source.graph.nodes.items;
    cr_expect(*nodes[0].name == 'a' && *nodes[1].name == 'b' && *nodes[2].name == 'y');
    /* A name of the sub-graph's own is no capture. */
    ASSERT_OK(import_nodes(WITH("`body`: {`inputs`: [`y`], `outputs`: [`y`]}")));
}

Test(json, refuses_bad_links)
{
    static const char *const cases[][2] = {
        {NODE("z", "y"), "node 'y' (Neg) reads 'z', which nothing defines"},
        {NODE("x", "z"), "nothing defines the output 'y'"},
        {NODE("x", "y") "," NODE("x", "y"), "'y' is defined twice"},
        {NODE("x", "x"), "'x' is defined twice"},
        {NODE("y", "y"), "cycle"},
        {NODE("a", "y") "," NODE("b", "a") "," NODE("a", "b"), "cycle: node 'a'"},
        {WITH("`body`: {`outputs`: [`y`]}"), "cycle"},
        {WITH("`body`: {`inputs`: [`inner`], `outputs`: []}") "," NODE("inner", "z"), "'inner'"},
    };
    for (size_t i = 0; i < TRP_COUNTOF(cases); i++)
        EXPECT_FAILURE(import_nodes(cases[i][0]), TRP_ERR_FORMAT, cases[i][1]);
    EXPECT_FAILURE(import_json("{`troupe`: 1, `outputs`: []}"), TRP_ERR_FORMAT, "no outputs");
}

/* From v<length> back to v0. */
static const char *reversed_chain(int length)
{
    char *text = trp_region_alloc(&scratch, (size_t)length + 2, 80);
    char *end =
        text + sprintf(text, "{`troupe`: 1, `inputs`: [`v0`], `outputs`: [`v1`], `nodes`: [");
    for (int i = length; i > 0; i--)
        end += sprintf(end, NODE("v%d", "v%d") "%s", i - 1, i, i > 1 ? "," : "]}");
    return quoted(text);
}

Test(json, sorts_a_long_chain_without_recursion)
{
    ASSERT_OK(import_text(reversed_chain(50000)));
    size_t misplaced = 0;
    for (size_t i = 1; i < source.graph.nodes.count; i++)
        misplaced += strcmp(source.graph.nodes.items[i].inputs[0],
                            source.graph.nodes.items[i - 1].name) != 0;
    cr_expect(source.graph.nodes.count == 50000 && misplaced == 0);
}

Test(json, survives_each_failed_allocation)
{
    const char *text = reversed_chain(200);
    fail_each_allocation((trp_bytes){(const uint8_t *)text, strlen(text)});
}
