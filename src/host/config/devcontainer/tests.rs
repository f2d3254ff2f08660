use serde_json::json;

use super::*;
use crate::common::model::mount;
use crate::common::model::settings::Processes;

fn read_at(root: &Path, text: &str) -> Result<(Settings, Findings)> {
    let invocation = Invocation { environment: vec![("NAME".into(), "value".into())], ..Invocation::default() };
    let place = Place { file: &root.join(".devcontainer/d.json"), root, id: "id", invocation: &invocation };
    let mut settings = Settings::default();
    apply(text, &place, &mut settings).map(|findings| (settings, findings))
}

/// A file with an image and these keys.
fn with(mut keys: Value) -> (Settings, DevContainer, Vec<String>) {
    keys["image"] = "x".into();
    let (settings, findings) = read_at("/p/w".as_ref(), &keys.to_string()).unwrap();
    (settings.clone(), settings.dev_container.unwrap(), findings.warnings)
}

#[test]
fn variables_and_mounts_are_read() {
    let text = r#"{ "Image": "x", "name": "n", "forwardPorts": [3000.0, "localhost:80"], "hostRequirements": {},
        "containerEnv": { "A": "${localEnv:NAME}-${localEnv:UNSET}-${localEnv:UNSET:a:b}-${devcontainerId}-${HOME}-${" },
        "mounts": ["type=bind,\"src=/a,b\",dst=/c,ro=false", "target=/v", "type=tmpfs,destination=/t"] }"#;

    let (settings, findings) = read_at("/w".as_ref(), text).unwrap();
    assert_eq!(settings.ports, [3000, 80]);
    assert_eq!(settings.container_env, [("A".into(), "value--a:b-id-${HOME}-${".into())]);
    let sources: Vec<_> = settings.mounts.iter().map(|mount| (mount.source.clone(), mount.read_only)).collect();
    let expected = [mount::Source::Host("/a,b".into()), mount::Source::Volume(String::new()), mount::Source::Memory];
    assert_eq!(sources[..3], expected.map(|source| (source, false)));
    assert_eq!(findings.warnings, ["/w/.devcontainer/d.json: dual does not apply `hostRequirements`"]);
}

#[test]
fn faults_are_named() {
    for (text, expected) in [
        ("{\n\"image\": \"x\"\n\"a\": 1}", "d.json:2: "),
        ("{\"image\": \"x\",\n\"forwardPorts\": [0]}", "d.json:2: `forwardPorts` takes ports"),
        ("{\"image\": \"x\", \"IMAGE\": \"y\"}", "given twice"),
        ("{\"image\": \"x\", \"mounts\": [\"source=a\"]}", "`mounts` takes"),
        ("{\"image\": \"x\", \"mounts\": [\"type=tmpfs,dst=/a,tmpfs-size=big\"]}", "not `tmpfs-size=big`"),
        (
            "{\"image\": \"x\",\n\n\"runArgs\": [\"--memory\", \"much\"]}",
            "d.json:3: `runArgs` takes what `docker run` does",
        ),
        ("{\"image\": \"x\", \"runArgs\": [\"--cap-add\"]}", "not `--cap-add "),
        ("{\"image\": \"x\", \"runArgs\": [\"bash\"]}", "not `bash`"),
        ("{\"image\": \"x\", \"appPort\": \"1-9999\"}", "`appPort` takes"),
        ("{\"image\": \"x\", \"workspaceFolder\": \"app\"}", "starts with /"),
        ("{\"image\": \"x\", \"features\": {\"./gone\": {}}}", "no feature at /w/.devcontainer/gone"),
        ("{\"dockerComposeFile\": \"c.yml\"}", "/w/.devcontainer/c.yml"),
        ("{}", "neither `image` nor `build.dockerfile`"),
        ("", "does not hold an object"),
        (&"[".repeat(100_000), "limit of 512 levels"),
    ] {
        let fault = read_at("/w".as_ref(), text).unwrap_err().message;
        assert!(fault.contains(expected), "{fault}");
    }
}

#[test]
fn run_args_become_the_engines_fields() {
    let device = |outside, inside, mode| json!([{ "PathOnHost": outside, "PathInContainer": inside, "CgroupPermissions": mode }]);
    for (words, expected) in [
        (
            "--cap-add=A --cap-add B --cap-add=A --privileged --init",
            json!({ "CapAdd": ["A", "B"], "Privileged": true }),
        ),
        (
            "--security-opt seccomp=unconfined --ipc=host",
            json!({ "SecurityOpt": ["seccomp=unconfined"], "IpcMode": "host" }),
        ),
        (
            "--shm-size=1.5GB -m512m --memory-swap -1",
            json!({ "ShmSize": 3_u64 << 29, "Memory": 1 << 29, "MemorySwap": -1 }),
        ),
        (
            "--cpus 0.5 --net dev --userns=keep-id",
            json!({ "NanoCpus": 500_000_000, "NetworkMode": "dev", "UsernsMode": "keep-id" }),
        ),
        ("--device /dev/a", json!({ "Devices": device("/dev/a", "/dev/a", "rwm") })),
        ("--device=/dev/a:/dev/b:r", json!({ "Devices": device("/dev/a", "/dev/b", "r") })),
        ("--gpus all", json!({ "DeviceRequests": [{ "Capabilities": [["gpu"]], "Count": -1 }] })),
        (
            "--gpus \"device=0,1\"",
            json!({ "DeviceRequests": [{ "Capabilities": [["gpu"]], "DeviceIDs": ["0", "1"] }] }),
        ),
        ("--add-host=a:host-gateway --add-host b=[::1]", json!({ "ExtraHosts": ["a:host-gateway", "b:::1"] })),
        ("--ulimit nofile=10:20", json!({ "Ulimits": [{ "Name": "nofile", "Soft": 10, "Hard": 20 }] })),
        ("--sysctl a.b=1 --sysctl=a.c=2", json!({ "Sysctls": { "a.b": "1", "a.c": "2" } })),
        ("-p 8080:80", json!({ "PortBindings": { "80/tcp": [{ "HostIp": "", "HostPort": "8080" }] } })),
        ("-p=[::1]:53:53/udp", json!({ "PortBindings": { "53/udp": [{ "HostIp": "::1", "HostPort": "53" }] } })),
    ] {
        let (_, dev, warnings) = with(json!({ "runArgs": words.split(' ').collect::<Vec<&str>>() }));
        assert_eq!((Value::from(dev.host_config), warnings), (expected, Vec::new()), "{words}");
    }
}

#[test]
fn run_args_that_dual_has_keys_for_become_those() {
    let words = "--network=host --pid host --platform linux/amd64 -e A=b=c -e NAME -e UNSET -p 3000:3000 -v ./x:/x:ro,z --rm -u me";
    let (settings, dev, warnings) =
        with(json!({ "runArgs": words.split(' ').collect::<Vec<&str>>(), "appPort": [1, "2-3"] }));
    assert!(settings.shares_network && settings.processes == Processes::Host && dev.host_config.is_empty());
    assert_eq!((settings.platform.as_deref(), &settings.ports[..]), (Some("linux/amd64"), &[3000, 1, 2, 3][..]));
    assert_eq!(settings.container_env, [("A".into(), "b=c".into()), ("NAME".into(), "value".into())]);
    assert_eq!(
        (&settings.mounts[0].source, settings.mounts[0].read_only),
        (&mount::Source::Host("/p/w/x".into()), true)
    );
    let named: Vec<&str> = warnings.iter().filter_map(|warning| warning.split("apply ").nth(1)).collect();
    assert_eq!(named, ["`--rm` of `runArgs`"]);
}

#[test]
fn a_bind_mount_with_an_empty_source_is_named_and_left_out() {
    let mount = "type=bind,source=${localEnv:UNSET},target=/agent";
    for keys in [json!({ "mounts": [mount] }), json!({ "runArgs": ["--mount", mount] })] {
        let (settings, _, warnings) = with(keys);
        assert!(settings.mounts.iter().all(|mount| !mount.target.ends_with("agent")));
        assert!(matches!(&warnings[..], [only] if only.ends_with("/agent, whose source is empty")), "{warnings:?}");
    }
}

#[test]
fn every_field_of_a_mount_is_kept_or_named() {
    let (_, dev, warnings) = with(json!({ "mounts": [
        "type=bind,src=/a,dst=/a,bind-propagation=rslave,bind-recursive=disabled,consistency=cached",
        "src=v,dst=/b,volume-subpath=s,volume-nocopy,volume-driver=local,volume-opt=type=tmpfs,volume-label=a.b=c",
        { "type": "tmpfs", "target": "/c", "tmpfs-size": "1m", "tmpfs-mode": 1770, "colour": "red" },
    ] }));
    let volume = json!({
        "Subpath": "s", "NoCopy": true, "DriverConfig": { "Name": "local", "Options": { "type": "tmpfs" } }, "Labels": { "a.b": "c" },
    });
    let expected = json!({
        "/a": { "BindOptions": { "Propagation": "rslave", "NonRecursive": true } },
        "/b": { "VolumeOptions": volume },
        "/c": { "TmpfsOptions": { "SizeBytes": 1 << 20, "Mode": 0o1770 } },
    });
    assert_eq!(json!(dev.mount_options), expected);
    assert!(matches!(&warnings[..], [only] if only.ends_with("`colour` of the mount at /c")), "{warnings:?}");
}

#[test]
fn the_workspace_is_also_where_the_file_expects_it() {
    let elsewhere = "type=bind,source=${localWorkspaceFolder}/..,target=/all";
    for (keys, folder, targets) in [
        (json!({}), "/workspaces/w", "/workspaces/w"),
        (
            json!({ "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}/api" }),
            "/workspaces/w/api",
            "/workspaces/w",
        ),
        (
            json!({ "workspaceFolder": "/workspaces/shop/api" }),
            "/workspaces/shop/api",
            "/workspaces/w /workspaces/shop",
        ),
        (json!({ "workspaceFolder": "/app" }), "/app", "/workspaces/w /app"),
        (json!({ "workspaceFolder": "/all/w", "workspaceMount": elsewhere }), "/all/w", "/all"),
        (json!({ "workspaceFolder": "${localWorkspaceFolder}", "workspaceMount": "" }), "/p/w", ""),
    ] {
        let mut file = keys.clone();
        file["containerEnv"] = json!({ "AT": "${containerWorkspaceFolder}" });
        let (settings, ..) = with(file);
        let found: Vec<_> = settings.mounts.iter().map(|mount| mount.target.to_string_lossy()).collect();
        assert_eq!((settings.container_env[0].1.as_str(), found.join(" ").as_str()), (folder, targets), "{keys}");
    }
}

#[test]
fn the_images_metadata_comes_first_and_the_file_wins() {
    let (mut settings, ..) = with(json!({
        "containerEnv": { "A": "file" }, "mounts": ["src=file,dst=/m"], "onCreateCommand": ["file"], "capAdd": ["A"],
        "containerUser": "key", "runArgs": ["-u", "flag"],
    }));
    let label = json!([
        { "remoteUser": "early", "containerUser": "image", "userEnvProbe": "loginShell", "updateRemoteUserUID": true },
        { "id": "f", "containerEnv": { "A": "image", "B": "old" }, "postCreateCommand": ["late"], "customizations": {} },
        { "containerEnv": { "B": "${devcontainerId}" }, "mounts": ["src=image,dst=/m", "type=bind,src=/etc,dst=/e"] },
        { "onCreateCommand": ["early"], "capAdd": ["A", "B"], "remoteUser": "u", "initializeCommand": "never" },
    ]);
    let place = Place { file: "".as_ref(), root: "/p/w".as_ref(), id: "id", invocation: &Invocation::default() };
    let found = metadata::read(&label.to_string(), &place, "/f".as_ref()).unwrap();
    assert_eq!(found.unapplied, ["`initializeCommand`"]);
    assert_eq!(found.access(), ["a mount of /etc", "CapAdd \"A\"", "CapAdd \"B\""]);
    metadata::read(&found.label, &place, "/f".as_ref()).unwrap().merge_under(&mut settings);
    assert_eq!(settings.container_env, [("B".into(), "id".into()), ("A".into(), "file".into())]);
    assert_eq!(settings.mounts[1].source, mount::Source::Volume("file".into()));
    let dev = settings.dev_container.unwrap();
    assert_eq!(dev.stages.iter().map(|stage| &stage.commands[0].1[0]).collect::<Vec<_>>(), ["early", "file", "late"]);
    assert_eq!(dev.host_config["CapAdd"], json!(["A", "B"]));
    let account = [dev.remote_user.as_deref(), dev.container_user.as_deref(), dev.probe_flags()];
    assert_eq!(account, ["u", "flag", "-lc"].map(Some));
    assert!(metadata::read("{\"privileged\": true}", &place, "/f".as_ref()).unwrap().label.contains("privileged"));
    assert!(metadata::read("[1]", &place, "/f".as_ref()).is_err());
}

fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        crate::host::state::files::write(&root.path().join(path), text.as_bytes(), 0o644).unwrap();
    }
    root
}

#[test]
fn a_seccomp_profile_is_read_and_trusted_however_it_is_named() {
    let root = tree(&[("p.json", "{}"), ("profile", "{}")]);
    for mut keys in [
        json!({ "runArgs": ["--security-opt", "seccomp=p.json"] }),
        json!({ "runArgs": ["--security-opt=seccomp:profile"] }),
        json!({ "securityOpt": ["seccomp=${localWorkspaceFolder}/p.json"] }),
    ] {
        keys["image"] = "x".into();
        let (settings, findings) = read_at(root.path(), &keys.to_string()).unwrap();
        let options = &settings.dev_container.unwrap().host_config["SecurityOpt"];
        assert_eq!((options, findings.files.len()), (&json!(["seccomp={}"]), 1), "{keys}");
    }
}

#[test]
fn trust_covers_every_file_that_compose_or_the_host_will_act_on() {
    let root = tree(&[
        (
            "compose.yml",
            "\u{feff}include: [more/c.yml]\r\nx-a: &a {build: {context: api, dockerfile: '${FILE:-D}'}}\r\nservices:\r\n  app: {<<: *a}\r\n  \
             job: {extends: {file: base/b.yml, service: b}, ports: !reset [], restart: no, environment: {A: 010, 1: .inf}}\r\n",
        ),
        (".devcontainer/c.yml", "services: {app: {volumes: !override ['$DIR:/x'], privileged: true}}"),
        ("more/c.yml", "services: {db: {build: .}}"),
        ("base/b.yml", "services: {b: {build: ., extends: b}}"),
        (".env", "SECRET=a\nDIR=/data\nFILE=Dev\n"),
        ("api/Dev", ""),
        ("base/Dockerfile", ""),
        ("more/Dockerfile", ""),
        ("init.sh", ""),
    ]);
    let text = r#"{"dockerComposeFile": ["../compose.yml", "c.yml"], "service": "app", "forwardPorts": ["db:5", "app:6", "no:7"],
        "initializeCommand": "touch .env; sh ./init.sh", "runArgs": ["--init"]}"#;
    let (settings, findings) = read_at(root.path(), text).unwrap();
    let covered: Vec<_> =
        findings.files.iter().map(|(file, _)| file.strip_prefix(&root).unwrap().to_string_lossy()).collect();
    let expected =
        "compose.yml more/c.yml more/Dockerfile base/b.yml .devcontainer/c.yml api/Dev base/Dockerfile .env init.sh";
    assert_eq!(covered.join(" "), expected);
    assert_eq!(findings.files[7].1, b"DIR=/data\nFILE=Dev\n");
    let Source::Compose(compose) = settings.source else { panic!("no compose") };
    assert_eq!(
        (&compose.ports[..], &settings.ports[..], findings.warnings.len()),
        (&[("db".into(), 5)][..], &[6][..], 2)
    );
    assert!(compose.summary[1].1.ends_with("/api, mounts $DIR, privileged"), "{:?}", compose.summary);
}

#[test]
fn an_apostrophe_in_dotenv_hides_no_dockerfile_from_trust() {
    let root = tree(&[
        ("c.yml", "services: {app: {build: {context: ., dockerfile: '${FILE}'}}}"),
        (".env", "TITLE=Joe's shop\nFILE=Dev\n"),
        ("Dev", ""),
    ]);
    let text = r#"{"dockerComposeFile": "../c.yml", "service": "app"}"#;
    let (_, findings) = read_at(root.path(), text).unwrap();
    assert!(findings.files.iter().any(|(file, _)| file.ends_with("Dev")), "{findings:?}");
}

#[test]
fn an_included_file_does_not_name_the_project() {
    for (first, name) in [("", None), ("name: shop\n", Some("shop"))] {
        let outer = format!("{first}include: [../db.yml]\nservices: {{app: {{}}}}");
        let root = tree(&[(".devcontainer/c.yml", &outer), ("db.yml", "name: db")]);
        let text = r#"{"dockerComposeFile": "c.yml", "service": "app"}"#;
        let Source::Compose(compose) = read_at(root.path(), text).unwrap().0.source else { panic!() };
        assert_eq!(compose.name.as_deref(), name);
    }
}

#[test]
fn faults_in_compose_files_are_named() {
    for (compose, service, expected) in [
        ("services: {app: {}}", "apq", "did you mean `app`?"),
        ("services:\n  app: [", "app", "line 2"),
        ("include: [c.yml]", "app", "past the limit of 64"),
        ("services: {app: {extends: {file: c.yml, service: app}}}", "app", "past the limit of 64"),
        ("services: 5", "app", "`app` is none"),
        ("services: {app: {extends: a, build: 5}}", "b", "`b` is none"),
    ] {
        let root = tree(&[(".devcontainer/c.yml", compose)]);
        let text = json!({ "dockerComposeFile": "c.yml", "service": service }).to_string();
        let fault = read_at(root.path(), &text).unwrap_err().text();
        assert!(fault.contains(expected), "{fault}");
    }
}

#[test]
fn a_directory_stands_for_its_one_file() {
    let root = tree(&[(".devcontainer/a/devcontainer.json", "")]);
    for directory in ["", ".devcontainer", ".devcontainer/a"] {
        assert_eq!(
            locate(&root.path().join(directory)).unwrap(),
            root.path().join(".devcontainer/a/devcontainer.json")
        );
    }
    let root = tree(&[("a/devcontainer.json", ""), ("b/devcontainer.json", "")]);
    assert!(locate(root.path()).unwrap_err().message.contains("several"));
}
