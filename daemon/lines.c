#include "daemon/lines.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

ck_status ck_lines_open(ck_lines *lines, const char *path, ck_error *error)
{
    *lines = (ck_lines){.path = path, .file = fopen(path, "re")};
    return lines->file ? CK_OK : ck_fail(error, CK_NOT_FOUND, "cannot read %s: %s", path, strerror(errno));
}

char *ck_lines_next(ck_lines *lines)
{
    if (lines->error.status != CK_OK)
        return NULL;
    lines->number++;
    ssize_t length = getline(&lines->line, &lines->size, lines->file);
    if (length < 0 && !feof(lines->file))
        ck_error_set(&lines->error, CK_DATA_LOSS, "%s", strerror(errno));
    if (length < 0)
        return NULL;
    char *line = lines->line;
    while (length > 0 && isspace((unsigned char)line[length - 1]))
        line[--length] = '\0';
    if (strlen(line) != (size_t)length)
        ck_error_set(&lines->error, CK_INVALID_ARGUMENT,
                     "it holds NUL bytes, as UTF-16 does; save it as UTF-8");
    else if (strchr(line, '\r'))
        ck_error_set(&lines->error, CK_INVALID_ARGUMENT,
                     "its lines end in a bare CR; save it with LF or CRLF");
    if (strncmp(line, BYTE_ORDER_MARK, 3) == 0)
        line += 3;
    return lines->error.status == CK_OK ? line + strspn(line, " \t") : NULL;
}

ck_status ck_lines_close(ck_lines *lines, ck_error *error)
{
    free(lines->line);
    fclose(lines->file);
    if (lines->error.status == CK_OK)
        return CK_OK;
    *error = lines->error;
    ck_error_prefix(error, "%s:%d", lines->path, lines->number);
    return error->status;
}
