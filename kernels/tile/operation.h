/*
 * What the engine asks of a back end. Everything here has been validated: views stay inside their memory,
 * outputs write no element twice and overlap no input (but where an operation says so, and D may be C), and
 * no output is empty. Pointers are device addresses, aligned for their element type at least.
 */
#ifndef CK_TILE_OPERATION_H
#define CK_TILE_OPERATION_H

#include "kernels/tile/attention.h"
#include "kernels/tile/descriptor.h"
#include "kernels/tile/dtype.h"
#include "kernels/tile/expression.h"

/*
 * Memory plus a descriptor. The FP4 element at offset o has its code in nibble o of `data`, its block scale
 * in scales[o / block] and its tensor scale in tensor_scales[(o + scale_origin) / scale_span].
 */
typedef struct ck_view {
    ck_dtype dtype; /* CK_NONE: the operand is absent */
    void *data;
    uint8_t *scales;
    float *tensor_scales;
    int64_t scale_origin;
    int64_t scale_span; /* a multiple of the block; CK_MAX_ELEMENTS where one scale serves the whole view */
    ck_desc desc;
} ck_view;

/* Of memory that the daemon laid out itself, with lengths that have been checked. NULL strides: row-major. */
void ck_view_of_memory(ck_view *view, ck_dtype dtype, void *data, int rank, const int64_t *lengths,
                       const int64_t *strides);

/* cktile.h and cktile.proto carry the same numbers, for activations and rules. */
typedef enum ck_activation {
    CK_ACT_NONE = 0,
    CK_ACT_RELU = 1,
    CK_ACT_GELU = 2,
    CK_ACT_SILU = 3,
    CK_ACT_GELU_TANH = 4,
    CK_ACT_GELU_SIGMOID = 5,
    CK_ACTIVATIONS
} ck_activation;

typedef enum ck_rule {
    CK_RULE_DEFAULT = 0, /* a back end sees it only where the target has no block scales */
    CK_RULE_FLOOR = 1,
    CK_RULE_EVEN = 2,
    CK_RULE_RCEIL = 3,
    CK_RULE_CEIL = 4,
    CK_RULE_BEST = 5,
    CK_RULE_MAX = 6,
} ck_rule;

/*
 * D = act(alpha * scale_a * scale_b * A.B + beta * C + bias)
 *
 * All views have one rank of 2 or more and the same leading (batch) lengths: A is [..., M, K], B is
 * [..., K, N], and the others are stretched to [..., M, N]. C is absent when beta is 0. K may be 0, and is
 * made 0 when alpha is 0.
 *
 * Types: A and B are both i8, or any two float types, FP4 included. Sums run in i32 for i8, in f64 if A or
 * B is f64, else in f32. D, C, bias and the scales have any float type but FP4, each its own. Or D is i32,
 * for i8: then alpha is 1, there is no bias, scale or activation, and C, if any, is i32 with beta 1.
 *
 * Two extensions need a float D, and may be combined.
 *
 *   routed  `ids` is i32 [..., M, 1]. B is [E, K, N], and the bias and scale_b are [E, 1, N]: each row of A
 *           meets the expert that its id names. A bad id gives a row of zeros. A is not FP4, there is no C
 *           or scale_a, and the product is not one of a group.
 *   gated   B, C, the bias and the scales have one more dimension in front, of length 2. It picks the gate
 *           or the up value, each a whole product but for the activation.
 */
typedef struct ck_product {
    ck_view a, b, d, c, bias, scale_a, scale_b, ids;
} ck_product;

/* D = act(min(gate, limit)) * (clamp(up, -limit, limit) + up_offset) */
typedef struct ck_gate {
    double limit, up_offset; /* the limit may be infinite */
} ck_gate;

#define CK_MAX_EXPERTS 4096

typedef struct ck_gemm {
    const ck_product *products; /* more than one: a grouped product. Each operand has one type throughout */
    size_t count;
    double alpha, beta;
    ck_activation activation;
    bool allow_tf32;
    bool gated;
    int32_t split_k; /* 0 leaves it to the planner */
    ck_gate gate;
    uint64_t *bad_indices; /* unless NULL, the number of bad ids is added to it */
    const char *kernel;    /* NULL leaves it to the planner */
} ck_gemm;

CK_INLINE bool ck_gemm_is_extended(const ck_gemm *gemm)
{
    return gemm->gated || (gemm->count > 0 && gemm->products->ids.dtype != CK_NONE);
}

/* Products of up to this many rows sum in one order on a GPU, for a given B and types, so they can merge. */
#define CK_MERGE_ROWS 64

/* What a conversion found. The engine zeroes it; the back end fills it, with no floating-point atomics. */
typedef struct ck_stats {
    uint64_t non_finite; /* inputs; counted whenever the target is an FP4 type, or with `measure` */
    uint64_t clipped; /* with `measure`: finite inputs that, once scaled, exceed the target's largest value */
    double squared_error; /* with `measure`: both over the elements that are finite before and after */
    double squared_signal;
} ck_stats;

/* A number for each element of a conversion's source. It is no ck_view, as a kernel has no room for a third.
 */
typedef struct ck_importance {
    const float *data; /* that of the first element; NULL: there is none */
    int64_t strides[CK_MAX_RANK];
} ck_importance;

/*
 * Each element of src, to the same index of dst, which has the same shape. With one type on both sides the
 * bits are copied, block scales too. Otherwise any type converts to any other.
 *
 * An FP4 dst is block aligned, and the back end zeroes the codes that pad its rows; so is a block-scaled src
 * of a copy. dst.tensor_scales are read, never written.
 */
typedef struct ck_convert {
    ck_view src, dst;
    ck_rule rule;
    ck_importance importance; /* with CK_RULE_BEST only */
    bool stochastic;          /* FP4 targets only */
    bool measure;
    uint64_t seed;
    int64_t first_index; /* the logical index of this piece's first element, which counts the random draws */
    ck_stats *stats;     /* may be NULL unless `measure` is set */
} ck_convert;

/* Raises largest[(first_index + i) / span] to the magnitude of each finite element i of src, read as f32. */
typedef struct ck_largest {
    ck_view src;
    int64_t first_index, span; /* a span is a whole number of rows, or all there is */
    float *largest;
} ck_largest;

/* Turns each largest magnitude into NVFP4's tensor scale, in place. */
typedef struct ck_rescale {
    float *values;
    int64_t count;
} ck_rescale;

/*
 * output = softmax(capped(scale * Q.K^T) + bias).V, over the keys that attention.h lets each query see.
 *
 * Q is [B, H, S, D], K is [B, Hk, T, D], V is [B, Hk, T, Dv] and the output is [B, H, S, Dv], within the
 * limits of attention.h. Head h uses key head h / (H / Hk). T may be 0. The bias is [B, H, S, T], the sinks
 * are [H], and `begin` and `end` are i32 and [B]; each may be absent. The others have float types, FP4 only
 * for Q, K and V.
 */
typedef struct ck_attention {
    ck_view q, k, v, output, bias, sinks, begin, end;
    double scale, soft_cap; /* a cap of 0 is none */
    ck_band band;
    int32_t unused;        /* 0 */
    uint64_t *bad_indices; /* unless NULL, counts each `begin` and `end` that is clamped */
} ck_attention;

/* Whether it computes in f64. */
CK_INLINE bool ck_attention_is_wide(const ck_attention *attention)
{
    return attention->q.dtype == CK_F64 || attention->k.dtype == CK_F64 || attention->v.dtype == CK_F64 ||
           attention->output.dtype == CK_F64;
}

/*
 * The inputs have the output's shape, of rank 1 or more, and may be that very view. Here and in the next two
 * operations, an input has any type and an output any but FP4, and `arithmetic` is f32, f64 or i32.
 */
typedef struct ck_map {
    ck_view inputs[CK_MAP_INPUTS], output;
    ck_expression expression;
    ck_dtype arithmetic;
    int32_t unused;
} ck_map;

/* cktile.h and cktile.proto carry the same numbers, here and for the two norms. */
typedef enum ck_reduction {
    CK_REDUCE_SUM = 0,
    CK_REDUCE_MEAN = 1,
    CK_REDUCE_MAX = 2,
    CK_REDUCE_MIN = 3,
} ck_reduction;

typedef struct ck_partial {
    double value;
    int64_t count; /* of the valid elements; it need only be right for a mean */
} ck_partial;

/*
 * Over the valid elements of the last `count` dimensions of src, which may be empty. dst has src's other
 * dimensions, and then any number of length 1.
 */
typedef struct ck_reduce {
    ck_view src, dst;
    ck_partial
        *partials; /* one for each output, in row-major order, where src is a part of what is reduced */
    ck_reduction reduction;
    ck_dtype arithmetic;
    int32_t count;
    int16_t resumes;   /* from the partials */
    int16_t completes; /* it writes dst, and not the partials */
} ck_reduce;

typedef enum ck_normalization {
    CK_NORM_RMS = 0,
    CK_NORM_LAYER = 1,
    CK_SOFTMAX_PLAIN,
    CK_LOG_SOFTMAX,
} ck_normalization;

CK_INLINE bool ck_is_softmax(ck_normalization kind)
{
    return kind >= CK_SOFTMAX_PLAIN;
}

#define CK_MAX_ROW (INT64_C(1) << 24)

/* Along the last dimension, of CK_MAX_ROW at most. All have one shape, and dst may be an input's very view.
 */
typedef struct ck_normalize {
    ck_view src, dst, weight, bias; /* the last two are a norm's, and may be absent */
    ck_normalization kind;
    ck_dtype arithmetic;
    double parameter; /* a norm's epsilon, or the scale of a softmax, which is not 0 */
} ck_normalize;

/*
 * A gather reads the source, and a scatter writes the target, with each index in place of its own position
 * along `axis`. That view has any length there, 0 too, and otherwise all three have one shape, which is not
 * empty. Indices are i32, and the target is not FP4. An index out of range reads zero or writes nothing.
 * Among a scatter's equal indices, the last along the axis wins.
 */
typedef struct ck_indexing {
    ck_view source, indices, target;
    uint64_t *bad_indices; /* may be NULL. An index counts once, however it repeats */
    int32_t axis;
    uint32_t repeats; /* a bit for each dimension along which the indices do not change; never the axis */
} ck_indexing;

#define CK_MAX_K 2048

/* Rows may come in parts, in order. The numbers are all as wide as a pointer, which leaves no padding. */
typedef struct ck_ranking_part {
    struct ck_entry *carry; /* room for k a row, in the back end's own form; NULL if there is one part */
    int64_t k;
    int64_t first_index; /* of this part. Unless it is 0, the carry holds the best of the earlier parts */
    int64_t completes;   /* the outputs are written, and not the carry */
} ck_ranking_part;

/* The k best along the last dimension (ranking.h). One output may be absent; neither is FP4. */
typedef struct ck_top_k {
    ck_view source, values, indices;
    ck_ranking_part part;
} ck_top_k;

/* The same for the rows of a product, with A [Q, D], B [D, N], and optional scale_b and bias [Q, N]. */
typedef struct ck_search {
    ck_view queries, base, scale, bias, scores, indices;
    ck_ranking_part part;
} ck_search;

/* Bytes that go from one place that kernels can reach to another. It is fastest where both are aligned. */
typedef struct ck_move {
    void *to;
    const void *from;
    int64_t bytes;
} ck_move;

#define CK_MAX_MOVES CK_MERGE_ROWS
#define CK_MOVE_ALIGNMENT 16

typedef struct ck_zero {
    void *data;
    int64_t bytes;
} ck_zero;

typedef enum ck_op_kind {
    CK_OP_ZERO,
    CK_OP_GEMM,
    CK_OP_CONVERT,
    CK_OP_LARGEST,
    CK_OP_RESCALE,
    CK_OP_MAP,
    CK_OP_REDUCE,
    CK_OP_NORMALIZE,
    CK_OP_ATTENTION,
    CK_OP_GATHER,
    CK_OP_SCATTER,
    CK_OP_TOP_K,
    CK_OP_SEARCH,
} ck_op_kind;

typedef struct ck_op {
    ck_op_kind kind;
    union {
        ck_zero zero;
        ck_gemm gemm;
        ck_convert convert;
        ck_largest largest;
        ck_rescale rescale;
        ck_map map;
        ck_reduce reduce;
        ck_normalize normalize;
        ck_attention attention;
        ck_indexing indexing;
        ck_top_k top_k;
        ck_search search;
    };
} ck_op;

#endif
