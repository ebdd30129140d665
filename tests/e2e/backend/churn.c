/* Requests that share a device, a weight and perhaps a launch with clients that cancel and vanish. */
#include <stdio.h>
#include <unistd.h>

#include "tests/e2e/backend/cases.h"

enum {
    GUESTS = 4,
    REQUESTS = 6,
};

typedef struct guest {
    cktile_client *client;
    cktile_tensor *weight, *own;
    array *outputs[REQUESTS];
    cktile_request *requests[REQUESTS];
} guest;

static bool toss(void)
{
    return random_bits(randomness) % 2;
}

static void arrive(guest *self, const char *name, array *bulk)
{
    cktile_client *on = self->client = connect_to(daemon_shared()->address);
    EXPECT_OK_ON(on, cktile_tensor_open(on, name, &self->weight));
    EXPECT_OK_ON(on, cktile_tensor_create(on, CKTILE_F16, 2, bulk->shape.lengths, NULL, &self->own, NULL));
}

/* Request i multiplies row i. Around them go a streamed upload and download, which nobody waits for. */
static void ask(guest *self, product *whole, array *bulk)
{
    cktile_client *on = self->client;
    cktile_request *transfer = NULL;
    EXPECT_OK_ON(on, cktile_convert(on, operand(bulk), &CKTILE_RESIDENT(self->own), NULL, &transfer));
    if (toss())
        cktile_cancel(transfer);
    for (int i = 0; i < REQUESTS; i++) {
        self->outputs[i] = array_new(CKTILE_F32, SHAPE(whole->is.n), PACKED);
        cktile_operand weight = *operand(whole->b);
        weight.tensor = self->weight;
        const cktile_call_options *call = OPTIONS(call, .deadline_ms = toss());
        EXPECT_OK_ON(on,
                     cktile_gemm(on, viewed(whole->a, CKTILE_STEP(CKTILE_VIEW_INDEX, 0, i)), &weight,
                                 operand(self->outputs[i]), OPTIONS(gemm, .call = call), &self->requests[i]));
    }
    EXPECT_OK_ON(on, cktile_copy(on, &CKTILE_RESIDENT(self->own),
                                 operand(array_new(CKTILE_F16, bulk->shape, PACKED)), NULL, &transfer));
    cktile_cancel(self->requests[random_between(randomness, 0, REQUESTS - 1)]);
    EXPECT_OK_ON(on, cktile_process(on, 0));
}

/* Waits for some of its products; those that succeed must be right. */
static void leave(guest *self, values expected)
{
    for (int i = 0, patience = (int)random_between(randomness, 0, REQUESTS); i < patience; i++) {
        cktile_status status = cktile_wait(self->requests[i]);
        if (status == CKTILE_OK)
            expect_numbers(self->outputs[i], expected.at + i * expected.shape.lengths[1]);
        else if (status != CKTILE_CANCELLED && status != CKTILE_DEADLINE_EXCEEDED)
            EXPECT_OK_ON(self->client, status);
    }
    cktile_disconnect(self->client);
}

START_TEST(results_hold_while_other_clients_cancel_and_vanish)
{
    product *whole = product_new((product_case){REQUESTS, 48, 128, .a = CKTILE_BF16, .in_b = WEIGHT});
    product_run(whole);
    product_verify(whole);
    values expected = array_values(whole->d);
    array *bulk = array_random(CKTILE_F32, SHAPE(sized(600, 140), 512), PACKED, SMALL_INTEGERS);
    char name[32];
    snprintf(name, sizeof name, "churn-%d", getpid());
    EXPECT_OK(cktile_tensor_name(whole->b->view.tensor, name, 0, NULL));

    for (int round = 0; round < sized(20, 6); round++) {
        guest guests[GUESTS];
        for (int i = 0; i < GUESTS; i++)
            arrive(&guests[i], name, bulk);
        for (int i = 0; i < GUESTS; i++)
            ask(&guests[i], whole, bulk);
        cktile_request *own = NULL;
        array *output = array_new(CKTILE_F32, expected.shape, PACKED);
        EXPECT_OK(cktile_gemm(client, operand(whole->a), operand(whole->b), operand(output), NULL, &own));
        for (int i = 0; i < GUESTS; i++)
            leave(&guests[i], expected);
        EXPECT_OK(cktile_wait(own));
        expect_numbers(output, expected.at);
    }
    EXPECT_OK(cktile_tensor_remove(client, name, NULL));
}
END_TEST

void add_churn(Suite *suite)
{
    tcase_add_test(session_case(suite, "churn"), results_hold_while_other_clients_cancel_and_vanish);
}
