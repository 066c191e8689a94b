#include "cli.h"
#include "tools/text.h"

#include "base/map.h"
#include "import/assemble.h"
#include "tensor/dtype.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* ---- From files ---- */

static bool survives(const trp_literal *from, const trp_literal *to, int64_t index)
{
    double before = trp_get_real(from->dtype, from->data, index);
    double after = trp_get_real(to->dtype, to->data, index);
    if (!isfinite(before))
        return after == before || (isnan(after) && isnan(before));
    /* The narrowest floats saturate. */
    const trp_float_format *narrow =
        trp_dtype_is_narrow(to->dtype) ? trp_dtype_format(to->dtype) : NULL;
    if (narrow && fabs(before) > trp_get_real(to->dtype, &(uint8_t){(uint8_t)narrow->largest}, 0))
        return false;
    if (trp_dtype_is_float(to->dtype))
        return isfinite(after);
    return (before < 0) == (after < 0) && trp_get_integer(from->dtype, from->data, index) ==
                                              trp_get_integer(to->dtype, to->data, index);
}

/* NumPy's default widths are seldom the model's. Integers for floats, or the reverse, are more
 * likely the wrong file: those are left for the run to refuse. */
static trp_literal fit_to_port(trp_region *region, const char *path, const trp_literal *given,
                               const trp_port *port)
{
    if (!port || port->dtype == TRP_NO_DTYPE || port->dtype == given->dtype)
        return *given;
    if (!(trp_dtype_is_float(given->dtype) && trp_dtype_is_float(port->dtype)) &&
        !(trp_dtype_is_integer(given->dtype) && trp_dtype_is_integer(port->dtype)))
        return *given;

    const char *from = trp_dtype_name(given->dtype);
    const char *to = trp_dtype_name(port->dtype);
    trp_literal converted = convert_literal(region, given, port->dtype);
    for (int64_t i = 0, count = element_count(given); i < count; i++)
        if (!survives(given, &converted, i))
            trp_raise(
                region, TRP_ERR_TYPE,
                "%s: input '%s' is %s, which cannot hold the file's %s value %s (element %lld)",
                path, port->name, to, from, format_element(region, given, i, 6), (long long)i);
    fprintf(stderr, "troupe: converted input '%s' from %s to %s\n", printable(region, port->name),
            from, to);
    return converted;
}

/* Splits NAME=FILE, where either part may hold a '=' too. A bare FILE gives no name. */
static const char *split_name(trp_region *region, const trp_model *model, const char **word)
{
    const char *first = strchr(*word, '=');
    if (!first)
        return NULL;
    const char *split = first;
    for (const char *equals = first; equals; equals = strchr(equals + 1, '='))
        if (trp_find_input(model, trp_region_printf(region, "%.*s", (int)(equals - *word), *word)))
            split = equals;
    const char *name = trp_region_printf(region, "%.*s", (int)(split - *word), *word);
    *word = split + 1;
    return name;
}

static const trp_port *port_of(const trp_model *model, const char *name, size_t position)
{
    return name ? trp_find_input(model, name) : trp_model_input(model, position);
}

input_list read_inputs(cli_session *session, const trp_model *model)
{
    input_list inputs = {0};
    for (size_t i = 0; i < session->options->inputs.count; i++) {
        const char *path = session->options->inputs.items[i];
        const char *name = split_name(session->region, model, &path);
        const trp_port *port = port_of(model, name, i);
        trp_literal literal =
            fit_to_port(session->region, path, read_tensor(session, path, port).literal, port);
        TRP_PUSH(session->region, inputs,
                 {port ? port->name : name, wrap_literal(session, &literal)});
    }
    return inputs;
}

/* ---- Made up ---- */

static const char *dim_name(const trp_port *port, int axis)
{
    return port->dim_names[axis] ? port->dim_names[axis] : "?";
}

/* From each dimension's name to its int64_t size: 1, unless a given input or --dim says more. */
static trp_map choose_sizes(cli_session *session, const trp_model *model, input_list given)
{
    static const int64_t one = 1;
    trp_region *region = session->region;
    trp_map sizes = {0};
    const char *known = "";
    for (size_t i = 0; i < trp_model_input_count(model); i++) {
        const trp_port *port = trp_model_input(model, i);
        for (int axis = 0; axis < port->rank; axis++) {
            const char *name = dim_name(port, axis);
            if (port->dims[axis] >= 0 || trp_map_get(&sizes, name, strlen(name)))
                continue;
            *trp_map_slot(region, &sizes, name, strlen(name)) = (void *)&one;
            if (strlen(known) < sizeof session->error.message)
                known = append_item(region, known, name);
        }
    }
    TRP_EACH (input, given) {
        const trp_port *port = input->name ? trp_find_input(model, input->name) : NULL;
        if (!port || port->kind || !input->tensor ||
            (size_t)port->rank != trp_tensor_rank(input->tensor))
            continue;
        for (int axis = 0; axis < port->rank; axis++)
            if (port->dim_names[axis])
                *trp_map_slot(region, &sizes, port->dim_names[axis],
                              strlen(port->dim_names[axis])) =
                    (void *)&trp_tensor_dims(input->tensor)[axis];
    }
    for (size_t i = 0; i < session->options->dims.count; i++) {
        dim_size *dim = &session->options->dims.items[i];
        if (!trp_map_get(&sizes, dim->name, strlen(dim->name)))
            trp_raise(region, TRP_ERR_ARGUMENT,
                      "--dim: no input has a free dimension '%s'; the model has: %s", dim->name,
                      *known ? known : "none");
        *trp_map_slot(region, &sizes, dim->name, strlen(dim->name)) = &dim->size;
    }
    return sizes;
}

/* Floats are in [-1, 1). Integers and strings are 0 or 1, which suits masks and indices alike. */
static trp_literal invent_tensor(trp_region *region, const trp_port *port, const trp_map *sizes,
                                 uint64_t seed)
{
    if (port->kind != TRP_PORT_TENSOR)
        trp_raise(region, TRP_ERR_ARGUMENT,
                  "input '%s' is a sequence or a map: give it with -i %s=FILE", port->name,
                  port->name);
    if (port->rank < 0 || port->dtype == TRP_NO_DTYPE)
        trp_raise(region, TRP_ERR_ARGUMENT,
                  "input '%s' has no declared type and shape: give it with -i %s=FILE", port->name,
                  port->name);
    int64_t dims[TRP_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = dim_name(port, axis);
        dims[axis] = port->dims[axis] >= 0
                         ? port->dims[axis]
                         : *(const int64_t *)trp_map_get(sizes, name, strlen(name));
    }
    trp_literal literal =
        trp_shape_literal(region, port->name, port->dtype, (size_t)port->rank, dims);
    void *elements = trp_allocate_elements(region, &literal);
    for (int64_t i = 0, count = element_count(&literal); i < count; i++) {
        int64_t bits = (int64_t)trp_hash(seed, &i, sizeof i);
        if (port->dtype == TRP_STRING)
            ((trp_string *)elements)[i] = (trp_string){bits & 1 ? "1" : "0", 1};
        else if (trp_dtype_is_float(port->dtype))
            trp_set_real(port->dtype, elements, i, (double)bits * 0x1p-63);
        else
            trp_set_integer(port->dtype, elements, i, bits & 1);
    }
    return literal;
}

void invent_inputs(cli_session *session, const trp_model *model, input_list *inputs)
{
    trp_map sizes = choose_sizes(session, model, *inputs);
    for (size_t i = 0; i < trp_model_input_count(model); i++) {
        const trp_port *port = trp_model_input(model, i);
        bool needed = !port->has_default;
        TRP_EACH (input, *inputs)
            needed &= input->name != port->name;
        if (!needed)
            continue;
        trp_literal literal = invent_tensor(session->region, port, &sizes, i);
        TRP_PUSH(session->region, *inputs, {port->name, wrap_literal(session, &literal)});
    }
}
