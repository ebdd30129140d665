/* Any base and chain: what the proofs accept must hold for the indices that can be tried. */
#include <string.h>

#include "kernels/tile/descriptor.h"
#include "tests/fuzz/fuzz.h"

#define MOST_TRIED 256
#define MOST_NUMBERS (CK_MAX_RANK + 2)

typedef struct input {
    const uint8_t *next, *end;
} input;

static int take_byte(input *in)
{
    return in->next < in->end ? *in->next++ : 0;
}

/* Mostly small, now and then near a power of two of any size. */
static int64_t take_number(input *in)
{
    const int first = take_byte(in);
    if (first < 224)
        return first % 28 - 4;
    const uint64_t power = UINT64_C(1) << take_byte(in) % 64;
    return (int64_t)((first & 1 ? -power : power) + (uint64_t)(first % 32 / 2 - 8));
}

static size_t take_numbers(input *in, size_t count, int64_t *numbers)
{
    for (size_t i = 0; i < count; i++)
        numbers[i] = take_number(in);
    return count;
}

static size_t take_dims(input *in, int32_t *dims)
{
    const size_t count = take_byte(in) % MOST_NUMBERS;
    for (size_t i = 0; i < count; i++)
        dims[i] = take_byte(in) % (CK_MAX_RANK + 2) - 1;
    return count;
}

static bool apply(input *in, ck_desc *desc)
{
    int32_t lower[MOST_NUMBERS], upper[MOST_NUMBERS];
    int64_t lengths[MOST_NUMBERS], values[MOST_NUMBERS];
    ck_transform_spec spec = {
        .kind = take_byte(in) % 12, .lower = lower, .upper = upper, .lengths = lengths, .values = values};
    spec.lower_count = take_dims(in, lower);
    spec.upper_count = take_dims(in, upper);
    spec.length_count = take_numbers(in, take_byte(in) % MOST_NUMBERS, lengths);
    spec.value_count = take_numbers(in, take_byte(in) % MOST_NUMBERS, values);
    ck_desc after = *desc;
    ck_error error;
    const bool accepted = ck_desc_apply(&after, &spec, &error) == CK_OK;
    if (accepted)
        *desc = after;
    return accepted;
}

static void check(const ck_desc *desc, int64_t elements)
{
    ck_error error;
    char text[2048];
    int64_t begin = 0, end = 0, offsets[MOST_TRIED], valid = 0;
    ck_desc_print(text, sizeof text, desc);
    ck_desc_extent(desc, &begin, &end);
    const bool inside = ck_desc_check_inside(desc, elements, &error) == CK_OK;
    const bool distinct = ck_desc_check_distinct(desc, &error) == CK_OK;
    for (int dim = 0; dim < desc->rank; dim++)
        REQUIRE(ck_desc_vector_length(desc, dim, 16) >= 1);
    const int64_t count = ck_desc_count(desc), tried = ck_min(count, MOST_TRIED);
    for (int64_t i = 0; i < tried; i++) {
        /* The first ones, then ones spread back from the last. */
        const int64_t position =
            i < tried / 2 || count == tried ? i : count - 1 - (count / tried) * (i - tried / 2);
        int64_t offset = 0;
        if (!ck_desc_offset_at(desc, position, &offset))
            continue;
        REQUIRE(offset >= begin && offset < end);
        REQUIRE(!inside || (offset >= 0 && offset < elements));
        for (int64_t j = 0; distinct && j < valid; j++)
            REQUIRE(offsets[j] != offset);
        offsets[valid++] = offset;
    }
    REQUIRE(valid == 0 || ck_desc_may_overlap(desc, desc));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input in = {data, data + size};
    int64_t lengths[MOST_NUMBERS], strides[MOST_NUMBERS];
    const int form = take_byte(&in);
    const size_t rank = take_numbers(&in, form % MOST_NUMBERS, lengths);
    take_numbers(&in, form & 64 ? rank : 0, strides);
    const int64_t offset = take_number(&in), elements = ck_min(ck_max(take_number(&in), 0), CK_MAX_ELEMENTS);
    ck_desc desc;
    ck_error error;
    if (ck_desc_init(&desc, rank, lengths, form & 64 ? strides : NULL, offset, form & 128 ? 32 : 1, &error) !=
        CK_OK)
        return 0;
    for (int applied = 0; applied < CK_MAX_TRANSFORMS && in.next < in.end;)
        applied += apply(&in, &desc);
    check(&desc, elements);
    for (int dim = 0; dim < desc.rank; dim++)
        ck_desc_narrow(&desc, dim, desc.lengths[dim] / 3, desc.lengths[dim] - desc.lengths[dim] / 2);
    check(&desc, elements);
    return 0;
}
