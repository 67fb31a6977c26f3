/* copy POOL: one durable copy and one durable store, by libpmem or, with -DPMEM2, by libpmem2. */
#include <fcntl.h>
#include <stddef.h>
#ifdef PMEM2
#include <libpmem2.h>
#else
#include <libpmem.h>
#endif

static const char data[1024] = {1, 2, 3};

int main(int argc, char **argv) {
#ifdef PMEM2
    struct pmem2_config *config;
    struct pmem2_source *source;
    struct pmem2_map *map;
    pmem2_config_new(&config);
    pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_CACHE_LINE);
    if (pmem2_source_from_fd(&source, open(argv[1], O_RDWR)) || pmem2_map_new(&map, config, source))
        return 1;
    char *pool = pmem2_map_get_address(map);
    pmem2_memcpy_fn copy = pmem2_get_memcpy_fn(map);
    pmem2_persist_fn persist = pmem2_get_persist_fn(map);
#else
    int is_pmem;
    char *pool = pmem_map_file(argv[1], 16384, PMEM_FILE_CREATE, 0600, NULL, &is_pmem);
    if (!pool || !is_pmem) return 1;
#define copy pmem_memcpy
#define persist pmem_persist
#endif
    copy(pool + 4096, data, sizeof data, 0);
    pool[8] = 42;
    persist(pool + 8, 1);
    return 0;
}
