#include <stdlib.h>

#include "tests/support/daemon.h"
#include "tests/support/scratch.h"
#include "tests/support/suite.h"

int main(void)
{
    char folder[SCRATCH_PATH_BYTES];
    scratch_make(folder);
    setenv("TMPDIR", folder, 1);
    /* A daemon under test must not report to the service manager of whoever runs the tests. */
    unsetenv("NOTIFY_SOCKET");
    /* The limit is there to end a hang; it must hold under sanitizers on a busy machine. */
    setenv("CK_DEFAULT_TIMEOUT", "120", 0);

    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    int ran = srunner_ntests_run(runner);
    srunner_free(runner);

    bool stopped = daemon_unshare(failed > 0);
    daemon_print_logs(folder);
    scratch_remove(folder);
    return failed == 0 && ran > 0 && stopped ? EXIT_SUCCESS : EXIT_FAILURE;
}
