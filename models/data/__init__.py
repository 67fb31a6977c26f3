"""The tables: the buffer pool, the page cache, and the I/O between them and a device."""
