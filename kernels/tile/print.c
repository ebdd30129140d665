/* Descriptors as text: i0, i1, ... are the indices, and qN and rN the results of step N. */
#include "kernels/tile/descriptor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

typedef struct writer {
    char *text;
    size_t size, length; /* the length counts what did not fit too */
} writer;

__attribute__((format(printf, 2, 3))) static void put(writer *out, const char *format, ...)
{
    const size_t room = out->length < out->size ? out->size - out->length : 0;
    va_list arguments;
    va_start(arguments, format);
    out->length += (size_t)vsnprintf(room ? out->text + out->length : NULL, room, format, arguments);
    va_end(arguments);
}

static void put_list(writer *out, int count, const int64_t *numbers)
{
    put(out, "[");
    for (int i = 0; i < count; i++)
        put(out, "%s%" PRId64, i ? ", " : "", numbers[i]);
    put(out, "]");
}

/* A variable of -1 stands for the constant. Returns whether the sum has begun. */
static bool put_term(writer *out, bool begun, int64_t factor, int variable)
{
    if (factor == 0 && (begun || variable >= 0))
        return begun;
    const uint64_t size = factor < 0 ? 0 - (uint64_t)factor : (uint64_t)factor;
    put(out, "%s", factor < 0 ? (begun ? " - " : "-") : (begun ? " + " : ""));
    if (variable < 0 || size != 1)
        put(out, "%" PRIu64 "%s", size, variable < 0 ? "" : "*");
    if (variable >= CK_MAX_RANK)
        put(out, "%c%d", (variable - CK_MAX_RANK) % 2 ? 'r' : 'q', (variable - CK_MAX_RANK) / 2);
    else if (variable >= 0)
        put(out, "i%d", variable);
    return true;
}

static void put_sum(writer *out, bool begun, const ck_desc *desc, int first, int count, int64_t constant)
{
    for (int term = first; term < first + count; term++)
        begun = put_term(out, begun, desc->factors[term], desc->variables[term]);
    put_term(out, begun, constant, -1);
}

static void put_step(writer *out, const ck_desc *desc, int at)
{
    const ck_step *step = &desc->steps[at];
    if (step->kind == CK_STEP_GUARD)
        put(out, "; r%d = within(", at);
    else
        put(out, "; q%d, r%d = %s(", at, at, step->kind == CK_STEP_DIVIDE ? "divide" : "swizzle");
    put_sum(out, false, desc, step->first_term, step->term_count, step->constant);
    put(out, ", %" PRId64 ")", step->length);
}

int ck_shape_print(char *text, size_t size, int rank, const int64_t *lengths)
{
    writer out = {text, size, 0};
    put_list(&out, rank, lengths);
    return (int)out.length;
}

int ck_desc_print(char *text, size_t size, const ck_desc *desc)
{
    writer out = {text, size, 0};
    put_list(&out, desc->rank, desc->lengths);
    if (desc->affine) {
        put(&out, " strides ");
        put_list(&out, desc->rank, desc->strides);
        put(&out, " offset %" PRId64, desc->offset);
        return (int)out.length;
    }
    for (int at = desc->step_count - 1; at >= 0; at--)
        put_step(&out, desc, at);
    put(&out, "; offset = ");
    bool begun = false;
    for (int dim = 0; dim < desc->rank; dim++)
        begun = put_term(&out, begun, desc->strides[dim], dim);
    put_sum(&out, begun, desc, 0, desc->offset_terms, desc->offset);
    return (int)out.length;
}
