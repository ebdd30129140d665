/*
 * Launch lists: what a planner asked for, kept so that it can be replayed at other addresses.
 *
 * All that may hold a device address (arguments, tables, targets and the specs of tensor maps) lies in one
 * array of words. A relocation says which of the operation's addresses a word is counted from.
 */
#ifndef CK_DEVICE_LAUNCH_LIST_H
#define CK_DEVICE_LAUNCH_LIST_H

#include "daemon/device/plan/plan.h"

typedef enum ck_command_kind {
    CK_COMMAND_LAUNCH, /* `count` blocks; its words are the arguments */
    CK_COMMAND_ZERO,   /* `count` bytes; its word is their address */
    CK_COMMAND_UPLOAD, /* `count` bytes; its words are their address, then the bytes */
} ck_command_kind;

typedef struct ck_command {
    ck_command_kind kind;
    int32_t shared_bytes;
    const ck_kernel *kernel;
    int64_t count;
    size_t word, argument_bytes;
} ck_command;

/* What a relocation is counted from. The operation's own addresses follow, in the order of its key. */
enum {
    CK_BASE_TENSOR_MAP, /* not an address: the map of the ck_tensor_map_spec at word `offset` goes here */
    CK_BASE_SCRATCH,
    CK_BASE_OPERANDS,
};

typedef struct ck_relocation {
    size_t word, base;
    uint64_t offset;
    const void *mapped; /* the data that a tensor map was last encoded for */
} ck_relocation;

typedef struct ck_launch_list {
    const char *kernel;
    int64_t scratch_bytes, staging_bytes;
    ck_price price;
    ck_command *commands;
    uint64_t *words;
    ck_relocation *relocations; /* by word, so a spec comes before its map */
    size_t command_count, word_count, relocation_count;
} ck_launch_list;

/* An operation taken apart: all that a planner may look at, and its addresses. Start from zeros. */
typedef struct ck_op_key {
    uint64_t *words, *addresses;
    size_t word_count, address_count, capacity;
} ck_op_key;

/* Operations with equal words have one launch list. The key's memory is reused from call to call. */
ck_status ck_op_key_make(ck_op_key *key, const ck_op *op, int64_t scratch_limit, ck_error *error);
void ck_op_key_free(ck_op_key *key);

/* A copy of an operation in which address i is origin + i * spacing, plus its own misalignment. */
ck_status ck_op_relocated(const ck_op *op, uint64_t origin, uint64_t spacing, ck_op **copy, ck_error *error);

/* Runs the planner. Free the list whether or not that succeeds. */
ck_status ck_launch_list_record(ck_launch_list *list, const ck_gpu *gpu, const ck_op *op,
                                const ck_op_key *key, int64_t scratch_limit, ck_error *error);
void ck_launch_list_free(ck_launch_list *list);

/* Runs the planner once, keeps nothing, and stops it after one launch more than `most_launches`. */
ck_price ck_launch_list_price(const ck_gpu *gpu, const ck_op *op, int64_t scratch_limit,
                              int64_t most_launches);

#endif
