/* Maps, reductions, norms and softmax of any views and types, element by element. */
#include "kernels/gpu/convert/indices.hpp"
#include "kernels/gpu/rows/normalize.hpp"
#include "kernels/gpu/rows/steps.hpp"
#include "kernels/tile/partial.h"

namespace ck
{

/* What a position among some dimensions adds to an offset. It needs no array, which would lie in memory. */
CK_DEVICE int64_t strided_offset(const ck_index_space &space, int64_t position, const int64_t *strides)
{
    int64_t offset = 0;
    CK_NO_UNROLL
    for (int d = space.rank - 1; d > 0; d--) {
        const int64_t rest = ck_magic64_divide(space.by_length[d], position);
        offset += (position - rest * space.lengths[d]) * strides[d];
        position = rest;
    }
    return space.rank > 0 ? offset + position * strides[0] : 0;
}

/* The elements of a view that share a position in its first dimensions, numbered by those that follow. */
struct Elements {
    const ck_view &view;
    const ck_index_space &outer, &inner;
    const int64_t position;
    const bool affine = view.desc.affine;
    const int64_t origin = affine ? view.desc.offset + strided_offset(outer, position, view.desc.strides) : 0;

    CK_DEVICE bool find(int64_t item, int64_t &offset) const
    {
        if (affine) {
            offset = origin + strided_offset(inner, item, view.desc.strides + outer.rank);
            return true;
        }
        ck_index index = index_at(outer, position);
        const ck_index last = index_at(inner, item);
        for (int d = 0; d < inner.rank; d++)
            index.at[outer.rank + d] = last.at[d];
        return ck_desc_offset(&view.desc, index.at, &offset);
    }

    CK_DEVICE double load(int64_t item) const
    {
        int64_t offset;
        return find(item, offset) ? ck_view_load_exact(&view, offset) : 0;
    }

    CK_DEVICE void store(int64_t item, double value) const
    {
        int64_t offset;
        if (find(item, offset))
            ck_store_f64(view.dtype, view.data, offset, value);
    }
};

template <class T> CK_DEVICE double apply_in(int function, double a, double b)
{
    Vec<T, 1> x = {{static_cast<T>(a)}};
    if (function < CK_FN_WHERE)
        apply_binary(function, x, Vec<T, 1>{{static_cast<T>(b)}});
    else
        apply_unary(function, x);
    return x[0];
}

/* The values are doubles that the arithmetic holds exactly. */
CK_DEVICE double run_step(const ck_map_step &step, ck_dtype arithmetic, const double *values)
{
    const double a = values[step.arguments[0]], b = values[step.arguments[1]];
    if (step.function == CK_FN_WHERE)
        return a != 0 ? b : values[step.arguments[2]];
    if (step.function == CK_FN_CAST) {
        alignas(double) char stored[sizeof(double)];
        ck_store_f64(static_cast<ck_dtype>(step.dtype), stored, 0, a);
        return ck_load_f64(static_cast<ck_dtype>(step.dtype), stored, 0);
    }
    if (arithmetic == CK_I32)
        return apply_in<int32_t>(step.function, a, b);
    return arithmetic == CK_F32 ? apply_in<float>(step.function, a, b)
                                : apply_in<double>(step.function, a, b);
}

CK_DEVICE void map_element(const ck_map_general_args &args, int64_t item)
{
    const ck_expression &expression = args.expression;
    const int first_step = ck_first_step(&expression);
    const int64_t row = ck_magic64_divide(args.by_columns, item), column = item - row * args.columns.count;
    double values[CK_MAP_VALUES];
    CK_NO_UNROLL
    for (int i = 0; i < first_step + expression.step_count; i++) {
        const double value =
            i < expression.input_count ? Elements{args.views[i], args.rows, args.columns, row}.load(column)
            : i < first_step           ? expression.constants[i - expression.input_count]
                                       : run_step(expression.steps[i - first_step], args.arithmetic, values);
        values[i] = args.arithmetic == CK_F32 ? static_cast<float>(value) : value;
    }
    Elements{args.views[expression.input_count], args.rows, args.columns, row}.store(
        column, values[expression.result]);
}

CK_DEVICE ck_partial reduce_item(const ck_reduction_general_args &args, const Elements &source, int64_t item)
{
    if (args.from)
        return args.from[item * args.kept.count + source.position];
    int64_t offset;
    if (!source.find(item, offset))
        return ck_partial_empty(args.reduce.reduction);
    return {ck_view_load_exact(&source.view, offset), 1};
}

CK_DEVICE void reduce_outputs(const ck_reduction_general_args &args)
{
    const ck_reduce &reduce = args.reduce;
    const auto join = [&](ck_partial a, ck_partial b)
                          CK_LAMBDA { return ck_partial_join(reduce.reduction, reduce.arithmetic, a, b); };
    const int team = 1 << args.team_shift, teams = CK_ROWS_THREADS >> args.team_shift;
    const int member = args.across ? thread_id() / teams : thread_id() % team;
    const int64_t split = block_id() / args.kept_blocks;
    const int64_t output = int64_t{block_id() % args.kept_blocks} * teams +
                           (args.across ? thread_id() % teams : thread_id() / team);
    const int64_t end = output < args.kept.count ? ck_min((split + 1) * args.split_items, args.items) : 0;
    const Elements source = {reduce.src, args.kept, args.summed, output};
    ck_partial found = ck_partial_empty(reduce.reduction);

    await_earlier_kernels();
    CK_NO_UNROLL
    for (int64_t item = split * args.split_items + member; item < end; item += team)
        found = join(found, reduce_item(args, source, item));
    found = join_team(found, args.across ? teams : 1, args.across ? CK_ROWS_THREADS : team,
                      reinterpret_cast<ck_partial *>(shared_memory()), join);
    if (member > 0 || output >= args.kept.count)
        return;
    if (args.to)
        args.to[split * args.kept.count + output] = found;
    else
        ck_reduce_deliver(&reduce, output, index_at(args.kept, output).at, found);
}

/* A thread has one run, in registers. */
struct GeneralRun {
    using Value = double;
    static constexpr int lead = 0;
    static constexpr bool can_replace = true;

    const ck_normalize_general_args &args;
    const Seat seat{args.plan};
    const int column = seat.start_of(seat.chunk) + seat.member * run_length;
    const int end = minimum(seat.start_of(seat.chunk + 1), args.plan.length);
    const uint32_t mask = seat.row < args.plan.rows && column < end ? seat.mask_at(column) : 0;
    RunOf<double> source = read(CK_NORMALIZE_SOURCE);

    CK_DEVICE RunOf<double> read(int role) const
    {
        const Elements elements = {args.views[role], args.rows, args.columns, seat.row};
        RunOf<double> values = {};
        CK_NO_UNROLL
        for (int i = 0; mask >> i & 1; i++)
            values[i] = elements.load(column + i);
        return values;
    }

    template <class Visit> CK_DEVICE void for_each(Visit visit) const
    {
        visit(source);
    }

    CK_DEVICE double fill(double value)
    {
        fill_gaps(source, mask, value);
        return 0;
    }

    template <class Change> CK_DEVICE void replace(Change change)
    {
        change(source);
    }

    CK_DEVICE void negate()
    {
        CK_UNROLL
        for (double &value : source.v)
            value = -value;
    }

    template <class Change> CK_DEVICE void write(bool terms, Change change) const
    {
        RunOf<double> run = source;
        change(run);
        if (terms)
            apply_terms(
                run, [&](int role) CK_LAMBDA { return args.views[role].dtype != CK_NONE; },
                [&](int role) CK_LAMBDA { return read(role); });
        const Elements elements = {args.views[CK_NORMALIZE_TARGET], args.rows, args.columns, seat.row};
        const RunOf<double> results = run;
        CK_NO_UNROLL
        for (int i = 0; mask >> i & 1; i++)
            elements.store(column + i, results[i]);
    }
};

} // namespace ck

CK_KERNEL_RESIDENT(ck_map_general, CK_ROWS_THREADS, 4, ck_map_general_args)
{
    const int64_t first = int64_t{ck::block_id()} * CK_ROWS_THREADS + ck::thread_id();
    for (int64_t item = first; item < args.rows.count * args.columns.count; item += args.threads)
        ck::map_element(args, item);
}

CK_KERNEL_RESIDENT(ck_reduction_general, CK_ROWS_THREADS, 4, ck_reduction_general_args)
{
    ck::admit_next_kernel();
    ck::reduce_outputs(args);
}

CK_KERNEL_RESIDENT(ck_normalize_general, CK_ROWS_THREADS, 4, ck_normalize_general_args)
{
    ck::GeneralRun held = {args};
    if (ck_is_softmax(args.plan.kind))
        ck::Normalizer<ck::GeneralRun, true>{held}.run();
    else
        ck::Normalizer<ck::GeneralRun, false>{held}.run();
}
