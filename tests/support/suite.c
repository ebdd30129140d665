#include "tests/support/suite.h"

#include <stdlib.h>
#include <string.h>

TCase *test_case(Suite *suite, const char *name)
{
    TCase *tcase = tcase_create(name);
    suite_add_tcase(suite, tcase);
    return tcase;
}

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && strcmp(value, "1") == 0;
}

bool test_small(void)
{
    return is_set("CKTILE_TEST_SMALL");
}

bool test_large(void)
{
    return is_set("CKTILE_TEST_LARGE");
}
