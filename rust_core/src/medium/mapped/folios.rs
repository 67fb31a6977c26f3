//! Writing to a file so that a small write dirties one page.
//!
//! Linux caches a file in folios of up to 2 MiB, which read-ahead and long writes build: recovery,
//! a reader, or a `cp`. A write into a large folio is slower, and is counted and throttled as if it
//! had dirtied all of it. No call splits one. So before the first write to each window of the file,
//! the window is evicted and read again in single pages.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::sys::{Mapping, page_cache};

/// The largest folio. Folios are aligned to their size, so none crosses a window's border.
const WINDOW_BYTES: usize = 2 << 20;
/// How much more than its length a write may dirty: a page at each end, and the inode's block.
const SLACK_BYTES: u64 = 16 << 10;
/// Where evicting does not help, as when another process maps the file, it must not slow every write.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SmallFolios {
    /// The windows that are believed to be cached in single pages, by number.
    reloaded: HashSet<usize>,
    last_retry: Option<Instant>,
}

impl SmallFolios {
    /// Writes `data`, which is not empty.
    pub fn write(
        &mut self,
        mapping: &Mapping,
        file: &File,
        offset: usize,
        data: &[u8],
    ) -> io::Result<()> {
        // The windows in between are overwritten whole.
        for edge in [offset, offset + data.len() - 1] {
            if self.reloaded.insert(edge / WINDOW_BYTES) {
                let window = windows_around(edge..edge + 1);
                page_cache::evict(mapping, file, window.clone());
                page_cache::prefetch(file, window);
            }
        }
        let before_bytes = page_cache::dirtied_bytes();
        file.write_all_at(data, offset as u64)?;
        let dirtied_bytes = page_cache::dirtied_bytes().saturating_sub(before_bytes);
        // Large folios come back if memory runs short and somebody then reads the file.
        if dirtied_bytes > data.len() as u64 + SLACK_BYTES
            && (self.last_retry).is_none_or(|last| last.elapsed() >= RETRY_INTERVAL)
        {
            self.reloaded.clear();
            self.last_retry = Some(Instant::now());
        }
        Ok(())
    }
}

/// The whole windows that a range touches.
pub(super) fn windows_around(range: Range<usize>) -> Range<usize> {
    range.start / WINDOW_BYTES * WINDOW_BYTES..range.end.next_multiple_of(WINDOW_BYTES)
}
