/*
 * Requests and replies as plain C: what cktile.proto says, with no protobuf types. Nothing in a request is
 * trusted, enum values included. Every pointer is borrowed for the length of the call that it is passed to.
 */
#ifndef CK_ENGINE_REQUEST_H
#define CK_ENGINE_REQUEST_H

#include "kernels/tile/operation.h"

enum {
    CK_PLANE_DATA,
    CK_PLANE_SCALES,
    CK_PLANES
};

/* The operands of a product. A copy or a conversion has two of them. */
typedef enum ck_role {
    CK_ROLE_A,
    CK_ROLE_B,
    CK_ROLE_D,
    CK_ROLE_C,
    CK_ROLE_BIAS,
    CK_ROLE_SCALE_A,
    CK_ROLE_SCALE_B,
    CK_ROLES,
    CK_ROLE_SOURCE = CK_ROLE_A,
    CK_ROLE_TARGET = CK_ROLE_D,
} ck_role;

typedef struct ck_tensor_spec {
    int32_t dtype;
    size_t rank;
    const int64_t *lengths;
    int64_t scale_count; /* 0 means 1 */
} ck_tensor_spec;

typedef struct ck_place_spec {
    bool given;
    uint64_t region, offset;
} ck_place_spec;

typedef struct ck_operand_spec {
    enum {
        CK_SPEC_ABSENT,
        CK_SPEC_HOST,
        CK_SPEC_ID,
        CK_SPEC_NAME
    } kind;
    uint32_t slot; /* of a host tensor */
    uint64_t id;
    const char *name;

    ck_tensor_spec host;
    ck_place_spec places[CK_PLANES];
    const float *tensor_scales; /* host.scale_count of them, or NULL */

    bool has_layout;
    size_t rank, stride_count, transform_count;
    const int64_t *lengths, *strides;
    int64_t offset;
    const ck_transform_spec *transforms;
} ck_operand_spec;

typedef struct ck_gemm_options {
    double alpha, beta;
    int32_t activation, split_k;
    bool allow_tf32;
    const char *kernel; /* NULL leaves it to the planner */
} ck_gemm_options;

typedef struct ck_convert_options {
    int32_t rule;
    float scale;
    bool measure, stochastic;
    uint64_t seed, first_index;
} ck_convert_options;

typedef enum ck_request_kind {
    CK_REQUEST_GEMM,
    CK_REQUEST_COPY,
    CK_REQUEST_CONVERT,
    CK_REQUEST_CREATE,
    CK_REQUEST_NAME,
    CK_REQUEST_SHARE, /* those up to here become jobs */
    CK_REQUEST_OPEN,
    CK_REQUEST_RELEASE,
    CK_REQUEST_REMOVE,
    CK_REQUEST_UNSHARE,
    CK_REQUEST_KINDS,
} ck_request_kind;

typedef struct ck_request {
    ck_request_kind kind;
    uint64_t id;
    uint32_t deadline_ms;
    int64_t frame_bytes; /* its message and payload */
    const uint8_t *payload;
    int64_t payload_bytes;

    const ck_operand_spec *operands; /* CK_ROLES for each product; a copy or a conversion counts as one */
    size_t product_count;
    ck_gemm_options gemm;
    ck_convert_options convert;

    uint64_t handle; /* of a tensor or a shared region */
    ck_tensor_spec create;
    const char *name;
    bool publish;
    int fd; /* of a Share, or -1. It stays the caller's */
    uint64_t region_bytes;
} ck_request;

/* `rows` runs of `row_bytes`, `pitch` bytes apart, in a plane of a host tensor. */
typedef struct ck_region {
    uint32_t slot;
    int32_t plane;
    int64_t offset, row_bytes, rows, pitch;
} ck_region;

typedef struct ck_box {
    uint32_t slot;
    int32_t rank;
    int64_t begin[CK_MAX_RANK], lengths[CK_MAX_RANK];
} ck_box;

typedef struct ck_tensor_facts {
    const char *name;
    ck_tensor_spec spec;
    int64_t bytes;
    bool published, owned;
} ck_tensor_facts;

typedef struct ck_timing {
    int64_t total_ns, queue_ns, transfer_ns, kernel_ns;
} ck_timing;

typedef struct ck_converted {
    ck_stats stats;
    float largest;
    const float *tensor_scales;
    size_t tensor_scale_count;
} ck_converted;

typedef struct ck_done {
    ck_status status;
    const char *message, *kernel; /* either may be NULL */
    ck_timing timing;
    uint32_t merged;
    const ck_tensor_facts *tensor; /* of an Open */
    const ck_converted *converted; /* of a Copy or a Convert */
} ck_done;

#endif
