use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::files::Texts;
use super::parse::{Parsed, Scope, parse};
use super::*;
use crate::common::model::settings::{Processes, Settings, Source};

/// The built-in layer, then the system's, the user's and the workspace's.
pub fn policy([system, user, workspace]: [&str; 3]) -> Policy {
    let file = Path::new("/w/file");
    let scoped = [
        (BUILT_IN, Scope::BuiltIn),
        (system, Scope::Machine(file)),
        (user, Scope::Machine(file)),
        (workspace, Scope::Workspace(file)),
    ];
    Policy { layers: scoped.into_iter().map(|(text, scope)| parse(text, scope).layer).collect() }
}

fn workspace(text: &str) -> Parsed {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    parse(&text::read(file.path()).unwrap(), Scope::Workspace(Path::new("/w/app/.dual.toml")))
}

const SAMPLE: &str = r#"image = "node:22"
setup = """
npm ci
npm run build"""
ports = [3000]
network = "host"
home = "private"
mounts = ["../lib", "/data:ro"]
anonymous_volumes = ["node_modules"]
extra_commands = ["cargo"]

[env]
NODE_ENV = "development"

[commands]
"npm publish" = "host"
"#;

#[test]
fn the_built_in_table_has_no_fault() {
    assert!(parse(BUILT_IN, Scope::BuiltIn).fault.is_none());
}

#[test]
fn every_key_is_read() {
    let Parsed { settings, layer, fault: None, .. } = workspace(SAMPLE) else { panic!("a fault") };
    assert_eq!(settings.source, Source::Image("node:22".into()));
    assert_eq!(settings.setup, [["/bin/sh", "-c", "npm ci\nnpm run build"]]);
    assert_eq!((&settings.ports[..], settings.shares_network, settings.private_home), (&[3000][..], true, true));
    let mounts: Vec<_> =
        settings.mounts.iter().map(|mount| (mount.target.to_str().unwrap(), mount.read_only)).collect();
    assert_eq!(mounts, [("/w/lib", false), ("/data", true)]);
    assert_eq!(settings.volumes, [Path::new("/w/app/node_modules")]);
    assert_eq!(settings.env, [("NODE_ENV".into(), "development".into())]);
    assert_eq!(layer.commands.iter().map(|rule| rule.origin.line).collect::<Vec<_>>(), [10, 16]);
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_result() {
    let clean = workspace(SAMPLE);
    for text in [
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
        SAMPLE
            .replace("image", "Image")
            .replace("[commands]", "[COMMANDS]")
            .replace("\"host\"", "\"Host\"")
            .replace(":ro", ":RO"),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace("3000", "\"3000\", 3_000,").trim_end().into(),
    ] {
        let parsed = workspace(&text);
        assert!(parsed.fault.is_none(), "{:?}", parsed.fault);
        assert_eq!((&parsed.settings, &parsed.layer.commands), (&clean.settings, &clean.layer.commands));
    }
}

#[test]
fn a_fault_has_its_line_its_cause_and_a_next_step() {
    for (text, expected) in [
        ("\nport = [1]", ":2: unknown key `port`\nhint: did you mean `ports`?"),
        ("[comands]\nx = 'host'", ":1: unknown key `comands`\nhint: did you mean `commands`?"),
        ("[guard]\nstop = 'confrim'", ":2: `stop` cannot be \"confrim\"\nhint: did you mean `confirm`?"),
        ("image = 'a'\nImage = 'b'", ":2: `image` is given twice"),
        ("image = 'a'\ncontainer = 'b'", ":2: `container` and `image` both say"),
        ("container = '../images/x'", ":1: \"../images/x\" is not a name"),
        ("ports = 3000", ":1: `ports` takes a list, not this integer"),
        ("ports = [\n1,\n70000]", ":3: a port is a number from 1 to 65535"),
        ("mounts = ['/a:/b']", ":1: cannot mount \"/a:/b\""),
        ("anonymous_volumes = ['..']", "would hide the workspace"),
        ("extra_commands = ['../x']", "does not start with a command's name"),
        ("[commands]\nimage = 'node:22'", "hint: move `image` above the first [table]"),
        ("platform = 'amd64'", ":1: `platform` cannot be \"amd64\"\nhint: did you mean `linux/amd64`?"),
        ("platform = 'darwin/aarch64'", "did you mean `linux/arm64`?"),
        ("platform = 'linux-x86_64'", "did you mean `linux/amd64`?"),
        ("platform = 'linux/amd46'", "did you mean `linux/amd64`?"),
        ("platform = 'linux/amd64,linux/arm64'", "`platform` cannot be"),
        ("platform = ['linux/amd64']", "not this array\nhint: for example: platform = \"linux/amd64\""),
        ("path = '.venv/bin'", ":1: `path` takes a list, not this string\nhint: for example: path = [\".venv/bin\"]"),
        ("path = [\n'a:$HOME/b:$PATH']", ":2: \"a:$HOME/b:$PATH\" is not one directory"),
        ("path = ['a:$HOME/b:$PATH']", "write path = [\"a\", \"~/b\"]"),
        ("path = [1]", ":1: `path` takes text in quotes"),
        ("root_setup = ['a', 'b c']", "for example: root_setup = \"a && b c\""),
        ("root_setup = true", "`root_setup` takes one shell command in quotes, not this boolean"),
        ("processes = 'hots'", "did you mean `host`?"),
        ("processes = true", "for example: \"isolated\" or \"host\""),
        ("docker = true", "for example: \"own\" or \"shared\" or \"none\""),
        ("docker = 'share'", "did you mean `shared`?"),
        ("host_commands = 'gh'", "for example: host_commands = [\"gh\"]"),
        ("host_commands = ['/usr/bin/op read']", "host_commands = [\"op\"]"),
        ("[env]\nA = { tempalte = 'x' }", ":2: unknown key `tempalte`\nhint: did you mean `template`?"),
        ("[env]\nA = {}", ":2: `A` has no `template`"),
        ("[env]\nA = { template = 1 }", ":2: `template` takes text in quotes"),
        ("[env]\nA = { template = 'x${B' }", ":2: the template of `A` has a `${` with no `}`"),
        ("[env]\nA = { template = '$B/x' }", "hint: did you mean `${B}`? `$$` is a dollar sign"),
        ("[env]\nA = { template = '${env:B}' }", "`${env:B}`, which names no variable"),
        ("[env]\nA = { template = '${B}' }\nB = { template = '${A}' }", ":2: the template of `A` needs itself"),
        ("data = 'cpoy'", ":1: `data` cannot be \"cpoy\"\nhint: did you mean `copy`?"),
        ("data = true", "for example: \"copy\" or \"empty\""),
        ("services = 'db'", "for example: services = [\"db\"]"),
        ("service = ['db']", "did you mean `services`?"),
        ("services = [\n'db, redis']", ":2: \"db, redis\" cannot be the name of a compose service"),
        ("services = ['db redis']", "did you mean services = [\"db\", \"redis\"]?"),
        ("services = ['--remove-orphans']", "cannot be the name of a compose service"),
        ("servers = 'npm run dev'", "for example: servers = { web = \"npm run dev\" }"),
        ("[servers]\nweb = ''", ":2: `web` is empty"),
        ("[servers]\nweb = 3000", ":2: `web` takes one shell command in quotes, not this integer"),
        ("[servers.web]\ncommand = 'a'", "`web` takes one shell command in quotes, not this table"),
        ("[servers]\nweb = 'a'\nWeb = 'b'", ":3: the server `Web` is given twice"),
        ("[servers]\n'../My App' = 'a'", "as in `my-app`"),
        ("[servers]\nweb = 'a'\ndata = 'copy'", "hint: move `data` above the first [table]"),
        ("memory = 4", ":1: `memory` cannot be \"4\"\nhint: did you mean \"4Gi\"?"),
        ("memory = 512", "did you mean \"512Mi\"?"),
        ("memory = '4Mi'", "cannot be less than \"16Mi\"\nhint: did you mean \"4Gi\"?"),
        ("memory = '4 gigs'", "did you mean \"4Gi\"?"),
        ("memory = '-1'", "for example: memory = \"4Gi\""),
        ("memory = '1,5Gi'", "write a decimal point"),
        ("cpu = '2 cores'", ":1: `cpu` has no unit `cores`"),
        ("cpu = 0", "`cpu` cannot be \"0\""),
        ("cpu = '2m'", "less than a hundredth of a core"),
        ("cpus = 2", "did you mean `cpu`?"),
        ("version = 2", "upgrade dual"),
        ("image = node", ":1: "),
        ("image\u{a0}= 'a'", "that line has U+00A0"),
        ("```toml\nimage = 'a'\n```", "Markdown fence"),
    ] {
        let fault = workspace(text).fault.unwrap().text();
        assert!(
            fault.starts_with("dual: /w/app/.dual.toml:") && fault.contains(expected) && fault.contains("\nhint: "),
            "{fault}"
        );
    }
}

#[test]
fn the_keys_for_what_a_command_finds_are_read_however_they_are_saved() {
    let clean = "path = ['.venv/bin', '/opt/x']\nplatform = 'linux/amd64'\nprocesses = 'host'\nroot_setup = 'id'\n\
        [env]\nA = { template = 'a_${B}' }\nB = 'b'\n";
    for text in [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("path", "PATH").replace("template", "Template").replace("linux/amd64", " Linux/X86_64"),
        clean.replace("'.venv/bin'", "' ./.venv/bin/'").replace("A = { template = 'a_${B}' }", "A.template = 'a_${B}'"),
    ] {
        let Parsed { settings, warnings, fault: None, .. } = workspace(&text) else { panic!("a fault in {text}") };
        assert_eq!(settings.path, [Path::new("/w/app/.venv/bin"), Path::new("/opt/x")]);
        assert_eq!((settings.platform.as_deref(), settings.processes), (Some("linux/amd64"), Processes::Host));
        assert_eq!(settings.root_setup, [["/bin/sh", "-c", "id"]]);
        assert_eq!(settings.env_templates, [("A".into(), "a_${B}".into())]);
        assert_eq!((settings.env, warnings), (vec![("B".into(), "b".into())], Vec::new()));
    }
}

#[test]
fn a_table_named_like_a_key_is_a_fault() {
    for table in ["[platform]", "[docker]", "[[processes]]", "[paths]", "[Path]", "[root_setup]", "[[mounts]]"] {
        assert!(workspace(&format!("{table}\nx = 1")).fault.is_some(), "{table}");
    }
}

/// A new key fails here until it has an example, a reader in `parse.rs`, and a rule for merging in `local.rs`.
#[test]
fn every_key_has_an_effect_in_either_file() {
    let examples = [
        "guard = { down = 'block' }",
        "commands = { make = 'container' }",
        "extra_commands = ['make']",
        "env = { A = 'b' }",
        "image = 'a'",
        "dockerfile = 'a'",
        "devcontainer = 'a'",
        "container = 'a'",
        "setup = 'a'",
        "ports = [1]",
        "name = 'a'",
        "auto_ports = false",
        "host_ports = [1]",
        "docker = 'own'",
        "shared = ['a']",
        "host_commands = ['a']",
        "path = ['a']",
        "root_setup = 'a'",
        "platform = 'linux/arm64'",
        "processes = 'host'",
        "network = 'host'",
        "home = 'private'",
        "mounts = ['/a']",
        "anonymous_volumes = ['a']",
        "version_files = { '.nvmrc' = '22' }",
        "data = 'copy'",
        "services = ['a']",
        "servers = { a = 'b' }",
        "memory = '1Gi'",
        "cpu = '1'",
    ];
    let effect = |text: &str| {
        let parsed = Texts::stored("/w".as_ref(), text).parse();
        assert!(parsed.fault.is_none(), "{text}: {:?}", parsed.fault);
        (parsed.settings, parsed.devcontainer, parsed.layer.commands.len(), parsed.layer.guard.len())
    };
    for key in keys::WORKSPACE_KEYS.iter().filter(|&&key| key != "version") {
        let example = examples.iter().find(|line| line.starts_with(&format!("{key} = ")));
        let example = example.unwrap_or_else(|| panic!("`{key}` needs an example"));
        assert_ne!(effect(example), effect(""), "`{key}` has no effect");
        assert_eq!(effect(&format!("\0{example}")), effect(example), "`{key}` is not merged from the local file");
    }
}

#[test]
fn another_tools_table_is_ignored_with_a_warning() {
    for table in ["[shared]", "[data]", "[services.db]", "[server]", "[tool.ruff]", "[[workers]]"] {
        let Parsed { settings, warnings, fault: None, .. } = workspace(&format!("{table}\nx = 1")) else { panic!() };
        assert_eq!(settings, Settings::default());
        assert!(warnings[0].contains(":1: dual does not know the table"), "{warnings:?}");
    }
}

#[test]
fn the_local_file_decides_on_own_unless_the_other_is_locked() {
    for (shared, local, expected) in [
        ("own = 'allow'", "", "stop remove down prune build"),
        ("own = 'allow'", "down = 'block'", "stop remove prune build"),
        ("own = 'allow'", "own = 'block'", ""),
        ("own = 'block'", "own = 'allow'", "stop remove down prune build"),
        ("locked = true", "own = 'allow'", ""),
    ] {
        let parsed =
            super::files::Texts::stored("/w".as_ref(), &format!("[guard]\n{shared}\0[guard]\n{local}")).parse();
        let classes: Vec<&str> = parsed.layer.own_classes().into_iter().map(|class| class.name()).collect();
        assert_eq!((classes.join(" ").as_str(), parsed.warnings.len()), (expected, 0), "{shared}/{local}");
    }
}

#[test]
fn a_plain_value_that_expects_expansion_is_kept_with_a_warning() {
    for (line, expected) in [
        ("PATH = 'bin:$PATH'", Some("path = [\"bin\"]")),
        ("PATH = '${PATH}:/x'", Some("`path`")),
        ("A = '$HOME/x'", Some("A = { template = \"${HOME}/x\" }")),
        ("A = 'db_${DUAL_WORKSPACE}'", Some("A = { template = \"db_${DUAL_WORKSPACE}\" }")),
        ("A = '~/x'", Some("A = { template = \"${HOME}/x\" }")),
        ("A = '$(pwd)/x'", Some("template")),
        ("A = 'costs $5'", None),
        ("A = '$2b$10$Nabc'", None),
        ("A = 'pa$word'", None),
    ] {
        let Parsed { settings, warnings, fault: None, .. } = workspace(&format!("[env]\n{line}")) else { panic!() };
        assert_eq!(Some(settings.env[0].1.as_str()), line.split('\'').nth(1));
        assert_eq!(warnings.len(), expected.iter().count(), "{line}");
        let says = |part: &str| warnings[0].contains(part);
        assert!(expected.is_none_or(|way| says(way) && says(".dual.toml:2: ") && says("literal")), "{warnings:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_above_a_block_never_lifts_it(at in 0..SAMPLE.len(), damage in r#"["'\[\]{}=,#\\\né ]{1,3}"#) {
        let text = format!("{}{damage}{}yarn = \"block\"\n", &SAMPLE[..at], &SAMPLE[at..]);
        let parsed = parse(&text, Scope::Workspace(Path::new("/w/file")));
        let is_kept = parsed.layer.commands.iter().any(|rule| rule.words == ["yarn"] && rule.action == crate::host::policy::Action::Block);
        // Damage that leaves valid TOML can make the line a variable, a comment or another table's key.
        let table = toml::from_str::<toml::Table>(&text).ok().filter(|_| parsed.fault.is_none());
        let means_another = table.is_some_and(|table| table.get("commands").and_then(|rules| rules.get("yarn")).is_none());
        prop_assert!(is_kept || means_another, "{}", text);
    }
}
