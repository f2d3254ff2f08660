//! What passes between the host and the copier, which is the program that copies volumes. Each message is a line of JSON.
//!
//! The copier speaks first, with `Measured`. It then takes each `Order` once, in the order of that type's variants, and
//! answers when it has carried the order out. Both ends are always the same build.

use std::iter::Sum;

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Prepare,
    Copy,
    Finish,
}

/// A list has an item for each volume, in the order of the arguments.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// How much of all the volumes the current step has been through. It also shows that the copier is alive.
    Progress(Size),
    Measured(Vec<Measurement>),
    Prepared,
    /// The copier will not read the sources again.
    Copied(Vec<Size>),
    /// The copies are whole, and on the disk.
    Finished,
    /// A `Chore` is done.
    Done,
    Failed(Fault),
}

/// The directory within a volume in which a copy is made beside the volume's old files.
pub const BESIDE: &str = ".dual-new";

/// A job of one step. It is the copier's first argument, in JSON. The copier says `Done`, and then awaits
/// `Order::Finish`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Chore {
    /// Has each volume's `BESIDE` take the place of its other files.
    PutInPlace,
    /// Removes each volume's `BESIDE`.
    Discard,
    /// Holds the other processes in the copier's pid namespace still, until the copier ends.
    Freeze,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Size {
    /// The room that the files take on the disk, so holes do not count.
    pub bytes: u64,
    /// Files of every type, and directories.
    pub files: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Measurement {
    pub size: Size,
    /// The copy can share the source's blocks.
    pub has_reflinks: bool,
    /// The device number of the destination's file system.
    pub disk: u64,
    pub free_bytes: u64,
    /// `None` if the file system has no fixed number of inodes.
    pub free_files: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fault {
    /// The volume's position among the arguments.
    pub volume: usize,
    /// The file's path within the volume. It is empty if the fault is not about one file.
    pub path: String,
    pub cause: String,
    pub is_disk_full: bool,
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self { bytes: sum.bytes + size.bytes, files: sum.files + size.files })
    }
}
