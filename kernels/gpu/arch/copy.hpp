/* Copies of up to 16 bytes from global to shared memory that pass no register, on the targets that have them.
 */
#ifndef CK_GPU_ARCH_COPY_HPP
#define CK_GPU_ARCH_COPY_HPP

#include "kernels/gpu/arch/device.hpp"

namespace ck
{

#if defined(CK_ARCH_NVIDIA)

constexpr bool has_async_copies = true;

/* Without `valid` it writes zeros, and `global` may be any address. */
CK_DEVICE void copy_async(void *shared, const void *global, bool valid)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared))), "l"(global),
                   "r"(valid ? 16 : 0)
                 : "memory");
}

/* By way of the first-level cache: for data that is read again, or whose neighbours another copy takes. */
template <int Bytes = 16> CK_DEVICE void copy_async_cached(void *shared, const void *global)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                 :
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared))), "l"(global), "n"(Bytes)
                 : "memory");
}

/* 16 bytes that are read once, and whose neighbours will soon be read too. */
CK_DEVICE Vec<uint32_t, 4> load_streamed(const void *global)
{
    Vec<uint32_t, 4> words;
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.v[0]), "=r"(words.v[1]), "=r"(words.v[2]), "=r"(words.v[3])
                 : "l"(global));
    return words;
}

/* Makes a group of this thread's copies since the last call. */
CK_DEVICE void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until only so many of this thread's groups are under way. */
template <int Pending> CK_DEVICE void await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#else

constexpr bool has_async_copies = false;

template <class T> CK_DEVICE void copy_async(T *shared, const void *global, bool valid) = delete;
template <int Bytes = 16, class T> CK_DEVICE void copy_async_cached(T *shared, const void *global) = delete;

CK_DEVICE Vec<uint32_t, 4> load_streamed(const void *global)
{
    return load<Vec<uint32_t, 4>>(global);
}

CK_DEVICE void commit_copies()
{
}

template <int Pending> CK_DEVICE void await_copies()
{
}

#endif

/* In one access. nvcc may merge store() with another branch's stores of the same words, and keep those. */
CK_DEVICE void store_unsplit(void *global, const Vec<uint32_t, 4> &words)
{
#if defined(CK_ARCH_NVIDIA)
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3]));
#else
    store(global, words);
#endif
}

/* Copies 16 bytes that are read once. Where that can wait, it is done after await_copies(). */
template <class T> CK_DEVICE void stage_streamed(T *shared, const void *global)
{
    if constexpr (has_async_copies)
        copy_async(shared, global, true);
    else
        store(shared, load<Vec<uint32_t, 4>>(global));
}

/* Asks for a line to be brought to the last cache. It may come before await_earlier_kernels(). */
CK_DEVICE void prefetch_line([[maybe_unused]] const void *global)
{
#if defined(CK_ARCH_NVIDIA)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

/* The same for a range, of whole aligned 16 bytes. Only Hopper can ask for one at once. */
CK_DEVICE void prefetch_range([[maybe_unused]] const void *global, [[maybe_unused]] uint32_t bytes)
{
#if defined(CK_ARCH_HOPPER)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
#endif
}

} // namespace ck

#endif
