/* Runs a command on x86-64 Linux 5.6 or later, and makes some system calls answer as those of xnu, a Mac's kernel, do.
 *
 *   xnu-quirks COMMAND...
 *
 * The changes apply to every descendant whose program's name starts with "dual". Each was read in xnu's source:
 *
 *   send        ignores MSG_DONTWAIT, and heeds MSG_NBIO                                 uipc_socket.c, sosendcheck
 *   setsockopt  is EINVAL once a unix socket's peer has closed                           uipc_socket.c, sosetoptlock
 *   bind        succeeds beside a listener at another address, even at the wildcard      in_pcb.c, in_pcbbind
 *   poll        reports nothing if no events are asked for                               sys_generic.c, poll_nocancel
 *   FIONREAD    is 0 on a pipe's writing end                                             sys_pipe.c, pipe_ioctl
 *   fstat       gives a pipe's unread bytes as its size, or 0 once its reader has gone   sys_pipe.c, pipe_stat
 *   TIOCOUTQ    fails, because only a terminal has it
 *   /proc       is not there
 *
 * This process becomes the command. A tracer stays behind for as long as a descendant lives.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define MSG_NBIO 0x20000

static void peek(pid_t pid, unsigned long address, void *to, size_t size) {
    memset(to, 0, size);
    process_vm_readv(pid, &(struct iovec){to, size}, 1, &(struct iovec){(void *)address, size}, 1, 0);
}

static void poke(pid_t pid, unsigned long address, void *from, size_t size) {
    process_vm_writev(pid, &(struct iovec){from, size}, 1, &(struct iovec){(void *)address, size}, 1, 0);
}

static bool is_dual(pid_t pid) {
    char path[64], program[4096] = {0};
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    return readlink(path, program, sizeof program - 1) > 0 && !strncmp(basename(program), "dual", 4);
}

/* Our own copy of a thread's descriptor. */
static int borrow(pid_t thread, int descriptor) {
    char path[64], line[256];
    pid_t pid = 0;
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    FILE *status = fopen(path, "r");
    if (!status) return -1;
    while (fgets(line, sizeof line, status) && sscanf(line, "Tgid: %d", &pid) != 1) continue;
    fclose(status);
    int process = syscall(SYS_pidfd_open, pid, 0), copy = syscall(SYS_pidfd_getfd, process, descriptor, 0);
    close(process);
    return copy;
}

static bool is_pipe(int descriptor) {
    struct stat file;
    return !fstat(descriptor, &file) && S_ISFIFO(file.st_mode);
}

static bool peer_has_closed(int descriptor) {
    return poll(&(struct pollfd){descriptor, 0, 0}, 1, 0) == 1;
}

static bool is_connected_unix_socket(int descriptor) {
    struct sockaddr_storage peer;
    return !getpeername(descriptor, (void *)&peer, &(socklen_t){sizeof peer}) && peer.ss_family == AF_UNIX;
}

/* Whether the port has listeners, and all are at other addresses than this one. */
static bool has_only_other_listeners(pid_t pid, unsigned long pointer) {
    union { struct sockaddr_in v4; struct sockaddr_in6 v6; } wanted;
    char path[64], line[256], own[33], theirs[33];
    unsigned port, state, others = 0, same = 0;
    peek(pid, pointer, &wanted, sizeof wanted);
    uint32_t *words = wanted.v6.sin6_addr.s6_addr32;
    if (wanted.v4.sin_family == AF_INET) sprintf(own, "%08X", wanted.v4.sin_addr.s_addr);
    else if (wanted.v4.sin_family == AF_INET6) sprintf(own, "%08X%08X%08X%08X", words[0], words[1], words[2], words[3]);
    else return false;
    for (int version = 0; version < 2; version++) {
        snprintf(path, sizeof path, "/proc/%d/net/%s", pid, version ? "tcp6" : "tcp");
        FILE *table = fopen(path, "r");
        if (!table) continue;
        while (fgets(line, sizeof line, table)) {
            if (sscanf(line, "%*d: %32[0-9A-F]:%X %*s %X", theirs, &port, &state) != 3) continue;
            if (state == TCP_LISTEN && port == ntohs(wanted.v4.sin_port)) strcmp(own, theirs) ? others++ : same++;
        }
        fclose(table);
    }
    return others && !same;
}

/* Two files stay. Rust's libraries read them on Linux for facts that macOS gives through calls of its own. */
static bool is_hidden(pid_t pid, unsigned long pointer) {
    char path[16];
    peek(pid, pointer, path, sizeof path);
    if (!strncmp(path, "/proc/self/exe", sizeof path) || !strncmp(path, "/proc/self/stat", sizeof path)) return false;
    return !strncmp(path, "/proc", 5) && (path[5] == '/' || !path[5]);
}

/* Returns whether the call's result is of interest. */
static bool before_call(pid_t pid, struct user_regs_struct *r) {
    switch (r->orig_rax) {
    case SYS_sendto:
        r->r10 = r->r10 & MSG_NBIO ? (r->r10 & ~MSG_NBIO) | MSG_DONTWAIT : r->r10 & ~MSG_DONTWAIT;
        return false;
    case SYS_open: case SYS_stat: case SYS_readlink:
        if (is_hidden(pid, r->rdi)) r->orig_rax = -1, r->rax = -ENOENT;
        return false;
    case SYS_openat: case SYS_newfstatat: case SYS_statx: case SYS_readlinkat:
        if (is_hidden(pid, r->rsi)) r->orig_rax = -1, r->rax = -ENOENT;
        return false;
    default:
        return true;
    }
}

static void after_call(pid_t pid, struct user_regs_struct *r) {
    int copy = -1, count = 0;
    struct pollfd polled;
    switch (r->orig_rax) {
    case SYS_setsockopt:
        copy = borrow(pid, r->rdi);
        if (is_connected_unix_socket(copy) && peer_has_closed(copy)) r->rax = -EINVAL;
        break;
    case SYS_bind:
        if ((long)r->rax == -EADDRINUSE && has_only_other_listeners(pid, r->rsi)) r->rax = 0;
        break;
    case SYS_ppoll:
        peek(pid, r->rdi, &polled, sizeof polled);
        if (r->rsi == 1 && r->rax == 1 && !polled.events) {
            poke(pid, r->rdi, &(struct pollfd){polled.fd, 0, 0}, sizeof polled);
            r->rax = 0;
        }
        break;
    case SYS_ioctl:
        if (r->rsi == TIOCOUTQ) r->rax = -EOPNOTSUPP;
        if (r->rsi == FIONREAD && is_pipe(copy = borrow(pid, r->rdi)) && (fcntl(copy, F_GETFL) & O_ACCMODE) == O_WRONLY)
            poke(pid, r->rdx, &count, sizeof count);
        break;
    case SYS_fstat:
        if (r->rax == 0 && is_pipe(copy = borrow(pid, r->rdi)) && !peer_has_closed(copy) && !ioctl(copy, FIONREAD, &count))
            poke(pid, r->rsi + offsetof(struct stat, st_size), &(off_t){count}, sizeof(off_t));
        break;
    }
    if (copy >= 0) close(copy);
}

static void trace(void) {
    struct user_regs_struct r;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status)) continue;
        int signal = WSTOPSIG(status), event = status >> 16, next = PTRACE_CONT;
        bool has_returned = signal == (SIGTRAP | 0x80);
        if ((has_returned || (event == PTRACE_EVENT_SECCOMP && is_dual(pid))) && !ptrace(PTRACE_GETREGS, pid, 0, &r)) {
            if (has_returned) after_call(pid, &r);
            else if (before_call(pid, &r)) next = PTRACE_SYSCALL;
            ptrace(PTRACE_SETREGS, pid, 0, &r);
        }
        /* A process that job control has stopped must stay stopped. */
        if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) next = PTRACE_LISTEN;
        ptrace(next, pid, 0, has_returned || event ? 0 : signal);
    }
}

/* The tracer is woken only for these calls, so that the others keep their speed. */
static int choose_calls(void) {
#define TRACED(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_TRACE)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        TRACED(sendto), TRACED(setsockopt), TRACED(bind), TRACED(ppoll), TRACED(ioctl), TRACED(fstat), TRACED(open),
        TRACED(stat), TRACED(readlink), TRACED(openat), TRACED(newfstatat), TRACED(statx), TRACED(readlinkat),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int count, char **words) {
    int ready[2];
    pid_t command = getpid(), child;
    if (count < 2) return fputs("usage: xnu-quirks COMMAND...\n", stderr), 2;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (pipe2(ready, O_CLOEXEC) || (child = fork()) < 0) return perror("xnu-quirks"), 127;
    if (child) {
        close(ready[1]);
        waitpid(child, NULL, 0);
        if (read(ready[0], &(char){0}, 1) != 1) return 127;
        if (!choose_calls()) execvp(words[1], words + 1);
        return perror(words[1]), 127;
    }
    /* The tracer is no child of the command's, and holds none of its descriptors. */
    if (fork()) return 0;
    setsid();
    long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    if (ptrace(PTRACE_SEIZE, command, 0, options) || write(ready[1], "", 1) != 1) return perror("xnu-quirks: ptrace"), 1;
    closefrom(0);
    trace();
    return 0;
}
