#include "import/file.h"

#include "base/input_file.h"
#include "base/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool trp_bytes_start_with(trp_bytes bytes, const char *prefix)
{
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

trp_bytes trp_read_file(trp_region *region, const char *path)
{
    const trp_input_file *file = trp_open_input_file(region, path, "", true);
    uint8_t *bytes = trp_region_alloc_bulk(region, file->size);
    trp_read_file_part(region, file, 0, file->size, bytes);
    return (trp_bytes){bytes, file->size};
}

const char *trp_parent_dir(trp_region *region, const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? trp_region_printf(region, "%.*s", (int)(slash - path), path) : ".";
}

static bool looks_like_text(trp_bytes bytes)
{
    for (size_t i = 0; i < TRP_MIN(bytes.size, 256); i++)
        if (bytes.data[i] < '\t' || (bytes.data[i] > '\r' && bytes.data[i] < ' '))
            return false;
    return true;
}

const char *trp_guess_file_kind(trp_bytes bytes)
{
    static const struct {
        size_t offset;
        const char *signature, *kind;
    } kinds[] = {
        {0, "version https://git-lfs", "a Git LFS pointer (fetch the file with `git lfs pull`)"},
        {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint or an .npz file"},
        {0, "\x80\2", "a Python pickle, such as a PyTorch checkpoint"},
        {0, "\x80\4", "a Python pickle"},
        {0, "\x80\5", "a Python pickle"},
        {0, "\x93NUMPY", "a NumPy .npy file"},
        {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
        {0, "GGUF", "a GGUF model"},
        {4, "TFL3", "a TensorFlow Lite model"},
        {4, "ORTM", "an ONNX Runtime .ort model"},
        {0, "\x1f\x8b", "a gzip archive"},
        {0, "\x89PNG", "a PNG image"},
        {0, "\xff\xd8\xff", "a JPEG image"},
        {0, "RIFF", "a WAV or other RIFF file"},
        {0, "\xff\xfe", "UTF-16 text (save it as UTF-8)"},
        {0, "\xfe\xff", "UTF-16 text (save it as UTF-8)"},
        {0, "<?xml", "an XML file"},
        {0, "<", "an HTML page (did a download fail?)"},
    };
    if (!bytes.size)
        return "an empty file";
    /* A 64-bit length, then a JSON object. */
    if (bytes.size >= 10 && memcmp(bytes.data + 4, "\0\0\0\0{\"", 6) == 0)
        return "a safetensors file, which holds weights but no graph";
    for (size_t i = 0; i < TRP_COUNTOF(kinds); i++)
        if (bytes.size > kinds[i].offset &&
            trp_bytes_start_with(trp_bytes_after(bytes, kinds[i].offset), kinds[i].signature))
            return kinds[i].kind;
    return looks_like_text(bytes) ? "text" : NULL;
}

/* Returns 0 or an errno. */
static int write_parts(const char *path, int flags, const trp_bytes *parts, size_t count)
{
    int descriptor = open(path, O_WRONLY | O_CLOEXEC | flags, 0666);
    if (descriptor < 0)
        return errno;
    int failure = 0;
    for (size_t i = 0; i < count && !failure; i++)
        failure = trp_write_all(descriptor, parts[i].data, parts[i].size);
    return close(descriptor) != 0 && !failure ? errno : failure;
}

static int replace(trp_region *region, const char *path, const trp_bytes *parts, size_t count)
{
    const char *draft = trp_region_printf(region, "%s.%d.part", path, (int)gettid());
    /* A killed process leaves its draft, and in a container the next one has the same number. */
    unlink(draft);
    int failure = write_parts(draft, O_CREAT | O_EXCL, parts, count);
    if (!failure && rename(draft, path) != 0)
        failure = errno;
    if (failure)
        unlink(draft);
    return failure;
}

void trp_write_file(trp_region *region, const char *path, const trp_bytes *parts, size_t count)
{
    /* A rename would put a plain file in the place of a pipe, a device or a link. */
    struct stat about;
    char target[PATH_MAX];
    int failure = stat(path, &about) == 0 && !S_ISREG(about.st_mode)
                      ? write_parts(path, 0, parts, count)
                      : replace(region, realpath(path, target) ? target : path, parts, count);
    trp_error error;
    if (failure)
        trp_raise(region, trp_fail_errno(&error, "", failure), "%s", error.message);
}
