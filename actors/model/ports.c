/* What a model says of itself: its inputs and outputs, its metadata, and where it runs. */
#include "actors/model/model.h"

#include <string.h>

size_t trp_model_input_count(const trp_model *model)
{
    return model->source.graph.inputs.count;
}

size_t trp_model_output_count(const trp_model *model)
{
    return model->source.graph.outputs.count;
}

const trp_port *trp_model_input(const trp_model *model, size_t index)
{
    return index < trp_model_input_count(model) ? &model->inputs[index] : NULL;
}

const trp_port *trp_model_output(const trp_model *model, size_t index)
{
    return index < trp_model_output_count(model) ? &model->outputs[index] : NULL;
}

trp_port *trp_find_input(const trp_model *model, const char *name)
{
    return trp_map_get(&model->input_names, name, strlen(name));
}

const trp_metadata *trp_model_metadata(const trp_model *model)
{
    static const trp_metadata none = {"", "", "", "", "", ""};
    return model->source.metadata ? model->source.metadata : &none;
}

const char *trp_model_name(const trp_model *model)
{
    return model->name;
}

void trp_model_read_placement(trp_model *model, trp_placement *placement)
{
    trp_placement found = {placement->size, model->request.device->table.name};
    pthread_mutex_lock(&model->lock);
    const trp_variant *latest = model->variants[0];
    for (size_t i = 1; i < TRP_MAX_VARIANTS && model->variants[i]; i++)
        if (model->variants[i]->last_used > latest->last_used)
            latest = model->variants[i];
    if (latest) {
        found.launches = latest->plan->kernels.count;
        TRP_EACH (kernel, latest->plan->kernels)
            found.fallback_launches += (*kernel)->fallback != NULL;
    }
    pthread_mutex_unlock(&model->lock);
    memcpy(placement, &found, TRP_MIN(placement->size, sizeof found));
}
