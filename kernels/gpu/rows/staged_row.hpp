/* A chunk of a row of a strided view, which waits in shared memory between the passes of normalize.hpp. */
#ifndef CK_GPU_ROWS_STAGED_ROW_HPP
#define CK_GPU_ROWS_STAGED_ROW_HPP

#include "kernels/gpu/rows/staged_loader.hpp"
#include "kernels/gpu/rows/staged_writer.hpp"

namespace ck
{

/*
 * Without `Dense`, rows may start and end inside a run, and operands may have any strides. The weight and
 * bias of a long row come from L2, so a thread asks for `TermBytes` of each at once. It is 0 in the kernels
 * that also take short rows, and only those can collect results in an image. With double, the cells hold
 * f64 even if the source is f32.
 */
template <class T, bool Dense, int TermBytes = 0> struct Staged {
    using Value = T;
    using Own = Cells<CK_ROWS_THREADS>;
    static constexpr bool dense = Dense, can_replace = is_wide<T>;
    static constexpr int most_cells = cells_of_run(sizeof(T));
    /* With double, f32 goes in pairs too, so that a thread has the same elements of every operand. */
    template <class Bits> static constexpr int piece_length = is_wide<T> ? 2 : grain_of<Bits> / sizeof(Bits);
    template <class Bits> using PiecesOf = Pieces<Bits, piece_length<Bits>>;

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
        deals_pieces =
            is_wide<T> && args.is_plain && (widens_source() || misalignment_of(CK_NORMALIZE_SOURCE) == lead);
    }

    /* Of the row, in elements. */
    CK_DEVICE int misalignment_of(int role) const
    {
        const int size = args.operands[role].size;
        const int length = is_wide<T> || size == 4 ? piece_length<uint32_t> : run_length;
        const uint32_t address = reinterpret_cast<uintptr_t>(args.operands[role].data);
        return ((address >> minimum(size / 2, 3)) + static_cast<uint32_t>(origins.of[role])) & (length - 1);
    }

    CK_DEVICE bool widens_source() const
    {
        return is_wide<T> && args.operands[CK_NORMALIZE_SOURCE].dtype == CK_F32;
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

    template <class Bits> CK_DEVICE PiecesOf<Bits> pieces_at(Bits *row, int column) const
    {
        constexpr int length = piece_length<Bits>;
        if (!deals_pieces || column < 0 || column + run_length > end)
            return {row + column, length};
        const int skipped = column < seat.member * run_length, place = seat.member - skipped;
        const int first = column - place * run_length;
        return {row + first + place * length,
                minimum(seat.team - skipped, (end - first) / run_length) * length};
    }

    /* Only a target or a dense source may have 8 bits. A source's type is that of its cells. */
    template <int Role, class Visit> CK_DEVICE void with_type_of(Visit visit) const
    {
        if constexpr (Role == CK_NORMALIZE_TARGET || (Role == CK_NORMALIZE_SOURCE ? Dense : is_wide<T>))
            with_norm_type<T, Role>(args, visit);
        else
            with_float_type<T>(args.operands[Role].dtype, visit);
    }

    template <class Visit> CK_DEVICE void with_source_type(Visit visit) const
    {
        with_type_of<CK_NORMALIZE_SOURCE>(visit);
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

    CK_DEVICE int block_rows() const
    {
        return CK_ROWS_THREADS >> args.plan.team_shift;
    }

    /* Waits for the earlier kernels, and then for the source, and for the weight and the bias if asked. */
    CK_DEVICE void load(bool with_terms) const
    {
        StagedLoader<Staged>{*this}.load(with_terms);
    }

    template <class Change> CK_DEVICE void write(bool terms, Change change) const
    {
        StagedWriter<Staged, TermBytes>{*this}.write(terms, change);
    }
};

} // namespace ck

#endif
