#include "families.h"

#include "gemm/dense.h"

static const trp_cpu_family *const families[] = {
    &TRP_ISA(area_family),
    &trp_encoded_lookup_family,
    &TRP_ISA(lookup_family),
    &TRP_ISA(scan_family),
    &TRP_ISA(sort_family),
    &TRP_ISA(suppress_family),
    &TRP_ISA(trees_family),

    &TRP_ISA(attention_family),
    &trp_chain_family,
    &trp_siblings_family,
    &trp_matmul_family,
    &trp_conv_family,
    &trp_pool_family,

    NULL,
};

const trp_cpu_isa TRP_ISA(isa) = {.families = families,
                                  .machine = &TRP_ISA(machine),
                                  .microkernels = TRP_ISA(microkernels),
                                  .routines = &TRP_ISA(dense_routines)};
