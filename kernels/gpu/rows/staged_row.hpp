/* A chunk of a row of a strided view, which waits in shared memory between the passes of normalize.hpp. */
#ifndef CK_GPU_ROWS_STAGED_ROW_HPP
#define CK_GPU_ROWS_STAGED_ROW_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/gpu/rows/image.hpp"
#include "kernels/gpu/rows/normalize.hpp"

namespace ck
{

/*
 * Without `Dense`, rows may start and end inside a run, and operands may have any strides. The weight and
 * bias of a long row come from L2, so a thread asks for `TermBytes` of each at once. It is 0 in the kernels
 * that also take short rows, and only those can collect results in an image.
 */
template <class T, bool Dense, int TermBytes = 0> struct Staged {
    using Value = T;
    using Own = Cells<CK_ROWS_THREADS>;
    static constexpr bool dense = Dense, can_replace = is_wide<T>;
    static constexpr int most_cells = cells_of_run(sizeof(T));

    const ck_normalize_args &args;
    const Seat seat;
    const Own cells = Own::after(CK_NORMALIZE_RESERVED);
    const RowOrigins origins;
    int lead = 0, begin = 0, end = INT32_MIN; /* the last two are columns */
    int runs = 0;                             /* of this thread */
    /* A run of f64 has four pieces. So that neighbours touch neighbours, a team deals out its whole runs. */
    bool deals_pieces = false;

    CK_DEVICE Staged(const ck_normalize_args &given, Seat taken, bool has_terms)
        : args(given), seat(taken), origins(given, taken.row, has_terms)
    {
        if (!Dense && args.leader >= 0)
            lead = args.leader == CK_NORMALIZE_SOURCE ? misalignment_of(CK_NORMALIZE_SOURCE)
                                                      : misalignment_of(CK_NORMALIZE_TARGET);
        begin = seat.start_of(seat.chunk) + seat.member * run_length - lead;
        if (seat.row < args.plan.rows)
            end = minimum(seat.start_of(seat.chunk + 1) - lead, args.plan.length);
        if (begin < end)
            runs = ((end - begin - 1) >> args.plan.team_shift) / run_length + 1;
        deals_pieces = is_wide<T> && args.is_plain && misalignment_of(CK_NORMALIZE_SOURCE) == lead;
    }

    /* Of the row, in elements. */
    CK_DEVICE int misalignment_of(int role) const
    {
        const uint32_t shift = args.operands[role].size / 4 + 1;
        const uint32_t address = reinterpret_cast<uintptr_t>(args.operands[role].data);
        return ((address >> shift) + static_cast<uint32_t>(origins.of[role])) &
               ((CK_ROWS_PIECE >> shift) - 1);
    }

    CK_DEVICE bool has(int role) const
    {
        return args.operands[role].dtype != CK_NONE;
    }

    CK_DEVICE int64_t offset_of(int role, int column) const
    {
        return origins.of[role] + (Dense ? column : int64_t{column} * args.operands[role].step);
    }

    /* The source's cells come first, then the weight's and the bias's, which have room for any type. */
    CK_DEVICE Own cells_of(int role) const
    {
        return role == CK_NORMALIZE_SOURCE ? cells : cells.from((role - 1) * args.plan.depth * most_cells);
    }

    /* Calls visit(k, column, mask) for each run k of this thread. */
    template <class Visit> CK_DEVICE void for_each_run(Visit visit) const
    {
        CK_NO_UNROLL
        for (int k = 0, column = begin; column < end; k++, column += seat.team * run_length)
            visit(k, column, Dense ? whole_run : seat.mask_at(column));
    }

    template <class Bits> CK_DEVICE Pieces<Bits> pieces_at(Bits *row, int column) const
    {
        constexpr int length = CK_ROWS_PIECE / sizeof(Bits);
        if (!deals_pieces || column < 0 || column + run_length > end)
            return {row + column, length};
        const int skipped = column < seat.member * run_length, place = seat.member - skipped;
        const int first = column - place * run_length;
        return {row + first + place * length,
                minimum(seat.team - skipped, (end - first) / run_length) * length};
    }

    /* Of a contiguous row that is aligned otherwise than its runs. Asynchronous copies cannot shift. */
    template <class Bits> CK_DEVICE void stage_shifted(int role, const Bits *first) const
    {
        constexpr int batch = sizeof(Bits) == 2 ? 2 : 1; /* more would spill */
        const int leap = seat.team * run_length;
        CK_NO_UNROLL
        for (int k = batch; k < runs; k++)
            prefetch_line(first + k * leap);
        Own to = cells_of(role);
        CK_NO_UNROLL
        for (int left = runs; left > 0;
             left -= batch, first += batch * leap, to = to.template of_run<Bits>(batch)) {
            ShiftedRun<Bits> loaded[batch] = {};
            CK_UNROLL
            for (int k = 0; k < batch; k++)
                if (k < left)
                    loaded[k] = ShiftedRun<Bits>::request(first + k * leap);
            CK_UNROLL
            for (int k = 0; k < batch; k++)
                if (k < left)
                    to.template of_run<Bits>(k).put(loaded[k].align());
        }
    }

    CK_DEVICE void stage(int role) const
    {
        const ck_rows_operand &operand = args.operands[role];
        const auto stage_as = [&](auto bits) CK_LAMBDA {
            using Bits = decltype(bits);
            const Bits *data = static_cast<const Bits *>(operand.data);
            const bool aligned = operand.step == 1 && is_aligned(data + offset_of(role, begin));
            const int64_t row = origins.of[role];
            const bool inner = operand.step == 1 && row - run_length >= operand.begin &&
                               row + args.plan.length + ShiftedRun<Bits>::reach <= operand.end;
            if (Dense || (inner && aligned)) {
                const Bits *const first = data + row;
                Own to = cells_of(role);
                CK_NO_UNROLL
                for (int column = begin; column < end;
                     column += seat.team * run_length, to = to.template of_run<Bits>(1)) {
                    const Pieces<const Bits> run = pieces_at(first, column);
                    to.stage(run.first, run.pitch);
                }
                return;
            }
            if (inner)
                return stage_shifted(role, data + row + begin);
            for_each_run([&](int k, int column, uint32_t mask) CK_LAMBDA {
                const Own to = cells_of(role).template of_run<Bits>(k);
                const Pieces<const Bits> run = pieces_at(data + row, column);
                if (aligned && mask == whole_run)
                    to.stage(run.first, run.pitch);
                else
                    to.put(load_run<Bits>(operand, offset_of(role, column), mask));
            });
        };
        if constexpr (is_wide<T>)
            stage_as(uint64_t{});
        else if (operand.size == 4)
            stage_as(uint32_t{});
        else if (CK_USUALLY(!Dense || operand.size == 2))
            stage_as(uint16_t{});
        else if constexpr (Dense)
            stage_as(uint8_t{});
    }

    /* Only a dense source or target may have 8 bits. */
    template <class Visit> CK_DEVICE void with_type_of(int role, Visit visit) const
    {
        if constexpr (Dense) {
            if (role <= CK_NORMALIZE_TARGET)
                return with_norm_type<T>(args.operands[role].dtype, visit);
        }
        with_float_type<T>(args.operands[role].dtype, visit);
    }

    template <class Visit> CK_DEVICE void with_source_type(Visit visit) const
    {
        with_type_of(CK_NORMALIZE_SOURCE, visit);
    }

    /* Calls visit(cells) for each run of the source. */
    template <class Bits, class Visit> CK_DEVICE void for_each_held(Visit visit) const
    {
        Own at = cells;
        CK_NO_UNROLL
        for (int left = runs; left > 0; left--, at = at.template of_run<Bits>(1))
            visit(at);
    }

    template <class Visit> CK_DEVICE void for_each(Visit visit) const
    {
        with_source_type([&](auto tag) CK_LAMBDA {
            using Tag = decltype(tag);
            for_each_held<typename Tag::Bits>(
                [&](Own at) CK_LAMBDA { visit(widen<T>(tag, at.template get<StoredRun<Tag>>())); });
        });
    }

    template <class Change> CK_DEVICE void replace(Change change) const
    {
        with_source_type([&](auto tag) CK_LAMBDA {
            using Tag = decltype(tag);
            for_each_held<typename Tag::Bits>([&](Own at) CK_LAMBDA {
                RunOf<T> run = widen<T>(tag, at.template get<StoredRun<Tag>>());
                change(run);
                at.put(narrow(tag, run));
            });
        });
    }

    CK_DEVICE void negate() const
    {
        with_source_type([&](auto tag) CK_LAMBDA {
            using Bits = typename decltype(tag)::Bits;
            for_each_held<Bits>(
                [&](Own at) CK_LAMBDA { at.put(negated(at.template get<Packed<Bits, run_length>>())); });
        });
    }

    CK_DEVICE T fill([[maybe_unused]] T value) const
    {
        const int last = begin + (runs - 1) * seat.team * run_length;
        if (Dense || runs <= 0 || (begin >= 0 && last + run_length <= args.plan.length))
            return 0;
        const int before = maximum(-begin, 0), after = maximum(last + run_length - args.plan.length, 0);
        T error = 0;
        with_float_type<T>(args.operands[CK_NORMALIZE_SOURCE].dtype, [&](auto tag) CK_LAMBDA {
            using Bits = typename decltype(tag)::Bits;
            const auto stored = narrow(tag, RunOf<T>{{value}});
            error = widen<T>(tag, stored)[0] - value;
            using Run = Packed<Bits, run_length>;
            const Own last_cells = cells.template of_run<Bits>(runs - 1);
            if (before > 0)
                cells.put(spliced(repeated(stored[0]), before, cells.template get<Run>()));
            if (after > 0)
                last_cells.put(
                    spliced(last_cells.template get<Run>(), run_length - after, repeated(stored[0])));
        });
        return error * error * static_cast<T>(before + after);
    }

    template <class Bits>
    CK_DEVICE Packed<Bits, run_length> stored_run(int role, int k, int column, uint32_t mask) const
    {
        const ck_rows_operand &operand = args.operands[role];
        if (role == CK_NORMALIZE_SOURCE || (Dense && args.stages_terms))
            return cells_of(role).template of_run<Bits>(k).template get<Packed<Bits, run_length>>();
        return Dense             ? load_whole<Bits>(operand, offset_of(role, column))
               : args.copy_pitch ? load_whole<Bits>(operand, lead * args.copy_pitch + column)
                                 : load_run<Bits>(operand, offset_of(role, column), mask);
    }

    CK_DEVICE RunOf<T> read(int role, int k, int column, uint32_t mask) const
    {
        RunOf<T> run;
        with_type_of(role, [&](auto tag) CK_LAMBDA {
            run = widen<T>(tag, stored_run<typename decltype(tag)::Bits>(role, k, column, mask));
        });
        return run;
    }

    /* Where the two have one type, the load of the bias need not wait for that of the weight. */
    CK_DEVICE void weigh(RunOf<T> &run, int k, int column, uint32_t mask) const
    {
        const int type = args.operands[CK_NORMALIZE_BIAS].dtype;
        if (type == CK_NONE || type != args.operands[CK_NORMALIZE_WEIGHT].dtype)
            return apply_terms(
                run, [&](int role) CK_LAMBDA { return has(role); },
                [&](int role) CK_LAMBDA { return read(role, k, column, mask); });
        with_float_type<T>(type, [&](auto tag) CK_LAMBDA {
            using Bits = typename decltype(tag)::Bits;
            const auto weights = stored_run<Bits>(CK_NORMALIZE_WEIGHT, k, column, mask),
                       biases = stored_run<Bits>(CK_NORMALIZE_BIAS, k, column, mask);
            apply_terms(
                run, [](int) CK_LAMBDA { return true; },
                [&](int role)
                    CK_LAMBDA { return widen<T>(tag, role == CK_NORMALIZE_WEIGHT ? weights : biases); });
        });
    }

    /* Where this block's rows begin in the target, if that is packed. */
    CK_DEVICE char *first_result() const
    {
        const ck_rows_operand &target = args.operands[CK_NORMALIZE_TARGET];
        const int64_t first = target.offset + int64_t{block_id()} * (block_rows() * args.plan.length);
        return static_cast<char *>(target.data) + first * target.size;
    }

    CK_DEVICE int image_head() const
    {
        return reinterpret_cast<uintptr_t>(first_result()) % CK_ROWS_PIECE;
    }

    CK_DEVICE int block_rows() const
    {
        return CK_ROWS_THREADS >> args.plan.team_shift;
    }

    CK_DEVICE void store_image() const
    {
        const uint32_t rows = minimum<uint32_t>(args.plan.rows - block_id() * block_rows(), block_rows());
        const int bytes = rows * args.plan.length * args.operands[CK_NORMALIZE_TARGET].size;
        barrier();
        Image{shared_memory() + args.image, image_head(), bytes}.store_to(first_result());
    }

    /* The usual case chooses its types and accesses once, and not for each run. */
    template <bool Weighs, bool Adds, class Tag, class Change>
    CK_DEVICE void write_plain(Tag tag, char *row, Change change) const
    {
        using Bits = typename Tag::Bits;
        const auto row_of = [&](int role) CK_LAMBDA {
            return static_cast<const Bits *>(args.operands[role].data) + origins.of[role] +
                   lead * args.copy_pitch;
        };
        const Bits *const weight = row_of(CK_NORMALIZE_WEIGHT), *const bias = row_of(CK_NORMALIZE_BIAS);
        const auto write_run = [&](Own at, int column, const StoredRun<Tag> &weights,
                                   const StoredRun<Tag> &biases) CK_LAMBDA {
            RunOf<T> run = widen<T>(tag, at.template get<StoredRun<Tag>>());
            change(run);
            if (Weighs)
                apply_terms(
                    run, [](int role) CK_LAMBDA { return role == CK_NORMALIZE_WEIGHT || Adds; },
                    [&](int role)
                        CK_LAMBDA { return widen<T>(tag, role == CK_NORMALIZE_WEIGHT ? weights : biases); });
            const Pieces<Bits> to = pieces_at(reinterpret_cast<Bits *>(row), column);
            const StoredRun<Tag> stored = narrow(tag, run);
            if (Dense || (column >= 0 && column + run_length <= args.plan.length))
                to.store(stored);
            else
                for_each_element(to.first, 1, seat.mask_at(column),
                                 [&](int i, Bits *each) CK_LAMBDA { *each = stored[i]; });
        };
        constexpr int batch = Weighs && TermBytes ? TermBytes / sizeof(StoredRun<Tag>) : 1;
        const int leap = seat.team * run_length;
        Own at = cells;
        CK_NO_UNROLL
        for (int left = runs, column = begin; left > 0;
             left -= batch, column += batch * leap, at = at.template of_run<Bits>(batch)) {
            StoredRun<Tag> weights[batch] = {}, biases[batch] = {};
            CK_UNROLL
            for (int k = 0; k < batch; k++) {
                if (Weighs && k < left)
                    weights[k] = pieces_at(weight, column + k * leap).load();
                if (Adds && k < left)
                    biases[k] = pieces_at(bias, column + k * leap).load();
            }
            CK_UNROLL
            for (int k = 0; k < batch; k++)
                if (k < left)
                    write_run(at.template of_run<Bits>(k), column + k * leap, weights[k], biases[k]);
        }
    }

    template <class Change> CK_DEVICE void write_any(bool terms, char *row, Change change) const
    {
        const ck_rows_operand &target = args.operands[CK_NORMALIZE_TARGET];
        for_each_run([&](int k, int column, uint32_t mask) CK_LAMBDA {
            RunOf<T> run = read(CK_NORMALIZE_SOURCE, k, column, mask);
            change(run);
            if (terms)
                weigh(run, k, column, mask);
            with_type_of(CK_NORMALIZE_TARGET, [&](auto tag) CK_LAMBDA {
                auto *const first = reinterpret_cast<typename decltype(tag)::Bits *>(row);
                if constexpr (Dense)
                    store_packed(first + column, 1, run_length, true, narrow(tag, run));
                else
                    store_run(first + int64_t{column} * target.step, target.step, mask, narrow(tag, run));
            });
        });
    }

    template <class Change> CK_DEVICE void write(bool terms, Change change) const
    {
        const ck_rows_operand &target = args.operands[CK_NORMALIZE_TARGET];
        const bool collects = !TermBytes && args.image;
        char *row = static_cast<char *>(target.data) + origins.of[CK_NORMALIZE_TARGET] * target.size;
        if (collects)
            row = shared_memory() + args.image + image_head() +
                  (thread_id() >> args.plan.team_shift) * args.plan.length * target.size;
        if (args.is_plain)
            with_float_type<T>(target.dtype, [&](auto tag) CK_LAMBDA {
                if (terms && has(CK_NORMALIZE_BIAS))
                    write_plain<true, true>(tag, row, change);
                else if (terms && has(CK_NORMALIZE_WEIGHT))
                    write_plain<true, false>(tag, row, change);
                else
                    write_plain<false, false>(tag, row, change);
            });
        else
            write_any(terms, row, change);
        if (collects)
            store_image();
    }

    /* In a model they come from memory, and in a short launch the wait for that would show. */
    CK_DEVICE void prefetch_term(int role) const
    {
        const ck_rows_operand &operand = args.operands[role];
        for_each_run([&](int, int column, uint32_t) CK_LAMBDA {
            prefetch_line(static_cast<const char *>(operand.data) + offset_of(role, column) * operand.size);
        });
    }

    /* A team sums or it waits, so its own loads would leave the memory idle for part of the time. */
    CK_DEVICE void prefetch_source() const
    {
        const ck_rows_operand &source = args.operands[CK_NORMALIZE_SOURCE];
        const int size = source.size;
        if (end > begin)
            prefetch_ahead(source.data, offset_of(CK_NORMALIZE_SOURCE, begin) * size,
                           (end - begin + (block_rows() - 1) * args.plan.length) * size, source.end * size);
    }

    /* Waits for the earlier kernels, and then for the source, and for the weight and the bias if asked. */
    CK_DEVICE void load(bool with_terms) const
    {
        const auto for_each_term = [&](auto visit) CK_LAMBDA {
            CK_UNROLL
            for (int role = CK_NORMALIZE_WEIGHT; role <= CK_NORMALIZE_BIAS; role++)
                if (with_terms && has(role))
                    visit(role);
        };
        if (args.is_short)
            warm_arguments(args);
        for_each_term([&](int role) CK_LAMBDA {
            if (seat.row == 0)
                prefetch_term(role);
        });
        await_earlier_kernels();
        stage(CK_NORMALIZE_SOURCE);
        for_each_term([&](int role) CK_LAMBDA { stage(role); });
        if (args.prefetches && thread_id() == 0)
            prefetch_source();
        await_cells();
    }
};

} // namespace ck

#endif
