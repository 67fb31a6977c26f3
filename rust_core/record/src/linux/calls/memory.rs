//! Calls that map the target or write to its mappings. A pool is kept read-only, so that each store
//! to it faults; the program is not told.

use std::sync::Arc;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_SHARED, MAP_SYNC, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::Plan;
use crate::linux::code::Cause;
use crate::linux::pool;
use crate::linux::process::{View, pages};
use crate::linux::stop::{Opened, Stop};
use crate::linux::sys::{self, PAGE_BYTES, Pid};
use crate::{FileId, MAX_CONTENT_BYTES, Result};

/// Where we ask for memory of our own: far from where libraries and PMDK put theirs, since PMDK
/// picks a free address first and maps it later.
const BORROW_AT: u64 = 0x4f00_0000_0000;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
const MIN_BOUNCE_BYTES: u64 = 1 << 16;

pub enum Call {
    /// A new mapping of a watched file, whose addresses start at 0 until they are known.
    Map(View),
    MapCode,
    Remap(View),
    Protect,
    /// An `mmap` of ours, in place of the call `then`, which the thread makes again afterwards.
    Borrow {
        purpose: Purpose,
        size_bytes: u64,
        then: i64,
    },
    /// A read into the pool, which goes to the thread's bounce buffer instead.
    Bounce {
        destination: u64,
    },
    /// Another call in which the kernel may write to the pool.
    MayFault,
    /// A question about the cores that a thread may use.
    Affinity,
    /// A call that is newer than the recorder.
    Unknown,
}

pub enum Purpose {
    Scratch,
    BounceBuffer,
}

pub fn plan(stop: &mut Stop, number: i64) -> Result<Option<Plan>> {
    let arguments = stop.arguments();
    let [address, size_bytes, ..] = arguments;
    let plan = match number {
        libc::SYS_mmap => plan_map(stop)?,
        libc::SYS_munmap => {
            // Now and not at its return, by when another thread may have mapped these addresses.
            unmap(stop, address, size_bytes);
            Plan::Pass
        }
        libc::SYS_mremap => plan_remap(stop),
        libc::SYS_remap_file_pages if stop.process.view_at(address).is_some() => {
            return Err(stop.refuse("it rearranges a recorded mapping"));
        }
        libc::SYS_remap_file_pages => Plan::Pass,
        libc::SYS_mprotect | libc::SYS_pkey_mprotect => plan_protect(stop)?,
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_recvfrom => plan_read(stop, number, 1),
        libc::SYS_getrandom => plan_read(stop, number, 0),
        libc::SYS_readv
        | libc::SYS_preadv
        | libc::SYS_preadv2
        | libc::SYS_recvmsg
        | libc::SYS_futex => {
            if stop.process.views.is_empty() {
                Plan::Pass
            } else {
                Plan::Follow(Call::MayFault, arguments)
            }
        }
        _ => return Ok(None),
    };
    Ok(Some(plan))
}

fn unmap(stop: &mut Stop, address: u64, size_bytes: u64) {
    if address.is_multiple_of(PAGE_BYTES) {
        stop.process.remove_views(&pages(address, size_bytes));
        stop.process.code.remove(&pages(address, size_bytes));
    }
}

fn read_only(protection: u64) -> u64 {
    match protection & PROT_WRITE as u64 {
        0 => protection,
        _ => protection & !(PROT_WRITE as u64) | PROT_READ as u64,
    }
}

fn plan_map(stop: &mut Stop) -> Result<Plan> {
    let [address, size_bytes, protection, flags, descriptor, _] = stop.arguments();
    let is_of_file = flags as i32 & MAP_ANONYMOUS == 0;
    if flags as i32 & MAP_FIXED != 0 {
        unmap(stop, address, size_bytes);
    }
    // `MAP_SHARED_VALIDATE` includes the bit of `MAP_SHARED`.
    if is_of_file
        && flags as i32 & MAP_SHARED != 0
        && let Opened::Watched(file) = stop.opened(descriptor)?
    {
        return plan_view(stop, file);
    }
    if is_of_file && protection as i32 & PROT_EXEC != 0 {
        return Ok(Plan::Follow(Call::MapCode, stop.arguments()));
    }
    Ok(Plan::Pass)
}

fn plan_view(stop: &mut Stop, file: FileId) -> Result<Plan> {
    let mut arguments = stop.arguments();
    let [_, size_bytes, protection, flags, descriptor, offset] = arguments;
    let may_write = stop.descriptor_state(descriptor)?.1 & libc::O_ACCMODE == libc::O_RDWR;
    if stop.watched.pool.is_some() {
        if stop.process.scratch.is_none() {
            return Ok(borrow(Purpose::Scratch, PAGE_BYTES, libc::SYS_mmap));
        }
        if may_write {
            arguments[2] = read_only(protection);
        }
        // The pool stands for a file on DAX, where this flag is granted.
        arguments[3] = flags & !(MAP_SYNC as u64);
    }
    let handle = match stop.watched.mapped.get(&file) {
        _ if !may_write => None,
        Some(handle) => Some(handle.clone()),
        None => Some(Arc::new(stop.reopen(descriptor)?)),
    };
    let is_writable = protection as i32 & PROT_WRITE != 0;
    let view = View {
        addresses: pages(0, size_bytes),
        file,
        offset,
        is_writable,
        handle,
    };
    Ok(Plan::Follow(Call::Map(view), arguments))
}

fn plan_remap(stop: &mut Stop) -> Plan {
    let arguments = stop.arguments();
    let [address, _, new_bytes, flags, new_address, _] = arguments;
    let view = stop.process.views_in(&pages(address, 1)).pop();
    if flags as i32 & libc::MREMAP_FIXED != 0 {
        unmap(stop, new_address, new_bytes);
    }
    view.map_or(Plan::Pass, |view| {
        Plan::Follow(Call::Remap(view), arguments)
    })
}

fn plan_protect(stop: &mut Stop) -> Result<Plan> {
    let mut arguments = stop.arguments();
    let [address, size_bytes, protection, ..] = arguments;
    let range = pages(address, size_bytes);
    let views = stop.process.views_in(&range);
    let is_writable = protection as i32 & PROT_WRITE != 0;
    let will_fail = !address.is_multiple_of(PAGE_BYTES)
        || is_writable && views.iter().any(|view| view.handle.is_none());
    if views.is_empty() || will_fail {
        return Ok(Plan::Pass);
    }
    let pool_bytes: u64 = views
        .iter()
        .map(|view| view.addresses.end - view.addresses.start)
        .sum();
    if is_writable && pool_bytes < range.end - range.start {
        return Err(stop.refuse("its range holds both the pool and other memory"));
    }
    stop.process.remove_views(&range);
    stop.process
        .views
        .extend(views.into_iter().map(|view| View {
            is_writable,
            ..view
        }));
    arguments[2] = read_only(protection);
    Ok(Plan::Follow(Call::Protect, arguments))
}

/// Plans a call that fills the buffer in argument `index`, whose length is in the next.
fn plan_read(stop: &Stop, number: i64, index: usize) -> Plan {
    let mut arguments = stop.arguments();
    let (destination, size_bytes) = (
        arguments[index],
        arguments[index + 1].min(MAX_CONTENT_BYTES),
    );
    if !stop
        .process
        .view_at(destination)
        .is_some_and(|view| view.is_writable)
    {
        return Plan::Pass;
    }
    let buffer = &stop.thread.bounce_buffer;
    if buffer.end - buffer.start < size_bytes {
        return borrow(
            Purpose::BounceBuffer,
            size_bytes.next_power_of_two().max(MIN_BOUNCE_BYTES),
            number,
        );
    }
    (arguments[index], arguments[index + 1]) = (buffer.start, size_bytes);
    Plan::Follow(Call::Bounce { destination }, arguments)
}

fn borrow(purpose: Purpose, size_bytes: u64, then: i64) -> Plan {
    let (address, protection) = match purpose {
        Purpose::Scratch => (BORROW_AT, PROT_READ | PROT_WRITE | PROT_EXEC),
        Purpose::BounceBuffer => (0, PROT_READ | PROT_WRITE),
    };
    let flags = libc::MAP_PRIVATE | MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let arguments = [
        address,
        size_bytes,
        protection as u64,
        flags as u64,
        u64::MAX,
        0,
    ];
    Plan::Follow(
        Call::Borrow {
            purpose,
            size_bytes,
            then,
        },
        arguments,
    )
}

/// Takes note of a call that has run. The caller gives the thread any registers that this changes.
pub fn finish(stop: &mut Stop, call: Call, result: Result<u64, i32>) -> Result<()> {
    match (call, result) {
        (Call::Map(view), Ok(address)) => add_view(
            stop,
            View {
                addresses: pages(address, view.addresses.end),
                ..view
            },
        )?,
        (Call::MapCode, Ok(_)) => {
            stop.process.code.is_current = false;
            if stop.process.scratch.is_some() {
                pool::set_breakpoints(stop)?;
            }
        }
        (Call::Remap(view), Ok(address)) => {
            let [old_address, old_bytes, new_bytes, flags, ..] = stop.arguments();
            if flags as i32 & libc::MREMAP_DONTUNMAP == 0 {
                unmap(stop, old_address, old_bytes);
            }
            add_view(
                stop,
                View {
                    addresses: pages(address, new_bytes),
                    ..view
                },
            )?;
        }
        (
            Call::Borrow {
                purpose,
                size_bytes,
                then,
            },
            Ok(address),
        ) => {
            match purpose {
                Purpose::Scratch => stop.process.scratch = Some(address),
                Purpose::BounceBuffer => stop.thread.bounce_buffer = pages(address, size_bytes),
            }
            stop.registers.rip -= SYSCALL_INSTRUCTION_BYTES;
            stop.registers.rax = then as u64;
        }
        // This is the result of a thread that was killed before the call ran.
        (_, Err(libc::ENOSYS)) => {}
        (Call::Borrow { then, .. }, Err(errno)) => {
            stop.cause = Cause::Call(then);
            let error = std::io::Error::from_raw_os_error(errno);
            return Err(stop.refuse(format!(
                "the recorder needs memory in the program, and got none: {error}"
            )));
        }
        (Call::Bounce { destination }, Ok(size_bytes)) => {
            // With `MSG_TRUNC`, `recvfrom` returns more than it has stored.
            let index = if stop.cause == Cause::Call(libc::SYS_getrandom) {
                1
            } else {
                2
            };
            let data = stop.process.read(
                stop.thread.bounce_buffer.start,
                size_bytes.min(stop.arguments()[index]),
            )?;
            pool::store(stop, destination, &data, false)?;
        }
        (Call::MayFault, Err(libc::EFAULT)) => {
            return Err(stop.refuse("the kernel would write to the pool, and only read, pread, recv and getrandom may do that"));
        }
        (Call::Affinity, Ok(size_bytes)) => hide_pinning(stop, size_bytes)?,
        (Call::Unknown, _) => {
            let number = stop.registers.orig_rax;
            return Err(stop.refuse(format!("its number, {number}, is newer than the recorder")));
        }
        _ => {}
    }
    Ok(())
}

/// Tells the program of the cores that it would have had, so that it starts as many threads.
fn hide_pinning(stop: &Stop, size_bytes: u64) -> Result<()> {
    let address = stop.arguments()[2];
    let answer = stop.process.read(address, size_bytes)?;
    if let (Ok(pinned), Ok(all)) = (sys::affinity(0), sys::affinity(std::process::id() as Pid))
        && pinned.starts_with(&answer)
    {
        stop.process.write(address, &all[..answer.len()])?;
    }
    Ok(())
}

fn add_view(stop: &mut Stop, mut view: View) -> Result<()> {
    if stop.watched.pool.is_some() {
        pool::set_breakpoints(stop)?;
    } else if let Some(handle) = &mut view.handle {
        // Even a read-only mapping is compared, since `mprotect` can make it writable.
        *handle = stop
            .watched
            .mapped
            .entry(view.file)
            .or_insert_with(|| handle.clone())
            .clone();
        if view.is_writable {
            stop.log.note("shared mappings were compared at each file call and each output, so contents that came and went between two of those were not seen");
        }
    }
    stop.process.remove_views(&view.addresses);
    stop.process.views.push(view);
    Ok(())
}
