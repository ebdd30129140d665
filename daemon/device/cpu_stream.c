#include "daemon/device/cpu_stream.h"

#include "common/clock.h"
#include "common/thread.h"
#include "daemon/device/backend.h"

#include <stdlib.h>
#include <sys/eventfd.h>

struct ck_cpu_stream {
    pthread_t thread;
    int wake_fd;
    pthread_mutex_t lock;
    pthread_cond_t filled, emptied, progressed;
    STAILQ_HEAD(, ck_cpu_work) queue;  /* work stays at its head while it runs */
    STAILQ_HEAD(, ck_cpu_work) passed; /* fences that are done */
    uint64_t fences_made, fences_passed;
    bool closing;
};

typedef struct waiting {
    ck_cpu_work work;
    ck_cpu_stream *other;
    uint64_t fences;
} waiting;

/* With the lock held. */
static void pass(ck_cpu_stream *stream, ck_cpu_work *fence)
{
    fence->clock_ns = ck_now_ns();
    STAILQ_INSERT_TAIL(&stream->passed, fence, link);
    stream->fences_passed++;
    pthread_cond_broadcast(&stream->progressed);
    eventfd_write(stream->wake_fd, 1);
}

/* With the lock held, which it lets go of meanwhile. */
static void run_first(ck_cpu_stream *stream)
{
    ck_cpu_work *work = STAILQ_FIRST(&stream->queue);
    if (work->run) {
        pthread_mutex_unlock(&stream->lock);
        work->run(work);
        pthread_mutex_lock(&stream->lock);
    }
    STAILQ_REMOVE_HEAD(&stream->queue, link);
    if (work->run)
        free(work);
    else
        pass(stream, work);
}

static void *serve(void *argument)
{
    ck_cpu_stream *stream = argument;
    pthread_mutex_lock(&stream->lock);
    while (!stream->closing) {
        if (!STAILQ_EMPTY(&stream->queue)) {
            run_first(stream);
            continue;
        }
        pthread_cond_signal(&stream->emptied);
        pthread_cond_wait(&stream->filled, &stream->lock);
    }
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static void destroy(ck_cpu_stream *stream)
{
    pthread_cond_destroy(&stream->progressed);
    pthread_cond_destroy(&stream->emptied);
    pthread_cond_destroy(&stream->filled);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

ck_status ck_cpu_stream_open(int wake_fd, ck_cpu_stream **stream, ck_error *error)
{
    ck_cpu_stream *made = calloc(1, sizeof *made);
    if (!made)
        return ck_out_of_memory(error);
    made->wake_fd = wake_fd;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->filled, NULL);
    pthread_cond_init(&made->emptied, NULL);
    pthread_cond_init(&made->progressed, NULL);
    STAILQ_INIT(&made->queue);
    STAILQ_INIT(&made->passed);
    const ck_status status = ck_thread_start(&made->thread, "cktile-stream", serve, made, error);
    if (status == CK_OK)
        *stream = made;
    else
        destroy(made);
    return status;
}

void ck_cpu_stream_close(ck_cpu_stream *stream)
{
    if (!stream)
        return;
    ck_cpu_stream_drain(stream);
    pthread_mutex_lock(&stream->lock);
    stream->closing = true;
    pthread_cond_signal(&stream->filled);
    pthread_mutex_unlock(&stream->lock);
    pthread_join(stream->thread, NULL);
    destroy(stream);
}

bool ck_cpu_stream_is_idle(ck_cpu_stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    const bool idle = STAILQ_EMPTY(&stream->queue);
    pthread_mutex_unlock(&stream->lock);
    return idle;
}

void ck_cpu_stream_push(ck_cpu_stream *stream, ck_cpu_work *work)
{
    pthread_mutex_lock(&stream->lock);
    const bool passes = !work->run && STAILQ_EMPTY(&stream->queue);
    if (passes)
        pass(stream, work);
    else
        STAILQ_INSERT_TAIL(&stream->queue, work, link);
    pthread_mutex_unlock(&stream->lock);
    if (!passes)
        pthread_cond_signal(&stream->filled);
}

ck_status ck_cpu_stream_fence(ck_cpu_stream *stream, ck_error *error)
{
    ck_cpu_work *fence = calloc(1, sizeof *fence);
    if (!fence)
        return ck_out_of_memory(error);
    stream->fences_made++;
    ck_cpu_stream_push(stream, fence);
    return CK_OK;
}

static void await_fences(const ck_cpu_work *work)
{
    const waiting *self = (const waiting *)work;
    pthread_mutex_lock(&self->other->lock);
    while (self->other->fences_passed < self->fences)
        pthread_cond_wait(&self->other->progressed, &self->other->lock);
    pthread_mutex_unlock(&self->other->lock);
}

ck_status ck_cpu_stream_wait(ck_cpu_stream *stream, ck_cpu_stream *other, ck_error *error)
{
    if (ck_cpu_stream_is_idle(other))
        return CK_OK;
    waiting *work = malloc(sizeof *work);
    if (!work)
        return ck_out_of_memory(error);
    *work = (waiting){{.run = await_fences}, other, other->fences_made};
    ck_cpu_stream_push(stream, &work->work);
    return CK_OK;
}

bool ck_cpu_stream_poll(ck_cpu_stream *stream, int64_t *clock_ns)
{
    pthread_mutex_lock(&stream->lock);
    ck_cpu_work *fence = STAILQ_FIRST(&stream->passed);
    if (fence)
        STAILQ_REMOVE_HEAD(&stream->passed, link);
    pthread_mutex_unlock(&stream->lock);
    if (!fence)
        return false;
    *clock_ns = fence->clock_ns;
    free(fence);
    return true;
}

void ck_cpu_stream_drain(ck_cpu_stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    while (!STAILQ_EMPTY(&stream->queue))
        pthread_cond_wait(&stream->emptied, &stream->lock);
    pthread_mutex_unlock(&stream->lock);
    for (int64_t ignored; ck_cpu_stream_poll(stream, &ignored);)
        continue;
}
