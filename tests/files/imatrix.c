/* quantize --imatrix, with files in each of the three formats. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/files/checkpoints.h"

enum {
    ROWS = 6,
    K = 64,
    EXPERTS = 2,
    MOST = 12
};

typedef struct entry {
    const char *name;
    int64_t experts, columns;
    float *values;
} entry;

/* Each weight, and the entry and expert of llama.cpp's that it takes its importance from. */
static const struct {
    const char *name, *theirs;
    int stacked, expert;
} model[] = {
    {"model.layers.0.mlp.down_proj.weight", .theirs = "blk.0.ffn_down.weight"},
    {"model.layers.0.self_attn.k_proj.weight", .theirs = "blk.0.attn_qkv.weight"},
    {"model.layers.0.self_attn.o_proj.weight", .theirs = "blk.0.attn_output.weight"},
    {"model.layers.1.mlp.experts.0.down_proj.weight", "blk.1.ffn_down_exps.weight", .expert = 0},
    {"model.layers.1.mlp.experts.1.down_proj.weight", "blk.1.ffn_down_exps.weight", .expert = 1},
    {"model.layers.1.mlp.experts.gate_up_proj", "blk.1.ffn_up_exps.weight", .stacked = 1},
    {"model.layers.10.self_attn.o_proj.weight", .theirs = "blk.10.attn_output.weight"},
    {"other.layers.0.self_attn.k_proj.weight", .theirs = NULL},
};

static int64_t matrices(int i)
{
    return model[i].stacked ? EXPERTS : 1;
}

static float *values_of(int i)
{
    return weights(i, matrices(i) * ROWS * K, 1);
}

static void put_weights(const char *path)
{
    file_tensor tensors[MOST] = {0};
    for (int i = 0; i < COUNT_OF(model); i++)
        tensors[i] = (file_tensor){model[i].name, "F32", model[i].stacked ? "[2,6,64]" : "[6,64]",
                                   values_of(i), matrices(i) * ROWS * K * sizeof(float)};
    put_safetensors(path, tensors);
}

static entry entry_named(const char *name)
{
    uint64_t seed = 0;
    for (const char *c = name; *c; c++)
        seed = 31 * seed + *c;
    const entry e = {name, strstr(name, "_exps") ? EXPERTS : 1, K, weights(seed, EXPERTS * K, 3)};
    for (int i = 0; i < EXPERTS * K; i++)
        e.values[i] = expf(e.values[i]);
    return e;
}

static float *importance_of(int i)
{
    return model[i].theirs ? entry_named(model[i].theirs).values + model[i].expert * K : NULL;
}

/* Lists end with an entry that has no name. */
static entry *their_entries(void)
{
    entry *entries = test_memory(MOST * sizeof *entries), *end = entries;
    *end++ = entry_named("blk.0.unheard_of.weight");
    for (int i = 0; i < COUNT_OF(model); i++)
        if (model[i].theirs && model[i].expert == 0)
            *end++ = entry_named(model[i].theirs);
    return entries;
}

static int count_of(const entry *entries)
{
    int count = 0;
    while (entries[count].name)
        count++;
    return count;
}

static void put_number(FILE *file, uint64_t value, size_t bytes)
{
    fwrite(&value, bytes, 1, file);
}

static void put_string(FILE *file, const char *string, size_t length_bytes)
{
    put_number(file, strlen(string), length_bytes);
    fputs(string, file);
}

static void put_dat(const entry *entries)
{
    FILE *file = fopen("stats", "wb");
    put_number(file, count_of(entries), 4);
    for (const entry *e = entries; e->name; e++) {
        put_string(file, e->name, 4);
        put_number(file, 3, 4);
        put_number(file, e->experts * e->columns, 4);
        fwrite(e->values, sizeof(float), e->experts * e->columns, file);
    }
    ck_assert_int_eq(fclose(file), 0);
}

static void put_gguf_key(FILE *file, const char *key, uint32_t type)
{
    put_string(file, key, 8);
    put_number(file, type, 4);
}

static void put_gguf_tensor(FILE *file, const char *name, int64_t columns, int64_t rows, uint64_t offset)
{
    put_string(file, name, 8);
    put_number(file, 2, 4);
    put_number(file, columns, 8);
    put_number(file, rows, 8);
    put_number(file, 0, 4);
    put_number(file, offset, 8);
}

static void put_gguf_of_type(const entry *entries, const char *type)
{
    const long alignment = 128, room = 1024; /* for an entry's counts, and then its sums */
    FILE *file = fopen("stats", "wb");
    fputs("GGUF", file);
    put_number(file, 3, 4);
    put_number(file, 2 * count_of(entries), 8);
    put_number(file, 3, 8);
    put_gguf_key(file, "imatrix.datasets", 9);
    put_number(file, 8, 4);
    put_number(file, 1, 8);
    put_string(file, "text.txt", 8);
    put_gguf_key(file, "general.type", 8);
    put_string(file, type, 8);
    put_gguf_key(file, "general.alignment", 4);
    put_number(file, alignment, 4);
    for (const entry *e = entries; e->name; e++) {
        put_gguf_tensor(file, text("%s.counts", e->name), 1, e->experts, (e - entries) * room);
        put_gguf_tensor(file, text("%s.in_sum2", e->name), e->columns, e->experts,
                        (e - entries) * room + alignment);
    }
    const long start = (ftell(file) + alignment - 1) / alignment * alignment;
    for (const entry *e = entries; e->name; e++) {
        ck_assert_int_eq(fseek(file, start + (e - entries) * room + alignment, SEEK_SET), 0);
        fwrite(e->values, sizeof(float), e->experts * e->columns, file);
    }
    ck_assert_int_eq(fclose(file), 0);
}

static void put_gguf(const entry *entries)
{
    put_gguf_of_type(entries, "imatrix");
}

static entry *our_entries(void)
{
    entry *entries = test_memory(MOST * sizeof *entries);
    for (int i = 0; i < COUNT_OF(model); i++)
        entries[i] = (entry){model[i].name, matrices(i), model[i].theirs ? K : 0, importance_of(i)};
    return entries;
}

/* The samples are the model's weights, plus noise of this deviation. */
static void put_ours_as(const entry *entries, const char *version, double noise)
{
    const int count = count_of(entries);
    float *data = test_memory(MOST * (32 + EXPERTS * K) * sizeof *data), *end = data;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < 32; j++)
            *end++ = values_of(i % COUNT_OF(model))[j] + weights(99 + i, 32, noise)[j];
    const char *header =
        text("{'__metadata__': {'cktile.importance': '%s', 'cktile.model': 'Origin'}, 'cktile.samples': "
             "{'dtype': 'F32', 'shape': [%d, 32], 'data_offsets': [0, %d]}",
             version, count, count * 128);
    for (const entry *e = entries; e->name; e++) {
        const long first = end - data, values = e->experts * e->columns;
        for (long i = 0; i < values; i++)
            *end++ = e->values[i];
        header = text("%s, '%s': {'dtype': 'F32', 'shape': [%ld, %ld], 'data_offsets': [%ld, %ld]}", header,
                      e->name, e->experts, e->columns, 4 * first, 4 * (first + values));
    }
    put_raw_safetensors("stats", text("%s}", header), data, (end - data) * sizeof *data);
}

static void put_ours(const entry *entries)
{
    put_ours_as(entries, "1", 0.1);
}

static const struct {
    entry *(*entries)(void);
    void (*put)(const entry *entries);
    const char *further; /* the entry of a layer that the model lacks */
} kinds[] = {
    {their_entries, put_gguf, "blk.11.attn_output.weight"},
    {their_entries, put_dat, "blk.11.attn_output.weight"},
    {our_entries, put_ours, "zmodel.layers.11.self_attn.o_proj.weight"},
};

#define LINE "quantize m.safetensors -o q.safetensors --experts out-in --imatrix stats --format "

/* Returns whether the importance made a difference. */
static bool expect_weighted(const char *name, cktile_dtype format, const float *x, const float *importance,
                            int64_t count, int64_t rows, int64_t columns)
{
    const uint8_t *codes = get_tensor("q.safetensors", name).data;
    const uint8_t *scales = get_tensor("q.safetensors", text("%s_scale", name)).data;
    bool differs = false;
    for (int64_t e = 0; e < count; e++, x += rows * columns) {
        const float g = format == CKTILE_NVFP4 ? oracle_tensor_scale(x, rows * columns) : 1;
        const quantized q = quantize(format, CKTILE_RULE_BEST, g, x, rows, columns);
        differs |= memcmp(q.scales, scales + e * q.scale_bytes, q.scale_bytes) != 0;
        oracle_quantize_weighted(format, g, x, importance ? importance + e * columns : NULL, rows, columns,
                                 q.codes, q.scales);
        ck_assert_msg(memcmp(q.scales, scales + e * q.scale_bytes, q.scale_bytes) == 0, "the scales of %s",
                      name);
        ck_assert_msg(memcmp(q.codes, codes + e * q.code_bytes, q.code_bytes) == 0, "the codes of %s", name);
    }
    return differs;
}

START_TEST(each_weight_gets_its_own_importance)
{
    put_weights("m.safetensors");
    kinds[_i].put(kinds[_i].entries());
    for (cktile_dtype format = CKTILE_MXFP4; format <= CKTILE_NVFP4; format++) {
        const cli_run run = cli(LINE "%s --json", format == CKTILE_MXFP4 ? "mxfp4" : "nvfp4");
        expect_in(run.err, "other.layers.0.self_attn.k_proj.weight has no importance");
        expect_in(run.out, "\"weighted\": true");
        int moved = 0;
        for (int i = 0; i < COUNT_OF(model); i++)
            moved +=
                expect_weighted(model[i].name, format, values_of(i), importance_of(i), matrices(i), ROWS, K);
        ck_assert_int_gt(moved, 3);
    }
}
END_TEST

START_TEST(experts_stored_in_out_and_padded_rows_are_weighted_along_in)
{
    const char *name = "model.layers.0.mlp.experts.down_proj";
    entry entries[] = {entry_named("blk.0.ffn_down_exps.weight"), {0}};
    entries[0].columns = 40;
    put_dat(entries);
    const float *x = weights(1, EXPERTS * 40 * 40, 1);
    put_safetensors("m.safetensors", TENSORS({name, "F32", "[2,40,40]", transposed(x, EXPERTS, 40, 40),
                                              EXPERTS * 40 * 40 * sizeof *x}));
    cli("quantize m.safetensors -o q.safetensors --experts in-out --imatrix stats --format nvfp4");
    ck_assert(expect_weighted(name, CKTILE_NVFP4, x, entries[0].values, EXPERTS, 40, 40));
}
END_TEST

START_TEST(weights_that_llama_cpp_cannot_speak_for_are_unweighted)
{
    const char *reordered = "model.layers.0.linear_attn.out_proj.weight",
               *ahead = "model.layers.1.mlp.up_proj.weight";
    const size_t bytes = ROWS * K * sizeof(float);
    put_safetensors("m.safetensors",
                    TENSORS({model[0].name, "F32", "[6,64]", values_of(0), bytes},
                            {reordered, "F32", "[6,64]", values_of(1), bytes},
                            {ahead, "F32", "[6,64]", values_of(2), bytes},
                            {"model.layers.1.eh_proj.weight", "F32", "[6,64]", values_of(3), bytes}));
    put_dat((entry[]){entry_named(model[0].theirs), entry_named("blk.0.ssm_out.weight"), {0}});
    expect_in(cli(LINE "nvfp4 --exclude eh_proj").err, "(and 1 more) has no importance");
    ck_assert(expect_weighted(model[0].name, CKTILE_NVFP4, values_of(0), importance_of(0), 1, ROWS, K));
    expect_weighted(reordered, CKTILE_NVFP4, values_of(1), NULL, 1, ROWS, K);
    expect_weighted(ahead, CKTILE_NVFP4, values_of(2), NULL, 1, ROWS, K);
}
END_TEST

START_TEST(a_part_of_the_model_may_be_quantized)
{
    put_weights("m.safetensors");
    kinds[_i].put(kinds[_i].entries());
    cli(LINE "nvfp4 --exclude layers.0 --exclude experts.0");
    ck_assert(expect_weighted(model[4].name, CKTILE_NVFP4, values_of(4), importance_of(4), 1, ROWS, K));

    put_safetensors("m-00002-of-00002.safetensors",
                    TENSORS({model[3].name, "F32", "[6,64]", values_of(3), ROWS * K * sizeof(float)}));
    cli("quantize m-00002-of-00002.safetensors -o q.safetensors --imatrix stats --format nvfp4");
    ck_assert(expect_weighted(model[3].name, CKTILE_NVFP4, values_of(3), importance_of(3), 1, ROWS, K));
}
END_TEST

static void expect_another_model(const char *cause)
{
    expect_failure(LINE "mxfp4", 1, "stats is for another model");
    expect_failure(LINE "mxfp4", 1, cause);
}

START_TEST(a_file_for_another_model_is_refused)
{
    put_weights("m.safetensors");
    entry *entries = kinds[_i].entries();
    entries[2].columns = 32;
    kinds[_i].put(entries);
    expect_another_model("_proj.weight' needs 1 x 64");

    entries = kinds[_i].entries();
    entries[4] = (entry){entries[4].name, 3, K, test_memory(3 * K * sizeof(float))};
    kinds[_i].put(entries);
    expect_another_model("down_proj.weight' needs");

    entries = kinds[_i].entries();
    entries[count_of(entries)] = entry_named(kinds[_i].further);
    kinds[_i].put(entries);
    expect_another_model(kinds[_i].further);

    entries = kinds[_i].entries();
    entries[6].name = NULL;
    kinds[_i].put(entries);
    expect_another_model("model.layers.10.self_attn.o_proj.weight");
}
END_TEST

START_TEST(our_file_tells_models_of_one_shape_apart)
{
    put_weights("m.safetensors");
    put_ours_as(our_entries(), "1", 5);
    expect_another_model("(Origin): its weights, such as '");
}
END_TEST

START_TEST(damaged_files_are_refused)
{
    put_weights("m.safetensors");
    const float bad[] = {NAN, INFINITY, -1};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        entry *entries = kinds[_i].entries();
        entries[1].values[7] = bad[i];
        kinds[_i].put(entries);
        expect_failure(LINE "mxfp4", 1, text("stats: value 7 of '%s'", entries[1].name));
    }
    size_t size;
    kinds[_i].put(kinds[_i].entries());
    const uint8_t *whole = get_file("stats", &size);
    for (size_t kept = 0; kept < size; kept += 1 + kept / 4) {
        put_file("stats", whole, kept);
        expect_failure(LINE "mxfp4", 1, "stats: ");
    }
    put_file("stats", whole, size - 1);
    expect_failure(LINE "mxfp4", 1, "stats: ");
}
END_TEST

START_TEST(an_empty_tensor_past_the_end_of_a_gguf_file_is_refused)
{
    put_weights("m.safetensors");
    entry empty = entry_named(model[0].theirs);
    empty.experts = 0;
    put_gguf((entry[]){empty, {0}});
    size_t size;
    uint8_t *header = get_file("stats", &size);
    memset(header + size - sizeof(uint64_t), 0, sizeof(uint64_t)); /* the last tensor's offset */
    put_file("stats", header, size);
    expect_failure(LINE "mxfp4", 1, "its tensors pass the end of the file");
}
END_TEST

START_TEST(other_files_and_options_are_refused)
{
    put_weights("m.safetensors");
    expect_failure(LINE "mxfp4", 1, "stats");
    put_text("stats", "version https://git-lfs.github.com/spec/v1\n");
    expect_failure(LINE "mxfp4", 1, "it is no importance file");
    put_weights("stats");
    expect_failure(LINE "mxfp4", 1, "it is no importance file");
    put_gguf_of_type(their_entries(), "adapter");
    expect_failure(LINE "mxfp4", 1, "not an imatrix");
    put_ours_as(our_entries(), "2", 0);
    expect_failure(LINE "mxfp4", 1, "version 2 of the importance format");
    put_dat((entry[]){entry_named("a"), entry_named("a"), {0}});
    expect_failure(LINE "mxfp4", 1, "it has 'a' twice");

    put_dat((entry[]){entry_named("enc.blk.0.attn_q.weight"), {0}});
    put_f32_npy("w.npy", "(6, 64)", values_of(0), ROWS * K);
    expect_failure("quantize w.npy -o q.safetensors --format mxfp4 --imatrix stats", 1,
                   "stats has nothing for");
    expect_failure(LINE "mxfp4 --rule floor", 2, "--rule floor has none");
    expect_failure("quantize w.npy -o @w --format mxfp4 --imatrix stats", 2, "--imatrix is for files");
}
END_TEST

void add_imatrix_tests(Suite *suite)
{
    TCase *tests = folder_case(suite, "imatrix");
    ADD_TABLE_TEST(tests, each_weight_gets_its_own_importance, kinds);
    tcase_add_test(tests, experts_stored_in_out_and_padded_rows_are_weighted_along_in);
    tcase_add_test(tests, weights_that_llama_cpp_cannot_speak_for_are_unweighted);
    ADD_TABLE_TEST(tests, a_part_of_the_model_may_be_quantized, kinds);
    ADD_TABLE_TEST(tests, a_file_for_another_model_is_refused, kinds);
    tcase_add_test(tests, our_file_tells_models_of_one_shape_apart);
    ADD_TABLE_TEST(tests, damaged_files_are_refused, kinds);
    tcase_add_test(tests, an_empty_tensor_past_the_end_of_a_gguf_file_is_refused);
    tcase_add_test(tests, other_files_and_options_are_refused);
}
