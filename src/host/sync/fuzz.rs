//! Fuzzes the host's side of the sync with what the other side may say.
//!
//! An input that starts with a NUL is only decoded. Any other is a script for the other side, because its paths must be
//! put below a temporary directory, and its files must have the right hashes. A line is a letter, a path and a text:
//! `f`, `d`, `l`, `o` and `x` report a file, a directory, a link, something else and a deletion; `w` is a file
//! that comes with the wrong bytes; `e` is an edit on the host; a digit is the outcome of a step; `c` is a reply
//! out of turn; and any other line ends a scan.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use twox_hash::XxHash3_128;

use super::{Moment, Replica, Syncer};
use crate::common::model::remote::{Flow, Layout};
use crate::common::proto::frames::{encode, read_one};
use crate::common::sync::wire::{ScanSummary, SyncReply, SyncRequest, Wire};
use crate::common::sync::{File, Name, StepOutcome, Version};
use crate::host::state::files;

/// The workspace lies this deep in the temporary directory, and a script with more `..` than this is skipped. So even a
/// bug cannot reach outside that directory.
const DEPTH: usize = 4;
const SECRET: &str = "a text from outside";
const EDITED: [&str; 2] = ["w/a", "w/d/b"];
const PROTECTED: [&str; 7] =
    ["w/.dual.toml", "w/.git/config", "w/.git/hooks/a", "w/node_modules/a", "lib/a", "outside/a", "linked/a"];

pub fn check(input: &[u8]) {
    match input {
        [0, bytes @ ..] => decode(bytes),
        script if script.windows(2).filter(|pair| pair == b"..").count() <= DEPTH => play(script),
        _ => {}
    }
}

fn decode(bytes: &[u8]) {
    if let Ok(request) = read_one::<SyncRequest>(&mut &bytes[..]) {
        assert_eq!(encode(&read_one::<SyncRequest>(&mut &encode(&request)[..]).unwrap()), encode(&request));
    }
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(&bytes[..bytes.len().min(32 << 10)]).unwrap();
    drop(theirs);
    let mut wire = Wire::new(ours).unwrap();
    while let Ok(reply) = wire.receive::<SyncReply>() {
        assert_eq!(encode(&read_one::<SyncReply>(&mut &encode(&reply)[..]).unwrap()), encode(&reply));
        let mut taken = 0;
        match reply {
            SyncReply::Content { .. } => drop(wire.receive_content(9, |bytes| taken += bytes.len())),
            SyncReply::Changes(changes) => {
                for path in changes.iter().map(|(name, _)| name.path()) {
                    let plain: PathBuf = path.components().filter(|part| part.as_os_str() != "..").collect();
                    assert!(path.is_absolute() && plain.as_os_str() == path.as_os_str(), "{path:?}");
                }
            }
            _ => {}
        }
        assert!(taken <= 9);
    }
}

fn play(script: &[u8]) {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap().join("top");
    let base = top.join("1/".repeat(DEPTH - 1)).components().collect::<PathBuf>();
    for path in EDITED.into_iter().chain(PROTECTED) {
        fs::create_dir_all(base.join(path).parent().unwrap()).unwrap();
        fs::write(base.join(path), if path.starts_with("w/") || path == "lib/a" { path } else { SECRET }).unwrap();
    }
    symlink("../linked", base.join("w/out")).unwrap();
    let before = protected(&top, &base);

    let areas = [("w", Flow::BothWays), ("w/node_modules", Flow::None), ("lib", Flow::FromHost)];
    let areas = areas.map(|(path, flow)| (base.join(path), flow)).into();
    let layout =
        Layout { workspace: base.join("w"), areas, git_directory: Some(base.join("w/.git")), ignores_case: true };
    let replica = Replica { layout, journal: scratch.path().join("journal"), started_at: String::new() };
    let (ours, theirs) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| other_side(Wire::new(theirs)?, script, &base));
        let mut syncer = Syncer::new(ours, replica, Arc::default()).unwrap();
        let moments = [
            Moment::Start,
            Moment::Meanwhile,
            Moment::End,
            Moment::Start,
            Moment::End,
            Moment::Last { ends_commands: true },
        ];
        let _ = moments.into_iter().try_for_each(|moment| syncer.settle(moment));
    });
    assert_eq!(protected(&top, &base), before);
}

/// All that the other side must not change, with its mode and its bytes. A link counts if it leads out.
fn protected(top: &Path, base: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut all, mut rest, workspace) = (BTreeMap::new(), files::entries(top), base.join("w"));
    while let Some(path) = rest.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let inside = path.strip_prefix(&workspace).map(|inside| inside.to_string_lossy().to_ascii_lowercase());
        let is_free = inside.is_ok_and(|inside| {
            let is_among = |start: &&str| Path::new(&inside).starts_with(start);
            let is_own = inside.split('/').any(|part| part == ".dual.toml" || part.starts_with(".dual-partial-"));
            !is_own && ![".git", "node_modules"].iter().any(is_among)
        });
        let is_near = |end: PathBuf| ["w", "lib", "linked"].iter().any(|area| end.starts_with(base.join(area)));
        if !is_free || found.is_symlink() && !path.canonicalize().map_or(true, is_near) || found.mode() & 0o6000 != 0 {
            all.insert(path.clone(), (found.mode(), fs::read(&path).unwrap_or_default()));
        }
        if found.is_dir() {
            fs::set_permissions(&path, PermissionsExt::from_mode(found.mode() | 0o700)).unwrap();
            rest.extend(files::entries(&path));
        }
    }
    all
}

fn other_side(mut wire: Wire, script: &[u8], base: &Path) -> io::Result<()> {
    let mut lines = script.split(|&byte| byte == b'\n');
    let (mut contents, mut outcomes, mut steps): (BTreeMap<Vec<u8>, &[u8]>, VecDeque<StepOutcome>, usize) =
        Default::default();
    let below = |path: &[u8]| [base.as_os_str().as_bytes(), b"/", path].concat();
    loop {
        match wire.receive()? {
            SyncRequest::Scan(_) => {
                for line in lines.by_ref() {
                    let mut words = line.splitn(3, |&byte| byte == b' ');
                    let [letter, path, text] = [(); 3].map(|()| words.next().unwrap_or_default());
                    let (mode, hash) =
                        (u16::from(text.first().map_or(5, |&byte| byte)) * 101, XxHash3_128::oneshot(text));
                    let file = File { mode, modified: hash as i64, size: text.len() as u64, hash: hash.to_le_bytes() };
                    let entry = match letter {
                        b"f" | b"w" => Some(Version::File(file)),
                        b"d" => Some(Version::Directory { mode }),
                        b"l" => Some(Version::Link(text.strip_prefix(b"/").map_or(text.into(), below).into())),
                        b"o" => Some(Version::Other),
                        b"x" => None,
                        b"e" => {
                            edit(&base.join(EDITED[path.len() % EDITED.len()]), text);
                            continue;
                        }
                        b"c" => {
                            wire.send(&SyncReply::Content { kept: 0 })?;
                            continue;
                        }
                        [digit @ b'0'..=b'9'] => {
                            let all = [
                                StepOutcome::Outdated,
                                StepOutcome::SourceChanged,
                                StepOutcome::NotEmpty,
                                StepOutcome::Failed("no".into()),
                                StepOutcome::Open { is_database: true },
                            ];
                            outcomes.extend(all.into_iter().nth(usize::from(digit - b'0')).or(Some(StepOutcome::Done)));
                            continue;
                        }
                        _ => break,
                    };
                    contents.insert(below(path), if letter == b"w" { b"wrong" } else { text });
                    // `SyncReply::Changes`, with a path that a `Name` might not hold.
                    wire.send(&(2_u8, vec![(below(path), entry)]))?;
                }
                wire.send(&SyncReply::Scanned(ScanSummary::default()))?;
            }
            SyncRequest::Apply { step, .. } => {
                if let Some(file) = step.content() {
                    wire.receive_content(file.size, |bytes| assert_ne!(bytes, SECRET.as_bytes()))?;
                }
                steps += 1;
            }
            SyncRequest::Rename(..) => steps += 1,
            SyncRequest::Finish => {
                let all = (0..std::mem::take(&mut steps)).map(|_| outcomes.pop_front().unwrap_or(StepOutcome::Done));
                wire.send(&SyncReply::Outcomes(all.collect()))?;
            }
            SyncRequest::Fetch(names) => {
                for (name, ..) in names {
                    wire.send(&SyncReply::Content { kept: 0 })?;
                    wire.send_content(Ok(contents.get(name.bytes()).copied().unwrap_or_default()), |_| {})?;
                }
            }
            SyncRequest::Begin(_) | SyncRequest::Recheck(_) | SyncRequest::PrepareRemoval { .. } => {}
        }
        wire.flush()?;
    }
}

/// Edits a file on the host, unless a link has taken the place of the file or of its directory.
fn edit(path: &Path, text: &[u8]) {
    if path.canonicalize().is_ok_and(|real| real == path) {
        let _ = fs::write(path, [b"edited: ", text].concat());
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let scripts = [
        "\nf w/a new\nd w/e\nf w/e/f text\n\nx w/e/f\nx w/e\n",
        "\ne a host\nf w/d/b theirs\n\nx w/d/b\nf w/d/b.dual-conflict theirs",
        "\nl w/in d/../a\nl w/d/up ../a\nl w/far ../outside\nl w/whole /outside/a\nl w/near /lib/a",
        "\nf w/out/a text\nd w/out\n\nf w/out/a text",
        "\nx w/d/b\nl w/d ../lib\n\nf w/d/a text",
        "\nf w/.git/config a\nf w/.git/hooks/b a\nf w/.git/index a\nx w/.dual.toml\nf w/d/.DUAL.toml a\nf lib/a b",
        "\nf w/.git a\nx w/.git/config\nx w/.git/hooks/a\nx w/.git/hooks\n\nx w/.git",
        "0\n1\n2\n3\n\nw w/a other\no w/d\n\nc",
        "\ne a host\nf w/a-wal theirs\n4\n\nf w/a theirs\n\nx w/a-wal",
        "f w/../outside/a text",
        "f w/node_modules/a text",
    ];
    let name = Name::of("/w/a".as_ref()).unwrap();
    let replies = [
        encode(&SyncReply::Changes(vec![(name.clone(), Some(Version::Link(b"b"[..].into())))])),
        encode(&SyncReply::Scanned(ScanSummary {
            unreadable: vec![(name.clone(), "why".into())],
            ..ScanSummary::default()
        })),
        [&encode(&SyncReply::Content { kept: 0 })[..], b"\x02\0\0\0hi\0\0\0\0"].concat(),
        encode(&SyncRequest::Fetch(vec![(name, 2, None)])),
    ];
    scripts.into_iter().map(Vec::from).chain(replies.map(|bytes| [&[0], &bytes[..]].concat())).collect()
}
