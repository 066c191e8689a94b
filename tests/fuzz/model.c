/* A libFuzzer target for the ONNX and JSON readers. The seeds decide which one it explores. */
#include "import/import.h"
#include "tensor/dtype.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Reads both ends, for AddressSanitizer to judge. */
static void check_literal(const trp_literal *literal)
{
    size_t needed;
    bool fits = trp_contiguous_bytes(literal->dtype, (size_t)literal->rank, literal->dims, &needed);
    assert(fits && needed == literal->size);
    const volatile uint8_t *elements = literal->data;
    if (needed)
        (void)elements[0], (void)elements[needed - 1];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trp_source source = {.region.heap = &trp_system_allocator, .files.heap = &trp_system_allocator};
    trp_error error = {0};
    trp_status status = trp_import_memory(&source, data, size, NULL, &error);
    assert(status == error.status && (status == TRP_OK) == !*error.message);
    if (status == TRP_OK)
        TRP_EACH (literal, source.literals)
            check_literal(*literal);
    trp_region_release(&source.files);
    trp_region_release(&source.region);
    return 0;
}
