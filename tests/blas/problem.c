#include "tests/blas/problem.h"

#include <cblas.h>
#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/support/random.h"

#define GAP 3

static double get(const problem *p, const matrix *x, long at)
{
    return p->single ? ((const float *)x->data)[at] : ((const double *)x->data)[at];
}

static double element(const problem *p, const matrix *x, long row, long column)
{
    return get(p, x, row * x->row_step + column * x->column_step);
}

/* With no seed it is all NaN. */
static matrix make_matrix(const problem *p, int rows, int columns, bool transposed, uint64_t seed)
{
    const bool by_rows = (p->interface == CBLAS_ROWS) != transposed;
    const int run = by_rows ? columns : rows, runs = by_rows ? rows : columns, pitch = run + GAP;
    const long count = (long)(runs + 1) * pitch;
    matrix x = {NULL, count * (p->single ? sizeof(float) : sizeof(double)), pitch, by_rows ? pitch : 1,
                by_rows ? 1 : pitch};
    x.data = mmap(NULL, x.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (x.data == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    test_random random = {seed};
    for (long line = 0, at = 0; line <= runs; line++)
        for (long i = 0; i < pitch; i++, at++) {
            const double value =
                seed && line < runs && i < run ? (double)random_between(&random, -4, 4) : NAN;
            if (p->single)
                ((float *)x.data)[at] = (float)value;
            else
                ((double *)x.data)[at] = value;
        }
    return x;
}

void problem_make(problem *p)
{
    p->a = make_matrix(p, p->m, p->k, p->trans_a, p->alpha == 0 ? 0 : 1);
    p->b = make_matrix(p, p->k, p->n, p->trans_b, p->alpha == 0 ? 0 : 2);
    p->c = make_matrix(p, p->m, p->n, false, p->beta == 0 ? 0 : 3);
    p->old_c = make_matrix(p, p->m, p->n, false, p->beta == 0 ? 0 : 3);
}

void problem_run(problem *p)
{
    const enum CBLAS_ORDER order = p->interface == CBLAS_ROWS ? CblasRowMajor : CblasColMajor;
    const enum CBLAS_TRANSPOSE trans_a = p->trans_a ? CblasTrans : CblasNoTrans;
    const enum CBLAS_TRANSPOSE trans_b = p->trans_b ? CblasConjTrans : CblasNoTrans;
    const char *letter_a = p->trans_a ? "t" : "N", *letter_b = p->trans_b ? "C" : "n";
    const float alpha = (float)p->alpha, beta = (float)p->beta;
    if (p->interface == FORTRAN && p->single)
        sgemm_(letter_a, letter_b, &p->m, &p->n, &p->k, &alpha, p->a.data, &p->a.pitch, p->b.data,
               &p->b.pitch, &beta, p->c.data, &p->c.pitch);
    else if (p->interface == FORTRAN)
        dgemm_(letter_a, letter_b, &p->m, &p->n, &p->k, &p->alpha, p->a.data, &p->a.pitch, p->b.data,
               &p->b.pitch, &p->beta, p->c.data, &p->c.pitch);
    else if (p->single)
        cblas_sgemm(order, trans_a, trans_b, p->m, p->n, p->k, alpha, p->a.data, p->a.pitch, p->b.data,
                    p->b.pitch, beta, p->c.data, p->c.pitch);
    else
        cblas_dgemm(order, trans_a, trans_b, p->m, p->n, p->k, p->alpha, p->a.data, p->a.pitch, p->b.data,
                    p->b.pitch, p->beta, p->c.data, p->c.pitch);
}

/* y += scale * X.v, where X is not read if the scale is 0. */
static void add_image(const problem *p, double scale, const matrix *x, int rows, int columns, const double *v,
                      double *y)
{
    for (long i = 0; scale != 0 && i < rows; i++)
        for (long j = 0; j < columns; j++)
            y[i] += scale * element(p, x, i, j) * v[j];
}

static bool keeps_gaps(const problem *p)
{
    const long runs = p->interface == CBLAS_ROWS ? p->m : p->n;
    for (long line = 0; line <= runs; line++)
        for (long i = line < runs ? p->c.pitch - GAP : 0; i < p->c.pitch; i++)
            if (!isnan(get(p, &p->c, line * p->c.pitch + i)))
                return false;
    return true;
}

/* Freivalds' test, which is exact here: both sides are applied to a random vector with no zeros. */
bool problem_is_right(const problem *p)
{
    double *v = calloc((size_t)p->n + p->k + p->m + 1, sizeof *v);
    if (!v)
        err(EXIT_FAILURE, "calloc");
    double *bv = v + p->n, *difference = bv + p->k;
    test_random random = {4};
    for (int j = 0; j < p->n; j++)
        v[j] = (double)random_between(&random, 1, 1 << 16);
    add_image(p, 1, &p->b, p->k, p->n, v, bv);
    add_image(p, p->alpha, &p->a, p->m, p->k, bv, difference);
    add_image(p, p->beta, &p->old_c, p->m, p->n, v, difference);
    add_image(p, -1, &p->c, p->m, p->n, v, difference);
    bool right = keeps_gaps(p);
    for (int i = 0; i < p->m; i++)
        right &= difference[i] == 0;
    free(v);
    return right;
}

void problem_free(problem *p)
{
    munmap(p->a.data, p->a.bytes);
    munmap(p->b.data, p->b.bytes);
    munmap(p->c.data, p->c.bytes);
    munmap(p->old_c.data, p->old_c.bytes);
}

bool problem_solves(problem p)
{
    problem_make(&p);
    problem_run(&p);
    const bool right = problem_is_right(&p);
    problem_free(&p);
    return right;
}
