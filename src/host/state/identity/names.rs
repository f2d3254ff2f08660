//! How a workspace's names are made. The engine and the disk hold things under these names, so no formula may change.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::host::state::{Home, digest, dns, sha256};

pub fn label(first_root: &Path, number: u32) -> PathBuf {
    let mut label = first_root.as_os_str().to_owned();
    if number > 0 {
        label.push(format!("#{number}"));
    }
    label.into()
}

/// The id goes into the names of containers, images and volumes, which allow few characters. The user and the
/// installation are hashed too, because several of them may use one engine.
pub fn id(home: &Home, label: &Path) -> String {
    let user = rustix::process::geteuid().as_raw().to_le_bytes();
    let hash = digest(&[&user, home.root.as_os_str().as_bytes(), label.as_os_str().as_bytes()]);
    let name = label.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(4);
    let words: String = words.map(|word| format!("{word:.16}-")).collect();
    format!("dual-{words}{hash:.12}")
}

pub fn suffix(first_root: &Path, label: &Path, clashes: u32) -> String {
    let name = format!("{:.20}", dns::name_of_directory(first_root));
    let hash = (0..clashes).fold(sha256(label.as_os_str().as_bytes()), |hash, _| sha256(hash));
    format!("-{}-{hash:.4}", name.trim_end_matches('-'))
}
