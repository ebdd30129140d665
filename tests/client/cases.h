/* The parts of the library's suite. Only `layouts` needs a real daemon. */
#ifndef TESTS_CLIENT_CASES_H
#define TESTS_CLIENT_CASES_H

#include <cktile.h>
#include <string.h>

#include "tests/support/suite.h"

#define assert_contains(text, part) ck_assert_msg(strstr((text), (part)), "'%s' lacks '%s'", (text), (part))

void add_local(TCase *tests);
void add_connections(TCase *tests);
void add_wire(TCase *tests);
void add_flow(TCase *tests);
void add_replies(TCase *tests);
void add_layouts(TCase *tests);

#endif
