//! What dual keeps in `$DUAL_HOME`.

pub mod audit;
pub mod checkout;
pub mod claims;
pub mod copies;
mod default_name;
mod dns;
mod error;
pub mod files;
pub mod focus;
pub mod git;
mod home;
pub mod identity;
pub mod links;
pub mod lock;
pub mod names;
pub mod paths;
pub mod pods;
pub mod programs;
pub mod shims;
pub mod store;
pub mod text;
pub mod trust;
pub mod workspace_dir;
pub mod yaml;

use std::io::Read;

use sha2::{Digest, Sha256};

pub use error::{Result, StateError, Stored};
pub use home::{Home, user_home};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// 128 random bits.
fn random_hex() -> Result<String> {
    let (source, mut bytes) = ("/dev/urandom", [0; 16]);
    let read = std::fs::File::open(source).and_then(|mut file| file.read_exact(&mut bytes));
    read.map_err(|cause| StateError::Read { path: source.into(), cause })?;
    Ok(hex::encode(bytes))
}

/// One hash of several parts. Their lengths are hashed too, so bytes cannot move from one to the next.
pub fn digest(parts: &[&[u8]]) -> String {
    let framed = parts.iter().map(|part| [&(part.len() as u64).to_le_bytes(), *part].concat());
    sha256(framed.collect::<Vec<Vec<u8>>>().concat())
}
