/* Hopper's norms and softmax of the longest rows, as kernels/tile/strip_args.h lays them out. */
#include <cooperative_groups.h>

#include "kernels/gpu/rows/strip_loader.hpp"
#include "kernels/gpu/rows/strip_moments.hpp"
#include "kernels/gpu/rows/strip_writer.hpp"

namespace ck
{

/* Each warp has one job. A lane signals for its own reads, since racecheck cannot follow a whole warp's. */
template <class T, bool Softmax> struct StripKernel {
    using Part = Moments<T, Softmax>;
    static constexpr int writing_warps = CK_STRIP_WRITERS / wave_size,
                         measuring_warps = CK_STRIP_MEASURERS / wave_size;
    static constexpr int joining_warps = 2;
    /* Of a thread. A spill would cost a quarter of the speed. */
    static constexpr int writing_registers = 80, measuring_registers = 56;
    static constexpr int first_registers = (64 << 10) / CK_STRIP_THREADS / 8 * 8;
    static_assert(writing_warps * (writing_registers - first_registers) <=
                      measuring_warps * (first_registers - measuring_registers),
                  "writers would wait for registers that nobody gives up");
    static constexpr uint32_t open_turns = 4; /* that may be measured, and still lack their scaling */
    /* Between looks at a row's posts. Its ends are in no hurry. */
    static constexpr int pause_ns = 100, idle_ns = 1000;

    struct Shared {
        StripBoard<T, Softmax> board;
        Part parts[open_turns][measuring_warps];
    };
    static_assert(sizeof(Shared) <= CK_STRIP_RESERVED, "the stages follow");

    const ck_strip_args &args;
    const ck_normalize_plan &plan = args.rows.plan;
    const Strip strip{args};
    Shared &shared = *reinterpret_cast<Shared *>(shared_memory());

    template <class Tag>
    CK_DEVICE void measure_chunk(Tag tag, const char *first, int columns, Part &moments) const
    {
        constexpr int length = CK_ROWS_PIECE / sizeof(typename Tag::Bits), leap = wave_size * length;
        constexpr int depth = CK_STRIP_MOST_CHUNK_BYTES / CK_ROWS_PIECE / CK_STRIP_MEASURERS;
        const int own = (wave_id() - writing_warps) * depth * wave_size + lane_id(),
                  left = columns - own * length;
        if (left <= 0)
            return;
        const int runs = minimum<int>((left + leap - 1U) / leap, depth);
        Packed<typename Tag::Bits, length> stored[depth];
        CK_UNROLL
        for (int k = 0; k < depth; k++) {
            stored[k] = run_after<Tag, length>(first, (own + (k < runs ? k * wave_size : 0)) * CK_ROWS_PIECE);
            if (Softmax && args.sign < 0)
                stored[k] = negated(stored[k]);
        }
        moments.add(plan, runs * length, [&](auto visit) CK_LAMBDA {
            CK_UNROLL
            for (int k = 0; k < depth; k++)
                visit(widen<T>(tag, stored[k]), k < runs);
        });
    }

    CK_DEVICE void publish(const Part &own, uint32_t row, int place) const
    {
        const Part all = Part::joined(plan, {own});
        if (lane_id() == 0)
            Post<T>::of(args, row, place).publish(all.centre, all.spread);
    }

    template <class Tag> CK_DEVICE void measure_strips(Tag tag, int warp) const
    {
        Part moments = Part::none();
        hopper::Ring ring = strip.ring();
        CK_NO_UNROLL
        for (uint32_t number = 0; number < strip.steps_to_take(); number++, ring.advance()) {
            ring.wait_until_full();
            const StripStep step = shared.board.step(number);
            if (step.measures)
                measure_chunk(tag, ring.data() + step.shift, step.columns, moments);
            hopper::barrier_arrive(ring.empty());
            if (!step.is_last_chunk)
                continue;
            moments = Part::joined(plan, {moments});
            if (step.turn >= open_turns)
                shared.board.scaled.await(step.turn - open_turns);
            if (lane_id() == 0) {
                shared.parts[step.turn % open_turns][warp] = moments;
                shared.board.measured.raise(step.turn);
            }
            hopper::warp_barrier();
            moments = Part::none();
        }
    }

    CK_DEVICE void find_scalings(int warp) const
    {
        CK_NO_UNROLL
        for (uint32_t turn = warp; turn < strip.turns; turn += joining_warps) {
            const uint32_t row = strip.row_in(turn);
            const int body = StripRow(args, row).body;
            shared.board.measured.await(turn);
            publish(lane_id() < measuring_warps ? shared.parts[turn % open_turns][lane_id()] : Part::none(),
                    row, strip.number);
            const auto scaling = join_posts<T, Softmax>(args, row, body, pause_ns);
            if (lane_id() == 0)
                shared.board.scaling_of(turn) = scaling;
            shared.board.scaled.raise(turn);
            hopper::warp_barrier();
        }
    }

    /* The blocks share out the rows. All ends are measured first, so that no strip waits for one. */
    CK_DEVICE void take_ends() const
    {
        const auto has = [&](int role) CK_LAMBDA { return args.rows.operands[role].dtype != CK_NONE; };
        const auto for_each_column = [&](const StripRow &row, auto visit) CK_LAMBDA {
            CK_NO_UNROLL
            for (int at = lane_id(); at < plan.length - row.body; at += wave_size) {
                const int column = at < row.head ? at : at + row.body;
                visit(column, [&](int role) CK_LAMBDA {
                    return Vec<T, 1>{
                        {load_element<T>(args.rows.operands[role], row.origins.of[role] + column)}};
                });
            }
        };
        for (uint32_t number = block_id(); number < plan.rows; number += gridDim.x) {
            Part moments = Part::none();
            for_each_column(StripRow(args, number), [&](int, auto read) CK_LAMBDA {
                const Vec<T, 1> run = {{read(CK_NORMALIZE_SOURCE)[0] * (Softmax ? args.sign : 1)}};
                moments.add(plan, 1, [&](auto visit) CK_LAMBDA { visit(run, true); });
            });
            publish(moments, number, args.strips);
        }
        for (uint32_t number = block_id(); number < plan.rows; number += gridDim.x) {
            const StripRow row(args, number);
            const auto scaling = join_posts<T, Softmax>(args, number, row.body, idle_ns);
            for_each_column(row, [&](int column, auto read) CK_LAMBDA {
                const RunOf<T> run = {{normalized(args, scaling, has, read)[0]}};
                with_float_type<T>(args.rows.operands[CK_NORMALIZE_TARGET].dtype, [&](auto tag) CK_LAMBDA {
                    *reinterpret_cast<typename decltype(tag)::Bits *>(
                        row.address(CK_NORMALIZE_TARGET, column)) = narrow(tag, run)[0];
                });
            });
        }
    }

    CK_DEVICE void clear_posts() const
    {
        const int64_t count = int64_t{plan.rows} * (args.strips + 1);
        CK_NO_UNROLL
        for (int64_t at = block_id() * CK_STRIP_THREADS + thread_id(); at < count;
             at += gridDim.x * CK_STRIP_THREADS)
            static_cast<typename Post<T>::Words *>(args.posts)[at] = {};
    }

    CK_DEVICE void run() const
    {
        constexpr int others = writing_warps + measuring_warps;
        const int warp = hopper::uniform_warp_id();
        if (thread_id() == 0)
            prefetch_strip(strip);
        strip.ring().set_up(warp, CK_STRIP_THREADS / wave_size, 1, others * wave_size);
        shared.board.measured.set_up(measuring_warps);
        shared.board.scaled.set_up(wave_size);
        clear_posts();
        cooperative_groups::this_grid().sync();
        if (warp < writing_warps) {
            hopper::grow_registers<writing_registers>();
            with_float_type<T>(args.rows.operands[CK_NORMALIZE_TARGET].dtype,
                               [&](auto tag) CK_LAMBDA { StripWriter<T, Softmax>{strip}.run(tag); });
        } else if (warp < others) {
            hopper::shrink_registers<measuring_registers>();
            with_float_type<T>(args.rows.operands[CK_NORMALIZE_SOURCE].dtype,
                               [&](auto tag) CK_LAMBDA { measure_strips(tag, warp - writing_warps); });
        } else if (warp < others + joining_warps) {
            find_scalings(warp - others);
        } else if (warp == others + joining_warps) {
            take_ends();
        } else {
            load_strips(strip, shared.board);
        }
    }
};

} // namespace ck

CK_KERNEL(ck_norm_strips, CK_STRIP_THREADS, ck_strip_args)
{
    ck::StripKernel<float, false>{args}.run();
}

CK_KERNEL(ck_softmax_strips, CK_STRIP_THREADS, ck_strip_args)
{
    ck::StripKernel<float, true>{args}.run();
}

CK_KERNEL(ck_normalize_strips_f64, CK_STRIP_THREADS, ck_strip_args)
{
    if (ck_is_softmax(args.rows.plan.kind))
        ck::StripKernel<double, true>{args}.run();
    else
        ck::StripKernel<double, false>{args}.run();
}
