/* Expressions as people write them. */
#include "base/text.h"
#include "symbol/node.h"

#include <inttypes.h>

/* Shared operands make a small expression's text endless, so it is cut short. */
#define MOST_CHARACTERS 199

typedef struct writer {
    char text[MOST_CHARACTERS + 2];
} writer;

/* How tightly the surroundings bind. */
typedef enum level {
    TOP,
    COMPARED,
    SUMMED,
    MULTIPLIED
} level;

static bool is_full(const writer *out)
{
    return out->text[MOST_CHARACTERS] != '\0';
}

static void put_sym(writer *out, trp_sym a, level around);

static void put_infix(writer *out, const trp_sym_node *node, const char *sign, level inside,
                      bool enclosed)
{
    TRP_APPEND(out->text, "%s", enclosed ? "(" : "");
    put_sym(out, node->args[0], inside);
    TRP_APPEND(out->text, " %s ", sign);
    put_sym(out, node->args[1], inside);
    TRP_APPEND(out->text, "%s", enclosed ? ")" : "");
}

static void put_call(writer *out, const trp_sym_node *node, const char *name, int count)
{
    TRP_APPEND(out->text, "%s(", name);
    for (int i = 0; i < count; i++) {
        TRP_APPEND(out->text, "%s", i ? ", " : "");
        put_sym(out, node->args[i], TOP);
    }
    TRP_APPEND(out->text, ")");
}

static void put_atom(writer *out, const trp_sym_node *node, level around)
{
    switch (node->kind) {
    case TRP_SYM_VARIABLE:
        TRP_APPEND(out->text, "%s", node->variable->name);
        break;
    case TRP_SYM_FLOOR_DIV:
    case TRP_SYM_MOD:
        put_infix(out, node, node->kind == TRP_SYM_MOD ? "%" : "/", MULTIPLIED,
                  around == MULTIPLIED);
        break;
    case TRP_SYM_EQUAL:
    case TRP_SYM_AT_MOST:
        put_infix(out, node, node->kind == TRP_SYM_EQUAL ? "==" : "<=", COMPARED, around != TOP);
        break;
    case TRP_SYM_MIN:
    case TRP_SYM_MAX:
        put_call(out, node, node->kind == TRP_SYM_MIN ? "min" : "max", 2);
        break;
    case TRP_SYM_SELECT:
    case TRP_SYM_MUL_ADD:
        put_call(out, node, node->kind == TRP_SYM_SELECT ? "select" : "mul_add", 3);
        break;
    case TRP_SYM_SCALE:
        TRP_APPEND(out->text, "floor(");
        put_sym(out, node->args[0], MULTIPLIED);
        TRP_APPEND(out->text, " * %g)",
                   (trp_scale_bits){.bits = (uint32_t)node->args[1].value}.factor);
        break;
    default:
        TRP_APPEND(out->text, "...");
    }
}

static void put_term(writer *out, trp_sym term, bool first)
{
    uint64_t size = term.value < 0 ? -(uint64_t)term.value : (uint64_t)term.value;
    TRP_APPEND(out->text, "%s", term.value < 0 ? (first ? "-" : " - ") : (first ? "" : " + "));
    int degree = trp_factor_count(term.node);
    if (size != 1 || degree == 0)
        TRP_APPEND(out->text, "%" PRIu64 "%s", size, degree ? " * " : "");
    bool alone = degree == 1 && size == 1 && !(first && term.value < 0);
    for (int i = 0; i < degree; i++) {
        TRP_APPEND(out->text, "%s", i ? " * " : "");
        put_atom(out, trp_factor(term.node, i), alone ? SUMMED : MULTIPLIED);
    }
}

static void put_terms(writer *out, trp_sym a)
{
    bool first = true;
    for (int sign = 1; sign >= -1; sign -= 2) {
        for (int i = 0; i <= trp_term_count(a.node); i++) {
            trp_sym term = i < trp_term_count(a.node) ? trp_term(a.node, i) : TRP_SYM(a.value);
            if (sign > 0 ? term.value > 0 : term.value < 0) {
                put_term(out, term, first);
                first = false;
            }
        }
    }
}

static void put_sym(writer *out, trp_sym a, level around)
{
    if (is_full(out))
        return;
    if (!a.node) {
        TRP_APPEND(out->text, "%" PRId64, a.value);
    } else if (a.value == 0 && a.node->kind != TRP_SYM_SUM && a.node->kind != TRP_SYM_PRODUCT) {
        put_atom(out, a.node, around);
    } else {
        TRP_APPEND(out->text, "%s", around == MULTIPLIED ? "(" : "");
        put_terms(out, a);
        TRP_APPEND(out->text, "%s", around == MULTIPLIED ? ")" : "");
    }
}

const char *trp_sym_text(trp_region *region, trp_sym a)
{
    writer out = {0};
    put_sym(&out, a, TOP);
    return trp_region_printf(region, "%.*s%s", MOST_CHARACTERS, out.text,
                             is_full(&out) ? "..." : "");
}

const char *trp_sym_list_text(trp_region *region, const trp_sym *items, size_t count)
{
    TRP_LIST(char) text = {0};
    for (size_t i = 0; i < count; i++)
        for (const char *next =
                 trp_region_printf(region, "%s%s", i ? ", " : "", trp_sym_text(region, items[i]));
             *next; next++)
            TRP_PUSH(region, text, *next);
    TRP_PUSH(region, text, '\0');
    return trp_region_printf(region, "[%s]", text.items);
}
