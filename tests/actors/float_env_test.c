/* The caller's floating-point settings change no result, and are left as they were. */
#include "base/float_env.h"
#include "fixture.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

FIXTURE_SUITE(float_env);

static void use_odd_settings(void)
{
    fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
#ifdef __x86_64__
    const unsigned flush_denormals = 0x8040;
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | flush_denormals);
#endif
}

Test(float_env, results_do_not_depend_on_the_callers_settings)
{
    const int64_t dims[] = {500, 1000};
    const size_t count = (size_t)(dims[0] * dims[1]);
    float *elements = malloc(count * sizeof *elements);
    for (size_t i = 0; i < count; i++)
        elements[i] = (float)(i * 7919 % 1201) / 10 - 60;
    const trp_input input = {NULL, tensor(TRP_F32, 2, dims, elements)};
    free(elements);
    trp_tensor *expected[2];
    assert_ok(trp_model_run(load(GRAPH("softmax")), &input, 1, expected, 2, &error));
    bool has_denormal = false;
    for (const float *p = trp_tensor_data(expected[0]), *end = p + count; p < end; p++)
        has_denormal |= *p > 0 && *p < FLT_MIN;
    cr_assert(has_denormal);

    use_odd_settings();
    trp_model *model = load(GRAPH("softmax"));
    for (int round = 0; round < 8; round++) {
        trp_tensor *got[2];
        assert_ok(trp_model_run(model, &input, 1, got, 2, &error));
        cr_assert(fegetround() == FE_UPWARD && !trp_float_env_is_default());
        for (int i = 0; i < 2; i++) {
            cr_assert(!memcmp(trp_tensor_data(got[i]), trp_tensor_data(expected[i]), 4 * count));
            trp_tensor_release(got[i]);
        }
    }
    fesetenv(FE_DFL_ENV);
    trp_tensor_release(expected[0]);
    trp_tensor_release(expected[1]);
}
