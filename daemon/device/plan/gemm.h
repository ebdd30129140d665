/* What the GEMM families share: sizes, alignment, split-K and repacking. Scratch is the launcher's. */
#ifndef CK_DEVICE_PLAN_GEMM_H
#define CK_DEVICE_PLAN_GEMM_H

#include "daemon/device/plan/price.h"
#include "kernels/tile/pipeline_args.h"

/* What one more launch costs on a busy stream. */
#define CK_LAUNCH_SECONDS 2.5e-6

/* The same elements, with rows and columns exchanged. */
ck_matrix ck_matrix_transposed(ck_matrix matrix);

/* What it takes in memory. Batches that share one matrix count once. */
double ck_matrix_bytes(const ck_matrix *matrix, int64_t batch, int64_t rows, int64_t columns);

/* Whether its rows are contiguous and each starts on a multiple of so many bytes, a power of two. */
bool ck_rows_are_aligned(const ck_matrix *matrix, int bytes);

/*
 * Split-K. ck_split_begin gives the product with D in scratch and a plain epilogue: the kernel writes part s
 * of batch b as batch s * args->batch + b of that D, whose rows are aligned to 16 bytes. ck_split_finish adds
 * the parts in order and applies the real epilogue. With one split, neither does anything.
 */
ck_gemm_args ck_split_begin(ck_launcher *launcher, const ck_gemm_args *args, int64_t splits);
void ck_split_finish(ck_launcher *launcher, const ck_gemm_args *args, const ck_gemm_args *parts,
                     int64_t splits);
int64_t ck_split_bytes(const ck_gemm_args *args, int64_t splits);
double ck_split_seconds(const ck_gpu *gpu, const ck_gemm_args *args, int64_t splits);

/* The epilogue alone, on accumulators of zero: all that there is to do when K is 0. */
void ck_launch_empty_product(ck_launcher *launcher, const ck_gemm_args *args);

/* Names its kernel as the plan's, and takes its estimate for a price. */
void ck_launch_choice(ck_launcher *launcher, ck_choice choice, const ck_gemm_args *args,
                      const ck_gemm_hints *hints);
void ck_price_epilogue(ck_launcher *launcher, const ck_gemm_args *args);

/* These replace an operand that is not FP4 with a copy in scratch: along K, rows aligned to 128 bytes. */
void ck_repack_a(ck_launcher *launcher, ck_gemm_args *args);
void ck_repack_b(ck_launcher *launcher, ck_gemm_args *args);
/* The scratch for that: `rows` is M for A and N for B. */
int64_t ck_repack_bytes(const ck_gemm_args *args, const ck_matrix *operand, int64_t rows);
double ck_repack_seconds(const ck_gpu *gpu, int64_t bytes);

/* A packed product of these types and sizes, with B stored [N, K], and no addresses: to estimate with. */
ck_gemm_args ck_typical_product(ck_dtype a, ck_dtype b, int64_t batch, int64_t m, int64_t n, int64_t k);
/* What stands for every product that may merge with this one: its B, with a typical A and D of 16 rows. */
ck_gemm_args ck_typical_merge(const ck_gemm_args *args);

/* The tiles of so many rows that a routed product needs: at most, and on average if rows pick experts at
 * random. */
int64_t ck_most_routed_tiles(const ck_gemm_args *args, int64_t tile_rows);
double ck_usual_routed_tiles(const ck_gemm_args *args, int64_t tile_rows);
/* On Hopper the A of a routed product has room for so many more rows, so that TMA can load any tile whole. */
#define CK_ROUTED_SPARE_ROWS 256

/* A kernel for few rows takes any number if they are routed, since they then come in tiles. */
bool ck_kernel_takes_rows(const ck_kernel *kernel, const ck_gemm_args *args);

/* An instruction that takes FP4 on both sides has no zeros to put against the codes past K. */
bool ck_ends_inside_block(const ck_gemm_args *args);

/* Whether its rows must get the same bits however many others come with them. */
bool ck_may_merge(const ck_gemm_args *args);

void ck_refuse_types(ck_launcher *launcher, const ck_gemm_args *args);

/* These run the decoding kernels. */
void ck_launch_decode_matrix(ck_launcher *launcher, const ck_decode_matrix_args *args);
void ck_launch_decode_view(ck_launcher *launcher, const ck_decode_view_args *args);

/* For a K of a few elements. */
extern const ck_gemm_family ck_shallow_family;

/* Kernels that serve the others; it has none to pick. */
extern const ck_gemm_family ck_support_family;

#endif
