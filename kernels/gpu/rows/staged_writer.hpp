/* Weighs and stores the results of a row of staged_row.hpp. */
#ifndef CK_GPU_ROWS_STAGED_WRITER_HPP
#define CK_GPU_ROWS_STAGED_WRITER_HPP

#include "kernels/gpu/rows/image.hpp"
#include "kernels/gpu/rows/normalize.hpp"

namespace ck
{

template <class Held, int TermBytes> struct StagedWriter {
    using T = typename Held::Value;
    using Own = typename Held::Own;

    const Held &held;
    const ck_normalize_args &args = held.args;

    template <class Bits>
    CK_DEVICE Packed<Bits, run_length> stored_run(int role, int k, int column, uint32_t mask) const
    {
        const ck_rows_operand &operand = args.operands[role];
        if (role == CK_NORMALIZE_SOURCE || (Held::dense && args.stages_terms))
            return held.cells_of(role).template of_run<Bits>(k).template get<Packed<Bits, run_length>>();
        return Held::dense       ? load_whole<Bits>(operand, held.offset_of(role, column))
               : args.copy_pitch ? load_whole<Bits>(operand, held.lead * args.copy_pitch + column)
                                 : load_run<Bits>(operand, held.offset_of(role, column), mask);
    }

    template <int Role> CK_DEVICE RunOf<T> read(int k, int column, uint32_t mask) const
    {
        RunOf<T> run;
        held.template with_type_of<Role>([&](auto tag) CK_LAMBDA {
            run = widen<T>(tag, stored_run<typename decltype(tag)::Bits>(Role, k, column, mask));
        });
        return run;
    }

    /* Where the two have one type, the load of the bias need not wait for that of the weight. */
    CK_DEVICE void weigh(RunOf<T> &run, int k, int column, uint32_t mask) const
    {
        const int type = args.operands[CK_NORMALIZE_BIAS].dtype;
        if (type == CK_NONE || type != args.operands[CK_NORMALIZE_WEIGHT].dtype)
            return apply_terms(
                run, [&](int role) CK_LAMBDA { return held.has(role); },
                [&](int role) CK_LAMBDA {
                    return role == CK_NORMALIZE_WEIGHT ? read<CK_NORMALIZE_WEIGHT>(k, column, mask)
                                                       : read<CK_NORMALIZE_BIAS>(k, column, mask);
                });
        held.template with_type_of<CK_NORMALIZE_BIAS>([&](auto tag) CK_LAMBDA {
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
        const int64_t first = target.offset + int64_t{block_id()} * (held.block_rows() * args.plan.length);
        return static_cast<char *>(target.data) + first * target.size;
    }

    CK_DEVICE int image_head() const
    {
        return reinterpret_cast<uintptr_t>(first_result()) % CK_ROWS_PIECE;
    }

    CK_DEVICE void store_image() const
    {
        const uint32_t rows =
            minimum<uint32_t>(args.plan.rows - block_id() * held.block_rows(), held.block_rows());
        const int bytes = rows * args.plan.length * args.operands[CK_NORMALIZE_TARGET].size;
        barrier();
        Image{shared_memory() + args.image, image_head(), bytes}.store_to(first_result());
    }

    template <class Bits>
    CK_DEVICE void store_plain(char *row, int column, const Packed<Bits, run_length> &stored) const
    {
        const auto to = held.pieces_at(reinterpret_cast<Bits *>(row), column);
        if (Held::dense || (column >= 0 && column + run_length <= args.plan.length))
            to.store(stored);
        else
            for_each_element(to.first, 1, held.seat.mask_at(column),
                             [&](int i, Bits *each) CK_LAMBDA { *each = stored[i]; });
    }

    /* `Tag` is the type of the cells. The target has it too, unless it `Converts`. */
    template <bool Converts, bool Weighs, bool Adds, class Tag, class TermTag, class Change>
    CK_DEVICE void write_runs(Tag tag, TermTag term_tag, char *row, Change change) const
    {
        using Bits = typename Tag::Bits;
        using Terms = StoredRun<TermTag>;
        const auto row_of = [&](int role) CK_LAMBDA {
            return static_cast<const typename TermTag::Bits *>(args.operands[role].data) +
                   held.origins.of[role] + held.lead * args.copy_pitch;
        };
        const auto *const weight = row_of(CK_NORMALIZE_WEIGHT), *const bias = row_of(CK_NORMALIZE_BIAS);
        const auto write_run = [&](Own at, int column, const Terms &weights, const Terms &biases) CK_LAMBDA {
            RunOf<T> run = widen<T>(tag, at.template get<StoredRun<Tag>>());
            change(run);
            if (Weighs)
                apply_terms(
                    run, [](int role) CK_LAMBDA { return role == CK_NORMALIZE_WEIGHT || Adds; },
                    [&](int role) CK_LAMBDA {
                        return widen<T>(term_tag, role == CK_NORMALIZE_WEIGHT ? weights : biases);
                    });
            const auto store_as = [&](auto target)
                                      CK_LAMBDA { store_plain(row, column, narrow(target, run)); };
            if constexpr (Converts)
                held.template with_type_of<CK_NORMALIZE_TARGET>(store_as);
            else
                store_as(tag);
        };
        /* A batch that converts would spill. */
        constexpr int batch = Weighs && TermBytes && !Converts ? TermBytes / sizeof(Terms) : 1;
        const int leap = held.seat.team * run_length;
        Own at = held.cells;
        CK_NO_UNROLL
        for (int left = held.runs, column = held.begin; left > 0;
             left -= batch, column += batch * leap, at = at.template of_run<Bits>(batch)) {
            Terms weights[batch] = {}, biases[batch] = {};
            CK_UNROLL
            for (int k = 0; k < batch; k++) {
                if (Weighs && k < left)
                    weights[k] = held.pieces_at(weight, column + k * leap).load();
                if (Adds && k < left)
                    biases[k] = held.pieces_at(bias, column + k * leap).load();
            }
            CK_UNROLL
            for (int k = 0; k < batch; k++)
                if (k < left)
                    write_run(at.template of_run<Bits>(k), column + k * leap, weights[k], biases[k]);
        }
    }

    /* The usual case chooses its types and accesses once, and not for each run. */
    template <bool Converts, class Tag, class Change>
    CK_DEVICE void write_plain(Tag tag, bool terms, char *row, Change change) const
    {
        const auto weigh_by = [&](auto term_tag) CK_LAMBDA {
            if (held.has(CK_NORMALIZE_BIAS))
                write_runs<Converts, true, true>(tag, term_tag, row, change);
            else
                write_runs<Converts, true, false>(tag, term_tag, row, change);
        };
        if (!terms || !held.has(CK_NORMALIZE_WEIGHT))
            write_runs<Converts, false, false>(tag, tag, row, change);
        else if (CK_USUALLY(Tag::dtype == CK_F32 || args.operands[CK_NORMALIZE_WEIGHT].dtype != CK_F32))
            weigh_by(tag);
        else
            weigh_by(TypeTag<CK_F32, float, uint32_t>{});
    }

    template <class Change> CK_DEVICE void write_any(bool terms, char *row, Change change) const
    {
        const ck_rows_operand &target = args.operands[CK_NORMALIZE_TARGET];
        held.for_each_run([&](int k, int column, uint32_t mask) CK_LAMBDA {
            RunOf<T> run = read<CK_NORMALIZE_SOURCE>(k, column, mask);
            change(run);
            if (terms)
                weigh(run, k, column, mask);
            held.template with_type_of<CK_NORMALIZE_TARGET>([&](auto tag) CK_LAMBDA {
                auto *const first = reinterpret_cast<typename decltype(tag)::Bits *>(row);
                if constexpr (Held::dense)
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
        char *row = static_cast<char *>(target.data) + held.origins.of[CK_NORMALIZE_TARGET] * target.size;
        if (collects)
            row = shared_memory() + args.image + image_head() +
                  (thread_id() >> args.plan.team_shift) * args.plan.length * target.size;
        if (args.is_plain)
            with_float_type<T>(args.operands[CK_NORMALIZE_SOURCE].dtype, [&](auto tag) CK_LAMBDA {
                if (CK_USUALLY(target.dtype == decltype(tag)::dtype))
                    write_plain<false>(tag, terms, row, change);
                else
                    write_plain<true>(tag, terms, row, change);
            });
        else
            write_any(terms, row, change);
        if (collects)
            store_image();
    }
};

} // namespace ck

#endif
