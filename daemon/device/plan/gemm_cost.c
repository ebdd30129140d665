#include "daemon/device/plan/gemm_cost.h"

#include "daemon/device/plan/gemm.h"

#include <math.h>
#include <string.h>

/* For one multiprocessor. */
#define CODES_PER_CYCLE 12.0 /* decoded */
#define FMA_PER_CYCLE 128.0
#define OUTPUTS_PER_CYCLE 8.0
#define GENERAL_OUTPUTS_PER_CYCLE 0.47
#define GATHERED_PER_CYCLE 6.0

#define LOAD_CYCLES 700.0      /* from a request to its data */
#define GATHER_CYCLES 950.0    /* for each four elements that a thread gathers */
#define UNSTEADY_CYCLES 1500.0 /* more, for a step that tests how to load */
#define STEP_CYCLES 250.0      /* a barrier, and starting the next loads */
#define BLOCK_CYCLES 5000.0    /* finding its tile, the first load, and the last store */

/* For each cycle of what the runtime counts as one multiprocessor: on RDNA, a pair of compute units. */
typedef struct unit_rates {
    double flops16, flops32, flops64;
    double shared_bytes, l2_bytes;
} unit_rates;

/* AMD's flops are 0.8 of the published peaks. gfx90a's and RDNA's L2 is taken to be as fast as Hopper's. */
static unit_rates rates_of(ck_target target)
{
    switch (target) {
    case CK_GFX90A:
        return (unit_rates){800, 200, 200, 128, 41};
    case CK_GFX942:
        return (unit_rates){1600, 200, 200, 128, 54};
    case CK_GFX950:
        return (unit_rates){3200, 200, 100, 256, 64};
    case CK_GFX1100:
        return (unit_rates){800, 200, 6, 256, 41};
    case CK_GFX1201:
        return (unit_rates){1600, 200, 6, 256, 41};
    case CK_SM80:
        return (unit_rates){1800, 128, 128, 128, 41};
    default:
        return (unit_rates){2800, 256, 256, 128, 41};
    }
}

static double flops_per_cycle(const ck_instance *instance)
{
    const ck_kernel_info *info = &instance->kernel->info;
    const ck_target target = instance->gpu->target;
    const unit_rates rates = rates_of(target);
    if (info->a == CK_F64 || (info->a == CK_F32 && !info->tf32))
        return info->a == CK_F64 ? rates.flops64 : rates.flops32;
    /* The pipeline takes gfx950's FP8 and FP4 weights on gfx942's instructions, which have half the rate. */
    const bool is_fp8 = info->a == CK_F8E4M3 || info->a == CK_F8E5M2;
    const bool halved = target == CK_GFX950 ? !instance->interleaved && (is_fp8 || info->a != info->b)
                                            : info->a == CK_I8 && (target & (CK_GFX90A | CK_GFX1100));
    return rates.flops16 * (halved ? 8 : 16) / ck_dtype_bits(info->a);
}

static bool is_gathered(ck_pipeline_access access)
{
    return access == CK_ACCESS_ELEMENTS || access == CK_ACCESS_WINDOW_ELEMENTS;
}

/* The cycles of one step of one block. */
typedef struct step_cycles {
    double busy;
    double stalled; /* on loads that do not run beside the arithmetic */
} step_cycles;

static void add_access(step_cycles *cost, const ck_instance *instance, ck_pipeline_access access, int rows)
{
    const ck_kernel_info *info = &instance->kernel->info;
    const double elements = (double)rows * info->block_tile[2];
    if (is_gathered(access)) {
        cost->busy += elements / GATHERED_PER_CYCLE;
        cost->stalled += GATHER_CYCLES * ceil(elements / info->threads / 4);
    } else if (access == CK_ACCESS_ACROSS_K) {
        cost->busy +=
            2 * elements * ck_dtype_bits(info->a) / 8 / rates_of(instance->gpu->target).shared_bytes;
        cost->stalled += STEP_CYCLES;
    }
}

/* Whether pipeline.hpp has a loop for these accesses. */
static bool is_steady(const ck_pipeline_product *product)
{
    const ck_pipeline_access a = product->a_access, b = product->b_access;
    const int bits = ck_dtype_bits(product->gemm.b.dtype);
    if (a == CK_ACCESS_ALONG_K && b == CK_ACCESS_ALONG_K)
        return bits > 4;
    return bits == 16 && ((a == CK_ACCESS_ALONG_K && b == CK_ACCESS_ACROSS_K) ||
                          (a == CK_ACCESS_WINDOW && b == CK_ACCESS_ALONG_K));
}

static step_cycles step_of(const ck_instance *instance, const ck_pipeline_product *product)
{
    const ck_kernel_info *info = &instance->kernel->info;
    const double m = info->block_tile[0], n = info->block_tile[1], k = info->block_tile[2];
    const double a_row = k * ck_dtype_bits(info->a) / 8, b_row = k * ck_dtype_bits(info->b) / 8;
    const double shared = m * a_row * (info->waves[1] + 1) + n * b_row * (info->waves[0] + 1);
    const double global = fmin(m, (double)product->gemm.m) * a_row + fmin(n, (double)product->gemm.n) * b_row;
    double arithmetic = 2 * m * n * k / flops_per_cycle(instance);
    const unit_rates rates = rates_of(instance->gpu->target);
    if (instance->interleaved)
        return (step_cycles){fmax(arithmetic, fmax(shared / rates.shared_bytes, global / rates.l2_bytes)), 0};
    if (info->a != info->b)
        arithmetic += n * k / CODES_PER_CYCLE + m * n * k / 16 / FMA_PER_CYCLE;

    /* Reads of shared memory hide behind matrix instructions in part, and take issue slots from plain FMA. */
    const double exposed = strncmp(info->instruction, "fma", 3) == 0 ? 1.3 : 0.4;
    step_cycles cost = {fmax(arithmetic + exposed * shared / rates.shared_bytes, global / rates.l2_bytes), 0};
    if (!is_steady(product))
        cost.stalled += UNSTEADY_CYCLES;
    add_access(&cost, instance, product->a_access, info->block_tile[0]);
    add_access(&cost, instance, product->b_access, info->block_tile[1]);
    return cost;
}

int64_t ck_tile_count(const ck_kernel *kernel, const ck_gemm_args *args)
{
    const int32_t *tile = kernel->info.block_tile;
    return args->batch * ck_ceil_div(args->m, tile[0]) * ck_ceil_div(args->n, tile[1]);
}

/* On Hopper, long rows that are read half a cache line at a time arrive at half the rate. */
static double trips_of(const ck_instance *instance, const ck_gemm_args *args)
{
    const int64_t depth = instance->kernel->info.block_tile[2];
    return instance->gpu->target == CK_SM90A && ck_dtype_bytes(args->a.dtype, depth) < 128 &&
                   args->k > 4 * depth
               ? 2
               : 1;
}

/* Outside its usual case, writer.hpp goes through whole tiles, and slowly. Parts of K are always usual. */
static double output_cycles(const ck_kernel_info *info, const ck_gemm_args *args, int64_t splits)
{
    const ck_epilogue_args *epilogue = &args->epilogue;
    const ck_dtype type = epilogue->d.dtype;
    const bool usual = !epilogue->c.dtype && !epilogue->scale_a.dtype && !epilogue->scale_b.dtype &&
                       epilogue->activation <= CK_ACT_RELU &&
                       (type == info->c || (info->c == CK_F32 && ck_dtype_bits(type) == 16)) &&
                       args->n % CK_REDUCE_RUN == 0 && ck_rows_are_aligned(&epilogue->d, 8);
    return (double)ck_min(info->block_tile[0], args->m) * info->block_tile[1] /
           (usual || splits > 1 ? OUTPUTS_PER_CYCLE : GENERAL_OUTPUTS_PER_CYCLE);
}

void ck_workload_add(ck_workload *workload, const ck_instance *instance, const ck_pipeline_product *product,
                     int64_t splits)
{
    const ck_gemm_args *args = &product->gemm;
    const int32_t *tile = instance->kernel->info.block_tile;
    const step_cycles cost = step_of(instance, product);
    const double steps = (double)ck_ceil_div(ck_min(product->split_depth, args->k), tile[2]);
    const double output = output_cycles(&instance->kernel->info, args, splits);
    const double wait = LOAD_CYCLES / (instance->occupancy.stages - 1);
    const double alone = BLOCK_CYCLES + output + steps * (fmax(cost.busy + STEP_CYCLES, wait) + cost.stalled);
    const int64_t blocks = ck_tile_count(instance->kernel, args) * splits;

    workload->blocks += blocks;
    workload->busy += (double)blocks * (steps * cost.busy + output);
    workload->alone += (double)blocks * alone;
    workload->longest = fmax(workload->longest, alone);
    workload->bytes += trips_of(instance, args) * ck_matrix_bytes(&args->b, args->batch, args->k, args->n) +
                       ck_matrix_bytes(&args->epilogue.d, args->batch, args->m, args->n);
    if (product->a_access < CK_ACCESS_WINDOW)
        workload->bytes += ck_matrix_bytes(&args->a, args->batch, args->m, args->k);
}

double ck_workload_seconds(const ck_workload *workload, const ck_instance *instance)
{
    const ck_gpu *gpu = instance->gpu;
    const int64_t each = ck_ceil_div(workload->blocks, gpu->units);
    const int64_t resident =
        ck_min(instance->occupancy.resident, ck_max(gpu->shared_bytes / instance->kernel->shared_bytes, 1));
    const double busy = (double)each * workload->busy / (double)workload->blocks;
    const double alone = (double)ck_ceil_div(each, resident) * workload->alone / (double)workload->blocks;
    const double running = fmax(busy, fmax(alone, workload->longest)) / gpu->clock_hz;
    const double moving = workload->bytes / (CK_MEMORY_SHARE * gpu->bytes_per_second);
    /* The two never overlap entirely. */
    return CK_LAUNCH_SECONDS + fmax(running, moving) + 0.2 * fmin(running, moving);
}

int64_t ck_routed_blocks(const ck_kernel *kernel, const ck_gemm_args *args)
{
    const int32_t *tile = kernel->info.block_tile;
    return ck_most_routed_tiles(args, tile[0]) * ck_ceil_div(args->n, tile[1]);
}

/* As if each tile were a batch with weights of its own. */
double ck_routed_seconds(const ck_instance *instance, ck_pipeline_product product)
{
    const int64_t tile_rows = instance->kernel->info.block_tile[0];
    ck_workload workload = {0};
    product.gemm.batch = llround(ck_usual_routed_tiles(&product.gemm, tile_rows));
    product.gemm.m = ck_min(ck_ceil_div(product.gemm.m, product.gemm.batch), tile_rows);
    ck_workload_add(&workload, instance, &product, 1);
    return ck_workload_seconds(&workload, instance);
}
