/* The warps of a strip kernel that write, and the weight and bias that they keep in shared memory. */
#ifndef CK_GPU_ROWS_STRIP_WRITER_HPP
#define CK_GPU_ROWS_STRIP_WRITER_HPP

#include "kernels/gpu/rows/strip_share.hpp"

namespace ck
{

/* What a row's elements become. read(role) gives a run of the source, or of a term if has(role). */
template <class T, bool Softmax, class Has, class Read>
CK_DEVICE auto normalized(const ck_strip_args &args, RowScaling<T, Softmax> scaling, Has has, Read read)
{
    auto run = read(CK_NORMALIZE_SOURCE);
    if (Softmax) {
        CK_UNROLL
        for (T &value : run.v)
            value = fused<T>(value, args.sign, -scaling.centre);
        scaling.centre = 0;
    }
    scaling.apply(args.rows.plan, run);
    if (!Softmax)
        apply_terms(run, has, read);
    return run;
}

/* They are the block's first threads. */
template <class T, bool Softmax> struct StripWriter {
    template <class Target> static constexpr int length_for = CK_ROWS_PIECE / sizeof(typename Target::Bits);

    const Strip &strip;
    const ck_strip_args &args = strip.args;
    StripBoard<T, Softmax> &board = StripBoard<T, Softmax>::own();

    /* Loads the terms that this step's pass keeps, for rows with any head. */
    CK_DEVICE void renew_terms(uint32_t step) const
    {
        const ck_strip_place place = strip.place_of(step);
        const StripRow row(args, strip.row_in(place.turn));
        const int begin = strip.start_of(place.first_written);
        hopper::partial_barrier<CK_STRIP_WRITERS>();
        CK_UNROLL
        for (int term = 0; term < 2; term++) {
            const int role = CK_NORMALIZE_WEIGHT + term;
            const int kept = role == args.last_term ? args.kept : args.held;
            const int end = minimum(strip.start_of(minimum(place.first_written + kept, place.end_written)) +
                                        CK_STRIP_MOST_HEAD,
                                    args.rows.plan.length - run_length);
            const Cover cover(row.address(role, begin), (end - begin) * args.rows.operands[role].size);
            CK_NO_UNROLL
            for (uint32_t at = thread_id() * CK_ROWS_PIECE; at < cover.bytes;
                 at += CK_STRIP_WRITERS * CK_ROWS_PIECE)
                copy_async(shared_memory() + args.term_places[term] + at, cover.first + at, true);
        }
        hopper::wait_for_copies();
        hopper::partial_barrier<CK_STRIP_WRITERS>();
    }

    /* Asks for the streamed term of all of this thread's runs at once. They have that length. */
    CK_DEVICE void prefetch_term(const StripStep &step, int length) const
    {
        const char *const term = args.last_term == CK_NORMALIZE_BIAS ? step.terms[1] : step.terms[0];
        CK_NO_UNROLL
        for (int at = thread_id() * length; at < step.columns; at += CK_STRIP_WRITERS * length)
            hopper::prefetch_line_to_l1(term + (at + length) * args.rows.operands[args.last_term].size);
    }

    template <class Target> CK_DEVICE StripShare take_share(const StripStep &step, const char *stage) const
    {
        using Bits = typename Target::Bits;
        using Other = std::conditional_t<sizeof(Bits) == 2, TypeTag<CK_F32, float, uint32_t>,
                                         TypeTag<CK_F16, uint16_t>>;
        if (is_wide<T> || args.rows.operands[CK_NORMALIZE_SOURCE].size == sizeof(Bits))
            return StripShare::of<Target, length_for<Target>>(stage + step.shift, step.columns);
        return StripShare::of<Other, length_for<Target>>(stage + step.shift, step.columns);
    }

    template <class Target, class Run>
    static CK_DEVICE void store_run(Target target, const StripStep &step, int column, const Run &run)
    {
        hopper::store_piece(step.target + column * sizeof(typename Target::Bits),
                            bit_cast<Piece>(narrow(target, run)), hopper::Eviction::first);
    }

    /* Where there are so many operands, all of one type. */
    template <int Roles, class Target>
    CK_DEVICE void write_alike(Target target, const StripStep &step, const StripShare &source) const
    {
        constexpr int length = length_for<Target>;
        const auto scaling = board.scaling_of(step.turn);
        StripShare shares[CK_NORMALIZE_ROLES] = {source};
        CK_UNROLL
        for (int role = CK_NORMALIZE_WEIGHT; role < Roles; role++)
            shares[role] =
                StripShare::of<Target, length>(step.terms[role == CK_NORMALIZE_BIAS], step.columns);
        const auto has = [](int role) CK_LAMBDA { return role < Roles; };
        CK_UNROLL
        for (int run = 0; run < StripShare::pieces; run++) {
            const auto read = [&](int role) CK_LAMBDA {
                return widen<T>(target, shares[role].template at<Target, length>(run));
            };
            if (const int column = StripShare::column_of<length>(run); column < step.columns)
                store_run(target, step, column, normalized(args, scaling, has, read));
        }
    }

    template <class Target>
    CK_DEVICE void write_mixed(Target target, const StripStep &step, StripShare source) const
    {
        constexpr int length = length_for<Target>;
        const auto scaling = board.scaling_of(step.turn);
        const auto has = [&](int role) CK_LAMBDA { return args.rows.operands[role].dtype != CK_NONE; };
        CK_NO_UNROLL
        for (int column = thread_id() * length; column < step.columns; column += CK_STRIP_WRITERS * length) {
            const auto read = [&](int role) CK_LAMBDA {
                const char *const term = step.terms[role == CK_NORMALIZE_BIAS];
                Vec<T, length> values;
                with_float_type<T>(args.rows.operands[role].dtype, [&](auto tag) CK_LAMBDA {
                    using Tag = decltype(tag);
                    const uint32_t offset = column * sizeof(typename Tag::Bits);
                    values =
                        widen<T>(tag, role == CK_NORMALIZE_SOURCE ? source.pop<Tag, length>()
                                                                  : run_after<Tag, length>(term, offset));
                });
                return values;
            };
            store_run(target, step, column, normalized(args, scaling, has, read));
        }
    }

    template <class Target>
    CK_DEVICE void write_chunk(Target target, const StripStep &step, const StripShare &source) const
    {
        if (args.alike_roles == CK_NORMALIZE_ROLES && !Softmax)
            write_alike<CK_NORMALIZE_ROLES>(target, step, source);
        else if (args.alike_roles == CK_NORMALIZE_BIAS && !Softmax)
            write_alike<CK_NORMALIZE_BIAS>(target, step, source);
        else if (args.alike_roles == CK_NORMALIZE_WEIGHT)
            write_alike<CK_NORMALIZE_WEIGHT>(target, step, source);
        else
            write_mixed(target, step, source);
    }

    /* Writes keep step with the loads. In bursts, they would use up the loads that hide the wait for a row.
     */
    template <class Target> CK_DEVICE void run(Target target) const
    {
        hopper::Ring ring = strip.ring(), newest = ring;
        newest.skip(args.lead);
        ShareQueue queue;
        CK_NO_UNROLL
        for (uint32_t number = 0; number < strip.steps_to_take();
             number++, ring.advance(), newest.advance()) {
            ring.wait_until_full();
            const uint32_t due = number - CK_STRIP_QUEUE;
            const StripStep step = board.step(number < CK_STRIP_QUEUE ? number : due);
            const bool writes = number >= CK_STRIP_QUEUE && step.writes;
            if (!Softmax && writes && step.streams_term)
                prefetch_term(step, length_for<Target>);
            newest.wait_until_full();
            StripShare share = take_share<Target>(board.step(number), ring.data());
            hopper::barrier_arrive(ring.empty());
            share = queue.exchange(share);
            if (!writes)
                continue;
            if (CK_RARELY(!Softmax && step.renews_terms))
                renew_terms(due);
            if (step.measures)
                board.scaled.await(step.turn);
            if (step.columns > 0)
                write_chunk(target, step, share);
        }
    }
};

} // namespace ck

#endif
