/* Makes the file calls that its arguments name, in the words of file-litmus.json.
 *
 *     calls FOLDER UNIT "write f 0 ab" "fsync f" ack
 *
 * Offsets and lengths count units of UNIT bytes. Each letter fills a unit, and 0 is zeros. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static _Alignas(4096) char data[1 << 16];
static long unit;

static long must(long result) {
    if (result < 0) {
        perror("calls");
        exit(1);
    }
    return result;
}

static long fill(const char *letters) {
    for (long i = 0; letters[i]; i++)
        memset(data + i * unit, letters[i] == '0' ? 0 : letters[i], unit);
    return strlen(letters) * unit;
}

static char *map(const char *path) {
    int fd = must(open(path, O_RDWR));
    return (char *)must((long)mmap(0, lseek(fd, 0, SEEK_END), PROT_WRITE, MAP_SHARED, fd, 0));
}

/* Many file systems refuse O_DIRECT, or refuse it for a single sector. */
static void write_direct(const char *path, long bytes, long at) {
    if (pwrite(open(path, O_WRONLY | O_DIRECT), data, bytes, at) < 0)
        must(pwrite(open(path, O_WRONLY), data, bytes, at));
}

#define IS(name) (!strcmp(call, name))

int main(int argc, char **argv) {
    must(chdir(argv[1]));
    unit = atol(argv[2]);
    for (int i = 3; i < argc; i++) {
        char call[32], path[64], a[64] = "", b[64] = "";
        sscanf(argv[i], "%s %s %s %s", call, path, a, b);
        long at = atol(a) * unit, bytes = fill(b);
        if (IS("ack")) must(write(1, "ack\n", 4));
        else if (IS("create")) must(open(path, O_CREAT | O_EXCL | O_WRONLY, 0644));
        else if (IS("close")) must(close(open(path, O_WRONLY)));
        else if (IS("mkdir")) must(mkdir(path, 0755));
        else if (IS("link")) must(link(path, a));
        else if (IS("symlink")) must(symlink(path, a));
        else if (IS("unlink")) must(unlink(path));
        else if (IS("rename")) must(rename(path, a));
        else if (IS("exchange")) must(renameat2(AT_FDCWD, path, AT_FDCWD, a, RENAME_EXCHANGE));
        else if (IS("truncate")) must(truncate(path, at));
        else if (IS("fallocate")) must(fallocate(open(path, O_WRONLY), 0, 0, at));
        else if (IS("write")) must(pwrite(open(path, O_WRONLY), data, bytes, at));
        else if (IS("write_dsync")) must(pwrite(open(path, O_WRONLY | O_DSYNC), data, bytes, at));
        else if (IS("write_direct")) write_direct(path, bytes, at);
        else if (IS("store")) memcpy(map(path) + at, data, bytes);
        else if (IS("msync")) must(msync(map(path) + at, atol(b) * unit, MS_SYNC));
        else if (IS("fsync")) must(fsync(open(path, O_RDONLY)));
        else if (IS("fdatasync")) must(fdatasync(open(path, O_RDONLY)));
        else if (IS("fsync_fails")) must(fsync(must(open(path, O_RDONLY))) ? 0 : -1);
        else if (IS("syncfs")) must(syncfs(open(".", O_RDONLY)));
        else if (IS("sync_file_range")) must(sync_file_range(open(path, O_WRONLY), 0, 0, 7));
        else return 2;
    }
}
