/* bench-table: every speed target, beside its peer, in one run. docs/performance.md gives the method. */
#include "tests/bench/experts.h"
#include "tests/bench/fp4_peers.h"
#include "tests/bench/peer.h"
#include "tests/bench/rows.h"
#include "tests/bench/siblings.h"
#include "tests/support/random.h"

#include <getopt.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PLANNER_SHAPES 20
#define PLANNER_SEED 2026
#define PLANNER_MUST 0.9091 /* within 10% of the best */
/* A kernel that is expected to take so many times as long as the pick is not timed: some would take minutes.
 */
#define HOPELESS 50
#define LONGEST_SIDE (1 << 20)

static const char usage[] =
    "usage: bench-table [--json FILE] [--launches N] [ROW | PRODUCT]...\n"
    "\n"
    "With no ROW or PRODUCT it runs every row. It fails on a wrong result, not on a missed target.\n"
    "  --json FILE    also write the figures there\n"
    "  --launches N   time N products between two events; 1 leaves out all overlap between launches\n"
    "\n"
    "PRODUCT is MxNxK, then any of these after commas:\n"
    "  TYPE[,TYPE]    of A, and of FP4 weights (default bf16); tf32 is f32 with TF32 allowed\n"
    "  a=km, b=kn     stored so, and not as [M, K] and [N, K]\n"
    "  bias           add a vector of N; an activation, such as gelu-tanh, adds one too\n"
    "  c              add a residual of M by N; for 16-bit types\n"
    "  batch=B        so many products, each with operands of its own\n"
    "  group=B        the same as a grouped request\n"
    "  kernel=NAME    pin a kernel; split=S pins the split of K\n"
    "  each[=TEXT]    time each kernel that can do it, and whose name holds TEXT\n"
    "as in: bench-table ragged 8x4096x14336,bf16,mxfp4 2048x2048x2048,f16,each\n"
    "\n"
    "ROW is one of these. Those of experts also take TOKENS,KERNEL, as in "
    "gpt-oss,16,wgmma_bf16_mxfp4_16x128\n"
    "  gpt-oss, experts, planner, convolutions, cpu-rows, convert, cpu";

typedef struct bench_run {
    test_rig rig;
    int launches;
    json_t *rows;
} bench_run;

/* ---- Reporting ---- */

static json_t *report(const char *name, const char *kernel, double ours, const char *peer, double theirs)
{
    printf("  %-38s %9.1f us  %-10s %9.1f us  %5.2f  %s\n", name, 1e6 * ours, peer, 1e6 * theirs,
           theirs / ours, kernel);
    fflush(stdout);
    return json_pack("{ss ss sf ss sf sf}", "name", name, "kernel", kernel, "ours_us", 1e6 * ours, "peer",
                     peer, "peer_us", 1e6 * theirs, "ratio", theirs / ours);
}

static json_t *report_product(const bench_product *product, const bench_timing *timing, const char *peer)
{
    char name[128];
    trial_name(name, sizeof name, product);
    json_t *entry = report(name, timing->kernel, timing->ours, peer, timing->peer);
    if (product->shape.layer)
        json_object_set_new(entry, "layer", json_string(product->shape.layer));
    return entry;
}

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* Takes `cases`. */
static void add_row(bench_run *bench, const bench_row *row, json_t *cases)
{
    double logs = 0, least = INFINITY;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        logs += log(number(json_array_get(cases, i), "ratio"));
        least = fmin(least, number(json_array_get(cases, i), "ratio"));
    }
    const double ratio = exp(logs / (double)json_array_size(cases));
    json_array_append_new(bench->rows, json_pack("{ss sf sf sf sf sb so}", "name", row->name, "ratio", ratio,
                                                 "least", least, "must", row->must, "aim", row->aim, "met",
                                                 ratio >= row->must && least >= row->least, "cases", cases));
}

static void print_summary(const bench_run *bench)
{
    if (json_array_size(bench->rows) > 0)
        printf("\n%-44s %6s %6s %6s %6s\n", "", "ratio", "least", "must", "aim");
    for (size_t i = 0; i < json_array_size(bench->rows); i++) {
        const json_t *row = json_array_get(bench->rows, i);
        printf("%-44s %6.2f %6.2f %6.2f %6.2f%s\n", json_string_value(json_object_get(row, "name")),
               number(row, "ratio"), number(row, "least"), number(row, "must"), number(row, "aim"),
               json_is_true(json_object_get(row, "met")) ? "" : "  MISSED");
    }
}

static void write_json(const bench_run *bench, const char *path)
{
    const ck_device_info *info = &bench->rig.backend->info;
    char peer[64];
    peer_version(peer, sizeof peer);
    json_t *document = json_pack("{ss ss ss sO}", "card", info->name, "runtime", info->runtime, "peer", peer,
                                 "rows", bench->rows);
    if (json_dump_file(document, path, JSON_INDENT(1) | JSON_REAL_PRECISION(5)) != 0)
        rig_fail("cannot write %s", path);
    json_decref(document);
}

/* ---- Timing products ---- */

static bench_timing time_choice(bench_trial *trial, bench_choice choice)
{
    bench_timing timing;
    ck_error error;
    if (!trial_run(trial, choice, &timing, &error))
        rig_fail("%s", error.message);
    return timing;
}

/* Which of the device's kernels to time. Both texts may be empty. */
typedef struct kernel_filter {
    const char *instruction_start, *name_part;
    bool print;
} kernel_filter;

static bench_timing time_fastest(bench_run *bench, bench_trial *trial, const bench_product *product,
                                 bench_choice choice, kernel_filter filter)
{
    const ck_device_info *info = &bench->rig.backend->info;
    bench_timing best = {.ours = INFINITY}, timing;
    ck_error refusal;
    for (size_t i = 0; i < info->kernel_count; i++) {
        const ck_kernel_info *kernel = info->kernels[i];
        choice.kernel = kernel->name;
        if (kernel->a != product->a || kernel->b != product->b || kernel->tf32 != product->tf32 ||
            !strstr(kernel->name, filter.name_part) ||
            strncmp(kernel->instruction, filter.instruction_start, strlen(filter.instruction_start)) != 0 ||
            !trial_run(trial, choice, &timing, &refusal))
            continue;
        if (filter.print)
            json_decref(report_product(product, &timing, "cuBLAS"));
        if (timing.ours < best.ours)
            best = timing;
    }
    if (!best.kernel)
        rig_fail("%s has no such kernel for this product", info->name);
    return best;
}

static void run_row(bench_run *bench, const bench_row *row)
{
    const bench_choice unaided = {.launches = bench->launches};
    json_t *cases = json_array();
    printf("%s\n", row->name);
    for (const bench_product *variant = row->variants; variant->a != CK_NONE; variant++) {
        for (const bench_shape *shape = row->shapes; shape->k > 0; shape++) {
            if (shape->n * shape->k < row->least_weights)
                continue;
            bench_product product = *variant;
            product.shape = *shape;
            product.shape.m = variant->shape.m ? variant->shape.m : shape->m;
            product.shape.bias |= variant->activation != CK_ACT_NONE;
            bench_trial *trial = trial_prepare(&bench->rig, &product);
            bench_timing timing = row->instruction
                                      ? time_fastest(bench, trial, &product, unaided,
                                                     (kernel_filter){row->instruction, "", false})
                                      : time_choice(trial, unaided);
            if (row->fp4_peers)
                timing.peer *= fp4_peer_share(&product);
            json_array_append_new(cases,
                                  report_product(&product, &timing, row->fp4_peers ? "best FP4" : "cuBLAS"));
            trial_release(trial);
        }
    }
    add_row(bench, row, cases);
}

static json_t *time_experts(bench_run *bench, const bench_experts *layer, int i, const char *kernel)
{
    char name[64];
    snprintf(name, sizeof name, "%s,%d", layer->key, (int)layer->tokens[i]);
    const bench_timing timing = experts_time(&bench->rig, layer, layer->tokens[i], kernel);
    return report(name, timing.kernel, timing.ours, layer->peer, layer->peer_seconds[i]);
}

static void run_experts(bench_run *bench, const bench_experts *layer)
{
    json_t *cases = json_array();
    printf("%s\n", layer->name);
    for (int i = 0; i < EXPERT_TOKEN_COUNTS; i++)
        json_array_append_new(cases, time_experts(bench, layer, i, NULL));
    add_row(bench,
            &(bench_row){.name = layer->name, .must = layer->must, .aim = layer->aim, .least = layer->must},
            cases);
}

/* Evenly spread over the powers of two between the two. */
static int64_t random_side(test_random *random, int least_power, int most_power, int multiple)
{
    const double power = least_power + (most_power - least_power) * (random_uniform(random) + 1) / 2;
    return ck_round_up(llround(exp2(power)), multiple);
}

static void run_planner(bench_run *bench)
{
    static const bench_row row = {
        .name = "planner's pick, against the best kernel", .must = PLANNER_MUST, .aim = 1};
    const bench_choice unaided = {.launches = bench->launches};
    test_random random = {PLANNER_SEED};
    json_t *cases = json_array();
    printf("%s\n", row.name);
    for (int i = 0; i < PLANNER_SHAPES; i++) {
        /* Every fourth shape is ragged. */
        const int multiple = i % 4 == 3 ? 1 : 8;
        bench_product product = {.a = CK_BF16, .b = CK_BF16};
        product.shape.m = random_side(&random, 2, 13, 1);
        product.shape.n = random_side(&random, 8, 14, multiple);
        product.shape.k = random_side(&random, 8, 14, multiple);
        bench_trial *trial = trial_prepare(&bench->rig, &product);
        bench_timing timing = time_choice(trial, unaided);
        const bench_choice rival = {.launches = bench->launches, .most_seconds = HOPELESS * timing.ours};
        timing.peer = time_fastest(bench, trial, &product, rival, (kernel_filter){"", "", false}).ours;
        json_array_append_new(cases, report_product(&product, &timing, "best"));
        trial_release(trial);
    }
    add_row(bench, &row, cases);
}

/* ---- Rows that other programs time ---- */

static json_t *report_entry(const json_t *entry)
{
    const char *name = NULL, *peer = NULL, *kernel = "";
    if (json_unpack((json_t *)entry, "{ss ss s?s}", "name", &name, "peer", &peer, "kernel", &kernel) != 0)
        rig_fail("a case has no name or no peer");
    return report(name, kernel, 1e-6 * number(entry, "ours_us"), peer, 1e-6 * number(entry, "peer_us"));
}

static void run_sibling(bench_run *bench, const bench_sibling *sibling)
{
    json_t *answer = sibling_ask(sibling);
    printf("%s%s\n", sibling->key, answer ? "" : ": NOT MEASURED, since python3 has no PyTorch");
    for (size_t i = 0; i < json_array_size(answer); i++) {
        const json_t *entry = json_array_get(answer, i), *given = json_object_get(entry, "cases");
        const bench_row row = {.name = json_string_value(json_object_get(entry, "name")),
                               .must = number(entry, "must"),
                               .aim = number(entry, "aim"),
                               .least = number(entry, "least")};
        json_t *cases = json_array();
        for (size_t j = 0; j < (given ? json_array_size(given) : 1); j++)
            json_array_append_new(cases, report_entry(given ? json_array_get(given, j) : entry));
        add_row(bench, &row, cases);
    }
    json_decref(answer);
}

/* ---- The command line ---- */

static _Noreturn void misuse(const char *word)
{
    fprintf(stderr, "bench-table: cannot make sense of '%s'; see --help\n", word);
    exit(2);
}

/* A positive number that `end` follows. */
static int parse_count(const char **text, char end)
{
    char *rest = NULL;
    const long count = strtol(*text, &rest, 10);
    if (*rest != end || count < 1 || count > LONGEST_SIDE)
        misuse(*text);
    *text = rest + 1;
    return (int)count;
}

static bool parse_type(const char *word, bench_product *product)
{
    if (strcmp(word, "tf32") == 0) {
        product->tf32 = true;
        word = "f32";
    }
    for (ck_dtype type = CK_F64; type < CK_DTYPE_END; type++) {
        if (strcmp(word, ck_dtype_name(type)) != 0 || type == CK_I32)
            continue;
        product->b = type;
        if (!ck_is_fp4(type))
            product->a = type;
        return true;
    }
    return false;
}

static bool parse_activation(const char *word, bench_product *product)
{
    for (ck_activation activation = CK_ACT_RELU; activation < CK_ACTIVATIONS; activation++) {
        if (strcmp(word, trial_activation_name(activation)) == 0) {
            product->activation = activation;
            return true;
        }
    }
    return false;
}

static const char *after(const char *word, const char *prefix)
{
    return strncmp(word, prefix, strlen(prefix)) == 0 ? word + strlen(prefix) : NULL;
}

static void run_product(bench_run *bench, char *words)
{
    bench_product product = {.a = CK_BF16, .b = CK_BF16};
    bench_choice choice = {.launches = bench->launches};
    const char *word = strsep(&words, ","), *each = NULL, *value = NULL;
    product.shape.m = parse_count(&word, 'x');
    product.shape.n = parse_count(&word, 'x');
    product.shape.k = parse_count(&word, '\0');
    while ((word = strsep(&words, ","))) {
        product.grouped |= after(word, "group=") != NULL;
        if (strcmp(word, "a=km") == 0)
            product.a_transposed = true;
        else if (strcmp(word, "b=kn") == 0)
            product.b_plain = true;
        else if (strcmp(word, "c") == 0)
            product.residual = true;
        else if (strcmp(word, "bias") == 0 || parse_activation(word, &product))
            product.shape.bias = true;
        else if ((value = after(word, "batch=")) || (value = after(word, "group=")))
            product.shape.batch = parse_count(&value, '\0');
        else if ((value = after(word, "kernel=")))
            choice.kernel = value;
        else if ((value = after(word, "split=")))
            choice.split_k = parse_count(&value, '\0');
        else if ((value = after(word, "each")))
            each = value + (*value == '=');
        else if (!parse_type(word, &product))
            misuse(word);
    }
    if (ck_is_fp4(product.b) && (product.b_plain || product.shape.k % ck_dtype_block(product.b) != 0 ||
                                 ck_dtype_bits(product.a) < 16))
        rig_fail("FP4 weights are timed as [N, K] with whole blocks, and with an A of 16 bits or more");
    if (product.residual && ck_dtype_bits(product.a) != 16)
        rig_fail("a residual is timed with an A of 16 bits");

    bench_trial *trial = trial_prepare(&bench->rig, &product);
    const bench_timing timing = time_choice(trial, choice);
    json_decref(report_product(&product, &timing, "cuBLAS"));
    if (each)
        time_fastest(bench, trial, &product, choice, (kernel_filter){"", each, true});
    trial_release(trial);
}

/* `words` is empty, or TOKENS,KERNEL after a comma. */
static void run_named_experts(bench_run *bench, const bench_experts *layer, const char *words)
{
    if (!*words) {
        run_experts(bench, layer);
        return;
    }
    const char *kernel = words + 1;
    const int tokens = parse_count(&kernel, ',');
    int i = 0;
    while (i < EXPERT_TOKEN_COUNTS && layer->tokens[i] != tokens)
        i++;
    if (*words != ',' || i == EXPERT_TOKEN_COUNTS)
        misuse(words);
    json_decref(time_experts(bench, layer, i, kernel));
}

static void run_named(bench_run *bench, char *name)
{
    const bench_row *row = bench_rows;
    while (row->key && strcmp(row->key, name) != 0)
        row++;
    const bench_experts *layer = bench_expert_layers;
    while (layer->key && !after(name, layer->key))
        layer++;
    const bench_sibling *sibling = bench_siblings;
    while (sibling->key && strcmp(sibling->key, name) != 0)
        sibling++;
    if (row->key)
        run_row(bench, row);
    else if (layer->key)
        run_named_experts(bench, layer, after(name, layer->key));
    else if (strcmp(name, "planner") == 0)
        run_planner(bench);
    else if (sibling->key)
        run_sibling(bench, sibling);
    else
        run_product(bench, name);
}

static void run_all(bench_run *bench)
{
    for (const bench_row *row = bench_rows; row->key; row++)
        run_row(bench, row);
    for (const bench_experts *layer = bench_expert_layers; layer->key; layer++)
        run_experts(bench, layer);
    run_planner(bench);
    for (const bench_sibling *sibling = bench_siblings; sibling->key; sibling++)
        run_sibling(bench, sibling);
}

static void print_usage(void)
{
    fputs(usage, stdout);
    for (const bench_row *row = bench_rows; row->key; row++)
        printf("%s%s", (row - bench_rows) % 8 ? ", " : ",\n  ", row->key);
    putchar('\n');
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"json", required_argument, NULL, 'j'},
                                            {"launches", required_argument, NULL, 'l'},
                                            {"help", no_argument, NULL, 'h'},
                                            {NULL, 0, NULL, 0}};
    bench_run bench = {0};
    const char *json_path = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        const char *value = optarg;
        if (option == 'j') {
            json_path = value;
        } else if (option == 'l') {
            bench.launches = parse_count(&value, '\0');
        } else {
            print_usage();
            return option == 'h' ? 0 : 2;
        }
    }

    ck_error error;
    if (!rig_open(&bench.rig, &error))
        rig_fail("%s", error.message);
    bench.rows = json_array();
    printf("%s, %s\n", bench.rig.backend->info.name, bench.rig.backend->info.runtime);
    if (optind == argc)
        run_all(&bench);
    for (int i = optind; i < argc; i++)
        run_named(&bench, argv[i]);
    print_summary(&bench);
    if (json_path)
        write_json(&bench, json_path);
    json_decref(bench.rows);
    rig_close(&bench.rig);
    return 0;
}
