/* An epilogue is an area's program under another name. */
#include "area/epilogue.h"

#include "area/binding.h"

static const trp_area_program *program_of(const trp_cpu_epilogue *epilogue)
{
    return (const trp_area_program *)epilogue;
}

trp_status trp_cpu_epilogue_prepare(const trp_cpu_device *device, const trp_launch *launch,
                                    int column_axis, trp_cpu_epilogue **out, trp_error *error)
{
    trp_area_program *program = NULL;
    trp_status status = trp_area_compile(device, launch, &program, error);
    if (status == TRP_OK)
        program->column_axis = column_axis;
    *out = (trp_cpu_epilogue *)program;
    return status;
}

size_t trp_cpu_epilogue_binding_size(const trp_cpu_epilogue *epilogue)
{
    return program_of(epilogue)->binding_size;
}

size_t trp_cpu_epilogue_bind(const trp_cpu_epilogue *epilogue, const trp_launch *launch,
                             void *binding)
{
    return trp_area_bind_epilogue(program_of(epilogue), launch, binding);
}

void trp_cpu_epilogue_apply(const trp_cpu_epilogue *epilogue, const void *binding,
                            const trp_buffer *buffers, const trp_cpu_tile *tile, void *scratch)
{
    const trp_area_program *program = program_of(epilogue);
    if (tile->rows > 0 && tile->columns > 0)
        program->kernel.device->isa->machine->run_epilogue(program, binding, buffers, tile,
                                                           scratch);
}
