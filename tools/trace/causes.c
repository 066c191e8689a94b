/* Naming the causes of slowness. */
#include "report.h"

#include <math.h>
#include <string.h>

#define NOTABLE_SHARE 0.2   /* Of a request's time, or of the whole trace's. */
#define TYPICAL_SHARE 0.4   /* Higher, so that none of three equal stages is blamed. */
#define FLOOD_AHEAD 10      /* Messages before the request's own. */
#define FLOOD_DEPTH 100     /* In any mailbox, at any time. */
#define TAIL_RATIO 1.5      /* A tail that is nearer than this to the typical request is none. */
#define SHORTEST_WAIT 0.002 /* Of a request's time. Shorter waits are not looked into. */
#define MOST_SAMPLED ((size_t)32) /* Each may cost a pass over the trace. */

tally_list tally_path(const trace_data *trace, const trace_request *request, path_state state)
{
    tally_list totals = {0};
    trp_map index = {0};
    for (int32_t i = 0; i < request->step_count; i++) {
        const path_step *step = &trace->steps.items[request->first_step + i];
        if (step->state != state || step->slice == NONE)
            continue;
        const char *name = label_of(trace, &trace->slices.items[step->slice])->name;
        tally_for(trace->region, &totals, &index, name)->time += step->end - step->start;
    }
    sort_tallies(&totals);
    return totals;
}

#define SAY(...) trp_region_printf(trace->region, __VA_ARGS__)
#define TIME(nanoseconds) format_time(trace->region, nanoseconds)
#define SHARE(part, whole) format_share(trace->region, part, whole)

typedef enum cause {
    SLOW_ACTOR,
    SLOW_NODE,
    BLOCKING,
    FLOODED_MAILBOX,
    BUSY_WORKERS,
    MEMORY_LIMIT,
    SETUP,
    /* These two are the system's doing. */
    LATE_WORKER,
    LESS_CPU,
    CAUSE_COUNT
} cause;

/* Time is spent `before` the subject's name `after`. */
static const struct {
    const char *key, *before, *after;
} causes[] = {
    {"slow_actor", "in actor", ", or waiting for it"},
    {"slow_node", "in node", ""},
    {"blocked", "on actor",
     ", which blocks its worker, as on a lock or a read: move that call to trp_offload"},
    {"flooded_mailbox", "behind other messages in the flooded mailbox of", ""},
    {"busy_workers", "queued while the workers were busy with", ""},
    {"memory_limit", "waiting under a memory limit that is too tight for this load", ""},
    {"setup", "outside handlers and launches, as when new sizes are planned", ""},
    {"late_worker", "queued while no worker was busy: they were slow to wake, or off the CPU", ""},
    {"off_cpu", "off the CPU: other processes or threads had it, or a CPU quota ran out", ""},
};

/* The mean time that a group of requests lost to each cause, and to each of its subjects. */
typedef struct profile {
    const trace_data *trace;
    double weight, latency, time[CAUSE_COUNT];
    tally_list subjects[CAUSE_COUNT];
    trp_map index[CAUSE_COUNT];
    double baseline;        /* The latency that was subtracted, if any. */
    double *busy, *blocked; /* Scratch, by label. */
} profile;

static void charge(profile *group, cause why, const char *subject, double time)
{
    group->time[why] += time * group->weight;
    if (subject)
        tally_for(group->trace->region, &group->subjects[why], &group->index[why], subject)->time +=
            time * group->weight;
}

/* What the threads did during a wait. */
typedef struct other_work {
    int32_t busiest; /* A label. */
    double busy;
    size_t ahead, requests_ahead; /* In the mailbox of the awaited label. */
} other_work;

static other_work find_other_work(profile *group, const path_step *wait, int32_t awaited)
{
    const trace_data *trace = group->trace;
    memset(group->busy, 0, trace->labels.count * sizeof *group->busy);
    memset(group->blocked, 0, trace->labels.count * sizeof *group->blocked);
    other_work found = {0};
    TRP_EACH (thread, trace->threads) {
        for (size_t i = started_by(trace, thread, wait->end); i-- > 0;) {
            const trace_slice *slice = &trace->slices.items[thread->slices.items[i]];
            if (!is_outermost_work(trace, slice))
                continue;
            if (slice->end <= wait->start)
                break;
            double overlap = fmin(slice->end, wait->end) - fmax(slice->start, wait->start);
            if (overlap <= 0)
                continue;
            found.busy += overlap;
            found.ahead += slice->label == awaited;
            found.requests_ahead += slice->label == awaited && slice->run;
            group->busy[slice->label] += overlap;
            group->blocked[slice->label] +=
                overlap * share_of(slice->blocked, slice->end - slice->start);
            if (group->busy[slice->label] > group->busy[found.busiest])
                found.busiest = slice->label;
        }
    }
    return found;
}

/* A queue is a symptom, so its time goes to whatever held it up. */
static void charge_wait(profile *group, const trace_request *request, const path_step *wait)
{
    const trace_data *trace = group->trace;
    const trace_slice *slice = &trace->slices.items[wait->slice];
    bool is_answer = slice->start < wait->start;
    int32_t awaited = is_answer || slice->mailbox == NONE ? NONE : slice->label;
    other_work found = find_other_work(group, wait, awaited);
    double length = wait->end - wait->start;
    if (found.busy * 2 < length) {
        charge(group, LATE_WORKER, NULL, length);
        return;
    }
    bool behind_own = awaited != NONE && group->busy[awaited] * 2 >= length;
    int32_t culprit = behind_own ? awaited : found.busiest;
    bool is_bottleneck = behind_own && found.requests_ahead * 2 > found.ahead &&
                         (slice->end - slice->start) * 2 > request->time_in[RUNNING];
    cause why = BUSY_WORKERS;
    if (group->blocked[culprit] * 2 > group->busy[culprit])
        why = BLOCKING;
    else if (is_bottleneck)
        why = SLOW_ACTOR;
    else if (found.ahead >= FLOOD_AHEAD && (behind_own || culprit == awaited))
        why = FLOODED_MAILBOX;
    charge(group, why, trace->labels.items[culprit].name, length);
}

static const char *largest_holder(const trace_data *trace)
{
    return trace->holders.count ? trace->holders.items->name : NULL;
}

static void charge_request(profile *group, const trace_request *request)
{
    const trace_data *trace = group->trace;
    group->latency += latency_of(request) * group->weight;
    for (int32_t i = 0; i < request->step_count; i++) {
        const path_step *step = &trace->steps.items[request->first_step + i];
        const slice_label *label =
            step->slice == NONE ? NULL : label_of(trace, &trace->slices.items[step->slice]);
        double length = step->end - step->start;
        if (step->state == AWAITING_MEMORY)
            charge(group, MEMORY_LIMIT, largest_holder(trace), length);
        else if (step->state == OFF_CPU)
            charge(group, LESS_CPU, NULL, length);
        else if (!label)
            charge(group, SETUP, NULL, length);
        else if (step->state == BLOCKED)
            charge(group, BLOCKING, label->name, length);
        else if (step->state == RUNNING)
            charge(group, label->launch ? SLOW_NODE : SLOW_ACTOR, label->name, length);
        else if (length > SHORTEST_WAIT * latency_of(request))
            charge_wait(group, request, step);
    }
}

/* Of `count` requests from `first` on, in the order of slowness. */
static profile profile_requests(const trace_data *trace, size_t first, size_t count)
{
    size_t sampled = TRP_MIN(count, MOST_SAMPLED);
    profile group = {trace, 1 / (double)sampled,
                     .busy = TRP_NEW_ARRAY(trace->region, double, trace->labels.count),
                     .blocked = TRP_NEW_ARRAY(trace->region, double, trace->labels.count)};
    for (size_t i = 0; i < sampled; i++)
        charge_request(&group, &trace->requests.items[first + i * count / sampled]);
    return group;
}

static void subtract(profile *group, const profile *other)
{
    group->weight = -1;
    group->latency -= other->latency;
    group->baseline = other->latency;
    for (cause why = 0; why < CAUSE_COUNT; why++) {
        double left = group->time[why] - other->time[why];
        TRP_EACH (subject, other->subjects[why])
            charge(group, why, subject->name, subject->time);
        group->time[why] = left;
    }
}

static void add_finding(const trace_data *trace, finding_list *findings, finding found)
{
    TRP_EACH (earlier, *findings)
        if (strcmp(earlier->cause, found.cause) == 0 &&
            (!found.subject || (earlier->subject && strcmp(earlier->subject, found.subject) == 0)))
            return;
    TRP_PUSH(trace->region, *findings, found);
}

static const char *describe_cause(const trace_data *trace, cause why, const char *subject)
{
    if (!subject)
        return causes[why].before;
    if (why == MEMORY_LIMIT)
        return SAY("%s; '%s' held the most", causes[why].before, subject);
    return SAY("%s '%s'%s", causes[why].before, subject, causes[why].after);
}

/* The largest, but any of the program's own that took over `notable` comes before the system's: on
 * a busy machine, time off the CPU grows with the work, and so outweighs the work that caused it.
 */
static cause leading_cause(const profile *group, double notable)
{
    cause why = 0;
    for (cause other = 0; other < CAUSE_COUNT; other++) {
        if (other == LATE_WORKER && group->time[why] > notable)
            break;
        why = group->time[other] > group->time[why] ? other : why;
    }
    return why;
}

/* `opening` begins the sentence, and `whole` names the time of which it gives a share. */
static void explain(profile *group, const char *scope, const char *opening, const char *whole,
                    finding_list *findings)
{
    const trace_data *trace = group->trace;
    /* A busy machine must not hide what the program itself does. */
    double own = fmax(group->latency - fmax(group->time[LATE_WORKER] + group->time[LESS_CPU], 0),
                      NOTABLE_SHARE * group->latency);
    bool is_typical = strcmp(scope, "typical") == 0;
    double share = is_typical ? TYPICAL_SHARE : NOTABLE_SHARE;
    for (size_t before = findings->count;;) {
        cause why = leading_cause(group, share * group->latency);
        double time = group->time[why];
        if (time <= share * own)
            return;
        group->time[why] = 0;
        sort_tallies(&group->subjects[why]);
        const tally *subject = group->subjects[why].items;
        bool is_spread = subject && subject->time <= share * own;
        /* A small part of the whole counts only if it is the program's, and no mere jitter. */
        bool is_small = time <= share * group->latency;
        if ((is_small && (why >= LATE_WORKER || time < group->baseline)) ||
            (is_spread && is_typical))
            continue;
        const char *name = subject ? subject->name : NULL;
        const char *text =
            SAY("%s spends %s of %s %s%s.", findings->count > before ? "It" : opening,
                SHARE(subject && !is_spread ? subject->time : time, group->latency), whole,
                is_spread ? "in many places, most of all " : "", describe_cause(trace, why, name));
        add_finding(trace, findings, (finding){causes[why].key, name, text, scope});
    }
}

/* The typical request is the mean of the middle half, and the tail that of the slowest 1%. */
static void explain_requests(const trace_data *trace, finding_list *findings)
{
    size_t count = trace->requests.count, outer = (count + 1) / 4, slowest = (count + 99) / 100;
    profile typical = profile_requests(trace, outer, count - 2 * outer);
    profile tail = profile_requests(trace, 0, slowest);
    bool has_tail = tail.latency > TAIL_RATIO * typical.latency;
    const char *opening =
        slowest > 1 ? SAY("The slowest 1%% (%s)", TIME(tail.latency))
                    : SAY("The slowest request (%s, %s)",
                          request_name(trace->region, trace->requests.items), TIME(tail.latency));
    subtract(&tail, &typical);
    explain(&typical, "typical", SAY("The typical request (%s)", TIME(typical.latency)), "its time",
            findings);
    if (has_tail)
        explain(&tail, "tail", opening, "its extra time", findings);
}

#define ADD_TO_TRACE(key, subject, ...) \
    add_finding(trace, findings, (finding){key, subject, SAY(__VA_ARGS__), "trace"})

static void explain_actors(const trace_data *trace, finding_list *findings)
{
    if (!trace->actors.count)
        return;
    const trace_actor *deepest = trace->actors.items, *busiest = deepest, *sleepiest = deepest;
    TRP_EACH (actor, trace->actors) {
        deepest = actor->deepest > deepest->deepest ? actor : deepest;
        busiest = actor->time - actor->blocked > busiest->time - busiest->blocked ? actor : busiest;
        sleepiest = actor->blocked > sleepiest->blocked ? actor : sleepiest;
    }
    if (sleepiest->blocked > NOTABLE_SHARE * fmax(trace->busy - trace->off_cpu, 0))
        ADD_TO_TRACE("blocked", sleepiest->name, "Busy workers spent %s of their time %s.",
                     SHARE(sleepiest->blocked, trace->busy),
                     describe_cause(trace, BLOCKING, sleepiest->name));
    if (deepest->deepest >= FLOOD_DEPTH)
        ADD_TO_TRACE("flooded_mailbox", deepest->name,
                     "The mailbox of '%s' was flooded: up to %d messages waited.", deepest->name,
                     deepest->deepest);
    if (!trace->requests.count && (busiest->time - busiest->blocked) * 2 > trace->busy)
        ADD_TO_TRACE("slow_actor", busiest->name,
                     "Actor '%s' took %s of the workers' time: %s a message.", busiest->name,
                     SHARE(busiest->time, trace->busy),
                     TIME(busiest->time / (double)busiest->messages));
}

static void explain_trace(const trace_data *trace, finding_list *findings)
{
    if (trace->off_cpu > NOTABLE_SHARE * trace->busy)
        ADD_TO_TRACE("off_cpu", NULL, "Busy workers spent %s of their time %s.",
                     SHARE(trace->off_cpu, trace->busy), describe_cause(trace, LESS_CPU, NULL));
    double waited = trace->time_in[AWAITING_MEMORY];
    if (waited > NOTABLE_SHARE * trace->latency)
        ADD_TO_TRACE("memory_limit", largest_holder(trace), "Requests spent %s of their time %s.",
                     SHARE(waited, trace->latency),
                     describe_cause(trace, MEMORY_LIMIT, largest_holder(trace)));
    if (trace->dropped > 0)
        ADD_TO_TRACE("dropped", NULL,
                     "The recorder dropped %.0f events: totals and paths have gaps.",
                     trace->dropped);
    if (trace->is_cut_short)
        ADD_TO_TRACE("cut_short", NULL, "The file was cut short: its last events are missing.");
}

finding_list find_causes(const trace_data *trace)
{
    finding_list findings = {0};
    if (trace->requests.count)
        explain_requests(trace, &findings);
    explain_actors(trace, &findings);
    explain_trace(trace, &findings);
    return findings;
}
