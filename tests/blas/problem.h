/* GEMM calls on small integers, whose results are exact, with NaN between the rows of every matrix. */
#ifndef TESTS_BLAS_PROBLEM_H
#define TESTS_BLAS_PROBLEM_H

#include <stdbool.h>
#include <stddef.h>

typedef enum interface {
    FORTRAN,
    CBLAS_COLUMNS,
    CBLAS_ROWS,
    INTERFACE_COUNT
} interface;

typedef struct matrix {
    void *data;
    size_t bytes;
    int pitch;
    long row_step, column_step;
} matrix;

/* The caller fills the first part. With beta = 0, C starts as NaN. */
typedef struct problem {
    int m, n, k;
    double alpha, beta;
    interface interface;
    bool single, trans_a, trans_b;

    matrix a, b, c, old_c;
} problem;

void dgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
            const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
            const double *beta, double *c, const int *ldc);
void sgemm_(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
            const float *beta, float *c, const int *ldc);

/* Each matrix gets pages of its own. */
void problem_make(problem *p);
void problem_run(problem *p);
bool problem_is_right(const problem *p);
void problem_free(problem *p);

/* All four in turn. */
bool problem_solves(problem p);

#endif
