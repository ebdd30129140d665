#include "tests/e2e/array.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    POISON = 0xff,
    GUARD = 0xa5,
    GUARD_BYTES = 256,
};

int64_t shape_count(shape of)
{
    int64_t count = 1;
    for (int i = 0; i < of.rank; i++)
        count *= of.lengths[i];
    return count;
}

void shape_split(shape of, int64_t flat, int64_t *index)
{
    for (int i = of.rank - 1; i >= 0; i--) {
        index[i] = flat % of.lengths[i];
        flat /= of.lengths[i];
    }
}

int64_t shape_join(shape of, const int64_t *index)
{
    int64_t flat = 0;
    for (int i = 0; i < of.rank; i++)
        flat = flat * of.lengths[i] + index[i];
    return flat;
}

values values_new(shape of)
{
    return (values){of, NEW(double, shape_count(of))};
}

values values_stretch(values from, shape to)
{
    if (!from.at || (from.shape.rank == to.rank && shape_count(from.shape) == shape_count(to)))
        return (values){to, from.at};
    values stretched = values_new(to);
    int skipped = to.rank - from.shape.rank;
    for (int64_t flat = 0, count = shape_count(to); flat < count; flat++) {
        int64_t index[MAX_RANK] = {0};
        shape_split(to, flat, index);
        for (int i = 0; i < from.shape.rank; i++)
            index[skipped + i] %= from.shape.lengths[i];
        stretched.at[flat] = from.at[shape_join(from.shape, index + skipped)];
    }
    return stretched;
}

static void free_shared(void *memory)
{
    cktile_free(client, memory);
}

static uint8_t *fenced(size_t bytes, place where)
{
    void *memory = NULL;
    if (where == SHARED) {
        EXPECT_OK(cktile_alloc(client, bytes + 2 * GUARD_BYTES, &memory));
        session_defer(free_shared, memory);
    } else {
        memory = session_allocate(bytes + 2 * GUARD_BYTES);
    }
    uint8_t *inside = (uint8_t *)memory + GUARD_BYTES;
    memset(memory, GUARD, GUARD_BYTES);
    memset(inside, POISON, bytes);
    memset(inside + bytes, GUARD, GUARD_BYTES);
    return inside;
}

static void check_fence(const uint8_t *inside, size_t bytes)
{
    for (int i = 0; i < GUARD_BYTES; i++)
        if (inside[-1 - i] != GUARD || inside[bytes + i] != GUARD)
            ck_abort_msg("a guard byte %d away from a buffer of %zu was overwritten", i, bytes);
}

static int64_t whole_blocks(cktile_dtype type, int64_t length)
{
    int block = oracle_block(type);
    return (length + block - 1) / block * block;
}

static void swap_last_two(int64_t *numbers, int rank)
{
    int64_t last = numbers[rank - 1];
    numbers[rank - 1] = numbers[rank - 2];
    numbers[rank - 2] = last;
}

static void lay_out(array *a)
{
    int rank = a->shape.rank;
    a->stored = a->shape;
    a->elements = whole_blocks(a->type, 1);
    if (rank == 0)
        return;
    if (a->layout.transposed)
        swap_last_two(a->stored.lengths, rank);
    a->stored.lengths[rank - 1] += a->layout.before + a->layout.after;
    a->strides[rank - 1] = 1;
    a->elements = whole_blocks(a->type, a->stored.lengths[rank - 1]);
    for (int i = rank - 2; i >= 0; i--) {
        a->strides[i] = a->elements;
        a->elements *= a->stored.lengths[i];
    }
    if (a->layout.transposed)
        swap_last_two(a->strides, rank);
}

static void describe(array *a)
{
    bool has_g = a->type == CKTILE_FP4 || a->type == CKTILE_NVFP4;
    a->storage = (cktile_operand){.size = sizeof a->storage,
                                  .dtype = a->type,
                                  .data = a->data,
                                  .bytes = a->bytes,
                                  .scales = a->scales,
                                  .tensor_scales = has_g ? a->g : NULL,
                                  .tensor_scale_count = has_g ? a->layout.tensor_scales : 0,
                                  .rank = a->stored.rank,
                                  .lengths = a->stored.lengths};
    a->view = a->storage;
    if (a->layout.place == RESIDENT)
        a->view = CKTILE_RESIDENT(
            tensor_new(a->type, a->stored.rank, a->stored.lengths, a->storage.tensor_scale_count));
    if (a->layout.transposed || a->layout.before || a->layout.after) {
        a->view.rank = a->shape.rank;
        a->view.lengths = a->shape.lengths;
        a->view.strides = a->strides;
        a->view.offset = a->layout.before;
    }
}

array *array_new(cktile_dtype type, shape of, layout as)
{
    array *a = NEW(array, 1);
    *a = (array){.type = type, .shape = of, .layout = as};
    lay_out(a);
    a->bytes = a->elements * oracle_bits(type) / 8;
    a->data = fenced(a->bytes, as.place);
    if (type == CKTILE_MXFP4 || type == CKTILE_NVFP4) {
        a->scale_bytes = a->elements / oracle_block(type);
        a->scales = fenced(a->scale_bytes, as.place);
    }
    for (int i = 0; i < MAX_TENSOR_SCALES; i++)
        a->g[i] = 1;
    describe(a);
    return a;
}

int64_t array_offset(const array *a, int64_t flat)
{
    int64_t offset = a->layout.before;
    for (int i = a->shape.rank - 1; i > 0; i--) {
        offset += flat % a->shape.lengths[i] * a->strides[i];
        flat /= a->shape.lengths[i];
    }
    return offset + flat * a->strides[0];
}

float array_g(const array *a, int64_t offset)
{
    return a->g[a->layout.tensor_scales > 1 ? offset / (a->elements / a->layout.tensor_scales) : 0];
}

double array_stored_value(const array *a, int64_t offset)
{
    double value = oracle_load(a->type, a->data, offset);
    if (a->type == CKTILE_MXFP4)
        return a->scales[offset / 32] == 255 ? NAN : ldexp(value, a->scales[offset / 32] - 127);
    if (a->type == CKTILE_NVFP4)
        value *= oracle_load(CKTILE_F8E4M3, a->scales, offset / 16);
    return value * array_g(a, offset);
}

static void quantize_into(array *a, const double *numbers)
{
    int64_t count = shape_count(a->shape), columns = a->shape.lengths[a->shape.rank - 1];
    float *x = NEW(float, count);
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)numbers[i];
    if (a->type == CKTILE_NVFP4)
        a->g[0] = oracle_tensor_scale(x, count);
    oracle_quantize(a->type, CKTILE_RULE_DEFAULT, a->g[0], x, count / columns, columns, a->data, a->scales);
}

array *array_of(cktile_dtype type, shape of, layout as, const double *numbers)
{
    array *a = array_new(type, of, as);
    if (oracle_is_fp4(type))
        quantize_into(a, numbers);
    else
        for (int64_t i = 0, count = shape_count(of); i < count; i++)
            oracle_store(type, a->data, array_offset(a, i), numbers[i]);
    return a;
}

static uint8_t random_scale(cktile_dtype type, filling with)
{
    if (type == CKTILE_MXFP4)
        return with == NORMAL ? random_between(randomness, 121, 127) : random_between(randomness, 126, 127);
    return with == NORMAL ? random_between(randomness, 0x20, 0x3f)
                          : 0x38 + 8 * random_between(randomness, 0, 1);
}

static void fill_fp4(array *a, filling with)
{
    for (int64_t i = 0, count = shape_count(a->shape); i < count; i++) {
        int64_t offset = array_offset(a, i);
        oracle_put(a->type, a->data, offset, random_bits(randomness) % 16);
        if (a->scales && a->scales[offset / oracle_block(a->type)] == POISON)
            a->scales[offset / oracle_block(a->type)] = random_scale(a->type, with);
    }
    for (int i = 0; i < MAX_TENSOR_SCALES && a->type != CKTILE_MXFP4; i++)
        a->g[i] = with == NORMAL ? 0.37F + 0.11F * (float)i : 0.5F * (float)(1 + i % 2);
}

static double random_element(cktile_dtype type, filling with)
{
    if (with == SMALL_INTEGERS)
        return (double)random_between(randomness, -3, 3);
    if (type == CKTILE_I8 || type == CKTILE_I32)
        return (double)random_between(randomness, -128, 127);
    return random_normal(randomness);
}

array *array_random(cktile_dtype type, shape of, layout as, filling with)
{
    array *a = array_new(type, of, as);
    if (oracle_is_fp4(type))
        fill_fp4(a, with);
    else
        for (int64_t i = 0, count = shape_count(of); i < count; i++)
            oracle_store(type, a->data, array_offset(a, i), random_element(type, with));
    return a;
}

const cktile_operand *operand(array *a)
{
    if (!a)
        return NULL;
    if (a->layout.place == RESIDENT && !a->uploaded)
        EXPECT_OK(cktile_copy(client, &a->storage, &CKTILE_RESIDENT(a->view.tensor), NULL, NULL));
    a->uploaded = true;
    return &a->view;
}

const cktile_operand *viewed(array *a, cktile_view_step step)
{
    cktile_operand *view = NULL;
    cktile_error error;
    if (cktile_view(operand(a), &step, 1, &view, &error) != CKTILE_OK)
        ck_abort_msg("%s", error.message);
    session_defer(cktile_release, view);
    return view;
}

/* A block that the view touches counts as inside it. */
static void check_gaps(const array *a)
{
    int block = oracle_block(a->type);
    int64_t row = a->stored.lengths[a->stored.rank - 1], pitch = whole_blocks(a->type, row);
    int64_t begin = a->layout.before / block * block, end = whole_blocks(a->type, row - a->layout.after);
    uint64_t poison = UINT64_MAX >> (64 - oracle_bits(a->type));
    for (int64_t offset = 0; offset < a->elements; offset++) {
        int64_t column = offset % pitch;
        if (column < row && (column < begin || column >= end) &&
            (oracle_get(a->type, a->data, offset) != poison ||
             (a->scales && a->scales[offset / block] != POISON)))
            ck_abort_msg("row %" PRId64 ", column %" PRId64 " lies outside the view and was written",
                         offset / pitch, column);
    }
}

void array_fetch(array *a)
{
    if (a->layout.place == RESIDENT && a->uploaded)
        EXPECT_OK(cktile_copy(client, &CKTILE_RESIDENT(a->view.tensor), &a->storage, NULL, NULL));
    check_fence(a->data, a->bytes);
    if (a->scales)
        check_fence(a->scales, a->scale_bytes);
    if (a->layout.before || a->layout.after)
        check_gaps(a);
}

values array_values(array *a)
{
    if (!a)
        return (values){0};
    array_fetch(a);
    values decoded = values_new(a->shape);
    for (int64_t i = 0, count = shape_count(a->shape); i < count; i++)
        decoded.at[i] = array_stored_value(a, array_offset(a, i));
    return decoded;
}

void expect_numbers(array *a, const double *numbers)
{
    array_fetch(a);
    for (int64_t i = 0, count = shape_count(a->shape); i < count; i++) {
        uint64_t bits = oracle_get(a->type, a->data, array_offset(a, i));
        uint64_t expected = oracle_encode(a->type, numbers[i]);
        if (bits != expected)
            ck_abort_msg("%s element %" PRId64 " of %" PRId64 " is 0x%" PRIx64 " (%g), not 0x%" PRIx64
                         " (%a)",
                         cktile_dtype_name(a->type), i, count, bits, oracle_decode(a->type, bits), expected,
                         numbers[i]);
    }
}

static bool same_element(const array *a, int64_t in_a, const array *b, int64_t in_b)
{
    int block = oracle_block(a->type);
    return oracle_get(a->type, a->data, in_a) == oracle_get(b->type, b->data, in_b) &&
           (!a->scales || a->scales[in_a / block] == b->scales[in_b / block]) &&
           array_g(a, in_a) == array_g(b, in_b);
}

void expect_same_bits(array *a, array *b)
{
    array_fetch(a);
    array_fetch(b);
    for (int64_t i = 0, count = shape_count(a->shape); i < count; i++) {
        int64_t in_a = array_offset(a, i), in_b = array_offset(b, i);
        if (!same_element(a, in_a, b, in_b))
            ck_abort_msg("%s element %" PRId64 " of %" PRId64 " differs: %a (0x%" PRIx64
                         ") and %a (0x%" PRIx64 ")",
                         cktile_dtype_name(a->type), i, count, array_stored_value(a, in_a),
                         oracle_get(a->type, a->data, in_a), array_stored_value(b, in_b),
                         oracle_get(b->type, b->data, in_b));
    }
}
