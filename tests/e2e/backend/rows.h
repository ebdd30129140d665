/* What the cases of maps, reductions, norms and softmax share. */
#ifndef TESTS_E2E_BACKEND_ROWS_H
#define TESTS_E2E_BACKEND_ROWS_H

#include "tests/e2e/backend/cases.h"
#include "tests/e2e/backend/transforms.h"
#include "tests/e2e/offsets.h"

/* An array seen through transforms, with the offset of every index. */
typedef struct seen {
    array *base;
    cktile_operand operand;
    offsets table;
} seen;

/* The transforms end at one with no kind. NULL gives the array's own view. */
seen seen_under(array *base, const cktile_transform *transforms);
#define THROUGH(...) ((const cktile_transform[]){__VA_ARGS__, {0}})

/* The inputs of a map, and their count. */
#define INPUTS(...)                                                                                          \
    (const cktile_operand *[]){__VA_ARGS__}, sizeof((const cktile_operand *[]){__VA_ARGS__}) / sizeof(void *)

/* Views of a base of [12, 32], each a matrix. The first few can be written. */
#define MATRIX_VIEWS 10
#define WRITABLE_MATRIX_VIEWS 7
seen matrix_view(array *base, int which);

/* Numbers that differ from row to row, about `centre`. Not for FP4. */
array *array_around(cktile_dtype type, shape of, layout as, double centre, double spread);

/* The value must be the reference, give or take `slack`, as the type would store it. */
void expect_stored(cktile_dtype type, double value, long double reference, long double slack, int64_t at);

/* The same for every element that the view does not pad. */
void expect_within(const seen *target, const long double *reference, const long double *slack);

/* One that stretches to `to`. */
shape draw_shape(shape to);

/* No fewer than the device has. Some kernels are picked only for work that fills all of them. */
int64_t enough_units(void);

/* Only a GPU must have used it. */
void expect_gpu_kernel(const char *used, const char *name);

/* The same for any kernel whose name starts like this. */
void expect_gpu_family(const char *used, const char *start);

double roundoff_of_arithmetic(cktile_dtype a, cktile_dtype b);

#endif
