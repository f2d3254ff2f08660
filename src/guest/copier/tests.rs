//! Copies trees between temporary directories. Some of what these tests make takes root, and is made only as root. The
//! end-to-end tests always have a copier that is root.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FallocateFlags, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use tempfile::TempDir;

use super::volume::Volume;
use super::{copy, measure, prepare};
use crate::common::proto::copier::{Fault, Size};

/// An ACL in the kernel's format, which lets the user 1234 read besides the owner.
const ACL: &[u8] = b"\x02\0\0\0\x01\0\x07\0\xff\xff\xff\xff\x02\0\x04\0\xd2\x04\0\0\x04\0\0\0\xff\xff\xff\xff\
    \x10\0\x04\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";
/// File capabilities with only `CAP_NET_RAW`.
const CAPABILITY: &[u8] = b"\x01\0\0\x02\0\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

#[test]
fn every_kind_of_file_is_copied_with_all_its_attributes() {
    let (source, outside) = (directory(), directory());
    let at = |name: &str| source.path().join(name);
    fs::write(outside.path().join("secret"), "not in the volume").unwrap();
    fs::create_dir_all(at("a/b/empty")).unwrap();
    for (name, mode) in [("plain", 0o644), ("a/setuid", 0o6755), ("a/b/read-only", 0o400), ("a/all", 0o777)] {
        fs::write(at(name), name.repeat(1000)).unwrap();
        set_attribute(&at(name), "user.note", name.as_bytes());
        if is_root() {
            lchown(at(name), Some(70), Some(71)).unwrap();
        }
        set_mode(&at(name), mode);
    }
    fs::write(at("nothing"), "").unwrap();
    fs::write(source.path().join(OsStr::from_bytes(b"not \xff UTF-8\n")), "x").unwrap();
    fs::write(at(&"n".repeat(255)), "x").unwrap();
    for (name, target) in [("dangling", Path::new("../nowhere")), ("out", outside.path()), ("loop", Path::new("."))] {
        symlink(target, at(name)).unwrap();
    }
    rustix::fs::mknodat(CWD, at("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    UnixListener::bind(at("socket")).unwrap();
    for (name, link) in [("plain", "a/link"), ("plain", "a/b/link"), ("fifo", "a/fifo"), ("dangling", "a/dangling")] {
        fs::hard_link(at(name), at(link)).unwrap();
    }
    set_attribute(&at("nothing"), "system.posix_acl_access", ACL);
    set_attribute(&at("fifo"), "system.posix_acl_access", ACL);
    set_attribute(&at("a"), "system.posix_acl_default", ACL);
    set_attribute(source.path(), "user.empty", b"");
    set_attribute(&at("a/b"), &format!("user.{:0250}", 0), &[7; 1000]);
    set_attribute(&at("a/b"), "user.second", b"");
    set_mode(&at("a"), 0o2775);
    set_mode(&at("a/b/empty"), 0o1555);
    if is_root() {
        rustix::fs::mknodat(CWD, at("null"), FileType::CharacterDevice, Mode::RUSR, rustix::fs::makedev(1, 3)).unwrap();
        for owned in [source.path(), &at("a"), &at("out"), &at("socket")] {
            lchown(owned, Some(999), Some(998)).unwrap();
        }
        set_attribute(&at("a/all"), "security.capability", CAPABILITY);
        set_attribute(&at("out"), "trusted.note", b"of a link");
        set_mode(&at("a/b"), 0);
    }
    set_mode(source.path(), 0o2750);
    set_times(source.path());
    let before = describe(source.path());
    // The first is on the source's file system, and the second is not.
    for copy in [directory(), tempfile::tempdir_in("/dev/shm").unwrap()] {
        let has_attributes = rustix::fs::setxattr(copy.path(), "user.empty", b"", XattrFlags::empty()).is_ok();
        set_attribute(copy.path(), "system.posix_acl_default", ACL);
        match copy_tree(source.path(), copy.path()) {
            // Before Linux 6.6, a tmpfs has no `user` attributes.
            Err(fault) if !has_attributes => assert!(fault.cause.contains("not supported"), "{fault:?}"),
            copied => {
                assert_eq!((copied.unwrap().files + 1, describe(copy.path())), (before.len() as u64, before.clone()))
            }
        }
    }
    assert_eq!(describe(source.path()), before);
}

#[test]
fn holes_stay_holes_and_do_not_count() {
    let source = directory();
    let files = [("only", &[][..]), ("after", &[0]), ("before", &[(1 << 33) - 4]), ("between", &[0, 1 << 20, 1 << 32])];
    for (name, offsets) in files {
        let file = File::create(source.path().join(name)).unwrap();
        file.set_len(1 << 33).unwrap();
        offsets.iter().for_each(|offset| file.write_all_at(b"data", *offset).unwrap());
    }
    for copy in [directory(), tempfile::tempdir_in("/dev/shm").unwrap()] {
        assert!(copy_tree(source.path(), copy.path()).unwrap().bytes < 16 << 20);
        for (name, offsets) in files {
            let (file, mut found) = (File::open(copy.path().join(name)).unwrap(), [0; 4]);
            let metadata = file.metadata().unwrap();
            assert!(metadata.len() == 1 << 33 && metadata.blocks() * 512 < 8 << 20, "{name}: {metadata:?}");
            for offset in offsets {
                file.read_exact_at(&mut found, *offset).unwrap();
                assert_eq!(&found, b"data", "{name} at {offset}");
            }
        }
    }
}

#[test]
fn a_file_of_several_steps_is_whole_and_only_its_data_counts() {
    let (source, copy) = (directory(), directory());
    let bytes = b"thirteen long".repeat(3 << 20);
    fs::write(source.path().join("large"), &bytes).unwrap();
    let large = File::options().write(true).open(source.path().join("large")).unwrap();
    rustix::fs::fallocate(large, FallocateFlags::KEEP_SIZE, 40 << 20, 8 << 20).unwrap();
    fs::hard_link(source.path().join("large"), source.path().join("link")).unwrap();
    let volumes = [Volume::open(0, source.path(), copy.path()).unwrap()];
    let measured = measure::all(&volumes).unwrap()[0].size;
    volumes[0].progress.reset();
    assert_eq!(copy::all(&volumes).unwrap(), [measured]);
    assert_eq!((measured.bytes >> 20, measured.files), (39, 2));
    assert!(fs::read(copy.path().join("link")).unwrap() == bytes);
}

#[test]
fn a_tree_may_be_deeper_than_any_path() {
    const DEPTH: usize = 1500;
    let (source, copy) = (directory(), directory());
    let enter =
        |parent: &OwnedFd, name: &str| rustix::fs::openat(parent, name, OFlags::DIRECTORY, Mode::empty()).unwrap();
    let top = |directory: &TempDir| OwnedFd::from(File::open(directory).unwrap());
    let mut level = top(&source);
    for depth in 0..DEPTH {
        // Some of these are listed after the way down, so the walk must climb back.
        for name in [&format!("side-{depth}"), "down"] {
            rustix::fs::mkdirat(&level, name, Mode::RWXU).unwrap();
            rustix::fs::symlinkat(depth.to_string(), &level, format!("{name}/depth")).unwrap();
        }
        level = enter(&level, "down");
    }
    assert_eq!(copy_tree(source.path(), copy.path()).unwrap().files, 4 * DEPTH as u64);
    let mut level = top(&copy);
    for depth in 0..DEPTH {
        for name in [&format!("side-{depth}"), "down"] {
            let target = rustix::fs::readlinkat(&level, format!("{name}/depth"), Vec::new()).unwrap();
            assert_eq!(target.to_str().unwrap(), depth.to_string());
        }
        level = enter(&level, "down");
    }
    // The standard library needs a descriptor for each level.
    assert!(std::process::Command::new("rm").arg("-r").args([source.keep(), copy.keep()]).status().unwrap().success());
}

#[test]
fn a_directory_may_have_more_subdirectories_than_are_kept_in_memory() {
    let (source, copy) = (directory(), directory());
    for number in 0..4200 {
        let subdirectory = source.path().join(format!("{number:0255}"));
        fs::create_dir(&subdirectory).unwrap();
        symlink(number.to_string(), subdirectory.join("number")).unwrap();
    }
    assert_eq!(copy_tree(source.path(), copy.path()).unwrap().files, 8400);
    for number in 0..4200 {
        assert_eq!(
            copy.path().join(format!("{number:0255}/number")).read_link().unwrap(),
            Path::new(&number.to_string())
        );
    }
}

#[test]
fn a_file_may_have_as_many_links_as_ext4_allows() {
    let (source, copy) = (directory(), directory());
    let first = source.path().join("0");
    fs::write(&first, "shared").unwrap();
    (1..65_000).for_each(|number| fs::hard_link(&first, source.path().join(number.to_string())).unwrap());
    copy_tree(source.path(), copy.path()).unwrap();
    assert_eq!(copy.path().join("0").metadata().unwrap().nlink(), 65_000);
    assert_eq!(copy.path().read_dir().unwrap().count(), 65_000);
}

#[test]
fn a_destination_with_files_is_refused_and_left_alone() {
    let (source, copy) = (directory(), directory());
    fs::write(copy.path().join("precious"), "data").unwrap();
    set_times(copy.path());
    let before = describe(copy.path());
    assert_eq!(copy_tree(source.path(), copy.path()).unwrap_err().cause, "the new volume is not empty");
    assert_eq!(describe(copy.path()), before);
}

#[test]
fn a_file_that_cannot_be_copied_is_named_with_its_volume() {
    let directories = [(); 4].map(|()| directory());
    let [first, first_copy, second, second_copy] = directories.each_ref().map(TempDir::path);
    fs::create_dir(second.join("sub")).unwrap();
    fs::write(second.join("sub/linked"), "").unwrap();
    let volumes = [Volume::open(0, first, first_copy).unwrap(), Volume::open(1, second, second_copy).unwrap()];
    // The file has several links, and the place for such files is gone.
    fs::hard_link(second.join("sub/linked"), second.join("sub/linked-too")).unwrap();
    second_copy.read_dir().unwrap().for_each(|entry| fs::remove_dir(entry.unwrap().path()).unwrap());
    let fault = copy::all(&volumes).unwrap_err();
    assert!(fault.volume == 1 && fault.path.starts_with("sub/linked") && !fault.is_disk_full, "{fault:?}");
}

fn copy_tree(source: &Path, copy: &Path) -> Result<Size, Fault> {
    let volumes = [Volume::open(0, source, copy)?];
    measure::all(&volumes)?;
    prepare::all(&volumes)?;
    volumes[0].progress.reset();
    let sizes = copy::all(&volumes)?;
    volumes[0].finish().map(|()| sizes[0])
}

fn directory() -> TempDir {
    tempfile::tempdir().unwrap()
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn set_attribute(path: &Path, name: &str, value: &[u8]) {
    rustix::fs::lsetxattr(path, name, value, XattrFlags::empty()).unwrap();
}

fn paths(top: &Path) -> Vec<PathBuf> {
    let entries = top.symlink_metadata().unwrap().is_dir().then(|| top.read_dir().unwrap());
    let below = entries.into_iter().flatten().flat_map(|entry| paths(&entry.unwrap().path()));
    let mut all: Vec<PathBuf> = below.chain([top.into()]).collect();
    all.sort();
    all
}

/// Each access time is in the future, where reading the file does not move it.
fn set_times(top: &Path) {
    for (number, path) in (0..).zip(paths(top)) {
        let time = |tv_sec| Timespec { tv_sec, tv_nsec: 123_456_789 + number };
        let times = Timestamps { last_access: time(4_000_000_000 + number), last_modification: time(number - 5) };
        rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }
}

/// All that a copy must keep of each file. Files that are linked are told by the first of their paths.
fn describe(top: &Path) -> Vec<String> {
    let mut first_paths: BTreeMap<u64, PathBuf> = BTreeMap::new();
    let describe = |path: PathBuf| {
        let (found, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(top).unwrap());
        let first = first_paths.entry(found.ino()).or_insert(name.into());
        let ids = (found.mode(), found.uid(), found.gid(), found.rdev(), (!found.is_dir()).then(|| found.nlink()));
        let times = (found.atime(), found.atime_nsec(), found.mtime(), found.mtime_nsec());
        let hash = found.is_file().then(|| twox_hash::XxHash3_128::oneshot(&fs::read(&path).unwrap()));
        format!("{name:?} {first:?} {ids:?} {times:?} {hash:?} {:?} {:?}", path.read_link().ok(), attributes(&path))
    };
    paths(top).into_iter().map(describe).collect()
}

fn attributes(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let (mut names, mut value) = ([0; 1024], [0; 1024]);
    let length = rustix::fs::llistxattr(path, &mut names).unwrap();
    let read = |name: &str| {
        let length = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        (name.into(), value[..length].into())
    };
    str::from_utf8(&names[..length]).unwrap().split_terminator('\0').map(read).collect()
}
