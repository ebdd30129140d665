/*
 * How the file code fails: it returns false, with a sentence in a cktile_error. errno is then the cause that
 * ck_fail_as was given, or 0.
 */
#ifndef CK_FILES_FAULT_H
#define CK_FILES_FAULT_H

#include <cktile.h>
#include <errno.h>
#include <stdbool.h>

void ck_fault_set_cause(cktile_error *error, int cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define ck_fault_set(error, ...) ck_fault_set_cause((error), 0, __VA_ARGS__)

/* Puts "SUBJECT: " in front of the sentence. */
void ck_fault_prefix(cktile_error *error, const char *subject);

/* Macros, so that static analysis sees that they yield false. */
#define ck_refuse(error, ...) (ck_fault_set((error), __VA_ARGS__), false)
#define ck_blame(error, subject) (ck_fault_prefix((error), (subject)), false)
#define ck_fail_as(error, cause, ...) (ck_fault_set_cause((error), (cause), __VA_ARGS__), false)
#define ck_no_memory(error) ck_fail_as((error), ENOMEM, "out of memory")

/* A formatted string that the caller frees, or NULL when out of memory. */
char *ck_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool ck_ends_with(const char *text, const char *suffix);

/* Whether the text fits any of some short shell patterns, which spaces divide. Case does not count. */
bool ck_words_match(const char *patterns, const char *text);

#endif
