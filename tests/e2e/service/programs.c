/* What a program may hold, who may run it, and how it shares the daemon. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/program.h"
#include "tests/e2e/service/cases.h"

#define STATE (CKTILE_INPUT | CKTILE_OUTPUT)

static void disconnect(void *connected)
{
    cktile_disconnect(connected);
}

static cktile_client *connect_also(const char *address)
{
    cktile_client *other = connect_to(address);
    session_defer(disconnect, other);
    return other;
}

static void expect_refused(cktile_client *recorder, cktile_status status, const char *words)
{
    cktile_program *program = NULL;
    EXPECT_FAILURE_ON(recorder, cktile_program_create(recorder, &program), status, words);
    ck_assert_ptr_null(program);
}

/* y = x + weight, of three elements. */
static cktile_program *adding(cktile_client *on, const cktile_operand *weight)
{
    cktile_client *recorder = recorder_of(on);
    const cktile_operand *x = parameter(recorder, "x", CKTILE_INPUT, CKTILE_F32, SHAPE(3));
    const cktile_operand *y = parameter(recorder, "y", CKTILE_OUTPUT, CKTILE_F32, SHAPE(3));
    EXPECT_OK_ON(recorder, cktile_map(recorder, "a + b", OPERANDS(x, weight), y, NULL, NULL));
    return program_of(recorder);
}

static const cktile_operand *tens(void)
{
    return operand(array_of(CKTILE_F32, SHAPE(3), AT(RESIDENT), NUMBERS(10, 20, 30)));
}

static void expect_adds_tens(cktile_client *on, cktile_program *program)
{
    array *x = array_of(CKTILE_F32, SHAPE(3), PACKED, NUMBERS(1, 2, 3)),
          *y = array_new(CKTILE_F32, SHAPE(3), PACKED);
    EXPECT_OK_ON(on, cktile_program_run(program, OPERANDS(operand(x), operand(y)), NULL, NULL));
    expect_numbers(y, NUMBERS(11, 22, 33));
}

START_TEST(a_bad_definition_names_the_operation_and_the_operand)
{
    serve(NULL);
    cktile_client *r = recorder_of(client);
    const cktile_operand *t = new_on(r, CKTILE_F32, SHAPE(2, 2)), *u = new_on(r, CKTILE_F32, SHAPE(2, 2));
    EXPECT_OK_ON(r, cktile_map(r, "1", NULL, 0, t, NULL, NULL));
    EXPECT_OK_ON(r, cktile_gemm(r, t, u, new_on(r, CKTILE_F32, SHAPE(2, 2)), NULL, NULL));
    expect_refused(r, CKTILE_INVALID_ARGUMENT,
                   "operation 1: product: B: a temporary is read before it is written");

    r = recorder_of(client);
    EXPECT_OK_ON(r,
                 cktile_copy(r, tens(), parameter(r, "x", CKTILE_INPUT, CKTILE_F32, SHAPE(3)), NULL, NULL));
    expect_refused(r, CKTILE_INVALID_ARGUMENT, "operation 0: copy: target: \"x\" is an input");

    r = recorder_of(client);
    EXPECT_OK_ON(r, cktile_copy(r, tens(), new_on(r, CKTILE_F32, SHAPE(4)), NULL, NULL));
    expect_refused(r, CKTILE_INVALID_ARGUMENT, "operation 0: copy: the source has shape [3]");

    r = recorder_of(client);
    parameter(r, "y", CKTILE_OUTPUT, CKTILE_F32, SHAPE(3));
    expect_refused(r, CKTILE_INVALID_ARGUMENT, "no operation writes the output \"y\"");
    parameter(r, "y", CKTILE_INPUT, CKTILE_F32, SHAPE(3));
    expect_refused(r, CKTILE_INVALID_ARGUMENT, "two parameters are named \"y\"");

    r = recorder_of(client);
    EXPECT_OK_ON(r, cktile_convert(r, tens(), NULL, NULL, NULL));
    expect_refused(r, CKTILE_INVALID_ARGUMENT, "no measurements");

    r = recorder_of(client);
    t = seen_through(tens(), CKTILE_STEP(CKTILE_VIEW_RESHAPE, 1, 3));
    EXPECT_OK_ON(
        r, cktile_gemm(r, t, tens(), new_on(r, CKTILE_F32, SHAPE(1)), OPTIONS(gemm, .kernel = "none"), NULL));
    expect_refused(r, CKTILE_NOT_FOUND, "operation 0: product: this device has no kernel");
}
END_TEST

START_TEST(a_recorder_that_has_refused_a_call_makes_no_program)
{
    serve(NULL);
    cktile_client *r = recorder_of(client), *other = recorder_of(client);
    const cktile_operand *t = new_on(r, CKTILE_F32, SHAPE(3));
    cktile_info *info = NULL;
    EXPECT_FAILURE(cktile_copy(client, tens(), t, NULL, NULL), CKTILE_NOT_FOUND, "only in the program");
    EXPECT_FAILURE_ON(other, cktile_copy(other, tens(), t, NULL, NULL), CKTILE_NOT_FOUND,
                      "only in the program");
    EXPECT_FAILURE_ON(other, cktile_get_info(other, 0, &info), CKTILE_FAILED_PRECONDITION, "recorder");
    EXPECT_FAILURE_ON(r, cktile_copy(r, &CKTILE_HOST(CKTILE_F32, ((float[3]){0}), 3), t, NULL, NULL),
                      CKTILE_INVALID_ARGUMENT, "source: a program cannot hold host memory");
    expect_refused(r, CKTILE_INVALID_ARGUMENT, "after 0 operations had been recorded: source");
}
END_TEST

START_TEST(a_wrong_binding_names_its_parameter_and_writes_nothing)
{
    serve(NULL);
    cktile_program *program = adding(client, tens());
    array *y = array_of(CKTILE_F32, SHAPE(3), AT(RESIDENT), NUMBERS(7, 8, 9));
    const cktile_operand *x = tens(), *longer = operand(array_new(CKTILE_F32, SHAPE(4), PACKED));
    const cktile_operand *half = operand(array_new(CKTILE_F16, SHAPE(3), AT(RESIDENT)));
    EXPECT_FAILURE(cktile_program_run(program, OPERANDS(x), NULL, NULL), CKTILE_INVALID_ARGUMENT,
                   "2 parameters, but 1");
    EXPECT_FAILURE(cktile_program_run(program, OPERANDS(x, NULL), NULL, NULL), CKTILE_INVALID_ARGUMENT,
                   "y: ");
    EXPECT_FAILURE(cktile_program_run(program, OPERANDS(x, half), NULL, NULL), CKTILE_INVALID_ARGUMENT,
                   "parameter \"y\": it is f32 [3], but was given f16 [3]");
    EXPECT_OK(cktile_tensor_name(operand(y)->tensor, "y", 0, NULL));
    EXPECT_FAILURE(cktile_program_run(program, OPERANDS(longer, operand(y)), NULL, NULL),
                   CKTILE_INVALID_ARGUMENT, "parameter \"x\": it is f32 [3], but was given f32 [4]");
    array *read = array_new(CKTILE_F32, SHAPE(3), PACKED);
    EXPECT_FAILURE(cktile_copy(client, operand(y), operand(read), NULL, NULL), CKTILE_FAILED_PRECONDITION,
                   "parameter");
    cktile_client *other = connect_also(server.address);
    cktile_tensor *seen = NULL;
    EXPECT_OK_ON(other, cktile_tensor_open(other, "y", &seen));
    EXPECT_OK_ON(other, cktile_copy(other, &CKTILE_RESIDENT(seen), operand(read), NULL, NULL));
    expect_numbers(read, NUMBERS(7, 8, 9));
    EXPECT_OK(cktile_tensor_remove(client, "y", NULL));
    expect_adds_tens(client, program);
}
END_TEST

START_TEST(two_parameters_cannot_write_one_tensor)
{
    serve(NULL);
    cktile_client *r = recorder_of(client);
    const cktile_operand *a = parameter(r, "a", STATE, CKTILE_F32, SHAPE(3)),
                         *b = parameter(r, "b", STATE, CKTILE_F32, SHAPE(3));
    EXPECT_OK_ON(r, cktile_copy(r, a, b, NULL, NULL));
    const cktile_operand *one = new_on(client, CKTILE_F32, SHAPE(3));
    cktile_program *program = program_of(r);
    EXPECT_FAILURE(cktile_program_run(program, OPERANDS(one, one), NULL, NULL), CKTILE_INVALID_ARGUMENT,
                   "parameter \"b\": the program also writes");
    one = operand(array_new(CKTILE_F32, SHAPE(3), PACKED));
    EXPECT_FAILURE(cktile_program_run(program, OPERANDS(one, one), NULL, NULL), CKTILE_INVALID_ARGUMENT,
                   "the outputs \"a\" and \"b\" overlap");
}
END_TEST

START_TEST(a_scalar_of_the_wrong_type_is_named_with_both_types)
{
    serve(NULL);
    cktile_client *r = recorder_of(client);
    EXPECT_OK_ON(r, cktile_map(r, "1", NULL, 0, parameter(r, "t", STATE, CKTILE_F32, SCALAR), NULL, NULL));
    const cktile_operand *wide = new_on(client, CKTILE_F64, SCALAR);
    EXPECT_FAILURE(cktile_program_run(program_of(r), OPERANDS(wide), NULL, NULL), CKTILE_INVALID_ARGUMENT,
                   "parameter \"t\": it is f32 [], but was given f64 []");
}
END_TEST

START_TEST(a_map_is_described_by_its_expression)
{
    static const char *const texts[] = {
        "a",
        "-inf",
        "(a + b) * (a - (b - 0.1)) / (b * -2)",
        "where(lt(a, 100), bf16(neg(b)), 16777217)",
        "s0 = a * b; s2 = s0 + tanh(s0); s2 * s2",
    };
    serve(NULL);
    cktile_client *r = recorder_of(client);
    const cktile_operand *x = parameter(r, "x", STATE, CKTILE_F32, SHAPE(3));
    for (int i = 0; i < COUNT_OF(texts); i++)
        EXPECT_OK_ON(r, cktile_map(r, texts[i], OPERANDS(x, x), x, NULL, NULL));
    cktile_program_info *info = NULL;
    ck_assert_int_eq(cktile_program_describe(program_of(r), &info, NULL), CKTILE_OK);
    session_defer(cktile_release, info);
    for (int i = 0; i < COUNT_OF(texts); i++) {
        char line[200];
        snprintf(line, sizeof line, "map inputs=x:f32[3],x:f32[3] output=x:f32[3] expression=\"%s\"",
                 texts[i]);
        ck_assert_str_eq(info->operations[i], line);
    }
}
END_TEST

START_TEST(a_named_program_keeps_its_weights_and_outlives_its_connection)
{
    serve(NULL);
    cktile_client *maker = connect_to(server.address), *recorder = NULL;
    cktile_tensor *weight = NULL, *x = NULL, *y = NULL;
    cktile_program *program = NULL;
    const int64_t three = 3;
    EXPECT_OK_ON(maker, cktile_tensor_create(maker, CKTILE_F32, 1, &three, NULL, &weight, NULL));
    EXPECT_OK_ON(maker, cktile_copy(maker, &CKTILE_HOST(CKTILE_F32, ((float[]){10, 20, 30}), 3),
                                    &CKTILE_RESIDENT(weight), NULL, NULL));
    EXPECT_OK_ON(maker, cktile_record(maker, &recorder));
    EXPECT_OK_ON(recorder, cktile_parameter(recorder, "x", CKTILE_INPUT, CKTILE_F32, 1, &three, NULL, &x));
    EXPECT_OK_ON(recorder, cktile_parameter(recorder, "y", CKTILE_OUTPUT, CKTILE_F32, 1, &three, NULL, &y));
    cktile_request *request = NULL;
    EXPECT_OK_ON(recorder,
                 cktile_map(recorder, "a + b", OPERANDS(&CKTILE_RESIDENT(x), &CKTILE_RESIDENT(weight)),
                            &CKTILE_RESIDENT(y), NULL, &request));
    EXPECT_OK_ON(recorder, cktile_wait(request));
    cktile_tensor_free(weight);
    EXPECT_OK_ON(recorder, cktile_program_create(recorder, &program));
    EXPECT_OK_ON(maker, cktile_program_name(program, "add", 0, NULL));
    cktile_disconnect(maker);

    EXPECT_FAILURE(cktile_tensor_open(client, "add", &weight), CKTILE_INVALID_ARGUMENT, "is a program");
    ck_assert(info_of(client, CKTILE_INFO_TENSORS)->tensors[0]->program);
    EXPECT_OK(cktile_program_open(client, "add", &program));
    session_defer(free_program, program);
    EXPECT_OK(cktile_tensor_remove(client, "add", NULL));
    expect_adds_tens(client, program);
    cktile_program_info *info = NULL;
    ck_assert_int_eq(cktile_program_describe(program, &info, NULL), CKTILE_OK);
    session_defer(cktile_release, info);
    ck_assert(info->parameter_count == 2 && info->weight_count == 1 && info->operation_count == 1);
    ck_assert_str_eq(info->parameters[1]->name, "y");
    ck_assert_uint_eq(info->parameters[1]->flags, CKTILE_OUTPUT);
    ck_assert_msg(strstr(info->operations[0], "x:f32[3],weight.0:f32[3]"), "%s", info->operations[0]);
}
END_TEST

START_TEST(a_published_program_opens_nothing_that_was_closed)
{
    serve(ARGUMENTS("--listen", "tcp:127.0.0.1:0"));
    cktile_client *other = connect_also(server.tcp_address);
    const cktile_operand *weight = tens();
    cktile_program *program = adding(client, weight), *seen = NULL;
    EXPECT_FAILURE(cktile_program_name(program, "add", CKTILE_NAME_PUBLISH, NULL), CKTILE_FAILED_PRECONDITION,
                   "weight 0 is not published");
    EXPECT_OK(cktile_tensor_name(weight->tensor, "w", CKTILE_NAME_PUBLISH, NULL));
    EXPECT_OK(cktile_program_name(program, "add", CKTILE_NAME_PUBLISH, NULL));
    EXPECT_OK_ON(other, cktile_program_open(other, "add", &seen));
    expect_adds_tens(other, seen);

    cktile_tensor *lent = NULL;
    EXPECT_FAILURE_ON(other, cktile_program_weight(seen, 1, &lent), CKTILE_OUT_OF_RANGE, "1 weights");
    EXPECT_OK_ON(other, cktile_program_weight(seen, 0, &lent));
    const cktile_operand *theirs = &CKTILE_RESIDENT(lent), *own = new_on(other, CKTILE_F32, SHAPE(3));
    EXPECT_FAILURE_ON(other, cktile_program_run(seen, OPERANDS(own, theirs), NULL, NULL),
                      CKTILE_PERMISSION_DENIED, "parameter \"y\"");
    cktile_client *r = recorder_of(other);
    EXPECT_OK_ON(r, cktile_copy(r, own, theirs, NULL, NULL));
    expect_refused(r, CKTILE_PERMISSION_DENIED, "another tenant's");

    r = recorder_of(client);
    EXPECT_OK_ON(r, cktile_map(r, "a + 1", OPERANDS(weight), weight, NULL, NULL));
    EXPECT_FAILURE(cktile_program_name(program_of(r), "count", CKTILE_NAME_PUBLISH, NULL),
                   CKTILE_PERMISSION_DENIED, "writes its weight 0");
    EXPECT_OK(cktile_tensor_remove(client, "w", NULL));
    EXPECT_FAILURE_ON(other, cktile_program_open(other, "add", &seen), CKTILE_PERMISSION_DENIED,
                      "not published");
    EXPECT_OK(cktile_tensor_remove(client, "add", NULL));
}
END_TEST

/* It takes some minutes, and next to no memory. */
static cktile_program *long_program(void)
{
    cktile_client *r = recorder_of(client);
    const cktile_operand *x =
        seen_through(new_on(client, CKTILE_F32, SHAPE(1, 1)), CKTILE_STEP(CKTILE_VIEW_BROADCAST, 512, 512));
    const cktile_operand *y = new_on(r, CKTILE_F32, SHAPE(512, 512));
    for (int i = 0; i < 20000; i++)
        EXPECT_OK_ON(r, cktile_gemm(r, x, x, y, NULL, NULL));
    return program_of(r);
}

START_TEST(a_long_program_takes_turns_and_obeys_cancels_and_deadlines)
{
    serve(ARGUMENTS("--set", "slice_us=20000", "--set", "max_message_bytes=64K"));
    cktile_program *program = long_program();
    const cktile_call_options call = {sizeof call, .deadline_ms = 300};
    EXPECT_FAILURE(cktile_program_run(program, NULL, 0, OPTIONS(run, .call = &call), NULL),
                   CKTILE_DEADLINE_EXCEEDED, "deadline");
    cktile_request *running = NULL;
    EXPECT_OK(cktile_program_run(program, NULL, 0, NULL, &running));
    for (int i = 0; i < 3; i++)
        expect_adds_tens(client, adding(client, tens()));
    ck_assert_ptr_null(cktile_request_result(running));
    cktile_cancel(running);
    EXPECT_FAILURE(cktile_wait(running), CKTILE_CANCELLED, "cancelled");
    EXPECT_OK(cktile_program_run(program, NULL, 0, NULL, &running));
    synchronize();
    cktile_cancel(running);
    cktile_request_free(running);
}
END_TEST

static cktile_client *filling_of(int operations, int64_t elements)
{
    cktile_client *r = recorder_of(client);
    for (int i = 0; i < operations; i++)
        EXPECT_OK_ON(r, cktile_map(r, "1", NULL, 0, new_on(r, CKTILE_F32, SHAPE(elements)), NULL, NULL));
    return r;
}

START_TEST(programs_keep_to_their_limits)
{
    static const char *const settings[] = {"max_program_operations=100", "max_program_bytes=4K",
                                           "tenant_program_bytes=200K", "tenant_memory=1M"};
    serve(ARGUMENTS("--set", settings[_i]));
    char *key = NEW(char, 64);
    memcpy(key, settings[_i], strcspn(settings[_i], "="));
    expect_refused(filling_of(400, 300000), CKTILE_RESOURCE_EXHAUSTED, key);
    expect_adds_tens(client, adding(client, tens()));
}
END_TEST

START_TEST(a_program_has_only_so_many_weights)
{
    serve(ARGUMENTS("--set", "max_program_weights=2"));
    cktile_client *r = recorder_of(client);
    for (int i = 0; i < 3; i++)
        EXPECT_OK_ON(r, cktile_map(r, "1", NULL, 0, new_on(client, CKTILE_F32, SHAPE(1)), NULL, NULL));
    expect_refused(r, CKTILE_RESOURCE_EXHAUSTED, "max_program_weights");
}
END_TEST

START_TEST(a_run_copies_only_so_many_parameters)
{
    serve(ARGUMENTS("--set", "max_run_copies=1"));
    cktile_client *r = recorder_of(client);
    cktile_tensor *state = NULL;
    float value = 1;
    EXPECT_OK_ON(r, cktile_parameter(r, "s", CKTILE_INPUT | CKTILE_OUTPUT, CKTILE_F32, 1, (int64_t[]){1},
                                     NULL, &state));
    EXPECT_OK_ON(r, cktile_map(r, "2", NULL, 0, &CKTILE_RESIDENT(state), NULL, NULL));
    cktile_program *program = program_of(r);
    const cktile_operand *on_host = &CKTILE_HOST(CKTILE_F32, &value, 1),
                         *resident = new_on(client, CKTILE_F32, SHAPE(1));
    EXPECT_FAILURE(cktile_program_run(program, &on_host, 1, NULL, NULL), CKTILE_RESOURCE_EXHAUSTED,
                   "max_run_copies");
    EXPECT_OK(cktile_program_run(program, &resident, 1, NULL, NULL));
}
END_TEST

START_TEST(temporaries_share_memory_and_give_way_to_tensors)
{
    serve(ARGUMENTS("--set", "tenant_memory=3M"));
    cktile_program *program = program_of(filling_of(10, 1 << 19));
    cktile_program_info *info = NULL;
    ck_assert_int_eq(cktile_program_describe(program, &info, NULL), CKTILE_OK);
    ck_assert_uint_eq(info->temporary_bytes, 2 << 20);
    cktile_release(info);
    EXPECT_OK(cktile_program_run(program, NULL, 0, NULL, NULL));
    ck_assert_uint_ge(info_of(client, 0)->memory_resident, 2 << 20);
    cktile_tensor *tensor = NULL;
    EXPECT_OK(cktile_tensor_create(client, CKTILE_F32, 1, (int64_t[]){1 << 19}, NULL, &tensor, NULL));
    EXPECT_FAILURE(cktile_program_run(program, NULL, 0, NULL, NULL), CKTILE_RESOURCE_EXHAUSTED,
                   "temporaries");
    cktile_tensor_free(tensor);
    EXPECT_OK(cktile_program_run(program, NULL, 0, NULL, NULL));
}
END_TEST

static size_t read_file(const char *path, char *bytes, size_t most)
{
    FILE *file = fopen(path, "rb");
    const size_t size = fread(bytes, 1, most, file);
    fclose(file);
    return size;
}

static void expect_unloadable(const char *path, const char *bytes, size_t size, const char *words)
{
    FILE *file = fopen(path, "wb");
    fwrite(bytes, 1, size, file);
    fclose(file);
    cktile_program *program = NULL;
    EXPECT_FAILURE(cktile_program_load(client, path, &program), CKTILE_INVALID_ARGUMENT, words);
}

START_TEST(a_damaged_file_is_refused)
{
    static const struct {
        const char *found, *put, *words;
    } changes[] = {
        {"program\":\"1", "program\":\"2", "format version 2"},
        {"cktile.program\"", "cktile.pogrom.\"", "no program"},
        {"\"weight.0", "\"weight.9", "needs a tensor weight.0 of F32 [3]"},
        {"F32", "I32", "needs a tensor weight.0 of F32 [3]"},
        {"\x12\x01x", "\x12\x01z", "program does not match its checksum"},
        {"sha256.weight.0", "sha256.weight.9", "weight.0 has no checksum"},
    };
    serve(NULL);
    char path[SCRATCH_PATH_BYTES + 16], good[4096], bad[sizeof good];
    cktile_program *program = adding(client, tens());
    snprintf(path, sizeof path, "%s/p", server.folder);
    EXPECT_OK(cktile_program_save(program, path));
    const size_t size = read_file(path, good, sizeof good);
    for (int i = 0; i < COUNT_OF(changes); i++) {
        const size_t length = strlen(changes[i].found);
        char *at = memmem(memcpy(bad, good, size), size, changes[i].found, length);
        ck_assert_msg(at, "the file lacks %s", changes[i].found);
        memcpy(at, changes[i].put, length);
        expect_unloadable(path, bad, size, changes[i].words);
    }
    for (size_t cut = 0; cut < size; cut += 13)
        expect_unloadable(path, good, cut, path);
}
END_TEST

START_TEST(every_byte_of_every_plane_of_a_weight_is_checked)
{
    serve(NULL);
    char path[SCRATCH_PATH_BYTES + 16], bytes[4096], *first = bytes + sizeof(uint64_t);
    snprintf(path, sizeof path, "%s/p", server.folder);
    cktile_client *r = recorder_of(client);
    const cktile_operand *weight = operand(array_random(CKTILE_NVFP4, SHAPE(32), AT(RESIDENT), NORMAL));
    EXPECT_OK_ON(r, cktile_map(r, "a", OPERANDS(weight), new_on(r, CKTILE_F32, SHAPE(32)), NULL, NULL));
    EXPECT_OK(cktile_program_save(program_of(r), path));
    const size_t size = read_file(path, bytes, sizeof bytes);
    const uint64_t resident = info_of(client, 0)->memory_resident;
    uint64_t header = 0;
    memcpy(&header, bytes, sizeof header);
    first += header;
    /* The widest elements are first, and the others are in the order of their names. */
    for (char *at = first, *end = bytes + size; at < end; at++) {
        *at ^= 1;
        expect_unloadable(path, bytes, size,
                          at < first + 4   ? "weight.0.tensor_scales does not match"
                          : at >= end - 2  ? "weight.0.scales does not match"
                          : at >= end - 18 ? "weight.0 does not match"
                                           : "program does not match");
        *at ^= 1;
    }
    synchronize();
    ck_assert_uint_eq(info_of(client, 0)->memory_resident, resident);
}
END_TEST

START_TEST(a_failure_of_the_file_system_has_its_own_status)
{
    serve(NULL);
    char path[SCRATCH_PATH_BYTES + 16];
    cktile_program *program = adding(client, tens()), *loaded = NULL;
    cktile_program_info *info = NULL;
    snprintf(path, sizeof path, "%s/absent/p", server.folder);
    EXPECT_FAILURE(cktile_program_save(program, path), CKTILE_NOT_FOUND, "absent/p");
    EXPECT_FAILURE(cktile_program_load(client, path, &loaded), CKTILE_NOT_FOUND, "absent/p");
    ck_assert_int_eq(cktile_program_describe_file(path, &info, NULL), CKTILE_NOT_FOUND);
    EXPECT_FAILURE(cktile_program_load(client, server.folder, &loaded), CKTILE_INVALID_ARGUMENT, "regular");

    snprintf(path, sizeof path, "%s/p", server.folder);
    struct rlimit former;
    getrlimit(RLIMIT_FSIZE, &former);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, former.rlim_max});
    const cktile_status full = cktile_program_save(program, path);
    setrlimit(RLIMIT_FSIZE, &former);
    ck_assert_int_eq(full, CKTILE_RESOURCE_EXHAUSTED);

    EXPECT_OK(cktile_program_save(program, path));
    chmod(path, 0);
    if (access(path, R_OK) != 0) /* root reads anything */
        EXPECT_FAILURE(cktile_program_load(client, path, &loaded), CKTILE_PERMISSION_DENIED, path);
}
END_TEST

START_TEST(a_preloaded_program_is_published_with_its_weights)
{
    serve(NULL);
    char path[SCRATCH_PATH_BYTES + 16], config[sizeof path];
    snprintf(path, sizeof path, "%s/add.safetensors", server.folder);
    snprintf(config, sizeof config, "%s/conf", server.folder);
    EXPECT_OK(cktile_program_save(adding(client, tens()), path));
    FILE *file = fopen(config, "w");
    fprintf(file, "[preload]\nadd = %s\n", path);
    fclose(file);
    test_daemon second;
    daemon_start(&second, ARGUMENTS("--config", config));
    cktile_client *other = connect_to(second.address);
    cktile_program *program = NULL;
    cktile_tensor *weight = NULL;
    EXPECT_OK_ON(other, cktile_program_open(other, "add", &program));
    EXPECT_OK_ON(other, cktile_tensor_open(other, "add/weight.0", &weight));
    expect_adds_tens(other, program);
    cktile_disconnect(other);
    daemon_stop(&second);
}
END_TEST

void add_programs(Suite *suite)
{
    TCase *tests = service_case(suite, "programs");
    tcase_add_test(tests, a_bad_definition_names_the_operation_and_the_operand);
    tcase_add_test(tests, a_recorder_that_has_refused_a_call_makes_no_program);
    tcase_add_test(tests, a_wrong_binding_names_its_parameter_and_writes_nothing);
    tcase_add_test(tests, two_parameters_cannot_write_one_tensor);
    tcase_add_test(tests, a_scalar_of_the_wrong_type_is_named_with_both_types);
    tcase_add_test(tests, a_map_is_described_by_its_expression);
    tcase_add_test(tests, a_named_program_keeps_its_weights_and_outlives_its_connection);
    tcase_add_test(tests, a_published_program_opens_nothing_that_was_closed);
    tcase_add_test(tests, a_long_program_takes_turns_and_obeys_cancels_and_deadlines);
    tcase_add_loop_test(tests, programs_keep_to_their_limits, 0, 4);
    tcase_add_test(tests, a_program_has_only_so_many_weights);
    tcase_add_test(tests, a_run_copies_only_so_many_parameters);
    tcase_add_test(tests, temporaries_share_memory_and_give_way_to_tensors);
    tcase_add_test(tests, a_damaged_file_is_refused);
    tcase_add_test(tests, every_byte_of_every_plane_of_a_weight_is_checked);
    tcase_add_test(tests, a_failure_of_the_file_system_has_its_own_status);
    tcase_add_test(tests, a_preloaded_program_is_published_with_its_weights);
}
