/* The machine that runs a map's program on the runs in a thread's cells. */
#ifndef CK_GPU_ROWS_MAP_MACHINE_HPP
#define CK_GPU_ROWS_MAP_MACHINE_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/gpu/rows/steps.hpp"

namespace ck
{

/* Calls `visit` with an unsigned integer of so many bytes, for what only moves elements. */
template <class Value, class Visit> CK_DEVICE void with_map_size(int size, Visit visit)
{
    if constexpr (std::is_same_v<Value, float>)
        if (size == 2)
            return visit(uint16_t{});
    if constexpr (std::is_same_v<Value, double>)
        if (size == 8)
            return visit(uint64_t{});
    if (size == 4)
        visit(uint32_t{});
    else
        visit(uint8_t{});
}

/* A ck_map_instruction, unpacked. */
struct Instruction {
    uint32_t function, source, place, keep;
};

template <class Value, int Threads, int Runs> struct Machine {
    static constexpr int width = Runs * run_length;
    using Run = RunOf<Value>;
    using Values = Vec<Value, width>;

    const ck_map_args &args;
    const Cells<Threads> cells;
    Values x = {};
    uint32_t nonzero = 0;

    static CK_DEVICE Run run_of(const Values &values, int k)
    {
        Run run;
        CK_UNROLL
        for (int i = 0; i < run_length; i++)
            run[i] = values[k * run_length + i];
        return run;
    }

    /* Run k becomes change(k, that run). Types that no instruction converts have long code, and take turns.
     */
    template <class Tag, class Change> static CK_DEVICE void change_runs(Tag, Values &values, Change change)
    {
        if constexpr (is_fp8<Tag> && !converts_fp8) {
            CK_NO_UNROLL
            for (int k = 0; k < Runs; k++)
                rotate(values, change(k, run_of(values, 0)));
        } else {
            CK_UNROLL
            for (int k = 0; k < Runs; k++)
                rotate(values, change(k, run_of(values, 0)));
        }
    }

    CK_DEVICE void fetch(Instruction instruction, Values &to) const
    {
        if (instruction.source == CK_MAP_CONSTANT) {
            const Value constant =
                bit_cast<Vec<Value, 8 / sizeof(Value)>>(args.constants[instruction.place])[0];
            CK_UNROLL
            for (Value &each : to.v)
                each = constant;
            return;
        }
        const Cells<Threads> from = cells.from(instruction.place);
        with_value_type<Value>(instruction.source, [&](auto tag) CK_LAMBDA {
            using Tag = decltype(tag);
            to = {};
            change_runs(tag, to, [&](int k, const Run &) CK_LAMBDA {
                return widen<Value>(
                    tag, from.template of_run<typename Tag::Bits>(k).template get<StoredRun<Tag>>());
            });
        });
    }

    CK_DEVICE void run_binary(Instruction instruction)
    {
        Values y;
        fetch(instruction, y);
        if (instruction.function != CK_FN_WHERE)
            return apply_binary(instruction.function, x, y);
        CK_UNROLL
        for (int i = 0; i < width; i++)
            x[i] = nonzero >> i & 1 ? Value{x[i]} : Value{y[i]};
    }

    CK_DEVICE void run_unary(Instruction instruction)
    {
        if (CK_RARELY(instruction.function == CK_FN_CAST)) {
            with_value_type<Value>(instruction.source, [&](auto tag) CK_LAMBDA {
                change_runs(tag, x, [&](int, const Run &run) CK_LAMBDA {
                    return widen<Value>(tag, narrow(tag, run));
                });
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

    /* Each load starts a chain of steps. One more follows the program, and is not run. */
    CK_DEVICE void run()
    {
        int at = 0;
        uint32_t next = load<uint32_t>(args.program);
        const auto execute = [&](auto work) CK_LAMBDA {
            const Instruction instruction = {next & 255, next >> 8 & 255, next >> 16 & 255, next >> 24};
            next = load<uint32_t>(&args.program[++at]);
            work(instruction);
            if (instruction.keep == CK_MAP_NO_CELL)
                return;
            CK_UNROLL
            for (int k = 0; k < Runs; k++)
                cells.from(instruction.keep).template of_run<Value>(k).put(run_of(x, k));
        };
        CK_NO_UNROLL
        do {
            execute([&](Instruction instruction) CK_LAMBDA { fetch(instruction, x); });
            CK_NO_UNROLL
            while ((next & 255) != CK_MAP_LOAD)
                execute([&](Instruction instruction) CK_LAMBDA {
                    if (instruction.place != CK_MAP_NO_CELL)
                        run_binary(instruction);
                    else
                        run_unary(instruction);
                });
        } while (at < args.instruction_count);
    }
};

} // namespace ck

#endif
