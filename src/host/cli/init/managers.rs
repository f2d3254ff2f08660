//! The table of package managers: how to recognize each, and how to install it next to its language.

use super::languages::{BUN, DENO, Language, NODE, PYTHON};
use super::tree::{Tree, join, regex};
use super::versions::Version;
use crate::common::model::report::quote;

#[derive(Debug)]
pub struct Manager {
    /// The name of the manager's program.
    pub name: &'static str,
    pub language: &'static Language,
    pub lock_files: &'static [&'static str],
    /// How to recognize the manager without a lock file: a file, and the JSON pointer of the manager's settings in that
    /// file. The pointer "" means the whole file.
    pub settings: &'static [(&'static str, &'static str)],
    /// The commands to route, in addition to the built-in rules.
    pub commands: &'static [&'static str],
    /// The variable that makes the manager keep its virtualenv in `.venv`, and not in HOME, which the host's Python
    /// also uses.
    pub env: Option<(&'static str, &'static str)>,
}

/// A package manager, with the details of how one folder uses it.
#[derive(Debug, Clone)]
pub struct ManagerUse {
    pub manager: &'static Manager,
    /// The file that shows that the folder uses this manager.
    pub file: String,
    /// The version that `install` installs. Only pnpm has one.
    pub version: Option<Version>,
    /// The shell command that installs the manager, as root. `None` if the manager comes with its language.
    pub install: Option<String>,
    /// The project uses a newer Yarn, which only corepack provides. Yarn 1 refuses to run such a project.
    pub needs_corepack: bool,
    /// Yarn runs in Plug'n'Play mode, and unpacks packages that have binaries into `.yarn/unplugged`.
    pub is_plug_and_play: bool,
}

/// For each language, the first manager that matches is used.
static MANAGERS: [Manager; 10] = [
    javascript("pnpm", &NODE, &["pnpm-lock.yaml"], &[("pnpm-workspace.yaml", "")]),
    javascript("bun", &BUN, &["bun.lock", "bun.lockb"], &[("bunfig.toml", "")]),
    javascript("yarn", &NODE, &["yarn.lock"], &[(".yarnrc.yml", "")]),
    javascript("npm", &NODE, &["package-lock.json", "npm-shrinkwrap.json"], &[]),
    javascript("deno", &DENO, &["deno.lock"], &[("deno.json", ""), ("deno.jsonc", "")]),
    python(&["uv", "uvx"], &["uv.lock"], &[("pyproject.toml", "/tool/uv"), ("uv.toml", "")], None),
    python(
        &["poetry"],
        &["poetry.lock"],
        &[("pyproject.toml", "/tool/poetry")],
        Some(("POETRY_VIRTUALENVS_IN_PROJECT", "true")),
    ),
    python(&["pdm"], &["pdm.lock"], &[("pyproject.toml", "/tool/pdm/dev-dependencies")], None),
    python(&["pipenv"], &["Pipfile.lock"], &[("Pipfile", "")], Some(("PIPENV_VENV_IN_PROJECT", "1"))),
    python(&["hatch"], &[], &[("pyproject.toml", "/tool/hatch/envs"), ("hatch.toml", "/envs")], None),
];

type Settings = &'static [(&'static str, &'static str)];

const fn javascript(
    name: &'static str,
    language: &'static Language,
    lock_files: &'static [&'static str],
    settings: Settings,
) -> Manager {
    Manager { name, language, lock_files, settings, commands: &[], env: None }
}

const fn python(
    commands: &'static [&'static str],
    lock_files: &'static [&'static str],
    settings: Settings,
    env: Option<(&'static str, &'static str)>,
) -> Manager {
    Manager { name: commands[0], language: &PYTHON, lock_files, settings, commands, env }
}

/// The manager of a folder's package.json. `packageManager` wins over a lock file, because a lock file may be a
/// leftover.
pub fn of_javascript(tree: &Tree, folder: &str) -> Option<ManagerUse> {
    let file = join(folder, "package.json");
    let declared =
        tree.string(&file, "/packageManager").or_else(|| tree.string(&file, "/devEngines/packageManager/name"));
    let declared = declared.unwrap_or_default();
    let (name, version) = declared.split_once('@').unwrap_or((&declared, ""));
    let mut managers = MANAGERS.iter().filter(|manager| *manager.language != PYTHON);
    let (manager, file) = match managers.clone().find(|manager| manager.name == name) {
        Some(manager) => (manager, file),
        None => find(&mut managers, tree, folder)?,
    };
    let mut used =
        ManagerUse { manager, file, version: None, install: None, needs_corepack: false, is_plug_and_play: false };
    let version = regex(r"^\^?(\d+(\.\d+){0,2}(-[\w.]+)?)").captures(version).map(|found| found[1].to_string());
    match manager.name {
        // pnpm is installed with npm, because Node 25 dropped corepack, and the keys in older corepack releases no
        // longer verify pnpm.
        "pnpm" => {
            let version = version.unwrap_or_else(|| pnpm_for_lock_file(tree, folder).into());
            used.version = Version::find(&version);
            used.install = Some(format!("npm install -g --prefix /usr/local pnpm@{version}"));
        }
        "yarn" => {
            let settings = tree.code(&join(folder, ".yarnrc.yml"));
            let is_berry = match version.as_deref().and_then(Version::find) {
                Some(version) => version.start()[0] >= 2,
                None => !settings.is_empty(),
            };
            used.is_plug_and_play = is_berry && !regex(r#"nodeLinker:\s*["']?(node-modules|pnpm)"#).is_match(&settings);
            used.needs_corepack = is_berry && !settings.contains("yarnPath:");
            used.install = Some(match used.needs_corepack {
                true => "{ command -v corepack || npm install -g --prefix /usr/local --force corepack; } \
                         && corepack enable yarn"
                    .into(),
                false => "{ command -v yarn || npm install -g --prefix /usr/local yarn; }".into(),
            });
        }
        _ => {}
    }
    Some(used)
}

/// The newest major version of pnpm that keeps the lock file in its current format.
fn pnpm_for_lock_file(tree: &Tree, folder: &str) -> &'static str {
    match tree.capture(&join(folder, "pnpm-lock.yaml"), r#"lockfileVersion: *["']?([\d.]+)"#).as_deref() {
        Some("5.3") => "6",
        Some("5.4") => "7",
        Some("6.0" | "6.1") => "8",
        _ => "10",
    }
}

/// The manager of a folder's Python project. `None` means plain pip.
pub fn of_python(tree: &Tree, folder: &str) -> Option<ManagerUse> {
    let (manager, file) = find(&mut MANAGERS.iter().filter(|manager| *manager.language == PYTHON), tree, folder)?;
    let version = match manager.name {
        "uv" => tree.string(&join(folder, "pyproject.toml"), "/tool/uv/required-version").map(|wanted| {
            if wanted.starts_with(|c: char| c.is_ascii_digit()) { format!("=={wanted}") } else { wanted }
        }),
        // Poetry 2 would rewrite the lock file.
        "poetry" if tree.text(&join(folder, "poetry.lock")).contains("generated by Poetry 1.") => Some("<2".into()),
        _ => None,
    };
    let version = version.filter(|version| regex(r"^[<>=~!][<>=~!\d.*, ]*$").is_match(version)).unwrap_or_default();
    let (name, requirement) = (manager.name, quote(&format!("{}{version}", manager.name)));
    let programs: Vec<String> = manager.commands.iter().map(|command| format!("/opt/{name}/bin/{command}")).collect();
    // The manager gets a virtualenv of its own, because a distribution's Python refuses packages from pip.
    let install = format!(
        "python3 -m venv /opt/{name} && /opt/{name}/bin/pip install --no-cache-dir {requirement} \
         && ln -sf {} /usr/local/bin",
        programs.join(" ")
    );
    Some(ManagerUse {
        manager,
        file,
        version: None,
        install: Some(install),
        needs_corepack: false,
        is_plug_and_play: false,
    })
}

fn find(
    managers: &mut (impl Iterator<Item = &'static Manager> + Clone),
    tree: &Tree,
    folder: &str,
) -> Option<(&'static Manager, String)> {
    let by_lock_file = managers.clone().find_map(|manager| {
        Some((manager, manager.lock_files.iter().map(|name| join(folder, name)).find(|file| tree.has(file))?))
    });
    by_lock_file.or_else(|| {
        managers.find_map(|manager| {
            let mut settings = manager.settings.iter().map(|(name, pointer)| (join(folder, name), pointer));
            let (file, _) =
                settings.find(|(file, pointer)| tree.has(file) && tree.data(file).pointer(pointer).is_some())?;
            Some((manager, file))
        })
    })
}
