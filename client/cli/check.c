/* Checks a product against one in f64 of the stored inputs, by the bounds of docs/numerics.md. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/cli/brackets.h"
#include "client/cli/product.h"

/* About two seconds and 256 MiB. A larger product is checked at evenly spread rows, columns and batches. */
#define MOST_TERMS 0x1p31
#define MOST_VALUES 0x1p25
/* The norm of fewer elements than this says little. */
#define LEAST_FOR_NORM 16

/* A product whose operands all have the same batch dimensions, and where it is checked. */
typedef struct excerpt {
    cli_product product; /* a is [..., M, K], b is [..., N, K], and the others are [..., M, N] */
    double slack;        /* what the kernel may lose beyond sums in f32, as a part of S */
    size_t rank;
    int64_t lengths[CLI_MAX_RANK], steps[CLI_MAX_RANK], k;
    const double *a, *b, *d, *c, *bias, *scale_a, *scale_b;
} excerpt;

static cli_status broadcast(cli_context *cli, cli_tensor **tensor, size_t rank, const int64_t *lengths)
{
    return *tensor ? cli_view(cli, tensor, (cktile_view_step){CKTILE_VIEW_BROADCAST, rank, lengths}) : CLI_OK;
}

static cli_status reshape(cli_context *cli, cli_tensor **tensor, size_t rank, const int64_t *lengths)
{
    return *tensor ? cli_view(cli, tensor, (cktile_view_step){CKTILE_VIEW_RESHAPE, rank, lengths}) : CLI_OK;
}

/* Shares the columns out among the groups, which become the batch. */
static cli_status split_columns(cli_context *cli, cli_tensor **tensor, const int64_t split[3])
{
    CLI_TRY(broadcast(cli, tensor, 2, (const int64_t[]){split[0], split[1] * split[2]}));
    CLI_TRY(reshape(cli, tensor, 3, split));
    return *tensor ? cli_view(cli, tensor, CKTILE_STEP(CKTILE_VIEW_PERMUTE, 1, 0, 2)) : CLI_OK;
}

static cli_status unfold_convolution(cli_context *cli, cli_product *p)
{
    const cktile_conv2d_options *options = p->convolution;
    const int64_t *w = p->b->is->lengths, *y = p->d->is->lengths;
    const int64_t pixels = y[0] * y[1] * y[2], taps = w[1] * w[2] * w[3];
    for (int i = 1; i >= 0; i--) {
        CLI_TRY(cli_view(cli, &p->a,
                         CKTILE_STEP(CKTILE_VIEW_PAD, 1 + i, options->pad_before[i], options->pad_after[i])));
        CLI_TRY(cli_view(
            cli, &p->a,
            CKTILE_STEP(CKTILE_VIEW_WINDOW, 1 + i, w[1 + i], options->stride[i], options->dilation[i])));
    }
    const int64_t groups = options->groups, filters = w[0] / groups;
    CLI_TRY(reshape(cli, &p->a, 7, (const int64_t[]){y[0], y[1], w[1], y[2], w[2], groups, w[3]}));
    CLI_TRY(cli_view(cli, &p->a, CKTILE_STEP(CKTILE_VIEW_PERMUTE, 5, 0, 1, 3, 2, 4, 6)));
    CLI_TRY(reshape(cli, &p->a, 3, (const int64_t[]){groups, pixels, taps}));
    CLI_TRY(reshape(cli, &p->b, 3, (const int64_t[]){groups, filters, taps}));
    CLI_TRY(broadcast(cli, &p->c, 4, y));
    CLI_TRY(reshape(cli, &p->c, 2, (const int64_t[]){pixels, y[3]}));
    CLI_TRY(reshape(cli, &p->d, 2, (const int64_t[]){pixels, y[3]}));
    cli_tensor **like_d[] = {&p->d, &p->c, &p->bias};
    for (size_t i = 0; i < CLI_COUNT(like_d); i++)
        CLI_TRY(split_columns(cli, like_d[i], (const int64_t[]){pixels, groups, filters}));
    CLI_TRY(broadcast(cli, &p->scale_b, 1, w));
    CLI_TRY(reshape(cli, &p->scale_b, 2, (const int64_t[]){groups, filters}));
    return cli_transpose(cli, &p->b);
}

/* Stretches to the batch and two more lengths. */
static cli_status stretch(cli_context *cli, const excerpt *s, cli_tensor **tensor, int64_t rows,
                          int64_t columns)
{
    int64_t lengths[CLI_MAX_RANK];
    memcpy(lengths, s->lengths, sizeof lengths);
    lengths[s->rank - 2] = rows;
    lengths[s->rank - 1] = columns;
    return broadcast(cli, tensor, s->rank, lengths);
}

/* Takes scales of [..., M] or [..., N] to [..., M, N]. */
static cli_status stretch_scales(cli_context *cli, const excerpt *s, cli_tensor **scales, bool of_rows)
{
    int64_t lengths[CLI_MAX_RANK];
    memcpy(lengths, s->lengths, sizeof lengths);
    lengths[s->rank - 2] = s->lengths[s->rank - (of_rows ? 2 : 1)];
    CLI_TRY(broadcast(cli, scales, s->rank - 1, lengths));
    memcpy(lengths, s->lengths, sizeof lengths);
    lengths[s->rank - (of_rows ? 1 : 2)] = 1;
    CLI_TRY(reshape(cli, scales, s->rank, lengths));
    return broadcast(cli, scales, s->rank, s->lengths);
}

static cli_status normalize(cli_context *cli, excerpt *s)
{
    cli_product *p = &s->product;
    if (p->convolution)
        CLI_TRY(unfold_convolution(cli, p));
    const cktile_description *a = p->a->is, *b = p->b->is, *d = p->d->is;
    const int64_t m = a->rank > 1 ? a->lengths[a->rank - 2] : 1,
                  n = b->rank > 1 ? b->lengths[b->rank - 1] : 1;
    s->k = a->lengths[a->rank - 1];
    s->rank = d->rank + (a->rank == 1) + (b->rank == 1);
    memcpy(s->lengths, d->lengths, d->rank * sizeof *d->lengths);
    s->lengths[s->rank - 2] = m;
    s->lengths[s->rank - 1] = n;

    CLI_TRY(cli_transpose(cli, &p->b));
    CLI_TRY(stretch(cli, s, &p->a, m, s->k));
    CLI_TRY(stretch(cli, s, &p->b, n, s->k));
    cli_tensor **like_d[] = {&p->d, &p->c, &p->bias};
    for (size_t i = 0; i < CLI_COUNT(like_d); i++) {
        CLI_TRY(broadcast(cli, like_d[i], d->rank, d->lengths));
        CLI_TRY(reshape(cli, like_d[i], s->rank, s->lengths));
    }
    CLI_TRY(stretch_scales(cli, s, &p->scale_a, true));
    return stretch_scales(cli, s, &p->scale_b, false);
}

static int64_t sampled(const excerpt *s, size_t dim)
{
    return (s->lengths[dim] - 1) / s->steps[dim] + 1;
}

/* The last index is always among them, since that is where tiles are ragged. */
static int64_t first_sampled(const excerpt *s, size_t dim)
{
    return (s->lengths[dim] - 1) % s->steps[dim];
}

/* Steps are odd, so that the samples fall on every position within a tile. */
static void choose_steps(excerpt *s)
{
    const cli_product *p = &s->product;
    const int like_d = 1 + !!p->c + !!p->bias + !!p->scale_a + !!p->scale_b;
    for (size_t dim = 0; dim < s->rank; dim++)
        s->steps[dim] = 1;
    for (;;) {
        double outputs = 1;
        size_t longest = 0;
        for (size_t dim = 0; dim < s->rank; dim++) {
            outputs *= (double)sampled(s, dim);
            longest = sampled(s, dim) > sampled(s, longest) ? dim : longest;
        }
        const double vectors =
            outputs / (double)sampled(s, s->rank - 2) + outputs / (double)sampled(s, s->rank - 1);
        if (outputs == 1 || (outputs * (double)s->k <= MOST_TERMS &&
                             vectors * (double)s->k + outputs * like_d <= MOST_VALUES))
            return;
        s->steps[longest] = 2 * s->steps[longest] + 1;
    }
}

/* `rows` and `columns` say which of D's dimensions the operand's last two are; -1 stands for K. */
static cli_status take(cli_context *cli, const excerpt *s, cli_tensor *tensor, int rows, int columns,
                       const double **values)
{
    const int rank = (int)s->rank;
    for (int dim = 0; tensor && dim < rank; dim++) {
        const int of_d = dim == rank - 2 ? rows : dim == rank - 1 ? columns : dim;
        if (of_d >= 0 && s->steps[of_d] > 1)
            CLI_TRY(cli_view(cli, &tensor,
                             CKTILE_STEP(CKTILE_VIEW_SLICE, dim, first_sampled(s, of_d), sampled(s, of_d),
                                         s->steps[of_d])));
    }
    return tensor ? cli_unpack(cli, tensor, values) : CLI_OK;
}

static cli_status take_all(cli_context *cli, excerpt *s)
{
    const cli_product *p = &s->product;
    const int m = (int)s->rank - 2, n = m + 1;
    CLI_TRY(take(cli, s, p->a, m, -1, &s->a));
    CLI_TRY(take(cli, s, p->b, n, -1, &s->b));
    CLI_TRY(take(cli, s, p->d, m, n, &s->d));
    CLI_TRY(take(cli, s, p->c, m, n, &s->c));
    CLI_TRY(take(cli, s, p->bias, m, n, &s->bias));
    CLI_TRY(take(cli, s, p->scale_a, m, n, &s->scale_a));
    return take(cli, s, p->scale_b, m, n, &s->scale_b);
}

/* ---- The reference ---- */

typedef struct reference {
    double value, magnitude; /* the magnitude is S, the sum of the terms' sizes */
} reference;

/* Four sums side by side, since each addition waits for the one before. */
static reference dot(const double *a, const double *b, int64_t k)
{
    double sums[4] = {0}, sizes[4] = {0};
    int64_t at = 0;
    for (; at + 4 <= k; at += 4)
        for (int lane = 0; lane < 4; lane++) {
            sums[lane] += a[at + lane] * b[at + lane];
            sizes[lane] += fabs(a[at + lane] * b[at + lane]);
        }
    for (; at < k; at++) {
        sums[0] += a[at] * b[at];
        sizes[0] += fabs(a[at] * b[at]);
    }
    return (reference){sums[0] + sums[1] + sums[2] + sums[3], sizes[0] + sizes[1] + sizes[2] + sizes[3]};
}

static double wrap_i32(double x)
{
    return x - 0x1p32 * floor((x + 0x1p31) * 0x1p-32);
}

static double activate(int activation, double x)
{
    switch (activation) {
    case CKTILE_ACT_RELU:
        return x < 0 ? 0 : x;
    case CKTILE_ACT_GELU:
        return 0.5 * x * erfc(-x * M_SQRT1_2);
    case CKTILE_ACT_SILU:
        return x / (1 + exp(-x));
    case CKTILE_ACT_GELU_TANH: /* 1 + tanh(y) is 2 / (1 + exp(-2y)), which does not cancel */
        return x / (1 + exp(-2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case CKTILE_ACT_GELU_SIGMOID:
        return x / (1 + exp(-1.702 * x));
    default:
        return x;
    }
}

static reference compute(const excerpt *s, int64_t at)
{
    const cli_product *p = &s->product;
    const int64_t m = sampled(s, s->rank - 2), n = sampled(s, s->rank - 1), row = at / n;
    reference sum = {0};
    if (p->alpha != 0 && s->k > 0)
        sum = dot(s->a + row * s->k, s->b + (row / m * n + at % n) * s->k, s->k);
    if (p->a->is->dtype == CKTILE_I8)
        sum.value = wrap_i32(sum.value);
    const double factor = p->alpha * (s->scale_a ? s->scale_a[at] : 1) * (s->scale_b ? s->scale_b[at] : 1);
    const double c = s->c ? p->beta * s->c[at] : 0, bias = s->bias ? s->bias[at] : 0;
    const double value = activate(p->activation, factor * sum.value + c + bias);
    return (reference){p->d->is->dtype == CKTILE_I32 ? wrap_i32(value) : value,
                       fabs(factor) * sum.magnitude + fabs(c) + fabs(bias)};
}

/* ---- The bounds ---- */

typedef struct float_range {
    double roundoff, least, largest;
} float_range;

static float_range range_of(cktile_dtype dtype)
{
    switch (dtype) {
    case CKTILE_F64:
        return (float_range){0x1p-53, DBL_TRUE_MIN, DBL_MAX};
    case CKTILE_F32:
        return (float_range){0x1p-24, FLT_TRUE_MIN, FLT_MAX};
    case CKTILE_F16:
        return (float_range){0x1p-11, 0x1p-24, 65504};
    case CKTILE_BF16:
        return (float_range){0x1p-8, 0x1p-133, 0x1.FEp127};
    case CKTILE_F8E4M3:
        return (float_range){0x1p-4, 0x1p-9, 448};
    case CKTILE_F8E5M2:
        return (float_range){0x1p-3, 0x1p-16, 57344};
    default:
        return (float_range){0, 0, INFINITY};
    }
}

typedef struct bounds {
    float_range output;
    double of_magnitude; /* what sums may lose, for one element */
    double of_norm;      /* and for all together */
} bounds;

static bool is_fp8(const cli_tensor *tensor)
{
    return tensor->is->dtype == CKTILE_F8E4M3 || tensor->is->dtype == CKTILE_F8E5M2;
}

static double slack_of(const cli_product *p, const char *kernel)
{
    if (is_fp8(p->a) && is_fp8(p->b) && strstr(kernel, "wgmma"))
        return p->random ? 0x1p-9 : 0x1p-4;
    return p->tf32 ? 0x1p-9 : 0;
}

static bounds bounds_of(const excerpt *s)
{
    const cli_product *p = &s->product;
    if (p->d->is->dtype == CKTILE_I32)
        return (bounds){range_of(CKTILE_I32), 0, 0};
    const bool f64 = p->a->is->dtype == CKTILE_F64 || p->b->is->dtype == CKTILE_F64;
    const double roundoff = range_of(f64 ? CKTILE_F64 : CKTILE_F32).roundoff;
    const double slack = f64 ? 0 : s->slack;
    return (bounds){range_of(p->d->is->dtype), (double)(s->k + 16) * 4 * roundoff + slack,
                    16 * sqrt(fmax((double)s->k, 1)) * roundoff + slack};
}

/* An overflow counts as the largest value, so that either is right for a sum that is near it. */
static double error_of(double got, double wanted, double largest)
{
    if (isnan(got) || isnan(wanted))
        return isnan(got) && isnan(wanted) ? 0 : INFINITY;
    return fabs(fmax(fmin(got, largest), -largest) - fmax(fmin(wanted, largest), -largest));
}

static cli_status refuse_element(const excerpt *s, int64_t at, double wanted, double bound)
{
    int64_t index[CLI_MAX_RANK];
    int64_t rest = at;
    for (size_t dim = s->rank; dim-- > 0; rest /= sampled(s, dim))
        index[dim] = first_sampled(s, dim) + rest % sampled(s, dim) * s->steps[dim];
    return cli_fail("the check failed: element %s is %.9g, but should be %.9g to within %.3g",
                    cli_shape(s->rank, index).text, s->d[at], wanted, bound);
}

/*
 * The bound on the norm is stated for random data, whose terms have a norm of S / sqrt(K). Where a result is
 * smaller than that, by cancellation or an activation, the error is measured against the terms instead.
 */
static cli_status compare(const excerpt *s, cli_verdict *verdict)
{
    const bounds limit = bounds_of(s);
    const double tiny = limit.output.least;
    long double errors = 0, values = 0, terms = 0;
    for (int64_t at = 0; at < verdict->checked; at++) {
        const reference wanted = compute(s, at);
        const double error = error_of(s->d[at], wanted.value, limit.output.largest);
        const bool finite = isfinite(wanted.value) && isfinite(wanted.magnitude);
        const double bound =
            finite ? limit.output.roundoff * fabs(wanted.value) + tiny + limit.of_magnitude * wanted.magnitude
                   : 0;
        if (error > bound)
            return refuse_element(s, at, wanted.value, bound);
        if (!finite)
            continue;
        verdict->worst = fmax(verdict->worst, error > 0 ? error / bound : 0);
        errors += (long double)error * error;
        values += (long double)wanted.value * wanted.value;
        terms += (long double)wanted.magnitude * wanted.magnitude / fmax((double)s->k, 1);
    }
    const long double allowed = limit.output.roundoff * sqrtl(values) + tiny * sqrtl(verdict->checked) +
                                limit.of_norm * sqrtl(fmaxl(values, terms));
    verdict->norm_error = values > 0 ? (double)sqrtl(errors / values) : 0;
    if (verdict->checked >= LEAST_FOR_NORM && sqrtl(errors) > allowed)
        return cli_fail("the check failed: the error in norm is %.3Lg, over the bound of %.3Lg",
                        sqrtl(errors), allowed);
    return CLI_OK;
}

cli_status cli_check(cli_context *cli, cli_product product, const char *kernel, cli_verdict *verdict)
{
    *verdict = (cli_verdict){.elements = cli_count(product.d)};
    if (verdict->elements == 0)
        return CLI_OK;
    const cli_tensor *kept = cli->tensors;
    excerpt s = {.product = product, .slack = slack_of(&product, kernel)};
    cli_product *p = &s.product;
    p->c = p->beta == 0 ? NULL : p->c;
    cli_tensor **all[] = {&p->a, &p->b, &p->d, &p->c, &p->bias, &p->scale_a, &p->scale_b};
    for (size_t i = 0; i < CLI_COUNT(all); i++)
        CLI_TRY(cli_localize(cli, all[i]));
    CLI_TRY(normalize(cli, &s));
    choose_steps(&s);
    CLI_TRY(take_all(cli, &s));
    verdict->checked = 1;
    for (size_t dim = 0; dim < s.rank; dim++)
        verdict->checked *= sampled(&s, dim);
    CLI_TRY(compare(&s, verdict));
    cli_free_tensors(cli, kept);
    return CLI_OK;
}

void cli_print_verdict(const cli_verdict *verdict)
{
    if (verdict->checked < verdict->elements)
        printf("check passed on a sample of %" PRId64 " of the", verdict->checked);
    else
        printf("check passed on all");
    printf(" %" PRId64 " elements: the worst error is %.2g of its bound, the error in norm %.2g\n",
           verdict->elements, verdict->worst, verdict->norm_error);
}

json_t *cli_json_verdict(const cli_verdict *verdict)
{
    return json_pack("{sb sI sI sf sf}", "sampled", verdict->checked < verdict->elements, "checked",
                     (json_int_t)verdict->checked, "elements", (json_int_t)verdict->elements,
                     "worst_of_bound", verdict->worst, "norm_error", fmin(verdict->norm_error, DBL_MAX));
}
