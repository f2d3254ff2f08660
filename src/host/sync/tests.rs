//! Runs both real sides of the sync on two directories, over a link that can be cut at any byte.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::thread::JoinHandle;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::common::model::remote::Flow;
use crate::common::sync::wire::{ScanSummary, Wire};
use crate::host::state::files;

/// The two directories' names have the same length, so that the link can replace one with the other.
const SIDES: [&str; 2] = ["host.side", "away.side"];
const HOST: usize = 0;
const REMOTE: usize = 1;

const GIT_FILES: [&str; 6] =
    [".git/index", ".git/index.lock", ".git/packed-refs", ".git/refs/a", ".git/refs/a/b", ".git/objects/1"];

type Listing = BTreeMap<PathBuf, String>;

struct World {
    directory: tempfile::TempDir,
    link: Option<(Syncer, JoinHandle<()>)>,
    /// How many more bytes the link carries.
    budget: Arc<AtomicIsize>,
    pod: usize,
    started_at: &'static str,
}

impl World {
    fn new() -> Self {
        // A workspace's path has no link in it, and a Mac's temporary directory has one.
        let directory = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        for name in [SIDES[HOST], SIDES[REMOTE], "outside"] {
            fs::create_dir(directory.path().join(name)).unwrap();
        }
        let world = Self { directory, link: None, budget: Arc::default(), pod: 0, started_at: "" };
        world.write(HOST, ".dual.toml", "");
        world
    }

    fn at(&self, side: usize, path: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(SIDES[side]).components().chain(path.as_ref().components()).collect()
    }

    fn write(&self, side: usize, path: impl AsRef<Path>, text: &str) {
        fs::create_dir_all(self.at(side, &path).parent().unwrap()).unwrap();
        fs::write(self.at(side, path), text).unwrap();
    }

    fn read(&self, side: usize, path: &str) -> String {
        fs::read_to_string(self.at(side, path)).unwrap_or("absent".into())
    }

    fn replica(&self) -> Replica {
        let layout = Layout {
            workspace: self.at(HOST, ""),
            areas: vec![(self.at(HOST, ""), Flow::BothWays)],
            ..Layout::default()
        };
        Replica {
            layout,
            journal: self.directory.path().join(self.pod.to_string()),
            started_at: self.started_at.into(),
        }
    }

    /// `None` if the link was cut.
    fn settle(&mut self, moment: Moment, budget: Option<isize>) -> Option<Report> {
        self.budget.store(budget.unwrap_or(isize::MAX), Ordering::SeqCst);
        if self.link.is_none() {
            let ((host, near), (far, remote)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
            carry(near.try_clone().unwrap(), far.try_clone().unwrap(), HOST, Arc::clone(&self.budget));
            carry(far, near, REMOTE, Arc::clone(&self.budget));
            let agent = std::thread::spawn(|| drop(crate::guest::sync::serve(remote)));
            self.link = Some((Syncer::new(host, self.replica(), Arc::default()).unwrap(), agent));
        }
        let (syncer, _) = self.link.as_mut().unwrap();
        syncer.commands = usize::from(moment != Moment::Start);
        match syncer.settle(moment) {
            Ok(()) if self.budget.swap(isize::MAX, Ordering::SeqCst) > 0 => return Some(syncer.report(true)),
            settled => assert!(self.budget.load(Ordering::SeqCst) <= 0 || settled.is_ok(), "{settled:?}"),
        }
        self.cut();
        None
    }

    fn sync(&mut self) -> Report {
        self.settle(Moment::End, None).unwrap()
    }

    fn cut(&mut self) {
        if let Some((syncer, agent)) = self.link.take() {
            drop(syncer);
            agent.join().unwrap();
        }
    }

    fn empty_the_pod(&self) {
        unlock(&self.at(REMOTE, ""));
        for entry in files::entries(&self.at(REMOTE, "")) {
            files::remove(&entry).unwrap();
        }
    }

    fn list(&self, side: usize) -> Listing {
        let (mut listing, mut rest) = (Listing::new(), files::entries(&self.at(side, "")));
        while let Some(path) = rest.pop() {
            let found = path.symlink_metadata().unwrap();
            let text = match path.read_link() {
                Ok(target) => format!("-> {}", target.display()),
                Err(_) if found.is_dir() => format!("directory {:o}", found.mode()),
                Err(_) => {
                    format!("file {} {:o} {:?}", fs::read_to_string(&path).unwrap(), found.mode(), found.modified())
                }
            };
            rest.extend(if found.is_dir() { files::entries(&path) } else { Vec::new() });
            listing.insert(path.strip_prefix(self.at(side, "")).unwrap().into(), text);
        }
        listing
    }

    /// The path and the text of each file that is not git's.
    fn files(&self, side: usize) -> BTreeSet<(PathBuf, String)> {
        self.texts(side).filter(|(path, _)| !path.starts_with(".git")).collect()
    }

    fn git_files(&self, side: usize) -> BTreeSet<(PathBuf, String)> {
        self.texts(side).filter(|(path, _)| path.starts_with(".git")).collect()
    }

    fn texts(&self, side: usize) -> impl Iterator<Item = (PathBuf, String)> {
        let text =
            |(path, text): (PathBuf, String)| Some((path, text.strip_prefix("file ")?.split(' ').next()?.into()));
        self.list(side).into_iter().filter_map(text)
    }

    fn open(&self, side: usize, path: &str) -> fs::File {
        fs::File::options().append(true).create(true).open(self.at(side, path)).unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        unlock(self.directory.path());
    }
}

/// Makes a directory and all in it writable, as they are to root.
fn unlock(path: &Path) {
    let Ok(found) = path.symlink_metadata() else { return };
    if !found.is_symlink() && found.mode() & 0o200 == 0 {
        fs::set_permissions(path, PermissionsExt::from_mode(found.mode() | 0o200)).unwrap();
    }
    if found.is_dir() {
        files::entries(path).iter().for_each(|entry| unlock(entry));
    }
}

fn carry(mut from: UnixStream, mut to: UnixStream, side: usize, budget: Arc<AtomicIsize>) {
    std::thread::spawn(move || {
        let (mut buffer, (ours, theirs)) = (vec![0; 1 << 18], (SIDES[side].as_bytes(), SIDES[1 - side].as_bytes()));
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            for start in 0..count.saturating_sub(ours.len() - 1) {
                if buffer[start..].starts_with(ours) {
                    buffer[start..start + ours.len()].copy_from_slice(theirs);
                }
            }
            let allowed = budget.fetch_sub(count as isize, Ordering::SeqCst).clamp(0, count as isize) as usize;
            if to.write_all(&buffer[..allowed]).is_err() || allowed < count {
                break;
            }
        }
        let _ = (from.shutdown(std::net::Shutdown::Both), to.shutdown(std::net::Shutdown::Both));
    });
}

#[derive(Debug, Clone)]
enum Event {
    Edit(usize, &'static [u8], Edit),
    /// Adds to a file, which stays open until `Close`.
    Append(usize, &'static str),
    Close(usize),
    /// git writes a file, or deletes it. On the remote side, only root's git can.
    Git(usize, &'static str, Edit),
    Sync(Moment, Option<isize>),
    NewPod,
    EmptiedPod,
}

#[derive(Debug, Clone)]
enum Edit {
    Write,
    Remove,
    Directory,
    Link(&'static str),
    Chmod,
    Rename(&'static [u8]),
}

fn event() -> impl Strategy<Value = Event> {
    let path = || prop::sample::select(vec![&b"a"[..], b"a.b", b"d", b"d/a", b"d/e", b"d/e/\xff"]);
    let edit = prop_oneof![
        5 => Just(Edit::Write),
        2 => Just(Edit::Remove),
        1 => Just(Edit::Directory),
        1 => prop::sample::select(&["a", "d", "../outside"][..]).prop_map(Edit::Link),
        1 => Just(Edit::Chmod),
        2 => path().prop_map(Edit::Rename),
    ];
    let moment = prop::sample::select(&[Moment::Start, Moment::Meanwhile, Moment::End, Moment::End][..]);
    prop_oneof![
        20 => (0..2_usize, path(), edit).prop_map(|(side, path, edit)| Event::Edit(side, path, edit)),
        5 => (0..2_usize, prop::sample::select(&["a", "a-wal", "d/a"][..])).prop_map(|(side, path)| Event::Append(side, path)),
        2 => (0..2_usize).prop_map(Event::Close),
        6 => (0..2_usize, prop::sample::select(&GIT_FILES[..]), prop_oneof![Just(Edit::Write), Just(Edit::Remove)])
            .prop_map(|(side, path, edit)| Event::Git(side, path, edit)),
        13 => (moment, prop::option::weighted(0.4, 0..900_isize)).prop_map(|(moment, cut)| Event::Sync(moment, cut)),
        1 => prop_oneof![Just(Event::NewPod), Just(Event::EmptiedPod)],
    ]
}

/// Makes one edit. Whatever is in the way is removed, so that paths also change their kind. No link is followed.
fn make(world: &World, side: usize, path: &[u8], edit: &Edit, text: &str) {
    let place = |path: &[u8]| {
        let path = Path::new(OsStr::from_bytes(path));
        for parent in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().map(|it| world.at(side, it)) {
            if !parent.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                files::remove(&parent).unwrap();
                fs::create_dir(parent).unwrap();
            }
        }
        world.at(side, path)
    };
    let path = place(path);
    let is_file = path.symlink_metadata().is_ok_and(|found| found.is_file());
    let is_kept = matches!((edit, is_file), (Edit::Chmod | Edit::Rename(_), _) | (Edit::Write, true));
    if !is_kept {
        files::remove(&path).unwrap();
    }
    match edit {
        Edit::Write => fs::write(path, text).unwrap(),
        Edit::Directory => fs::create_dir(path).unwrap(),
        Edit::Link(target) => symlink(target, path).unwrap(),
        Edit::Chmod if is_file => fs::set_permissions(path, PermissionsExt::from_mode(0o750)).unwrap(),
        Edit::Rename(to) => drop(fs::rename(path, place(to))),
        Edit::Chmod | Edit::Remove => {}
    }
}

/// Where each open file is now, and what it holds. The path of one that was deleted says so.
fn open_files(open: &[Vec<fs::File>; 2]) -> Vec<(PathBuf, Vec<u8>)> {
    let links = open.iter().flatten().map(|file| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd())));
    links.map(|link| (link.read_link().unwrap(), fs::read(link).unwrap())).collect()
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(6), failure_persistence: None, max_shrink_time: 20_000, ..Config::default() })]

    /// A side may lose a version of a file only if the other had that version, and did away with it. The sync never
    /// touches a file that is open for writing, nor the host's git data.
    #[test]
    #[cfg_attr(target_os = "macos", ignore = "it needs /proc, and file names that are not UTF-8")]
    fn nothing_is_lost_and_the_sides_end_the_same(events in prop::collection::vec(event(), 1..40)) {
        let mut world = World::new();
        world.write(HOST, ".git/HEAD", "main");
        let mut given_up: [BTreeSet<(PathBuf, String)>; 2] = Default::default();
        let mut open: [Vec<fs::File>; 2] = Default::default();
        let end = [Event::Close(HOST), Event::Close(REMOTE), Event::Sync(Moment::End, None)];
        for (number, event) in events.iter().chain(&end).enumerate() {
            let (before, git_before) = ([HOST, REMOTE].map(|side| world.files(side)), world.git_files(HOST));
            match *event {
                Event::Append(side, path) => {
                    if !world.at(side, path).symlink_metadata().is_ok_and(|found| found.is_file())
                        || world.at(side, "d").is_symlink()
                    {
                        make(&world, side, path.as_bytes(), &Edit::Write, "");
                    }
                    let mut file = world.open(side, path);
                    write!(file, "{number:02}").unwrap();
                    open[side].push(file);
                    given_up[side].extend(before[side].difference(&world.files(side)).cloned());
                }
                Event::Close(side) => open[side].clear(),
                // A `.git` that the remote side makes first is a repository of its own.
                Event::Git(REMOTE, ..) if !world.at(REMOTE, ".git/HEAD").exists() => {}
                Event::Git(side, path, ref edit) => {
                    unlock(&world.at(side, ".git"));
                    make(&world, side, path.as_bytes(), edit, &format!("{number:02}"));
                }
                Event::Edit(side, path, ref edit) => {
                    make(&world, side, path, edit, &format!("{number:02}"));
                    given_up[side].extend(before[side].difference(&world.files(side)).cloned());
                }
                Event::NewPod => {
                    world.cut();
                    world.empty_the_pod();
                    world.pod += 1;
                }
                Event::EmptiedPod => {
                    world.empty_the_pod();
                    world.sync();
                    let is_kept = |file| world.files(HOST).contains(file);
                    prop_assert!(before[HOST].iter().all(is_kept));
                }
                Event::Sync(moment, budget) => {
                    let written = open_files(&open);
                    let report = world.settle(moment, budget);
                    prop_assert_eq!(open_files(&open), written, "at {}", number);
                    prop_assert_eq!(world.git_files(HOST), git_before, "at {}", number);
                    let after = [HOST, REMOTE].map(|side| world.files(side));
                    // The host's version moves aside only for a database that was in use on the other side.
                    let is_aside = |(path, text): &&(PathBuf, String)| {
                        ["a", "a-wal"].iter().any(|name| path == Path::new(name))
                            && after[HOST].iter().any(|it| it.1 == *text && it.0.to_string_lossy().contains("conflict"))
                    };
                    for lost in before[HOST].difference(&after[HOST]).filter(|lost| !is_aside(lost)) {
                        prop_assert!(given_up[REMOTE].contains(lost), "the host lost {lost:?} at {number}");
                    }
                    for lost in before[REMOTE].iter().filter(|(_, text)| after[REMOTE].iter().all(|it| it.1 != *text)) {
                        prop_assert!(given_up[HOST].contains(lost), "the other side lost {lost:?} at {number}");
                    }
                    if let Some(report) = report
                        && moment != Moment::Meanwhile
                        && open.iter().all(Vec::is_empty)
                    {
                        prop_assert_eq!(world.git_files(REMOTE), world.git_files(HOST), "at {}", number);
                        prop_assert_eq!((report.not_sent, report.not_fetched), (None, None));
                        let [mut host, mut remote] = [HOST, REMOTE].map(|side| world.list(side));
                        let outward: Vec<PathBuf> =
                            remote.extract_if(.., |_, text| text == "-> ../outside").map(|(path, _)| path).collect();
                        host.retain(|path, _| !path.starts_with(".git") && !outward.iter().any(|link| path.starts_with(link)));
                        for (path, _) in remote.extract_if(.., |path, _| path.starts_with(".git")) {
                            prop_assert!(world.at(REMOTE, &path).metadata().unwrap().permissions().readonly(), "{path:?}");
                        }
                        prop_assert_eq!(host, remote, "at {}", number);
                    }
                }
            }
            prop_assert!(files::entries(&world.directory.path().join("outside")).is_empty());
        }
    }
}

#[test]
fn a_conflict_keeps_both_and_says_so() {
    let mut world = World::new();
    world.write(HOST, "a", "0");
    for (round, name) in [("1", "a.dual-conflict"), ("2", "a.dual-conflict-2")] {
        world.sync();
        world.write(HOST, "a", &format!("host {round}"));
        world.write(REMOTE, "a", &format!("remote {round}"));
        assert_eq!(world.sync().notices[&Notice::Conflict].detail, name);
        for side in [HOST, REMOTE] {
            assert_eq!(
                [world.read(side, "a"), world.read(side, name)],
                [format!("host {round}"), format!("remote {round}")]
            );
        }
    }
}

#[test]
fn a_push_that_was_cut_off_does_not_come_back_as_news() {
    let mut arrived_unconfirmed = 0;
    for budget in (0..500).step_by(7) {
        let mut world = World::new();
        world.write(HOST, "a", "main");
        world.sync();
        let was = world.at(HOST, "a").metadata().unwrap().modified().unwrap();
        world.write(HOST, "a", "branch");
        let is_cut = world.settle(Moment::Start, Some(budget)).is_none();
        arrived_unconfirmed += usize::from(is_cut && world.read(REMOTE, "a") == "branch");
        world.write(HOST, "a", "main");
        fs::File::open(world.at(HOST, "a")).unwrap().set_modified(was).unwrap();
        world.sync();
        assert_eq!([HOST, REMOTE].map(|side| world.read(side, "a")), ["main"; 2], "{budget}");
        assert_eq!(world.list(HOST).len(), 2);
    }
    assert!(arrived_unconfirmed > 0);
}

#[test]
fn only_a_command_deletes_the_hosts_files() {
    let mut world = World::new();
    ["a", "b"].into_iter().for_each(|name| world.write(HOST, name, name));
    world.sync();
    world.write(REMOTE, "pid", "1");
    world.sync();
    ["a", "pid"].into_iter().for_each(|name| fs::remove_file(world.at(REMOTE, name)).unwrap());
    assert_eq!(world.settle(Moment::Start, None).unwrap().notices[&Notice::PutBack].count, 1);
    assert_eq!([world.read(REMOTE, "a"), world.read(HOST, "pid")], ["a", "absent"]);

    fs::remove_file(world.at(REMOTE, "b")).unwrap();
    world.settle(Moment::Meanwhile, None);
    assert_eq!(world.read(HOST, "b"), "b");
    std::thread::sleep(deletions::HOLD);
    world.settle(Moment::Meanwhile, None);
    assert_eq!(world.read(HOST, "b"), "absent");
}

#[test]
fn an_emptied_workspace_stays_so_under_its_command_and_costs_the_host_nothing() {
    let mut world = World::new();
    world.write(HOST, "a", "1");
    world.sync();
    world.empty_the_pod();
    world.settle(Moment::Meanwhile, None);
    world.write(REMOTE, "new", "2");
    std::thread::sleep(deletions::HOLD);
    for _ in 0..2 {
        world.settle(Moment::Meanwhile, None);
        assert_eq!([world.read(HOST, "a"), world.read(HOST, "new"), world.read(REMOTE, "a")], ["1", "2", "absent"]);
    }
    assert!(world.sync().notices.contains_key(&Notice::Emptied));
    assert_eq!([world.read(HOST, "a"), world.read(REMOTE, "a")], ["1", "1"]);
}

#[test]
fn half_of_a_rewrite_does_not_replace_the_whole() {
    let mut world = World::new();
    world.write(HOST, "data", "whole");
    world.write(HOST, "log", "one");
    world.sync();
    let mut data = fs::File::create(world.at(REMOTE, "data")).unwrap();
    let mut log = fs::File::options().append(true).open(world.at(REMOTE, "log")).unwrap();
    data.write_all(b"half of the next").and_then(|()| log.write_all(b" two")).unwrap();
    world.settle(Moment::Meanwhile, None);
    assert_eq!([world.read(HOST, "data"), world.read(HOST, "log")], ["whole", "one two"]);

    world.cut();
    drop(data);
    world.started_at = "later";
    world.sync();
    assert_eq!([world.read(HOST, "data"), world.read(HOST, "data.dual-conflict")], ["whole", "half of the next"]);
}

#[test]
fn a_file_is_left_to_its_writer_on_either_side() {
    for (writer, other) in [(REMOTE, HOST), (HOST, REMOTE)] {
        let mut world = World::new();
        ["changed", "d/deleted", "other"].into_iter().for_each(|path| world.write(HOST, path, "0"));
        world.sync();
        let mut files = ["changed", "d/deleted"].map(|path| world.open(writer, path));
        world.write(other, "changed", "other");
        fs::remove_dir_all(world.at(other, "d")).unwrap();
        let report = world.settle(if writer == REMOTE { Moment::Start } else { Moment::End }, None).unwrap();
        let notice = if writer == REMOTE { Notice::OpenRemotely } else { Notice::OpenOnHost };
        assert!(report.notices.contains_key(&notice) && report.not_sent.is_none(), "{report:?}");
        assert_eq!(report.not_fetched.is_some(), writer == HOST);

        files.iter_mut().for_each(|file| file.write_all(b"1").unwrap());
        drop(files);
        world.sync();
        let texts: Vec<String> = world.files(HOST).into_iter().map(|(_, text)| text).collect();
        assert_eq!(texts.iter().filter(|text| ["01", "other"].contains(&text.as_str())).count(), 3, "{texts:?}");
        assert_eq!(world.list(HOST), world.list(REMOTE));
    }
}

#[test]
fn a_query_on_the_host_does_not_displace_a_database_that_is_in_use() {
    let mut world = World::new();
    world.write(HOST, "db", "old");
    world.write(HOST, "db-wal", "one");
    world.sync();
    let mut files = ["db", "db-wal"].map(|path| world.open(REMOTE, path));
    files[1].write_all(b"two").unwrap();
    world.sync();
    assert_eq!(world.read(HOST, "db-wal"), "one");
    // The last connection to close moves the journal into the database.
    world.write(HOST, "db", "old+one");
    fs::remove_file(world.at(HOST, "db-wal")).unwrap();
    world.sync();
    drop(files);
    assert!(world.sync().notices.contains_key(&Notice::DatabaseConflict));
    let all = ["db", "db-wal", "db.dual-conflict"].map(|path| world.read(HOST, path));
    assert_eq!(all, ["old", "onetwo", "old+one"]);
}

#[test]
fn a_file_that_grows_sends_what_was_added() {
    for (writer, other) in [(HOST, REMOTE), (REMOTE, HOST)] {
        let mut world = World::new();
        let mut log = world.open(writer, "log");
        log.write_all(&[b'x'; 100_000]).unwrap();
        world.sync();
        log.write_all(b"more").unwrap();
        assert!(world.settle(Moment::Meanwhile, Some(2000)).is_some(), "over 2000 bytes were sent");
        assert_eq!(world.read(other, "log"), world.read(writer, "log"));
        drop(log);
        world.write(writer, "log", &"y".repeat(200_000));
        world.sync();
        assert_eq!(world.read(other, "log"), "y".repeat(200_000));
    }
}

#[test]
fn a_repository_that_a_command_makes_is_never_mixed_with_the_hosts() {
    let mut world = World::new();
    world.sync();
    world.write(REMOTE, "r/.git/HEAD", "theirs");
    world.write(REMOTE, "r/file", "1");
    assert_eq!(world.sync().notices.into_keys().collect::<Vec<Notice>>(), [Notice::OwnRepository]);
    assert_eq!([world.read(HOST, "r/file"), world.read(HOST, "r/.git/HEAD")], ["1", "absent"]);
    assert!(!world.at(REMOTE, "r/.git").metadata().unwrap().permissions().readonly());
    world.write(HOST, "r/.git/HEAD", "ours");
    world.sync();
    assert_eq!([world.read(REMOTE, "r/.git/HEAD"), world.read(HOST, "r/.git.dual-conflict/HEAD")], ["ours", "theirs"]);
}

#[test]
fn a_directory_that_cannot_be_written_still_gets_its_files() {
    let mut world = World::new();
    world.write(REMOTE, "cache/a", "1");
    let set_mode =
        |world: &World, side, mode| fs::set_permissions(world.at(side, "cache"), PermissionsExt::from_mode(mode));
    set_mode(&world, REMOTE, 0o555).unwrap();
    assert_eq!(world.sync(), Report::default());
    assert_eq!(world.list(HOST), world.list(REMOTE));
    [HOST, REMOTE].into_iter().for_each(|side| set_mode(&world, side, 0o755).unwrap());
}

#[test]
fn an_overflow_of_the_watchers_queue_loses_nothing() {
    let mut world = World::new();
    world.write(HOST, "d/old", "1");
    world.sync();
    let limit: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    // The kernel merges an event only with the one before it.
    let files = ["x", "y"].map(|name| fs::File::create(world.at(HOST, name)).unwrap());
    (0..=limit).for_each(|count| files[count % 2].set_len(1).unwrap());
    world.write(HOST, "d/e/new", "2");
    fs::remove_file(world.at(HOST, "d/old")).unwrap();
    world.sync();
    assert_eq!([world.read(REMOTE, "d/e/new"), world.read(REMOTE, "d/old")], ["2", "absent"]);
}

#[test]
fn a_side_that_lies_reaches_nothing_outside() {
    let world = World::new();
    symlink("../outside", world.at(HOST, "out")).unwrap();
    let (root, outside) = (world.at(HOST, ""), world.directory.path().join("outside"));
    for (path, ends) in [(outside.join("a"), true), (root.join("../outside/a"), true), (root.join("out/a"), false)] {
        let (host, remote) = UnixStream::pair().unwrap();
        let liar = std::thread::spawn(move || {
            let (mut wire, mut steps) = (Wire::new(remote).unwrap(), 0);
            while let Ok(request) = wire.receive() {
                match request {
                    SyncRequest::Scan(_) => {
                        // `SyncReply::Changes` with one directory, because a `Name` could not hold these.
                        let change = (path.as_os_str().as_bytes(), Some(Version::Directory { mode: 0o755 }));
                        wire.send(&(2_u8, vec![change])).unwrap();
                        wire.send(&SyncReply::Scanned(ScanSummary::default())).unwrap();
                    }
                    SyncRequest::Apply { step, .. } => {
                        step.content().into_iter().for_each(|file| wire.receive_content(file.size, |_| {}).unwrap());
                        steps += 1;
                    }
                    SyncRequest::Rename(..) => steps += 1,
                    SyncRequest::Finish => wire
                        .send(&SyncReply::Outcomes(vec![
                            crate::common::sync::StepOutcome::Done;
                            std::mem::take(&mut steps)
                        ]))
                        .unwrap(),
                    _ => {}
                }
                let _ = wire.flush();
            }
        });
        let settled = Syncer::new(host, world.replica(), Arc::default()).unwrap().settle(Moment::Start);
        liar.join().unwrap();
        assert_eq!((settled.is_err(), files::entries(&outside)), (ends, Vec::new()), "{settled:?}");
    }
}
