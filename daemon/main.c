/* cktiled's command line. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "daemon/log.h"
#include "daemon/service.h"
#include "daemon/startup.h"

enum {
    EXIT_USAGE = 2,
    GO_ON = -1
};

/* An option that is named like a key, and has 'k', sets that key. */
static const struct option options[] = {
    {"listen", required_argument, NULL, 'k'},
    {"device", required_argument, NULL, 'k'},
    {"memory", required_argument, NULL, 'k'},
    {"metrics", required_argument, NULL, 'k'},
    {"insecure", no_argument, NULL, 'k'},
    {"set", required_argument, NULL, 's'},
    {"config", required_argument, NULL, 'c'},
    {"check-config", no_argument, NULL, 't'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

static void print_help(void)
{
    fputs(
        "Usage: cktiled [OPTION]...\n"
        "Serve matrix products and FP4 conversion from a GPU. Runs in the foreground and logs to stderr.\n"
        "\n"
        "Options:\n"
        "  --listen ADDR     unix:PATH, tcp:HOST:PORT or tls:HOST:PORT; may be given more than once.\n"
        "                    The default is cktile.sock in $XDG_RUNTIME_DIR. Without that variable it is in\n"
        "                    /run/cktile if the daemon may write there, and otherwise in /tmp/cktile-UID\n"
        "  --device DEVICE   auto (a GPU if there is one, else the CPU), cpu, gpu or gpu:N\n"
        "  --memory SIZE     how much of the device's memory to use, such as 20G\n"
        "  --metrics ADDR    serve /metrics, /healthz and /readyz over HTTP\n"
        "  --insecure        listen beyond loopback without both TLS and tokens\n"
        "  --config FILE     read settings from an INI file; options take precedence over it\n"
        "  --check-config    check the settings and the files that they name, then exit\n"
        "  --set KEY=VALUE   set any of the keys below\n"
        "  --help            print this help\n"
        "  --version         print the version\n"
        "\n"
        "Keys, with their defaults:\n",
        stdout);
    ck_settings_print_help(stdout);
    fputs("\n"
          "Examples:\n"
          "  cktiled\n"
          "  cktiled --device gpu:1 --memory 20G --listen unix:/tmp/gpu1.sock\n"
          "  cktiled --config /etc/cktile/cktiled.conf --check-config\n",
          stdout);
}

static int fail(const ck_error *error, int exit_status)
{
    ck_log(LOG_ERR, "%s", error->message);
    return exit_status;
}

/* The first pass over the options: all but those that set keys, which go over the config file. */
static int read_requests(int argc, char **argv, const char **config, bool *check_only)
{
    for (int code; (code = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (code == 'h')
            print_help();
        if (code == 'v')
            puts("cktiled " PACKAGE_VERSION);
        if (code == 'h' || code == 'v' || code == '?')
            return code == '?' ? EXIT_USAGE : EXIT_SUCCESS;
        if (code == 'c')
            *config = optarg;
        *check_only |= code == 't';
    }
    if (optind == argc)
        return GO_ON;
    ck_log(LOG_ERR, "\"%s\" is no option; cktiled --help lists them", argv[optind]);
    return EXIT_USAGE;
}

static ck_status read_keys(int argc, char **argv, ck_settings *settings, ck_error *error)
{
    optind = 0;
    for (int code, index = 0; (code = getopt_long(argc, argv, "h", options, &index)) != -1;) {
        if (code != 'k' && code != 's')
            continue;
        const char *text = optarg ? optarg : "on", *equals = strchr(text, '=');
        if (code == 's' && !equals)
            return ck_fail(error, CK_INVALID_ARGUMENT, "--set takes KEY=VALUE, not \"%s\"", text);
        char key[64];
        snprintf(key, sizeof key, "%.*s", code == 's' ? (int)(equals - text) : (int)sizeof key - 1,
                 code == 's' ? text : options[index].name);
        CK_TRY(ck_settings_override(settings, key, code == 's' ? equals + 1 : text, error));
    }
    return CK_OK;
}

static int run(int argc, char **argv, ck_settings *settings)
{
    const char *config = NULL;
    bool check_only = false;
    ck_error error;
    const int early = read_requests(argc, argv, &config, &check_only);
    if (early != GO_ON)
        return early;
    if (config && ck_settings_read(settings, config, &error) != CK_OK)
        return fail(&error, EXIT_FAILURE);
    if (read_keys(argc, argv, settings, &error) != CK_OK)
        return fail(&error, EXIT_USAGE);
    ck_log_set_level(settings->log_level);
    if ((check_only ? ck_check_settings : ck_service_run)(settings, &error) != CK_OK)
        return fail(&error, EXIT_FAILURE);
    ck_log(LOG_INFO, check_only ? "the settings are in order" : "stopped");
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    ck_settings settings;
    ck_settings_init(&settings);
    const int status = run(argc, argv, &settings);
    ck_settings_free(&settings);
    ck_log_stop();
    return status;
}
