//! The instructions that flush or fence.

use iced_x86::{Instruction, Mnemonic, OpKind};

use crate::{FenceKind, FlushKind};

pub fn flush_kind(instruction: &Instruction) -> Option<FlushKind> {
    match instruction.mnemonic() {
        Mnemonic::Clflush => Some(FlushKind::Clflush),
        Mnemonic::Clflushopt => Some(FlushKind::Clflushopt),
        Mnemonic::Clwb => Some(FlushKind::Clwb),
        _ => None,
    }
}

pub fn fence_kind(instruction: &Instruction) -> Option<FenceKind> {
    match instruction.mnemonic() {
        Mnemonic::Sfence => Some(FenceKind::Sfence),
        Mnemonic::Mfence => Some(FenceKind::Mfence),
        _ => None,
    }
}

pub fn is_flush_or_fence(instruction: &Instruction) -> bool {
    flush_kind(instruction).is_some() || fence_kind(instruction).is_some()
}

/// An exchange with memory is locked even without the prefix.
pub fn is_locked(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix()
        || instruction.mnemonic() == Mnemonic::Xchg && instruction.op0_kind() == OpKind::Memory
}
