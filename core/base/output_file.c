#include "base/output_file.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

int trp_write_all(int descriptor, const void *bytes, size_t size)
{
    /* The signal goes to the writing thread, which blocks it and then takes it back. */
    sigset_t quiet, before;
    sigemptyset(&quiet);
    sigaddset(&quiet, SIGPIPE);
    sigaddset(&quiet, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &quiet, &before);
    int failure = 0;
    for (size_t done = 0; done < size && !failure;) {
        ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            failure = errno;
    }
    if (failure == EPIPE || failure == EFBIG)
        sigtimedwait(&quiet, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}
