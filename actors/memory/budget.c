/* The budget that runs share, and the line of those that wait for it. */
#include "actors/memory/manager.h"

#include "base/error.h"

/* How often waiting claims are asked whether they give up. */
#define POLL_PERIOD_NS 2000000u

/* Call with the lock held. */
static bool try_reserve(trp_memory *memory, size_t bytes)
{
    size_t limit = memory->limit;
    if (limit && memory->reserved > 0 && memory->held + memory->reserved + bytes > limit)
        return false;
    memory->reserved += bytes;
    memory->peak_reserved = TRP_MAX(memory->peak_reserved, memory->reserved);
    return true;
}

/* The first claim that waits for memory alone. Call with the lock held. */
static trp_claim *first_in_line(const trp_memory *memory)
{
    trp_claim *claim = memory->waiting;
    while (claim && claim->is_for_handler && memory->handler_claims == memory->workers)
        claim = claim->next;
    return claim;
}

/* Takes a waiting claim out of the line if it can be granted. Call with the lock held. */
static bool try_grant(trp_memory *memory, trp_claim **link)
{
    trp_claim *claim = *link;
    if (claim != first_in_line(memory) || !try_reserve(memory, claim->reserved))
        return false;
    memory->handler_claims += claim->is_for_handler;
    *link = claim->next;
    return true;
}

/* Call with the lock held. */
static trp_claim *next_to_go(trp_memory *memory)
{
    const trp_claim *first = first_in_line(memory);
    for (trp_claim **link = &memory->waiting, *claim; (claim = *link); link = &claim->next) {
        if (claim->gives_up(claim)) {
            claim->reserved = 0;
            claim->is_for_handler = false;
            *link = claim->next;
            return claim;
        }
        if (claim == first && try_grant(memory, link))
            return claim;
    }
    return NULL;
}

/* Call with the lock held. */
static void schedule_poll(trp_memory *memory)
{
    if (memory->waiting && !memory->poll_is_due) {
        memory->poll_is_due = true;
        trp_send_after(memory->runtime, memory->self, &memory->poll, POLL_PERIOD_NS);
    }
}

static void give_back_room(trp_memory *memory, size_t bytes, bool was_for_handler)
{
    pthread_mutex_lock(&memory->lock);
    memory->handler_claims -= was_for_handler;
    memory->reserved -= bytes;
    bool wakes = memory->waiting && !memory->admission_is_due;
    memory->admission_is_due |= wakes;
    pthread_mutex_unlock(&memory->lock);
    if (wakes)
        trp_send(memory->runtime, memory->self, &memory->admit);
}

void trp_memory_set_limit(trp_memory *memory, size_t bytes)
{
    memory->limit = bytes;
    give_back_room(memory, 0, false);
}

void trp_memory_set_held(trp_memory *memory, trp_memory_block *block, size_t bytes)
{
    bool frees = bytes < block->held;
    memory->held += bytes - block->held;
    block->held = bytes;
    if (frees && memory->limit)
        give_back_room(memory, 0, false);
}

trp_status trp_memory_check_limit(const trp_memory *memory, size_t bytes, trp_error *error)
{
    size_t limit = memory->limit, held = memory->held;
    if (!limit || held + bytes <= limit)
        return TRP_OK;
    if (held == 0)
        return trp_fail(error, TRP_ERR_NOMEM,
                        "the run needs at least %zu bytes, and the memory limit is %zu", bytes,
                        limit);
    return trp_fail(
        error, TRP_ERR_NOMEM,
        "the run needs at least %zu bytes, states hold %zu, and the memory limit is %zu", bytes,
        held, limit);
}

void trp_memory_claim(trp_memory *memory, trp_claim *claim, size_t bytes)
{
    size_t limit = memory->limit;
    claim->reserved = TRP_MIN(bytes, limit);
    claim->used = claim->waiting_since = 0;
    claim->counted = limit > 0;
    bool granted = true;
    if (claim->counted || claim->is_for_handler) {
        pthread_mutex_lock(&memory->lock);
        trp_claim **link = &memory->waiting;
        while (*link && (*link)->urgent >= claim->urgent)
            link = &(*link)->next;
        claim->next = *link;
        *link = claim;
        if (!(granted = try_grant(memory, link))) {
            claim->waiting_since = trp_now();
            schedule_poll(memory);
        }
        pthread_mutex_unlock(&memory->lock);
    }
    if (granted)
        claim->granted(claim);
}

trp_status trp_memory_charge(trp_memory *memory, trp_claim *claim, size_t bytes, trp_error *error)
{
    if (!claim->counted)
        return TRP_OK;
    pthread_mutex_lock(&memory->lock);
    claim->used += bytes;
    trp_status status = trp_memory_check_limit(memory, claim->used, error);
    if (status == TRP_OK && claim->used > claim->reserved) {
        if (try_reserve(memory, claim->used - claim->reserved))
            claim->reserved = claim->used;
        else
            status = trp_fail(error, TRP_ERR_FULL, "other runs hold the memory");
    }
    pthread_mutex_unlock(&memory->lock);
    return status;
}

void trp_memory_end_claim(trp_memory *memory, trp_claim *claim)
{
    if (claim->counted || claim->is_for_handler)
        give_back_room(memory, claim->reserved, claim->is_for_handler);
}

void trp_admit_claims(trp_memory *memory, const trp_message *cause)
{
    pthread_mutex_lock(&memory->lock);
    *(cause == &memory->admit ? &memory->admission_is_due : &memory->poll_is_due) = false;
    for (trp_claim *claim; (claim = next_to_go(memory));) {
        pthread_mutex_unlock(&memory->lock);
        claim->granted(claim);
        pthread_mutex_lock(&memory->lock);
    }
    schedule_poll(memory);
    pthread_mutex_unlock(&memory->lock);
}
