#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/e2e/service/cases.h"

enum {
    POLL_MICROSECONDS = 5000,
    MAX_POLLS = 12000,
};

test_daemon server;
static int descriptors_at_start;

void await_step(int polls, const char *condition)
{
    if (polls == MAX_POLLS)
        ck_abort_msg("it never came true that %s", condition);
    usleep(POLL_MICROSECONDS);
}

static char *process_file(const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", server.pid, name);
    return scratch_read(path);
}

int64_t resident_bytes(void)
{
    char *status = process_file("status");
    const char *line = strstr(status, "VmRSS:");
    int64_t kib = line ? strtoll(line + strlen("VmRSS:"), NULL, 10) : 0;
    free(status);
    ck_assert_int_gt(kib, 0);
    return kib * 1024;
}

static int count_mappings(const char *name)
{
    char *maps = process_file("maps");
    int count = 0;
    for (const char *at = strstr(maps, name); at; at = strstr(at + 1, name))
        count++;
    free(maps);
    return count;
}

/* The library shares one of its own for as long as it is connected. */
static int bounce_regions(void)
{
    return count_mappings("/memfd:cktile-bounce");
}

int mapped_regions(void)
{
    return count_mappings("/memfd:") - bounce_regions();
}

int open_descriptors(void)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", server.pid);
    DIR *folder = opendir(path);
    ck_assert_ptr_nonnull(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int64_t loop_processor_ns(void)
{
    char *times = process_file("schedstat");
    const int64_t ns = strtoll(times, NULL, 10);
    free(times);
    return ns;
}

int64_t processor_ns(void)
{
    clockid_t clock = 0;
    struct timespec used = {0};
    ck_assert(clock_getcpuclockid(server.pid, &clock) == 0 && clock_gettime(clock, &used) == 0);
    return used.tv_sec * INT64_C(1000000000) + used.tv_nsec;
}

/* Also one that waits for a core, and so uses no time. */
static bool has_runnable_thread(void)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", server.pid);
    glob_t found;
    ck_assert_int_eq(glob(pattern, 0, NULL, &found), 0);
    bool runnable = false;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "r");
        char state = 0;
        if (!file)
            continue; /* it has ended */
        runnable |= fscanf(file, "%*[^)]) %c", &state) == 1 && state == 'R';
        fclose(file);
    }
    globfree(&found);
    return runnable;
}

/* Not quite nothing, because a sanitizer's own thread wakes now and then. */
static bool rests(void)
{
    int64_t before = processor_ns();
    usleep(100000);
    return !has_runnable_thread() && processor_ns() - before < 300000;
}

void await_idle(void)
{
    for (int tries = 0; !rests(); tries++)
        ck_assert_msg(tries < 600, "the daemon keeps using the processor");
}

void await_baseline(void)
{
    AWAIT(info_of(client, 0)->connections == 1);
    AWAIT(info_of(client, 0)->memory_resident == 0);
    AWAIT(info_of(client, 0)->memory_working == 0);
    AWAIT(open_descriptors() == descriptors_at_start);
    AWAIT(bounce_regions() <= 1);
    AWAIT(mapped_regions() == 0);
}

void serve(const char *const *arguments)
{
    daemon_start(&server, arguments);
    session_open(server.address);
    descriptors_at_start = open_descriptors();
}

static void remove_names(void)
{
    const cktile_info *info = info_of(client, CKTILE_INFO_TENSORS);
    for (size_t i = 0; i < info->tensor_count; i++)
        EXPECT_OK(cktile_tensor_remove(client, info->tensors[i]->name, NULL));
}

static void check_and_stop(void)
{
    if (server.pid != 0 && client) {
        session_tidy();
        remove_names();
        check_product((product_case){3, 4, 5, .a = CKTILE_F32});
        await_baseline();
    }
    session_close();
    daemon_stop(&server);
}

TCase *service_case(Suite *suite, const char *name)
{
    TCase *tcase = test_case(suite, name);
    tcase_add_checked_fixture(tcase, NULL, check_and_stop);
    return tcase;
}

static void disconnect(void *connected)
{
    cktile_disconnect(connected);
}

cktile_client *stranger(void)
{
    cktile_client *other = connect_to(server.tcp_address);
    session_defer(disconnect, other);
    ck_assert_str_ne(info_of(other, 0)->tenant, info_of(client, 0)->tenant);
    return other;
}

void synchronize(void)
{
    info_of(client, 0);
}

gate *gate_close(shape of)
{
    gate *closed = NEW(gate, 1);
    closed->tensor = CKTILE_RESIDENT(tensor_new(CKTILE_F32, of.rank, of.lengths, 0));
    closed->contents = array_random(CKTILE_F32, of, PACKED, SMALL_INTEGERS);
    EXPECT_OK(cktile_tensor_name(closed->tensor.tensor, "gate", 0, NULL));
    closed->holder = wire_open(server.address);
    wire_send(closed->holder, copy_request(1, streamed(0, CKTILE_F32, of), by_name("gate")));
    ck_assert_int_eq(wire_peek(closed->holder)->body_case, CKWIRE__SERVER_MESSAGE__BODY_NEED);
    return closed;
}

void gate_open(gate *closed)
{
    WIRE_EXPECT(wire_serve(closed->holder, 1, &closed->contents), CKTILE_OK, "");
}
