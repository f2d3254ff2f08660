//! Finds the scripts in package.json that start a server.

use super::{Install, Runtime, Server, port, ports};
use crate::host::cli::init::languages::{BUN, DENO, NODE};
use crate::host::cli::init::managers::{self, ManagerUse};
use crate::host::cli::init::needs::Need;
use crate::host::cli::init::scripts;
use crate::host::cli::init::tree::{Tree, join, regex, split};
use crate::host::config::is_server_name;

/// The first of these that a package has is the one for development.
const SCRIPTS: [&str; 5] = ["dev", "start:dev", "develop", "serve", "start"];
/// The commands that serve from the source, with no build before them.
const DEV_SERVERS: &str = concat!(
    r#"(vite|next|nuxt|parcel \S+\.html)( +(dev|serve)\b| +-| *($|[;&|"']))"#,
    r"|(nuxi|astro|remix|react-router|svelte-kit|vinxi|wrangler|rsbuild|vitepress|blitz|keystone|rw|redwood) +(vite:)?dev\b",
    r"|(ng|ember|webpack|rspack|vue-cli-service|ace(\.js)?) +serve\b|(webpack-dev|http|live)-server\b|eleventy\b.*--serve",
    r"|(react-scripts|craco|react-app-rewired|nest|docusaurus) +start\b|(gatsby|strapi|medusa) +develop\b",
);
/// The programs that run a file of the project's, which may or may not be a server.
const RUNNERS: &str = "node|nodemon|node-dev|tsx|ts-node|ts-node-dev|babel-node|bun|deno";
const LISTENS: &str = r"\.listen\(|\b(Bun|Deno)\.serve\(|\bserve\(\s*(\{|app\b)";
/// With one of these among its dependencies, a package's main file starts a server, even if another file listens.
const FRAMEWORKS: [&str; 7] = ["express", "fastify", "koa", "hono", "@hapi/hapi", "elysia", "@nestjs/core"];
/// The commands that run the scripts of other packages.
const DELEGATES: &str =
    r"\b(turbo|nx|lerna|cd|workspaces?)\s|\s(--filter|--recursive|--workspaces?|--prefix|--cwd|--dir|-[rFwC])\b";
/// With no server at the top, a package counts only in a folder with one of these names.
const APPS: &str = r"^(apps/)?(web|webapp|app|ui|front|frontend|client|back|backend|server|api)$";

pub fn find(tree: &Tree, needs: &[Need]) -> Vec<Server> {
    let needs = needs.iter().filter(|need| [&NODE, &BUN, &DENO].contains(&need.language));
    let folders: Vec<&str> = needs.flat_map(|need| &need.folders).map(String::as_str).collect();
    let members = || folders.iter().filter(|folder| !folder.is_empty());
    let has_member = || members().any(|folder| of_package(tree, folder, || false).is_some());
    if folders.contains(&"")
        && let Some(server) = of_package(tree, "", has_member)
    {
        return vec![server];
    }
    let apps = members().filter(|folder| regex(APPS).is_match(folder));
    apps.filter_map(|folder| of_package(tree, folder, || false)).filter(|server| is_server_name(&server.name)).collect()
}

/// `has_member` says whether another of the project's packages has a server.
fn of_package(tree: &Tree, folder: &str, has_member: impl Fn() -> bool) -> Option<Server> {
    let manifest = join(folder, "package.json");
    let data = tree.data(&manifest);
    // These open a window or need a device, which the container lacks.
    let is_native = regex(r"\b(electron|tauri|expo|react-native)\b");
    let script = SCRIPTS.into_iter().filter(|name| data["scripts"][name].is_string()).find(|name| {
        let lines = scripts::with_those_called(&data, &[name]);
        let is_server = |line: &String| serves(tree, folder, line) || regex(DELEGATES).is_match(line) && has_member();
        lines.iter().any(is_server) && !lines.iter().any(|line| is_native.is_match(line))
    })?;
    let (used, _) = manager(tree, folder);
    let command = match used.as_ref().map_or("npm", |used| used.manager.name) {
        "deno" => format!("deno task {script}"),
        "npm" if script == "start" => "npm start".into(),
        manager => format!("{manager} run {script}"),
    };
    let lines = scripts::with_those_called(&data, &[script]).join("\n");
    let in_source = || sources(tree, folder, &lines).find_map(|code| ports(&code).first().copied());
    Some(Server {
        port: port(&lines).or_else(in_source),
        name: if folder.is_empty() { "web" } else { split(folder).1 }.into(),
        folder: folder.into(),
        command,
        runtime: Runtime::Language(used.map_or(&NODE, |used| used.manager.language)),
        installs: install(tree, folder).into_iter().collect(),
        reason: format!("the script \"{script}\" in {manifest} starts a server"),
    })
}

fn serves(tree: &Tree, folder: &str, line: &str) -> bool {
    let calls = |programs: &str| regex(&format!(r#"(^|[\s;&|("'/])({programs})"#)).is_match(line);
    let has_framework =
        || FRAMEWORKS.iter().any(|name| tree.data(&join(folder, "package.json"))["dependencies"][name].is_string());
    let is_server = |text: String| regex(LISTENS).is_match(&text) || !text.is_empty() && has_framework();
    calls(DEV_SERVERS) || calls(&format!(r"({RUNNERS})\s")) && sources(tree, folder, line).any(is_server)
}

/// The text of each of the project's source files that the line names. What a build makes is not in a fresh checkout.
fn sources<'a>(tree: &'a Tree, folder: &'a str, line: &'a str) -> impl Iterator<Item = String> + 'a {
    let words =
        line.split([' ', '"', '\'', ';', '&', '|']).filter(|word| !word.is_empty() && !word.starts_with(['-', '/']));
    // A config or an env file is no program.
    let is_code = regex(r"\.[cm]?[jt]sx?$|(^|/)[^./]+$|^\.$");
    let words = words.filter(move |word| is_code.is_match(word));
    let written = words.filter(|word| !is_built(word)).map(move |word| match word {
        "." => {
            tree.string(&join(folder, "package.json"), "/main").filter(|main| !is_built(main)).unwrap_or("index".into())
        }
        _ => word.into(),
    });
    written.flat_map(move |word| {
        ["", ".js", ".ts", "/index.js"].map(|end| tree.code(&join(folder, &format!("{word}{end}"))))
    })
}

fn is_built(path: &str) -> bool {
    regex(r"(^|/)(dist|build|out|\.next|\.output)/").is_match(path)
}

/// Whether a command works in a checkout in which nothing has been built. One that runs a script of package.json does not
/// count, because `find` has judged those.
pub fn runs_without_build(tree: &Tree, command: &str) -> bool {
    let is_javascript = regex(r"\b(node|npm|npx|yarn|pnpm|bun|deno)\b").is_match(command);
    !is_javascript || serves(tree, "", command)
}

/// The package's manager, and the folder that has its lock file.
fn manager<'a>(tree: &Tree, folder: &'a str) -> (Option<ManagerUse>, &'a str) {
    let mut places = [folder, split(folder).0, ""].into_iter();
    places.find_map(|place| Some((Some(managers::of_javascript(tree, place)?), place))).unwrap_or((None, folder))
}

/// `None` for a package that depends on nothing.
pub fn install(tree: &Tree, folder: &str) -> Option<Install> {
    let data = tree.data(&join(folder, "package.json"));
    let has_members = !data["workspaces"].is_null() || tree.has(&join(folder, "pnpm-workspace.yaml"));
    let lists_any = |key: &&str| data[key].as_object().is_some_and(|packages| !packages.is_empty());
    if !has_members && !["dependencies", "devDependencies"].iter().any(lists_any) {
        return None;
    }
    let (used, place) = manager(tree, folder);
    let (name, language) = used.map_or(("npm", &NODE), |used| (used.manager.name, used.manager.language));
    Some(Install { command: format!("{name} install"), folder: place.into(), runtime: Runtime::Language(language) })
}
