#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/oracle.h"

typedef struct format {
    int bits, fraction_bits, bias; /* integers have no fraction */
    bool saturates;
    double largest;
    uint64_t infinity, nan; /* the positive patterns; where the type has none, what takes its place */
} format;

static const format *format_of(cktile_dtype type)
{
    static const format formats[] = {
        [CKTILE_F64] = {64, 52, 1023, false, 0x1.fffffffffffffp1023, 0x7ff0000000000000, 0x7ff8000000000000},
        [CKTILE_F32] = {32, 23, 127, false, 0x1.fffffep127, 0x7f800000, 0x7fc00000},
        [CKTILE_F16] = {16, 10, 15, false, 65504, 0x7c00, 0x7e00},
        [CKTILE_BF16] = {16, 7, 127, false, 0x1.fep127, 0x7f80, 0x7fc0},
        [CKTILE_F8E4M3] = {8, 3, 7, true, 448, 0, 0x7f},
        [CKTILE_F8E5M2] = {8, 2, 15, true, 57344, 0x7c, 0x7e},
        [CKTILE_I32] = {32, 0, 0, true, 2147483647, 0, 0},
        [CKTILE_I8] = {8, 0, 0, true, 127, 0, 0},
        [CKTILE_FP4] = {4, 1, 1, true, 6, 0, 7},
    };
    const format *found = &formats[oracle_is_fp4(type) ? CKTILE_FP4 : type];
    if (found->bits < 4)
        abort();
    return found;
}

bool oracle_is_fp4(cktile_dtype type)
{
    return type == CKTILE_FP4 || type == CKTILE_MXFP4 || type == CKTILE_NVFP4;
}

int oracle_bits(cktile_dtype type)
{
    return format_of(type)->bits;
}

double oracle_largest(cktile_dtype type)
{
    return format_of(type)->largest;
}

double oracle_least(cktile_dtype type)
{
    const format *f = format_of(type);
    return f->fraction_bits ? ldexp(1, 1 - f->bias - f->fraction_bits) : 0;
}

double oracle_roundoff(cktile_dtype type)
{
    const format *f = format_of(type);
    return f->fraction_bits ? ldexp(1, -1 - f->fraction_bits) : 0;
}

double oracle_decode(cktile_dtype type, uint64_t bits)
{
    const format *f = format_of(type);
    uint64_t sign = UINT64_C(1) << (f->bits - 1), rest = bits & (sign - 1);
    if (!f->fraction_bits)
        return (double)rest - (double)(bits & sign);

    uint64_t one = UINT64_C(1) << f->fraction_bits;
    int field = (int)(rest / one);
    double magnitude = field == 0 ? ldexp((double)rest, 1 - f->bias - f->fraction_bits)
                                  : ldexp((double)(one + rest % one), field - f->bias - f->fraction_bits);
    if (magnitude > f->largest)
        magnitude = rest == f->infinity ? INFINITY : NAN;
    return bits & sign ? -magnitude : magnitude;
}

/* Patterns count the representable magnitudes in order, so a carry out of the fraction is right as it is. */
static uint64_t encode_magnitude(const format *f, double magnitude)
{
    int least_exponent = 1 - f->bias;
    int exponent = magnitude == 0 || ilogb(magnitude) < least_exponent ? least_exponent : ilogb(magnitude);
    uint64_t steps = (uint64_t)rint(ldexp(magnitude, f->fraction_bits - exponent));
    return ((uint64_t)(exponent - least_exponent) << f->fraction_bits) + steps;
}

uint64_t oracle_encode(cktile_dtype type, double value)
{
    const format *f = format_of(type);
    uint64_t sign = UINT64_C(1) << (f->bits - 1);
    if (isnan(value))
        return f->nan;
    if (!f->fraction_bits)
        return (uint64_t)(int64_t)rint(fmax(-f->largest - 1, fmin(value, f->largest))) & (2 * sign - 1);

    double magnitude = f->saturates ? fmin(fabs(value), f->largest) : fabs(value);
    uint64_t bits = isinf(magnitude) ? f->infinity : encode_magnitude(f, magnitude);
    if (!f->saturates && bits > f->infinity)
        bits = f->infinity;
    return signbit(value) ? sign | bits : bits;
}

double oracle_round(cktile_dtype type, double value)
{
    return oracle_decode(type, oracle_encode(type, value));
}

uint64_t oracle_get(cktile_dtype type, const void *array, int64_t index)
{
    const uint8_t *bytes = array;
    if (oracle_is_fp4(type))
        return index % 2 ? bytes[index / 2] >> 4 : bytes[index / 2] & 15;
    uint64_t bits = 0;
    int width = oracle_bits(type) / 8;
    memcpy(&bits, bytes + index * width, width);
    return bits;
}

void oracle_put(cktile_dtype type, void *array, int64_t index, uint64_t bits)
{
    uint8_t *bytes = array;
    if (oracle_is_fp4(type)) {
        uint8_t *pair = &bytes[index / 2];
        *pair = index % 2 ? (*pair & 0x0f) | bits << 4 : (*pair & 0xf0) | bits;
        return;
    }
    int width = oracle_bits(type) / 8;
    memcpy(bytes + index * width, &bits, width);
}

double oracle_load(cktile_dtype type, const void *array, int64_t index)
{
    return oracle_decode(type, oracle_get(type, array, index));
}

void oracle_store(cktile_dtype type, void *array, int64_t index, double value)
{
    oracle_put(type, array, index, oracle_encode(type, value));
}
