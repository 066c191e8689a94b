#include "base/input_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Without O_NONBLOCK, opening a pipe waits for its writer. */
#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK)

trp_status trp_fail_errno(trp_error *error, const char *label, int number)
{
    char text[128];
    return trp_fail(error, number == ENOMEM ? TRP_ERR_NOMEM : TRP_ERR_IO, "%s%s", label,
                    strerror_r(number, text, sizeof text));
}

static void close_file(void *object)
{
    trp_input_file *file = object;
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

trp_input_file *trp_open_input_file(trp_region *region, const char *path, const char *label,
                                    bool stays_open)
{
    trp_input_file *file = TRP_NEW(region, trp_input_file);
    *file = (trp_input_file){path, label, .descriptor = -1};
    trp_region_defer(region, close_file, file);
    trp_error error;
    if ((file->descriptor = open(path, OPEN_FLAGS)) < 0 || fstat(file->descriptor, &file->about))
        trp_raise(region, trp_fail_errno(&error, label, errno), "%s", error.message);
    if (!S_ISREG(file->about.st_mode))
        trp_raise(region, TRP_ERR_IO, "%sexpected a file, but this is %s", label,
                  S_ISDIR(file->about.st_mode) ? "a folder" : "a pipe or device");
    file->size = (size_t)file->about.st_size;
    if (!stays_open)
        close_file(file);
    return file;
}

static bool is_unchanged(const struct stat *before, int descriptor)
{
    struct stat now;
    return fstat(descriptor, &now) == 0 && now.st_ino == before->st_ino &&
           now.st_size == before->st_size && now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == before->st_mtim.tv_nsec;
}

trp_status trp_read_input_file(const trp_input_file *file, size_t offset, size_t size, void *out,
                               trp_error *error)
{
    int descriptor = file->descriptor >= 0 ? file->descriptor : open(file->path, OPEN_FLAGS);
    ssize_t count = descriptor < 0 ? -1 : 1;
    size_t done = 0;
    while (done < size && count > 0)
        if ((count = TEMP_FAILURE_RETRY(
                 pread(descriptor, (char *)out + done, size - done, (off_t)(offset + done)))) > 0)
            done += (size_t)count;
    trp_status status = TRP_OK;
    if (count < 0)
        status = trp_fail_errno(error, file->label, errno);
    else if (done < size || !is_unchanged(&file->about, descriptor))
        status = trp_fail(error, TRP_ERR_IO, "%sthe file changed while it was read", file->label);
    if (descriptor != file->descriptor)
        close(descriptor);
    return status;
}

void trp_read_file_part(trp_region *region, const trp_input_file *file, size_t offset, size_t size,
                        void *out)
{
    trp_error error;
    trp_raise_on_error(region, trp_read_input_file(file, offset, size, out, &error), &error);
}
