/* Maps over linear views. kernels/tile/rows_args.h says how they work. */
#include "kernels/gpu/rows/map_machine.hpp"
#include "kernels/gpu/rows/map_shifts.hpp"
#include "kernels/gpu/rows/map_walk.hpp"

namespace ck
{

/* A tile is consecutive runs, and a block's threads take them in turn. */
template <class Value, int Threads, int Runs> struct Tile {
    static constexpr uint32_t leap = Threads * run_length, tile_elements = Runs * leap;
    static constexpr int side = CK_MAP_SIDE;
    static constexpr bool turns = tile_elements == side * side;
    using Words = Vec<uint32_t, Runs>;
    using Indices = BoundedIndices<Runs>;

    struct Outputs {
        Words offsets;
        uint32_t inside;
    };

    const ck_map_args &args;
    const Cells<Threads> cells = Cells<Threads>::after(0);
    const uint32_t tile = block_id();
    const uint32_t first = args.head + tile * tile_elements + thread_id() * run_length;
    /* Only the last runs of all may be cut short, or go on to the head. */
    const bool has_whole_runs = tile < args.whole_tiles;

    template <class T> CK_DEVICE void stage_guarded(const ck_map_operand &input, uint32_t inside) const
    {
        CK_NO_UNROLL
        for (int k = 0; k < Runs; k++) {
            const Cells<Threads> to = cells.from(input.place).template of_run<T>(k);
            const GuardedRun run(args, input, inside >> k & 1 ? first + k * leap : args.head);
            if (input.vector && run.is_whole)
                to.stage(address_in<const T>(input, run.track.first));
            else
                to.put(gather<T>(input, run.track, run.mask));
        }
    }

    template <class T> CK_DEVICE void stage_vectors(const ck_map_operand &input, const Words &offsets) const
    {
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            cells.from(input.place).template of_run<T>(k).stage(address_in<const T>(input, offsets[k]));
    }

    template <class T, bool Wraps>
    CK_DEVICE void stage_gathered(const ck_map_operand &input, const Words &offsets,
                                  const Words &carries) const
    {
        Packed<T, run_length> runs[Runs];
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            runs[k] = gather<T, Wraps>(input, {offsets[k], Wraps ? computed_here(carries[k]) : 0}, whole_run);
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            cells.from(input.place).template of_run<T>(k).put(runs[k]);
    }

    /* For an input that is broadcast along the rows. */
    template <class T> CK_DEVICE void stage_repeated(const ck_map_operand &input, const Words &offsets) const
    {
        T elements[Runs];
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            elements[k] = *address_in<const T>(input, offsets[k]);
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            cells.from(input.place).template of_run<T>(k).put(repeated(elements[k]));
    }

    /* The few runs that leave their row, or that lie at the input's end, are mended afterwards. */
    template <class T>
    CK_DEVICE void stage_shifted(const ck_map_operand &input, const Words &offsets,
                                 const Words &carries) const
    {
        const Cells<Threads> to = cells.from(input.place);
        uint32_t unfinished = load_shifted<T>(input, offsets,
                                              [&](int k, const Packed<T, run_length> &run)
                                                  CK_LAMBDA { to.template of_run<T>(k).put(run); });
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            unfinished |= carries[k] ? 1U << k : 0;
        CK_NO_UNROLL
        for (; unfinished; unfinished &= unfinished - 1) {
            const int k = lowest_bit(unfinished);
            const Cells<Threads> own = to.template of_run<T>(k);
            own.put(mended<T>(input, {word_at(offsets, k), word_at(carries, k)},
                              own.template get<Packed<T, run_length>>()));
        }
    }

    /* Those that pass through registers. */
    CK_DEVICE void stage_other(int which, const Indices &index) const
    {
        const ck_map_operand &input = args.inputs[which];
        const Words offsets = index.sums(args, input.offset);
        with_map_size<Value>(input.size, [&](auto bits) CK_LAMBDA {
            using T = decltype(bits);
            if constexpr (can_shift<T>)
                if (args.shifted >> which & 1)
                    return stage_shifted<T>(input, offsets, index.carries);
            if (input.guards || (input.vector && !has_whole_runs))
                stage_guarded<T>(input, index.inside);
            else if (args.wraps)
                stage_gathered<T, true>(input, offsets, index.carries);
            else if (input.offset.steps[0] == 0)
                stage_repeated<T>(input, offsets);
            else
                stage_gathered<T, false>(input, offsets, index.carries);
        });
    }

    /* A short launch has only its loads left to do once the earlier kernels end. */
    CK_DEVICE void stage_located(const Indices &index) const
    {
        const char *from[CK_MAP_INPUTS] = {};
        CK_UNROLL
        for (int i = 0; i < CK_MAP_INPUTS; i++) {
            const ck_map_operand &input = args.inputs[i];
            if (i >= args.input_count)
                break;
            from[i] = static_cast<const char *>(input.data) +
                      int64_t{static_cast<int32_t>(index.sums(args, input.offset)[0])} * input.size;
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

    CK_DEVICE void stage_inputs(const Indices &index) const
    {
        if constexpr (Runs == 1)
            if (args.is_dense)
                return stage_located(index);
        await_earlier_kernels();
        /* The copies that need no waiting start first. */
        const uint32_t vectors = has_whole_runs ? args.vectors : 0;
        const uint32_t others = ((1U << args.input_count) - 1) & ~vectors & ~(turns ? args.turned : 0);
        CK_NO_UNROLL
        for (uint32_t left = vectors; left; left &= left - 1) {
            const ck_map_operand &input = args.inputs[lowest_bit(left)];
            const Words offsets = index.sums(args, input.offset);
            with_map_size<Value>(input.size,
                                 [&](auto bits) CK_LAMBDA { stage_vectors<decltype(bits)>(input, offsets); });
        }
        /* There are too few registers to load all shifted runs at once, so they wait in the last cache. */
        CK_NO_UNROLL
        for (uint32_t left = Runs > 1 ? args.shifted : 0; left; left &= left - 1) {
            const ck_map_operand &input = args.inputs[lowest_bit(left)];
            for (const uint32_t offset : index.sums(args, input.offset).v)
                prefetch_line(static_cast<const char *>(input.data) +
                              int64_t{static_cast<int32_t>(offset)} * input.size);
        }
        CK_NO_UNROLL
        for (uint32_t left = others; left; left &= left - 1)
            stage_other(lowest_bit(left), index);
    }

    /*
     * A turned input is copied as it lies, with the tile's columns as its rows. Their pieces are swizzled, so
     * that reading across them meets in no bank.
     */
    template <class T>
    CK_DEVICE char *turned_element(const ck_map_operand &input, uint32_t x, uint32_t y) const
    {
        char *square = cells.from(input.place).first - thread_id() * CK_ROWS_PIECE;
        return square + x * side * sizeof(T) + (y * sizeof(T) ^ x / run_length * CK_ROWS_PIECE);
    }

    template <class Visit> CK_DEVICE void for_each_turned(Visit visit) const
    {
        CK_NO_UNROLL
        for (uint32_t left = args.turned; left; left &= left - 1) {
            const ck_map_operand &input = args.inputs[lowest_bit(left)];
            if (input.size == 2)
                visit(input, uint16_t{});
            else
                visit(input, uint32_t{});
        }
    }

    CK_DEVICE void stage_turned() const
    {
        const uint32_t along = thread_id() * run_length % side, across = thread_id() * run_length / side;
        Words elements;
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            elements[k] = tile * tile_elements + along * side + across + k * leap / side;
        const Indices index(args, elements);
        for_each_turned([&](const ck_map_operand &input, auto bits) CK_LAMBDA {
            using T = decltype(bits);
            constexpr int length = CK_ROWS_PIECE / sizeof(T), count = run_length / length;
            const Words offsets = index.sums(args, input.offset);
            const auto place_of = [&](int k, int piece) CK_LAMBDA {
                return turned_element<T>(input, across + k * leap / side, along + piece * length);
            };
            const auto put = [&](int k, const Packed<T, run_length> &run) CK_LAMBDA {
                CK_UNROLL
                for (int i = 0; i < count; i++)
                    store(place_of(k, i), bit_cast<Vec<Piece, count>>(run)[i]);
            };
            if (!input.turns_whole) {
                CK_NO_UNROLL
                for (uint32_t left = load_shifted<T>(input, offsets, put); left; left &= left - 1)
                    put(lowest_bit(left), load_at_end<T>(input, word_at(offsets, lowest_bit(left))));
                return;
            }
            CK_UNROLL
            for (int k = 0; k < Runs; k++) {
                CK_UNROLL
                for (int i = 0; i < count; i++)
                    stage_piece(place_of(k, i), address_in<const T>(input, offsets[k]) + i * length);
            }
        });
    }

    CK_DEVICE void turn() const
    {
        const uint32_t along = thread_id() * run_length % side, across = thread_id() * run_length / side;
        barrier();
        for_each_turned([&](const ck_map_operand &input, auto bits) CK_LAMBDA {
            using T = decltype(bits);
            Packed<T, run_length> runs[Runs] = {};
            CK_UNROLL
            for (int k = 0; k < Runs; k++) {
                const char *column = turned_element<T>(input, along, across + k * leap / side);
                CK_UNROLL
                for (int i = 0; i < run_length; i++)
                    runs[k].put(i, load<T>(column + i * side * sizeof(T)));
            }
            barrier();
            CK_UNROLL
            for (int k = 0; k < Runs; k++)
                cells.from(input.place).template of_run<T>(k).put(runs[k]);
        });
    }

    CK_DEVICE void prefetch_inputs() const
    {
        const ck_map_operand &input = args.inputs[thread_id()];
        if (input.packed)
            prefetch_ahead(input.data, int64_t{tile * tile_elements} * input.size, tile_elements * input.size,
                           int64_t{args.count} * input.size);
    }

    /* Runs that have gaps or are scattered wait in the first cells, so that one loop serves all types. */
    CK_DEVICE void write(Vec<Value, Runs * run_length> &x, const Outputs &to) const
    {
        using Runner = Machine<Value, Threads, Runs>;
        const ck_map_operand &output = args.output;
        const bool is_dense = has_whole_runs && output.vector && !output.guards;
        with_map_type<Value>(output.dtype, [&](auto tag) CK_LAMBDA {
            using T = typename decltype(tag)::Bits;
            if constexpr (sizeof(T) > 1) {
                if (is_dense) {
                    CK_UNROLL
                    for (int k = 0; k < Runs; k++)
                        if (to.inside >> k & 1)
                            store_packed(address_in<T>(output, to.offsets[k]), 1, run_length, true,
                                         narrow(tag, Runner::run_of(x, k)));
                    return;
                }
            }
            Runner::change_runs(tag, x, [&](int k, const RunOf<Value> &run) CK_LAMBDA {
                cells.template of_run<T>(k).put(narrow(tag, run));
                return run;
            });
        });
        if (is_dense && output.size > 1)
            return;
        CK_NO_UNROLL
        for (int k = 0; k < Runs; k++) {
            if (!(to.inside >> k & 1))
                continue;
            const GuardedRun run(args, output, first + k * leap);
            with_map_size<Value>(output.size, [&](auto bits) CK_LAMBDA {
                using T = decltype(bits);
                scatter(output, run, cells.template of_run<T>(k).template get<Packed<T, run_length>>());
            });
        }
    }

    CK_DEVICE void run() const
    {
        admit_next_kernel();
        if (args.is_short)
            warm_arguments<ck_map_args, offsetof(ck_map_args, guards)>(args);
        Words elements;
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            elements[k] = first + k * leap;
        const Indices index(args, elements);
        const Outputs outputs = {index.sums(args, args.output.offset), index.inside};
        stage_inputs(index);
        if (args.prefetches && thread_id() < args.input_count)
            prefetch_inputs();
        if constexpr (turns)
            if (args.turned)
                stage_turned();
        await_cells();
        if constexpr (turns)
            if (args.turned)
                turn();
        Machine<Value, Threads, Runs> machine = {args, cells};
        machine.run();
        write(machine.x, outputs);
    }
};

} // namespace ck

/* AMD's compiler needs more registers, and its units have shared memory for few blocks anyway. */
#if defined(CK_ARCH_NVIDIA)
#define RESIDENT(blocks) (blocks)
#else
#define RESIDENT(blocks) 1
#endif
#define INSTANCE_WITH(name, Value, blocks, threads, runs)                                                    \
    CK_KERNEL_RESIDENT(name, threads, RESIDENT(blocks), ck_map_args)                                         \
    {                                                                                                        \
        ck::Tile<Value, threads, runs>{ck::in_place(args)}.run();                                            \
    }
#define INSTANCE(...) INSTANCE_WITH(__VA_ARGS__)

INSTANCE(ck_map_f32, float, 5, CK_MAP_F32)
INSTANCE(ck_map_f32_narrow, float, 8, CK_MAP_F32_NARROW)
INSTANCE(ck_map_i32, int32_t, 12, CK_MAP_I32)
INSTANCE(ck_map_f64, double, 12, CK_MAP_F64)
