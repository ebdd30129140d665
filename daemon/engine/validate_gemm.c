/* Products: types, NumPy's rules for shapes, and what may overlap. */
#include <inttypes.h>
#include <string.h>

#include "daemon/engine/validate.h"

#define MAX_SPLIT_K 1024
#define INVALID(...) ck_fail(error, CK_INVALID_ARGUMENT, __VA_ARGS__)

static const char *name_of(int role)
{
    return ck_role_name(CK_REQUEST_GEMM, (ck_role)role);
}

static ck_dtype type_of(const ck_operand *operand)
{
    return operand ? operand->shape.dtype : CK_NONE;
}

static ck_status check_options(ck_job *job, const ck_request *request, ck_error *error)
{
    const ck_engine *engine = job->session->engine;
    const ck_gemm_options *options = &request->gemm;
    if (request->product_count == 0)
        return INVALID("the request has no product");
    if (options->activation < CK_ACT_NONE || options->activation > CK_ACT_SILU)
        return INVALID("unknown activation %d", options->activation);
    if (options->split_k < 0 || options->split_k > MAX_SPLIT_K)
        return INVALID("split_k must be from 0 to %d, not %d", MAX_SPLIT_K, options->split_k);
    job->gemm = *options;
    if (!options->kernel)
        return CK_OK;
    const ck_device_info *device = &engine->backend->info;
    for (size_t i = 0; i < device->kernel_count; i++) {
        job->gemm.kernel = device->kernels[i]->name;
        if (strcmp(job->gemm.kernel, options->kernel) == 0)
            return CK_OK;
    }
    CK_TRY(ck_name_check(options->kernel, error));
    return ck_fail(error, CK_NOT_FOUND, "this device has no kernel \"%s\"; cktile-cli kernels lists them",
                   options->kernel);
}

static ck_status check_types(const ck_gemm_options *options, ck_operand *const *product, ck_error *error)
{
    const ck_dtype a = type_of(product[CK_ROLE_A]), b = type_of(product[CK_ROLE_B]);
    if ((ck_is_integer(a) || ck_is_integer(b)) && (a != CK_I8 || b != CK_I8))
        return INVALID("cannot multiply %s by %s: A and B are both i8, or both floats", ck_dtype_name(a),
                       ck_dtype_name(b));
    if (type_of(product[CK_ROLE_D]) == CK_I32 && a == CK_I8) {
        const ck_operand *c = product[CK_ROLE_C];
        if (options->alpha != 1 || options->activation != CK_ACT_NONE || product[CK_ROLE_BIAS] ||
            product[CK_ROLE_SCALE_A] || product[CK_ROLE_SCALE_B] ||
            (c && (type_of(c) != CK_I32 || options->beta != 1)))
            return INVALID("alpha, scales, bias and activations need a float output; an i32 output can only "
                           "add an i32 C with beta 1");
        return CK_OK;
    }
    for (int role = CK_ROLE_D; role < CK_ROLES; role++)
        if (ck_is_integer(type_of(product[role])) || ck_is_fp4(type_of(product[role])))
            return INVALID("%s is %s, but must be a float type of 8 bits or more%s", name_of(role),
                           ck_dtype_name(type_of(product[role])),
                           role == CK_ROLE_D && a == CK_I8 ? ", or i32" : "");
    return CK_OK;
}

typedef struct extents {
    int rank;
    int64_t lengths[CK_MAX_RANK];
} extents;

/* The shape that a product has once its vectors are matrices, and which of its dimensions that added. */
static ck_status find_result(const ck_desc *a, const ck_desc *b, extents *full, uint32_t *added,
                             ck_error *error)
{
    if (a->rank == 0 || b->rank == 0)
        return INVALID("cannot multiply %s by %s: a scalar is no matrix", CK_SHAPE_TEXT(a), CK_SHAPE_TEXT(b));
    const int64_t a_k = a->lengths[a->rank - 1], b_k = b->lengths[b->rank > 1 ? b->rank - 2 : 0];
    if (a_k != b_k)
        return INVALID("cannot multiply %s by %s: K is %" PRId64 " in A and %" PRId64 " in B",
                       CK_SHAPE_TEXT(a), CK_SHAPE_TEXT(b), a_k, b_k);
    const int rank = full->rank = (int)ck_max(2, ck_max(a->rank, b->rank));
    for (int back = 3; back <= rank; back++) {
        const int64_t x = back <= a->rank ? a->lengths[a->rank - back] : 1;
        const int64_t y = back <= b->rank ? b->lengths[b->rank - back] : 1;
        if (x != y && x != 1 && y != 1)
            return INVALID("cannot multiply %s by %s: their batch dimensions do not broadcast",
                           CK_SHAPE_TEXT(a), CK_SHAPE_TEXT(b));
        full->lengths[rank - back] = x == 1 ? y : x;
    }
    full->lengths[rank - 2] = a->rank > 1 ? a->lengths[a->rank - 2] : 1;
    full->lengths[rank - 1] = b->rank > 1 ? b->lengths[b->rank - 1] : 1;
    *added = (a->rank == 1 ? 1U << (rank - 2) : 0) | (b->rank == 1 ? 1U << (rank - 1) : 0);
    return CK_OK;
}

static extents without(const extents *full, uint32_t dims)
{
    extents rest = {0};
    for (int dim = 0; dim < full->rank; dim++)
        if (!(dims >> dim & 1))
            rest.lengths[rest.rank++] = full->lengths[dim];
    return rest;
}

/* Stretches an operand that lacks the dimensions `added` to the shape `full`. */
static ck_status stretch(ck_operand *operand, int role, const extents *full, uint32_t added, ck_error *error)
{
    if (!operand)
        return CK_OK;
    ck_desc *view = &operand->desc;
    const extents wanted = without(full, added);
    extents given = {view->rank, {0}};
    memcpy(given.lengths, view->lengths, sizeof given.lengths);
    if (!ck_desc_broadcast(view, wanted.rank, wanted.lengths))
        return INVALID("%s has shape %s, which does not stretch to %s", name_of(role), CK_SHAPE_TEXT(&given),
                       CK_SHAPE_TEXT(&wanted));
    for (int32_t dim = 0; dim < full->rank; dim++) {
        const ck_transform_spec insert = {.kind = CK_REPLICATE,
                                          .upper_count = 1,
                                          .length_count = 1,
                                          .upper = &dim,
                                          .lengths = (int64_t[]){1}};
        if (added >> dim & 1)
            CK_TRY(ck_desc_apply(view, &insert, error));
    }
    if (added && !ck_desc_broadcast(view, full->rank, full->lengths))
        return INVALID("%s cannot be stretched to %s", name_of(role), CK_SHAPE_TEXT(full));
    operand->added = added;
    return CK_OK;
}

static ck_status fit_shapes(ck_operand *const *product, ck_error *error)
{
    const ck_desc *a = &product[CK_ROLE_A]->desc, *b = &product[CK_ROLE_B]->desc,
                  *d = &product[CK_ROLE_D]->desc;
    extents full = {0};
    uint32_t added = 0;
    CK_TRY(find_result(a, b, &full, &added, error));
    const extents result = without(&full, added);
    if (d->rank != result.rank || memcmp(d->lengths, result.lengths, d->rank * sizeof *d->lengths) != 0)
        return INVALID("D has shape %s, but %s times %s gives %s", CK_SHAPE_TEXT(d), CK_SHAPE_TEXT(a),
                       CK_SHAPE_TEXT(b), CK_SHAPE_TEXT(&result));

    const uint32_t n = 1U << full.rank >> 1, m = n >> 1;
    extents left = full, right = full;
    left.lengths[full.rank - 1] = right.lengths[full.rank - 2] = a->lengths[a->rank - 1];
    CK_TRY(stretch(product[CK_ROLE_A], CK_ROLE_A, &left, added & m, error));
    CK_TRY(stretch(product[CK_ROLE_B], CK_ROLE_B, &right, added & n, error));
    for (int role = CK_ROLE_D; role <= CK_ROLE_BIAS; role++)
        CK_TRY(stretch(product[role], role, &full, added, error));
    CK_TRY(stretch(product[CK_ROLE_SCALE_A], CK_ROLE_SCALE_A, &full, n, error));
    return stretch(product[CK_ROLE_SCALE_B], CK_ROLE_SCALE_B, &full, m, error);
}

static ck_status check_product(ck_job *job, const ck_request *request, size_t index, ck_error *error)
{
    ck_operand **product = ck_job_product(job, index);
    for (int role = 0; role < CK_ROLES; role++) {
        if (role != CK_ROLE_C || job->gemm.beta != 0)
            CK_TRY(ck_operand_resolve(job, request, index * CK_ROLES + role, error));
        if (type_of(product[role]) != type_of(job->operands[role]))
            return INVALID("%s must have one type in all products of a group, and be in all or in none",
                           name_of(role));
    }
    ck_operand *a = product[CK_ROLE_A], *b = product[CK_ROLE_B];
    if (!a || !b || !product[CK_ROLE_D])
        return INVALID("a product needs A, B and D");
    if (!product[CK_ROLE_C] && job->gemm.beta != 0)
        return INVALID("beta is %g, but there is no C", job->gemm.beta);
    CK_TRY(check_types(&job->gemm, product, error));
    return fit_shapes(product, error);
}

static ck_status check_overlaps(const ck_job *job, size_t index, ck_error *error)
{
    const ck_operand *d = ck_job_product(job, index)[CK_ROLE_D];
    for (size_t i = 0; d->tensor && i < job->product_count * CK_ROLES; i++) {
        const ck_operand *other = job->operands[i];
        const bool own = i / CK_ROLES == index, own_c = own && i % CK_ROLES == CK_ROLE_C;
        if (other != d && ck_operands_overlap(d, other) && !(own_c && ck_desc_equal(&d->desc, &other->desc)))
            return INVALID("D overlaps %s%s; it may only be the very same view as its own C",
                           name_of((int)(i % CK_ROLES)), own ? "" : " of another product");
    }
    return CK_OK;
}

/* Drops what need not be computed: products with no result, and with alpha 0 all of K. */
static void simplify(ck_job *job)
{
    size_t kept = 0;
    for (size_t i = 0; i < job->product_count; i++) {
        ck_operand **product = ck_job_product(job, i);
        const int rank = product[CK_ROLE_D]->desc.rank;
        if (job->gemm.alpha == 0) {
            ck_desc_narrow(&product[CK_ROLE_A]->desc, rank - 1, 0, 0);
            ck_desc_narrow(&product[CK_ROLE_B]->desc, rank - 2, 0, 0);
        }
        if (ck_desc_count(&product[CK_ROLE_D]->desc) > 0)
            memmove(ck_job_product(job, kept++), product, CK_ROLES * sizeof *product);
    }
    job->product_count = kept;
}

ck_status ck_validate_gemm(ck_job *job, const ck_request *request, ck_error *error)
{
    CK_TRY(check_options(job, request, error));
    const size_t count = job->product_count = request->product_count;
    for (size_t step = 0; step < 2 * count; step++) {
        const ck_status status = step < count ? check_product(job, request, step, error)
                                              : check_overlaps(job, step - count, error);
        if (status != CK_OK && count > 1)
            ck_error_prefix(error, "product %zu", step % count);
        CK_TRY(status);
    }
    CK_TRY(ck_side_build(job, request, 0, error));
    simplify(job);
    return CK_OK;
}
