/* When preloaded, takes every fsync of a directory out of a program. */
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    struct stat status;
    return !fstat(file, &status) && S_ISDIR(status.st_mode) ? 0 : syscall(SYS_fsync, file);
}
