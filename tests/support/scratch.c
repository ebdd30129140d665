#include "tests/support/scratch.h"

#include <err.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void scratch_make(char folder[SCRATCH_PATH_BYTES])
{
    const char *parent = getenv("TMPDIR");
    snprintf(folder, SCRATCH_PATH_BYTES, "%s/ckXXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder))
        err(EXIT_FAILURE, "%s", folder);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void scratch_remove(const char *folder)
{
    if (nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0)
        err(EXIT_FAILURE, "%s", folder);
}

char *scratch_read(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        err(EXIT_FAILURE, "%s", path);
    char *text = NULL;
    size_t room = 0;
    if (getdelim(&text, &room, '\0', file) < 0) {
        free(text);
        text = strdup("");
    }
    fclose(file);
    return text;
}
