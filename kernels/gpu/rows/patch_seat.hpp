/* Where a block and its threads stand in the patches of kernels/tile/patch_args.h. */
#ifndef CK_GPU_ROWS_PATCH_SEAT_HPP
#define CK_GPU_ROWS_PATCH_SEAT_HPP

#include "kernels/gpu/rows/normalize.hpp"
#include "kernels/gpu/rows/patch_box.hpp"

namespace ck
{

/* Which rows and columns a block has, and which of them a thread. */
struct Patch {
    const ck_patch_args &args;
    const ck_normalize_plan &plan = args.rows.plan;
    const int team = args.team, seats = args.seats;
    const int place = quotient_of(thread_id(), args.by_seats), row = thread_id() - place * seats;
    /* The turn of a thread that is left over comes after the end of any row. */
    const int member = place < team ? place : INT32_MAX / (2 * run_length);
    const int chunk, columns = maximum(minimum(plan.length - start_of(chunk), plan.chunk_length), 0);
    int rows = 0;
    uint32_t first_row = 0;

    CK_DEVICE Patch(const ck_patch_args &given, uint32_t number, int its_chunk)
        : args(given), chunk(its_chunk)
    {
        const uint32_t group = quotient_of(number, args.by_patches);
        const uint32_t skipped = (number - group * args.patches) * args.height;
        first_row = group * args.group + skipped;
        rows = minimum<uint32_t>(args.group - skipped, args.height);
    }

    CK_DEVICE int start_of(int which) const
    {
        return which * plan.chunk_length;
    }

    /* For so many columns of the chunk, from one on. */
    template <int Role>
    CK_DEVICE PatchBox<Role> box_of(const RowOrigins &origins, int column, int count) const
    {
        return {args, origins.of[Role] + int64_t{start_of(chunk) + column} * args.rows.operands[Role].step,
                rows, count};
    }
};

/* What a Normalizer asks of a thread's place. One that is `Alone` has whole rows. */
template <class T, bool Alone> struct PatchSeat {
    const Patch &patch;
    const ck_normalize_plan &plan = patch.plan;
    const int team = Alone ? 1 : patch.team, member = Alone ? 0 : patch.member,
              chunk = Alone ? 0 : patch.chunk;

    /* Over the team, unless the count is 1. */
    template <class Join> CK_DEVICE T join(T value, int count, int round, Join how) const
    {
        if (count == 1)
            return value;
        T *const shared = reinterpret_cast<T *>(shared_memory()) + round * CK_ROWS_THREADS;
        int apart = patch.seats;
        if (patch.seats <= CK_PATCH_FEW_SEATS) {
            value = join_team(value, patch.seats, wave_size, shared, how);
            apart = wave_size;
            count = CK_ROWS_THREADS / wave_size;
        }
        shared[thread_id()] = value;
        barrier();
        const T *next = shared + patch.row;
        value = *next;
        /* The loads of a batch do not wait for each other. Most teams need only one. */
        constexpr int batch = 7;
        CK_NO_UNROLL
        for (int left = count - 1; left > 0; left -= batch, next += batch * apart) {
            CK_UNROLL
            for (int i = 1; i <= batch; i++)
                if (i <= left)
                    value = how(value, next[i * apart]);
        }
        return value;
    }

    CK_DEVICE int start_of(int which) const
    {
        return patch.start_of(which);
    }
};

} // namespace ck

#endif
