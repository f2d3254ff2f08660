use super::*;
use crate::common::model::record;

fn container(text: &str) -> Result<(Settings, Vec<String>)> {
    let invocation = Invocation { environment: vec![("NAME".into(), "value".into())], ..Invocation::default() };
    let place =
        Place { file: Path::new("/w/.devcontainer/d.json"), root: Path::new("/w"), id: "id", invocation: &invocation };
    let mut settings = Settings::default();
    apply(text, &place, &mut settings).map(|warnings| (settings, warnings))
}

#[test]
fn devcontainer_variables_and_mounts_are_read() {
    let (settings, warnings) = container(
        r#"{ "Image": "x", "name": "n", "forwardPorts": [3000.0, "localhost:80"], "runArgs": [],
            "containerEnv": { "A": "${localEnv:NAME}-${localEnv:UNSET}-${localEnv:UNSET:a:b}-${devcontainerId}-${HOME}-${" },
            "mounts": ["type=bind,\"src=/a,b\",dst=/c,ro=false", "target=/v", "type=tmpfs,destination=/t"] }"#,
    )
    .unwrap();
    assert_eq!(settings.ports, [3000, 80]);
    assert_eq!(settings.container_env, [("A".into(), "value--a:b-id-${HOME}-${".into())]);
    let sources: Vec<_> = settings.mounts.iter().map(|mount| (mount.source.clone(), mount.read_only)).collect();
    assert_eq!(
        sources,
        [
            (record::Source::Host("/a,b".into()), false),
            (record::Source::Volume(String::new()), false),
            (record::Source::Memory, false)
        ]
    );
    assert_eq!(warnings, ["/w/.devcontainer/d.json: dual does not apply `runArgs`"]);
}

#[test]
fn devcontainer_faults_are_named() {
    for (text, expected) in [
        ("{\n\"image\": \"x\"\n\"a\": 1}", "d.json:2: "),
        ("{\"image\": \"x\",\n\"forwardPorts\": [0]}", "d.json:2: `forwardPorts` takes ports"),
        ("{\"image\": \"x\", \"IMAGE\": \"y\"}", "given twice"),
        ("{\"image\": \"x\", \"mounts\": [\"source=a\"]}", "`mounts` takes"),
        ("{\"dockerComposeFile\": \"c.yml\"}", "neither `image` nor `build.dockerfile`"),
        ("", "does not hold an object"),
        (&"[".repeat(100_000), "limit of 512 levels"),
    ] {
        let fault = container(text).unwrap_err().message;
        assert!(fault.contains(expected), "{fault}");
    }
}
