/* A libFuzzer target for the .npy reader. What it reads must survive being written and read again.
 */
#include "import/npy.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct trial {
    trp_region region;
    trp_bytes file;
    bool was_read;
} trial;

static void read_twice(void *context)
{
    trial *run = context;
    trp_literal first = trp_read_npy(&run->region, run->file, "x");
    /* Only strings of bytes that are not UTF-8 cannot be written. */
    run->was_read = first.dtype != TRP_STRING;
    trp_bytes header = trp_npy_header(&run->region, &first);
    trp_bytes elements = trp_npy_elements(&run->region, &first);
    run->was_read = true;
    uint8_t *file = trp_region_alloc(&run->region, header.size + elements.size, 1);
    memcpy(mempcpy(file, header.data, header.size), elements.data, elements.size);
    trp_literal second =
        trp_read_npy(&run->region, (trp_bytes){file, header.size + elements.size}, "x");
    assert(second.dtype == first.dtype && second.rank == first.rank && second.size == first.size);
    assert(memcmp(second.dims, first.dims, (size_t)first.rank * sizeof *first.dims) == 0);
    assert(memcmp(trp_npy_elements(&run->region, &second).data, elements.data, elements.size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trial run = {{.heap = &trp_system_allocator}, {data, size}};
    trp_status status = trp_region_try(&run.region, read_twice, &run, NULL);
    assert(run.was_read == (status == TRP_OK));
    trp_region_release(&run.region);
    return 0;
}
