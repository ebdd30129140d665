/* The warp of a strip kernel that fills the ring. Its lanes work out so many steps at once. */
#ifndef CK_GPU_ROWS_STRIP_LOADER_HPP
#define CK_GPU_ROWS_STRIP_LOADER_HPP

#include "kernels/gpu/rows/strip_steps.hpp"

namespace ck
{

struct StripLoad {
    StripStep step;
    Cover cover;
    hopper::Eviction eviction;

    /* Past the last step, it loads nothing. */
    static CK_DEVICE StripLoad of(const Strip &strip, uint32_t number)
    {
        const ck_strip_args &args = strip.args;
        const ck_normalize_plan &plan = args.rows.plan;
        const ck_strip_place place = strip.place_of(minimum(number, strip.steps - 1));
        const StripRow row(args, strip.row_in(place.turn));
        const int start = strip.start_of(place.chunk), column = row.head + start;
        const char *const source = row.address(CK_NORMALIZE_SOURCE, column);
        const bool has_other_terms =
            args.terms_vary || (place.starts_band && (place.turn == 0 || args.held < plan.chunks));
        const bool is_real = number < strip.steps;
        StripStep step = {row.address(CK_NORMALIZE_TARGET, column)};
        step.columns = is_real ? minimum(plan.chunk_length, row.body - start) : 0;
        step.turn = place.turn;
        step.shift = shift_of(source);
        step.measures = place.pass == 0;
        step.is_last_chunk = is_real && place.chunk + 1 == plan.chunks;
        step.writes = place.chunk >= place.first_written;
        step.renews_terms = place.chunk == place.first_written && has_other_terms;
        step.streams_term = place.chunk >= place.first_written + args.kept;
        CK_UNROLL
        for (int term = 0; term < 2; term++) {
            const char *const first =
                row.address(CK_NORMALIZE_WEIGHT + term, strip.start_of(place.first_written));
            const char *const own = row.address(CK_NORMALIZE_WEIGHT + term, column);
            step.terms[term] =
                step.streams_term && CK_NORMALIZE_WEIGHT + term == args.last_term
                    ? own
                    : shared_memory() + args.term_places[term] + shift_of(first) + (own - first);
        }
        const bool comes_back_soon = !step.writes && args.band == 1;
        return {step,
                {source, step.columns * args.rows.operands[CK_NORMALIZE_SOURCE].size},
                comes_back_soon ? hopper::Eviction::normal : hopper::Eviction::first};
    }

    CK_DEVICE void start(const hopper::Ring &ring, StripStep &told) const
    {
        ring.wait_until_empty();
        told = step;
        hopper::barrier_arrive_expecting(ring.full(), cover.bytes);
        if (cover.bytes > 0)
            hopper::load_bytes(hopper::shared_address(ring.data()), cover.first, cover.bytes, ring.full(),
                               eviction);
    }
};

/* The first chunks. The loader asks for them 2 us later, since its code must arrive first. */
CK_DEVICE void prefetch_strip(const Strip &strip)
{
    const StripRow row(strip.args, strip.team);
    const int start = strip.start_of(0),
              end = minimum(strip.start_of(minimum(strip.args.rows.plan.chunks, 3)), row.body);
    const Cover cover(row.address(CK_NORMALIZE_SOURCE, row.head + start),
                      (end - start) * strip.args.rows.operands[CK_NORMALIZE_SOURCE].size);
    cover.prefetch();
}

/*
 * Two chunks beyond the ring are on their way to L2. It goes on for the writers' lead, since their last steps
 * wait for later ones.
 */
template <class Board> CK_DEVICE void load_strips(const Strip &strip, Board &board)
{
    constexpr int batch = wave_size - 1; /* the last lane only prefetches */
    const uint32_t end = strip.steps_to_take() + strip.args.lead;
    hopper::Ring ring = strip.ring();
    CK_NO_UNROLL
    for (uint32_t first = 0; first < end; first += batch) {
        const StripLoad own = StripLoad::of(strip, first + lane_id());
        const int count = minimum<uint32_t>(end - first, batch);
        CK_NO_UNROLL
        for (int lane = 0; lane < count; lane++, ring.advance()) {
            if (lane_id() == lane + 1)
                own.cover.prefetch();
            hopper::warp_barrier();
            if (lane_id() == lane)
                own.start(ring, board.step(first + lane));
            hopper::warp_barrier();
        }
    }
}

} // namespace ck

#endif
