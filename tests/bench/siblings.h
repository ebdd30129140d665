/* Rows of bench-table that other programs time. */
#ifndef TESTS_BENCH_SIBLINGS_H
#define TESTS_BENCH_SIBLINGS_H

#include <jansson.h>

typedef struct bench_sibling {
    const char *key;
    const char *script; /* in tests/bench, and it needs PyTorch. NULL: the program is bench-KEY */
} bench_sibling;

/* It ends with a NULL key. */
extern const bench_sibling bench_siblings[];

/*
 * An array of rows, each with a name, `must` and `aim`, and either `cases` or the figures of its only case.
 * NULL if PyTorch is missing. The folders are those of this program and of its sources, unless
 * CKTILE_TEST_BUILD and CKTILE_TEST_SOURCE name others.
 */
json_t *sibling_ask(const bench_sibling *sibling);

#endif
