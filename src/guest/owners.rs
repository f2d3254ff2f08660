//! Gives the user what root has made in the synced directories. The sync runs as the user, and could otherwise
//! neither read nor change those files. On the host they are the user's too.

use std::io;
use std::os::unix::fs::{MetadataExt, lchown};

use crate::common::model::remote::Layout;
use crate::common::sync::{Name, Rules};

/// `layout` is in JSON. Each root belongs to the user.
pub fn give_to_user(layout: &str) -> io::Result<()> {
    let rules = Rules::new(&serde_json::from_str::<Layout>(layout)?).map_err(io::Error::other)?;
    for root in &rules.roots {
        let (user, mut rest) = (root.path().metadata()?, vec![root.path().to_path_buf()]);
        while let Some(path) = rest.pop() {
            let mut visit = || {
                let found = path.symlink_metadata()?;
                if found.uid() != user.uid() {
                    lchown(&path, Some(user.uid()), Some(user.gid()))?;
                }
                if found.is_dir() {
                    let children = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
                    rest.extend(children.into_iter().filter(|it| Name::of(it).is_ok_and(|it| rules.is_synced(&it))));
                }
                io::Result::Ok(())
            };
            match visit() {
                // A command has just deleted it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                visited => visited?,
            }
        }
    }
    Ok(())
}
