#include "client/cli/random.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#define BATCH 1024
/* A prime, so that no two rows of a matrix are alike. */
#define PERIOD 1048573

/* SplitMix64, as a number in (0, 1). */
static double draw_uniform(uint64_t *state)
{
    uint64_t z = *state += UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
    return ((double)((z ^ z >> 31) >> 12) + 0.5) * 0x1p-52;
}

static void draw_batch(uint64_t *state, bool integers, double values[BATCH])
{
    for (int i = 0; i < BATCH; i += 2) {
        const double u = draw_uniform(state), v = draw_uniform(state);
        const double radius = sqrt(-2 * log(u));
        values[i] = integers ? floor(256 * u) - 128 : radius * cos(2 * M_PI * v);
        values[i + 1] = integers ? floor(256 * v) - 128 : radius * sin(2 * M_PI * v);
    }
}

static cli_status fill(const cli_tensor *tensor, uint64_t seed, bool may_repeat)
{
    const cktile_dtype dtype = tensor->is->dtype;
    const int64_t count = cli_count(tensor), drawn = may_repeat ? MIN(count, PERIOD) : count;
    const size_t width = count ? tensor->is->bytes / (size_t)count : 0;
    uint8_t *data = tensor->operand.data;
    for (int64_t at = 0; at < drawn; at += BATCH) {
        double values[BATCH];
        draw_batch(&seed, dtype == CKTILE_I8 || dtype == CKTILE_I32, values);
        cktile_error error;
        if (cktile_pack(values, &CKTILE_HOST(dtype, data + at * width, MIN(BATCH, drawn - at)), &error))
            return cli_fail("%s", error.message);
    }
    for (int64_t at = drawn; at < count; at += drawn)
        memcpy(data + at * width, data, MIN(drawn, count - at) * width);
    return CLI_OK;
}

cli_status cli_randomize(cli_context *cli, const cli_tensor *tensor, uint64_t seed, bool may_repeat)
{
    const cktile_description *is = tensor->is;
    if (tensor->array && !cli_is_fp4(is->dtype))
        return fill(tensor, seed, may_repeat);
    const cli_tensor *kept = cli->tensors;
    cli_tensor *source;
    CLI_TRY(cli_create(cli, CLI_SHARED, cli_is_fp4(is->dtype) ? CKTILE_BF16 : is->dtype, is->rank,
                       is->lengths, 0, &source));
    CLI_TRY(fill(source, seed, may_repeat));
    CLI_TRY(cli_call(cli, cktile_convert(cli->client, &source->operand, &tensor->operand, NULL, NULL)));
    cli_free_tensors(cli, kept);
    return CLI_OK;
}
