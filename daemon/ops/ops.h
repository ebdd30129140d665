/*
 * The table of operations. A row says all that the engine knows of one; CONTRIBUTING.md tells how to add
 * one. Rows are pure: they touch no device and keep no state.
 *
 *   task   one operation with its options and operands
 *   role   which of its operation's operands one is
 *   group  tasks of one operation that were sent to be launched together
 *   axis   a dimension of a task's index space. Each dimension of an operand runs along one, or none
 *   slice  a box of that space
 *   pass   one sweep over all the slices. Only the last writes the outputs
 */
#ifndef CK_OPS_OPS_H
#define CK_OPS_OPS_H

#include "daemon/device/backend.h"
#include "daemon/ops/shape.h"

#define CK_MAX_ROLES 9
#define CK_MAX_FEATURES 4
#define CK_MAX_AXES (CK_MAX_RANK + 1)
/* For a dimension that every slice takes whole. What that costs is for the row's `seconds` to count. */
#define CK_NO_AXIS UINT8_MAX

typedef enum ck_operation_id {
    CK_GEMM,
    CK_COPY,
    CK_CONVERT,
    CK_MAP,
    CK_REDUCE,
    CK_NORM,
    CK_SOFTMAX,
    CK_ATTENTION,
    CK_GATHER,
    CK_SCATTER,
    CK_TOP_K,
    CK_SEARCH,
    CK_RUN,
    CK_OPERATIONS
} ck_operation_id;

/* The roles of a product are those of ck_product. These are the roles of a copy or a conversion. */
enum {
    CK_SOURCE,
    CK_TARGET,
    CK_IMPORTANCE
};

typedef struct ck_gemm_options {
    double alpha, beta;
    int32_t activation, split_k;
    bool allow_tf32;
    const char *kernel; /* NULL leaves it to the planner */
    int32_t gate;
    double gate_limit, up_offset;
} ck_gemm_options;

typedef struct ck_convert_options {
    int32_t rule;
    float scale;
    bool measure, stochastic;
    uint64_t seed, first_index;

    /* Validation works out which tensor scales are written, and where they come from. */
    struct ck_new_scales {
        enum {
            CK_SCALES_NONE,
            CK_SCALES_GIVEN,
            CK_SCALES_COMPUTED,
            CK_SCALES_COPIED
        } origin;
        int64_t count, first;              /* among the target's */
        int64_t source_first, source_step; /* where copied */
    } scales;
} ck_convert_options;

typedef struct ck_reduce_options {
    int32_t reduction;
    int64_t count;
} ck_reduce_options;

typedef struct ck_normalize_options {
    int32_t kind;
    double parameter;
} ck_normalize_options;

typedef struct ck_attention_options {
    double scale, soft_cap; /* 0: the default, and none */
    int64_t window;
    bool causal;
} ck_attention_options;

typedef struct ck_indexing_options {
    int32_t axis;
    uint32_t repeats; /* validation's: as in ck_indexing */
} ck_indexing_options;

typedef struct ck_ranking_options {
    int64_t k; /* validation takes it from the outputs */
} ck_ranking_options;

/* The engine fills these in. Each pass replays one sequence of the program. */
typedef struct ck_run_options {
    int sequence_count;
    double seconds;       /* of the longest */
    int64_t scalar_bytes; /* of all its tasks, or 0. They start with one ck_scalars that counts for all */
    void *scalars;        /* where its sequences have them */
    ck_sequence *const *sequences;
} ck_run_options;

/* As a client stated them, until they are validated. After that they point to nothing of the request. */
typedef union ck_options {
    ck_gemm_options gemm;
    ck_convert_options convert;
    ck_expression map;
    ck_reduce_options reduce;
    ck_normalize_options normalize;
    ck_attention_options attention;
    ck_indexing_options indexing;
    ck_ranking_options ranking;
    ck_run_options run;
} ck_options;

/* A tensor, and a view that is proved to stay inside it. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): its fields are grouped by who writes them */
typedef struct ck_operand {
    ck_shape shape;
    struct ck_tensor *tensor; /* NULL: on the host */
    int64_t begin, end;       /* bound the offsets of a resident view */

    /* Validation may change these, and `desc`. */
    uint8_t axes[CK_MAX_RANK]; /* at first, dimension i runs along axis i */
    uint32_t added;            /* a bit for each dimension that the client's view does not have */
    int view_steps;            /* that the device takes for each element */
    bool partial;              /* a resident output of which some elements may keep their values */
    bool indexed;              /* any slice may reach any of it, so on the host it travels whole, once */

    /* Where it lies on the device, while its task is lowered. */
    uint8_t *planes[CK_PLANES];
    float *tensor_scales;

    /* The engine's notes on a host operand. */
    uint8_t *host[CK_PLANES]; /* NULL: streamed */
    struct ck_shared *shared[CK_PLANES];
    int64_t scales_at;           /* in the scalars of its job */
    int64_t offsets[CK_PLANES];  /* in the memory of a batch */
    uint8_t *reached[CK_PLANES]; /* where that batch's kernels reach it without staging, or NULL */
    uint32_t slot;
    bool whole; /* goes to the device once, in one window */

    bool output;
    ck_desc desc; /* last, since most of it need not be cleared */
} ck_operand;

/* The few numbers that travel with a task. A host output's tensor scales are its values. */
typedef struct ck_scalars {
    ck_stats stats;
    uint64_t bad_indices; /* kernels add to it */
    float values[];
} ck_scalars;

typedef struct ck_task {
    const struct ck_operation *operation;
    ck_options options;
    ck_operand *operands[CK_MAX_ROLES]; /* NULL where absent */
    bool joins;                         /* the group of the task before it */

    /* Validation sets these. */
    bool empty; /* there is nothing to do */
    int axes, passes;
    int64_t lengths[CK_MAX_AXES];
    ck_dtype accumulator;  /* where the last axis is summed over, else CK_NONE */
    int more_summed;       /* so many axes before the last are summed over too */
    int64_t partial_bytes; /* kept for each index of the other axes. 0: one accumulator */
    double setup_seconds;  /* that a slice may take beyond the row's `seconds`, however it is cut */
    bool plain_copy; /* the bytes of its first operand become those of its second, which is packed too */
    bool reports;    /* it has scalars, and they come back */
    bool tells;      /* what they tell the client is its result, so a program cannot hold it */
    int64_t value_count;
    float first_value; /* what each value is to begin with */

    /* The engine's. */
    bool proved;        /* its operands have their views */
    int64_t scalars_at; /* in the scalars of its job */
} ck_task;

typedef struct ck_slice {
    int64_t begin[CK_MAX_AXES], lengths[CK_MAX_AXES];
    int pass;
    bool opens_pass;
    bool completes; /* it computes the final values of its part of the outputs */
} ck_slice;

/* What a row lowers a slice with. The tasks of a group are not cut, and the slice is that of the first. */
typedef struct ck_lowering {
    const ck_slice *slice;
    ck_scalars *scalars; /* on the device, for counting. Other tasks may count there too */
    float *values;       /* the task's own, likewise */
    void *accumulator;   /* for a slice's partial sums where the last axis is cut, else NULL */
    bool copied;         /* the engine moves the elements of this plain copy itself */
    /* The slice's view of an operand, which may be NULL. */
    void (*view)(const struct ck_lowering *, const ck_operand *, ck_view *);
    ck_status (*emit)(struct ck_lowering *, const ck_op *, ck_error *);
    void (*replay)(struct ck_lowering *, const ck_sequence *); /* once for a slice at most */
} ck_lowering;

typedef struct ck_converted {
    ck_stats stats;
    float largest;
    const float *tensor_scales;
    size_t tensor_scale_count;
} ck_converted;

typedef struct ck_operation {
    const char *name;                /* in metrics */
    const char *noun;                /* in messages */
    const char *roles[CK_MAX_ROLES]; /* likewise */
    uint32_t outputs;                /* a bit for each role that is written */
    /* What the Welcome lists for it: its name, then one for each field that an older daemon would ignore. */
    const char *features[CK_MAX_FEATURES];

    enum {
        CK_CUT_RANGES, /* slices are ranges of the indices in row-major order */
        CK_CUT_TILES,  /* the last three axes are rows, columns and the sum; the others are batches */
    } cut;

    /* Makes every promise of kernels/tile/operation.h for the last task of a group, given those before it. */
    ck_status (*validate)(ck_task *group, size_t count, const ck_device_info *, ck_error *);
    /* Of the arithmetic in a slice with these lengths. The engine adds its views, and asks a GPU's planner.
     */
    double (*seconds)(const ck_task *, const int64_t *lengths, const ck_device_info *);
    /* Emits the device's operations for one slice of a group. */
    ck_status (*lower)(const ck_task *group, size_t count, ck_lowering *, ck_error *);

    /* Where tasks report more than bad indices: what the client is told. It may point into the scalars. */
    ck_converted (*report)(const ck_task *, const ck_scalars *);

    /*
     * Where tasks on one resident weight may run as one, with no bit changed: the roles whose rows are
     * stacked, along the first axis, and whether the options of two tasks allow it.
     */
    uint32_t stacked;
    int weight;
    bool (*can_merge)(const ck_task *, const ck_task *);
} ck_operation;

extern const ck_operation *const ck_operations[CK_OPERATIONS];
extern const ck_operation ck_gemm_operation, ck_copy_operation, ck_convert_operation;
extern const ck_operation ck_map_operation, ck_reduce_operation, ck_norm_operation, ck_softmax_operation;
extern const ck_operation ck_attention_operation;
extern const ck_operation ck_gather_operation, ck_scatter_operation, ck_top_k_operation, ck_search_operation;
extern const ck_operation ck_run_operation;

/* ---- For the rows ---- */

#define CK_INVALID(...) ck_fail(error, CK_INVALID_ARGUMENT, __VA_ARGS__)

/* Whether two operands, which may be NULL, may share an element of a resident tensor. */
static inline bool ck_operands_overlap(const ck_operand *a, const ck_operand *b)
{
    /* A group asks this of every pair, so the bounds answer where they can. */
    return a && b && a->tensor && a->tensor == b->tensor && a->begin < b->end && b->begin < a->end &&
           ck_desc_may_overlap(&a->desc, &b->desc);
}

#endif
