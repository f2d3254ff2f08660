//! Finds the paths that a program changes, from its arguments.

use crate::host::hook::paths::file_name;
use crate::host::hook::text::is_in;
use crate::host::policy::options::Options;

/// The programs that change files, with their flags that take a value. Most change all of their operands.
const VALUED: &[(&str, &str)] = &[
    ("rm trash trash-put rimraf unlink rmdir tee sponge ed ex gzip bzip2 xz dd", ""),
    ("vi vim nvim nano", "-c"),
    ("touch truncate shred mkdir mkfifo", "-r -s -d -t -m -n --reference --size"),
    ("chmod chown chgrp chattr chflags setfacl", "--reference"),
    ("cp mv ln ditto", "-t -S --target-directory --suffix"),
    ("install", "-t -m -o -g --target-directory --mode --owner --group"),
    ("rsync scp", "-e -i --exclude --include --filter --rsh"),
    ("sed", "-e -f --expression --file"),
    ("perl ruby yq", "-e -I -M -m -r"),
    ("awk", "-F -v -f -i"),
    ("patch", "-i -p -o -d"),
    ("curl sort", "-o -H -d -X --output --output-dir"),
    ("wget", "-O -P --output-document"),
    ("unzip", "-d"),
    ("tar", "-f -C --file --directory --exclude"),
];

pub struct Change {
    pub path: String,
    /// The program also changes everything below the path.
    pub is_recursive: bool,
}

pub fn of(argv: &[String]) -> Vec<Change> {
    let name = file_name(&argv[0]);
    // Homebrew installs the GNU tools with this prefix.
    let name = name.strip_prefix('g').filter(|rest| is_in(rest, "rm mv cp ln sed chmod tar awk")).unwrap_or(name);
    let Some((_, valued)) = VALUED.iter().find(|(names, _)| is_in(name, names)) else { return Vec::new() };
    let mut arguments = argv[1..].to_vec();
    if let Some(letters) = arguments.first_mut().filter(|first| name == "tar" && !first.starts_with('-')) {
        letters.insert(0, '-');
    }
    let options = Options::parse(&arguments, valued);
    let (operands, has) = (&options.operands[..], |flags: &str| options.has(flags));
    let after_script =
        || operands.iter().filter(|word| !word.is_empty()).skip((!has("-e -f --expression --file")).into());
    let paths: Vec<&str> = match name {
        "cp" | "mv" | "ln" | "install" | "rsync" | "scp" | "ditto" => return copies(name, &options),
        "rm" => return changes(operands, has("-r -R --recursive")),
        "trash" | "trash-put" | "rimraf" => return changes(operands, true),
        "chmod" | "chown" | "chgrp" | "chattr" | "chflags" | "setfacl" => {
            // The first operand is the mode or the owner, unless that looked like a flag.
            let has_mode = operands.len() > 1 && !operands[0].contains('/') && !has("-x -w");
            return changes(&operands[has_mode.into()..], has("-R --recursive"));
        }
        "tar" if has("-x --extract") && !has("-O --to-stdout") => vec![options.value("-C --directory").unwrap_or(".")],
        "tar" => {
            let mut all = changes(if has("--remove-files") { operands } else { &[] }, true);
            all.extend(changes(&options.values(if has("-c --create") { "-f --file" } else { "" }), false));
            return all;
        }
        "sed" | "perl" | "ruby" | "yq" if has("-i --in-place --inplace") => after_script().copied().collect(),
        "awk" if options.value("-i") == Some("inplace") => after_script().copied().collect(),
        "unzip" if !has("-l -p -t") => vec![options.value("-d").unwrap_or(".")],
        "sed" | "perl" | "ruby" | "yq" | "awk" | "unzip" => Vec::new(),
        "vi" | "vim" | "nvim" | "nano" if has("-R -M -v") => Vec::new(),
        "gzip" | "bzip2" | "xz" if has("-c -k -l -t --stdout --keep") => Vec::new(),
        "patch" => options.values("-o -d").into_iter().chain(operands.first().copied()).collect(),
        "dd" => operands.iter().filter_map(|word| word.strip_prefix("of=")).collect(),
        "curl" | "sort" => options.values("-o --output --output-dir"),
        "wget" => options.values("-O -P --output-document --directory-prefix"),
        _ => operands.into(),
    };
    changes(&paths, false)
}

fn changes(paths: &[&str], is_recursive: bool) -> Vec<Change> {
    paths
        .iter()
        .filter(|path| !["", "-"].contains(path))
        .map(|&path| Change { path: path.into(), is_recursive })
        .collect()
}

/// The changes that a program such as `cp` makes. The target may be a directory, so each source's name under the target
/// counts too.
fn copies(name: &str, options: &Options<'_>) -> Vec<Change> {
    let directory = options.value("-t --target-directory").filter(|directory| !directory.is_empty());
    let (sources, target) = match (directory, &options.operands[..]) {
        _ if name == "rsync" && options.has("-n --dry-run") => return Vec::new(),
        (_, directories) if name == "install" && options.has("-d") => return changes(directories, false),
        (Some(target), sources) => (sources, target),
        (None, sources @ [_]) if name == "ln" => (sources, "."),
        (None, [sources @ .., target]) if !sources.is_empty() => (sources, *target),
        _ => return Vec::new(),
    };
    let mut all = changes(&[target], false);
    // A longer path cannot exist, and copying it for each source would be slow.
    let copied = if target.len() < 4096 { sources } else { &[] };
    for source in copied {
        let is_contents = source.ends_with("/.") || name == "rsync" && source.ends_with('/');
        let path = if is_contents { target.into() } else { format!("{target}/{}", file_name(source)) };
        all.push(Change { path, is_recursive: options.flags.iter().any(|(flag, _)| flag.starts_with("--delete")) });
    }
    if name == "mv" || options.has("--remove-source-files") {
        all.extend(changes(sources, true));
    }
    all
}
