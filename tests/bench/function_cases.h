/* What bench-functions times, and what each result should be. */
#ifndef TESTS_BENCH_FUNCTION_CASES_H
#define TESTS_BENCH_FUNCTION_CASES_H

#include <cktile.h>
#include <stdbool.h>

#include "tests/support/random.h"

#define FUNCTION_INPUTS 4

typedef enum function_family {
    MAP,
    REDUCE,
    NORM,
    SOFTMAX,
    FAMILIES,
} function_family;

/* How an input lies, where the work has rows and columns. */
typedef enum input_form {
    ABSENT,
    PACKED,
    EACH_COLUMN,
    EACH_ROW,
    TRANSPOSED,
    LEFT_HALF, /* of rows that are twice as long */
    RIGHT_HALF,
    SLICED,     /* from padded rows */
    MASK,       /* packed i8 */
    WIDE,       /* packed f32 */
    SWAPPED,    /* the first input, with the halves of each row swapped */
    EACH_TOKEN, /* one row for all the heads of a token */
    MIDDLE,     /* rows that are the middle axis of [batch, columns, inner] */
    CHANNELS,   /* [batch, inner, columns], where a row is one channel of all images */
} input_form;

/* What a result depends on: an element of each input, and sums over the first one's row. */
typedef struct function_terms {
    double a, b, c, d;
    double length, largest;
    long double sum, squares, exponentials; /* millions of equal terms round the same way */
} function_terms;

typedef struct function_work {
    const char *name;
    function_family family;
    int kind; /* of the reduction or the norm, or whether a softmax takes the logarithm */
    const char *expression;
    double (*expected)(const function_terms *);
    input_form inputs[FUNCTION_INPUTS];
    bool slices_output; /* it is SLICED, and not packed */
} function_work;

typedef struct function_case {
    const char *work;
    cktile_dtype type;
    int64_t columns, rows; /* no rows: as many as make it large */
    int64_t inner;         /* of MIDDLE or CHANNELS, or the heads of EACH_TOKEN */
} function_case;

/* Each ends with a NULL name. */
extern const function_work function_works[];
extern const function_case function_cases[];

/* A large case that no kernel was tuned on. */
function_case function_draw(function_family family, test_random *random);

#endif
