//! Saved recordings: those of version 1 open unchanged, and no damaged one opens.

use std::fs;
use std::path::{Path, PathBuf};

use pmwal_record::*;

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data")
        .join(name)
}

fn file(kind: FileKind, path: &str, data: &[u8]) -> File {
    File {
        kind,
        mode: 0o750,
        path: path.to_owned(),
        data: data.to_vec(),
    }
}

fn name(directory: FileId, name: &[u8]) -> Name {
    Name {
        directory,
        name: name.to_vec(),
    }
}

fn recording(files: Vec<File>, names: Vec<(Name, FileId)>, ops: Vec<Op>) -> Recording {
    let frames = vec![
        Frame {
            function: "put".to_owned(),
            source: Some(("src/app.c".to_owned(), 42)),
        },
        Frame {
            function: "app+0x1a2b".to_owned(),
            source: None,
        },
    ];
    let events = (0..).zip(ops).map(|(index, op)| Event {
        thread: index % 3,
        site: 0,
        op,
    });
    Recording {
        command: vec!["./app".to_owned(), "--fast".to_owned()],
        files,
        names,
        sites: vec![Site {
            call: "mov".to_owned(),
            frames,
        }],
        events: events.collect(),
        notes: vec!["a note".to_owned()],
    }
}

/// With [`folder`], it has every variant of every type.
fn pool() -> Recording {
    let mut ops = vec![
        Op::Store {
            offset: 3,
            data: b"cached".to_vec(),
        },
        Op::NtStore {
            offset: 4088,
            data: b"streamed".to_vec(),
        },
        Op::Output {
            data: b"ack\n".to_vec(),
        },
    ];
    ops.extend(
        [FlushKind::Clflush, FlushKind::Clflushopt, FlushKind::Clwb]
            .map(|kind| Op::Flush { kind, offset: 192 }),
    );
    ops.extend(
        [FenceKind::Sfence, FenceKind::Mfence, FenceKind::Locked].map(|kind| Op::Fence { kind }),
    );
    recording(
        vec![file(FileKind::Regular, "pool", &[7; 4096])],
        Vec::new(),
        ops,
    )
}

fn folder() -> Recording {
    let files = vec![
        file(FileKind::Directory, ".", b""),
        file(FileKind::Regular, "f", b"old"),
        file(FileKind::Symlink, "s", b"f"),
        file(FileKind::Directory, "d", b""),
    ];
    let mut ops = vec![
        Op::Truncate {
            file: 1,
            size_bytes: 2,
        },
        Op::Allocate {
            file: 1,
            offset: 100,
            size_bytes: 900,
        },
        Op::Create {
            name: name(ROOT, b"d"),
            file: 3,
        },
        Op::Link {
            name: name(3, b"\xff"),
            file: 1,
        },
        Op::Unlink {
            name: name(ROOT, b"f"),
            file: 1,
        },
        Op::Rename {
            from: name(3, b"\xff"),
            to: name(ROOT, b"g"),
            file: 1,
        },
        Op::Exchange {
            from: name(ROOT, b"g"),
            to: name(ROOT, b"s"),
            file: 1,
        },
    ];
    let writes = [WriteKind::Plain, WriteKind::Synced, WriteKind::Mapped];
    ops.extend(writes.map(|kind| Op::Write {
        file: 1,
        offset: 512,
        data: b"new".to_vec(),
        kind,
    }));
    let msync = SyncKind::Msync {
        offset: 0,
        size_bytes: 4096,
    };
    let syncs = [
        SyncKind::Fsync,
        SyncKind::Fdatasync,
        msync,
        SyncKind::Everything,
        SyncKind::Writeback,
    ];
    ops.extend(syncs.map(|kind| Op::Sync {
        file: 1,
        kind,
        ok: kind != msync,
    }));
    recording(
        files,
        vec![(name(ROOT, b"f"), 1), (name(ROOT, b"s"), 2)],
        ops,
    )
}

fn save_and_load(recording: &Recording) -> Result<Recording> {
    let file = tempfile::NamedTempFile::new().unwrap();
    recording.save(file.path())?;
    Recording::load(file.path())
}

fn load(bytes: &[u8]) -> Result<Recording> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    Recording::load(file.path())
}

#[test]
fn version_1_opens_whole() {
    assert_eq!(
        Recording::load(&golden("v1-pool.recording")).unwrap(),
        pool()
    );
    assert_eq!(
        Recording::load(&golden("v1-folder.recording")).unwrap(),
        folder()
    );
}

#[test]
fn what_is_saved_loads_the_same() {
    for recording in [pool(), folder()] {
        assert_eq!(save_and_load(&recording).unwrap(), recording);
    }
}

#[test]
fn no_cut_or_changed_byte_gives_another_recording() {
    let whole = fs::read(golden("v1-folder.recording")).unwrap();
    for at in 0..whole.len() {
        assert!(
            matches!(
                load(&whole[..at]),
                Err(Error::NotARecording(_) | Error::Damaged { .. })
            ),
            "cut at {at}"
        );
        let mut changed = whole.clone();
        changed[at] ^= 0x10;
        // The last bits of a deflate stream are padding.
        assert!(
            load(&changed).ok().is_none_or(|loaded| loaded == folder()),
            "changed at {at}"
        );
    }
}

#[test]
fn a_later_version_is_told_from_damage() {
    let error = load(b"PMWALREC\x02\0\0\0whatever").unwrap_err();
    assert!(matches!(
        error,
        Error::NewerVersion {
            found: 2,
            known: 1,
            ..
        }
    ));
}

#[test]
fn events_that_cannot_have_happened_are_refused() {
    let cases = [
        (
            pool(),
            Op::Store {
                offset: 4095,
                data: vec![0; 2],
            },
            "beyond the pool",
        ),
        (
            pool(),
            Op::Flush {
                kind: FlushKind::Clwb,
                offset: 4096,
            },
            "no line",
        ),
        (
            pool(),
            Op::Truncate {
                file: ROOT,
                size_bytes: 0,
            },
            "event of a folder",
        ),
        (
            folder(),
            Op::Fence {
                kind: FenceKind::Sfence,
            },
            "event of a pool",
        ),
        (
            folder(),
            Op::Truncate {
                file: 9,
                size_bytes: 0,
            },
            "no regular file",
        ),
        (
            folder(),
            Op::Allocate {
                file: 1,
                offset: u64::MAX,
                size_bytes: 2,
            },
            "the limit is",
        ),
        (
            folder(),
            Op::Link {
                name: name(ROOT, b"../x"),
                file: 1,
            },
            "not one in a directory",
        ),
        (
            folder(),
            Op::Link {
                name: name(2, b"x"),
                file: 1,
            },
            "not one in a directory",
        ),
        (
            folder(),
            Op::Link {
                name: name(3, b"x"),
                file: ROOT,
            },
            "two names",
        ),
        (
            folder(),
            Op::Unlink {
                name: name(ROOT, b"f"),
                file: 1,
            },
            "missing name",
        ),
    ];
    for (mut recording, op, cause) in cases {
        recording.events.push(Event {
            thread: 0,
            site: 0,
            op,
        });
        let message = save_and_load(&recording).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
