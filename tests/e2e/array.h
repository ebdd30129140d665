/*
 * Operands for tests, in session memory. An array is a view into storage that starts out poisoned (every
 * byte 0xff, which is NaN in each float type and scale) and is fenced by guard bytes. So an input that is
 * read outside its view spoils the result, and an output that is written outside its view fails array_values.
 */
#ifndef TESTS_E2E_ARRAY_H
#define TESTS_E2E_ARRAY_H

#include "tests/e2e/session.h"
#include "tests/support/oracle.h"

#define MAX_RANK 8
#define MAX_TENSOR_SCALES 8

typedef struct shape {
    int rank;
    int64_t lengths[MAX_RANK];
} shape;

#define SHAPE(...) ((shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR ((shape){0})

int64_t shape_count(shape of);

/* Between an index and its place in row-major order. */
void shape_split(shape of, int64_t flat, int64_t *index);
int64_t shape_join(shape of, const int64_t *index);

/* Numbers in row-major order. With `at` NULL there are none. */
typedef struct values {
    shape shape;
    double *at;
} values;

values values_new(shape of);

/* By NumPy's rule. */
values values_stretch(values from, shape to);

typedef enum place {
    HOST,
    SHARED,
    RESIDENT,
    PLACE_COUNT,
} place;

typedef struct layout {
    place place;
    bool transposed;   /* the last two dimensions are stored the other way round */
    int before, after; /* elements of each stored row that lie outside the view */
    int tensor_scales; /* 0 means 1 */
} layout;

#define PACKED ((layout){HOST})
#define AT(where) ((layout){.place = (where)})

typedef struct array {
    cktile_dtype type;
    shape shape, stored;
    layout layout;
    int64_t strides[MAX_RANK];
    int64_t elements; /* of the storage, with the padding of FP4 rows */
    uint8_t *data, *scales;
    size_t bytes, scale_bytes;
    float g[MAX_TENSOR_SCALES];
    bool uploaded;
    cktile_operand storage, view;
} array;

array *array_new(cktile_dtype type, shape of, layout as);

/* Holds these numbers, rounded. An FP4 array must be packed, and takes its format's default rule. */
array *array_of(cktile_dtype type, shape of, layout as, const double *numbers);
#define NUMBERS(...) ((const double[]){__VA_ARGS__})

typedef enum filling {
    SMALL_INTEGERS, /* or, in FP4, small multiples of a quarter: products of them sum exactly */
    NORMAL,
} filling;

array *array_random(cktile_dtype type, shape of, layout as, filling with);

/* Where the view's element number `flat` is stored. */
int64_t array_offset(const array *a, int64_t flat);

/* The tensor scale that serves a stored element. */
float array_g(const array *a, int64_t offset);

/* The exact value of a stored element. */
double array_stored_value(const array *a, int64_t offset);

/* For a call. The first use of a resident array uploads its storage. NULL gives NULL. */
const cktile_operand *operand(array *a);

/* The same, seen through one of the library's common views. */
const cktile_operand *viewed(array *a, cktile_view_step step);

/* Brings `data` up to date, and checks that guards and gaps are untouched. */
void array_fetch(array *a);

/* Fetches the array and decodes its view. NULL gives no values. */
values array_values(array *a);

/* Both fetch, then compare bit for bit; `numbers` are rounded to the array's type first. */
void expect_numbers(array *a, const double *numbers);
void expect_same_bits(array *a, array *b);

#endif
