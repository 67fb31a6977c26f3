//! What a log's records mean, as its header says.

use std::fmt;

/// The name and version of the format of a log's records, for a structure that is built on a log.
///
/// [`Options::label`](crate::Options::label) stores it in the header of a new log, as part of the
/// creation. When opening, it refuses any log with another name or a later version, before anything
/// is written. Options without a label open every log, and leave its label as it is.
///
/// ```
/// use pmwal::{Error, Label, Model, Options, Region, Wal};
///
/// let queue = Options::default().label(Label::new(*b"QUEU", 1));
/// let region = Region::new(4096, Model::Word);
/// Wal::create_on(&region, Options::default())?;
/// assert!(matches!(Wal::open_on(&region, queue), Err(Error::WrongLabel { .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    name: [u8; 4],
    version: u16,
}

impl Label {
    /// A label.
    ///
    /// # Panics
    ///
    /// If the name is all zeroes, which stands for no label.
    pub const fn new(name: [u8; 4], version: u16) -> Self {
        assert!(u32::from_le_bytes(name) != 0, "a label needs a name");
        Self { name, version }
    }

    /// Which structure the log belongs to.
    pub const fn name(self) -> [u8; 4] {
        self.name
    }

    /// The version of that structure's records.
    pub const fn version(self) -> u16 {
        self.version
    }

    /// The upper six bytes of a header word.
    pub(crate) fn to_bits(label: Option<Self>) -> u64 {
        label.map_or(0, |Self { name, version }| {
            u64::from(u32::from_le_bytes(name)) << 32 | u64::from(version) << 16
        })
    }

    pub(crate) fn from_bits(word: u64) -> Option<Self> {
        let name = (word >> 32) as u32;
        (name != 0).then(|| Self::new(name.to_le_bytes(), (word >> 16) as u16))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} version {}", self.name.escape_ascii(), self.version)
    }
}
