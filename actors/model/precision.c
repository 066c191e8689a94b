/* The names of precisions, for every front end. */
#include "base/error.h"

#include <string.h>
#include <troupe/model.h>

trp_status trp_set_precision(trp_model_options *options, const char *name, trp_error *error)
{
    if (!options || !name)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the options or the precision's name are NULL");
    if (strcmp(name, "fp32") == 0 || strcmp(name, "fast") == 0)
        options->precision = TRP_NO_DTYPE;
    else if (strcmp(name, "fp16") == 0)
        options->precision = TRP_F16;
    else if (strcmp(name, "bf16") == 0)
        options->precision = TRP_BF16;
    else
        return trp_fail(error, TRP_ERR_ARGUMENT,
                        "the precision must be fp32, fp16, bf16 or fast, not '%s'", name);
    options->fast_products = strcmp(name, "fast") == 0;
    return TRP_OK;
}
