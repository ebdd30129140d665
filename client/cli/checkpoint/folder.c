#include "client/cli/checkpoint/folder.h"

#include "client/cli/checkpoint/scheme.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

/* The same weights once more, or what described the former ones. Loaders would take some of them first. */
static bool is_stale(const char *name)
{
    static const char *const patterns[] = {
        "pytorch_model*.bin*",
        "tf_model*.h5*",
        "flax_model*.msgpack*",
        "rust_model.ot",
        "consolidated*",
        "model.safetensors.index.json",
        "model-*-of-*.safetensors",
        "*.gguf",
        "*.onnx*",
        "*.tflite",
        "onnx",
        "openvino",
        "coreml",
        "metal",
        "original",
        "hf_quant_config.json",
    };
    for (size_t i = 0; i < CLI_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_rewritten(const ck_shards *shards, const char *name)
{
    for (size_t i = 0; i < shards->count; i++)
        if (strcmp(ck_path_leaf(shards->items[i].file.path), name) == 0)
            return true;
    return strcmp(name, CK_CONFIG_NAME) == 0 ||
           (shards->index_path && strcmp(ck_path_leaf(shards->index_path), name) == 0);
}

static bool copy_file(const char *path, ck_output *output, const char *name, cktile_error *error)
{
    ck_file source, target = {0};
    const bool done =
        ck_file_open(path, &source, error) && ck_output_add_file(output, name, &target, error) &&
        ck_file_copy(&source, 0, &target, 0, source.size, error) && ck_output_flush(&target, error);
    ck_file_close(&source);
    ck_file_close(&target);
    return done;
}

static bool copy_entry(ck_folder *folder, const ck_shards *shards, FTS *tree, FTSENT *entry,
                       ck_output *output, cktile_error *error)
{
    if (entry->fts_info == FTS_DP || (entry->fts_info == FTS_D && entry->fts_level == 0))
        return true;
    const bool top = entry->fts_level == 1;
    const bool hidden = entry->fts_info == FTS_D && entry->fts_name[0] == '.'; /* .git and download caches */
    if (hidden || (top && is_rewritten(shards, entry->fts_name)))
        return fts_set(tree, entry, FTS_SKIP) == 0;
    if (top && is_stale(entry->fts_name))
        return (fts_set(tree, entry, FTS_SKIP) == 0 &&
                json_array_append_new(folder->left_out, cli_json_text(entry->fts_name)) == 0) ||
               ck_no_memory(error);

    const char *name = entry->fts_path + strlen(shards->folder);
    name += strspn(name, "/");
    if (entry->fts_info == FTS_D)
        return ck_output_add_folder(output, name, error);
    if (entry->fts_info == FTS_DC || entry->fts_errno)
        return ck_refuse(error, "%s: %s", entry->fts_path,
                         strerror(entry->fts_errno ? entry->fts_errno : ELOOP));
    return copy_file(entry->fts_path, output, name, error);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Links are followed, since a Hugging Face cache holds nothing else. */
bool ck_folder_copy_files(ck_folder *folder, const ck_plan *plan, ck_output *output, cktile_error *error)
{
    const ck_shards *shards = &plan->model.shards;
    *folder = (ck_folder){.weight_map = json_object(), .left_out = json_array()};
    FTS *tree = fts_open((char *[]){shards->folder, NULL}, FTS_LOGICAL, by_name);
    bool fine = (tree && folder->weight_map && folder->left_out) || ck_no_memory(error);
    for (FTSENT *entry; fine && (entry = fts_read(tree));)
        fine = copy_entry(folder, shards, tree, entry, output, error);
    if (fine && errno)
        fine = ck_refuse(error, "%s: %s", shards->folder, strerror(errno));
    if (tree)
        fts_close(tree);
    return fine;
}

bool ck_folder_add_shard(ck_folder *folder, const ck_writer *shard, cktile_error *error)
{
    for (const ck_stored *tensor = shard->tensors; tensor < shard->tensors + shard->count; tensor++) {
        if (json_object_get(folder->weight_map, tensor->name))
            return ck_refuse(error, "two tensors would be named '%.200s'", tensor->name);
        if (json_object_set_new(folder->weight_map, tensor->name,
                                cli_json_text(ck_path_leaf(shard->file.path))))
            return ck_no_memory(error);
        folder->total_size += tensor->bytes;
    }
    return true;
}

/* Frees the text, for which NULL means that memory ran out. */
static bool write_text(ck_output *output, const char *name, char *text, cktile_error *error)
{
    ck_file file = {0};
    const bool done = (text || ck_no_memory(error)) && ck_output_add_file(output, name, &file, error) &&
                      ck_file_write(&file, 0, text, strlen(text), error) && ck_output_flush(&file, error);
    ck_file_close(&file);
    free(text);
    return done;
}

static char *index_text(const ck_folder *folder, const json_t *former)
{
    json_t *metadata = json_pack("{s:I}", "total_size", (json_int_t)folder->total_size);
    json_object_update_missing(metadata, json_object_get(former, "metadata"));
    json_t *index = json_pack("{s:o, s:O}", "metadata", metadata, "weight_map", folder->weight_map);
    char *text = json_dumps(index, JSON_INDENT(2) | JSON_SORT_KEYS);
    json_decref(index);
    return text;
}

static char *config_text(const ck_plan *plan)
{
    if (!ck_quantizing(plan->settings))
        return ck_config_rewrite(&plan->config, NULL);
    json_t *scheme = ck_scheme(plan);
    char *text = scheme ? ck_config_rewrite(&plan->config, scheme) : NULL;
    json_decref(scheme);
    return text;
}

bool ck_folder_finish(const ck_folder *folder, const ck_plan *plan, ck_output *output, cktile_error *error)
{
    const ck_shards *shards = &plan->model.shards;
    if (shards->index &&
        !write_text(output, ck_path_leaf(shards->index_path), index_text(folder, shards->index), error))
        return false;
    return (!plan->config.text && !ck_quantizing(plan->settings)) ||
           write_text(output, CK_CONFIG_NAME, config_text(plan), error);
}

void ck_folder_free(ck_folder *folder)
{
    json_decref(folder->weight_map);
    json_decref(folder->left_out);
}
