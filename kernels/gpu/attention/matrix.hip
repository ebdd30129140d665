/* Attention in f16 and bf16, on matrix instructions. instances.def lists the kernels. */
#include "kernels/gpu/arch/copy.hpp"
#include "kernels/gpu/arch/tile.hpp"
#include "kernels/gpu/attention/wave.hpp"

#if defined(CK_ARCH_HOPPER)
#include "kernels/gpu/arch/cluster.hpp"
#endif

namespace ck::attention
{

enum class Kind {
    many,
    few,
    cluster
};

/* Takes a row's sums to the output, or to the kernel that combines parts. */
template <ck_dtype Type> struct RowWriter {
    const ck_attention_args &args;
    char *line;
    float factor = 1;

    CK_DEVICE RowWriter(const ck_attention_args &args, const Row &row, int part, Weights<float> weights,
                        bool leads)
        : args(args)
    {
        if (args.part_sums) {
            line = static_cast<char *>(args.part_sums) + 4 * row.place(args, part) * args.width;
            if (leads)
                static_cast<Weights<float> *>(args.part_weights)[row.place(args, part)] = weights;
        } else {
            line = static_cast<char *>(args.output.data) + 2 * row.offset_in(args.output);
            factor = weights.finish(sink_of(args, row.head));
        }
    }

    CK_DEVICE void put(int column, float first, float second) const
    {
        if (column < args.width && args.part_sums)
            store(line + 4 * column, Vec<float, 2>{{first, second}});
        else if (column < args.width)
            store(line + 2 * column, pack<Type>(first * factor, second * factor));
    }
};

template <ck_dtype Type, Kind Is, int Size, int Rows, int Keys, int Waves, int Stages> struct Block {
    static constexpr bool shares_rows = Is != Kind::many;
    static constexpr int threads = Waves * wave_size, line_chunks = Size / 8,
                         together = threads / line_chunks;
    static constexpr int wave_rows = shares_rows ? Rows : Rows / Waves,
                         wave_keys = shares_rows ? Keys / Waves : Keys;
    using Share = Wave<Type, Size, wave_rows, wave_keys>;
    using Chunk = Vec<uint32_t, 4>;
    using Q = Tile<Rows, 2 * Size>;
    using KV = Tile<Keys, 2 * Size>;
    static_assert(has_async_copies == (Stages > 1), "only those copies run beside a step");

    const ck_attention_args &args;
    const Job job;
    const int part;

    static CK_DEVICE KV keys_in(int stage)
    {
        return {Q::bytes + 2 * stage * KV::bytes};
    }

    /* `line_of` gives the first element of a line, or marks it as not valid: as zeros. Columns from `size` on
     * are zeros too. */
    template <class To, class LineOf> static CK_DEVICE void fill(const To &tile, int size, LineOf line_of)
    {
        const int column = thread_id() % line_chunks * 8, first = thread_id() / line_chunks;
        constexpr int rounds = (To::rows + together - 1) / together;
        if (To::rows < together && first >= To::rows)
            return;
        [[maybe_unused]] Chunk chunks[rounds] = {};
        CK_UNROLL
        for (int i = 0; i < rounds; i++) {
            bool valid = column < size;
            const uint16_t *from = line_of(first + i * together, valid) + column;
            if constexpr (Stages > 1)
                copy_async(tile.at(first + i * together, 2 * column), from, valid);
            else if (valid)
                chunks[i] = load<Chunk>(from);
        }
        CK_UNROLL
        for (int i = 0; i < rounds && Stages == 1; i++)
            store(tile.at(first + i * together, 2 * column), chunks[i]);
    }

    CK_DEVICE void load_keys(const KV &tile, const ck_attention_operand &from, int size, int key,
                             int end) const
    {
        const uint16_t *first = static_cast<const uint16_t *>(from.data) + job.batch * from.strides[0] +
                                job.unit * from.strides[1] + key * from.strides[2];
        fill(tile, size, [&](int line, bool &valid) {
            valid &= line < end - key;
            return first + line * from.strides[2];
        });
    }

    CK_DEVICE void load_step(int stage, int key, int end) const
    {
        if (key < end) {
            load_keys(keys_in(stage), args.k, args.depth, key, end);
            load_keys(keys_in(stage).below(Keys), args.v, args.width, key, end);
        }
        commit_copies();
    }

    CK_DEVICE void take_steps(Share &share) const
    {
        const Scorer<float> scorer(args);
        const ck_key_range keys = share.keys;
        const int last = share.first + wave_rows - 1, own = shares_rows ? wave_id() * wave_keys : 0;
        const ck_key_range by_any = share.seen(share.first, last), by_all = share.seen(last, share.first);
        const bool has_rows = job.first_row + share.first < args.rows;
        CK_NO_UNROLL
        for (int stage = 0; stage + 1 < Stages; stage++)
            load_step(stage, keys.begin + stage * Keys, keys.end);
        for (int key = keys.begin, stage = 0; key < keys.end; key += Keys, stage = (stage + 1) % Stages) {
            await_copies<(Stages > 1 ? Stages - 2 : 0)>();
            barrier();
            load_step((stage + Stages - 1) % Stages, key + (Stages - 1) * Keys, keys.end);
            if constexpr (Stages == 1)
                barrier();
            const int begin = key + own, end = begin + wave_keys;
            if (has_rows && begin < by_any.end && end > by_any.begin)
                share.step(Q{0}.below(share.first), keys_in(stage).below(own),
                           keys_in(stage).below(Keys + own), scorer, begin,
                           begin < by_all.begin || end > by_all.end);
        }
        await_copies<0>();
    }

    CK_DEVICE void write_own_rows(const Share &share) const
    {
        CK_UNROLL
        for (int slot = 0; slot < Share::slots; slot++) {
            const Weights<float> weights = share.weights_of(slot);
            if (job.first_row + share.within(slot) >= args.rows)
                continue;
            const RowWriter<Type> writer(args, job.row(args, share.within(slot)), part, weights,
                                         Share::F::leads_row());
            share.for_each_pair(
                slot, [&](int column, float first, float second) { writer.put(column, first, second); });
        }
    }

    /* ---- Where waves share their rows. An item is four columns of a row. ---- */

    using Item = Partial<float, 4>;
    static constexpr int row_items = Size / 4,
                         tile_bytes = CK_MATRIX_ATTENTION_TILES(Size, Rows, Keys, Stages);

    struct Line {
        Vec<float, 4> sums[row_items];
        Weights<float> weights;
    };
    static_assert(!shares_rows || Waves * Rows * sizeof(Line) <= tile_bytes, "they take the tiles' place");

    static CK_DEVICE Line &line_of(int wave, int row)
    {
        return reinterpret_cast<Line *>(shared_memory())[wave * Rows + row];
    }

    CK_DEVICE void pool(const Share &share, int rows) const
    {
        barrier();
        CK_UNROLL
        for (int slot = 0; slot < Share::slots; slot++) {
            const Weights<float> weights = share.weights_of(slot);
            if (share.within(slot) >= rows)
                continue;
            Line &line = line_of(wave_id(), share.within(slot));
            if (Share::F::leads_row())
                line.weights = weights;
            share.for_each_pair(slot, [&](int column, float first, float second) {
                store(&line.sums[column / 4][column % 4], Vec<float, 2>{{first, second}});
            });
        }
        barrier();
    }

    static CK_DEVICE Item pooled(int item)
    {
        const auto of = [=](int wave) {
            const Line &line = line_of(wave, item / row_items);
            return Item{line.weights, line.sums[item % row_items]};
        };
        Item all = of(0);
        CK_UNROLL
        for (int wave = 1; wave < Waves; wave++)
            all.add(of(wave));
        return all;
    }

    CK_DEVICE void write_item(int item, int of_part, const Item &all) const
    {
        const int column = item % row_items * 4;
        const RowWriter<Type> writer(args, job.row(args, item / row_items), of_part, all.weights,
                                     column == 0);
        writer.put(column, all.sums[0], all.sums[1]);
        writer.put(column + 2, all.sums[2], all.sums[3]);
    }

#if defined(CK_ARCH_HOPPER)
    /* Each block gets every eighth item from all of them, and adds those up in the order of the parts. */
    static constexpr int blocks = CK_ATTENTION_CLUSTER, each = Rows * row_items / blocks;

    struct alignas(16) Inbox {
        Vec<float, 4> sums[blocks][each];
        Weights<float> weights[blocks][each];
        hopper::Mailbox mailbox;
    };

    static CK_DEVICE Inbox &own_inbox()
    {
        static_assert(sizeof(Inbox) == CK_CLUSTER_ATTENTION_INBOX(Size), "the planner's size");
        static_assert(each <= threads && row_items % blocks == 0, "all blocks get as many, one for a thread");
        return *reinterpret_cast<Inbox *>(shared_memory() + tile_bytes);
    }

    static CK_DEVICE void open_inbox(int items)
    {
        own_inbox().mailbox.open(items * (sizeof(Item::sums) + sizeof(Item::weights)));
    }

    CK_DEVICE void write_as_cluster(int items) const
    {
        Inbox &inbox = own_inbox();
        const int rank = part % blocks, mine = thread_id() * blocks + rank;
        inbox.mailbox.await_others();
        for (int item = thread_id(); item < items; item += threads) {
            const Item own = pooled(item);
            inbox.mailbox.send(&inbox.sums[rank][item / blocks], own.sums, item % blocks);
            inbox.mailbox.send(&inbox.weights[rank][item / blocks], own.weights, item % blocks);
        }
        if (mine >= items)
            return;
        inbox.mailbox.await_all_bytes();
        Item all = {inbox.weights[0][thread_id()], inbox.sums[0][thread_id()]};
        CK_UNROLL
        for (int block = 1; block < blocks; block++)
            all.add({inbox.weights[block][thread_id()], inbox.sums[block][thread_id()]});
        write_item(mine, part / blocks, all);
    }
#endif

    CK_DEVICE void attend() const
    {
        admit_next_kernel();
        const int rows = lesser(Rows, args.rows - job.first_row);
        CK_ON_SM90A(if constexpr (Is == Kind::cluster) open_inbox(rows * row_items);)
        await_earlier_kernels();
        fill(Q{0}, args.depth, [&](int line, bool &) {
            return static_cast<const uint16_t *>(args.q.data) + job.row(args, line).offset_in(args.q);
        });
        const ck_key_range filled = job.filled(args, thread_id() == 0 && part == 0);
        Share share(args, job, shares_rows ? 0 : wave_id() * wave_rows, filled,
                    job.keys(args, filled, Rows, part));
        take_steps(share);
        if constexpr (shares_rows)
            pool(share, rows);
        else
            write_own_rows(share);
        if constexpr (Is == Kind::few)
            for (int item = thread_id(); item < rows * row_items; item += threads)
                write_item(item, part, pooled(item));
        CK_ON_SM90A(if constexpr (Is == Kind::cluster) write_as_cluster(rows * row_items);)
    }

    static CK_DEVICE void run(const ck_attention_args &args)
    {
        const Quotient part = divide(block_id(), args.parts);
        Block{args, Job(args.order, part.whole, Rows), part.rest}.attend();
    }
};

} // namespace ck::attention

#define ENTRY_many(symbol, threads, resident) CK_KERNEL_RESIDENT(symbol, threads, resident, ck_attention_args)
#define ENTRY_few ENTRY_many
#define ENTRY_cluster(symbol, threads, resident)                                                             \
    CK_CLUSTER_KERNEL(symbol, threads, CK_ATTENTION_CLUSTER, ck_attention_args)

#define INSTANCE(type, dtype, kind, size, rows, keys, waves, stages, resident)                               \
    ENTRY_##kind(ck_attention_##kind##_##type##_##size, waves *ck::wave_size, resident)                      \
    {                                                                                                        \
        ck::attention::Block<dtype, ck::attention::Kind::kind, size, rows, keys, waves, stages>::run(args);  \
    }
#define CK_ATTENTION_KERNEL(on, ...)                                                                         \
    CK_ON_##on(INSTANCE(f16, CK_F16, __VA_ARGS__) INSTANCE(bf16, CK_BF16, __VA_ARGS__))

#include "kernels/gpu/attention/instances.def"
