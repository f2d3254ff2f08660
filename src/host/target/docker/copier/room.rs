//! Decides whether the copies fit on the engine's disks.

use super::error::CopyError;
use crate::common::proto::copier::{Measurement, Size};

/// What a copy must leave free, because the sources' containers write to the same disk and may fail if it fills.
const RESERVE: Size = Size { bytes: 64 << 20, files: 1000 };
/// The most that a clone takes for its inode, its name and its list of blocks, on average.
const BYTES_PER_CLONE: u64 = 4096;

pub fn check(volumes: &[Measurement]) -> Result<(), CopyError> {
    for volume in volumes {
        let on_its_disk = volumes.iter().filter(|other| other.disk == volume.disk);
        let needed: Size = on_its_disk.map(room_for).chain([RESERVE]).sum();
        if needed.bytes > volume.free_bytes {
            return Err(CopyError::NoRoom { needed: needed.bytes, free: volume.free_bytes });
        }
        if let Some(free) = volume.free_files
            && needed.files > free
        {
            return Err(CopyError::NoInodes { needed: needed.files, free });
        }
    }
    Ok(())
}

fn room_for(volume: &Measurement) -> Size {
    let Size { bytes, files } = volume.size;
    Size { bytes: if volume.has_reflinks { bytes.min(files * BYTES_PER_CLONE) } else { bytes }, files }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_on_one_disk_share_its_room_and_clones_need_little() {
        let volume = |disk, megabytes: u64, files, has_reflinks, free_files| Measurement {
            size: Size { bytes: megabytes << 20, files },
            has_reflinks,
            disk,
            free_bytes: 1000 << 20,
            free_files,
        };
        for (volumes, expected) in [
            (vec![volume(1, 900, 10, false, Some(5000))], "fits"),
            (vec![volume(1, 990, 10, false, Some(5000))], "no room"),
            (vec![volume(1, 500, 10, false, None), volume(1, 500, 10, false, None)], "no room"),
            (vec![volume(1, 500, 10, false, None), volume(2, 500, 10, false, None)], "fits"),
            (vec![volume(1, 50_000, 1000, true, None)], "fits"),
            (vec![volume(1, 50_000, 1_000_000, true, None)], "no room"),
            (vec![volume(1, 1, 4500, false, Some(5000))], "no inodes"),
            (vec![volume(1, 1, 4500, true, Some(5000))], "no inodes"),
        ] {
            let verdict = match check(&volumes) {
                Ok(()) => "fits",
                Err(CopyError::NoRoom { .. }) => "no room",
                Err(_) => "no inodes",
            };
            assert_eq!(verdict, expected, "{volumes:?}");
        }
    }
}
