#include "tests/e2e/backend/rows.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

seen seen_under(array *base, const cktile_transform *transforms)
{
    seen made = {base, *operand(base), offsets_of(base)};
    made.operand.transforms = transforms;
    for (; transforms && transforms->kind; transforms++, made.operand.transform_count++)
        made.table = offsets_apply(made.table, transforms);
    return made;
}

static const cktile_transform matrix_views[MATRIX_VIEWS][4] = {
    {{CKTILE_PASS_THROUGH, LOWER(0, 1), UPPER(1, 0)}},
    {{CKTILE_EMBED, LOWER(1), LENGTHS(11), VALUES(-3, 31)}},
    {{CKTILE_PAD, LOWER(0), VALUES(2, 3)}, {CKTILE_PAD, LOWER(1), VALUES(1, 4)}},
    {{CKTILE_PAD, LOWER(1), VALUES(8, 16)}},
    {{CKTILE_UNMERGE, LOWER(1), LENGTHS(4, 8)}, {CKTILE_MERGE, LOWER(1, 0)}},
    {{CKTILE_PAD, LOWER(1), VALUES(0, 1)},
     {CKTILE_MERGE, LOWER(0, 1)},
     {CKTILE_UNMERGE, LOWER(0), LENGTHS(18, 22)}},
    {{CKTILE_XOR, LOWER(0, 1)}},
    {{CKTILE_MODULO, LOWER(0), LENGTHS(36)}, {CKTILE_MODULO, LOWER(1), LENGTHS(64)}},
    {{CKTILE_MODULO, LOWER(1), LENGTHS(45)}, {CKTILE_PAD, LOWER(1), VALUES(2, 0)}},
    {{CKTILE_FREEZE, LOWER(1), VALUES(30)}, {CKTILE_REPLICATE, LENGTHS(17), UPPER(1)}},
};

seen matrix_view(array *base, int which)
{
    return seen_under(base, matrix_views[which]);
}

array *array_around(cktile_dtype type, shape of, layout as, double centre, double spread)
{
    values numbers = values_new(of);
    const int64_t length = of.rank ? of.lengths[of.rank - 1] : 1;
    for (int64_t i = 0; i < shape_count(of); i++)
        numbers.at[i] = centre + spread * (1 + (double)(i / length % 3)) * random_normal(randomness);
    return array_of(type, of, as, numbers.at);
}

/* Rounding keeps order, so the value lies between the rounded ends of the interval. */
void expect_stored(cktile_dtype type, double value, long double reference, long double slack, int64_t at)
{
    slack = isfinite(reference) ? slack : 0;
    const double least = oracle_round(type, (double)(reference - slack));
    const double most = oracle_round(type, (double)(reference + slack));
    if (isnan(least) ? !isnan(value) : !(value >= least && value <= most))
        ck_abort_msg("%s element %" PRId64 " is %.17g, not %.17Lg within %.3Lg", cktile_dtype_name(type), at,
                     value, reference, slack);
}

void expect_within(const seen *target, const long double *reference, const long double *slack)
{
    array_fetch(target->base);
    for (int64_t i = 0, count = shape_count(target->table.shape); i < count; i++)
        if (target->table.at[i] != PADDING)
            expect_stored(target->base->type, array_stored_value(target->base, target->table.at[i]),
                          reference[i], slack ? slack[i] : 0, i);
}

shape draw_shape(shape to)
{
    const int dropped = random_between(randomness, 0, 3) ? 0 : (int)random_between(randomness, 0, to.rank);
    shape of = {.rank = to.rank - dropped};
    for (int dim = 0; dim < of.rank; dim++)
        of.lengths[dim] = random_between(randomness, 0, 5) ? to.lengths[dropped + dim] : 1;
    return of;
}

int64_t enough_units(void)
{
    const cktile_info *info = info_of(client, 0);
    return !info->gpu ? 1 : strstr(info->device, "simulated") ? 8 : 304;
}

void expect_gpu_family(const char *used, const char *start)
{
    ck_assert_msg(!info_of(client, 0)->gpu || strncmp(used, start, strlen(start)) == 0, "%s is no %s", used,
                  start);
}

void expect_gpu_kernel(const char *used, const char *name)
{
    if (info_of(client, 0)->gpu)
        ck_assert_str_eq(used, name);
}

double roundoff_of_arithmetic(cktile_dtype a, cktile_dtype b)
{
    return a == CKTILE_F64 || b == CKTILE_F64 ? 0x1p-53 : 0x1p-24;
}
