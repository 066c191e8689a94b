/* A thread's floating-point settings are its owner's: it may flush denormals, round upwards or
 * trap. Our results must not depend on which thread computes them, so our work has the defaults. */
#pragma once

#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct trp_float_env {
    bool was_changed;
    fenv_t saved;
} trp_float_env;

/* Much quicker than saving the whole environment. */
static inline bool trp_float_env_is_default(void)
{
#if defined __x86_64__
    const unsigned sticky_flags = 0x3f, all_traps_masked = 0x1f80;
    return (__builtin_ia32_stmxcsr() & ~sticky_flags) == all_traps_masked;
#elif defined __aarch64__
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#else
    return false;
#endif
}

static inline void trp_enter_default_float_env(trp_float_env *env)
{
    env->was_changed = !trp_float_env_is_default();
    if (__builtin_expect(env->was_changed, false)) {
        fegetenv(&env->saved);
        fesetenv(FE_DFL_ENV);
    }
}

static inline void trp_restore_float_env(const trp_float_env *env)
{
    if (__builtin_expect(env->was_changed, false))
        fesetenv(&env->saved);
}

/* The thread has the default settings until the end of the enclosing block. */
#define TRP_USE_DEFAULT_FLOAT_ENV                                               \
    __attribute__((cleanup(trp_restore_float_env))) trp_float_env callers_env_; \
    trp_enter_default_float_env(&callers_env_)
