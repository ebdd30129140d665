#include "tests/bench/siblings.h"

#include "tests/bench/rig.h"

#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const bench_sibling bench_siblings[] = {{"convolutions", "conv2d.py"},
                                        {"cpu-rows", "few_rows.py"},
                                        {"convert", NULL},
                                        {"cpu", NULL},
                                        {NULL, NULL}};

/* The JSON that it prints, or NULL if it fails. */
static json_t *run(char *const *command)
{
    int channel[2], status = 0;
    if (pipe(channel) != 0)
        rig_fail("cannot start %s", command[0]);
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel[1], STDOUT_FILENO);
    const int code = posix_spawnp(&child, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(channel[1]);

    json_t *answer = json_loadfd(channel[0], JSON_DECODE_ANY, NULL);
    close(channel[0]);
    if (code == 0 && waitpid(child, &status, 0) == child && status == 0)
        return answer;
    json_decref(answer);
    return NULL;
}

static bool has_pytorch(void)
{
    json_t *answer = run((char *[]){
        "python3", "-c", "import importlib.util as u; print(int(bool(u.find_spec('torch'))))", NULL});
    const bool found = json_integer_value(answer) == 1;
    json_decref(answer);
    return found;
}

json_t *sibling_ask(const bench_sibling *sibling)
{
    char self[PATH_MAX] = "", path[PATH_MAX + 64];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        rig_fail("cannot find this program's folder");
    char *build = getenv("CKTILE_TEST_BUILD");
    const char *source = getenv("CKTILE_TEST_SOURCE");
    build = build ? build : dirname(self);
    if (sibling->script && !has_pytorch())
        return NULL;
    if (sibling->script)
        snprintf(path, sizeof path, "%s/tests/bench/%s", source ? source : BENCH_SOURCE, sibling->script);
    else
        snprintf(path, sizeof path, "%s/bench-%s", build, sibling->key);

    json_t *answer = run(sibling->script ? (char *[]){"python3", path, build, "--json", NULL}
                                         : (char *[]){path, "--json", NULL});
    if (!json_is_array(answer))
        rig_fail("%s failed", path);
    return answer;
}
