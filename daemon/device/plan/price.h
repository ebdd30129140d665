/*
 * What planners tell the launcher of their launches' time. The engine shortens slices by it, so it should be
 * right within a factor of two for any operands, and rather too high than too low. Clocks are an H200's.
 */
#ifndef CK_DEVICE_PLAN_PRICE_H
#define CK_DEVICE_PLAN_PRICE_H

#include "daemon/device/plan/plan.h"

/* Of the memory's peak rate, what a kernel reaches. */
#define CK_MEMORY_SHARE 0.85
#define CK_LINE_BYTES 128.0 /* of the caches */
#define CK_SECTOR_BYTES 32  /* the part of a line that they load or store at once */

/* In place of a dimension: the kernel goes through a view in whichever order suits the memory. */
#define CK_BEST_ORDER (-1)

/*
 * For items that each take one thread so many clocks. `serial` of them come one after the other in a thread
 * even where the device has room, which is most of a short launch's time.
 */
void ck_price_items(ck_launcher *launcher, double items, double serial, double clocks);

/* The dimension with the shortest stride over `above`, or -1. */
int ck_nearest_dim(const ck_desc *desc, int64_t above);

/* For reading or writing a view, which may be absent, once. Neighbouring threads go `along` a dimension. */
void ck_price_view(ck_launcher *launcher, const ck_view *view, int along, bool written);
void ck_price_matrix(ck_launcher *launcher, const ck_matrix *matrix, int64_t batch, int64_t rows,
                     int64_t columns, bool written);

/*
 * For blocks that read so many rows of `row_bytes` in all, from an operand that has only `bytes`. L2 gives
 * out one line only so fast, which shows where a stride of 0 has every unit ask for the same.
 */
void ck_price_rereading(ck_launcher *launcher, double rows, double row_bytes, double bytes);

/* What a general kernel's thread takes to find and convert one element of a view, which may be absent. */
double ck_element_clocks(const ck_view *view);

#endif
