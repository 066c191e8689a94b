/* The little of Criterion's interface that the CPU plugin's tests use, for running them in one
 * process. Criterion itself starts each test anew with execve, which an emulator does not follow.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

/* With no `run`, it holds a suite's options. */
typedef struct listed_test {
    const char *suite, *name;
    void (*run)(void);
    void (*init)(void), (*fini)(void);
    double timeout;
    struct listed_test *next;
} listed_test;

void list_test(listed_test *test);
_Noreturn void fail_test(const char *file, int line);

#define LIST_TEST(id, ...)                                   \
    __attribute__((constructor)) static void list_##id(void) \
    {                                                        \
        static listed_test test = {__VA_ARGS__};             \
        list_test(&test);                                    \
    }

#define TestSuite(suite, ...)                 \
    LIST_TEST(suite, #suite, "", __VA_ARGS__) \
    extern int suite##_takes_a_semicolon

#define Test(suite, name, ...)                                                   \
    static void test_##suite##_##name(void);                                     \
    LIST_TEST(suite##_##name, #suite, #name, test_##suite##_##name, __VA_ARGS__) \
    static void test_##suite##_##name(void)

#define cr_log_warn(...) (void)printf(" " __VA_ARGS__)
#define cr_assert_fail(...) (cr_log_warn(__VA_ARGS__), fail_test(__FILE__, __LINE__))
#define cr_assert(holds, ...) ((holds) ? (void)0 : cr_assert_fail(__VA_ARGS__))
#define cr_assert_not(holds, ...) cr_assert(!(holds), __VA_ARGS__)
#define cr_assert_not_null(pointer, ...) cr_assert((pointer) != NULL, __VA_ARGS__)
#define cr_assert_eq(a, b, ...) cr_assert((a) == (b), __VA_ARGS__)
#define cr_assert_neq(a, b, ...) cr_assert((a) != (b), __VA_ARGS__)
#define cr_assert_lt(a, b, ...) cr_assert((a) < (b), __VA_ARGS__)
#define cr_assert_leq(a, b, ...) cr_assert((a) <= (b), __VA_ARGS__)
#define cr_assert_gt(a, b, ...) cr_assert((a) > (b), __VA_ARGS__)
#define cr_assert_geq(a, b, ...) cr_assert((a) >= (b), __VA_ARGS__)
#define cr_assert_str_eq(a, b, ...) cr_assert(strcmp(a, b) == 0, __VA_ARGS__)
#define cr_expect cr_assert
#define cr_expect_eq cr_assert_eq
#define cr_expect_leq cr_assert_leq
