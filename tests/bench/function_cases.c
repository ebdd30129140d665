#include "tests/bench/function_cases.h"

#include <math.h>

#include "kernels/tile/portable.h"

#define FORMULA(name, value)                                                                                 \
    static double name(const function_terms *t)                                                              \
    {                                                                                                        \
        return (value);                                                                                      \
    }

FORMULA(same, t->a)
FORMULA(added, t->a + t->b)
FORMULA(scaled, (t->a * t->b))
FORMULA(gelu, t->a / 2 * erfc(-t->a * M_SQRT1_2))
FORMULA(gated, t->a / (1 + exp(-t->a)) * t->b)
FORMULA(masked, t->b != 0 ? t->a : -100)
FORMULA(rotated, (t->a * t->b) + (t->c * t->d))
FORMULA(sum, (double)t->sum)
FORMULA(mean, (double)t->sum / t->length)
FORMULA(largest, t->largest)
FORMULA(rms_norm, t->a / sqrt((double)t->squares / t->length + 1e-5) * t->b)
FORMULA(layer_norm,
        (t->a - mean(t)) / sqrt((double)t->squares / t->length - mean(t) * mean(t) + 1e-5) * t->b + t->c)
FORMULA(softmax, exp(t->a) / (double)t->exponentials)
FORMULA(log_softmax, t->a - log((double)t->exponentials))

const function_work function_works[] = {
    {"add", MAP, 0, "a + b", added, .inputs = {PACKED, PACKED}},
    {"gelu", MAP, 0, "gelu(a)", gelu, .inputs = {PACKED}},
    {"gate", MAP, 0, "silu(a) * b", gated, .inputs = {PACKED, PACKED}},
    {"gate-halves", MAP, 0, "silu(a) * b", gated, .inputs = {LEFT_HALF, RIGHT_HALF}},
    {"bias", MAP, 0, "a + b", added, .inputs = {PACKED, EACH_COLUMN}},
    {"row-scale", MAP, 0, "a * b", scaled, .inputs = {PACKED, EACH_ROW}},
    {"add-transposed", MAP, 0, "a + b", added, .inputs = {PACKED, TRANSPOSED}},
    {"add-to-sliced", MAP, 0, "a + b", added, .inputs = {PACKED, PACKED}, .slices_output = true},
    {"from-f32", MAP, 0, "a", same, .inputs = {WIDE}},
    {"add-f32", MAP, 0, "a + b", added, .inputs = {PACKED, WIDE}},
    {"where", MAP, 0, "where(b, a, -100)", masked, .inputs = {PACKED, MASK}},
    /* As cktile.torch lowers it: d has the sines with their signs. */
    {"rope", MAP, 0, "a * b + c * d", rotated, .inputs = {PACKED, EACH_TOKEN, SWAPPED, EACH_TOKEN}},
    {"sum", REDUCE, CKTILE_REDUCE_SUM, NULL, sum, .inputs = {PACKED}},
    {"max", REDUCE, CKTILE_REDUCE_MAX, NULL, largest, .inputs = {PACKED}},
    {"sum-columns", REDUCE, CKTILE_REDUCE_SUM, NULL, sum, .inputs = {TRANSPOSED}},
    {"mean-middle", REDUCE, CKTILE_REDUCE_MEAN, NULL, mean, .inputs = {MIDDLE}},
    {"mean-channels", REDUCE, CKTILE_REDUCE_MEAN, NULL, mean, .inputs = {CHANNELS}},
    {"rms-norm", NORM, CKTILE_NORM_RMS, NULL, rms_norm, .inputs = {PACKED, EACH_COLUMN}},
    {"layer-norm", NORM, CKTILE_NORM_LAYER, NULL, layer_norm, .inputs = {PACKED, EACH_COLUMN, EACH_COLUMN}},
    {"norm-middle", NORM, CKTILE_NORM_LAYER, NULL, layer_norm, .inputs = {MIDDLE, EACH_COLUMN, EACH_COLUMN}},
    {"softmax", SOFTMAX, false, NULL, softmax, .inputs = {PACKED}},
    {"log-softmax", SOFTMAX, true, NULL, log_softmax, .inputs = {PACKED}},
    {"softmax-sliced", SOFTMAX, false, NULL, softmax, .inputs = {SLICED}},
    {"softmax-middle", SOFTMAX, false, NULL, softmax, .inputs = {MIDDLE}},
    {.name = NULL},
};

#define BF16(length) CKTILE_BF16, .columns = (length)
#define F16(length) CKTILE_F16, .columns = (length)
#define F32(length) CKTILE_F32, .columns = (length)
#define F64(length) CKTILE_F64, .columns = (length)
#define E4M3(length) CKTILE_F8E4M3, .columns = (length)
#define I32(length) CKTILE_I32, .columns = (length)
#define I8(length) CKTILE_I8, .columns = (length)

const function_case function_cases[] = {
    {"add", BF16(4096)},
    {"add", F32(4096)},
    {"add", F64(4096)},
    {"add", I32(4096)},
    {"add", I8(4096)},
    {"add", BF16(197)},
    {"gelu", BF16(4096)},
    {"gate", BF16(4096)},
    {"gate-halves", BF16(14336)},
    {"gate-halves", BF16(1500)},
    {"bias", BF16(2880)},
    {"bias", BF16(197)},
    {"bias", F32(50257)},
    {"row-scale", BF16(4096)},
    {"row-scale", F16(577)},
    {"add-transposed", BF16(4096)},
    {"add-transposed", BF16(1001)},
    {"add-transposed", F32(768)},
    {"add-transposed", I8(1001)},
    {"add-to-sliced", BF16(197)},
    {"add-to-sliced", BF16(1001)},
    {"from-f32", BF16(4096)},
    {"add-f32", BF16(4096)},
    {"where", BF16(1500)},
    {"rope", BF16(128), .inner = 32},
    {"rope", BF16(64), .inner = 12},
    {"rope", F32(128), .inner = 40},

    {"sum", BF16(8)},
    {"sum", BF16(32)},
    {"max", BF16(64)},
    {"sum", BF16(77)},
    {"sum", BF16(128)},
    {"max", F16(197)},
    {"sum", F32(577)},
    {"sum", BF16(1500)},
    {"sum", BF16(4096)},
    {"sum", F64(4096)},
    {"sum", I8(3)},
    {"sum", I8(77)},
    {"sum", E4M3(4096)},
    {"max", BF16(50257)},
    {"max", F32(1 << 27)},
    {"sum-columns", BF16(16384)},
    {"sum-columns", BF16(87381), .rows = 1500},
    {"sum-columns", F32(2670), .rows = 50257},
    {"mean-middle", BF16(197), .inner = 768},
    {"mean-middle", BF16(4), .inner = 2880},
    {"mean-middle", F32(64), .inner = 577},
    {"mean-middle", BF16(100), .inner = 17},
    {"mean-middle", BF16(50176), .inner = 3},
    {"mean-channels", BF16(9), .inner = 512},
    {"mean-channels", BF16(49), .inner = 2048},
    {"mean-channels", F32(3136), .inner = 256},

    {"rms-norm", BF16(64)},
    {"rms-norm", BF16(128)},
    {"rms-norm", BF16(576)},
    {"rms-norm", BF16(2880)},
    {"rms-norm", BF16(4096)},
    {"rms-norm", BF16(5120)},
    {"rms-norm", BF16(8192)},
    {"rms-norm", BF16(16384)},
    {"layer-norm", BF16(17)},
    {"layer-norm", BF16(768)},
    {"layer-norm", BF16(1500)},
    {"layer-norm", BF16(50000)},
    {"layer-norm", BF16(400000)},
    {"layer-norm", F32(4096)},
    {"layer-norm", F64(768)},
    {"norm-middle", BF16(96), .inner = 3136},
    {"norm-middle", BF16(384), .inner = 196},

    {"softmax", BF16(3)},
    {"softmax", BF16(8)},
    {"softmax", BF16(32)},
    {"softmax", BF16(64)},
    {"softmax", F16(77)},
    {"softmax", BF16(197)},
    {"softmax", F32(512)},
    {"softmax", BF16(577)},
    {"softmax", BF16(1500)},
    {"softmax", BF16(4096)},
    {"softmax", F64(4096)},
    {"softmax", BF16(32000)},
    {"softmax", F32(50257)},
    {"softmax", BF16(128256)},
    {"softmax", BF16(151936)},
    {"softmax", F32(151936)},
    {"softmax", F32(262144)},
    {"softmax", BF16(1500001)},
    {"softmax", F64(32000)},
    {"softmax", F64(257)},
    {"log-softmax", F32(50257)},
    {"softmax", E4M3(4096)},
    {"softmax-sliced", BF16(197)},
    {"softmax-sliced", BF16(50257)},
    {"softmax-middle", BF16(2), .inner = 65536},
    {"softmax-middle", F32(21), .inner = 65536},
    {"softmax-middle", BF16(150), .inner = 16384},

    {"add", BF16(4096), .rows = 1},
    {"gate", BF16(14336), .rows = 1},
    {"rope", BF16(128), .rows = 40, .inner = 40},
    {"sum", BF16(4096), .rows = 1},
    {"rms-norm", BF16(576), .rows = 1},
    {"rms-norm", BF16(4096), .rows = 1},
    {"layer-norm", BF16(768), .rows = 128},
    {"softmax", BF16(197), .rows = 197},
    {"softmax", F32(128256), .rows = 1},
    {.work = NULL},
};

/* Even in its logarithm. Half of them are multiples of 8. */
static int64_t draw_length(test_random *random, int least_bits, int most_bits)
{
    const int64_t length =
        (int64_t)exp2((double)random_between(random, 1000L * least_bits, 1000L * most_bits) / 1000);
    return random_between(random, 0, 1) ? ck_round_up(length, 8) : length;
}

function_case function_draw(function_family family, test_random *random)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_BF16, CKTILE_F16, CKTILE_F32};
    const function_work *work = NULL;
    while (!work || work->family != family)
        work = &function_works[random_between(random, 0, CK_COUNT(function_works) - 2)];
    function_case drawn = {work->name, .type = types[random_between(random, 0, CK_COUNT(types) - 1)]};
    const bool has_channels = work->inputs[0] == MIDDLE && family != REDUCE;
    drawn.columns = draw_length(random, 4, has_channels ? 11 : family == SOFTMAX ? 18 : 15);
    if (work->inputs[0] == MIDDLE)
        drawn.inner = draw_length(random, 4, 11);
    if (work->inputs[0] == CHANNELS) {
        const int64_t side = draw_length(random, 3, 7) - 2;
        drawn.columns = side * side;
        drawn.inner = draw_length(random, 5, 11);
    }
    if (family == REDUCE && work->inputs[0] == PACKED && random_between(random, 0, 2) == 0)
        drawn.type = random_between(random, 0, 1) ? CKTILE_I8 : CKTILE_F8E4M3;
    if (work->inputs[1] == EACH_TOKEN) {
        drawn.columns = 16 * random_between(random, 2, 16);
        drawn.inner = random_between(random, 4, 64);
    }
    return drawn;
}
