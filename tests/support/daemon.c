#include "tests/support/daemon.h"

#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_ARGUMENTS = 64,
    POLL_MICROSECONDS = 2000,
    MAX_POLLS = 30000,
    LOG_TAIL_BYTES = 16000,
};

static test_daemon shared;

static const char *setting(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);
    return value && *value ? value : fallback;
}

static void log_path(const test_daemon *daemon, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/daemon.log", daemon->folder);
}

char *daemon_log(const test_daemon *daemon)
{
    char path[PATH_MAX];
    log_path(daemon, path);
    return scratch_read(path);
}

static void print_log_file(const char *path)
{
    char *text = scratch_read(path);
    size_t length = strlen(text);
    fprintf(stderr, "---- %s\n%s", path, text + (length > LOG_TAIL_BYTES ? length - LOG_TAIL_BYTES : 0));
    free(text);
}

void daemon_print_logs(const char *parent)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*/daemon.log", parent);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        print_log_file(found.gl_pathv[i]);
    globfree(&found);
}

static void print_log_and_remove(const test_daemon *daemon)
{
    char path[PATH_MAX];
    log_path(daemon, path);
    print_log_file(path);
    scratch_remove(daemon->folder);
}

static _Noreturn void give_up(const test_daemon *daemon, const char *what)
{
    print_log_and_remove(daemon);
    errx(EXIT_FAILURE, "the daemon %s", what);
}

static _Noreturn void become_daemon(const test_daemon *daemon, const char *const *arguments)
{
    char built[PATH_MAX] = "cktiled";
    const char *build = setting("CKTILE_TEST_BUILD", NULL);
    if (build)
        snprintf(built, sizeof built, "%s/cktiled", build);
    char options[1024];
    snprintf(options, sizeof options, "%s", setting("CKTILE_TEST_OPTIONS", ""));

    const char *argv[MAX_ARGUMENTS + 1] = {setting("CKTILE_TEST_DAEMON", built), "--listen", daemon->address,
                                           "--device", setting("CKTILE_TEST_DEVICE", "cpu")};
    int count = 5;
    for (char *word = strtok(options, " "); word && count < MAX_ARGUMENTS; word = strtok(NULL, " "))
        argv[count++] = word;
    while (arguments && *arguments && count < MAX_ARGUMENTS)
        argv[count++] = *arguments++;

    execvp(argv[0], (char *const *)argv);
    warn("%s", argv[0]);
    _exit(127);
}

void daemon_spawn(test_daemon *daemon, const char *const *arguments)
{
    *daemon = (test_daemon){0};
    scratch_make(daemon->folder);
    snprintf(daemon->address, sizeof daemon->address, "unix:%s/socket", daemon->folder);
    char path[PATH_MAX];
    log_path(daemon, path);
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0)
        err(EXIT_FAILURE, "%s", path);

    daemon->pid = fork();
    if (daemon->pid < 0)
        err(EXIT_FAILURE, "fork");
    if (daemon->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        become_daemon(daemon, arguments);
    }
    close(log);
}

/* A whole word, so that "already in use" does not count. */
static bool says_ready(const char *log)
{
    for (const char *at = strstr(log, "ready"); at; at = strstr(at + 1, "ready"))
        if (at == log || at[-1] == ' ' || at[-1] == '\n')
            return true;
    return false;
}

static bool has_ended(const test_daemon *daemon)
{
    siginfo_t ending = {0};
    return waitid(P_PID, daemon->pid, &ending, WEXITED | WNOHANG | WNOWAIT) != 0 || ending.si_pid != 0;
}

bool daemon_try_start(test_daemon *daemon, const char *const *arguments)
{
    daemon_spawn(daemon, arguments);
    for (int polls = 0; polls < MAX_POLLS; polls++) {
        char *log = daemon_log(daemon);
        bool ready = says_ready(log);
        const char *tcp = strstr(log, "listening on tcp:");
        if (ready && tcp)
            sscanf(tcp, "listening on %63s", daemon->tcp_address);
        free(log);
        if (ready)
            return true;
        if (has_ended(daemon))
            return false;
        usleep(POLL_MICROSECONDS);
    }
    give_up(daemon, "was not ready within a minute");
}

void daemon_start(test_daemon *daemon, const char *const *arguments)
{
    if (!daemon_try_start(daemon, arguments))
        give_up(daemon, "ended before it was ready");
}

/* Returns what went wrong, or NULL. */
static const char *reap(const test_daemon *daemon, int *exit_status)
{
    int status = 0;
    for (int polls = 0; waitpid(daemon->pid, &status, WNOHANG) == 0; polls++) {
        if (polls == MAX_POLLS) {
            kill(daemon->pid, SIGKILL);
            waitpid(daemon->pid, NULL, 0);
            return "did not end within a minute";
        }
        usleep(POLL_MICROSECONDS);
    }
    char *log = daemon_log(daemon);
    bool reported = strstr(log, "Sanitizer:") || strstr(log, "runtime error:");
    free(log);
    if (reported)
        return "drew a sanitizer's report";
    if (!WIFEXITED(status))
        return "was killed by a signal";
    *exit_status = WEXITSTATUS(status);
    return NULL;
}

int daemon_wait(test_daemon *daemon)
{
    int exit_status = 0;
    const char *fault = reap(daemon, &exit_status);
    if (fault)
        give_up(daemon, fault);
    daemon->pid = 0;
    return exit_status;
}

static const char *terminate(const test_daemon *daemon)
{
    if (daemon->pid == 0)
        return NULL;
    kill(daemon->pid, SIGTERM);
    int exit_status = 0;
    const char *fault = reap(daemon, &exit_status);
    if (!fault && exit_status != 0)
        return "exited with a failure";
    return fault;
}

void daemon_stop(test_daemon *daemon)
{
    const char *fault = terminate(daemon);
    if (fault)
        give_up(daemon, fault);
    scratch_remove(daemon->folder);
}

void daemon_share(const char *const *arguments)
{
    const char *running = setting("CKTILE_TEST_SERVER", NULL);
    if (running)
        snprintf(shared.address, sizeof shared.address, "%s", running);
    else
        daemon_start(&shared, arguments);
}

const test_daemon *daemon_shared(void)
{
    return &shared;
}

bool daemon_unshare(bool print_log)
{
    if (shared.pid == 0)
        return true;
    const char *fault = terminate(&shared);
    if (fault || print_log)
        print_log_and_remove(&shared);
    else
        scratch_remove(shared.folder);
    if (fault)
        warnx("the daemon %s", fault);
    return !fault;
}
