#include "daemon/log.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int least_urgent = LOG_INFO;

void ck_log_set_level(int priority)
{
    least_urgent = priority;
}

/* The variable is inherited by programs whose stderr is something else, so it names the stream. */
static bool goes_to_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat stream;
    if (!journal || fstat(STDERR_FILENO, &stream) != 0)
        return false;
    char ours[48];
    snprintf(ours, sizeof ours, "%lu:%lu", (unsigned long)stream.st_dev, (unsigned long)stream.st_ino);
    return strcmp(journal, ours) == 0;
}

void ck_log(int priority, const char *format, ...)
{
    if (priority > least_urgent)
        return;
    char text[1024], safe[4 * sizeof text], *end = safe;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (const unsigned char *at = (unsigned char *)text; *at; at++)
        end += snprintf(end, 5, *at >= ' ' && *at < 0x7F ? "%c" : "\\x%02x", *at);
    *end = '\0';
    const char *label = priority <= LOG_ERR ? "error: " : priority == LOG_WARNING ? "warning: " : "";
    if (goes_to_journal())
        fprintf(stderr, "<%d>%s\n", priority, safe);
    else
        fprintf(stderr, "cktiled: %s%s\n", label, safe);
}
