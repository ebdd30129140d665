#include "kernels/tile/dtype.h"

const char *ck_dtype_name(ck_dtype type)
{
    static const char *const names[CK_DTYPE_END] = {
        [CK_F64] = "f64",       [CK_F32] = "f32",       [CK_F16] = "f16",     [CK_BF16] = "bf16",
        [CK_F8E4M3] = "f8e4m3", [CK_F8E5M2] = "f8e5m2", [CK_I32] = "i32",     [CK_I8] = "i8",
        [CK_FP4] = "fp4",       [CK_MXFP4] = "mxfp4",   [CK_NVFP4] = "nvfp4",
    };
    return type > CK_NONE && type < CK_DTYPE_END ? names[type] : "unknown";
}
