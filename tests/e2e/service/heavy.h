/* The costliest requests: each operation, in the shapes that suit it least, on each kind of input. */
#ifndef TESTS_E2E_SERVICE_HEAVY_H
#define TESTS_E2E_SERVICE_HEAVY_H

#include <cktile.h>

enum {
    HEAVY_SHAPES = 20,
    HEAVY_INPUTS = 5,
    HEAVY_REQUESTS = HEAVY_SHAPES * HEAVY_INPUTS,
    HEAVY_TRANSFORMS = 16
};

typedef struct heavy {
    cktile_client *client; /* keeps the tensors, until it is disconnected */
    int which;             /* below HEAVY_REQUESTS */
    int64_t side;          /* a power of two from 8. Outputs have about 8 side^2 elements */
    int repeats;           /* unless 0, a program holds the request so many times */
    uint32_t deadline_ms;
} heavy;

/* Puts an odd number of divisions and comparisons before each of an operand's `*count` elements. */
void heavy_make_costly(cktile_operand *operand, cktile_transform *transforms, int steps,
                       const int64_t *count);

const char *heavy_shape_name(int which);
const char *heavy_input_name(int which);

/*
 * Blocks, and the client's last result is that of the request. A dimension that cannot be cut is halved until
 * the daemon takes it. A program runs once without the deadline first.
 */
cktile_status heavy_send(const heavy *request);

#endif
