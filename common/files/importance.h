/* Importance files: llama.cpp's, as GGUF or the older .dat, and ours. docs/files.md has the formats. */
#ifndef CK_FILES_IMPORTANCE_H
#define CK_FILES_IMPORTANCE_H

#include "common/files/file.h"

#define CK_IMPORTANCE_SAMPLE 32

/* The f32 values of one weight: one for each column, of each expert in turn. Only their ratios count. */
typedef struct ck_importance_entry {
    char *name;
    uint64_t offset;
    int64_t count;   /* 0 in our files, for a weight that the text did not reach */
    int64_t columns; /* 0 where the file does not tell */
} ck_importance_entry;

typedef struct ck_importance_file {
    ck_file file;
    bool ours;                    /* then names are the checkpoint's, and otherwise llama.cpp's */
    char *model;                  /* the name of the model that it was made from, or NULL */
    ck_importance_entry *entries; /* by name */
    size_t count;
    uint64_t samples; /* where the start of each entry's weight is, CK_IMPORTANCE_SAMPLE f32 each; or 0 */
} ck_importance_file;

/* Checks that every value is finite and not negative, and keeps none. Close the file whatever the result. */
bool ck_importance_open(const char *path, ck_importance_file *file, cktile_error *error);
void ck_importance_close(ck_importance_file *file);

/* NULL where there is none. */
const ck_importance_entry *ck_importance_find(const ck_importance_file *file, const char *name);

#endif
