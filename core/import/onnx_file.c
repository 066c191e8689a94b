#include "import/onnx_file.h"

#include "graph/source.h"
#include "import/json_text.h"

#include <pb_decode.h>
#include <sys/mman.h>

#define READ_AHEAD 4096
#define LONGEST_HEADER 20 /* Two varints. */

typedef enum message_kind {
    OTHER,
    MODEL,
    GRAPH,
    NODE,
    ATTRIBUTE,
    TENSOR,
    ELEMENTS,
} message_kind;

/* The fields that lead to a tensor's raw_data and float_data, from onnx.proto. */
static message_kind kind_of_field(message_kind parent, uint64_t tag)
{
    static const message_kind kinds[ELEMENTS][10] = {
        [MODEL] = {[7] = GRAPH},
        [GRAPH] = {[1] = NODE, [5] = TENSOR},
        [NODE] = {[5] = ATTRIBUTE},
        [ATTRIBUTE] = {[5] = TENSOR, [6] = GRAPH},
        [TENSOR] = {[4] = ELEMENTS, [9] = ELEMENTS},
    };
    return tag < TRP_COUNTOF(*kinds) ? kinds[parent][tag] : OTHER;
}

typedef struct reader {
    trp_region *region;
    const trp_onnx_file *model;
    size_t done; /* All before this has been read or left out. */
} reader;

static void read_up_to(reader *self, size_t end)
{
    if (end <= self->done)
        return;
    const trp_bytes image = self->model->image;
    size_t size = TRP_MIN(TRP_MAX(end - self->done, READ_AHEAD), image.size - self->done);
    trp_complete_image(self->region, self->model, (trp_bytes){image.data + self->done, size});
    self->done += size;
}

/* Where the bytes make no sense it reads the rest, and leaves the complaint to the parser. */
static void read_message(reader *self, message_kind kind, size_t at, size_t end, int depth)
{
    while (at < end && depth <= 3 * TRP_MAX_NESTING + ELEMENTS) {
        read_up_to(self, TRP_MIN(at + LONGEST_HEADER, end));
        pb_istream_t stream = pb_istream_from_buffer(self->model->image.data + at, end - at);
        uint64_t key, size = 0;
        if (!pb_decode_varint(&stream, &key) || key >> 3 == 0 ||
            !((key & 7) == PB_WT_STRING ? pb_decode_varint(&stream, &size)
                                        : pb_skip_field(&stream, (pb_wire_type_t)(key & 7))) ||
            size > stream.bytes_left)
            break;
        at = end - stream.bytes_left;
        message_kind field = size < TRP_LEAST_LEFT_IN_FILE ? OTHER : kind_of_field(kind, key >> 3);
        if (field == ELEMENTS)
            self->done = TRP_MAX(self->done, at + size);
        else if (field != OTHER)
            read_message(self, field, at, at + size, depth + 1);
        at += size;
    }
    read_up_to(self, end);
}

static void unmap(void *object)
{
    const trp_bytes *image = object;
    munmap((void *)image->data, image->size);
}

trp_onnx_file trp_read_onnx_file(trp_region *region, const char *path)
{
    trp_onnx_file model = {trp_open_input_file(region, path, "", true), {(const uint8_t *)""}};
    size_t size = model.file->size;
    if (size == 0)
        return model;
    trp_bytes *image = TRP_NEW(region, trp_bytes);
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        trp_raise(region, TRP_ERR_NOMEM, "out of memory for a file of %zu bytes", size);
    madvise(pages, size, MADV_NOHUGEPAGE);
    model.image = *image = (trp_bytes){pages, size};
    trp_region_defer(region, unmap, image);

    reader self = {region, &model};
    read_up_to(&self, 1);
    if (trp_is_json((trp_bytes){pages, self.done}))
        read_up_to(&self, size);
    else
        read_message(&self, MODEL, 0, size, 0);
    return model;
}

void trp_complete_image(trp_region *region, const trp_onnx_file *model, trp_bytes part)
{
    trp_read_file_part(region, model->file, (size_t)(part.data - model->image.data), part.size,
                       (void *)part.data);
}
