//! Each tool's own ways to name a place, as its reference gives them.
//!
//! A list is one string, separated by spaces. `--di[rectory]` is a flag that may be shortened down to `--di`.

/// What a tool does with a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The tool works in this directory, and takes its other arguments from there.
    Directory,
    /// The tool works on this directory, but takes its other arguments from the current one.
    Prefix,
    /// The tool reads its project from this directory or file, and stays in the current directory.
    Project,
    /// The tool runs this file.
    Script,
}

pub struct Tool {
    pub names: &'static str,
    /// The flags whose value is a place.
    pub flags: &'static [(&'static str, Role)],
    /// The variables that stand in for those flags.
    pub variables: &'static [(&'static str, Role)],
    /// The other flags that take the next word. Any flag that is not listed is assumed to take none.
    pub values: &'static str,
    /// A long flag may have one dash, and the value of a short flag cannot follow it without a space or `=`.
    pub has_single_dash_flags: bool,
    /// Each directory is relative to the one before. With other tools, the last one counts.
    pub adds_directories: bool,
    /// The subcommands that start a program.
    pub runs: &'static str,
    pub end: End,
}

/// Where the tool's own flags end, at the latest. They always end at `--`.
#[derive(Clone, Copy)]
pub enum End {
    Never,
    /// At the first operand, which is a program to start.
    Program,
    /// At the operand after one of `runs`.
    AfterRun,
    /// As `AfterRun`, and at a first operand that is the name of a script: one that is not listed here or in
    /// `PACKAGE_COMMANDS`.
    Script(&'static str),
}

/// The subcommands that pnpm, Yarn and Bun share.
pub const PACKAGE_COMMANDS: &str = "add audit bin config dedupe i info init install link list ls outdated pack patch \
    publish rebuild remove rm uninstall unlink up update upgrade version why";
/// npm runs these in the directory of `--prefix`, even under `--global`.
pub const NPM_SCRIPT_COMMANDS: &str = "run run-script rum urn start stop restart test t tst";

const PLAIN: Tool = Tool {
    names: "",
    flags: &[],
    variables: &[],
    values: "",
    has_single_dash_flags: false,
    adds_directories: false,
    runs: "",
    end: End::Never,
};

/// `npm_config_prefix` is not listed, because it moves only global installs.
const NPM: Tool = Tool {
    names: "npm",
    flags: &[("-C --prefi[x]", Role::Prefix)],
    values: "-c -w --cache --call --include --location --loglevel --omit --package --registry --script-shell --tag \
        --userconfig --workspace",
    has_single_dash_flags: true,
    runs: "exec x",
    ..PLAIN
};

const UV: Tool = Tool {
    names: "uv",
    flags: &[("--directory", Role::Directory), ("--project", Role::Project)],
    variables: &[
        ("UV_WORKING_DIR", Role::Directory),
        ("UV_WORKING_DIRECTORY", Role::Directory),
        ("UV_PROJECT", Role::Project),
    ],
    values: "-C -P -f -i -p -w --allow-insecure-host --cache-dir --color --config-file --config-setting \
        --config-settings-package --default-index --env-file --exclude-newer --exclude-newer-package --extra \
        --extra-index-url --find-links --fork-strategy --from --group --index --index-strategy --index-url \
        --keyring-provider --link-mode --no-binary-package --no-build-isolation-package --no-build-package \
        --no-editable-package --no-extra --no-group --no-sources-package --only-group --package --prerelease \
        --prerelease-package --python --python-platform --refresh-package --reinstall-package --resolution \
        --upgrade-group --upgrade-package --with --with-editable --with-requirements",
    runs: "run",
    end: End::AfterRun,
    ..PLAIN
};

/// pip and Hatch have no entry. pip's `--prefix`, `--root` and `--target` only say where packages go.
pub const TOOLS: &[Tool] = &[
    NPM,
    Tool {
        names: "npx",
        values: "-c -p -w --cache --call --loglevel --package --registry --userconfig --workspace",
        end: End::Program,
        ..NPM
    },
    Tool {
        names: "pnpm",
        flags: &[("-C --dir --prefix", Role::Directory)],
        values: "-F --filter --filter-prod --loglevel --package --registry --reporter --store-dir --workspace-concurrency",
        has_single_dash_flags: true,
        runs: "run run-script exec dlx",
        end: End::Script("approve-builds deploy fetch import licenses prune rb root store un"),
        ..PLAIN
    },
    Tool {
        names: "yarn yarnpkg",
        flags: &[("--cwd", Role::Directory)],
        values: "--cache-folder --modules-folder --mutex --network-timeout --registry",
        runs: "run exec dlx node",
        end: End::Script("check import licenses workspaces"),
        ..PLAIN
    },
    Tool {
        names: "bun",
        flags: &[("--cwd", Role::Directory)],
        values: "-F -d -e -p -r --conditions --define --env-file --eval --filter --port --preload --print",
        runs: "run x exec",
        end: End::Script("a build pm test"),
        ..PLAIN
    },
    Tool {
        names: "deno",
        flags: &[("--cwd", Role::Directory), ("-c --config", Role::Project)],
        values: "-L -f --cert --filter --import-map --log-level",
        runs: "run serve task",
        end: End::Script("bench cache check compile fmt lint test"),
        ..PLAIN
    },
    UV,
    Tool { names: "uvx", end: End::Program, ..UV },
    Tool {
        names: "poetry",
        flags: &[("-C --directory", Role::Directory), ("-P --project", Role::Project)],
        values: "-E -G -f -o",
        runs: "run",
        end: End::AfterRun,
        ..PLAIN
    },
    Tool {
        names: "pdm",
        flags: &[("-p --proj[ect]", Role::Project)],
        variables: &[("PDM_PROJECT", Role::Project)],
        values: "-G -L -c -k --config --skip --venv",
        runs: "run",
        end: End::Script("build export fix lock python show sync use venv"),
        ..PLAIN
    },
    Tool { names: "pipenv", variables: &[("PIPENV_PIPFILE", Role::Project)], runs: "run shell", ..PLAIN },
    Tool {
        names: "cargo",
        flags: &[("-C", Role::Directory), ("--manifest-path", Role::Project)],
        values: "-F -Z -j -p --bin --color --config --example --features --jobs --message-format --package --profile \
            --target --target-dir",
        runs: "run r",
        end: End::AfterRun,
        ..PLAIN
    },
    Tool {
        names: "go",
        flags: &[("-C", Role::Directory)],
        has_single_dash_flags: true,
        runs: "run tool",
        end: End::AfterRun,
        ..PLAIN
    },
    Tool {
        names: "bundle bundler",
        flags: &[("--gemfile", Role::Project)],
        variables: &[("BUNDLE_GEMFILE", Role::Project)],
        runs: "exec exe ex e",
        end: End::AfterRun,
        ..PLAIN
    },
    Tool { names: "gem", flags: &[("-C", Role::Directory)], runs: "exec", end: End::AfterRun, ..PLAIN },
    Tool {
        names: "ruby",
        flags: &[("-C -X", Role::Directory)],
        values: "-E -F -I -e -r",
        adds_directories: true,
        end: End::Program,
        ..PLAIN
    },
    Tool {
        names: "rake",
        flags: &[("-C --di[rectory]", Role::Directory), ("-f --rakef[ile]", Role::Script)],
        values: "-E -I -R -e -p -r",
        adds_directories: true,
        ..PLAIN
    },
    Tool { names: "composer composer.phar", flags: &[("-d --working-dir", Role::Directory)], ..PLAIN },
    Tool {
        names: "make gmake",
        flags: &[("-C --di[rectory]", Role::Directory), ("-f --f[ile] --mak[efile]", Role::Script)],
        values: "-E -I -W -o --assume-n[ew] --assume-o[ld] --ev[al] --inc[lude-dir] --ne[w-file] --ol[d-file] --wh[at-if]",
        adds_directories: true,
        ..PLAIN
    },
];
