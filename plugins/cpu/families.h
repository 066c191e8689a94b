/* The kernel families of the instruction set being compiled. */
#pragma once

#include "gemm/microkernel.h"

extern const struct trp_cpu_machine TRP_ISA(machine);
extern const trp_cpu_family TRP_ISA(area_family), TRP_ISA(attention_family);
extern const trp_cpu_family TRP_ISA(lookup_family), TRP_ISA(scan_family), TRP_ISA(sort_family);
extern const trp_cpu_family TRP_ISA(suppress_family), TRP_ISA(trees_family);
extern const struct trp_dense_routines TRP_ISA(dense_routines);
extern const trp_microkernel TRP_ISA(microkernels)[];
