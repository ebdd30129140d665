#include "common/files/fault.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void ck_fault_set_cause(cktile_error *error, int cause, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    errno = cause;
}

void ck_fault_prefix(cktile_error *error, const char *subject)
{
    /* A long subject loses its start, so that the cause always fits. */
    const size_t most = 160, length = strlen(subject);
    const cktile_error inner = *error;
    if (length > most)
        ck_fault_set_cause(error, errno, "...%s: %s", subject + length - most, inner.message);
    else
        ck_fault_set_cause(error, errno, "%s: %s", subject, inner.message);
}

char *ck_text(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

bool ck_ends_with(const char *text, const char *suffix)
{
    const size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

bool ck_words_match(const char *patterns, const char *text)
{
    while (*patterns) {
        char pattern[80] = "";
        const size_t length = strcspn(patterns, " ");
        strncat(pattern, patterns, length < sizeof pattern ? length : sizeof pattern - 1);
        if (fnmatch(pattern, text, FNM_CASEFOLD) == 0)
            return true;
        patterns += length + (patterns[length] == ' ');
    }
    return false;
}
