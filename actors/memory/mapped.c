/* Blocks that are mappings of their own, so that they grow by a change of page tables. */
#include "actors/memory/manager.h"

#include "base/heap.h"

#include <sys/mman.h>

/* Below this, copying costs less than the system calls, and mappings would be too many. */
#define SMALLEST_MAPPING ((size_t)64 << 10)

bool trp_memory_would_map(const trp_memory *memory, size_t size)
{
    return size >= SMALLEST_MAPPING &&
           trp_runtime_allocator(memory->runtime)->allocate == trp_system_allocator.allocate;
}

trp_memory_block *trp_memory_map(trp_memory *memory, trp_memory_block *old, size_t capacity)
{
    size_t before = old ? old->capacity : 0, size = sizeof *old + capacity;
    trp_memory_block *block =
        old ? mremap(old, sizeof *old + before, size, MREMAP_MAYMOVE)
            : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    if (!old)
        trp_runtime_retain(memory->runtime);
    block->memory = memory;
    block->is_mapped = true;
    block->capacity = capacity;
    trp_count_allocated(memory, capacity - before);
    return block;
}

void trp_memory_unmap(trp_memory_block *block)
{
    trp_memory *memory = block->memory;
    memory->allocated -= block->capacity;
    munmap(block, sizeof *block + block->capacity);
    trp_runtime_release(memory->runtime);
}
