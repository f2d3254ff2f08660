//! Whole projects, from their files to the text of `.dual.toml`.

use std::path::Path;

use toml::{Table, Value};

use super::machine::{Machine, Platform, Program};
use super::project::Project;
use super::requirements::Requirement;
use super::tree::Tree;
use super::versions::Version;
use super::{monorepo, plan, render, source};
use crate::common::model::invocation::Invocation;
use crate::host::state::files;

const LAYOUTS: &str = include_str!("../../../../tests/data/init-layouts.txt");

#[test]
fn each_layout_gets_its_settings() {
    check_layouts(|text| text.into());
}

#[test]
fn files_saved_on_windows_give_the_same() {
    check_layouts(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
}

fn check_layouts(save: fn(&str) -> String) {
    let layouts: Vec<&str> = LAYOUTS.split("\n=== ").skip(1).collect();
    assert!(layouts.len() >= 17);
    let faults: Vec<String> = layouts.iter().filter_map(|layout| check(layout, save)).collect();
    assert!(faults.is_empty(), "{} of {} are wrong:\n\n{}", faults.len(), layouts.len(), faults.join("\n"));
}

fn check(layout: &str, save: fn(&str) -> String) -> Option<String> {
    let mut sections = layout.split("\n--- ").map(|section| section.split_once('\n').unwrap_or((section, "")));
    let (name, expected) = sections.next().unwrap();
    let top = tempfile::tempdir().unwrap();
    sections.for_each(|(path, text)| write(top.path(), path, save(text).as_bytes()));

    let mut expected: Table = expected.parse().unwrap_or_else(|error| panic!("{name}: {error}"));
    let mut take = |key: &str| expected.remove(key).map(|text| text.as_str().unwrap().to_string());
    let (start, host, image) = (take("IN").unwrap_or_default(), take("HOST").unwrap_or_default(), take("IMAGE"));
    let (root, says) = (take("ROOT").unwrap_or_default(), take("SAYS").unwrap_or_default());
    let start = top.path().join(start);
    let found = monorepo::root(&start, top.path().parent()).unwrap().map_or(start, |(root, _)| root);
    let (text, said) = init(&found, &host, image.as_deref());

    let mut written: Table = text.parse().unwrap();
    expected.entry("host_ports").or_insert(Value::Array(Vec::new()));
    expected.entry("data").or_insert("copy".into());
    if !expected.contains_key("version_files") {
        written.remove("version_files");
    }
    let steps = expected.remove("root_setup").map_or(Vec::new(), |steps| steps.as_array().unwrap().clone());
    let line = written.remove("root_setup").map_or(String::new(), |line| line.as_str().unwrap().into());
    let has_steps = steps.iter().try_fold(line.as_str(), |rest, step| Some(rest.split_once(step.as_str()?)?.1));
    let is_right = written == expected && has_steps.is_some() && steps.is_empty() == line.is_empty();
    (!is_right || found != top.path().join(root) || !said.contains(&says))
        .then(|| format!("{name}, in {found:?}:\n{said}"))
}

/// Returns the text of `.dual.toml`, and the explanation that `dual init` prints.
fn init(root: &Path, host: &str, image: Option<&str>) -> (String, String) {
    let project = Project::read(&Tree::list(root), &Invocation::default()).unwrap();
    let is_unmet = |requirement: &&Requirement| match requirement {
        Requirement::File(_) | Requirement::Variable(_) | Requirement::External(..) => true,
        Requirement::Mount(path) => !path.exists(),
        other => host.split(' ').any(|word| word == format!("-{other:?}")),
    };
    let machine = Machine { unmet: project.requirements().filter(is_unmet).cloned().collect(), ..machine(host) };
    let plan = plan::decide(&project, &machine, &source::choose(&project, &machine, image).unwrap());
    assert!(plan.choices.iter().all(|choice| !choice.reason.is_empty()));
    (render::file(&plan), format!("{}\n{}", plan.remarks.join("\n"), render::explanation(&plan)))
}

/// The top of init-layouts.txt explains the description's format.
fn machine(description: &str) -> Machine {
    let words: Vec<&str> = description.split_whitespace().collect();
    let platform = match words.contains(&"mac") {
        true => Platform { system: "macos", architecture: "aarch64", is_engine_local: false },
        false => Platform { system: "linux", architecture: "x86_64", is_engine_local: true },
    };
    let program = |word: &&str| {
        let (name, version) = word.split_once('=').unwrap_or((word, ""));
        let program = Program {
            version: Version::find(version),
            is_in_home: name.starts_with("~/"),
            is_corepack: version == "corepack",
        };
        (name.trim_start_matches("~/").into(), program)
    };
    Machine {
        platform,
        programs: words.iter().map(program).collect(),
        can_make_virtualenv: words.contains(&"venv"),
        ..Machine::default()
    }
}

fn write(top: &Path, path: &str, bytes: &[u8]) {
    std::fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
    std::fs::write(top.join(path), bytes).unwrap();
}

#[test]
fn a_database_that_no_worktree_would_get_a_copy_of_is_remarked_on() {
    for (volumes, is_remarked) in [
        ("[]", true),
        ("[/data]", true),
        ("['./rows:/data']", true),
        ("['rows:/data']", false),
        ("[{type: volume, source: rows, target: /data}]", false),
    ] {
        let top = tempfile::tempdir().unwrap();
        let text = format!("services: {{db: {{image: postgres, volumes: {volumes}}}}}\nvolumes: {{rows: {{}}}}");
        std::fs::write(top.path().join("compose.yaml"), text).unwrap();
        assert_eq!(init(top.path(), "", None).1.contains("give db a named volume"), is_remarked, "{volumes}");
    }
}

#[test]
fn a_virtualenv_that_git_would_commit_is_remarked_on() {
    let top = tempfile::tempdir().unwrap();
    for (file, text, is_remarked) in [
        ("requirements.txt", "", false),
        (".git/HEAD", "", true),
        (".gitignore", "venv/\n.env", true),
        (".gitignore", ".venv/", false),
    ] {
        write(top.path(), file, text.as_bytes());
        assert_eq!(init(top.path(), "", None).1.contains("add .venv to .gitignore"), is_remarked, "{file}");
    }
}

#[test]
fn a_folders_name_stays_text() {
    let (top, folder) = (tempfile::tempdir().unwrap(), "-a \"b\" $(touch made)\n\u{1b}'\\");
    write(top.path(), &format!("{folder}/requirements.txt"), b"");
    let (text, said) = init(top.path(), "mac", None);
    let written: Table = text.parse().unwrap();
    assert_eq!(written["path"], Value::from(vec![format!("{folder}/.venv/bin")]));
    let words = shlex::split(written["setup"].as_str().unwrap()).unwrap();
    assert_eq!((words.len(), &words[7]), (8, &format!("./{folder}/.venv")));
    assert!(!said.contains('\u{1b}'));
}

#[test]
fn a_file_that_decides_the_image_must_be_readable() {
    let (deep, large) = ("[".repeat(100_000), format!("{{\"a\": \"{}\"}}", "x".repeat(1 << 20)));
    for (file, bytes, cause) in [
        ("requirements.txt", &b"\xff\xfep\0y\0"[..], "UTF-16"),
        ("requirements.txt", b"p\0y\0", "NUL bytes"),
        (".nvmrc", b"\xfe\xff\x002\x002", "UTF-16"),
        ("Gemfile", b"\xff\xfe", "UTF-16"),
        ("package.json", b"{\n<<<<<<< HEAD\n}", "line 2"),
        ("package.json", b"[]", "no keys"),
        ("package.json", deep.as_bytes(), "nesting"),
        ("package.json", large.as_bytes(), "1 MiB"),
        ("apps/web/package.json", b"{", "line 1"),
        ("pyproject.toml", b"[project]\nname = shop\n", "line 2"),
        ("Cargo.toml", b"[package", "line 1"),
        ("mise.toml", b"[tools", "line 1"),
    ] {
        let top = tempfile::tempdir().unwrap();
        write(top.path(), file, bytes);
        let said = Project::read(&Tree::list(top.path()), &Invocation::default())
            .err()
            .map(|fault| fault.message)
            .unwrap_or_default();
        assert!(said.contains(&format!("/{file}: ")) && said.contains(cause), "{file}: {said}");
    }
}

#[test]
fn a_list_of_members_must_be_readable() {
    let top = tempfile::tempdir().unwrap();
    write(top.path(), "pnpm-workspace.yaml", b"packages: [a");
    write(top.path(), "a/package.json", b"{}");
    let fault = monorepo::root(&top.path().join("a"), top.path().parent()).unwrap_err();
    assert!(fault.message.contains("pnpm-workspace.yaml: "), "{}", fault.message);
}

#[test]
fn any_other_file_that_cannot_be_read_is_named() {
    let top = tempfile::tempdir().unwrap();
    write(top.path(), "package.json", b"{}");
    write(top.path(), "pnpm-lock.yaml", format!("lockfileVersion: '6.0'\n{}", "x: y\n".repeat(400_000)).as_bytes());
    write(top.path(), "compose.yaml", b"services: [");
    write(top.path(), "Procfile", b"\xff\xfew\0");
    assert!(std::process::Command::new("mkfifo").arg(top.path().join("Makefile")).status().unwrap().success());
    // These are odd, but have no fault.
    write(top.path(), "deno.json/x", b"");
    write(top.path(), ".env/pyvenv.cfg", b"");
    write(top.path(), "rust-toolchain", b"nightly");
    files::write(&top.path().join("bin/tool"), b"\x7fELF\0", 0o755).unwrap();
    std::os::unix::fs::symlink(".", top.path().join("app")).unwrap();

    let (text, said) = init(top.path(), "", None);
    assert!(text.starts_with("image = \"node:lts\"\n") && text.contains("pnpm@8"), "{text}");
    let faults = ["Makefile: it is not a regular file", "Procfile: it is in UTF-16", "compose.yaml: "];
    assert!(faults.iter().all(|fault| said.contains(fault)) && said.matches("cannot read").count() == 3, "{said}");
}
