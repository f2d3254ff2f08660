//! Finds the paths that a program changes, from its arguments.

use crate::host::hook::options::Options;
use crate::host::hook::paths::file_name;
use crate::host::hook::text::is_in;

pub struct Change {
    pub path: String,
    /// The program also changes everything below the path.
    pub is_recursive: bool,
}

pub fn of(argv: &[String]) -> Vec<Change> {
    let arguments = &argv[1..];
    let parse = |valued: &str| Options::parse(arguments, valued);
    let name = file_name(&argv[0]);
    // Homebrew installs the GNU tools with this prefix.
    match name.strip_prefix('g').filter(|rest| is_in(rest, "rm mv cp ln sed chmod tar")).unwrap_or(name) {
        "rm" => {
            let options = parse("");
            changes(&options.operands, options.has("-r -R --recursive"))
        }
        "trash" | "trash-put" | "rimraf" => changes(&parse("").operands, true),
        "unlink" | "rmdir" | "tee" | "sponge" | "ed" | "ex" => changes(&parse("").operands, false),
        "vi" | "vim" | "nvim" | "nano" if !parse("").has("-R -M -v") => changes(&parse("-c").operands, false),
        "touch" | "truncate" | "shred" | "mkdir" | "mkfifo" => {
            changes(&parse("-r -s -d -t -m -n --reference --size").operands, false)
        }
        "chmod" | "chown" | "chgrp" | "chattr" | "chflags" | "setfacl" => {
            let options = parse("--reference");
            // The first operand is the mode or the owner, unless that looked like a flag.
            let is_mode = |word: &&&str| !word.contains('/') && options.operands.len() > 1 && !options.has("-x -w");
            let skipped = options.operands.iter().take(1).filter(is_mode).count();
            changes(&options.operands[skipped..], options.has("-R --recursive"))
        }
        name @ ("cp" | "mv" | "ln" | "install" | "rsync" | "scp" | "ditto") => copies(name, arguments),
        "sed" | "perl" | "ruby" | "yq" => {
            let options = parse(if name.ends_with("sed") { "-e -f --expression --file" } else { "-e -I -M -m -r" });
            let files = options.operands.iter().filter(|word| !word.is_empty());
            let files: Vec<&str> =
                files.skip(usize::from(!options.has("-e -f --expression --file"))).copied().collect();
            changes(if options.has("-i --in-place --inplace") { &files } else { &[] }, false)
        }
        "awk" | "gawk" => {
            let options = parse("-F -v -f -i");
            let files = options.operands.get(usize::from(!options.has("-f"))..).unwrap_or_default();
            changes(if options.value("-i") == Some("inplace") { files } else { &[] }, false)
        }
        "gzip" | "bzip2" | "xz" => {
            let options = parse("");
            changes(if options.has("-c -k -l -t --stdout --keep") { &[] } else { &options.operands }, false)
        }
        "patch" => {
            let options = parse("-i -p -o -d");
            changes(&[options.values("-o -d"), options.operands.into_iter().take(1).collect()].concat(), false)
        }
        "dd" => changes(&arguments.iter().filter_map(|word| word.strip_prefix("of=")).collect::<Vec<_>>(), false),
        "curl" | "sort" => {
            changes(&parse("-o -H -d -X --output --output-dir").values("-o --output --output-dir"), false)
        }
        "wget" => {
            changes(&parse("-O -P --output-document").values("-O -P --output-document --directory-prefix"), false)
        }
        "unzip" => {
            let options = parse("-d");
            if options.has("-l -p -t") { Vec::new() } else { changes(&[options.value("-d").unwrap_or(".")], false) }
        }
        "tar" => tar(arguments),
        _ => Vec::new(),
    }
}

fn changes(paths: &[&str], is_recursive: bool) -> Vec<Change> {
    paths
        .iter()
        .filter(|path| !is_in(path, "-") && !path.is_empty())
        .map(|&path| Change { path: path.into(), is_recursive })
        .collect()
}

/// The changes that a program such as `cp` makes. The target may be a directory, so each source's name under the target
/// counts too.
fn copies(name: &str, arguments: &[String]) -> Vec<Change> {
    let valued = match name {
        "rsync" | "scp" => "-e -i --exclude --include --filter --rsh",
        "install" => "-t -m -o -g --target-directory --mode --owner --group",
        _ => "-t -S --target-directory --suffix",
    };
    let options = Options::parse(arguments, valued);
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

fn tar(arguments: &[String]) -> Vec<Change> {
    let mut arguments = arguments.to_vec();
    if let Some(letters) = arguments.first_mut().filter(|first| !first.starts_with('-')) {
        letters.insert(0, '-');
    }
    let options = Options::parse(&arguments, "-f -C --file --directory --exclude");
    if options.has("-x --extract") && !options.has("-O --to-stdout") {
        return changes(&[options.value("-C --directory").unwrap_or(".")], false);
    }
    let mut all = changes(if options.has("--remove-files") { &options.operands } else { &[] }, true);
    all.extend(changes(&options.values(if options.has("-c --create") { "-f --file" } else { "" }), false));
    all
}
