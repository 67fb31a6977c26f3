//! A stopped thread, with all that is needed to see what it does and to record it.

use std::collections::VecDeque;
use std::ffi::{OsStr, c_int};
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::code::Cause;
use super::events::EventLog;
use super::process::{Process, Thread, proc_field};
use super::sys::{Pid, Registers};
use super::watched::Watched;
use crate::{Error, Event, FileId, Op, Result};

pub struct Stop<'a> {
    pub tid: Pid,
    pub registers: Registers,
    pub thread: &'a mut Thread,
    pub process: &'a mut Process,
    pub watched: &'a mut Watched,
    pub log: &'a mut EventLog,
    /// Wait statuses that arrive while this thread is stepped, for the tracer to handle next.
    pub deferred: &'a mut VecDeque<(Pid, c_int)>,
    pub cause: Cause,
    /// The stack is unwound once, and only if there is an event.
    pub site: Option<u32>,
}

/// What a descriptor leads to.
pub enum Opened {
    Output,
    Watched(FileId),
    Other,
}

impl Stop<'_> {
    pub fn emit(&mut self, op: Op) -> Result<()> {
        let thread = *self.thread.number.get_or_insert_with(|| {
            self.log.threads += 1;
            self.log.threads - 1
        });
        let site = self.site();
        self.log.push(Event { thread, site, op })
    }

    /// The error for something that this thread does and we cannot record.
    pub fn refuse(&mut self, cause: impl Into<String>) -> Error {
        let site = self.site();
        let site = self.log.sites.resolve(site);
        let place = site
            .frames
            .first()
            .map(|frame| format!(" at {}", frame.to_string().escape_debug()));
        Error::Refused {
            site: site.call + &place.unwrap_or_default(),
            cause: cause.into(),
        }
    }

    fn site(&mut self) -> u32 {
        *self.site.get_or_insert_with(|| {
            self.log.sites.capture(
                self.cause,
                self.tid,
                &self.registers,
                &mut self.process.code,
                &self.process.memory,
            )
        })
    }

    /// The arguments of the system call.
    pub fn arguments(&self) -> [u64; 6] {
        let Registers {
            rdi,
            rsi,
            rdx,
            r10,
            r8,
            r9,
            ..
        } = self.registers;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    /// Changes our copy of the registers; the caller decides when the thread gets them.
    pub fn set_arguments(&mut self, arguments: [u64; 6]) {
        let Registers {
            rdi,
            rsi,
            rdx,
            r10,
            r8,
            r9,
            ..
        } = &mut self.registers;
        [*rdi, *rsi, *rdx, *r10, *r8, *r9] = arguments;
    }

    /// A descriptor's link in `/proc`. Asking the kernel settles `dup`, `fork` and passed descriptors.
    pub fn descriptor_path(&self, descriptor: u64) -> PathBuf {
        format!("/proc/{}/fd/{}", self.tid, descriptor as c_int).into()
    }

    /// `None` if the descriptor is not open.
    pub fn descriptor_metadata(&mut self, descriptor: u64) -> Result<Option<Metadata>> {
        match fs::metadata(self.descriptor_path(descriptor)) {
            Ok(metadata) => Ok(Some(metadata)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.refuse(format!(
                "/proc does not show the process's descriptors: {error}"
            ))),
        }
    }

    pub fn opened(&mut self, descriptor: u64) -> Result<Opened> {
        let Some(metadata) = self.descriptor_metadata(descriptor)? else {
            return Ok(Opened::Other);
        };
        if self.watched.is_output(&metadata) {
            return Ok(Opened::Output);
        }
        let path = self.descriptor_path(descriptor);
        if let Some(file) = self.watched.identify(self.log, &path, &metadata) {
            return Ok(Opened::Watched(file));
        }
        match self.watched.exit_to(&path).filter(|_| metadata.is_file()) {
            Some(link) => Err(self.refuse(format!(
                "it is on a file outside the folder, to which the symbolic link {link:?} leads; \
                 put the file itself in the folder"
            ))),
            None => Ok(Opened::Other),
        }
    }

    /// The offset and the flags of a descriptor.
    pub fn descriptor_state(&self, descriptor: u64) -> Result<(u64, c_int)> {
        let mut start = [0; 128];
        let path = format!("/proc/{}/fdinfo/{}", self.tid, descriptor as c_int);
        let size_bytes = fs::File::open(path)?.read(&mut start)?;
        let text = String::from_utf8_lossy(&start[..size_bytes]);
        Ok((
            proc_field(&text, "pos", 10)?,
            proc_field(&text, "flags", 8)? as c_int,
        ))
    }

    /// A descriptor of our own on the same file, for reading.
    pub fn reopen(&mut self, descriptor: u64) -> Result<fs::File> {
        fs::File::open(self.descriptor_path(descriptor))
            .map_err(|error| self.refuse(format!("we cannot read its file: {error}")))
    }

    /// A path by which we reach what the thread means by the string at `address`, taken from the
    /// descriptor `directory`. A bad address reads as an empty path; the call fails on it anyway.
    pub fn path(&self, directory: u64, address: u64) -> PathBuf {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let size_bytes = self.process.read_some(address, &mut buffer);
        let text = buffer[..size_bytes]
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        let path = Path::new(OsStr::from_bytes(text));
        let own = PathBuf::from(format!("/proc/{}", self.tid));
        let roots = [
            ("/proc/self", ""),
            ("/proc/thread-self", ""),
            ("/dev/fd", "fd"),
            ("/", "root"),
        ];
        for (prefix, entry) in roots {
            if let Ok(rest) = path.strip_prefix(prefix) {
                return own.join(entry).join(rest);
            }
        }
        let start = match directory as c_int {
            libc::AT_FDCWD => own.join("cwd"),
            _ => self.descriptor_path(directory),
        };
        if text.is_empty() {
            start
        } else {
            start.join(path)
        }
    }
}
