/* Moves money between two accounts in libpmemobj transactions.
 *
 *     bank create POOL | bank transfer POOL | bank forget POOL | bank check POOL
 *
 * `forget` leaves the second account out of the undo log. THREADS=2 runs two banks at once. */
#include <libpmemobj.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BANKS = 2, TOTAL = 100, TRANSFERS = 2 };

struct bank {
    _Alignas(64) long from;
    _Alignas(64) long to;
};

static PMEMobjpool *pool;
static struct bank *banks;
static int forgets;

static void *transfer(void *argument) {
    struct bank *bank = argument;
    for (int i = 0; i < TRANSFERS; i++) {
        TX_BEGIN(pool) {
            pmemobj_tx_add_range_direct(&bank->from, sizeof bank->from);
            if (!forgets)
                pmemobj_tx_add_range_direct(&bank->to, sizeof bank->to);
            bank->from -= 1;
            bank->to += 1;
        } TX_END
        printf("%d\n", (int)(bank - banks));
    }
    return NULL;
}

/* No money is lost, and nor is a transfer that was printed before the crash. */
static int check(void) {
    long acked[BANKS] = {0};
    FILE *printed = fopen(getenv("PMWAL_ACKED"), "r");
    for (int n; fscanf(printed, "%d", &n) == 1;)
        acked[n]++;
    for (int n = 0; n < BANKS; n++)
        if (banks[n].from + banks[n].to != TOTAL || banks[n].to < acked[n]) {
            printf("%ld + %ld after %ld transfers\n", banks[n].from, banks[n].to, acked[n]);
            return 1;
        }
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    int creates = !strcmp(argv[1], "create");
    pool = creates ? pmemobj_create(argv[2], "bank", PMEMOBJ_MIN_POOL, 0644)
                   : pmemobj_open(argv[2], "bank");
    if (!pool) {
        puts(pmemobj_errormsg());
        return 1;
    }
    /* A root object is only aligned to 16 bytes. */
    size_t root = (size_t)pmemobj_direct(pmemobj_root(pool, (BANKS + 1) * sizeof *banks));
    banks = (struct bank *)((root + 63) / 64 * 64);
    int status = 0;
    if (creates) {
        for (int n = 0; n < BANKS; n++)
            banks[n].from = TOTAL;
        pmemobj_persist(pool, banks, BANKS * sizeof *banks);
    } else if (!strcmp(argv[1], "check")) {
        status = check();
    } else {
        forgets = !strcmp(argv[1], "forget");
        pthread_t second;
        int has_second = getenv("THREADS") && atoi(getenv("THREADS")) == 2;
        if (has_second)
            pthread_create(&second, NULL, transfer, &banks[1]);
        transfer(&banks[0]);
        if (has_second)
            pthread_join(second, NULL);
    }
    pmemobj_close(pool);
    return status;
}
