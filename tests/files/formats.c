#include "tests/files/formats.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

ck_array *load(const char *name, cktile_dtype from)
{
    ck_array *array;
    cktile_error error;
    ck_assert_msg(ck_array_load(NULL, name, from, &array, &error), "%s", error.message);
    return array;
}

void expect_array(const char *name, cktile_dtype from, cktile_dtype dtype, const char *shape,
                  const double *values, int count)
{
    ck_array *array = load(name, from);
    const cktile_operand *operand = &array->operand;
    char found[400] = "[";
    size_t used = 1, elements = 1;
    for (size_t i = 0; i < operand->rank; i++) {
        used += snprintf(found + used, sizeof found - used, "%s%" PRId64, i ? "," : "", operand->lengths[i]);
        elements *= operand->lengths[i];
    }
    found[used] = ']';
    ck_assert_int_eq(operand->dtype, dtype);
    ck_assert_str_eq(found, shape);

    cktile_error error;
    double *all = test_memory(elements * sizeof *all);
    ck_assert_msg(cktile_unpack(operand, all, &error) == CKTILE_OK, "%s", error.message);
    for (int i = 0; i < count; i++)
        ck_assert_msg(all[i] == values[i], "element %d of %s is %g, not %g", i, name, all[i], values[i]);
    ck_array_free(array);
}

void expect_refusal(const char *name, cktile_dtype from, const char *cause)
{
    ck_array *array;
    cktile_error error;
    ck_assert_msg(!ck_array_load(NULL, name, from, &array, &error), "%s loaded, despite: %s", name, cause);
    ck_assert_ptr_null(array);
    expect_in(error.message, cause);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("formats");
    add_npy_tests(suite);
    add_safetensors_tests(suite);
    add_layout_tests(suite);
    add_output_tests(suite);
    return suite;
}
