/* Preloaded into the daemon, under SQLite and Python alike. Before each write to the state folder it saves the bytes
 * that the write replaces, and a finished fsync forgets them. disk.py puts them back to play a power cut. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLOCK 4096

/* All records have one size, so that the next one overwrites a record that a kill cut short. */
struct record {
    int64_t offset, file_size, length;
    char bytes[BLOCK];
};

static char state[PATH_MAX], journals[PATH_MAX / 2];
static __thread int doomed;
static ssize_t (*real_write)(int, const void *, size_t);
static ssize_t (*real_pwrite)(int, const void *, size_t, off64_t);
static int (*real_ftruncate)(int, off64_t), (*real_fsync)(int), (*real_fdatasync)(int);

__attribute__((constructor)) static void start(void) {
    real_write = dlsym(RTLD_NEXT, "write");
    real_pwrite = dlsym(RTLD_NEXT, "pwrite64");
    real_ftruncate = dlsym(RTLD_NEXT, "ftruncate64");
    real_fsync = dlsym(RTLD_NEXT, "fsync");
    real_fdatasync = dlsym(RTLD_NEXT, "fdatasync");
    snprintf(state, sizeof state, "%s/", getenv("CHAOS_STATE"));
    snprintf(journals, sizeof journals, "%s", getenv("CHAOS_JOURNALS"));
}

/* A write that went unrecorded would outlast a cut unnoticed. */
static void need(int condition) {
    if (!condition) abort();
}

static char *journal_file(char *path, const struct stat *file, const char *suffix) {
    snprintf(path, PATH_MAX, "%s/%llu.%s", journals, (unsigned long long)file->st_ino, suffix);
    return path;
}

/* `.run/` is left out, so that no cut takes a traceback out of daemon.log. */
static int is_watched(int fd, struct stat *file, char *handle) {
    char path[PATH_MAX] = "";
    if (fstat(fd, file) || !S_ISREG(file->st_mode) || !file->st_nlink) return 0;
    sprintf(handle, "/proc/self/fd/%d", fd);
    need(readlink(handle, path, sizeof path - 1) > 0);
    return !strncmp(path, state, strlen(state)) && !strstr(path, "/.run/") && !strstr(path, ".db-shm");
}

/* An offset of -1 is the descriptor's own. A count of -1 is a truncation. */
static void remember(int fd, off64_t offset, off64_t count) {
    struct stat file, journal;
    char handle[32], path[PATH_MAX];
    int before = errno;
    if (is_watched(fd, &file, handle)) {
        if (offset < 0) offset = fcntl(fd, F_GETFL) & O_APPEND ? file.st_size : lseek64(fd, 0, SEEK_CUR);
        if (count < 0) count = file.st_size > offset ? file.st_size - offset : 1;
        /* The link finds the file after a rename, and keeps its inode number from being reused. */
        need(!linkat(AT_FDCWD, handle, AT_FDCWD, journal_file(path, &file, "file"), AT_SYMLINK_FOLLOW) ||
             errno == EEXIST || errno == ENOENT);
        /* Closing a second descriptor would drop SQLite's locks, so only a write-only file is opened again. */
        int in = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR ? fd : open(handle, O_RDONLY | O_CLOEXEC);
        int out = open(journal_file(path, &file, "undo"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        need(in >= 0 && out >= 0 && !fstat(out, &journal));
        off64_t slot = journal.st_size / sizeof(struct record);
        for (off64_t at = offset, end = offset + count; at < end; at += BLOCK, slot++) {
            struct record old = {at, at > offset && at > file.st_size ? at : file.st_size, 0, ""};
            need((old.length = pread64(in, old.bytes, end - at < BLOCK ? end - at : BLOCK, at)) >= 0);
            need(real_pwrite(out, &old, sizeof old, slot * sizeof old) == sizeof old);
        }
        close(out);
        if (in != fd) close(in);
    }
    errno = before;
}

static int sync_and_forget(int fd, int (*sync)(int)) {
    struct stat file;
    char handle[32], path[PATH_MAX];
    if (doomed) kill(getpid(), SIGKILL);
    if (sync(fd)) return -1;
    if (is_watched(fd, &file, handle)) {
        unlink(journal_file(path, &file, "undo"));
        unlink(journal_file(path, &file, "file"));
    }
    return 0;
}

/* Die when this thread has next written something, but not yet synced it. */
void die_at_next_sync(void) { doomed = 1; }

ssize_t write(int fd, const void *bytes, size_t count) {
    remember(fd, -1, count);
    return real_write(fd, bytes, count);
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    remember(fd, offset, count);
    return real_pwrite(fd, bytes, count, offset);
}

int ftruncate64(int fd, off64_t size) {
    remember(fd, size, -1);
    return real_ftruncate(fd, size);
}

ssize_t pwrite(int fd, const void *bytes, size_t count, off_t offset) { return pwrite64(fd, bytes, count, offset); }
int ftruncate(int fd, off_t size) { return ftruncate64(fd, size); }
int fsync(int fd) { return sync_and_forget(fd, real_fsync); }
int fdatasync(int fd) { return sync_and_forget(fd, real_fdatasync); }
