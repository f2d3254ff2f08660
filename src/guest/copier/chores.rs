//! The copier's other jobs, each of which is one step.

use std::ffi::OsString;
use std::path::Path;

use super::volume::fault;
use super::{beside, freeze};
use crate::common::proto::copier::{Chore, Fault};

pub fn run(chore: Chore, volumes: &[OsString]) -> Result<(), Fault> {
    let step = match chore {
        Chore::PutInPlace => beside::put_in_place,
        Chore::Discard => beside::discard,
        Chore::Freeze => return freeze::all().map_err(|cause| fault(0, Path::new(""), &cause)),
    };
    let mut volumes = volumes.iter().map(Path::new).enumerate();
    volumes.try_for_each(|(index, volume)| step(volume).map_err(|cause| fault(index, Path::new(""), &cause)))
}
