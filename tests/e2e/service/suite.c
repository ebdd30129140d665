#include "tests/e2e/service/cases.h"

Suite *test_suite(void)
{
    Suite *suite = suite_create("service");
    add_frames(suite);
    add_tensors(suite);
    add_flow(suite);
    add_regions(suite);
    add_clients(suite);
    add_tenants(suite);
    add_lifecycle(suite);
    return suite;
}
