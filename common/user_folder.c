#include "common/user_folder.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

ck_user_folder ck_user_folder_name(void)
{
    ck_user_folder folder;
    snprintf(folder.path, sizeof folder.path, "/tmp/cktile-%u", (unsigned)geteuid());
    return folder;
}

ck_status ck_user_folder_check(const char *path, ck_error *error)
{
    struct stat found;
    if (lstat(path, &found) != 0) {
        const ck_status status = errno == ENOENT ? CK_NOT_FOUND : CK_FAILED_PRECONDITION;
        return ck_fail(error, status, "%s: %m", path);
    }
    if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid() || found.st_mode & (S_IRWXG | S_IRWXO))
        return ck_fail(error, CK_FAILED_PRECONDITION,
                       "%s is not a folder that only you can use: remove it, or set XDG_RUNTIME_DIR", path);
    return CK_OK;
}

ck_status ck_user_folder_make(const char *path, ck_error *error)
{
    if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
        return ck_fail(error, CK_FAILED_PRECONDITION, "cannot make %s (%m): set XDG_RUNTIME_DIR", path);
    return ck_user_folder_check(path, error);
}
