/* One product, timed on our kernels and on cuBLAS, turn about. A wrong result ends the program. */
#ifndef TESTS_BENCH_TRIAL_H
#define TESTS_BENCH_TRIAL_H

#include "tests/bench/rig.h"

typedef struct bench_shape {
    int64_t m, n, k;
    int64_t batch;     /* 0: a single product */
    bool bias;         /* a vector of N */
    const char *layer; /* the model and the layer that has this shape, or NULL */
} bench_shape;

typedef struct bench_product {
    bench_shape shape;
    ck_dtype a, b;     /* cuBLAS gets FP4 weights decoded to A's type */
    bool a_transposed; /* stored [K, M] */
    bool b_plain;      /* stored [K, N] and not, as weights are, [N, K] */
    bool grouped;      /* the batch goes as a group of products; cuBLAS still gets a batch */
    bool tf32;
    bool residual;            /* a C of D's type and shape is added */
    ck_activation activation; /* cuBLAS gets the tanh form of GELU for all but ReLU */
} bench_product;

typedef struct bench_choice {
    const char *kernel; /* NULL leaves it to the planner */
    int split_k;
    int launches;        /* between two events; 0 for as many as take some milliseconds */
    double most_seconds; /* it is refused if the planner expects it to take longer; 0 for no limit */
} bench_choice;

typedef struct bench_timing {
    const char *kernel; /* static */
    double ours, peer;  /* median seconds for one product */
} bench_timing;

typedef struct bench_trial bench_trial;

/* The caller owns it until trial_release, which clears the rig. */
bench_trial *trial_prepare(test_rig *rig, const bench_product *product);
void trial_release(bench_trial *trial);

/* False, with the reason, if the back end refuses this choice. */
bool trial_run(bench_trial *trial, bench_choice choice, bench_timing *timing, ck_error *error);

#define TRIAL_SAMPLES 11
/* It sorts them. */
double trial_median(double samples[TRIAL_SAMPLES]);

double trial_activate(ck_activation activation, double x);
/* As the command line spells it. */
const char *trial_activation_name(ck_activation activation);

/* Writes "4096x4096x4096,bf16", like snprintf, in the form that the command line takes. */
void trial_name(char *text, size_t size, const bench_product *product);

#endif
