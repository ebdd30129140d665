#include "tests/bench/rows.h"

#include "tests/bench/fp4_peers.h"
#include "tests/bench/layers.h"

#define SHAPE(m, n, k)                                                                                       \
    {                                                                                                        \
        m, n, k, .batch = 0                                                                                  \
    }

static const bench_shape aligned[] = {
    SHAPE(1024, 1024, 1024),  SHAPE(2048, 2048, 2048),
    SHAPE(4096, 4096, 4096),  SHAPE(8192, 8192, 8192),
    SHAPE(4096, 14336, 4096), SHAPE(4096, 4096, 14336),
    SHAPE(512, 8192, 8192),   SHAPE(128, 8192, 8192),
    SHAPE(256, 256, 65536),   {0},
};
static const bench_shape ragged[] = {SHAPE(4095, 4097, 4099), SHAPE(1024, 50257, 768), {0}};
static const bench_shape weights[] = {
    {.n = 14336, .k = 4096}, {.n = 4096, .k = 14336}, {.n = 28672, .k = 8192}, {.n = 8192, .k = 28672}, {0}};
static const bench_shape cube[] = {SHAPE(4096, 4096, 4096), {0}};
static const bench_shape shallow[] = {SHAPE(16384, 3072, 768), SHAPE(4096, 3072, 768), {0}};
static const bench_shape residuals[] = {{4096, 768, 768, .bias = true},
                                        {4096, 768, 3072, .bias = true},
                                        SHAPE(512, 4096, 4096),
                                        SHAPE(512, 4096, 14336),
                                        {0}};
static const bench_shape small_batches[] = {{16, 16, 16, .batch = 20000}, {32, 32, 32, .batch = 8192},
                                            {64, 64, 64, .batch = 4096},  {128, 128, 64, .batch = 1024},
                                            {512, 512, 64, .batch = 256}, {0}};
static const bench_shape members[] = {
    {16, 1536, 2048, .batch = 64}, {128, 1536, 2048, .batch = 64}, {512, 2880, 2880, .batch = 16}, {0}};

#define SAME(type)                                                                                           \
    {                                                                                                        \
        .a = (type), .b = (type)                                                                             \
    }
#define ROWS(count, type)                                                                                    \
    {                                                                                                        \
        .shape = {.m = (count)}, .a = CK_BF16, .b = (type)                                                   \
    }
#define STORED(a_km, b_kn)                                                                                   \
    {                                                                                                        \
        .a = CK_BF16, .b = CK_BF16, .a_transposed = (a_km), .b_plain = (b_kn)                                \
    }
#define ACTIVATED(function)                                                                                  \
    {                                                                                                        \
        .a = CK_BF16, .b = CK_BF16, .activation = (function)                                                 \
    }
#define FP4_PEERS(m)                                                                                         \
    {                                                                                                        \
        "peers-" #m, "FP4 weights over the best peer, M = " #m, 1.0, 1.15, 0.85, fp4_peer_shapes,            \
            .variants = {ROWS(m, CK_MXFP4), ROWS(m, CK_NVFP4)}, .fp4_peers = true                            \
    }

const bench_row bench_rows[] = {
    {"layers", "bf16 layers, never tuned on", 1.0, 1.08, 0.88, reporting_layers, .variants = {SAME(CK_BF16)}},
    {"tuning", "bf16 layers, tuned on", 1.0, 1.08, 0.88, tuning_layers, .variants = {SAME(CK_BF16)}},
    {"fp4-layers", "MXFP4 layers of 16M weights up, M = 1 and 16", 2.6, 3.2, 0, reporting_layers,
     .variants = {ROWS(1, CK_MXFP4), ROWS(16, CK_MXFP4)}, .least_weights = 16000000},
    FP4_PEERS(1),
    FP4_PEERS(8),
    FP4_PEERS(16),
    FP4_PEERS(32),
    FP4_PEERS(64),
    FP4_PEERS(128),
    FP4_PEERS(256),
    FP4_PEERS(512),
    FP4_PEERS(1024),
    FP4_PEERS(4096),
    {"activations", "bias and each activation, K = 768", 0.90, 1.0, 0.90, shallow,
     .variants = {ACTIVATED(CK_ACT_RELU), ACTIVATED(CK_ACT_GELU), ACTIVATED(CK_ACT_SILU),
                  ACTIVATED(CK_ACT_GELU_TANH)}},
    {"residuals", "layers that add a residual", 0.90, 1.0, 0, residuals,
     .variants = {{.a = CK_BF16, .b = CK_BF16, .residual = true}}},
    {"batches", "large batches of small products", 0.80, 1.1, 0.80, small_batches,
     .variants = {SAME(CK_BF16), SAME(CK_F32)}},
    {"groups", "grouped requests, over cuBLAS's batches", 0.80, 1.0, 0, members,
     .variants = {{.a = CK_BF16, .b = CK_BF16, .grouped = true}}},
    {"bf16", "bf16, aligned set", 0.97, 1.05, 0.85, aligned, .variants = {SAME(CK_BF16)}},
    {"f16", "f16, aligned set", 0.97, 1.05, 0.85, aligned, .variants = {SAME(CK_F16)}},
    {"transposes", "bf16, other transposes", 0.90, 1.0, 0.90, cube,
     .variants = {STORED(false, true), STORED(true, false), STORED(true, true)}},
    {"ragged", "bf16, ragged set", 3.0, 4.5, 3.0, ragged, .variants = {SAME(CK_BF16)}},
    {"mxfp4-8", "MXFP4 weights, M = 1 and 8", 2.8, 3.5, 0, weights,
     .variants = {ROWS(1, CK_MXFP4), ROWS(8, CK_MXFP4)}},
    {"nvfp4-8", "NVFP4 weights, M = 1 and 8", 2.5, 3.3, 0, weights,
     .variants = {ROWS(1, CK_NVFP4), ROWS(8, CK_NVFP4)}},
    {"mxfp4-16", "MXFP4 weights, M = 16", 2.4, 3.3, 0, weights, .variants = {ROWS(16, CK_MXFP4)}},
    {"mxfp4-64", "MXFP4 weights, M = 64", 1.5, 2.5, 0, weights, .variants = {ROWS(64, CK_MXFP4)}},
    {"fp4-4096", "FP4 weights, M = 4096", 0.85, 1.0, 0, weights,
     .variants = {ROWS(4096, CK_MXFP4), ROWS(4096, CK_NVFP4)}},
    {"bf16-16", "bf16 weights, M = 1, 8 and 16", 0.95, 1.05, 0, weights,
     .variants = {ROWS(1, CK_BF16), ROWS(8, CK_BF16), ROWS(16, CK_BF16)}},
    {"fp8", "FP8", 0.75, 1.0, 0, cube, .variants = {SAME(CK_F8E4M3)}},
    {"i8", "i8", 1.0, 1.5, 0, cube, .variants = {SAME(CK_I8)}},
    {"tf32", "TF32", 0.85, 1.0, 0, cube, .variants = {{.a = CK_F32, .b = CK_F32, .tf32 = true}}},
    {"f32", "f32", 0.75, 1.0, 0, cube, .variants = {SAME(CK_F32)}},
    {"f64", "f64", 0.90, 1.0, 0, cube, .variants = {SAME(CK_F64)}},
    {"mma", "bf16, portable pipeline pinned", 0.50, 0, 0, cube, .variants = {SAME(CK_BF16)},
     .instruction = "mma"},
    {.key = NULL},
};
