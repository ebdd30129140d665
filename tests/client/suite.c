#include "tests/client/cases.h"

Suite *test_suite(void)
{
    Suite *suite = suite_create("library");
    add_local(test_case(suite, "local"));
    add_connections(test_case(suite, "connections"));
    add_wire(test_case(suite, "wire"));
    add_flow(test_case(suite, "flow"));
    add_replies(test_case(suite, "replies"));
    add_layouts(test_case(suite, "layouts"));
    return suite;
}
