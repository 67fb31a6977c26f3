//! Decodes the instruction that a thread is stopped at, and reads its operands.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::Result;
use crate::linux::code::Cause;
use crate::linux::stop::Stop;
use crate::linux::sys::{self, Registers};

pub const INT3: u8 = 0xcc;
const MAX_INSTRUCTION_BYTES: usize = 15;
const ZERO_FLAG: u64 = 1 << 6;

/// Offsets in an XSAVE area: of `xmm0`, of the bits that say which parts are in use, and of the
/// upper half of `ymm0`.
const XMM_AT: usize = 160;
const IN_USE_AT: usize = 512;
const YMM_UPPER_AT: usize = 576;
const XMM_BYTES: usize = 16;

/// An instruction as the program has it, without our breakpoint.
pub struct Fetched {
    pub decoded: Instruction,
    pub bytes: Vec<u8>,
}

/// The instruction at the thread's instruction pointer, which becomes the cause of its events.
pub fn fetch(stop: &mut Stop) -> Result<Fetched> {
    let address = stop.registers.rip;
    let mut bytes = vec![0; MAX_INSTRUCTION_BYTES];
    let size_bytes = stop.process.read_some(address, &mut bytes);
    if bytes[0] == INT3 {
        bytes[0] = replaced_byte(stop, address)?.unwrap_or(INT3);
    }
    let decoded =
        Decoder::with_ip(64, &bytes[..size_bytes], address, DecoderOptions::NONE).decode();
    stop.cause = Cause::Instruction(decoded.mnemonic());
    if decoded.is_invalid() {
        return Err(stop.refuse(format!(
            "the bytes {bytes:02x?} are no instruction that we know"
        )));
    }
    bytes.truncate(decoded.len());
    Ok(Fetched { decoded, bytes })
}

/// The byte under the breakpoint at `address`, if one of ours belongs there.
pub fn replaced_byte(stop: &mut Stop, address: u64) -> Result<Option<u8>> {
    stop.log.sites.read_map(stop.tid, &mut stop.process.code)?;
    let Some(place) = stop.process.code.place(address) else {
        return Ok(None);
    };
    Ok(stop.log.sites.binaries[place.binary]
        .breakpoints()
        .get(&place.address)
        .copied())
}

/// Whether the instruction, which left these registers, was a compare-and-swap that failed.
/// Persistency takes that for a load.
pub fn is_failed_swap(instruction: &Instruction, after: &Registers) -> bool {
    use Mnemonic::{Cmpxchg, Cmpxchg8b, Cmpxchg16b};
    matches!(instruction.mnemonic(), Cmpxchg | Cmpxchg8b | Cmpxchg16b)
        && after.eflags & ZERO_FLAG == 0
}

pub fn is_non_temporal(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Movnti
            | Movntq
            | Movntdq
            | Movntps
            | Movntpd
            | Movntss
            | Movntsd
            | Vmovntdq
            | Vmovntps
            | Vmovntpd
            | Maskmovq
            | Maskmovdqu
            | Vmaskmovdqu
    )
}

/// The address of the first operand, if that is in memory.
pub fn destination(instruction: &Instruction, registers: &Registers) -> Option<u64> {
    if !matches!(
        instruction.op0_kind(),
        OpKind::Memory | OpKind::MemorySegRDI
    ) {
        return None;
    }
    instruction.virtual_address(0, 0, |register, _, _| value(register, registers))
}

/// The value of a general register, or the base of a segment.
pub fn value(register: Register, registers: &Registers) -> Option<u64> {
    let Registers {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        ..
    } = *registers;
    let general = [
        rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
    ];
    let whole = || general.get(register.full_register().number()).copied();
    match register {
        Register::FS => Some(registers.fs_base),
        Register::GS => Some(registers.gs_base),
        Register::ES | Register::CS | Register::SS | Register::DS => Some(0),
        Register::AH | Register::CH | Register::DH | Register::BH => Some(whole()? >> 8 & 0xff),
        _ if register.is_gpr() => Some(whole()? & u64::MAX >> (64 - 8 * register.size())),
        _ => None,
    }
}

/// The 32 bytes of the `ymm` register that `register` is a part of, if it is one of the first 16.
pub fn vector(stop: &Stop, register: Register) -> Option<Vec<u8>> {
    if !(register.is_xmm() || register.is_ymm()) || register.number() >= 16 {
        return None;
    }
    let area = sys::vector_registers(stop.tid).ok()?;
    let half = |part: u8, at: usize| match area[IN_USE_AT] >> part & 1 {
        0 => &[0; XMM_BYTES][..],
        _ => &area[at + XMM_BYTES * register.number()..][..XMM_BYTES],
    };
    Some([half(1, XMM_AT), half(2, YMM_UPPER_AT)].concat())
}
