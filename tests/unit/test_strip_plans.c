/* What Hopper's strip kernels need of their plans, so as to cover a row and never wait in vain. It needs no
 * device. */
#include <stdlib.h>
#include <string.h>

#include "daemon/device/launch_list.h"
#include "kernels/tile/strip_args.h"
#include "tests/support/suite.h"

#define SCRATCH_LIMIT (1 << 30)
#define MOST_LENGTH (1 << 24)

/* An H100, one of its smallest MIG slices, and more multiprocessors than a team can have. */
static const int32_t unit_counts[] = {132, 16, 200};

static const struct types {
    ck_dtype source, weight, bias;
} all_types[] = {{CK_BF16, CK_NONE, CK_NONE}, {CK_BF16, CK_BF16, CK_NONE}, {CK_F16, CK_F16, CK_F16},
                 {CK_BF16, CK_F32, CK_F32},   {CK_F32, CK_NONE, CK_BF16},  {CK_F64, CK_F64, CK_F64}};

/* Nothing reads the memory, so the views may reach past it. */
static ck_view rows_of(ck_dtype type, int64_t rows, int64_t length, int64_t pitch)
{
    static _Alignas(CK_MEMORY_ALIGNMENT) uint8_t memory[1];
    ck_view view = {type, .data = memory};
    ck_assert_int_eq(
        ck_desc_init(&view.desc, 2, (int64_t[]){rows, length}, (int64_t[]){pitch, 1}, 0, 1, &(ck_error){0}),
        CK_OK);
    return type == CK_NONE ? (ck_view){.dtype = CK_NONE} : view;
}

static ck_strip_args plan(int32_t units, struct types of, int64_t rows, int64_t length)
{
    const ck_gpu gpu = {CK_SM90A, units, 32, CK_STRIP_SHARED, 50 << 20, 1.98e9, .bytes_per_second = 3.35e12};
    const ck_view source = rows_of(of.source, rows, length, length);
    const ck_op op = {CK_OP_NORMALIZE,
                      .normalize = {source, source, .weight = rows_of(of.weight, rows, length, 0),
                                    .bias = rows_of(of.bias, rows, length, 0), .kind = CK_NORM_LAYER,
                                    .arithmetic = of.source == CK_F64 ? CK_F64 : CK_F32}};
    ck_op_key key = {0};
    ck_launch_list list;
    ck_error error;
    ck_strip_args args;
    ck_assert_int_eq(ck_op_key_make(&key, &op, SCRATCH_LIMIT, &error), CK_OK);
    ck_assert_int_eq(ck_launch_list_record(&list, &gpu, &op, &key, SCRATCH_LIMIT, &error), CK_OK);
    const ck_command *launch = &list.commands[list.command_count - 1];
    ck_assert(launch->kernel->cooperates);
    ck_assert_int_le(launch->count, units);
    memcpy(&args, &list.words[launch->word], sizeof args);
    ck_launch_list_free(&list);
    ck_op_key_free(&key);
    return args;
}

/* In the ring, in the queue, and being written. */
static int32_t steps_under_way(const ck_strip_args *args)
{
    return args->stages + CK_STRIP_QUEUE + 1;
}

static void check_layout(const ck_strip_args *args)
{
    const ck_normalize_plan *cut = &args->rows.plan;
    const int64_t chunk_bytes = (int64_t)cut->chunk_length * args->rows.operands[CK_NORMALIZE_SOURCE].size;
    ck_assert_int_ge((int64_t)args->strips * cut->chunks * cut->chunk_length, cut->length);
    ck_assert_int_le(args->strips, CK_STRIP_MOST_STRIPS);
    ck_assert_uint_le(args->teams, cut->rows);
    ck_assert_int_le(chunk_bytes, (int64_t)CK_STRIP_MOST_CHUNK_BYTES);
    ck_assert_int_ge(args->stage_bytes, chunk_bytes + CK_ROWS_PIECE);
    ck_assert(0 < args->held && args->held < steps_under_way(args));
    ck_assert_int_lt(steps_under_way(args), CK_STRIP_MOST_STEPS);
    ck_assert(0 < args->lead && args->lead < args->stages);
    int64_t end = CK_STRIP_RESERVED + (int64_t)args->stages * args->stage_bytes;
    for (int term = 1; term >= 0; term--) {
        const int64_t kept = CK_NORMALIZE_WEIGHT + term == args->last_term ? args->kept : args->held;
        const int64_t columns = kept * cut->chunk_length + CK_STRIP_MOST_HEAD;
        ck_assert_int_ge(args->term_places[term], end);
        ck_assert_int_eq(args->term_places[term] % CK_ROWS_PIECE, 0);
        end = args->term_places[term] + columns * args->rows.operands[CK_NORMALIZE_WEIGHT + term].size +
              CK_ROWS_PIECE;
    }
    ck_assert_int_le(end, CK_STRIP_SHARED);
}

START_TEST(rows_of_any_length_fit_a_block)
{
    for (const struct types *of = all_types; of < all_types + COUNT_OF(all_types); of++) {
        const int64_t size = ck_dtype_bytes(of->source, 1);
        for (int64_t length = MOST_LENGTH; length * size > 360 << 10; length -= length / 50) {
            for (int64_t bytes = (size < 8 ? 17 : 50) << 20; bytes < 1 << 30; bytes *= 4) {
                const ck_strip_args args = plan(unit_counts[_i], *of, bytes / (length * size) + 1, length);
                check_layout(&args);
            }
        }
    }
}
END_TEST

/* The steps from this one on, which a block can hold together, measure the rest of its row. */
static bool is_measured_in_time(const ck_strip_args *args, uint32_t turns, uint32_t step)
{
    const ck_strip_place from = ck_strip_place_of(args, turns, step);
    const int32_t left = args->rows.plan.chunks - 1 - from.chunk;
    const ck_strip_place last = ck_strip_place_of(args, turns, step + left);
    return left < steps_under_way(args) && last.turn == from.turn && last.pass == 0 &&
           last.chunk == from.chunk + left;
}

/* In one pass, two and several. The turns fill two bands and a part. */
START_TEST(each_chunk_is_measured_once_and_then_written_once)
{
    enum {
        TURNS = 2 * CK_STRIP_MOST_BAND + 7
    };
    const ck_strip_args args =
        plan(132, all_types[_i / 3], TURNS, (int64_t[]){2500000, 7000001, MOST_LENGTH}[_i % 3]);
    const int32_t chunks = args.rows.plan.chunks;
    int32_t measured[TURNS] = {0};
    int32_t *written = calloc((size_t)TURNS * chunks, sizeof *written);
    for (uint32_t step = 0; step < TURNS * ck_strip_steps_in_turn(&args); step++) {
        const ck_strip_place at = ck_strip_place_of(&args, TURNS, step);
        ck_assert(at.turn < TURNS && at.chunk < at.end_written && at.end_written <= chunks);
        ck_assert_int_le(at.end_written - at.first_written, args.held);
        ck_assert_int_eq(at.starts_band, at.turn % args.band == 0);
        if (at.pass == 0)
            ck_assert_int_eq(at.chunk, measured[at.turn]++);
        if (at.chunk < at.first_written)
            continue;
        ck_assert(at.pass == 0 ? is_measured_in_time(&args, TURNS, step) : measured[at.turn] == chunks);
        written[at.turn * chunks + at.chunk]++;
    }
    for (int i = 0; i < TURNS * chunks; i++)
        ck_assert_int_eq(written[i], 1);
    free(written);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("strip plans");
    TCase *tcase = test_case(suite, "strip plans");
    ADD_TABLE_TEST(tcase, rows_of_any_length_fit_a_block, unit_counts);
    tcase_add_loop_test(tcase, each_chunk_is_measured_once_and_then_written_once, 0, 3 * COUNT_OF(all_types));
    return suite;
}
