/* What a kernel reads and writes, from which the viewer draws the model's graph. */
#include "actors/run/tracing.h"

/* False if it is there already, or there is no room. */
static bool add_place(int32_t places[static TRP_MAX_FLOW], size_t *count, int32_t place)
{
    for (size_t i = 0; i < *count; i++)
        if (places[i] == place)
            return false;
    if (*count == TRP_MAX_FLOW)
        return false;
    places[(*count)++] = place;
    return true;
}

/* To read the result of an If or a Loop is to read whatever may be forwarded to it. */
static void add_read(const trp_plan *plan, int32_t place, trp_dataflow *flow)
{
    if (place < 0 || plan->places.items[place].kind == TRP_PLACE_CONSTANT ||
        !add_place(flow->reads, &flow->read_count, place) ||
        plan->places.items[place].kind != TRP_PLACE_FORWARDED)
        return;
    TRP_EACH (actor, plan->actors)
        for (size_t branch = 0; branch < TRP_COUNTOF(actor->steps); branch++)
            TRP_EACH (step, actor->steps[branch])
                if (step->to == place &&
                    (step->kind == TRP_NODE_FORWARD || step->kind == TRP_NODE_APPEND ||
                     step->kind == TRP_NODE_DELIVER))
                    add_read(plan, step->from.place, flow);
}

void trp_find_dataflow(const trp_plan *plan, const trp_kernel *kernel, trp_dataflow *flow)
{
    *flow = (trp_dataflow){0};
    const trp_access *access = kernel->accesses;
    uint64_t types_seen = 0;
    for (int32_t i = 0; i < kernel->launch_count; i++) {
        const trp_launch *launch = &kernel->launches[i].launch;
        for (int32_t j = 0; j < (int32_t)launch->operand_count; j++, access++) {
            const trp_operand *operand = &launch->operands[j];
            if (!(operand->flags & TRP_OPERAND_WRITTEN))
                add_read(plan, access->place, flow);
            else if (access->place >= 0)
                add_place(flow->writes, &flow->write_count, access->place);
            uint64_t type = UINT64_C(1) << operand->dtype % 64;
            if (!(types_seen & type))
                TRP_APPEND(flow->precision, "%s%s", types_seen ? ", " : "",
                           trp_dtype_name(operand->dtype));
            types_seen |= type;
        }
    }
}
