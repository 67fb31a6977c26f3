//! What the property test and the fuzz target both ask of arbitrary bytes.

use pmwal::{Medium, Model, Policy, Region, Wal, checksum};

/// Makes both header checksums right, or mutated bytes would hardly ever get past them.
pub fn reseal(image: &mut [u8]) {
    // In version 2 the second copy is the last line.
    let second = match image.get(6) {
        Some(2) => (image.len() / 64).saturating_sub(1),
        _ => 1,
    };
    let lines = image.chunks_exact_mut(64).enumerate();
    for (_, copy) in lines.filter(|(line, _)| [0, second].contains(line)) {
        let sum = checksum(&copy[..56], 0);
        copy[56..].copy_from_slice(&sum.to_le_bytes());
    }
}

/// Opening either fails and changes nothing, or gives a log that works. So does salvaging.
/// Returns whether either gave a log.
pub fn exercise(image: &[u8]) -> bool {
    if image.is_empty() {
        return false;
    }
    let mut opened = false;
    for open in [Wal::open_on, Wal::salvage_on] {
        let region = Region::from_image(image, Model::Word);
        let Ok(wal) = open(region.clone(), Policy::Streaming) else {
            assert!(region.equals(0, image));
            continue;
        };
        let before: Vec<_> = wal.records().map(Result::unwrap).collect();
        assert!(before.iter().map(|(_, data)| data.len()).sum::<usize>() < image.len());
        let added = wal
            .append_and_commit(b"more")
            .map(|lsn| (lsn, b"more".to_vec()));
        // Closed, since a forged header may name an epoch that the ring has already used.
        wal.close().unwrap();
        let wal = Wal::open_on(region, Policy::FlushPerCommit).unwrap();
        let after = wal.records().map(Result::unwrap);
        assert!(after.eq(before.into_iter().chain(added)));
        opened = true;
    }
    opened
}
