#include "tests/e2e/conversion.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

values source_values(array *source)
{
    values read = array_values(source);
    for (int64_t i = 0, count = shape_count(read.shape); i < count && oracle_is_fp4(source->type); i++) {
        int64_t offset = array_offset(source, i);
        uint8_t scale = source->scales ? source->scales[offset / oracle_block(source->type)] : 0;
        read.at[i] = oracle_dequantize(source->type, oracle_get(source->type, source->data, offset), scale,
                                       array_g(source, offset));
    }
    return read;
}

static void expect_row(const array *target, int64_t row, const float *x, int64_t columns,
                       const uint8_t *codes, const uint8_t *scales)
{
    cktile_dtype format = target->type;
    int block = oracle_block(format);
    int64_t begin = array_offset(target, row * columns);
    for (int64_t j = 0; j < (columns + block - 1) / block * block; j++) {
        if (target->scales && target->scales[(begin + j) / block] != scales[j / block])
            ck_abort_msg("%s row %" PRId64 ", block %" PRId64 " (%a, ...): scale 0x%02x, not 0x%02x",
                         cktile_dtype_name(format), row, j / block, x[j], target->scales[(begin + j) / block],
                         scales[j / block]);
        if (oracle_get(format, target->data, begin + j) != oracle_get(format, codes, j))
            ck_abort_msg("%s [%" PRId64 ", %" PRId64 "] (%a): code %" PRIu64 ", not %" PRIu64,
                         cktile_dtype_name(format), row, j, j < columns ? x[j] : 0,
                         oracle_get(format, target->data, begin + j), oracle_get(format, codes, j));
    }
}

static float expected_g(cktile_dtype format, float scale, const float *x, int64_t count)
{
    if (scale != 0)
        return scale;
    return format == CKTILE_NVFP4 ? oracle_tensor_scale(x, count) : 1;
}

static void expect_quantized(values source, array *target, cktile_rule rule, float scale)
{
    array_fetch(target);
    int64_t count = shape_count(source.shape), columns = source.shape.lengths[source.shape.rank - 1];
    float *x = NEW(float, count);
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)source.at[i];
    uint8_t *codes = NEW(uint8_t, columns + 32), *scales = NEW(uint8_t, columns);

    int shares = target->layout.tensor_scales ? target->layout.tensor_scales : 1;
    int64_t share = count / shares;
    for (int i = 0; i < shares; i++) {
        float g = expected_g(target->type, scale, x + i * share, share);
        if (target->g[i] != g)
            ck_abort_msg("tensor scale %d is %a, not %a", i, target->g[i], g);
        for (int64_t first = i * share; first < (i + 1) * share; first += columns) {
            oracle_quantize(target->type, rule, g, x + first, 1, columns, codes, scales);
            expect_row(target, first / columns, x + first, columns, codes, scales);
        }
    }
}

void expect_converted(values source, array *target, cktile_rule rule, float scale)
{
    if (oracle_is_fp4(target->type))
        expect_quantized(source, target, rule, scale);
    else
        expect_numbers(target, source.at);
}

const cktile_result *check_conversion(array *source, array *target, const cktile_convert_options *options)
{
    values read = source_values(source);
    EXPECT_OK(cktile_convert(client, operand(source), operand(target), options, NULL));
    const cktile_result *last = cktile_last_result(client);
    cktile_result *kept = NEW(cktile_result, 1);
    *kept = (cktile_result){.non_finite = last->non_finite,
                            .clipped = last->clipped,
                            .squared_error = last->squared_error,
                            .squared_signal = last->squared_signal};
    expect_converted(read, target, options ? options->rule : CKTILE_RULE_DEFAULT,
                     options ? options->scale : 0);
    return kept;
}

static double wild_value(int kind, int exponent)
{
    static const double rare[] = {NAN, INFINITY, -INFINITY, -0.0};
    if (kind == 0)
        return 0;
    if (kind == 1 && random_between(randomness, 0, 15) == 0)
        return rare[random_between(randomness, 0, 3)];
    /* Quarters fall on the ties between codes, and on the edges of the rules. */
    if (kind < 8)
        return ldexp((double)random_between(randomness, -4 * kind, 4 * kind) / 4, exponent);
    return ldexp(random_normal(randomness), exponent);
}

array *array_wild(cktile_dtype type, shape of, layout as)
{
    cktile_dtype range = type == CKTILE_F64 ? CKTILE_F32 : type;
    int least = ilogb(oracle_least(range)), most = ilogb(oracle_largest(range)) - 2, kind = 0, exponent = 0;
    values wild = values_new(of);
    for (int64_t i = 0, count = shape_count(of); i < count; i++) {
        if (i % 32 == 0) {
            kind = (int)random_between(randomness, 0, 15);
            /* Half lie near the top, where one tensor scale still reaches them. */
            exponent = (int)random_between(randomness, random_bits(randomness) % 2 ? least : most - 14, most);
        }
        wild.at[i] = wild_value(kind, exponent);
    }
    return array_of(type, of, as, wild.at);
}
