/* A view as a table of every index's offset: the naive model that descriptors are compared with. */
#ifndef TESTS_E2E_OFFSETS_H
#define TESTS_E2E_OFFSETS_H

#include "tests/e2e/array.h"

#define PADDING (-1)

/* In session memory, row-major. */
typedef struct offsets {
    shape shape;
    int64_t *at;
} offsets;

offsets offsets_of(const array *base);

/* The transform must be valid. */
offsets offsets_apply(offsets below, const cktile_transform *transform);

/* What the view reads from the storage of `base`. */
values offsets_read(offsets view, const array *base);

#endif
