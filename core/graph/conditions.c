/* Requirements and assumptions about symbols. */
#include "graph/graph.h"

#include <string.h>

trp_status trp_blame(trp_error *error, trp_status status, const trp_op_node *origin)
{
    if (!origin)
        return status;
    return trp_add_context(error, status, "node '%s' (%s)", origin->name, origin->op.type);
}

trp_status trp_fail_check(trp_error *error, trp_status status, const trp_op_node *origin,
                          const char *message, const char *const *texts, size_t text_count)
{
    char filled[sizeof error->message] = "";
    for (size_t i = 0; i < text_count; i++) {
        const char *hole = strstr(message, "{}");
        TRP_APPEND(filled, "%.*s%s", (int)(hole - message), message, texts[i]);
        message = hole + 2;
    }
    trp_fail(error, status, "%s%s", filled, message);
    return trp_blame(error, status, origin);
}

static size_t count_holes(const char *message)
{
    size_t count = 0;
    for (; count < TRP_MAX_DETAILS && (message = strstr(message, "{}")); message += 2)
        count++;
    return count;
}

static const char *detail_text(trp_graph *graph, trp_detail detail)
{
    size_t count = detail.count < 0 ? 1 : (size_t)detail.count;
    trp_sym *shown = TRP_COPY(graph->region, detail.items, count);
    int64_t value;
    for (size_t i = 0; i < count; i++)
        if (trp_sym_hint(shown[i], &value))
            shown[i] = TRP_SYM(value);
    return detail.count < 0 ? trp_sym_text(graph->region, shown[0])
                            : trp_sym_list_text(graph->region, shown, count);
}

static _Noreturn void refuse(trp_graph *graph, const char *message, const trp_detail *details)
{
    const char *texts[TRP_MAX_DETAILS];
    size_t count = count_holes(message);
    for (size_t i = 0; i < count; i++)
        texts[i] = detail_text(graph, details[i]);
    trp_error error;
    trp_fail_check(&error, TRP_ERR_SHAPE, NULL, message, texts, count);
    trp_raise(graph->region, TRP_ERR_SHAPE, "%s", error.message);
}

void trp_require(trp_graph *graph, trp_sym condition, const char *message,
                 const trp_detail *details)
{
    condition = trp_sym_simplify(condition);
    if (trp_sym_is(condition, 1))
        return;
    bool is_guard = graph->block == graph->root && !trp_sym_is_late(condition);
    int64_t holds;
    if (trp_sym_is(condition, 0) || (is_guard && trp_sym_hint(condition, &holds) && !holds))
        refuse(graph, message, details);

    size_t count = count_holes(message);
    trp_detail *kept = TRP_COPY(graph->region, details, count);
    for (size_t i = 0; i < count; i++)
        kept[i].items =
            TRP_COPY(graph->region, kept[i].items, kept[i].count < 0 ? 1 : (size_t)kept[i].count);
    for (size_t i = 0; i < count; i++)
        for (int j = 0; j < (kept[i].count < 0 ? 1 : kept[i].count); j++)
            is_guard &= !trp_sym_is_late(kept[i].items[j]);

    trp_condition check = {condition, TRP_ERR_SHAPE, graph->origin, message, kept, count};
    if (is_guard) {
        TRP_PUSH(graph->region, graph->guards, check);
    } else {
        trp_node *node = trp_new_node(graph, TRP_NODE_CHECK);
        node->condition = TRP_COPY(graph->region, &check, 1);
        trp_append(graph, node);
    }
    trp_sym_learn(condition);
}

static void add_assumption(trp_graph *graph, trp_sym condition)
{
    const char *text = trp_sym_text(graph->region, condition);
    TRP_PUSH(graph->region, graph->guards, (trp_condition){condition, TRP_OK, graph->origin, text});
    trp_sym_learn(condition);
}

bool trp_decide(trp_graph *graph, trp_sym condition, bool likely)
{
    condition = trp_sym_simplify(condition);
    int64_t answer = likely;
    if (trp_sym_constant(condition, &answer))
        return answer;
    if (trp_sym_is_late(condition)) {
        trp_sym expected = likely ? condition : trp_sym_not(condition);
        const char *text = trp_sym_text(graph->region, expected);
        TRP_REQUIRE(graph, expected,
                    trp_region_printf(graph->region, "sizes computed from data must have %s",
                                      strstr(text, "{}") ? "another value" : text));
        return likely;
    }
    if (!trp_sym_hint(condition, &answer)) {
        answer = likely;
        graph->guessed = true;
    }
    add_assumption(graph, answer ? condition : trp_sym_not(condition));
    return answer;
}

bool trp_assume(trp_graph *graph, trp_sym condition)
{
    return !trp_sym_is_late(condition) && trp_decide(graph, condition, true);
}

void trp_wait_for_example(trp_graph *graph, const char *why)
{
    graph->needs_example = true;
    trp_raise(graph->region, TRP_ERR_UNSUPPORTED, "%s", why);
}

int64_t trp_pin(trp_graph *graph, trp_sym a)
{
    a = trp_sym_simplify(a);
    int64_t value;
    if (trp_sym_constant(a, &value))
        return value;
    if (trp_sym_is_late(a))
        trp_raise(graph->region, TRP_ERR_UNSUPPORTED,
                  "needs a constant, a size or an input where it has a value computed from data");
    if (!trp_sym_hint(a, &value))
        trp_wait_for_example(graph, trp_region_printf(graph->region, "needs the value of %s",
                                                      trp_sym_text(graph->region, a)));
    add_assumption(graph, trp_sym_equal(a, TRP_SYM(value)));
    return value;
}
