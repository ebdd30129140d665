#include "common/files/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define COPY_BYTES (1 << 20)
#define MAX_TEXT_BYTES (256 << 20)

static bool find_size(ck_file *file, cktile_error *error)
{
    struct stat status;
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return ck_fail_as(error, errno, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return ck_refuse(error, "it is not a regular file");
    file->size = status.st_size;
    return true;
}

bool ck_file_open(const char *path, ck_file *file, cktile_error *error)
{
    *file = (ck_file){.path = strdup(path)};
    if (!file->path)
        return ck_no_memory(error);
    /* Without O_NONBLOCK, a named pipe would wait here for a writer. */
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (find_size(file, error))
        return true;
    ck_file_close(file);
    return ck_blame(error, path);
}

void ck_file_close(ck_file *file)
{
    if (file->path && file->fd >= 0)
        close(file->fd);
    free(file->path);
    *file = (ck_file){0};
}

bool ck_file_read(const ck_file *file, uint64_t offset, void *bytes, size_t count, cktile_error *error)
{
    for (size_t done = 0; done < count;) {
        const ssize_t moved = pread(file->fd, (char *)bytes + done, count - done, (off_t)(offset + done));
        if (moved <= 0) {
            ck_fault_set_cause(error, moved ? errno : 0, "%s",
                               moved ? strerror(errno) : "the file was cut short while it was read");
            return ck_blame(error, file->path);
        }
        done += moved;
    }
    return true;
}

bool ck_file_write(const ck_file *file, uint64_t offset, const void *bytes, size_t count, cktile_error *error)
{
    for (size_t done = 0; done < count;) {
        const ssize_t moved =
            pwrite(file->fd, (const char *)bytes + done, count - done, (off_t)(offset + done));
        if (moved < 0) {
            ck_fault_set_cause(error, errno, "cannot write: %s", strerror(errno));
            return ck_blame(error, file->path);
        }
        done += moved;
    }
    return true;
}

bool ck_file_copy(const ck_file *source, uint64_t from, const ck_file *target, uint64_t to, uint64_t count,
                  cktile_error *error)
{
    char *buffer = malloc(COPY_BYTES);
    bool copied = buffer || ck_no_memory(error);
    for (uint64_t done = 0; copied && done < count; done += COPY_BYTES) {
        const size_t step = count - done < COPY_BYTES ? count - done : COPY_BYTES;
        copied = ck_file_read(source, from + done, buffer, step, error) &&
                 ck_file_write(target, to + done, buffer, step, error);
    }
    free(buffer);
    return copied;
}

bool ck_file_head(const ck_file *file, size_t count, char **bytes, cktile_error *error)
{
    *bytes = calloc(count + 1, 1);
    return *bytes ? ck_file_read(file, 0, *bytes, count, error) : ck_no_memory(error);
}

bool ck_read_text(const char *path, char **text, size_t *size, cktile_error *error)
{
    *text = NULL;
    ck_file file;
    if (!ck_file_open(path, &file, error))
        return false;
    *size = file.size;
    const bool done = file.size > MAX_TEXT_BYTES
                          ? ck_refuse(error, "%s: it is over the limit of 256 MiB", path)
                          : ck_file_head(&file, file.size, text, error);
    ck_file_close(&file);
    return done;
}

bool ck_path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool ck_path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool ck_paths_are_one(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

const char *ck_path_leaf(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
