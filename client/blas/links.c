#include "client/blas/links.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/param.h>

#include "common/clock.h"

/* A few calls at once fill the bus, and each link may pin a buffer. */
#define LINK_COUNT 4
#define CONNECT_TIMEOUT_MS 2000
/* For one request, which is a panel: some milliseconds on a GPU, and a few seconds on one core. */
#define DEADLINE_MS 10000
/* After a failure the daemon is left alone, for twice as long each time. */
#define FIRST_PAUSE_MS 1000
#define LONGEST_PAUSE_MS 64000

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    ck_blas_link links[LINK_COUNT];
    int lent, forks_waiting;
    int64_t pause_ms, paused_until_ms;
    bool warned;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static int64_t now_ms(void)
{
    return ck_now_ns() / 1000000;
}

static void disconnect(ck_blas_link *link)
{
    cktile_disconnect(link->client);
    link->client = NULL;
    link->buffer = NULL;
    link->buffer_bytes = 0;
}

/* A fork waits for the calls under way, so that the child finds every client whole and can close it. */
static void before_fork(void)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&pool.lock);
    pool.forks_waiting++;
    while (pool.lent > 0)
        pthread_cond_wait(&pool.changed, &pool.lock);
    pthread_setcancelstate(cancel_state, NULL);
}

static void after_fork_in_parent(void)
{
    pool.forks_waiting--;
    pthread_cond_broadcast(&pool.changed);
    pthread_mutex_unlock(&pool.lock);
}

static void after_fork_in_child(void)
{
    for (int i = 0; i < LINK_COUNT; i++)
        disconnect(&pool.links[i]);
    pool.forks_waiting = 0;
    /* Its waiters were the parent's other threads. */
    pthread_cond_init(&pool.changed, NULL);
    pthread_mutex_unlock(&pool.lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void pause_after(const char *cause)
{
    pthread_mutex_lock(&pool.lock);
    const bool warns = !pool.warned;
    pool.warned = true;
    if (now_ms() >= pool.paused_until_ms) {
        pool.pause_ms = pool.pause_ms ? MIN(2 * pool.pause_ms, LONGEST_PAUSE_MS) : FIRST_PAUSE_MS;
        pool.paused_until_ms = now_ms() + pool.pause_ms;
    }
    pthread_mutex_unlock(&pool.lock);
    if (warns)
        fprintf(stderr, "cktile-blas: using the next BLAS: %s\n", cause);
}

static ck_blas_link *take_free_link(void)
{
    pthread_mutex_lock(&pool.lock);
    while (pool.lent == LINK_COUNT || pool.forks_waiting > 0)
        pthread_cond_wait(&pool.changed, &pool.lock);
    ck_blas_link *link = NULL;
    if (now_ms() >= pool.paused_until_ms) {
        for (link = pool.links; link->lent;)
            link++;
        link->lent = true;
        pool.lent++;
    }
    pthread_mutex_unlock(&pool.lock);
    return link;
}

ck_blas_link *ck_link_borrow(void)
{
    ck_blas_link *link = take_free_link();
    if (!link || (link->client && cktile_process(link->client, 0) == CKTILE_OK))
        return link;
    /* The daemon may have been restarted since the last call. */
    disconnect(link);
    const cktile_connect_options options = {
        .size = sizeof options, .timeout_ms = CONNECT_TIMEOUT_MS, .deadline_ms = DEADLINE_MS};
    cktile_error error;
    cktile_info *info = NULL;
    if (cktile_connect(&options, &link->client, &error) != CKTILE_OK) {
        pause_after(error.message);
        ck_link_return(link);
        return NULL;
    }
    if (cktile_get_info(link->client, 0, &info) != CKTILE_OK) {
        ck_link_fail(link);
        return NULL;
    }
    link->f64_flops = info->f64_flops;
    cktile_release(info);
    return link;
}

bool ck_link_reserve(ck_blas_link *link, size_t bytes)
{
    if (bytes <= link->buffer_bytes)
        return true;
    cktile_free(link->client, link->buffer);
    void *memory;
    const bool allocated = cktile_alloc(link->client, bytes, &memory) == CKTILE_OK;
    link->buffer = allocated ? memory : NULL;
    link->buffer_bytes = allocated ? bytes : 0;
    return allocated;
}

void ck_link_fail(ck_blas_link *link)
{
    pause_after(cktile_last_result(link->client)->message);
    disconnect(link);
    ck_link_return(link);
}

void ck_link_return(ck_blas_link *link)
{
    pthread_mutex_lock(&pool.lock);
    if (link->client)
        pool.pause_ms = 0;
    link->lent = false;
    pool.lent--;
    pthread_cond_broadcast(&pool.changed);
    pthread_mutex_unlock(&pool.lock);
}
