//! Works out what an instruction would store to the pool, and stores it. Plain moves and string
//! instructions are emulated. The processor itself runs any other, on a copy of its operand.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::instruction::{self, Fetched};
use super::step::step;
use super::{emit_fence, store};
use crate::linux::code::kinds;
use crate::linux::stop::Stop;
use crate::linux::sys::{self, Registers};
use crate::{FenceKind, LINE_BYTES, Result};

const DIRECTION_FLAG: u64 = 1 << 10;
/// The prefixes `gs` and `addr32`. With them an operand lies at the base of `gs`, which we can set,
/// plus the low half of its address. So any instruction can be pointed at our copy.
const REDIRECT: [u8; 2] = [0x65, 0x67];
/// Where the copy lies on the scratch page, after the instruction.
const OPERAND_AT: u64 = 2 * LINE_BYTES;

/// Performs the instruction that is about to store at `address`. Returns false if the fault is the
/// program's own after all.
pub fn perform(stop: &mut Stop, fetched: &Fetched, address: u64) -> Result<bool> {
    let decoded = &fetched.decoded;
    if decoded.is_string_instruction() && decoded.op0_kind() == OpKind::MemoryESRDI {
        if !perform_string(stop, decoded)? {
            return Ok(false);
        }
    } else if let Some((destination, data)) = plain_move(stop, decoded) {
        store(
            stop,
            destination,
            &data,
            instruction::is_non_temporal(decoded),
        )?;
        stop.registers.rip = decoded.next_ip();
    } else if let Some(after) = perform_on_copy(stop, fetched, address)? {
        stop.registers = Registers {
            rip: decoded.next_ip(),
            gs_base: stop.registers.gs_base,
            ..after
        };
    } else {
        return Ok(true);
    }
    sys::set_registers(stop.tid, &stop.registers)?;
    Ok(true)
}

/// The address and the bytes, if the instruction only copies the low end of a register or a constant.
fn plain_move(stop: &Stop, decoded: &Instruction) -> Option<(u64, Vec<u8>)> {
    use Mnemonic::*;
    let mut data = match decoded.mnemonic() {
        Mov | Movnti => {
            let value = match decoded.op1_kind() {
                OpKind::Register if !decoded.op1_register().is_gpr() => None,
                OpKind::Register => instruction::value(decoded.op1_register(), &stop.registers),
                _ => decoded.try_immediate(1).ok(),
            };
            value?.to_le_bytes().to_vec()
        }
        Movd | Movq | Movss | Movsd | Movups | Movaps | Movupd | Movapd | Movdqu | Movdqa
        | Movntdq | Movntps | Movntpd | Vmovd | Vmovq | Vmovss | Vmovsd | Vmovups | Vmovaps
        | Vmovupd | Vmovapd | Vmovdqu | Vmovdqa | Vmovntdq | Vmovntps | Vmovntpd
            if decoded.op_mask() == Register::None =>
        {
            instruction::vector(stop, decoded.op1_register())?
        }
        _ => return None,
    };
    data.truncate(decoded.memory_size().size());
    Some((instruction::destination(decoded, &stop.registers)?, data))
}

/// Performs `stos` or `movs` as far as the mapping goes. What remains of it runs or faults again.
fn perform_string(stop: &mut Stop, decoded: &Instruction) -> Result<bool> {
    let Registers {
        rax,
        rcx,
        rsi,
        rdi,
        eflags,
        ..
    } = stop.registers;
    let element_bytes = decoded.memory_size().size() as u64;
    let is_repeated = decoded.has_rep_prefix() || decoded.has_repne_prefix();
    let is_backwards = eflags & DIRECTION_FLAG != 0;
    let is_copy = decoded.op1_kind() == OpKind::MemorySegRSI;

    let mut room_bytes = stop
        .process
        .view_at(rdi)
        .map_or(0, |view| view.addresses.end - rdi);
    if is_copy
        && let (Some(from), Some(to)) = (stop.process.view_at(rsi), stop.process.view_at(rdi))
    {
        // A copy onto bytes that it has yet to read repeats them.
        let distance = to
            .offset_of(rdi)
            .checked_sub(from.offset_of(rsi))
            .filter(|&bytes| bytes > 0);
        room_bytes = room_bytes.min(distance.unwrap_or(u64::MAX));
    }
    let count = if is_repeated && !is_backwards {
        rcx.min(room_bytes / element_bytes).max(1)
    } else {
        1
    };
    let size_bytes = count * element_bytes;
    stop.log.check_room(size_bytes)?;

    let data = if is_copy {
        let base = instruction::value(decoded.memory_segment(), &stop.registers).unwrap_or(0);
        let Ok(data) = stop.process.read(base.wrapping_add(rsi), size_bytes) else {
            return Ok(false);
        };
        data
    } else {
        rax.to_le_bytes()[..element_bytes as usize].repeat(count as usize)
    };
    store(stop, rdi, &data, false)?;

    let advance = if is_backwards {
        size_bytes.wrapping_neg()
    } else {
        size_bytes
    };
    let registers = &mut stop.registers;
    registers.rdi = rdi.wrapping_add(advance);
    if is_copy {
        registers.rsi = rsi.wrapping_add(advance);
    }
    if is_repeated {
        registers.rcx -= count;
    }
    if !is_repeated || registers.rcx == 0 {
        registers.rip = decoded.next_ip();
    }
    Ok(true)
}

/// Has the thread run the instruction on a copy of its operand, and stores the outcome. The pool
/// is never writable, so no other thread's store can slip by. `None` if a signal came first.
fn perform_on_copy(stop: &mut Stop, fetched: &Fetched, fault: u64) -> Result<Option<Registers>> {
    let decoded = &fetched.decoded;
    let size_bytes = decoded.memory_size().size();
    let address = instruction::destination(decoded, &stop.registers).filter(|&address| {
        (address..address + size_bytes as u64).contains(&fault) && can_run_on_copy(decoded)
    });
    let Some(address) = address else {
        return Err(stop.refuse("the recorder does not know what this instruction stores"));
    };
    let is_non_temporal = instruction::is_non_temporal(decoded);

    if is_masked(decoded) {
        // It reads nothing, so a byte is stored if it comes out the same over zeros and over ones.
        let Some((_, over_zeros)) = run_on(stop, fetched, address, &vec![0; size_bytes])? else {
            return Ok(None);
        };
        let Some((after, over_ones)) = run_on(stop, fetched, address, &vec![0xff; size_bytes])?
        else {
            return Ok(None);
        };
        let stored: Vec<_> = (0..size_bytes)
            .filter(|&at| over_zeros[at] == over_ones[at])
            .collect();
        for run in stored.chunk_by(|&at, &next| at + 1 == next) {
            store(
                stop,
                address + run[0] as u64,
                &over_ones[run[0]..][..run.len()],
                is_non_temporal,
            )?;
        }
        return Ok(Some(after));
    }

    let before = stop.process.read(address, size_bytes as u64);
    let before = before.map_err(|_| stop.refuse("it stores across the edge of the pool"))?;
    let Some((after, data)) = run_on(stop, fetched, address, &before)? else {
        return Ok(None);
    };
    if !instruction::is_failed_swap(decoded, &after) {
        if kinds::is_locked(decoded) {
            emit_fence(stop, FenceKind::Locked)?;
        }
        store(stop, address, &data, is_non_temporal)?;
    }
    Ok(Some(after))
}

/// Whether the instruction touches one short operand, and does not care where that or itself lies.
fn can_run_on_copy(decoded: &Instruction) -> bool {
    InstructionInfoFactory::new().info(decoded).used_memory().len() == 1
        && (1..=LINE_BYTES as usize).contains(&decoded.memory_size().size())
        && decoded.flow_control() == FlowControl::Next
        && decoded.len() + REDIRECT.len() <= 15
        && !decoded.is_ip_rel_memory_operand()
        && !decoded.is_vsib()
        && !matches!(decoded.memory_segment(), Register::FS | Register::GS)
        // A direct store is neither cached nor non-temporal, and no model covers it.
        && decoded.mnemonic() != Mnemonic::Movdiri
}

fn is_masked(decoded: &Instruction) -> bool {
    use Mnemonic::*;
    decoded.op_mask() != Register::None
        || matches!(
            decoded.mnemonic(),
            Maskmovq | Maskmovdqu | Vmaskmovdqu | Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq
        )
}

/// Runs the instruction on the scratch page, with `operand` in place of the memory at `address`.
fn run_on(
    stop: &mut Stop,
    fetched: &Fetched,
    address: u64,
    operand: &[u8],
) -> Result<Option<(Registers, Vec<u8>)>> {
    let scratch = stop
        .process
        .scratch
        .expect("it is borrowed before the pool is mapped");
    // The copy is aligned as the original is.
    let copy_at = OPERAND_AT + address % LINE_BYTES;
    let mut page = [&REDIRECT[..], &fetched.bytes].concat();
    page.resize(copy_at as usize, 0);
    page.extend(operand);
    stop.process.write(scratch, &page)?;
    let gs_base = (scratch + copy_at).wrapping_sub(address & u64::from(u32::MAX));
    let registers = Registers {
        rip: scratch,
        gs_base,
        ..stop.registers
    };
    let Some(after) = step(stop, &registers)? else {
        return Ok(None);
    };
    Ok(Some((
        after,
        stop.process.read(scratch + copy_at, operand.len() as u64)?,
    )))
}
