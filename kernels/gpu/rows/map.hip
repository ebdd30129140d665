/* Maps over linear views. kernels/tile/rows_args.h says how they work. */
#include "kernels/gpu/rows/map_box.hpp"
#include "kernels/gpu/rows/map_inputs.hpp"
#include "kernels/gpu/rows/map_machine.hpp"
#include "kernels/gpu/rows/map_tile.hpp"

namespace ck
{

template <class Value, int Threads, int Runs> struct Mapper {
    using Tile = MapTile<Threads, Runs>;
    using Box = MapBox<Threads, Runs>;
    static constexpr bool is_narrow = Runs == 1 && !is_wide<Value>;

    const ck_map_args &args;
    const Cells<Threads> cells = {kept_in_register(Cells<Threads>::after(0).first)};
    const Hand<Threads, Runs> hand{args, static_cast<uint32_t>(thread_id())};

    template <class Visit> CK_DEVICE void with_input(int which, Track track, Visit visit) const
    {
        const ck_map_operand &input = args.inputs[which];
        with_map_size<Value>(input.size, [&](auto bits) CK_LAMBDA {
            visit(MapInput<decltype(bits), Threads, Runs>{input, hand, cells.from(input.place), track});
        });
    }

    CK_DEVICE bool has_tails() const
    {
        return !is_narrow && args.tail;
    }

    /* A short launch has only its loads left to do once the earlier kernels end. */
    CK_DEVICE void stage_located(const RunIndex &index) const
    {
        const char *from[CK_MAP_INPUTS] = {};
        CK_UNROLL
        for (int i = 0; i < CK_MAP_INPUTS; i++) {
            const ck_map_operand &input = args.inputs[i];
            if (i >= args.input_count)
                break;
            from[i] = byte_in(input, index.sum(args, input.offset));
        }
        await_earlier_kernels();
        CK_UNROLL
        for (int i = 0; i < CK_MAP_INPUTS; i++) {
            if (i >= args.input_count)
                break;
            with_map_size<Value>(args.inputs[i].size, [&](auto bits) CK_LAMBDA {
                cells.from(args.inputs[i].place).stage(reinterpret_cast<const decltype(bits) *>(from[i]));
            });
        }
    }

    /*
     * What needs no waiting. The loop is unrolled, since indexing the arguments makes a chain of waits that a
     * few waves cannot hide. Neighbours have runs in the same lines, so each prefetches only one.
     */
    CK_DEVICE void start_loads(const RunIndex &index) const
    {
        const uint32_t leaps = args.leaps_ahead + (thread_id() & (Runs - 1));
        const uint32_t prefetched = hand.reaches(leaps) ? args.prefetched : 0;
        CK_UNROLL
        for (int i = 0; i < CK_MAP_INPUTS; i++) {
            const ck_map_operand &input = args.inputs[i];
            if (!((args.copied | args.prefetched) >> i))
                break;
            const uint32_t offset = index.partial_sum(input.offset);
            if (args.copied >> i & 1)
                with_input(i, {offset, 0}, [](const auto &vector) CK_LAMBDA { vector.copy(); });
            if (prefetched >> i & 1)
                prefetch_line(byte_in(input, offset + leaps * input.offset.leap));
        }
    }

    CK_DEVICE void stage_inputs(const RunIndex &index) const
    {
        if constexpr (Runs == 1)
            if (args.is_dense)
                return stage_located(index);
        await_earlier_kernels();
        uint32_t left = (1U << args.input_count) - 1;
        if (hand.is_regular()) {
            start_loads(index);
            left &= ~args.copied;
        }
        stage_rest(index, left);
    }

    CK_DEVICE void stage_rest(const RunIndex &index, uint32_t left) const
    {
        CK_NO_UNROLL
        for (; left; left &= left - 1) {
            const int which = lowest_bit(left);
            const Track track = {index.sum(args, args.inputs[which].offset), here<uint32_t>(index.carries)};
            with_input(which, track, [&](const auto &input) CK_LAMBDA {
                if (CK_RARELY(!hand.is_regular() ||
                              (input.operand.guards && !(!is_narrow && args.overread >> which & 1 &&
                                                         input.is_shiftable(track.first)))))
                    input.load_guarded(args);
                else if (input.operand.vector)
                    input.copy();
                else if (CK_RARELY(!(args.shifted >> which & 1) || !input.try_shifted()))
                    input.load_elements(args.wraps);
            });
        }
    }

    /*
     * Stores so many `vectors` from the offset on. If that is 0, the runs may have gaps or be scattered. They
     * then wait in the first cells, so that one loop serves all types.
     */
    CK_DEVICE void write(Vec<Value, Runs * run_length> &x, uint32_t offset, int vectors) const
    {
        using Runner = Machine<Value, Threads, Runs>;
        const ck_map_operand &output = args.output;
        with_value_type<Value>(output.dtype, [&](auto tag) CK_LAMBDA {
            using T = typename decltype(tag)::Bits;
            if (CK_USUALLY(vectors != 0))
                return Runner::change_runs(tag, x, [&](int k, const RunOf<Value> &run) CK_LAMBDA {
                    if (k == 0 || k < vectors)
                        store_packed(address_in<T>(output, offset + k * output.offset.leap), 1, run_length,
                                     true, narrow(tag, run));
                    return run;
                });
            Runner::change_runs(tag, x, [&](int k, const RunOf<Value> &run) CK_LAMBDA {
                cells.template of_run<T>(k).put(narrow(tag, run));
                return run;
            });
        });
        if (CK_USUALLY(vectors != 0))
            return;
        /* Worked out again, to leave the machine its registers. */
        const Hand<Threads, Runs> again(args, here<uint32_t>(thread_id()));
        CK_NO_UNROLL
        for (int k = 0; k <= again.last; k++) {
            const auto with_run = [&](auto visit) CK_LAMBDA {
                with_map_size<Value>(output.size, [&](auto bits) CK_LAMBDA {
                    using T = decltype(bits);
                    visit(bits, cells.template of_run<T>(k).template get<Packed<T, run_length>>());
                });
            };
            if (has_tails() && again.is_regular()) {
                const int count = again.ends_row(args.dims[0], k) ? args.tail : run_length;
                with_run([&](auto bits, const auto &stored) CK_LAMBDA {
                    store_packed(address_in<decltype(bits)>(output, offset + k * output.offset.leap),
                                 static_cast<int32_t>(output.offset.steps[0]), count, false, stored);
                });
            } else {
                const GuardedRun run(args, output, again.first + k * args.deal.leap);
                with_run([&](auto, const auto &stored) CK_LAMBDA { scatter(output, run, stored); });
            }
        }
    }

    CK_DEVICE int count_vectors() const
    {
        /* If any of its runs ends a row, the last does. */
        const bool has_whole_runs = args.stores_vectors || (has_tails() && args.output.vector &&
                                                            !hand.ends_row(args.dims[0], hand.last));
        return here<uint32_t>(has_whole_runs && hand.is_regular() ? hand.last + 1 : 0);
    }

    CK_DEVICE void finish(uint32_t offset, int vectors) const
    {
        await_cells();
        Machine<Value, Threads, Runs> machine = {args, cells};
        machine.run();
        write(machine.x, offset, vectors);
    }

    CK_DEVICE void run_plain() const
    {
        admit_next_kernel();
        if (args.is_short)
            warm_arguments<ck_map_args, offsetof(ck_map_args, guards)>(args);
        if (hand.last < 0)
            return;
        const RunIndex index(args, hand.first);
        const uint32_t offset = index.sum(args, args.output.offset);
        const int vectors = count_vectors();
        stage_inputs(index);
        finish(offset, vectors);
    }

    /* Threads without runs also work on the tiles or boxes. */
    CK_DEVICE void run_staged(const ck_map_staged_args &with) const
    {
        const auto for_each_owner = [&](auto visit) CK_LAMBDA {
            CK_NO_UNROLL
            for (uint32_t left = with.owners; left; left &= left - 1)
                visit(lowest_bit(left));
        };
        const auto for_each_copy = [&](auto visit) CK_LAMBDA {
            if (with.has_boxes)
                for_each_owner([&](int which) CK_LAMBDA { visit(Box{with, hand, which}); });
            else
                for_each_owner([&](int which) CK_LAMBDA { visit(Tile{with, hand, which}); });
        };
        admit_next_kernel();
        if (!with.has_boxes) {
            for_each_owner([&](int which) CK_LAMBDA { Tile{with, hand, which}.locate(); });
            barrier();
        }
        await_earlier_kernels();
        for_each_copy([](const auto &copy) CK_LAMBDA { copy.stage(); });
        const RunIndex index(args, hand.first);
        const bool is_regular = hand.last >= 0 && hand.is_regular();
        if (is_regular)
            start_loads(index);
        uint32_t offset = here<uint32_t>(index.sum(args, args.output.offset));
        await_cells();
        barrier();
        uint32_t done = args.copied;
        for_each_copy([&](const auto &copy) CK_LAMBDA {
            with_map_size<Value>(copy.input.size, [&](auto bits) CK_LAMBDA {
                done |= copy.template gather<decltype(bits)>(is_regular, index.carries);
            });
        });
        if (hand.last < 0)
            return;
        const uint32_t left = ((1U << args.input_count) - 1) & ~(is_regular ? done : 0);
        if (left) {
            /* Worked out again, to leave these loads their registers. */
            const RunIndex again(args, here<uint32_t>(hand.first));
            stage_rest(again, left);
            offset = again.sum(args, args.output.offset);
        }
        finish(offset, count_vectors());
    }

    static CK_DEVICE void run(const ck_map_args &args)
    {
        Mapper{args}.run_plain();
    }

    static CK_DEVICE void run(const ck_map_staged_args &with)
    {
        Mapper{with.map}.run_staged(with);
    }
};

} // namespace ck

/* AMD's compiler needs more registers, and its units have shared memory for few blocks anyway. */
#if defined(CK_ARCH_NVIDIA)
#define RESIDENT(blocks) (blocks)
#else
#define RESIDENT(blocks) 1
#endif
#define INSTANCE_WITH(name, Args, Value, blocks, threads, runs)                                              \
    CK_KERNEL_RESIDENT(name, threads, RESIDENT(blocks), Args)                                                \
    {                                                                                                        \
        ck::Mapper<Value, threads, runs>::run(ck::in_place(args));                                           \
    }
#define INSTANCE(...) INSTANCE_WITH(__VA_ARGS__)

INSTANCE(ck_map_f32, ck_map_args, float, 5, CK_MAP_LARGE)
INSTANCE(ck_map_f32_staged, ck_map_staged_args, float, 5, CK_MAP_LARGE)
INSTANCE(ck_map_f32_narrow, ck_map_args, float, 8, CK_MAP_SMALL)
INSTANCE(ck_map_i32, ck_map_args, int32_t, 5, CK_MAP_LARGE)
INSTANCE(ck_map_i32_staged, ck_map_staged_args, int32_t, 5, CK_MAP_LARGE)
INSTANCE(ck_map_i32_narrow, ck_map_args, int32_t, 8, CK_MAP_SMALL)
INSTANCE(ck_map_f64, ck_map_args, double, 12, CK_MAP_F64)
