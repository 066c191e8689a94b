#include "base/options.h"

#include <string.h>

trp_status trp_copy_options(void *options, size_t size, const void *given, trp_error *error)
{
    memset(options, 0, size);
    if (!given)
        return TRP_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size)
        return trp_fail(error, TRP_ERR_ARGUMENT, "the options' `size` field is not set");
    memcpy(options, given, TRP_MIN(size, given_size));
    return TRP_OK;
}
