#include "daemon/device/plan/gemm_job.h"

#include <string.h>

/* A quarter of any MXFP4 value is exact in bf16, whatever its scale: 2^-130 to 1.5 * 2^127. */
#define MXFP4_DECODE_FACTOR 0.25F
/* Rows of this many batches at most are joined, which keeps M well inside 32 bits. */
#define MOST_JOINED_ROWS (INT64_C(1) << 27)

/* These descriptors restate valid ones, or describe scratch for them, so they cannot fail. */
static void describe(ck_desc *desc, int rank, const int64_t *lengths, const int64_t *strides, int64_t offset)
{
    ck_error unused;
    ck_desc_init(desc, (size_t)rank, lengths, strides, offset, 1, &unused);
}

static int64_t scale_index(const ck_view *view, int64_t offset)
{
    return (offset + view->scale_origin) / view->scale_span;
}

static bool has_one_scale(const ck_view *view, const ck_desc *desc, int64_t *index)
{
    int64_t begin, end;
    ck_desc_extent(desc, &begin, &end);
    *index = scale_index(view, begin);
    return begin == end || *index == scale_index(view, end - 1);
}

/* Where the first matrix's tensor scale lies, and how it moves with the batch; false if it is not so simple.
 */
static bool find_tensor_scales(const ck_view *view, int64_t *first, int64_t *strides)
{
    if (has_one_scale(view, &view->desc, first))
        return true;
    if (!view->desc.affine)
        return false;
    ck_desc matrix = view->desc;
    for (int dim = 0; dim < matrix.rank - 2; dim++) {
        if (matrix.lengths[dim] > 1 && matrix.strides[dim] % view->scale_span != 0)
            return false;
        strides[dim] = matrix.strides[dim] / view->scale_span;
        ck_desc_narrow(&matrix, dim, 0, 1);
    }
    return has_one_scale(view, &matrix, first);
}

static void lift_tensor_scales(ck_gemm_job *job, ck_role from, ck_role to)
{
    const ck_view *view = &job->views[from];
    const ck_desc *d = &job->views[CK_ROLE_D].desc;
    int64_t first, strides[CK_MAX_RANK] = {0};
    job->views[to].dtype = CK_NONE;
    if (!ck_has_tensor_scales(view->dtype) || ck_job_shape(job).k == 0 ||
        !find_tensor_scales(view, &first, strides))
        return;
    job->views[to] = (ck_view){.dtype = CK_F32, .data = view->tensor_scales};
    describe(&job->views[to].desc, d->rank, d->lengths, strides, first);
}

void ck_job_init(ck_gemm_job *job, const ck_gemm *gemm, const ck_product *product)
{
    const ck_view *views[] = {&product->a,    &product->b,       &product->d,      &product->c,
                              &product->bias, &product->scale_a, &product->scale_b};
    for (size_t role = 0; role < CK_COUNT(views); role++) {
        job->views[role].dtype = CK_NONE;
        if (views[role]->dtype)
            job->views[role] = *views[role];
    }
    lift_tensor_scales(job, CK_ROLE_A, CK_ROLE_TENSOR_A);
    lift_tensor_scales(job, CK_ROLE_B, CK_ROLE_TENSOR_B);
    for (int role = 0; role < CK_ROLES; role++)
        job->types[role] = job->views[role].dtype;
    job->alpha = gemm->alpha;
    job->beta = gemm->beta;
    job->activation = gemm->activation;
    job->routed = job->in_strips = false;
    job->inexact = NULL;
}

ck_gemm_shape ck_job_shape(const ck_gemm_job *job)
{
    const ck_desc *d = &job->views[CK_ROLE_D].desc;
    ck_gemm_shape shape = {1, d->lengths[d->rank - 2], d->lengths[d->rank - 1],
                           job->views[CK_ROLE_A].desc.lengths[d->rank - 1]};
    for (int dim = 0; dim < d->rank - 2; dim++)
        shape.batch *= d->lengths[dim];
    return shape;
}

void ck_job_narrow(ck_gemm_job *job, int dim, int64_t begin, int64_t length)
{
    const int rank = job->views[CK_ROLE_D].desc.rank;
    for (int role = 0; role < CK_ROLES; role++) {
        const bool is_k = (role == CK_ROLE_A && dim == rank - 1) || (role == CK_ROLE_B && dim == rank - 2);
        if (job->views[role].dtype && !is_k)
            ck_desc_narrow(&job->views[role].desc, dim, begin, length);
    }
    if (job->inexact && dim != rank - 2)
        ck_desc_narrow(&job->packed_b.desc, dim, begin, length);
}

static void transpose_view(ck_view *view)
{
    const ck_desc old = view->desc;
    int64_t lengths[CK_MAX_RANK], strides[CK_MAX_RANK];
    for (int dim = 0; dim < old.rank; dim++) {
        const int from = dim < old.rank - 2 ? dim : 2 * old.rank - 3 - dim;
        lengths[dim] = old.lengths[from];
        strides[dim] = old.strides[from];
    }
    describe(&view->desc, old.rank, lengths, strides, old.offset);
}

static void exchange(ck_gemm_job *job, ck_role first, ck_role second)
{
    const ck_view view = job->views[first];
    job->views[first] = job->views[second];
    job->views[second] = view;
    job->types[first] = job->views[first].dtype;
    job->types[second] = view.dtype;
}

bool ck_job_transpose(ck_gemm_job *job)
{
    for (int role = 0; role < CK_ROLES; role++)
        if (job->views[role].dtype && !job->views[role].desc.affine)
            return false;
    for (int role = 0; role < CK_ROLES; role++)
        if (job->views[role].dtype)
            transpose_view(&job->views[role]);
    exchange(job, CK_ROLE_A, CK_ROLE_B);
    exchange(job, CK_ROLE_TENSOR_A, CK_ROLE_TENSOR_B);
    return true;
}

/* The stride is 0 where there is one batch. */
static bool fold_batches(const ck_desc *desc, int64_t *stride)
{
    int64_t inner = 1;
    *stride = 0;
    for (int dim = desc->rank - 3; dim >= 0; dim--) {
        if (desc->lengths[dim] == 1)
            continue;
        int64_t expected;
        if (inner == 1)
            *stride = desc->strides[dim];
        else if (__builtin_mul_overflow(*stride, inner, &expected) || desc->strides[dim] != expected)
            return false;
        inner *= desc->lengths[dim];
    }
    return true;
}

bool ck_view_has_batch_stride(const ck_view *view)
{
    int64_t stride;
    return view->desc.affine && fold_batches(&view->desc, &stride);
}

bool ck_view_is_shared_by_batches(const ck_view *view)
{
    int64_t stride;
    return view->desc.affine && fold_batches(&view->desc, &stride) && stride == 0;
}

ck_matrix ck_view_matrix(const ck_view *view)
{
    const ck_desc *desc = &view->desc;
    ck_matrix matrix = {ck_first_element(view), 0, desc->strides[desc->rank - 2],
                        desc->strides[desc->rank - 1], view->dtype};
    fold_batches(desc, &matrix.batch_stride);
    return matrix;
}

static int64_t length_of(const ck_view *view, int from_end)
{
    return view->desc.lengths[view->desc.rank - from_end];
}

/* B's rows are its columns here, so that A and B both run along K. */
static int64_t rows_of(const ck_gemm_job *job, ck_role role)
{
    return length_of(&job->views[role], role == CK_ROLE_B ? 1 : 2);
}

static int64_t cols_of(const ck_gemm_job *job, ck_role role)
{
    return length_of(&job->views[role], role == CK_ROLE_B ? 2 : 1);
}

/* Its strides, without its offset. */
static ck_matrix strides_of(const ck_gemm_job *job, ck_role role)
{
    ck_matrix matrix = ck_view_matrix(&job->views[role]);
    matrix.data = job->views[role].data;
    if (role == CK_ROLE_B)
        matrix = ck_matrix_transposed(matrix);
    if (role > CK_ROLE_D)
        return matrix;
    /* A dimension of one element has no stride of its own, so it gets the one that kernels like best. */
    const bool one_row = rows_of(job, role) == 1;
    if (cols_of(job, role) == 1 && (one_row || matrix.row_stride != 1))
        matrix.col_stride = 1;
    if (one_row && matrix.col_stride == 1)
        matrix.row_stride = ck_round_up(cols_of(job, role), 128);
    return matrix;
}

static ck_matrix matrix_of(const ck_gemm_job *job, ck_role role)
{
    const ck_view *view = &job->views[role];
    if (!view->dtype)
        return (ck_matrix){0};
    ck_matrix matrix = strides_of(job, role);
    matrix.data = ck_first_element(view);
    return matrix;
}

static bool starts_rows_on(const ck_gemm_job *job, ck_role role, int multiple)
{
    const ck_matrix matrix = strides_of(job, role);
    return matrix.col_stride == 1 && job->views[role].desc.offset % multiple == 0 &&
           matrix.row_stride % multiple == 0 && matrix.batch_stride % multiple == 0;
}

bool ck_job_has_inner_scales(const ck_gemm_job *job, ck_role role)
{
    return ck_has_tensor_scales(job->views[role].dtype) &&
           !job->views[role == CK_ROLE_A ? CK_ROLE_TENSOR_A : CK_ROLE_TENSOR_B].dtype;
}

bool ck_job_is_readable(const ck_gemm_job *job, ck_role role)
{
    const ck_view *view = &job->views[role];
    return ck_view_has_batch_stride(view) &&
           (!ck_is_fp4(view->dtype) ||
            (starts_rows_on(job, role, ck_dtype_block(view->dtype)) && !ck_job_has_inner_scales(job, role)));
}

static bool has_whole_runs(const ck_gemm_job *job, ck_role role)
{
    return starts_rows_on(job, role, CK_DECODE_RUN) && cols_of(job, role) % CK_DECODE_RUN == 0 &&
           (uintptr_t)job->views[role].data % (CK_DECODE_RUN / 2) == 0;
}

bool ck_job_can_check_b(const ck_gemm_job *job)
{
    return ck_job_is_readable(job, CK_ROLE_B) && has_whole_runs(job, CK_ROLE_B);
}

bool ck_job_is_direct(const ck_gemm_job *job, ck_role role)
{
    const ck_dtype type = job->views[role].dtype;
    if (!type || (role <= CK_ROLE_B && ck_job_shape(job).k == 0))
        return true;
    return type == job->types[role] && ck_job_is_readable(job, role);
}

/* Only the portable kernels read FP4 at any alignment, and TF32 across K. Hopper's would rather copy those.
 */
bool ck_job_is_awkward(const ck_gpu *gpu, const ck_gemm_job *job, ck_role role, bool allow_tf32)
{
    const ck_dtype type = job->views[role].dtype;
    if (role > CK_ROLE_B || ck_job_shape(job).k == 0 || !ck_job_is_direct(job, role))
        return false;
    const ck_matrix along = matrix_of(job, role), across = ck_matrix_transposed(along);
    if (ck_rows_are_aligned(&along, CK_CHUNK_BYTES))
        return false;
    if (gpu->target == CK_SM90A && (ck_is_fp4(type) || (type == CK_F32 && allow_tf32)))
        return true;
    return !ck_is_fp4(type) && !(ck_dtype_bits(type) > 8 && ck_rows_are_aligned(&across, CK_CHUNK_BYTES));
}

bool ck_job_find_window(const ck_gemm_job *job, ck_gemm_window *window)
{
    const ck_view *a = &job->views[CK_ROLE_A];
    int64_t batch_stride;
    if (a->desc.affine || ck_is_fp4(a->dtype) || a->dtype != job->types[CK_ROLE_A] ||
        a->dtype != job->types[CK_ROLE_B] || length_of(a, 1) == 0 ||
        !ck_desc_separate(&a->desc, &window->view) || !fold_batches(&a->desc, &batch_stride))
        return false;
    const int64_t run = CK_CHUNK_BYTES / ck_dtype_bytes(a->dtype, 1);
    window->in_chunks = (uintptr_t)a->data % CK_CHUNK_BYTES == 0 && length_of(a, 1) % run == 0 &&
                        ck_desc_vector_length(&a->desc, a->desc.rank - 1, run) == run;
    window->is_im2col = ck_desc_find_im2col(&a->desc, &window->im2col);
    return true;
}

/* Long rows start on a cache line, and short ones on a chunk and on a decoded run. */
static int64_t staged_pitch(const ck_gemm_job *job, ck_role role)
{
    const int64_t cols = cols_of(job, role), bytes = ck_dtype_bytes(job->types[role], 1);
    return ck_round_up(cols,
                       cols * bytes >= 1024 ? 128 / bytes : ck_max(CK_DECODE_RUN, CK_CHUNK_BYTES / bytes));
}

static int64_t staged_batches(const ck_gemm_job *job, ck_role role)
{
    return ck_view_is_shared_by_batches(&job->views[role]) ? 1 : ck_job_shape(job).batch;
}

int64_t ck_job_staged_bytes(const ck_gemm_job *job, ck_role role)
{
    return ck_dtype_bytes(job->types[role],
                          staged_batches(job, role) * rows_of(job, role) * staged_pitch(job, role));
}

bool ck_job_is_checked(const ck_gemm_job *job, ck_role role)
{
    return job->views[role].dtype == CK_MXFP4 && job->types[role] == CK_F16;
}

static float decode_factor(const ck_gemm_job *job, ck_role role)
{
    return job->views[role].dtype == CK_MXFP4 && !ck_job_is_checked(job, role) ? MXFP4_DECODE_FACTOR : 1;
}

static void decode(ck_launcher *launcher, const ck_gemm_job *job, ck_role role, const ck_view *source,
                   void *target)
{
    const int64_t rows = rows_of(job, role), runs_per_row = staged_pitch(job, role) / CK_DECODE_RUN;
    const ck_decode_args to = {
        .target = target,
        .type = job->types[role],
        .factor = decode_factor(job, role),
        .inexact = ck_job_is_checked(job, role) ? job->inexact : NULL,
        .runs = staged_batches(job, role) * rows * runs_per_row,
        .rows = rows,
        .k = cols_of(job, role),
        .runs_per_row = runs_per_row,
        .per_row = ck_magic64_make(runs_per_row),
        .per_batch = ck_magic64_make(rows),
    };
    ck_price_view(launcher, source, source->desc.rank - 1 - (role == CK_ROLE_B), false);
    if (!ck_view_has_batch_stride(source) || ck_job_has_inner_scales(job, role)) {
        const ck_decode_view_args args = {to, *source, role == CK_ROLE_B, ck_job_has_inner_scales(job, role)};
        ck_launch_decode_view(launcher, &args);
        return;
    }
    const ck_decode_matrix_args args = {
        .to = to,
        .codes = strides_of(job, role),
        .scales = ck_has_block_scales(source->dtype) ? source->scales : NULL,
        .offset = source->desc.offset,
        .whole_runs = has_whole_runs(job, role),
    };
    ck_launch_decode_matrix(launcher, &args);
}

static void find_staged_strides(const ck_gemm_job *job, ck_role role, int64_t *strides)
{
    const ck_desc *desc = &job->views[role].desc;
    const int64_t pitch = staged_pitch(job, role);
    strides[desc->rank - 1] = role == CK_ROLE_B ? pitch : 1;
    strides[desc->rank - 2] = role == CK_ROLE_B ? 1 : pitch;
    int64_t stride = staged_batches(job, role) > 1 ? rows_of(job, role) * pitch : 0;
    for (int dim = desc->rank - 3; dim >= 0; dim--) {
        strides[dim] = stride;
        stride *= desc->lengths[dim];
    }
}

void ck_job_stage(ck_launcher *launcher, ck_gemm_job *job, ck_role role)
{
    ck_view *view = &job->views[role];
    ck_convert copy = {.src = *view, .dst = {.dtype = job->types[role], .scale_span = CK_MAX_ELEMENTS}};
    const int rank = view->desc.rank;
    int64_t lengths[CK_MAX_RANK], strides[CK_MAX_RANK];
    memcpy(lengths, view->desc.lengths, sizeof lengths);
    find_staged_strides(job, role, strides);
    if (staged_batches(job, role) == 1)
        for (int dim = 0; dim < rank - 2; dim++)
            ck_desc_narrow(&copy.src.desc, dim, 0, 1);
    copy.dst.data = launcher->scratch(launcher, ck_job_staged_bytes(job, role));
    describe(&copy.dst.desc, rank, copy.src.desc.lengths, strides, 0);

    if (ck_job_is_checked(job, role)) {
        job->packed_b = *view;
        job->inexact = launcher->scratch(launcher, sizeof *job->inexact);
        launcher->zero(launcher, job->inexact, sizeof *job->inexact);
    }
    if (ck_is_fp4(view->dtype))
        decode(launcher, job, role, &copy.src, copy.dst.data);
    else if (role != CK_ROLE_D)
        ck_plan_convert(launcher, &copy);
    job->alpha /= decode_factor(job, role);
    *view = copy.dst;
    describe(&view->desc, rank, lengths, strides, 0);
}

static ck_tensor_scales tensor_scales_of(const ck_gemm_job *job, ck_role role)
{
    const ck_matrix matrix = matrix_of(job, role);
    return (ck_tensor_scales){matrix.data, matrix.batch_stride};
}

static ck_fp4_scales block_scales_of(const ck_view *view)
{
    return (ck_fp4_scales){ck_has_block_scales(view->dtype)
                               ? view->scales + view->desc.offset / ck_dtype_block(view->dtype)
                               : NULL};
}

/* One tall product reads B once, and fills its tiles better. */
static void join_batches(ck_gemm_args *args)
{
    ck_epilogue_args *e = &args->epilogue;
    ck_matrix *tall[] = {&args->a, &e->d, &e->c, &e->bias, &e->scale_a, &e->scale_b};
    if (args->batch == 1 || args->b.batch_stride || e->tensor_a.stride || e->tensor_b.stride ||
        args->batch * args->m > MOST_JOINED_ROWS)
        return;
    for (size_t i = 0; i < CK_COUNT(tall); i++)
        if (args->m > 1 && tall[i]->batch_stride != args->m * tall[i]->row_stride)
            return;
    for (size_t i = 0; i < CK_COUNT(tall); i++) {
        tall[i]->row_stride = tall[i]->batch_stride / args->m;
        tall[i]->batch_stride = 0;
    }
    args->m *= args->batch;
    args->batch = 1;
}

ck_gemm_args ck_job_args(const ck_gemm_job *job)
{
    const ck_gemm_shape shape = ck_job_shape(job);
    const ck_view *a = &job->views[CK_ROLE_A];
    ck_gemm_args args = {
        .batch = shape.batch,
        .m = shape.m,
        .n = shape.n,
        .k = shape.k,
        .a = {.dtype = job->types[CK_ROLE_A]},
        .b = {.dtype = job->types[CK_ROLE_B]},
        .epilogue = {.d = matrix_of(job, CK_ROLE_D),
                     .c = matrix_of(job, CK_ROLE_C),
                     .bias = matrix_of(job, CK_ROLE_BIAS),
                     .scale_a = matrix_of(job, CK_ROLE_SCALE_A),
                     .scale_b = matrix_of(job, CK_ROLE_SCALE_B),
                     .tensor_a = tensor_scales_of(job, CK_ROLE_TENSOR_A),
                     .tensor_b = tensor_scales_of(job, CK_ROLE_TENSOR_B),
                     .alpha = job->alpha,
                     .beta = job->beta,
                     .activation = job->activation},
    };
    if (shape.k == 0)
        return args;
    args.b = ck_matrix_transposed(matrix_of(job, CK_ROLE_B));
    args.b_scales = block_scales_of(&job->views[CK_ROLE_B]);
    if (!a->desc.affine) {
        args.a.data = a->data;
        fold_batches(&a->desc, &args.a.batch_stride);
        return args;
    }
    args.a = matrix_of(job, CK_ROLE_A);
    args.a_scales = block_scales_of(a);
    if (!job->routed)
        join_batches(&args);
    return args;
}
