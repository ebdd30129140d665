/* A step that is used more than once gets a name, so the text is no longer than the steps. */
#include "client/lib/expression_text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/tile/expression.h"

typedef struct writer {
    const Ckwire__Map *map;
    FILE *out;
    size_t first_step;
    size_t uses[CK_MAP_STEPS];
} writer;

/* With the fewest digits, from those of %g on, that give the same number. */
static void write_constant(FILE *out, double value)
{
    char text[32];
    int digits = 6;
    do
        snprintf(text, sizeof text, "%.*g", digits, value);
    while (digits++ < 17 && strtod(text, NULL) != value);
    fputs(text, out);
}

static bool makes_sense(const writer *self, size_t index)
{
    const Ckwire__Step *step = self->map->steps[index];
    bool fine = (int)step->function > CK_FN_NONE && (int)step->function < CK_FN_END &&
                step->n_arguments == (size_t)ck_traits_of((int)step->function).arguments;
    for (size_t i = 0; fine && i < step->n_arguments; i++)
        fine = step->arguments[i] < self->first_step + index;
    return fine;
}

static void write_value(const writer *self, size_t value, int level);

/* An operator that binds more loosely than `level` needs parentheses. */
/* NOLINTNEXTLINE(misc-no-recursion): a step takes only earlier values */
static void write_step(const writer *self, size_t index, int level)
{
    const Ckwire__Step *step = self->map->steps[index];
    if (!makes_sense(self, index)) {
        fputc('?', self->out);
        return;
    }
    const char *name = ck_traits_of((int)step->function).name;
    if (ispunct((unsigned char)*name)) {
        const int own = strchr("+-", *name) ? 1 : 2;
        fputs(own < level ? "(" : "", self->out);
        write_value(self, step->arguments[0], own);
        fprintf(self->out, " %s ", name);
        write_value(self, step->arguments[1], own + 1);
        fputs(own < level ? ")" : "", self->out);
        return;
    }
    fputs(*name ? name : ck_dtype_name((ck_dtype)step->dtype), self->out);
    for (size_t i = 0; i < step->n_arguments; i++) {
        fputs(i ? ", " : "(", self->out);
        write_value(self, step->arguments[i], 0);
    }
    fputc(')', self->out);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void write_value(const writer *self, size_t value, int level)
{
    const Ckwire__Map *map = self->map;
    const size_t index = value - self->first_step;
    if (value < map->n_inputs)
        fputc('a' + (int)value, self->out);
    else if (value < self->first_step)
        write_constant(self->out, map->constants[value - map->n_inputs]);
    else if (index >= map->n_steps)
        fputc('?', self->out);
    else if (self->uses[index] > 1)
        fprintf(self->out, "s%zu", index);
    else
        write_step(self, index, level);
}

void ck_expression_write(const Ckwire__Map *map, FILE *out)
{
    if (map->n_inputs > CK_MAP_INPUTS || map->n_steps > CK_MAP_STEPS) {
        fputc('?', out);
        return;
    }
    writer self = {map, out, map->n_inputs + map->n_constants, {0}};
    for (size_t i = 0; i < map->n_steps; i++)
        for (size_t at = 0; at < map->steps[i]->n_arguments; at++)
            if (map->steps[i]->arguments[at] - self.first_step < map->n_steps)
                self.uses[map->steps[i]->arguments[at] - self.first_step]++;
    for (size_t i = 0; i < map->n_steps; i++) {
        if (self.uses[i] > 1) {
            fprintf(out, "s%zu = ", i);
            write_step(&self, i, 0);
            fputs("; ", out);
        }
    }
    write_value(&self, map->result, 0);
}
