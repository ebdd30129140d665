/* bench: what to send, and the report. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/cli/brackets.h"
#include "client/cli/load.h"
#include "client/cli/product.h"
#include "client/cli/random.h"

typedef enum workload_kind {
    GEMM,
    UPLOAD,
    DOWNLOAD
} workload_kind;
typedef enum transport_kind {
    SHM,
    SOCKET
} transport_kind;

static const char *const work_names[] = {"gemm", "upload", "download", NULL};

typedef struct benchmark {
    workload_kind kind;
    int transport;
    int64_t shape[3], bytes;
    cktile_dtype a, b, d;
    const char *resident;
    cli_product settings;
    bool json;

    cli_load load;
    cli_product *lanes; /* client by client. A transfer copies from a to d */
    char weight_name[64];
    char route[8]; /* what the host operands take: shm, or the scheme of the address */
} benchmark;

static cli_status read_size(const char *text, int64_t *bytes)
{
    static const char units[] = "KMG";
    char *end;
    *bytes = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (*bytes < 1 || *bytes > INT64_MAX >> shift || end[unit != NULL])
        return cli_misuse("--size: '%s' is not a number of bytes such as 4096, 64K or 1G", text);
    *bytes <<= shift;
    return CLI_OK;
}

static cli_status read_work(const cli_context *cli, const char *shape, const char *size, benchmark *b)
{
    while (cli->argc && strcmp(cli->argv[0], work_names[b->kind]) != 0)
        if (!work_names[++b->kind])
            return cli_misuse("'%s' is not gemm, upload or download", cli->argv[0]);
    const size_t given = cli_read_numbers(shape, b->shape, 3);
    if (given == 1)
        b->shape[1] = b->shape[2] = b->shape[0];
    if (given % 2 == 0 || b->shape[0] < 1 || b->shape[1] < 1 || b->shape[2] < 1)
        return cli_misuse("--shape: '%s' is not MxNxK, or one length for all three", shape);
    if (b->resident[strspn(b->resident, "abd,")])
        return cli_misuse("--resident: '%s' is not made of the letters a, b and d", b->resident);
    if (b->load.seconds <= 0)
        return cli_misuse("--seconds must be positive");
    b->b = b->b ? b->b : b->a;
    return read_size(size, &b->bytes);
}

static cli_status parse(cli_context *cli, benchmark *b)
{
    static const char *const transports[] = {"shm", "socket", NULL};
    const char *shape = "1024", *size = "256M";
    cli_load *load = &b->load;
    const cli_option options[] = {
        {"shape", "MxNxK", "of the product; by default 1024x1024x1024", .text = &shape},
        {"dtype", "TYPE", "of A and B; by default bf16", .dtype = &b->a},
        {"b-dtype", "TYPE", "of B alone, such as mxfp4", .dtype = &b->b},
        {"d-dtype", "TYPE", "of D; by default as in gemm", .dtype = &b->d},
        {"resident", "LETTERS", "which of a, b and d stay on the device; by default none",
         .text = &b->resident},
        {"tf32", NULL, "let f32 inputs be rounded to TF32", .flag = &b->settings.tf32},
        {"kernel", "NAME", "pin one that 'cktile-cli kernels' lists", .text = &b->settings.kernel},
        {"size", "BYTES", "of an upload or a download; by default 256M", .text = &size},
        {"transport", NULL, "of host operands; by default shm, where the daemon is local",
         .choice = &b->transport, .choices = transports},
        {"clients", "N", "connections, each with a thread; by default 1", .integer = &load->client_count,
         .least = 1, .most = 4096},
        {"depth", "N", "requests that each keeps under way; by default 1", .integer = &load->depth,
         .least = 1, .most = 4096},
        {"seconds", "X", "to measure for; by default 2", .real = &load->seconds},
        {"requests", "N", "for each client, in place of a time", .integer = &load->requests, .least = 1},
        {"json", NULL, "report as JSON", .flag = &b->json},
    };
    CLI_TRY(cli_parse(cli, options, CLI_COUNT(options)));
    return read_work(cli, shape, size, b);
}

static cli_place place_of(const benchmark *b, char operand)
{
    const bool resident =
        b->kind == GEMM ? strchr(b->resident, operand) != NULL : operand == (b->kind == UPLOAD ? 'd' : 'a');
    return resident ? CLI_RESIDENT : b->transport == SHM ? CLI_SHARED : CLI_PRIVATE;
}

/* An input is random. Memory that the daemon would not share fails, since the report would name the wrong
 * route. */
static cli_status make(const benchmark *b, cli_context *client, char operand, cktile_dtype dtype,
                       int64_t rows, int64_t columns, cli_tensor **tensor)
{
    const uint64_t seed = 256 * (uint64_t)(client - b->load.clients) + (uint64_t)operand;
    CLI_TRY(cli_create(client, place_of(b, operand), dtype, 2, (const int64_t[]){rows, columns}, 0, tensor));
    if (place_of(b, operand) == CLI_SHARED)
        CLI_TRY(cli_call(client, cktile_last_result(client->client)->status));
    return operand == 'd' ? CLI_OK : cli_randomize(client, *tensor, seed, true);
}

/* All clients use one resident B, as they would a model's weight, so that the daemon can merge requests. */
static cli_status make_weight(benchmark *b, cli_context *client, cli_tensor **weight)
{
    cktile_tensor *handle;
    if (b->weight_name[0]) {
        CLI_TRY(cli_call(client, cktile_tensor_open(client->client, b->weight_name, &handle)));
        return cli_adopt(client, NULL, handle, weight);
    }
    CLI_TRY(make(b, client, 'b', b->b, b->shape[1], b->shape[2], weight));
    if (!(*weight)->handle || b->load.client_count == 1)
        return CLI_OK;
    snprintf(b->weight_name, sizeof b->weight_name, "bench-%d-%.9f", (int)getpid(), cli_seconds());
    return cli_call(client, cktile_tensor_name((*weight)->handle, b->weight_name, 0, NULL));
}

static cli_status prepare_client(benchmark *b, int64_t number)
{
    cli_context *client = &b->load.clients[number];
    cli_product p = b->settings;
    const bool gemm = b->kind == GEMM;
    const int64_t rows = gemm ? b->shape[0] : 1;
    CLI_TRY(cli_connect(client));
    CLI_TRY(make(b, client, 'a', gemm ? b->a : CKTILE_I8, rows, gemm ? b->shape[2] : b->bytes, &p.a));
    if (gemm) {
        CLI_TRY(make_weight(b, client, &p.b));
        CLI_TRY(cli_transpose(client, &p.b));
    }
    b->d = !gemm ? CKTILE_I8 : b->d ? b->d : cli_product_dtype(&p);
    for (int64_t lane = 0; lane < b->load.depth; lane++) {
        CLI_TRY(make(b, client, 'd', b->d, rows, gemm ? b->shape[1] : b->bytes, &p.d));
        b->lanes[number * b->load.depth + lane] = p;
    }
    return CLI_OK;
}

static cli_status find_route(benchmark *b)
{
    cli_context *first = b->load.clients;
    cktile_info *info;
    CLI_TRY(cli_call(first, cktile_get_info(first->client, 0, &info)));
    snprintf(b->route, sizeof b->route, "%.*s", (int)strcspn(info->address, ":"), info->address);
    if (b->transport == SHM && strcmp(b->route, "unix") == 0)
        snprintf(b->route, sizeof b->route, "shm");
    cktile_release(info);
    return CLI_OK;
}

static cli_status prepare(benchmark *b)
{
    cli_status status = CLI_OK;
    for (int64_t i = 0; status == CLI_OK && i < b->load.client_count; i++)
        status = prepare_client(b, i);
    if (b->weight_name[0])
        cktile_tensor_remove(b->load.clients[0].client, b->weight_name, NULL);
    return status == CLI_OK ? find_route(b) : status;
}

static cktile_status submit(void *work, int64_t client, int64_t lane, const cktile_call_options *call,
                            cktile_request **request)
{
    const benchmark *b = work;
    const cli_product *p = &b->lanes[client * b->load.depth + lane];
    cktile_client *connection = b->load.clients[client].client;
    const cktile_copy_options copy = {.size = sizeof copy, .call = call};
    return b->kind == GEMM ? cli_multiply(connection, p, call, request)
                           : cktile_copy(connection, &p->a->operand, &p->d->operand, &copy, request);
}

/* What the last client's last lane holds. */
static cli_status check(const benchmark *b, const char *kernel)
{
    cli_context *client = &b->load.clients[b->load.client_count - 1];
    cli_product p = b->lanes[b->load.client_count * b->load.depth - 1];
    p.random = true;
    cli_verdict verdict;
    if (b->kind == GEMM)
        return cli_check(client, p, kernel, &verdict);
    CLI_TRY(cli_localize(client, &p.a));
    CLI_TRY(cli_localize(client, &p.d));
    if (memcmp(p.a->operand.data, p.d->operand.data, (size_t)b->bytes) != 0)
        return cli_fail("the check failed: the copy differs from its source");
    return CLI_OK;
}

/* In TFLOP/s, or for a transfer in GB/s. */
static double throughput(const benchmark *b, const cli_timings *t)
{
    const double flops = 2.0 * (double)b->shape[0] * (double)b->shape[1] * (double)b->shape[2];
    return (b->kind == GEMM ? flops * 1e-12 : (double)b->bytes * 1e-9) * (double)t->requests / t->elapsed;
}

static json_t *as_json(const benchmark *b, const cli_timings *t)
{
    json_t *report = json_pack(
        "{ss ss sI sI sI sf sf sf sf sf sf sf sf sf sf}", "work", work_names[b->kind], "transport", b->route,
        "clients", (json_int_t)b->load.client_count, "depth", (json_int_t)b->load.depth, "requests",
        (json_int_t)t->requests, "seconds", t->elapsed, "requests_per_second",
        (double)t->requests / t->elapsed, b->kind == GEMM ? "tflops" : "gb_per_second", throughput(b, t),
        "p50_us", t->p50 * 1e6, "p99_us", t->p99 * 1e6, "daemon_us", t->total * 1e6, "queue_us",
        t->queue * 1e6, "transfer_us", t->transfer * 1e6, "kernel_us", t->kernel * 1e6, "merged", t->merged);
    json_object_update_new(
        report, b->kind != GEMM
                    ? json_pack("{sI}", "bytes", (json_int_t)b->bytes)
                    : json_pack("{so ss ss ss ss so}", "shape", cli_json_shape(3, b->shape), "a",
                                cli_dtype_name(b->a), "b", cli_dtype_name(b->b), "d", cli_dtype_name(b->d),
                                "resident", b->resident, "kernel", cli_json_text(t->kernel_name.text)));
    return report;
}

static void print_text(const benchmark *b, const cli_timings *t)
{
    if (b->kind == GEMM) {
        printf("gemm        %" PRId64 "x%" PRId64 "x%" PRId64
               ", %s times %s to %s, resident: %s\nkernel      ",
               b->shape[0], b->shape[1], b->shape[2], cli_dtype_name(b->a), cli_dtype_name(b->b),
               cli_dtype_name(b->d), *b->resident ? b->resident : "none");
        cli_put_text(stdout, t->kernel_name.text);
        printf(", with %.1f requests in each run\n", t->merged);
    } else {
        printf("%-12s%s\n", work_names[b->kind], cli_size((uint64_t)b->bytes).text);
    }
    printf("load        transport %s, clients %" PRId64 ", depth %" PRId64 ": %" PRId64 " requests in %s\n",
           b->route, b->load.client_count, b->load.depth, t->requests, cli_duration(t->elapsed).text);
    printf("throughput  %.4g %s, %.1f requests/s\n", throughput(b, t), b->kind == GEMM ? "TFLOP/s" : "GB/s",
           (double)t->requests / t->elapsed);
    printf("latency     p50 %s, p99 %s\n", cli_duration(t->p50).text, cli_duration(t->p99).text);
    printf("daemon      %s on average: queue %s, transfer %s, kernel %s\n", cli_duration(t->total).text,
           cli_duration(t->queue).text, cli_duration(t->transfer).text, cli_duration(t->kernel).text);
}

static cli_status measure(benchmark *b)
{
    cli_timings timings;
    CLI_TRY(prepare(b));
    CLI_TRY(cli_run_load(&b->load, &timings));
    CLI_TRY(check(b, timings.kernel_name.text));
    if (b->json)
        return cli_print_json(as_json(b, &timings));
    print_text(b, &timings);
    return CLI_OK;
}

/* Each client takes two, and the usual soft limit is 1024. */
static void allow_more_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static cli_status run(cli_context *cli)
{
    benchmark b = {.a = CKTILE_BF16, .resident = "", .settings.alpha = 1};
    b.load = (cli_load){.client_count = 1, .depth = 1, .seconds = 2, .submit = submit, .work = &b};
    CLI_TRY(parse(cli, &b));
    allow_more_descriptors();
    const size_t count = (size_t)b.load.client_count;
    cli_context *clients = b.load.clients = calloc(count, sizeof *clients);
    b.lanes = calloc(count * (size_t)b.load.depth, sizeof *b.lanes);
    for (size_t i = 0; clients && i < count; i++)
        clients[i].server = cli->server;
    const cli_status status = clients && b.lanes ? measure(&b) : cli_fail("out of memory");
    for (size_t i = 0; clients && i < count; i++)
        cli_close(&clients[i]);
    free(clients);
    free(b.lanes);
    return status;
}

const cli_command cli_bench_command = {
    "bench",
    "[gemm|upload|download] [OPTION]...",
    "Measure throughput and latency as clients see them",
    "The data is random, B is stored [N, K], and a result is checked afterwards. All clients use the same B\n"
    "if it is resident. For TCP or TLS, give --server such an address. The daemon's times overlap.\n",
    "  cktile-cli bench --shape 64 --transport socket\n"
    "  cktile-cli bench --shape 8192 --resident abd --depth 2\n"
    "  cktile-cli bench --shape 1x28672x8192 --b-dtype mxfp4 --resident b --clients 64 --json\n"
    "  cktile-cli bench upload --size 1G\n",
    0,
    1,
    run,
};
