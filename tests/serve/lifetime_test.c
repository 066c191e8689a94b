/* Releases in any order, forks, and the user's own release functions. */
#include "fixture.h"

#include <dlpack/dlpack.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <troupe/trace.h>

SERVE_SUITE(lifetime);

enum {
    LENGTH = 50000,
    KINDS = 11
};

/* One of every kind of object, with work under way. */
typedef struct objects {
    trp_model *model;
    trp_builder *builder;
    trp_queue *queue;
    trp_stream *stream;
    trp_tensor *x, *trips, *output, *read;
    trp_pending *endless;
    trp_array *deferred;
    DLManagedTensor *exported;
} objects;

static objects make_objects(void)
{
    objects all = {counter_model(), trp_builder_create(runtime, 21), queue};
    all.x = filled(TRP_F32, 1, (int64_t[]){LENGTH}, 1);
    all.trips = scalar(TRP_I64, 1);
    trp_input inputs[] = {{NULL, all.x}, {NULL, all.trips}};
    cr_assert_eq(trp_model_run(all.model, inputs, 2, &all.output, 1, NULL), TRP_OK);
    trp_pending_release(
        start(all.model, (trp_run_options){0}, 2, (trp_tensor *[]){all.x, all.trips}));
    cr_assert_eq(poll(&(struct pollfd){trp_queue_fd(queue), POLLIN}, 1, -1), 1);
    trp_tensor_release(all.trips);
    all.trips = scalar(TRP_I64, (double)ENDLESS);
    all.endless = start(all.model, (trp_run_options){0}, 2, (trp_tensor *[]){all.x, all.trips});

    cr_assert_eq(trp_stream_create(runtime, NULL, &all.stream, NULL), TRP_OK);
    trp_stream *s = all.stream;
    trp_array *ones = trp_array_from_tensor(s, filled(TRP_F32, 1, (int64_t[]){LENGTH}, 1));
    cr_assert_eq(trp_array_read(s, trp_array_add(s, ones, ones), &all.read, NULL), TRP_OK);
    cr_assert_eq(trp_array_to_dlpack(s, trp_array_sqrt(s, ones), &all.exported, NULL), TRP_OK);
    all.deferred = trp_array_keep(trp_array_mul(s, trp_array_sum(s, ones, 0), ones));
    return all;
}

static void release_one(const objects *all, int kind)
{
    trp_tensor *tensors[] = {all->x, all->trips, all->output, all->read};
    if (kind < 4)
        trp_tensor_release(tensors[kind]);
    else if (kind == 4)
        trp_model_release(all->model);
    else if (kind == 5)
        trp_builder_discard(all->builder);
    else if (kind == 6)
        trp_queue_destroy(all->queue);
    else if (kind == 7)
        trp_stream_destroy(all->stream);
    else if (kind == 8)
        trp_pending_release(all->endless);
    else if (kind == 9)
        trp_array_release(all->deferred);
    else
        all->exported->deleter(all->exported);
}

static bool refuses_all(const objects *all, trp_status expected)
{
    trp_input inputs[] = {{NULL, all->x}, {NULL, all->trips}};
    trp_completion completion = {sizeof completion, .queue = all->queue};
    trp_stream *s = all->stream;
    trp_tensor *tensor;
    const trp_status statuses[] = {
        trp_model_run(all->model, inputs, 2, &tensor, 1, NULL),
        trp_model_start(all->model, NULL, inputs, 2, &completion, NULL, NULL),
        trp_model_enable_batching(all->model, (int[]){0, -1}, (int[]){0}, 2, NULL),
        trp_array_status(trp_array_add(s, all->deferred, trp_array_int(s, 1)), NULL),
        trp_array_status(trp_array_ints(s, 16, (int64_t[16]){0}), NULL),
        trp_array_read(s, all->deferred, &tensor, NULL),
        trp_array_assign(s, all->deferred, all->deferred, NULL),
        trp_stream_wait(s, NULL),
    };
    bool refuses = true;
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++)
        refuses &= statuses[i] == expected;
    return refuses;
}

Test(lifetime, any_object_may_be_the_last_to_go)
{
    for (int last = 0; last < KINDS; last++) {
        restart_runtime(2);
        const objects all = make_objects();
        trp_runtime_destroy(runtime);
        cr_assert(refuses_all(&all, TRP_ERR_GONE));
        cr_assert_eq(trp_pending_result(all.endless, NULL, 0, NULL), TRP_ERR_CANCELLED);
        trp_pending_cancel(all.endless);
        cr_assert_eq(((float *)trp_tensor_data(all.output))[LENGTH - 1], 2);
        for (int i = 1; i <= KINDS; i++)
            release_one(&all, (last + i) % KINDS);
        runtime = NULL;
        queue = NULL;
    }
}

static void *release_all_but_the_inputs(void *all)
{
    for (int kind = 2; kind < KINDS; kind++)
        release_one(all, kind);
    return NULL;
}

Test(lifetime, another_thread_may_release_while_the_runtime_is_destroyed)
{
    for (int round = 0; round < 50; round++) {
        restart_runtime(2);
        objects all = make_objects();
        pthread_t collector;
        cr_assert_eq(pthread_create(&collector, NULL, release_all_but_the_inputs, &all), 0);
        trp_runtime_destroy(runtime);
        pthread_join(collector, NULL);
        release_one(&all, 0);
        release_one(&all, 1);
        runtime = NULL;
        queue = NULL;
    }
}

Test(lifetime, a_forked_child_neither_hangs_nor_touches_the_parent)
{
    const objects all = make_objects();
    for (int round = 0; round < 10; round++) {
        pid_t child = fork();
        if (child == 0) {
            bool refuses = refuses_all(&all, TRP_ERR_FORKED) && !trp_queue_pop(queue);
            trp_pending_cancel(all.endless);
            for (int kind = 4; kind < KINDS; kind++)
                if (kind != 5 && kind != 10)
                    release_one(&all, kind);
            trp_tensor_release(all.output);
            trp_runtime_destroy(runtime);
            _exit(!refuses);
        }
        int status;
        cr_assert(waitpid(child, &status, 0) == child && status == 0);
        cr_assert_eq(poll(&(struct pollfd){trp_queue_fd(queue), POLLIN}, 1, 0), 1);
    }
    cr_assert_eq(trp_pending_result(all.endless, NULL, 0, NULL), TRP_ERR_ARGUMENT);
    trp_runtime_destroy(runtime);
    for (int kind = 0; kind < KINDS; kind++)
        release_one(&all, kind);
    runtime = NULL;
    queue = NULL;
}

static void *take_the_lock(void *array)
{
    trp_array_status(array, NULL);
    return NULL;
}

static atomic_int deletions;

/* As one that needs Python's lock would, it waits for a thread that is in an eager call. */
static void delete_after_another_thread(DLManagedTensor *managed)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, take_the_lock, managed->manager_ctx) == 0)
        deletions += pthread_join(thread, NULL) == 0;
}

Test(lifetime, a_deleter_runs_under_no_lock_and_exported_strides_are_not_negative)
{
    static float elements[LENGTH] = {1, 2, 3};
    trp_stream *s;
    cr_assert_eq(trp_stream_create(runtime, NULL, &s, NULL), TRP_OK);
    DLManagedTensor given = {{elements, {kDLCPU}, 1, {kDLFloat, 32, 1}, (int64_t[]){LENGTH}},
                             trp_array_int(s, 0),
                             delete_after_another_thread};
    trp_scope scope = trp_scope_begin(s);
    trp_array *x = trp_array_from_dlpack(s, &given);
    trp_array *root = trp_array_keep(trp_array_sqrt(s, x));
    DLManagedTensor *exported;
    cr_assert_eq(
        trp_array_to_dlpack(s, trp_array_slice(s, x, 0, 2, INT64_MIN, -1), &exported, NULL),
        TRP_OK);
    cr_assert(exported->dl_tensor.strides[0] == 1 && *(float *)exported->dl_tensor.data == 3);
    exported->deleter(exported);
    trp_scope_end(s, scope);
    cr_assert_eq(trp_stream_wait(s, NULL), TRP_OK);
    AWAIT(deletions == 1);
    trp_array_release(root);
    trp_stream_destroy(s);
}

Test(lifetime, a_trace_whose_reader_has_left_is_an_error)
{
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[1]);
    cr_assert_eq(
        trp_trace_start(runtime, &(trp_trace_options){sizeof(trp_trace_options), path}, NULL),
        TRP_OK);
    close(ends[0]);
    close(ends[1]);
    cr_assert_eq(trp_trace_stop(runtime, NULL), TRP_ERR_IO);
}
