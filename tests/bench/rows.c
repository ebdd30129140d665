#include "tests/bench/rows.h"

static const bench_shape aligned[] = {
    {1024, 1024, 1024},  {2048, 2048, 2048}, {4096, 4096, 4096}, {8192, 8192, 8192}, {4096, 14336, 4096},
    {4096, 4096, 14336}, {512, 8192, 8192},  {128, 8192, 8192},  {256, 256, 65536},  {0, 0, 0},
};
static const bench_shape ragged[] = {{4095, 4097, 4099}, {1024, 50257, 768}, {0, 0, 0}};
static const bench_shape weights[] = {
    {0, 14336, 4096}, {0, 4096, 14336}, {0, 28672, 8192}, {0, 8192, 28672}, {0, 0, 0}};
static const bench_shape cube[] = {{4096, 4096, 4096}, {0, 0, 0}};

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

const bench_row bench_rows[] = {
    {"bf16", "bf16, aligned set", 0.97, 1.05, 0.85, aligned, {SAME(CK_BF16)}, NULL},
    {"f16", "f16, aligned set", 0.97, 1.05, 0.85, aligned, {SAME(CK_F16)}, NULL},
    {"transposes",
     "bf16, other transposes",
     0.90,
     1.0,
     0.90,
     cube,
     {STORED(false, true), STORED(true, false), STORED(true, true)},
     NULL},
    {"ragged", "bf16, ragged set", 3.0, 4.5, 3.0, ragged, {SAME(CK_BF16)}, NULL},
    {"mxfp4-8",
     "MXFP4 weights, M = 1 and 8",
     2.8,
     3.5,
     0,
     weights,
     {ROWS(1, CK_MXFP4), ROWS(8, CK_MXFP4)},
     NULL},
    {"nvfp4-8",
     "NVFP4 weights, M = 1 and 8",
     2.5,
     3.3,
     0,
     weights,
     {ROWS(1, CK_NVFP4), ROWS(8, CK_NVFP4)},
     NULL},
    {"mxfp4-16", "MXFP4 weights, M = 16", 2.4, 3.3, 0, weights, {ROWS(16, CK_MXFP4)}, NULL},
    {"mxfp4-64", "MXFP4 weights, M = 64", 1.5, 2.5, 0, weights, {ROWS(64, CK_MXFP4)}, NULL},
    {"fp4-4096",
     "FP4 weights, M = 4096",
     0.85,
     1.0,
     0,
     weights,
     {ROWS(4096, CK_MXFP4), ROWS(4096, CK_NVFP4)},
     NULL},
    {"bf16-16",
     "bf16 weights, M = 1, 8 and 16",
     0.95,
     1.05,
     0,
     weights,
     {ROWS(1, CK_BF16), ROWS(8, CK_BF16), ROWS(16, CK_BF16)},
     NULL},
    {"fp8", "FP8", 0.75, 1.0, 0, cube, {SAME(CK_F8E4M3)}, NULL},
    {"f32", "f32", 0.75, 1.0, 0, cube, {SAME(CK_F32)}, NULL},
    {"f64", "f64", 0.75, 1.0, 0, cube, {SAME(CK_F64)}, NULL},
    {"mma", "bf16, portable pipeline pinned", 0.50, 0, 0, cube, {SAME(CK_BF16)}, "mma"},
    {.key = NULL},
};
