/* The operations that one slice runs on the device. */
#ifndef CK_ENGINE_WORK_H
#define CK_ENGINE_WORK_H

#include "daemon/engine/cut.h"

/* Device memory that a job has beside its operands' buffers. */
typedef struct ck_workspace {
    ck_side *side;
    void *sums;
} ck_workspace;

/* Large: keep it on the stack, and do not copy it. */
typedef struct ck_work {
    ck_op ops[4];
    int count;
    ck_product one, *products;
    ck_plan plan; /* of all the operations together */
} ck_work;

void ck_work_init(ck_work *work);
void ck_work_clear(ck_work *work);

/* Adds a slice's operations. Its host operands must have their buffers. */
ck_status ck_work_add(ck_work *work, const ck_job *job, const ck_position *position, ck_workspace space,
                      ck_error *error);

ck_status ck_work_plan(ck_work *work, const ck_engine *engine, ck_error *error);
ck_status ck_work_run(const ck_work *work, const ck_engine *engine, int stream, void *scratch,
                      uint8_t *tables, ck_error *error);

/* A row-major matrix at `data`. */
void ck_view_of_matrix(ck_view *view, ck_dtype dtype, void *data, int64_t rows, int64_t columns);

/* A slice's view of an operand, which may be absent. */
void ck_view_of_operand(ck_view *view, const ck_job *job, const ck_position *position, size_t slot,
                        ck_side *side);

#endif
