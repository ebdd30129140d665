/*
 * Hopper's barriers, TMA, clusters and packed arithmetic: one wrapper for each instruction.
 * Addresses in shared memory are the 32-bit ones that the instructions take.
 */
#ifndef CK_GPU_ARCH_HOPPER_HPP
#define CK_GPU_ARCH_HOPPER_HPP

#include "kernels/gpu/arch/copy.hpp"
#include "kernels/gpu/arch/halves.hpp"
#include "kernels/tile/dtype.h"

#include <type_traits>

/* Like CK_KERNEL, for blocks that start in clusters. The grid must be a whole number of them. */
#define CK_CLUSTER_KERNEL(symbol, threads, blocks, Args)                                                     \
    extern "C" __global__ void __launch_bounds__(threads, 1) __cluster_dims__(blocks)                        \
        symbol(const __grid_constant__ Args args)

namespace ck::hopper
{

constexpr int warpgroup_size = 128;

CK_DEVICE uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* ---- Warps, blocks, clusters and grids ---- */

/* Read through a shuffle, so that the compiler knows it to be the same in every lane. */
CK_DEVICE int uniform_warp_id()
{
    return shuffle_word(wave_id(), 0);
}

/* The same value. The compiler does not see through the copy, nor merge it with one that has another tag. */
template <int Tag = 0> CK_DEVICE float copy_apart(float value)
{
    float copy;
    asm volatile("mov.b32 %0, %1; // %2" : "=f"(copy) : "f"(value), "n"(Tag));
    return copy;
}

/* In one instruction. nvcc would take two for some limits. */
template <uint32_t Limit> CK_DEVICE uint32_t at_most(uint32_t value)
{
    asm("min.u32 %0, %0, %1;" : "+r"(value) : "n"(Limit));
    return value;
}

/*
 * Registers cannot be indexed, so this calls take(constant) in a branch for each index. The assembly differs
 * from branch to branch, which keeps the compiler from merging them into one that indexes after all.
 */
template <int Count, int Index = 0, class Take> CK_DEVICE void with_constant(int index, Take take)
{
    if constexpr (Index < Count - 1)
        if (index != Index)
            return with_constant<Count, Index + 1>(index, take);
    take(std::integral_constant<int, Index>());
    asm volatile("// index %0" ::"n"(Index) : "memory");
}

CK_DEVICE bool elect_one()
{
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected != 0;
}

CK_DEVICE bool any_lane(bool condition)
{
    return __any_sync(~0U, condition);
}

/* What lane 0 to 3 of this lane's four neighbours holds. */
CK_DEVICE uint32_t shuffle_in_quad(uint32_t word, int lane)
{
    return __shfl_sync(~0U, word, lane, 4);
}

CK_DEVICE int count_lanes(bool condition)
{
    return __popc(__ballot_sync(~0U, condition));
}

/*
 * A loop whose body ends in a branch of some lanes needs one after it. Otherwise ptxas takes the rest of the
 * kernel to be divergent, and keeps nothing in uniform registers; the machine code then holds BRA.DIV.
 */
CK_DEVICE void warp_barrier()
{
    __syncwarp();
}

/* A barrier for so many threads of a block. */
template <int Threads> CK_DEVICE void partial_barrier(int which = 0)
{
    asm volatile("bar.sync %0, %1;" ::"r"(1 + which), "n"(Threads) : "memory");
}

/* Counts at that barrier, and does not wait. */
template <int Threads> CK_DEVICE void partial_arrive(int which)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + which), "n"(Threads) : "memory");
}

/* Also publishes the barriers that were just set up, and no other memory. */
CK_DEVICE void cluster_barrier()
{
    asm volatile("fence.mbarrier_init.release.cluster;"
                 "barrier.cluster.arrive.relaxed.aligned;"
                 "barrier.cluster.wait.aligned;" ::
                     : "memory");
}

template <int Count> CK_DEVICE void shrink_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count> CK_DEVICE void grow_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/* ---- Barriers in shared memory. A phase ends once all arrivals and all expected bytes are in. ---- */

CK_DEVICE void barrier_init(uint32_t barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

CK_DEVICE void barrier_arrive(uint32_t barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* One arrival for the whole warp, once all of its lanes are here. */
CK_DEVICE void barrier_arrive_warp(uint32_t barrier)
{
    warp_barrier();
    asm volatile(
        "{ .reg .pred p; elect.sync _|p, ~0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier)
        : "memory");
}

CK_DEVICE void barrier_arrive_in_block(uint32_t barrier, int rank)
{
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

CK_DEVICE void barrier_arrive_expecting(uint32_t barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Waits for the end of the phase with this parity. On a fresh barrier, parity 1 has ended. */
CK_DEVICE void barrier_wait(uint32_t barrier, uint32_t parity)
{
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "  @!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

/* ---- TMA. It moves a box of a tensor; what lies outside reads 0 and is not written. ---- */

struct Coordinate {
    int32_t inner, outer, batch;
};

CK_DEVICE void prefetch_map(const void *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/* Before the use of a map that was copied to global memory: TMA may have cached another from that address. */
CK_DEVICE void acquire_map(const void *map)
{
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
}

/* Into L2, which stays coherent: so it may come before await_earlier_kernels. */
CK_DEVICE void prefetch_box(const void *map, Coordinate at)
{
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(map), "r"(at.inner),
                 "r"(at.outer), "r"(at.batch));
}

CK_DEVICE void prefetch_interleaved_box(const void *map, Coordinate at)
{
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, 0, %2, %3}];" ::"l"(map),
                 "r"(at.inner), "r"(at.outer), "r"(at.batch));
}

/* L1 is not coherent, so this one must come after await_earlier_kernels. */
CK_DEVICE void prefetch_line_to_l1(const void *address)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/* How soon L2 gives up what a copy has read. */
enum class Eviction : uint64_t {
    normal = 0x1000000000000000,
    first = 0x12F0000000000000,
};

/* Whole aligned pieces of 16 bytes, without a map. */
CK_DEVICE void load_bytes(uint32_t to, const void *from, int bytes, uint32_t barrier, Eviction eviction)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "l"(static_cast<uint64_t>(eviction))
                 : "memory");
}

CK_DEVICE void load_box(uint32_t to, const void *map, Coordinate at, uint32_t barrier,
                        Eviction eviction = Eviction::normal)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(barrier),
                 "l"(static_cast<uint64_t>(eviction))
                 : "memory");
}

/* To the same address, and the same barrier, in both blocks of a cluster of two. */
CK_DEVICE void load_box_to_pair(uint32_t to, const void *map, Coordinate at, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(barrier), "h"(uint16_t{3})
                 : "memory");
}

/* The same two from a tensor of [batch, outer, 2, inner], whose box takes both of each pair of rows. */
CK_DEVICE void load_interleaved_box(uint32_t to, const void *map, Coordinate at, uint32_t barrier,
                                    Eviction eviction)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, 0, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(barrier),
                 "l"(static_cast<uint64_t>(eviction))
                 : "memory");
}

CK_DEVICE void load_interleaved_box_to_pair(uint32_t to, const void *map, Coordinate at, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, 0, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(map), "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(barrier), "h"(uint16_t{3})
                 : "memory");
}

/* In im2col mode: where a box's first window starts, and which of each window's pixels it takes. */
struct Pixel {
    int32_t channel, x, y, image;
    uint16_t tap_x, tap_y;
};

CK_DEVICE void load_pixels(uint32_t to, const void *map, Pixel at, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
                 "l"(map), "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.image), "r"(barrier), "h"(at.tap_x),
                 "h"(at.tap_y)
                 : "memory");
}

CK_DEVICE void load_pixels_to_pair(uint32_t to, const void *map, Pixel at, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}, %9;" ::"r"(to),
                 "l"(map), "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.image), "r"(barrier), "h"(at.tap_x),
                 "h"(at.tap_y), "h"(uint16_t{3})
                 : "memory");
}

CK_DEVICE void store_box(const void *map, Coordinate at, uint32_t from)
{
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 "cp.async.bulk.commit_group;" ::"l"(map),
                 "r"(at.inner), "r"(at.outer), "r"(at.batch), "r"(from)
                 : "memory");
}

/* Counts as a store in wait_for_stores. */
CK_DEVICE void store_nothing()
{
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Waits until all but the thread's last `Pending` stores have read their shared memory. */
template <int Pending> CK_DEVICE void wait_for_stores()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/* Lets TMA and the tensor cores see this thread's stores to shared memory. */
CK_DEVICE void publish_shared()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Where 16-byte piece `piece` of a 128-byte row lies in a swizzled box, which starts on 1024 bytes. */
CK_DEVICE int swizzled(int row, int piece)
{
    return row * 128 + (piece ^ (row & 7)) * 16;
}

/* Four 8 x 8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix l / 8, as stored.
 */
template <bool Transposed> CK_DEVICE void store_matrices(uint32_t row, const uint32_t *words)
{
    if constexpr (Transposed)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
}

/* The reverse. */
template <bool Transposed> CK_DEVICE void fetch_matrices(uint32_t row, uint32_t *words)
{
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(row)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(row)
                     : "memory");
}

CK_DEVICE Vec<uint32_t, 4> load_shared(uint32_t address)
{
    Vec<uint32_t, 4> words;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
    return words;
}

/* ---- cp.async, for what TMA cannot address ---- */

/* 16 aligned bytes, of which the first `valid` are read and the rest are zeros. L2 fetches the whole line. */
CK_DEVICE void copy_piece(uint32_t to, const void *from, int valid)
{
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid)
                 : "memory");
}

/* One of the barrier's arrivals, made once the thread's copies so far have landed. */
CK_DEVICE void barrier_arrive_after_copies(uint32_t barrier)
{
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

CK_DEVICE void wait_for_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* ---- Flags in global memory, between blocks ---- */

/* Fills the word if it is 0, which publishes the stores that came before. False if the lane acts in vain. */
CK_DEVICE bool release_if_clear(uint64_t *word, uint64_t value, bool acts)
{
    uint64_t old = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p atom.release.gpu.global.cas.b64 %0, [%1], 0, %2; }"
                 : "+l"(old)
                 : "l"(word), "l"(value), "r"(uint32_t{acts})
                 : "memory");
    return old == 0;
}

CK_DEVICE Vec<uint64_t, 2> acquire_pair(const uint64_t *words)
{
    Vec<uint64_t, 2> pair;
    asm volatile("ld.acquire.gpu.global.v2.b64 {%0, %1}, [%2];"
                 : "=l"(pair[0]), "=l"(pair[1])
                 : "l"(words)
                 : "memory");
    return pair;
}

CK_DEVICE void clear_flag(uint64_t *word)
{
    asm volatile("st.relaxed.gpu.global.b64 [%0], 0;" ::"l"(word) : "memory");
}

/* Words that another block may be writing or reading meanwhile. Each of them moves whole. */
template <int Count> CK_DEVICE void store_relaxed(void *address, Vec<uint32_t, Count> words)
{
    if constexpr (Count == 2)
        asm volatile("st.relaxed.gpu.global.v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(words[0]),
                     "r"(words[1])
                     : "memory");
    else
        asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]),
                     "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
}

template <int Count> CK_DEVICE Vec<uint32_t, Count> load_relaxed(const void *address)
{
    Vec<uint32_t, Count> words;
    if constexpr (Count == 2)
        asm volatile("ld.relaxed.gpu.global.v2.b32 {%0, %1}, [%2];"
                     : "=r"(words[0]), "=r"(words[1])
                     : "l"(address)
                     : "memory");
    else
        asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(address)
                     : "memory");
    return words;
}

/* 16 bytes, where the compiler cannot tell that they are in global memory. */
template <class T> CK_DEVICE T load_global(const void *address)
{
    return bit_cast<T>(__ldca(static_cast<const uint4 *>(address)));
}

/* 16 bytes that another block wrote. */
template <class T> CK_DEVICE T load_from_l2(const void *address)
{
    return bit_cast<T>(__ldcg(static_cast<const uint4 *>(address)));
}

/* ---- Pairs of f16 or bf16 in a word, the first in the low half ---- */

template <ck_dtype Type> CK_DEVICE uint32_t pack_pair(float first, float second)
{
    return Type == CK_F16 ? pack_f16(first, second) : pack_bf16(first, second);
}

template <ck_dtype Type> CK_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b)
{
    uint32_t product;
    if constexpr (Type == CK_F16)
        asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    else
        asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
}

/* Both of `a` by one half of `b`, in the same one instruction. */
template <ck_dtype Type> CK_DEVICE uint32_t multiply_by_half(uint32_t a, uint32_t b, bool high)
{
    if (high)
        asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(b));
    else
        asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(b));
    return multiply_pairs<Type>(a, b);
}

/* The mask's bits from `set`, and the others from `clear`. The compiler would make two instructions of it. */
CK_DEVICE uint32_t select_bits(uint32_t mask, uint32_t set, uint32_t clear)
{
    uint32_t word;
    asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(word) : "r"(set), "r"(clear), "r"(mask));
    return word;
}

CK_DEVICE void store_piece(void *global, Vec<uint32_t, 4> words, Eviction eviction)
{
    asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1, %2, %3, %4}, %5;"
                 :
                 : "l"(global), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
                   "l"(static_cast<uint64_t>(eviction)));
}

} // namespace ck::hopper

#endif
