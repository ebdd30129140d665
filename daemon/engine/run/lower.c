#include "daemon/engine/run/lower.h"

#include <stdlib.h>
#include <string.h>

typedef struct lowering {
    ck_lowering base;
    const ck_cut *cut;
    ck_plans *plans;
} lowering;

typedef struct pricing {
    lowering base;
    bool apart;
    int64_t most_launches;
    ck_price total;
} pricing;

static bool make_room(ck_plans *plans)
{
    const size_t count = plans->count;
    if (count == 0)
        plans->all = plans->few;
    if (count < CK_COUNT(plans->few) || (count & (count - 1)) != 0)
        return true;
    ck_plan *larger = malloc(2 * count * sizeof *larger);
    if (!larger)
        return false;
    memcpy(larger, plans->all, count * sizeof *larger);
    if (plans->all != plans->few)
        free(plans->all);
    plans->all = larger;
    return true;
}

ck_status ck_plans_add(ck_plans *plans, const ck_op *op, ck_error *error)
{
    const ck_backend_ops *ops = plans->backend->ops;
    if (!make_room(plans))
        return ck_out_of_memory(error);
    ck_plan *plan = &plans->all[plans->count];
    CK_TRY(
        (plans->apart ? ops->plan_apart : ops->plan)(plans->backend, op, plans->scratch_limit, plan, error));
    plans->count++;
    plans->total.kernel = plans->sequence ? plans->total.kernel : plan->kernel;
    plans->total.scratch_bytes = ck_max(plans->total.scratch_bytes, plan->scratch_bytes);
    plans->total.seconds += plan->seconds;
    plans->total.staging_bytes += ck_aligned(plan->staging_bytes);
    return CK_OK;
}

static ck_status emit(ck_lowering *base, const ck_op *op, ck_error *error)
{
    ck_plans *plans = ((lowering *)base)->plans;
    const char *before = plans->total.kernel;
    CK_TRY(ck_plans_add(plans, op, error));
    /* A reply names the kernel that summed, and not a map that finishes the sums. */
    if (base->accumulator && op->kind == CK_OP_MAP)
        plans->total.kernel = before;
    return CK_OK;
}

static void replay(ck_lowering *base, const ck_sequence *sequence)
{
    ck_plans *plans = ((lowering *)base)->plans;
    plans->sequence = sequence;
    plans->sequence_at = plans->count;
    plans->total.kernel = "program";
}

/* Tells kernels where one tensor scale serves all of a view, as it does for one expert among many. */
static void find_tensor_scales(ck_view *view, const ck_operand *operand, int64_t origin)
{
    const int64_t span = operand->shape.scale_span;
    view->tensor_scales = operand->tensor_scales;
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

static void view_of(const ck_lowering *base, const ck_operand *operand, ck_view *view)
{
    view->dtype = operand ? operand->shape.dtype : CK_NONE;
    view->data = operand ? operand->planes[CK_PLANE_DATA] : NULL;
    view->scales = operand && ck_has_block_scales(view->dtype) ? operand->planes[CK_PLANE_SCALES] : NULL;
    view->tensor_scales = NULL;
    view->scale_origin = 0;
    view->scale_span = CK_MAX_ELEMENTS;
    if (!operand) {
        memset(&view->desc, 0, offsetof(ck_desc, steps));
        return;
    }
    ck_cut_view(((const lowering *)base)->cut, base->slice, operand, &view->desc);
    ck_window window = {0};
    if (!operand->tensor)
        ck_window_fit(&window, &view->desc, &operand->shape, operand->whole);
    if (ck_has_tensor_scales(view->dtype))
        find_tensor_scales(view, operand, window.begin);
}

static void locate(ck_operand *operand, uint8_t *scalars)
{
    const ck_tensor *tensor = operand->tensor;
    for (int plane = 0; tensor && plane < CK_PLANES; plane++)
        operand->planes[plane] = tensor->planes[plane];
    operand->tensor_scales = tensor    ? tensor->tensor_scales
                             : scalars ? (float *)(scalars + operand->scales_at)
                                       : NULL;
}

static ck_status lower_all_passes(lowering *self, const ck_task *group, size_t count, ck_error *error)
{
    ck_slice whole;
    ck_status status = CK_OK;
    ck_cut_begin(self->cut, group, &whole);
    for (self->base.slice = &whole; whole.pass < group->passes && status == CK_OK; whole.pass++) {
        whole.completes = whole.pass == group->passes - 1;
        status = group->operation->lower(group, count, &self->base, error);
    }
    self->base.slice = NULL;
    return status;
}

static ck_status lower_tasks(lowering *self, const ck_slice *slice, ck_workspace space, ck_error *error)
{
    const ck_cut *cut = self->cut;
    const ck_task *end = cut->tasks + cut->task_count;
    self->base.accumulator = space.accumulator;
    self->base.copied = cut->in_place;
    for (const ck_task *group = cut->tasks, *next = group; group < end; group = next) {
        while (++next < end && next->joins)
            continue;
        ck_scalars *own = group->reports ? (ck_scalars *)(space.scalars + group->scalars_at) : NULL;
        self->base.scalars = own && space.totals ? space.totals : own;
        self->base.values = own ? own->values : NULL;
        self->base.slice = slice;
        if (!cut->single || group == cut->stepped)
            CK_TRY(group->operation->lower(group, 1, &self->base, error));
        else if (!cut->stepped || (group < cut->stepped ? slice->pass == 0 : slice->completes))
            CK_TRY(lower_all_passes(self, group, next - group, error));
    }
    return CK_OK;
}

ck_status ck_lower(ck_plans *plans, const ck_cut *cut, const ck_slice *slice, ck_workspace space,
                   ck_error *error)
{
    static const ck_slice only = {.opens_pass = true, .completes = true};
    lowering self = {{.view = view_of, .emit = emit, .replay = replay}, cut, plans};
    for (size_t i = 0; i < cut->operand_count; i++)
        locate(cut->operands[i], space.scalars);
    return lower_tasks(&self, slice ? slice : &only, space, error);
}

static ck_status add_price(ck_lowering *base, const ck_op *op, ck_error *error)
{
    pricing *self = (pricing *)base;
    const ck_cut_bounds *bounds = self->base.cut->bounds;
    const ck_price price = bounds->backend->ops->price(bounds->backend, op, bounds->scratch_limit,
                                                       self->apart, self->most_launches);
    self->total.seconds += price.seconds;
    self->total.launches += price.launches;
    return self->total.launches > self->most_launches ? ck_fail(error, CK_ABORTED, "enough") : CK_OK;
}

ck_price ck_lower_to_price(const ck_cut *cut, const ck_slice *slice, bool apart, int64_t most_launches)
{
    pricing self = {{{.view = view_of, .emit = add_price}, cut, NULL}, apart, most_launches, {0, 0}};
    const ck_workspace space = {ck_made_up(0), cut->accumulator_bytes > 0 ? ck_made_up(0) : NULL, NULL};
    for (size_t i = 0; i < cut->operand_count; i++) {
        ck_operand *operand = cut->operands[i];
        operand->planes[CK_PLANE_DATA] = operand->planes[CK_PLANE_SCALES] = ck_made_up(i + 1);
        operand->tensor_scales = (float *)ck_made_up(0);
    }
    ck_error unused;
    lower_tasks(&self.base, slice, space, &unused);
    return self.total;
}

ck_status ck_plans_run(const ck_plans *plans, int stream, void *scratch, uint8_t *staging, ck_error *error)
{
    ck_backend *backend = plans->backend;
    for (size_t i = 0;; i++) {
        if (plans->sequence && i == plans->sequence_at)
            CK_TRY(backend->ops->replay(backend, stream, plans->sequence, error));
        if (i == plans->count)
            return CK_OK;
        const ck_plan *plan = &plans->all[i];
        CK_TRY(backend->ops->run(backend, stream, plan, scratch, staging, error));
        if (plan->staging_bytes > 0)
            staging += ck_aligned(plan->staging_bytes);
    }
}

void ck_plans_clear(ck_plans *plans)
{
    for (size_t i = 0; i < plans->count; i++)
        plans->backend->ops->forget(&plans->all[i]);
    if (plans->all != plans->few)
        free(plans->all);
}
