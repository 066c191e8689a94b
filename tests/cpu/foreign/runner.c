/* Runs every listed test, and stops at the first failure. */
#include "criterion/criterion.h"

#include <stdlib.h>

static listed_test *first, **last = &first;

void list_test(listed_test *test)
{
    *last = test;
    last = &test->next;
}

void fail_test(const char *file, int line)
{
    printf("\nfailed at %s:%d\n", file, line);
    exit(1);
}

static listed_test options_of(const char *suite)
{
    for (const listed_test *entry = first; entry; entry = entry->next)
        if (!entry->run && strcmp(entry->suite, suite) == 0)
            return *entry;
    return (listed_test){0};
}

int main(void)
{
    int passed = 0;
    (void)setvbuf(stdout, NULL, _IONBF, 0);
    for (const listed_test *test = first; test; test = test->next) {
        if (!test->run)
            continue;
        printf("%s::%s\n", test->suite, test->name);
        const listed_test options = options_of(test->suite);
        if (options.init)
            options.init();
        test->run();
        if (options.fini)
            options.fini();
        passed++;
    }
    printf("Synthesis: Tested: %d | Passing: %d\n", passed, passed);
    return passed == 0;
}
