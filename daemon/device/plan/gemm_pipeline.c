#include "daemon/device/plan/gemm_pipeline.h"

#include "daemon/device/plan/gemm_cost.h"
#include "daemon/device/plan/gemm_families.h"

#include <math.h>
#include <stdlib.h>

#define WAVE_SIZE(targets) (CK_CDNA & (targets) ? 64 : 32)

#define INSTANCE(on, symbol_, name_, a_, b_, is_tf32, instruction_, m, n, k, waves_m, waves_n, stages,       \
                 resident)                                                                                   \
    {.symbol = "ck_block_" symbol_ "_" #m "x" #n "x" #k,                                                     \
     .targets = (on),                                                                                        \
     .shared_bytes = CK_PIPELINE_SHARED_BYTES(a_, b_, m, n, k, stages),                                      \
     .overlaps = true,                                                                                       \
     .info = {.name = "block_" name_ "_" #m "x" #n "x" #k,                                                   \
              .instruction = #instruction_,                                                                  \
              .a = (a_),                                                                                     \
              .b = (b_),                                                                                     \
              .c = (a_) == CK_I8    ? CK_I32                                                                 \
                   : (a_) == CK_F64 ? CK_F64                                                                 \
                                    : CK_F32,                                                                \
              .tf32 = (is_tf32),                                                                             \
              .threads = (waves_m) * (waves_n)*WAVE_SIZE(on),                                                \
              .block_tile = {m, n, k},                                                                       \
              .waves = {waves_m, waves_n, 1},                                                                \
              .wave_tile = {(m) / (waves_m), (n) / (waves_n), k}}},

/* Two spellings mean f32; their lengths tell them apart. */
#define CK_DENSE(on, type, ...)                                                                              \
    INSTANCE(CK_##on, #type, #type, CK_TYPE_##type, CK_TYPE_##type,                                          \
             CK_TYPE_##type == CK_F32 && sizeof #type == sizeof "tf32", __VA_ARGS__)
#define CK_MXFP4_PAIR CK_DENSE
/* One entry point serves the three formats. */
#define CK_FP4_WEIGHTS(on, type, ...)                                                                        \
    INSTANCE(CK_##on, #type "_fp4", #type "_fp4", CK_TYPE_##type, CK_FP4, false, __VA_ARGS__)                \
    INSTANCE(CK_##on, #type "_fp4", #type "_mxfp4", CK_TYPE_##type, CK_MXFP4, false, __VA_ARGS__)            \
    INSTANCE(CK_##on, #type "_fp4", #type "_nvfp4", CK_TYPE_##type, CK_NVFP4, false, __VA_ARGS__)

static const ck_kernel kernels[] = {
#include "kernels/gpu/gemm/portable/instances.def"
};

#undef INSTANCE
#define INSTANCE(on, symbol, name, a, b, tf32, instruction, m, n, k, waves_m, waves_n, stages, resident)     \
    {stages, resident},

static const ck_occupancy occupancies[] = {
#include "kernels/gpu/gemm/portable/instances.def"
};

/* How a kernel goes about a product. */
typedef struct schedule {
    int64_t splits;
    bool repack_a, repack_b;
    double seconds;
} schedule;

static ck_instance instance_of(const ck_gpu *gpu, const ck_kernel *kernel)
{
    return (ck_instance){gpu, kernel, occupancies[kernel - kernels], .interleaved = false};
}

/* `operand` is [rows, K]. The kernels for FP4 do not transpose. */
static ck_pipeline_access access_of(const ck_kernel *kernel, ck_matrix operand)
{
    if (ck_rows_are_aligned(&operand, CK_CHUNK_BYTES))
        return CK_ACCESS_ALONG_K;
    operand = ck_matrix_transposed(operand);
    return !ck_is_fp4(kernel->info.b) && ck_rows_are_aligned(&operand, CK_CHUNK_BYTES) ? CK_ACCESS_ACROSS_K
                                                                                       : CK_ACCESS_ELEMENTS;
}

static ck_pipeline_product product_of(const ck_kernel *kernel, const ck_gemm_args *args)
{
    return (ck_pipeline_product){
        .gemm = *args,
        .split_depth = ck_round_up(args->k, CK_SPLIT_GRAIN),
        .a_access = access_of(kernel, args->a),
        .b_access = access_of(kernel, ck_matrix_transposed(args->b)),
    };
}

static ck_pipeline_product product_in_window(const ck_kernel *kernel, const ck_gemm_args *args,
                                             const ck_gemm_window *window)
{
    ck_pipeline_product product = product_of(kernel, args);
    if (window) {
        product.gemm.a.row_stride = 0;
        product.a_access = window->in_chunks ? CK_ACCESS_WINDOW : CK_ACCESS_WINDOW_ELEMENTS;
    }
    return product;
}

/* Cuts K into so many parts at most, none of them empty, and gives their number. */
static int64_t split(ck_pipeline_product *product, int64_t wanted)
{
    product->split_depth = ck_round_up(ck_ceil_div(product->gemm.k, wanted), CK_SPLIT_GRAIN);
    return ck_ceil_div(product->gemm.k, product->split_depth);
}

static double seconds_for(const ck_instance *instance, ck_pipeline_product *product, int64_t wanted)
{
    const int64_t splits = split(product, wanted);
    ck_workload workload = {0};
    ck_workload_add(&workload, instance, product, splits);
    return ck_workload_seconds(&workload, instance) + ck_split_seconds(instance->gpu, &product->gemm, splits);
}

static int64_t fastest_split(const ck_instance *instance, ck_pipeline_product *product)
{
    const int64_t tiles = ck_tile_count(instance->kernel, &product->gemm);
    const int64_t slots = (int64_t)instance->gpu->units * instance->occupancy.resident;
    const int64_t most = ck_min(2 * slots / tiles, product->gemm.k / (2 * CK_SPLIT_GRAIN));
    int64_t best = 1;
    double least = most > 1 ? seconds_for(instance, product, 1) : 0;
    for (int64_t splits = 2; splits <= most; splits += ck_ceil_div(splits, 4)) {
        const double seconds = seconds_for(instance, product, splits);
        if (seconds < least) {
            best = splits;
            least = seconds;
        }
    }
    return best;
}

/* The first line of instances.def with this kernel's target and types. */
static const ck_kernel *smallest_like(const ck_gpu *gpu, const ck_kernel *kernel)
{
    const ck_kernel *other = kernels;
    while (!(other->targets & gpu->target) || other->info.a != kernel->info.a ||
           other->info.b != kernel->info.b || other->info.tf32 != kernel->info.tf32)
        other++;
    return other;
}

/* Where requests may merge, the split follows from B alone, whichever instance runs. */
static int64_t choose_splits(const ck_instance *instance, ck_pipeline_product *product,
                             const ck_gemm_hints *hints)
{
    if (hints->split_k > 0)
        return hints->split_k;
    if (product->gemm.m > CK_MERGE_ROWS)
        return fastest_split(instance, product);
    const ck_instance smallest = instance_of(instance->gpu, smallest_like(instance->gpu, instance->kernel));
    const ck_gemm_args typical = ck_typical_merge(&product->gemm);
    ck_pipeline_product stand_in = product_of(smallest.kernel, &typical);
    return fastest_split(&smallest, &stand_in);
}

/* Changes an access to the one after a repack, if that pays; `bytes` is the size of the copy. */
static bool try_repack(const ck_instance *instance, ck_pipeline_product *product, ck_pipeline_access *access,
                       int64_t bytes, schedule *plan)
{
    const ck_pipeline_access before = *access;
    const double slow = seconds_for(instance, product, plan->splits);
    *access = CK_ACCESS_ALONG_K;
    const double gain =
        slow - seconds_for(instance, product, plan->splits) - ck_repack_seconds(instance->gpu, bytes);
    if (gain > 0)
        plan->seconds -= gain;
    else
        *access = before;
    return gain > 0;
}

static bool may_repack(ck_pipeline_access access, ck_dtype type)
{
    return (access == CK_ACCESS_ACROSS_K || access == CK_ACCESS_ELEMENTS) && !ck_is_fp4(type);
}

static schedule schedule_of(const ck_gpu *gpu, const ck_kernel *kernel, ck_pipeline_product product,
                            const ck_gemm_hints *hints)
{
    const ck_instance instance = instance_of(gpu, kernel);
    const ck_gemm_args *args = &product.gemm;
    schedule plan = {.splits = choose_splits(&instance, &product, hints)};
    plan.seconds = seconds_for(&instance, &product, plan.splits);
    plan.repack_a =
        may_repack(product.a_access, args->a.dtype) &&
        try_repack(&instance, &product, &product.a_access, ck_repack_bytes(args, &args->a, args->m), &plan);
    plan.repack_b =
        may_repack(product.b_access, args->b.dtype) &&
        try_repack(&instance, &product, &product.b_access, ck_repack_bytes(args, &args->b, args->n), &plan);
    return plan;
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    if (ck_ends_inside_block(args) || ck_gemm_is_fused(args))
        return INFINITY;
    const ck_instance instance = instance_of(gpu, kernel);
    return args->routes.tiles
               ? ck_routed_seconds(&instance, product_of(kernel, args))
               : schedule_of(gpu, kernel, product_in_window(kernel, args, hints->window), hints).seconds;
}

static void launch_product(ck_launcher *launcher, const ck_kernel *kernel, ck_pipeline_args *args,
                           const ck_gemm_hints *hints)
{
    ck_pipeline_product *product = &args->product;
    const schedule plan = schedule_of(launcher->gpu, kernel, *product, hints);
    const int64_t splits = split(product, plan.splits);
    const ck_gemm_args whole = product->gemm;
    ck_gemm_args *parts = &product->gemm;
    *parts = ck_split_begin(launcher, &whole, splits);
    /* A repack changes no bit of the result, so it may depend on the room. */
    if (plan.repack_b && ck_repack_bytes(parts, &parts->b, parts->n) <= ck_scratch_room(launcher)) {
        ck_repack_b(launcher, parts);
        product->b_access = CK_ACCESS_ALONG_K;
    }
    if (plan.repack_a && ck_repack_bytes(parts, &parts->a, parts->m) <= ck_scratch_room(launcher)) {
        ck_repack_a(launcher, parts);
        product->a_access = CK_ACCESS_ALONG_K;
    }
    launcher->launch(launcher, kernel, ck_tile_count(kernel, parts) * splits, args, sizeof *args);
    ck_split_finish(launcher, &whole, parts, splits);
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    ck_pipeline_args call = {.product = product_in_window(kernel, args, hints->window)};
    if (hints->window)
        call.window = hints->window->view;
    if (!args->routes.tiles) {
        launch_product(launcher, kernel, &call, hints);
        return;
    }
    launcher->launch(launcher, kernel, ck_routed_blocks(kernel, args), &call, sizeof call);
}

static bool reads_window(const ck_gemm_args *args, const ck_gemm_window *window)
{
    (void)args;
    (void)window;
    return true;
}

const ck_gemm_family ck_pipeline_family = {kernels, CK_COUNT(kernels), estimate, launch,
                                           .reads_window = reads_window};

void ck_pipeline_launch_if(ck_launcher *launcher, const ck_gemm_args *args, const uint32_t *flag)
{
    const ck_gemm_hints unsplit = {.split_k = 1};
    const ck_choice choice = ck_choose_in_family(launcher->gpu, &ck_pipeline_family, args, &unsplit);
    const ck_kernel *kernel = choice.kernel;
    if (!kernel) {
        ck_refuse_types(launcher, args);
        return;
    }
    const ck_pipeline_args call = {.product = product_of(kernel, args), .only_if = flag};
    launcher->launch(launcher, kernel, ck_tile_count(kernel, args), &call, sizeof call);
    launcher->seconds += choice.seconds / 2; /* it seldom runs */
}

static bool is_candidate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_kernel *pinned,
                         const ck_gemm_args *args, const ck_gemm_hints *hints)
{
    return pinned ? kernel == pinned : ck_kernel_suits(gpu, kernel, args, hints);
}

ck_choice ck_pipeline_choose_for_group(const ck_gpu *gpu, const ck_kernel *pinned,
                                       const ck_gemm_args *members, size_t count, const ck_gemm_hints *hints)
{
    ck_choice best = {NULL, NULL, INFINITY};
    for (const ck_kernel *kernel = kernels; kernel < kernels + CK_COUNT(kernels); kernel++) {
        if (!is_candidate(gpu, kernel, pinned, members, hints))
            continue;
        const ck_instance instance = instance_of(gpu, kernel);
        ck_workload workload = {0};
        for (size_t i = 0; i < count; i++) {
            const ck_pipeline_product product = product_of(kernel, &members[i]);
            ck_workload_add(&workload, &instance, &product, 1);
        }
        const double seconds = ck_workload_seconds(&workload, &instance);
        if (seconds < best.seconds)
            best = (ck_choice){&ck_pipeline_family, kernel, seconds};
    }
    return best;
}

void ck_pipeline_launch_group(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *members,
                              size_t count)
{
    ck_pipeline_product *products = calloc(count, sizeof *products);
    if (!products) {
        launcher->error.status = ck_out_of_memory(&launcher->error);
        return;
    }
    int64_t blocks = 0;
    for (size_t i = 0; i < count; i++) {
        products[i] = product_of(kernel, &members[i]);
        products[i].first_block = (uint32_t)blocks;
        blocks += ck_tile_count(kernel, &members[i]);
    }
    const ck_pipeline_args call = {
        .group = launcher->table(launcher, products, (int64_t)(count * sizeof *products)),
        .group_count = (int32_t)count,
    };
    free(products);
    launcher->launch(launcher, kernel, blocks, &call, sizeof call);
}
