/* From a HIP error code to a status and a sentence. */
#include "daemon/device/hip.h"

/*
 * Vendors and versions differ in which codes spoil a context, so beyond the certain ones the device is asked:
 * a healthy one always answers for an event that has finished.
 */
static bool has_faulted(const ck_hip *hip, hipError_t code)
{
    if (code == hipErrorIllegalAddress || code == hipErrorLaunchFailure || code == hipErrorECCNotCorrectable)
        return true;
    if (code == hipErrorOutOfMemory || !hip->origin)
        return false;
    hipError_t answer = hip->runtime.hipEventQuery(hip->origin);
    return answer != hipSuccess && answer != hipErrorNotReady;
}

void ck_hip_explain(ck_hip *hip, hipError_t code, const char *what, ck_error *error)
{
    const char *name = hip->runtime.hipGetErrorName(code);
    if (hip->fault.status == CK_OK && has_faulted(hip, code))
        ck_error_set(&hip->fault, CK_UNAVAILABLE, "the GPU has faulted: %s gave %s", what, name);

    if (hip->fault.status != CK_OK)
        *error = hip->fault;
    else if (code == hipErrorOutOfMemory)
        ck_error_set(error, CK_RESOURCE_EXHAUSTED, "no device memory left for %s", what);
    else
        ck_error_set(error, CK_INTERNAL, "%s failed with %s", what, name);
}
