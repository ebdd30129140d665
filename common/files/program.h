/*
 * A saved program: a safetensors file with its definition and its weights. docs/files.md has the format.
 * Nothing here reads a definition, so the caller says what the weights are.
 */
#ifndef CK_FILES_PROGRAM_H
#define CK_FILES_PROGRAM_H

#include <cktile.h>
#include <stdbool.h>

typedef struct ck_program_file ck_program_file;

/* A weight in memory, packed. Start from the first four fields, and zeros. */
typedef struct ck_saved_weight {
    cktile_dtype dtype;
    size_t rank;
    const int64_t *lengths;
    size_t tensor_scale_count;
    void *data, *scales, *tensor_scales; /* NULL where its type has none */
} ck_saved_weight;

/* The weights of a published program go by NAME/weight.N. The text lasts to the end of its block. */
const char *ck_weight_name(char text[512], const char *program, size_t index);
#define CK_WEIGHT_NAME(program, index) ck_weight_name((char[512]){0}, program, index)

/* The reverse: gives N and the length of NAME, or 0 if the text is no such name. */
size_t ck_weight_name_split(const char *text, size_t *index);

/* Whether it is a safetensors file that calls itself a program, of whatever version. */
bool ck_is_program_file(const char *path);

/* Close the file whatever the result. The definition lasts until then. */
bool ck_program_file_open(const char *path, ck_program_file **file, uint8_t **definition, size_t *size,
                          cktile_error *error);

/* Whether the header has this weight, of this type and shape. */
bool ck_program_file_check(const ck_program_file *file, size_t index, const ck_saved_weight *weight,
                           cktile_error *error);

/* Gives the weight its memory, fills it, and tests its checksums. Free that whatever the result. */
bool ck_program_file_read(const ck_program_file *file, size_t index, ck_saved_weight *weight,
                          cktile_error *error);

/* Starts a file beside `path`, which takes that name when it is committed. Close it whatever the result. */
bool ck_program_file_create(const char *path, const uint8_t *definition, size_t size,
                            const ck_saved_weight *weights, size_t count, ck_program_file **file,
                            cktile_error *error);
bool ck_program_file_write(ck_program_file *file, size_t index, const ck_saved_weight *weight,
                           cktile_error *error);
bool ck_program_file_commit(ck_program_file *file, cktile_error *error);

/* NULL is fine. */
void ck_program_file_close(ck_program_file *file);

bool ck_saved_weight_allocate(ck_saved_weight *weight, cktile_error *error);
void ck_saved_weight_free(ck_saved_weight *weight);

#endif
