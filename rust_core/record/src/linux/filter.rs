//! The system calls at which the program stops, and the seccomp filter that picks them out.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE, sock_filter,
};

/// Every call below this number is either listed here, or cannot change a file's data or names.
pub const FIRST_UNKNOWN_CALL: i64 = 470;
/// The filter's data for a call of another architecture, whose numbers mean other things.
pub const FOREIGN: u64 = 0x7f32;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// Offsets in `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

/// The flags with which `open` changes something.
pub const CHANGING_OPEN: i32 =
    libc::O_CREAT | libc::O_TRUNC | (libc::O_TMPFILE & !libc::O_DIRECTORY);
const CLONING_IOCTLS: &[i32] = &[libc::FICLONE as i32, libc::FICLONERANGE as i32];
/// The futex operations in which the kernel writes the word.
const WRITING_FUTEXES: &[i32] = &[
    libc::FUTEX_WAKE_OP,
    libc::FUTEX_LOCK_PI,
    libc::FUTEX_UNLOCK_PI,
    libc::FUTEX_TRYLOCK_PI,
    libc::FUTEX_LOCK_PI2,
];

enum When {
    Always,
    AnyFlag {
        argument: u32,
        flags: i32,
    },
    OneOf {
        argument: u32,
        mask: i32,
        values: &'static [i32],
    },
}

struct Rule {
    number: i64,
    constant: &'static str,
    when: When,
}

macro_rules! rules {
    ($($constant:ident $(if $when:expr)?),* $(,)?) => {
        &[$(Rule {
            number: libc::$constant,
            constant: stringify!($constant),
            when: rules!(@when $($when)?),
        }),*]
    };
    (@when) => { When::Always };
    (@when $when:expr) => { $when };
}

const FOR_ALL: &[Rule] = rules![
    SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2,
    SYS_copy_file_range, SYS_sendfile, SYS_splice,
    SYS_ioctl if When::OneOf { argument: 1, mask: !0, values: CLONING_IOCTLS },
    SYS_truncate, SYS_ftruncate, SYS_fallocate,
    SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_sync_file_range, SYS_msync,
    SYS_open if When::AnyFlag { argument: 1, flags: CHANGING_OPEN },
    SYS_openat if When::AnyFlag { argument: 2, flags: CHANGING_OPEN },
    SYS_openat2, SYS_creat, SYS_mkdir, SYS_mkdirat, SYS_mknod, SYS_mknodat,
    SYS_symlink, SYS_symlinkat, SYS_link, SYS_linkat,
    SYS_unlink, SYS_unlinkat, SYS_rmdir, SYS_rename, SYS_renameat, SYS_renameat2,
    SYS_mmap, SYS_munmap, SYS_mremap, SYS_remap_file_pages,
    SYS_io_uring_setup, SYS_io_setup, SYS_sched_getaffinity,
];

/// The calls that change a pool's protection, or in which the kernel may write to it.
const FOR_POOLS: &[Rule] = rules![
    SYS_mprotect, SYS_pkey_mprotect,
    SYS_read, SYS_pread64, SYS_recvfrom, SYS_getrandom,
    SYS_readv, SYS_preadv, SYS_preadv2, SYS_recvmsg,
    SYS_futex if When::OneOf { argument: 1, mask: libc::FUTEX_CMD_MASK, values: WRITING_FUTEXES },
];

/// The name of a call at which the program stops.
pub fn call_name(number: i64) -> &'static str {
    let rule = FOR_ALL
        .iter()
        .chain(FOR_POOLS)
        .find(|rule| rule.number == number);
    rule.map_or("a system call", |rule| {
        rule.constant.trim_start_matches("SYS_")
    })
}

/// The filter, in classic BPF.
pub fn compile(is_pool: bool) -> Vec<sock_filter> {
    let statement = |code: u32, k: u32| sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    };
    // Skips `jt` instructions if the test holds, and `jf` if not.
    let jump = |test: u32, k: u32, jt: u8, jf: u8| sock_filter {
        jt,
        jf,
        ..statement(BPF_JMP | test, k)
    };
    let load = |offset| statement(BPF_LD | BPF_W | BPF_ABS, offset);
    let load_argument = |index| load(ARGUMENTS_AT + 8 * index);
    let (stop, allow) = (
        statement(BPF_RET, SECCOMP_RET_TRACE),
        statement(BPF_RET, SECCOMP_RET_ALLOW),
    );

    let mut program = vec![
        load(ARCH_AT),
        jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
        statement(BPF_RET, SECCOMP_RET_TRACE | FOREIGN as u32),
        load(NUMBER_AT),
        jump(BPF_JGE, FIRST_UNKNOWN_CALL as u32, 0, 1),
        stop,
    ];
    for rule in FOR_ALL.iter().chain(if is_pool { FOR_POOLS } else { &[] }) {
        let body = match rule.when {
            When::Always => vec![stop],
            When::AnyFlag { argument, flags } => {
                vec![
                    load_argument(argument),
                    jump(BPF_JSET, flags as u32, 0, 1),
                    stop,
                    allow,
                ]
            }
            When::OneOf {
                argument,
                mask,
                values,
            } => {
                let mut body = vec![
                    load_argument(argument),
                    statement(BPF_ALU | BPF_AND, mask as u32),
                ];
                body.extend(
                    values
                        .iter()
                        .flat_map(|&value| [jump(BPF_JEQ, value as u32, 0, 1), stop]),
                );
                body.push(allow);
                body
            }
        };
        program.push(jump(BPF_JEQ, rule.number as u32, 0, body.len() as u8));
        program.extend(body);
    }
    program.push(allow);
    program
}
