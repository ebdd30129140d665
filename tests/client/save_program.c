/*
 * save_program FILE [counting|biased|plain [OUTPUT]]: saves a small program, for tests of the command line
 * and as a fuzzer's seed. OUTPUT is another name for y.
 */
#include <cktile.h>
#include <stdio.h>
#include <string.h>

/* y = x.w and total += y. With `counting`, it also adds 1 to its weight, and with a bias that to total. */
static cktile_status record(cktile_client *recorder, const cktile_operand *w, cktile_tensor *bias,
                            int counting, const char *output, cktile_program **program)
{
    const int64_t two_by_three[] = {2, 3}, two_by_two[] = {2, 2};
    cktile_tensor *x = NULL, *y = NULL, *total = NULL;
    cktile_parameter(recorder, "x", CKTILE_INPUT, CKTILE_I8, 2, two_by_three, NULL, &x);
    cktile_parameter(recorder, "total", CKTILE_INPUT | CKTILE_OUTPUT, CKTILE_I32, 2, two_by_two, NULL,
                     &total);
    cktile_parameter(recorder, output, CKTILE_OUTPUT, CKTILE_I32, 2, two_by_two, NULL, &y);
    const cktile_operand *terms[] = {&CKTILE_RESIDENT(total), &CKTILE_RESIDENT(y)};
    cktile_gemm(recorder, &CKTILE_RESIDENT(x), w, terms[1], NULL, NULL);
    cktile_map(recorder, "a + b", terms, 2, terms[0], NULL, NULL);
    if (bias)
        cktile_map(recorder, "a + b", (const cktile_operand *[]){terms[0], &CKTILE_RESIDENT(bias)}, 2,
                   terms[0], NULL, NULL);
    if (counting)
        cktile_map(recorder, "a + 1", &w, 1, w, NULL, NULL);
    return cktile_program_create(recorder, program);
}

int main(int argc, char **argv)
{
    const int8_t values[] = {7, 8, 9, 10, 11, 12};
    const cktile_operand host = CKTILE_HOST(CKTILE_I8, values, 3, 2);
    cktile_client *client = NULL, *recorder = NULL;
    cktile_tensor *w = NULL, *bias = NULL;
    const char *kind = argc > 2 ? argv[2] : "plain";
    cktile_program *program = NULL;
    const int failed = argc < 2 || cktile_connect(NULL, &client, NULL) ||
                       cktile_tensor_create(client, CKTILE_I8, 2, host.lengths, NULL, &w, NULL) ||
                       cktile_copy(client, &host, &CKTILE_RESIDENT(w), NULL, NULL) ||
                       (strcmp(kind, "biased") == 0 &&
                        cktile_tensor_create(client, CKTILE_I32, 0, NULL, NULL, &bias, NULL)) ||
                       cktile_record(client, &recorder) ||
                       record(recorder, &CKTILE_RESIDENT(w), bias, strcmp(kind, "counting") == 0,
                              argc > 3 ? argv[3] : "y", &program) ||
                       cktile_program_save(program, argv[1]);
    if (failed && recorder)
        fprintf(stderr, "%s%s\n", cktile_last_result(recorder)->message, cktile_last_result(client)->message);
    cktile_disconnect(client);
    return failed;
}
