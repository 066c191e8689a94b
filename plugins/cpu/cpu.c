#include "cpu.h"
#include "tuning.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

_Thread_local int64_t trp_cpu_cycles_to_checkpoint;

bool trp_cpu_pass_checkpoint(const trp_cpu_device *device)
{
    bool stops = device->pool.checkpoint(device->pool.runtime);
    trp_cpu_cycles_to_checkpoint = stops ? -1 : TRP_CYCLES_BETWEEN_CHECKPOINTS;
    return stops;
}

void *trp_cpu_alloc(const trp_cpu_device *device, size_t size)
{
    const trp_allocator *heap = device->host->allocator;
    void *memory = heap->allocate(heap->context, TRP_MAX(size, 1), TRP_CACHE_LINE);
    return memory ? memset(memory, 0, size) : NULL;
}

void trp_cpu_free(const trp_cpu_device *device, void *memory)
{
    const trp_allocator *heap = device->host->allocator;
    if (memory)
        heap->release(heap->context, memory);
}

trp_status trp_cpu_fail(trp_error *error, trp_status status, const char *format, ...)
{
    if (!error)
        return status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    for (char *c = error->message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            *c = '?';
    error->status = status;
    return status;
}

trp_status trp_cpu_fail_nomem(trp_error *error)
{
    return trp_cpu_fail(error, TRP_ERR_NOMEM, "out of memory");
}
