/*
 * Times GEMM in whatever BLAS it finds, and knows nothing of cktile.
 *
 *   bench-gemm [s]N | [s]MxNxK ...     dgemm, or sgemm with the s
 *
 * Prints the shape, then the first call and the median of the later ones in milliseconds.
 */
#include <cblas.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MOST_CALLS 41
#define ENOUGH_MS 150
#define CHECKED_ELEMENTS 256

typedef struct problem {
    bool single;
    long m, n, k;
    void *a, *b, *c;
} problem;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double element(const problem *p, const void *matrix, long i)
{
    return p->single ? ((const float *)matrix)[i] : ((const double *)matrix)[i];
}

static void *make_matrix(const problem *p, long count)
{
    static unsigned long state = 1;
    void *matrix = calloc((size_t)count, p->single ? sizeof(float) : sizeof(double));
    if (!matrix) {
        perror("bench-gemm");
        exit(1);
    }
    for (long i = 0; i < count; i++) {
        state = state * 6364136223846793005UL + 1442695040888963407UL;
        const double value = (double)(long)state * 0x1p-63;
        if (p->single)
            ((float *)matrix)[i] = (float)value;
        else
            ((double *)matrix)[i] = value;
    }
    return matrix;
}

static double time_call(const problem *p)
{
    const int m = (int)p->m, n = (int)p->n, k = (int)p->k;
    const double start = now_ms();
    if (p->single)
        cblas_sgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, p->a, m, p->b, k, 0, p->c, m);
    else
        cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, p->a, m, p->b, k, 0, p->c, m);
    return now_ms() - start;
}

/* Rounding errors add up as a random walk, so this bound leaves no room for a lower precision. */
static bool is_right(const problem *p)
{
    for (long sample = 0; sample < CHECKED_ELEMENTS; sample++) {
        const long i = sample * 7919 % p->m, j = (p->n - 1) * sample / (CHECKED_ELEMENTS - 1);
        long double sum = 0, size = 0;
        for (long l = 0; l < p->k; l++) {
            const long double term =
                (long double)element(p, p->a, l * p->m + i) * element(p, p->b, j * p->k + l);
            sum += term;
            size += fabsl(term);
        }
        if (!(fabsl(element(p, p->c, j * p->m + i) - sum) <=
              8 * (p->single ? FLT_EPSILON : DBL_EPSILON) * size))
            return false;
    }
    return true;
}

static bool parse(const char *text, problem *p)
{
    char *end;
    p->single = *text == 's';
    p->m = p->n = p->k = strtol(text + p->single, &end, 10);
    if (*end == 'x') {
        p->n = strtol(end + 1, &end, 10);
        p->k = *end == 'x' ? strtol(end + 1, &end, 10) : 0;
    }
    return !*end && p->m > 0 && p->n > 0 && p->k > 0 && (p->m | p->n | p->k) < 1L << 31;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool measure(const char *shape, problem *p)
{
    p->a = make_matrix(p, p->m * p->k);
    p->b = make_matrix(p, p->k * p->n);
    p->c = make_matrix(p, p->m * p->n);
    const double first = time_call(p);
    double times[MOST_CALLS], spent = 0;
    size_t calls = 0;
    for (; calls < MOST_CALLS && (spent < ENOUGH_MS || calls % 2 == 0); calls++)
        spent += times[calls] = time_call(p);
    qsort(times, calls, sizeof *times, compare);
    const bool right = is_right(p);
    printf("%-20s %10.3f %10.3f%s\n", shape, first, times[calls / 2], right ? "" : "  WRONG");
    fflush(stdout);
    free(p->a);
    free(p->b);
    free(p->c);
    return right;
}

int main(int argc, char **argv)
{
    bool right = true;
    for (int i = 1; i < argc; i++) {
        problem p;
        if (!parse(argv[i], &p)) {
            fprintf(stderr, "usage: bench-gemm [s]N | [s]MxNxK ...\n");
            return 2;
        }
        right &= measure(argv[i], &p);
    }
    return !right;
}
