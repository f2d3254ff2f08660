//! A copy that was made beside a volume's old files, in `BESIDE`, either takes their place or is removed.
//!
//! Each step can be run again after it was cut short. The copy's directory is renamed once the old files are gone, and
//! its name so tells whose the volume's other files are.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use super::attributes::{Attributes, Node};
use crate::common::proto::copier::BESIDE;

const MOVING: &str = ".dual-moving";

pub fn discard(volume: &Path) -> io::Result<()> {
    if volume.join(BESIDE).exists() {
        fs::remove_dir_all(volume.join(BESIDE))?;
    }
    Ok(rustix::fs::syncfs(File::open(volume)?)?)
}

pub fn put_in_place(volume: &Path) -> io::Result<()> {
    let (top, moving) = (File::open(volume)?, volume.join(MOVING));
    if volume.join(BESIDE).exists() {
        for entry in volume.read_dir()? {
            let entry = entry?;
            match entry.file_type()? {
                _ if entry.file_name() == BESIDE => {}
                kind if kind.is_dir() => fs::remove_dir_all(entry.path())?,
                _ => fs::remove_file(entry.path())?,
            }
        }
        fs::rename(volume.join(BESIDE), &moving)?;
    }
    if moving.exists() {
        // An empty volume keeps its owner, whom dual or the container's first start may have set.
        let model = File::open(if moving.read_dir()?.next().is_some() { &moving } else { volume })?;
        let attributes = Attributes::read(&Node::Open(model.as_fd()), rustix::fs::fstat(&model)?)?;
        attributes.give_to(&Node::Open(top.as_fd()))?;
        for entry in moving.read_dir()? {
            let entry = entry?;
            fs::rename(entry.path(), volume.join(entry.file_name()))?;
        }
        fs::remove_dir(&moving)?;
        // The moves have changed the time.
        attributes.give_to(&Node::Open(top.as_fd()))?;
    }
    Ok(rustix::fs::syncfs(&top)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_copy_takes_the_old_files_place_from_every_point_at_which_that_can_be_cut_short() {
        for files in [
            "old db/old .dual-new/a .dual-new/db/b",
            "db/old .dual-new/a .dual-new/db/b",
            ".dual-moving/a .dual-moving/db/b",
            "db/b .dual-moving/a",
            "a db/b",
        ] {
            let volume = tempfile::tempdir().unwrap();
            for file in files.split(' ').map(|file| volume.path().join(file)) {
                fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, "")).unwrap();
            }
            let copy = [BESIDE, MOVING, ""].map(|name| volume.path().join(name)).into_iter().find(|it| it.exists());
            fs::set_permissions(copy.unwrap(), PermissionsExt::from_mode(0o750)).unwrap();
            put_in_place(volume.path()).unwrap();
            let list = |path: &str| -> Vec<_> {
                let mut names =
                    Vec::from_iter(volume.path().join(path).read_dir().unwrap().map(|it| it.unwrap().file_name()));
                names.sort();
                names
            };
            assert_eq!((list(""), list("db")), (vec!["a".into(), "db".into()], vec!["b".into()]), "{files}");
            assert_eq!(volume.path().metadata().unwrap().permissions().mode() & 0o777, 0o750, "{files}");
        }
    }
}
