/* instructions POOL CASE: runs one case on the pool, and prints what it left in registers. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <immintrin.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define POOL_BYTES 16384
/* The pool is in rdi, a pattern in rax, and `text` in rsi and xmm1. */
#define RUN(code)                                                                        \
    do {                                                                                 \
        long a = 0x1122334455667788, c = 5, flags;                                       \
        char *d = pool;                                                                  \
        const char *s = text;                                                            \
        asm volatile("movdqu (%%rsi), %%xmm1; cmp %%eax, %%eax;" code "; pushf; pop %4"  \
                     : "+a"(a), "+c"(c), "+D"(d), "+S"(s), "=r"(flags)                   \
                     :: "memory", "cc", "xmm1", "xmm2");                                 \
        printf("%lx %lx %lx %lx\n", a, c, d - pool, flags & 0x8c1);                      \
    } while (0)
#define CASE(name) if (!strcmp(argv[2], name))

static char *pool;
static const char text[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/";
static sigjmp_buf back;
static long outside;

static void on_fault(int signal) { siglongjmp(back, 1); }
static void on_timer(int signal) {}

static void *count(void *unused) {
    for (int i = 0; i < 200; i++) __atomic_fetch_add((long *)pool, 1, __ATOMIC_SEQ_CST);
    return unused;
}

int main(int argc, char **argv) {
    int fd = open(argv[1], O_RDWR);
    pool = mmap(NULL, POOL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    CASE("moves")
        RUN("mov %%rax, (%%rdi); mov %%ah, 9(%%rdi); movw $-2, 63(%%rdi); movq $-3, 4092(%%rdi);"
            "mov %%eax, 100(%%rdi,%%rcx,4); movnti %%rax, 128(%%rdi)");
    CASE("sse")
        RUN("movups %%xmm1, 1(%%rdi); movq %%xmm1, 32(%%rdi); movntdq %%xmm1, 64(%%rdi);"
            "movhps %%xmm1, 96(%%rdi); pextrb $3, %%xmm1, 111(%%rdi)");
    CASE("avx2")
        RUN("vmovdqu (%%rsi), %%ymm1; vmovdqu %%ymm1, 3(%%rdi); vmovntdq %%ymm1, 64(%%rdi);"
            "vextracti128 $1, %%ymm1, 128(%%rdi); vpcmpeqd %%xmm2, %%xmm2, %%xmm2;"
            "vpsllq $32, %%ymm2, %%ymm2; vpmaskmovd %%ymm1, %%ymm2, 192(%%rdi);"
            "vzeroupper; vmovdqu %%ymm1, 256(%%rdi)");
    CASE("avx512bw")
        RUN("vmovdqu64 (%%rsi), %%zmm1; vmovntdq %%zmm1, 64(%%rdi); kmovq %%rcx, %%k1;"
            "vmovdqu8 %%zmm1, 128(%%rdi)%{%%k1%}");
    CASE("masked")
        RUN("pcmpeqb %%xmm2, %%xmm2; psrldq $13, %%xmm2; maskmovdqu %%xmm2, %%xmm1");
    CASE("arithmetic")
        RUN("incl (%%rdi); setz 8(%%rdi); fldpi; fstpl 16(%%rdi); movbe %%rax, 24(%%rdi);"
            "btsq %%rcx, 32(%%rdi); sub %%rax, 40(%%rdi)");
    CASE("locked")
        RUN("lock xadd %%rcx, (%%rdi); xchg %%rcx, 8(%%rdi); lock cmpxchg %%rcx, 16(%%rdi);"
            "lock cmpxchg %%rcx, 16(%%rdi)");
    CASE("strings")
        RUN("rep stosq; mov $7, %%ecx; rep movsb; stosw; lea -2(%%rdi), %%rsi; mov $5, %%ecx;"
            "rep movsb; add $50, %%rdi; mov $2, %%ecx; std; rep stosb; cld");
    CASE("clwb")
        RUN("mov %%al, 70(%%rdi); clwb 70(%%rdi); clflushopt 128(%%rdi); sfence; clflush (%%rsi);"
            "clflush 4159(%%rdi); mfence");
    CASE("locked outside") {
        __atomic_fetch_add(&outside, 1, __ATOMIC_SEQ_CST);
        _mm_stream_si32((int *)pool, 1);
        __sync_bool_compare_and_swap(&outside, 7, 8);
        _mm_stream_si32((int *)pool + 1, 1);
        __atomic_fetch_add(&outside, 1, __ATOMIC_SEQ_CST);
        printf("%ld\n", outside);
    }
    CASE("kernel") {
        printf("%zd\n", pread(fd, pool + 64, 10, 1));
        printf("%zd\n", pwrite(fd, "ab", 2, 4096));
        msync(pool + 4096, 1, MS_SYNC);
        fdatasync(fd);
    }
    CASE("mappings") {
        char *second = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 8192);
        mprotect(second, 4096, PROT_READ | PROT_WRITE);
        *(volatile char *)second = 1;
        munmap(pool, 4096);
        if (!fork()) {
            *(volatile char *)(pool + 4097) = 2;
            _mm_sfence();
            _exit(0);
        }
        wait(NULL);
    }
    CASE("own fault") {
        signal(SIGSEGV, on_fault);
        mprotect(pool, 4096, PROT_READ);
        if (!sigsetjmp(back, 1)) *(volatile char *)pool = 1;
        else *(volatile char *)(pool + 4096) = 2;
    }
    CASE("race") {
        signal(SIGALRM, on_timer);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
        pthread_t threads[3];
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, count, NULL);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    }
    CASE("memcpy") {
        char *(*volatile copy)(char *, const char *, size_t) = (void *)memcpy;
        copy(pool + 1, pool + 8192, 5000); /* through libc */
    }
    CASE("fxsave") RUN("fxsave (%%rdi)");
    CASE("readv") readv(fd, &(struct iovec){pool, 8}, 1);
    CASE("int 0x80") RUN("mov $20, %%eax; int $0x80");
    CASE("grow") ftruncate(fd, 2 * POOL_BYTES);
}
