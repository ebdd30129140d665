/*
 * A two-layer perceptron, Y = relu(X.W1' + b1).W2' + b2, in one round trip.
 *
 * The weights and the hidden layer stay on the device. Requests on one resident tensor take effect in the
 * order made, and a failure passes on to those that read it, so only the last request is waited for.
 *
 *   cc perceptron.c $(pkg-config --cflags --libs cktile) -o perceptron && ./perceptron
 */
#include <cktile.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BATCH = 8,
    INPUTS = 96,
    HIDDEN = 160,
    OUTPUTS = 10
};

static float x[BATCH][INPUTS], y[BATCH][OUTPUTS];
static float w1[HIDDEN][INPUTS], b1[HIDDEN], w2[OUTPUTS][HIDDEN], b2[OUTPUTS];

static void require(cktile_client *client, cktile_status status)
{
    if (status == CKTILE_OK)
        return;
    fprintf(stderr, "%s\n", cktile_last_result(client)->message);
    cktile_disconnect(client);
    exit(1);
}

/* Freeing a request that is under way lets it run on. */
static void let_run(cktile_client *client, cktile_status status, cktile_request **request)
{
    require(client, status);
    cktile_request_free(*request);
}

static cktile_operand create(cktile_client *client, int64_t rows, int64_t columns)
{
    cktile_tensor *tensor;
    cktile_request *request;
    const int64_t shape[] = {rows, columns};
    let_run(client, cktile_tensor_create(client, CKTILE_F32, 2, shape, NULL, &tensor, &request), &request);
    return CKTILE_RESIDENT(tensor);
}

static cktile_operand upload(cktile_client *client, const void *values, int64_t rows, int64_t columns)
{
    const cktile_operand resident = create(client, rows, columns);
    cktile_request *request;
    let_run(client,
            cktile_copy(client, &CKTILE_HOST(CKTILE_F32, values, rows, columns), &resident, NULL, &request),
            &request);
    return resident;
}

/* Uploads a layer and queues its product. Weights are stored [out, in], so the strides transpose them. */
static cktile_request *apply_layer(cktile_client *client, cktile_operand from, cktile_operand to,
                                   const void *weights, const float *biases, int64_t out, int64_t in,
                                   cktile_activation activation)
{
    cktile_operand weight = upload(client, weights, out, in);
    weight.rank = 2;
    weight.lengths = (const int64_t[]){in, out};
    weight.strides = (const int64_t[]){1, in};
    const cktile_operand bias = upload(client, biases, 1, out);
    const cktile_gemm_options options = {.size = sizeof options, .bias = &bias, .activation = activation};
    cktile_request *request;
    require(client, cktile_gemm(client, &from, &weight, &to, &options, &request));
    return request;
}

/* Small whole numbers, so that every sum is exact. */
static void fill(void *array, size_t bytes, unsigned seed)
{
    for (size_t i = 0; i < bytes / sizeof(float); i++) {
        seed = seed * 1664525 + 1013904223;
        ((float *)array)[i] = (float)((seed >> 24) % 5) - 2;
    }
}

static float expected(int row, int column)
{
    float sum = b2[column];
    for (int h = 0; h < HIDDEN; h++) {
        float hidden = b1[h];
        for (int i = 0; i < INPUTS; i++)
            hidden += x[row][i] * w1[h][i];
        sum += (hidden > 0 ? hidden : 0) * w2[column][h];
    }
    return sum;
}

int main(void)
{
    fill(x, sizeof x, 1);
    fill(w1, sizeof w1, 2);
    fill(b1, sizeof b1, 3);
    fill(w2, sizeof w2, 4);
    fill(b2, sizeof b2, 5);

    cktile_client *client;
    cktile_error error;
    if (cktile_connect(NULL, &client, &error) != CKTILE_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    const cktile_operand hidden = create(client, BATCH, HIDDEN);
    cktile_request_free(apply_layer(client, CKTILE_HOST(CKTILE_F32, x, BATCH, INPUTS), hidden, w1, b1, HIDDEN,
                                    INPUTS, CKTILE_ACT_RELU));
    cktile_request *last = apply_layer(client, hidden, CKTILE_HOST(CKTILE_F32, y, BATCH, OUTPUTS), w2, b2,
                                       OUTPUTS, HIDDEN, CKTILE_ACT_NONE);
    require(client, cktile_wait(last));
    cktile_disconnect(client);

    int right = 0;
    for (int row = 0; row < BATCH; row++)
        for (int column = 0; column < OUTPUTS; column++)
            right += y[row][column] == expected(row, column);
    printf("%d of %d outputs are right\n", right, BATCH * OUTPUTS);
    return right != BATCH * OUTPUTS;
}
