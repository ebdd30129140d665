/* Fields of a cktile_transform, as in {CKTILE_SLICE, LOWER(0), LENGTHS(4), VALUES(2)}. */
#ifndef TESTS_E2E_BACKEND_TRANSFORMS_H
#define TESTS_E2E_BACKEND_TRANSFORMS_H

#define LIST(field, count, type, ...)                                                                        \
    .field = (const type[]){__VA_ARGS__}, .count = sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define LOWER(...) LIST(lower, lower_count, int32_t, __VA_ARGS__)
#define UPPER(...) LIST(upper, upper_count, int32_t, __VA_ARGS__)
#define LENGTHS(...) LIST(lengths, length_count, int64_t, __VA_ARGS__)
#define VALUES(...) LIST(values, value_count, int64_t, __VA_ARGS__)

#endif
