/* The list of cases. Each is named FAMILY/WHAT/TYPE, and its name seeds its data. */
#pragma once

#include "ops/table.h"
#include "sample.h"

typedef struct check_case {
    const char *name;
    void (*make)(sample *made, const struct check_case *own);
    trp_dtype dtype;
    int variant; /* An op, a type or a row of a table, as `make` sees fit. */
} check_case;

typedef struct case_list {
    trp_region *region;
    TRP_LIST(check_case) cases;
} case_list;

/* More sets of types, beside those of the operator table. */
enum {
    F32 = 1 << TRP_F32,
    UNSIGNED = 1 << TRP_U8 | 1 << TRP_U16 | 1 << TRP_U32 | 1 << TRP_U64,
    BITWISE = TRP_INTEGERS | TRP_BOOLS,
};

/* Adds one case for each of the types. */
void add_cases(case_list *list, const char *family, const char *what, uint32_t dtypes,
               void (*make)(sample *, const check_case *), int variant);

void list_area_cases(case_list *list);
void list_primitive_cases(case_list *list);

/* For areas and epilogues. Each returns its instruction's position. */
int add_load(sample *made, trp_dtype dtype, uint32_t repeated, contents filling);
int add_op(sample *made, trp_scalar_op op, int a, int b);
int add_cast(sample *made, trp_dtype dtype, int a);
int add_constant(sample *made, trp_dtype dtype, int number);
void add_store(sample *made, int a, bool per_row);
