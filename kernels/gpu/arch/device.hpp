/*
 * The execution model, the same under three compilers: nvcc, clang for AMD (builtins only, no ROCm headers)
 * and the host's clang for the simulator. The simulator builds the AMD side, with CK_SIMULATOR and a target's
 * macro defined, and supplies the builtins, CK_SIMULATED_KERNEL and ck_simulated_shared_memory.
 *
 * Grids and blocks have one dimension. Shared memory is dynamic: a kernel's host table entry states its size.
 * Every lane of a wave must reach a shuffle, and every thread of a block a barrier.
 */
#ifndef CK_GPU_ARCH_DEVICE_HPP
#define CK_GPU_ARCH_DEVICE_HPP

#include "kernels/tile/portable.h"

#if defined(__CUDACC__)
#define CK_ARCH_NVIDIA 1
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define CK_ARCH_HOPPER 1
#endif
#elif defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define CK_ARCH_CDNA 1
#elif defined(__gfx1100__) || defined(__gfx1201__)
#define CK_ARCH_RDNA 1
#else
#error "no such GPU target"
#endif

/*
 * CK_KERNEL(symbol, threads, Args) { ... } defines an entry point, whose body sees the constant `args`.
 * CK_KERNEL_RESIDENT also leaves registers for `blocks` blocks on one multiprocessor.
 */
#if defined(CK_SIMULATOR)
#define CK_DEVICE inline
#define CK_NO_UNROLL
#define CK_KERNEL_RESIDENT(symbol, threads, blocks, Args) CK_SIMULATED_KERNEL(symbol, threads, Args)
#else
#define CK_DEVICE inline __attribute__((device, always_inline))
#define CK_NO_UNROLL _Pragma("unroll 1")
#if defined(CK_ARCH_NVIDIA)
#define CK_KERNEL_RESIDENT(symbol, threads, blocks, Args)                                                    \
    extern "C" __global__ void __launch_bounds__(threads, blocks) symbol(const __grid_constant__ Args args)
#else
#define CK_KERNEL_RESIDENT(symbol, threads, blocks, Args)                                                    \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads),                         \
                              amdgpu_waves_per_eu(ck::waves_per_simd(threads, blocks)))) void                \
    symbol(const Args args)
#endif
#endif
#define CK_KERNEL(symbol, threads, Args) CK_KERNEL_RESIDENT(symbol, threads, 1, Args)

namespace ck
{

#if defined(CK_ARCH_CDNA)
constexpr int wave_size = 64;
#else
constexpr int wave_size = 32;
#endif

constexpr int waves_per_simd(int threads, int blocks)
{
    return (threads * blocks / wave_size + 3) / 4;
}

/* N elements that move together. */
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
    T v[N];

    CK_DEVICE T &operator[](int i)
    {
        return v[i];
    }
    CK_DEVICE const T &operator[](int i) const
    {
        return v[i];
    }
};

template <class To, class From> CK_DEVICE To bit_cast(const From &from)
{
    static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

namespace detail
{
/* The type that makes the compiler move so many bytes with one instruction. */
template <int Bytes> struct Access;
template <> struct Access<1> {
    typedef uint8_t type;
};
template <> struct Access<2> {
    typedef uint16_t type;
};
template <> struct Access<4> {
    typedef uint32_t type;
};
#if defined(CK_ARCH_NVIDIA)
template <> struct Access<8> {
    typedef uint2 type;
};
template <> struct Access<16> {
    typedef uint4 type;
};
#else
template <> struct Access<8> {
    typedef uint32_t type __attribute__((ext_vector_type(2)));
};
template <> struct Access<16> {
    typedef uint32_t type __attribute__((ext_vector_type(4)));
};
#endif
} // namespace detail

/* One access of 1, 2, 4, 8 or 16 bytes, to global or shared memory, at an address aligned to that size. */
template <class T> CK_DEVICE T load(const void *address)
{
    /* By way of a local: nvcc may turn a bit cast straight from memory into a load for each byte. */
    const auto bits = *static_cast<const typename detail::Access<sizeof(T)>::type *>(address);
    return bit_cast<T>(bits);
}

template <class T> CK_DEVICE void store(void *address, const T &value)
{
    typedef typename detail::Access<sizeof(T)>::type Bits;
    *static_cast<Bits *>(address) = bit_cast<Bits>(value);
}

#if defined(CK_ARCH_NVIDIA)

CK_DEVICE int thread_id()
{
    return threadIdx.x;
}

CK_DEVICE uint32_t block_id()
{
    return blockIdx.x;
}

CK_DEVICE void barrier()
{
    __syncthreads();
}

/* Aligned to 16 bytes at least. */
CK_DEVICE char *shared_memory()
{
    extern __shared__ __align__(1024) char ck_shared[];
    return ck_shared;
}

CK_DEVICE uint32_t shuffle_word(uint32_t word, int lane)
{
    return __shfl_sync(~0u, word, lane);
}

CK_DEVICE uint32_t shuffle_xor_word(uint32_t word, int mask)
{
    return __shfl_xor_sync(~0u, word, mask);
}

/* Of bits that are not all zero. */
CK_DEVICE int lowest_bit(uint32_t bits)
{
    return __ffs(bits) - 1;
}

/* Byte i of the result is byte (selector >> 4i) & 7 of high:low. */
CK_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    return __byte_perm(low, high, selector);
}

/* These return the old value. There is no floating-point atomic: its result would depend on timing. */
CK_DEVICE uint32_t atomic_add(uint32_t *address, uint32_t value)
{
    return atomicAdd(address, value);
}

CK_DEVICE uint64_t atomic_add(uint64_t *address, uint64_t value)
{
    return atomicAdd(reinterpret_cast<unsigned long long *>(address), value);
}

CK_DEVICE uint32_t atomic_max(uint32_t *address, uint32_t value)
{
    return atomicMax(address, value);
}

/* Orders this thread's earlier and later accesses, as every block of the device sees them. */
CK_DEVICE void device_fence()
{
    __threadfence();
}

#else

CK_DEVICE int thread_id()
{
    return __builtin_amdgcn_workitem_id_x();
}

CK_DEVICE uint32_t block_id()
{
    return __builtin_amdgcn_workgroup_id_x();
}

/*
 * A release fence should wait for this wave's LDS accesses, but clang 22 drops that wait at some loop
 * heads. It cannot drop one in assembly. tests/sim/barriers.py checks the machine code.
 */
CK_DEVICE void await_shared_memory()
{
#if defined(__gfx1201__) && !defined(CK_SIMULATOR)
    asm volatile("s_wait_dscnt 0");
#elif !defined(CK_SIMULATOR)
    asm volatile("s_waitcnt lgkmcnt(0)");
#endif
}

CK_DEVICE void barrier()
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    await_shared_memory();
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

CK_DEVICE char *shared_memory()
{
#if defined(CK_SIMULATOR)
    return ck_simulated_shared_memory();
#else
    extern __attribute__((shared, aligned(16))) char ck_shared[];
    return ck_shared;
#endif
}

CK_DEVICE uint32_t shuffle_word(uint32_t word, int lane)
{
    return __builtin_amdgcn_ds_bpermute(lane * 4, word);
}

CK_DEVICE uint32_t shuffle_xor_word(uint32_t word, int mask)
{
    return shuffle_word(word, (thread_id() % wave_size) ^ mask);
}

CK_DEVICE int lowest_bit(uint32_t bits)
{
    return __builtin_ctz(bits);
}

CK_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    const uint32_t bytes =
        (selector & 7) | (selector & 0x70) << 4 | (selector & 0x700) << 8 | (selector & 0x7000) << 12;
    return __builtin_amdgcn_perm(high, low, bytes);
}

template <class T> CK_DEVICE T atomic_add(T *address, T value)
{
    return __scoped_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

CK_DEVICE uint32_t atomic_max(uint32_t *address, uint32_t value)
{
    return __scoped_atomic_fetch_max(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

CK_DEVICE void device_fence()
{
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
}

#endif

/* The same 32 bits, but nvcc does not hoist what derives from them out of a loop, which spares registers. */
template <class T> CK_DEVICE T here(T value)
{
#if defined(CK_ARCH_NVIDIA)
    asm volatile("" : "+r"(value));
#endif
    return value;
}

/*
 * A value that the whole wave shares, but what derives from it is not hoisted out of a loop: AMD has too few
 * scalar registers to keep all that.
 */
template <class T> CK_DEVICE T uniform_here(T value)
{
#if defined(CK_ARCH_NVIDIA) || defined(CK_SIMULATOR)
    return value;
#else
    auto words = bit_cast<Vec<uint32_t, sizeof(T) / 4>>(value);
    CK_UNROLL
    for (uint32_t &word : words.v) {
        word = __builtin_amdgcn_readfirstlane(word); /* the compiler cannot always prove it uniform */
        asm volatile("" : "+s"(word));
    }
    return bit_cast<T>(words);
#endif
}

/*
 * Memory that no kernel writes, at an address that the wave shares, read anew from here on. AMD reads it as
 * constant memory: by scalar loads, whose pointers count as global.
 */
template <class T> CK_DEVICE const T &read_here(const T &constant)
{
#if defined(CK_ARCH_NVIDIA) || defined(CK_SIMULATOR)
    return constant;
#else
    return *(const T *)(const T __attribute__((address_space(4))) *)uniform_here((uint64_t)&constant);
#endif
}

/* The same for a table's entry or, if that is null, for `first`, with which the kernel's arguments begin. */
template <class T> CK_DEVICE const T &entry_or_argument(const T *entry, [[maybe_unused]] const T &first)
{
#if defined(CK_ARCH_NVIDIA) || defined(CK_SIMULATOR)
    return entry ? *entry : first;
#else
    return read_here(entry ? *entry : *(const T *)__builtin_amdgcn_kernarg_segment_ptr());
#endif
}

/* thread_id(), but what derives from it is not hoisted out of a loop: for rare paths, to spare registers. */
CK_DEVICE int thread_id_here()
{
    int thread = thread_id();
#if defined(CK_ARCH_NVIDIA)
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#elif !defined(CK_SIMULATOR)
    asm volatile("" : "+v"(thread));
#endif
    return thread;
}

/*
 * For a kernel whose table entry says that it `overlaps`. It may start early, so it must await the stream's
 * earlier kernels before it touches global memory. It can let the next such kernel start early in turn.
 * ck_kernel_overlaps names the targets on which these do anything, and tests/sim/overlaps.py checks it.
 */
CK_DEVICE void await_earlier_kernels()
{
#if defined(CK_ARCH_HOPPER)
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

CK_DEVICE void admit_next_kernel()
{
#if defined(CK_ARCH_HOPPER)
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

CK_DEVICE int lane_id()
{
    return static_cast<unsigned>(thread_id()) % wave_size;
}

CK_DEVICE int wave_id()
{
    return static_cast<unsigned>(thread_id()) / wave_size;
}

/* The value that another lane of the wave holds. T is a whole number of 32-bit words. */
template <class T> CK_DEVICE T shuffle(T value, int lane)
{
    auto words = bit_cast<Vec<uint32_t, sizeof(T) / 4>>(value);
    CK_UNROLL
    for (uint32_t &word : words.v)
        word = shuffle_word(word, lane);
    return bit_cast<T>(words);
}

template <class T> CK_DEVICE T shuffle_xor(T value, int mask)
{
    auto words = bit_cast<Vec<uint32_t, sizeof(T) / 4>>(value);
    CK_UNROLL
    for (uint32_t &word : words.v)
        word = shuffle_xor_word(word, mask);
    return bit_cast<T>(words);
}

} // namespace ck

#endif
