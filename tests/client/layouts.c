/* Random host layouts through a real daemon, against the same conversion done locally. */
#include <stdlib.h>

#include "tests/client/cases.h"
#include "tests/support/daemon.h"
#include "tests/support/random.h"

enum {
    BYTES = 1 << 16,
    RANK = 3,
    MOST_ELEMENTS = 4 * 4 * 40,
    ROUNDS = 300
};

typedef struct layout {
    cktile_operand operand;
    int64_t lengths[RANK], strides[RANK];
} layout;

/* Any order of axes, with gaps and reversals. An input may also repeat and overlap itself. */
static void draw_layout(test_random *random, const int64_t *lengths, bool input, layout *drawn)
{
    int order[RANK] = {2, 1, 0};
    for (int i = 0; i < RANK && random_between(random, 0, 1); i++) {
        const int64_t other = random_between(random, i, RANK - 1);
        const int swapped = order[i];
        order[i] = order[other];
        order[other] = swapped;
    }
    const int64_t unit = random_between(random, 0, 1) ? 32 : 1;
    int64_t stride = random_between(random, 0, 4) ? 1 : 2, offset = unit * random_between(random, 0, 40);
    for (int i = 0; i < RANK; i++) {
        const int dim = order[i];
        const int64_t kind = random_between(random, input ? 0 : 2, 9);
        drawn->lengths[dim] = lengths[dim];
        drawn->strides[dim] = kind < 2 ? kind * unit : kind == 2 ? -stride : stride;
        offset += kind == 2 ? stride * (lengths[dim] - 1) : 0;
        stride = (stride * lengths[dim] + (kind == 3) + unit - 1) / unit * unit;
    }
    drawn->operand =
        (cktile_operand){sizeof drawn->operand, .rank = RANK, drawn->lengths, drawn->strides, offset};
}

/* Codes under scales that keep every value exact in f32, with a tensor scale for each 128 elements. */
static void give_type(test_random *random, uint8_t *memory, cktile_operand *operand)
{
    static const cktile_dtype types[] = {CKTILE_I8, CKTILE_FP4, CKTILE_MXFP4, CKTILE_NVFP4};
    static uint8_t scales[BYTES / 8];
    static float tensor_scales[BYTES / 64];
    operand->dtype = types[random_between(random, 0, COUNT_OF(types) - 1)];
    operand->data = memory;
    operand->bytes = BYTES;
    operand->scales = scales;
    operand->tensor_scales = tensor_scales;
    operand->tensor_scale_count = random_between(random, 0, 1) ? COUNT_OF(tensor_scales) : 1;
    for (int i = 0; i < COUNT_OF(scales); i++)
        scales[i] = (uint8_t)(112 + i % 13);
    for (int i = 0; i < COUNT_OF(tensor_scales); i++)
        tensor_scales[i] = (float)(1 + i % 7);
}

static void convert_once(cktile_client *client, test_random *random, uint8_t *from, uint8_t *to,
                         size_t to_bytes)
{
    const int64_t lengths[RANK] = {random_between(random, 1, 4), random_between(random, 1, 4),
                                   random_between(random, 0, 3) ? random_between(random, 1, 40) : 32};
    layout source, target;
    draw_layout(random, lengths, true, &source);
    give_type(random, from, &source.operand);
    draw_layout(random, lengths, false, &target);
    target.operand.dtype = CKTILE_F32;
    target.operand.data = to;
    target.operand.bytes = to_bytes;

    /* Half of the time both go through transforms that do not fold. */
    const cktile_view_step steps[] = {CKTILE_STEP(CKTILE_VIEW_PAD, 1, 1, 0),
                                      CKTILE_STEP(CKTILE_VIEW_RESHAPE, -1)};
    const size_t step_count = random_between(random, 0, 1) ? COUNT_OF(steps) : 0;
    cktile_operand *input, *output;
    ck_assert_int_eq(cktile_view(&source.operand, steps, step_count, &input, NULL), CKTILE_OK);
    ck_assert_int_eq(cktile_view(&target.operand, steps, step_count, &output, NULL), CKTILE_OK);

    double values[2 * MOST_ELEMENTS];
    cktile_operand local = *output;
    local.data = memcpy(malloc(to_bytes), to, to_bytes);
    ck_assert(cktile_unpack(input, values, NULL) == CKTILE_OK &&
              cktile_pack(values, &local, NULL) == CKTILE_OK);
    ck_assert_msg(cktile_convert(client, input, output, NULL, NULL) == CKTILE_OK, "%s",
                  cktile_last_result(client)->message);
    ck_assert(memcmp(to, local.data, to_bytes) == 0);
    free(local.data);
    cktile_release(input);
    cktile_release(output);
}

/* Into rows that lie apart and in another order, with the scale plane following. */
static void quantize_once(cktile_client *client, test_random *random, uint8_t *memory)
{
    enum {
        PITCH = 96,
        ROWS = 6,
        CODES = ROWS * PITCH / 2
    };
    const int64_t k = random_between(random, 1, 64);
    float values[ROWS * 64], scales[2];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)random_normal(random);
    cktile_operand targets[2];
    double results[2][ROWS * 64] = {0};
    const cktile_dtype dtype = (cktile_dtype)random_between(random, CKTILE_FP4, CKTILE_NVFP4);
    const int64_t lengths[] = {2, 3, k}, strides[] = {PITCH, 2 * PITCH, 1};
    memset(memory, 0x5A, 4 * CODES);
    for (int i = 0; i < 2; i++) {
        uint8_t *data = memory + 2 * i * CODES;
        targets[i] = (cktile_operand){sizeof *targets,
                                      NULL,
                                      dtype,
                                      data,
                                      CODES,
                                      data + CODES,
                                      &scales[i],
                                      1,
                                      RANK,
                                      lengths,
                                      .strides = i ? NULL : strides};
        ck_assert_int_eq(
            cktile_convert(client, &CKTILE_HOST(CKTILE_F32, values, 2, 3, k), &targets[i], NULL, NULL),
            CKTILE_OK);
        ck_assert_int_eq(cktile_unpack(&targets[i], results[i], NULL), CKTILE_OK);
    }
    ck_assert_mem_eq(results[0], results[1], sizeof *results);
    for (int i = 0; i < CODES; i++)
        ck_assert(i % (PITCH / 2) < 32 || memory[i] == 0x5A);
}

/* Bit 0: the memory is shared. Bit 1: the output lies over the input. */
START_TEST(any_layout_arrives_and_gaps_keep_their_bytes)
{
    static _Alignas(float) uint8_t private[BYTES + 4 * BYTES];
    test_daemon daemon;
    daemon_start(&daemon, NULL);
    cktile_client *client;
    const cktile_connect_options options = {sizeof options, .address = daemon.address};
    ck_assert_int_eq(cktile_connect(&options, &client, NULL), CKTILE_OK);
    void *memory = private;
    if (_i & 1)
        ck_assert_int_eq(cktile_alloc(client, sizeof private, &memory), CKTILE_OK);
    test_random random = {(uint64_t)_i};
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 10 == 0)
            quantize_once(client, &random, memory);
        random_bytes(&random, memory, BYTES);
        convert_once(client, &random, memory, (uint8_t *)memory + (_i & 2 ? 0 : BYTES),
                     sizeof private - BYTES);
    }
    cktile_disconnect(client);
    daemon_stop(&daemon);
}
END_TEST

void add_layouts(TCase *tests)
{
    tcase_add_loop_test(tests, any_layout_arrives_and_gaps_keep_their_bytes, 0, 4);
}
