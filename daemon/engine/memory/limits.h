/* The numbers that an operator can set. One table gives their names, defaults and ranges. */
#ifndef CK_ENGINE_LIMITS_H
#define CK_ENGINE_LIMITS_H

#include "common/error.h"
#include "kernels/tile/portable.h"

#define CK_KIB (INT64_C(1) << 10)
#define CK_MIB (INT64_C(1) << 20)
#define CK_GIB (INT64_C(1) << 30)

#define CK_MAX_TENANT_BYTES 63
#define CK_PRELOAD_TENANT "preload"

/* limits.c says what each means. */
typedef struct ck_limits {
    int64_t memory, staging_bytes, panel_bytes, slice_us, spin_us, threads, merge, pool;
    int64_t max_connections, max_requests, max_queued_bytes, max_queued_operands;
    int64_t max_message_bytes, max_payload_bytes, max_products, max_handles, max_regions;
    int64_t max_program_bytes, max_program_operations, max_program_weights, max_run_copies,
        tenant_program_bytes;
    int64_t tenant_memory, tenant_working_bytes, tenant_shared_bytes, tenant_queued_bytes;
    int64_t tenant_connections, tenant_names, tenant_weight, administrator;
    int64_t hello_timeout_ms, frame_timeout_ms, stall_timeout_ms, run_timeout_ms, drain_timeout_ms;
} ck_limits;

typedef enum ck_unit {
    CK_UNIT_COUNT,
    CK_UNIT_BYTES,
    CK_UNIT_SWITCH
} ck_unit;

typedef enum ck_scope {
    CK_SCOPE_START,  /* a change needs a restart */
    CK_SCOPE_DAEMON, /* a reload changes it */
    CK_SCOPE_TENANT, /* and each tenant may have its own */
} ck_scope;

typedef struct ck_limit_key {
    const char *name;
    size_t offset;
    ck_scope scope;
    ck_unit unit;
    int64_t initial, least, most;
    const char *help;
} ck_limit_key;

extern const ck_limit_key ck_limit_keys[];
extern const size_t ck_limit_key_count;

void ck_limits_init(ck_limits *limits);
int64_t ck_limit_get(const ck_limits *limits, const ck_limit_key *key);
void ck_limit_put(ck_limits *limits, const ck_limit_key *key, int64_t value);

/* Resident tensors leave this much of the memory, so that a request can always be tiled through it. */
static inline int64_t ck_working_reserve(int64_t memory)
{
    return ck_min(memory / 8, 4 * CK_GIB);
}

/* Fills in the tenant's limits that are 0, given what all resident tensors may take. */
void ck_limits_settle(ck_limits *limits, int64_t capacity);

/* Sizes may end in K, M, G or T, which are powers of 1024. Switches are "on" or "off". */
ck_status ck_limit_set(ck_limits *limits, const char *name, const char *text, ck_error *error);

/* Writes a value as ck_limit_set reads it. */
void ck_limit_print(char *text, size_t size, const ck_limit_key *key, int64_t value);

/* The limits in which single tenants differ from the rest. Start from zeros. */
typedef struct ck_quotas {
    struct ck_quota *items;
    size_t count;
} ck_quotas;

ck_status ck_quotas_set(ck_quotas *quotas, const char *tenant, const char *name, const char *text,
                        ck_error *error);

/* The tenant of preloads has no quotas but those that are set for it by name. */
void ck_quotas_apply(const ck_quotas *quotas, const char *tenant, ck_limits *limits);
void ck_quotas_clear(ck_quotas *quotas);

#endif
