/* For images.sh: prints "TARGET SYMBOL INSTRUCTION" for each block GEMM kernel of each AMD target. */
#include <stdio.h>

#include "daemon/device/plan/plan.h"

static const struct {
    ck_target target;
    const char *name;
} targets[] = {
    {CK_GFX90A, "gfx90a"},   {CK_GFX942, "gfx942"},   {CK_GFX950, "gfx950"},
    {CK_GFX1100, "gfx1100"}, {CK_GFX1201, "gfx1201"},
};

static void print_kernel(const ck_kernel *kernel)
{
    for (size_t i = 0; i < CK_COUNT(targets); i++)
        if (kernel->info.instruction && kernel->targets & targets[i].target)
            printf("%s %s %s\n", targets[i].name, kernel->symbol, kernel->info.instruction);
}

int main(void)
{
    for (const ck_gemm_family *const *family = ck_gemm_families; *family; family++)
        for (size_t i = 0; i < (*family)->count; i++)
            print_kernel(&(*family)->kernels[i]);
    return 0;
}
