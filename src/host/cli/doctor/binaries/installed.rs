//! Which platforms the packages in a `node_modules` or a virtualenv were installed for.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Build, Platform};
use crate::host::state::{files, text};

/// As deep as `packages/web/node_modules`.
const DEPTH: usize = 3;
/// Only on macOS is there a Python in one of these.
const MAC_PYTHONS: [&str; 6] =
    ["/opt/homebrew/", "/usr/local/opt/", "/usr/local/Cellar/", "/Library/", "/Applications/", "-macos-"];

pub fn directories(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut level) = (Vec::new(), vec![root.to_path_buf()]);
    for _ in 0..DEPTH {
        let inner = level.iter().flat_map(|directory| subdirectories(directory));
        let (installed, others): (Vec<PathBuf>, Vec<PathBuf>) =
            inner.partition(|directory| directory.ends_with("node_modules") || directory.join("pyvenv.cfg").exists());
        found.extend(installed);
        // Another checkout has a container of its own.
        level =
            others.into_iter().filter(|other| !name(other).starts_with('.') && !other.join(".git").exists()).collect();
    }
    found
}

pub fn builds(directory: &Path) -> Vec<Build> {
    if directory.ends_with("node_modules") { of_node_modules(directory) } else { of_virtualenv(directory) }
}

/// Ready-made binaries come in packages named for their platform; node-gyp leaves its own in `build/Release`.
fn of_node_modules(directory: &Path) -> Vec<Build> {
    let of_pnpm = subdirectories(&directory.join(".pnpm")).map(|entry| entry.join("node_modules"));
    let mut builds = Vec::new();
    for modules in [directory.to_path_buf()].into_iter().chain(of_pnpm) {
        let packages = subdirectories(&modules).flat_map(|entry| match name(&entry).starts_with('@') {
            true => subdirectories(&entry).collect(),
            false => vec![entry],
        });
        for package in packages {
            let full_name = package.strip_prefix(&modules).unwrap_or(&package).to_string_lossy();
            builds.extend(by_package_name(&full_name));
            let addons = files::entries(&package.join("build/Release")).into_iter();
            let platforms =
                addons.filter(|file| name(file).ends_with(".node")).filter_map(|file| by_header(&head(&file)?));
            builds.extend(platforms.map(|platform| Build { package: full_name.to_string(), platform }));
        }
    }
    builds
}

fn of_virtualenv(directory: &Path) -> Vec<Build> {
    let mut builds = Vec::new();
    let settings = text::read(&directory.join("pyvenv.cfg")).unwrap_or_default();
    if settings.lines().any(|line| line.starts_with("home") && MAC_PYTHONS.iter().any(|part| line.contains(part))) {
        builds.push(Build { package: "python".into(), platform: Platform { system: "macos", processor: None } });
    }
    let installed =
        subdirectories(&directory.join("lib")).flat_map(|python| subdirectories(&python.join("site-packages")));
    for record in installed.filter(|entry| name(entry).ends_with(".dist-info")) {
        let package = name(&record).split('-').next().unwrap_or_default();
        let wheel = text::read(&record.join("WHEEL")).unwrap_or_default();
        let platforms = wheel.lines().filter_map(|line| by_wheel_tag(line.strip_prefix("Tag:")?.trim()));
        builds.extend(platforms.map(|platform| Build { package: package.into(), platform }));
    }
    builds
}

/// Such as `@esbuild/darwin-arm64`, `@rollup/rollup-linux-x64-gnu` or `turbo-linux-64`.
fn by_package_name(name: &str) -> Option<Build> {
    let words: Vec<&str> = name.split(['-', '/']).collect();
    words.windows(2).enumerate().find_map(|(index, pair)| {
        let system = match pair[0] {
            "darwin" => "macos",
            "linux" | "linuxmusl" => "linux",
            "win32" | "windows" => "windows",
            _ => return None,
        };
        let processor = match pair[1] {
            "x64" | "64" => Some("x86_64"),
            "arm64" => Some("aarch64"),
            "universal" => None,
            _ => return None,
        };
        let length: usize = words[..index].iter().map(|word| word.len() + 1).sum();
        Some(Build { package: name[..length.checked_sub(1)?].into(), platform: Platform { system, processor } })
    })
}

/// Such as `cp312-cp312-macosx_11_0_arm64`.
fn by_wheel_tag(tag: &str) -> Option<Platform<'static>> {
    let platform = tag.rsplit('-').next()?;
    let system = [("macosx", "macos"), ("linux", "linux")].into_iter().find(|(word, _)| platform.contains(word))?.1;
    let processors = [("x86_64", "x86_64"), ("arm64", "aarch64"), ("aarch64", "aarch64")];
    let processor = processors.into_iter().find(|(word, _)| platform.ends_with(word)).map(|(_, processor)| processor);
    Some(Platform { system, processor })
}

/// The start of a little-endian ELF or Mach-O file.
fn by_header(head: &[u8]) -> Option<Platform<'static>> {
    let (system, processor) = match head {
        [0x7f, b'E', b'L', b'F', ..] => match head.get(18..20)? {
            [62, 0] => ("linux", Some("x86_64")),
            [183, 0] => ("linux", Some("aarch64")),
            _ => return None,
        },
        [0xcf, 0xfa, 0xed, 0xfe, 7, ..] => ("macos", Some("x86_64")),
        [0xcf, 0xfa, 0xed, 0xfe, 12, ..] => ("macos", Some("aarch64")),
        [0xca, 0xfe, 0xba, 0xbe, ..] => ("macos", None),
        _ => return None,
    };
    Some(Platform { system, processor })
}

fn head(file: &Path) -> Option<[u8; 20]> {
    let mut head = [0; 20];
    files::open_regular(file, File::options().read(true)).ok()?.read_exact(&mut head).ok().map(|()| head)
}

/// Links are left out: pnpm's lead to what is listed anyway, and others out of the workspace.
fn subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    files::entries(directory).into_iter().filter(|entry| entry.symlink_metadata().is_ok_and(|entry| entry.is_dir()))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packages_name_tells_its_platform() {
        for (name, expected) in [
            ("@esbuild/darwin-arm64", Some("@esbuild: macos aarch64")),
            ("@rollup/rollup-linux-x64-gnu", Some("@rollup/rollup: linux x86_64")),
            ("@img/sharp-linuxmusl-arm64", Some("@img/sharp: linux aarch64")),
            ("turbo-linux-64", Some("turbo: linux x86_64")),
            ("@swc/core-darwin-universal", Some("@swc/core: macos")),
            ("fsevents", None),
            ("is-linux", None),
            ("linux-x64", None),
            ("get-darwin-version", None),
        ] {
            let found = by_package_name(name).map(|build| format!("{}: {}", build.package, build.platform));
            assert_eq!(found.as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn so_do_a_wheels_tag_and_a_binarys_header() {
        let elf = |machine: u8| [&b"\x7fELF"[..], &[0; 14], &[machine, 0]].concat();
        for (found, expected) in [
            (by_wheel_tag("cp312-cp312-macosx_11_0_arm64"), Some("macos aarch64")),
            (by_wheel_tag("cp39-abi3-macosx_10_9_universal2"), Some("macos")),
            (by_wheel_tag("cp312-cp312-manylinux_2_17_x86_64"), Some("linux x86_64")),
            (by_wheel_tag("py3-none-musllinux_1_2_aarch64"), Some("linux aarch64")),
            (by_wheel_tag("py3-none-any"), None),
            (by_header(&elf(62)), Some("linux x86_64")),
            (by_header(&elf(183)), Some("linux aarch64")),
            (by_header(b"\xcf\xfa\xed\xfe\x0c\0\0\x01"), Some("macos aarch64")),
            (by_header(b"\x7fELF"), None),
            (by_header(b"#!/bin/sh"), None),
        ] {
            assert_eq!(found.map(|platform| platform.to_string()).as_deref(), expected);
        }
    }
}
