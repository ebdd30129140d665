/* The rule for the names of resident tensors and programs, which the daemon and the command line share. */
#ifndef CK_FILES_RESIDENT_NAME_H
#define CK_FILES_RESIDENT_NAME_H

#include "common/files/fault.h"

#define CK_MAX_NAME_BYTES 255

/* Of so many bytes of the text. The sentence does not repeat them. */
bool ck_resident_name_check(const char *name, size_t length, cktile_error *error);

#endif
