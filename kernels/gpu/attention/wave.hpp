/* One wave's share of an attention on matrix instructions: some rows, taken through the keys a step at a
 * time. */
#ifndef CK_GPU_ATTENTION_WAVE_HPP
#define CK_GPU_ATTENTION_WAVE_HPP

#include "kernels/gpu/attention/fragments.hpp"

namespace ck::attention
{

template <ck_dtype Type, int Size, int Rows, int Keys> struct Wave {
    using F = Fragments<Type>;
    static constexpr int row_atoms = Rows / atom_size, key_atoms = Keys / atom_size,
                         size_atoms = Size / atom_size;
    static constexpr int slots = row_atoms * F::slots;
    using Scores = typename F::Sums[row_atoms][key_atoms];

    const ck_attention_args &args;
    const Job &job;
    const int first; /* row, within the job */
    const ck_key_range filled, keys;
    typename F::Sums sums[row_atoms][size_atoms] = {};
    Weights<float> weights[slots]; /* each lane has the total of its own keys */

    CK_DEVICE Wave(const ck_attention_args &args, const Job &job, int first, ck_key_range filled,
                   ck_key_range keys)
        : args(args), job(job), first(first), filled(filled), keys(keys)
    {
        CK_UNROLL
        for (Weights<float> &each : weights)
            each = Weights<float>::none();
    }

    CK_DEVICE int within(int slot) const
    {
        return first + slot / F::slots * atom_size + F::row(slot % F::slots);
    }

    /* From the first key that one row sees to the last that another does. */
    CK_DEVICE ck_key_range seen(int one, int other) const
    {
        return overlap(ck_keys_seen(args.band, filled, job.row(args, one).query, job.row(args, other).query),
                       keys);
    }

    /* Calls `visit` with each of a slot's scores, and its key within the step. */
    template <class Visit> static CK_DEVICE void for_each(Scores &scores, int slot, Visit visit)
    {
        CK_UNROLL
        for (int j = 0; j < key_atoms; j++) {
            CK_UNROLL
            for (int r = 0; r < F::count; r++)
                if (F::slot(r) == slot % F::slots)
                    visit(scores[slot / F::slots][j][r], j * atom_size + F::key(r));
        }
    }

    template <class Element> CK_DEVICE void add_bias(Scores &scores, int slot, int key) const
    {
        const Element *line =
            static_cast<const Element *>(args.bias.data) + job.row(args, within(slot)).offset_in(args.bias);
        for_each(scores, slot, [&](float &score, int i) {
            const Element bias = line[lesser(key + i, keys.end - 1) * args.bias.strides[3]];
            if constexpr (sizeof(Element) == 4)
                score = fused(bias, score_unit<float>, score);
            else
                score =
                    fused(Type == CK_F16 ? widen_f16(bias) : ck_bf16_to_f32(bias), score_unit<float>, score);
        });
    }

    /* Applies the cap, the bias and the mask. Returns the scale that is left to apply. */
    CK_DEVICE float adjust(Scores &scores, const Scorer<float> &scorer, int key, bool masked) const
    {
        const bool capped = scorer.cap != 0, biased = args.bias.data;
        CK_UNROLL
        for (int slot = 0; slot < slots && (capped || biased); slot++) {
            if (capped)
                for_each(scores, slot, [&](float &score, int) { score = scorer.capped(score); });
            else
                for_each(scores, slot, [&](float &score, int) { score *= scorer.scale; });
            if (args.bias.dtype == CK_F32)
                add_bias<float>(scores, slot, key);
            else if (biased)
                add_bias<uint16_t>(scores, slot, key);
        }
        CK_UNROLL
        for (int slot = 0; slot < slots && masked; slot++) {
            const ck_key_range own = seen(within(slot), within(slot));
            for_each(scores, slot,
                     [&](float &score, int i) { score = holds(own, key + i) ? score : hidden<float>; });
        }
        return capped || biased ? 1 : scorer.scale;
    }

    CK_DEVICE void weigh(Scores &scores, float scale)
    {
        float largest[slots];
        bool huge = false;
        CK_UNROLL
        for (int slot = 0; slot < slots; slot++) {
            float own = hidden<float>;
            for_each(scores, slot, [&](float &score, int) { own = __builtin_fmaxf(own, score); });
            largest[slot] = F::largest_of_row(own);
            huge |= is_huge(largest[slot], scale);
        }
        if (huge) {
            CK_UNROLL
            for (int slot = 0; slot < slots; slot++) {
                for_each(scores, slot, [&](float &score, int) { score *= scale; });
                largest[slot] *= scale;
            }
            scale = 1;
        }
        CK_UNROLL
        for (int slot = 0; slot < slots; slot++) {
            const float factor = weights[slot].raise_to(fused(largest[slot], scale, -headroom));
            const float subtrahend = weights[slot].subtrahend();
            for_each(scores, slot, [&](float &score, int) {
                score = power(fused(score, scale, -subtrahend));
                weights[slot].total += score;
            });
            CK_UNROLL
            for (int i = 0; i < size_atoms * F::count; i++)
                if (F::slot(i % F::count) == slot % F::slots)
                    sums[slot / F::slots][i / F::count][i % F::count] *= factor;
        }
    }

    /* The tiles start at this wave's first row and at `key`. */
    template <class Q, class KV>
    CK_DEVICE void step(const Q &q, const KV &k, const KV &v, const Scorer<float> &scorer, int key,
                        bool masked)
    {
        Scores scores = {};
        CK_UNROLL
        for (int byte = 0; byte < 2 * Size; byte += F::step_bytes) {
            typename F::Operand queries[row_atoms];
            CK_UNROLL
            for (int i = 0; i < row_atoms; i++)
                queries[i] = F::load_a(q.below(i * atom_size), byte);
            CK_UNROLL
            for (int j = 0; j < key_atoms; j++) {
                const auto some = F::load_b(k.below(j * atom_size), byte);
                CK_UNROLL
                for (int i = 0; i < row_atoms; i++)
                    F::multiply(scores[i][j], queries[i], some);
            }
        }
        weigh(scores, adjust(scores, scorer, key, masked));
        CK_UNROLL
        for (int j = 0; j < key_atoms; j++) {
            typename F::Operand rounded[row_atoms];
            CK_UNROLL
            for (int i = 0; i < row_atoms; i++)
                rounded[i] = F::operand_of(scores[i][j]);
            CK_UNROLL
            for (int c = 0; c < size_atoms; c += 2) {
                const auto values = F::load_values(v.below(j * atom_size), c * 2 * atom_size);
                CK_UNROLL
                for (int i = 0; i < 2 * row_atoms; i++)
                    F::multiply(sums[i / 2][c + i % 2], rounded[i / 2], values[i % 2]);
            }
        }
    }

    /* Every lane must call it. */
    CK_DEVICE Weights<float> weights_of(int slot) const
    {
        return {weights[slot].shift, F::sum_of_row(weights[slot].total)};
    }

    template <class Visit> CK_DEVICE void for_each_pair(int slot, Visit visit) const
    {
        CK_UNROLL
        for (int i = 0; i < size_atoms / 2 * F::pairs; i++) {
            const int c = i / F::pairs * 2;
            const Pair pair = F::pair(&sums[slot / F::slots][c], slot % F::slots, i % F::pairs);
            visit(c * atom_size + pair.column, pair.first, pair.second);
        }
    }
};

} // namespace ck::attention

#endif
