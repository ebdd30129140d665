/* How tenants share a device whose work takes no time, and the parts that this rests on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/startup.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"
#include "tests/support/suite.h"
#include "tests/unit/watched.h"

/* A product's M tells whose it is. */
enum {
    ALICE = 8,
    BOB = 16,
    SESSIONS = 9,
};

static ck_error error;
static ck_peer peers[SESSIONS];
static int session_count;
static const char *refusal; /* that is expected */
static int64_t allocated, allocated_most;

static void on_done(ck_peer *peer, uint64_t id, const ck_done *done)
{
    (void)peer, (void)id;
    ck_assert_msg(refusal ? strstr(done->message, refusal) != NULL : done->status == CK_OK, "%s",
                  done->message);
}

/* Slices are so long that what the work really takes counts for nothing beside its estimate. */
static void open_engine(int64_t slice_us, ck_quotas *quotas)
{
    watched_open(64 * CK_MIB, slice_us, quotas);
    watched.idle = true;
}

static void close_engine(void)
{
    for (int i = 0; i < session_count; i++)
        ck_session_close(peers[i].session);
    watched_close();
}

static void create(ck_session *session, uint64_t id, int64_t rows)
{
    ck_session_submit(session, &(ck_request){CK_REQUEST_CREATE, .id = id, .handle = id,
                                             .create = {CK_F32, 2, (int64_t[]){rows, 8}}});
    watched_finish();
}

static ck_session *join(int64_t whose)
{
    ck_session *session = NULL;
    peers[session_count].done = on_done;
    ck_assert_int_eq(ck_session_open(watched.engine, whose == ALICE ? "alice" : "bob",
                                     &peers[session_count++], &session, &error),
                     CK_OK);
    create(session, 1, 1);
    create(session, 2, whose);
    return session;
}

static void multiply(ck_session *session, int64_t whose, int64_t k, int count)
{
    const int64_t none[] = {0, 0};
    const ck_operand_spec a = {CK_SPEC_ID,     .id = 1,           .has_layout = true,
                               .rank = 2,      .stride_count = 2, .lengths = (int64_t[]){whose, k},
                               .strides = none};
    ck_operand_spec b = a;
    b.lengths = (int64_t[]){k, 8};
    const ck_task_spec task = {ck_operations[CK_GEMM],
                               {.gemm = {.alpha = 1}},
                               .operands = {&a, &b, &(ck_operand_spec){CK_SPEC_ID, .id = 2}}};
    for (int i = 0; i < count; i++)
        ck_session_submit(session, &(ck_request){CK_GEMM, .id = 10 + i, .tasks = &task, .task_count = 1});
}

static const char *const weights[] = {"1", "3"};

START_TEST(device_time_goes_by_weight_and_not_by_connections)
{
    ck_quotas quotas = {0};
    ck_assert_int_eq(ck_quotas_set(&quotas, "bob", "tenant_weight", weights[_i], &error), CK_OK);
    open_engine(100000000, &quotas);
    for (int i = 0; i < SESSIONS; i++)
        join(i ? ALICE : BOB);
    for (int i = 0; i < SESSIONS; i++)
        multiply(peers[i].session, i ? ALICE : BOB, INT64_C(1) << 43, 1);
    while (watched.products[ALICE] + watched.products[BOB] < 600)
        ck_engine_step(watched.engine);
    /* Both have the same slices, since rows count as those of a whole tile. */
    ck_assert_double_eq_tol((double)watched.products[BOB] / (double)watched.products[ALICE],
                            strtod(weights[_i], NULL), 0.2);
    close_engine();
    ck_quotas_clear(&quotas);
}
END_TEST

START_TEST(a_tiny_product_passes_a_tenant_s_medium_ones)
{
    open_engine(1000000, &(ck_quotas){0});
    for (int i = 0; i < SESSIONS; i++)
        join(i ? ALICE : BOB);
    watched.frozen = true;
    /* Each takes about a seventh of a slice. */
    for (int i = 1; i < SESSIONS; i++)
        multiply(peers[i].session, ALICE, 1 << 21, 20);
    watched_settle();
    ck_assert(watched.products[ALICE] >= 4 && watched.products[ALICE] <= 8);
    multiply(peers[0].session, BOB, 8, 1);
    watched_settle();
    ck_assert_int_eq(watched.products[BOB], 1);
    ck_assert_int_eq(watched.streams[BOB] & watched.streams[ALICE], 0);
    watched_finish();
    close_engine();
}
END_TEST

/* A slice may take a second, and by its rates the device needs a few milliseconds for all of it. */
static const struct {
    double launch_seconds, whole_seconds;
    int slices;
} prices[] = {{0, 1.4, 1}, {0, 1.6, 2}, {0, 100, 128}, {2, 0, 1}, {2, 7, 16}, {3, 0, 0}};

START_TEST(slices_are_as_long_as_the_back_end_s_price_allows)
{
    const int64_t k = 1 << 20;
    open_engine(1000000, &(ck_quotas){0});
    ck_session *session = join(BOB);
    watched.launch_seconds = prices[_i].launch_seconds;
    watched.depth_seconds = prices[_i].whole_seconds / (double)k;
    refusal = prices[_i].slices ? NULL : "would hold the device for about 3000.0 ms";
    multiply(session, BOB, k, 1);
    watched_finish();
    ck_assert_int_eq(watched.products[BOB], prices[_i].slices);
    close_engine();
}
END_TEST

START_TEST(a_last_slice_that_costs_more_shortens_them_all)
{
    const int64_t k = (1 << 20) - 1;
    open_engine(1000000, &(ck_quotas){0});
    watched.odd_seconds = 30.0 / (double)k;
    multiply(join(BOB), BOB, k, 1);
    watched_finish();
    ck_assert_int_eq(watched.products[BOB], 32);
    close_engine();
}
END_TEST

START_TEST(a_large_tensor_is_cleared_in_slices)
{
    open_engine(100, &(ck_quotas){0});
    create(join(BOB), 3, CK_MIB);
    ck_assert_int_le(watched.zeroed_most, ck_aligned((int64_t)(100e-6 * watched.backend->info.rates.bytes)));
    close_engine();
}
END_TEST

START_TEST(a_large_tensor_is_allocated_off_the_loop)
{
    open_engine(0, &(ck_quotas){0});
    ck_session *session = join(BOB);
    create(session, 3, 3 * CK_MIB / 2);
    ck_assert_int_ge(ck_engine_usage(watched.engine)->memory_resident, 48 * CK_MIB);
    ck_assert_int_le(watched.allocated_most, 2 * CK_MIB);
    close_engine();
}
END_TEST

START_TEST(a_large_tensor_that_the_device_refuses_says_why)
{
    open_engine(0, &(ck_quotas){0});
    ck_session *session = join(BOB);
    watched.full = true;
    refusal = "the device is full";
    create(session, 3, 3 * CK_MIB / 2);
    ck_assert_int_lt(ck_engine_usage(watched.engine)->memory_resident, CK_MIB);
    close_engine();
}
END_TEST

/* ---- The pool ---- */

static ck_status count_allocate(ck_backend *on, ck_memory_kind kind, int64_t bytes, void **memory,
                                ck_error *fault)
{
    (void)on, (void)kind, (void)fault;
    allocated_most = ck_max(allocated_most, allocated += bytes);
    *memory = malloc(bytes);
    return CK_OK;
}

static void count_release(ck_backend *on, ck_memory_kind kind, void *memory, int64_t bytes)
{
    (void)on, (void)kind;
    allocated -= bytes;
    free(memory);
}

START_TEST(blocks_stay_apart_and_the_pool_within_its_capacity)
{
    enum {
        SLOTS = 300
    };
    ck_backend counting = {&(ck_backend_ops){.allocate = count_allocate, .release = count_release},
                           .info.gpu = _i};
    ck_pool pool = {&counting, .capacity = 4 * CK_MIB, .slab_bytes = 256 * CK_KIB};
    ck_heap heaps[2] = {{.lasting = true}};
    ck_block *blocks[SLOTS] = {NULL};
    test_random random = {1};
    int refused = 0;
    for (int step = 0; step < 20000; step++) {
        const int slot = (int)random_between(&random, 0, SLOTS - 1);
        for (int64_t at = 0; blocks[slot] && at < blocks[slot]->bytes; at += CK_MEMORY_ALIGNMENT)
            if (memcmp(blocks[slot]->memory + at, &slot, sizeof slot) != 0)
                ck_abort_msg("two blocks overlap");
        ck_block_free(blocks[slot]);
        blocks[slot] = NULL;
        const int64_t bytes = random_between(&random, 1, 1 << random_between(&random, 8, 18));
        refused += ck_heap_take(&pool, &heaps[slot % 2], bytes, INT64_MAX, &blocks[slot], &error) != CK_OK;
        for (int64_t at = 0; blocks[slot] && at < blocks[slot]->bytes; at += CK_MEMORY_ALIGNMENT)
            memcpy(blocks[slot]->memory + at, &slot, sizeof slot);
    }
    ck_assert(refused > 0 && refused < 10000);
    ck_assert_int_le(allocated_most, pool.capacity);
    ck_assert_int_eq(allocated, heaps[0].held + heaps[1].held + pool.spare_bytes);
    for (int slot = 0; slot < SLOTS; slot++)
        ck_block_free(blocks[slot]);
    ck_pool_trim(&pool, 0);
    ck_assert(allocated == 0 && pool.used == 0 && heaps[0].held == 0 && !heaps[1].gaps);
}
END_TEST

typedef struct item {
    ck_node node;
    int key;
} item;

static int64_t comparisons;

static int by_key(const ck_node *a, const ck_node *b)
{
    comparisons++;
    return CK_COMPARE(((const item *)a)->key, ((const item *)b)->key);
}

/* It holds the pool's gaps, names and deadlines, all of which a client can make in any order. */
START_TEST(a_tree_stays_shallow_when_it_is_filled_in_order)
{
    enum {
        ITEMS = 1 << 15
    };
    static item items[ITEMS];
    ck_node *tree = NULL;
    for (int i = 0; i < ITEMS; i++) {
        items[i].key = i;
        ck_tree_insert(&tree, &items[i].node, by_key);
    }
    for (int i = 1; i < ITEMS; i += 2)
        ck_tree_remove(&tree, &items[i].node, by_key);
    bool right = ck_tree_first(tree) == &items[0].node && ck_tree_last(tree) == &items[ITEMS - 2].node;
    for (int i = 0; i < ITEMS - 2; i++)
        right &= ck_tree_find(tree, &items[i].node, by_key) == (i % 2 ? NULL : &items[i].node) &&
                 ck_tree_from(tree, &items[i].node, by_key) == &items[i + i % 2].node &&
                 ck_tree_after(tree, &items[i].node, by_key) == &items[i + 2 - i % 2].node;
    ck_assert(right);
    ck_assert_int_lt(comparisons, INT64_C(200) * ITEMS);
}
END_TEST

/* ---- A GPU that no runtime offers ---- */

static const struct {
    const char *vendor, *class;
    bool is_gpu;
} devices[] = {{"0x10de", "0x030200", true},
               {"0x1002", "0x120000", true},
               {"0x10de", "0x040300", false},
               {"0x1a03", "0x030000", false}};

static void write_fact(const char *folder, const char *name, const char *text)
{
    char path[2 * SCRATCH_PATH_BYTES];
    snprintf(path, sizeof path, "%s/0000:3b:00.0", folder);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "%s/0000:3b:00.0/%s", folder, name);
    FILE *file = fopen(path, "we");
    ck_assert(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

START_TEST(a_gpu_is_found_on_the_bus)
{
    char folder[SCRATCH_PATH_BYTES], address[32];
    scratch_make(folder);
    write_fact(folder, "vendor", devices[_i].vendor);
    write_fact(folder, "class", devices[_i].class);
    ck_assert_int_eq(ck_find_gpu(folder, address), devices[_i].is_gpu);
    ck_assert(!devices[_i].is_gpu || strcmp(address, "0000:3b:00.0") == 0);
    scratch_remove(folder);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sharing");
    TCase *tcase = test_case(suite, "sharing");
    ADD_TABLE_TEST(tcase, device_time_goes_by_weight_and_not_by_connections, weights);
    tcase_add_test(tcase, a_tiny_product_passes_a_tenant_s_medium_ones);
    tcase_add_loop_test(tcase, slices_are_as_long_as_the_back_end_s_price_allows, 0, COUNT_OF(prices));
    tcase_add_test(tcase, a_last_slice_that_costs_more_shortens_them_all);
    tcase_add_test(tcase, a_large_tensor_is_cleared_in_slices);
    tcase_add_test(tcase, a_large_tensor_is_allocated_off_the_loop);
    tcase_add_test(tcase, a_large_tensor_that_the_device_refuses_says_why);
    tcase_add_loop_test(tcase, blocks_stay_apart_and_the_pool_within_its_capacity, 0, 2);
    tcase_add_test(tcase, a_tree_stays_shallow_when_it_is_filled_in_order);
    ADD_TABLE_TEST(tcase, a_gpu_is_found_on_the_bus, devices);
    return suite;
}
