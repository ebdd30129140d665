#include "common/files/resident_name.h"

#include <jansson.h>

bool ck_resident_name_check(const char *name, size_t length, cktile_error *error)
{
    if (length == 0 || length > CK_MAX_NAME_BYTES)
        return ck_refuse(error, "a name has 1 to %d bytes (max_name_bytes), not %zu", CK_MAX_NAME_BYTES,
                         length);
    json_t *text = json_stringn(name, length);
    if (!text)
        return ck_refuse(error, "a name must be UTF-8");
    json_decref(text);
    return true;
}
