/* Norms and softmax of patches, as kernels/tile/patch_args.h lays them out. */
#ifndef CK_GPU_ROWS_PATCH_HPP
#define CK_GPU_ROWS_PATCH_HPP

#include "kernels/gpu/rows/one_pass.hpp"
#include "kernels/gpu/rows/patch_seat.hpp"
#include "kernels/gpu/rows/shared_terms.hpp"

namespace ck
{

/* In place of a type: each run looks it up. */
struct Mixed {
};

template <int Count> using Counted = std::integral_constant<int, Count>;

/* `Tag` is the type of both the source and the target, unless they are Mixed. */
template <class T, class Tag, bool Alone> struct HeldInPatch {
    using Value = T;
    static constexpr int lead = 0;
    static constexpr bool can_replace = is_wide<T> && !std::is_same_v<Tag, Mixed>;
    static constexpr bool reads_slowly = !is_wide<T>; /* in f64 the arithmetic takes longer than the reads */

    const PatchSeat<T, Alone> seat;
    const bool has_row;
    const int columns;
    const BoxRow source;
    BoxRow target = {seat.patch.args.boxes[CK_NORMALIZE_TARGET], nullptr};
    int panel_begin = 0, panel_end = columns;

    template <int Role, class Visit> CK_DEVICE void with_type_of(Visit visit) const
    {
        if constexpr (std::is_same_v<Tag, Mixed>)
            with_norm_type<T, Role>(seat.patch.args.rows, visit);
        else
            visit(Tag{});
    }

    template <int Count, class Visit> static CK_DEVICE void visit_rest(int column, int end, Visit visit)
    {
        if (end & Count)
            visit(column, Counted<Count>{});
        if constexpr (Count > 1)
            visit_rest<Count / 2>(column + (end & Count), end, visit);
    }

    /* Calls visit(column, count) for this thread's runs. A short one comes in parts. */
    template <class Visit> CK_DEVICE void walk(int begin, int end, Visit visit) const
    {
        if (!has_row)
            return;
        int column = begin + seat.member * run_length;
        CK_NO_UNROLL
        for (; column <= end - run_length; column += seat.team * run_length)
            visit(column, Counted<run_length>{});
        if constexpr (Alone) {
            if (column < end)
                visit_rest<run_length / 2>(column, end, visit);
        } else {
            CK_NO_UNROLL
            for (; column < end; column++)
                visit(column, Counted<1>{});
        }
    }

    template <class Visit> CK_DEVICE void for_each(Visit visit) const
    {
        with_type_of<CK_NORMALIZE_SOURCE>([&](auto tag) CK_LAMBDA {
            walk(0, columns, [&](int column, auto count) CK_LAMBDA {
                visit(source.template get<T, decltype(count)::value>(tag, column));
            });
        });
    }

    CK_DEVICE T fill(T) const
    {
        return 0;
    }

    template <class Change> CK_DEVICE void replace(Change change) const
    {
        walk(0, columns, [&](int column, auto count) CK_LAMBDA {
            auto values = source.template get<T, decltype(count)::value>(Tag{}, column);
            change(values);
            source.put(Tag{}, column, values);
        });
    }

    /* Only the panel's columns, to its box. */
    template <class Change> CK_DEVICE void write(bool has_terms, Change change) const
    {
        const SharedTerms<T> terms;
        walk(panel_begin, panel_end, [&](int column, auto count) CK_LAMBDA {
            constexpr int length = decltype(count)::value;
            Vec<T, length> values;
            with_type_of<CK_NORMALIZE_SOURCE>(
                [&](auto tag) CK_LAMBDA { values = source.template get<T, length>(tag, column); });
            change(values);
            if (has_terms)
                terms.template apply<(length == 1 || is_wide<T> ? 1 : 2)>(values, column);
            with_type_of<CK_NORMALIZE_TARGET>([&](auto tag) CK_LAMBDA { target.put(tag, column, values); });
        });
    }
};

/* A tiny row in registers. Its length must be a constant. */
template <class T> struct HeldTiny {
    using Value = T;
    static constexpr int lead = 0;
    static constexpr bool can_replace = is_wide<T>, reads_slowly = false;

    const PatchSeat<T, true> seat;
    const int columns;
    const BoxRow target;
    Vec<T, 1> elements[most_tiny_length] = {};

    template <class Visit> CK_DEVICE void for_each_column(Visit visit) const
    {
        CK_UNROLL
        for (int column = 0; column < most_tiny_length; column++)
            if (column < columns)
                visit(column);
    }

    CK_DEVICE void read(const BoxRow &source)
    {
        with_norm_type<T, CK_NORMALIZE_SOURCE>(seat.patch.args.rows, [&](auto tag) CK_LAMBDA {
            for_each_column([&](int column) CK_LAMBDA { elements[column] = source.get<T, 1>(tag, column); });
        });
    }

    template <class Visit> CK_DEVICE void for_each(Visit visit) const
    {
        for_each_column([&](int column) CK_LAMBDA { visit(elements[column]); });
    }

    static CK_DEVICE T fill(T)
    {
        return 0;
    }

    template <class Change> CK_DEVICE void replace(Change change)
    {
        for_each_column([&](int column) CK_LAMBDA { change(elements[column]); });
    }

    template <class Change> CK_DEVICE void write(bool has_terms, Change change)
    {
        const SharedTerms<T> terms;
        for_each_column([&](int column) CK_LAMBDA {
            change(elements[column]);
            if (has_terms)
                terms.apply(elements[column], column);
        });
        with_norm_type<T, CK_NORMALIZE_TARGET>(seat.patch.args.rows, [&](auto tag) CK_LAMBDA {
            for_each_column([&](int column) CK_LAMBDA { target.put(tag, column, elements[column]); });
        });
    }
};

template <class T, bool Softmax> struct PatchNormalizer {
    const Patch &patch;
    const ck_patch_args &args = patch.args;
    const RowOrigins origins{args.rows, patch.first_row, false};
    const PatchBox<CK_NORMALIZE_SOURCE> source = patch.box_of<CK_NORMALIZE_SOURCE>(origins, 0, patch.columns);

    CK_DEVICE void load(bool with_terms) const
    {
        source.stage();
        if (!Softmax && with_terms)
            SharedTerms<T>{}.template stage<4>(args.rows.operands, patch.start_of(patch.chunk),
                                               patch.columns);
        await_cells();
        barrier();
        if (Softmax && parameter_of<T>(patch.plan) < 0) {
            source.negate();
            barrier();
        }
    }

    CK_DEVICE PatchBox<CK_NORMALIZE_TARGET> panel_from(int column) const
    {
        return patch.box_of<CK_NORMALIZE_TARGET>(origins, column,
                                                 minimum(patch.columns - column, args.panel_length));
    }

    template <class Visit> CK_DEVICE void with_common_type(Visit visit) const
    {
        const int type = args.rows.operands[CK_NORMALIZE_SOURCE].dtype;
        if (type != args.rows.operands[CK_NORMALIZE_TARGET].dtype ||
            (is_wide<T> ? type != CK_F64 : type > CK_BF16))
            return visit(Mixed{});
        with_float_type<T>(type, visit);
    }

    /* Of whole rows, in one panel. Tiny rows have code for their own length. */
    CK_DEVICE void run_alone() const
    {
        const auto panel = panel_from(0);
        const auto run_rows = [&](auto hold) CK_LAMBDA {
            CK_NO_UNROLL
            for (int row = thread_id(); row < patch.rows; row += CK_ROWS_THREADS) {
                auto held = hold(BoxRow::of(source, row), BoxRow::of(panel, row));
                OnePassNormalizer<decltype(held), Softmax> normalizer{{held}};
                normalizer.measure();
                normalizer.write();
            }
        };
        if (patch.columns <= most_tiny_length)
            with_length<most_tiny_length>(patch.columns, [&](int columns) CK_LAMBDA {
                run_rows([&](BoxRow from, BoxRow to) CK_LAMBDA {
                    HeldTiny<T> held = {{patch}, columns, to};
                    held.read(from);
                    return held;
                });
            });
        else
            with_common_type([&](auto tag) CK_LAMBDA {
                run_rows([&](BoxRow from, BoxRow to) CK_LAMBDA {
                    return HeldInPatch<T, decltype(tag), true>{{patch}, true, patch.columns, from, to};
                });
            });
        barrier();
        panel.store_lines();
    }

    /* settle(normalizer) finds the moments of the thread's row, and says whether the block is to write. */
    template <class Settle> CK_DEVICE void run_in_teams(Settle settle) const
    {
        with_common_type([&](auto tag) CK_LAMBDA {
            HeldInPatch<T, decltype(tag), false> held = {
                {patch}, patch.row < patch.rows, patch.columns, BoxRow::of(source, patch.row)};
            OnePassNormalizer<decltype(held), Softmax> normalizer{{held}};
            if (!settle(normalizer))
                return;
            CK_NO_UNROLL
            for (int column = 0; column < patch.columns; column = held.panel_end) {
                const auto panel = panel_from(column);
                held.target.first = BoxRow::of(panel, patch.row, column).first;
                held.panel_begin = column;
                held.panel_end = minimum(column + args.panel_length, patch.columns);
                if (column > 0)
                    barrier();
                normalizer.write();
                barrier();
                panel.store_lines();
            }
        });
    }
};

} // namespace ck

#endif
