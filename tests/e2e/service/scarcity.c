#include "tests/e2e/service/scarcity.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_long own_countdown;
atomic_long *scarcity_countdown = &own_countdown;

atomic_long *scarcity_map(const char *path)
{
    const int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof own_countdown) != 0)
        err(EXIT_FAILURE, "%s", path);
    void *memory = mmap(NULL, sizeof own_countdown, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        err(EXIT_FAILURE, "%s", path);
    close(fd);
    return memory;
}

__attribute__((constructor)) static void find_countdown(void)
{
    const char *path = getenv(SCARCITY_FILE);
    if (path)
        scarcity_countdown = scarcity_map(path);
}

static bool fails(void)
{
    if (*scarcity_countdown <= 0 || --*scarcity_countdown > 0)
        return false;
    errno = ENOMEM;
    return true;
}

/* The list in local.am names the same functions. */
#define WRAP(name, failure, parameters, arguments)                                                           \
    void *__real_##name parameters;                                                                          \
    void *__wrap_##name parameters;                                                                          \
    void *__wrap_##name parameters                                                                           \
    {                                                                                                        \
        return fails() ? (failure) : __real_##name arguments;                                                \
    }

/* clang-format off */
WRAP(malloc, NULL, (size_t size), (size))
WRAP(calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(realloc, NULL, (void *old, size_t size), (old, size))
WRAP(aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(strdup, NULL, (const char *text), (text))
WRAP(tsearch, NULL, (const void *key, void **root, int (*compare)(const void *, const void *)), (key, root, compare))
WRAP(mmap, MAP_FAILED, (void *at, size_t size, int rights, int flags, int fd, off_t from), (at, size, rights, flags, fd, from))
