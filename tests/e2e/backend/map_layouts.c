/* Maps of views: transposed, padded, reversed, unaligned and in place. */
#include "tests/e2e/backend/rows.h"

/* Returns the kernel that ran. */
static const char *check_sum_of(const seen *a, const seen *b, const seen *output)
{
    const values x = offsets_read(a->table, a->base), y = offsets_read(b->table, b->base);
    long double *reference = NEW(long double, shape_count(x.shape));
    for (int64_t i = 0; i < shape_count(x.shape); i++)
        reference[i] = x.at[i] + 2 * y.at[i] + 1;
    EXPECT_OK(
        cktile_map(client, "a + 2 * b + 1", INPUTS(&a->operand, &b->operand), &output->operand, NULL, NULL));
    const char *kernel = last_kernel();
    expect_within(output, reference, NULL);
    return kernel;
}

START_TEST(any_view_is_read_and_written)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F32, CKTILE_I8, CKTILE_MXFP4, CKTILE_NVFP4};
    for (int i = 0; i < COUNT_OF(types); i++) {
        const seen a =
            matrix_view(array_random(types[i], SHAPE(12, 32), AT(i % PLACE_COUNT), SMALL_INTEGERS), _i);
        const seen b = seen_under(array_random(CKTILE_F16, a.table.shape, PACKED, SMALL_INTEGERS), NULL);
        const seen output = _i < WRITABLE_MATRIX_VIEWS && i % 2
                                ? matrix_view(array_new(CKTILE_F32, SHAPE(12, 32), AT(RESIDENT)), _i)
                                : seen_under(array_new(CKTILE_F32, a.table.shape, PACKED), NULL);
        check_sum_of(&a, &b, &output);
    }
}
END_TEST

/* The first axis is left out. It makes the first four large. */
static const shape tiled_shapes[] = {{3, {1, 128, 64}}, {3, {1, 120, 184}}, {3, {1, 123, 56}},
                                     {3, {1, 57, 120}}, {3, {1, 56, 120}},  {3, {1, 131, 77}}};

START_TEST(transposed_inputs_are_read_in_patches)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F32, CKTILE_I8, CKTILE_F64};
    shape of = tiled_shapes[_i];
    of.lengths[0] = _i < 4 ? sized(1200000, 68000) / shape_count(of) + 1 : 2;
    for (int i = _i < 4 ? _i % 2 : 0, end = _i < 4 ? i + 1 : COUNT_OF(types); i < end; i++) {
        const seen a = seen_under(
            array_random(types[i], of, (layout){RESIDENT, .transposed = true}, SMALL_INTEGERS), NULL);
        const seen b = seen_under(array_random(types[i], of, AT(RESIDENT), SMALL_INTEGERS), NULL);
        const seen output = seen_under(array_new(types[i], of, (layout){RESIDENT, .after = i % 2}), NULL);
        check_sum_of(&a, &b, &output);
    }
}
END_TEST

/* Batches of matrices, whose edges leave tiles partly empty. The last element of the input ends its tensor.
 */
static const struct tiled_map {
    int64_t rows, columns;
    cktile_dtype first, second;
    bool both;
} tiled_maps[] = {{123, 187, CKTILE_BF16, CKTILE_BF16, false}, {256, 152, CKTILE_F16, CKTILE_F32, true},
                  {251, 191, CKTILE_I8, CKTILE_BF16, true},    {189, 185, CKTILE_F32, CKTILE_F16, false},
                  {12001, 3, CKTILE_BF16, CKTILE_BF16, false}, {1003, 24, CKTILE_I8, CKTILE_F32, true},
                  {1104, 21, CKTILE_F16, CKTILE_BF16, true},   {251, 191, CKTILE_I8, CKTILE_I32, true}};

START_TEST(large_transposed_inputs_pass_through_shared_memory)
{
    const struct tiled_map *of = &tiled_maps[_i];
    const shape all = SHAPE(enough_units() * 8192 / (of->rows * of->columns) + 2, of->rows, of->columns);
    const layout across = {RESIDENT, .transposed = true},
                 other = {RESIDENT, .transposed = of->both, .after = _i == 3};
    const seen a = seen_under(array_random(of->first, all, across, SMALL_INTEGERS), NULL);
    const seen b = seen_under(array_random(of->second, all, other, SMALL_INTEGERS), NULL);
    const bool whole = of->second == CKTILE_I32;
    const seen output = seen_under(array_new(whole ? CKTILE_I8 : CKTILE_BF16, all, AT(RESIDENT)), NULL);
    expect_gpu_kernel(check_sum_of(&a, &b, &output), whole ? "map_i32_staged" : "map_f32_staged");
}
END_TEST

/* In either order, and from a tensor that ends with their last element. */
START_TEST(halves_of_short_rows_share_a_box)
{
    const int64_t length = _i ? 21 : 5, rows = enough_units() * 8192 / length + 77;
    array *x =
        array_random(CKTILE_BF16, SHAPE(2 * rows * length), (layout){RESIDENT, .before = _i}, SMALL_INTEGERS);
    const seen left =
        seen_under(x, THROUGH({CKTILE_EMBED, LOWER(0), LENGTHS(rows, length), VALUES(2 * length, 1, 0)}));
    const seen right = seen_under(
        x, THROUGH({CKTILE_EMBED, LOWER(0), LENGTHS(rows, length), VALUES(2 * length, 1, length)}));
    const seen output =
        seen_under(array_new(CKTILE_F16, SHAPE(rows * length), (layout){RESIDENT, .before = 3 * _i}),
                   THROUGH({CKTILE_UNMERGE, LOWER(0), LENGTHS(rows, length)}));
    expect_gpu_kernel(check_sum_of(_i ? &right : &left, _i ? &left : &right, &output), "map_f32_staged");
}
END_TEST

/* Transposed, with gaps between its rows, or packed. */
static seen draw_short_rows(shape of)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F16, CKTILE_BF16, CKTILE_F32, CKTILE_I8};
    const cktile_dtype type = types[random_between(randomness, 0, COUNT_OF(types) - 1)];
    const int64_t kind = random_between(randomness, 0, 4), most_gap = kind < 4 ? of.lengths[2] / 2 : 0;
    const int before = (int)random_between(randomness, 0, most_gap);
    const layout as = {RESIDENT, kind < 2, before, .after = (int)random_between(randomness, 0, most_gap)};
    return seen_under(array_random(type, of, as, SMALL_INTEGERS), NULL);
}

/* The lengths lie on both sides of those at which a GPU changes from boxes to tiles and shifted loads. */
START_TEST(short_rows_may_mix_their_layouts)
{
    randomness->state += _i;
    const int64_t length = random_between(randomness, 2, _i % 2 ? 140 : 30);
    const int64_t matrices = random_between(randomness, 1, 3);
    const int64_t rows = enough_units() * 8192 / (matrices * length) + random_between(randomness, 1, 40);
    const shape of = SHAPE(matrices, rows, length);
    const seen a = draw_short_rows(of), b = draw_short_rows(of);
    const layout shifted = {RESIDENT, .before = (int)random_between(randomness, 0, 3)};
    const seen output =
        seen_under(array_new(_i % 3 ? CKTILE_BF16 : CKTILE_F32, SHAPE(shape_count(of)), shifted),
                   THROUGH({CKTILE_UNMERGE, LOWER(0), .lengths = of.lengths, .length_count = of.rank}));
    check_sum_of(&a, &b, &output);
}
END_TEST

START_TEST(padded_views_join_tensors_and_a_reversed_axis_swaps_halves)
{
    array *left = array_random(CKTILE_BF16, SHAPE(5, 24), AT(_i), SMALL_INTEGERS);
    array *right = array_random(CKTILE_BF16, SHAPE(5, 40), AT(_i), SMALL_INTEGERS);
    const seen a = seen_under(left, THROUGH({CKTILE_PAD, LOWER(1), VALUES(0, 40)}));
    const seen b = seen_under(right, THROUGH({CKTILE_PAD, LOWER(1), VALUES(24, 0)}));
    const seen joined = seen_under(array_new(CKTILE_BF16, SHAPE(5, 64), AT(_i)), NULL);
    check_sum_of(&a, &b, &joined);

    const seen swapped = seen_under(joined.base, THROUGH({CKTILE_UNMERGE, LOWER(1), LENGTHS(2, 32)},
                                                         {CKTILE_EMBED, LOWER(1), LENGTHS(2), VALUES(-1, 1)},
                                                         {CKTILE_MERGE, LOWER(1, 2)}));
    const seen output = seen_under(array_new(CKTILE_F32, SHAPE(5, 64), AT(_i)), NULL);
    check_sum_of(&joined, &swapped, &output);
}
END_TEST

/* A GPU starts its runs where the output is aligned, and takes the elements before that last. */
START_TEST(packed_views_may_start_anywhere)
{
    const int64_t rows = _i % 2 ? 9 : sized(6100, 350), length = _i == 3 ? 40 : 197, count = rows * length;
    const cktile_transform as_matrix[] = {{CKTILE_UNMERGE, LOWER(0), LENGTHS(rows, length)}, {0}};
    const cktile_transform each_row[] = {{CKTILE_REPLICATE, LENGTHS(rows), UPPER(0)}, {0}};
    const layout shifted = {RESIDENT, .before = 1 + _i, .after = _i % 3};
    const seen a = seen_under(
        array_random(_i == 1 ? CKTILE_I8 : CKTILE_BF16, SHAPE(count), shifted, SMALL_INTEGERS), as_matrix);
    const seen b =
        seen_under(array_random(CKTILE_F16, SHAPE(length), AT(RESIDENT), SMALL_INTEGERS), each_row);
    const seen output =
        seen_under(array_new(_i % 4 == 2 ? CKTILE_F32 : CKTILE_BF16, SHAPE(count), shifted), as_matrix);
    check_sum_of(&a, _i == 5 ? &a : &b, &output);
}
END_TEST

/* The first two are large. */
static const struct gapped_rows {
    int64_t length;
    cktile_dtype type;
    int before, after;
} gapped_rows[] = {{59, CKTILE_BF16, 3, 0},
                   {1501, CKTILE_F32, 0, 2},
                   {32, CKTILE_F16, 1, 0},
                   {33, CKTILE_F32, 1, 0},
                   {4099, CKTILE_BF16, 7, 1}};

/* A GPU reads the aligned pieces that a run touches, in both of its rows, and nothing outside the tensor. */
START_TEST(unaligned_rows_are_read_forwards_and_backwards)
{
    const struct gapped_rows *of = &gapped_rows[_i];
    const shape whole = SHAPE((_i < 2 ? sized(1200000, 68000) : 5000) / of->length + 1, of->length);
    array *x = array_random(of->type, whole, (layout){RESIDENT, .before = of->before, .after = of->after},
                            SMALL_INTEGERS);
    const seen a = seen_under(x, NULL);
    const seen b = seen_under(
        x, THROUGH({CKTILE_EMBED, LOWER(0), LENGTHS(whole.lengths[0]), VALUES(-1, whole.lengths[0] - 1)}));
    const seen output = seen_under(array_new(of->type, whole, AT(RESIDENT)), NULL);
    check_sum_of(&a, &b, &output);
}
END_TEST

/* Of an output. Its rows are aligned, but for the last two. */
static const struct gapped_rows gapped_outputs[] = {
    {.type = CKTILE_BF16, .length = 77, .after = 3},
    {.type = CKTILE_F32, .length = 1001, .after = 23},
    {.type = CKTILE_F16, .length = 16385, .after = 7},
    {.type = CKTILE_F64, .length = 197, .after = 1},
    {.type = CKTILE_F16, .length = 9, .after = 7},
    {.type = CKTILE_BF16, .length = 25, .after = 39},
    {.type = CKTILE_I8, .length = 333, .after = 3},
    {.type = CKTILE_BF16, .length = 577, .before = 1, .after = 1},
    {.type = CKTILE_F32, .length = 35, .before = 3}};

/* A GPU reads past the ends of the inputs' rows, and must not write past those of the output. */
START_TEST(rows_that_end_inside_a_run_are_written_between_gaps)
{
    const struct gapped_rows *of = &gapped_outputs[_i];
    const layout gapped = {RESIDENT, .before = of->before, .after = of->after};
    const shape whole = SHAPE(sized(1200000, 68000) / of->length + 1, of->length);
    const shape others[] = {whole, SHAPE(1, of->length), SHAPE(whole.lengths[0], 1)};
    for (int i = 0; i < COUNT_OF(others); i++) {
        array *x = array_random(of->type, whole, i == 1 ? gapped : AT(RESIDENT), SMALL_INTEGERS),
              *y = array_random(of->type, others[i], i == 0 ? gapped : AT(RESIDENT), SMALL_INTEGERS),
              *output = array_new(of->type, whole, gapped);
        EXPECT_OK(
            cktile_map(client, "a + 8 * b", INPUTS(operand(x), operand(y)), operand(output), NULL, NULL));
        const values a = array_values(x), b = values_stretch(array_values(y), whole);
        for (int64_t at = 0; at < shape_count(whole); at++)
            a.at[at] += 8 * b.at[at];
        expect_numbers(output, a.at);
    }
}
END_TEST

/* The last two have unaligned rows. */
static const struct gapped_rows staged_outputs[] = {
    {9, CKTILE_BF16, .after = 7},  {37, CKTILE_F32, .after = 27}, {31, CKTILE_I8, .after = 1},
    {61, CKTILE_BF16, .after = 3}, {187, CKTILE_F16, .after = 5}, {251, CKTILE_F32, .after = 1},
    {21, CKTILE_F16, 1, 1},        {123, CKTILE_BF16, 3, 0}};

/* Its boxes and tiles have columns past the ends of the rows, and the input ends its tensor. */
START_TEST(a_transposed_input_is_staged_for_rows_that_end_inside_a_run)
{
    const struct gapped_rows *of = &staged_outputs[_i];
    const shape all = SHAPE(1 + _i % 2, enough_units() * 8192 / of->length + 3, of->length);
    const seen a =
        seen_under(array_random(of->type, all, (layout){RESIDENT, .transposed = true}, SMALL_INTEGERS), NULL);
    const seen b = seen_under(array_random(of->type, all, AT(RESIDENT), SMALL_INTEGERS), NULL);
    const seen output = seen_under(
        array_new(of->type, all, (layout){RESIDENT, .before = of->before, .after = of->after}), NULL);
    expect_gpu_kernel(check_sum_of(&a, &b, &output),
                      of->type == CKTILE_I8 ? "map_i32_staged" : "map_f32_staged");
}
END_TEST

/* Any one axis is the long one. The others are short or middling, and often odd. */
static shape draw_large_shape(void)
{
    shape of = {.rank = (int)random_between(randomness, 2, 4)};
    const int64_t longest = random_between(randomness, 0, of.rank - 1);
    for (int64_t dim = 0, count = 1; dim < of.rank; count *= of.lengths[dim++]) {
        const int64_t most = count < 200 && random_between(randomness, 0, 1) ? 150 : 9;
        of.lengths[dim] = dim == longest ? 1 : random_between(randomness, 2, most);
    }
    of.lengths[longest] = sized(1200000, 68000) / shape_count(of) + random_between(randomness, 1, 2);
    return of;
}

/* A GPU's thread takes runs at equal leaps along some axis, which may be any, and need not divide evenly. */
START_TEST(large_maps_may_have_any_proportions)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F16, CKTILE_F32, CKTILE_I8};
    randomness->state += _i;
    const shape of = draw_large_shape();
    array *inputs[2];
    for (int i = 0; i < 2; i++) {
        const shape own = i ? draw_shape(of) : of;
        const int64_t oddity = own.rank > 1 ? random_between(randomness, 0, 3) : 3;
        const layout as = {RESIDENT, oddity == 0, oddity == 1, .after = oddity == 2 ? 3 : 0};
        inputs[i] = array_random(types[random_between(randomness, 0, 3)], own, as, SMALL_INTEGERS);
    }
    const seen output =
        seen_under(array_new(_i % 2 ? CKTILE_F32 : CKTILE_BF16, SHAPE(shape_count(of)),
                             (layout){RESIDENT, .before = _i % 3}),
                   THROUGH({CKTILE_UNMERGE, LOWER(0), .lengths = of.lengths, .length_count = of.rank}));
    EXPECT_OK(cktile_map(client, "a + 8 * b", INPUTS(operand(inputs[0]), operand(inputs[1])), &output.operand,
                         NULL, NULL));
    const values a = array_values(inputs[0]), b = values_stretch(array_values(inputs[1]), of);
    for (int64_t i = 0; i < shape_count(of); i++)
        a.at[i] += 8 * b.at[i];
    expect_numbers(output.base, a.at);
}
END_TEST

START_TEST(an_input_may_be_the_output)
{
    const seen x =
        seen_under(array_random(CKTILE_F32, SHAPE(9, 130), (layout){_i, .after = 2}, SMALL_INTEGERS), NULL);
    check_sum_of(&x, &x, &x);
}
END_TEST

void add_map_layouts(Suite *suite)
{
    TCase *tcase = session_case(suite, "map-layouts");
    tcase_add_loop_test(tcase, any_view_is_read_and_written, 0, MATRIX_VIEWS);
    tcase_add_loop_test(tcase, padded_views_join_tensors_and_a_reversed_axis_swaps_halves, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, an_input_may_be_the_output, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, large_maps_may_have_any_proportions, 0, 6);
    ADD_TABLE_TEST(tcase, transposed_inputs_are_read_in_patches, tiled_shapes);
    ADD_TABLE_TEST(tcase, large_transposed_inputs_pass_through_shared_memory, tiled_maps);
    tcase_add_loop_test(tcase, halves_of_short_rows_share_a_box, 0, 2);
    tcase_add_loop_test(tcase, short_rows_may_mix_their_layouts, 0, 2 * mixture_seeds());
    tcase_add_loop_test(tcase, packed_views_may_start_anywhere, 0, 6);
    ADD_TABLE_TEST(tcase, unaligned_rows_are_read_forwards_and_backwards, gapped_rows);
    ADD_TABLE_TEST(tcase, rows_that_end_inside_a_run_are_written_between_gaps, gapped_outputs);
    ADD_TABLE_TEST(tcase, a_transposed_input_is_staged_for_rows_that_end_inside_a_run, staged_outputs);
}
