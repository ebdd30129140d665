#include "daemon/engine/work.h"

#include <stdlib.h>

void ck_work_init(ck_work *work)
{
    work->count = 0;
    work->plan = (ck_plan){0};
    work->products = &work->one;
}

void ck_work_clear(ck_work *work)
{
    if (work->products != &work->one)
        free(work->products);
    ck_work_init(work);
}

/* The lengths come from views that have been checked, so the descriptor cannot be refused. */
static void make_view(ck_view *view, ck_dtype dtype, void *data, int rank, const int64_t *lengths,
                      const int64_t *strides)
{
    ck_error unused;
    *view = (ck_view){.dtype = dtype, .data = data, .scale_span = CK_MAX_ELEMENTS};
    ck_desc_init(&view->desc, rank, lengths, strides, 0, 1, &unused);
}

void ck_view_of_matrix(ck_view *view, ck_dtype dtype, void *data, int64_t rows, int64_t columns)
{
    make_view(view, dtype, data, 2, (int64_t[]){rows, columns}, NULL);
}

static float *tensor_scales_of(const ck_operand *operand, ck_side *side)
{
    return operand->tensor ? operand->tensor->tensor_scales : side->values + operand->side_index;
}

/* Tells kernels where one tensor scale serves all of a view, as it does for one expert among many. */
static void find_tensor_scales(ck_view *view, const ck_operand *operand, int64_t origin, ck_side *side)
{
    const int64_t span = operand->shape.scale_span;
    view->tensor_scales = tensor_scales_of(operand, side);
    if (operand->shape.scale_count == 1)
        return;
    int64_t begin = 0, end = 0;
    ck_desc_extent(&view->desc, &begin, &end);
    if (end > begin && (origin + begin) / span == (origin + end - 1) / span) {
        view->tensor_scales += (origin + begin) / span;
    } else {
        view->scale_origin = origin;
        view->scale_span = span;
    }
}

void ck_view_of_operand(ck_view *view, const ck_job *job, const ck_position *position, size_t slot,
                        ck_side *side)
{
    const ck_operand *operand = CK_CUT_OPERANDS(job)[slot];
    *view = (ck_view){.scale_span = CK_MAX_ELEMENTS};
    if (!operand)
        return;
    ck_cut_view(job, position, slot, &view->desc);
    ck_window window = {0};
    if (!operand->tensor)
        ck_window_fit(&window, &view->desc, &operand->shape, operand->whole);
    uint8_t *const *planes = operand->tensor ? operand->tensor->planes
                                             : operand->buffers[position->buffers[slot % CK_ROLES]].planes;
    view->dtype = operand->shape.dtype;
    view->data = planes[CK_PLANE_DATA];
    view->scales = ck_has_block_scales(view->dtype) ? planes[CK_PLANE_SCALES] : NULL;
    if (ck_has_tensor_scales(view->dtype))
        find_tensor_scales(view, operand, window.begin, side);
}

static ck_op *add_op(ck_work *work, ck_op_kind kind)
{
    work->ops[work->count].kind = kind;
    return &work->ops[work->count++];
}

/* ---- Products ---- */

/*
 * Where K is cut, the first part starts the sums with C and the bias, each part adds to them with its
 * scales, and the last applies the activation and rounds into D.
 */
static void use_partial_sums(ck_gemm *gemm, ck_product *product, const ck_job *job,
                             const ck_position *position, void *memory)
{
    const int k = job->cut.axes - 1;
    ck_view sums;
    make_view(&sums, ck_partial_type(CK_CUT_OPERANDS(job)), memory, k, position->lengths, NULL);
    if (position->begin[k] > 0) {
        product->c = sums;
        product->bias.dtype = CK_NONE;
        gemm->beta = 1;
    }
    if (!ck_cut_completes(job, position)) {
        product->d = sums;
        gemm->activation = CK_ACT_NONE;
    }
}

static ck_status add_gemm(ck_work *work, const ck_job *job, const ck_position *position, ck_workspace space,
                          ck_error *error)
{
    const size_t count = job->cut.count;
    ck_product *products = count > 1 ? malloc(count * sizeof *products) : &work->one;
    if (!products)
        return ck_no_memory(error);
    work->products = products;
    for (size_t i = 0; i < count; i++) {
        ck_product *product = &products[i];
        ck_view *views[CK_ROLES] = {&product->a,    &product->b,       &product->d,      &product->c,
                                    &product->bias, &product->scale_a, &product->scale_b};
        for (int role = 0; role < CK_ROLES; role++)
            ck_view_of_operand(views[role], job, position, i * CK_ROLES + role, space.side);
    }
    const ck_gemm_options *options = &job->gemm;
    ck_gemm *gemm = &add_op(work, CK_OP_GEMM)->gemm;
    *gemm = (ck_gemm){products,
                      count,
                      options->alpha,
                      options->beta,
                      (ck_activation)options->activation,
                      options->allow_tf32,
                      options->split_k,
                      options->kernel};
    if (space.sums)
        use_partial_sums(gemm, products, job, position, space.sums);
    return CK_OK;
}

/* ---- Conversions ---- */

static int64_t first_index(const ck_cut *cut, const ck_position *position)
{
    int64_t index = 0;
    for (int axis = 0; axis < cut->axes; axis++)
        index = index * cut->lengths[axis] + position->begin[axis];
    return index;
}

static void add_largest(ck_work *work, const ck_job *job, const ck_position *position, ck_side *side)
{
    ck_largest *largest = &add_op(work, CK_OP_LARGEST)->largest;
    ck_view_of_operand(&largest->src, job, position, CK_ROLE_SOURCE, side);
    largest->first_index = first_index(&job->cut, position);
    largest->span = ck_desc_count(&job->operands[CK_ROLE_SOURCE]->desc) / ck_max(job->scales.count, 1);
    largest->largest = side->values;
}

static void add_new_scales(ck_work *work, const ck_job *job, ck_side *side)
{
    const ck_new_scales *scales = &job->scales;
    const ck_operand *source = job->operands[CK_ROLE_SOURCE], *target = job->operands[CK_ROLE_TARGET];
    const bool copied = scales->origin == CK_SCALES_COPIED;
    if (scales->origin == CK_SCALES_COMPUTED)
        add_op(work, CK_OP_RESCALE)->rescale = (ck_rescale){side->values, scales->count};
    if (!copied && !target->tensor)
        return;
    ck_convert *copy = &add_op(work, CK_OP_CONVERT)->convert;
    *copy = (ck_convert){0};
    make_view(&copy->src, CK_F32,
              copied ? tensor_scales_of(source, side) + scales->source_first : side->values, 1,
              &scales->count, copied ? &scales->source_step : NULL);
    make_view(&copy->dst, CK_F32, tensor_scales_of(target, side) + scales->first, 1, &scales->count, NULL);
}

static void add_convert(ck_work *work, const ck_job *job, const ck_position *position, ck_side *side)
{
    if (position->opens_round && job->scales.origin != CK_SCALES_NONE)
        add_new_scales(work, job, side);
    if (job->cut.relay)
        return;
    const ck_convert_options *options = &job->convert;
    ck_convert *convert = &add_op(work, CK_OP_CONVERT)->convert;
    *convert = (ck_convert){.rule = (ck_rule)options->rule,
                            .stochastic = options->stochastic,
                            .measure = options->measure,
                            .seed = options->seed,
                            .first_index = (int64_t)options->first_index + first_index(&job->cut, position),
                            .stats = job->counts ? &side->stats : NULL};
    ck_view_of_operand(&convert->src, job, position, CK_ROLE_SOURCE, side);
    ck_view_of_operand(&convert->dst, job, position, CK_ROLE_TARGET, side);
}

ck_status ck_work_add(ck_work *work, const ck_job *job, const ck_position *position, ck_workspace space,
                      ck_error *error)
{
    if (job->kind == CK_REQUEST_GEMM)
        return add_gemm(work, job, position, space, error);
    if (job->operands[CK_ROLE_TARGET] && ck_cut_completes(job, position))
        add_convert(work, job, position, space.side);
    else
        add_largest(work, job, position, space.side);
    return CK_OK;
}

/* ---- Running ---- */

ck_status ck_work_plan(ck_work *work, const ck_engine *engine, ck_error *error)
{
    for (int i = 0; i < work->count; i++) {
        ck_plan plan = {0};
        CK_TRY(
            engine->backend->ops->plan(engine->backend, &work->ops[i], engine->scratch_limit, &plan, error));
        work->plan.kernel = plan.kernel;
        work->plan.scratch_bytes = ck_max(work->plan.scratch_bytes, plan.scratch_bytes);
        work->plan.staging_bytes = ck_max(work->plan.staging_bytes, ck_aligned(plan.staging_bytes));
    }
    work->plan.staging_bytes *= work->count;
    return CK_OK;
}

ck_status ck_work_run(const ck_work *work, const ck_engine *engine, int stream, void *scratch,
                      uint8_t *tables, ck_error *error)
{
    for (int i = 0; i < work->count; i++)
        CK_TRY(engine->backend->ops->run(
            engine->backend, stream, &work->ops[i], engine->scratch_limit, scratch,
            tables ? tables + work->plan.staging_bytes / work->count * i : NULL, error));
    return CK_OK;
}
