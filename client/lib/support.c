#include "client/lib/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "kernels/tile/dtype.h"

/* Larger than any struct will grow: a size above it was never set. */
#define MAX_STRUCT_BYTES 4096

const char *cktile_version(void)
{
    return PACKAGE_VERSION;
}

const char *cktile_status_name(cktile_status status)
{
    static const char *const names[] = {
        [CKTILE_OK] = "OK",
        [CKTILE_CANCELLED] = "CANCELLED",
        [CKTILE_UNKNOWN] = "UNKNOWN",
        [CKTILE_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
        [CKTILE_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
        [CKTILE_NOT_FOUND] = "NOT_FOUND",
        [CKTILE_ALREADY_EXISTS] = "ALREADY_EXISTS",
        [CKTILE_PERMISSION_DENIED] = "PERMISSION_DENIED",
        [CKTILE_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
        [CKTILE_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
        [CKTILE_ABORTED] = "ABORTED",
        [CKTILE_OUT_OF_RANGE] = "OUT_OF_RANGE",
        [CKTILE_UNIMPLEMENTED] = "UNIMPLEMENTED",
        [CKTILE_INTERNAL] = "INTERNAL",
        [CKTILE_UNAVAILABLE] = "UNAVAILABLE",
        [CKTILE_DATA_LOSS] = "DATA_LOSS",
        [CKTILE_UNAUTHENTICATED] = "UNAUTHENTICATED",
    };
    return names[(unsigned)status <= CKTILE_UNAUTHENTICATED ? status : CKTILE_UNKNOWN];
}

const char *cktile_dtype_name(cktile_dtype dtype)
{
    return dtype >= CKTILE_F64 && (unsigned)dtype < CK_DTYPE_END ? ck_dtype_name((ck_dtype)dtype) : NULL;
}

void cktile_release(void *object)
{
    free(object);
}

ck_status ck_read_struct(void *ours, size_t size, const void *theirs, const char *name, ck_error *error)
{
    memset(ours, 0, size);
    if (!theirs)
        return CK_OK;
    const size_t given = *(const size_t *)theirs;
    if (given < sizeof given || given > MAX_STRUCT_BYTES)
        return ck_invalid(error, "%s.size is %zu: set it to the struct's sizeof", name, given);
    for (size_t i = size; i < given; i++)
        if (((const uint8_t *)theirs)[i])
            return ck_fail(error, CK_UNIMPLEMENTED, "%s sets a field that libcktile %s does not have", name,
                           PACKAGE_VERSION);
    memcpy(ours, theirs, given < size ? given : size);
    memcpy(ours, &size, sizeof size);
    return CK_OK;
}

cktile_status ck_export(ck_status status, const ck_error *cause, cktile_error *error)
{
    if (error)
        snprintf(error->message, sizeof error->message, "%s", status == CK_OK ? "" : cause->message);
    return (cktile_status)status;
}
