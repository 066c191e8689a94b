#include "fixture.h"

#include <dlpack/dlpack.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

EAGER_SUITE(streams);

Test(streams, a_late_error_reaches_dependents_and_nothing_else)
{
    trp_array *x = arange(s, TRP_F32, LARGE);
    trp_array *past_the_end = trp_array_add(s, arange(s, TRP_I64, LARGE), trp_array_int(s, 1));
    trp_array *picked = TRP_ARRAY_OP(s, "Gather", x, past_the_end);
    cr_assert_eq(trp_array_dims(picked)[0], LARGE);
    trp_array *dependent = trp_array_sum(s, trp_array_sqrt(s, picked), 0);
    cr_assert_eq(element(s, trp_array_add(s, x, x), 4), 8);
    expect_failure(dependent, TRP_ERR_RANGE, "Gather");
    cr_assert_eq(trp_stream_wait(s, NULL), TRP_ERR_RANGE);
    cr_assert_eq(trp_stream_wait(s, NULL), TRP_OK);
}

Test(streams, work_on_a_shared_array_follows_the_order_of_the_calls)
{
    trp_stream *other;
    cr_assert_eq(trp_stream_create(runtime, NULL, &other, NULL), TRP_OK);
    trp_array *x = arange(s, TRP_I64, LARGE), *seen[200];
    for (int i = 0; i < 200; i++) {
        trp_stream *writer = i % 3 ? s : other, *reader = i % 2 ? s : other;
        cr_assert_eq(trp_array_update(writer, "Add", x, trp_array_int(writer, 1), NULL), TRP_OK);
        seen[i] = TRP_ARRAY_OP(reader, "ReduceMin", x);
    }
    for (int i = 200; i-- > 0;)
        cr_assert_eq(element(s, seen[i], 0), i + 1);
    trp_stream_destroy(other);
}

Test(streams, work_starts_though_nobody_waits)
{
    trp_array *x = arange(s, TRP_I64, LARGE);
    trp_array *failing = TRP_ARRAY_OP(s, "Gather", x, trp_array_add(s, x, x));
    while (trp_array_status(failing, NULL) == TRP_OK)
        usleep(1000);
    cr_assert_eq(trp_array_status(failing, NULL), TRP_ERR_RANGE);
}

Test(streams, a_kept_array_outlives_its_stream)
{
    trp_stream *other;
    cr_assert_eq(trp_stream_create(runtime, NULL, &other, NULL), TRP_OK);
    trp_array *kept = trp_array_keep(trp_array_sqrt(other, arange(other, TRP_F32, LARGE)));
    trp_stream_destroy(other);
    cr_assert_eq(element(s, kept, 16), 4);
    trp_array_release(kept);
}

static void *use_own_stream(void *shared)
{
    trp_stream *stream;
    cr_assert_eq(trp_stream_create(runtime, NULL, &stream, NULL), TRP_OK);
    for (int i = 0; i < 100; i++) {
        trp_scope scope = trp_scope_begin(stream);
        trp_array *scaled = trp_array_mul(stream, shared, trp_array_int(stream, i));
        cr_assert_eq(element(stream, TRP_ARRAY_OP(stream, "ReduceMax", scaled), 0),
                     2.0 * i * (LARGE - 1));
        trp_scope_end(stream, scope);
    }
    trp_stream_destroy(stream);
    return NULL;
}

Test(streams, threads_share_a_pending_array)
{
    trp_array *x = arange(s, TRP_I64, LARGE);
    trp_array *doubled = trp_array_add(s, x, x);
    pthread_t threads[8];
    for (size_t i = 0; i < 8; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, use_own_stream, doubled), 0);
    for (size_t i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
}

Test(streams, a_read_follows_a_write_to_another_array_over_the_same_memory)
{
    static float data[LARGE];
    trp_array *a = trp_array_wrap(s, TRP_F32, 1, (int64_t[]){LARGE}, NULL, data);
    trp_array *b = trp_array_wrap(s, TRP_F32, 1, (int64_t[]){LARGE}, NULL, data);
    for (int round = 1; round <= 20; round++) {
        cr_assert_eq(trp_array_assign(s, a, trp_array_int(s, round), NULL), TRP_OK);
        cr_assert_eq(element(s, b, LARGE - 1), round);
        cr_assert_eq(trp_array_assign(s, a, trp_array_int(s, 0), NULL), TRP_OK);
        cr_assert_eq(trp_array_dims(TRP_ARRAY_OP(s, "NonZero", b))[1], 0);
    }
}

static void *repeat_tiny_calls(void *shared)
{
    trp_stream *stream;
    cr_assert_eq(trp_stream_create(runtime, NULL, &stream, NULL), TRP_OK);
    for (int i = 0; i < 2000; i++) {
        trp_scope scope = trp_scope_begin(stream);
        trp_array *head = trp_array_slice(stream, shared, 0, 0, 100 + i % 3, 1);
        trp_array *sum = trp_array_add(stream, head, trp_array_int(stream, i));
        if (element(stream, sum, 99) != 2 * 99 + i)
            cr_assert_fail("round %d", i);
        trp_scope_end(stream, scope);
    }
    trp_array_release(shared);
    trp_stream_destroy(stream);
    return NULL;
}

Test(streams, threads_repeat_tiny_calls_on_an_array_that_the_last_one_frees)
{
    trp_scope scope = trp_scope_begin(s);
    trp_array *x = arange(s, TRP_I64, LARGE), *doubled = trp_array_add(s, x, x);
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, repeat_tiny_calls, trp_array_keep(doubled)),
                     0);
    trp_scope_end(s, scope);
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

Test(streams, a_caller_cannot_run_far_ahead)
{
    trp_array *x = arange(s, TRP_I64, LARGE);
    for (int i = 0; i < 5000; i++) {
        cr_assert_eq(trp_array_update(s, "Add", x, x, NULL), TRP_OK);
        cr_assert_lt(heap.live, 1500);
    }
}

Test(streams, a_tensor_that_comes_back_keeps_its_order_with_its_array)
{
    trp_array *x = trp_array_add(s, arange(s, TRP_F32, LARGE), trp_array_int(s, 0));
    trp_tensor *shared;
    cr_assert_eq(trp_array_read(s, x, &shared, NULL), TRP_OK);
    trp_array *again = trp_array_from_tensor(s, shared);
    trp_array *doubled = trp_array_add(s, again, again);
    cr_assert_eq(trp_array_assign(s, x, trp_array_int(s, 103), NULL), TRP_OK);
    cr_assert_eq(element(s, doubled, 3), 6);
    cr_assert_eq(element(s, again, 3), 103);
}

static pthread_mutex_t interpreter_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int deletions;

static void delete_under_lock(DLManagedTensor *managed)
{
    (void)managed;
    pthread_mutex_lock(&interpreter_lock);
    deletions++;
    pthread_mutex_unlock(&interpreter_lock);
}

/* The last use of a tensor is in turn a task that is waited for, one that a worker has got to
 * first, and the scope. */
static void multiply_under_lock(size_t workers)
{
    static float elements[200 * 200];
    int64_t dims[] = {200, 200};
    DLManagedTensor given[12];
    trp_runtime *own;
    trp_stream *stream;
    cr_assert_eq(trp_runtime_create(&(trp_runtime_options){sizeof(trp_runtime_options), workers},
                                    &own, NULL),
                 TRP_OK);
    cr_assert_eq(trp_stream_create(own, NULL, &stream, NULL), TRP_OK);
    deletions = 0;
    pthread_mutex_lock(&interpreter_lock);
    for (int i = 0; i < 12; i++) {
        given[i] = (DLManagedTensor){
            {elements, {kDLCPU}, 2, {kDLFloat, 32, 1}, dims}, NULL, delete_under_lock};
        trp_scope scope = trp_scope_begin(stream);
        trp_array *x = trp_array_from_dlpack(stream, &given[i]);
        if (i % 3 != 2)
            trp_array_matmul(stream, x, x);
        trp_scope_end(stream, scope);
        if (i % 3 == 1)
            usleep(3000);
        cr_assert_eq(trp_stream_wait(stream, NULL), TRP_OK);
    }
    pthread_mutex_unlock(&interpreter_lock);
    while (deletions < 12)
        usleep(1000);
    trp_stream_destroy(stream);
    trp_runtime_destroy(own);
    cr_assert_eq(deletions, 12);
}

Test(streams, a_thread_may_wait_while_it_holds_a_lock_that_deleters_take)
{
    multiply_under_lock(1);
    multiply_under_lock(2);
}
