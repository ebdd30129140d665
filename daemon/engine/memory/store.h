/* Resident tensors, and whom their memory counts against. */
#ifndef CK_ENGINE_STORE_H
#define CK_ENGINE_STORE_H

#include "daemon/engine/memory/shared.h"
#include "daemon/ops/shape.h"

/* What a tensor stands for beside its elements. It is disposed of just before the tensor goes. */
typedef struct ck_attachment {
    void (*dispose)(struct ck_attachment *);
    /* Of a program. NULL past the last. */
    const struct ck_tensor *(*weight)(const struct ck_attachment *, size_t index);
    int64_t definition_bytes;
    bool is_program; /* else the tensor is the memory in which one runs */
} ck_attachment;

typedef struct ck_tensor {
    ck_tenant *owner;
    int64_t holders; /* ids and names */
    int64_t users;   /* requests */
    int64_t lent;    /* the holders that are other tenants' */
    LIST_HEAD(, ck_loan) loans;
    ck_shape shape;
    int64_t bytes;
    ck_block *block; /* NULL until it has been created, and for good if that fails */
    uint8_t *planes[CK_PLANES];
    float *tensor_scales;
    ck_attachment *attachment; /* or NULL */
    int64_t publications;      /* the published names that it has */
    uint8_t bound;             /* bind.c's notes, while a run is validated */

    /* run/merge.c keeps these. */
    bool merging;       /* a batch of small jobs on this weight is under way, so others wait to run as one */
    const void *merger; /* the session whose jobs need not wait */

    /* run/order.c keeps the rest. */
    TAILQ_HEAD(, ck_access) waiting;
    int64_t readers, writers;
    int64_t guests, waiting_guests;                 /* other tenants' accesses: granted, and not yet */
    uint64_t read[CK_STREAMS], written[CK_STREAMS]; /* the fences behind work that has let go of it */
    uint64_t rewritten;                             /* the serial of the last job that wrote all of it */
    uint64_t spoiled;  /* and of the last that failed once it had begun to write */
    ck_error *failure; /* of that job, where known */
    LIST_HEAD(, ck_mark) marks;
    bool failing;            /* the job that is ending was to write it */
    struct ck_access *claim; /* of the request that is being validated */
} ck_tensor;

typedef struct ck_tensor_facts {
    const char *name, *tenant;
    ck_tensor_spec spec;
    int64_t bytes;
    bool published, owned, program, weight;
} ck_tensor_facts;

/* With one holder and no memory yet. */
ck_status ck_tensor_new(ck_tenant *owner, const ck_tensor_spec *spec, ck_tensor **tensor, ck_error *error);
ck_status ck_tensor_allocate(ck_tensor *tensor, ck_error *error);
void ck_tensor_deallocate(ck_tensor *tensor);

/* How many bytes a tensor of this shape takes, and where its planes are if it lies at `memory`. */
int64_t ck_tensor_bytes(const ck_shape *shape);
void ck_tensor_place(ck_tensor *tensor, uint8_t *memory);

static inline bool ck_is_program(const ck_tensor *tensor)
{
    return tensor->attachment && tensor->attachment->is_program;
}

/* Whether the limits have room for it: now, or perhaps once all requests have ended. */
bool ck_tensor_has_room(const ck_tensor *tensor, bool once_idle);

/* Changes its counts, and frees it when both are 0. These holders are its owner's. */
void ck_tensor_count(ck_tensor *tensor, int holders, int users);

/* For a holder of any tenant. Once its owner has let go of a tensor, it counts against all who still hold it.
 */
ck_status ck_tensor_hold(ck_tensor *tensor, ck_tenant *holder, ck_error *error);
void ck_tensor_let_go(ck_tensor *tensor, ck_tenant *holder);

ck_tensor_facts ck_tensor_describe(const ck_tensor *tensor, const ck_tenant *viewer);

#endif
