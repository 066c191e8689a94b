/* Products and lookups of encoded weights. */
#include "host.h"

#include "tools/plugin_check/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

static char *first_element(const sample *made, int operand)
{
    return made->memory[operand].bytes + made->memory[operand].first;
}

static void run_on(int isa, size_t workers, sample *made, int encoded)
{
    void *data[TRP_MAX_OPERANDS];
    for (int i = 0; i < made->launch.operand_count; i++)
        data[i] = first_element(made, i);
    struct trp_weight weight = {made->encoded.bytes + made->encoded.first};
    made->operands[encoded].weight = &weight;
    test_host host;
    test_host_open(&host, isa, workers);
    cr_assert_eq(test_host_run(&host, &made->launch, data), TRP_OK);
    test_host_close(&host);
    test_weight_free(&weight);
    made->operands[encoded].weight = NULL;
}

static void check(sample *made, int encoded, int result, double tolerance)
{
    const trp_operand *view = &made->operands[result];
    const guarded *memory = &made->memory[result];
    sample expected = *made;
    expected.memory[result].bytes = trp_region_copy(made->region, memory->bytes, memory->size, 1);
    cr_assert_eq(run_reference(&expected), TRP_OK);
    for (int isa = 0; isa < TEST_INTEGER_ISA_COUNT; isa++) {
        run_on(isa, 1, made, encoded);
        EACH_POINT(at, view->rank, view->dims)
        if (!(fabs(load(made, result, at).real - load(&expected, result, at).real) <= tolerance))
            cr_assert_fail("%s is wrong on instruction set %d", made->launch.name, isa);
        const char *alone = trp_region_copy(made->region, memory->bytes, memory->size, 1);
        EACH_POINT(at, view->rank, view->dims)
        store(made, result, at, (scalar){NAN});
        run_on(isa, 3, made, encoded);
        cr_assert_eq(memcmp(alone, memory->bytes, memory->size), 0, "%s", made->launch.name);
    }
}

static trp_encoding any_form(sample *made)
{
    trp_encoding form = {.lines = 1 + draw(made, 100),
                         .length = 1 + draw(made, 200),
                         .block_size = draw(made, 2) ? 32 : 16 << draw(made, 4),
                         .bits = draw(made, 2) ? 4 : 2 << draw(made, 3),
                         .parameters = (trp_dtype[]){TRP_F32, TRP_F16, TRP_BF16}[draw(made, 3)],
                         .has_zero_points = draw(made, 3) == 0};
    form.has_levels = form.bits == 4 && !form.has_zero_points && draw(made, 4) == 0;
    return form;
}

static void check_forms(void *region)
{
    for (uint64_t seed = 0; seed < 60; seed++) {
        sample product = {region, seed << 32}, lookup = product;
        const trp_encoding form = any_form(&product);
        const char *name = trp_region_printf(region, "case %d", (int)seed);
        product.launch = (trp_launch){TRP_PRIM_MATMUL, name, product.operands,
                                      .precision = (trp_precision)(seed % 3)};
        const dim_list shape = DIMS(1 + draw(&product, 14), form.lines);
        add_input_for_codes(&product, shape.dims[0], &form);
        add_encoded_operand(&product, (dim_list){0}, form);
        set_area(&product, shape, 0);
        const int sums = add_instruction(&product, (trp_instruction){TRP_OP_RESULT, TRP_F32});
        const int result = add_operand(&product, TRP_F32, shape, 0, UNWRITTEN);
        add_instruction(&product, (trp_instruction){TRP_OP_STORE, TRP_F32, {sums}, result});
        check(&product, 1, result, product.absolute_tolerance);

        lookup.launch = (trp_launch){.name = name, .operands = lookup.operands};
        make_encoded_lookup(&lookup, 1 + draw(&lookup, 30), form);
        check(&lookup, 0, 1, 0);
    }
}

Test(encoded, agrees_with_the_reference_on_any_workers)
{
    counting_heap heap;
    counting_heap_init(&heap, 0);
    trp_region region = {.heap = &heap.allocator};
    trp_error error;
    cr_assert_eq(trp_region_try(&region, check_forms, &region, &error), TRP_OK, "%s",
                 error.message);
    trp_region_release(&region);
}
