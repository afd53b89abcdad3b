/* interfere ACTION STEP COMMAND...: runs a command, and lets an accident happen at one of its changes to the disk.
 *
 * The steps are the system calls that change a file or a name, counted from 0 over all threads. ACTION is "kill",
 * "interrupt" or "full"; a disk that is full stays so. The exit status is the command's, or 128 and the signal, or
 * NO_SUCH_STEP. It uses seccomp, since the library makes some of its calls without libc, where no shim would see them.
 * With NO_EXCHANGE in the environment, renames with flags fail as they do on NFS.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NO_SUCH_STEP = 99, NOT_STARTED = 98 };

static const struct {
    int number, needs_room;
} CALLS[] = {
    {SYS_write, 1},     {SYS_writev, 1},    {SYS_pwrite64, 1}, {SYS_pwritev, 1},  {SYS_fallocate, 1}, {SYS_fsync, 1},
    {SYS_fdatasync, 1}, {SYS_linkat, 1},    {SYS_unlinkat, 0}, {SYS_renameat, 0}, {SYS_renameat2, 0}, {SYS_ftruncate, 0},
#ifdef SYS_rename
    {SYS_link, 1},      {SYS_unlink, 0},    {SYS_rename, 0},   {SYS_mkdir, 1},    {SYS_rmdir, 0},
#endif
    {SYS_mkdirat, 1},
};
enum { COUNT = sizeof CALLS / sizeof *CALLS };

/* The filter holds for this process too, which therefore prints nothing. */
static int listen_to_calls(void) {
    struct sock_filter code[COUNT + 3] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (int at = 0; at < COUNT; at++) {
        code[at + 1] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALLS[at].number, COUNT - at, 0);
    }
    code[COUNT + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    code[COUNT + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    struct sock_fprog program = {COUNT + 3, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
}

static int needs_room(int number) {
    for (int at = 0; at < COUNT; at++) {
        if (CALLS[at].number == number) return CALLS[at].needs_room;
    }
    return 0;
}

int main(int count, char** arguments) {
    const int listener = count > 3 ? listen_to_calls() : -1;
    if (listener < 0) return NOT_STARTED;
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGINT, SIG_DFL);
        execv(arguments[3], arguments + 3);
        _exit(NOT_STARTED);
    }
    const int fills = !strcmp(arguments[1], "full"), sent = strcmp(arguments[1], "kill") ? SIGINT : SIGKILL;
    struct pollfd events[] = {{listener, POLLIN, 0}, {syscall(SYS_pidfd_open, child, 0), POLLIN, 0}};
    int left = atoi(arguments[2]), status;
    while (poll(events, 2, -1) > 0 && !events[1].revents) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) continue;
        struct seccomp_notif_resp answer = {call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        const int is_message = call.data.nr == SYS_write && call.data.args[0] <= STDERR_FILENO;
        const int is_now = !is_message && left-- == 0;
        if (is_now && !fills) kill(child, sent);
        if (fills && (is_now || (!is_message && left < 0 && needs_room(call.data.nr)))) {
            answer.error = -ENOSPC;
            answer.flags = 0;
        }
        if (call.data.nr == SYS_renameat2 && call.data.args[4] && getenv("NO_EXCHANGE")) {
            answer.error = -EINVAL;
            answer.flags = 0;
        }
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    waitpid(child, &status, 0);
    return left >= 0 && status == 0 ? NO_SUCH_STEP : WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
