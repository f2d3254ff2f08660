//! Finds the languages that a project is written in, their folders, and their package managers.

use super::ceiling::{self, Ceiling};
use super::languages::{BUN, Constraint, DENO, LANGUAGES, Language, NODE, PYTHON, RUBY, RUST, Wanted};
use super::managers::{self, ManagerUse};
use super::scripts;
use super::tree::{Tree, join, regex, split};

/// A package is ignored if its folder has one of these words in its name, because it is not what developers build and
/// test.
const AUXILIARY: &str = "docs?|documentation|website|site|www|examples?|samples?|demos?|playgrounds?|tests?|testdata\
                     |testing|fixtures|bench|benches|benchmarks?|fuzz|scripts?|tools|hack|contrib|templates?|editors?|\\.\\w+";
/// If there is a package at the top, a package in another language counts only in a folder with one of these names.
const PARTS: &str = "web|webapp|webui|ui|gui|front|frontend|client|dashboard|console|admin|assets|desktop|tauri|app\
                     |apps|back|backend|server|api|services|packages|crates";
/// Each row has a language, a dependency, and the Debian packages that the dependency needs to build or load.
const LIBRARIES: [(&Language, &str, &str); 4] = [
    (&PYTHON, "python-ldap", "libldap2-dev libsasl2-dev"),
    (&RUST, "tauri", "libwebkit2gtk-4.1-dev"),
    (&RUST, "(prost|tonic|tonic-prost)-build", "protobuf-compiler"),
    (&RUBY, "ruby-vips|image_processing", "libvips"),
];
/// Each row has a language, a dependency, and programs. The host can build the dependency if it has any of the
/// programs. An official image has them already, or gets them through `LIBRARIES`.
const BUILD_TOOLS: [(&Language, &str, &[&str]); 6] = [
    (&PYTHON, "psycopg2", &["pg_config"]),
    (&PYTHON, "uwsgi", &["cc", "gcc"]),
    (&PYTHON, "pycurl", &["curl-config"]),
    (&PYTHON, "mysqlclient", &["mysql_config", "mariadb_config"]),
    (&RUBY, "mysql2", &["mysql_config", "mariadb_config"]),
    (&RUST, "(prost|tonic|tonic-prost)-build", &["protoc"]),
];
const MAX_FOLDERS: usize = 64;

/// One language that the project needs, and how the project uses it.
#[derive(Debug, Clone)]
pub struct Need {
    pub language: &'static Language,
    /// The file that shows that the project uses the language.
    pub file: String,
    /// The folders of the language's packages, the shallowest first.
    pub folders: Vec<String>,
    pub wanted: Option<Wanted>,
    pub ceiling: Option<Ceiling>,
    pub managers: Vec<ManagerUse>,
    /// The language's optional commands that the project depends on.
    pub commands: Vec<&'static str>,
    pub libraries: Vec<&'static str>,
    /// The project's dependencies need one program from each of these lists in order to build.
    pub build_tools: Vec<&'static [&'static str]>,
}

impl Need {
    pub fn bare(language: &'static Language, file: String) -> Self {
        Self {
            language,
            file,
            folders: vec![],
            wanted: None,
            ceiling: None,
            managers: vec![],
            commands: vec![],
            libraries: vec![],
            build_tools: vec![],
        }
    }

    pub fn uses(&self, manager: &str) -> bool {
        self.managers.iter().any(|used| used.manager.name == manager)
    }

    pub fn is_at_top(&self) -> bool {
        self.folders.first().is_none_or(String::is_empty)
    }
}

struct Package<'a> {
    language: &'static Language,
    manifest: &'a str,
    folder: &'a str,
}

/// The project's needs, in the order of `LANGUAGES`.
pub fn find(tree: &Tree) -> Vec<Need> {
    let packages = packages(tree);
    // The tree notes each manifest that cannot be parsed.
    for manifest in packages.iter().map(|package| package.manifest) {
        if manifest.ends_with(".json") || manifest.ends_with(".toml") {
            tree.data(manifest);
        }
    }
    let need = |language: &'static Language| {
        let own: Vec<&Package<'_>> = packages.iter().filter(|package| package.language == language).collect();
        if let Some(first) = own.first() {
            let mut folders: Vec<String> = own.iter().map(|package| package.folder.into()).collect();
            folders.dedup();
            folders.truncate(MAX_FOLDERS);
            return Some(describe(tree, Need { folders, ..Need::bare(language, first.manifest.into()) }));
        }
        // A version file without a package may be for a helper, as Python's is for node-gyp, and so does not count. A
        // pinned Node version does count, because Node's commands are always routed.
        let wanted = language.wanted(tree, "").filter(|wanted| {
            packages.is_empty() || *language == NODE && matches!(wanted.version, Constraint::Pinned(_))
        })?;
        Some(describe(tree, Need { folders: vec![String::new()], ..Need::bare(language, wanted.file) }))
    };
    LANGUAGES.into_iter().filter_map(need).collect()
}

fn packages(tree: &Tree) -> Vec<Package<'_>> {
    let named = |words: &str| regex(&format!("(?i)(^|[/_-])({words})($|[/_-])"));
    let (auxiliary, part) = (named(AUXILIARY), named(PARTS));
    let found = tree.paths().filter_map(|manifest| {
        let (folder, name) = split(manifest);
        let language = LANGUAGES.into_iter().find(|language| language.manifests.contains(&name))?;
        (!auxiliary.is_match(folder)).then_some(Package { language, manifest, folder })
    });
    let (for_tools, mut packages): (Vec<_>, Vec<_>) = found.partition(|package| is_only_for_tools(tree, package));
    if packages.is_empty() {
        packages = for_tools;
    }
    if packages.iter().any(|package| package.folder.is_empty()) {
        let at_top: Vec<_> =
            packages.iter().filter(|found| found.folder.is_empty()).map(|found| found.language).collect();
        packages
            .retain(|found| found.folder.is_empty() || at_top.contains(&found.language) || part.is_match(found.folder));
    }
    let mut also_for_npm = Vec::new();
    // Bun and Deno use package.json too, and a Node library may have their files only for publishing. So the package
    // manager decides which language a package has.
    for package in packages.iter_mut().filter(|package| [&NODE, &BUN, &DENO].contains(&package.language)) {
        let manager = [package.folder, split(package.folder).0, ""]
            .into_iter()
            .find_map(|folder| managers::of_javascript(tree, folder).map(|used| used.manager.language));
        package.language = manager.unwrap_or(package.language);
        // If Bun's lock file stands beside npm's or Yarn's, developers use either, so the project needs Node too.
        if *package.language == BUN
            && ["package-lock.json", "yarn.lock"].iter().any(|name| tree.has(&join(package.folder, name)))
            && split(package.manifest).1 == "package.json"
        {
            also_for_npm.push(Package { language: &NODE, ..*package });
        }
    }
    packages.extend(also_for_npm);
    let with_scripts = packages.iter().filter(|package| split(package.manifest).1 == "package.json");
    let called: Vec<Package<'_>> = with_scripts
        .take(MAX_FOLDERS)
        .flat_map(|package| {
            scripts::runtimes(tree, package.manifest).into_iter().map(|language| Package { language, ..*package })
        })
        .filter(|called| packages.iter().all(|package| package.language != called.language))
        .collect();
    packages.extend(called);
    packages
}

/// Whether the manifest only sets up tools, like a React Native app's Gemfile or a pyproject.toml with just a linter's
/// settings.
fn is_only_for_tools(tree: &Tree, package: &Package<'_>) -> bool {
    let mentions = |pattern: &str| regex(pattern).is_match(&tree.code(package.manifest));
    match split(package.manifest).1 {
        "Gemfile" => mentions(r"\b(cocoapods|fastlane|github-pages|danger)\b") && !mentions(r"\b(rails|gemspec)\b"),
        "pyproject.toml" => {
            !mentions(r"(?m)^\[(project|build-system|dependency-groups|tool\.(poetry|uv|pdm|pytest))\b")
        }
        _ => false,
    }
}

/// Fills in the need's version, package managers, commands and libraries.
fn describe(tree: &Tree, mut need: Need) -> Need {
    let language = need.language;
    let first = need.folders.first().map_or("", String::as_str);
    let wanted = [first, ""].into_iter().chain(need.folders.iter().map(String::as_str));
    let wanted: Vec<Wanted> = wanted.take(4).filter_map(|folder| language.wanted(tree, folder)).collect();
    let pinned = wanted.iter().find(|wanted| matches!(wanted.version, Constraint::Pinned(_)));
    need.wanted = pinned.or(wanted.first()).cloned();

    for folder in &need.folders {
        let used = match *language == PYTHON {
            true => managers::of_python(tree, folder),
            false => managers::of_javascript(tree, folder).filter(|used| used.manager.language == language),
        };
        need.managers.extend(used.filter(|used| !need.uses(used.manager.name)));
    }
    need.ceiling = ceiling::find(tree, &need.managers, need.wanted.as_ref());

    let pattern = regex(&format!("^({})$", language.dependency_files));
    let lists_dependencies = |path: &&str| {
        need.folders
            .iter()
            .any(|folder| path.strip_prefix(&join(folder, "")).is_some_and(|rest| pattern.is_match(rest)))
    };
    let dependencies: Vec<String> = tree.paths().filter(lists_dependencies).map(|path| tree.code(path)).collect();
    let has = |name: &str| {
        let pattern = regex(&format!(r#"(?im)(^|["']|^\[tool\.)({name})($|["'\s\[\]<>=~.;])"#));
        dependencies.iter().any(|text| pattern.is_match(text))
    };
    let has_pytest = || has(r"pytest-[\w-]+") || !tree.matching(r"(.*/)?(pytest\.ini|conftest\.py)").is_empty();
    let optional = language.optional_commands.iter().copied();
    need.commands = optional.filter(|&name| has(name) || name == "pytest" && has_pytest()).collect();
    need.libraries = LIBRARIES.iter().filter(|row| row.0 == language && has(row.1)).map(|row| row.2).collect();
    need.build_tools = BUILD_TOOLS.iter().filter(|row| row.0 == language && has(row.1)).map(|row| row.2).collect();
    need
}
