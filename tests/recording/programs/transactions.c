/* transactions POOL COUNT THREADS: libpmemobj transactions. A COUNT of 0 creates the pool. */
#include <libpmemobj.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct root {
    PMEMmutex lock;
    long left, right;
};

static PMEMobjpool *pool;
static struct root *root;
static int count;

static void *transfer(void *unused) {
    for (int i = 0; i < count; i++) {
        TX_BEGIN_PARAM(pool, TX_PARAM_MUTEX, &root->lock, TX_PARAM_NONE) {
            pmemobj_tx_add_range_direct(&root->left, 2 * sizeof(long));
            root->left -= 1;
            root->right += 1;
        } TX_END
    }
    return unused;
}

int main(int argc, char **argv) {
    count = atoi(argv[2]);
    pool = count ? pmemobj_open(argv[1], "test")
                 : pmemobj_create(argv[1], "test", PMEMOBJ_MIN_POOL, 0600);
    if (!pool) {
        perror(argv[1]);
        return 1;
    }
    root = pmemobj_direct(pmemobj_root(pool, sizeof *root));
    pthread_t threads[8];
    for (int i = 0; i < atoi(argv[3]); i++) pthread_create(&threads[i], NULL, transfer, NULL);
    for (int i = 0; i < atoi(argv[3]); i++) pthread_join(threads[i], NULL);
    printf("%ld %ld\n", root->left, root->right);
    pmemobj_close(pool);
}
