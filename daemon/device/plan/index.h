/* The planners of gathers, scatters and rankings. kernels/tile/index_args.h has their terms. */
#ifndef CK_DEVICE_PLAN_INDEX_H
#define CK_DEVICE_PLAN_INDEX_H

#include "daemon/device/plan/price.h"
#include "kernels/tile/index_args.h"

#define CK_INDEX_KERNEL(kernel, shared, awaits)                                                              \
    {                                                                                                        \
        .symbol = "ck_" #kernel, .targets = CK_ANY_TARGET, .shared_bytes = (shared),                         \
        .info = {.name = #kernel, .threads = CK_INDEX_THREADS}, .overlaps = (awaits),                        \
    }

extern const ck_kernel_table ck_indexing_table, ck_ranking_table, ck_search_table;

/*
 * From a gather's walk of rows, which copies bytes unless it `casts`. False where the target is not packed,
 * or where the rows are `aligned` on both sides and would gain nothing.
 */
bool ck_stage_gather(const ck_indexed_run_args *walked, bool casts, bool aligned,
                     ck_staged_gather_args *args);

/* ---- The steps of a top_k, which a search takes too ---- */

/* Of one list for each row. */
int64_t ck_rank_list_bytes(const ck_top_k *op);

/* No more than leave the merge about as long as a part. */
int64_t ck_rank_count_parts(const ck_launcher *launcher, const ck_top_k *op);

/* What the next two take. */
ck_rank_args ck_rank_describe(ck_launcher *launcher, const ck_top_k *op);

void ck_rank_parts(ck_launcher *launcher, const ck_top_k *op, ck_rank_args args, int64_t parts,
                   const void *earlier, void *best);

/* Ranks `count` times k entries for each row. `whole` says whether the carry joins them, and where they go.
 */
void ck_rank_merge(ck_launcher *launcher, const ck_top_k *op, const ck_ranking_part *whole, ck_rank_args args,
                   int64_t count, const void *lists);

#endif
