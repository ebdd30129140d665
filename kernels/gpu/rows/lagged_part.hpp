/* The second read of a lagged kernel, which writes a part of a contiguous row. */
#ifndef CK_GPU_ROWS_LAGGED_PART_HPP
#define CK_GPU_ROWS_LAGGED_PART_HPP

#include "kernels/gpu/rows/lagged_chunk.hpp"

namespace ck
{

CK_DEVICE uint32_t shift_of(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % CK_ROWS_PIECE;
}

/* So many elements of an input at any alignment, as the pieces that they touch. */
template <class Tag, int Length> struct Window {
    using Bits = typename Tag::Bits;
    static constexpr int words = sizeof(Bits) * Length / 4, count = (words + 3) / 4;

    Vec<Piece, count + 1> pieces;

    CK_DEVICE void request(const Bits *first)
    {
        const char *const from = reinterpret_cast<const char *>(first) - shift_of(first);
        CK_UNROLL
        for (int i = 0; i <= count; i++)
            if (i < count || shift_of(first) + 4 * words > count * CK_ROWS_PIECE)
                pieces[i] = hopper::load_global<Piece>(from + i * CK_ROWS_PIECE);
    }

    /* Moves them to the front, which frees the registers of the last piece. */
    CK_DEVICE void align(const Bits *first)
    {
        if (shift_of(first) == 0)
            return;
        const auto shifted = shifted_words<words, sizeof(Bits)>(pieces, shift_of(first));
        CK_UNROLL
        for (int i = 0; i < words; i++)
            pieces[i / 4][i % 4] = shifted[i];
    }

    template <class T> CK_DEVICE Vec<T, Length> values() const
    {
        return widen<T>(Tag{}, bit_cast<Packed<Bits, Length>>(first_words<words>(pieces)));
    }
};

/*
 * A run is an aligned piece of the target, and they start with a line of the cache. The columns before the
 * first are the head. Those after the last are the tail, which has room for the inputs' windows to reach
 * into.
 */
template <class T, bool Softmax> struct LaggedPart {
    const ck_normalize_lagged_args &args;
    const int part;
    const RowOrigins origins;
    const RowScaling<T, Softmax> &scaling; /* in shared memory, once await() has returned */

    CK_DEVICE const ck_rows_operand &operand(int role) const
    {
        return args.rows.operands[role];
    }

    CK_DEVICE bool has(int role) const
    {
        return !Softmax && operand(role).dtype != CK_NONE;
    }

    template <class Tag> CK_DEVICE typename Tag::Bits *start_of(Tag, int role) const
    {
        return static_cast<typename Tag::Bits *>(operand(role).data) + origins.of[role];
    }

    template <class Target> CK_DEVICE int head_of(Target tag) const
    {
        return -reinterpret_cast<uintptr_t>(start_of(tag, CK_NORMALIZE_TARGET)) % CK_LAGGED_LINE /
               sizeof(typename Target::Bits);
    }

    /* Runs start before this column. */
    template <class Target> CK_DEVICE int limit_of(Target) const
    {
        return args.rows.plan.length - CK_ROWS_PIECE / sizeof(typename Target::Bits) - run_length;
    }

    template <class Run, class Has, class Read> CK_DEVICE void change(Run &run, Has has, Read read) const
    {
        if (Softmax) {
            CK_UNROLL
            for (T &value : run.v)
                value *= args.sign;
        }
        scaling.apply(args.rows.plan, run);
        if (!Softmax)
            apply_terms(run, has, read);
    }

    /*
     * A thread's runs from this column on, which it asks for at once. With `Alike` the source has the
     * target's type and alignment. has(role) and is_inside(k) are constants in the usual case.
     */
    template <bool Alike, int Batch, class Source, class Target, class Term, class Has, class Inside,
              class Await>
    CK_DEVICE void write_batch(int column, Has has, Inside is_inside, Await await) const
    {
        constexpr int length = CK_ROWS_PIECE / sizeof(typename Target::Bits), leap = CK_ROWS_THREADS * length;
        const auto *const source = start_of(Source{}, CK_NORMALIZE_SOURCE) + column;
        const auto *const weight = start_of(Term{}, CK_NORMALIZE_WEIGHT) + column;
        const auto *const bias = start_of(Term{}, CK_NORMALIZE_BIAS) + column;
        auto *const target = start_of(Target{}, CK_NORMALIZE_TARGET) + column;
        Window<Source, length> sources[Batch];
        Window<Term, length> weights[Batch], biases[Batch];
        const auto for_each = [&](auto visit) CK_LAMBDA {
            CK_UNROLL
            for (int k = 0; k < Batch; k++)
                if (is_inside(k))
                    visit(k);
        };
        for_each([&](int k) CK_LAMBDA {
            if (Alike)
                sources[k].pieces[0] = hopper::load_piece(source + k * leap, hopper::Eviction::first);
            else
                sources[k].request(source + k * leap);
            if (has(CK_NORMALIZE_WEIGHT))
                weights[k].request(weight + k * leap);
            if (has(CK_NORMALIZE_BIAS))
                biases[k].request(bias + k * leap);
        });
        await();
        CK_UNROLL
        for (int k = 0; k < Batch; k++) {
            if (!Alike)
                sources[k].align(source);
            if (has(CK_NORMALIZE_WEIGHT))
                weights[k].align(weight);
            if (has(CK_NORMALIZE_BIAS))
                biases[k].align(bias);
        }
        for_each([&](int k) CK_LAMBDA {
            auto run = sources[k].template values<T>();
            change(run, has, [&](int role) CK_LAMBDA {
                return role == CK_NORMALIZE_WEIGHT ? weights[k].template values<T>()
                                                   : biases[k].template values<T>();
            });
            hopper::store_piece(target + k * leap, bit_cast<Piece>(narrow(Target{}, run)),
                                hopper::Eviction::first);
        });
    }

    template <class Source, class Target, class Term, class Await> CK_DEVICE void write_any(Await await) const
    {
        constexpr int batch = Softmax ? CK_LAGGED_DEPTH / 2 : 1;
        constexpr int length = CK_ROWS_PIECE / sizeof(typename Target::Bits), leap = CK_ROWS_THREADS * length;
        CK_NO_UNROLL
        for (int done = 0; done < args.part_length; done += batch * leap) {
            const int column = head_of(Target{}) + part * args.part_length + done + thread_id() * length;
            write_batch<false, batch, Source, Target, Term>(
                column, [&](int role) CK_LAMBDA { return has(role); },
                [&](int k) CK_LAMBDA { return column + k * leap < limit_of(Target{}); },
                [&]() CK_LAMBDA {
                    if (done == 0)
                        await();
                });
        }
    }

    /* The part is one batch. */
    template <class Tag, bool Weighs, bool Adds, class Await> CK_DEVICE void write_alike(Await await) const
    {
        constexpr int batch = CK_LAGGED_DEPTH / (Softmax ? 1 : CK_LAGGED_NORM_WRITERS);
        constexpr int length = CK_ROWS_PIECE / sizeof(typename Tag::Bits), leap = CK_ROWS_THREADS * length;
        const int begin = head_of(Tag{}) + part * (batch * leap), column = begin + thread_id() * length;
        const auto write_if = [&](auto is_inside) CK_LAMBDA {
            write_batch<true, batch, Tag, Tag, Tag>(
                column, [](int role) CK_LAMBDA { return role == CK_NORMALIZE_WEIGHT ? Weighs : Adds; },
                is_inside, await);
        };
        if (CK_USUALLY(begin + batch * leap <= limit_of(Tag{})))
            write_if([](int) CK_LAMBDA { return true; });
        else
            write_if([&](int k) CK_LAMBDA { return column + k * leap < limit_of(Tag{}); });
    }

    /* A thread has one column of the head or the tail. */
    template <class Target> CK_DEVICE void write_ends(Target tag) const
    {
        constexpr int length = CK_ROWS_PIECE / sizeof(typename Target::Bits);
        const int head = head_of(tag), tail = head + ((limit_of(tag) - head + length - 1) & -length);
        const int column = thread_id() < head ? thread_id() : tail + thread_id() - head;
        if (column >= args.rows.plan.length)
            return;
        const auto read = [&](int role) CK_LAMBDA {
            return Vec<T, 1>{{load_element<T>(operand(role), origins.of[role] + column)}};
        };
        auto run = read(CK_NORMALIZE_SOURCE);
        change(
            run, [&](int role) CK_LAMBDA { return has(role); }, read);
        start_of(tag, CK_NORMALIZE_TARGET)[column] = narrow(tag, RunOf<T>{{run[0]}})[0];
    }

    /* Every thread calls await() once, when its first loads are under way. */
    template <class Await> CK_DEVICE void write(Await await) const
    {
        const auto with_type_of = [&](int role, auto visit) CK_LAMBDA {
            with_float_type<T>(Softmax && role == CK_NORMALIZE_WEIGHT ? CK_F32 : operand(role).dtype, visit);
        };
        with_type_of(CK_NORMALIZE_TARGET, [&](auto target) CK_LAMBDA {
            using Target = decltype(target);
            if (CK_RARELY(!args.is_alike))
                with_type_of(CK_NORMALIZE_SOURCE, [&](auto source) CK_LAMBDA {
                    with_type_of(CK_NORMALIZE_WEIGHT, [&](auto term) CK_LAMBDA {
                        write_any<decltype(source), Target, decltype(term)>(await);
                    });
                });
            else if (has(CK_NORMALIZE_BIAS))
                write_alike<Target, true, true>(await);
            else if (has(CK_NORMALIZE_WEIGHT))
                write_alike<Target, true, false>(await);
            else
                write_alike<Target, false, false>(await);
            if (part == 0)
                write_ends(target);
        });
    }
};

} // namespace ck

#endif
