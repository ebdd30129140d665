/* Plans: a launch list with the addresses of one operation. The lists that were used last are kept. */
#include <stdlib.h>
#include <string.h>

#include "daemon/device/hip.h"

#define CACHE_BYTES (32 << 20)
#define MOST_PRICED_KEY_BYTES (4 << 10)

static void put(ck_cached_list *entry)
{
    if (--entry->references > 0)
        return;
    ck_launch_list_free(&entry->list);
    free(entry);
}

static void evict(ck_plan_cache *cache, ck_cached_list *entry)
{
    LIST_REMOVE(entry, bucket_link);
    TAILQ_REMOVE(&cache->by_age, entry, age_link);
    cache->bytes -= entry->bytes;
    put(entry);
}

/* Drops the oldest launch lists, until `keep` bytes are left at most. */
static void trim(ck_plan_cache *cache, size_t keep)
{
    for (ck_cached_list *oldest = TAILQ_FIRST(&cache->by_age), *next = NULL; oldest && cache->bytes > keep;
         oldest = next) {
        next = TAILQ_NEXT(oldest, age_link);
        evict(cache, oldest);
    }
}

static size_t bucket_of(const ck_op_key *key)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < key->word_count; i++)
        hash = (hash + key->words[i] + (hash >> 32)) * UINT64_C(0x9E3779B97F4A7C15);
    return (hash >> 40) % CK_PLAN_BUCKETS;
}

static ck_status check_kernels(const ck_hip *hip, const ck_launch_list *list, ck_error *error)
{
    for (size_t i = 0; i < list->command_count; i++) {
        const ck_kernel *kernel = list->commands[i].kernel;
        if (kernel && !ck_hip_function_of(hip, kernel))
            return ck_fail(error, CK_FAILED_PRECONDITION, "kernel %s does not run on %s", kernel->info.name,
                           hip->backend.info.name);
    }
    return CK_OK;
}

static ck_status record(const ck_hip *hip, const ck_op_key *key, const ck_op *op, int64_t scratch_limit,
                        ck_cached_list **recorded, ck_error *error)
{
    const size_t key_bytes = key->word_count * sizeof *key->words;
    ck_cached_list *entry = malloc(sizeof *entry + key_bytes);
    if (!entry)
        return ck_out_of_memory(error);
    *entry = (ck_cached_list){.references = 1, .key_words = key->word_count};
    memcpy(entry->key, key->words, key_bytes);
    ck_launch_list *list = &entry->list;
    ck_status status = ck_launch_list_record(list, &hip->gpu, op, key, scratch_limit, error);
    if (status == CK_OK)
        status = check_kernels(hip, list, error);
    if (status != CK_OK) {
        put(entry);
        return status;
    }
    /* The list's arrays may have room for twice what they hold. */
    entry->bytes =
        sizeof *entry + key_bytes +
        2 * (list->command_count * sizeof *list->commands + list->word_count * sizeof *list->words +
             list->relocation_count * sizeof *list->relocations);
    *recorded = entry;
    return CK_OK;
}

static bool is_key(const ck_op_key *key, const uint64_t *words, size_t count)
{
    return count == key->word_count && memcmp(words, key->words, count * sizeof *words) == 0;
}

static ck_cached_list *find(const ck_plan_cache *cache, size_t bucket)
{
    ck_cached_list *entry = LIST_FIRST(&cache->buckets[bucket]);
    while (entry && !is_key(&cache->key, entry->key, entry->key_words))
        entry = LIST_NEXT(entry, bucket_link);
    return entry;
}

/* The entry is the newest afterwards. */
static ck_status look_up(const ck_hip *hip, ck_plan_cache *cache, const ck_op *op, int64_t scratch_limit,
                         ck_cached_list **found, ck_error *error)
{
    const ck_op_key *key = &cache->key;
    const size_t bucket = bucket_of(key);
    ck_cached_list *entry = find(cache, bucket);
    if (entry) {
        TAILQ_REMOVE(&cache->by_age, entry, age_link);
    } else {
        CK_TRY(record(hip, key, op, scratch_limit, &entry, error));
        trim(cache, CACHE_BYTES);
        LIST_INSERT_HEAD(&cache->buckets[bucket], entry, bucket_link);
        cache->bytes += entry->bytes;
    }
    TAILQ_INSERT_TAIL(&cache->by_age, entry, age_link);
    *found = entry;
    return CK_OK;
}

static ck_status plan_from(const ck_hip *hip, ck_plan_cache *cache, const ck_op *op, int64_t scratch_limit,
                           ck_plan *plan, ck_error *error)
{
    ck_op_key *key = &cache->key;
    ck_cached_list *entry = NULL;
    CK_TRY(ck_op_key_make(key, op, scratch_limit, error));
    CK_TRY(look_up(hip, cache, op, scratch_limit, &entry, error));
    ck_hip_steps *steps = malloc(sizeof *steps + key->address_count * sizeof *key->addresses);
    if (!steps)
        return ck_out_of_memory(error);
    steps->entry = entry;
    entry->references++;
    memcpy(steps->addresses, key->addresses, key->address_count * sizeof *key->addresses);
    *plan = (ck_plan){entry->list.kernel, entry->list.scratch_bytes, entry->list.staging_bytes, steps,
                      entry->list.price.seconds};
    return CK_OK;
}

ck_status ck_hip_plan(ck_backend *backend, const ck_op *op, int64_t scratch_limit, ck_plan *plan,
                      ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    return plan_from(hip, &hip->plans, op, scratch_limit, plan, error);
}

ck_status ck_hip_plan_apart(ck_backend *backend, const ck_op *op, int64_t scratch_limit, ck_plan *plan,
                            ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    return plan_from(hip, &hip->plans_apart, op, scratch_limit, plan, error);
}

static void keep_price(ck_cached_price **slot, const ck_op_key *key, ck_price price, int64_t most_launches)
{
    const size_t key_bytes = key->word_count * sizeof *key->words;
    ck_cached_price *kept = key_bytes <= MOST_PRICED_KEY_BYTES ? malloc(sizeof *kept + key_bytes) : NULL;
    if (!kept)
        return;
    *kept = (ck_cached_price){price, most_launches, key->word_count};
    memcpy(kept->key, key->words, key_bytes);
    free(*slot);
    *slot = kept;
}

ck_price ck_hip_price(ck_backend *backend, const ck_op *op, int64_t scratch_limit, bool apart,
                      int64_t most_launches)
{
    ck_hip *hip = ck_hip_of(backend);
    ck_plan_cache *cache = apart ? &hip->plans_apart : &hip->plans;
    ck_error unused;
    if (ck_op_key_make(&cache->key, op, scratch_limit, &unused) != CK_OK)
        return ck_launch_list_price(&hip->gpu, op, scratch_limit, most_launches);
    const size_t bucket = bucket_of(&cache->key);
    const ck_cached_list *entry = find(cache, bucket);
    const ck_cached_price *kept = cache->prices[bucket];
    if (entry)
        return entry->list.price;
    if (kept && kept->most_launches == most_launches && is_key(&cache->key, kept->key, kept->key_words))
        return kept->price;
    const ck_price price = ck_launch_list_price(&hip->gpu, op, scratch_limit, most_launches);
    if (price.launches > 0)
        keep_price(&cache->prices[bucket], &cache->key, price, most_launches);
    return price;
}

void ck_hip_forget(const ck_plan *plan)
{
    put(((ck_hip_steps *)plan->steps)->entry);
    free(plan->steps);
}

static void empty(ck_plan_cache *cache)
{
    trim(cache, 0);
    for (size_t i = 0; i < CK_PLAN_BUCKETS; i++) {
        free(cache->prices[i]);
        cache->prices[i] = NULL;
    }
}

void ck_hip_drop_plans(ck_hip *hip)
{
    empty(&hip->plans);
    empty(&hip->plans_apart);
}

void ck_hip_close_plans(ck_plan_cache *cache)
{
    empty(cache);
    ck_op_key_free(&cache->key);
}
