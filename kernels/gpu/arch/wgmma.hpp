/*
 * wgmma: a warpgroup multiplies 64 x K by K x N in the background, where K is 32 bytes of elements.
 *
 * Warp w of the group holds rows 16w to 16w + 15. With g = lane / 4 and t = lane % 4, accumulator 4j + 2r + p
 * of a lane is row g + 8r, column 8j + 2t + p. Word 2v + r of an A operand in registers is row g + 8r, and k
 * = 8v + 2t and the next.
 */
#ifndef CK_GPU_ARCH_WGMMA_HPP
#define CK_GPU_ARCH_WGMMA_HPP

#include "kernels/gpu/arch/hopper.hpp"

/* For a long lambda. A kernel that makes any call has its wgmma serialized. */
#define CK_INLINED __attribute__((always_inline))

namespace ck::hopper
{

/*
 * A matrix in shared memory, in swizzled rows of 128 bytes. Its rows run along K; or, if it is transposed,
 * they hold 64 elements of M or N, and the next 64 lie 8192 bytes on.
 */
template <bool Transposed> struct SharedMatrix {
    uint64_t descriptor;

    CK_DEVICE explicit SharedMatrix(uint32_t address)
    {
        constexpr uint64_t swizzle_128 = 1, eight_rows = 1024 / 16, next_64 = Transposed ? 8192 / 16 : 1;
        descriptor = swizzle_128 << 62 | eight_rows << 32 | next_64 << 16 | (address & 0x3FFFF) / 16;
    }

    CK_DEVICE SharedMatrix moved(uint32_t bytes) const
    {
        SharedMatrix further = *this;
        further.descriptor += bytes / 16;
        return further;
    }

    /* The operand of instruction `step` along K, of the four that a box holds. */
    CK_DEVICE uint64_t operator[](int step) const
    {
        return moved(step * (Transposed ? 16 * 128 : 32)).descriptor;
    }
};

/* Comes between other use of a wgmma's registers and the wgmma. */
CK_DEVICE void wgmma_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

CK_DEVICE void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending> CK_DEVICE void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/* Keeps the compiler from moving a use of these registers past a neighbouring begin or wait. */
template <int Count> CK_DEVICE void pin(float (&values)[Count])
{
    CK_UNROLL
    for (float &value : values)
        asm volatile("" : "+f"(value)::"memory");
}

template <class Integer, int Count> CK_DEVICE void pin(Integer (&values)[Count])
{
    CK_UNROLL
    for (Integer &value : values)
        asm volatile("" : "+r"(value)::"memory");
}

/* Inline assembly wants every register named, and numbers the other operands after them. */
#define CK_NAMES_4 "%0, %1, %2, %3"
#define CK_NAMES_8 CK_NAMES_4 ", %4, %5, %6, %7"
#define CK_NAMES_12 CK_NAMES_8 ", %8, %9, %10, %11"
#define CK_NAMES_16 CK_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define CK_NAMES_24 CK_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define CK_NAMES_32 CK_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define CK_NAMES_40 CK_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define CK_NAMES_48 CK_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define CK_NAMES_56 CK_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define CK_NAMES_64 CK_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define CK_NAMES_72 CK_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define CK_NAMES_80 CK_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define CK_NAMES_88 CK_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define CK_NAMES_96 CK_NAMES_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define CK_NAMES_104 CK_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define CK_NAMES_112 CK_NAMES_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define CK_NAMES_120 CK_NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define CK_NAMES_128 CK_NAMES_120 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define CK_ACC_4(kind, d) kind((d)[0]), kind((d)[1]), kind((d)[2]), kind((d)[3])
#define CK_ACC_8(kind, d) CK_ACC_4(kind, d), CK_ACC_4(kind, (d) + 4)
#define CK_ACC_12(kind, d) CK_ACC_8(kind, d), CK_ACC_4(kind, (d) + 8)
#define CK_ACC_16(kind, d) CK_ACC_8(kind, d), CK_ACC_8(kind, (d) + 8)
#define CK_ACC_24(kind, d) CK_ACC_16(kind, d), CK_ACC_8(kind, (d) + 16)
#define CK_ACC_32(kind, d) CK_ACC_24(kind, d), CK_ACC_8(kind, (d) + 24)
#define CK_ACC_40(kind, d) CK_ACC_32(kind, d), CK_ACC_8(kind, (d) + 32)
#define CK_ACC_48(kind, d) CK_ACC_40(kind, d), CK_ACC_8(kind, (d) + 40)
#define CK_ACC_56(kind, d) CK_ACC_48(kind, d), CK_ACC_8(kind, (d) + 48)
#define CK_ACC_64(kind, d) CK_ACC_56(kind, d), CK_ACC_8(kind, (d) + 56)
#define CK_ACC_72(kind, d) CK_ACC_64(kind, d), CK_ACC_8(kind, (d) + 64)
#define CK_ACC_80(kind, d) CK_ACC_72(kind, d), CK_ACC_8(kind, (d) + 72)
#define CK_ACC_88(kind, d) CK_ACC_80(kind, d), CK_ACC_8(kind, (d) + 80)
#define CK_ACC_96(kind, d) CK_ACC_88(kind, d), CK_ACC_8(kind, (d) + 88)
#define CK_ACC_104(kind, d) CK_ACC_96(kind, d), CK_ACC_8(kind, (d) + 96)
#define CK_ACC_112(kind, d) CK_ACC_104(kind, d), CK_ACC_8(kind, (d) + 104)
#define CK_ACC_120(kind, d) CK_ACC_112(kind, d), CK_ACC_8(kind, (d) + 112)
#define CK_ACC_128(kind, d) CK_ACC_120(kind, d), CK_ACC_8(kind, (d) + 120)

#define CK_WGMMA(n, count, kind, types, operands, keep_name, options, ...)                                   \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep_name ", 0;"                                    \
                 "  wgmma.mma_async.sync.aligned.m64n" #n types " {" CK_NAMES_##count "}, " operands         \
                                                                                      ", keep" options "; }" \
                 : CK_ACC_##count(kind, d)                                                                   \
                 : __VA_ARGS__)

/*
 * d = A.B, plus d if `keep`. Both operands are in shared memory; only 16-bit ones may be transposed. CK_F32
 * stands for TF32, of which the instruction ignores the last 13 bits. i8 accumulates in int32_t, and wraps.
 */
#define CK_WGMMA_SHARED(n, count, operands, keep_name, transposes)                                           \
    template <ck_dtype Type, bool TransposeA, bool TransposeB, class Acc>                                    \
    CK_DEVICE void wgmma(Acc(&d)[count], uint64_t a, uint64_t b, int keep)                                   \
    {                                                                                                        \
        if constexpr (Type == CK_F16)                                                                        \
            CK_WGMMA(n, count, "+f", "k16.f32.f16.f16", operands, keep_name, ", 1, 1" transposes,            \
                     CK_SHARED_INPUTS);                                                                      \
        else if constexpr (Type == CK_BF16)                                                                  \
            CK_WGMMA(n, count, "+f", "k16.f32.bf16.bf16", operands, keep_name, ", 1, 1" transposes,          \
                     CK_SHARED_INPUTS);                                                                      \
        else if constexpr (Type == CK_F32)                                                                   \
            CK_WGMMA(n, count, "+f", "k8.f32.tf32.tf32", operands, keep_name, ", 1, 1", CK_SHARED_INPUTS);   \
        else if constexpr (Type == CK_F8E4M3)                                                                \
            CK_WGMMA(n, count, "+f", "k32.f32.e4m3.e4m3", operands, keep_name, ", 1, 1", CK_SHARED_INPUTS);  \
        else if constexpr (Type == CK_F8E5M2)                                                                \
            CK_WGMMA(n, count, "+f", "k32.f32.e5m2.e5m2", operands, keep_name, ", 1, 1", CK_SHARED_INPUTS);  \
        else                                                                                                 \
            CK_WGMMA(n, count, "+r", "k32.s32.s8.s8", operands, keep_name, "", CK_SHARED_INPUTS);            \
    }
#define CK_SHARED_INPUTS "l"(a), "l"(b), "r"(keep), "n"(int{TransposeA}), "n"(int{TransposeB})

/* d += A.B for a 16-bit type, with A in four registers. */
#define CK_WGMMA_REGISTERS(n, count, operands, keep_name)                                                    \
    template <ck_dtype Type> CK_DEVICE void wgmma(float(&d)[count], const uint32_t *a, uint64_t b)           \
    {                                                                                                        \
        if constexpr (Type == CK_F16)                                                                        \
            CK_WGMMA(n, count, "+f", "k16.f32.f16.f16", operands, keep_name, ", 1, 1, 0",                    \
                     CK_REGISTER_INPUTS);                                                                    \
        else                                                                                                 \
            CK_WGMMA(n, count, "+f", "k16.f32.bf16.bf16", operands, keep_name, ", 1, 1, 0",                  \
                     CK_REGISTER_INPUTS);                                                                    \
    }
#define CK_REGISTER_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(1)

CK_WGMMA_SHARED(16, 8, "%8, %9", "%10", ", %11, %12")
CK_WGMMA_SHARED(32, 16, "%16, %17", "%18", ", %19, %20")
CK_WGMMA_SHARED(64, 32, "%32, %33", "%34", ", %35, %36")
CK_WGMMA_SHARED(80, 40, "%40, %41", "%42", ", %43, %44")
CK_WGMMA_SHARED(96, 48, "%48, %49", "%50", ", %51, %52")
CK_WGMMA_SHARED(112, 56, "%56, %57", "%58", ", %59, %60")
CK_WGMMA_SHARED(128, 64, "%64, %65", "%66", ", %67, %68")
CK_WGMMA_SHARED(144, 72, "%72, %73", "%74", ", %75, %76")
CK_WGMMA_SHARED(160, 80, "%80, %81", "%82", ", %83, %84")
CK_WGMMA_SHARED(176, 88, "%88, %89", "%90", ", %91, %92")
CK_WGMMA_SHARED(192, 96, "%96, %97", "%98", ", %99, %100")
CK_WGMMA_SHARED(208, 104, "%104, %105", "%106", ", %107, %108")
CK_WGMMA_SHARED(224, 112, "%112, %113", "%114", ", %115, %116")
CK_WGMMA_SHARED(240, 120, "%120, %121", "%122", ", %123, %124")
CK_WGMMA_SHARED(256, 128, "%128, %129", "%130", ", %131, %132")

CK_WGMMA_REGISTERS(8, 4, "{%4, %5, %6, %7}, %8", "%9")
CK_WGMMA_REGISTERS(16, 8, "{%8, %9, %10, %11}, %12", "%13")
CK_WGMMA_REGISTERS(24, 12, "{%12, %13, %14, %15}, %16", "%17")
CK_WGMMA_REGISTERS(32, 16, "{%16, %17, %18, %19}, %20", "%21")
CK_WGMMA_REGISTERS(64, 32, "{%32, %33, %34, %35}, %36", "%37")
CK_WGMMA_REGISTERS(96, 48, "{%48, %49, %50, %51}, %52", "%53")
CK_WGMMA_REGISTERS(128, 64, "{%64, %65, %66, %67}, %68", "%69")
CK_WGMMA_REGISTERS(144, 72, "{%72, %73, %74, %75}, %76", "%77")
CK_WGMMA_REGISTERS(192, 96, "{%96, %97, %98, %99}, %100", "%101")
CK_WGMMA_REGISTERS(256, 128, "{%128, %129, %130, %131}, %132", "%133")

} // namespace ck::hopper

#endif
