/* Stores a value and then a flag that vouches for it, with a fence but no flush between them.
 *
 *     flag POOL | flag --check POOL */
#include <fcntl.h>
#include <immintrin.h>
#include <sys/mman.h>

int main(int argc, char **argv) {
    int file = open(argv[argc - 1], O_RDWR);
    volatile long *pool = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    volatile long *value = &pool[0], *flag = &pool[8];
    if (argc == 3)
        return *flag && *value != 42;
    *value = 42;
    /* The cure: _mm_clflush((void *)value); */
    _mm_sfence();
    *flag = 1;
}
