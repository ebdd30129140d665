/* Tenants, their limits, and the books of what each holds. */
#ifndef CK_ENGINE_TENANT_H
#define CK_ENGINE_TENANT_H

#include "daemon/engine/memory/limits.h"
#include "daemon/engine/memory/pool.h"

typedef struct ck_store ck_store;

/* What a tenant's sessions take turns at. run/turns.h has the rules. */
typedef enum ck_lane {
    CK_LANE_TINY,  /* work on an express stream that is over in a moment */
    CK_LANE_SHORT, /* other work on an express stream */
    CK_LANE_SLICE, /* a slice on a bulk stream */
    CK_LANE_UPLOAD,
    CK_LANE_DOWNLOAD,
    CK_LANE_START, /* the working memory of a long job */
    CK_LANE_LOOP,  /* the loop's time alone */
    CK_LANES
} ck_lane;

/* What some connections have had of the loop's present turn. net/connection.h has the rules. */
typedef struct ck_pace {
    uint64_t turn;
    int64_t reading_ns, writing_ns, resumed;
    int64_t deferred; /* connections that wait for a later turn */
} ck_pace;

typedef struct ck_tenant {
    ck_store *store;
    const char *name;
    ck_limits limits;
    int64_t references; /* its sessions, tensors, regions and chores */
    ck_worker worker;
    uint64_t planner_round;
    ck_pace pace;

    ck_heap resident, working;
    int64_t leaving_bytes;  /* of resident tensors that only requests still hold */
    int64_t lent_bytes;     /* of those that only other tenants still hold, */
    int64_t borrowed_bytes; /* and of others' that it holds in that way */
    int64_t shared_bytes;
    int64_t queued_bytes;                  /* host memory for its requests */
    int64_t travelling_bytes;              /* for its transfers, and replies not yet sent */
    int64_t program_bytes, sequence_bytes; /* for its programs, and for the launches that run them */
    int64_t connections, handles, names, regions;
    int64_t requests, running, direct, pipelines; /* under way */
    int64_t ended, failed, device_ns;             /* so far */
    int64_t stalled_ns; /* when a client of its was last seen to keep a job waiting */

    /* run/turns.c keeps these. */
    TAILQ_HEAD(, ck_session) lanes[CK_LANES];
    int64_t loads[CK_LANES];
    ck_lane last_lane;
    int64_t waiting; /* sessions, in all lanes */
    double virtual_ns;
    uint64_t step;
    int64_t loop_ns; /* in that step of the engine */
    bool active;
    LIST_ENTRY(ck_tenant) active_link;

    ck_node *name_tree;
    ck_node node;
} ck_tenant;

struct ck_store {
    ck_backend *backend;
    const ck_limits *limits;
    ck_quotas quotas;
    ck_pool *memory;
    ck_chores chores;
    int64_t capacity; /* for the slabs of resident tensors */
    int64_t held_bytes, resident_bytes, leaving_bytes, shared_bytes;
    bool freed;      /* a resident tensor has gone since this was cleared */
    uint64_t serial; /* the last number given to something whose order counts */
    ck_node *published, *tenants;
    int64_t tenant_count;
    uintptr_t last_on_loop; /* a tenant, which may have gone */
    int64_t crowded_until_ns;
    bool crowded;
};

/* What a tenant gets of one turn of the loop, for each of reading, scheduling and writing. */
static inline int64_t ck_loop_share_ns(const ck_store *store)
{
    return store->crowded ? 50000 : 250000;
}

/* Short shares cost more turns, so they hold only while more than one tenant has lately sent requests. */
void ck_tenant_heard(const ck_tenant *tenant, int64_t now_ns);

/* With one reference. */
ck_status ck_tenant_get(ck_store *store, const char *name, ck_tenant **tenant, ck_error *error);
void ck_tenant_put(ck_tenant *tenant);

/* These two lend what they find, or give NULL. The empty name comes before all. */
ck_tenant *ck_tenant_find(const ck_store *store, const char *name);
ck_tenant *ck_tenant_after(const ck_store *store, const char *name);

/* Call it when the store's limits or quotas have changed. */
void ck_tenants_renew(ck_store *store);

/* None may have a reference. */
void ck_tenants_clear(ck_store *store);

/* What counts against tenant_memory. */
static inline int64_t ck_tenant_memory(const ck_tenant *tenant)
{
    return tenant->resident.held + tenant->borrowed_bytes - tenant->lent_bytes;
}

/* Counts host memory against tenant_queued_bytes. Take it off `queued_bytes` again. */
ck_status ck_tenant_hold(ck_tenant *tenant, int64_t bytes, ck_error *error);

#endif
