/* Small products on one resident weight, run as one. A GPU sums every M up to 64 alike, so no bit changes. */
#include "daemon/engine/direct.h"

static const ck_role shared_roles[] = {CK_ROLE_B, CK_ROLE_BIAS, CK_ROLE_SCALE_B};

static int64_t rows_of(const ck_job *job)
{
    return job->operands[CK_ROLE_D]->desc.lengths[0];
}

static bool is_plain_rows(const ck_operand *operand)
{
    return !ck_is_fp4(operand->shape.dtype) && ck_desc_is_packed(&operand->desc, 1) &&
           (operand->tensor || ck_desc_count(&operand->desc) == operand->shape.elements);
}

static bool is_same_for_all_rows(const ck_operand *operand)
{
    return !operand || (operand->tensor && operand->desc.affine &&
                        (operand->desc.lengths[0] == 1 || operand->desc.strides[0] == 0));
}

bool ck_merge_suits(const ck_job *job)
{
    const ck_engine *engine = job->session->engine;
    if (!engine->limits.merge || !engine->backend->info.gpu || job->kind != CK_REQUEST_GEMM ||
        job->product_count != 1 || job->gemm.kernel)
        return false;
    ck_operand *const *product = job->operands;
    return product[CK_ROLE_B]->tensor && product[CK_ROLE_D]->desc.rank == 2 && rows_of(job) < CK_MERGE_ROWS &&
           product[CK_ROLE_A]->desc.lengths[1] > 0 && !product[CK_ROLE_C] && !product[CK_ROLE_SCALE_A] &&
           is_plain_rows(product[CK_ROLE_A]) && is_plain_rows(product[CK_ROLE_D]) &&
           is_same_for_all_rows(product[CK_ROLE_BIAS]) && is_same_for_all_rows(product[CK_ROLE_SCALE_B]);
}

static bool is_same_operand(const ck_operand *a, const ck_operand *b, ck_role role)
{
    if (!a || !b || a->tensor != b->tensor)
        return a == b;
    if (role == CK_ROLE_B)
        return ck_desc_equal(&a->desc, &b->desc);
    return a->desc.offset == b->desc.offset && a->desc.strides[1] == b->desc.strides[1];
}

static bool can_join(const ck_job *a, const ck_job *b)
{
    for (size_t i = 0; i < CK_COUNT(shared_roles); i++)
        if (!is_same_operand(a->operands[shared_roles[i]], b->operands[shared_roles[i]], shared_roles[i]))
            return false;
    return a->operands[CK_ROLE_A]->shape.dtype == b->operands[CK_ROLE_A]->shape.dtype &&
           a->operands[CK_ROLE_D]->shape.dtype == b->operands[CK_ROLE_D]->shape.dtype &&
           a->gemm.alpha == b->gemm.alpha && a->gemm.activation == b->gemm.activation &&
           a->gemm.allow_tf32 == b->gemm.allow_tf32 && a->gemm.split_k == b->gemm.split_k;
}

int ck_merge_gather(ck_job *first, ck_job *jobs[CK_MERGE_ROWS])
{
    int count = 0;
    int64_t rows = 0;
    for (ck_job *job = first; job && rows < CK_MERGE_ROWS; job = TAILQ_NEXT(job, queue_link)) {
        if (job == first || (rows + rows_of(job) <= CK_MERGE_ROWS && can_join(first, job))) {
            jobs[count++] = job;
            rows += rows_of(job);
        }
    }
    return count;
}

static void view_rows(ck_view *view, const ck_operand *operand, uint8_t *memory, int64_t rows)
{
    ck_view_of_matrix(view, operand->shape.dtype, memory + operand->offsets[CK_PLANE_DATA], rows,
                      operand->desc.lengths[1]);
}

static void repeat_row(ck_view *view, int64_t rows)
{
    if (view->dtype == CK_NONE)
        return;
    ck_desc_narrow(&view->desc, 0, 0, 1);
    ck_desc_broadcast(&view->desc, 2, (int64_t[]){rows, view->desc.lengths[1]});
}

void ck_merge_widen(ck_product *product, ck_job *const *jobs, int count, uint8_t *memory)
{
    int64_t rows = 0;
    for (int i = 0; i < count; i++)
        rows += rows_of(jobs[i]);
    view_rows(&product->a, jobs[0]->operands[CK_ROLE_A], memory, rows);
    view_rows(&product->d, jobs[0]->operands[CK_ROLE_D], memory, rows);
    repeat_row(&product->bias, rows);
    repeat_row(&product->scale_b, rows);
}

ck_status ck_merge_move(ck_job *const *jobs, int count, ck_role role, uint8_t *memory, int stream,
                        ck_error *error)
{
    ck_backend *backend = jobs[0]->session->engine->backend;
    for (int i = 0; i < count; i++) {
        const ck_operand *operand = jobs[i]->operands[role];
        if (!operand->tensor)
            continue;
        ck_op copy = {.kind = CK_OP_CONVERT};
        ck_view *resident = role == CK_ROLE_A ? &copy.convert.src : &copy.convert.dst;
        ck_view *gathered = role == CK_ROLE_A ? &copy.convert.dst : &copy.convert.src;
        ck_view_of_operand(resident, jobs[i], &(ck_position){0}, role, NULL);
        view_rows(gathered, operand, memory, rows_of(jobs[i]));
        /* A copy of packed rows needs no scratch. */
        CK_TRY(backend->ops->run(backend, stream, &copy, 0, NULL, NULL, error));
    }
    return CK_OK;
}
