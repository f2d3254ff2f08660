//! What dual keeps in `$DUAL_HOME`.

pub mod audit;
pub mod claims;
pub mod dotenv;
pub mod engines;
mod error;
pub mod files;
pub mod focus;
pub mod git;
mod home;
pub mod last_trusted;
pub mod links;
pub mod lock;
pub mod names;
pub mod paths;
pub mod pods;
pub mod programs;
pub mod shims;
pub mod text;
pub mod trust;
pub mod workspace_dir;
pub mod yaml;

use sha2::{Digest, Sha256};

pub use error::{Result, StateError, Stored};
pub use home::{Home, user_home};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// One hash of several parts. Their lengths count, so bytes cannot move from one to the next.
pub fn digest(parts: &[&[u8]]) -> String {
    let framed = parts.iter().map(|part| [&(part.len() as u64).to_le_bytes(), *part].concat());
    sha256(framed.collect::<Vec<Vec<u8>>>().concat())
}
