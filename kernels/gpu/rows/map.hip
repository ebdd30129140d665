/* Maps over linear views, in f32 or i32. kernels/tile/rows_args.h says how they work. */
#include "kernels/gpu/arch/copy.hpp"
#include "kernels/gpu/rows/steps.hpp"
#include "kernels/gpu/rows/strided.hpp"

namespace ck
{

using Cell = Vec<uint32_t, CK_MAP_CELL_BYTES / 4>;

/* A thread's cells lie a row of all threads' cells apart. */
struct Cells {
    char *first;
    int pitch;

    CK_DEVICE Cells from(int cell) const
    {
        return {first + cell * pitch, pitch};
    }

    /* Those of run k of an item. */
    template <class Run> CK_DEVICE Cells of_run(int k) const
    {
        return from(sizeof(Run) > sizeof(Cell) ? 2 * k : k);
    }

    template <class Run> CK_DEVICE void put(const Run &run) const
    {
        if constexpr (sizeof(Run) <= sizeof(Cell)) {
            store(first, run);
        } else {
            const auto halves = bit_cast<Vec<Cell, 2>>(run);
            store(first, halves[0]);
            store(first + pitch, halves[1]);
        }
    }

    template <class Run> CK_DEVICE Run get() const
    {
        if constexpr (sizeof(Run) <= sizeof(Cell))
            return load<Run>(first);
        else
            return bit_cast<Run>(Vec<Cell, 2>{{load<Cell>(first), load<Cell>(first + pitch)}});
    }
};

/* Calls `visit` with the type as a constant. It is any that goes with the arithmetic. */
template <class Value, class Visit> CK_DEVICE void with_map_type(int type, Visit visit)
{
    if constexpr (std::is_same_v<Value, float>) {
        if (type <= CK_BF16)
            return with_model_type(type, visit);
        if (type == CK_F8E4M3)
            return visit(TypeTag<CK_F8E4M3, uint8_t>{});
        if (type == CK_F8E5M2)
            return visit(TypeTag<CK_F8E5M2, uint8_t>{});
    }
    if (type == CK_I32)
        visit(TypeTag<CK_I32, int32_t, uint32_t>{});
    else
        visit(TypeTag<CK_I8, int8_t, uint8_t>{});
}

constexpr int item_runs = CK_MAP_ITEM_RUNS;

/* Where an item lies in one operand. */
struct Place {
    int64_t offsets[item_runs];
    uint32_t masks[item_runs];
};

/* Where it lies in the walk, too. */
template <bool Dense> struct Item : Place {
    WalkIndex index;
    uint32_t present[item_runs];

    CK_DEVICE void find(const ck_map_args &args, uint32_t item)
    {
        index.set<0>(args.walk, args.rank, item);
        CK_UNROLL
        for (int k = 0; k < item_runs; k++) {
            const uint32_t run = index.at[0] + k * args.walk.lengths[0];
            present[k] = Dense ? whole_run : k == 0 || run < args.row_runs ? mask_of_run(args.walk, run) : 0;
        }
    }

    CK_DEVICE void find_in(const ck_map_args &args, const ck_rows_operand &operand)
    {
        const int64_t first = operand.offset + index.offset<0>(operand, args.rank);
        CK_UNROLL
        for (int k = 0; k < item_runs; k++) {
            offsets[k] = first + int64_t{k * static_cast<int32_t>(args.walk.lengths[0])} * operand.strides[0];
            masks[k] = present[k];
        }
        if (Dense || operand.first_guard == operand.end_guard)
            return;
        WalkIndex further = index;
        CK_UNROLL
        for (int k = 0; k < item_runs; k++, further.at[0] += args.walk.lengths[0])
            masks[k] = further.guarded(operand, args.guards, masks[k]);
    }

    CK_DEVICE bool is_dense(const ck_rows_operand &operand) const
    {
        static_assert(item_runs == 2, "both masks are tested");
        return Dense || (operand.vector && (masks[0] & masks[1]) == whole_run);
    }
};

template <class T> CK_DEVICE void stage_cell(T *cell, const T *from)
{
    if constexpr (has_async_copies)
        copy_async_cached(cell, from);
    else
        store(cell, load<Cell>(from));
}

template <class T> CK_DEVICE void stage_whole(const ck_rows_operand &input, int64_t offset, Cells to)
{
    if constexpr (has_async_copies && sizeof(T) > 1) {
        const T *from = static_cast<const T *>(input.data) + offset;
        copy_async_cached(to.first, from);
        if (sizeof(T) == 4)
            copy_async_cached(to.from(1).first, from + run_length / 2);
    } else {
        to.put(load_whole<T>(input, offset));
    }
}

/* Returns the cells of the next input. */
template <class T, bool Dense>
CK_DEVICE Cells stage(const ck_rows_operand &input, const Item<Dense> &item, Cells to)
{
    using Run = Packed<T, run_length>;
    const bool dense = item.is_dense(input);
    CK_UNROLL
    for (int k = 0; k < item_runs && dense; k++)
        stage_whole<T>(input, item.offsets[k], to.of_run<Run>(k));
    CK_NO_UNROLL
    for (int k = 0; k < item_runs && !dense; k++) {
        const int64_t offset = k ? item.offsets[1] : item.offsets[0];
        const uint32_t mask = k ? item.masks[1] : item.masks[0];
        if (input.vector && mask == whole_run)
            stage_whole<T>(input, offset, to.of_run<Run>(k));
        else
            to.of_run<Run>(k).put(load_run<T>(input, offset, mask));
    }
    return to.of_run<Run>(item_runs);
}

template <bool Dense> CK_DEVICE Cells stage_inputs(const ck_map_args &args, Item<Dense> &item, Cells to)
{
    CK_NO_UNROLL
    for (int i = 0; i < args.input_count; i++) {
        const ck_rows_operand &input = args.inputs[i];
        item.find_in(args, input);
        if (input.dtype == CK_BF16 || input.dtype == CK_F16)
            to = stage<uint16_t>(input, item, to);
        else if (input.dtype == CK_F32 || input.dtype == CK_I32)
            to = stage<uint32_t>(input, item, to);
        else
            to = stage<uint8_t>(input, item, to);
    }
    return to;
}

template <bool Dense>
CK_DEVICE void stage_items(const ck_map_args &args, uint32_t first, uint32_t end, Cells to)
{
    Item<Dense> item;
    CK_NO_UNROLL
    for (uint32_t at = first; at < end; at += args.threads) {
        item.find(args, at);
        to = stage_inputs(args, item, to);
    }
}

/* Each cell gets the address of what is to fill it, which needs nothing from earlier kernels. */
CK_DEVICE void locate_inputs(const ck_map_args &args, uint32_t at, Cells to)
{
    Item<true> item;
    item.find(args, at);
    CK_NO_UNROLL
    for (int i = 0; i < args.input_count; i++) {
        const ck_rows_operand &input = args.inputs[i];
        const int size = stored_bytes(input);
        item.find_in(args, input);
        CK_UNROLL
        for (const int64_t offset : item.offsets)
            for (int done = 0; done < size * run_length; done += sizeof(Cell), to = to.from(1))
                store(to.first, static_cast<const char *>(input.data) + offset * size + done);
    }
}

CK_DEVICE void stage_located(const ck_map_args &args, Cells to)
{
    CK_NO_UNROLL
    for (int cell = 0; cell < args.input_cells; cell += item_runs) {
        const char *from[item_runs];
        CK_UNROLL
        for (int k = 0; k < item_runs; k++)
            from[k] = load<const char *>(to.from(cell + k).first);
        CK_UNROLL
        for (int k = 0; k < item_runs; k++)
            stage_cell(to.from(cell + k).first, from[k]);
    }
}

template <bool Dense> CK_DEVICE Place find_output(const ck_map_args &args, uint32_t at)
{
    Item<Dense> item;
    item.find(args, at);
    item.find_in(args, args.output);
    return item;
}

/* ---- Flat maps need no walk, which is half of the work where an expression is short ---- */

CK_DEVICE int64_t flat_offset(const ck_map_args &args, const ck_rows_operand &operand, uint32_t item, int k)
{
    return operand.offset + (item + int64_t{k} * args.items) * run_length;
}

template <class T>
CK_DEVICE Cells stage_flat(const ck_map_args &args, const ck_rows_operand &input, uint32_t first,
                           uint32_t end, Cells to)
{
    using Run = Packed<T, run_length>;
    Cells cells = to;
    CK_NO_UNROLL
    for (uint32_t at = first; at < end; at += args.threads, cells = cells.from(args.input_cells)) {
        CK_UNROLL
        for (int k = 0; k < item_runs; k++)
            stage_whole<T>(input, flat_offset(args, input, at, k), cells.of_run<Run>(k));
    }
    return to.of_run<Run>(item_runs);
}

CK_DEVICE void stage_flat_items(const ck_map_args &args, uint32_t first, uint32_t end, Cells to)
{
    CK_NO_UNROLL
    for (int i = 0; i < args.input_count; i++) {
        const ck_rows_operand &input = args.inputs[i];
        to = stored_bytes(input) == 2 ? stage_flat<uint16_t>(args, input, first, end, to)
                                      : stage_flat<uint32_t>(args, input, first, end, to);
    }
}

CK_DEVICE Place flat_output(const ck_map_args &args, uint32_t at)
{
    return {{flat_offset(args, args.output, at, 0), flat_offset(args, args.output, at, 1)},
            {whole_run, whole_run}};
}

/* ---- Running ---- */

template <class Value> struct Machine {
    static constexpr int width = item_runs * run_length;
    using Run = RunOf<Value>;
    using Values = Vec<Value, width>;

    const ck_map_args &args;
    const Cells temporaries;
    Values x = {};
    uint32_t nonzero = 0;

    template <class Make> static CK_DEVICE void set_runs(Values &values, Make make)
    {
        CK_UNROLL
        for (int k = 0; k < item_runs; k++) {
            const Run run = make(k);
            CK_UNROLL
            for (int i = 0; i < run_length; i++)
                values[k * run_length + i] = run[i];
        }
    }

    CK_DEVICE Run held(int k) const
    {
        Run run;
        CK_UNROLL
        for (int i = 0; i < run_length; i++)
            run[i] = x[k * run_length + i];
        return run;
    }

    CK_DEVICE Values fetch(ck_map_instruction instruction, Cells inputs) const
    {
        Values y;
        if (instruction.source == CK_MAP_CONSTANT) {
            CK_UNROLL
            for (Value &each : y.v)
                each = bit_cast<Value>(args.constants[instruction.place]);
            return y;
        }
        const bool is_input = instruction.source != CK_MAP_TEMPORARY;
        const Cells cells =
            Cells{is_input ? inputs.first : temporaries.first, inputs.pitch}.from(instruction.place);
        const int own_type = std::is_integral_v<Value> ? CK_I32 : CK_F32;
        with_map_type<Value>(is_input ? instruction.source : own_type, [&](auto tag) CK_LAMBDA {
            using Stored = StoredRun<decltype(tag)>;
            set_runs(y, [&](int k) CK_LAMBDA {
                return widen<Value>(tag, cells.of_run<Stored>(k).template get<Stored>());
            });
        });
        return y;
    }

    CK_DEVICE void run_binary(int function, const Values &y)
    {
        if (function == CK_MAP_LOAD) {
            CK_UNROLL
            for (int i = 0; i < width; i++)
                x[i] = y[i];
        } else if (function == CK_FN_WHERE) {
            CK_UNROLL
            for (int i = 0; i < width; i++)
                x[i] = nonzero >> i & 1 ? Value{x[i]} : Value{y[i]};
        } else {
            apply_binary(function, x, y);
        }
    }

    CK_DEVICE void run_unary(ck_map_instruction instruction)
    {
        if (instruction.function == CK_FN_CAST) {
            with_map_type<Value>(instruction.source, [&](auto tag) CK_LAMBDA {
                set_runs(x, [&](int k) CK_LAMBDA { return widen<Value>(tag, narrow(tag, held(k))); });
            });
        } else if (instruction.function == CK_MAP_TEST) {
            nonzero = 0;
            CK_UNROLL
            for (int i = 0; i < width; i++)
                nonzero |= x[i] != 0 ? 1U << i : 0;
        } else {
            apply_unary(instruction.function, x);
        }
    }

    /* The first instruction is a load, which keeps nothing. */
    CK_DEVICE void run(Cells inputs)
    {
        x = fetch(args.program[0], inputs);
        CK_NO_UNROLL
        for (int at = 1; at < args.instruction_count; at++) {
            const ck_map_instruction instruction = args.program[at];
            if (instruction.place != CK_MAP_NO_CELL)
                run_binary(instruction.function, fetch(instruction, inputs));
            else
                run_unary(instruction);
            if (instruction.keep == CK_MAP_NO_CELL)
                continue;
            CK_UNROLL
            for (int k = 0; k < item_runs; k++)
                temporaries.from(instruction.keep).template of_run<Run>(k).put(held(k));
        }
    }

    CK_DEVICE void write(const Place &place) const
    {
        with_map_type<Value>(args.output.dtype, [&](auto tag) CK_LAMBDA {
            CK_UNROLL
            for (int k = 0; k < item_runs; k++)
                store_run(args.output, place.offsets[k], place.masks[k], narrow(tag, held(k)));
        });
    }
};

template <class Value> CK_DEVICE void map(const ck_map_args &args)
{
    admit_next_kernel();
    if (args.is_short)
        warm_arguments(args);
    const uint32_t first = block_id() * args.threads * args.depth + thread_id();
    const uint32_t end =
        thread_id() < args.threads ? minimum(first + args.threads * args.depth, args.items) : 0;
    Machine<Value> machine = {
        args, {shared_memory() + thread_id() * CK_MAP_CELL_BYTES, args.threads * CK_MAP_CELL_BYTES}};
    Cells inputs = machine.temporaries.from(args.temporary_cells);
    const bool locates = args.locates && first < end;
    if (locates)
        locate_inputs(args, first, inputs);
    await_earlier_kernels();
    if (locates)
        stage_located(args, inputs);
    else if (args.is_flat)
        stage_flat_items(args, first, end, inputs);
    else if (args.is_dense)
        stage_items<true>(args, first, end, inputs);
    else
        stage_items<false>(args, first, end, inputs);
    commit_copies();
    await_copies<0>();

    CK_NO_UNROLL
    for (uint32_t at = first; at < end; at += args.threads, inputs = inputs.from(args.input_cells)) {
        machine.run(inputs);
        machine.write(args.is_flat    ? flat_output(args, at)
                      : args.is_dense ? find_output<true>(args, at)
                                      : find_output<false>(args, at));
    }
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_map_f32, CK_MAP_THREADS, 6, ck_map_args)
{
    ck::map<float>(ck::in_place(args));
}

CK_KERNEL(ck_map_i32, CK_MAP_THREADS, ck_map_args)
{
    ck::map<int32_t>(ck::in_place(args));
}
