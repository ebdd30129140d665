/* Where a user's own daemon has its socket if $XDG_RUNTIME_DIR is not set, as in a container. */
#ifndef CK_COMMON_USER_FOLDER_H
#define CK_COMMON_USER_FOLDER_H

#include "common/error.h"

typedef struct ck_user_folder {
    char path[32];
} ck_user_folder;

/* /tmp/cktile-UID, whether or not it exists. */
ck_user_folder ck_user_folder_name(void);

/*
 * Anybody could have made that folder first, to pose as the daemon. So it is used only if it is no link,
 * belongs to this user, and is closed to all others. NOT_FOUND means that it does not exist.
 */
ck_status ck_user_folder_check(const char *path, ck_error *error);

/* Makes the folder unless it exists, and checks it. */
ck_status ck_user_folder_make(const char *path, ck_error *error);

#endif
