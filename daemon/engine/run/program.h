/*
 * Programs: lists of operations that are validated once and run by one request.
 *
 *   variable   one of a program's tensors: a weight, a temporary or a parameter
 *   step       one of its operations, as tasks
 *   instance   the device memory in which one session runs it: scalars, scratch, temporaries, then the
 *              parameters that are copied
 *   sequence   the launches of about one slice's time
 *   recording  all its sequences, for one instance and one set of addresses of the parameters
 *
 * define.c stores a program and compile.c validates it. bind.c makes the job of a run, whose tasks copy the
 * parameters in, replay the sequences, and copy the parameters out. instance.c has record.c make them.
 */
#ifndef CK_ENGINE_PROGRAM_H
#define CK_ENGINE_PROGRAM_H

#include "daemon/engine/memory/worker.h"
#include "daemon/engine/run/lower.h"
#include "daemon/engine/run/request.h"

typedef struct ck_variable {
    ck_tensor stand_in; /* what operands point to. It has a shape, and its planes while they are lowered */
    ck_variable_kind kind;
    char *name;        /* of a parameter */
    ck_tensor *weight; /* the program is one of its holders */
    bool reads;        /* what it held before the run */
    bool writes, fills;
    bool zeroed;         /* before its first step, since no step is sure to fill it */
    int64_t first, last; /* the steps that use it; `first` is -1 where none does */
    int64_t offset;      /* of a temporary, among the temporaries */
} ck_variable;

typedef struct ck_statement {
    ck_task *tasks; /* one block, with the operands */
    ck_operand **in_use;
    size_t task_count;
} ck_statement;

/* Nothing but `instances` changes once it is ready, save that the planner's thread places its operands. */
typedef struct ck_program {
    ck_attachment base;
    struct ck_engine *engine;
    ck_tensor *tensor; /* which has its ids and names */
    enum {
        CK_PROGRAM_OPEN, /* more of its definition is to come */
        CK_PROGRAM_CLOSED,
        CK_PROGRAM_READY
    } state;
    ck_program_facts facts;
    int64_t held_bytes; /* of host memory, counted against its tenant */

    ck_tensor **weights;
    ck_variable *variables, **parameters;
    ck_variable **to_zero; /* by their first steps */
    ck_statement *steps;
    size_t weight_count, variable_count, parameter_count, zero_count, step_count;
    ck_variable **held; /* the variable of each weight */

    uint8_t *scalars; /* as each run starts with them */
    int64_t scalar_bytes, scratch_bytes, accumulator_bytes;

    /* What its cuts depend on, so that every recording makes the same. */
    ck_cut_bounds bounds;
    int64_t most_slices;
    int sequence_count;
    double seconds; /* of the longest sequence */

    LIST_HEAD(, ck_program_instance) instances;
    ck_chore ending;
} ck_program;

typedef struct ck_recording {
    ck_chore chore;
    ck_backend *backend;
    int64_t users; /* jobs */
    int64_t host_bytes;
    int sequence_count;
    ck_sequence **sequences;
    TAILQ_ENTRY(ck_recording) link;
    uint8_t *addresses[]; /* of the parameters, then of the weights */
} ck_recording;

/* Where a parameter is for one run: in a resident tensor, or in the instance. */
typedef struct ck_argument {
    ck_tensor *resident;
    int64_t offset;
    ck_tensor stand_in;
} ck_argument;

typedef struct ck_invocation {
    ck_program *program;
    struct ck_program_instance *instance;
    ck_recording *recording; /* once it has been found or made */
    ck_argument arguments[];
} ck_invocation;

static inline ck_program *ck_program_of(const ck_tensor *tensor)
{
    return ck_is_program(tensor) ? (ck_program *)tensor->attachment : NULL;
}

/* Where the parts of an instance start. The scalars are first. */
static inline int64_t ck_scratch_at(const ck_program *program)
{
    return ck_aligned(program->scalar_bytes);
}

static inline int64_t ck_accumulator_at(const ck_program *program)
{
    return ck_scratch_at(program) + ck_aligned(program->scratch_bytes);
}

static inline int64_t ck_temporaries_at(const ck_program *program)
{
    return ck_accumulator_at(program) + ck_aligned(program->accumulator_bytes);
}

#define CK_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#endif
