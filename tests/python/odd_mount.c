/* Preloaded into a process, this makes locks and syncs fail with the errno in FAILING_FLOCK, FAILING_FILE_SYNC and
 * FAILING_FOLDER_SYNC. A negative one kills the process instead. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(const char* variable) {
    const char* text = getenv(variable);
    const int code = text ? atoi(text) : 0;
    if (code < 0) raise(SIGKILL);
    if (code) errno = code;
    return code;
}

static int sync_fails(int descriptor) {
    struct stat status;
    const int is_folder = fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode);
    return fails(is_folder ? "FAILING_FOLDER_SYNC" : "FAILING_FILE_SYNC");
}

int fsync(int descriptor) { return sync_fails(descriptor) ? -1 : syscall(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return sync_fails(descriptor) ? -1 : syscall(SYS_fdatasync, descriptor); }

int flock(int descriptor, int operation) { return fails("FAILING_FLOCK") ? -1 : syscall(SYS_flock, descriptor, operation); }
