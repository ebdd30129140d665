/*
 * Few rows of f16 or bf16 times small weights, where the time is all latency. Lanes load both operands from
 * global memory straight into the registers of mma.sync, so there is nothing to set up or to hand over.
 *
 * A lane loads eight neighbours along K. That is not the instruction's order, but it is the same in both
 * operands. The warps of a block take the steps of 32 in turn, and their sums are added first to last: the
 * order depends on K alone.
 */
#include "kernels/gpu/arch/matrix.hpp"
#include "kernels/gpu/gemm/hopper/run_epilogue.hpp"

namespace ck::hopper
{

template <ck_dtype Type, int TileN, int Together> class Direct
{
    typedef ck_hopper_direct_args Args;
    typedef std::conditional_t<Type == CK_F16, mma_m16n8k16_f16, mma_m16n8k16_bf16> Instruction;
    typedef Vec<uint32_t, 4> Piece;
    typedef Vec<float, 4> Run;

    static constexpr int tile_m = CK_HOPPER_DIRECT_ROWS, atoms = TileN / 8;
    static constexpr int warps = CK_HOPPER_DIRECT_THREADS / wave_size, turn = warps * CK_HOPPER_DIRECT_STEP;

    /* The lane's rows: two of A, then one of B for each atom. Those outside are null. */
    static constexpr int lane_rows = 2 + atoms;
    typedef Vec<const uint16_t *, lane_rows> Rows;
    typedef Vec<Piece, lane_rows> Pieces;

    static CK_DEVICE Rows rows_of(const Args &args, Coordinate corner, int end_row)
    {
        Rows rows;
        CK_UNROLL
        for (int i = 0; i < lane_rows; i++) {
            const int row = corner.outer + 8 * i + lane_id() / 4;
            const int column = corner.inner + 8 * (i - 2) + lane_id() / 4;
            if (i < 2)
                rows[i] = row < end_row ? static_cast<const uint16_t *>(args.a.data) +
                                              offset_of(args.a, corner.batch, row, 0)
                                        : nullptr;
            else
                rows[i] = column < args.output.n ? static_cast<const uint16_t *>(args.b.data) +
                                                       offset_of(args.b, corner.batch, column)
                                                 : nullptr;
        }
        return rows;
    }

    /* Into L2, which stays coherent: so it may come before the earlier kernels have ended. */
    static CK_DEVICE void prefetch_weights(const Args &args, const Rows &rows, int first)
    {
        CK_NO_UNROLL
        for (int k = first; k < args.k; k += turn) {
            CK_UNROLL
            for (int i = 2; i < lane_rows; i++)
                if (rows[i] && lane_id() % 2 == 0)
                    prefetch_line(rows[i] + k);
        }
    }

    /* What lies past the end of K may be anything. */
    static CK_DEVICE void keep_first(Pieces &pieces, int count)
    {
        CK_UNROLL
        for (int word = 0; word < 4; word++) {
            const uint32_t mask = count > 2 * word + 1 ? ~0U : count > 2 * word ? 0xFFFF : 0;
            CK_UNROLL
            for (Piece &piece : pieces.v)
                piece[word] &= mask;
        }
    }

    static CK_DEVICE void multiply(Run (&acc)[atoms], const Args &args, const Rows &rows, int first)
    {
        CK_NO_UNROLL
        for (int k = first; k - lane_id() % 4 * 8 < args.k; k += Together * turn) {
            Pieces steps[Together] = {};
            CK_UNROLL
            for (int i = 0; i < Together * lane_rows; i++) {
                const int at = k + i / lane_rows * turn;
                if (rows[i % lane_rows] && at < args.k)
                    steps[i / lane_rows][i % lane_rows] = load_global<Piece>(rows[i % lane_rows] + at);
            }
            if (args.k % 8 != 0) {
                CK_UNROLL
                for (int step = 0; step < Together; step++)
                    keep_first(steps[step], args.k - k - step * turn);
            }
            CK_UNROLL
            for (const Pieces &step : steps) {
                CK_UNROLL
                for (int word = 0; word < 4; word += 2) {
                    const uint32_t a[] = {step[0][word], step[1][word], step[0][word + 1], step[1][word + 1]};
                    CK_UNROLL
                    for (int atom = 0; atom < atoms; atom++)
                        Instruction::issue(acc[atom].v, a, step[2 + atom].v + word);
                }
            }
        }
    }

    /* Thread i is given run i of the tile. */
    static CK_DEVICE Run add_warps(const Run (&acc)[atoms], bool wanted)
    {
        auto &sums = *reinterpret_cast<float(*)[warps][tile_m][TileN]>(shared_memory());
        CK_UNROLL
        for (int i = 0; i < 2 * atoms; i++)
            store(&sums[wave_id()][i % 2 * 8 + lane_id() / 4][i / 2 * 8 + lane_id() % 4 * 2],
                  Vec<float, 2>{{acc[i / 2][i % 2 * 2], acc[i / 2][i % 2 * 2 + 1]}});
        barrier();
        Run total = {};
        if (!wanted)
            return total;
        CK_UNROLL
        for (int warp = 0; warp < warps; warp++) {
            const Run part = load<Run>(&sums[warp][0][0] + 4 * thread_id());
            CK_UNROLL
            for (int i = 0; i < 4; i++)
                total[i] += part[i];
        }
        return total;
    }

  public:
    static CK_DEVICE void run(const Args &args)
    {
        admit_next_kernel();
        const uint32_t line = ck_magic32_divide(args.per_line, block_id());
        const uint32_t batch = ck_magic32_divide(args.per_batch, line);
        Coordinate corner = {static_cast<int>(block_id() - line * args.columns) * TileN,
                             static_cast<int>(line - batch * args.rows) * tile_m, static_cast<int>(batch)};
        int end_row = args.m;
        if (args.routes) {
            await_earlier_kernels();
            const auto tile = load<ck_routed_tile>(args.routes + line);
            corner = {corner.inner, tile.first_row, tile.expert};
            end_row = tile.end_row;
            if (end_row == 0)
                return;
        }
        const Coordinate at = {corner.inner + thread_id() % (TileN / 4) * 4,
                               corner.outer + thread_id() / (TileN / 4), corner.batch};
        const bool writes = at.outer < min(end_row, corner.outer + tile_m);
        const Rows rows = rows_of(args, corner, end_row);
        const int first = wave_id() * CK_HOPPER_DIRECT_STEP + lane_id() % 4 * 8;
        prefetch_weights(args, rows, first);
        RunEpilogue::prefetch(args.output, at);
        await_earlier_kernels();

        const RunEpilogue epilogue(args.output, at);
        const RunEpilogue::Residual residual = writes ? epilogue.read_residual(at) : RunEpilogue::Residual{};
        Run acc[atoms] = {};
        multiply(acc, args, rows, first);
        const Run total = add_warps(acc, writes);
        if (writes)
            epilogue.write(total, at, residual);
    }
};

} // namespace ck::hopper

#define CK_HOPPER_DIRECT_KERNEL(name, type, n, together)                                                     \
    CK_KERNEL_RESIDENT(ck_hopper_direct_##name##_##n, CK_HOPPER_DIRECT_THREADS, 2, ck_hopper_direct_args)    \
    {                                                                                                        \
        ck::hopper::Direct<type, n, together>::run(args);                                                    \
    }
#define CK_HOPPER_DIRECT(...)                                                                                \
    CK_HOPPER_DIRECT_KERNEL(bf16, CK_BF16, __VA_ARGS__) CK_HOPPER_DIRECT_KERNEL(f16, CK_F16, __VA_ARGS__)
#include "kernels/gpu/gemm/hopper/instances.def"
