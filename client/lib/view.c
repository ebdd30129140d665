/* The common views, each as a few transforms. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/builder.h"

typedef ck_status step_builder(ck_builder *builder, size_t count, const int64_t *values, ck_error *error);

static ck_status find_dimension(const ck_builder *builder, int64_t given, int32_t *dim, ck_error *error)
{
    const int rank = builder->desc.rank;
    if (given < -rank || given >= rank)
        return ck_invalid(error, "a view of rank %d has no dimension %" PRId64, rank, given);
    *dim = (int32_t)(given < 0 ? given + rank : given);
    return CK_OK;
}

static ck_status refuse_shape(const ck_builder *builder, size_t rank, const int64_t *lengths, ck_error *error)
{
    char from[160], to[160];
    ck_shape_print(from, sizeof from, builder->desc.rank, builder->desc.lengths);
    ck_shape_print(to, sizeof to, (int)rank, lengths);
    return ck_invalid(error, "%s does not fit %s", from, to);
}

static ck_status slice(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    ck_link link = {CKTILE_SLICE, 1, 0, 1, 1, .lengths = {values[2]}, .values = {values[1]}};
    if (count == 4 && values[3] == 0)
        return ck_invalid(error, "the step is 0");
    if (count == 4 && values[3] != 1)
        link = (ck_link){CKTILE_EMBED, 1, 0, 1, 2, .lengths = {values[2]}, .values = {values[3], values[1]}};
    CK_TRY(find_dimension(builder, values[0], link.lower, error));
    return ck_builder_push(builder, &link, error);
}

static ck_status freeze(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    ck_link link = {CKTILE_FREEZE, 1, 0, 0, count - 1, .values = {values[1]}};
    CK_TRY(find_dimension(builder, values[0], link.lower, error));
    const int64_t length = builder->desc.lengths[link.lower[0]];
    if (values[1] < 0 || values[1] >= length)
        return ck_invalid(error, "index %" PRId64 " is outside dimension %d, of length %" PRId64, values[1],
                          link.lower[0], length);
    return ck_builder_push(builder, &link, error);
}

static ck_status permute(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    if (count != (size_t)builder->desc.rank)
        return ck_invalid(error, "%zu dimensions are named, of %d", count, builder->desc.rank);
    ck_link link = {CKTILE_PASS_THROUGH, count, .upper_count = count};
    for (size_t i = 0; i < count; i++) {
        CK_TRY(find_dimension(builder, values[i], &link.lower[i], error));
        link.upper[i] = (int32_t)i;
    }
    return count ? ck_builder_push(builder, &link, error) : CK_OK;
}

static ck_status pad(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    ck_link link = {CKTILE_PAD, 1, 0, 0, count - 1, .values = {values[1], values[2]}};
    CK_TRY(find_dimension(builder, values[0], link.lower, error));
    return ck_builder_push(builder, &link, error);
}

static ck_status broadcast(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    const int rank = builder->desc.rank, added = (int)count - rank;
    for (int i = rank - 1; i >= 0; i--)
        if (added < 0 || (builder->desc.lengths[i] != 1 && builder->desc.lengths[i] != values[added + i]))
            return refuse_shape(builder, count, values, error);
    for (int i = 0; i < rank; i++) {
        const ck_link stretch = {CKTILE_EMBED, 1, 0, 1, 1, .lower = {i}, .lengths = {values[added + i]}};
        if (builder->desc.lengths[i] != values[added + i])
            CK_TRY(ck_builder_push(builder, &stretch, error));
    }
    ck_link leading = {CKTILE_REPLICATE, .length_count = (size_t)added};
    for (int i = 0; i < added; i++)
        leading.lengths[i] = values[i];
    return added ? ck_builder_push(builder, &leading, error) : CK_OK;
}

/* Fills in a length of -1. False unless the shape then has `elements`. */
static bool complete_shape(size_t rank, const int64_t *given, int64_t elements, int64_t *lengths)
{
    int64_t known = 1, *open = NULL;
    for (size_t i = 0; i < rank; i++) {
        lengths[i] = given[i];
        if (given[i] == -1 && !open)
            open = &lengths[i];
        else if (given[i] < 0 || __builtin_mul_overflow(known, given[i], &known))
            return false;
    }
    if (!open)
        return known == elements;
    if (known == 0)
        return false;
    *open = elements / known;
    return elements % known == 0;
}

/*
 * Pairs off the shortest runs of old and new dimensions that hold as many elements, so that what is not
 * touched keeps its strides. Each run is merged first and split afterwards, which keeps the rank low.
 */
static ck_status regroup(ck_builder *builder, int rank, const int64_t *lengths, ck_error *error)
{
    ck_link splits[CK_MAX_RANK];
    int groups = 0;
    for (int next = 0; next < rank; groups++) {
        const int64_t *old = builder->desc.lengths + groups;
        const size_t old_count = (size_t)(builder->desc.rank - groups);
        ck_link merge = {CKTILE_MERGE, 1, .lower = {groups}}, *split = &splits[groups];
        *split = (ck_link){CKTILE_UNMERGE, 1, 0, 1, .lower = {groups}, .lengths = {lengths[next++]}};
        for (int64_t have = old[0], want = split->lengths[0];;) {
            const bool last = have == want && (merge.lower_count == old_count || next == rank);
            if (merge.lower_count < old_count && (have < want || last)) {
                have *= old[merge.lower_count];
                merge.lower[merge.lower_count] = groups + (int32_t)merge.lower_count;
                merge.lower_count++;
            } else if (next < rank && (want < have || last)) {
                want *= lengths[next];
                split->lengths[split->length_count++] = lengths[next++];
            } else {
                break;
            }
        }
        if (merge.lower_count > 1)
            CK_TRY(ck_builder_push(builder, &merge, error));
    }
    while (groups-- > 0)
        if (splits[groups].length_count > 1)
            CK_TRY(ck_builder_push(builder, &splits[groups], error));
    return CK_OK;
}

static ck_status reshape(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    const int64_t elements = ck_desc_count(&builder->desc);
    int64_t lengths[CK_MAX_RANK] = {0};
    if (!complete_shape(count, values, elements, lengths))
        return refuse_shape(builder, count, values, error);
    if (elements == 0)
        return ck_builder_reshape_empty(builder, count, lengths, error);
    if (elements > 1)
        return regroup(builder, (int)count, lengths, error);
    while (builder->desc.rank > 0)
        CK_TRY(freeze(builder, 2, (const int64_t[]){0, 0}, error));
    return broadcast(builder, count, lengths, error);
}

static ck_status tile(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    const int tiled = (int)count, first = builder->desc.rank - tiled;
    if (first < 0)
        return ck_invalid(error, "%d tile lengths are given for a view of rank %d", tiled,
                          builder->desc.rank);
    for (int dim = first; dim < first + tiled; dim++) {
        const int64_t whole = builder->desc.lengths[dim], part = values[dim - first];
        if (part < 1 || whole % part)
            return ck_invalid(error, "dimension %d, of %" PRId64 ", is no whole number of tiles of %" PRId64,
                              dim, whole, part);
        const ck_link split = {
            CKTILE_UNMERGE, 1, 2, 2, 0, {dim}, {dim, builder->desc.rank}, .lengths = {whole / part, part}};
        CK_TRY(ck_builder_push(builder, &split, error));
    }
    return CK_OK;
}

static ck_status window(ck_builder *builder, size_t count, const int64_t *values, ck_error *error)
{
    const int64_t length = values[1], stride = count > 2 ? values[2] : 1,
                  dilation = count > 3 ? values[3] : 1;
    int32_t dim;
    CK_TRY(find_dimension(builder, values[0], &dim, error));
    if (length < 1 || stride < 1 || dilation < 1)
        return ck_invalid(error, "the length, stride and dilation must be at least 1");
    const int64_t whole = builder->desc.lengths[dim];
    int64_t reach;
    if (__builtin_mul_overflow(length - 1, dilation, &reach) || reach >= whole)
        return ck_invalid(
            error, "dimension %d, of %" PRId64 ", is shorter than %" PRId64 " elements %" PRId64 " apart",
            dim, whole, length, dilation);
    const ck_link link = {CKTILE_EMBED,
                          1,
                          0,
                          2,
                          2,
                          .lower = {dim},
                          .lengths = {(whole - reach - 1) / stride + 1, length},
                          .values = {stride, dilation}};
    return ck_builder_push(builder, &link, error);
}

typedef struct step_form {
    const char *name;
    size_t least, most; /* values */
    step_builder *build;
} step_form;

static const step_form forms[] = {
    [CKTILE_VIEW_SLICE] = {"slice", 3, 4, slice},
    [CKTILE_VIEW_INDEX] = {"index", 2, 2, freeze},
    [CKTILE_VIEW_PERMUTE] = {"permute", 0, CK_MAX_RANK, permute},
    [CKTILE_VIEW_PAD] = {"pad", 3, 3, pad},
    [CKTILE_VIEW_BROADCAST] = {"broadcast", 0, CK_MAX_RANK, broadcast},
    [CKTILE_VIEW_RESHAPE] = {"reshape", 0, CK_MAX_RANK, reshape},
    [CKTILE_VIEW_TILE] = {"tile", 1, CK_MAX_RANK, tile},
    [CKTILE_VIEW_WINDOW] = {"window", 2, 4, window},
};

ck_status ck_builder_step(ck_builder *builder, const cktile_view_step *step, ck_error *error)
{
    const step_form form = (size_t)step->kind < CK_COUNT(forms) ? forms[step->kind] : forms[0];
    if (!form.name || !form.build)
        return ck_invalid(error, "unknown kind of view %d", (int)step->kind);
    const size_t count = step->values ? step->count : 0;
    if (count < form.least || count > form.most)
        return ck_invalid(error, "%s takes from %zu to %zu values, not %zu", form.name, form.least, form.most,
                          count);
    const ck_status status = form.build(builder, count, step->values, error);
    if (status != CK_OK && strncmp(error->message, form.name, strlen(form.name)) != 0)
        ck_error_prefix(error, "%s", form.name);
    return status;
}

static ck_status build(ck_builder *builder, const cktile_operand *base, const cktile_view_step *steps,
                       size_t count, ck_error *error)
{
    CK_TRY(ck_builder_init(builder, base, error));
    for (size_t i = 0; i < count; i++)
        CK_TRY(ck_builder_step(builder, &steps[i], error));
    return CK_OK;
}

cktile_status cktile_view(const cktile_operand *base, const cktile_view_step *steps, size_t count,
                          cktile_operand **view, cktile_error *error)
{
    ck_error cause;
    if (!view || (count && !steps))
        return ck_export(ck_invalid(&cause, "steps or view is NULL"), &cause, error);
    ck_builder *builder = malloc(sizeof *builder);
    const ck_status status = builder ? build(builder, base, steps, count, &cause) : ck_no_memory(&cause);
    *view = status == CK_OK ? &builder->operand : NULL;
    if (status != CK_OK)
        free(builder);
    return ck_export(status, &cause, error);
}
