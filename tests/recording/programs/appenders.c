/* appenders FILE: two threads in each of two processes race to append to one descriptor. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int fd;

static void *append(void *letter) {
    for (int i = 0; i < 100; i++)
        if (write(fd, letter, 1) != 1) _exit(1);
    return NULL;
}

int main(int argc, char **argv) {
    fd = open(argv[1], O_WRONLY);
    lseek(fd, 0, SEEK_END);
    pid_t child = fork();
    pthread_t thread;
    pthread_create(&thread, NULL, append, child ? "a" : "b");
    append(child ? "c" : "d");
    pthread_join(thread, NULL);
    if (!child) return 0;
    wait(NULL);
    printf("done\n");
    return fsync(fd);
}
