/* Fills the cells of a row of staged_row.hpp. */
#ifndef CK_GPU_ROWS_STAGED_LOADER_HPP
#define CK_GPU_ROWS_STAGED_LOADER_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/gpu/rows/normalize.hpp"

namespace ck
{

template <class Held> struct StagedLoader {
    using T = typename Held::Value;
    using Own = typename Held::Own;

    const Held &held;
    const ck_normalize_args &args = held.args;

    /* Of a contiguous row that is aligned otherwise than its runs. Asynchronous copies cannot shift. */
    template <class Bits> CK_DEVICE void stage_shifted(int role, const Bits *first) const
    {
        constexpr int batch = sizeof(Bits) == 2 ? 2 : 1; /* more would spill */
        const int leap = held.seat.team * run_length;
        CK_NO_UNROLL
        for (int k = batch; k < held.runs; k++)
            prefetch_line(first + k * leap);
        Own to = held.cells_of(role);
        CK_NO_UNROLL
        for (int left = held.runs; left > 0;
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

    /* Of a contiguous source in f32, to the first half of each cell. */
    CK_DEVICE void stage_pairs() const
    {
        const auto *const row = static_cast<const float *>(args.operands[CK_NORMALIZE_SOURCE].data) +
                                held.origins.of[CK_NORMALIZE_SOURCE];
        const bool aligned = held.misalignment_of(CK_NORMALIZE_SOURCE) == held.lead;
        held.for_each_run([&](int k, int column, uint32_t mask) CK_LAMBDA {
            const Own to = held.cells.template of_run<double>(k);
            const auto run = held.pieces_at(row, column);
            if (aligned && mask == whole_run) {
                CK_UNROLL
                for (int i = 0; i < Held::most_cells; i++)
                    stage_piece<2 * sizeof(float)>(to.from(i).first, run.first + i * run.pitch);
            } else {
                CK_UNROLL
                for (int i = 0; i < run_length; i++)
                    if (mask >> i & 1)
                        stage_piece<sizeof(float)>(to.from(i / 2).first + i % 2 * sizeof(float),
                                                   run.first + i / 2 * run.pitch + i % 2);
            }
        });
    }

    CK_DEVICE void widen_pairs() const
    {
        held.template for_each_held<double>([](Own at) CK_LAMBDA {
            RunOf<double> run;
            CK_UNROLL
            for (int i = 0; i < run_length; i += 2) {
                const auto pair = at.from(i / 2).template get<Vec<float, 2>>();
                run[i] = pair[0];
                run[i + 1] = pair[1];
            }
            at.put(run);
        });
    }

    CK_DEVICE void stage(int role) const
    {
        const ck_rows_operand &operand = args.operands[role];
        const auto stage_as = [&](auto bits) CK_LAMBDA {
            using Bits = decltype(bits);
            const Bits *data = static_cast<const Bits *>(operand.data);
            const bool aligned = operand.step == 1 && is_aligned(data + held.offset_of(role, held.begin));
            const int64_t row = held.origins.of[role];
            const bool inner = operand.step == 1 && row - run_length >= operand.begin &&
                               row + args.plan.length + ShiftedRun<Bits>::reach <= operand.end;
            if (Held::dense || (inner && aligned)) {
                const Bits *const first = data + row;
                Own to = held.cells_of(role);
                CK_NO_UNROLL
                for (int column = held.begin; column < held.end;
                     column += held.seat.team * run_length, to = to.template of_run<Bits>(1)) {
                    const auto run = held.pieces_at(first, column);
                    to.stage(run.first, run.pitch);
                }
                return;
            }
            if (inner)
                return stage_shifted(role, data + row + held.begin);
            held.for_each_run([&](int k, int column, uint32_t mask) CK_LAMBDA {
                const Own to = held.cells_of(role).template of_run<Bits>(k);
                const auto run = held.pieces_at(data + row, column);
                if (aligned && mask == whole_run)
                    to.stage(run.first, run.pitch);
                else
                    to.put(load_run<Bits>(operand, held.offset_of(role, column), mask));
            });
        };
        if constexpr (is_wide<T>) {
            if (held.widens_source())
                return stage_pairs();
            stage_as(uint64_t{});
        } else if (operand.size == 4) {
            stage_as(uint32_t{});
        } else if (CK_USUALLY(!Held::dense || operand.size == 2)) {
            stage_as(uint16_t{});
        } else if constexpr (Held::dense) {
            stage_as(uint8_t{});
        }
    }

    /* In a model they come from memory, and in a short launch the wait for that would show. */
    CK_DEVICE void prefetch_term(int role) const
    {
        const ck_rows_operand &operand = args.operands[role];
        held.for_each_run([&](int, int column, uint32_t) CK_LAMBDA {
            prefetch_line(static_cast<const char *>(operand.data) +
                          held.offset_of(role, column) * operand.size);
        });
    }

    /* A team sums or it waits, so its own loads would leave the memory idle for part of the time. */
    CK_DEVICE void prefetch_source() const
    {
        const ck_rows_operand &source = args.operands[CK_NORMALIZE_SOURCE];
        const int size = source.size;
        if (held.end > held.begin)
            prefetch_ahead(source.data, held.offset_of(CK_NORMALIZE_SOURCE, held.begin) * size,
                           (held.end - held.begin + (held.block_rows() - 1) * args.plan.length) * size,
                           source.end * size);
    }

    CK_DEVICE void load(bool with_terms) const
    {
        const auto for_each_term = [&](auto visit) CK_LAMBDA {
            CK_UNROLL
            for (int role = CK_NORMALIZE_WEIGHT; role <= CK_NORMALIZE_BIAS; role++)
                if (with_terms && held.has(role))
                    visit(role);
        };
        if (args.is_short)
            warm_arguments(args);
        for_each_term([&](int role) CK_LAMBDA {
            if (held.seat.row == 0)
                prefetch_term(role);
        });
        await_earlier_kernels();
        stage(CK_NORMALIZE_SOURCE);
        for_each_term([&](int role) CK_LAMBDA { stage(role); });
        if (args.prefetches && thread_id() == 0)
            prefetch_source();
        await_cells();
        if constexpr (is_wide<T>) {
            if (held.widens_source())
                widen_pairs();
        }
    }
};

} // namespace ck

#endif
