#include "client/blas/threshold.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What a core is taken to reach. The daemon reckons the same for its CPU back end. */
#define F64_FLOPS_PER_CORE 2.5e10

/* The defaults come from the break-even measurements in docs/performance.md. */
static struct {
    double sgemm_flops, dgemm_flops, flops_per_element, f64_rate;
} least = {3e9, 1e9, 256, 0};

/* "2.5e9" means the same whatever locale the program has set. */
static bool parse(const char *text, double *value)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    char *end;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    return end != text && !*end && *value >= 0;
}

static void read_setting(void)
{
    const char *text = secure_getenv("CKTILE_BLAS_MIN_FLOPS");
    double value;
    cpu_set_t cores;
    least.f64_rate = F64_FLOPS_PER_CORE *
                     (sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE);
    if (strcmp(program_invocation_short_name, "cktiled") == 0) {
        /* A daemon that inherited LD_PRELOAD would wait for itself. */
        least.sgemm_flops = least.dgemm_flops = INFINITY;
    } else if (text && parse(text, &value)) {
        least.sgemm_flops = least.dgemm_flops = value;
        least.flops_per_element = least.f64_rate = 0;
    } else if (text && *text) {
        fprintf(stderr, "cktile-blas: ignoring CKTILE_BLAS_MIN_FLOPS=%s: give a number, such as 0 or 1e9\n",
                text);
    }
}

bool ck_passes_threshold(const ck_blas_product *product)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_setting);
    const double m = (double)product->m, n = (double)product->n, k = (double)product->k;
    const double flops = 2 * m * n * k;
    return flops >= (ck_element_bytes(product) == sizeof(float) ? least.sgemm_flops : least.dgemm_flops) &&
           flops >= least.flops_per_element * (m * k + k * n + m * n);
}

bool ck_suits_device(const ck_blas_product *product, double f64_flops)
{
    return ck_element_bytes(product) == sizeof(float) || f64_flops == 0 || f64_flops >= least.f64_rate;
}
