/* FP4 to a float type, for the products that run on a dense kernel. */
#include "kernels/gpu/gemm/decode.hpp"
#include "kernels/gpu/gemm/epilogue.hpp"
#include "kernels/tile/pipeline_args.h"

namespace ck
{

using DecodedRun = Vec<float, CK_DECODE_RUN>;

CK_DEVICE int64_t index_of_run(int turn)
{
    return (int64_t{block_id()} * CK_DECODE_RUNS_PER_THREAD + turn) * CK_DECODE_THREADS + thread_id();
}

/* Its count is 0 or less for a run that only pads the row. */
CK_DEVICE Place place_of_run(const ck_decode_args &to, int64_t index)
{
    const int64_t line = ck_magic64_divide(to.per_row, index), batch = ck_magic64_divide(to.per_batch, line);
    return place_of<CK_DECODE_RUN>(batch, line - batch * to.rows,
                                   (index - line * to.runs_per_row) * CK_DECODE_RUN, to.k);
}

CK_DEVICE void write_decoded(const ck_decode_args &to, int64_t index, const DecodedRun &run)
{
    const int64_t at = index * CK_DECODE_RUN;
    if (to.type == CK_F32) {
        store_run(static_cast<float *>(to.target) + at, run);
    } else if (to.type == CK_F64) {
        CK_UNROLL
        for (int i = 0; i < CK_DECODE_RUN; i++)
            static_cast<double *>(to.target)[at + i] = run[i];
    } else {
        store_run(static_cast<uint16_t *>(to.target) + at, narrow_run(to.type, run));
    }
}

CK_DEVICE uint32_t scale_at(const ck_decode_matrix_args &args, int64_t offset)
{
    return args.scales ? args.scales[offset >> (args.codes.dtype == CK_MXFP4 ? 5 : 4)] : CK_E4M3_ONE;
}

/* Of a run of MXFP4: from half of 2^-23 to six times 2^13, or zeros, or NaN. */
CK_DEVICE bool fits_f16(uint32_t codes, uint32_t scale)
{
    return (scale >= 104 && scale <= 140) || (codes & 0x77777777) == 0 || scale == CK_E8M0_NAN;
}

/* All of a thread's loads are under way before it decodes the first. */
CK_DEVICE void decode_whole_runs(const ck_decode_matrix_args &args)
{
    uint32_t codes[CK_DECODE_RUNS_PER_THREAD] = {}, scales[CK_DECODE_RUNS_PER_THREAD] = {};
    CK_UNROLL
    for (int turn = 0; turn < CK_DECODE_RUNS_PER_THREAD; turn++) {
        const Place place = place_of_run(args.to, index_of_run(turn));
        if (index_of_run(turn) < args.to.runs && place.count > 0) {
            const int64_t offset = args.offset + offset_of(args.codes, place.batch, place.row, 0) + place.col;
            codes[turn] = load<uint32_t>(static_cast<const uint8_t *>(args.codes.data) + (offset >> 1));
            scales[turn] = scale_at(args, offset);
        }
    }
    CK_UNROLL
    for (int turn = 0; turn < CK_DECODE_RUNS_PER_THREAD; turn++) {
        const float step = block_factor(args.codes.dtype, scales[turn]) * args.to.factor;
        const Vec<uint32_t, 2> fours[] = {decode_four<CK_F16>(codes[turn]),
                                          decode_four<CK_F16>(codes[turn] >> 16)};
        DecodedRun run;
        CK_UNROLL
        for (int i = 0; i < CK_DECODE_RUN; i++)
            run[i] = widen_f16(fours[i / 4][i / 2 % 2] >> i % 2 * 16) * step;
        if (index_of_run(turn) < args.to.runs)
            write_decoded(args.to, index_of_run(turn), run);
        if (args.to.inexact && !fits_f16(codes[turn], scales[turn]))
            atomic_max(args.to.inexact, 1);
    }
}

CK_DEVICE DecodedRun decode_elements(const ck_decode_matrix_args &args, const Place &place)
{
    DecodedRun run = {};
    CK_UNROLL
    for (int i = 0; i < CK_DECODE_RUN; i++) {
        if (i < place.count) {
            const int64_t offset = args.offset + offset_of(args.codes, place.batch, place.row, place.col + i);
            const float step = block_factor(args.codes.dtype, scale_at(args, offset)) * args.to.factor;
            run[i] = ck_e2m1_decode(ck_fp4_code(args.codes.data, offset)) * step;
        }
    }
    return run;
}

CK_DEVICE double decode_element(const ck_decode_view_args &args, int64_t batch, int64_t row, int64_t k)
{
    const ck_view &view = args.view;
    const int64_t position = args.transposed ? (batch * args.to.k + k) * args.to.rows + row
                                             : (batch * args.to.rows + row) * args.to.k + k;
    int64_t offset;
    if (!ck_desc_offset_at(&view.desc, position, &offset))
        return 0;
    const float g = args.with_tensor_scales ? ck_view_tensor_scale(&view, offset) : 1.0F;
    return ck_fp4_decode_exact(view.dtype, ck_fp4_code(view.data, offset), ck_view_block_scale(&view, offset),
                               g) *
           args.to.factor;
}

} // namespace ck

CK_KERNEL(ck_decode_matrix, CK_DECODE_THREADS, ck_decode_matrix_args)
{
    using namespace ck;
    admit_next_kernel();
    await_earlier_kernels();
    if (args.whole_runs)
        return decode_whole_runs(args);
    CK_NO_UNROLL
    for (int turn = 0; turn < CK_DECODE_RUNS_PER_THREAD && index_of_run(turn) < args.to.runs; turn++)
        write_decoded(args.to, index_of_run(turn),
                      decode_elements(args, place_of_run(args.to, index_of_run(turn))));
}

CK_KERNEL(ck_decode_view, CK_DECODE_THREADS, ck_decode_view_args)
{
    using namespace ck;
    CK_NO_UNROLL
    for (int turn = 0; turn < CK_DECODE_RUNS_PER_THREAD && index_of_run(turn) < args.to.runs; turn++) {
        const Place place = place_of_run(args.to, index_of_run(turn));
        CK_NO_UNROLL
        for (int i = 0; i < place.count; i++)
            ck_store_f64(args.to.type, args.to.target, index_of_run(turn) * CK_DECODE_RUN + i,
                         decode_element(args, place.batch, place.row, place.col + i));
    }
}
