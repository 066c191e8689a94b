/* What a model says of its inputs and outputs. */
#include "actors/model/model.h"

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
