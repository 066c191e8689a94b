#include "crash.h"

#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char message[PATH_MAX + 256];

static void report_crash(int signal)
{
    (void)!write(STDERR_FILENO, message, strlen(message));
    (void)raise(signal);
}

void on_crash_print(const char *format, ...)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < TRP_COUNTOF(signals); i++)
        sigaction(signals[i],
                  &(struct sigaction){.sa_handler = report_crash, .sa_flags = SA_RESETHAND}, NULL);
}
